//! What the device says of itself.

use opencl_sys::*;

use super::device::{Device, host};
use super::{NAME, PLATFORM, PROFILE, VERSION, all_at, limits, named_version, version};
use crate::abi::{Address, Handle, Info};
use crate::queue;
use crate::status::Result;

const FLOATS: cl_device_fp_config =
    CL_FP_DENORM | CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST | CL_FP_FMA;
const DIRECTED_ROUNDING: cl_device_fp_config = CL_FP_ROUND_TO_ZERO | CL_FP_ROUND_TO_INF;

/// Typical of the processors that claret runs on. Programs use them only as hints.
const CACHE_LINE_BYTES: cl_uint = 64;
const CACHE_BYTES: cl_ulong = 1 << 20;

/// Nothing is buffered, so this is only what a program may count on.
const PRINTF_BYTES: usize = 16 << 20;

fn extensions() -> Vec<&'static str> {
    [super::EXTENSIONS, claret_clc::EXTENSIONS, &["cl_khr_image2d_from_buffer"]].concat()
}

fn has_feature(name: &str) -> bool {
    claret_clc::FEATURES.contains(&name)
}

fn atomic_capabilities() -> cl_device_atomic_capabilities {
    let optional = [
        ("__opencl_c_atomic_order_acq_rel", CL_DEVICE_ATOMIC_ORDER_ACQ_REL),
        ("__opencl_c_atomic_order_seq_cst", CL_DEVICE_ATOMIC_ORDER_SEQ_CST),
        ("__opencl_c_atomic_scope_device", CL_DEVICE_ATOMIC_SCOPE_DEVICE),
    ];
    let required = CL_DEVICE_ATOMIC_ORDER_RELAXED | CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP;
    optional.iter().filter(|it| has_feature(it.0)).fold(required, |all, it| all | it.1)
}

/// How many values of this size one register holds.
fn native_width(bytes: u32) -> Result<cl_uint> {
    Ok((host()?.lanes() * 4 / bytes).clamp(1, 16))
}

