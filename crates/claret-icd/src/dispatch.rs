//! The table through which the loader makes each call.

use std::sync::LazyLock;

use opencl_sys::cl_icd::{_cl_icd_dispatch, clGetKernelSuggestedLocalWorkSize_t};
use opencl_sys::{CL_INVALID_MEM_OBJECT, CL_INVALID_OPERATION, CL_INVALID_VALUE};

use crate::abi::{Handle, Kind, Signature, refusal, release, retain, slot};
use crate::commands::{Read, Write, buffer, image, launch, mapping, order, svm};
use crate::context::{self, Context};
use crate::event::{self, Event};
use crate::kernel::{self, Kernel};
use crate::memory::{self, Memory};
use crate::platform::device::{self, Device};
use crate::platform::{self, Platform};
use crate::program::{self, Program};
use crate::queue::{self, Queue};
use crate::sampler::{self, Sampler};
use crate::status::Result;

/// For a call that has nothing to do here.
fn only_check<T: Kind>(_: Handle<T>) -> Result {
    Ok(())
}

/// For a call of an optional feature that the device lacks.
fn absent<C: Signature>() -> Option<C> {
    refusal::<CL_INVALID_OPERATION, C>()
}

pub static TABLE: LazyLock<_cl_icd_dispatch> = LazyLock::new(|| _cl_icd_dispatch {
    clGetPlatformIDs: slot(platform::list),
    clGetPlatformInfo: slot(platform::info),
    clGetExtensionFunctionAddress: slot(platform::function_address),
    clGetExtensionFunctionAddressForPlatform: slot(|_: Handle<Platform>, name| {
        platform::function_address(name)
    }),
    clUnloadCompiler: slot(|| Ok(())),
    clUnloadPlatformCompiler: slot(only_check::<Platform>),
    clGetDeviceIDs: slot(device::list),
    clGetDeviceInfo: slot(device::info),
    clRetainDevice: slot(only_check::<Device>),
    clReleaseDevice: slot(only_check::<Device>),
    clRetainDeviceEXT: slot(only_check::<Device>),
    clReleaseDeviceEXT: slot(only_check::<Device>),
    clGetHostTimer: slot(device::read_timers::<1>),
    clGetDeviceAndHostTimer: slot(device::read_timers::<2>),

    clCreateContext: slot(context::create),
    clCreateContextFromType: slot(context::create_from_type),
    clRetainContext: slot(retain::<Context>),
    clReleaseContext: slot(release::<Context>),
    clGetContextInfo: slot(context::info),
    clSetContextDestructorCallback: slot(context::add_destructor),

    clCreateCommandQueue: slot(queue::create),
    clCreateCommandQueueWithProperties: slot(queue::create_with_properties),
    clRetainCommandQueue: slot(retain::<Queue>),
    clReleaseCommandQueue: slot(release::<Queue>),
    clGetCommandQueueInfo: slot(queue::info),
    clFlush: slot(only_check::<Queue>),
    clFinish: slot(queue::finish),

    clCreateBuffer: slot(memory::buffer::create),
    clCreateBufferWithProperties: slot(memory::buffer::create_with_properties),
    clCreateSubBuffer: slot(memory::buffer::create_within),
    clCreateImage: slot(memory::image::create),
    clCreateImageWithProperties: slot(memory::image::create_with_properties),
    clCreateImage2D: slot(memory::image::create_plain::<2, 1>),
    clCreateImage3D: slot(memory::image::create_plain::<3, 2>),
    clGetSupportedImageFormats: slot(memory::image::list_formats),
    clGetImageInfo: slot(memory::image::info),
    clRetainMemObject: slot(retain::<Memory>),
    clReleaseMemObject: slot(release::<Memory>),
    clGetMemObjectInfo: slot(memory::info),
    clSetMemObjectDestructorCallback: slot(memory::add_destructor),
    clSVMAlloc: slot(memory::svm::allocate),
    clSVMFree: slot(memory::svm::free),

    clCreateSampler: slot(sampler::create),
    clCreateSamplerWithProperties: slot(sampler::create_with_properties),
    clRetainSampler: slot(retain::<Sampler>),
    clReleaseSampler: slot(release::<Sampler>),
    clGetSamplerInfo: slot(sampler::info),

    clCreateProgramWithSource: slot(program::from_source),
    clCreateProgramWithBinary: slot(program::from_binary),
    clRetainProgram: slot(retain::<Program>),
    clReleaseProgram: slot(release::<Program>),
    clBuildProgram: slot(program::build::build),
    clCompileProgram: slot(program::build::compile),
    clLinkProgram: slot(program::build::link),
    clGetProgramInfo: slot(program::info),
    clGetProgramBuildInfo: slot(program::build_info),

    clCreateKernel: slot(kernel::create),
    clCreateKernelsInProgram: slot(kernel::create_all),
    clCloneKernel: slot(kernel::clone),
    clRetainKernel: slot(retain::<Kernel>),
    clReleaseKernel: slot(release::<Kernel>),
    clSetKernelArg: slot(kernel::set_argument),
    clSetKernelArgSVMPointer: slot(kernel::set_svm_argument),
    clSetKernelExecInfo: slot(kernel::set_execution_info),
    clGetKernelInfo: slot(kernel::info::general),
    clGetKernelWorkGroupInfo: slot(kernel::info::work_group),
    clGetKernelArgInfo: slot(kernel::info::parameter),

    clCreateUserEvent: slot(event::create_user),
    clSetUserEventStatus: slot(event::set_user_status),
    clSetEventCallback: slot(event::add_callback),
    clWaitForEvents: slot(event::wait_for_all),
    clRetainEvent: slot(retain::<Event>),
    clReleaseEvent: slot(release::<Event>),
    clGetEventInfo: slot(event::info),
    clGetEventProfilingInfo: slot(event::profiling_info),

    clEnqueueReadBuffer: slot(buffer::transfer::<Read>),
    clEnqueueWriteBuffer: slot(buffer::transfer::<Write>),
    clEnqueueReadBufferRect: slot(buffer::transfer_rectangle::<Read>),
    clEnqueueWriteBufferRect: slot(buffer::transfer_rectangle::<Write>),
    clEnqueueCopyBuffer: slot(buffer::copy),
    clEnqueueCopyBufferRect: slot(buffer::copy_rectangle),
    clEnqueueFillBuffer: slot(buffer::fill),
    clEnqueueReadImage: slot(image::transfer::<Read>),
    clEnqueueWriteImage: slot(image::transfer::<Write>),
    clEnqueueCopyImage: slot(image::copy),
    clEnqueueCopyImageToBuffer: slot(image::copy_to_buffer),
    clEnqueueCopyBufferToImage: slot(image::copy_from_buffer),
    clEnqueueFillImage: slot(image::fill),
    clEnqueueMapBuffer: slot(mapping::map_buffer),
    clEnqueueMapImage: slot(mapping::map_image),
    clEnqueueUnmapMemObject: slot(mapping::unmap),
    clEnqueueMigrateMemObjects: slot(mapping::migrate),
    clEnqueueNDRangeKernel: slot(launch::over_range),
    clEnqueueTask: slot(launch::task),
    clEnqueueMarkerWithWaitList: slot(order::marker),
    clEnqueueBarrierWithWaitList: slot(order::barrier),
    clEnqueueMarker: slot(order::marker_after_all),
    clEnqueueBarrier: slot(order::barrier_after_all),
    clEnqueueWaitForEvents: slot(order::barrier_after),
    clEnqueueSVMFree: slot(svm::free),
    clEnqueueSVMMemcpy: slot(svm::copy),
    clEnqueueSVMMemFill: slot(svm::fill),
    clEnqueueSVMMap: slot(svm::map),
    clEnqueueSVMUnmap: slot(svm::unmap),
    clEnqueueSVMMigrateMem: slot(svm::migrate),

    // No way to partition the device is supported, and no name is that of a built-in kernel.
    clCreateSubDevices: refusal::<CL_INVALID_VALUE, _>(),
    clCreateSubDevicesEXT: refusal::<CL_INVALID_VALUE, _>(),
    clCreateProgramWithBuiltInKernels: refusal::<CL_INVALID_VALUE, _>(),
    // No object is a pipe.
    clGetPipeInfo: refusal::<CL_INVALID_MEM_OBJECT, _>(),

    clSetCommandQueueProperty: absent(),
    clEnqueueNativeKernel: absent(),
    clCreatePipe: absent(),
    clGetKernelSubGroupInfoKHR: absent(),
    clCreateProgramWithIL: absent(),
    clGetKernelSubGroupInfo: absent(),
    clSetDefaultDeviceCommandQueue: absent(),
    clSetProgramReleaseCallback: absent(),
    clSetProgramSpecializationConstant: absent(),

    // Sharing with graphics interfaces.
    clCreateFromGLBuffer: absent(),
    clCreateFromGLTexture2D: absent(),
    clCreateFromGLTexture3D: absent(),
    clCreateFromGLRenderbuffer: absent(),
    clGetGLObjectInfo: absent(),
    clGetGLTextureInfo: absent(),
    clEnqueueAcquireGLObjects: absent(),
    clEnqueueReleaseGLObjects: absent(),
    clGetGLContextInfoKHR: absent(),
    clGetDeviceIDsFromD3D10KHR: absent(),
    clCreateFromD3D10BufferKHR: absent(),
    clCreateFromD3D10Texture2DKHR: absent(),
    clCreateFromD3D10Texture3DKHR: absent(),
    clEnqueueAcquireD3D10ObjectsKHR: absent(),
    clEnqueueReleaseD3D10ObjectsKHR: absent(),
    clCreateEventFromGLsyncKHR: absent(),
    clCreateFromGLTexture: absent(),
    clGetDeviceIDsFromD3D11KHR: absent(),
    clCreateFromD3D11BufferKHR: absent(),
    clCreateFromD3D11Texture2DKHR: absent(),
    clCreateFromD3D11Texture3DKHR: absent(),
    clCreateFromDX9MediaSurfaceKHR: absent(),
    clEnqueueAcquireD3D11ObjectsKHR: absent(),
    clEnqueueReleaseD3D11ObjectsKHR: absent(),
    clGetDeviceIDsFromDX9MediaAdapterKHR: absent(),
    clEnqueueAcquireDX9MediaSurfacesKHR: absent(),
    clEnqueueReleaseDX9MediaSurfacesKHR: absent(),
    clCreateFromEGLImageKHR: absent(),
    clEnqueueAcquireEGLObjectsKHR: absent(),
    clEnqueueReleaseEGLObjectsKHR: absent(),
    clCreateEventFromEGLSyncKHR: absent(),

    // OpenCL 3.1 adds this, and the bindings give it no type.
    clGetKernelSuggestedLocalWorkSize: {
        let function: clGetKernelSuggestedLocalWorkSize_t = absent();
        function.map_or(0, |it| it as usize as isize)
    },
});
