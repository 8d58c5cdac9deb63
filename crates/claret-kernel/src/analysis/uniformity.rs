//! Finds which work-items of a group are sure to agree on a value.
//!
//! The answer is a *width*: the value is the same throughout each aligned run of that many
//! work-items. A width always divides the size of the group, so the width of a combination is a
//! greatest common divisor. Kernels are taken to be free of data races, and positions of overflow.

use num_integer::gcd;

use crate::ir::{IndexOp, Kernel, Op, Space, Stmt, ValueId};
use crate::{BinaryOp, DType};

/// The widths over which the values of a kernel are uniform.
///
/// ```
/// use claret_kernel::{Builder, DType, Uniformity};
///
/// let k = Builder::new("warps", [128, 1, 1]);
/// let warp = k.local_id(0) / 32;
/// k.output(DType::I32).at(warp).store(warp);
/// assert_eq!(Uniformity::of(&k.finish()).width(warp.id()), 32);
/// ```
pub struct Uniformity {
    items: u32,
    values: Vec<Facts>,
    variables: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Facts {
    width: u32,
    /// Over each aligned stretch of `ramp` runs, the value counts up from a multiple of `ramp`.
    ramp: u32,
    /// A divisor of both the value and the size of the group.
    multiple: u32,
    /// Known not to be negative, so that truncating division rounds down.
    natural: bool,
    constant: Option<u32>,
}

impl Facts {
    fn opaque(width: u32) -> Self {
        Self { width, ramp: 1, multiple: 1, natural: false, constant: None }
    }

    /// For how many runs this ramp stays between two neighbouring multiples of `other`'s divisor,
    /// while `other` stays the same.
    fn ramp_beside(self, other: Self) -> u32 {
        if !other.width.is_multiple_of(self.width) {
            return 1;
        }
        gcd(gcd(self.ramp, other.multiple), other.width / self.width)
    }

    fn divided(self, divisor: u32) -> Self {
        let ramp = if self.ramp.is_multiple_of(divisor) { self.ramp / divisor } else { 1 };
        Self { ramp, natural: self.natural, ..Self::opaque(self.width * gcd(self.ramp, divisor)) }
    }

    fn modulo(self, divisor: u32) -> Self {
        let ramp = gcd(self.ramp, divisor);
        let multiple = gcd(self.multiple, divisor);
        Self { ramp, multiple, natural: true, ..Self::opaque(self.width) }
    }
}

impl Uniformity {
    /// Analyses a kernel whose handles and group size are valid, as a verified one's are.
    pub fn of(kernel: &Kernel) -> Self {
        let items = kernel.group_items() as u32;
        let values = vec![Facts::opaque(items); kernel.values.len()];
        let mut analysis = Self { items, values, variables: vec![items; kernel.variables.len()] };
        loop {
            let before = analysis.variables.clone();
            analysis.block(kernel, &kernel.body, items);
            if analysis.variables == before {
                return analysis;
            }
        }
    }

    /// The length of the aligned runs of work-items within which those that define `value` agree.
    pub fn width(&self, value: ValueId) -> u32 {
        self.values[value.index()].width
    }

    /// The length of the aligned runs of work-items that go the same way through `stmt`, given
    /// that they all reach it.
    pub fn control_width(&self, stmt: &Stmt) -> u32 {
        match stmt {
            Stmt::If { .. } | Stmt::For { .. } | Stmt::While { .. } | Stmt::Pipeline(_) => {
                self.common_width(stmt.operands())
            }
            _ => self.items,
        }
    }

    fn common_width(&self, values: impl IntoIterator<Item = ValueId>) -> u32 {
        values.into_iter().map(|value| self.width(value)).fold(self.items, gcd)
    }

    fn block(&mut self, kernel: &Kernel, block: &[Stmt], control: u32) {
        for stmt in block {
            match stmt {
                Stmt::Let(value, op) => self.values[value.index()] = self.op(kernel, op),
                Stmt::Assign(variable, value) => {
                    let width = gcd(control, self.width(*value));
                    let known = &mut self.variables[variable.index()];
                    *known = gcd(*known, width);
                }
                Stmt::WarpGroupMma(mma) => {
                    for accumulator in &mma.sums {
                        self.variables[accumulator.index()] = 1;
                    }
                }
                Stmt::For { counter, start, step, .. } => {
                    let start = self.values[start.index()];
                    let step = self.values[step.index()];
                    let stride = Facts { natural: true, ..step };
                    let sum = add(start, stride);
                    // Only the start is a ramp: multiples of a step that is one are not.
                    self.values[counter.index()] = Facts { ramp: start.ramp_beside(step), ..sum };
                }
                // The condition is defined in the test, and decides how often the test runs.
                Stmt::While { test, .. } => self.block(kernel, test, control),
                _ => {
                    for result in stmt.results() {
                        self.values[result.index()] = Facts::opaque(1);
                    }
                }
            }
            let control = gcd(control, self.control_width(stmt));
            for nested in stmt.blocks() {
                self.block(kernel, nested, control);
            }
        }
    }

