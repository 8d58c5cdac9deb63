//! Lists devices, and turns what drivers report, and their quirks, into capabilities. Nothing else
//! looks at a vendor's name, except to find NVIDIA's driver.

mod facts;
mod family;
pub(crate) mod probe;
pub(crate) mod profile;
mod sub_groups;
mod vendors;

use std::ffi::CString;

use claret_kernel::{DeviceClass, MatrixUnit, Target};

use self::facts::Facts;
use self::vendors::add_extensions;
use crate::device::profile::properties::*;
use crate::driver::{DeviceId, device_ids};
use crate::{Dialect, Language, Profile, Result, Threading};

/// An OpenCL device, as its driver describes it.
#[derive(Clone, Debug)]
pub struct Device {
    /// The name of the driver's platform.
    pub platform: String,
    /// The OpenCL version, in the driver's words.
    pub version: String,
    /// The driver's own version.
    pub driver: String,
    /// All that the driver reports.
    pub profile: Profile,
    /// Whether the device shares the host's memory, so that staging gains nothing.
    pub unified_memory: bool,
    /// What the device is expected to do. Part of it is undocumented, so compile for
    /// [`Context::target`](crate::Context::target), which is what it proved able to do.
    pub target: Target,
    /// What its compiler is expected to accept.
    pub dialect: Dialect,
    /// Whether it has been limited to [standard OpenCL C](Self::portable).
    pub is_portable: bool,
    /// Whether its driver claims `cl_khr_command_buffer`.
    pub command_buffers: bool,
    /// Whether program binaries are worth keeping on disk.
    pub cache_binaries: bool,
    /// How much its driver can do at once.
    pub threading: Threading,
    /// How its driver tells of a command that failed.
    pub failure_reports: FailureReports,
    /// Why the device cannot be used, if it cannot.
    pub obstacle: Option<String>,
    /// For a [context's device](crate::Context::device), each probe that failed, and how.
    pub failed_probes: Vec<String>,
    pub(crate) id: DeviceId,
    pub(crate) platform_version: String,
    /// The local memory that the driver admits to.
    pub(crate) reported_local_memory: u64,
    pub(crate) build_options: CString,
}

/// Where a driver tells of a command that ended abnormally.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureReports {
    /// In the command's event, which is all that OpenCL promises.
    EventsOnly,
    /// In `clFinish` too. On NVIDIA's driver a fault fails every later call on the context.
    Finish,
}

/// Every device of every driver, usable or not. This makes no context, so it is quick.
///
/// # Errors
/// [`NoLoader`](crate::Error::NoLoader) or [`NoDriver`](crate::Error::NoDriver). Drivers that have
/// no device give an empty list.
pub fn devices() -> Result<Vec<Device>> {
    Ok(device_ids()?.iter().map(|&id| describe(id, Profile::query(id))).collect())
}

impl Device {
    /// This device, taken to have what `profile` says. That is for trying a lesser device's
    /// source on a real driver, so the profile must claim nothing that this one lacks.
    pub fn taken_as(&self, profile: Profile) -> Self {
        describe(self.id, profile)
    }

    /// This device with standard OpenCL C alone: no PTX, matrix units, sub-groups, persistent kernels or
    /// command buffers.
    pub fn portable(&self) -> Self {
        let Capabilities { mut target, mut dialect, .. } = self.profile.standard_capabilities();
        // These are facts of the hardware, whatever it is asked to run.
        target.compute_units = self.target.compute_units;
        target.item_registers = self.target.item_registers;
        target.launch_flops = self.target.launch_flops;
        dialect.rolled_loops = self.dialect.rolled_loops;
        Self { target, dialect, is_portable: true, command_buffers: false, ..self.clone() }
    }
}

fn describe(id: DeviceId, profile: Profile) -> Device {
    let text = |property| profile.text(property).unwrap_or_default().to_owned();
    let Capabilities { target, dialect, unified_memory, .. } = profile.capabilities();
    // Rusticl's llvmpipe is refused, but is the one way to run Mesa's compiler with no GPU.
    let admits_refused = std::env::var_os("CLARET_TEST_REFUSED").is_some();
    Device {
        platform: text(PLATFORM),
        platform_version: text(PLATFORM_VERSION),
        version: text(VERSION),
        driver: text(DRIVER),
        unified_memory,
        is_portable: false,
        command_buffers: profile.lists("cl_khr_command_buffer"),
        // PoCL keeps its own cache. Asking it for a binary compiles each kernel a second time, for
        // any group size, and that version is never run.
        cache_binaries: !profile.is_pocl(),
        threading: profile.threading(),
        failure_reports: if profile.is_nvidia() {
            FailureReports::Finish
        } else {
            FailureReports::EventsOnly
        },
        obstacle: profile.obstacle().filter(|_| !admits_refused).map(Into::into),
        failed_probes: Vec::new(),
        reported_local_memory: profile.number(LOCAL_MEMORY).unwrap_or(target.local_memory),
        build_options: build_options(&profile, dialect),
        target,
        dialect,
        id,
        profile,
    }
}

fn build_options(profile: &Profile, dialect: Dialect) -> CString {
    let mut options = String::from("-w");
    // With no option a driver takes its latest version up to 1.2.
    if dialect.language > Language::Cl12 {
        options += &format!(" -cl-std={}", dialect.language.standard());
    }
    if profile.divides_exactly() {
        options += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
    // Its interpreter lacks instructions that its optimiser makes, such as `llvm.abs`.
    if profile.is_oclgrind() {
        options += " -cl-opt-disable";
    }
    CString::new(options).expect("options have no NUL")
}

/// What a [`Profile`] means for compiling.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// The limits and capabilities.
    pub target: Target,
    /// The OpenCL C to write.
    pub dialect: Dialect,
    /// Whether the device shares the host's memory.
    pub unified_memory: bool,
    /// Whether `f32` results are rounded to nearest, and not towards zero.
    pub rounds_to_nearest: bool,
    /// Each fact that the profile lacks, with the cautious value that it was given.
    pub assumed: Vec<String>,
}

