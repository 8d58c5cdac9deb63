//! Matrix units, such as tensor cores, as data.
//!
//! Templates, the verifier, the emulator, probes and conformance checks all read a unit's
//! [`UnitRecord`]. A new unit is one record, its spelling in a printer, and a line that detects it.

use std::hash::{Hash, Hasher};
use std::{fmt, ops};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::fragment::Bit::{self, Column, Row};
use super::fragment::Fragment;
use crate::{DType, Narrow};

/// An instruction `D = A·Bᵀ + C`, whose operands are spread over a sub-group.
///
/// `A` and `B` both have the summed axis, `k`, along their rows, and are held in `U32` registers.
/// Products are exact, and their sum may be truncated.
#[derive(Debug)]
pub struct UnitRecord {
    /// What listings and files call it. No two units share a name.
    pub name: &'static str,
    /// The element type of `A`.
    pub a_type: DType,
    /// The element type of `B`, which is of the same size.
    pub b_type: DType,
    /// The 8-bit float that the elements of both are the codes of, if they are.
    pub encoding: Option<Narrow>,
    /// The element type of `C` and `D`: `F32` or `I32`.
    pub sum_type: DType,
    /// The low bits of each element of `A` and `B` that are taken as zero.
    pub ignored_bits: u32,
    /// The layout of `A`.
    pub a: Fragment,
    /// The layout of `B`.
    pub b: Fragment,
    /// The layout of `C` and `D`.
    pub c: Fragment,
    /// The multiply-adds that a compute unit sustains in a cycle.
    pub rate: u32,
    /// The same for [its warp-group form](crate::ir::WarpGroupMma), if it has one, whose `B` lives
    /// in local memory.
    pub warp_group_rate: Option<u32>,
}

