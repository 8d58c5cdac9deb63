//! Binds jobs to tasks, and their tensors to weights, inputs, outputs and activations.

use claret_graph::fuse::{Anchor, Fused, Group, Rows, Store};
use claret_graph::opaque::Opaque;
use claret_graph::{Attention, Axes, Expr, Kind, Op, Origin, Schedule, Tensor};
use claret_kernel::ir::Blocks;
use claret_kernel::routine::{Argument, Routine};
use claret_kernel::{DType, Target, fingerprint};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::halves::{Halves, half_activations, stored_type};
use super::jobs::{Job, Scratch, When};
use super::records::{CodeLayout, numbers_fit};
use super::routing;
use super::siblings::Storage;
use super::weights::Weight;
use crate::Precision;
use crate::module::Param;
use crate::module::memory::Slot;
use crate::task::KeyRange;
use crate::task::atom::Atom;
use crate::task::packing::Packing;
use crate::task::range::Range;
use crate::task::records::Records;
use crate::task::sizes::Sizes;
use crate::task::tile_unit::is_worth_splitting;
use crate::task::{Accuracy, AttentionWork, Contraction, Operand, Right, Route, Task, Work};
use crate::templates::routines;

/// What a task's operand is bound to, before arenas are assigned.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Fixed(Slot),
    Activation(Tensor),
}

/// A task, applied to tensors.
pub(super) struct Invocation {
    pub task: usize,
    pub sources: Vec<Source>,
    /// The nodes that it covers, in order.
    pub origins: Vec<Origin>,
    /// The node that the task's `Origin`s count from, if it gathers.
    first_gather: Option<Origin>,
    when: Vec<When>,
}

impl Invocation {
    /// Whether it takes part in a run of these sizes.
    pub fn is_active(&self, sizes: &Sizes<'_>) -> bool {
        self.when.iter().all(|when| when.holds(sizes))
    }

    /// What it gives for a scalar argument of its task's kernel.
    pub fn argument(&self, param: &Param) -> Param {
        match (param, self.first_gather) {
            (Param::FaultCode(_), Some(node)) => Param::FaultCode(node.0 + 1),
            _ => param.clone(),
        }
    }

    /// The node that its faults are blamed on.
    pub fn origin(&self) -> Origin {
        self.origins.first().copied().unwrap_or(Origin(0))
    }
}

/// What jobs have been bound to.
#[derive(Default)]
pub(super) struct Bindings {
    /// The distinct tasks.
    pub tasks: Vec<Task>,
    pub invocations: Vec<Invocation>,
    pub weights: Vec<Weight>,
}

struct Binder<'a> {
    fused: &'a Fused,
    target: &'a Target,
    precision: Precision,
    scratch: Scratch,
    /// The 16-bit type that operands are stored as, and the `F32` activations that take it.
    half: Option<DType>,
    halves: FxHashSet<Tensor>,
    /// The rounded copy of each activation that has one, and the reverse.
    copies: FxHashMap<Tensor, Tensor>,
    originals: FxHashMap<Tensor, Tensor>,
    /// For each table that a product also reads, its packed form, which then serves gathers too.
    packed_tables: FxHashMap<Tensor, Weight>,
    bindings: Bindings,
    task_numbers: FxHashMap<u128, usize>,
    weight_numbers: FxHashMap<Weight, usize>,
    /// The operands of the task being made.
    operands: Vec<(Source, Operand)>,
    /// The node of its first gather.
    first_gather: Option<Origin>,
}

