//! The atomic functions of OpenCL C 1.2, and of C11. All are sequentially consistent.

use claret_kernel::DType;
use claret_spmd::Typed;
use claret_spmd::ir::{self, Binary, Comparison, Element, Op, Sharing, Sign, Value, Values};

use super::{Call, Signature, writable};
use crate::types::{Type, Types};
use crate::{AddressSpace, Version};

#[derive(Clone, Copy)]
pub struct Atomic {
    action: Action,
    /// Whether memory orders and a scope follow the operands.
    is_explicit: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Combine(Binary),
    Min,
    Max,
    /// Adds this.
    Count(i64),
    Exchange,
    /// Gives the old value.
    CompareSwap,
    /// Says whether it swapped, and leaves the old value where the expected one was.
    CompareExchange,
    Load,
    Store,
    TestAndSet,
    Clear,
}

impl Action {
    fn combining(name: &str) -> Option<Self> {
        Some(match name {
            "add" => Self::Combine(Binary::Add),
            "sub" => Self::Combine(Binary::Sub),
            "and" => Self::Combine(Binary::And),
            "or" => Self::Combine(Binary::Or),
            "xor" => Self::Combine(Binary::Xor),
            "min" => Self::Min,
            "max" => Self::Max,
            _ => return None,
        })
    }

    fn classic(name: &str) -> Option<Self> {
        match name {
            "inc" => Some(Self::Count(1)),
            "dec" => Some(Self::Count(-1)),
            "xchg" => Some(Self::Exchange),
            "cmpxchg" => Some(Self::CompareSwap),
            _ => Self::combining(name),
        }
    }

    fn modern(name: &str) -> Option<Self> {
        match name {
            "load" => Some(Self::Load),
            "store" | "init" => Some(Self::Store),
            "exchange" => Some(Self::Exchange),
            "compare_exchange_strong" | "compare_exchange_weak" => Some(Self::CompareExchange),
            "flag_test_and_set" => Some(Self::TestAndSet),
            "flag_clear" => Some(Self::Clear),
            _ => Self::combining(name.strip_prefix("fetch_")?),
        }
    }
}

impl Atomic {
    pub fn named(name: &str, version: Version) -> Option<Self> {
        let rest = name.strip_prefix("atomic_").or(name.strip_prefix("atom_"))?;
        if let Some(action) = Action::classic(rest) {
            return Some(Self { action, is_explicit: false });
        }
        let stem = rest.strip_suffix("_explicit");
        let action = Action::modern(stem.unwrap_or(rest)).filter(|_| version == Version::V3_0)?;
        Some(Self { action, is_explicit: stem.is_some() })
    }

    pub fn signature(self, given: &[Type], types: &Types) -> Option<Signature> {
        use Action::*;
        let number =
            writable(types, *given.first()?).filter(|it| !it.is_vector() && it.size() >= 4)?;
        if number.dtype.is_float()
            && !matches!(self.action, Exchange | CompareExchange | Load | Store)
        {
            return None;
        }
        let ty = number.into();
        let (operands, result): (&[Type], _) = match self.action {
            Combine(_) | Min | Max | Exchange => (&[ty], ty),
            Count(_) | Load => (&[], ty),
            CompareSwap => (&[ty, ty], ty),
            CompareExchange if writable(types, *given.get(1)?)? == number => {
                (&[given[1], ty], Type::BOOL)
            }
            CompareExchange => return None,
            Store => (&[ty], Type::Void),
            TestAndSet => (&[], Type::BOOL),
            Clear => (&[], Type::Void),
        };
        let mut parameters = [&given[..1], operands].concat();
        if self.is_explicit {
            parameters
                .resize(given.len().clamp(parameters.len() + 1, parameters.len() + 3), Type::INT);
        }
        Signature::new(&parameters, result)
    }

    pub fn emit(self, call: &Call<'_>) -> Option<Value> {
        let b = call.b;
        let (mut object, number) = call.pointee(0);
        let element = Element::of(number.dtype.unsigned());
        let ty = element.vector(1);
        let is_shared = object.qualifiers.space == AddressSpace::Global;
        let sharing = if is_shared { Sharing::Device } else { Sharing::Group };
        let address = object.address;
        let update = |op, operands: &[Value]| {
            let operands = operands.iter().map(|&it| b.bitcast(element, it));
            b.add_node(
                Op::Atomic(op, sharing),
                ty,
                &[address].into_iter().chain(operands).collect::<Values>(),
            )
        };
        let combine = |op, operand| update(ir::Atomic::Combine(op), &[operand]);
        let exchange = |operand| update(ir::Atomic::Exchange, &[operand]);
        let old = match self.action {
            Action::Combine(Binary::Sub) => combine(Binary::Add, b.negate(call.typed(1)).value),
            Action::Combine(op) => combine(op, call.value(1)),
            Action::Min => combine(Binary::Min(Sign::of(number.dtype)), call.value(1)),
            Action::Max => combine(Binary::Max(Sign::of(number.dtype)), call.value(1)),
            Action::Count(step) => combine(Binary::Add, b.int(ty, step)),
            Action::Exchange | Action::Store => exchange(call.value(1)),
            Action::TestAndSet => exchange(b.int(ty, 1)),
            Action::Clear => exchange(b.zero(ty)),
            Action::CompareSwap => update(ir::Atomic::CompareSwap, &[call.value(1), call.value(2)]),
            Action::Load => {
                object.qualifiers.is_volatile = true;
                return Some(object.load(b, number.into()));
            }
            Action::CompareExchange => {
                let (place, _) = call.pointee(1);
                let expected = b.bitcast(element, place.load(b, number.into()));
                let old = update(ir::Atomic::CompareSwap, &[expected, call.value(2)]);
                place.store(b, number.into(), b.bitcast(Element::of(number.dtype), old));
                return Some(b.compare(Comparison::Eq, old, expected));
            }
        };
        let old = Typed { value: b.bitcast(Element::of(number.dtype), old), dtype: number.dtype };
        let dtype: DType = call.result.number()?.dtype;
        Some(b.cast(old, dtype).value)
    }
}
