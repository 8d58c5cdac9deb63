//! Stable sorting and top-k.
//!
//! Short runs are sorted first, and then merged in pairs, each work-item finding its place in a
//! merge by bisection. A run keeps only its first `k` elements, so top-k takes time in proportion
//! to its input.

use claret_kernel::{DType, Index, UnaryOp, Value};

use super::{Result, check_axes, replaced, require, transpose};
use crate::{Argument, Frame, Graph, Routine, Tensor};

/// What [`top_k`] and [`sort`] give.
#[derive(Clone, Copy, Debug)]
pub struct Sorted {
    /// The elements, in order.
    pub values: Tensor,
    /// Where each was along the axis, as `I64`.
    pub indices: Tensor,
}

/// `x` in order along `axis`. Equal elements keep their order, and NaN counts as the largest.
pub fn sort(graph: &mut Graph, x: Tensor, axis: usize, descending: bool) -> Result<Sorted> {
    let shape = check_axes(graph, x, &[axis])?;
    top_k(graph, x, axis, &shape[axis], descending)
}

/// The first `k` elements of [`sort`]: the `largest`, or else the smallest.
pub fn top_k(
    graph: &mut Graph,
    x: Tensor,
    axis: usize,
    k: &Index,
    largest: bool,
) -> Result<Sorted> {
    let from = check_axes(graph, x, &[axis])?;
    if let dtype @ DType::Narrow(_) = graph[x].dtype {
        return Err(super::Error::Type(format!("cannot order {dtype}; cast it first")));
    }
    let fault = || format!("cannot take {k} elements along axis {axis} of {from:?}");
    require(graph, k.clone(), fault)?;
    require(graph, &from[axis] - k, fault)?;
    let last = from.len() - 1;
    let mut swap: Vec<_> = (0..=last).collect();
    swap.swap(axis, last);
    let x = transpose(graph, x, &swap)?;
    let (dtype, shape) = (graph[x].dtype, replaced(&graph[x].shape, last, k));
    let sorter = Sorter {
        rows: shape[..last].iter().product(),
        length: from[axis].clone(),
        keep: k.clone(),
        input: (0, dtype),
        descending: largest,
    };
    let outputs = [(dtype, shape.clone()), (DType::I64, shape)];
    let results = graph.custom("sort", &[x], &outputs, move |r| {
        let runs = sorter.write(r);
        r.for_each("sorted", &(&sorter.rows * &sorter.keep), |k, at| {
            let (row, rank) = (at / k.size(&sorter.keep), at % k.size(&sorter.keep));
            let index = runs.index(k, row, rank);
            k.output(0).at(at).store(k.input(0).at(row * k.size(&sorter.length) + index).load());
            k.output(1).at(at).store(index.cast(DType::I64));
        });
    });
    let (values, indices) = (results[0], results[1]);
    Ok(Sorted {
        values: transpose(graph, values, &swap)?,
        indices: transpose(graph, indices, &swap)?,
    })
}

/// Sorts each row of one of a routine's inputs.
pub(super) struct Sorter {
    pub rows: Index,
    pub length: Index,
    /// How many of each row's first elements are wanted.
    pub keep: Index,
    /// The input's number and type.
    pub input: (usize, DType),
    pub descending: bool,
}

/// Sorted runs of keys and their indices. Each buffer has two halves, which passes take in turn.
pub(super) struct Runs {
    keys: Argument,
    indices: Argument,
    /// The elements between rows.
    pitch: Index,
    /// The start of the half that holds the result.
    result: Index,
}

impl Runs {
    /// The position in `row` of its element of rank `rank`.
    pub fn index<'k>(&self, k: &Frame<'k>, row: Value<'k>, rank: Value<'k>) -> Value<'k> {
        k.buffer(self.indices).at(k.size(&self.result) + row * k.size(&self.pitch) + rank).load()
    }

    fn store<'k>(&self, k: &Frame<'k>, at: Value<'k>, key: Value<'k>, index: Value<'k>) {
        k.buffer(self.keys).at(at).store(key);
        k.buffer(self.indices).at(at).store(index);
    }
}

/// 1 if `a` is more than `b`, and otherwise 0.
fn exceeds(a: &Index, b: impl Into<Index>) -> Index {
    (a - b).greatest(0).least(1)
}

impl Sorter {
    /// The shortest first runs. Lengths are below 2³⁰, which bounds the number of merges.
    const SHORTEST: i64 = 16;
    const MERGES: i64 = 26;
    /// A CPU finds up to this many elements by insertion, in one pass over a long stretch.
    const FEW: i64 = 64;