    fn op(&self, kernel: &Kernel, op: &Op) -> Facts {
        let facts = |value: ValueId| self.values[value.index()];
        let position = |value| matches!(kernel.type_of(value).dtype, DType::I32 | DType::I64);
        let opaque = Facts::opaque(self.common_width(op.operands()));
        match *op {
            Op::Const(scalar) if scalar.dtype().is_int() => {
                let constant = u32::try_from(scalar.to_i64()).ok();
                let multiple = constant.map_or(1, |constant| gcd(constant, self.items));
                Facts { multiple, natural: constant.is_some(), constant, ..opaque }
            }
            Op::LocalId(dimension) => {
                let (inner, rest) = kernel.group_size.split_at(dimension.into());
                let width = if rest[0] == 1 { self.items } else { inner.iter().product() };
                Facts { width, ramp: rest[0], natural: true, ..opaque }
            }
            Op::GroupId(_) | Op::GroupCount(_) => Facts { natural: true, ..opaque },
            Op::Index(op, a, b) => {
                let divides = matches!(op, IndexOp::Div | IndexOp::Rem);
                let a = Facts { natural: divides || facts(a).natural, ..facts(a) };
                self.binary(op.into(), a, facts(b)).unwrap_or(opaque)
            }
            Op::Binary(op, a, b) if position(a) => {
                self.binary(op, facts(a), facts(b)).unwrap_or(opaque)
            }
            Op::Read(variable) => Facts::opaque(self.variables[variable.index()]),
            Op::Load { from, .. } => match kernel.buffer(from.buffer).space {
                Space::Private { .. } => Facts::opaque(1),
                _ => opaque,
            },
            Op::Atomic { .. } | Op::CompareSwap { .. } => Facts::opaque(1),
            Op::Shuffle { value, lane, width } => match self.width(value) {
                same if same.is_multiple_of(width) => Facts::opaque(same),
                _ => Facts::opaque(gcd(self.width(lane), width)),
            },
            Op::Reduce { value, width, .. } => {
                let same = self.width(value);
                Facts::opaque(if same.is_multiple_of(width) { same } else { width })
            }
            _ => opaque,
        }
    }

    fn binary(&self, op: BinaryOp, a: Facts, b: Facts) -> Option<Facts> {
        let opaque = Facts::opaque(gcd(a.width, b.width));
        let divisor = b.constant.filter(|&divisor| a.natural && divisor > 0);
        let power = b.constant.filter(|&count| count < 31).map(|count| 1 << count);
        let scaled = |factor: u32| {
            let product = u64::from(a.multiple) * u64::from(factor) % u64::from(self.items);
            let multiple = gcd(product as u32, self.items);
            Facts { multiple, natural: a.natural && b.natural, ..opaque }
        };
        let below = |a: Facts, b: Facts| match a.ramp_beside(b) {
            1 => opaque,
            runs => Facts::opaque(a.width * runs),
        };
        Some(match op {
            BinaryOp::Add => add(a, b),
            BinaryOp::Mul => scaled(b.multiple),
            BinaryOp::Shl => scaled(power?),
            BinaryOp::Div => a.divided(divisor?),
            BinaryOp::Shr => a.divided(power?),
            BinaryOp::Rem => a.modulo(divisor?),
            BinaryOp::And => a.modulo(b.constant?.checked_add(1).filter(|m| m.is_power_of_two())?),
            BinaryOp::Lt => below(a, b),
            BinaryOp::Le => below(b, a),
            _ => return None,
        })
    }
}

fn add(a: Facts, b: Facts) -> Facts {
    Facts {
        ramp: a.ramp_beside(b).max(b.ramp_beside(a)),
        multiple: gcd(a.multiple, b.multiple),
        natural: a.natural && b.natural,
        ..Facts::opaque(gcd(a.width, b.width))
    }
}
