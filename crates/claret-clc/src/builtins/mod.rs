//! The built-in functions: which arguments each takes, and its code.
//!
//! Most are [`generic`], with one signature and one body for all types and widths. The
//! others come in families whose names have parts.

mod atomic;
mod convert;
mod generic;
mod geometric;
mod image;
mod integer;
mod library;
mod math;
mod relational;
mod transfer;
mod work_item;

use claret_kernel::DType;
use claret_spmd::ir::{self, Comparison, Conversion, Element, Op, Value, Values};
use claret_spmd::{Builder, Typed};

pub use self::convert::convert_number;
use crate::Version;
use crate::limits::MAX_PRINTED_VALUES;
use crate::memory::Object;
use crate::runtime::printf;
use crate::types::{Number, Qualified, Type, Types};

#[derive(Clone, Copy)]
pub enum Builtin {
    Generic(&'static generic::Generic),
    Convert(convert::Convert),
    /// `as_type`.
    Reinterpret(Number),
    /// Of so many vectors.
    Shuffle(usize),
    WorkItem(work_item::WorkItem),
    Transfer(transfer::Transfer),
    Atomic(atomic::Atomic),
    Image(image::Image),
    /// `barrier`, a fence or `wait_group_events`.
    Synchronize(Op),
    Printf,
    /// `__builtin_expect`.
    Expect,
}

/// The types that a call's arguments are converted to, and that of its result.
pub struct Signature {
    pub parameters: Vec<Type>,
    pub result: Type,
}

impl Signature {
    fn new(parameters: &[Type], result: impl Into<Type>) -> Option<Self> {
        Some(Self { parameters: parameters.into(), result: result.into() })
    }
}

#[derive(Clone, Copy)]
pub struct Argument {
    pub value: Value,
    pub ty: Type,
}

/// A call whose arguments have the types of its signature.
pub struct Call<'a> {
    pub b: &'a Builder,
    pub types: &'a Types,
    pub arguments: &'a [Argument],
    pub result: Type,
    pub required_group_size: Option<[u64; 3]>,
}

impl Call<'_> {
    fn value(&self, position: usize) -> Value {
        self.arguments[position].value
    }

    fn number(&self, position: usize) -> Number {
        self.arguments[position].ty.number().expect("the signature has a number")
    }

    fn typed(&self, position: usize) -> Typed {
        Typed { value: self.value(position), dtype: self.number(position).dtype }
    }

    /// What a pointer to a number points to.
    fn pointee(&self, position: usize) -> (Object, Number) {
        let pointee = self.types.pointee(self.arguments[position].ty);
        let Some(Qualified { ty: Type::Number(number), qualifiers }) = pointee else {
            unreachable!("the signature has a pointer to a number")
        };
        (Object { address: self.value(position), qualifiers }, number)
    }
}

/// The number that a `pointer` points to.
fn pointee(types: &Types, pointer: Type) -> Option<Number> {
    types.pointee(pointer)?.ty.number().filter(|number| number.dtype != DType::Bool)
}

/// The same, if it may be written.
fn writable(types: &Types, pointer: Type) -> Option<Number> {
    let space = types.pointee(pointer)?.qualifiers.space;
    pointee(types, pointer).filter(|_| space != crate::AddressSpace::Constant)
}

/// The one of `choices` at `position`, or the last if there is none.
pub fn pick(b: &Builder, choices: &[Value], position: Value) -> Value {
    let (&last, others) = choices.split_last().expect("there is a choice");
    others.iter().enumerate().rfold(last, |rest, (number, &choice)| {
        b.select(b.compare_with(Comparison::Eq, position, number as i64), choice, rest)
    })
}

impl Builtin {
    pub fn named(name: &str, version: Version) -> Option<Self> {
        let is_modern = version == Version::V3_0;
        Some(match name {
            "barrier" | "wait_group_events" => Self::Synchronize(Op::Barrier),
            "work_group_barrier" if is_modern => Self::Synchronize(Op::Barrier),
            "mem_fence" | "read_mem_fence" | "write_mem_fence" => Self::Synchronize(Op::Fence),
            "atomic_work_item_fence" if is_modern => Self::Synchronize(Op::Fence),
            "shuffle" => Self::Shuffle(1),
            "shuffle2" => Self::Shuffle(2),
            "printf" => Self::Printf,
            "__builtin_expect" => Self::Expect,
            _ if name.starts_with("as_") => Self::Reinterpret(Type::named(&name[3..])?.number()?),
            _ => {
                return (work_item::WorkItem::named(name).map(Self::WorkItem))
                    .or_else(|| generic::Generic::named(name).map(Self::Generic))
                    .or_else(|| convert::Convert::named(name).map(Self::Convert))
                    .or_else(|| transfer::Transfer::named(name).map(Self::Transfer))
                    .or_else(|| atomic::Atomic::named(name, version).map(Self::Atomic))
                    .or_else(|| image::Image::named(name).map(Self::Image));
            }
        })
    }

