//! The second program of a model that has caches, which updates them in place, and the run that is
//! expected to follow one of a decoder.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use claret_graph::{Graph, Update};
use claret_kernel::{Index, Var};
use claret_onnx::Symbol;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::source::one_stage;
use super::{Compiled, Compiler, Selection};
use crate::parallel::lock;
use crate::tensor::value::Argument;
use crate::{Result, TensorView};

/// A cache is given room for half as many positions again, and for at least this many more.
const LEAST_SPARE: usize = 512;

/// How a program's caches are updated in place.
pub struct Updating {
    pub updates: Vec<Update>,
    graph: Graph,
    /// It is compiled when it is first needed.
    compiled: Mutex<Option<Arc<Compiled>>>,
}

/// The room that a cache of this `length` is given.
pub fn room_for(length: usize) -> usize {
    length + LEAST_SPARE.max(length / 2)
}

impl Updating {
    /// Nothing, unless `graph`, which has so many dimensions, has caches.
    pub fn of(graph: &Graph, dims: usize) -> Option<Self> {
        let (graph, mut updates) = graph.updating_caches(dims)?;
        // Each run evaluates these, and would meet a cache miss in every layer's own copy.
        let mut distinct = FxHashSet::<Index>::default();
        for index in updates.iter_mut().flat_map(|it| [&mut it.start, &mut it.length]) {
            if let Some(first) = distinct.get(index) {
                *index = first.clone();
            } else {
                distinct.insert(index.clone());
            }
        }
        Some(Self { updates, graph, compiled: Mutex::default() })
    }

    /// Its dimensions, given the model's and the `room` of each update, if it is right for those.
    fn dims(&self, own: &[i64], room: impl Fn(&Update) -> usize) -> Option<Vec<i64>> {
        let mut dims = own.to_vec();
        for update in &self.updates {
            if update.room == dims.len() {
                dims.push(room(update) as i64);
            }
        }
        self.graph.assumptions().all(|condition| condition.at(&dims) >= 0).then_some(dims)
    }
}

impl Selection {
    /// The room of a cache that has just been given some.
    fn fresh_room(&self, update: &Update) -> usize {
        room_for(update.length.at(&self.dims) as usize)
    }

    /// What [`Compiler::growing`] gives, if that has been compiled.
    pub fn known_growing(&self) -> Option<Self> {
        let updating = self.compiled.updating.as_ref()?;
        let compiled = updating.compiled.try_lock().ok()?.clone()?;
        Some(Self { compiled, dims: updating.dims(&self.dims, |update| self.fresh_room(update))? })
    }
}

impl Compiler {
    /// The program that does what `selection` does, with each cache in a buffer of some `room`.
    pub fn updating(
        &self,
        selection: &Selection,
        room: impl Fn(&Update) -> usize,
    ) -> Result<Option<Selection>> {
        let Some(updating) = &selection.compiled.updating else { return Ok(None) };
        let Some(dims) = updating.dims(&selection.dims, room) else { return Ok(None) };
        let mut known = lock(&updating.compiled);
        let compiled = match &*known {
            Some(compiled) => compiled.clone(),
            None => {
                let imported = one_stage(updating.graph.clone());
                let compiled = Compiled::new(imported, &self.target, &self.settings)?;
                known.insert(compiled).clone()
            }
        };
        Ok(Some(Selection { compiled, dims }))
    }

    /// As [`Self::updating`], for caches that have just been given their room.
    pub fn growing(&self, selection: &Selection) -> Result<Option<Selection>> {
        self.updating(selection, |update| selection.fresh_room(update))
    }

    /// Whether a decoder's next step is still to be anticipated. It is so only once.
    pub fn starts_anticipating(&self) -> bool {
        !self.has_anticipated.swap(true, Ordering::Relaxed)
    }

    /// The program for a decoder's next step after a run on `inputs`, which is one token more.
    pub fn anticipated_step(&self, inputs: &[TensorView<'_>]) -> Option<Selection> {
        let general = self.general_program(Default::default()).ok()??;
        let graph = general.program.graph();
        let update = general.updating.as_ref()?.updates.first()?;
        let extent = |symbol: &Symbol| match symbol {
            Symbol::Axes(axes) => {
                axes.first().and_then(|&(input, axis)| inputs[input].shape.get(axis).copied())
            }
            _ => None,
        };
        let dims: Vec<_> =
            general.symbols.iter().map(|it| Some(extent(it)? as i64)).collect::<Option<_>>()?;

        // The cache is as long as it has become, and what counted its positions counts one more.
        let length = update.length.at(&dims);
        let past = &graph[graph.inputs()[update.input]].shape[update.axis];
        let next = |(id, &dim): (usize, &i64)| match Index::from(Var::dim(id)) {
            own if own == *past => length,
            own if own == update.added => 1,
            _ if dim == length && !is_batch(graph, id) => length + 1,
            _ => dim,
        };
        let dims = dims.iter().enumerate().map(next).collect_vec();
        let shape = |&input: &claret_graph::Tensor| {
            graph[input].shape.iter().map(|it| it.at(&dims) as usize).collect_vec()
        };
        let shapes = graph.inputs().iter().map(shape).collect_vec();
        let arguments = inputs
            .iter()
            .zip(&shapes)
            .map(|(input, shape)| TensorView::without_values(input.dtype, shape));
        let arguments = arguments.take(self.inputs.len()).map(Argument::Tensor).collect_vec();
        self.select_first(&arguments).ok()
    }
}

/// Whether dimension `id` is the first of several axes of some input.
fn is_batch(graph: &Graph, id: usize) -> bool {
    let own = Index::from(Var::dim(id));
    graph
        .inputs()
        .iter()
        .any(|&input| matches!(&graph[input].shape[..], [first, _, ..] if *first == own))
}
