//! Symbolic integers, for dimensions and indices alike.
//!
//! An [`Index`] is kept as a sorted sum of products of variables, floor divisions, remainders,
//! minima and maxima, so equal polynomials are equal values. Every variable knows its range, and
//! simplification uses that: with `j < S`, `(i*S + j) / S` is `i`. A proof that fails leaves a
//! longer expression, never a wrong one.

mod bounds;
mod display;
mod division;
mod memo;
mod operators;
mod shape;
mod var;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use bounds::Interval;
pub use memo::memoizing;
pub use shape::{flatten, flatten_in, unflatten};
pub use var::{Role, Var};

/// A part of a product that is not itself a sum or a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Factor {
    Var(Var),
    /// Rounds down.
    Div(Index, Index),
    /// Never negative.
    Mod(Index, Index),
    Min(Index, Index),
    Max(Index, Index),
}

impl Factor {
    fn operands(&self) -> impl Iterator<Item = &Index> {
        match self {
            Self::Var(_) => None,
            Self::Div(a, b) | Self::Mod(a, b) | Self::Min(a, b) | Self::Max(a, b) => Some([a, b]),
        }
        .into_iter()
        .flatten()
    }

    /// Whether the factor depends on nothing but dimensions.
    pub fn is_uniform(&self) -> bool {
        match self {
            Self::Var(var) => var.role == Role::Dim,
            _ => self.operands().all(Index::is_uniform),
        }
    }
}

/// A multiple of a product.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term {
    /// The factors, sorted.
    pub factors: Vec<Factor>,
    /// What their product is multiplied by.
    pub coefficient: i64,
}

/// A symbolic integer. Cloning is cheap.
///
/// Divisors are taken to be positive, as they are the extents of axes that are being indexed.
#[derive(Clone)]
pub struct Index(Arc<Sum>);

struct Sum {
    terms: Vec<Term>,
    constant: i64,
    range: Interval,
    size: usize,
    uniform: bool,
    fingerprint: u128,
}

impl Index {
    /// The sum of `terms` and `constant`, in normal form.
    pub fn from_terms(terms: impl IntoIterator<Item = Term>, mut constant: i64) -> Self {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_unstable_by(|a, b| a.factors.cmp(&b.factors));
        terms.dedup_by(|term, kept| {
            let is_alike = term.factors == kept.factors;
            if is_alike {
                kept.coefficient = kept.coefficient.wrapping_add(term.coefficient);
            }
            is_alike
        });
        if terms.first().is_some_and(|term| term.factors.is_empty()) {
            constant = constant.wrapping_add(terms.remove(0).coefficient);
        }
        terms.retain(|term| term.coefficient != 0);

        let mut size = 0;
        let mut uniform = true;
        let mut range = Interval::point(constant);
        for term in &terms {
            range = range.plus(term.range());
            for factor in &term.factors {
                size += 1 + factor.operands().map(Self::size).sum::<usize>();
                uniform &= factor.is_uniform();
            }
        }
        // A constant is its own digest, which is as unlikely to meet another as any is.
        let fingerprint = match terms.is_empty() {
            true => constant.cast_unsigned().into(),
            false => crate::fingerprint(&(&terms, constant)),
        };
        Self(Arc::new(Sum { terms, constant, range, size, uniform, fingerprint }))
    }

    /// The terms that are not constant.
    pub fn terms(&self) -> &[Term] {
        &self.0.terms
    }

    /// The constant that is added to the terms.
    pub fn offset(&self) -> i64 {
        self.0.constant
    }

    /// The terms, with the constant as a term of no factors.
    fn all_terms(&self) -> impl Iterator<Item = Term> {
        let constant = Term { factors: Vec::new(), coefficient: self.offset() };
        self.terms().iter().cloned().chain((self.offset() != 0).then_some(constant))
    }