    /// The overload for arguments of the `given` types. The caller checks that they convert to it.
    pub fn signature(self, given: &[Type], types: &Types) -> Option<Signature> {
        match self {
            Self::Generic(it) => it.signature(given, types),
            Self::Convert(it) => it.signature(given),
            Self::WorkItem(it) => it.signature(),
            Self::Transfer(it) => it.signature(given, types),
            Self::Atomic(it) => it.signature(given, types),
            Self::Image(it) => it.signature(given),
            Self::Reinterpret(to) => {
                let from = given.first()?.number().filter(|from| from.size() == to.size())?;
                Signature::new(&[from.into()], to)
                    .filter(|_| ![from.dtype, to.dtype].contains(&DType::Bool))
            }
            Self::Shuffle(vectors) => {
                let [from, mask] = [given.first()?.number()?, given.last()?.number()?];
                let mut parameters = vec![from.into(); vectors];
                parameters.push(mask.into());
                let is_valid =
                    mask.dtype.is_int() && [from, mask].iter().all(|it| it.lanes % 2 == 0);
                Signature::new(&parameters, mask.with(from.dtype)).filter(|_| is_valid)
            }
            Self::Synchronize(_) => {
                let parameters =
                    given.iter().map(|&it| if it.is_pointer() { it } else { Type::UINT });
                Signature::new(&parameters.take(3).collect::<Vec<_>>(), Type::Void)
                    .filter(|_| !given.is_empty())
            }
            Self::Printf => {
                let is_printable = |it: &Type| it.is_pointer() || it.number().is_some();
                let lanes =
                    given.iter().map(|it| it.number().map_or(1, |it| usize::from(it.lanes)));
                let is_valid = given.iter().all(is_printable)
                    && lanes.sum::<usize>() <= MAX_PRINTED_VALUES + 1;
                Signature::new(given, Type::INT)
                    .filter(|_| is_valid && given.first().is_some_and(|it| it.is_pointer()))
            }
            Self::Expect => Signature::new(&[Type::LONG; 2], Type::LONG),
        }
    }

    /// Adds the call's code, and gives its result if it has one.
    pub fn emit(self, call: &Call<'_>) -> Option<Value> {
        match self {
            Self::Generic(it) => Some(it.emit(call)),
            Self::Convert(it) => Some(it.emit(call.b, call.typed(0))),
            Self::Reinterpret(to) => Some(convert::reinterpret(call.b, call.typed(0), to)),
            Self::Shuffle(vectors) => Some(shuffle(call, vectors)),
            Self::WorkItem(it) => Some(it.emit(call)),
            Self::Transfer(it) => it.emit(call),
            Self::Atomic(it) => it.emit(call),
            Self::Image(it) => it.emit(call),
            Self::Synchronize(op) => {
                call.b.perform(op, &[]);
                None
            }
            Self::Printf => Some(print(call)),
            Self::Expect => Some(call.value(0)),
        }
    }
}

fn shuffle(call: &Call<'_>, vectors: usize) -> Value {
    let b = call.b;
    let choices: Values = (0..vectors).flat_map(|it| b.unpack(call.value(it))).collect();
    let lane =
        |number| pick(b, &choices, b.with(ir::Binary::And, number, choices.len() as i64 - 1));
    b.pack(&b.unpack(call.value(vectors)).into_iter().map(lane).collect::<Values>())
}

fn address_word(b: &Builder, pointer: Value) -> Value {
    b.convert(Conversion::ToAddress, Element::I64, pointer)
}

fn print(call: &Call<'_>) -> Value {
    let b = call.b;
    let mut words = Vec::new();
    for (position, argument) in call.arguments.iter().enumerate() {
        match argument.ty.number() {
            Some(number) => {
                let wide = if number.dtype.is_float() { DType::F64 } else { DType::I64 };
                words.extend(
                    b.unpack(b.bitcast(Element::I64, b.cast(call.typed(position), wide).value)),
                );
            }
            None => words.push(address_word(b, argument.value)),
        }
    }
    words.insert(1, b.int(ir::Type::I64, words.len() as i64 - 1));
    b.resize(Element::I32, ir::Sign::Signed, b.call(printf::PRINT, &words, 1)[0])
}
