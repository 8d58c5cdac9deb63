//! Takes a run through its stages, and follows the control flow between them.
//!
//! Tensors stay on the device from stage to stage. The host reads only sizes and conditions.

mod caches;
mod control;
mod held;
mod stack;

use claret_graph::Graph;
use claret_onnx::{Entry, Source};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use self::caches::Operands;
use self::held::{Held, List, with_arguments};
use crate::compile::{Compiler, Given, ObservedShapes, Selected, Selection};
use crate::parallel::try_install;
use crate::runtime::rng::RngState;
use crate::runtime::{Place, Request, Runner, Runtime, try_collect_exact};
use crate::tensor::value::Argument;
use crate::{Cancellation, Error, KernelProfile, Result, Stats, Tensor, TensorView, Value};

/// An item of a sequence that is no larger is copied out of its block, which is a page at least.
const MOST_COPIED_BYTES: usize = 1024;

/// What is wanted of a run of a model.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    /// One for each of its outputs.
    pub places: &'a [Place<'a>],
    /// Whether each launch is timed.
    pub is_profiled: bool,
    pub cancellation: Option<&'a Cancellation>,
}

impl<'a> Demand<'a> {
    pub fn new(places: &'a [Place<'a>]) -> Self {
        Self { places, is_profiled: false, cancellation: None }
    }
}

/// What a run of a model gave.
pub struct Outcome {
    /// Its outputs. One that was written into a given tensor is absent.
    pub values: Vec<Value>,
    /// Its launches, if they were timed.
    pub profile: Vec<KernelProfile>,
    pub used: Stats,
}

/// One run of a model.
pub struct Run<'s> {
    compiler: &'s Compiler,
    /// Where a decoder's next step is loaded, if that is anticipated.
    runtime: Option<&'s dyn Runtime>,
    runner: &'s mut dyn Runner,
    rng: &'s RngState,
    demand: Demand<'s>,
    interrupt: &'s dyn Fn() -> bool,
    observed: FxHashMap<Option<Entry>, ObservedShapes>,
    profile: Vec<KernelProfile>,
    /// What the stages so far have used.
    used: Stats,
    programs: FxHashSet<usize>,
}

/// Whose nodes a stage runs.
#[derive(Clone, Copy, PartialEq)]
enum Block {
    /// The model's own, whose results go where the run's demand says.
    Model,
    /// Those of a branch, a loop or a function.
    Body,
}

/// A stage that has run.
struct Ended {
    selection: Selection,
    /// The values of its exit, and then the arguments of its call.
    values: Vec<Held>,
}

/// The values and dimensions that a stage hands on.
struct Inherited {
    values: Vec<Held>,
    dims: Vec<i64>,
}

impl Inherited {
    /// The arguments of a stage that is given `more`.
    fn with<'a>(&'a self, more: &'a [Held]) -> Vec<&'a Held> {
        self.values.iter().chain(more).collect()
    }
}

impl<'s> Run<'s> {
    pub fn new(
        compiler: &'s Compiler,
        runner: &'s mut dyn Runner,
        rng: &'s RngState,
        demand: Demand<'s>,
        interrupt: &'s dyn Fn() -> bool,
    ) -> Self {
        Self {
            compiler,
            runtime: None,
            runner,
            rng,
            demand,
            interrupt,
            observed: FxHashMap::default(),
            profile: Vec::new(),
            used: Stats::default(),
            programs: FxHashSet::default(),
        }
    }

