//! Compiles a legal kernel to a native function that runs one work-group.

mod access;
mod address;
mod arithmetic;
mod barrier;
mod cast;
mod collectives;
mod emit;
mod images;
mod lanes;
mod layout;
mod link;
mod regions;
mod schedule;

use std::sync::Mutex;

use claret_cache::Cache;
use claret_kernel::ir::{Op, Stmt, walk};
use claret_kernel::{Kernel, fingerprint, lock};
use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, ModuleReloc, default_libcall_names};
use serde::{Deserialize, Serialize};

use crate::emulate::Copies;
use crate::memory::ALIGNMENT;
use crate::x86::MachineCode;
use crate::{Error, Microkernel};
pub(crate) use emit::signature;
use lanes::{Width, is_packed};
use layout::Layout;
use link::{Links, Symbol};

/// Takes the argument words, the scratch memory, the pending copies, and the group's position.
/// On x86-64 it is a System V function even on Windows, so that [`crate::x86`] has one frame.
#[cfg(target_arch = "x86_64")]
type Entry = unsafe extern "sysv64" fn(*const u64, *mut u8, &mut Copies, u64, u64, u64);
#[cfg(not(target_arch = "x86_64"))]
type Entry = unsafe extern "C" fn(*const u64, *mut u8, &mut Copies, u64, u64, u64);

pub(crate) type Failure = Box<dyn std::error::Error>;

/// A compiled kernel as plain data, which is what the cache keeps.
#[derive(Serialize, Deserialize)]
struct Object {
    code: MachineCode,
    scratch_bytes: usize,
    register_lanes: u32,
    /// What its last argument words are the addresses of.
    symbols: Vec<Symbol>,
}

pub(crate) struct Code {
    pub(crate) scratch_bytes: usize,
    /// Whether a work-group has several work-items.
    pub(crate) emulated: bool,
    pub(crate) register_lanes: u32,
    pub(crate) entry: Entry,
    pub(crate) links: Links,
    _installed: Installed,
}

/// A function in executable memory. It frees that, which dropping its module does not.
pub(crate) struct Installed {
    module: Mutex<Option<JITModule>>,
    address: usize,
}

impl Installed {
    pub(crate) fn address(&self) -> *const u8 {
        std::ptr::with_exposed_provenance(self.address)
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        if let Some(module) = lock(&self.module).take() {
            // SAFETY: pointers to the code are kept only beside this.
            unsafe { module.free_memory() };
        }
    }
}

#[derive(Clone)]
pub(crate) struct Compiler {
    optimising: OwnedTargetIsa,
    /// Generates code in the order given, which `schedule` has chosen by then.
    pub(crate) faithful: OwnedTargetIsa,
    microkernel: Microkernel,
    /// A digest of all that its code depends on, but for the kernel and claret's own sources.
    identity: u128,
}

impl Compiler {
    pub(crate) fn new(microkernel: Microkernel) -> Result<Self, Error> {
        let isa = |level| native_isa(level).map_err(|error| Error::Processor(error.to_string()));
        let faithful = isa("none")?;
        let features: Vec<_> = faithful.isa_flags().iter().map(ToString::to_string).collect();
        let routines =
            (microkernel.name(), microkernel.multiplies_pairs(), microkernel.has_tile_unit());
        let processor = (faithful.triple().to_string(), features, routines);
        let identity = fingerprint(&(cranelift_codegen::VERSION, processor));
        Ok(Self { optimising: isa("speed")?, faithful, microkernel, identity })
    }

    /// Compiles a legal `kernel`, and keeps its code in `cache` under `key`.
    pub(crate) fn compile(&self, kernel: &Kernel, cache: &Cache, key: u128) -> Result<Code, Error> {
        let object = self.generate(kernel).map_err(|error| failed(kernel, &error))?;
        if object.code.library_calls.is_empty() {
            cache.store(&(self.identity, key), &object);
        }
        self.link(&object, kernel).map_err(|error| failed(kernel, &error))
    }

    /// The code of `kernel`, if `cache` has it under `key`.
    pub(crate) fn recall(&self, kernel: &Kernel, cache: &Cache, key: u128) -> Option<Code> {
        self.link(&cache.load(&(self.identity, key))?, kernel).ok()
    }

    /// The calling convention of an [`Entry`].
    pub(crate) fn entry_convention(&self) -> CallConv {
        if cfg!(target_arch = "x86_64") { CallConv::SystemV } else { self.c_convention() }
    }

    /// That of the `extern "C"` functions which kernels call.
    pub(crate) fn c_convention(&self) -> CallConv {
        self.faithful.default_call_conv()
    }

    /// What work-items are vectorised for.
    pub(crate) fn gang_isa(&self) -> claret_spmd::Isa {
        match self.microkernel.shape().lanes {
            16 => claret_spmd::Isa::Avx512,
            8 => claret_spmd::Isa::Avx2,
            _ => claret_spmd::Isa::Scalar,
        }
    }

    /// Has Cranelift generate a function's code.
    pub(crate) fn assemble(&self, context: &mut Context) -> Result<MachineCode, Failure> {
        context.verify(&*self.faithful)?;
        context.compile(&*self.faithful, &mut ControlPlane::default()).map_err(|it| it.inner)?;
        let buffer = &context.compiled_code().expect("it was just compiled").buffer;
        // A function is alone in its module.
        let in_module = |it| ModuleReloc::from_mach_reloc(it, &context.func, FuncId::from_u32(0));
        let library_calls = buffer.relocs().iter().map(in_module).collect();
        Ok(MachineCode { bytes: buffer.data().into(), entry: 0, library_calls })
    }

