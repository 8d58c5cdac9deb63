//! Program objects.

mod binary;
pub mod build;

use std::sync::{Arc, Mutex};

use claret_kernel::lock;
use opencl_sys::*;

use self::binary::Binary;
use crate::abi::{Handle, In, Info, Kind, List, Out, Text};
use crate::context::Context;
use crate::kernel::Code;
use crate::platform::device::{self, DEVICE, Device};
use crate::status::{Result, require};

/// The kernels of a program that is built.
pub type Executable = Arc<[Arc<Code>]>;

pub struct Program {
    pub context: Handle<Context>,
    origin: Origin,
    state: Mutex<State>,
}

enum Origin {
    Source(Vec<u8>),
    Binary(Binary),
    Link,
}

/// What the latest build left.
struct State {
    status: cl_build_status,
    options: String,
    log: String,
    binary: Option<Binary>,
    executable: Option<Executable>,
}

impl State {
    fn empty(status: cl_build_status) -> Self {
        Self { status, options: String::new(), log: String::new(), binary: None, executable: None }
    }
}

impl Kind for Program {
    const INVALID: cl_int = CL_INVALID_PROGRAM;
}

impl Program {
    fn new(context: Handle<Context>, origin: Origin) -> Handle<Self> {
        let mut state = State::empty(CL_BUILD_NONE);
        if let Origin::Binary(binary) = &origin {
            state.binary = Some(binary.clone());
        }
        Handle::new(Self { context, origin, state: state.into() })
    }

    pub fn executable(&self) -> Result<Executable> {
        lock(&self.state).executable.clone().ok_or(CL_INVALID_PROGRAM_EXECUTABLE)
    }

    fn source(&self) -> Option<&[u8]> {
        match &self.origin {
            Origin::Source(source) => Some(source),
            Origin::Binary(_) | Origin::Link => None,
        }
    }

    fn binary(&self) -> Option<Binary> {
        lock(&self.state).binary.clone()
    }

    fn binary_bytes(&self) -> Vec<u8> {
        self.binary().map(|binary| binary.to_bytes()).unwrap_or_default()
    }
}

pub fn from_source(
    context: Handle<Context>,
    strings: List<Text>,
    lengths: In<usize>,
) -> Result<Handle<Program>> {
    let mut source = Vec::new();
    for (index, string) in
        strings.items.slice(strings.len).ok_or(CL_INVALID_VALUE)?.iter().enumerate()
    {
        let part = match lengths.at(index) {
            None | Some(0) => string.bytes(),
            Some(length) => string.slice(length),
        };
        let mut part = part.ok_or(CL_INVALID_VALUE)?;
        // Many programs count a string's last zero in its length.
        while let [rest @ .., 0] = part {
            part = rest;
        }
        source.extend_from_slice(part);
    }
    Ok(Program::new(context, Origin::Source(source)))
}

pub fn from_binary(
    context: Handle<Context>,
    devices: List,
    lengths: In<usize>,
    binaries: In<In<u8>>,
    statuses: Out<cl_int>,
) -> Result<Handle<Program>> {
    require(devices.len > 0, CL_INVALID_VALUE)?;
    device::check_all(devices)?;
    let read = |index| {
        let length = lengths.at(index).filter(|&length| length > 0).ok_or(CL_INVALID_VALUE)?;
        let bytes = binaries.at(index).ok_or(CL_INVALID_VALUE)?;
        Binary::from_bytes(bytes.slice(length).ok_or(CL_INVALID_VALUE)?).ok_or(CL_INVALID_BINARY)
    };
    let all: Vec<Result<Binary>> = (0..devices.len).map(read).collect();
    let status = |binary: &Result<Binary>| binary.as_ref().err().copied().unwrap_or(CL_SUCCESS);
    statuses.set_all(&all.iter().map(status).collect::<Vec<_>>());
    let mut all = all.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(Program::new(context, Origin::Binary(all.swap_remove(0))))
}

pub fn info(program: Handle<Program>, info: Info) -> Result {
    match info.name {
        CL_PROGRAM_REFERENCE_COUNT => info.value(program.references()),
        CL_PROGRAM_CONTEXT => info.value(program.context.address()),
        CL_PROGRAM_NUM_DEVICES => info.value::<cl_uint>(1),
        CL_PROGRAM_DEVICES => info.value(DEVICE.address()),
        CL_PROGRAM_SOURCE => info.text(program.source().unwrap_or_default()),
        CL_PROGRAM_IL => info.array::<u8>(&[]),
        CL_PROGRAM_BINARY_SIZES => info.value(program.binary_bytes().len()),
        CL_PROGRAM_BINARIES => info.indirect(&program.binary_bytes()),
        CL_PROGRAM_NUM_KERNELS => info.value(program.executable()?.len()),
        CL_PROGRAM_KERNEL_NAMES => {
            let executable = program.executable()?;
            info.text(executable.iter().map(|code| &*code.name).collect::<Vec<_>>().join(";"))
        }
        CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT => {
            info.flag(false)
        }
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn build_info(program: Handle<Program>, _: Handle<Device>, info: Info) -> Result {
    let state = lock(&program.state);
    match info.name {
        CL_PROGRAM_BUILD_STATUS => info.value(state.status),
        CL_PROGRAM_BUILD_OPTIONS => info.text(&state.options),
        CL_PROGRAM_BUILD_LOG => info.text(&state.log),
        CL_PROGRAM_BINARY_TYPE => {
            info.value(state.binary.as_ref().map_or(CL_PROGRAM_BINARY_TYPE_NONE, |it| it.kind))
        }
        CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => info.value::<usize>(0),
        _ => Err(CL_INVALID_VALUE),
    }
}