    pub fn write(&self, r: &mut Routine<'_>) -> Runs {
        let largest_tile = (r.target.local_memory / 12).clamp(32, 2048) as u32;
        let largest_tile = 1 << largest_tile.ilog2();
        let width = match r.is_cpu() {
            true => exceeds(&(Self::FEW + 1).into(), &self.keep) * (1 << 16) + Self::SHORTEST,
            false => largest_tile.into(),
        };
        let pitch = self.length.div_ceil(&width) * width.least(&self.keep);
        let pitch = pitch.least(&self.length);
        let half = &self.rows * &pitch;
        let widths = (0..Self::MERGES).map(|pass| &width * (1_i64 << pass));
        let merges: Index = widths.clone().map(|width| exceeds(&self.length, width)).sum();
        let runs = Runs {
            keys: r.scratch(self.key_type(), &half * 2),
            indices: r.scratch(DType::I32, &half * 2),
            pitch,
            result: merges % 2 * &half,
        };
        if half.is(0) {
            return runs;
        }
        if r.is_cpu() {
            self.insert(r, &runs, &width);
        } else {
            let tiles = [largest_tile / 32, largest_tile / 4, largest_tile].map(|it| it.max(2));
            for (at, tile) in tiles.into_iter().enumerate() {
                let fits = if at == 2 { 0.into() } else { -&self.length + tile };
                let needed = if at == 0 { 0.into() } else { &self.length - tiles[at - 1] - 1 };
                r.when(fits.least(needed), |r| self.bitonic(r, &runs, tile));
            }
        }
        for (pass, width) in widths.enumerate() {
            let halves = [pass % 2, 1 - pass % 2].map(|number| &half * number);
            r.when(&self.length - &width - 1, |r| self.merge(r, &runs, &width, halves));
        }
        runs
    }

    fn key_type(&self) -> DType {
        if self.input.1.size() == 8 { DType::U64 } else { DType::U32 }
    }

    /// An unsigned integer that is less for an element that comes earlier.
    fn key<'k>(&self, k: &Frame<'k>, at: Value<'k>) -> Value<'k> {
        let (element, unsigned) = (k.input(self.input.0).at(at).load(), self.key_type());
        let sign = 1_i64 << (unsigned.bits() - 1);
        let key = if element.dtype().is_float() {
            let element = element.cast(element.dtype().accumulator());
            let bits = element.bitcast(unsigned);
            let ordered = bits.le(sign).select(bits | sign, !bits);
            element.unary(UnaryOp::IsNan).select(!k.builder.zero(unsigned), ordered)
        } else if element.dtype().is_signed() {
            element.cast(unsigned) ^ sign
        } else {
            element.cast(unsigned)
        };
        if self.descending { !key } else { key }
    }