/// A matrix unit.
#[derive(Clone, Copy)]
pub struct MatrixUnit(pub &'static UnitRecord);

const NVIDIA_SUMS: Fragment =
    Fragment::new(&[Column(1), Column(2), Row(0), Row(1), Row(2)], &[Column(0), Row(3)]);

const NVIDIA_F16: UnitRecord = nvidia_halves("f16", DType::F16);
const NVIDIA_BF16: UnitRecord = nvidia_halves("bf16", DType::BF16);

const fn nvidia_halves(name: &'static str, dtype: DType) -> UnitRecord {
    UnitRecord {
        name,
        a_type: dtype,
        b_type: dtype,
        encoding: None,
        sum_type: DType::F32,
        ignored_bits: 0,
        a: Fragment::new(
            &[Column(1), Column(2), Row(0), Row(1), Row(2)],
            &[Column(0), Row(3), Column(3)],
        ),
        b: Fragment::new(&[Column(1), Column(2), Row(0), Row(1), Row(2)], &[Column(0), Column(3)]),
        c: NVIDIA_SUMS,
        rate: 1115,
        warp_group_rate: Some(2500),
    }
}

const NVIDIA_TF32: UnitRecord = UnitRecord {
    name: "tf32",
    a_type: DType::F32,
    b_type: DType::F32,
    encoding: None,
    sum_type: DType::F32,
    ignored_bits: 13,
    a: Fragment::new(&[Column(0), Column(1), Row(0), Row(1), Row(2)], &[Row(3), Column(2)]),
    b: Fragment::new(&[Column(0), Column(1), Row(0), Row(1), Row(2)], &[Column(2)]),
    c: NVIDIA_SUMS,
    rate: 558,
    warp_group_rate: Some(1250),
};

const NVIDIA_BYTES: UnitRecord = nvidia_bytes("int8", None);
const NVIDIA_E4M3: UnitRecord = nvidia_bytes("e4m3", Some(Narrow::F8E4M3Fn));

const fn nvidia_bytes(name: &'static str, encoding: Option<Narrow>) -> UnitRecord {
    UnitRecord {
        name,
        a_type: DType::U8,
        b_type: DType::I8,
        encoding,
        sum_type: if encoding.is_some() { DType::F32 } else { DType::I32 },
        ignored_bits: 0,
        a: Fragment::new(
            &[Column(2), Column(3), Row(0), Row(1), Row(2)],
            &[Column(0), Column(1), Row(3), Column(4)],
        ),
        b: Fragment::new(
            &[Column(2), Column(3), Row(0), Row(1), Row(2)],
            &[Column(0), Column(1), Column(4)],
        ),
        c: NVIDIA_SUMS,
        rate: if encoding.is_some() { 1115 } else { 2230 },
        warp_group_rate: Some(5000),
    }
}

impl MatrixUnit {
    /// NVIDIA's `mma.m16n8k16` on halves.
    pub const NVIDIA_F16: Self = Self(&NVIDIA_F16);
    /// NVIDIA's `mma.m16n8k8` on tf32, which is an `f32` of 11 significant bits.
    pub const NVIDIA_TF32: Self = Self(&NVIDIA_TF32);
    /// NVIDIA's `mma.m16n8k16` on bfloat16.
    pub const NVIDIA_BF16: Self = Self(&NVIDIA_BF16);
    /// NVIDIA's `mma.m16n8k32` on unsigned and signed bytes.
    pub const NVIDIA_BYTES: Self = Self(&NVIDIA_BYTES);
    /// NVIDIA's `mma.m16n8k32` on 8-bit floats with four bits of exponent.
    pub const NVIDIA_E4M3: Self = Self(&NVIDIA_E4M3);
    /// The units that PTX can spell.
    pub const NVIDIA: &[Self] = &[
        Self::NVIDIA_TF32,
        Self::NVIDIA_F16,
        Self::NVIDIA_BF16,
        Self::NVIDIA_BYTES,
        Self::NVIDIA_E4M3,
    ];
}

impl UnitRecord {
    /// The work-items that share one instruction.
    pub fn lanes(&self) -> u32 {
        1 << self.c.lane.len()
    }

    /// The rows of `A` and of the sums.
    pub fn rows(&self) -> u32 {
        self.c.rows()
    }

    /// The rows of `B`, which are the columns of the sums.
    pub fn columns(&self) -> u32 {
        self.c.columns()
    }

    /// The length of each sum.
    pub fn depth(&self) -> u32 {
        self.a.columns()
    }

    /// What an element of `A` or `B` that is held as a `dtype` is a value of.
    pub fn value_type(&self, dtype: DType) -> DType {
        self.encoding.map_or(dtype, DType::Narrow)
    }

    /// The bits below the leading bit of the largest term that a sum of floats keeps.
    pub fn kept_bits(&self) -> u32 {
        if self.encoding.is_some() { 13 } else { 25 }
    }

    /// Whether several lanes hold each element of `A`.
    pub fn repeats_a(&self) -> bool {
        self.a.lane.contains(&Bit::Copy)
    }

    /// The elements of `A` or `B` in one register.
    pub fn per_register(&self) -> u32 {
        32 / self.a_type.bits()
    }

    /// Each lane's registers of `A`.
    pub fn a_registers(&self) -> u32 {
        self.a.elements() / self.per_register()
    }

    /// Each lane's registers of `B`.
    pub fn b_registers(&self) -> u32 {
        self.b.elements() / self.per_register()
    }
}

impl ops::Deref for MatrixUnit {
    type Target = UnitRecord;

    fn deref(&self) -> &UnitRecord {
        self.0
    }
}

impl PartialEq for MatrixUnit {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for MatrixUnit {}

impl Hash for MatrixUnit {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Display for MatrixUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for MatrixUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl Serialize for MatrixUnit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for MatrixUnit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let known = Self::NVIDIA.iter().chain(Self::IN_OPENCL_C).find(|unit| unit.name == name);
        known.copied().ok_or_else(|| de::Error::custom(format!("there is no matrix unit {name:?}")))
    }
}
