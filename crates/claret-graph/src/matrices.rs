//! Reads a contraction's constant right operand in bulk, far faster than interpreting it would.

use std::ops::Range;

use claret_kernel::index::flatten;
use claret_kernel::{DType, Index, Scalar, Var};
use itertools::Itertools;
use rayon::prelude::*;

use crate::fuse::volume;
use crate::{Array, Axes, Expr, Graph, Kind, Op};

/// A constant operand, as `g` matrices of `n` × `k`.
pub struct Matrices<'a> {
    graph: &'a Graph,
    b: &'a Expr,
    axes: [&'a [Var]; 3],
    sizes: [usize; 3],
    /// One more than the highest number of an axis.
    rank: usize,
    table: Option<Table<'a>>,
}

/// An operand that is a function of one element of an array, whose position is a sum of one offset
/// for each of `g`, `n` and `k`. Nearly all are.
struct Table<'a> {
    array: &'a Array,
    offsets: [Vec<i64>; 3],
    /// If the elements are bytes: what each stands for.
    meanings: Option<Vec<f32>>,
}

/// Sets the coordinates of `axes` to their row-major `position`.
fn set(coords: &mut [i64], axes: &[Var], mut position: usize) {
    for axis in axes.iter().rev() {
        let extent = axis.extent().offset() as usize;
        (coords[axis.id()], position) = ((position % extent) as i64, position / extent);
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
    pub fn new(graph: &'a Graph, b: &'a Expr, axes: &'a Axes) -> Option<Self> {
        let sizes = Self::sizes(graph, b, axes)?;
        let axes = [&axes.g[..], &axes.n, &axes.k];
        let rank = axes.concat().iter().map(Var::id).max().map_or(0, |id| id + 1);
        let matrices = Self { graph, b, axes, sizes, rank, table: None };
        Some(Self { table: matrices.table(), ..matrices })
    }

    fn table(&self) -> Option<Table<'a>> {
        let load = self.b.reads().into_iter().exactly_one().ok()?;
        let Kind::Load(tensor, coords) = load.kind() else { return None };
        let Op::Constant(array) = &self.graph[*tensor].op else { return None };
        let meaning = |byte| {
            let code = Expr::from(Scalar::from_bits(load.dtype(), byte));
            let value = self.b.edit(|part| if part == *load { code.clone() } else { part });
            Some(value.as_constant()?.to_f64() as f32)
        };
        let meanings = match self.b.without_float_casts() == load && load.dtype().is_float() {
            true => None,
            false if matches!(load.dtype(), DType::U8 | DType::I8) => {
                Some((0..256).map(meaning).collect::<Option<_>>()?)
            }
            false => return None,
        };
        let address = flatten(coords, &self.graph[*tensor].shape);
        let within =
            |vars: Vec<Var>| self.axes.iter().any(|axes| vars.iter().all(|it| axes.contains(it)));
        if !address.terms().iter().all(|term| within(Index::from(term.clone()).vars())) {
            return None;
        }
        let origin = address.eval(&|_| 0);
        let offsets = [0, 1, 2].map(|role| {
            let mut coords = vec![0; self.rank];
            let offset = |position| {
                set(&mut coords, self.axes[role], position);
                address.eval(&|var| coords[var.id()]) - if role == 0 { 0 } else { origin }
            };
            (0..self.sizes[role]).map(offset).collect()
        });
        Some(Table { array, offsets, meanings })
    }

    /// Calls `put` for each element in the given columns of matrix `g`, with its place among those
    /// columns, its `k` and its value.
    #[inline]
    pub fn visit(&self, g: usize, columns: Range<usize>, mut put: impl FnMut(usize, usize, f32)) {
        let Some(Table { array, offsets: [matrix, column, depth], meanings }) = &self.table else {
            let mut coords = vec![0; self.rank];
            for (n, k) in columns.clone().cartesian_product(0..self.sizes[2]) {
                self.axes.iter().zip([g, n, k]).for_each(|(axes, at)| set(&mut coords, axes, at));
                let value = self.graph.evaluate(self.b, &coords).expect("it does not gather");
                put(n - columns.start, k, value.to_f64() as f32);
            }
            return;
        };
        let bytes = &array.data()[..];
        let words = (array.dtype() == DType::F32).then_some(bytes.as_chunks::<4>().0);
        for (k, depth) in depth.iter().enumerate() {
            for (n, column) in column[columns.clone()].iter().enumerate() {
                let at = (matrix[g] + column + depth) as usize;
                let value = match (words, meanings) {
                    (Some(words), _) => f32::from_le_bytes(words[at]),
                    (_, Some(meanings)) => meanings[usize::from(bytes[at])],
                    _ => array.get(at).to_f64() as f32,
                };
                put(n, k, value);
            }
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
