//! The types of OpenCL C, and their layout.

use std::fmt;

use claret_kernel::DType;
use rustc_hash::FxHashMap;

use crate::token::Symbol;
use crate::{AccessQualifier, AddressSpace, ImageKind};

const SCALARS: [(&str, DType); 12] = [
    ("bool", DType::Bool),
    ("char", DType::I8),
    ("uchar", DType::U8),
    ("short", DType::I16),
    ("ushort", DType::U16),
    ("int", DType::I32),
    ("uint", DType::U32),
    ("long", DType::I64),
    ("ulong", DType::U64),
    ("half", DType::F16),
    ("float", DType::F32),
    ("double", DType::F64),
];

const IMAGES: [(&str, ImageKind); 6] = [
    ("image1d_t", ImageKind::Image1d),
    ("image1d_buffer_t", ImageKind::Image1dBuffer),
    ("image1d_array_t", ImageKind::Image1dArray),
    ("image2d_t", ImageKind::Image2d),
    ("image2d_array_t", ImageKind::Image2dArray),
    ("image3d_t", ImageKind::Image3d),
];

/// A scalar or a vector. Vectors of `Bool` are only the compiler's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number {
    pub dtype: DType,
    pub lanes: u8,
}

/// The lanes that the digits at the end of a name stand for.
pub fn lanes_named(digits: &str) -> Option<u8> {
    match digits {
        "" => Some(1),
        "2" | "3" | "4" | "8" | "16" => digits.parse().ok(),
        _ => None,
    }
}

impl Number {
    pub const fn scalar(dtype: DType) -> Self {
        Self { dtype, lanes: 1 }
    }

    pub fn named(name: &str) -> Option<Self> {
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        let &(_, dtype) = SCALARS.iter().find(|(known, _)| *known == stem)?;
        let lanes = lanes_named(&name[stem.len()..])?;
        (dtype != DType::Bool || lanes == 1).then_some(Self { dtype, lanes })
    }

    pub fn with(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }

    /// A vector of three takes the room of four.
    pub fn size(self) -> u64 {
        self.dtype.size() as u64 * u64::from(self.lanes.next_power_of_two())
    }

    /// The signed integers of the same size.
    pub fn signed(self) -> Self {
        self.with(
            [DType::I8, DType::I16, DType::I32, DType::I64][self.dtype.size().ilog2() as usize],
        )
    }

    /// What comparing two of them gives.
    pub fn truth(self) -> Self {
        if self.is_vector() { self.signed() } else { Self::scalar(DType::I32) }
    }

    /// After the integer promotions, which leave vectors alone.
    pub fn promoted(self) -> Self {
        let is_narrow = !self.is_vector() && !self.dtype.is_float() && self.dtype.size() < 4;
        if is_narrow { Self::scalar(DType::I32) } else { self }
    }

    /// What the usual arithmetic conversions make of both.
    pub fn common(self, other: Self) -> Option<Self> {
        let rank = |it: &Self| (it.dtype.is_float(), it.dtype.size(), !it.dtype.is_signed());
        match (self.is_vector(), other.is_vector()) {
            (true, true) => (self == other).then_some(self),
            (true, false) => (self.dtype.is_float() || !other.dtype.is_float()).then_some(self),
            (false, true) => other.common(self),
            (false, false) => Some(std::cmp::max_by_key(self.promoted(), other.promoted(), rank)),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = SCALARS.iter().find(|(_, dtype)| *dtype == self.dtype).map_or("", |it| it.0);
        if self.is_vector() { write!(f, "{name}{}", self.lanes) } else { f.write_str(name) }
    }
}

/// What a pointer points to, or an array holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inner(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecordId(u32);

/// An enumeration is an integer type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Void,
    Number(Number),
    Pointer(Inner),
    /// Its elements' qualifiers are kept as its own.
    Array(Inner, Option<u64>),
    Record(RecordId),
    Image(ImageKind, AccessQualifier),
    Sampler,
    Event,
}

