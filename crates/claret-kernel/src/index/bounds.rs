//! What can be proved about the range of an index.

use super::{Factor, Index, Role, Term, memo};

/// The integers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub(super) fn point(value: i64) -> Self {
        Self { low: value.into(), high: value.into() }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self { low: self.low.saturating_add(other.low), high: self.high.saturating_add(other.high) }
    }

    /// The range of a function that is monotonic in each argument.
    fn corners(self, other: Self, f: impl Fn(i128, i128) -> i128) -> Self {
        let a = f(self.low, other.low);
        let b = f(self.low, other.high);
        let c = f(self.high, other.low);
        let d = f(self.high, other.high);
        Self { low: a.min(b).min(c).min(d), high: a.max(b).max(c).max(d) }
    }

    fn as_divisor(self) -> Self {
        Self { low: self.low.max(1), high: self.high.max(1) }
    }
}

/// Nearly all bounds fit 64 bits, and need no slow test for overflow.
fn saturating_product(a: i128, b: i128) -> i128 {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => i128::from(a) * i128::from(b),
        _ => a.saturating_mul(b),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Lower,
    Upper,
}

impl Side {
    fn opposite(self) -> Self {
        match self {
            Self::Lower => Self::Upper,
            Self::Upper => Self::Lower,
        }
    }
}

impl Factor {
    pub(super) fn range(&self) -> Interval {
        match self {
            Self::Var(var) => {
                let low = i128::from(var.role == Role::Dim);
                Interval { low, high: var.end.range().high.saturating_sub(1).max(low) }
            }
            Self::Div(a, b) => a.range().corners(b.range().as_divisor(), i128::div_euclid),
            Self::Mod(a, b) => {
                let a = a.range();
                let most = b.range().as_divisor().high - 1;
                Interval { low: 0, high: if a.low >= 0 { a.high.min(most) } else { most } }
            }
            Self::Min(a, b) => a.range().corners(b.range(), i128::min),
            Self::Max(a, b) => a.range().corners(b.range(), i128::max),
        }
    }

    /// A bound on a factor that is not negative, in terms of dimensions where possible.
    fn bound(&self, side: Side) -> Index {
        let upper = side == Side::Upper;
        match self {
            Self::Var(var) if var.role == Role::Dim => var.into(),
            Self::Var(var) if upper => &var.end - 1,
            Self::Mod(_, divisor) if upper && divisor.as_constant().is_none() => divisor - 1,
            Self::Min(a, b) if upper && a.as_constant().is_some() => b.bound(side),
            Self::Min(a, _) if upper => a.bound(side),
            _ if self.is_uniform() => self.clone().into(),
            Self::Div(a, b) if upper && b.is_uniform() => a.bound(side) / b,
            _ => {
                let end = if upper { self.range().high } else { self.range().low };
                // A larger constant could overflow in the products that it goes into.
                i32::try_from(end).map_or_else(|_| self.clone().into(), Index::from)
            }
        }
    }
}

impl Term {
    pub(super) fn range(&self) -> Interval {
        let ranges = self.factors.iter().map(Factor::range);
        ranges.fold(Interval::point(self.coefficient), |a, b| a.corners(b, saturating_product))
    }
}

impl Index {
    /// An interval that holds every value.
    pub fn range(&self) -> Interval {
        self.0.range
    }

    /// An expression that bounds this one on `side`.
    fn bound(&self, side: Side) -> Self {
        let term = |term: &Term| {
            if term.factors.iter().any(|factor| factor.range().low < 0) {
                return (term.clone().into(), 1);
            }
            let side = if term.coefficient > 0 { side } else { side.opposite() };
            (term.factors.iter().map(|f| f.bound(side)).product(), term.coefficient)
        };
        Self::combination(self.terms().iter().map(term), self.offset())
    }

    /// Whether the value is certainly zero or more.
    pub fn is_non_negative(&self) -> bool {
        let Interval { low, high } = self.range();
        let prove = || self.bound(Side::Lower).range().low >= 0;
        low >= 0 || (high >= 0 && memo::sign_proof(self, prove))
    }

    /// Whether the value is certainly no more than `other`.
    pub fn is_at_most(&self, other: impl Into<Self>) -> bool {
        let other = other.into();
        let a = self.range();
        let b = other.range();
        a.high <= b.low || (a.low <= b.high && (other - self).is_non_negative())
    }

    /// Whether the value is certainly less than `other`.
    pub fn is_below(&self, other: impl Into<Self>) -> bool {
        self.offset() < i64::MAX && (self + 1).is_at_most(other)
    }

    /// The smaller of the two.
    pub fn least(&self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), |low, _| low, Factor::Min)
    }

    /// The larger of the two.
    pub fn greatest(&self, other: impl Into<Self>) -> Self {
        self.extreme(other.into(), |_, high| high, Factor::Max)
    }

    fn extreme(
        &self,
        other: Self,
        pick: fn(Self, Self) -> Self,
        unknown: fn(Self, Self) -> Factor,
    ) -> Self {
        let this = self.clone();
        if this.is_at_most(&other) {
            pick(this, other)
        } else if other.is_at_most(&this) {
            pick(other, this)
        } else if this < other {
            unknown(this, other).into()
        } else {
            unknown(other, this).into()
        }
    }
}
