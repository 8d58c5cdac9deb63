//! A compiled model as plain data. The runtime reads only this, and nothing here decides anything.

pub(crate) mod guard;
pub(crate) mod memory;
mod param;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use claret_kernel::{Kernel, Scalar, Target, lock};
use serde::{Deserialize, Serialize};

use self::guard::Guard;
pub(crate) use self::memory::bytes_at;
use self::memory::{Image, Memory, Slot};
pub use self::memory::{SizedTypes, TensorType, TensorTypes};
pub(crate) use self::param::Param;
use crate::Error;

/// The kernels, launches and buffers of a graph on a target.
#[derive(Debug, Serialize, Deserialize)]
pub struct Module {
    /// The results, in order.
    pub outputs: TensorTypes,
    /// The buffers that are filled once.
    pub weights: Vec<WeightType>,
    /// The model's nodes, as messages name them.
    pub nodes: Vec<String>,
    pub(crate) limits: Limits,
    /// Those that have been made so far, the latest used first. Their guards exclude each other.
    pub(crate) variants: Mutex<Vec<Arc<Variant>>>,
}

/// What a buffer of weights is like.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WeightType {
    /// Equal for weights with the same contents, whichever modules have them.
    pub key: u128,
    /// The size of the contents.
    pub bytes: usize,
    /// The image that holds them, if it is not a buffer.
    pub image: Option<Image>,
}

/// The room that a target has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub target: String,
    pub global_memory: u64,
    pub max_allocation: u64,
    pub image_width: u32,
}

/// The launches of a run, for all dimensions at which its guards hold.
#[derive(Debug, Serialize, Deserialize)]
pub struct Variant {
    /// Distinct among the variants of a module.
    pub number: usize,
    /// In order.
    pub launches: Vec<Launch>,
    pub(crate) guards: Vec<Guard>,
    /// The distinct scalars that the launches need.
    pub(crate) params: Vec<Param>,
    pub(crate) memory: Memory,
}

/// One launch, at any dimensions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// What is launched.
    pub kernel: Arc<Kernel>,
    /// Equal for equal kernels.
    pub id: u128,
    /// The kernel's buffer arguments.
    pub buffers: Vec<Slot>,
    /// The positions in [`Sizing::params`] of its scalar arguments.
    pub params: Vec<usize>,
    /// The position there of its number of work-groups, which is a `U32`.
    pub groups: usize,
    /// The most work-groups that it has in the variant.
    pub most_groups: u64,
    /// The bytes that would take as long to move as it then takes to run.
    pub load: u64,
    /// The weights whose reading takes nearly all its time, if there are any.
    pub streamed: Option<Streamed>,
    /// Which of its program's invocations it is.
    pub(crate) invocation: usize,
    /// The launches that the invocation is cut into.
    pub pieces: u32,
}

impl Launch {
    /// The greatest [load](Self::load) that is safe from the watchdog of `target`, if it has one.
    pub fn most_load(target: &Target) -> Option<u64> {
        target.launch_flops.map(|flops| flops / FLOPS_PER_BYTE)
    }
}

/// About how many operations a GPU does in the time that it moves a byte.
pub(crate) const FLOPS_PER_BYTE: u64 = 32;

/// Weights that a launch reads once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Streamed {
    /// The position of their buffer among its arguments.
    pub argument: usize,
    /// The size of all of them.
    pub bytes: u64,
    /// The equal parts that they are in. All are read together, each from its start.
    pub matrices: u64,
}

/// What a variant comes to at some dimensions.
#[derive(Clone, Debug, Default)]
pub struct Sizing {
    /// The scalars that the launches refer to.
    pub params: Vec<Scalar>,
    /// The bytes in each [`Slot::Arena`].
    pub arenas: Vec<usize>,
    /// The size of each [`Slot::Image`].
    pub images: BTreeMap<Slot, Image>,
    /// The type of each output.
    pub outputs: SizedTypes,
}

impl Sizing {
    /// The bytes in all buffers and images of intermediate results.
    pub fn working_bytes(&self) -> usize {
        self.images.values().map(|image| image.bytes()).chain(self.arenas.iter().copied()).sum()
    }
}

impl Variant {
    /// Whether it is the variant for `dims`.
    pub fn serves(&self, dims: &[i64]) -> bool {
        self.guards.iter().all(|guard| guard.holds(dims))
    }
}

impl Module {
    /// The variant for `dims`, if it has been made.
    pub fn variant(&self, dims: &[i64]) -> Option<Arc<Variant>> {
        let mut variants = lock(&self.variants);
        let position = variants.iter().position(|variant| variant.serves(dims))?;
        variants[..=position].rotate_right(1);
        Some(variants[0].clone())
    }

    /// The bytes in all weights.
    pub fn weight_bytes(&self) -> usize {
        self.weights.iter().map(|weight| weight.bytes).sum()
    }

    /// `variant` at `dims`, if the target has room for that.
    pub fn size(&self, variant: &Variant, dims: &[i64]) -> Result<Sizing, Error> {
        let mut sizing = Sizing::default();
        for (slot, bytes) in self.buffer_sizes(&variant.memory, dims)? {
            match slot {
                Slot::Arena(arena) => {
                    sizing.arenas.resize(arena, 0);
                    sizing.arenas.push(bytes as usize);
                }
                Slot::Image(dtype, _) => {
                    let image = Image::holding(bytes as usize, dtype, self.limits.image_width);
                    sizing.images.insert(slot, image);
                }
                _ => {}
            }
        }
        sizing.params = variant.params.iter().map(|param| param.value(dims)).collect();
        sizing.outputs = self.outputs.at(dims);
        Ok(sizing)
    }

    /// The size of each buffer of `memory`, if the target has room for them beside the weights.
    pub(crate) fn buffer_sizes(
        &self,
        memory: &Memory,
        dims: &[i64],
    ) -> Result<Vec<(Slot, u128)>, Error> {
        let type_sizes = memory.type_sizes(dims);
        for (&bytes, &(_, node)) in type_sizes.iter().zip(&memory.types) {
            self.limits.check_one(bytes, &self.nodes[node as usize])?;
        }
        let sizes = memory.buffer_sizes(&type_sizes);
        let bytes: u128 = sizes.iter().map(|(_, bytes)| bytes).sum();
        self.limits.check_all(bytes + self.weight_bytes() as u128)?;
        Ok(sizes)
    }
}

impl Limits {
    /// Checks that a tensor of `node` fits one buffer.
    pub fn check_one(&self, bytes: u128, node: &str) -> Result<(), Error> {
        let limit = self.max_allocation;
        if bytes <= limit.into() {
            return Ok(());
        }
        Err(Error::TooLarge { node: node.into(), bytes, limit, target: self.target.clone() })
    }

    /// Checks that all the buffers of a run fit the memory.
    pub fn check_all(&self, bytes: u128) -> Result<(), Error> {
        let limit = self.global_memory;
        if bytes <= limit.into() {
            return Ok(());
        }
        Err(Error::OutOfMemory { bytes, limit, target: self.target.clone() })
    }
}
