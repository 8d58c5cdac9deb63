//! Reads a contraction's constant right operand in bulk, far faster than interpreting it would.

use std::ops::Range;

use claret_kernel::index::flatten;
use claret_kernel::{DType, Scalar, Var};
use half::{bf16, f16};
use itertools::Itertools;
use rayon::prelude::*;

use super::bulk::{separates, set_coords, tabulate};
use super::interpret::Interpreter;
use crate::ir::axes::{radix_order, volume};
use crate::{Array, Axes, Expr, Graph, Kind, Op};

/// A constant operand, as `g` matrices of `n` × `k`.
pub struct Matrices<'a> {
    b: &'a Expr,
    axes: [&'a [Var]; 3],
    sizes: [usize; 3],
    /// One more than the highest number of an axis.
    rank: usize,
    source: Source,
}

/// How the elements are found.
enum Source {
    Table(Table),
    Formula(Interpreter),
}

/// Where each element of an operand is in the one array that it reads: at the sum of an offset for
/// each of `g`, `n` and `k`.
pub struct Places([Vec<i64>; 3]);

impl Places {
    /// The places of the elements of `load`, if they are such sums.
    fn of(graph: &Graph, load: &Expr, axes: [&[Var]; 3]) -> Option<Self> {
        let Kind::Load(tensor, coords) = load.kind() else { return None };
        let address = flatten(coords, &graph[*tensor].shape);
        let from_origin = &address - address.eval(&|_| 0);
        let [g, n, k] = axes;
        let offsets = || {
            [tabulate(&address, g, 1), tabulate(&from_origin, n, 1), tabulate(&from_origin, k, 1)]
        };
        separates(&address, &axes).then(|| Self(offsets()))
    }

    /// Calls `visit` for each element in the given columns of matrix `g`, with its place among those
    /// columns, its `k` and its position.
    #[inline]
    pub fn visit(
        &self,
        g: usize,
        columns: Range<usize>,
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let Self([matrices, all_columns, depths]) = self;
        let columns = &all_columns[columns];
        for (k, depth) in depths.iter().enumerate() {
            let start = matrices[g] + depth;
            for (n, column) in columns.iter().enumerate() {
                visit(n, k, (start + column) as usize);
            }
        }
    }
}

fn rank(axes: [&[Var]; 3]) -> usize {
    axes.concat().iter().map(Var::id).max().map_or(0, |id| id + 1)
}

/// An operand that is a function of one element of an array. Nearly all are.
struct Table {
    array: Array,
    places: Places,
    /// If the elements are bytes: what each stands for.
    meanings: Option<Vec<f32>>,
}

impl Table {
    fn new(graph: &Graph, b: &Expr, axes: [&[Var]; 3]) -> Option<Self> {
        let load = b.reads().into_iter().exactly_one().ok()?;
        let Op::Constant(array) = &graph[load.source()?].op else { return None };
        let meaning = |byte| {
            let code = Expr::from(Scalar::from_bits(load.dtype(), byte));
            let value = b.edit(|part| if part == *load { code.clone() } else { part });
            Some(value.as_constant()?.to_f64() as f32)
        };
        let meanings = match load.dtype() {
            DType::U8 | DType::I8 | DType::Narrow(_) => {
                Some((0..256).map(meaning).collect::<Option<_>>()?)
            }
            dtype if dtype.is_float() && b.without_float_casts() == load => None,
            _ => return None,
        };
        Some(Self { places: Places::of(graph, load, axes)?, array: array.held(), meanings })
    }
}

impl<'a> Matrices<'a> {
    /// The sizes `g`, `n` and `k` of the right operand `b`, if it is known at load in full.
    pub fn sizes(graph: &Graph, b: &Expr, axes: &Axes) -> Option<[usize; 3]> {
        let size = |axes: &[Var]| usize::try_from(volume(axes).as_constant()?).ok();
        let sizes = [size(&axes.g)?, size(&axes.n)?, size(&axes.k)?];
        let gathers = b.parts().iter().any(|part| matches!(part.kind(), Kind::Gather(..)));
        (graph.is_constant(b) && !gathers).then_some(sizes)
    }

