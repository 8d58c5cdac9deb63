//! Split-K, and its like for reductions and attention: a long sum with few results is cut into
//! pieces, whose sums a second launch adds up.
//!
//! A template gives each result to one work-group, so such a sum would leave most of a device idle.
//! Both ways are bound, and each run's sizes choose between them. The pieces depend only on those
//! sizes, so equal runs add in the same order. No sum's accuracy depends on the choice.

use claret_graph::fuse::{Anchor, Group, Rows, Store, extents, volume};
use claret_graph::{Attention, Axes, Expr, Kind, identity};
use claret_kernel::{BinaryOp, DType, DeviceClass, Index, Target, UnaryOp, Var};
use itertools::Itertools;

use super::attention::{total_with_sink, weighted_mean};
use super::halves::stored_type;
use super::jobs::{Job, Scratch, When};
use crate::templates::gemv;

/// When a sum is cut, and how finely.
struct Rule {
    most_results_per_core: i64,
    least_length: i64,
    piece_length: i64,
}

/// Below these lengths one work-group takes no longer than another launch does.
const ALONG_MEMORY: Rule =
    Rule { most_results_per_core: 2, least_length: 1 << 16, piece_length: 4096 };
/// Across memory, few work-items can share a row.
const ACROSS_MEMORY: Rule =
    Rule { most_results_per_core: 32, least_length: 1 << 12, piece_length: 256 };
/// A piece is no shorter than a GPU's deepest slice.
const PRODUCT: Rule =
    Rule { most_results_per_core: 128, least_length: 1 << 14, piece_length: 1024 };
const MOST_PRODUCT_PIECES: i64 = 256;
/// The rows and the columns of a tile that keeps a warp-group product busy.
const LARGE_TILE_SIDE: i64 = 128;
/// Halving a shorter sum gains less than adding the halves costs.
const LEAST_HALVED_LENGTH: i64 = 8192;
/// A device with fewer cores counts as having this many, since each takes several groups.
const LEAST_CORES: u32 = 8;

/// Keys are cut only for as many queries as one atom has rows, as in decoding.
const MOST_QUERIES: i64 = 16;
/// The keys in a piece. They are cut once there are more than a few pieces.
const PIECE_KEYS: i64 = 128;
const MOST_UNCUT_PIECES: i64 = 4;
/// The keys in a piece on a GPU with no matrix unit, which is slower over each.
const PLAIN_PIECE_KEYS: i64 = 32;

/// How often the sum of a reduction's pieces may be cut again.
const MOST_ROUNDS: usize = 2;
/// The numbers of the axes that are made here start from this. No graph has so many.
const FIRST_AXIS: usize = 1000;

pub(super) struct Splitter<'a> {
    pub scratch: &'a mut Scratch,
    pub target: &'a Target,
}

/// A scratch tensor with an element for each position of some axes.
struct Partial {
    /// Writes a value there.
    store: Store,
    /// Reads it back.
    load: Expr,
}

/// `expr`, with each result replaced by its entry in `results`.
fn with_results(expr: &Expr, results: &[Expr]) -> Expr {
    expr.edit(|part| match part.kind() {
        Kind::Result(number) => results[*number].clone(),
        _ => part,
    })
}

pub(super) fn stores_with_results(stores: &[Store], results: &[Expr]) -> Vec<Store> {
    let store =
        |store: &Store| Store { value: with_results(&store.value, results), ..store.clone() };
    stores.iter().map(store).collect()
}

/// A job of rows that is part of `whole`.
fn rows_job(whole: &Group, rows: Rows, stores: Vec<Store>) -> Job {
    Job::new(vec![Group { anchor: Anchor::Rows(rows), stores, origins: whole.origins.clone() }])
}

/// Those of `axes` whose extent is not 1.
pub(super) fn proper(axes: impl IntoIterator<Item = Var>) -> Vec<Var> {
    axes.into_iter().filter(|axis| !axis.extent().is(1)).collect()
}

/// Attention's result, from its weighted `sums`, its `largest` score and its weights' `total`.
fn attention_mean(attention: &Attention, sums: &Expr, largest: &Expr, total: &Expr) -> Expr {
    weighted_mean(attention.zero_rows, sums, &total_with_sink(attention, total, largest))
}

