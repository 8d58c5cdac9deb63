//! What a device's compiler accepts.

use claret_kernel::Target;

/// A version of OpenCL C.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Language {
    Cl10,
    Cl11,
    #[default]
    Cl12,
    Cl20,
    Cl30,
}

impl Language {
    /// The version as `-cl-std` takes it, such as `CL1.2`.
    pub fn standard(self) -> &'static str {
        ["CL1.0", "CL1.1", "CL1.2", "CL2.0", "CL3.0"][self as usize]
    }
}

/// Whose extension spells the operations on sub-groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum SubGroups {
    Khronos,
    Intel,
    /// No extension, but the built-ins of AMD's compiler.
    Amd,
}

/// How halves are converted to and from floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum HalfConversion {
    /// By `vload_halfN` and `vstore_halfN`, which every device has.
    #[default]
    Vectors,
    /// The same, a lane at a time. Mesa's compilers take a vector through memory.
    Scalars,
    /// By casts, where the device computes halves. Images of halves are then read as halves.
    Native,
}

/// What a device's compiler accepts. The default is plain OpenCL C 1.2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dialect {
    /// The version to write. It is above 1.2 only where Khronos's sub-groups or dot product need that.
    pub language: Language,
    /// The extension for sub-groups, where PTX does not serve them.
    pub sub_groups: Option<SubGroups>,
    /// The size that kernels ask their sub-groups to have, where they can ask.
    pub sub_group_size: Option<u32>,
    /// On Intel's GPUs, the least size that the compiler may choose if it is not asked.
    pub least_sub_group: Option<u32>,
    /// Whether to let Intel's compiler halve the threads of a vector engine, to double their registers.
    pub large_registers: bool,
    /// If inline PTX can be used, the compute capability: 90 for 9.0. Shuffles need it.
    pub ptx: Option<u32>,
    /// Whether the driver takes a whole program as PTX. Asynchronous copies, matrix instructions
    /// and persistent kernels need that.
    pub whole_ptx: bool,
    /// Whether to reach unaligned vectors through types of lowered alignment, as clang allows,
    /// rather than `vloadN` and `vstoreN`.
    pub unaligned_vectors: bool,
    /// A loop whose body has at least this many statements is asked to stay rolled. Unrolled, its
    /// loads are hoisted until the registers spill.
    pub rolled_loops: Option<usize>,
    /// Whether a loop with a uniform counter goes wrong once LLVM has moved its exit into its body.
    /// PoCL 7 runs it once too often, or crashes. So a lone work-item's counters start from its
    /// id, which is zero, and in a larger work-group a loop of two iterations is unrolled.
    pub mishandles_uniform_loops: bool,
    /// How halves are converted, where PTX does not do it.
    pub half_conversion: HalfConversion,
}

impl Dialect {
    /// That of the oldest NVIDIA GPU which takes whole programs, and has what `target` has.
    pub fn ptx_for(target: &Target) -> Self {
        let compute_capability = if target.warp_group_mma { 90 } else { 80 };
        Self { ptx: Some(compute_capability), whole_ptx: true, ..Self::default() }
    }

    /// The compute capability, if whole programs can be given as PTX.
    pub(crate) fn assembles(self) -> Option<u32> {
        self.ptx.filter(|_| self.whole_ptx)
    }
}