pub fn info(_: Handle<Device>, info: Info) -> Result {
    match info.name {
        CL_DEVICE_TYPE => info.value(CL_DEVICE_TYPE_CPU),
        CL_DEVICE_NAME => info.text(format!("{NAME} {}", host()?.target().name)),
        CL_DEVICE_VENDOR => info.text(NAME),
        CL_DEVICE_PLATFORM => info.value(PLATFORM.address()),
        CL_DEVICE_PROFILE => info.text(PROFILE),
        CL_DEVICE_VERSION => info.text(VERSION),
        CL_DEVICE_NUMERIC_VERSION => info.value(version(3, 0)),
        CL_DRIVER_VERSION => info.text(env!("CARGO_PKG_VERSION")),
        // It has not been through Khronos's conformance process.
        CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED => info.text("v0000-01-01-00"),
        CL_DEVICE_EXTENSIONS => info.text(extensions().join(" ")),
        CL_DEVICE_EXTENSIONS_WITH_VERSION => info.array(&all_at(version(1, 0), &extensions())),
        CL_DEVICE_OPENCL_C_VERSION => info.text("OpenCL C 1.2 claret"),
        CL_DEVICE_OPENCL_C_FEATURES => info.array(&all_at(version(3, 0), claret_clc::FEATURES)),
        CL_DEVICE_OPENCL_C_ALL_VERSIONS => {
            let versions = [version(1, 0), version(1, 1), version(1, 2), version(3, 0)];
            info.array(&versions.map(|version| named_version("OpenCL C", version)))
        }
        CL_DEVICE_AVAILABLE
        | CL_DEVICE_COMPILER_AVAILABLE
        | CL_DEVICE_LINKER_AVAILABLE
        | CL_DEVICE_IMAGE_SUPPORT
        | CL_DEVICE_HOST_UNIFIED_MEMORY
        | CL_DEVICE_PREFERRED_INTEROP_USER_SYNC => info.flag(true),
        CL_DEVICE_ENDIAN_LITTLE => info.flag(cfg!(target_endian = "little")),
        CL_DEVICE_REFERENCE_COUNT => info.value::<cl_uint>(1),
        // These are not known.
        CL_DEVICE_VENDOR_ID | CL_DEVICE_MAX_CLOCK_FREQUENCY => info.value::<cl_uint>(0),

        CL_DEVICE_EXECUTION_CAPABILITIES => info.value(CL_EXEC_KERNEL),
        CL_DEVICE_QUEUE_ON_HOST_PROPERTIES => info.value(queue::SUPPORTED),
        CL_DEVICE_PROFILING_TIMER_RESOLUTION => info.value::<usize>(1),
        CL_DEVICE_MAX_COMPUTE_UNITS => info.value::<cl_uint>(host()?.target().compute_units),
        CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS => info.value::<cl_uint>(3),
        CL_DEVICE_MAX_WORK_ITEM_SIZES => info.value([limits::GROUP_ITEMS; 3]),
        CL_DEVICE_MAX_WORK_GROUP_SIZE => info.value(limits::GROUP_ITEMS),
        CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE => info.value(host()?.lanes() as usize),
        CL_DEVICE_MAX_PARAMETER_SIZE => info.value(limits::ARGUMENT_BYTES),
        CL_DEVICE_PRINTF_BUFFER_SIZE => info.value(PRINTF_BYTES),

        // The compiler vectorises across work-items, so a kernel needs no vectors of its own.
        CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR..=CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE
        | CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF => info.value::<cl_uint>(1),
        CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_SHORT
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_INT
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF
        | CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT => info.value(native_width(4)?),
        CL_DEVICE_NATIVE_VECTOR_WIDTH_LONG | CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE => {
            info.value(native_width(8)?)
        }
        CL_DEVICE_HALF_FP_CONFIG => info.value(FLOATS),
        CL_DEVICE_SINGLE_FP_CONFIG => {
            info.value(FLOATS | DIRECTED_ROUNDING | CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)
        }
        CL_DEVICE_DOUBLE_FP_CONFIG => info.value(FLOATS | DIRECTED_ROUNDING),
        CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES => info.value(atomic_capabilities()),
        CL_DEVICE_ATOMIC_FENCE_CAPABILITIES => {
            info.value(atomic_capabilities() | CL_DEVICE_ATOMIC_ORDER_ACQ_REL)
        }

        CL_DEVICE_ADDRESS_BITS => info.value::<cl_uint>(64),
        CL_DEVICE_GLOBAL_MEM_SIZE => info.value::<cl_ulong>(host()?.target().global_memory),
        CL_DEVICE_MAX_MEM_ALLOC_SIZE | CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE => {
            info.value(limits::allocation_bytes(host()?))
        }
        CL_DEVICE_MEM_BASE_ADDR_ALIGN => info.value(8 * limits::ALIGNMENT as cl_uint),
        CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE => info.value(limits::ALIGNMENT as cl_uint),
        CL_DEVICE_GLOBAL_MEM_CACHE_TYPE => info.value(CL_READ_WRITE_CACHE),
        CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE => info.value(CACHE_LINE_BYTES),
        CL_DEVICE_GLOBAL_MEM_CACHE_SIZE => info.value(CACHE_BYTES),
        CL_DEVICE_LOCAL_MEM_TYPE => info.value(CL_GLOBAL),
        CL_DEVICE_LOCAL_MEM_SIZE => info.value(limits::LOCAL_BYTES as cl_ulong),
        CL_DEVICE_SVM_CAPABILITIES => {
            info.value(CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | CL_DEVICE_SVM_FINE_GRAIN_BUFFER)
        }
        // Zero stands for the type's own alignment.
        CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT
        | CL_DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT
        | CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT => info.value::<cl_uint>(0),

        CL_DEVICE_MAX_CONSTANT_ARGS
        | CL_DEVICE_MAX_SAMPLERS
        | CL_DEVICE_MAX_READ_IMAGE_ARGS
        | CL_DEVICE_MAX_WRITE_IMAGE_ARGS => info.value(limits::ARGUMENTS),
        CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS => {
            info.value(limits::ARGUMENTS * u32::from(has_feature("__opencl_c_read_write_images")))
        }
        CL_DEVICE_IMAGE2D_MAX_WIDTH | CL_DEVICE_IMAGE2D_MAX_HEIGHT => {
            info.value(limits::IMAGE_2D_SIDE)
        }
        CL_DEVICE_IMAGE3D_MAX_WIDTH
        | CL_DEVICE_IMAGE3D_MAX_HEIGHT
        | CL_DEVICE_IMAGE3D_MAX_DEPTH => info.value(limits::IMAGE_3D_SIDE),
        CL_DEVICE_IMAGE_MAX_BUFFER_SIZE => info.value(limits::IMAGE_BUFFER_PIXELS),
        CL_DEVICE_IMAGE_MAX_ARRAY_SIZE => info.value(limits::IMAGE_LAYERS),
        CL_DEVICE_IMAGE_PITCH_ALIGNMENT | CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT => {
            info.value::<cl_uint>(1)
        }
        _ => about_absent_features(info),
    }
}

fn about_absent_features(info: Info) -> Result {
    match info.name {
        CL_DEVICE_ERROR_CORRECTION_SUPPORT
        | CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT
        | CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT
        | CL_DEVICE_PIPE_SUPPORT
        | CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS
        | CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT => info.flag(false),
        CL_DEVICE_MAX_NUM_SUB_GROUPS
        | CL_DEVICE_MAX_ON_DEVICE_EVENTS
        | CL_DEVICE_MAX_ON_DEVICE_QUEUES
        | CL_DEVICE_MAX_PIPE_ARGS
        | CL_DEVICE_PARTITION_MAX_SUB_DEVICES
        | CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS
        | CL_DEVICE_PIPE_MAX_PACKET_SIZE
        | CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE
        | CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE => info.value::<cl_uint>(0),
        CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES
        | CL_DEVICE_PARTITION_AFFINITY_DOMAIN
        | CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES => info.value::<cl_bitfield>(0),
        CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE | CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE => {
            info.value::<usize>(0)
        }
        CL_DEVICE_PARENT_DEVICE | CL_DEVICE_PARTITION_PROPERTIES => info.value::<Address>(0),
        CL_DEVICE_BUILT_IN_KERNELS | CL_DEVICE_IL_VERSION => info.text(""),
        CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION
        | CL_DEVICE_ILS_WITH_VERSION
        | CL_DEVICE_PARTITION_TYPE => info.array::<u8>(&[]),
        _ => Err(CL_INVALID_VALUE),
    }
}
