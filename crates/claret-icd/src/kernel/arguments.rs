//! A kernel's arguments, as they are set and as a launch takes them.

use claret_clc::{AccessQualifier, ImageKind, Parameter, ParameterKind};
use claret_kernel::lock;
use opencl_sys::*;
use smallvec::SmallVec;

use super::{Code, Kernel};
use crate::abi::{Address, Handle, In, WeakHandle};
use crate::memory::Memory;
use crate::platform::limits;
use crate::sampler::Sampler;
use crate::schedule::Held;
use crate::status::{Result, require};

type Bytes = SmallVec<[u8; 256]>;

#[derive(Clone)]
pub(super) struct Arguments {
    bytes: Bytes,
    each: Vec<Setting>,
}

/// What an argument needs besides its bytes.
#[derive(Clone)]
enum Setting {
    Unset,
    Plain,
    /// So many bytes of local memory.
    Local(usize),
    /// The specification does not let a kernel keep it alive. A launch does.
    Object(WeakHandle<Memory>),
}

/// The arguments of one launch.
pub struct Bound {
    pub bytes: Bytes,
    pub local_bytes: usize,
    pub held: Held,
}

fn write(bytes: &mut [u8], parameter: &Parameter, value: &[u8]) {
    bytes[parameter.offset..][..parameter.size].copy_from_slice(value);
}

fn word(value: usize) -> [u8; 8] {
    (value as u64).to_ne_bytes()
}

impl Arguments {
    pub fn unset(code: &Code) -> Self {
        let bytes = Bytes::from_elem(0, code.argument_bytes);
        Self { bytes, each: vec![Setting::Unset; code.parameters.len()] }
    }

    /// The sum of the sizes of the `local` arguments.
    pub fn local_bytes(&self) -> usize {
        let size = |setting: &Setting| if let Setting::Local(bytes) = setting { *bytes } else { 0 };
        self.each.iter().map(size).fold(0, usize::saturating_add)
    }
}

impl Kernel {
    pub fn bind(&self) -> Result<Bound> {
        let arguments = lock(&self.arguments);
        let asked = self.code.local_bytes.saturating_add(arguments.local_bytes());
        if asked > limits::LOCAL_BYTES {
            drop(arguments);
            let limit = limits::LOCAL_BYTES;
            let reason =
                format!("a kernel needs {asked} bytes of local memory, and the device has {limit}");
            return Err(self.program.context.report(&reason));
        }
        let bytes = Bytes::from_slice(&arguments.bytes);
        let mut bound = Bound { bytes, local_bytes: self.code.local_bytes, held: Held::new() };
        for (setting, parameter) in arguments.each.iter().zip(&self.code.parameters) {
            match setting {
                Setting::Unset => return Err(CL_INVALID_KERNEL_ARGS),
                Setting::Plain => {}
                Setting::Local(bytes) => {
                    let offset = bound.local_bytes.next_multiple_of(limits::ALIGNMENT);
                    write(&mut bound.bytes, parameter, &word(offset));
                    bound.local_bytes = offset + bytes;
                }
                Setting::Object(memory) => {
                    bound.held.push(memory.upgrade().ok_or(CL_INVALID_KERNEL_ARGS)?);
                }
            }
        }
        Ok(bound)
    }

    pub(super) fn parameter(&self, index: cl_uint) -> Result<&Parameter> {
        self.code.parameters.get(index as usize).ok_or(CL_INVALID_ARG_INDEX)
    }

    fn set(&self, index: cl_uint, value: &[u8], setting: Setting) -> Result {
        let mut arguments = lock(&self.arguments);
        write(&mut arguments.bytes, self.parameter(index)?, value);
        arguments.each[index as usize] = setting;
        Ok(())
    }

    /// The memory object whose handle `value` points to.
    fn memory(&self, value: In<Address>) -> Result<Handle<Memory>> {
        let memory: Handle<Memory> = value.handle(0)?;
        require(memory.context == self.program.context, CL_INVALID_MEM_OBJECT)?;
        Ok(memory)
    }
}

