//! How values of each type are held, loaded, stored and copied.

use claret_kernel::DType;
use claret_spmd::ir::{self, Access, Binary, Comparison, Element, Sign, Unrolling, Value, Values};
use claret_spmd::{Builder, Typed};

use crate::types::{Number, Qualified, Qualifiers, Type, Types};

/// The largest aggregate that is handled member by member, so that it can live in registers.
pub const MAX_UNROLLED_BYTES: u64 = 1024;

/// What holds a `ty`. An aggregate is held as its address.
pub fn register_type(ty: Type) -> ir::Type {
    match ty {
        Type::Number(number) => Element::of(number.dtype).vector(number.lanes),
        Type::Void | Type::Sampler => ir::Type::I32,
        Type::Event => ir::Type::I64,
        Type::Pointer(_) | Type::Array(..) | Type::Record(_) | Type::Image(..) => ir::Type::POINTER,
    }
}

/// Something in memory.
#[derive(Clone, Copy)]
pub struct Object {
    pub address: Value,
    pub qualifiers: Qualifiers,
}

impl Object {
    pub fn at(address: Value) -> Self {
        Self { address, qualifiers: Qualifiers::default() }
    }

    pub fn offset(self, b: &Builder, bytes: u64) -> Self {
        Self { address: b.advance_by(self.address, bytes as i64), ..self }
    }

    /// The element with this `index`, which is an `I64`, in an array that starts here.
    pub fn element(self, b: &Builder, index: Value, stride: u64) -> Self {
        Self { address: b.advance(self.address, b.with(Binary::Mul, index, stride as i64)), ..self }
    }

    pub fn packed_if(mut self, is_packed: bool) -> Self {
        self.qualifiers.is_packed |= is_packed;
        self
    }

    fn access(self, ty: Type) -> Access {
        let access = ty.number().map_or(Access::WHOLE, |number| Access::of(number.dtype));
        Access { is_volatile: self.qualifiers.is_volatile, ..access }
    }

    /// `ty`, if its lanes have two bytes and may be at odd addresses.
    fn misaligned(self, ty: Type) -> Option<Number> {
        ty.number().filter(|number| self.qualifiers.is_packed && number.dtype.size() == 2)
    }

    pub fn load(self, b: &Builder, ty: Type) -> Value {
        let byte = |offset| self.offset(b, offset).load(b, Type::scalar(DType::U8));
        if ty == Type::BOOL {
            return b.compare_with(Comparison::Ne, byte(0), 0);
        }
        let Some(number) = self.misaligned(ty) else {
            return b.load(self.access(ty), register_type(ty), self.address);
        };
        let lane = |lane: u64| {
            b.binary(Binary::Or, byte(2 * lane), b.with(Binary::Shl, byte(2 * lane + 1), 8))
        };
        b.wrapped(number.dtype, b.pack(&(0..number.lanes.into()).map(lane).collect::<Values>()))
            .value
    }

    pub fn store(self, b: &Builder, ty: Type, value: Value) {
        let byte = |offset, value| self.offset(b, offset).store(b, Type::scalar(DType::U8), value);
        if ty == Type::BOOL {
            byte(0, b.cast(Typed { value, dtype: DType::Bool }, DType::U8).value);
        } else if self.misaligned(ty).is_some() {
            for (offset, lane) in (0..).step_by(2).zip(b.unpack(value)) {
                byte(offset, lane);
                byte(offset + 1, b.with(Binary::Shr(Sign::Unsigned), lane, 8));
            }
        } else {
            b.store(self.access(ty), self.address, value);
        }
    }

    /// Gives an aggregate the value of `source`, or zeros.
    pub fn fill(self, b: &Builder, types: &Types, ty: Type, source: Option<Self>) {
        let size = types.size(ty);
        let fill_part = |offset, Qualified { ty, qualifiers }| {
            let part = |whole: Self| whole.offset(b, offset).packed_if(qualifiers.is_packed);
            part(self).fill(b, types, ty, source.map(part));
        };
        let is_small = size <= MAX_UNROLLED_BYTES;
        match ty {
            _ if size == 0 => {}
            Type::BOOL => self.fill(b, types, Type::scalar(DType::U8), source),
            Type::Record(id) if is_small && !types.record(id).is_union => {
                for member in &types.record(id).stored {
                    fill_part(member.offset, member.ty);
                }
            }
            Type::Array(element, Some(length)) if is_small => {
                for position in 0..length {
                    fill_part(position * (size / length), types.inner(element));
                }
            }
            Type::Record(_) | Type::Array(..) => {
                let alignment = types.layout_of(ty.into()).alignment;
                let word = Type::scalar(
                    [DType::U8, DType::U16, DType::U32][alignment.ilog2().min(2) as usize],
                );
                let stride = types.size(word);
                if is_small {
                    return (0..size)
                        .step_by(stride as usize)
                        .for_each(|it| fill_part(it, word.into()));
                }
                let [start, end, step] =
                    [0, size / stride, 1].map(|it| b.constant(ir::Type::I64, it));
                count(b, start, end, step, |index| {
                    let part = |whole: Self| whole.element(b, index, stride);
                    part(self).fill(b, types, word, source.map(part));
                });
            }
            _ => {
                let value = source.map_or_else(|| b.zero(register_type(ty)), |it| it.load(b, ty));
                self.store(b, ty, value);
            }
        }
    }
}

/// Runs `body` for each `step` from `start` that is below `end`.
pub fn count(b: &Builder, start: Value, end: Value, step: Value, body: impl FnOnce(Value)) {
    b.repeat(Unrolling::Unwanted, &[start], |done, parameters| {
        let index = parameters[0];
        b.when(b.compare(Comparison::Le(Sign::Unsigned), end, index), || b.jump(done, &[]));
        body(index);
        Values::from_slice(&[b.binary(Binary::Add, index, step)])
    });
}
