//! Sums and products, and the conversions and operators that write them as in Rust.

use std::{iter, ops};

use super::{Factor, Index, Interval, Term, Var};

impl Index {
    /// `constant`, plus each of `parts` times its number. No partial sum is made.
    pub(super) fn combination(
        parts: impl IntoIterator<Item = (Self, i64)>,
        mut constant: i64,
    ) -> Self {
        let mut terms = Vec::new();
        for (part, scale) in parts {
            constant = constant.wrapping_add(part.offset().wrapping_mul(scale));
            terms.extend(part.terms().iter().map(|term| Term {
                factors: term.factors.clone(),
                coefficient: term.coefficient.wrapping_mul(scale),
            }));
        }
        Self::from_terms(terms, constant)
    }

    /// This plus `other` times `scale`.
    pub(super) fn plus_multiple(&self, other: &Self, scale: i64) -> Self {
        if scale == 0 || other.is(0) {
            return self.clone();
        }
        Self::combination([(self.clone(), 1), (other.clone(), scale)], 0)
    }

    fn plus(&self, other: &Self) -> Self {
        if self.is(0) { other.clone() } else { self.plus_multiple(other, 1) }
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus_multiple(other, -1)
    }

    fn times(&self, other: &Self) -> Self {
        for (part, scale) in [(other, self), (self, other)] {
            match scale.as_constant() {
                Some(1) => return part.clone(),
                Some(scale) => return Self::combination([(part.clone(), scale)], 0),
                None => {}
            }
        }
        let products = self.all_terms().flat_map(|a| {
            other.all_terms().map(move |mut term| {
                term.factors.extend_from_slice(&a.factors);
                term.factors.sort();
                term.coefficient = term.coefficient.wrapping_mul(a.coefficient);
                term
            })
        });
        Self::from_terms(products, 0)
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self::from_terms([], constant)
    }
}

macro_rules! from_integers {
    ($($int:ty),*) => {$(
        impl From<$int> for Index {
            fn from(constant: $int) -> Self {
                (constant as i64).into()
            }
        }
    )*};
}
from_integers!(i32, u32, usize);

impl From<&Index> for Index {
    fn from(index: &Self) -> Self {
        index.clone()
    }
}

impl From<Term> for Index {
    fn from(term: Term) -> Self {
        Self::from_terms([term], 0)
    }
}

impl From<Factor> for Index {
    fn from(factor: Factor) -> Self {
        match factor.range() {
            Interval { low, high } if low == high => (low as i64).into(),
            _ => Term { factors: vec![factor], coefficient: 1 }.into(),
        }
    }
}

impl From<Var> for Index {
    fn from(var: Var) -> Self {
        Factor::Var(var).into()
    }
}

impl From<&Var> for Index {
    fn from(var: &Var) -> Self {
        var.clone().into()
    }
}

macro_rules! operators {
    ($($trait:ident $name:ident $method:ident),*) => {$(
        impl<T: Into<Index>> ops::$trait<T> for &Index {
            type Output = Index;
            fn $name(self, other: T) -> Index {
                self.$method(&other.into())
            }
        }

        impl<T: Into<Index>> ops::$trait<T> for Index {
            type Output = Index;
            fn $name(self, other: T) -> Index {
                self.$method(&other.into())
            }
        }
    )*};
}
operators!(Add add plus, Sub sub minus, Mul mul times, Div div quotient, Rem rem remainder);

impl ops::Neg for &Index {
    type Output = Index;
    fn neg(self) -> Index {
        self * -1
    }
}

impl ops::Neg for Index {
    type Output = Self;
    fn neg(self) -> Self {
        -&self
    }
}

/// Unlike `+`, a sum also puts quotients and remainders back together.
impl<T: Into<Index>> iter::Sum<T> for Index {
    fn sum<I: Iterator<Item = T>>(parts: I) -> Self {
        Self::combination(parts.map(|part| (part.into(), 1)), 0).recombined()
    }
}

impl<T: Into<Index>> iter::Product<T> for Index {
    fn product<I: Iterator<Item = T>>(parts: I) -> Self {
        parts.map(Into::into).reduce(|a: Self, b| a * b).unwrap_or_else(|| 1.into())
    }
}