    pub fn anticipating_on(self, runtime: &'s dyn Runtime) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    pub fn model(mut self, inputs: &[Argument<'_>]) -> Result<Outcome> {
        let first = self.select(None, Given { arguments: inputs, dims: &[] })?;
        self.model_from(first, inputs)
    }

    /// As [`Self::model`], once the program of the `first` stage has been selected.
    pub fn model_from(mut self, first: Selected<'_>, inputs: &[Argument<'_>]) -> Result<Outcome> {
        let mut first = self.stage(None, first, Block::Model)?;
        first.complete_sequences(|position| match inputs[position] {
            Argument::Sequence(items) => items.to_vec().into(),
            _ => List::default(),
        });
        let mut values: Vec<Value> =
            self.finish(first, Block::Model)?.into_iter().map_into().collect();
        for (value, place) in values.iter_mut().zip(self.demand.places) {
            for tensor in value.tensors_mut() {
                if matches!(place, Place::Host) && !tensor.is_on_host() {
                    *tensor = tensor.to_host()?;
                }
                // It may be another run's input, which must not be told from one of equal values.
                tensor.mark_constant_axes([]);
            }
        }
        Ok(Outcome { values, profile: self.profile, used: self.used })
    }

    /// The results of the body that starts at `entry`.
    fn enter(&mut self, entry: &Entry, inherited: &Inherited, given: &[Held]) -> Result<Vec<Held>> {
        let first = self.later_stage(entry, inherited, given, Block::Body)?;
        self.finish(first, Block::Body)
    }

    /// The results of the `block` of which one stage has `ended`.
    fn finish(&mut self, mut ended: Ended, block: Block) -> Result<Vec<Held>> {
        loop {
            let Ended { selection, mut values } = ended;
            let exit = &selection.compiled.exit;
            let Some(next) = &exit.next else { return Ok(values) };
            let call_arguments = values.split_off(exit.values.len());
            let dims = next.dims.iter().map(|&id| selection.dims[id]).collect();
            let inherited = Inherited { values, dims };
            let results = match &next.call {
                Some(call) => self.call(call, &inherited, call_arguments)?,
                None => Vec::new(),
            };
            ended = self.later_stage(&next.entry, &inherited, &results, block)?;
        }
    }

    /// Runs a stage other than the model's first.
    fn later_stage(
        &mut self,
        entry: &Entry,
        inherited: &Inherited,
        given: &[Held],
        block: Block,
    ) -> Result<Ended> {
        let values = inherited.with(given);
        let mut ended = with_arguments(&values, |arguments| {
            let selected = self.select(Some(entry), Given { arguments, dims: &inherited.dims })?;
            self.stage(Some(entry), selected, block)
        })?;
        ended.complete_sequences(|position| match values[position] {
            Held::Sequence(list) => list.clone(),
            _ => List::default(),
        });
        Ok(ended)
    }

    fn select<'a>(&mut self, entry: Option<&Entry>, given: Given<'a, '_>) -> Result<Selected<'a>> {
        if self.demand.cancellation.is_some_and(Cancellation::is_cancelled) {
            return Err(Error::Cancelled);
        }
        let observed = self.observed.entry(entry.cloned()).or_default();
        self.compiler.select(entry, given, observed)
    }

    /// Runs one stage. Its sequences hold only the items that it has added to them.
    fn stage(
        &mut self,
        entry: Option<&Entry>,
        selected: Selected<'_>,
        block: Block,
    ) -> Result<Ended> {
        let (selection, mut inputs) = selected;
        let exit = &selection.compiled.exit;
        let graph = selection.compiled.program.graph();
        let keys = self.rng.keys(graph.inputs().len() - inputs.len())?;
        inputs.extend(keys.iter().map(TensorView::from));

        let mut places = vec![Place::Device; graph.outputs().len()];
        let is_last = block == Block::Model && exit.next.is_none();
        if is_last {
            for (source, &place) in exit.values.iter().zip(self.demand.places) {
                place_outputs(source, place, &mut places);
            }
        }
        let operands = Operands { selection: &selection, inputs: &inputs, places: &places };
        let outputs = match entry {
            None if is_last => self.launch_anticipating(operands)?,
            _ if is_last => self.launch_last(operands)?,
            _ => self.launch_dense(operands)?,
        };
        let ends = Ends { graph, inputs: &inputs, outputs, is_last };
        let values = try_collect_exact(exit.sources().map(|source| ends.value(source)))?;
        Ok(Ended { selection, values })
    }

    fn launch(
        &mut self,
        selection: &Selection,
        inputs: &[TensorView<'_>],
        places: &[Place<'_>],
    ) -> Result<Vec<Option<Tensor>>> {
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let Demand { is_profiled, cancellation, .. } = self.demand;
        let request = Request { inputs, places, is_profiled, cancellation };
        let ran = self.runner.run(selection, &request)?;
        if is_profiled {
            let program = &selection.compiled.program;
            let plan = try_install(|| program.plan(&selection.dims))?;
            for (step, time) in plan.steps.into_iter().zip(ran.times) {
                self.profile.push(KernelProfile::new(step, program.graph(), time));
            }
        }
        self.used.stages += 1;
        self.used.launches += ran.usage.launches;
        self.used.planned_bytes = self.used.planned_bytes.max(ran.usage.working_bytes);
        if self.programs.insert(selection.compiled.id) {
            self.used.weight_bytes += ran.usage.weight_bytes;
        }
        Ok(ran.outputs)
    }
}

impl Ended {
    /// Puts in front of each sequence that was appended to the items of the argument that it
    /// `started` as, given that one's position.
    fn complete_sequences(&mut self, started: impl Fn(usize) -> List) {
        for (source, value) in self.selection.compiled.exit.sources().zip(&mut self.values) {
            if let (&Source::Sequence(Some(position), _), Held::Sequence(list)) = (source, value) {
                let whole = started(position).followed_by(&list.items());
                *list = whole;
            }
        }
    }
}

/// The inputs and outputs of a stage's graph, once it has run.
struct Ends<'a> {
    graph: &'a Graph,
    inputs: &'a [TensorView<'a>],
    /// Each but those that were written into the caller's tensors.
    outputs: Vec<Option<Tensor>>,
    /// Whether no stage follows.
    is_last: bool,
}

