//! ONNX Runtime's C interface, on claret. `docs/guide/c.md` says how to use the library.
//!
//! A program finds every function through one table, which `table.rs` fills. The functions have
//! ONNX Runtime's names, and are plain Rust: `abi/` checks their arguments, catches their panics
//! and turns their errors into statuses.

// The library is a boundary with C, and its functions keep the names that they have there.
#![allow(unsafe_code, non_snake_case)]

mod abi;
mod allocator;
mod environment;
mod memory_info;
mod options;
mod providers;
mod session;
mod status;
mod table;
mod types;
mod value;
mod weights;

use std::ffi::{c_char, c_int};
use std::sync::Once;

use ort_sys::{OrtApi, OrtApiBase, OrtSessionOptions, OrtStatusPtr};

/// The one function through which a program finds the rest.
#[unsafe(no_mangle)]
pub extern "system" fn OrtGetApiBase() -> *const OrtApiBase {
    static BASE: OrtApiBase = OrtApiBase { GetApi, GetVersionString };
    // The hook is that of the library's own copy of Rust's runtime, and not the program's.
    static HOOK: Once = Once::new();
    HOOK.call_once(claret::panics::hide_messages);
    &BASE
}

/// The table only ever grows, so one serves every version.
extern "system" fn GetApi(_version: u32) -> *const OrtApi {
    table::api()
}

/// The release of ONNX Runtime whose table this is. Programs compare it with the least they need.
extern "system" fn GetVersionString() -> *const c_char {
    c"1.31.0".as_ptr()
}

type AppendProvider = unsafe extern "system" fn(*mut OrtSessionOptions, c_int) -> OrtStatusPtr;

/// Asks for the built-in CPU device. ONNX Runtime exports this beside its table.
///
/// # Safety
/// `options` must be null, or live and not in use elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn OrtSessionOptionsAppendExecutionProvider_CPU(
    options: *mut OrtSessionOptions,
    uses_arena: c_int,
) -> OrtStatusPtr {
    let append: AppendProvider =
        abi::slot(|| "OrtSessionOptionsAppendExecutionProvider_CPU", providers::AppendCpuProvider);
    // SAFETY: the caller promises this.
    unsafe { append(options, uses_arena) }
}

/// Asks for the best GPU. ONNX Runtime's builds for CUDA export this beside their table.
///
/// # Safety
/// `options` must be null, or live and not in use elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn OrtSessionOptionsAppendExecutionProvider_CUDA(
    options: *mut OrtSessionOptions,
    device_id: c_int,
) -> OrtStatusPtr {
    let append: AppendProvider =
        abi::slot(|| "OrtSessionOptionsAppendExecutionProvider_CUDA", providers::AppendGpuProvider);
    // SAFETY: the caller promises this.
    unsafe { append(options, device_id) }
}
