//! Vectorises across work-items, as in Karrenberg and Hack's whole-function vectorisation and in ispc.
//!
//! A value that is uniform stays a scalar, and so does the first lane of one that is affine. The rest
//! become vectors. Where work-items part, both ways run under masks.

mod access;
mod coalesce;
mod control;
mod cost;
pub(crate) mod inner_loops;
mod pattern;
mod schedule;
mod serial;
mod shapes;
mod transpose;

use rustc_hash::FxHashMap;

pub(crate) use self::coalesce::coalesce;
use self::control::Target;
pub(crate) use self::cost::cost;
use self::shapes::Shape;
pub(crate) use self::shapes::Shapes;
use crate::ir::Sign::Unsigned;
use crate::ir::{
    Binary, Conversion, Coordinate, Element, Function, Label, Node, Op, Type, Value, Values,
};
use crate::{Builder, Isa, Variant};

/// The function that runs a row of work-groups of `item`, which is one work-item's code.
pub(crate) fn work_groups(
    item: &Function,
    shapes: &Shapes,
    variant: Variant,
    isa: Isa,
) -> Function {
    let b = &Builder::default();
    let zero = b.zero(Type::I64);
    let mut vectorizer = Vectorizer {
        b,
        source: item,
        shapes,
        variant,
        isa,
        lanes: variant.lanes,
        widened: vec![Widened::default(); item.nodes.len()],
        components: FxHashMap::default(),
        targets: FxHashMap::default(),
        mask: zero,
        on_empty: None,
        loops: 0,
        group: [zero; 3],
        first_item: [zero; 3],
        frame: zero,
    };
    vectorizer.schedule();
    b.take()
}

/// What stands for a value in a gang.
#[derive(Clone, Copy, Default)]
struct Widened {
    /// The value if it is uniform, or the low 32 bits of its first lane if it is affine.
    first: Option<Value>,
    /// All its lanes, unless those follow from `first`.
    vector: Option<Value>,
}

struct Vectorizer<'a> {
    b: &'a Builder,
    source: &'a Function,
    shapes: &'a Shapes,
    variant: Variant,
    isa: Isa,
    lanes: u8,
    widened: Vec<Widened>,
    /// For a load or a call that gives each work-item several values, each of them.
    components: FxHashMap<Value, Values>,
    targets: FxHashMap<Label, Target>,
    /// The work-items that are running. Code that touches memory never runs with none.
    mask: Value,
    /// Where to go when all of those have jumped away.
    on_empty: Option<Label>,
    /// How many of the source's loops are open.
    loops: usize,
    group: [Value; 3],
    first_item: [Value; 3],
    frame: Value,
}

impl Vectorizer<'_> {
    fn shape(&self, old: Value) -> Shape {
        self.shapes.get(old)
    }

    fn vector_type(&self, element: Element) -> Type {
        element.vector(self.lanes)
    }

    /// A value that is uniform, or the first lane of one that is affine.
    fn first(&self, old: Value) -> Value {
        if self.source.is_constant(old) {
            return self.on_first_lanes(&self.source[old]);
        }
        self.widened[old.index()].first.expect("it is uniform or affine")
    }

    fn vector(&self, old: Value) -> Value {
        if let Some(vector) = self.widened[old.index()].vector {
            return vector;
        }
        let first = self.b.splat(self.first(old), self.lanes);
        match self.shape(old).stride() {
            Some(0) | None => first,
            Some(stride) => self.b.binary(Binary::Add, first, self.ramp(stride)),
        }
    }

    /// 0, `stride`, and so on.
    fn ramp(&self, stride: i32) -> Value {
        self.b.lanes_of(self.vector_type(Element::I32), |lane| lane * i64::from(stride))
    }

    /// Each component of what a work-item stores, as a vector.
    fn vectors(&self, old: Value) -> Values {
        let b = self.b;
        let node = &self.source[old];
        let components = 0..usize::from(node.ty.lanes);
        match (node.op, self.components.get(&old)) {
            (_, Some(known)) if self.shape(old).is_uniform() => {
                known.iter().map(|&it| b.splat(it, self.lanes)).collect()
            }
            (_, Some(known)) => known.clone(),
            (Op::Pack, _) => node.operands.iter().map(|&lane| self.vector(lane)).collect(),
            (Op::Splat, _) => components.map(|_| self.vector(node.operands[0])).collect(),
            (Op::Const(bits), _) => {
                components.map(|_| b.constant(self.vector_type(node.ty.element), bits)).collect()
            }
            _ => components.map(|_| self.vector(old)).collect(),
        }
    }

    /// Notes the values of a load or a call, which are scalars if it is uniform.
    fn define_components(&mut self, old: Value, components: Values) {
        match components[..] {
            [only] => self.define(old, only),
            _ => _ = self.components.insert(old, components),
        }
    }

    fn define(&mut self, old: Value, new: Value) {
        let widened = &mut self.widened[old.index()];
        if self.shapes.get(old).is_uniform() {
            widened.first = Some(new)
        } else {
            widened.vector = Some(new)
        }
    }

    fn node(&mut self, old: Value) {
        let node = &self.source[old];
        match node.op {
            Op::Origin(Coordinate::Group, it) => self.define(old, self.group[usize::from(it)]),
            Op::Origin(Coordinate::Item, it) => self.define(old, self.first_item[usize::from(it)]),
            Op::Yield => self.b.perform(Op::Barrier, &[]),
            Op::Frame => self.define(old, self.frame),
            _ if self.lanes == 1 => self.define(old, self.on_first_lanes(node)),
            Op::Lane => self.widened[old.index()].first = Some(self.b.zero(Type::I32)),
            // Their users look at their operands.
            Op::Address | Op::Pack | Op::Splat => {}
            Op::Extract(lane) => {
                self.define(old, self.components[&node.operands[0]][usize::from(lane)])
            }
            Op::Load(access) => {
                self.define_components(old, self.load(access, node.ty, node.operands[0]))
            }
            Op::Store(access) => self.store(access, node.operands[0], node.operands[1]),
            Op::Atomic(..) => self.define(old, self.atomic(node)),
            Op::Call(_) => self.define_components(old, self.call(node)),
            _ => self.arithmetic(old, node),
        }
    }

    fn on_first_lanes(&self, node: &Node) -> Value {
        let operands: Values = node.operands.iter().map(|&operand| self.first(operand)).collect();
        self.b.add_node(node.op, node.ty, &operands)
    }

    fn arithmetic(&mut self, old: Value, node: &Node) {
        let b = self.b;
        if node.operands.iter().all(|&operand| self.shape(operand).is_uniform()) {
            return self.define(old, self.on_first_lanes(node));
        }
        let is_regular = self.shape(old).stride().is_some();
        if is_regular {
            let low_bits = |&operand: &Value| b.resize(Element::I32, Unsigned, self.first(operand));
            let operands: Values = node.operands.iter().map(low_bits).collect();
            self.widened[old.index()].first = Some(match node.op {
                Op::Convert(Conversion::Extend(_) | Conversion::Truncate) => operands[0],
                Op::Compare(_) => b.add_node(node.op, Type::BOOL, &operands),
                op => b.add_node(op, Type::I32, &operands),
            });
        }
        if !is_regular || node.ty.element == Element::I64 {
            let operands: Values =
                node.operands.iter().map(|&operand| self.vector(operand)).collect();
            let vector = b.add_node(node.op, self.vector_type(node.ty.element), &operands);
            self.widened[old.index()].vector = Some(vector);
        }
    }
}
