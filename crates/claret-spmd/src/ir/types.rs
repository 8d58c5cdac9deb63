//! The types of values. Integers have no sign, and narrow ones exist only in memory.

use claret_kernel::DType;

use super::Sign;

/// The type of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Element {
    /// What an operation with no result gives.
    Void,
    Bool,
    I32,
    I64,
    F32,
    F64,
    /// Left only until a variant's addresses are chosen.
    Pointer,
}

impl Element {
    /// What holds a `dtype`. A 16-bit float is held as its bits.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            DType::I64 | DType::U64 => Self::I64,
            DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            _ => Self::I32,
        }
    }

    pub(crate) fn dtype(self, sign: Sign) -> DType {
        match (self, sign) {
            (Self::Void | Self::Bool, _) => DType::Bool,
            (Self::I32, Sign::Signed) => DType::I32,
            (Self::I32, Sign::Unsigned) => DType::U32,
            (Self::I64 | Self::Pointer, Sign::Signed) => DType::I64,
            (Self::I64 | Self::Pointer, Sign::Unsigned) => DType::U64,
            (Self::F32, _) => DType::F32,
            (Self::F64, _) => DType::F64,
        }
    }

    /// Its bytes in a register.
    pub fn size(self) -> u32 {
        if matches!(self, Self::I64 | Self::F64 | Self::Pointer) { 8 } else { 4 }
    }

    /// The bits that count.
    pub fn bits(self) -> u32 {
        if self == Self::Bool { 1 } else { 8 * self.size() }
    }

    /// Each of those bits set.
    pub fn all_ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The highest of them.
    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// `bits` as a signed integer of this size.
    pub fn signed(self, bits: u64) -> i64 {
        if self.size() == 4 { (bits as i32).into() } else { bits as i64 }
    }

    /// Whether it is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether it is `I32` or `I64`.
    pub fn is_int(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }

    /// A vector of so many such lanes.
    pub const fn vector(self, lanes: u8) -> Type {
        Type { element: self, lanes }
    }
}

/// A scalar, or a vector of up to 16 lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Type {
    pub element: Element,
    pub lanes: u8,
}

#[allow(missing_docs)]
impl Type {
    pub const VOID: Self = Element::Void.vector(1);
    pub const BOOL: Self = Element::Bool.vector(1);
    pub const I32: Self = Element::I32.vector(1);
    pub const I64: Self = Element::I64.vector(1);
    pub const POINTER: Self = Element::Pointer.vector(1);

    /// As many lanes of another element.
    pub fn with(self, element: Element) -> Self {
        element.vector(self.lanes)
    }

    /// The type of one lane.
    pub fn scalar(self) -> Self {
        self.element.vector(1)
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }
}

impl From<claret_kernel::Type> for Type {
    fn from(ty: claret_kernel::Type) -> Self {
        Element::of(ty.dtype).vector(ty.lanes as u8)
    }
}

/// How a lane is kept in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stored {
    /// As it is in a register.
    Whole,
    /// The low byte of an `I32`, which a load extends.
    Byte(Sign),
    /// The same for two bytes.
    Short(Sign),
}

impl Stored {
    /// How a `dtype` is kept.
    pub fn of(dtype: DType) -> Self {
        match dtype.size() {
            1 => Self::Byte(Sign::of(dtype)),
            2 => Self::Short(Sign::of(dtype)),
            _ => Self::Whole,
        }
    }

    /// The bytes that an `element` takes.
    pub fn size(self, element: Element) -> u32 {
        match self {
            Self::Whole => element.size(),
            Self::Byte(_) => 1,
            Self::Short(_) => 2,
        }
    }
}