    /// Puts `code` in executable memory.
    pub(crate) fn install(&self, code: &MachineCode) -> Result<Installed, Failure> {
        let builder = JITBuilder::with_isa(self.faithful.clone(), default_libcall_names());
        let mut installed = Installed { module: Mutex::default(), address: 0 };
        installed.address = {
            let mut module = lock(&installed.module);
            let module = module.insert(JITModule::new(builder));
            let id =
                module.declare_anonymous_function(&signature(self.entry_convention(), 6, 0))?;
            module.define_function_bytes(id, ALIGNMENT as u64, &code.bytes, &code.library_calls)?;
            module.finalize_definitions()?;
            module.get_finalized_function(id).expose_provenance() + code.entry
        };
        Ok(installed)
    }

    /// The vector registers that are worth trying for `kernel`.
    fn width(&self, kernel: &Kernel) -> Width {
        let mut has_long_vectors = false;
        walk(&kernel.body, &mut |stmt| {
            if let Stmt::Let(value, Op::Load { .. }) | Stmt::Store { value, .. } = stmt {
                let ty = kernel.type_of(*value);
                has_long_vectors |= is_packed(ty) && ty.lanes > Width::CRANELIFT.0;
            }
        });
        if has_long_vectors { Width(self.microkernel.shape().lanes) } else { Width::CRANELIFT }
    }

    fn optimise(
        &self,
        kernel: &Kernel,
        layout: &Layout,
        width: Width,
    ) -> Result<(Context, Vec<Symbol>), Failure> {
        let (function, symbols) = emit::function(kernel, layout, self, width);
        let mut context = Context::for_function(function);
        barrier::insert(&mut context.func);
        context.optimize(&*self.optimising, &mut ControlPlane::default())?;
        barrier::remove(&mut context.func);
        schedule::reorder(&mut context.func);
        Ok((context, symbols))
    }

    fn generate(&self, kernel: &Kernel) -> Result<Object, Failure> {
        let layout = Layout::of(kernel);
        let mut width = self.width(kernel);
        let (mut context, mut symbols) = self.optimise(kernel, &layout, width)?;
        let mut wide_code = None;
        if width != Width::CRANELIFT {
            wide_code = crate::x86::compile(&mut context, width.0)?;
            if wide_code.is_none() {
                width = Width::CRANELIFT;
                (context, symbols) = self.optimise(kernel, &layout, width)?;
            }
        }
        let code = match wide_code {
            Some(code) => code,
            None => self.assemble(&mut context)?,
        };
        Ok(Object { code, scratch_bytes: layout.scratch_bytes, register_lanes: width.0, symbols })
    }

    fn link(&self, object: &Object, kernel: &Kernel) -> Result<Code, Failure> {
        let installed = self.install(&object.code)?;
        Ok(Code {
            scratch_bytes: object.scratch_bytes,
            emulated: kernel.group_items() > 1,
            register_lanes: object.register_lanes,
            // SAFETY: `emit::function` gave the function this signature.
            entry: unsafe { std::mem::transmute::<*const u8, Entry>(installed.address()) },
            links: Links::new(&object.symbols, self.microkernel),
            _installed: installed,
        })
    }
}

fn failed(kernel: &Kernel, error: &Failure) -> Error {
    Error::Compile { kernel: kernel.name.clone(), reason: format!("{error:?}") }
}

fn native_isa(opt_level: &str) -> Result<OwnedTargetIsa, Failure> {
    let mut flags = settings::builder();
    flags.set("opt_level", opt_level)?;
    // The function is checked once, not after every pass.
    flags.set("enable_verifier", "false")?;
    flags.set("enable_probestack", "true")?;
    flags.set("probestack_strategy", "inline")?;
    Ok(cranelift_native::builder()?.finish(settings::Flags::new(flags))?)
}

#[cfg(test)]
mod tests {
    use claret_kernel::{Builder, DType, UnaryOp};
    use cranelift_codegen::ir::Opcode;

    use super::*;

    #[test]
    fn a_vector_is_computed_once_for_its_lanes_guarded_stores() {
        let builder = Builder::new("roots", [1, 1, 1]);
        let count = builder.param(DType::I32);
        let output = builder.output(DType::F32);
        let roots = builder.ramp(count, 1, 4).cast(DType::F32).unary(UnaryOp::Sqrt);
        for lane in 0..4 {
            let position = builder.int(lane as i32);
            let is_inside = position.lt(count);
            let root = roots.lane(lane);
            builder.when(is_inside, || output.at(position).store(root));
        }
        let kernel = builder.finish();

        let compiler = Compiler::new(Microkernel::available()[0]).unwrap();
        let optimised = compiler.optimise(&kernel, &Layout::of(&kernel), Width::CRANELIFT);
        let function = optimised.unwrap().0.func;
        let layout = &function.layout;
        let instructions = layout.blocks().flat_map(|block| layout.block_insts(block));
        let roots = instructions.filter(|&it| function.dfg.insts[it].opcode() == Opcode::Sqrt);
        assert_eq!(roots.count(), 1);
    }
}