    /// The right operand `b`, if it is known at load in full.
    pub fn new(graph: &Graph, b: &'a Expr, axes: &'a Axes) -> Option<Self> {
        let sizes = Self::sizes(graph, b, axes)?;
        let axes = [&axes.g[..], &axes.n, &axes.k];
        let source = Table::new(graph, b, axes)
            .map_or_else(|| Source::Formula(graph.interpreter(b)), Source::Table);
        Some(Self { b, axes, sizes, rank: rank(axes), source })
    }

    /// The array that `b` is, and the places of its elements, if it has each of them just once.
    pub fn rearranged<'g>(graph: &'g Graph, b: &Expr, axes: &Axes) -> Option<(&'g Array, Places)> {
        let load = b.without_float_casts();
        let Kind::Load(tensor, coords) = load.kind() else { return None };
        let Op::Constant(array) = &graph[*tensor].op else { return None };
        let axes = [&axes.g[..], &axes.n, &axes.k];
        radix_order(&flatten(coords, &graph[*tensor].shape), &axes.concat())?;
        let is_whole = b.is_view() && volume(&axes.concat()) == graph[*tensor].count();
        Some((array, Places::of(graph, load, axes).filter(|_| is_whole)?))
    }

    /// Calls `put` for each element in the given columns of matrix `g`, with its place among those
    /// columns, its `k` and its value.
    #[inline]
    pub fn visit(&self, g: usize, columns: Range<usize>, mut put: impl FnMut(usize, usize, f32)) {
        let Table { array, places, meanings } = match &self.source {
            Source::Table(table) => table,
            Source::Formula(interpreter) => {
                let mut coords = vec![0; self.rank];
                for (n, k) in columns.clone().cartesian_product(0..self.sizes[2]) {
                    for (axes, at) in self.axes.iter().zip([g, n, k]) {
                        set_coords(&mut coords, axes, at);
                    }
                    let value = interpreter.evaluate(self.b, &coords).expect("it does not gather");
                    put(n - columns.start, k, value.to_f64() as f32);
                }
                return;
            }
        };
        let bytes = array.data();
        let (words, _) = bytes.as_chunks();
        let (halves, _) = bytes.as_chunks();
        match (array.dtype(), meanings) {
            (DType::F32, _) => {
                places.visit(g, columns, |n, k, at| put(n, k, f32::from_le_bytes(words[at])))
            }
            (DType::F16, _) => places.visit(g, columns, |n, k, at| {
                put(n, k, f16::from_le_bytes(halves[at]).to_f32_const())
            }),
            (DType::BF16, _) => places
                .visit(g, columns, |n, k, at| put(n, k, bf16::from_le_bytes(halves[at]).to_f32())),
            (_, Some(meanings)) => {
                places.visit(g, columns, |n, k, at| put(n, k, meanings[usize::from(bytes[at])]))
            }
            _ => places.visit(g, columns, |n, k, at| put(n, k, array.get(at).to_f64() as f32)),
        }
    }

    /// The sum of each column of each matrix of integers.
    pub(crate) fn column_sums(&self) -> Vec<i32> {
        const LINE: usize = 64;
        let [matrices, columns, _] = self.sizes;
        let mut sums = vec![0i32; matrices * columns];
        sums.par_chunks_mut(columns).enumerate().for_each(|(g, sums)| {
            sums.par_chunks_mut(LINE).enumerate().for_each(|(strip, sums)| {
                let columns = strip * LINE..strip * LINE + sums.len();
                self.visit(g, columns, |n, _, it| sums[n] = sums[n].wrapping_add(it as i32));
            });
        });
        sums
    }
}