impl Splitter<'_> {
    /// The jobs that do the work of `job` at any sizes.
    pub fn split(&mut self, mut job: Job) -> Vec<Job> {
        let when = std::mem::take(&mut job.when);
        let scalars = std::mem::take(&mut job.scalars);
        let ranges = std::mem::take(&mut job.ranges);
        let inherit = |part: Job| Job {
            when: [&when[..], &part.when].concat(),
            scalars: scalars.clone(),
            ranges: ranges.iter().copied().filter(|range| part.stores(range.of)).collect(),
            ..part
        };
        self.parts(job).into_iter().map(inherit).collect()
    }

    fn parts(&mut self, job: Job) -> Vec<Job> {
        match job.groups[0].anchor.clone() {
            Anchor::Rows(rows) => self.split_rows(job, &rows, 0),
            Anchor::Contract { axes, a, .. } if a.dtype().is_float() && job.results == 1 => {
                self.split_product(job, &axes)
            }
            Anchor::Attention(attention) => self.split_attention(job, &attention),
            _ => vec![job],
        }
    }

    /// The conditions of `rule` for so many `results` of such a `length`.
    fn conditions(&self, rule: &Rule, results: &Index, length: &Index) -> Vec<Index> {
        let cores = i64::from(self.target.compute_units.max(LEAST_CORES));
        vec![length - rule.least_length, -results + rule.most_results_per_core * cores]
    }

    /// The jobs that `cut` gives where all `conditions` are zero or more, and that `whole` gives elsewhere.
    fn either(
        &mut self,
        conditions: Vec<Index>,
        whole: impl FnOnce(&mut Self) -> Vec<Job>,
        cut: impl FnOnce(&mut Self) -> Vec<Job>,
    ) -> Vec<Job> {
        let when = |expected| When { conditions: conditions.clone().into(), expected };
        if when(true).is_impossible() {
            return whole(self);
        }
        let only_if = |expected: bool, mut job: Job| {
            job.when.insert(0, when(expected));
            job
        };
        let mut jobs = cut(self).into_iter().map(|job| only_if(true, job)).collect_vec();
        if !when(false).is_impossible() {
            jobs.extend(whole(self).into_iter().map(|job| only_if(false, job)));
        }
        jobs
    }

    fn partial(&mut self, axes: &[Var], value: Expr) -> Partial {
        let dtype = value.dtype();
        let tensor = self.scratch.add(dtype, extents(axes));
        let coords = axes.iter().map(Index::from).collect_vec();
        let load = Expr::new(dtype, Kind::Load(tensor, coords.clone()));
        Partial { store: Store { tensor, coords, value }, load }
    }

    fn split_product(&mut self, job: Job, axes: &Axes) -> Vec<Job> {
        if !job.statistics.is_empty() {
            return vec![job];
        }
        let kept = [&axes.g[..], &axes.m, &axes.n].concat();
        let results = volume(&kept);
        let length = volume(&axes.k);
        let mut conditions = self.conditions(&PRODUCT, &results, &length);
        if job.storage.is_some() && gemv::shares_out(self.target, axes) {
            conditions.push(volume(&axes.m) - gemv::MOST_ROWS - 1);
        }
        let pieces = (&length / PRODUCT.piece_length).least(MOST_PRODUCT_PIECES).greatest(2);
        let whole = |this: &mut Self| this.halve_product(job.clone(), axes);
        self.either(conditions, whole, |this| this.cut_product(job.clone(), axes, pieces))
    }

    /// Cuts the sum of a 16-bit product in two, where that lets each core take a large tile. With
    /// small ones, a warp-group product waits for the shared cache.
    fn halve_product(&mut self, job: Job, axes: &Axes) -> Vec<Job> {
        let Anchor::Contract { a, b, .. } = &job.groups[0].anchor else { return vec![job] };
        if !self.target.warp_group_mma || job.storage.is_some() || !stored_type([a, b]).is_half() {
            return vec![job];
        }
        let results = volume(&[&axes.g[..], &axes.m, &axes.n].concat());
        let large_tiles = i64::from(self.target.compute_units) * LARGE_TILE_SIDE.pow(2);
        let conditions = vec![
            volume(&axes.k) - LEAST_HALVED_LENGTH,
            volume(&axes.m) - LARGE_TILE_SIDE,
            &results - large_tiles / 4,
            -results + large_tiles / 2,
        ];
        self.either(
            conditions,
            |_| vec![job.clone()],
            |this| this.cut_product(job.clone(), axes, 2.into()),
        )
    }

    fn cut_product(&mut self, job: Job, axes: &Axes, pieces: Index) -> Vec<Job> {
        let kept = [&axes.g[..], &axes.m, &axes.n].concat();
        let piece = Var::axis(FIRST_AXIS, pieces);
        let partial_axes = [std::slice::from_ref(&piece), &kept].concat();
        let mut first = Job { piece: Some(piece.clone()), ..job };
        let mut seconds = Vec::new();
        for group in &mut first.groups {
            let sums = self.partial(&partial_axes, Expr::result(0, DType::F32));
            let rows = Rows {
                axes: kept.clone(),
                over: vec![piece.clone()],
                reductions: vec![(BinaryOp::Add, sums.load)],
                contiguous: false,
            };
            let stores = std::mem::replace(&mut group.stores, vec![sums.store]);
            seconds.push(rows_job(group, rows, stores));
        }
        [vec![first], seconds].concat()
    }

    /// This is flash-decoding. It also turns the result that the stores read, which is a mean, into
    /// the sums that the templates give.
    fn split_attention(&mut self, job: Job, attention: &Attention) -> Vec<Job> {
        let axes = &attention.axes;
        let [sums, largest, total] = [0, 1, 2].map(|number| Expr::result(number, DType::F32));
        let mean = attention_mean(attention, &sums, &largest, &total);
        let mut whole = job.clone();
        whole.groups[0].stores = stores_with_results(&job.groups[0].stores, &[mean]);

        let cores = Index::from(self.target.compute_units);
        let heads = volume(&axes.g);
        let keys = volume(&axes.k);
        let is_plain_gpu =
            self.target.class != DeviceClass::Cpu && self.target.matrix_units.is_empty();
        let piece_keys = if is_plain_gpu { PLAIN_PIECE_KEYS } else { PIECE_KEYS };
        let conditions = vec![
            &keys - MOST_UNCUT_PIECES * piece_keys - 1,
            -volume(&axes.m) + MOST_QUERIES,
            &cores - &heads * 2,
        ];
        self.either(
            conditions,
            |_| vec![whole],
            |this| {
                let pieces = keys.div_ceil(piece_keys).least(cores / heads).greatest(2);
                this.cut_attention(job, attention, pieces)
            },
        )
    }

    /// One launch attends to each piece of the keys, and a second merges their softmaxes.
    fn cut_attention(&mut self, job: Job, attention: &Attention, pieces: Index) -> Vec<Job> {
        let axes = &attention.axes;
        let piece = Var::axis(FIRST_AXIS, pieces);
        let row = [std::slice::from_ref(&piece), &axes.g, &axes.m].concat();
        let [sums, largest, total] = [0, 1, 2].map(|number| Expr::result(number, DType::F32));
        let sums = self.partial(&[&row[..], &axes.n].concat(), sums);
        let largest = self.partial(&row, largest);
        let total = self.partial(&row, total);

        // Until a key is unmasked every weight is zero, and not NaN.
        let [most, all_sums, all_totals] = [0, 1, 2].map(|number| Expr::result(number, DType::F32));
        let has_key = most.binary(BinaryOp::Ne, most.literal(f64::NEG_INFINITY));
        let weight = (&largest.load - has_key.select(&most, most.literal(0.0))).unary(UnaryOp::Exp);
        let rows = Rows {
            axes: [&axes.g[..], &axes.m, &axes.n].concat(),
            over: vec![piece.clone()],
            reductions: vec![
                (BinaryOp::Max, largest.load),
                (BinaryOp::Add, sums.load * &weight),
                (BinaryOp::Add, total.load * &weight),
            ],
            contiguous: false,
        };
        let mean = attention_mean(attention, &all_sums, &most, &all_totals);
        let stores = stores_with_results(&job.groups[0].stores, &[mean]);
        let second = rows_job(&job.groups[0], rows, stores);
        let mut first = Job { piece: Some(piece), ..job };
        first.groups[0].stores = vec![sums.store, largest.store, total.store];
        vec![first, second]
    }

    fn split_rows(&mut self, job: Job, rows: &Rows, round: usize) -> Vec<Job> {
        if rows.reductions.is_empty() || round == MOST_ROUNDS {
            return vec![job];
        }
        let rule = if rows.contiguous { &ALONG_MEMORY } else { &ACROSS_MEMORY };
        let conditions = self.conditions(rule, &volume(&rows.axes), &volume(&rows.over));
        let group = job.groups[0].clone();
        self.either(
            conditions,
            |_| vec![job],
            |this| this.cut_rows(&group, rows, &RowSplit::new(rows, rule, round), round),
        )
    }

    /// Two launches for each run of reductions that need none of each other's results, and one for
    /// the stores along a row.
    fn cut_rows(&mut self, group: &Group, rows: &Rows, split: &RowSplit, round: usize) -> Vec<Job> {
        let (each_element, once): (Vec<_>, Vec<_>) =
            group.stores.iter().cloned().partition(|store| store.varies_along(&rows.over));
        let in_memory_order = |along: &[Var]| match rows.contiguous {
            true => [&rows.axes, along].concat(),
            false => [along, &rows.axes].concat(),
        };
        let mut jobs = Vec::new();
        let mut totals = Vec::new();
        for run in rows.reductions.chunk_by(|_, (_, next)| !next.uses_results()) {
            let own = run
                .iter()
                .enumerate()
                .map(|(number, (_, body))| Expr::result(number, body.dtype()))
                .collect_vec();
            let partial =
                |value: &Expr| self.partial(&in_memory_order(&split.pieces), value.clone());
            let (piece_stores, piece_loads): (Vec<_>, Vec<_>) =
                own.iter().map(partial).map(|it| (it.store, it.load)).unzip();
            let first = Rows {
                axes: in_memory_order(&split.pieces),
                over: split.within.clone(),
                reductions: run
                    .iter()
                    .map(|(op, body)| (*op, split.term(&with_results(body, &totals), *op)))
                    .collect(),
                contiguous: rows.contiguous,
            };
            jobs.push(rows_job(group, first, piece_stores));

            let is_last = totals.len() + run.len() == rows.reductions.len();
            let mut stores = Vec::new();
            if is_last {
                stores = stores_with_results(&once, &[&totals[..], &own].concat());
            }
            if !is_last || !each_element.is_empty() {
                for total in own.into_iter().map(|value| self.partial(&rows.axes, value)) {
                    stores.push(total.store);
                    totals.push(total.load);
                }
            }
            let reductions = run.iter().map(|(op, _)| *op).zip(piece_loads).collect();
            let second = Rows { over: split.pieces.clone(), reductions, ..rows.clone() };
            let second_job = rows_job(group, second.clone(), stores);
            jobs.extend(self.split_rows(second_job, &second, round + 1));
        }
        if !each_element.is_empty() {
            let elements = Rows { axes: in_memory_order(&rows.over), ..Rows::default() };
            jobs.push(rows_job(group, elements, stores_with_results(&each_element, &totals)));
        }
        jobs
    }
}

