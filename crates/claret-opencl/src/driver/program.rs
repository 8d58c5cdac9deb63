//! Built programs, and the kernels in them.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::Arc;

use cl3::error_codes::CL_BUILD_PROGRAM_FAILURE;
use cl3::ext::{CL_KERNEL_WORK_GROUP_SIZE, CL_PROGRAM_BINARIES, CL_PROGRAM_BUILD_LOG};
use cl3::kernel::{create_kernel, get_kernel_work_group_info, release_kernel};
use cl3::program::{
    build_program, create_program_with_binary, create_program_with_source, get_program_build_data,
    get_program_info, release_program,
};
use claret_kernel::DType;
use claret_kernel::ir::Space;

use super::platform::text;
use super::text::Layout;
use super::{DeviceId, Handle, Launch, RawContext, named};
use crate::codegen::function::Signature;
use crate::{Error, Listing, Result};

/// A built `cl_program`, which may hold several kernels.
#[derive(Clone, Debug)]
pub(crate) struct Module {
    pub(super) handle: Arc<Handle>,
    pub(super) device: DeviceId,
}

impl Module {
    /// A failure is blamed on the kernel called `label`.
    pub(crate) fn from_source(
        context: &RawContext,
        source: &str,
        options: &CStr,
        label: &str,
    ) -> Result<Self> {
        // A length of zero would tell the driver to read until it meets a NUL.
        let source = if source.is_empty() { "\n" } else { source };
        let made = context.handle.call(|raw| create_program_with_source(raw, &[source]));
        Self::build(context, named("clCreateProgramWithSource", made)?, options, label)
    }

    pub(crate) fn from_binary(
        context: &RawContext,
        binary: &[u8],
        options: &CStr,
        label: &str,
    ) -> Result<Self> {
        let devices = [context.device.raw()];
        // SAFETY: the device is the context's own.
        let made = context
            .handle
            .call(|raw| unsafe { create_program_with_binary(raw, &devices, &[binary]) });
        Self::build(context, named("clCreateProgramWithBinary", made)?, options, label)
    }

    fn build(context: &RawContext, raw: *mut c_void, options: &CStr, label: &str) -> Result<Self> {
        let handle = Arc::new(context.handle.adopt(raw, release_program));
        let device = context.device;
        let built =
            handle.call(|raw| build_program(raw, &[device.raw()], options, None, ptr::null_mut()));
        match named("clBuildProgram", built) {
            // Drivers differ in the code that they give for a kernel they refuse.
            Err(error @ Error::Call { code, .. }) => {
                let log = handle
                    .call(|raw| get_program_build_data(raw, device.raw(), CL_PROGRAM_BUILD_LOG));
                let log = text(log);
                let refused = code == CL_BUILD_PROGRAM_FAILURE || !log.is_empty();
                Err(if refused { Error::Build { kernel: label.into(), log } } else { error })
            }
            built => built.map(|()| Self { handle, device }),
        }
    }

    /// What [`Self::from_binary`] takes, if the driver gives it.
    pub(crate) fn binary(&self) -> Option<Vec<u8>> {
        let binaries = self.handle.call(|raw| get_program_info(raw, CL_PROGRAM_BINARIES)).ok()?;
        // A caller's context may have other devices, for which nothing was built.
        Vec::<Vec<u8>>::from(binaries).into_iter().find(|binary| !binary.is_empty())
    }

    /// The function that was printed for one legal kernel, or for a persistent kernel of several.
    pub(crate) fn program(&self, listing: &Listing) -> Result<Program> {
        let kernels = &listing.kernels;
        let Signature { spaces, has_workspace, params } = listing.signature.clone();
        let function = Function {
            module: self.clone(),
            name: CString::new(listing.entry()).expect("an identifier has no NUL"),
            group_size: listing.group_size,
            spaces,
            has_workspace,
            params,
            layout: Layout::of(&kernels[0]),
        };
        let needed = function.group_size.map(u64::from).iter().product();
        let program = Program(Arc::new(function));
        let limit = program.kernel()?.call(|kernel| {
            get_kernel_work_group_info(kernel, self.device.raw(), CL_KERNEL_WORK_GROUP_SIZE)
        });
        let limit = usize::from(named("clGetKernelWorkGroupInfo", limit)?) as u64;
        // PTX is assembled for its group's size, whatever the driver says of it.
        if needed > limit && listing.syntax != crate::Syntax::Ptx {
            return Err(Error::GroupTooLarge { kernel: kernels[0].name.clone(), needed, limit });
        }
        Ok(program)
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
    /// Whether the last of those is a workspace.
    pub(super) has_workspace: bool,
    pub(super) params: Vec<DType>,
    /// Only a kernel that a user wrote in OpenCL C has one.
    pub(super) layout: Option<Layout>,
}

impl Program {
    /// A new use of the kernel, with no buffer or scalar set.
    pub fn launch(&self) -> Result<Launch> {
        let kernel = self.kernel()?;
        if let Some(layout) = &self.0.layout {
            layout.set_constants(&kernel)?;
        }
        Ok(Launch::new(self.clone(), kernel))
    }

    pub(crate) fn module(&self) -> Module {
        self.0.module.clone()
    }

    fn kernel(&self) -> Result<Handle> {
        let program = &self.0.module.handle;
        let made = program.call(|raw| create_kernel(raw, &self.0.name));
        Ok(program.adopt(named("clCreateKernel", made)?, release_kernel))
    }
}
