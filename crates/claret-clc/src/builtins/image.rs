//! The image functions. The runtime does the reading and the writing.

use std::mem::offset_of;

use claret_kernel::DType;
use claret_spmd::Typed;
use claret_spmd::ir::{self, Element, Sign, Value, Values};

use super::{Call, Signature, address_word};
use crate::memory::Object;
use crate::runtime::image::{Descriptor, READ, WRITE};
use crate::types::{Number, Type};
use crate::{AccessQualifier, ImageKind};

/// What a read with no sampler uses: the nearest pixel, at coordinates that are not normalised.
const PLAIN_SAMPLER: u64 = 0x10;

const WIDTH: usize = offset_of!(Descriptor, width);
const HEIGHT: usize = offset_of!(Descriptor, height);
const DEPTH: usize = offset_of!(Descriptor, depth);

#[derive(Clone, Copy)]
pub enum Image {
    /// Of channels of this type.
    Read(DType),
    Write(DType),
    /// The field of the descriptor at this offset.
    Field(usize, DType),
    Dimensions,
}

/// How many coordinates a pixel has.
fn coordinates(kind: ImageKind) -> u8 {
    match kind {
        ImageKind::Image1d | ImageKind::Image1dBuffer => 1,
        ImageKind::Image1dArray | ImageKind::Image2d => 2,
        ImageKind::Image2dArray | ImageKind::Image3d => 3,
    }
}

impl Image {
    pub fn named(name: &str) -> Option<Self> {
        let (verb, rest) = name.split_once("_image")?;
        let channel = match rest {
            "f" => Some(DType::F32),
            "h" => Some(DType::F16),
            "i" => Some(DType::I32),
            "ui" => Some(DType::U32),
            _ => None,
        };
        Some(match (verb, rest) {
            ("read", _) => Self::Read(channel?),
            ("write", _) => Self::Write(channel?),
            ("get", "_width") => Self::Field(WIDTH, DType::I32),
            ("get", "_height") => Self::Field(HEIGHT, DType::I32),
            ("get", "_depth") => Self::Field(DEPTH, DType::I32),
            ("get", "_array_size") => Self::Field(offset_of!(Descriptor, array_size), DType::U64),
            ("get", "_channel_order") => {
                Self::Field(offset_of!(Descriptor, channel_order), DType::I32)
            }
            ("get", "_channel_data_type") => {
                Self::Field(offset_of!(Descriptor, channel_type), DType::I32)
            }
            ("get", "_dim") => Self::Dimensions,
            _ => return None,
        })
    }

    pub fn signature(self, given: &[Type]) -> Option<Signature> {
        let image @ Type::Image(kind, access) = *given.first()? else { return None };
        let vector = |dtype, lanes| Type::from(Number { dtype, lanes });
        let position = |dtype| vector(dtype, coordinates(kind).next_power_of_two());
        match (self, access, given) {
            (Self::Read(_), AccessQualifier::WriteOnly, _)
            | (Self::Write(_), AccessQualifier::ReadOnly, _) => None,
            (Self::Read(dtype), _, [_, _, coordinates]) => {
                let coordinate =
                    if coordinates.number()?.dtype.is_float() { DType::F32 } else { DType::I32 };
                Signature::new(&[image, Type::Sampler, position(coordinate)], vector(dtype, 4))
            }
            (Self::Read(dtype), ..) => {
                Signature::new(&[image, position(DType::I32)], vector(dtype, 4))
            }
            (Self::Write(dtype), ..) => {
                Signature::new(&[image, position(DType::I32), vector(dtype, 4)], Type::Void)
            }
            (Self::Field(_, dtype), ..) => Signature::new(&[image], Type::scalar(dtype)),
            (Self::Dimensions, ..) => Signature::new(
                &[image],
                vector(DType::I32, if kind == ImageKind::Image3d { 4 } else { 2 }),
            ),
        }
    }

    pub fn emit(self, call: &Call<'_>) -> Option<Value> {
        let b = call.b;
        let Type::Image(kind, _) = call.arguments[0].ty else { return None };
        let words =
            |x| b.unpack(b.resize(Element::I64, Sign::Unsigned, b.bitcast(Element::I32, x)));
        let position = |argument| {
            let mut words = words(call.value(argument));
            words.truncate(coordinates(kind).into());
            words.resize(3, b.zero(ir::Type::I64));
            words
        };
        let field = |offset| Object::at(call.value(0)).offset(b, offset as u64).load(b, Type::UINT);
        let mut request = vec![address_word(b, call.value(0))];
        match self {
            Self::Read(dtype) => {
                let last = call.arguments.len() - 1;
                request.push(if last == 2 {
                    words(call.value(1))[0]
                } else {
                    b.constant(ir::Type::I64, PLAIN_SAMPLER)
                });
                request.push(b.constant(ir::Type::I64, call.number(last).dtype.is_float().into()));
                request.extend(position(last));
                let channels = b.call(READ, &request, 4).into_iter();
                let channels: Values =
                    channels.map(|it| b.resize(Element::I32, Sign::Unsigned, it)).collect();
                let pixel = b.reinterpret(
                    Typed { value: b.pack(&channels), dtype: DType::U32 },
                    dtype.accumulator(),
                );
                Some(b.cast(pixel, dtype).value)
            }
            Self::Write(dtype) => {
                request.extend(position(1));
                request.extend(words(b.cast(call.typed(2), dtype.accumulator()).value));
                b.call(WRITE, &request, 0);
                None
            }
            Self::Field(offset, dtype) => {
                Some(b.resize(Element::of(dtype), Sign::Unsigned, field(offset)))
            }
            Self::Dimensions => {
                let sizes = [field(WIDTH), field(HEIGHT), field(DEPTH), b.zero(ir::Type::I32)];
                Some(b.pack(&sizes[..call.result.number()?.lanes.into()]))
            }
        }
    }
}
