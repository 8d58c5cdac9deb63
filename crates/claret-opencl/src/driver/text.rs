//! Kernels that a user wrote in OpenCL C: what the driver says that they declare, and where their
//! arguments go.

use std::ffi::CString;
use std::ptr::null;

use cl3::ext::{
    CL_KERNEL_ARG_ADDRESS_LOCAL, CL_KERNEL_ARG_ADDRESS_PRIVATE, CL_KERNEL_ARG_ADDRESS_QUALIFIER,
    CL_KERNEL_ARG_NAME, CL_KERNEL_ARG_TYPE_NAME, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
    CL_KERNEL_LOCAL_MEM_SIZE, CL_KERNEL_NUM_ARGS, CL_PROGRAM_KERNEL_NAMES, CL_PROGRAM_NUM_KERNELS,
};
use cl3::kernel::{
    create_kernel, get_kernel_arg_data, get_kernel_arg_info, get_kernel_info,
    get_kernel_work_group_info, release_kernel, set_kernel_arg,
};
use cl3::program::{get_program_data, get_program_info};
use claret_kernel::ir::Space;
use claret_kernel::ir::text::{Declaration, Parameter, ParameterKind, Passed, TextCall};
use claret_kernel::{Kernel, Scalar};

use super::platform::text;
use super::{Handle, Module, named};
use crate::{Device, Error, Language, Result};

impl Module {
    /// Checks `call`, the body of `kernel`, against the function that this module has for it.
    pub(crate) fn check(&self, kernel: &Kernel, call: &TextCall, device: &Device) -> Result<()> {
        let refuse = |reason| Error::Arguments { kernel: kernel.name.clone(), reason };
        let entry = CString::new(&*call.text.entry).expect("the kernel was verified");
        let made = match self.handle.call(|raw| create_kernel(raw, &entry)) {
            Err(cl3::error_codes::CL_INVALID_KERNEL_NAME) => {
                return Err(refuse(call.missing_among(self.kernel_names().split_terminator(';'))));
            }
            made => named("clCreateKernel", made)?,
        };
        let function = self.handle.adopt(made, release_kernel);
        let declaration = self.declaration(&function, device.dialect.language)?;
        call.check(kernel, &declaration, &device.target).map_err(refuse)
    }

    /// They are counted first, since PoCL gives stray bytes for the names of none.
    fn kernel_names(&self) -> String {
        let count = self.handle.call(|raw| get_program_info(raw, CL_PROGRAM_NUM_KERNELS));
        if count.map_or(0, usize::from) == 0 {
            return String::new();
        }
        text(self.handle.call(|raw| get_program_data(raw, CL_PROGRAM_KERNEL_NAMES)))
    }

    fn declaration(&self, function: &Handle, language: Language) -> Result<Declaration> {
        let of_groups = |property| {
            let ask = |raw| get_kernel_work_group_info(raw, self.device.raw(), property);
            named("clGetKernelWorkGroupInfo", function.call(ask))
        };
        let required = Vec::<usize>::from(of_groups(CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?);
        let required = <[usize; 3]>::try_from(required).ok().filter(|size| !size.contains(&0));
        let count = function.call(|raw| get_kernel_info(raw, CL_KERNEL_NUM_ARGS));
        let count = u32::from(named("clGetKernelInfo", count)?);
        let describe = |at| (language >= Language::Cl12).then(|| parameter(function, at)).flatten();
        Ok(Declaration {
            parameters: (0..count).map(describe).collect(),
            required_group_size: required.map(|size| size.map(|it| it as u64)),
            local_bytes: of_groups(CL_KERNEL_LOCAL_MEM_SIZE)?.into(),
        })
    }
}

fn parameter(function: &Handle, at: u32) -> Option<Parameter> {
    let ask = |property| text(function.call(|raw| get_kernel_arg_data(raw, at, property)));
    let space = function.call(|raw| get_kernel_arg_info(raw, at, CL_KERNEL_ARG_ADDRESS_QUALIFIER));
    let type_name = ask(CL_KERNEL_ARG_TYPE_NAME);
    let is_image = type_name.starts_with("image") && type_name.ends_with("_t");
    let kind = match u32::from(space.ok()?) {
        _ if is_image || type_name == "sampler_t" => ParameterKind::Other,
        CL_KERNEL_ARG_ADDRESS_PRIVATE => ParameterKind::Value(None),
        CL_KERNEL_ARG_ADDRESS_LOCAL => ParameterKind::Local,
        _ => ParameterKind::Buffer,
    };
    Some(Parameter { name: ask(CL_KERNEL_ARG_NAME), type_name, kind })
}

/// How a launch of such a kernel differs from that of a printed one.
#[derive(Debug)]
pub(super) struct Layout {
    pub dimensions: u32,
    pub has_group_size: bool,
    /// What each of the function's parameters is given.
    arguments: Vec<Setting>,
}

#[derive(Debug, PartialEq)]
enum Setting {
    /// What a printed kernel would take at this position: its buffers, and then its scalars.
    Varying(usize),
    Constant(Scalar),
    LocalBytes(usize),
}

impl Layout {
    /// Nothing, unless `kernel` is written in OpenCL C.
    pub fn of(kernel: &Kernel) -> Option<Self> {
        let call = kernel.text()?;
        let globals = kernel.buffers.iter().filter(|it| matches!(it.space, Space::Global { .. }));
        let first_scalar = globals.count();
        let setting = |argument: &Passed| match *argument {
            Passed::Buffer(id) => match kernel.buffer(id).space {
                Space::Local { len } => Setting::LocalBytes(len as usize),
                _ => Setting::Varying(id.index()),
            },
            Passed::Param(number) => Setting::Varying(first_scalar + number),
            Passed::Constant(scalar) => Setting::Constant(scalar),
            Passed::Absent(_) => unreachable!("the kernel was verified"),
        };
        Some(Self {
            dimensions: call.dimensions as u32,
            has_group_size: call.has_group_size,
            arguments: call.arguments.iter().map(setting).collect(),
        })
    }

    /// The parameter for what a printed kernel would take at `position`. The grid has none.
    pub fn parameter(&self, position: usize) -> Option<usize> {
        self.arguments.iter().position(|setting| *setting == Setting::Varying(position))
    }

    /// Sets the arguments of a new kernel object that are the same at every launch.
    pub fn set_constants(&self, function: &Handle) -> Result<()> {
        for (index, setting) in (0..).zip(&self.arguments) {
            let bytes;
            let (size, value) = match *setting {
                Setting::Varying(_) => continue,
                Setting::Constant(scalar) => {
                    bytes = scalar.bits().to_le_bytes();
                    (scalar.dtype().size(), bytes.as_ptr().cast())
                }
                Setting::LocalBytes(size) => (size, null()),
            };
            // SAFETY: the driver copies `size` bytes if there are any, the argument's kind was
            // checked, and no other thread has this kernel object.
            let set = function.call(|raw| unsafe { set_kernel_arg(raw, index, size, value) });
            named("clSetKernelArg", set)?;
        }
        Ok(())
    }
}