fn object_type(kind: ImageKind) -> cl_mem_object_type {
    match kind {
        ImageKind::Image1d => CL_MEM_OBJECT_IMAGE1D,
        ImageKind::Image1dBuffer => CL_MEM_OBJECT_IMAGE1D_BUFFER,
        ImageKind::Image1dArray => CL_MEM_OBJECT_IMAGE1D_ARRAY,
        ImageKind::Image2d => CL_MEM_OBJECT_IMAGE2D,
        ImageKind::Image2dArray => CL_MEM_OBJECT_IMAGE2D_ARRAY,
        ImageKind::Image3d => CL_MEM_OBJECT_IMAGE3D,
    }
}

pub fn set_argument(kernel: Handle<Kernel>, index: cl_uint, size: usize, value: In<u8>) -> Result {
    let parameter = kernel.parameter(index)?;
    let is_right_size = match parameter.kind {
        ParameterKind::Value => size == parameter.size,
        ParameterKind::Local => size > 0,
        _ => size == size_of::<Address>(),
    };
    require(is_right_size, CL_INVALID_ARG_SIZE)?;
    let handle = value.cast::<Address>();
    match parameter.kind {
        ParameterKind::Local => {
            require(value.is_null(), CL_INVALID_ARG_VALUE)?;
            kernel.set(index, &word(0), Setting::Local(size))
        }
        ParameterKind::Buffer if handle.get().unwrap_or(0) == 0 => {
            kernel.set(index, &word(0), Setting::Plain)
        }
        _ if value.is_null() => Err(CL_INVALID_ARG_VALUE),
        ParameterKind::Value => {
            kernel.set(index, value.slice(size).unwrap_or_default(), Setting::Plain)
        }
        ParameterKind::Sampler => {
            kernel.set(index, &handle.handle::<Sampler>(0)?.bits.to_ne_bytes(), Setting::Plain)
        }
        ParameterKind::Buffer => {
            let buffer = kernel.memory(handle)?;
            require(buffer.image.is_none(), CL_INVALID_MEM_OBJECT)?;
            kernel.set(index, &word(buffer.start), Setting::Object(buffer.downgrade()))
        }
        ParameterKind::Image(kind) => {
            let memory = kernel.memory(handle)?;
            let image = memory.image.as_ref().filter(|image| image.kind == object_type(kind));
            let descriptor = &raw const *image.ok_or(CL_INVALID_MEM_OBJECT)?.descriptor;
            let forbidden = match parameter.access {
                Some(AccessQualifier::WriteOnly) => CL_MEM_READ_ONLY,
                Some(AccessQualifier::ReadWrite) => CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY,
                Some(AccessQualifier::ReadOnly) | None => CL_MEM_WRITE_ONLY,
            };
            require(memory.flags & forbidden == 0, CL_INVALID_ARG_VALUE)?;
            kernel.set(index, &word(descriptor as Address), Setting::Object(memory.downgrade()))
        }
    }
}

pub fn set_svm_argument(kernel: Handle<Kernel>, index: cl_uint, address: Address) -> Result {
    require(kernel.parameter(index)?.kind == ParameterKind::Buffer, CL_INVALID_ARG_VALUE)?;
    kernel.set(index, &word(address), Setting::Plain)
}

/// A kernel can reach every allocation, so there is nothing to record.
pub fn set_execution_info(
    _: Handle<Kernel>,
    name: cl_kernel_exec_info,
    size: usize,
    value: In<cl_bool>,
) -> Result {
    match name {
        CL_KERNEL_EXEC_INFO_SVM_PTRS => {
            let is_list =
                size.is_multiple_of(size_of::<Address>()) && (size == 0 || !value.is_null());
            require(is_list, CL_INVALID_VALUE)
        }
        CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM if size == size_of::<cl_bool>() => {
            require(value.get().ok_or(CL_INVALID_VALUE)? == CL_FALSE, CL_INVALID_OPERATION)
        }
        _ => Err(CL_INVALID_VALUE),
    }
}
