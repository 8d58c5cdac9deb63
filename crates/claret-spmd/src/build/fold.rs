//! Evaluates operations on constants, by the meaning that [`Scalar`] gives them.

use claret_kernel::{BinaryOp, DType, Scalar, UnaryOp};

use crate::ir::{Binary, Comparison, Conversion, Element, Op, Sign, Unary};

/// One lane of `op`, whose first operand is a `from` and whose result is a `to`.
pub(crate) fn lane(op: Op, from: Element, to: Element, operands: &[u64]) -> Option<u64> {
    Some(match (op, operands) {
        (Op::Unary(op), &[x]) => unary(op, from, x),
        (Op::Binary(op), &[a, b]) => binary(op, from, a, b),
        (Op::Compare(op), &[a, b]) => compare(op, from, a, b).into(),
        (Op::Convert(op), &[x]) => convert(op, from, to, x),
        (Op::Select, &[condition, then, otherwise]) => {
            if condition != 0 {
                then
            } else {
                otherwise
            }
        }
        (Op::Advance, &[pointer, bytes]) => pointer.wrapping_add(bytes),
        (Op::Fma, &[a, b, c]) if from == Element::F32 => {
            let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
            a.mul_add(b, c).to_bits().into()
        }
        (Op::Fma, &[a, b, c]) => {
            f64::from_bits(a).mul_add(f64::from_bits(b), f64::from_bits(c)).to_bits()
        }
        _ => return None,
    })
}

fn scalar(element: Element, sign: Sign, bits: u64) -> Scalar {
    Scalar::from_bits(element.dtype(sign), bits)
}

fn unary(op: Unary, element: Element, x: u64) -> u64 {
    let op = match op {
        Unary::Neg => return x ^ element.sign_bit(),
        Unary::Abs => return x & !element.sign_bit(),
        Unary::TrailingZeros => return x.trailing_zeros().min(element.bits()).into(),
        Unary::SpreadSign(bits) => {
            let spare = 32 - bits;
            return u64::from(((x as i32) << spare >> spare) as u32);
        }
        Unary::Sqrt => UnaryOp::Sqrt,
        Unary::Floor => UnaryOp::Floor,
        Unary::Ceil => UnaryOp::Ceil,
        Unary::Trunc => UnaryOp::Trunc,
        Unary::Round => UnaryOp::Round,
        Unary::LeadingZeros => UnaryOp::Clz,
        Unary::Popcount => UnaryOp::Popcount,
    };
    scalar(element, Sign::Unsigned, x).unary(op).bits()
}

fn binary(op: Binary, element: Element, a: u64, b: u64) -> u64 {
    let is_less = |sign, a, b| compare(Comparison::Lt(sign), element, a, b);
    let (op, sign) = match op {
        Binary::MulHalves => return u64::from(a as u32) * u64::from(b as u32),
        Binary::Min(sign) => return if is_less(sign, a, b) { a } else { b },
        Binary::Max(sign) => return if is_less(sign, b, a) { a } else { b },
        Binary::RotateLeft if element == Element::I32 => {
            return (a as u32).rotate_left(b as u32).into();
        }
        Binary::RotateLeft => return a.rotate_left(b as u32),
        Binary::Add => (BinaryOp::Add, Sign::Unsigned),
        Binary::Sub => (BinaryOp::Sub, Sign::Unsigned),
        Binary::Mul => (BinaryOp::Mul, Sign::Unsigned),
        Binary::And => (BinaryOp::And, Sign::Unsigned),
        Binary::Or => (BinaryOp::Or, Sign::Unsigned),
        Binary::Xor => (BinaryOp::Xor, Sign::Unsigned),
        Binary::Shl => (BinaryOp::Shl, Sign::Unsigned),
        Binary::Shr(sign) => (BinaryOp::Shr, sign),
        Binary::MulHigh(sign) => (BinaryOp::MulHigh, sign),
        Binary::Div(sign) => (BinaryOp::Div, sign),
        Binary::Rem(sign) => (BinaryOp::Rem, sign),
    };
    scalar(element, sign, a).binary(op, scalar(element, sign, b)).bits()
}

fn compare(op: Comparison, element: Element, a: u64, b: u64) -> bool {
    let (op, sign) = match op {
        Comparison::Eq => (BinaryOp::Eq, Sign::Unsigned),
        Comparison::Ne => (BinaryOp::Ne, Sign::Unsigned),
        Comparison::Lt(sign) => (BinaryOp::Lt, sign),
        Comparison::Le(sign) => (BinaryOp::Le, sign),
    };
    scalar(element, sign, a).binary(op, scalar(element, sign, b)).is_true()
}

fn convert(op: Conversion, from: Element, to: Element, x: u64) -> u64 {
    let sign = match op {
        Conversion::Bits | Conversion::ToAddress | Conversion::FromAddress => return x,
        Conversion::FromHalf => return Scalar::from_bits(DType::F16, x).cast(DType::F32).bits(),
        Conversion::ToHalf => return Scalar::from_bits(DType::F32, x).cast(DType::F16).bits(),
        Conversion::Extend(sign) | Conversion::ToFloat(sign) | Conversion::ToInt(sign) => sign,
        Conversion::Truncate | Conversion::Resize => Sign::Unsigned,
    };
    scalar(from, sign, x).cast(to.dtype(sign)).bits()
}
