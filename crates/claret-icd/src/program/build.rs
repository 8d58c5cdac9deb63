//! Building, compiling and linking. Each is done, and its callback called, before the call returns.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use claret_clc::{Error, Header, Module, Options, Stage, Unit};
use claret_kernel::lock;
use opencl_sys::*;

use super::{Binary, Origin, Program, State};
use crate::abi::{Callback, Handle, In, List, Reply, Text};
use crate::context::Context;
use crate::kernel::Code;
use crate::platform::device;
use crate::status::{Result, require};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Build,
    Compile,
    Link,
}

/// What the compiler made.
enum Product {
    Object(Unit),
    Library(Unit),
    Executable(Unit, Module),
}

impl Product {
    fn linked(unit: Unit) -> std::result::Result<Self, Error> {
        let module = claret_clc::link(std::slice::from_ref(&unit))?;
        Ok(Self::Executable(unit, module))
    }

    fn into_state(self, context: &Context) -> State {
        let (kind, unit, module) = match self {
            Self::Object(unit) => (CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT, unit, None),
            Self::Library(unit) => (CL_PROGRAM_BINARY_TYPE_LIBRARY, unit, None),
            Self::Executable(unit, module) => {
                (CL_PROGRAM_BINARY_TYPE_EXECUTABLE, unit, Some(module))
            }
        };
        let executable = module.map(|Module { kernels, data }| {
            let code = |kernel| Arc::new(Code::new(kernel, data.clone(), context.host));
            kernels.into_iter().map(code).collect()
        });
        let log = unit.log();
        State {
            log,
            binary: Some(Binary { kind, unit }),
            executable,
            ..State::empty(CL_BUILD_SUCCESS)
        }
    }
}

fn failure_code(call: Call, error: &Error) -> cl_int {
    match (call, error) {
        (Call::Build, Error::Options(_)) => CL_INVALID_BUILD_OPTIONS,
        (Call::Compile, Error::Options(_)) => CL_INVALID_COMPILER_OPTIONS,
        (Call::Link, Error::Options(_)) => CL_INVALID_LINKER_OPTIONS,
        (Call::Build, _) => CL_BUILD_PROGRAM_FAILURE,
        (Call::Compile, _) => CL_COMPILE_PROGRAM_FAILURE,
        (Call::Link, _) => CL_LINK_PROGRAM_FAILURE,
    }
}

/// Replaces what `program` has with what `work` makes, or with its log if it fails.
fn remake(
    program: &Handle<Program>,
    call: Call,
    options: Text,
    callback: Option<Callback>,
    work: impl FnOnce(&Options) -> std::result::Result<Product, Error>,
) -> Result {
    let options = options.string().unwrap_or_default();
    {
        let mut state = lock(&program.state);
        let has_kernels = state.executable.as_ref().is_some_and(|it| Arc::strong_count(it) > 1);
        require(!has_kernels && state.status != CL_BUILD_IN_PROGRESS, CL_INVALID_OPERATION)?;
        *state = State::empty(CL_BUILD_IN_PROGRESS);
    }
    let stage = if call == Call::Link { Stage::Link } else { Stage::Compile };
    let make = || Ok(work(&Options::parse(&options, stage)?)?.into_state(&program.context));
    let made = catch_unwind(AssertUnwindSafe(make)).unwrap_or_else(|_| {
        Err(Error::Source("error: claret met a fault of its own; please report it\n".into()))
    });
    let outcome = made.as_ref().map(drop).map_err(|error| failure_code(call, error));
    let failed = |error: Error| State { log: error.to_string(), ..State::empty(CL_BUILD_ERROR) };
    *lock(&program.state) = State { options, ..made.unwrap_or_else(failed) };
    if let Some(callback) = callback {
        callback.about_object(program.address());
    }
    outcome
}

pub fn build(
    program: Handle<Program>,
    devices: List,
    options: Text,
    callback: Option<Callback>,
) -> Result {
    device::check_all(devices)?;
    match &program.origin {
        Origin::Source(source) => remake(&program, Call::Build, options, callback, |options| {
            claret_clc::build(source, options)
                .map(|(unit, module)| Product::Executable(unit, module))
        }),
        Origin::Binary(binary) => remake(&program, Call::Build, options, callback, |_| {
            Product::linked(binary.unit.clone())
        }),
        Origin::Link => Err(CL_INVALID_OPERATION),
    }
}

pub fn compile(
    program: Handle<Program>,
    devices: List,
    options: Text,
    headers: List,
    header_names: In<Text>,
    callback: Option<Callback>,
) -> Result {
    device::check_all(devices)?;
    require((headers.len == 0) == header_names.is_null(), CL_INVALID_VALUE)?;
    let programs: Vec<Handle<Program>> = headers.handles()?;
    let names = header_names.slice(headers.len).unwrap_or_default().iter();
    let names: Vec<String> =
        names.map(|it| it.string().ok_or(CL_INVALID_VALUE)).collect::<Result<_>>()?;
    let mut headers = Vec::new();
    for (name, header) in names.iter().zip(&programs) {
        headers.push(Header { name, source: header.source().ok_or(CL_INVALID_OPERATION)? });
    }
    let source = program.source().ok_or(CL_INVALID_OPERATION)?;
    remake(&program, Call::Compile, options, callback, |options| {
        claret_clc::compile(source, &headers, options).map(Product::Object)
    })
}

pub fn link(
    context: Handle<Context>,
    devices: List,
    options: Text,
    inputs: List,
    callback: Option<Callback>,
) -> Result<Reply> {
    device::check_all(devices)?;
    require(inputs.len > 0, CL_INVALID_VALUE)?;
    let mut units = Vec::new();
    for input in inputs.handles::<Program, Vec<_>>()? {
        let binary = input.binary().filter(|it| it.kind != CL_PROGRAM_BINARY_TYPE_EXECUTABLE);
        units.push(binary.ok_or(CL_INVALID_OPERATION)?.unit);
    }
    let unit = Unit::library(&units);
    let program = Program::new(context, Origin::Link);
    let outcome = remake(&program, Call::Link, options, callback, |options| {
        if options.creates_library { Ok(Product::Library(unit)) } else { Product::linked(unit) }
    });
    match outcome {
        Ok(()) => Ok(program.into()),
        // The caller needs the program, to read its log.
        Err(status @ CL_LINK_PROGRAM_FAILURE) => Ok(Reply { address: program.give(), status }),
        Err(status) => Err(status),
    }
}
