//! Functions of the specification's `gentype`.

use claret_kernel::{DType, UnaryOp};
use claret_spmd::{Builder, Typed, ir};

use super::{Call, Signature, convert_number, geometric, integer, math, relational, writable};
use crate::types::{Number, Type, Types};

pub use claret_kernel::Value;

/// Which types the generic one may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Domain {
    /// Halves are computed on as floats.
    Float,
    /// Halves are left as they are.
    ExactFloat,
    Integer,
    /// `int` and `uint`.
    Word,
    Any,
}

#[derive(Clone, Copy)]
pub enum Body {
    Unary(UnaryOp),
    /// In kernel IR.
    Formula(for<'k> fn(&[Value<'k>]) -> Value<'k>),
    /// The second result is stored through the last argument.
    Pair(for<'k> fn(&[Value<'k>]) -> [Value<'k>; 2]),
    /// With the fewest nodes.
    Direct(fn(&Builder, &[Typed]) -> ir::Value),
    /// A call for each lane: see [`super::library`].
    Library(claret_spmd::abi::Helper),
}

pub struct Generic {
    name: &'static str,
    domain: Domain,
    /// A letter for the result, a colon, and a letter for each parameter:
    /// - `T` is the generic type, `S` is its scalar, and `P` points to it.
    /// - `I` has an `int` in each of its lanes, `Q` points to that, and `i` is one `int`.
    /// - `U` and `F` are its unsigned and floating-point likes, and `W` is twice as wide.
    /// - `R` is what comparing it gives, and `M` is any integer with its lanes.
    /// - `X` is a `T` with three or four lanes.
    letters: &'static str,
    body: Body,
}

pub const fn generic(
    name: &'static str,
    domain: Domain,
    letters: &'static str,
    body: Body,
) -> Generic {
    Generic { name, domain, letters, body }
}

/// The result of a `formula` of one value.
pub fn formula(
    b: &Builder,
    arguments: &[Typed],
    body: impl for<'k> FnOnce(&[Value<'k>]) -> Value<'k>,
) -> Typed {
    b.inline(arguments, |x| vec![body(x)])[0]
}

impl Generic {
    pub fn named(name: &str) -> Option<&'static Self> {
        let find = |name| {
            let tables = [integer::TABLE, math::TABLE, relational::TABLE, geometric::TABLE];
            tables.into_iter().flatten().find(|it| it.name == name)
        };
        match name.strip_prefix("native_").or(name.strip_prefix("half_")) {
            Some("divide") => Some(&math::DIVIDE),
            Some("recip") => Some(&math::RECIPROCAL),
            Some(plain) => find(plain).filter(|_| math::RELAXED.contains(&plain)),
            None => find(name),
        }
    }

    fn parameters(&self) -> impl Iterator<Item = char> {
        self.letters[2..].chars()
    }

    /// What `T` is. Where clang would find the call ambiguous, the arguments are converted as the
    /// operands of `+` are.
    fn generic_type(&self, given: &[Type], types: &Types) -> Option<Number> {
        let mut found: Option<Number> = None;
        let mut lanes = 1;
        for (letter, &ty) in self.parameters().zip(given) {
            match letter {
                'T' | 'X' => {
                    let number = ty.number()?;
                    found = Some(
                        found
                            .filter(|&it| it != number)
                            .map_or(Some(number), |it| it.common(number))?,
                    );
                }
                'P' => return writable(types, ty).filter(|it| it.dtype.is_float()),
                'M' | 'I' => lanes = ty.number()?.lanes,
                _ => {}
            }
        }
        let mut found = found?;
        let is_scalar = !found.is_vector();
        found.lanes = found.lanes.max(lanes);
        match self.domain {
            Domain::Float | Domain::ExactFloat if found.dtype.is_float() => Some(found),
            Domain::Float | Domain::ExactFloat => is_scalar.then_some(found.with(DType::F32)),
            Domain::Integer | Domain::Word if found.dtype.is_float() => None,
            _ if found.dtype == DType::Bool => Some(found.with(DType::I32)),
            Domain::Word if found.dtype.size() != 4 => is_scalar.then_some(found.with(DType::I32)),
            _ => Some(found),
        }
    }

    pub fn signature(&self, given: &[Type], types: &Types) -> Option<Signature> {
        let t = self.generic_type(given, types)?;
        let size = t.dtype.size().ilog2() as usize;
        let wider = |it: DType| t.with(if t.dtype.is_signed() { it } else { it.unsigned() });
        let type_of = |letter, given: Type| -> Option<Type> {
            let number = match letter {
                'T' => t,
                'X' => Some(t).filter(|it| matches!(it.lanes, 3 | 4))?,
                'S' => Number::scalar(t.dtype),
                'I' => t.with(DType::I32),
                'i' => Number::scalar(DType::I32),
                'U' => t.with(t.dtype.unsigned()),
                'F' => t.with(*[DType::F16, DType::F32, DType::F64].get(size.checked_sub(1)?)?),
                'W' => wider(*[DType::I16, DType::I32, DType::I64].get(size)?),
                'R' => t.truth(),
                'M' => match given.number()? {
                    mask if !mask.is_vector() => t.with(mask.promoted().dtype),
                    mask => Some(mask).filter(|it| it.lanes == t.lanes && it.dtype.is_int())?,
                },
                'P' => return Some(given),
                _ => {
                    return writable(types, given)
                        .filter(|it| it.signed() == t.with(DType::I32) && it.dtype.is_int())
                        .map(|_| given);
                }
            };
            Some(number.into())
        };
        let parameters =
            self.parameters().enumerate().map(|(position, it)| type_of(it, *given.get(position)?));
        let result = type_of(self.letters.chars().next()?, Type::Void)?;
        Signature::new(&parameters.collect::<Option<Vec<_>>>()?, result)
    }

    pub fn emit(&self, call: &Call<'_>) -> ir::Value {
        let b = call.b;
        let result = call.result.number().expect("the letters stand for numbers");
        let count = call.arguments.iter().filter(|it| !it.ty.is_pointer()).count();
        let widens = |x: Typed| x.dtype == DType::F16 && self.domain == Domain::Float;
        let widened = |x| if widens(x) { b.cast(x, DType::F32) } else { x };
        let x: Vec<_> = (0..count).map(|position| widened(call.typed(position))).collect();
        let results = match self.body {
            Body::Unary(op) => vec![formula(b, &x, |x| x[0].unary(op))],
            Body::Formula(body) => vec![formula(b, &x, body)],
            Body::Pair(body) => b.inline(&x, |x| body(x).into()),
            Body::Library(helper) => super::library::call(b, helper, &x).into(),
            Body::Direct(body) => {
                let dtype = if widens(call.typed(0)) { DType::F32 } else { result.dtype };
                vec![Typed { value: body(b, &x), dtype }]
            }
        };
        if count < call.arguments.len() {
            let (object, ty) = call.pointee(count);
            object.store(b, ty.into(), convert_number(b, results[1], ty));
        }
        convert_number(b, results[0], result)
    }
}