impl Type {
    pub const BOOL: Self = Self::scalar(DType::Bool);
    pub const CHAR: Self = Self::scalar(DType::I8);
    pub const INT: Self = Self::scalar(DType::I32);
    pub const UINT: Self = Self::scalar(DType::U32);
    pub const LONG: Self = Self::scalar(DType::I64);
    pub const SIZE: Self = Self::scalar(DType::U64);

    pub const fn scalar(dtype: DType) -> Self {
        Self::Number(Number::scalar(dtype))
    }

    /// The type that OpenCL C has by this name.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "size_t" | "uintptr_t" => Self::SIZE,
            "ptrdiff_t" | "intptr_t" => Self::LONG,
            "cl_mem_fence_flags" => Self::UINT,
            "_Bool" => Self::BOOL,
            "sampler_t" => Self::Sampler,
            "event_t" => Self::Event,
            _ => match IMAGES.iter().find(|(known, _)| *known == name) {
                Some(&(_, kind)) => Self::Image(kind, AccessQualifier::ReadOnly),
                None => Self::Number(Number::named(name)?),
            },
        })
    }

    /// The same for the names that OpenCL C 3.0 adds.
    pub fn named_in_3_0(name: &str) -> Option<Self> {
        match name {
            "memory_order" | "memory_scope" | "atomic_flag" => Some(Self::INT),
            _ => Self::named(name.strip_prefix("atomic_")?)
                .filter(|ty| ty.number().is_some_and(|it| it.lanes == 1 && it.size() >= 4)),
        }
    }

    pub fn number(self) -> Option<Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    /// Whether it is a scalar integer, or a `bool`.
    pub fn is_integer(self) -> bool {
        self.number().is_some_and(|it| !it.is_vector() && !it.dtype.is_float())
    }

    pub fn is_vector(self) -> bool {
        self.number().is_some_and(Number::is_vector)
    }

    pub fn is_pointer(self) -> bool {
        matches!(self, Self::Pointer(_))
    }

    pub fn is_aggregate(self) -> bool {
        matches!(self, Self::Array(..) | Self::Record(_))
    }
}

