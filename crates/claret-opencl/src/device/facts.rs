//! Reads the limits that OpenCL defines from a profile, and notes where it has to assume.
//!
//! The cautious values are mostly the least that the specification allows.

use std::fmt::Debug;

use claret_kernel::{DeviceClass, Target};

use super::profile::properties::*;
use crate::{Language, Profile};

pub(super) struct Facts<'a> {
    profile: &'a Profile,
    assumed: Vec<String>,
}

/// What the specification asks of a device, which depends on its profile and its version.
#[derive(Clone, Copy)]
struct Standard {
    language: Language,
    is_full_profile: bool,
}

impl Standard {
    /// Whether the larger minimums of OpenCL 1.1 apply.
    fn is_roomy(self) -> bool {
        self.is_full_profile && self.language > Language::Cl10
    }
}

fn count(number: u64) -> u32 {
    number.clamp(1, 1 << 20) as u32
}

impl<'a> Facts<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, assumed: Vec::new() }
    }

    pub fn into_assumptions(mut self) -> Vec<String> {
        if self.profile.unconfirmed {
            self.assumed.push("every fact, as the profile was not saved from a device".into());
        }
        if self.profile.partial_extensions {
            self.assumed.push("no extensions but those that are known".into());
        }
        self.assumed
    }

    fn or<T: Debug>(&mut self, name: &str, known: Option<T>, cautious: T) -> T {
        known.unwrap_or_else(|| {
            self.assumed.push(format!("{name} = {cautious:?}"));
            cautious
        })
    }

    pub fn flag(&mut self, property: Property, cautious: bool) -> bool {
        self.or(property.name, self.profile.flag(property), cautious)
    }

    fn bytes(&mut self, property: Property, cautious: u64) -> u64 {
        self.or(property.name, self.profile.number(property), cautious)
    }

    fn count(&mut self, property: Property, cautious: u32) -> u32 {
        count(self.bytes(property, cautious.into()))
    }

    /// Whether `f32` has a `feature` that the full profile demands. So does the extension for
    /// halves, and no device treats floats worse than halves.
    pub fn floats_have(&mut self, feature: &str) -> bool {
        let profile = self.profile;
        let is_demanded =
            profile.text(PROFILE) == Some("FULL_PROFILE") || profile.lists("cl_khr_fp16");
        self.or(feature, profile.holds(SINGLES, feature), is_demanded)
    }

    /// The version of OpenCL C to write, unless sub-groups need a later one.
    pub fn language(&mut self) -> Language {
        // OpenCL 1.0 has no query for the language.
        let oldest = self.profile.version(VERSION).filter(|&version| version == Language::Cl10);
        let reported = self.profile.version(LANGUAGE).or(oldest);
        self.or(LANGUAGE.name, reported, Language::Cl10).min(Language::Cl12)
    }

    pub fn target(&mut self, language: Language) -> Target {
        let profile = self.or(PROFILE.name, self.profile.text(PROFILE), "EMBEDDED_PROFILE");
        let standard = Standard { language, is_full_profile: profile == "FULL_PROFILE" };
        let mut target = Target::plain_gpu();
        target.name = self.profile.name().into();
        target.class = self.profile.class();
        target.launch_flops = self.profile.launch_flops();
        self.read_work_groups(&mut target);
        self.read_memory(&mut target, standard);
        self.read_floats(&mut target);
        self.read_integers(&mut target, standard);
        target
    }

    fn read_work_groups(&mut self, target: &mut Target) {
        target.compute_units = self.count(COMPUTE_UNITS, 1);
        target.max_group_size = self.count(GROUP_SIZE, 1);
        let one_row = vec![target.max_group_size.min(64).into(), 1, 1];
        let dims = self.or(GROUP_DIMS.name, self.profile.numbers(GROUP_DIMS), one_row);
        target.max_group_dims = [0, 1, 2].map(|axis| dims.get(axis).copied().map_or(1, count));
    }

    fn read_memory(&mut self, target: &mut Target, standard: Standard) {
        target.max_allocation = self.bytes(MAX_ALLOCATION, 128 << 20);
        target.images = self.flag(IMAGES, false);
        let image_limit = |property| if target.images { self.count(property, 2048) } else { 1 };
        target.max_image_size = [IMAGE_WIDTH, IMAGE_HEIGHT].map(image_limit);
        // Such a GPU's fastest way to memory is the cache of its texture unit.
        target.prefers_images = target.images && target.class == DeviceClass::Mobile;

        let is_roomy = standard.is_roomy();
        target.local_memory = self.bytes(LOCAL_MEMORY, if is_roomy { 32 << 10 } else { 1 << 10 });
        target.global_memory = self.bytes(GLOBAL_MEMORY, target.max_allocation.max(512 << 20));
        target.max_argument_bytes = self.count(ARGUMENT_BYTES, if is_roomy { 1024 } else { 256 });
        target.byte_stores = standard.language > Language::Cl10
            || self.profile.lists("cl_khr_byte_addressable_store");
        target.triples = standard.language > Language::Cl10;
    }

    fn read_floats(&mut self, target: &mut Target) {
        let profile = self.profile;
        if target.class == DeviceClass::Cpu {
            target.vector_lanes = 1 << self.count(FLOAT_LANES, 4).clamp(4, 16).ilog2();
            target.fast_vector_math = false;
        }
        target.f16 = profile.lists("cl_khr_fp16")
            && profile.holds(HALVES, "CL_FP_ROUND_TO_NEAREST") != Some(false);
        target.half_subnormals = target.f16
            && self.or("CL_FP_DENORM of halves", profile.holds(HALVES, "CL_FP_DENORM"), false);
        target.exact_division = profile.divides_exactly();
        target.subnormals = profile.holds(SINGLES, "CL_FP_DENORM") == Some(true);
        target.infinities = self.floats_have("CL_FP_INF_NAN");
        target.f64 = profile.lists("cl_khr_fp64");
    }

    fn read_integers(&self, target: &mut Target, standard: Standard) {
        let profile = self.profile;
        let has_atomics = |kind: &str| {
            let levels = ["base", "extended"];
            levels.iter().all(|level| profile.lists(&format!("cl_khr_{kind}_{level}_atomics")))
        };
        target.i64 = standard.is_full_profile || profile.lists("cles_khr_int64");
        target.atomics32 = standard.is_roomy()
            || profile.version(VERSION) >= Some(Language::Cl20)
            || (has_atomics("global_int32") && has_atomics("local_int32"));
        target.atomics64 = has_atomics("int64");
    }
}
