//! Chooses among the extensions for sub-groups.

use super::Capabilities;
use super::profile::properties::{GROUP_MULTIPLE, LANGUAGE, SUB_GROUP_SIZES, VERSION};
use crate::{Language, Profile, SubGroups};

/// Sub-groups are used only with a shuffle. A reduction needs their size, which only Intel's
/// attribute fixes.
pub(super) fn add_sub_groups(device: &mut Capabilities, profile: &Profile) {
    let Capabilities { target, dialect, .. } = device;
    let fixed_size = fixed_size(profile);
    let Some(width) = fixed_size.or(least_size(profile)) else { return };
    if fixed_size.is_some() && profile.lists("cl_intel_subgroups") {
        dialect.sub_groups = Some(SubGroups::Intel);
    } else if profile.lists("cl_khr_subgroup_shuffle")
        && let Some(language) = later_language(profile)
    {
        dialect.sub_groups = Some(SubGroups::Khronos);
        dialect.language = language;
    } else {
        return;
    }
    dialect.sub_group_size = fixed_size;
    target.shuffle_width = Some(width);
    // On Arc A a reduction would hold its kernel to the 8 lanes that only XMX needs.
    target.sub_group_reduce = fixed_size.is_some() && xmx_size(profile) != Some(8);
    target.whole_sub_groups = true;
}

/// The size to ask for, if a kernel can.
fn fixed_size(profile: &Profile) -> Option<u32> {
    if !profile.lists("cl_intel_required_subgroup_size") {
        return None;
    }
    let sizes = profile.numbers(SUB_GROUP_SIZES)?;
    let preferred = [16, 32, 8].into_iter().find(|&size| sizes.contains(&size.into()));
    xmx_size(profile).or(preferred)
}

/// The size of the smallest sub-group, on Intel's own driver.
pub(super) fn narrowest_intel_size(profile: &Profile) -> Option<u32> {
    let least = profile.numbers(SUB_GROUP_SIZES)?.into_iter().min()?;
    u32::try_from(least).ok().filter(|_| profile.lists("cl_intel_subgroups"))
}

/// The size that Intel's matrix instructions need, if the device has them. At any other they build
/// with no warning, and give wrong numbers.
pub(super) fn xmx_size(profile: &Profile) -> Option<u32> {
    let needed =
        ["cl_intel_subgroup_matrix_multiply_accumulate", "cl_intel_required_subgroup_size"];
    let has_xmx = needed.iter().all(|name| profile.lists(name));
    narrowest_intel_size(profile).filter(|size| has_xmx && [8, 16].contains(size))
}

/// Left to itself, a compiler may pick any multiple of eight.
fn least_size(profile: &Profile) -> Option<u32> {
    profile.number(GROUP_MULTIPLE)?.is_multiple_of(8).then_some(8)
}

/// The device's language, if it is 2.0 or later. An OpenCL 3.0 device reports 1.2 as its language,
/// though it takes 3.0 when asked.
pub(super) fn later_language(profile: &Profile) -> Option<Language> {
    if profile.version(VERSION) == Some(Language::Cl30) {
        return Some(Language::Cl30);
    }
    profile.version(LANGUAGE).filter(|&language| language >= Language::Cl20)
}
