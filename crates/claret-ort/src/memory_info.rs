//! `OrtMemoryInfo`: which device some memory is on.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::LazyLock;

use ort_sys::OrtMemoryInfoDeviceType::{OrtMemoryInfoDeviceType_CPU, OrtMemoryInfoDeviceType_GPU};
use ort_sys::{OrtAllocatorType, OrtDeviceMemoryType, OrtMemType, OrtMemoryInfo};

use crate::abi::{Code, Handle, Object, Out, Unused};
use crate::status::{Result, unsupported};

const CPU: Code = OrtMemoryInfoDeviceType_CPU as Code;
const DEFAULT_MEMORY: Code = OrtMemType::OrtMemTypeDefault as Code;

#[derive(PartialEq)]
pub struct MemoryInfo {
    name: CString,
    allocator_type: Code,
    id: c_int,
    memory_type: Code,
    device_type: Code,
    vendor: u32,
}

impl Object for MemoryInfo {
    type Raw = OrtMemoryInfo;
}

impl MemoryInfo {
    fn new(name: &CStr, allocator_type: Code, id: c_int, memory_type: Code) -> Self {
        let is_on_host = name == c"Cpu" || name.to_bytes().ends_with(b"Pinned");
        let device_type = if is_on_host { CPU } else { OrtMemoryInfoDeviceType_GPU as Code };
        Self { name: name.into(), allocator_type, id, memory_type, device_type, vendor: 0 }
    }

    /// That of all the memory which the library gives pointers to.
    pub fn host() -> *const OrtMemoryInfo {
        static HOST: LazyLock<Handle<MemoryInfo>> = LazyLock::new(|| {
            let allocator_type = OrtAllocatorType::OrtDeviceAllocator as Code;
            Handle::new(MemoryInfo::new(c"Cpu", allocator_type, 0, DEFAULT_MEMORY))
        });
        HOST.lend()
    }

    pub fn is_on_host(&self) -> bool {
        self.device_type == CPU || self.memory_type != DEFAULT_MEMORY
    }

    pub fn check_is_on_host(&self) -> Result {
        if self.is_on_host() {
            return Ok(());
        }
        Err(unsupported(format!(
            "claret has no access to {:?} memory; use \"Cpu\" memory, which serves every device",
            self.name
        )))
    }
}

type Created = Out<*mut OrtMemoryInfo>;

pub fn CreateMemoryInfo(
    name: &CStr,
    allocator_type: Code,
    id: c_int,
    memory_type: Code,
    out: Created,
) -> Result {
    out.give(MemoryInfo::new(name, allocator_type, id, memory_type))
}

#[expect(clippy::too_many_arguments, reason = "they are ONNX Runtime's")]
pub fn CreateMemoryInfo_V2(
    name: &CStr,
    device_type: Code,
    vendor: u32,
    id: c_int,
    device_memory_type: Code,
    _alignment: Unused,
    allocator_type: Code,
    out: Created,
) -> Result {
    let is_shared = device_memory_type != OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT as Code;
    let memory_type = if is_shared { OrtMemType::OrtMemTypeCPU as Code } else { DEFAULT_MEMORY };
    out.give(MemoryInfo { name: name.into(), allocator_type, id, memory_type, device_type, vendor })
}

pub fn CreateCpuMemoryInfo(allocator_type: Code, memory_type: Code, out: Created) -> Result {
    out.give(MemoryInfo::new(c"Cpu", allocator_type, 0, memory_type))
}

pub fn CompareMemoryInfo(a: &MemoryInfo, b: &MemoryInfo, out: Out<c_int>) -> Result {
    out.set(if a == b { 0 } else { -1 })
}

pub fn MemoryInfoGetName(info: &MemoryInfo, out: Out<*const c_char>) -> Result {
    out.set(info.name.as_ptr())
}

pub fn MemoryInfoGetId(info: &MemoryInfo, out: Out<c_int>) -> Result {
    out.set(info.id)
}

pub fn MemoryInfoGetMemType(info: &MemoryInfo, out: Out<Code>) -> Result {
    out.set(info.memory_type)
}

pub fn MemoryInfoGetType(info: &MemoryInfo, out: Out<Code>) -> Result {
    out.set(info.allocator_type)
}

pub fn MemoryInfoGetDeviceType(info: &MemoryInfo, out: Out<Code>) -> Result {
    out.set(info.device_type)
}

pub fn MemoryInfoGetDeviceMemType(info: &MemoryInfo) -> Result<OrtDeviceMemoryType> {
    Ok(match info.device_type != CPU && info.is_on_host() {
        true => OrtDeviceMemoryType::OrtDeviceMemoryType_HOST_ACCESSIBLE,
        false => OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT,
    })
}

pub fn MemoryInfoGetVendorId(info: &MemoryInfo) -> Result<u32> {
    Ok(info.vendor)
}
