//! The contraction template: `out(g, m, n) = epilogue(Σk a(g, m, k) · b(g, k, n))`, for every
//! matrix product and convolution.
//!
//! A work-group makes one tile of sums. It stages and multiplies the operands one slice of `k` at
//! a time, leaves the sums in local memory, and runs the epilogue along their rows, so that stores
//! are whole vectors whatever the atom's layout.

use claret_graph::fuse::volume;
use claret_graph::{Expr, Kind};
use claret_kernel::ir::{Space, Stmt, WideMma};
use claret_kernel::{DType, Index, Target};
use itertools::Itertools;

use super::cpu_tiling::{panel_width, run};
use super::epilogue::Epilogue;
use super::tiling::Tiling;
use crate::emit::{Emitter, Evaluator, Lanes};
use crate::task::{Contraction, Point, Right};
use crate::tile::{
    Accumulators, Atom, Panels, Tile, Window, panel_types, terms_per_word, word, write_tails,
};

/// Writes the kernel, and gives the number of work-groups.
pub(super) fn generate(
    e: &Emitter<'_>,
    target: &Target,
    it: &Contraction,
    tiling: Tiling,
) -> Index {
    let [g, m, n, k] = [&it.axes.g, &it.axes.m, &it.axes.n, &it.axes.k].map(|axes| volume(axes));
    let [most_rows, columns, _] = tiling.split.tile(it.atom);
    let row_tiles = m.div_ceil(most_rows);
    let rows = match it.atom {
        // With few cores, tiles of even height matter more than a constant one.
        Atom::Wide { shape, .. } => {
            (m.div_ceil(&row_tiles).div_ceil(shape.rows) * shape.rows).least(most_rows)
        }
        _ => most_rows.into(),
    };
    let grid = [g, row_tiles, it.siblings.len().into(), n.div_ceil(columns)];
    let [batch, row_tile, sibling, column_tile] = e.group(&grid);
    let group = Group {
        e,
        it,
        tiling,
        point: Point::default().with(&it.axes.g, &batch),
        matrix: &sibling * &grid[0] + batch,
        origin: [row_tile * &rows, column_tile * columns],
        size: [rows, columns.into()],
        extent: [m, n, k],
    };
    let epilogues = (0..it.siblings.len()).map(|it| Epilogue::start(&group, target, &sibling, it));
    let epilogues = epilogues.collect_vec();
    let sums = match it.atom {
        Atom::Wide { .. } => group.sum_panels(target),
        _ => group.sum_in_registers(target),
    };
    epilogues.into_iter().for_each(|epilogue| epilogue.finish(&sums));
    grid.iter().product()
}

/// One work-group's part of a contraction.
pub(super) struct Group<'e, 'k> {
    pub e: &'e Emitter<'k>,
    pub it: &'e Contraction,
    pub tiling: Tiling,
    /// Its position along `g`.
    pub point: Point,
    /// Which of the packed matrices is its own.
    matrix: Index,
    /// The first row and column of its tile.
    pub origin: [Index; 2],
    /// The tile's rows and columns.
    size: [Index; 2],
    /// The whole product's rows, columns and depth.
    pub extent: [Index; 3],
}

