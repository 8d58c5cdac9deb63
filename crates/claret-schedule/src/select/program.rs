//! A graph compiled for a target, for all values of its symbolic dimensions.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use claret_cache::Cache;
use claret_graph::fuse::{Fused, HeadSize};
use claret_graph::passes::{Abilities, PassSet};
use claret_graph::{Graph, Tensor};
use claret_kernel::index::memoizing;
use claret_kernel::{Target, lock};

use super::bind::{Bindings, Invocation, Source, bind};
use super::images::Images;
use super::jobs::Scratch;
use super::norms::fold_norms;
use super::ranges::RangeFolder;
use super::recipes::Recipes;
use super::siblings::jobs;
use super::split::Splitter;
use super::unfold::Unfolder;
use super::weights::Weight;
use crate::module::memory::Slot;
use crate::module::{Limits, Module, TensorType, Variant, WeightType};
use crate::templates::attention;
use crate::{Config, Error, Precision};

/// The most tensors that one kernel reads and writes, on any target.
const MOST_TENSORS: usize = 32;
/// The argument space that is set aside for a tensor. What its pointer leaves is for sizes.
const TENSOR_ARGUMENT_BYTES: usize = 12;

/// Picks the position of a kernel's config, given the problem and the alternatives of its
/// [`Choice`](crate::Choice).
pub type Chooser = Arc<dyn Fn(&str, &[Config]) -> usize + Send + Sync>;

/// How a graph is compiled, apart from its target.
#[derive(Clone)]
pub struct Settings {
    /// The least accuracy of products.
    pub precision: Precision,
    /// The passes that run.
    pub passes: PassSet,
    /// What picks each kernel's config.
    pub choose: Chooser,
    /// Where generated kernels are kept between processes. Its owner must be this very build of claret.
    pub cache: Arc<Cache>,
}

impl From<Precision> for Settings {
    /// All passes, the configs that are expected to be fastest, and no cache.
    fn from(precision: Precision) -> Self {
        Self {
            precision,
            passes: PassSet::default(),
            choose: Arc::new(|_, _| 0),
            cache: Arc::default(),
        }
    }
}

/// A graph compiled for a target, for all values of its symbolic dimensions.
pub struct Program {
    pub(super) target: Target,
    pub(super) choose: Chooser,
    pub(super) cache: Arc<Cache>,
    fused: Fused,
    weights: Vec<Weight>,
    /// One for each distinct task.
    pub(super) recipes: Vec<Recipes>,
    pub(super) invocations: Vec<Invocation>,
    pub(super) images: Images,
    pub(super) module: Module,
}

impl Limits {
    pub(super) fn of(target: &Target) -> Self {
        Self {
            target: target.name.clone(),
            global_memory: target.global_memory,
            max_allocation: target.max_allocation,
            image_width: Images::width(target),
        }
    }

    /// Checks that each weight fits a buffer, and that all of them fit the device.
    fn check_weights(&self, graph: &Graph, bindings: &Bindings) -> Result<(), Error> {
        let Bindings { tasks, invocations, weights } = bindings;
        for invocation in invocations {
            for (source, operand) in invocation.sources.iter().zip(&tasks[invocation.task].operands)
            {
                if matches!(source, Source::Fixed(Slot::Weight(_))) {
                    self.check_one(operand.bytes(&[]), graph.describe(invocation.origin()))?;
                }
            }
        }
        self.check_all(weights.iter().map(|weight| weight.operand(graph).bytes(&[])).sum())?;
        Ok(())
    }
}

impl Program {
    /// Fuses `graph`, and lays out its weights.
    pub fn new(
        graph: Graph,
        target: &Target,
        settings: impl Into<Settings>,
    ) -> Result<Self, Error> {
        memoizing(|| Self::compile(graph, target, settings.into()))
    }

