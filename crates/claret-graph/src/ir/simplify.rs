//! The constructors of expressions, which simplify as they build. No rule changes a value.
//!
//! Integer arithmetic that depends on no data moves into the index algebra. That is how shape
//! computations are followed at import, and never reach the device.

use std::ops;

use claret_kernel::{BinaryOp, DType, Index, Scalar, UnaryOp};

use crate::{Expr, Kind};

impl From<Scalar> for Expr {
    fn from(scalar: Scalar) -> Self {
        Self::new(scalar.dtype(), Kind::Const(scalar))
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

impl Expr {
    /// A symbolic integer, as an `I64`.
    pub fn index(index: impl Into<Index>) -> Self {
        Self::typed_index(DType::I64, index.into())
    }

    pub(crate) fn typed_index(dtype: DType, index: Index) -> Self {
        match index.as_constant() {
            Some(value) => Scalar::int(dtype, value).into(),
            None => Self::new(dtype, Kind::Index(index)),
        }
    }

    /// `index` as a `dtype`, if it cannot wrap there. An `I64` wraps as indices do.
    fn fitting(dtype: DType, index: Index) -> Option<Self> {
        let range = index.range();
        let in_i32 = range.low >= i32::MIN.into() && range.high <= i32::MAX.into();
        (dtype == DType::I64 || (dtype == DType::I32 && in_i32))
            .then(|| Self::typed_index(dtype, index))
    }

    /// The constant `value`, in this expression's type.
    pub fn literal(&self, value: f64) -> Self {
        Scalar::float(self.dtype(), value).into()
    }

    fn is(&self, value: f64) -> bool {
        self.as_constant().is_some_and(|scalar| scalar.to_f64() == value)
    }

    /// Applies `op`.
    pub fn unary(&self, op: UnaryOp) -> Self {
        let dtype = op.result(self.dtype());
        let dtype = dtype.unwrap_or_else(|| panic!("{op:?} is not defined on {}", self.dtype()));
        let simpler = match (op, self.kind()) {
            (_, Kind::Const(scalar)) => Some(scalar.unary(op).into()),
            (UnaryOp::Neg, Kind::Index(index)) => Self::fitting(dtype, -index),
            (UnaryOp::Abs, Kind::Index(index)) => index.is_non_negative().then(|| self.clone()),
            _ => None,
        };
        simpler.unwrap_or_else(|| Self::new(dtype, Kind::Unary(op, self.clone())))
    }

    /// Applies `op`, with this expression on the left.
    pub fn binary(&self, op: BinaryOp, other: impl Into<Self>) -> Self {
        use BinaryOp::*;
        let a = self.clone();
        let b = other.into();
        let Some(dtype) = op.result(a.dtype()).filter(|_| a.dtype() == b.dtype()) else {
            panic!("{op:?} is not defined on {} and {}", a.dtype(), b.dtype())
        };
        if let (Some(x), Some(y)) = (a.as_constant(), b.as_constant()) {
            return x.binary(op, y).into();
        }
        if let Some(simpler) = a.index_binary(op, &b) {
            return simpler;
        }
        let logical = dtype == DType::Bool;
        match op {
            Mul | Div | Pow if b.is(1.0) => a,
            Mul if a.is(1.0) => b,
            Sub if b.as_constant() == Some(Scalar::zero(dtype)) => a,
            Pow if b.is(2.0) => &a * &a,
            Pow if b.is(3.0) => &a * &a * &a,
            // Rounding keeps order, so a clamp can come before it and spare two conversions.
            Min | Max
                if let Kind::Cast(float) = a.kind()
                    && dtype.is_half()
                    && float.dtype() == DType::F32
                    && b.as_constant().is_some() =>
            {
                float.binary(op, b.cast(DType::F32)).cast(dtype)
            }
            And | Or if logical && a.as_constant().is_some() => b.binary(op, a),
            And | Or if logical && b.is(f64::from(op == And)) => a,
            And | Or if logical && b.as_constant().is_some() => b,
            _ => Self::new(dtype, Kind::Binary(op, a, b)),
        }
    }

    fn index_binary(&self, op: BinaryOp, other: &Self) -> Option<Self> {
        use BinaryOp::*;
        let a = self.as_index()?;
        let b = other.as_index()?;
        // The algebra's proofs assume that nothing wraps, which a huge constant could make untrue.
        let modest = |index: &Index| {
            let coefficients = index.terms().iter().map(|term| term.coefficient);
            index.size() < 32
                && coefficients.chain([index.offset()]).all(|c| c.unsigned_abs() >> 32 == 0)
        };
        let decide = |yes: bool, no: bool| (yes || no).then(|| Scalar::from(yes).into());
        let differ = || a.is_below(&b) || b.is_below(&a);
        let index = match op {
            _ if !modest(&a) || !modest(&b) => return None,
            Eq => return decide(a == b, differ()),
            Ne => return decide(differ(), a == b),
            Lt => return decide(a.is_below(&b), b.is_at_most(&a)),
            Le => return decide(a.is_at_most(&b), b.is_below(&a)),
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Min => a.least(b),
            Max => a.greatest(b),
            Div | Rem if !a.is_non_negative() || !Index::from(0).is_below(&b) => return None,
            Div => a / b,
            Rem => a % b,
            _ => return None,
        };
        Self::fitting(self.dtype(), index)
    }

    /// See [`Kind::MulAdd`].
    pub(crate) fn mul_add(&self, factor: &Self, addend: &Self) -> Self {
        Self::new(self.dtype(), Kind::MulAdd(self.clone(), factor.clone(), addend.clone()))
    }

    /// `then` where this expression is true, and `otherwise` elsewhere. Both are evaluated.
    pub fn select(&self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let then = then.into();
        let otherwise = otherwise.into();
        assert!(self.dtype() == DType::Bool && then.dtype() == otherwise.dtype());
        match self.as_constant() {
            Some(condition) if !condition.is_true() => otherwise,
            None if then != otherwise => {
                Self::new(then.dtype(), Kind::Select(self.clone(), then, otherwise))
            }
            _ => then,
        }
    }

    /// Converts the value as [`Scalar::cast`] does, or to a narrow format as [`Self::narrowed`]
    /// does when it saturates.
    pub fn cast(&self, to: DType) -> Self {
        let simpler = match self.kind() {
            _ if to == self.dtype() => Some(self.clone()),
            _ if let DType::Narrow(format) = self.dtype() => Some(self.widened(format).cast(to)),
            _ if let DType::Narrow(format) = to => Some(self.narrowed(format, true)),
            Kind::Const(scalar) => Some(scalar.cast(to).into()),
            Kind::Index(index) => Self::fitting(to, index.clone()),
            Kind::Cast(half)
                if half.dtype() == to && to.is_half() && self.dtype() == DType::F32 =>
            {
                Some(half.clone())
            }
            _ => None,
        };
        simpler.unwrap_or_else(|| Self::new(to, Kind::Cast(self.clone())))
    }

    /// The same bits as a `to`, which must be of the same size. Neither type may be `Bool`.
    pub fn bitcast(&self, to: DType) -> Self {
        assert!(to.size() == self.dtype().size() && ![to, self.dtype()].contains(&DType::Bool));
        match self.kind() {
            _ if to == self.dtype() => self.clone(),
            Kind::Const(scalar) => Scalar::from_bits(to, scalar.bits()).into(),
            Kind::Bitcast(inner) => inner.bitcast(to),
            _ => Self::new(to, Kind::Bitcast(self.clone())),
        }
    }

    /// `then` where every condition is zero or more, and `otherwise` elsewhere: see
    /// [`Kind::Guard`].
    pub fn guard(conditions: impl IntoIterator<Item = Index>, then: Self, otherwise: Self) -> Self {
        assert_eq!(then.dtype(), otherwise.dtype());
        let mut conditions: Vec<_> =
            conditions.into_iter().filter(|c| !c.is_non_negative()).collect();
        if conditions.iter().any(|condition| condition.is_below(0)) {
            return otherwise;
        }
        if conditions.is_empty() || then == otherwise {
            return then;
        }
        conditions.sort();
        conditions.dedup();
        Self::new(then.dtype(), Kind::Guard(conditions, then, otherwise))
    }
}

macro_rules! operators {
    ($($trait:ident $name:ident),*) => {$(
        impl<T: Into<Expr>> ops::$trait<T> for &Expr {
            type Output = Expr;
            fn $name(self, other: T) -> Expr {
                self.binary(BinaryOp::$trait, other)
            }
        }

        impl<T: Into<Expr>> ops::$trait<T> for Expr {
            type Output = Expr;
            fn $name(self, other: T) -> Expr {
                self.binary(BinaryOp::$trait, other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);