    /// The value, if it is a constant.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms().is_empty().then_some(self.offset())
    }

    /// Whether this is the constant `value`.
    pub fn is(&self, value: i64) -> bool {
        self.as_constant() == Some(value)
    }

    fn as_factor(&self) -> Option<&Factor> {
        match (self.terms(), self.offset()) {
            ([Term { factors, coefficient: 1 }], 0) if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    /// The variable, if this is nothing else.
    pub fn as_var(&self) -> Option<&Var> {
        match self.as_factor()? {
            Factor::Var(var) => Some(var),
            _ => None,
        }
    }

    /// The number of factors in the whole expression.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Whether the value depends on nothing but dimensions.
    pub fn is_uniform(&self) -> bool {
        self.0.uniform
    }

    /// The variables that appear, sorted.
    pub fn vars(&self) -> Vec<Var> {
        let mut vars = Vec::new();
        self.any_var(&mut |var| {
            vars.push(var.clone());
            false
        });
        vars.sort();
        vars.dedup();
        vars
    }

    /// Whether `test` holds for any variable that appears.
    pub fn any_var(&self, test: &mut impl FnMut(&Var) -> bool) -> bool {
        self.terms().iter().flat_map(|term| &term.factors).any(|factor| match factor {
            Factor::Var(var) => test(var),
            _ => factor.operands().any(|operand| operand.any_var(test)),
        })
    }

    /// Whether `var` appears.
    pub fn uses(&self, var: &Var) -> bool {
        self.any_var(&mut |other| other == var)
    }

    /// The value, given each variable's. Dividing by zero gives zero.
    pub fn eval(&self, value_of: &impl Fn(&Var) -> i64) -> i64 {
        let factor = |factor: &Factor| match factor {
            Factor::Var(var) => value_of(var),
            Factor::Div(a, b) => a.eval(value_of).checked_div_euclid(b.eval(value_of)).unwrap_or(0),
            Factor::Mod(a, b) => a.eval(value_of).checked_rem_euclid(b.eval(value_of)).unwrap_or(0),
            Factor::Min(a, b) => a.eval(value_of).min(b.eval(value_of)),
            Factor::Max(a, b) => a.eval(value_of).max(b.eval(value_of)),
        };
        let term = |t: &Term| t.factors.iter().map(factor).fold(t.coefficient, i64::wrapping_mul);
        self.terms().iter().map(term).fold(self.offset(), i64::wrapping_add)
    }

    /// The value of a uniform expression, given the value of each dimension by number.
    pub fn at(&self, dims: &[i64]) -> i64 {
        self.eval(&|var| dims[var.id()])
    }

    /// Replaces, all at once, each variable for which `replacement` gives a value.
    pub fn substitute(&self, replacement: &impl Fn(&Var) -> Option<Index>) -> Self {
        if let Some(var) = self.as_var() {
            return replacement(var).unwrap_or_else(|| self.clone());
        }
        if !self.any_var(&mut |var| replacement(var).is_some()) {
            return self.clone();
        }
        let factor = |factor: &Factor| match factor {
            Factor::Var(var) => replacement(var).unwrap_or_else(|| var.into()),
            Factor::Div(a, b) => a.substitute(replacement) / b.substitute(replacement),
            Factor::Mod(a, b) => a.substitute(replacement) % b.substitute(replacement),
            Factor::Min(a, b) => a.substitute(replacement).least(b.substitute(replacement)),
            Factor::Max(a, b) => a.substitute(replacement).greatest(b.substitute(replacement)),
        };
        let product = |term: &Term| term.factors.iter().map(factor).product();
        let products = self.terms().iter().map(|term| (product(term), term.coefficient));
        Self::combination(products, self.offset()).recombined()
    }

    /// Replaces `var` with `value`.
    pub fn with(&self, var: &Var, value: impl Into<Index>) -> Self {
        let value = value.into();
        self.substitute(&|other| (other == var).then(|| value.clone()))
    }
}

/// An index is stored as its terms and its constant.
impl Serialize for Index {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.terms(), self.offset()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Index {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (terms, constant) = <(Vec<Term>, i64)>::deserialize(deserializer)?;
        Ok(Self::from_terms(terms, constant))
    }
}

impl PartialEq for Index {
    fn eq(&self, other: &Self) -> bool {
        self.0.fingerprint == other.0.fingerprint
    }
}

impl Eq for Index {}

impl Hash for Index {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.fingerprint.hash(state);
    }
}

/// The order of the normal form, which says nothing about values.
impl Ord for Index {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other {
            return Ordering::Equal;
        }
        (self.terms(), self.offset()).cmp(&(other.terms(), other.offset()))
    }
}

impl PartialOrd for Index {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
