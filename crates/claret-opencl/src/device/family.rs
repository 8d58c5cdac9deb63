//! What a device's family says about it that its driver does not: how large it really is.

use claret_kernel::DeviceClass;

use super::sub_groups::narrowest_intel_size;
use crate::Profile;
use crate::device::profile::properties::*;

/// The GPUs of one design.
struct Family {
    /// Each of its devices has one of these in its name or its vendor's, in lower case.
    names: &'static [&'static str],
    /// Its class where it shares the host's memory.
    class: DeviceClass,
    /// About how many `f32` multiply-adds one of its compute units does in a cycle.
    lanes: u32,
    /// [`Target::item_registers`](claret_kernel::Target::item_registers).
    registers: Option<u32>,
}

/// The first that matches applies.
const FAMILIES: &[Family] = {
    use DeviceClass::{Integrated, Mobile};
    &[
        Family { names: &["nvidia"], class: Integrated, lanes: 128, registers: None },
        Family {
            names: &["radeon", "advanced micro", "amd", "gfx"],
            class: Integrated,
            lanes: 64,
            registers: Some(256),
        },
        Family { names: &["apple"], class: Integrated, lanes: 128, registers: None },
        // Intel counts each vector engine as a compute unit.
        Family { names: &["intel"], class: Integrated, lanes: 8, registers: Some(64) },
        // It has more registers, but few waves fit if they are used.
        Family { names: &["adreno", "qualcomm"], class: Mobile, lanes: 128, registers: Some(96) },
        Family { names: &["mali"], class: Mobile, lanes: 32, registers: Some(64) },
    ]
};

/// The lanes of a compute unit of unknown design.
const FEW_LANES: u32 = 16;

impl Profile {
    fn family(&self) -> Option<&'static Family> {
        let texts = [NAME, VENDOR].map(|property| self.text(property).unwrap_or_default());
        let described = texts.join(" ").to_lowercase();
        FAMILIES.iter().find(|family| family.names.iter().any(|name| described.contains(name)))
    }

    /// Whether it is a GPU, and not a CPU or an accelerator of another kind.
    pub fn is_gpu(&self) -> bool {
        self.holds(TYPE, "CL_DEVICE_TYPE_GPU") == Some(true)
    }

    pub(super) fn item_registers(&self) -> Option<u32> {
        /// What a mobile GPU of unknown design is taken to have.
        const MOBILE_REGISTERS: u32 = 64;

        let Some(family) = self.family() else {
            return (self.class() == DeviceClass::Mobile).then_some(MOBILE_REGISTERS);
        };
        // Intel's GPUs that have no sub-groups of 8 have registers twice as wide.
        let factor = if narrowest_intel_size(self) >= Some(16) { 2 } else { 1 };
        Some(family.registers? * factor)
    }

    fn compute_units(&self) -> u64 {
        self.number(COMPUTE_UNITS).unwrap_or(0).max(1)
    }

    /// What orders devices, the one that looks fastest being greatest: GPUs with memory of their
    /// own, other GPUs, CPUs and the rest, each by the multiply-adds that it does in a cycle.
    pub fn rank(&self) -> impl Ord + std::fmt::Debug + use<> {
        let kind = match self.class() {
            DeviceClass::Cpu => 1,
            _ if !self.is_gpu() => 0,
            DeviceClass::Discrete => 3,
            _ => 2,
        };
        (kind, self.lanes())
    }

    /// About how many `f32` multiply-adds the whole device does in a cycle.
    fn lanes(&self) -> u64 {
        let each = self.family().map_or(FEW_LANES, |family| family.lanes);
        self.compute_units().saturating_mul(each.into())
    }

    /// What a GPU does in a quarter of a second, at a tenth of its peak and a low clock.
    pub(super) fn launch_flops(&self) -> Option<u64> {
        const SECONDS: f64 = 0.25;
        const SHARE_OF_PEAK: f64 = 0.1;
        let hertz = match self.class() {
            DeviceClass::Cpu => return None,
            DeviceClass::Mobile => 0.5e9,
            DeviceClass::Integrated => 1e9,
            DeviceClass::Discrete => 1.5e9,
        };
        let peak_flops = 2.0 * self.lanes() as f64 * hertz;
        Some((peak_flops * SHARE_OF_PEAK * SECONDS) as u64)
    }

    pub(super) fn class(&self) -> DeviceClass {
        // Oclgrind claims every type, and stands in for a GPU.
        if self.holds(TYPE, "CL_DEVICE_TYPE_CPU") == Some(true) && !self.is_gpu() {
            return DeviceClass::Cpu;
        }
        if self.flag(UNIFIED_MEMORY) == Some(false) {
            return DeviceClass::Discrete;
        }
        if let Some(family) = self.family() {
            return family.class;
        }
        let looks_small = self.compute_units() <= 4
            || self.text(LOCAL_MEMORY_TYPE) == Some("CL_GLOBAL")
            || self.text(PROFILE) == Some("EMBEDDED_PROFILE");
        if looks_small { DeviceClass::Mobile } else { DeviceClass::Integrated }
    }
}