pub(super) fn bind(
    fused: &Fused,
    jobs: &[Job],
    mut scratch: Scratch,
    target: &Target,
    precision: Precision,
) -> Bindings {
    let half = precision.stored_half(target);
    let of_strips = jobs.iter().filter(|job| has_strips(job, target)).filter_map(products);
    let kept = of_strips.flat_map(|it| it.a.reads()).filter_map(Expr::source).collect();
    let Halves { narrowed: halves, copied } =
        half.map(|half| half_activations(fused, half, kept)).unwrap_or_default();
    let with_copy = |tensor| (tensor, scratch.add(DType::BF16, fused.graph[tensor].shape.clone()));
    let copies: FxHashMap<_, _> = copied.into_iter().map(with_copy).collect();
    let mut binder = Binder {
        fused,
        target,
        precision,
        scratch,
        half,
        halves,
        originals: copies.iter().map(|(&original, &copy)| (copy, original)).collect(),
        copies,
        packed_tables: FxHashMap::default(),
        bindings: Bindings::default(),
        task_numbers: FxHashMap::default(),
        weight_numbers: FxHashMap::default(),
        operands: Vec::new(),
        first_gather: None,
    };
    let of_values = jobs.iter().filter(|job| job.storage == Some(Storage::Values));
    let packed = of_values.filter_map(|job| binder.packed(job));
    let by_table = |weight: Weight| Some((weight.table(&fused.graph)?, weight));
    binder.packed_tables = packed.filter_map(by_table).collect();
    for job in jobs {
        binder.job(job);
    }
    binder.bindings
}

/// Whether a job's weights are quantised strips, which a CPU multiplies with vectors.
fn has_strips(job: &Job, target: &Target) -> bool {
    target.panel.is_some() && matches!(job.storage, Some(Storage::Codes(_)))
}

/// The operands of a job of products.
struct Products<'a> {
    axes: &'a Axes,
    /// The left operand, which they share.
    a: &'a Expr,
    rights: Vec<&'a Expr>,
}

fn products(job: &Job) -> Option<Products<'_>> {
    let Anchor::Contract { axes, a, .. } = &job.groups[0].anchor else { return None };
    let rights = job.groups.iter().filter_map(|group| match &group.anchor {
        Anchor::Contract { b, .. } => Some(b),
        _ => None,
    });
    Some(Products { axes, a, rights: rights.collect() })
}

