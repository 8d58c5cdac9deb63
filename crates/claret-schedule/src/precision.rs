//! How exact products are.

use std::fmt;
use std::str::FromStr;

use claret_kernel::{DType, DeviceClass, Target};

/// The least accuracy allowed in matrix products, convolutions and attention. A device that gains
/// nothing from a lower precision computes in a higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// As accurate as a loop of `f32` multiply-adds.
    #[default]
    F32,
    /// Operands are rounded to 11 significant bits; sums are `f32`.
    Tf32,
    /// Operands, and the activations between them, are `f16`; sums are `f32`.
    F16,
    /// Operands are `bf16`, which has 8 significant bits and the range of `f32`; sums are `f32`.
    Bf16,
}

impl Precision {
    /// The 16-bit type that operands are stored as on `target`, if any.
    pub(crate) fn stored_half(self, target: &Target) -> Option<DType> {
        match self {
            Self::F16 if target.class != DeviceClass::Cpu => Some(DType::F16),
            Self::Bf16 if target.multiplies_bf16() => Some(DType::BF16),
            _ => None,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = [Self::F32, Self::Tf32, Self::F16, Self::Bf16].into_iter();
        all.find(|precision| text.eq_ignore_ascii_case(&precision.to_string()))
            .ok_or_else(|| format!("unknown precision {text:?}; use f32, tf32, f16 or bf16"))
    }
}
