//! Finding, choosing and opening devices.

mod interop;
pub(crate) mod transfers;

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use claret_cache::KernelCache;
use claret_host::Host;
use claret_kernel::Target;
use claret_opencl::{Context, Profile};
use itertools::Itertools;

use crate::device::transfers::{TransferQueue, check_driver};
use crate::parallel::{lock, try_install};
use crate::{Error, Result};

const PORTABLE_SUFFIX: &str = ":portable";

/// Something that runs models: an OpenCL device, or the built-in CPU device.
///
/// An OpenCL device is opened when it is first used, which can take most of a second. Clones share
/// that work, the kernels built so far, and the [`Tensor`](crate::Tensor)s that are on the device.
///
/// ```
/// use claret::Device;
///
/// for device in Device::list()?.devices {
///     println!("{}: {}", device.id(), device.name());
/// }
/// assert_eq!(Device::select("host")?.id(), "host");
/// # Ok::<(), claret::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Host(Arc<Host>),
    OpenCl(Arc<OpenClDevice>),
}

pub(crate) struct OpenClDevice {
    index: usize,
    pub(crate) description: claret_opencl::Device,
    cache_dir: Option<PathBuf>,
    /// Whether it was opened in a caller's context, and so cannot be opened anew.
    is_foreign: bool,
    transfer_queue: Mutex<Option<Arc<TransferQueue>>>,
}

/// What [`Device::list`] found.
#[derive(Debug)]
pub struct Devices {
    /// Every OpenCL device, usable or not, and then the built-in CPU device.
    pub devices: Vec<Device>,
    /// Why there is no OpenCL device and how to get one, if OpenCL itself is what is missing.
    pub opencl_problem: Option<String>,
}

pub(crate) fn default_cache_dir() -> Option<PathBuf> {
    KernelCache::locate().map(|cache| cache.folder().into())
}

impl Device {
    /// The best GPU, or the built-in CPU device if there is none.
    pub fn auto() -> Result<Self> {
        let gpus = Self::opencl().into_iter().flatten().filter(Self::is_gpu);
        Self::best(gpus).map_or_else(Self::host, Ok)
    }

    /// The built-in CPU device, with a thread for each core that the process may use.
    pub fn host() -> Result<Self> {
        Self::host_with(None)
    }

    /// The device that `choice` names: `auto`, `host`, `opencl` (the best OpenCL device),
    /// `opencl:N`, or part of a name in either case. With `:portable` after any of those, it is
    /// [`Self::portable`].
    pub fn select(choice: &str) -> Result<Self> {
        if let Some(own) = choice.strip_suffix(PORTABLE_SUFFIX) {
            return Ok(Self::select(own)?.portable());
        }
        match choice {
            "auto" => return Self::auto(),
            "host" => return Self::host(),
            _ => {}
        }
        let Devices { devices, opencl_problem } = Self::list()?;
        let part = choice.to_lowercase();
        let matches = devices.iter().filter(|device| match choice {
            "opencl" => device.driver().is_some(),
            _ if choice.starts_with("opencl:") => device.id() == choice,
            _ => !part.is_empty() && device.name().to_lowercase().contains(&part),
        });
        Self::best(matches.cloned()).ok_or_else(|| Error::NoDevice {
            choice: choice.into(),
            found: devices.iter().map(Self::to_string).chain(opencl_problem).join("\n  "),
        })
    }

    /// Another instance of an OpenCL device, which is given standard OpenCL C alone: no PTX, matrix
    /// units or sub-groups. That is slower, and shows whether a fault lies in one of those.
    #[must_use]
    pub fn portable(&self) -> Self {
        let Kind::OpenCl(own) = &self.0 else { return self.clone() };
        Self::unopened(own.index, own.description.portable(), own.cache_dir.clone())
    }

    pub(crate) fn has_own_memory(&self) -> bool {
        matches!(&self.0, Kind::OpenCl(own) if !own.description.unified_memory)
    }

