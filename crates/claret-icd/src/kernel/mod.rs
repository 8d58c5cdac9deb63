//! Kernel objects.

mod arguments;
pub mod info;

use std::sync::{Arc, Mutex};

use claret_clc::{ConstantData, Parameter};
use claret_host::{Host, RangeProgram};
use claret_kernel::lock;
use opencl_sys::*;

use self::arguments::Arguments;
pub use self::arguments::{set_argument, set_execution_info, set_svm_argument};
use crate::abi::{Address, Handle, Kind, ListOut, Text};
use crate::program::{Executable, Program};
use crate::schedule::Pace;
use crate::status::{Result, require};

/// A kernel function of a built program, which all its kernel objects share.
pub struct Code {
    pub name: String,
    pub program: RangeProgram,
    pub required_group_size: Option<[u64; 3]>,
    pub pace: Pace,
    attributes: String,
    parameters: Vec<Parameter>,
    argument_bytes: usize,
    local_bytes: usize,
    private_bytes: usize,
    _data: ConstantData,
}

impl Code {
    pub fn new(kernel: claret_clc::Kernel, data: ConstantData, host: &Host) -> Self {
        Self {
            name: kernel.name,
            program: host.prepare(kernel.program),
            required_group_size: kernel.required_group_size,
            pace: Pace::unknown(),
            attributes: kernel.attributes,
            parameters: kernel.parameters,
            argument_bytes: kernel.argument_bytes,
            local_bytes: kernel.local_bytes,
            private_bytes: kernel.private_bytes,
            _data: data,
        }
    }
}

pub struct Kernel {
    pub program: Handle<Program>,
    pub code: Arc<Code>,
    arguments: Mutex<Arguments>,
    /// While a kernel shares this, its program cannot be built again.
    executable: Executable,
}

impl Kind for Kernel {
    const INVALID: cl_int = CL_INVALID_KERNEL;
}

fn new(program: &Handle<Program>, code: &Arc<Code>, executable: &Executable) -> Handle<Kernel> {
    Handle::new(Kernel {
        program: program.clone(),
        code: code.clone(),
        arguments: Arguments::unset(code).into(),
        executable: executable.clone(),
    })
}

pub fn create(program: Handle<Program>, name: Text) -> Result<Handle<Kernel>> {
    let executable = program.executable()?;
    let name = name.bytes().ok_or(CL_INVALID_VALUE)?;
    let code = executable.iter().find(|code| code.name.as_bytes() == name);
    Ok(new(&program, code.ok_or(CL_INVALID_KERNEL_NAME)?, &executable))
}

pub fn create_all(program: Handle<Program>, kernels: ListOut<Address>) -> Result {
    let executable = program.executable()?;
    if !kernels.items.is_null() {
        require(kernels.room >= executable.len(), CL_INVALID_VALUE)?;
        let made = executable.iter().map(|code| new(&program, code, &executable).give());
        kernels.items.set_all(&made.collect::<Vec<_>>());
    }
    kernels.count.set(executable.len() as cl_uint);
    Ok(())
}

pub fn clone(kernel: Handle<Kernel>) -> Result<Handle<Kernel>> {
    let copy = new(&kernel.program, &kernel.code, &kernel.executable);
    lock(&copy.arguments).clone_from(&lock(&kernel.arguments));
    Ok(copy)
}