impl Binder<'_> {
    fn job(&mut self, job: &Job) {
        let group = &job.groups[0];
        let work = match &group.anchor {
            Anchor::Opaque { opaque, outputs } => return self.opaque(opaque, outputs, job),
            Anchor::Rows(rows) => {
                let reductions = rows.reductions.iter().map(|(op, body)| (*op, self.expr(body)));
                let rows = Rows { reductions: reductions.collect(), ..rows.clone() };
                Work::Rows(rows, self.stores(group))
            }
            Anchor::Attention(attention) => Work::Attention(self.attention(attention, job).into()),
            Anchor::Contract { .. } => Work::Contract(self.contraction(job)),
        };
        let mut origins = job.groups.iter().flat_map(|group| &group.origins);
        let schedule = origins.find_map(|&origin| self.fused.graph.schedule(origin));
        self.invoke(job, work, schedule.unwrap_or_default(), job.when.clone());
    }

    /// Adds an invocation of `work` on the operands that have been bound.
    fn invoke(&mut self, job: &Job, work: Work, schedule: Schedule, when: Vec<When>) {
        let scalars = job.scalars.iter().map(|store| self.store(store)).collect();
        let range =
            |range: &Range| Range { of: self.tensor(range.of), keys: self.written(range.keys) };
        let ranges = job.ranges.iter().map(range).collect();
        let (sources, operands) = self.operands.drain(..).unzip();
        let task = Task { work, scalars, ranges, operands, schedule };
        let tasks = &mut self.bindings.tasks;
        let task = *self.task_numbers.entry(fingerprint(&task)).or_insert_with(|| {
            tasks.push(task);
            tasks.len() - 1
        });
        let origins = job.groups.iter().flat_map(|group| &group.origins).copied();
        self.bindings.invocations.push(Invocation {
            task,
            sources,
            origins: origins.sorted().dedup().collect(),
            first_gather: self.first_gather.take(),
            when,
        });
    }

    fn attention(&mut self, attention: &Attention, job: &Job) -> AttentionWork {
        // The weights between its two products are rounded as its operands are, which only results
        // that are rounded too permit.
        let stored = match job.is_rounded {
            true => stored_type([&attention.query, &attention.key, &attention.value]),
            false => DType::F32,
        };
        let attention = Attention {
            query: self.with_copies(&attention.query),
            key: self.with_copies(&attention.key),
            value: self.with_copies(&attention.value),
            ..attention.clone()
        };
        let attention = attention.map(|expr| self.expr(expr));
        let mut key_range = job.key_range.clone();
        let KeyRange { starts, ends, score_inside } = &mut key_range;
        for expr in starts.iter_mut().chain(ends).chain(score_inside) {
            *expr = self.expr(expr);
        }
        AttentionWork {
            atom: Atom::choose(self.target, self.precision, stored),
            attention,
            key_range,
            stores: self.stores(&job.groups[0]),
            piece: job.piece.clone(),
        }
    }

    fn atom(&self, job: &Job, a: &Expr, rights: &[&Expr]) -> Atom {
        let stored = stored_type([a].into_iter().chain(rights.iter().copied()));
        let atom =
            Atom::choose(self.target, self.precision, job.encoding.map_or(stored, DType::Narrow));
        let Some(parts) = atom.tile_parts() else { return atom };
        let Products { axes, .. } = products(job).expect("the job is a product");
        let gains = !has_strips(job, self.target) && (parts == 1 || is_worth_splitting(axes));
        if gains { atom } else { Atom::Panels(Atom::panel_shape(self.target)) }
    }

    /// Whether a CPU multiplies these operands as pairs of `bf16`s. It would take longer to round a
    /// convolution's `F32` input term by term than pairs save.
    fn takes_pairs(&self, axes: &Axes, a: &Expr, rights: &[&Expr]) -> bool {
        let stored = stored_type([a].into_iter().chain(rights.iter().copied()));
        let mut sources = a.reads().into_iter().filter_map(Expr::source);
        let is_rounded = |it| self.halves.contains(&it) || self.copies.contains_key(&it);
        let is_cheap = axes.k.len() == 1 || sources.all(is_rounded);
        let may_round = stored.is_float() && self.precision == Precision::Bf16 && is_cheap;
        self.target.multiplies_bf16() && (may_round || stored == DType::BF16)
    }

    fn accuracy(&self, job: &Job, a: &Expr, rights: &[&Expr]) -> Accuracy {
        let has_unit = self.atom(job, a, rights).unit().is_some();
        let rounds_operands = self.half.is_some() || (self.precision != Precision::F32 && has_unit);
        if job.is_rounded || rounds_operands { Accuracy::Half } else { Accuracy::Single }
    }

    /// The layout of the weights of a job of products, which have these `axes` and `blocks`.
    fn code_layout(&self, job: &Job, axes: &Axes, blocks: Blocks) -> CodeLayout {
        if self.target.panel.is_some() {
            let stays_half = blocks.scale_type == DType::F16 && self.target.half_panels;
            let scale_type = if stays_half { DType::F16 } else { DType::F32 };
            return CodeLayout::Strips(Blocks { scale_type, ..blocks });
        }
        let Products { a, rights, .. } = products(job).expect("the job is a product");
        // A unit takes each weight rounded to its own type.
        let may_round = self.accuracy(job, a, &rights) == Accuracy::Half;
        let unit = self.atom(job, a, &rights).unit().filter(|_| may_round);
        let records = Records::new(blocks, unit);
        // Its scales are rounded too. If that would spoil them, weights are decoded as `F32`s.
        let scale_type = records.blocks.scale_type;
        let fits = |b: &&Expr| numbers_fit(&self.fused.graph, b, axes, blocks, scale_type);
        CodeLayout::Records(if rights.iter().all(fits) {
            records
        } else {
            Records::new(blocks, None)
        })
    }

    /// The right operands of a job of products as one weight, if they can be packed.
    fn packed(&self, job: &Job) -> Option<Weight> {
        let Products { axes, a, rights } = products(job)?;
        let axes = &routing::weight_axes(axes, job.route.as_ref());
        let siblings = rights.iter().copied().cloned().collect();
        if let Storage::Codes(blocks) = job.storage? {
            let layout = self.code_layout(job, axes, blocks);
            return Some(Weight::Quantized { siblings, axes: axes.clone(), layout });
        }
        let dtype = match stored_type(rights.iter().copied()) {
            DType::F32 => self.half.unwrap_or(DType::F32),
            own => own,
        };
        let columns = claret_graph::fuse::volume(&axes.n).at(&[]) as u64;
        let packing = Packing::choose(self.target, self.atom(job, a, &rights), columns, dtype);
        let packing = if self.takes_pairs(axes, a, &rights) { packing.in_pairs() } else { packing };
        Some(Weight::Packed { siblings, axes: axes.clone(), packing })
    }

    fn contraction(&mut self, job: &Job) -> Contraction {
        let Products { axes, a, rights } = products(job).expect("the job is a product");
        let atom = self.atom(job, a, &rights);
        let b = match self.packed(job) {
            Some(weight @ Weight::Packed { packing, .. }) => {
                Right::Packed(self.weight(weight), packing)
            }
            Some(weight @ Weight::Quantized { layout, .. }) => match layout {
                CodeLayout::Records(records) => Right::Quantized(self.weight(weight), records),
                CodeLayout::Strips(blocks) => Right::Strips(self.weight(weight), blocks),
            },
            _ => Right::Computed(self.expr(&self.with_copies(rights[0]))),
        };
        let with_stores = job.groups.chunks(job.results as usize).flat_map(<[Group]>::last);
        let siblings = with_stores.map(|group| self.stores(group)).collect();
        Contraction {
            atom,
            accuracy: self.accuracy(job, a, &rights),
            may_sum_halves: atom == Atom::Fma
                && self.precision == Precision::F16
                && self.target.computes_halves()
                && self.target.infinities,
            axes: axes.clone(),
            statistics: job.statistics.iter().map(|(op, body)| (*op, self.expr(body))).collect(),
            results: job.results,
            a: self.expr(&self.with_copies(a)),
            b,
            route: job.route.as_ref().map(|route| self.route(route)),
            siblings,
            piece: job.piece.clone(),
        }
    }

    fn route(&mut self, route: &Route) -> Route {
        Route {
            pick: self.expr(&route.pick),
            count: route.count,
            origin: self.origin(route.origin),
        }
    }

    /// The node of a gather, counted from that of the task's first.
    fn origin(&mut self, origin: Origin) -> Origin {
        let first = self.first_gather.get_or_insert(origin);
        Origin(origin.0.wrapping_sub(first.0))
    }

    /// Adds an invocation for each launch of an opaque primitive.
    fn opaque(&mut self, opaque: &Opaque, outputs: &[Tensor], job: &Job) {
        let graph = &self.fused.graph;
        let inputs = opaque.inputs().collect_vec();
        let types = |tensors: &[Tensor]| tensors.iter().map(|&it| graph[it].dtype).collect();
        let fault_code = graph[outputs[0]].origin.0 + 1;
        let mut routine = Routine::new(self.target, types(&inputs), types(outputs), fault_code);
        routines::write(&mut routine, &opaque.primitive);
        let scratch =
            routine.scratch.into_iter().map(|(dtype, len)| self.scratch.add(dtype, vec![len]));
        let scratch = scratch.collect_vec();
        for launch in routine.launches {
            // A kernel may be given one tensor twice.
            let bind = |&argument: &Argument| match argument {
                Argument::Input(number) => self.locate(inputs[number]),
                Argument::Output(number) => self.locate(outputs[number]),
                Argument::Scratch(number) => self.locate(scratch[number]),
                Argument::Fault => (Source::Fixed(Slot::Fault), Operand::dense(DType::U32, vec![])),
            };
            let mut operands = launch.buffers.iter().map(bind).collect_vec();
            for ((_, operand), argument) in operands.iter_mut().zip(&launch.buffers) {
                operand.written = !matches!(argument, Argument::Input(_));
            }
            self.operands = operands;
            let conditions =
                launch.conditions.iter().cloned().chain([&launch.groups - 1]).collect();
            let when = vec![When { conditions, expected: true }];
            self.invoke(job, Work::Custom(launch), Schedule::default(), when);
        }
    }

    fn stores(&mut self, group: &Group) -> Vec<Store> {
        let copy = |store: &Store| {
            Some(Store { tensor: *self.copies.get(&store.tensor)?, ..store.clone() })
        };
        let copies = group.stores.iter().filter_map(copy).collect_vec();
        group.stores.iter().chain(&copies).map(|store| self.store(store)).collect()
    }

    fn store(&mut self, Store { tensor, coords, value }: &Store) -> Store {
        let value = self.expr(value);
        Store { tensor: self.written(*tensor), coords: coords.clone(), value }
    }

    /// The number of an operand that the task writes.
    fn written(&mut self, tensor: Tensor) -> Tensor {
        let operand = self.tensor(tensor);
        self.operands[operand.index()].1.written = true;
        operand
    }

    /// An `operand` of a product, which loads rounded copies where there are any.
    fn with_copies(&self, operand: &Expr) -> Expr {
        operand.replace_reads(|part| match part.kind() {
            Kind::Load(tensor, coords) if self.copies.contains_key(tensor) => {
                Expr::new(part.dtype(), Kind::Load(self.copies[tensor], coords.clone()))
            }
            _ => part,
        })
    }

    /// `expr` in terms of the task's operands.
    fn expr(&mut self, expr: &Expr) -> Expr {
        expr.replace_reads(|part| {
            let kind = match part.kind() {
                Kind::Load(tensor, coords) => Kind::Load(self.tensor(*tensor), coords.clone()),
                Kind::Gather(tensor, coords, origin) => {
                    let origin = self.origin(*origin);
                    let packed = self.packed_tables.get(tensor);
                    match packed.and_then(|it| Some((it.clone(), it.table_coords(coords)?))) {
                        Some((weight, coords)) => Kind::Gather(self.weight(weight), coords, origin),
                        None => Kind::Gather(self.tensor(*tensor), coords.clone(), origin),
                    }
                }
                _ => unreachable!("it is a read"),
            };
            Expr::new(part.dtype(), kind)
        })
    }

    /// Where `tensor` is, and how it is stored there.
    fn locate(&mut self, tensor: Tensor) -> (Source, Operand) {
        if let Some(&original) = self.originals.get(&tensor) {
            let (_, operand) = self.locate(original);
            return (Source::Activation(tensor), Operand { dtype: DType::BF16, ..operand });
        }
        if let Some(scratch) = self.scratch.get(tensor) {
            let operand = Operand::dense(scratch.dtype, scratch.shape.clone());
            return (Source::Activation(tensor), operand);
        }
        let graph = &self.fused.graph;
        let node = &graph[tensor];
        let order = self.fused.layouts.order(graph, tensor);
        let source = match (&node.op, self.fused.output_position(tensor)) {
            (Op::Constant(_), _) => return self.locate_weight(Weight::Plain { tensor, order }),
            _ if graph.replaced_input() == Some(tensor) => Source::Fixed(Slot::Output(0)),
            (Op::Input(position), _) => Source::Fixed(Slot::Input(*position)),
            (_, Some(position)) => Source::Fixed(Slot::Output(position)),
            (_, None) => Source::Activation(tensor),
        };
        let half = self.half.filter(|_| self.halves.contains(&tensor));
        let dtype = half.unwrap_or(node.dtype.carrier());
        (source, Operand { dtype, shape: node.shape.clone(), order, written: false })
    }

    fn locate_weight(&mut self, weight: Weight) -> (Source, Operand) {
        let operand = weight.operand(&self.fused.graph);
        let weights = &mut self.bindings.weights;
        let number = *self.weight_numbers.entry(weight).or_insert_with_key(|weight| {
            weights.push(weight.clone());
            weights.len() - 1
        });
        (Source::Fixed(Slot::Weight(number)), operand)
    }

    fn tensor(&mut self, tensor: Tensor) -> Tensor {
        let located = self.locate(tensor);
        self.operand(located)
    }

    fn weight(&mut self, weight: Weight) -> Tensor {
        let located = self.locate_weight(weight);
        self.operand(located)
    }

    /// The number of an operand of the task being made.
    fn operand(&mut self, (source, operand): (Source, Operand)) -> Tensor {
        if let Some(known) = self.operands.iter().position(|(other, _)| *other == source) {
            return Tensor(known as u32);
        }
        self.operands.push((source, operand));
        Tensor(self.operands.len() as u32 - 1)
    }
}
