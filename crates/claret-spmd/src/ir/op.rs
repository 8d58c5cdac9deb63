//! Operations. Those on vectors work lane by lane. None that is pure can trap: outside its domain it
//! gives some value, so it may be moved to where it would not have run.

use claret_kernel::DType;

use super::{Slot, Stored, Variable};
use crate::abi::Input;

/// How an operation reads integers. On floats it is `Signed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Sign {
    Signed,
    Unsigned,
}

impl Sign {
    /// That of a `dtype`'s operations, or of its bits if it is a 16-bit float.
    pub fn of(dtype: DType) -> Self {
        let is_signed = dtype.is_signed() || matches!(dtype, DType::F32 | DType::F64);
        if is_signed { Self::Signed } else { Self::Unsigned }
    }
}

/// An operation whose result has its operand's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Unary {
    /// Of floats, like all up to `Round`.
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// Ties go to even.
    Round,
    LeadingZeros,
    /// Of scalars only.
    TrailingZeros,
    Popcount,
    /// Fills an `I32` with the sign of so many low bits: 8 or 16.
    SpreadSign(u8),
}

/// An operation whose operands and result have one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    MulHigh(Sign),
    /// The product of the unsigned low halves of two `I64`s.
    MulHalves,
    Div(Sign),
    Rem(Sign),
    /// `a < b ? a : b`, so the second operand if either is NaN.
    Min(Sign),
    /// `b < a ? a : b`.
    Max(Sign),
    And,
    Or,
    Xor,
    /// The count of a shift is below the type's bits.
    Shl,
    Shr(Sign),
    /// The count is taken modulo the type's bits.
    RotateLeft,
}

impl Binary {
    pub(crate) fn commutes_on_integers(self) -> bool {
        !matches!(
            self,
            Self::Sub | Self::Div(_) | Self::Rem(_) | Self::Shl | Self::Shr(_) | Self::RotateLeft
        )
    }
}

/// Of floats, only `Ne` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Comparison {
    Eq,
    Ne,
    Lt(Sign),
    Le(Sign),
}

/// A change to the result's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conversion {
    /// `I32` to `I64`.
    Extend(Sign),
    /// `I64` to `I32`.
    Truncate,
    /// The same bits.
    Bits,
    /// An integer to the nearest float.
    ToFloat(Sign),
    /// A float to an integer, towards zero.
    ToInt(Sign),
    /// Between `F32` and `F64`.
    Resize,
    /// The bits of a 16-bit IEEE float, in an `I32`, to `F32`.
    FromHalf,
    /// The reverse, to the nearest.
    ToHalf,
    /// A pointer to an `I64`.
    ToAddress,
    /// The reverse.
    FromAddress,
}

/// What a work-item can ask about its launch along a dimension. Each answer is an `I64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Query {
    Dimensions,
    GlobalId,
    GlobalOffset,
    GlobalSize,
    LocalId,
    LocalSize,
    GroupId,
    GroupCount,
}

/// What an [`Op::Origin`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Coordinate {
    Group,
    Item,
}

/// How a load or a store meets memory. It need not be aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// How each lane is kept.
    pub stored: Stored,
    /// Whether a load must happen even if an equal one has just happened.
    pub is_volatile: bool,
}

impl Access {
    /// Of whole elements, and not volatile.
    pub const WHOLE: Self = Self { stored: Stored::Whole, is_volatile: false };

    /// Of a `dtype`, and not volatile.
    pub fn of(dtype: DType) -> Self {
        Self { stored: Stored::of(dtype), is_volatile: false }
    }
}

/// An update of an integer in memory. It gives the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    /// Combines it with the operand.
    Combine(Binary),
    /// Replaces it with the operand.
    Exchange,
    /// Replaces it with the second operand if it equals the first.
    CompareSwap,
}

/// Who else may be using the memory of an atomic update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sharing {
    /// The same work-group, which is on the same thread.
    Group,
    /// Any thread.
    Device,
}

/// What a node does. Its operands are listed in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Op {
    /// These bits in every lane.
    Const(u64),
    /// A construct's result, or a loop's parameter.
    Parameter,
    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    Convert(Conversion),
    /// `a * b + c`, rounded once.
    Fma,
    /// `condition, then, otherwise`. The condition is a scalar, or has a lane for each.
    Select,

    Splat,
    /// A vector of the scalars.
    Pack,
    Extract(u8),
    /// Each lane is the one with this number, counting through two vectors of one type.
    Shuffle([u8; 16]),
    /// Whether any lane of a mask is set.
    Any,
    /// An `I32` with a bit for each lane of a mask.
    MaskBits,

    Input(Input),
    /// What the argument block has at this offset.
    Argument(u32),
    Query(Query, u8),
    /// Where the gang's first work-item is along a dimension, as an `I64`.
    Origin(Coordinate, u8),
    /// The work-item's position in its gang, as an `I32`.
    Lane,
    /// The address of the gang's frame.
    Frame,
    /// The address of [`Function::stack_bytes`](super::Function::stack_bytes) on the stack.
    Stack,

    /// A pointer to the slot.
    Slot(Slot),
    /// `pointer, bytes`.
    Advance,
    /// `root, offset`: an `I64` plus a signed `I32`. Only accesses use it.
    Address,

    /// `address`, and perhaps a mask. Lanes are consecutive in memory, and zero where masked off.
    Load(Access),
    /// `address, value`, and perhaps a mask.
    Store(Access),
    /// `root, offsets, mask`.
    Gather,
    /// `root, offsets, value, mask`.
    Scatter,
    /// `address`, and then the update's operands.
    Atomic(Atomic, Sharing),
    /// Keeps the accesses before it ahead of those after it. On x86 a later load may still pass a
    /// store, unless an atomic update is between them.
    Fence,
    Read(Variable),
    Write(Variable),
    /// Calls the [`Helper`](crate::abi::Helper) at this address on its operands, which are `I64`s. The
    /// lanes of the result are the first words that it leaves.
    Call(u64),
    /// Calls the helper at this address on the words at its operand.
    Invoke(u64),

    /// Waits for the rest of the work-group.
    Barrier,
    /// Lets other gangs run, in a kernel that has no barrier. It changes only the speed.
    Yield,
    /// `frame, state`: goes on after the barrier at which the gang stopped, if it has started. A
    /// barrier then jumps to the end of the block that this is in.
    Resume,
}

impl Op {
    /// Whether it must run, even if nothing uses its result.
    pub fn has_effects(self) -> bool {
        use Op::*;
        match self {
            Load(access) => access.is_volatile,
            Store(_) | Scatter | Atomic(..) | Fence | Write(_) => true,
            Call(_) | Invoke(_) | Barrier | Yield | Resume => true,
            _ => false,
        }
    }

    /// Whether its result depends only on its operands.
    pub fn is_pure(self) -> bool {
        !self.has_effects()
            && !matches!(self, Self::Load(_) | Self::Gather | Self::Read(_) | Self::Parameter)
    }

    /// Whether it takes many cycles.
    pub(crate) fn is_slow(self) -> bool {
        matches!(self, Self::Binary(Binary::Div(_) | Binary::Rem(_)) | Self::Unary(Unary::Sqrt))
    }
}
