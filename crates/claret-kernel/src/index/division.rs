//! Floor division and remainder, which undo the flattening of coordinates where they can.

use super::{Factor, Index, Term, memo};

/// On magnitudes, as coefficients may have wrapped to `i64::MIN`.
fn gcd(a: i64, b: i64) -> i64 {
    num_integer::gcd(a.unsigned_abs(), b.unsigned_abs()) as i64
}

impl Term {
    /// The quotient, if `divisor` is a part of this product.
    fn divided_by(&self, divisor: &Self) -> Option<Self> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for factor in &divisor.factors {
            factors.remove(factors.iter().position(|other| other == factor)?);
        }
        Some(Self { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Index {
    /// The largest constant known to divide the value; 0 for zero.
    pub fn divisor(&self) -> i64 {
        self.terms().iter().map(|term| term.coefficient).fold(gcd(self.offset(), 0), gcd)
    }

    /// Whether the value is certainly a multiple of `divisor`.
    pub fn is_multiple_of(&self, divisor: u32) -> bool {
        self.divisor() % i64::from(divisor) == 0
    }

    /// The quotient, rounded up.
    pub fn div_ceil(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + &divisor - 1) / divisor
    }

    pub(super) fn quotient(&self, divisor: &Self) -> Self {
        self.div_mod(divisor).0
    }

    pub(super) fn remainder(&self, divisor: &Self) -> Self {
        self.div_mod(divisor).1
    }

    /// The quotient, rounded down, and the remainder.
    pub fn div_mod(&self, divisor: &Self) -> (Self, Self) {
        if divisor.range().high <= 0 {
            return (0.into(), 0.into());
        }
        if divisor.is(1) {
            return (self.clone(), 0.into());
        }
        memo::division([self, divisor], || self.divide(divisor))
    }

    fn divide(&self, divisor: &Self) -> (Self, Self) {
        let (whole, rest) = self.take_multiples(divisor);
        let (quotient, remainder) = rest
            .within_one_period(divisor)
            .or_else(|| rest.without_low_digits(divisor))
            .or_else(|| rest.unnested(divisor))
            .unwrap_or_else(|| {
                let quotient = Factor::Div(rest.clone(), divisor.clone());
                (quotient.into(), Factor::Mod(rest.clone(), divisor.clone()).into())
            });
        (whole + quotient, remainder)
    }

    /// Splits the value into `whole * divisor + rest`, making `rest` as short as it can.
    fn take_multiples(&self, divisor: &Self) -> (Self, Self) {
        let leading = divisor.all_terms().max_by_key(|term| term.factors.len());
        let leading = leading.expect("the divisor is not zero");
        let mut whole = Self::from(0);
        let mut rest = self.clone();
        for part in self.terms().iter().filter_map(|term| term.divided_by(&leading)) {
            let shorter = &rest - divisor * part.clone();
            if shorter.terms().len() < rest.terms().len() {
                whole = whole + part;
                rest = shorter;
            }
        }
        let periods = divisor.as_constant().map_or(0, |d| rest.offset().div_euclid(d));
        (whole + periods, rest.plus_multiple(divisor, periods.wrapping_neg()))
    }

    fn within_one_period(&self, divisor: &Self) -> Option<(Self, Self)> {
        let low = self.range().low;
        let period = match divisor.as_constant() {
            Some(divisor) => i32::try_from(low.div_euclid(divisor.into())).ok()?,
            None => -i32::from(!self.is_non_negative()),
        };
        let rest = self.plus_multiple(divisor, -i64::from(period));
        (rest.is_non_negative() && rest.is_below(divisor)).then(|| (period.into(), rest))
    }

    /// Writes the value as `high * radix + low` with `low < radix`, for a radix that divides the
    /// divisor. The low digits then go straight into the remainder, which is how a vector's lane
    /// stays visible in an address.
    fn without_low_digits(&self, divisor: &Self) -> Option<(Self, Self)> {
        let known = divisor.divisor();
        let mut constants: Vec<i64> =
            self.terms().iter().map(|term| gcd(term.coefficient, known)).collect();
        constants.sort_unstable_by(|a, b| b.cmp(a));
        constants.dedup();
        let symbolic = self.terms().iter().filter_map(|term| {
            let factors: Vec<_> = term.factors.iter().filter(|f| f.is_uniform()).cloned().collect();
            let coefficient = gcd(term.coefficient, known);
            (!factors.is_empty()).then(|| Self::from(Term { factors, coefficient }))
        });
        let constants = constants.into_iter().filter(|&radix| radix > 1).map(Self::from);
        symbolic.chain(constants).find_map(|radix| {
            let (smaller, inexact) = divisor.take_multiples(&radix);
            let (high, low) = self.take_multiples(&radix);
            let fits = low.is_non_negative() && low.is_below(&radix);
            (inexact.is(0) && fits && &smaller != divisor).then(|| {
                let (quotient, remainder) = high.div_mod(&smaller);
                (quotient, remainder * radix + low)
            })
        })
    }

    /// Divides a quotient or a remainder by going back to what it was taken from.
    fn unnested(&self, divisor: &Self) -> Option<(Self, Self)> {
        match self.as_factor()? {
            Factor::Div(x, first) => {
                Some((x / (first * divisor), Factor::Mod(self.clone(), divisor.clone()).into()))
            }
            Factor::Mod(x, period) => {
                let (count, inexact) = period.take_multiples(divisor);
                inexact.is(0).then(|| {
                    let (quotient, remainder) = x.div_mod(divisor);
                    (quotient % count, remainder)
                })
            }
            _ => None,
        }
    }

    /// Turns `x / d * d + x % d` into `x`, by trying each remainder as `x - x / d * d`.
    pub(super) fn recombined(self) -> Self {
        let expand = |term: &Term, position: usize| {
            let Factor::Mod(x, divisor) = &term.factors[position] else { return None };
            let mut scale = term.clone();
            scale.factors.remove(position);
            let scale = Self::from(scale);
            let multiple = x / divisor * divisor * &scale;
            let parts =
                [(self.clone(), 1), (term.clone().into(), -1), (x * scale, 1), (multiple, -1)];
            Some(Self::combination(parts, 0))
        };
        let divides = |f: &&Factor| matches!(f, Factor::Div(..) | Factor::Mod(..));
        if self.terms().iter().flat_map(|term| &term.factors).filter(divides).count() < 2 {
            return self;
        }
        let shorter = (self.terms().iter())
            .flat_map(|term| (0..term.factors.len()).filter_map(|at| expand(term, at)))
            .find(|other| other.size() < self.size());
        shorter.map_or(self, Self::recombined)
    }
}
