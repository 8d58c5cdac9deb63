//! What a graph holds, and what can be asked of it. The methods that add nodes are in `build/`.

use std::collections::{BTreeMap, BTreeSet};

use claret_kernel::Index;
use claret_kernel::index::Role;
use rustc_hash::FxHashMap;

use crate::{Expr, Kind, Node, Op, Origin, Schedule, Tensor};

/// A function from tensors to tensors.
///
/// ```
/// use claret_graph::Graph;
/// use claret_kernel::{DType, Index, Var};
///
/// let mut graph = Graph::new();
/// let (rows, columns) = (Index::from(Var::dim(0)), Index::from(8));
/// let x = graph.input(DType::F32, vec![rows.clone(), columns.clone()]);
/// let squares = graph.sum_of_products(vec![rows], &[columns], |graph, i, k| {
///     let element = graph.load(x, [&i[0], &k[0]]);
///     (element.clone(), element)
/// });
/// graph.output(squares);
/// ```
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) outputs: Vec<Tensor>,
    pub(crate) replaced: Option<Tensor>,
    schedules: FxHashMap<Origin, Schedule>,
    pub(crate) caches: Vec<Cache>,
    origins: Vec<String>,
    assumptions: BTreeSet<Index>,
    /// Whether each of some conditions holds, as the graph's author has been told.
    cases: BTreeMap<Index, bool>,
    /// Those of the assumptions that were made for want of a case.
    guesses: BTreeSet<Index>,
    pub(crate) shared: FxHashMap<(Vec<Index>, Op), Tensor>,
    pub(crate) allowance: Allowance,
}

/// The simple evaluations that folding may still spend on a whole graph. Without a bound, a long chain of
/// cheap nodes on one large constant would hold a copy of it for each. What is left unfolded is
/// worked out by the device.
#[derive(Clone, Debug)]
pub(crate) struct Allowance(pub usize);

impl Default for Allowance {
    fn default() -> Self {
        Self(1 << 24)
    }
}

/// What [`Graph::note_cache`] was given.
#[derive(Clone, Debug)]
pub(crate) struct Cache {
    pub past: Tensor,
    pub present: Tensor,
    pub new: Tensor,
    pub axis: usize,
    pub start: Index,
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// A graph with no nodes.
    pub fn new() -> Self {
        Self {
            nodes: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            replaced: None,
            schedules: FxHashMap::default(),
            caches: Vec::new(),
            origins: vec!["the model".into()],
            assumptions: BTreeSet::new(),
            cases: BTreeMap::new(),
            guesses: BTreeSet::new(),
            shared: FxHashMap::default(),
            allowance: Allowance::default(),
        }
    }