    /// The row that a work-group's run is in, where the run starts there, and where it is stored.
    fn locate<'k>(&self, k: &Frame<'k>, runs: &Runs, width: &Index) -> [Value<'k>; 3] {
        let count = k.size(self.length.div_ceil(width));
        let (row, run) = (k.group() / count, k.group() % count);
        let stored = row * k.size(&runs.pitch) + run * k.size(width.least(&self.keep));
        [row * k.size(&self.length), run * k.size(width), stored]
    }

    /// Makes the first runs by insertion, one to a work-group.
    fn insert(&self, r: &mut Routine<'_>, runs: &Runs, width: &Index) {
        r.launch("sort", 1, &self.rows * self.length.div_ceil(width), |k| {
            let [row, start, first] = self.locate(k, runs, width);
            let (keys, indices) = (k.buffer(runs.keys), k.buffer(runs.indices));
            let (end, keep) = (k.size(&self.length).min(start + k.size(width)), k.size(&self.keep));
            k.builder.for_range(start, end, 1, |index| {
                let key = self.key(k, row + index);
                let hole = k.builder.unset_variable(DType::I32);
                let precedes = || {
                    let at = hole.get();
                    let exists = first.lt(at);
                    exists & key.lt(keys.at(at - 1).masked(exists).load())
                };
                let has_room = (index - start).lt(keep);
                let last = first + (index - start).min(keep - 1);
                let replaces = key.lt(keys.at(last).masked(!has_room).load());
                k.when(has_room | replaces, || {
                    hole.set(last);
                    let shift = || {
                        let at = hole.get();
                        runs.store(k, at, keys.at(at - 1).load(), indices.at(at - 1).load());
                        hole.set(at - 1);
                    };
                    k.builder.while_loop(precedes, shift);
                    runs.store(k, hole.get(), key, index);
                });
            });
        });
    }

    /// Makes the first runs with a bitonic network in local memory. Indices break ties.
    fn bitonic(&self, r: &mut Routine<'_>, runs: &Runs, tile: u32) {
        let threads = r.threads((tile / 2).min(512));
        r.launch("sort", threads, &self.rows * self.length.div_ceil(tile), |k| {
            let [row, start, first] = self.locate(k, runs, &tile.into());
            let (b, step) = (k.builder, k.size(threads));
            let (keys, indices) = (b.local(self.key_type(), tile), b.local(DType::I32, tile));
            let present = (k.size(&self.length) - start).min(k.size(tile));
            b.for_range(k.thread(), k.size(tile), step, |at| {
                let key = self.key(k, row + start + at.min(present - 1));
                keys.at(at).store(at.lt(present).select(key, !b.zero(key.dtype())));
                indices.at(at).store(start + at);
            });
            k.barrier();
            b.for_range(0, k.size(tile.ilog2()), 1, |level| {
                b.for_range(0, level + 1, 1, |round| {
                    let distance = b.int(1) << (level - round);
                    for pair in (0..tile / 2).step_by(threads as usize) {
                        let pair = k.thread() + k.size(pair);
                        let low = pair * 2 - (pair & (distance - 1));
                        let places = [low, low + distance];
                        let [x, y] = places.map(|at| keys.at(at).load());
                        let [i, j] = places.map(|at| indices.at(at).load());
                        let rising = (low & (b.int(2) << level)).eq(0);
                        k.when((y.lt(x) | (y.eq(x) & j.lt(i))).eq(rising), || {
                            for (at, key, index) in [(places[0], y, j), (places[1], x, i)] {
                                keys.at(at).store(key);
                                indices.at(at).store(index);
                            }
                        });
                    }
                    k.barrier();
                });
            });
            b.for_range(k.thread(), present.min(k.size(&self.keep)), step, |at| {
                runs.store(k, first + at, keys.at(at).load(), indices.at(at).load());
            });
        });
    }

    /// Merges pairs of runs that each stand for `width` elements, from one half into the other.
    fn merge(&self, r: &mut Routine<'_>, runs: &Runs, width: &Index, [from, to]: [Index; 2]) {
        let share: i64 = if r.is_cpu() { 64 } else { 8 };
        let (short, long) = (width.least(&self.keep), (width * 2).least(&self.keep));
        let (pairs, shares) = (self.length.div_ceil(width * 2), long.div_ceil(share));
        let count = &self.rows * &pairs * &shares;
        r.for_each("merge", &count, |k, item| {
            let sizes = [width, &short, &long, &pairs, &shares, &from, &to];
            let [width, short, long, pairs, shares, from, to] = sizes.map(|it| k.param(it));
            let (b, keys, indices) = (k.builder, k.buffer(runs.keys), k.buffer(runs.indices));
            let (row, pair) = (item / shares / pairs * k.size(&runs.pitch), item / shares % pairs);
            let rest = k.size(&self.length) - pair * 2 * width;
            let (left, right) =
                (from + row + pair * 2 * short, from + row + (pair * 2 + 1) * short);
            let (lefts, rights) = (rest.min(short), (rest - width).min(short).max(0));
            let (start, total) = (item % shares * share, (lefts + rights).min(long));
            k.when(start.lt(total), || {
                // How many of the first `start` results come from the left, which wins ties.
                let taken = b.variable((start - rights).max(0));
                let most = b.variable(start.min(lefts));
                let bisect = || {
                    let middle = (taken.get() + most.get()) >> 1;
                    let rival = keys.at(right + start - middle - 1).load();
                    let is_taken = keys.at(left + middle).load().le(rival);
                    taken.set(is_taken.select(middle + 1, taken.get()));
                    most.set(is_taken.select(most.get(), middle));
                };
                b.while_loop(|| taken.get().lt(most.get()), bisect);
                b.for_range(start, total.min(start + share), 1, |rank| {
                    let (i, j) = (taken.get(), rank - taken.get());
                    let (has_left, has_right) = (i.lt(lefts), j.lt(rights));
                    let (i, j) =
                        (has_left.select(left + i, left), has_right.select(right + j, left));
                    let (x, y) = (keys.at(i).load(), keys.at(j).load());
                    let takes_left = has_left & (!has_right | x.le(y));
                    let index = indices.at(takes_left.select(i, j)).load();
                    runs.store(k, to + row + pair * long + rank, takes_left.select(x, y), index);
                    taken.set(taken.get() + takes_left.cast(DType::I32));
                });
            });
        });
    }
}
