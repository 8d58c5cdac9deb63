//! What a device can do. Templates and legalisation ask this, never a vendor's name.

pub(crate) mod fragment;
pub(crate) mod machine;
pub(crate) mod matrix_unit;
mod other_units;

use std::fmt;

use serde::{Deserialize, Serialize};

use self::machine::Machine;
use self::matrix_unit::MatrixUnit;

/// The broad kind of a device, which picks the family of schedules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceClass {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A small GPU that shares the host's memory, as in a phone: few registers, and often no
    /// local memory but the cache.
    Mobile,
    /// A processor that runs each work-group on one thread.
    Cpu,
}

/// Something that a kernel may need, a device may lack, and legalisation cannot replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Capability {
    F64,
    I64,
    Atomics32,
    Atomics64,
    ByteStores,
    Images,
    Infinities,
}

impl Capability {
    /// The OpenCL extension or device property that stands for it.
    pub fn extension(self) -> &'static str {
        match self {
            Self::F64 => "cl_khr_fp64",
            Self::I64 => "cles_khr_int64",
            Self::Atomics32 => "cl_khr_global_int32_base_atomics",
            Self::Atomics64 => "cl_khr_int64_base_atomics",
            Self::ByteStores => "cl_khr_byte_addressable_store",
            Self::Images => "CL_DEVICE_IMAGE_SUPPORT",
            Self::Infinities => "CL_FP_INF_NAN",
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F64 => "64-bit floats",
            Self::I64 => "64-bit integers",
            Self::Atomics32 => "32-bit atomics",
            Self::Atomics64 => "64-bit atomics",
            Self::ByteStores => "stores of fewer than 32 bits",
            Self::Images => "images",
            Self::Infinities => "infinities and NaN",
        })
    }
}

/// The register tile of a native [`Stmt::Panel`](crate::ir::Stmt::Panel) microkernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PanelShape {
    /// Rows held in registers at once. A panel of a multiple of this runs fastest.
    pub rows: u32,
    /// The most columns that a panel may have.
    pub columns: u32,
    /// `f32` lanes in one register. A panel's columns are a multiple of this.
    pub lanes: u32,
}