    /// Every tensor, each after those that it reads.
    pub fn tensors(&self) -> impl DoubleEndedIterator<Item = Tensor> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(Tensor)
    }

    /// The arguments, in order.
    pub fn inputs(&self) -> &[Tensor] {
        &self.inputs
    }

    /// The results, in order. Each is a node of its own that nothing reads, or an [`Op::Update`].
    pub fn outputs(&self) -> &[Tensor] {
        &self.outputs
    }

    /// `roots` and every tensor that they depend on, each after those that it reads.
    pub fn ancestors(&self, roots: &[Tensor]) -> BTreeSet<Tensor> {
        let mut found = BTreeSet::new();
        let mut pending = roots.to_vec();
        while let Some(tensor) = pending.pop() {
            if found.insert(tensor) {
                pending.extend(self[tensor].op.reads().filter_map(Expr::source));
            }
        }
        found
    }

    /// Attributes the nodes added from now on to `description`, such as `node "x" (Conv)`.
    pub fn set_origin(&mut self, description: String) {
        self.origins.push(description);
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin(self.origins.len() as u32 - 1)
    }

    /// Sets the choices for the kernels that cover the present origin.
    pub fn set_schedule(&mut self, schedule: Schedule) {
        self.schedules.insert(self.origin(), schedule);
    }

    /// What [`Self::set_schedule`] was given for `origin`.
    pub fn schedule(&self, origin: Origin) -> Option<Schedule> {
        self.schedules.get(&origin).copied()
    }

    /// The description given to [`Self::set_origin`].
    pub fn describe(&self, origin: Origin) -> &str {
        &self.origins[origin.0 as usize]
    }

    /// The description of each origin.
    pub fn origins(&self) -> &[String] {
        &self.origins
    }

    /// Records that the graph is only right for dimensions that make `condition` zero or more.
    /// For other dimensions its author must build another graph.
    pub fn assume(&mut self, condition: Index) {
        if !condition.is_non_negative() {
            self.assumptions.insert(condition);
        }
    }

    /// Says, of each condition, whether it is zero or more at the dimensions that the graph is for.
    pub fn set_cases(&mut self, cases: BTreeMap<Index, bool>) {
        self.cases = cases;
    }

    /// Whether `condition` is zero or more, if that is certain or is among the
    /// [cases](Self::set_cases). The answer is then assumed.
    pub fn case(&mut self, condition: &Index) -> Option<bool> {
        if condition.is_non_negative() {
            return Some(true);
        } else if condition.is_below(0) {
            return Some(false);
        }
        let holds = *self.cases.get(condition)?;
        self.assume(if holds { condition.clone() } else { -condition - 1 });
        Some(holds)
    }

    /// As [`Self::case`], but with no answer it guesses that `condition` holds. Where a guess is
    /// wrong, the graph's author sets the other case, and so one more graph serves all such sizes.
    pub fn guess(&mut self, condition: Index) -> bool {
        self.case(&condition).unwrap_or_else(|| {
            self.guesses.insert(condition.clone());
            self.assume(condition);
            true
        })
    }

    /// The assumptions that were [guessed](Self::guess).
    pub fn guesses(&self) -> impl Iterator<Item = &Index> {
        self.guesses.iter()
    }

    /// Assumes that two extents are equal, and gives the simpler one.
    pub(crate) fn assume_equal(&mut self, a: &Index, b: &Index) -> Index {
        self.assume(a - b);
        self.assume(b - a);
        std::cmp::min_by_key(a, b, |extent| (extent.size(), *extent)).clone()
    }

    /// Assumes of `extent` what holds at no size, so that the author builds the graph again with
    /// its dimensions fixed.
    pub(crate) fn insist_on_fixing(&mut self, extent: &Index) {
        self.assume(-extent - 1);
    }

    /// What has been assumed: each must be zero or more.
    pub fn assumptions(&self) -> impl Iterator<Item = &Index> {
        self.assumptions.iter()
    }

    /// The same graph, with only the results at these `positions`.
    pub fn with_outputs(&self, positions: &[usize]) -> Self {
        Self { outputs: positions.iter().map(|&at| self.outputs[at]).collect(), ..self.clone() }
    }

    /// Says that the first output is written over `input`, whose type and shape it has. Each
    /// element of `input` may only be read for the same element of that output.
    pub fn replace_input(&mut self, input: Tensor) {
        self.replaced = Some(input);
    }

    /// The input given to [`Self::replace_input`].
    pub fn replaced_input(&self) -> Option<Tensor> {
        self.replaced
    }

    /// Whether `expr` reads nothing outside a tensor, whatever guards are around it.
    pub(crate) fn is_in_range(&self, expr: &Expr) -> bool {
        expr.reads().into_iter().all(|read| {
            let Kind::Load(source, coords) = read.kind() else { return false };
            let mut axes = coords.iter().zip(&self[*source].shape);
            axes.all(|(at, extent)| at.is_non_negative() && at.is_below(extent))
        })
    }

    /// Whether `expr` depends on nothing but coordinates and constant tensors.
    pub fn is_constant(&self, expr: &Expr) -> bool {
        let sources = expr.reads().into_iter().filter_map(Expr::source);
        sources.map(|tensor| &self[tensor].op).all(|op| matches!(op, Op::Constant(_)))
            && !expr.any_var(|var| var.role() == Role::Dim)
    }
}

impl std::ops::Index<Tensor> for Graph {
    type Output = Node;
    fn index(&self, tensor: Tensor) -> &Node {
        &self.nodes[tensor.index()]
    }
}