impl Ends<'_> {
    fn value(&self, source: &Source) -> Result<Held> {
        Ok(match source {
            Source::Absent => Held::Absent,
            &Source::Output(position) if self.outputs[position].is_none() => Held::Absent,
            Source::Sequence(_, items) => {
                let item = |source| Ok(self.marked(compact(self.tensor(source)?)?, source));
                Held::Sequence(items.iter().map(item).collect::<Result<Vec<_>>>()?.into())
            }
            _ => Held::Tensor(self.marked(self.tensor(source)?, source)),
        })
    }

    fn tensor(&self, source: &Source) -> Result<Tensor> {
        match *source {
            Source::Known(ref it) => Tensor::from_bytes(it.dtype(), it.shape(), &it.data()),
            Source::Input(position) => self.inputs[position].to_tensor(),
            Source::Output(position) => {
                Ok(self.outputs[position].clone().expect("it is not the caller's"))
            }
            Source::Absent | Source::Sequence(..) => unreachable!("sequences hold tensors"),
        }
    }

    /// `tensor`, with a note of the extents that were constants at its `source`, for later stages.
    fn marked(&self, mut tensor: Tensor, source: &Source) -> Tensor {
        if self.is_last {
            return tensor;
        }
        let node = node_at(self.graph, source).map(|it| &self.graph[it]);
        let is_constant =
            |axis: usize| node.is_none_or(|it| it.shape[axis].as_constant().is_some());
        tensor.mark_constant_axes((0..tensor.shape().len()).map(is_constant));
        tensor
    }
}

/// The input or the output of `graph` that `source` names, if it names one.
fn node_at(graph: &Graph, source: &Source) -> Option<claret_graph::Tensor> {
    match *source {
        Source::Input(position) => Some(graph.inputs()[position]),
        Source::Output(position) => Some(graph.outputs()[position]),
        Source::Absent | Source::Known(_) | Source::Sequence(..) => None,
    }
}

/// `tensor`, in no more memory than it needs if it is small and on the host.
fn compact(tensor: Tensor) -> Result<Tensor> {
    if tensor.is_on_host() && tensor.bytes()?.len() <= MOST_COPIED_BYTES {
        return Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes()?);
    }
    Ok(tensor)
}

/// Gives `place` to the outputs of the last stage that make up one of the model's.
fn place_outputs<'a>(source: &Source, place: Place<'a>, places: &mut [Place<'a>]) {
    match source {
        &Source::Output(position) => places[position] = place,
        Source::Sequence(_, items) => {
            for item in items {
                place_outputs(item, place, places);
            }
        }
        Source::Absent | Source::Known(_) | Source::Input(_) => {}
    }
}
