//! What AMD's, Intel's, Arm's and Qualcomm's GPUs can do beyond OpenCL's core.

use claret_kernel::{DeviceClass, MatrixUnit};

use super::Capabilities;
use super::profile::properties::NAME;
use super::sub_groups::{add_sub_groups, later_language, narrowest_intel_size, xmx_size};
use crate::{HalfConversion, Profile, SubGroups};

/// What a matrix unit's smallest config needs. A product of bytes has no other to fall back on.
const UNIT_LOCAL_BYTES: u64 = 16 << 10;
const UNIT_GROUP_ITEMS: u32 = 128;

/// A loop stays rolled once its body has a statement for every so many of a work-item's registers.
const REGISTERS_PER_ROLLED_STATEMENT: usize = 4;

pub(super) fn add_extensions(device: &mut Capabilities, profile: &Profile) {
    add_sub_groups(device, profile);
    if device.target.class == DeviceClass::Cpu {
        return;
    }
    device.dialect.half_conversion = if device.target.computes_halves() {
        HalfConversion::Native
    } else {
        HalfConversion::Scalars
    };
    add_registers(device, profile);
    device.target.matrix_units = extension_units(profile);
    if let Some(architecture) = amd_architecture(profile) {
        add_amd(device, architecture);
    }
    if let Some(size) = narrowest_intel_size(profile) {
        add_intel(device, size);
    }

    let Capabilities { target, dialect, .. } = device;
    if target.local_memory < UNIT_LOCAL_BYTES || target.max_group_size < UNIT_GROUP_ITEMS {
        target.matrix_units.clear();
    }
    // Clang's headers declare Khronos's dot product only from 2.0.
    if target.matrix_units.contains(&MatrixUnit::KHR_DOT_BYTES)
        && let Some(language) = later_language(profile)
    {
        dialect.language = language;
    }
}

/// The registers that a work-item has, and the loops that must stay rolled to fit in them.
fn add_registers(device: &mut Capabilities, profile: &Profile) {
    let Capabilities { target, dialect, .. } = device;
    target.item_registers = profile.item_registers();
    if let Some(size) = xmx_size(profile) {
        // Arc A's registers are half as wide, and its operands' many pieces each need an address.
        let is_arc_a = size == 8;
        dialect.large_registers = true;
        target.item_registers = Some(if is_arc_a { 112 } else { 128 });
        target.unit_registers = Some(if is_arc_a { 160 } else { 256 });
    }
    dialect.rolled_loops =
        target.item_registers.map(|count| count as usize / REGISTERS_PER_ROLLED_STATEMENT);
}

fn add_intel(device: &mut Capabilities, least_sub_group: u32) {
    device.dialect.least_sub_group = Some(least_sub_group);
    // Intel counts vector engines. A work-group runs on a core, which has several.
    let engines_per_core = if least_sub_group >= 16 { 8 } else { 16 };
    device.target.compute_units = device.target.compute_units.div_ceil(engines_per_core);
}

/// The best instructions that the device's extensions offer.
fn extension_units(profile: &Profile) -> Vec<MatrixUnit> {
    let mut units = match xmx_size(profile) {
        Some(8) => vec![MatrixUnit::XMX8_F16, MatrixUnit::XMX8_BYTES],
        Some(16) => vec![MatrixUnit::XMX16_F16, MatrixUnit::XMX16_BYTES],
        _ => Vec::new(),
    };
    // A later one serves if an earlier one fails its probe.
    let offers = [
        ("cl_arm_matrix_multiply", MatrixUnit::MMUL_F16),
        ("cl_arm_matrix_multiply", MatrixUnit::MMUL_BYTES),
        ("cl_khr_integer_dot_product", MatrixUnit::KHR_DOT_BYTES),
        ("cl_arm_integer_dot_product_accumulate_int8", MatrixUnit::ARM_DOT_BYTES),
        ("cl_qcom_dot_product8", MatrixUnit::QCOM_DOT_BYTES),
    ];
    let offered = offers.into_iter().filter(|(name, _)| profile.lists(name));
    units.extend(offered.map(|(_, unit)| unit));
    units
}

/// Under AMD's own driver, the number in a name such as `gfx90a:xnack-`. Its digits are hexadecimal.
fn amd_architecture(profile: &Profile) -> Option<u32> {
    let digits = profile.text(NAME)?.strip_prefix("gfx")?.split(':').next()?;
    u32::from_str_radix(digits, 16).ok().filter(|_| profile.lists("cl_amd_device_attribute_query"))
}

/// The compiler of AMD's driver is clang, whose built-ins no extension names.
fn add_amd(device: &mut Capabilities, architecture: u32) {
    let Capabilities { target, dialect, .. } = device;
    dialect.sub_groups = Some(SubGroups::Amd);
    let is_rdna = architecture >= 0x1000;
    target.shuffle_width = Some(if is_rdna { 32 } else { 64 });
    target.whole_sub_groups = false;
    let units = match architecture {
        0x906 | 0x1011 | 0x1012 | 0x1030..=0x103f => {
            [MatrixUnit::AMD_DOT_F16, MatrixUnit::AMD_DOT_BYTES]
        }
        0x908 | 0x90a => [MatrixUnit::MFMA_F16, MatrixUnit::MFMA_BYTES_K16],
        0x942 | 0x950 => [MatrixUnit::MFMA_F16, MatrixUnit::MFMA_BYTES_K32],
        0x1100..=0x115f => [MatrixUnit::WMMA11_F16, MatrixUnit::WMMA11_BYTES],
        0x1200..=0x120f => [MatrixUnit::WMMA12_F16, MatrixUnit::WMMA12_BYTES],
        _ => return,
    };
    target.matrix_units = units.into();
}
