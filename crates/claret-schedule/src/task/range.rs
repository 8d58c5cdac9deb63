//! The least and the greatest element that a launch writes to a tensor.
//!
//! Work-items merge theirs by atomic maxima, whose order cannot matter. So each end is kept as a *key*:
//! a `U32` that rises with the greatest element or with minus the least. NaN has the highest key, and
//! no element has the key 0.

use claret_graph::fuse::Store;
use claret_graph::{Expr, Kind, Tensor};
use claret_kernel::{BinaryOp, DType, Scalar, UnaryOp};

/// A tensor that a task writes, and where its ends go.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Range {
    pub of: Tensor,
    /// The key of the least element, and that of the greatest. They are zero before the launch.
    pub keys: Tensor,
}

fn word(bits: u32) -> Expr {
    Scalar::from_bits(DType::U32, bits.into()).into()
}

const SIGN: u32 = 1 << 31;

impl Range {
    pub const ENDS: u32 = 2;

    /// The stores that ready the keys for a launch.
    pub fn clearing(self) -> Vec<Store> {
        let clear =
            |end: u32| Store { tensor: self.keys, coords: vec![end.into()], value: word(0) };
        (0..Self::ENDS).map(clear).collect()
    }

    /// The key of the `F32` `number`.
    pub fn key(number: &Expr) -> Expr {
        let bits = number.bitcast(DType::U32);
        let is_positive = bits.binary(BinaryOp::Lt, word(SIGN));
        let flipped = bits.binary(BinaryOp::Xor, is_positive.select(word(SIGN), word(u32::MAX)));
        number.unary(UnaryOp::IsNan).select(word(u32::MAX), flipped)
    }

    /// The tensor reduced by `op`, which is `Min` or `Max`, once the launch is over.
    pub fn end(self, op: BinaryOp) -> Expr {
        let is_greatest = op == BinaryOp::Max;
        let key = Expr::new(DType::U32, Kind::Load(self.keys, vec![u32::from(is_greatest).into()]));
        let is_negative = key.binary(BinaryOp::Lt, word(SIGN));
        let bits = key.binary(BinaryOp::Xor, is_negative.select(word(u32::MAX), word(SIGN)));
        let number = bits.bitcast(DType::F32);
        if is_greatest { number } else { number.unary(UnaryOp::Neg) }
    }
}