impl<'k> Group<'_, 'k> {
    fn left(&self, m: &Index, k: &Index) -> Expr {
        self.point.with(&self.it.axes.m, m).with(&self.it.axes.k, k).expr(&self.it.a)
    }

    fn right(&self, n: &Index, k: &Index) -> Expr {
        match &self.it.b {
            Right::Computed(b) => {
                self.point.with(&self.it.axes.n, n).with(&self.it.axes.k, k).expr(b)
            }
            Right::Packed(tensor, _) => Expr::new(
                DType::F32,
                Kind::Load(*tensor, vec![self.matrix.clone(), n.clone(), k.clone()]),
            ),
        }
    }

    /// Slice number `slice` of an operand, the left one being `side` 0, with `k` along its rows.
    fn slice<'a>(
        &self,
        side: usize,
        element: &'a dyn Fn(&Index, &Index) -> Expr,
        slice: &Index,
    ) -> Window<'a> {
        let depth = match &self.it.b {
            // Packed rows are padded with zeros to whole vectors.
            Right::Packed(tensor, _) if side == 1 => &self.e.task.operands[tensor.index()].shape[2],
            _ => &self.extent[2],
        };
        Window {
            element,
            extent: [self.extent[side].clone(), depth.clone()],
            origin: [self.origin[side].clone(), slice * self.tiling.depth],
            size: [self.size[side].clone(), self.tiling.depth.into()],
        }
    }

    /// On a GPU: a ring of staged slices, with later ones loading while the first is multiplied.
    fn sum_in_registers(&self, target: &Target) -> Tile<'k> {
        let (e, atom, Tiling { split, depth, stages, wide }) = (self.e, self.it.atom, self.tiling);
        let ([rows, columns, _], stride) = (split.tile(atom), atom.copied_stride(depth));
        let [staged_bytes, sum_bytes] = self.tiling.local_bytes(atom);
        let memory = e.k.local(DType::F32, staged_bytes.max(sum_bytes) / 4);
        let staged = e.k.buffer(atom.operand(), Space::Alias { of: memory.id() });
        // The slices of the right operand come first, then their tails, then the left operand's.
        let tails = self.tiling.tails(atom);
        let tile =
            |first_row: Index, rows| Tile::copied(atom, staged, first_row * stride, [rows, depth]);
        let tail_tile =
            |slice: &Index| (tails > 0).then(|| tile((slice % tails + stages) * columns, columns));
        let tiles = |slice: &Index| {
            let left = tile(slice % stages * rows + (stages + tails) * columns, rows);
            [left, tile(slice % stages * columns, columns)]
        };
        let (left, right) = (|m: &_, k: &_| self.left(m, k), |n: &_, k: &_| self.right(n, k));
        let windows = |slice: &Index| [self.slice(0, &left, slice), self.slice(1, &right, slice)];
        let in_background = |stmt| target.async_copy.then(|| e.k.push(stmt));
        let fetch = |slice: Index| {
            let pairs = windows(&slice).into_iter().zip(tiles(&slice));
            let fetched =
                pairs.map(|(from, to)| from.fetch(e, &to, target.async_copy)).collect_vec();
            in_background(Stmt::AsyncCommit);
            fetched
        };

        let slices = self.extent[2].div_ceil(depth);
        let all_fit = slices.is_at_most(stages);
        let overlaps = self.tiling.overlaps(atom);
        // Overlapped products may still be reading the slice before.
        let ahead = if all_fit { stages } else { stages - 1 - u32::from(overlaps) };
        let first = (0..ahead).flat_map(|slice| fetch(slice.into())).collect_vec();
        first.into_iter().for_each(|fetched| fetched.write(e));
        let await_slice =
            || in_background(Stmt::AsyncWait(if all_fit { 0 } else { ahead.saturating_sub(1) }));
        let make_tails = |slice: Index| {
            if let Some(tails) = tail_tile(&slice) {
                await_slice();
                write_tails(e, &windows(&slice)[1], &tiles(&slice)[1], &tails);
            }
        };
        make_tails(0.into());
        let sums = Accumulators::new(e, atom, split);
        e.repeat(&slices, |slice| {
            if ahead == 0 {
                e.k.barrier();
                fetch(slice.clone()).into_iter().for_each(|fetched| fetched.write(e));
                make_tails(slice.clone());
            }
            await_slice();
            e.k.barrier();
            let [a, b] = tiles(&slice);
            let fetch_next =
                || if all_fit || ahead == 0 { Vec::new() } else { fetch(&slice + ahead) };
            if overlaps {
                let mut next = Vec::new();
                sums.overlap_wide([&a, &b], 0, || next = fetch_next());
                return sums
                    .overlap_wide([&a, &b], 1, || next.into_iter().for_each(|it| it.write(e)));
            }
            let running = wide
                .then(|| sums.start_wide([&a, &b], tail_tile(&slice).as_ref(), 0..WideMma::STEPS));
            let next = fetch_next();
            if !wide {
                sums.multiply([&a, &b], depth, matches!(self.it.b, Right::Packed(..)));
            }
            next.into_iter().for_each(|fetched| fetched.write(e));
            if ahead > 0 && !slices.is(1) {
                make_tails(slice + 1);
            }
            running.into_iter().for_each(|finish| finish());
        });
        overlaps.then(|| e.k.push(Stmt::WideMmaWait(0)));
        in_background(Stmt::AsyncWait(0));
        e.k.barrier();

        let c = Tile::new(memory, 0, atom.sum_stride(columns));
        let term = |row: &Index, column: &Index, k: &Index| {
            let [a, b] = windows(&0.into());
            [a.at(&[row.clone(), k.clone()]), b.at(&[column.clone(), k.clone()])].map(
                |(element, inside)| {
                    Evaluator::new(e, Lanes(1), &[]).value_or_zero(&element, &inside, DType::F32)
                },
            )
        };
        match atom.is_exact() {
            true => sums.spill_exact(&c, &self.extent[2], &term),
            false => sums.spill(&c, false),
        }
        e.k.barrier();
        c
    }

    /// On a CPU: operands are read where they are if their layout allows, and staged if not.
    fn sum_panels(&self, target: &Target) -> Tile<'k> {
        let (e, atom, depth) = (self.e, self.it.atom, self.tiling.depth);
        let Atom::Wide { shape, native } = atom else { unreachable!("panels are for wide atoms") };
        let ([rows, columns, _], width) =
            (self.tiling.split.tile(atom), panel_width(self.it, shape));
        let [a_type, b_type, c_type] = panel_types(&self.it.a);
        let terms = terms_per_word(b_type);
        let c = Tile::local(e, c_type, rows, atom.sum_stride(columns));
        let staged = |window: &Window<'_>, dtype: DType, [rows, words]: [u32; 2], run: u32| {
            let tile = Tile::local(e, dtype, rows, atom.stride(words) * 4 / dtype.size() as u32);
            window.copy(e, &tile, target.vector_lanes, run);
            tile
        };
        e.repeat(self.extent[2].div_ceil(depth), |slice| {
            let left = |m: &_, k: &_| self.left(m, k);
            let right = |at: &_, n: &_| word(|k| self.right(n, k), at, &self.extent[2]);
            let window = self.slice(0, &left, &slice);
            let a = window.in_place(e).unwrap_or_else(|| {
                staged(&window, a_type, [rows, depth / terms], run(&self.it.axes.k))
            });
            let (first, step) = match &self.it.b {
                Right::Packed(tensor, _) => {
                    let (packed, first) =
                        (&e.task.operands[tensor.index()], &slice * depth / terms);
                    let panel = [self.matrix.clone(), &self.origin[1] / width, first, 0.into()];
                    let start = packed.address(&panel);
                    (Tile::new(e.buffer(*tensor), start, width), &packed.shape[2] * width)
                }
                Right::Computed(_) => {
                    let mut words = self.slice(1, &right, &slice).transposed();
                    for pair in [&mut words.extent, &mut words.origin, &mut words.size] {
                        pair[0] = pair[0].div_ceil(terms);
                    }
                    (staged(&words, b_type, [depth / terms, columns], 1), width.into())
                }
            };
            let ([rows, depth], [_, columns]) = (window.inside(), self.inside());
            let panels = Panels { first, step, columns: width, shape, native };
            panels.multiply(e, &c, &a, [&rows, &columns, &depth], e.holds(&(slice - 1)));
        });
        c
    }

    /// The rows and columns of the tile that lie inside the product.
    pub fn inside(&self) -> [Index; 2] {
        [0, 1].map(|axis| self.size[axis].least(&self.extent[axis] - &self.origin[axis]))
    }
}
