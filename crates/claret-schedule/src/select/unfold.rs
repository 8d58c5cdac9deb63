//! A convolution over few channels, such as an image's, has no 16 bytes side by side for an async copy
//! to take. So where it is large, an elementwise launch first moves some taps in beside the channels.
//! A phone does the same for bytes, having too few registers to gather them.
//!
//! For bytes that is space-to-depth, with zero weights for the taps that the window lacks. Those would
//! spread a neighbour's infinity. So floats are unfolded along the width, and padded with zeros, and
//! the product skips the copies of the rows that the window lacks.

use claret_graph::fuse::{Anchor, Fused, Group, Rows, Store, extents, volume};
use claret_graph::{Axes, Expr, Kind, Tensor};
use claret_kernel::index::unflatten;
use claret_kernel::{DType, DeviceClass, Index, Target, Var};
use itertools::{Itertools, chain};

use super::halves::stored_type;
use super::jobs::{Job, Scratch, When};
use super::siblings::Storage;
use super::split::proper;
use crate::Precision;
use crate::task::atom::{LINE_BYTES, VECTOR_BYTES};

/// A shorter sum is gathered element by element in less time than it takes to unfold.
const LEAST_TERMS: i64 = 48;
/// With fewer elements of the left operand for each core, another launch costs more than it saves.
const LEAST_ELEMENTS_PER_CORE: i64 = 24 << 10;
/// The most elements of the new tensor for each one of the result.
const MOST_GROWTH: i64 = 2;
/// The most arithmetic that is repeated for each tap, to save a launch before the unfolding.
const MOST_REPEATED_COST: usize = 4;
/// The numbers of the axes that are made here start from this. No graph has so many.
const FIRST_AXIS: usize = 800;

/// One axis of a window: the operand depends on two axes only through `stride * output + tap`.
#[derive(Clone)]
struct WindowAxis {
    output: Var,
    tap: Var,
    stride: i64,
    size: i64,
    /// How many neighbouring taps go in beside the channels.
    block: i64,
}

impl WindowAxis {
    /// The window that `coord` of the operand `a` slides, if it slides one and leaves no gaps.
    fn of(a: &Expr, axes: &Axes, coord: &Index) -> Option<Self> {
        let only =
            |axes: &[Var]| axes.iter().filter(|it| coord.uses(it)).exactly_one().ok().cloned();
        let output = only(&axes.m)?;
        let tap = only(&axes.k)?;
        let stride = (coord.with(&output, 1) - coord.with(&output, 0)).as_constant()?;
        let size = tap.extent().as_constant()?;
        let offset = Index::from(&output) * stride + &tap;
        let slid = a.with_axes(&[output.clone(), tap.clone()], &[0.into(), offset]);
        let slides = (1..=size).contains(&stride) && slid == *a;
        slides.then_some(Self { output, tap, stride, size, block: 1 })
    }

    /// The blocks in a window.
    fn blocks(&self) -> i64 {
        (self.size + self.block - 1) / self.block
    }

    /// The pixels between two positions of the new tensor.
    fn pitch(&self) -> i64 {
        if self.block == 1 { 1 } else { self.stride }
    }

    /// The new tensor's positions between two outputs.
    fn step(&self) -> i64 {
        self.stride / self.pitch()
    }

    /// The new tensor's extent.
    fn positions(&self) -> Index {
        (self.output.extent() - 1) * self.step() + self.blocks()
    }

    /// The offset of the last pixel that any output takes.
    fn last_offset(&self) -> Index {
        (self.output.extent() - 1) * self.stride + self.size - 1
    }
}

fn elements_in(bytes: u32, dtype: DType) -> i64 {
    i64::from(bytes) / dtype.size() as i64
}

/// The least length from `length` on that is a multiple of `unit`, or divides that power of two.
fn aligned(length: i64, unit: i64) -> i64 {
    let length = length as u64;
    length.next_multiple_of(length.next_power_of_two().min(unit as u64)) as i64
}

/// Settles which taps of `windows` go in beside so many `channels`.
fn choose_blocks(windows: &mut [WindowAxis], channels: i64, dtype: DType) {
    let copied = elements_in(VECTOR_BYTES, dtype);
    let strides: i64 = windows.iter().map(|window| window.stride).product();
    let is_dense = dtype.is_int() && 2 * channels * strides >= copied;
    let (last, outer) = windows.split_last_mut().expect("there is a window");
    // Aligned, each lane of a vector has a constant tap.
    last.block = if is_dense { last.stride } else { aligned(last.size, copied) };
    let can_skip_taps = dtype.is_int() || last.block % copied == 0;
    for window in outer.iter_mut().filter(|it| can_skip_taps || it.size % it.stride == 0) {
        window.block = window.stride;
    }
}

/// How a convolution's operand is stored anew: its other rows' axes, a position for each window, and
/// then the depth, which is the channels, the taps of a block in each window, and padding.
struct Unfolding {
    batch: Vec<Var>,
    windows: Vec<WindowAxis>,
    channels: Vec<Var>,
    depth: Var,
    dtype: DType,
}