    /// Every device of this machine.
    pub fn list() -> Result<Devices> {
        let (mut devices, opencl_problem) = match Self::opencl() {
            Ok(devices) => (devices, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        devices.push(Self::host()?);
        Ok(Devices { devices, opencl_problem })
    }

    fn host_with(threads: Option<NonZeroUsize>) -> Result<Self> {
        Ok(Self(Kind::Host(Arc::new(Host::new(threads)?))))
    }

    fn opencl() -> Result<Vec<Self>> {
        let devices = claret_opencl::devices()?.into_iter().enumerate();
        Ok(devices.map(|(index, it)| Self::unopened(index, it, default_cache_dir())).collect())
    }

    fn unopened(
        index: usize,
        description: claret_opencl::Device,
        cache_dir: Option<PathBuf>,
    ) -> Self {
        let transfer_queue = Mutex::default();
        let is_foreign = false;
        let device = OpenClDevice { index, description, cache_dir, is_foreign, transfer_queue };
        Self(Kind::OpenCl(Arc::new(device)))
    }

    pub(crate) fn adopt(queue: claret_opencl::ForeignQueue) -> Result<Self> {
        let index = queue.device;
        let cache_dir = default_cache_dir();
        let description = claret_opencl::devices()?.swap_remove(index);
        check_driver(&description.target)?;
        let context =
            try_install(|| Context::open(&description, cache_dir.as_deref(), Some(queue)))?;
        let transfer_queue = Mutex::new(Some(TransferQueue::new(context)?));
        let device =
            OpenClDevice { index, description, cache_dir, is_foreign: true, transfer_queue };
        Ok(Self(Kind::OpenCl(Arc::new(device))))
    }

    /// The first of the usable devices that look fastest.
    fn best(devices: impl Iterator<Item = Self>) -> Option<Self> {
        let usable = devices.filter(|device| device.obstacle().is_none());
        usable.min_by_key(|device| std::cmp::Reverse(device.profile().map(Profile::rank)))
    }

    /// Whether it is a GPU, and not a CPU or an accelerator of another kind.
    pub fn is_gpu(&self) -> bool {
        self.profile().is_some_and(Profile::is_gpu)
    }

    /// This device if the settings are its own already, and otherwise another instance of it.
    pub(crate) fn configured(
        &self,
        threads: Option<NonZeroUsize>,
        cache_dir: Option<&Option<PathBuf>>,
    ) -> Result<Self> {
        match (&self.0, threads, cache_dir) {
            (Kind::Host(host), ..) if host.is_inherited() => Self::host_with(threads),
            (Kind::Host(host), Some(n), _) if n.get() != host.target().compute_units as usize => {
                Self::host_with(threads)
            }
            (Kind::OpenCl(own), _, Some(cache_dir)) if *cache_dir != own.cache_dir => {
                if own.is_foreign {
                    let reason = "a device in the caller's context cannot be opened anew with \
                                  another `cache_dir`; set CLARET_CACHE_DIR before making it";
                    return Err(Error::Option(reason.into()));
                }
                Ok(Self::unopened(own.index, own.description.clone(), cache_dir.clone()))
            }
            _ => Ok(self.clone()),
        }
    }

    /// What [`Self::select`] knows the device by: `host`, `opencl:N` or `opencl:N:portable`.
    pub fn id(&self) -> String {
        match &self.0 {
            Kind::Host(_) => "host".into(),
            Kind::OpenCl(device) => {
                let suffix = if device.description.is_portable { PORTABLE_SUFFIX } else { "" };
                format!("opencl:{}{suffix}", device.index)
            }
        }
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.target().name
    }

    /// The platform and version of an OpenCL device's driver.
    pub fn driver(&self) -> Option<String> {
        let Kind::OpenCl(device) = &self.0 else { return None };
        let claret_opencl::Device { platform, driver, version, .. } = &device.description;
        Some(format!("{platform} {driver}, {version}"))
    }

    /// The limits and capabilities that the device claims.
    pub fn target(&self) -> &Target {
        match &self.0 {
            Kind::Host(host) => host.target(),
            Kind::OpenCl(device) => &device.description.target,
        }
    }

    /// The facts that an OpenCL device's driver reports, which serve to compile for it elsewhere.
    pub fn profile(&self) -> Option<&Profile> {
        let Kind::OpenCl(device) = &self.0 else { return None };
        Some(&device.description.profile)
    }

    /// Why the device cannot be used, if it cannot.
    pub fn obstacle(&self) -> Option<&str> {
        let Kind::OpenCl(device) = &self.0 else { return None };
        device.description.obstacle.as_deref()
    }

    /// Refuses a device whose threads were lost in a fork.
    pub(crate) fn check_process(&self) -> Result<()> {
        match &self.0 {
            Kind::Host(host) if host.is_inherited() => {
                Err(Error::Forked { device: self.name().into() })
            }
            Kind::Host(_) => Ok(()),
            Kind::OpenCl(device) => check_driver(&device.description.target),
        }
    }

    /// Opens an OpenCL device. The built-in one needs no transfers.
    pub(crate) fn transfers(&self) -> Result<Option<Arc<TransferQueue>>> {
        let Kind::OpenCl(device) = &self.0 else { return Ok(None) };
        device.open().map(Some)
    }
}

impl OpenClDevice {
    pub(crate) fn open(&self) -> Result<Arc<TransferQueue>> {
        check_driver(&self.description.target)?;
        let mut transfer_queue = lock(&self.transfer_queue);
        if let Some(open) = &*transfer_queue {
            match open.context.loss() {
                None => return Ok(open.clone()),
                Some(_) if self.is_foreign => {
                    let reason =
                        "the caller's context was lost; make a device from a new queue".into();
                    let device = self.description.target.name.clone();
                    return Err(crate::OpenClError::Unusable { device, reason }.into());
                }
                Some(_) => *transfer_queue = None,
            }
        }
        let context = try_install(|| Context::new(&self.description, self.cache_dir.as_deref()))?;
        Ok(transfer_queue.insert(TransferQueue::new(context)?).clone())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.id(), self.name())?;
        self.obstacle().map_or(Ok(()), |reason| write!(f, " (cannot be used: {reason})"))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