/// The limits and capabilities that a kernel is compiled for.
///
/// Later releases may add fields. So start from a profile's target or from one of the constructors,
/// and change that:
///
/// ```
/// # use claret_kernel::Target;
/// let small = Target::plain_gpu().with(|target| target.local_memory = 16 << 10);
/// assert_eq!(small.local_memory, 16 << 10);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default = "Target::plain_gpu")]
#[non_exhaustive]
pub struct Target {
    /// The device's name, for messages.
    pub name: String,
    /// The broad kind of device.
    pub class: DeviceClass,
    /// How many work-groups are needed to give every core some work.
    pub compute_units: u32,
    /// The most work-items in a work-group.
    pub max_group_size: u32,
    /// The most work-items along each dimension of a work-group.
    pub max_group_dims: [u32; 3],
    /// Bytes of local memory that a kernel may declare.
    pub local_memory: u64,
    /// Bytes of global memory.
    pub global_memory: u64,
    /// Bytes in the largest buffer.
    pub max_allocation: u64,
    /// Bytes of kernel arguments, a buffer counting 8.
    pub max_argument_bytes: u32,
    /// The 32-bit registers that a work-item can use, if they are few enough for a config to need
    /// more.
    pub item_registers: Option<u32>,
    /// The same in a kernel that uses a matrix unit, if it has more there.
    pub unit_registers: Option<u32>,
    /// The most floating-point operations that one launch should have, if a watchdog may end a long one.
    pub launch_flops: Option<u64>,
    /// The `f32` lanes that elementwise code should work on at once.
    pub vector_lanes: u32,
    /// Whether the device has functions such as `log` and `pow`. If not, legalisation writes them
    /// out.
    pub math_library: bool,
    /// Whether the device's own `exp`, `erf` and `tanh` are fast on vectors. If not,
    /// legalisation replaces them with polynomials.
    pub fast_vector_math: bool,
    /// Whether `F32` division and square roots are correctly rounded. If not, legalisation corrects
    /// them.
    pub exact_division: bool,
    /// Whether `F32` arithmetic has subnormal numbers, and does not flush them to zero.
    pub subnormals: bool,
    /// Whether the device has `F16` arithmetic: see [`Self::computes_halves`].
    pub f16: bool,
    /// Whether that arithmetic, and images of halves, have subnormal numbers.
    pub half_subnormals: bool,
    /// Whether `F64` can be used.
    pub f64: bool,
    /// Whether `I64` and `U64` can be used.
    pub i64: bool,
    /// Whether floats have infinities and NaN.
    pub infinities: bool,
    /// Whether there are atomic operations on 32-bit elements.
    pub atomics32: bool,
    /// Whether there are atomic operations on 64-bit elements.
    pub atomics64: bool,
    /// Whether elements of fewer than 32 bits can be stored.
    pub byte_stores: bool,
    /// Whether there are vectors of three. If not, legalisation pads them.
    pub triples: bool,
    /// Whether images can be used.
    pub images: bool,
    /// The width and height of the largest image.
    pub max_image_size: [u32; 2],
    /// Whether products should read their operands from images rather than buffers.
    pub prefers_images: bool,
    /// The widest shuffle that the device has an instruction for.
    pub shuffle_width: Option<u32>,
    /// Whether that instruction needs all `shuffle_width` work-items, side by side along dimension
    /// 0, even for a narrower shuffle.
    pub whole_sub_groups: bool,
    /// Whether there is an instruction that reduces over exactly `shuffle_width` work-items.
    pub sub_group_reduce: bool,
    /// Whether copies from global to local memory can be asynchronous.
    pub async_copy: bool,
    /// The matrix units.
    pub matrix_units: Vec<MatrixUnit>,
    /// Whether a unit's three products of hi and lo parts can beat plain multiply-adds.
    pub hi_lo_products: bool,
    /// Whether `Stmt::LoadMatrix` and `UnaryOp::RoundTf32` are instructions.
    pub load_matrix: bool,
    /// Whether `Op::MulAddPairs` is an instruction for both kinds of halves. It is one for `F16`
    /// wherever the device [computes halves](Self::computes_halves).
    pub paired_halves: bool,
    /// The work-items that each core has in a persistent kernel, if small launches are merged into those.
    pub persistent_items: Option<u32>,
    /// Whether `Stmt::WarpGroupMma` is an instruction, for each unit that has that form.
    pub warp_group_mma: bool,
    /// Whether some work-items can fill a `Stmt::Pipeline`'s stages while others multiply.
    pub warp_specialization: bool,
    /// The native matrix microkernel, if there is one.
    pub panel: Option<PanelShape>,
    /// Whether that microkernel also multiplies bytes.
    pub byte_panels: bool,
    /// The most columns in a panel of bytes, if that is wider than its register tile.
    pub byte_panel_columns: Option<u32>,
    /// Whether it reads `F16` weights as fast as `F32` ones.
    pub half_panels: bool,
    /// Whether it multiplies pairs of `BF16`s, and faster than `F32`s.
    pub pair_panels: bool,
    /// Whether the processor also has a tile unit, as AMX is, for `BF16`s and bytes.
    pub tile_unit: bool,
    /// The numbers that cost models read.
    pub machine: Machine,
}

impl Target {
    /// This target, after `change`.
    #[must_use]
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Whether the device has `capability`.
    pub fn has(&self, capability: Capability) -> bool {
        match capability {
            Capability::F64 => self.f64,
            Capability::I64 => self.i64,
            Capability::Atomics32 => self.atomics32,
            Capability::Atomics64 => self.atomics64,
            Capability::ByteStores => self.byte_stores,
            Capability::Images => self.images,
            Capability::Infinities => self.infinities,
        }
    }

    /// Gives the device `capability`.
    pub fn grant(&mut self, capability: Capability) {
        *match capability {
            Capability::F64 => &mut self.f64,
            Capability::I64 => &mut self.i64,
            Capability::Atomics32 => &mut self.atomics32,
            Capability::Atomics64 => &mut self.atomics64,
            Capability::ByteStores => &mut self.byte_stores,
            Capability::Images => &mut self.images,
            Capability::Infinities => &mut self.infinities,
        } = true;
    }

    /// Whether the device's own `F16` arithmetic is used. If not, it is done in `F32` and rounded.
    /// Halves have so little range that models rely on their subnormals, as in an epsilon of 1e-5.
    pub fn computes_halves(&self) -> bool {
        self.f16 && self.half_subnormals
    }