/// The channels and the taps at some depth.
struct Digits {
    channels: Vec<Index>,
    /// For each window, the tap within its block.
    taps: Vec<Index>,
    /// Negative in the padding.
    exists: Index,
}

impl Unfolding {
    fn of(a: &Expr, axes: &Axes, dtype: DType) -> Option<Self> {
        let read = a.reads().into_iter().exactly_one().ok()?;
        let Kind::Load(_, coords) = read.kind() else { return None };
        let mut windows = coords.iter().filter_map(|at| WindowAxis::of(a, axes, at)).collect_vec();
        let own_axes = windows.iter().flat_map(|it| [it.output.clone(), it.tap.clone()]);
        let own_axes = own_axes.collect_vec();
        let others =
            |axes: &[Var]| axes.iter().filter(|it| !own_axes.contains(it)).cloned().collect_vec();
        let channels = others(&axes.k);
        let count = volume(&channels).as_constant()?;
        let copied = elements_in(VECTOR_BYTES, dtype);
        if windows.is_empty() || count >= copied || !own_axes.iter().all_unique() {
            return None;
        }

        choose_blocks(&mut windows, count, dtype);
        let filled = count * windows.iter().map(|window| window.block).product::<i64>();
        // A copy costs by the cache lines that it touches, so no depth straddles two needlessly.
        let depth = aligned(filled, elements_in(LINE_BYTES, dtype)).max(copied);
        let per_row = depth * windows.iter().map(WindowAxis::step).product::<i64>();
        let is_modest = !(volume(&axes.n) * MOST_GROWTH).is_below(per_row);
        let depth = Var::axis(FIRST_AXIS, depth);
        is_modest.then(|| Self { batch: others(&axes.m), windows, channels, depth, dtype })
    }

    /// Whether each pixel is stored only once.
    fn is_space_to_depth(&self) -> bool {
        self.windows.iter().all(|window| window.block <= window.stride)
    }

    fn digits(&self) -> Digits {
        let blocks = self.windows.iter().map(|window| Index::from(window.block)).collect_vec();
        let (channel, tap) = Index::from(&self.depth).div_mod(&blocks.iter().product());
        Digits {
            channels: unflatten(&channel, &extents(&self.channels)),
            taps: unflatten(&tap, &blocks),
            exists: volume(&self.channels) - 1 - channel,
        }
    }

    /// An axis for each window, of the extent that `extent` gives.
    fn window_axes(&self, extent: impl Fn(&WindowAxis) -> Index) -> Vec<Var> {
        let numbered = self.windows.iter().zip(FIRST_AXIS + 1..);
        numbered.map(|(window, id)| Var::axis(id, extent(window))).collect()
    }

    /// The new tensor's axes, and its element in terms of those.
    fn element(&self, a: &Expr) -> (Vec<Var>, Expr) {
        let Digits { channels, taps, exists } = self.digits();
        let positions = self.window_axes(WindowAxis::positions);
        let mut from = self.channels.clone();
        let mut to = channels;
        let mut conditions = vec![exists];
        for ((window, position), tap) in self.windows.iter().zip(&positions).zip(taps) {
            let offset = Index::from(position) * window.pitch() + &tap;
            conditions.push(match window.blocks() {
                1 => -tap + window.size - 1,
                _ => window.last_offset() - &offset,
            });
            from.extend([window.output.clone(), window.tap.clone()]);
            to.extend([0.into(), offset]);
        }
        let axes = chain!(self.batch.clone(), positions, [self.depth.clone()]).collect();
        (axes, Expr::guard(conditions, a.with_axes(&from, &to), a.literal(0.0)))
    }

    /// The product of `a` and `b` over `axes`, once `tensor` holds the former anew.
    fn product(&self, tensor: Tensor, axes: &Axes, a: &Expr, b: &Expr) -> Anchor {
        let Digits { channels, taps, exists } = self.digits();
        let blocks = self.window_axes(|window| window.blocks().into());
        let mut from = self.channels.clone();
        let mut to = channels;
        let mut conditions = vec![exists];
        let mut is_own_pixel = Vec::new();
        let mut coords = self.batch.iter().map(Index::from).collect_vec();
        for ((window, block), tap) in self.windows.iter().zip(&blocks).zip(taps) {
            let tap = Index::from(block) * window.block + tap;
            let is_in_window = -&tap + window.size - 1;
            if self.dtype.is_float() && window.blocks() > 1 {
                is_own_pixel.push(is_in_window.clone());
            }
            conditions.push(is_in_window);
            from.push(window.tap.clone());
            to.push(tap);
            coords.push(Index::from(&window.output) * window.step() + block);
        }
        coords.push(Index::from(&self.depth));
        let summed = chain!(blocks, [self.depth.clone()]).filter(|it| !it.extent().is(1)).collect();
        let pixel = Expr::new(self.dtype, Kind::Load(tensor, coords)).cast(a.dtype());
        Anchor::Contract {
            axes: Axes { k: summed, ..axes.clone() },
            a: Expr::guard(is_own_pixel, pixel, a.literal(0.0)),
            b: Expr::guard(conditions, b.with_axes(&from, &to), b.literal(0.0)),
        }
    }
}

