//! Built programs, and the kernels in them.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;

use cl3::error_codes::CL_BUILD_PROGRAM_FAILURE;
use cl3::ext::{CL_KERNEL_WORK_GROUP_SIZE, CL_PROGRAM_BINARIES, CL_PROGRAM_BUILD_LOG};
use cl3::kernel::{create_kernel, get_kernel_work_group_info, release_kernel};
use cl3::program::{
    build_program, create_program_with_binary, create_program_with_source, get_program_build_data,
    get_program_info, release_program,
};
use claret_kernel::ir::Space;
use claret_kernel::{DType, Kernel};

use super::platform::text;
use super::{DeviceId, Handle, Launch, RawContext, named};
use crate::{Error, Result, function_name};

/// A built `cl_program`, which may hold several kernels.
#[derive(Clone, Debug)]
pub(crate) struct Module {
    handle: Arc<Handle>,
    device: DeviceId,
}

impl Module {
    /// A failure is blamed on the kernel called `label`.
    pub(crate) fn from_source(
        context: &RawContext,
        source: &str,
        options: &CStr,
        label: &str,
    ) -> Result<Self> {
        let made = create_program_with_source(context.handle.raw, &[source]);
        let module = Self::new(context, named("clCreateProgramWithSource", made)?);
        match module.build(options) {
            // Drivers differ in the code that they give for a kernel they refuse.
            Err(error @ Error::Call { code, .. }) => {
                let (raw, device) = (module.handle.raw, context.device.raw());
                let log = text(get_program_build_data(raw, device, CL_PROGRAM_BUILD_LOG));
                let refused = code == CL_BUILD_PROGRAM_FAILURE || !log.is_empty();
                Err(if refused { Error::Build { kernel: label.into(), log } } else { error })
            }
            built => built.map(|()| module),
        }
    }

    pub(crate) fn from_binary(context: &RawContext, binary: &[u8], options: &CStr) -> Result<Self> {
        let devices = [context.device.raw()];
        // SAFETY: the device is the context's own.
        let made = unsafe { create_program_with_binary(context.handle.raw, &devices, &[binary]) };
        let module = Self::new(context, named("clCreateProgramWithBinary", made)?);
        module.build(options).map(|()| module)
    }

    fn new(context: &RawContext, raw: *mut std::ffi::c_void) -> Self {
        Self { handle: Arc::new(Handle { raw, release: release_program }), device: context.device }
    }

    fn build(&self, options: &CStr) -> Result<()> {
        let built =
            build_program(self.handle.raw, &[self.device.raw()], options, None, ptr::null_mut());
        named("clBuildProgram", built)
    }

    /// What [`Self::from_binary`] takes, if the driver gives it.
    pub(crate) fn binary(&self) -> Option<Vec<u8>> {
        let binaries = get_program_info(self.handle.raw, CL_PROGRAM_BINARIES).ok()?;
        // A caller's context may have other devices, for which nothing was built.
        Vec::<Vec<u8>>::from(binaries).into_iter().find(|binary| !binary.is_empty())
    }

    /// The function that was printed for the legal `kernel`.
    pub(crate) fn program(&self, kernel: &Kernel) -> Result<Program> {
        let is_argument =
            |space: &Space| matches!(space, Space::Global { .. } | Space::Image { .. });
        let program = Program(Arc::new(Function {
            module: self.clone(),
            name: CString::new(function_name(kernel)).expect("an identifier has no NUL"),
            group_size: kernel.group_size,
            spaces: kernel.buffers.iter().map(|buffer| buffer.space).filter(is_argument).collect(),
            params: kernel.params.clone(),
        }));
        let handle = program.kernel()?;
        let limit =
            get_kernel_work_group_info(handle.raw, self.device.raw(), CL_KERNEL_WORK_GROUP_SIZE);
        let limit = usize::from(named("clGetKernelWorkGroupInfo", limit)?) as u64;
        match kernel.group_items() {
            needed if needed <= limit => Ok(program),
            needed => Err(Error::GroupTooLarge { kernel: kernel.name.clone(), needed, limit }),
        }
    }
}

/// A built kernel. Clones share it.
#[derive(Clone, Debug)]
pub struct Program(pub(super) Arc<Function>);

#[derive(Debug)]
pub(super) struct Function {
    module: Module,
    pub(super) name: CString,
    pub(super) group_size: [u32; 3],
    /// The space of each buffer argument.
    pub(super) spaces: Vec<Space>,
    pub(super) params: Vec<DType>,
}

impl Program {
    /// A new use of the kernel, with no argument set.
    pub fn launch(&self) -> Result<Launch> {
        Ok(Launch::new(self.clone(), self.kernel()?))
    }

    fn kernel(&self) -> Result<Handle> {
        let raw = named("clCreateKernel", create_kernel(self.0.module.handle.raw, &self.0.name))?;
        Ok(Handle { raw, release: release_kernel })
    }
}
