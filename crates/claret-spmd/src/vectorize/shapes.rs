//! Divergence analysis: how each value differs across a gang, and where its work-items part.
//!
//! Only the work-items that are running count. So a loop's counter is uniform even if they leave the
//! loop at different times, and only the loop's results vary.

use crate::ir::Sign::Unsigned;
use crate::ir::{
    Binary, Comparison, Construct, Conversion, Element, Function, Jump, Kind, Label, Node, Op,
    Region, Stmt, Value,
};

/// How a value differs across a gang. `zeros` counts low bits that are clear in the first lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Uniform {
        zeros: u8,
    },
    /// An integer whose low 32 bits grow by `stride` from each lane to the next.
    Affine {
        stride: i32,
        zeros: u8,
    },
    Varying {
        /// Whether it comes from what the work-items loaded, and so is unlikely to be regular.
        is_loaded: bool,
    },
}

impl Shape {
    const COMPUTED: Self = Self::Varying { is_loaded: false };

    pub fn is_uniform(self) -> bool {
        matches!(self, Self::Uniform { .. })
    }

    fn is_loaded(self) -> bool {
        self == Self::Varying { is_loaded: true }
    }

    pub fn stride(self) -> Option<i32> {
        match self {
            Self::Uniform { .. } => Some(0),
            Self::Affine { stride, .. } => Some(stride),
            Self::Varying { .. } => None,
        }
    }

    fn zeros(self) -> u8 {
        match self {
            Self::Uniform { zeros } | Self::Affine { zeros, .. } => zeros,
            Self::Varying { .. } => 0,
        }
    }

    /// The shape of a value that may be either, where the whole gang takes the same one.
    fn or(self, other: Self) -> Self {
        let zeros = self.zeros().min(other.zeros());
        match (self, other) {
            (Self::Uniform { .. }, Self::Uniform { .. }) => Self::Uniform { zeros },
            (Self::Affine { stride, .. }, Self::Affine { stride: same, .. }) if stride == same => {
                Self::Affine { stride, zeros }
            }
            _ => Self::Varying { is_loaded: self.is_loaded() || other.is_loaded() },
        }
    }
}

/// What is known of a construct.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Control {
    /// Whether some work-items may reach its end while others are still inside.
    pub is_divergent: bool,
    /// Whether some may jump out past its end while others go on.
    pub is_escaped: bool,
}

pub(crate) struct Shapes {
    pub(super) lanes: u8,
    values: Vec<Option<Shape>>,
    controls: Vec<Control>,
}

impl Shapes {
    pub fn of(function: &Function, lanes: u8) -> Self {
        let constant = |index: usize| {
            let value = Value(index as u32);
            let zeros =
                function.as_constant(value).map_or(0, |bits| bits.trailing_zeros().min(32) as u8);
            (lanes == 1 || function.is_constant(value)).then_some(Shape::Uniform { zeros })
        };
        let values = (0..function.nodes.len()).map(constant).collect();
        let controls = vec![Control::default(); function.labels as usize];
        let shapes = Self { lanes, values, controls };
        let mut analysis = Analysis { function, shapes, open: Vec::new(), is_changed: lanes > 1 };
        while std::mem::take(&mut analysis.is_changed) {
            analysis.region(&function.body);
        }
        analysis.shapes
    }

    pub(super) fn get(&self, value: Value) -> Shape {
        self.values[value.index()].unwrap_or(Shape::COMPUTED)
    }

    pub(super) fn control(&self, label: Label) -> Control {
        self.controls[label.index()]
    }
}

struct Analysis<'f> {
    function: &'f Function,
    shapes: Shapes,
    /// The constructs around this point, outermost first.
    open: Vec<&'f Construct>,
    is_changed: bool,
}

impl<'f> Analysis<'f> {
    fn region(&mut self, region: &'f Region) {
        for stmt in &region.stmts {
            match stmt {
                Stmt::Do(value) => {
                    self.shapes.values[value.index()] = Some(self.node(&self.function[*value]))
                }
                Stmt::Construct(construct) => self.construct(construct),
            }
        }
        if let Some(exit) = &region.exit {
            self.jump(exit);
        }
    }

    fn construct(&mut self, construct: &'f Construct) {
        match &construct.kind {
            Kind::Loop(repeated) => self.pass(&repeated.initial, &repeated.parameters, None),
            Kind::If { condition, .. } if !self.shapes.get(*condition).is_uniform() => {
                self.update(construct.label, |it| it.is_divergent = true);
            }
            _ => {}
        }
        self.open.push(construct);
        for region in construct.regions() {
            self.region(region);
        }
        self.open.pop();
    }

    fn update(&mut self, label: Label, change: impl FnOnce(&mut Control)) {
        let control = &mut self.shapes.controls[label.index()];
        let before = *control;
        change(control);
        self.is_changed |= before != *control;
    }

    /// Widens the shapes of `parameters` to cover `arguments`, and `least` if there is one.
    fn pass(&mut self, arguments: &[Value], parameters: &[Value], least: Option<Shape>) {
        for (&argument, parameter) in arguments.iter().zip(parameters) {
            let before = self.shapes.values[parameter.index()];
            let shape = before.into_iter().chain(least).fold(self.shapes.get(argument), Shape::or);
            self.is_changed |= before.is_some_and(|before| before != shape);
            self.shapes.values[parameter.index()] = Some(shape);
        }
    }

