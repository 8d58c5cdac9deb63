//! What is known of an integer from its definition alone.

use crate::ir::{Binary, Conversion, Function, Node, Op, Sign, Stored, Unary};

const MAX_LANES: u64 = crate::Isa::Avx512.lanes() as u64;

/// Truncation is not pushed through more levels of arithmetic than this.
const MAX_NARROWING_HEIGHT: u8 = 8;

#[derive(Clone, Copy)]
pub(super) struct Facts {
    /// The bits that may be set, in any lane.
    pub ones: u64,
    /// For an `I64` that is computed from extended `I32`s and constants alone, in how many levels.
    pub narrowing_height: Option<u8>,
}

/// Every bit up to the highest of `bound`.
fn up_to(bound: u64) -> u64 {
    u64::MAX.checked_shr(bound.leading_zeros()).unwrap_or(0)
}

/// Every bit but the lowest `count`.
fn above(count: u32) -> u64 {
    u64::MAX.checked_shl(count).unwrap_or(0)
}

impl Facts {
    pub fn of(node: &Node, function: &Function, earlier: &[Self]) -> Self {
        let all = node.ty.element.all_ones();
        if !node.ty.element.is_int() {
            return Self { ones: all, narrowing_height: None };
        }
        let operand = |position: usize| earlier[node.operands[position].index()];
        let ones = match node.op {
            Op::Const(bits) => bits,
            Op::Lane => MAX_LANES - 1,
            Op::Binary(op) => {
                let count = function.as_constant(node.operands[1]);
                binary_ones(op, operand(0).ones, operand(1).ones, count)
            }
            Op::Unary(Unary::LeadingZeros | Unary::TrailingZeros | Unary::Popcount) => {
                up_to(u64::BITS.into())
            }
            Op::Convert(Conversion::Extend(Sign::Unsigned) | Conversion::Truncate) | Op::Splat => {
                operand(0).ones
            }
            Op::Convert(Conversion::ToHalf) => u16::MAX.into(),
            Op::MaskBits => (1 << MAX_LANES) - 1,
            Op::Select => operand(1).ones | operand(2).ones,
            Op::Load(access) if access.stored == Stored::Byte(Sign::Unsigned) => 0xff,
            Op::Load(access) if access.stored == Stored::Short(Sign::Unsigned) => 0xffff,
            Op::Extract(_) => operand(0).ones,
            _ => all,
        };
        let narrowing_height = match node.op {
            Op::Const(_) | Op::Convert(Conversion::Extend(_)) => Some(0),
            Op::Binary(op) if commutes_with_truncation(op) => {
                let heights = operand(0).narrowing_height.zip(operand(1).narrowing_height);
                heights.map(|(a, b)| a.max(b) + 1).filter(|&it| it <= MAX_NARROWING_HEIGHT)
            }
            _ => None,
        };
        Self { ones: ones & all, narrowing_height }
    }
}

/// Whether the low half of the result depends only on the low halves of the operands.
pub(super) fn commutes_with_truncation(op: Binary) -> bool {
    matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::And | Binary::Or | Binary::Xor)
}

fn binary_ones(op: Binary, a: u64, b: u64, constant: Option<u64>) -> u64 {
    match (op, constant) {
        (Binary::And, _) => a & b,
        (Binary::Or | Binary::Xor | Binary::Min(_) | Binary::Max(_), _) => a | b,
        (Binary::Add, _) => up_to(a.saturating_add(b)) & above((a | b).trailing_zeros()),
        (Binary::Mul, _) => {
            up_to(a.saturating_mul(b)) & above(a.trailing_zeros() + b.trailing_zeros())
        }
        (Binary::Shr(Sign::Unsigned), Some(count @ ..64)) => a >> count,
        (Binary::Shr(Sign::Unsigned), None) => up_to(a),
        _ => u64::MAX,
    }
}
