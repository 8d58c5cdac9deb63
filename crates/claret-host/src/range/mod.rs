//! Kernels whose work-groups get their size at launch, and are vectorised across their work-items.

mod float_mode;
mod portable;

use std::sync::{Arc, Mutex};

use claret_kernel::lock;
use claret_spmd::abi::{ALIGNMENT, FIRST_ARGUMENT, Header};
use claret_spmd::{Isa, Program, Range, Turns, Variant, on_large_stack};
use cranelift_codegen::Context;

use crate::jit::{Compiler, Failure, Installed};
use crate::{Buffer, Error, x86};

/// The largest frame whose offsets fit an instruction.
const MAX_FRAME_BYTES: u64 = 1 << 30;

/// The frames of gangs that take turns in a loop should stay in the nearest cache.
const BATCH_FRAME_BYTES: u64 = 24 << 10;

/// Takes the [inputs](claret_spmd::abi::Input), by the convention of [`crate::jit`]'s entries.
#[cfg(target_arch = "x86_64")]
type Entry = unsafe extern "sysv64" fn(*const u8, *mut u8, u64, u64, u64, u64);
#[cfg(not(target_arch = "x86_64"))]
type Entry = unsafe extern "C" fn(*const u8, *mut u8, u64, u64, u64, u64);

/// A kernel that is compiled when it first meets each class of launch. Clones share the code.
#[derive(Clone)]
pub struct RangeProgram(Arc<Shared>);

struct Shared {
    program: Program,
    compiler: Compiler,
    /// The code for each list of variants that launches have had.
    compiled: Mutex<Vec<(Vec<Variant>, Arc<Code>)>>,
}

struct Code {
    variant: Variant,
    frame_bytes: u64,
    turns: Option<Turns>,
    installed: Installed,
}

impl RangeProgram {
    pub(crate) fn new(program: Program, compiler: Compiler) -> Self {
        Self(Arc::new(Shared { program, compiler, compiled: Mutex::default() }))
    }

    pub(crate) fn name(&self) -> &str {
        self.0.program.name()
    }

    /// Compiles the code for `range`, unless an earlier launch was of the same class.
    pub fn compile_for(&self, range: &Range) -> Result<(), Error> {
        self.code(range).map(drop)
    }

    fn code(&self, range: &Range) -> Result<Arc<Code>, Error> {
        let Shared { program, compiler, compiled } = &*self.0;
        let variants = program.variants(range, compiler.gang_isa());
        let mut compiled = lock(compiled);
        if let Some((_, code)) = compiled.iter().find(|(known, _)| *known == variants) {
            return Ok(code.clone());
        }
        let failed = |reason| Error::Compile { kernel: program.name().into(), reason };
        let compile =
            || generate(program, &variants, compiler).map_err(|error| failed(error.to_string()));
        let outcome = on_large_stack(compile).map_err(Error::Thread)?;
        let code = outcome.unwrap_or_else(|_| {
            Err(failed("claret met a fault of its own; please report it".into()))
        })?;
        compiled.push((variants, code.into()));
        Ok(compiled[compiled.len() - 1].1.clone())
    }
}

fn generate(program: &Program, variants: &[Variant], compiler: &Compiler) -> Result<Code, Failure> {
    let isa = compiler.gang_isa();
    let compiled = program.compile(variants, isa);
    if compiled.frame_bytes > MAX_FRAME_BYTES {
        return Err(format!("a gang of its work-items needs over {MAX_FRAME_BYTES} bytes").into());
    }
    let code = match isa {
        Isa::Scalar => {
            let function = portable::function(&compiled.graph, compiler);
            compiler.assemble(&mut Context::for_function(function))?
        }
        _ => x86::compile_gangs(&compiled.graph, isa.lanes().into())?,
    };
    let installed = compiler.install(&code)?;
    Ok(Code {
        variant: compiled.variant,
        frame_bytes: compiled.frame_bytes,
        turns: compiled.turns,
        installed,
    })
}

/// Such a kernel, bound to its range and its arguments.
#[derive(Clone)]
pub(crate) struct Bound {
    code: Arc<Code>,
    arguments: Arc<Buffer>,
    /// The work-groups along the variant's axis, and along the two other dimensions.
    pub grid: [u64; 3],
    pub scratch_bytes: usize,
}

impl Bound {
    pub fn new(
        program: &RangeProgram,
        range: &Range,
        arguments: &[u8],
        local_bytes: usize,
    ) -> Result<Self, Error> {
        let code = program.code(range)?;
        let mut header = program.0.program.header(range, code.variant);
        header.frames = local_bytes.next_multiple_of(ALIGNMENT) as u64;
        header.frame_bytes = code.frame_bytes;
        let gangs = code.variant.gangs(header.local_size);
        let batched = BATCH_FRAME_BYTES / (gangs * code.frame_bytes);
        header.batch = if code.turns == Some(Turns::InLoops) { batched.max(1) } else { 1 };
        let frames = if code.turns.is_some() { gangs * header.batch } else { 1 };
        let scratch_bytes = (header.frames + frames * code.frame_bytes) as usize;
        crate::check_room(scratch_bytes)?;

        // A narrow argument at the end is read as a whole word.
        let mut block = Buffer::zeroed(FIRST_ARGUMENT + arguments.len() + size_of::<u64>())?;
        block.bytes_mut()[FIRST_ARGUMENT..][..arguments.len()].copy_from_slice(arguments);
        // SAFETY: the block starts with room for a header, and is aligned for one.
        unsafe { block.bytes_mut().as_mut_ptr().cast::<Header>().write(header) };
        let grid = code.variant.order().map(|dimension| header.group_count[dimension]);
        Ok(Self { code, arguments: block.into(), grid, scratch_bytes })
    }

    /// Runs the work-groups `along` the axis, in one row of one plane.
    ///
    /// # Safety
    /// As for `Host::run`, and `scratch` must have `scratch_bytes`.
    pub unsafe fn run(
        &self,
        along: std::ops::Range<u64>,
        row: u64,
        plane: u64,
        scratch: &mut [u8],
    ) {
        // SAFETY: both back ends give the code this signature.
        let entry =
            unsafe { std::mem::transmute::<*const u8, Entry>(self.code.installed.address()) };
        let arguments = self.arguments.bytes().as_ptr();
        let _mode = float_mode::Standard::enter();
        // SAFETY: `new` made the block for this code. The caller vouches for the rest.
        unsafe { entry(arguments, scratch.as_mut_ptr(), along.start, along.end, row, plane) };
    }
}