impl Profile {
    /// The limits and capabilities to compile for.
    pub fn target(&self) -> Target {
        self.capabilities().target
    }

    /// All that follows from the facts.
    pub fn capabilities(&self) -> Capabilities {
        let mut device = self.standard_capabilities();
        if self.is_nvidia() {
            add_ptx(&mut device, self);
        } else {
            add_extensions(&mut device, self);
        }
        device
    }

    fn standard_capabilities(&self) -> Capabilities {
        let mut facts = Facts::new(self);
        let unified_memory = facts.flag(UNIFIED_MEMORY, false);
        let language = facts.language();
        let target = facts.target(language);
        let rounds_to_nearest = facts.floats_have("CL_FP_ROUND_TO_NEAREST");
        // PoCL splits `vstore16` into four stores.
        let unaligned_vectors = self.is_pocl() && target.class == DeviceClass::Cpu;
        // Only PoCL 3 is known not to need it.
        let mishandles_uniform_loops =
            self.is_pocl() && !self.text(DRIVER).is_some_and(|it| it.starts_with("3."));
        Capabilities {
            target,
            dialect: Dialect {
                language,
                unaligned_vectors,
                mishandles_uniform_loops,
                ..Dialect::default()
            },
            unified_memory,
            rounds_to_nearest,
            assumed: facts.into_assumptions(),
        }
    }

    /// Why the device cannot be used, if it cannot.
    pub fn obstacle(&self) -> Option<&'static str> {
        let denies = |property| self.flag(property) == Some(false);
        if denies(AVAILABLE) {
            Some("its driver reports it as unavailable")
        } else if denies(COMPILER) {
            Some("its driver has no compiler")
        } else if denies(LITTLE_ENDIAN) {
            Some("it is big-endian")
        } else if [MAX_ALLOCATION, GLOBAL_MEMORY].iter().any(|&it| self.number(it) == Some(0)) {
            Some("its driver reports no memory")
        } else if self.text(NAME).is_some_and(|name| name.starts_with("llvmpipe")) {
            Some(
                "its driver ends a work-item's loops after 65,535 turns, which gives wrong results",
            )
        } else {
            None
        }
    }

    pub(crate) fn threading(&self) -> Threading {
        if self.is_oclgrind() || self.version(VERSION) == Some(Language::Cl10) {
            Threading::OneThread
        } else if self.is_pocl() && self.class() == DeviceClass::Cpu {
            Threading::OneQueue
        } else {
            Threading::Free
        }
    }

    fn lists(&self, extension: &str) -> bool {
        self.holds(EXTENSIONS, extension) == Some(true)
    }

    fn is_nvidia(&self) -> bool {
        self.text(PLATFORM).is_some_and(|platform| platform.contains("NVIDIA"))
    }

    fn is_pocl(&self) -> bool {
        self.text(PLATFORM) == Some("Portable Computing Language")
    }

    fn is_rusticl(&self) -> bool {
        self.text(PLATFORM) == Some("rusticl")
    }

    fn divides_exactly(&self) -> bool {
        self.holds(SINGLES, "CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT") == Some(true)
    }

    fn is_oclgrind(&self) -> bool {
        self.text(PLATFORM) == Some("Oclgrind")
    }

    /// The version in text such as `OpenCL 1.2 Mesa` or `OpenCL C 1.2`.
    fn version(&self, property: Property) -> Option<Language> {
        let mut words = self.text(property)?.split(' ');
        Some(match words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()))? {
            number if number >= "3" => Language::Cl30,
            number if number >= "2" => Language::Cl20,
            number if number >= "1.2" => Language::Cl12,
            number if number >= "1.1" => Language::Cl11,
            _ => Language::Cl10,
        })
    }
}

/// What NVIDIA's GPUs can do through PTX, none of which the driver reports.
fn add_ptx(device: &mut Capabilities, profile: &Profile) {
    let part = |property| profile.number(property).unwrap_or(0).min(99) as u32;
    let capability = part(NVIDIA_MAJOR) * 10 + part(NVIDIA_MINOR);
    let is_for_servers = matches!(capability, 80 | 90 | 100..=109);
    let target = &mut device.target;
    if is_for_servers {
        // They drive no display, and so have no watchdog.
        target.launch_flops = None;
    }
    if capability >= 30 {
        device.dialect.ptx = Some(capability);
        target.shuffle_width = Some(32);
    }
    if capability >= 80 {
        device.dialect.whole_ptx = true;
        target.math_library = false;
        target.async_copy = true;
        target.matrix_units = vec![
            MatrixUnit::NVIDIA_TF32,
            MatrixUnit::NVIDIA_F16,
            MatrixUnit::NVIDIA_BF16,
            MatrixUnit::NVIDIA_BYTES,
        ];
        if capability >= 89 {
            target.matrix_units.push(MatrixUnit::NVIDIA_E4M3);
        }
        // On other cards, tf32 is no more than twice as fast as plain multiply-adds.
        target.hi_lo_products = is_for_servers;
        target.load_matrix = true;
        target.paired_halves = true;
        target.persistent_items = Some(crate::codegen::ptx::WORKER_ITEMS);
        target.warp_group_mma = capability == 90;
        target.warp_specialization = capability == 90;
    }
    // The reported 48 KiB binds only `local` arguments. A probe checks these.
    target.local_memory = match capability {
        80 | 87 => 163 << 10,
        90 | 100..=109 => 227 << 10,
        86.. => 99 << 10,
        _ => target.local_memory,
    };
}