    fn compile(graph: Graph, target: &Target, settings: Settings) -> Result<Self, Error> {
        let most_tensors =
            (target.max_argument_bytes as usize / TENSOR_ARGUMENT_BYTES).min(MOST_TENSORS);
        let fits_attention = |head: HeadSize| attention::fits(target, head);
        let abilities = Abilities { target, most_tensors, fits_attention: &fits_attention };
        let fused = settings.passes.run(graph, &abilities);
        let graph = &fused.graph;

        let mut scratch = Scratch::new(graph);
        let precision = settings.precision;
        let jobs = fold_norms(&fused, jobs(&fused, target, most_tensors), target);
        let jobs =
            RangeFolder { fused: &fused, scratch: &mut scratch, target, most_tensors }.fold(jobs);
        let jobs =
            Unfolder { fused: &fused, scratch: &mut scratch, target, precision }.unfold(jobs);
        let mut splitter = Splitter { scratch: &mut scratch, target };
        let prepared = jobs.into_iter().map(super::attention::prepare);
        let jobs: Vec<_> = prepared.flat_map(|job| splitter.split(job)).collect();
        let bindings = bind(&fused, &jobs, scratch, target, settings.precision);
        let limits = Limits::of(target);
        limits.check_weights(graph, &bindings)?;
        let Bindings { tasks, invocations, weights } = bindings;

        let images = Images::new(target, settings.precision);
        let tensor_type =
            |&it: &Tensor| TensorType { dtype: graph[it].dtype, shape: graph[it].shape.clone() };
        let weight_type = |weight: &Weight| WeightType {
            key: weight.key(graph),
            bytes: weight.operand(graph).bytes(&[]) as usize,
            image: images.of_weight(weight, graph),
        };
        let module = Module {
            outputs: graph.outputs().iter().map(tensor_type).collect(),
            weights: weights.iter().map(weight_type).collect(),
            nodes: graph.origins().to_vec(),
            limits,
            variants: Mutex::default(),
        };
        let mut first_invocations = vec![0; tasks.len()];
        for (number, invocation) in invocations.iter().enumerate().rev() {
            first_invocations[invocation.task] = number;
        }
        let recipes = tasks.into_iter().zip(first_invocations).map(|(task, first)| {
            Recipes::new(task, graph.describe(invocations[first].origin()).into(), target)
        });
        Ok(Self {
            target: target.clone(),
            choose: settings.choose,
            cache: settings.cache,
            recipes: recipes.collect(),
            fused,
            weights,
            invocations,
            images,
            module,
        })
    }

    /// The graph, after its passes.
    pub fn graph(&self) -> &Graph {
        &self.fused.graph
    }

    /// What the program was compiled for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The fused groups.
    pub fn fused(&self) -> &Fused {
        &self.fused
    }

    /// What a runtime reads.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The variant for `dims`, which must satisfy the graph's assumptions. It is added to the module
    /// if it is new.
    pub fn variant(&self, dims: &[i64]) -> Result<Arc<Variant>, Error> {
        if let Some(known) = self.module.variant(dims) {
            return Ok(known);
        }
        let variant = self.make_variant(dims)?;
        let mut variants = lock(&self.module.variants);
        // Another thread may have made it meanwhile.
        if let Some(known) = variants.iter().find(|known| known.serves(dims)) {
            return Ok(known.clone());
        }
        let variant = Arc::new(Variant { number: variants.len(), ..variant });
        variants.insert(0, variant.clone());
        Ok(variant)
    }

    /// Fills `bytes`, which are zero, with the contents of `Slot::Weight(number)`.
    pub fn write_weight(&self, number: usize, bytes: &mut [u8]) {
        self.weights[number].write(self.graph(), bytes);
    }

    /// Says that the contents of `Slot::Weight(number)` stay in host memory as `packed`. The constants
    /// that can be made again from them give up their own memory.
    pub fn release_sources(&self, number: usize, packed: &Bytes) {
        self.weights[number].release_sources(self.graph(), packed);
    }
}