    fn jump(&mut self, jump: &Jump) {
        let Some(position) = self.open.iter().rposition(|it| it.label == jump.label) else {
            let Some(Kind::Loop(repeated)) = self.open.last().map(|it| &it.kind) else { return };
            return self.pass(&jump.arguments, &repeated.parameters, None);
        };
        let target = self.open[position];
        let is_divergent = |it: &&Construct| self.shapes.control(it.label).is_divergent;
        if !self.open[position..].iter().any(is_divergent) {
            return self.pass(&jump.arguments, &target.results, None);
        }
        self.update(target.label, |it| it.is_divergent = true);
        for passed in position + 1..self.open.len() {
            self.update(self.open[passed].label, |it| it.is_escaped = true);
        }
        self.pass(&jump.arguments, &target.results, Some(Shape::COMPUTED));
    }

    fn node(&self, node: &Node) -> Shape {
        let shape = |position: usize| self.shapes.get(node.operands[position]);
        let shapes = || node.operands.iter().map(|&operand| self.shapes.get(operand));
        let is_uniform = shapes().all(Shape::is_uniform);
        let regular = match node.op {
            Op::Lane => return Shape::Affine { stride: 1, zeros: 32 },
            Op::Atomic(..) | Op::Call(_) => return Shape::Varying { is_loaded: true },
            Op::Load(_) if !is_uniform => return Shape::Varying { is_loaded: true },
            Op::Binary(op) if node.ty.element.is_int() => self.binary(op, node),
            Op::Convert(Conversion::Extend(_) | Conversion::Truncate) => Some(shape(0)),
            Op::Select if shape(0).is_uniform() => Some(shape(1).or(shape(2))),
            Op::Compare(Comparison::Lt(_)) => self.order(node.operands[0], node.operands[1]),
            Op::Compare(Comparison::Le(_)) => self.order(node.operands[1], node.operands[0]),
            _ => None,
        };
        match regular {
            Some(shape) if is_uniform => Shape::Uniform { zeros: shape.zeros() },
            Some(Shape::Affine { stride: 0, zeros }) if node.ty.element == Element::I32 => {
                Shape::Uniform { zeros }
            }
            Some(shape) => shape,
            None if is_uniform => Shape::Uniform { zeros: 0 },
            None => Shape::Varying { is_loaded: shapes().any(Shape::is_loaded) },
        }
    }

    /// How many low bits of an `I32` hold all that differs between lanes, if the first has them clear.
    fn lane_bits(&self, value: Value) -> Option<u8> {
        let Shape::Affine { stride: stride @ 1.., zeros } = self.shapes.get(value) else {
            return None;
        };
        let bits = (i64::from(stride) * i64::from(self.shapes.lanes - 1)).ilog2() as u8 + 1;
        (bits <= zeros.min(31) && self.function[value].ty.element == Element::I32).then_some(bits)
    }

    /// The shape of `low < high`.
    fn order(&self, low: Value, high: Value) -> Option<Shape> {
        let high = self.shapes.get(high);
        (high.is_uniform() && high.zeros() >= self.lane_bits(low)?)
            .then_some(Shape::Uniform { zeros: 0 })
    }

    fn binary(&self, op: Binary, node: &Node) -> Option<Shape> {
        let &[left, right] = &node.operands[..] else { return None };
        let a = self.shapes.get(left);
        let b = self.shapes.get(right);
        let affine = |stride, zeros: u8| Some(Shape::Affine { stride, zeros: zeros.min(32) });
        let least = a.zeros().min(b.zeros());
        let most = a.zeros().max(b.zeros());
        let constant = self.function.as_constant(right);
        match (op, a.stride()?, b.stride()?) {
            (Binary::Add, x, y) => affine(x.wrapping_add(y), least),
            (Binary::Sub, x, y) => affine(x.wrapping_sub(y), least),
            (Binary::Mul, 0, 0) => affine(0, a.zeros() + b.zeros()),
            (Binary::Mul, x, _) => affine(x.wrapping_mul(constant? as i32), a.zeros() + b.zeros()),
            (Binary::And, 0, 0) => affine(0, most),
            (Binary::Or | Binary::Xor, 0, 0) => affine(0, least),
            (Binary::And, x, _) => {
                let lane_mask = (1 << self.lane_bits(left)?) - 1;
                match constant? & lane_mask {
                    0 => affine(0, most),
                    kept if kept == lane_mask => affine(x, a.zeros()),
                    _ => None,
                }
            }
            (Binary::Or | Binary::Xor, x, 0) if b.zeros() >= self.lane_bits(left)? => {
                affine(x, least)
            }
            (Binary::Or | Binary::Xor, 0, y) if a.zeros() >= self.lane_bits(right)? => {
                affine(y, least)
            }
            (Binary::Shr(sign), x, _) => {
                let count = constant.filter(|&count| count < 32)? as u8;
                let zeros = a.zeros().saturating_sub(count);
                match self.lane_bits(left)? {
                    bits if count >= bits => affine(0, zeros),
                    _ if sign == Unsigned && x.trailing_zeros() >= count.into() => {
                        affine(x >> count, zeros)
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
