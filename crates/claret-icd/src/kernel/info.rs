//! What a kernel says of itself, and of its parameters.

use claret_clc::{AccessQualifier, AddressSpace};
use claret_kernel::lock;
use opencl_sys::*;

use super::Kernel;
use crate::abi::{Handle, Info};
use crate::platform::device::Device;
use crate::platform::limits;
use crate::status::Result;

pub fn general(kernel: Handle<Kernel>, info: Info) -> Result {
    match info.name {
        CL_KERNEL_FUNCTION_NAME => info.text(&kernel.code.name),
        CL_KERNEL_NUM_ARGS => info.value(kernel.code.parameters.len() as cl_uint),
        CL_KERNEL_REFERENCE_COUNT => info.value(kernel.references()),
        CL_KERNEL_CONTEXT => info.value(kernel.program.context.address()),
        CL_KERNEL_PROGRAM => info.value(kernel.program.address()),
        CL_KERNEL_ATTRIBUTES => info.text(&kernel.code.attributes),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn work_group(kernel: Handle<Kernel>, _: Option<Handle<Device>>, info: Info) -> Result {
    let code = &kernel.code;
    match info.name {
        CL_KERNEL_WORK_GROUP_SIZE => info.value(limits::GROUP_ITEMS),
        CL_KERNEL_COMPILE_WORK_GROUP_SIZE => {
            info.value(code.required_group_size.unwrap_or_default().map(|size| size as usize))
        }
        CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => {
            info.value(kernel.program.context.host.lanes() as usize)
        }
        CL_KERNEL_LOCAL_MEM_SIZE => {
            let of_arguments = lock(&kernel.arguments).local_bytes();
            info.value(code.local_bytes.saturating_add(of_arguments) as cl_ulong)
        }
        CL_KERNEL_PRIVATE_MEM_SIZE => info.value(code.private_bytes as cl_ulong),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn parameter(kernel: Handle<Kernel>, index: cl_uint, info: Info) -> Result {
    let parameter = kernel.parameter(index)?;
    match info.name {
        CL_KERNEL_ARG_NAME => info.text(&parameter.name),
        CL_KERNEL_ARG_TYPE_NAME => info.text(&parameter.type_name),
        CL_KERNEL_ARG_ADDRESS_QUALIFIER => info.value(match parameter.address_space {
            AddressSpace::Private => CL_KERNEL_ARG_ADDRESS_PRIVATE,
            AddressSpace::Global => CL_KERNEL_ARG_ADDRESS_GLOBAL,
            AddressSpace::Constant => CL_KERNEL_ARG_ADDRESS_CONSTANT,
            AddressSpace::Local => CL_KERNEL_ARG_ADDRESS_LOCAL,
        }),
        CL_KERNEL_ARG_ACCESS_QUALIFIER => info.value(match parameter.access {
            Some(AccessQualifier::ReadOnly) => CL_KERNEL_ARG_ACCESS_READ_ONLY,
            Some(AccessQualifier::WriteOnly) => CL_KERNEL_ARG_ACCESS_WRITE_ONLY,
            Some(AccessQualifier::ReadWrite) => CL_KERNEL_ARG_ACCESS_READ_WRITE,
            None => CL_KERNEL_ARG_ACCESS_NONE,
        }),
        CL_KERNEL_ARG_TYPE_QUALIFIER => {
            let qualifiers = parameter.qualifiers;
            let bit = |is_set, bit| if is_set { bit } else { CL_KERNEL_ARG_TYPE_NONE };
            info.value(
                bit(qualifiers.is_const, CL_KERNEL_ARG_TYPE_CONST)
                    | bit(qualifiers.is_volatile, CL_KERNEL_ARG_TYPE_VOLATILE)
                    | bit(qualifiers.is_restrict, CL_KERNEL_ARG_TYPE_RESTRICT),
            )
        }
        _ => Err(CL_INVALID_VALUE),
    }
}
