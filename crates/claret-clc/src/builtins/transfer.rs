//! `vload`, `vstore` and the asynchronous copies.

use claret_kernel::DType;
use claret_spmd::Typed;
use claret_spmd::ir::{Binary, Query, Value};

use super::convert::{Convert, Rounding};
use super::work_item::WorkItem;
use super::{Call, Signature, pointee, writable};
use crate::AddressSpace;
use crate::memory::count;
use crate::types::{Number, Type, Types, lanes_named};

#[derive(Clone, Copy)]
pub enum Transfer {
    Load(Shape),
    Store(Shape, Option<Rounding>),
    Copy,
    StridedCopy,
    Prefetch,
}

/// How vectors lie in memory.
#[derive(Clone, Copy)]
pub struct Shape {
    lanes: u8,
    /// The elements from each to the next.
    stride: u8,
    /// Whether memory has halves for the program's floats.
    is_half: bool,
}

impl Shape {
    /// What follows `vload` or `vstore`.
    fn named(name: &str) -> Option<Self> {
        let (prefix, digits) = name.split_once("_half").unwrap_or(("", name));
        let lanes = lanes_named(digits)?;
        let is_half = digits.len() < name.len();
        match prefix {
            "" if is_half || lanes > 1 => Some(Self { lanes, stride: lanes, is_half }),
            "a" => Some(Self { lanes, stride: lanes.next_power_of_two(), is_half }),
            _ => None,
        }
    }

    /// The type of a vector in memory that has this `element`.
    fn stored(self, element: Number) -> Option<Number> {
        let is_valid = !element.is_vector() && (!self.is_half || element.size() == 2);
        let dtype = if self.is_half { DType::F16 } else { element.dtype };
        is_valid.then_some(Number { dtype, lanes: self.lanes })
    }
}

impl Transfer {
    pub fn named(name: &str) -> Option<Self> {
        if let Some(rest) = name.strip_prefix("vstore") {
            let (rest, rounding) = Rounding::split(rest);
            let shape = Shape::named(rest).filter(|shape| shape.is_half || rounding.is_none())?;
            return Some(Self::Store(shape, rounding));
        }
        match name {
            "async_work_group_copy" => Some(Self::Copy),
            "async_work_group_strided_copy" => Some(Self::StridedCopy),
            "prefetch" => Some(Self::Prefetch),
            _ => Shape::named(name.strip_prefix("vload")?).map(Self::Load),
        }
    }

    pub fn signature(self, given: &[Type], types: &Types) -> Option<Signature> {
        match (self, given) {
            (Self::Load(shape), &[_, pointer]) => {
                let stored = shape.stored(pointee(types, pointer)?)?;
                Signature::new(
                    &[Type::SIZE, pointer],
                    if shape.is_half { stored.with(DType::F32) } else { stored },
                )
            }
            (Self::Store(shape, _), &[value, _, pointer]) => {
                let stored = shape.stored(writable(types, pointer)?)?;
                let float =
                    if value.number()?.dtype == DType::F64 { DType::F64 } else { DType::F32 };
                let value = if shape.is_half { stored.with(float) } else { stored };
                Signature::new(&[value.into(), Type::SIZE, pointer], Type::Void)
            }
            (Self::Copy | Self::StridedCopy, &[to, from, ..]) => {
                let mut parameters = vec![to, from, Type::SIZE, Type::Event];
                if matches!(self, Self::StridedCopy) {
                    parameters.insert(2, Type::SIZE);
                }
                let is_valid = writable(types, to)?.size() == pointee(types, from)?.size();
                Signature::new(&parameters, Type::Event).filter(|_| is_valid)
            }
            (Self::Prefetch, &[pointer @ Type::Pointer(_), _]) => {
                Signature::new(&[pointer, Type::SIZE], Type::Void)
            }
            _ => None,
        }
    }

    pub fn emit(self, call: &Call<'_>) -> Option<Value> {
        let b = call.b;
        let locate = |shape: Shape, pointer: usize| {
            let (start, element) = call.pointee(pointer);
            let object =
                start.element(b, call.value(pointer - 1), element.size() * u64::from(shape.stride));
            shape.stored(element).map(|stored| (object, stored))
        };
        match self {
            Self::Load(shape) => {
                let (object, stored) = locate(shape, 1)?;
                let value = Typed { value: object.load(b, stored.into()), dtype: stored.dtype };
                Some(b.cast(value, call.result.number()?.dtype).value)
            }
            Self::Store(shape, rounding) => {
                let (object, to) = locate(shape, 2)?;
                object.store(
                    b,
                    to.into(),
                    Convert { to, is_saturating: false, rounding }.emit(b, call.typed(0)),
                );
                None
            }
            Self::Copy => Some(copy(call, None)),
            Self::StridedCopy => Some(copy(call, Some(call.value(3)))),
            Self::Prefetch => None,
        }
    }
}

/// The work-items copy an element each, in turn. Waiting for the event is a barrier.
fn copy(call: &Call<'_>, global_stride: Option<Value>) -> Value {
    let b = call.b;
    let (to, element) = call.pointee(0);
    let (from, _) = call.pointee(1);
    let ty = Number { lanes: element.lanes.next_power_of_two(), ..element }.into();
    let [x, y, z] = [0, 1, 2].map(|it| call.query(Query::LocalSize, it));
    let items = b.binary(Binary::Mul, b.binary(Binary::Mul, x, y), z);
    count(b, WorkItem::LocalLinearId.emit(call), call.value(2), items, |index| {
        let [to, from] = [to, from].map(|array| {
            let stride = global_stride.filter(|_| array.qualifiers.space != AddressSpace::Local);
            array.element(
                b,
                stride.map_or(index, |it| b.binary(Binary::Mul, index, it)),
                element.size(),
            )
        });
        to.store(b, ty, from.load(b, ty));
    });
    call.value(call.arguments.len() - 1)
}
