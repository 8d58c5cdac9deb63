//! Rewrites what an instruction set lacks in terms of what it has, so that back ends only translate.
//!
//! No `Argument`, `Address` or `Call` is left, nor an atomic update that needs no lock. On x86:
//! - Atomic updates are sums, exchanges and comparisons.
//! - No vector of integers is divided or has its bits counted, but for AVX-512's leading zeros.
//! - Scalars have no `Min`, `Max` or `RotateLeft` of integers, and no conversion between `U64` and floats.
//! - With AVX2, vectors have no rotation or unsigned conversion. Those of `I64`s
//!   have no product, signed shift, `Min`, `Max` or conversion to or from floats.

use claret_kernel::{DType, Scalar};
use smallvec::smallvec;

use super::rewrite::{Renaming, Rewriter, Rule};
use crate::abi::{ADDRESS_MARGIN, Helper, Input};
use crate::ir::Sign::{self, Signed, Unsigned};
use crate::ir::{
    Access, Atomic, Binary, Comparison, Conversion, Element, Function, Odds, Op, Sharing, Type,
    Unary, Unrolling, Value, Values,
};
use crate::{Arm, Builder, Isa};

pub(crate) fn run(function: &Function, isa: Isa) -> Function {
    let b = &Builder::like(function);
    Rewriter::new(function, b, Legalizer { b, isa, call_words: function.stack_bytes }).run();
    let mut legal = b.take();
    super::tidy(&mut legal);
    legal
}

struct Legalizer<'a> {
    b: &'a Builder,
    isa: Isa,
    /// Where on the stack the words of a call are.
    call_words: u32,
}

impl Rule for Legalizer<'_> {
    fn replace(&mut self, source: &Function, old: Value, renaming: &Renaming) -> Option<Values> {
        let node = &source[old];
        Some(smallvec![self.node(node.op, node.ty, &renaming.all(&node.operands))])
    }
}

