//! The expressions that are checked, and what each may give.

use claret_kernel::{BinaryOp, DType, Scalar, Target, UnaryOp, Value};

use crate::conformance::dtypes;

const EXACT_UNARY: [UnaryOp; 13] = {
    use UnaryOp::*;
    [Neg, Abs, Not, Clz, Popcount, Floor, Ceil, Trunc, Round, RoundTf32, Sqrt, IsNan, IsInf]
};

const EXACT_BINARY: [BinaryOp; 17] = {
    use BinaryOp::*;
    [Add, Sub, Mul, Div, Rem, MulHigh, Min, Max, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le]
};

/// The transcendental functions, each with the ULPs by which OpenCL lets it be off.
pub(super) const TRANSCENDENTAL: [(UnaryOp, u64); 22] = {
    use UnaryOp::*;
    [
        (Exp, 3),
        (Exp2, 3),
        (Exp2Normal, 3),
        (Exp10, 3),
        (Expm1, 3),
        (Log, 3),
        (Log2, 3),
        (Log10, 3),
        (Log1p, 2),
        (Erf, 16),
        (Sin, 4),
        (Cos, 4),
        (Tan, 5),
        (Asin, 4),
        (Acos, 4),
        (Atan, 5),
        (Sinh, 4),
        (Cosh, 4),
        (Tanh, 5),
        (Asinh, 4),
        (Acosh, 4),
        (Atanh, 5),
    ]
};

/// The loosest bound that OpenCL sets, which is also that of `pow`.
pub(super) const LOOSEST_ULPS: u64 = 16;

/// A case, and how far off it may be.
#[derive(Clone, Copy)]
pub(super) struct Bounded {
    pub case: Case,
    pub ulps: u64,
    /// Whether it may give zero for what is subnormal as an `f32`.
    pub may_flush: bool,
}

/// A function of two values, `a` and `b`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Case {
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// Back ends drop guards that a constant operand makes needless.
    ConstantRight(BinaryOp, Scalar),
    ConstantLeft(BinaryOp, Scalar),
    Constant(Scalar),
    /// On both values as `I64`, which bounds their range.
    Widened(BinaryOp),
    /// On `a` as an `I64`, and a constant. Compilers try to do that in fewer bits.
    WidenedWithConstant(BinaryOp, i64),
    /// On `a` and `a`.
    Itself(BinaryOp),
    /// On `a + b` and `b + a`.
    Commuted(BinaryOp),
    Cast(DType),
    Bitcast,
    Select,
    MulAdd,
}

impl Case {
    pub fn exact(self) -> Bounded {
        self.within(0)
    }

    pub fn within(self, ulps: u64) -> Bounded {
        Bounded { case: self, ulps, may_flush: matches!(self, Self::Unary(UnaryOp::Exp2Normal)) }
    }

    fn is_defined_on(self, dtype: DType) -> bool {
        match self {
            Self::Unary(op) => op.result(dtype).is_some(),
            Self::Binary(op) | Self::ConstantRight(op, _) => op.result(dtype).is_some(),
            Self::Bitcast => dtype != DType::Bool,
            _ => true,
        }
    }

    pub fn write<'k>(self, a: Value<'k>, b: Value<'k>) -> Value<'k> {
        let k = a.builder();
        match self {
            Self::Unary(op) => a.unary(op),
            Self::Binary(op) => a.binary(op, b),
            Self::ConstantRight(op, c) => a.binary(op, k.constant(c)),
            Self::ConstantLeft(op, c) => k.constant(c).binary(op, a),
            Self::Constant(c) => k.constant(c).splat(a.lanes()),
            Self::Widened(op) => a.cast(DType::I64).binary(op, b.cast(DType::I64)),
            Self::WidenedWithConstant(op, c) => a.cast(DType::I64).binary(op, c),
            Self::Itself(op) => a.binary(op, a),
            Self::Commuted(op) => (a + b).binary(op, b + a),
            Self::Cast(to) => a.cast(to),
            Self::Bitcast => a.bitcast(a.dtype().unsigned()),
            Self::Select => a.cast(DType::Bool).select(b, a),
            Self::MulAdd => a.mul_add(b, a),
        }
    }

