//! Prints legal kernels as PTX, which NVIDIA's driver takes as a program's binary.
//!
//! That skips the driver's OpenCL C compiler, which takes three quarters of a build's time, and
//! reaches what it cannot say: `wgmma`, and the barriers that a [persistent] kernel needs.
//! Legalisation writes out the maths library, so every operation is an instruction or a few.
//!
//! Images are not printed. How the driver binds them and converts their pixels is undocumented, and
//! no NVIDIA target uses them: they come only with a phone's kernels, which are run as OpenCL C.

mod arithmetic;
mod body;
mod cast;
mod collectives;
mod control;
mod grid;
mod index;
mod matrix;
mod memory;
mod persistent;
mod specialized;
mod spelling;
mod tensor_copy;
mod writer;

use claret_kernel::ir::{Space, Stmt, walk};
use claret_kernel::{Kernel, Target, legalize};

use self::body::Body;
pub(crate) use self::collectives::{WARP_LANES, shuffle_segments};
use self::memory::WARP_GROUP_ALIGNMENT;
pub use self::persistent::Membership;
pub(crate) use self::persistent::WORKER_ITEMS;
use self::writer::{Role, buffer_name, param_name};
use crate::codegen::function::Signature;
use crate::codegen::{Listing, Syntax, name_of};
use crate::{Dialect, Function, Member};
use itertools::Itertools;

/// The parts of a function.
struct Entry {
    group_size: [u32; 3],
    local_bytes: u32,
    /// The registers that each work-item starts with, unless the assembler is to choose.
    registers: Option<u32>,
    code: String,
}

/// `kernel` made legal for this printer, unless it has images, the CPU device's panels or OpenCL C.
fn legal(kernel: &Kernel, target: &Target) -> Option<Kernel> {
    let has_images = kernel.buffers.iter().any(|it| matches!(it.space, Space::Image { .. }));
    let mut has_panels = false;
    walk(&kernel.body, &mut |stmt| has_panels |= matches!(stmt, Stmt::Panel(_)));
    if has_images || has_panels || kernel.text().is_some() {
        return None;
    }
    let mut target = target.clone();
    target.math_library = false;
    // A reduction is a butterfly of shuffles.
    target.sub_group_reduce = false;
    Some(legalize(kernel, &target))
}

impl Entry {
    /// The function of a kernel that has a launch to itself.
    fn standalone(member: &Member<'_>, target: &Target) -> Self {
        let kernel = member.kernel;
        if let Some(pipeline) = kernel.pipeline() {
            return specialized::entry(member, pipeline, target);
        }
        let Body { text, local_bytes } = Body::of_block(member, Role::Standalone, &kernel.body);
        let code = format!("{}mov.u32 %local, memory;\n{text}", grid::STANDALONE_PROLOGUE);
        Self { group_size: kernel.group_size, local_bytes, registers: None, code }
    }

    /// The whole program.
    fn print(
        &self,
        name: &str,
        signature: &Signature,
        version: &str,
        architecture: &str,
    ) -> String {
        let buffers = (0..signature.spaces.len()).map(|position| {
            format!(".param .u64 .ptr .global .align 16 {}", buffer_name(position))
        });
        let params = (signature.params.iter().enumerate())
            .map(|(position, dtype)| format!(".param .u{} {}", dtype.bits(), param_name(position)));
        let arguments = buffers.chain(params).join(",\n");
        let [x, y, z] = self.group_size;
        let local_bytes = self.local_bytes.max(1);
        let registers =
            self.registers.map(|count| format!(".maxnreg {count}\n")).unwrap_or_default();
        let code = &self.code;
        format!(
            ".version {version}
.target {architecture}, texmode_independent
.address_size 64

.entry {name}(
{arguments}
)
.reqntid {x}, {y}, {z}
{registers}{{
.shared .align {WARP_GROUP_ALIGNMENT} .b8 memory[{local_bytes}];
.reg .b32 %item, %group, %start, %local, %barrier;
{code}ret;
}}
"
        )
    }
}

/// The driver compiles for the GPU that it has, from any architecture up to that GPU's own.
fn architecture(compute_capability: u32) -> &'static str {
    match compute_capability {
        ..89 => "sm_80",
        89 => "sm_89",
        90 => "sm_90a",
        _ => "sm_90",
    }
}

/// The oldest version of PTX that has all of the instructions in `kernels`.
fn version(kernels: &[Kernel]) -> &'static str {
    let is_recent = |stmt: &Stmt| match stmt {
        Stmt::WarpGroupMma(mma) => mma.unit.a_type != mma.unit.b_type,
        Stmt::Mma(mma) => mma.unit.encoding.is_some(),
        Stmt::TensorCopy(_) => true,
        _ => false,
    };
    let mut has_recent = false;
    for kernel in kernels {
        walk(&kernel.body, &mut |stmt| has_recent |= is_recent(stmt));
    }
    if has_recent { "8.4" } else { "8.0" }
}

/// Whether a GPU has the instruction that moves many bytes into its shared cache.
pub(crate) fn can_prefetch(compute_capability: u32) -> bool {
    compute_capability >= 90
}

/// A workspace starts with a persistent kernel's counter, and has each core's tensor maps from here on.
const FIRST_MAP_BYTE: u32 = 256;

pub(crate) fn workspace_bytes(target: &Target) -> usize {
    let groups = if target.warp_specialization { target.compute_units } else { 0 };
    (FIRST_MAP_BYTE + groups * tensor_copy::GROUP_MAP_BYTES) as usize
}

/// The program of `function`. Nothing, if `dialect` has no whole PTX or its kernels cannot be printed.
pub(super) fn print(function: &Function<'_>, target: &Target, dialect: Dialect) -> Option<Listing> {
    let compute_capability = dialect.assembles()?;
    let kernels = function.members.iter().map(|member| legal(member.kernel, target));
    let kernels: Vec<_> = kernels.collect::<Option<_>>()?;
    let made_legal =
        |(kernel, member): (_, &Member<'_>)| Member { kernel, contents: member.contents.clone() };
    let members = kernels.iter().zip(&function.members).map(made_legal).collect_vec();
    let (entry, signature) = match function.script {
        None => (Entry::standalone(&members[0], target), Signature::of_kernel(&kernels[0])),
        Some(script) => (
            persistent::entry(&members, script, target, can_prefetch(compute_capability))?,
            Signature::of_persistent(script),
        ),
    };
    let architecture = architecture(compute_capability);
    let text = entry.print(&name_of(&kernels), &signature, version(&kernels), architecture);
    Some(Listing { syntax: Syntax::Ptx, kernels, group_size: entry.group_size, signature, text })
}
