//! Number formats of 8 bits and fewer. They are stored and converted, but never computed on.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A narrow format. In a tensor each element takes the low bits of one byte.
///
/// A float's name gives its exponent and fraction bits. `Fn` marks one with no infinities, and
/// `Uz` one with no negative zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Narrow {
    I2,
    U2,
    I4,
    U4,
    F4E2M1,
    F6E2M3,
    F6E3M2,
    F8E4M3Fn,
    F8E4M3FnUz,
    F8E5M2,
    F8E5M2FnUz,
    /// A power of two, with no sign and no zero.
    F8E8M0,
}

/// The layout of a narrow float that has a sign, an exponent and a fraction.
#[derive(Clone, Copy, Debug)]
pub struct Minifloat {
    /// The sign's bit.
    pub sign: u8,
    /// The number of bits in the fraction.
    pub fraction: u32,
    /// What is added to the exponent.
    pub bias: i32,
    /// The code of the largest finite value. The positive codes above it are not finite.
    pub largest: u8,
    /// The code of infinity.
    pub infinity: Option<u8>,
    /// The code of NaN. In a format with no negative zero, that is the sign's bit alone.
    pub nan: Option<u8>,
}

impl Minifloat {
    /// The value of a finite code with no sign.
    pub fn magnitude(self, code: u8) -> f64 {
        let exponent = i32::from(code >> self.fraction).max(1);
        let steps = i32::from(code) - ((exponent - 1) << self.fraction);
        f64::from(steps) * 2f64.powi(exponent - self.bias - self.fraction as i32)
    }
}

impl Narrow {
    /// Every format.
    pub const ALL: [Self; 12] = {
        use Narrow::*;
        [I2, U2, I4, U4, F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn, F8E4M3FnUz, F8E5M2, F8E5M2FnUz, F8E8M0]
    };

    /// The bits that an element uses.
    pub const fn bits(self) -> u32 {
        match self {
            Self::I2 | Self::U2 => 2,
            Self::I4 | Self::U4 | Self::F4E2M1 => 4,
            Self::F6E2M3 | Self::F6E3M2 => 6,
            _ => 8,
        }
    }

    /// Whether it is a float of 8 bits with a sign and a fraction.
    pub fn is_float8(self) -> bool {
        self.bits() == 8 && self.minifloat().is_some()
    }

    /// The least and the greatest value of an integer format.
    pub fn int_range(self) -> Option<(i32, i32)> {
        let count = 1 << self.bits();
        match self {
            Self::I2 | Self::I4 => Some((-count / 2, count / 2 - 1)),
            Self::U2 | Self::U4 => Some((0, count - 1)),
            _ => None,
        }
    }

    /// The layout of a float format other than [`Self::F8E8M0`].
    pub fn minifloat(self) -> Option<Minifloat> {
        let (fraction, bias, largest, infinity, nan) = match self {
            Self::F4E2M1 => (1, 1, 0x07, None, None),
            Self::F6E2M3 => (3, 1, 0x1f, None, None),
            Self::F6E3M2 => (2, 3, 0x1f, None, None),
            Self::F8E4M3Fn => (3, 7, 0x7e, None, Some(0x7f)),
            Self::F8E4M3FnUz => (3, 8, 0x7f, None, Some(0x80)),
            Self::F8E5M2 => (2, 15, 0x7b, Some(0x7c), Some(0x7e)),
            Self::F8E5M2FnUz => (2, 16, 0x7f, None, Some(0x80)),
            _ => return None,
        };
        Some(Minifloat { sign: 1 << (self.bits() - 1), fraction, bias, largest, infinity, nan })
    }

    /// The value of `code`, whose unused bits are ignored.
    pub fn decode(self, code: u8) -> f64 {
        let code = code & (u8::MAX >> (8 - self.bits()));
        if let Some((least, _)) = self.int_range() {
            return ((i32::from(code) ^ -least) + least).into();
        }
        let Some(float) = self.minifloat() else {
            return if code == u8::MAX { f64::NAN } else { 2f64.powi(i32::from(code) - 127) };
        };
        let size = match code & !float.sign {
            size if Some(size) == float.infinity => f64::INFINITY,
            size if size > float.largest || Some(code) == float.nan => f64::NAN,
            size => float.magnitude(size),
        };
        if code & float.sign == 0 { size } else { -size }
    }

    /// The code of the value nearest to `value`, the even one of two. A format with no NaN takes
    /// that as 0.
    pub fn nearest(self, value: f64) -> u8 {
        let codes = || (0..=u8::MAX >> (8 - self.bits())).map(|code| (code, self.decode(code)));
        if value.is_nan() {
            return codes().find(|(_, it)| it.is_nan()).map_or(0, |(code, _)| code);
        }
        let finite = || codes().filter(|(_, it)| it.is_finite());
        let limit = finite().fold(0.0, |most, (_, it)| it.abs().max(most));
        let rank = |&(code, it): &(u8, f64)| {
            let distance = (it - value.clamp(-limit, limit)).abs();
            (distance.to_bits(), code & 1, it.is_sign_negative() != value.is_sign_negative())
        };
        finite().min_by_key(rank).map_or(0, |(code, _)| code)
    }
}

impl fmt::Display for Narrow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
