//! Contexts.

use claret_host::Host;
use opencl_sys::*;

use crate::abi::{Address, Callback, Destructors, Handle, In, Info, Kind, List};
use crate::memory::svm::Allocations;
use crate::platform::PLATFORM;
use crate::platform::device::{self, DEVICE};
use crate::status::{Result, require};

pub struct Context {
    pub host: &'static Host,
    pub svm: Allocations,
    pub destructors: Destructors,
    properties: Vec<cl_context_properties>,
    on_error: Option<Callback>,
}

impl Kind for Context {
    const INVALID: cl_int = CL_INVALID_CONTEXT;

    fn destroy(&self, handle: Address) {
        self.destructors.call(handle);
    }
}

impl Context {
    fn new(properties: In<cl_context_properties>, on_error: Option<Callback>) -> Result<Self> {
        let properties = properties.properties(CL_INVALID_PROPERTY)?;
        for &[name, value] in properties.as_chunks().0 {
            match name {
                CL_CONTEXT_PLATFORM => {
                    require(value as Address == PLATFORM.address(), CL_INVALID_PLATFORM)?;
                }
                CL_CONTEXT_INTEROP_USER_SYNC => {
                    require(matches!(value, 0 | 1), CL_INVALID_PROPERTY)?
                }
                _ => return Err(CL_INVALID_PROPERTY),
            }
        }
        let host = device::host()?;
        let destructors = Destructors::default();
        Ok(Self { host, svm: Allocations::default(), destructors, properties, on_error })
    }

    /// Says why the device failed, which a code cannot, and gives the code.
    pub fn report(&self, error: &dyn std::fmt::Display) -> cl_int {
        match self.on_error {
            Some(callback) => callback.about_error(format!("{error}\0").as_ptr(), 0, 0),
            None => eprintln!("claret: {error}"),
        }
        CL_OUT_OF_RESOURCES
    }
}

pub fn create(
    properties: In<cl_context_properties>,
    devices: List,
    on_error: Option<Callback>,
) -> Result<Handle<Context>> {
    require(devices.len > 0, CL_INVALID_VALUE)?;
    device::check_all(devices)?;
    Context::new(properties, on_error).map(Handle::new)
}

pub fn create_from_type(
    properties: In<cl_context_properties>,
    types: cl_device_type,
    on_error: Option<Callback>,
) -> Result<Handle<Context>> {
    let context = Context::new(properties, on_error)?;
    device::check_type(types)?;
    Ok(Handle::new(context))
}

pub fn info(context: Handle<Context>, info: Info) -> Result {
    match info.name {
        CL_CONTEXT_REFERENCE_COUNT => info.value(context.references()),
        CL_CONTEXT_NUM_DEVICES => info.value::<cl_uint>(1),
        CL_CONTEXT_DEVICES => info.value(DEVICE.address()),
        CL_CONTEXT_PROPERTIES => info.array(&context.properties),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn add_destructor(context: Handle<Context>, callback: Callback) -> Result {
    context.destructors.add(callback)
}
