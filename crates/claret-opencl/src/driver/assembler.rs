//! The assembler in NVIDIA's driver, called directly.
//!
//! A context assembles one program of PTX at a time. The library that does it also has the PTX
//! Compiler API, which any number of threads can call, and OpenCL takes the cubins that it gives.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr;

use dlopen2::raw::Library;

const LIBRARY: &str = "libnvidia-ptxjitcompiler.so.1";

/// One program's compiler.
type Compiler = *mut c_void;

#[derive(Debug)]
pub(crate) struct Assembler {
    create: unsafe extern "C" fn(*mut Compiler, usize, *const u8) -> c_int,
    compile: unsafe extern "C" fn(Compiler, c_int, *const *const c_char) -> c_int,
    size: unsafe extern "C" fn(Compiler, *mut usize) -> c_int,
    program: unsafe extern "C" fn(Compiler, *mut u8) -> c_int,
    destroy: unsafe extern "C" fn(*mut Compiler) -> c_int,
    /// The option that names the GPU.
    gpu: CString,
}

impl Assembler {
    /// The assembler for a GPU of this `compute_capability`, if the driver has it.
    pub fn open(compute_capability: u32) -> Option<Self> {
        // The driver uses the library too, so it is never unloaded.
        let library = ManuallyDrop::new(Library::open(LIBRARY).ok()?);
        let suffix = if compute_capability == 90 { "a" } else { "" };
        // SAFETY: the PTX Compiler API gives the functions these signatures.
        unsafe {
            Some(Self {
                create: library.symbol("nvPTXCompilerCreate").ok()?,
                compile: library.symbol("nvPTXCompilerCompile").ok()?,
                size: library.symbol("nvPTXCompilerGetCompiledProgramSize").ok()?,
                program: library.symbol("nvPTXCompilerGetCompiledProgram").ok()?,
                destroy: library.symbol("nvPTXCompilerDestroy").ok()?,
                gpu: CString::new(format!("--gpu-name=sm_{compute_capability}{suffix}")).ok()?,
            })
        }
    }

    /// The cubin of `ptx`, which ends with a NUL, unless that is refused.
    pub fn assemble(&self, ptx: &[u8]) -> Option<Vec<u8>> {
        let succeeds = |status: c_int| (status == 0).then_some(());
        let mut compiler = ptr::null_mut();
        // SAFETY: each pointer is good for as many bytes as its call is told, or has asked for. The
        // compiler is used only between its making and its end.
        unsafe {
            succeeds((self.create)(&mut compiler, ptx.len(), ptx.as_ptr()))?;
            let compile = || {
                succeeds((self.compile)(compiler, 1, &self.gpu.as_ptr()))?;
                let mut size = 0;
                succeeds((self.size)(compiler, &mut size))?;
                let mut cubin = vec![0; size];
                succeeds((self.program)(compiler, cubin.as_mut_ptr()))?;
                Some(cubin)
            };
            let cubin = compile();
            (self.destroy)(&mut compiler);
            cubin
        }
    }
}