/// A row in pieces, each of which takes some positions of one axis, one position of each axis before
/// that, and all of those after it.
struct RowSplit {
    /// The axes that pick a piece, and those within it.
    pieces: Vec<Var>,
    within: Vec<Var>,
    /// The axis that is cut, and its value in terms of those.
    axis: Var,
    position: Index,
}

impl RowSplit {
    fn new(rows: &Rows, rule: &Rule, round: usize) -> Self {
        let fits = |at: usize| {
            let inner =
                volume(&rows.over[at + 1..]).as_constant().filter(|&it| it <= rule.piece_length)?;
            Some((at, 1_i64 << (rule.piece_length / inner).ilog2()))
        };
        let (at, step) = (0..rows.over.len()).find_map(fits).expect("the innermost axis fits");
        let axis = rows.over[at].clone();
        // Only an axis that is the whole row's outermost is sure to be long.
        let length = if at == 0 { step.into() } else { axis.extent().least(step) };
        let piece = Var::axis(FIRST_AXIS + 2 * round, axis.extent().div_ceil(step));
        let offset = Var::axis(FIRST_AXIS + 2 * round + 1, length);
        Self {
            position: Index::from(&piece) * step + &offset,
            pieces: proper(rows.over[..at].iter().cloned().chain([piece])),
            within: proper([offset].into_iter().chain(rows.over[at + 1..].iter().cloned())),
            axis,
        }
    }

    /// `body` in terms of the pieces. Past the row's end it changes no reduction by `op`.
    fn term(&self, body: &Expr, op: BinaryOp) -> Expr {
        let inside = body.substitute(&|var| (*var == self.axis).then(|| self.position.clone()));
        let exists = self.axis.extent() - 1 - &self.position;
        Expr::guard([exists], inside, identity(op, body.dtype()).into())
    }
}