impl From<Number> for Type {
    fn from(number: Number) -> Self {
        Self::Number(number)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qualifiers {
    pub space: AddressSpace,
    pub is_const: bool,
    pub is_volatile: bool,
    pub is_restrict: bool,
    /// Whether it is part of a packed struct, and so may be at any address.
    pub is_packed: bool,
    /// What an `aligned` attribute asks for, or 0.
    pub alignment: u32,
}

impl Qualifiers {
    /// Those of a member of an object that has these.
    pub fn of_member(self, member: Self) -> Self {
        Self {
            space: self.space,
            is_const: self.is_const || member.is_const,
            is_volatile: self.is_volatile || member.is_volatile,
            is_packed: self.is_packed || member.is_packed,
            ..member
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Qualified {
    pub ty: Type,
    pub qualifiers: Qualifiers,
}

impl From<Type> for Qualified {
    fn from(ty: Type) -> Self {
        Self { ty, qualifiers: Qualifiers::default() }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// `None` for an anonymous struct or union.
    pub name: Option<Symbol>,
    pub ty: Qualified,
    pub offset: u64,
}

/// A struct or a union.
#[derive(Debug, Default)]
pub struct Record {
    /// As an error shows it.
    pub name: String,
    pub is_union: bool,
    pub members: Vec<Member>,
    /// Those of them that have any bytes.
    pub stored: Vec<Member>,
    /// For each name, the position of its member, or of the anonymous one that has it.
    pub positions: FxHashMap<Symbol, usize>,
    /// `None` until its definition ends.
    pub layout: Option<Layout>,
    pub depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub alignment: u64,
}

/// The derived types of a translation.
#[derive(Default)]
pub struct Types {
    /// Each with its depth.
    inners: Vec<(Qualified, usize)>,
    numbers: FxHashMap<Qualified, Inner>,
    records: Vec<Record>,
}

impl Types {
    pub fn intern(&mut self, ty: Qualified) -> Inner {
        let depth = self.depth(ty.ty);
        *self.numbers.entry(ty).or_insert_with(|| {
            self.inners.push((ty, depth));
            Inner(self.inners.len() as u32 - 1)
        })
    }

    pub fn inner(&self, inner: Inner) -> Qualified {
        self.inners[inner.0 as usize].0
    }

    pub fn pointer_to(&mut self, ty: Qualified) -> Type {
        Type::Pointer(self.intern(ty))
    }

    pub fn pointee(&self, ty: Type) -> Option<Qualified> {
        if let Type::Pointer(inner) = ty { Some(self.inner(inner)) } else { None }
    }

    pub fn add_record(&mut self, record: Record) -> RecordId {
        self.records.push(record);
        RecordId(self.records.len() as u32 - 1)
    }

    pub fn record(&self, id: RecordId) -> &Record {
        &self.records[id.0 as usize]
    }

    pub fn record_mut(&mut self, id: RecordId) -> &mut Record {
        &mut self.records[id.0 as usize]
    }

    /// How many types are nested in it.
    pub fn depth(&self, ty: Type) -> usize {
        match ty {
            Type::Pointer(inner) => self.inners[inner.0 as usize].1 + 1,
            Type::Array(inner, _) => self.depth(self.inner(inner).ty) + 1,
            Type::Record(id) => self.record(id).depth,
            _ => 0,
        }
    }

    /// `None` if the type is incomplete.
    pub fn layout(&self, ty: Type) -> Option<Layout> {
        let size = match ty {
            Type::Void => return None,
            Type::Record(id) => return self.record(id).layout,
            Type::Array(inner, length) => {
                let element = self.layout(self.inner(inner).ty)?;
                return Some(Layout { size: element.size.saturating_mul(length?), ..element });
            }
            Type::Number(number) => number.size(),
            Type::Sampler => 4,
            Type::Pointer(_) | Type::Image(..) | Type::Event => 8,
        };
        Some(Layout { size, alignment: size })
    }

    /// The layout of an object. One whose type is incomplete is empty.
    pub fn layout_of(&self, object: Qualified) -> Layout {
        let layout = self.layout(object.ty).unwrap_or(Layout { size: 0, alignment: 1 });
        Layout { alignment: layout.alignment.max(object.qualifiers.alignment.into()), ..layout }
    }

    pub fn size(&self, ty: Type) -> u64 {
        self.layout_of(ty.into()).size
    }

    /// Whether they are the same, but for qualifiers other than address spaces.
    pub fn are_compatible(&self, a: Type, b: Type) -> bool {
        match (self.pointee(a), self.pointee(b)) {
            (Some(a), Some(b)) => {
                a.qualifiers.space == b.qualifiers.space && self.are_compatible(a.ty, b.ty)
            }
            _ => a == b,
        }
    }

    /// The member by this name, which may be in an anonymous one.
    pub fn member(&self, record: RecordId, name: Symbol) -> Option<Member> {
        let record = self.record(record);
        let outer = record.members[*record.positions.get(&name)?];
        let (None, Type::Record(anonymous)) = (outer.name, outer.ty.ty) else { return Some(outer) };
        let mut member = self.member(anonymous, name)?;
        member.offset += outer.offset;
        member.ty.qualifiers = outer.ty.qualifiers.of_member(member.ty.qualifiers);
        Some(member)
    }

    /// The type as a message shows it.
    pub fn name(&self, ty: Type) -> String {
        match ty {
            Type::Void => "void".into(),
            Type::Number(number) => number.to_string(),
            Type::Pointer(inner) => {
                let pointee = self.inner(inner);
                let space = match pointee.qualifiers.space {
                    AddressSpace::Private => "",
                    AddressSpace::Global => "global ",
                    AddressSpace::Constant => "constant ",
                    AddressSpace::Local => "local ",
                };
                format!("{space}{}*", self.name(pointee.ty))
            }
            Type::Array(inner, length) => {
                let length = length.map_or(String::new(), |length| length.to_string());
                format!("{}[{length}]", self.name(self.inner(inner).ty))
            }
            Type::Record(id) => self.record(id).name.clone(),
            Type::Image(kind, _) => {
                IMAGES.iter().find(|it| it.1 == kind).map_or("", |it| it.0).into()
            }
            Type::Sampler => "sampler_t".into(),
            Type::Event => "event_t".into(),
        }
    }
}