    /// The two results that are allowed. They are the same unless the IR leaves a choice.
    pub fn allowed(self, a: Scalar, b: Scalar) -> [Scalar; 2] {
        let dtype = a.dtype();
        match self {
            Self::Unary(op) => [a.unary(op); 2],
            Self::Binary(BinaryOp::Min | BinaryOp::Max) if a.binary(BinaryOp::Eq, b).is_true() => {
                [a, b]
            }
            Self::Binary(op) => [a.binary(op, b); 2],
            Self::ConstantRight(op, c) => Self::Binary(op).allowed(a, c),
            Self::ConstantLeft(op, c) => Self::Binary(op).allowed(c, a),
            Self::Constant(c) => [c; 2],
            Self::Widened(op) => [a.cast(DType::I64).binary(op, b.cast(DType::I64)); 2],
            Self::WidenedWithConstant(op, c) => {
                [a.cast(DType::I64).binary(op, Scalar::int(DType::I64, c)); 2]
            }
            Self::Itself(op) | Self::Commuted(op) => [a.binary(op, a); 2],
            Self::Cast(to) => [a.cast(to); 2],
            Self::Bitcast => [Scalar::from_bits(dtype.unsigned(), a.bits()); 2],
            Self::Select => [if a.is_true() { b } else { a }; 2],
            Self::MulAdd => {
                let [a, b] = [a, b].map(|x| x.cast(dtype.accumulator()));
                let x = a.to_f64();
                let y = b.to_f64();
                // MinGW's own functions round twice.
                let fused = match dtype {
                    DType::F64 => libm::fma(x, y, x),
                    _ => libm::fmaf(x as f32, y as f32, x as f32).into(),
                };
                let unfused = a.binary(BinaryOp::Mul, b).binary(BinaryOp::Add, a);
                [Scalar::float(dtype, fused), unfused.cast(dtype)]
            }
        }
    }
}

/// Every case that is defined on `dtype`.
pub(super) fn cases(dtype: DType, target: &Target) -> Vec<Bounded> {
    let mut exact = vec![Case::Select, Case::Bitcast];
    exact.extend(EXACT_UNARY.map(Case::Unary));
    exact.extend(EXACT_BINARY.map(Case::Binary));
    exact.extend(dtypes(target).map(Case::Cast));
    exact.extend([Scalar::lowest(dtype), Scalar::highest(dtype)].map(Case::Constant));
    exact.extend(if dtype.is_float() { float_cases(dtype) } else { integer_cases(dtype) });
    if target.i64 && !dtype.is_float() {
        exact.extend([
            Case::WidenedWithConstant(BinaryOp::Lt, 1),
            Case::WidenedWithConstant(BinaryOp::Le, -7),
        ]);
    }

    let ulps = if dtype.is_half() { 1 } else { LOOSEST_ULPS };
    let mut all: Vec<_> = exact.into_iter().map(Case::exact).collect();
    let functions = TRANSCENDENTAL.map(|(op, _)| Case::Unary(op));
    for case in functions.into_iter().chain([Case::Binary(BinaryOp::Pow)]) {
        let mut bounded = case.within(ulps);
        bounded.may_flush |= !target.subnormals;
        all.push(bounded);
    }
    all.retain(|bounded| bounded.case.is_defined_on(dtype));
    all
}

fn float_cases(dtype: DType) -> Vec<Case> {
    let float = |value| Scalar::float(dtype, value);
    let mut cases = vec![Case::MulAdd];
    cases.extend([float(-0.0), float(0.1), Scalar::from_bits(dtype, 1)].map(Case::Constant));
    for constant in [0.0, f64::NAN].map(float) {
        cases.push(Case::ConstantRight(BinaryOp::Max, constant));
        cases.push(Case::ConstantLeft(BinaryOp::Min, constant));
    }
    cases
}

fn integer_cases(dtype: DType) -> Vec<Case> {
    use BinaryOp::{Div, Rem, Shl, Shr};
    let mut cases = Vec::new();
    for value in [0, -1, 7, dtype.bits().into()] {
        let constant = Scalar::int(dtype, value);
        cases.extend([Div, Rem, Shl, Shr].map(|op| Case::ConstantRight(op, constant)));
    }
    cases
}