impl Legalizer<'_> {
    /// A legal node, or what stands for it.
    fn node(&self, op: Op, ty: Type, operands: &[Value]) -> Value {
        self.lowered(op, ty, operands).unwrap_or_else(|| self.b.add_node(op, ty, operands))
    }

    fn binary(&self, op: Binary, a: Value, b: Value) -> Value {
        self.node(Op::Binary(op), self.b.type_of(a), &[a, b])
    }

    fn with(&self, op: Binary, a: Value, constant: i64) -> Value {
        self.binary(op, a, self.b.int(self.b.type_of(a), constant))
    }

    fn convert(&self, op: Conversion, to: Element, x: Value) -> Value {
        self.node(Op::Convert(op), self.b.type_of(x).with(to), &[x])
    }

    fn is_less(&self, sign: Sign, a: Value, b: Value) -> Value {
        self.b.compare(Comparison::Lt(sign), a, b)
    }

    fn lowered(&self, op: Op, ty: Type, operands: &[Value]) -> Option<Value> {
        let b = self.b;
        match (op, operands) {
            (Op::Argument(offset), _) => Some(b.load(
                Access::WHOLE,
                ty,
                b.with(Binary::Add, b.input(Input::Arguments), offset.into()),
            )),
            (Op::Address, &[root, offset]) => Some(self.address(root, offset)),
            (Op::Call(helper), words) => Some(self.call(helper, words, ty.lanes)),
            (Op::Atomic(update, sharing), _) => self.atomic(update, sharing, ty, operands),
            (Op::Convert(Conversion::FromHalf), &[x]) if self.isa == Isa::Scalar => {
                Some(b.bitcast(Element::F32, self.call_on_bits(widen_half, x)))
            }
            (Op::Convert(Conversion::ToHalf), &[x]) if self.isa == Isa::Scalar => {
                Some(self.call_on_bits(round_to_half, b.bitcast(Element::I32, x)))
            }
            _ if self.isa == Isa::Scalar => None,
            (Op::Pack, lanes) => self.as_shuffle(lanes),
            (Op::Binary(op), &[x, y]) if ty.element.is_int() => self.integers(op, ty, x, y),
            (Op::Unary(op @ (Unary::Popcount | Unary::LeadingZeros)), &[x]) if ty.is_vector() => {
                self.counted_bits(op, x)
            }
            (Op::Convert(op), &[x]) => self.conversion(op, ty, x),
            _ => None,
        }
    }

    fn is_avx2_vector(&self, ty: Type) -> bool {
        self.isa == Isa::Avx2 && ty.is_vector()
    }

    /// A constant is added last, where an instruction can take it and accesses can share the rest.
    fn address(&self, root: Value, offset: Value) -> Value {
        let b = self.b;
        let is_near = |(_, constant): &(Value, i64)| constant.abs() < ADDRESS_MARGIN;
        let (rest, constant) =
            b.as_binary_with(offset, Binary::Add).filter(is_near).unwrap_or((offset, 0));
        b.with(
            Binary::Add,
            b.binary(Binary::Add, root, b.resize(Element::I64, Signed, rest)),
            constant,
        )
    }

    fn call(&self, helper: u64, words: &[Value], results: u8) -> Value {
        let b = self.b;
        let count = words.len().max(results.into()) as u32;
        let stack = b.stack(self.call_words + 8 * count);
        let word =
            |number: i64| b.with(Binary::Add, stack, i64::from(self.call_words) + 8 * number);
        for (number, &value) in (0..).zip(words) {
            b.store(Access::WHOLE, word(number), value);
        }
        b.perform(Op::Invoke(helper), &[word(0)]);
        let result = |number: u8| b.load(Access::WHOLE, Type::I64, word(number.into()));
        b.pack(&(0..results).map(result).collect::<Values>())
    }

    fn call_on_bits(&self, helper: Helper, bits: Value) -> Value {
        let word = self.b.resize(Element::I64, Unsigned, bits);
        let address = (helper as *const ()).expose_provenance() as u64;
        self.b.resize(Element::I32, Unsigned, self.call(address, &[word], 1))
    }

    fn atomic(
        &self,
        update: Atomic,
        sharing: Sharing,
        ty: Type,
        operands: &[Value],
    ) -> Option<Value> {
        let b = self.b;
        let address = operands[0];
        let load = || b.load(Access { is_volatile: true, ..Access::WHOLE }, ty, address);
        let updated = |old| match update {
            Atomic::Combine(op) => self.binary(op, old, operands[1]),
            Atomic::Exchange => operands[1],
            Atomic::CompareSwap => {
                b.select(b.compare(Comparison::Eq, old, operands[1]), operands[2], old)
            }
        };
        if sharing == Sharing::Group {
            let old = load();
            b.store(Access::WHOLE, address, updated(old));
            return Some(old);
        }
        if matches!(update, Atomic::Combine(Binary::Add) | Atomic::Exchange | Atomic::CompareSwap) {
            return None;
        }
        let swap = Op::Atomic(Atomic::CompareSwap, sharing);
        let results = b.repeat(Unrolling::Unwanted, &[load()], |done, expected| {
            let found = b.add_node(swap, ty, &[address, expected[0], updated(expected[0])]);
            b.when(b.compare(Comparison::Eq, found, expected[0]), || b.jump(done, &[found]));
            smallvec![found]
        });
        results.first().copied()
    }

    /// A swizzle: a vector of lanes from at most two others of one type.
    fn as_shuffle(&self, lanes: &[Value]) -> Option<Value> {
        let b = self.b;
        let source = |&lane: &Value| match b.node(lane) {
            crate::ir::Node { op: Op::Extract(number), operands, .. } => {
                Some((operands[0], number))
            }
            _ => None,
        };
        let picks: Vec<_> = lanes.iter().map(source).collect::<Option<_>>()?;
        let first = picks[0].0;
        let second = picks.iter().map(|it| it.0).find(|&it| it != first).unwrap_or(first);
        let ty = b.type_of(first);
        let is_possible = b.type_of(second) == ty
            && ty.element != Element::Bool
            && picks.iter().all(|it| it.0 == first || it.0 == second);
        let pick = |lane: u8| match picks[usize::from(lane)] {
            (vector, number) if vector == first => number,
            (_, number) => ty.lanes + number,
        };
        is_possible.then(|| b.shuffle(first, second, lanes.len() as u8, pick))
    }

    fn lane_by_lane(&self, op: Op, ty: Type, operands: &[Value]) -> Value {
        let lane = |lane| {
            let scalars: Values = operands.iter().map(|&it| self.b.extract(it, lane)).collect();
            self.node(op, ty.scalar(), &scalars)
        };
        self.b.pack(&(0..ty.lanes).map(lane).collect::<Values>())
    }

    fn integers(&self, op: Binary, ty: Type, x: Value, y: Value) -> Option<Value> {
        let b = self.b;
        let is_long = ty.element == Element::I64;
        let lacks_long = is_long && self.is_avx2_vector(ty);
        let bits = i64::from(ty.element.bits());
        Some(match op {
            Binary::Min(sign) if lacks_long || !ty.is_vector() => {
                b.select(self.is_less(sign, x, y), x, y)
            }
            Binary::Max(sign) if lacks_long || !ty.is_vector() => {
                b.select(self.is_less(sign, y, x), x, y)
            }
            Binary::RotateLeft if self.isa == Isa::Avx2 || !ty.is_vector() => {
                let counts = [y, b.binary(Binary::Sub, b.zero(ty), y)]
                    .map(|it| b.with(Binary::And, it, bits - 1));
                let high = self.binary(Binary::Shl, x, counts[0]);
                b.binary(Binary::Or, high, b.binary(Binary::Shr(Unsigned), x, counts[1]))
            }
            _ if !ty.is_vector() => return None,
            Binary::Div(sign) | Binary::Rem(sign) if is_long => self.long_division(op, sign, x, y),
            // Each `I32` is exact as an `F64`, and a quotient cannot round up to the next integer.
            Binary::Div(sign) => {
                let [x, y] =
                    [x, y].map(|it| self.convert(Conversion::ToFloat(sign), Element::F64, it));
                self.convert(
                    Conversion::ToInt(sign),
                    Element::I32,
                    b.binary(Binary::Div(Signed), x, y),
                )
            }
            Binary::Rem(sign) => b.binary(
                Binary::Sub,
                x,
                b.binary(Binary::Mul, self.binary(Binary::Div(sign), x, y), y),
            ),
            Binary::MulHigh(sign) if is_long => self.long_high_product(sign, x, y),
            Binary::Mul if is_long => return self.long_product(x, y),
            Binary::Shr(Signed) if lacks_long => {
                let sign = b.select(self.is_less(Signed, x, b.zero(ty)), b.int(ty, -1), b.zero(ty));
                let shifted = b.binary(Binary::Shr(Unsigned), b.binary(Binary::Xor, x, sign), y);
                b.binary(Binary::Xor, shifted, sign)
            }
            _ => return None,
        })
    }

    fn high_half(&self, x: Value) -> Value {
        self.b.with(Binary::Shr(Unsigned), x, 32)
    }

    fn long_product(&self, x: Value, y: Value) -> Option<Value> {
        let b = self.b;
        let halves = |x, y| b.binary(Binary::MulHalves, x, y);
        let is_short = |value| b.as_constant(self.high_half(value)) == Some(0);
        if b.as_constant(y).is_some_and(u64::is_power_of_two) {
            return None;
        }
        (self.isa == Isa::Avx2 || is_short(x) && is_short(y)).then(|| {
            let crossed =
                b.binary(Binary::Add, halves(self.high_half(x), y), halves(x, self.high_half(y)));
            b.binary(Binary::Add, halves(x, y), b.with(Binary::Shl, crossed, 32))
        })
    }

    fn long_high_product(&self, sign: Sign, x: Value, y: Value) -> Value {
        let b = self.b;
        let add = |x, y| b.binary(Binary::Add, x, y);
        let halves = |x, y| b.binary(Binary::MulHalves, x, y);
        let upper = add(halves(self.high_half(x), y), self.high_half(halves(x, y)));
        let lower = add(halves(x, self.high_half(y)), b.with(Binary::And, upper, u32::MAX.into()));
        let carries = add(self.high_half(upper), self.high_half(lower));
        let unsigned = add(halves(self.high_half(x), self.high_half(y)), carries);
        if sign == Unsigned {
            return unsigned;
        }
        let excess = |x, y| b.binary(Binary::And, self.with(Binary::Shr(Signed), x, 63), y);
        b.binary(Binary::Sub, unsigned, add(excess(x, y), excess(y, x)))
    }

    /// Most `I64`s that are divided are positions, which fit 31 bits.
    fn long_division(&self, op: Binary, sign: Sign, x: Value, y: Value) -> Value {
        let b = self.b;
        let ty = b.type_of(x);
        let high_bits = b.with(Binary::Shr(Unsigned), b.binary(Binary::Or, x, y), 31);
        let are_short = b.none(b.compare_with(Comparison::Ne, high_bits, 0));
        let short = if op == Binary::Div(sign) { Binary::Div(Signed) } else { Binary::Rem(Signed) };
        let results = b.branch_with(Odds::MostlyThen, are_short, |arm| {
            let [low_x, low_y] = [x, y].map(|it| b.resize(Element::I32, Signed, it));
            smallvec![match arm {
                Arm::Then => b.resize(Element::I64, Signed, self.binary(short, low_x, low_y)),
                Arm::Else => self.lane_by_lane(Op::Binary(op), ty, &[x, y]),
            }]
        });
        results[0]
    }

    /// Counts in ever wider fields. Leading zeros are what is left clear once every bit is spread down.
    fn counted_bits(&self, op: Unary, x: Value) -> Option<Value> {
        let b = self.b;
        let widths = || (0..b.type_of(x).element.bits().ilog2()).map(|power| 1_i64 << power);
        let shifted = |x, count| b.with(Binary::Shr(Unsigned), x, count);
        let counted = match op {
            Unary::LeadingZeros if self.isa == Isa::Avx512 => return None,
            Unary::LeadingZeros => {
                b.not(widths().fold(x, |x, width| b.binary(Binary::Or, x, shifted(x, width))))
            }
            _ => x,
        };
        Some(widths().fold(counted, |x, width| {
            let fields = |x| b.with(Binary::And, x, (u64::MAX / ((1 << width) + 1)) as i64);
            b.binary(Binary::Add, fields(x), fields(shifted(x, width)))
        }))
    }

    fn conversion(&self, op: Conversion, ty: Type, x: Value) -> Option<Value> {
        let b = self.b;
        let from = b.type_of(x);
        let (sign, integer) = match op {
            Conversion::ToFloat(sign) => (sign, from),
            Conversion::ToInt(sign) => (sign, ty),
            _ => return None,
        };
        let is_long = integer.element == Element::I64;
        if self.is_avx2_vector(ty) && is_long {
            return Some(self.lane_by_lane(Op::Convert(op), ty, &[x]));
        }
        if sign == Signed || !(self.is_avx2_vector(ty) || is_long && !ty.is_vector()) {
            return None;
        }
        let top = integer.element.sign_bit();
        if integer == ty {
            let limit = b.float(from, top as f64);
            let is_low = self.is_less(Signed, x, limit);
            let reduced = b.select(is_low, x, b.binary(Binary::Sub, x, limit));
            let signed = b.convert(Conversion::ToInt(Signed), ty.element, reduced);
            return Some(b.select(is_low, signed, b.with(Binary::Xor, signed, top as i64)));
        }
        let signed = |value| b.convert(Conversion::ToFloat(Signed), ty.element, value);
        let lowest_bit = b.with(Binary::And, x, 1);
        let half = b.with(Binary::Shr(Unsigned), x, 1);
        // Where the result is rounded, the lowest bit has only to break ties.
        let large = if ty.element.size() > integer.element.size() {
            b.fma(signed(half), b.float(ty, 2.0), signed(lowest_bit))
        } else {
            b.binary(Binary::Mul, signed(b.binary(Binary::Or, half, lowest_bit)), b.float(ty, 2.0))
        };
        Some(b.select(self.is_less(Signed, x, b.zero(from)), large, signed(x)))
    }
}

#[allow(unsafe_code)]
unsafe extern "C" fn widen_half(word: *mut u64) {
    // SAFETY: a helper is given its words.
    unsafe { *word = Scalar::from_bits(DType::F16, *word).cast(DType::F32).bits() };
}

#[allow(unsafe_code)]
unsafe extern "C" fn round_to_half(word: *mut u64) {
    // SAFETY: a helper is given its words.
    unsafe { *word = Scalar::from_bits(DType::F32, *word).cast(DType::F16).bits() };
}