    /// Whether a work-item has too few registers to hold the next operands while it multiplies these.
    pub fn has_few_registers(&self) -> bool {
        const ENOUGH_TO_PREFETCH: u32 = 128;
        self.item_registers.is_some_and(|count| count < ENOUGH_TO_PREFETCH)
    }

    /// Whether a microkernel or a matrix unit multiplies `U8` by `I8`.
    pub fn multiplies_bytes(&self) -> bool {
        self.byte_panels || self.matrix_units.iter().any(|unit| unit.sum_type.is_int())
    }

    /// Whether a microkernel or a unit multiplies `BF16`s as they are.
    pub fn multiplies_bf16(&self) -> bool {
        let is_bf16 = |unit: &MatrixUnit| unit.a_type == crate::DType::BF16;
        self.pair_panels || self.tile_unit || self.matrix_units.iter().any(is_bf16)
    }

    /// Whether a matrix unit takes the codes of the 8-bit float `dtype`.
    pub fn has_unit_for(&self, dtype: crate::DType) -> bool {
        self.matrix_units.iter().any(|unit| unit.encoding.map(crate::DType::Narrow) == Some(dtype))
    }

    /// The widest shuffle that is an instruction in work-groups of `group_size`; 1 if none is.
    pub fn native_width(&self, group_size: [u32; 3]) -> u32 {
        let serves = |&width: &u32| !self.whole_sub_groups || group_size[0].is_multiple_of(width);
        self.shuffle_width.filter(serves).unwrap_or(1)
    }

    /// A GPU with only what every desktop OpenCL 1.2 device has.
    pub fn plain_gpu() -> Self {
        Self {
            name: "plain GPU".into(),
            class: DeviceClass::Discrete,
            compute_units: 16,
            max_group_size: 256,
            max_group_dims: [256; 3],
            local_memory: 32 << 10,
            global_memory: 4 << 30,
            max_allocation: 1 << 30,
            max_argument_bytes: 1024,
            item_registers: None,
            unit_registers: None,
            launch_flops: None,
            vector_lanes: 4,
            math_library: true,
            fast_vector_math: true,
            exact_division: false,
            subnormals: true,
            f16: false,
            half_subnormals: false,
            f64: false,
            i64: true,
            infinities: true,
            atomics32: true,
            atomics64: false,
            byte_stores: true,
            triples: true,
            images: false,
            max_image_size: [2048; 2],
            prefers_images: false,
            shuffle_width: None,
            whole_sub_groups: false,
            sub_group_reduce: false,
            async_copy: false,
            matrix_units: Vec::new(),
            hi_lo_products: true,
            load_matrix: false,
            paired_halves: false,
            persistent_items: None,
            warp_group_mma: false,
            warp_specialization: false,
            panel: None,
            byte_panels: false,
            byte_panel_columns: None,
            half_panels: false,
            pair_panels: false,
            tile_unit: false,
            machine: Machine::default(),
        }
    }

    /// A GPU with matrix instructions, sized like an H100.
    pub fn tensor_core_gpu() -> Self {
        Self {
            name: "tensor-core GPU".into(),
            compute_units: 132,
            max_group_size: 1024,
            max_group_dims: [1024, 1024, 64],
            local_memory: 227 << 10,
            global_memory: 64 << 30,
            max_allocation: 16 << 30,
            max_argument_bytes: 4096,
            math_library: false,
            exact_division: true,
            f64: true,
            atomics64: true,
            images: true,
            shuffle_width: Some(32),
            async_copy: true,
            matrix_units: MatrixUnit::NVIDIA.into(),
            load_matrix: true,
            paired_halves: true,
            persistent_items: Some(256),
            warp_group_mma: true,
            warp_specialization: true,
            ..Self::plain_gpu()
        }
    }

    /// A CPU with vectors of `vector_lanes` floats, as an OpenCL driver presents one.
    pub fn cpu(vector_lanes: u32) -> Self {
        Self {
            name: "CPU".into(),
            class: DeviceClass::Cpu,
            compute_units: 2,
            max_group_size: 1024,
            max_group_dims: [1024; 3],
            local_memory: 512 << 10,
            vector_lanes,
            fast_vector_math: false,
            exact_division: true,
            f64: true,
            atomics64: true,
            ..Self::plain_gpu()
        }
    }
}