/// Whether the epilogue of `group` reads `tensor`.
fn stores_read(group: &Group, tensor: Option<Tensor>) -> bool {
    group.stores.iter().flat_map(|store| store.value.reads()).any(|read| read.source() == tensor)
}

pub(super) struct Unfolder<'a> {
    pub fused: &'a Fused,
    pub scratch: &'a mut Scratch,
    pub target: &'a Target,
    pub precision: Precision,
}

impl Unfolder<'_> {
    /// `jobs`, with both ways to run each convolution over few channels.
    pub fn unfold(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        let gains = self.target.async_copy || self.target.class == DeviceClass::Mobile;
        if !gains || self.target.matrix_units.is_empty() {
            return jobs;
        }
        let mut done = Vec::new();
        for job in jobs {
            let ways = self.ways(&job, done.last_mut());
            done.extend(ways.unwrap_or_else(|| vec![job]));
        }
        done.retain(|job| !job.when.iter().any(When::is_impossible));
        done
    }

    /// The type that a product's operands are multiplied in, if it is narrow enough to gain.
    fn narrow_type(&self, a: &Expr, b: &Expr) -> Option<DType> {
        match stored_type([a, b]) {
            dtype if !self.target.async_copy => Some(dtype).filter(|dtype| dtype.is_int()),
            DType::F32 => self.precision.stored_half(self.target),
            dtype => Some(dtype),
        }
    }

    /// `a`, computing what `maker` would store for it, if that is elementwise work for it alone.
    fn with_maker(&self, a: &Expr, maker: &Job, unfolding: &Unfolding) -> Option<Expr> {
        let group = &maker.groups[0];
        let (Anchor::Rows(rows), [store]) = (&group.anchor, &group.stores[..]) else { return None };
        let is_own_axis = |at: &Index| at.as_var().is_some() || at.is(0);
        let applies = rows.reductions.is_empty()
            && maker.when.is_empty()
            && maker.scalars.is_empty()
            && maker.ranges.is_empty()
            && a.reads()[0].source() == Some(store.tensor)
            && self.fused.readers(store.tensor) == 1
            && self.fused.output_position(store.tensor).is_none()
            && store.coords.iter().all(is_own_axis)
            && (unfolding.is_space_to_depth() || store.value.cost() <= MOST_REPEATED_COST);
        let computed = |read: Expr| {
            let own = |var: &Var| store.coords.iter().position(|at| at.as_var() == Some(var));
            store.value.substitute(&|var| Some(read.indices()[own(var)?].clone()))
        };
        applies.then(|| a.replace_reads(computed))
    }

    /// The jobs that take the place of `job`, if it is such a convolution. They may also do the work
    /// of the one `before` it.
    fn ways(&mut self, job: &Job, before: Option<&mut Job>) -> Option<Vec<Job>> {
        let [group] = &job.groups[..] else { return None };
        let Anchor::Contract { axes, a, b } = &group.anchor else { return None };
        let is_plain = job.storage == Some(Storage::Values)
            && job.route.is_none()
            && job.encoding.is_none()
            && job.when.is_empty()
            && axes.g.is_empty()
            && !volume(&axes.k).is_below(LEAST_TERMS)
            && !group.origins.iter().any(|&it| self.fused.graph.schedule(it).is_some());
        let unfolding = Unfolding::of(a, axes, self.narrow_type(a, b).filter(|_| is_plain)?)?;

        let least = LEAST_ELEMENTS_PER_CORE * i64::from(self.target.compute_units);
        let conditions = [volume(&axes.m) * volume(&axes.k) - least].into();
        let large = When { conditions, expected: true };
        let small = When { expected: false, ..large.clone() };
        let mut source = a.clone();
        let mut origins = group.origins.iter().take(1).copied().collect_vec();
        if let Some(maker) = before
            && !stores_read(group, a.reads()[0].source())
            && let Some(computed) = self.with_maker(a, maker, &unfolding)
        {
            maker.when.push(small.clone());
            origins.extend(&maker.groups[0].origins);
            source = computed;
        }

        let (own_axes, value) = unfolding.element(&source);
        let tensor = self.scratch.add(unfolding.dtype, extents(&own_axes));
        let store = Store { tensor, coords: own_axes.iter().map(Index::from).collect(), value };
        let rows = Rows { axes: proper(own_axes), ..Rows::default() };
        let origins = origins.into_iter().collect();
        let first =
            Job::new(vec![Group { anchor: Anchor::Rows(rows), stores: vec![store], origins }]);

        let mut second = job.clone();
        second.groups[0].anchor = unfolding.product(tensor, axes, a, b);
        let ways = [(job.clone(), small), (first, large.clone()), (second, large)];
        Some(ways.map(|(job, when)| Job { when: vec![when], ..job }).into())
    }
}
