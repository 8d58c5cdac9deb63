//! The GEMM template for large products on a GPU that has warp specialisation.
//!
//! A work-group for each core goes through the tiles, so loading runs on from one into the next. The
//! unit reads both operands from local memory, and the epilogue reads the sums in their registers.

use claret_kernel::ir::{Pipeline, Space, Stmt};
use claret_kernel::{Buffer, DType, Index, Target, Value};
use itertools::Itertools;

use super::block::{Block, Grid};
use super::in_trial_kernel;
use super::register_epilogue::{self, RegisterEpilogue};
use super::tiling::Layout;
use crate::emit::Emitter;
use crate::matrix::accumulators::Accumulators;
use crate::matrix::tensor_view::TensorView;
use crate::matrix::tile::Tile;
use crate::matrix::window::Window;
use crate::task::{Contraction, Task};

/// Where a slice is staged.
struct Stage<'k> {
    left: Tile<'k>,
    right: Tile<'k>,
}

/// The stages of the right operand come first, then the left one's.
struct Stages<'k> {
    layout: Layout,
    /// The same memory, as each operand's type.
    left_memory: Buffer<'k>,
    right_memory: Buffer<'k>,
}

impl<'k> Stages<'k> {
    fn new(e: &Emitter<'k>, layout: Layout) -> Self {
        let unit = layout.atom.unit().expect("the atom is a unit");
        let memory = e.k.local(DType::U32, layout.staged_bytes() / 4);
        let alias = |dtype| e.k.buffer(dtype, Space::Alias { of: memory.id() });
        Self { layout, left_memory: alias(unit.a_type), right_memory: alias(unit.b_type) }
    }

    fn stage(&self, number: &Index) -> Stage<'k> {
        let Layout { atom, tile, tiling, .. } = self.layout;
        let staged = |memory, first_row: Index, rows| {
            Tile::copied(atom, memory, first_row * tiling.depth, rows, tiling.depth)
        };
        let first_left_row = number * tile.rows + tiling.stages * tile.columns;
        Stage {
            left: staged(self.left_memory, first_left_row, tile.rows),
            right: staged(self.right_memory, number * tile.columns, tile.columns),
        }
    }
}

/// One matrix's part of a slice, and where that goes.
struct Part<'b, 'k> {
    window: Window<'b>,
    tile: Tile<'k>,
}

impl<'b, 'k> Part<'b, 'k> {
    /// The left operand's for `turn`, and then the right one's for each result.
    fn all(block: &'b Block<'_, 'k>, turn: &Index, stage: Stage<'k>) -> Vec<Self> {
        let Block { e, contraction, layout, .. } = *block;
        let unit = layout.atom.unit().expect("the atom is a unit");
        let lanes = register_epilogue::lanes(e.task, contraction, layout).expect("the config fits");
        let right = |result: u32| {
            let window = block.right_of(result, turn);
            let tile = stage.right.from(result * layout.output.columns, 0);
            Self { window, tile: tile.with_rows_permuted(unit, lanes) }
        };
        let left = Self { window: block.left(turn), tile: stage.left.clone() };
        [left].into_iter().chain((0..contraction.results).map(right)).collect()
    }

    /// Those of any slice of any tile, to ask the algebra about.
    fn any<T>(
        e: &Emitter<'k>,
        tile_loop: &TileLoop<'_, 'k>,
        ask: impl Fn(&Part<'_, 'k>) -> T,
    ) -> Vec<T> {
        let block = tile_loop.block(e, e.k.int(0));
        let parts = Part::all(&block, &e.any(&block.turns), tile_loop.stages.stage(&0.into()));
        parts.iter().map(ask).collect()
    }

    fn view(&self, e: &Emitter<'k>) -> Option<TensorView<'k>> {
        TensorView::of(e, &self.window, &self.tile)
    }

    fn fetch(&self, e: &Emitter<'k>) {
        match self.view(e) {
            Some(view) => view.copy(e, &self.tile),
            None => self.window.fetch_async_among(e, &self.tile, Pipeline::PRODUCERS).write(e),
        }
    }
}

/// How an operand gets to local memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Feed {
    TensorCopy,
    AsyncCopies,
}

#[derive(Clone, Copy)]
pub(super) struct Feeds {
    pub left: Feed,
    pub right: Feed,
}

/// How each operand of `contraction` would be fed to tiles of this `layout`, if both can be.
pub(super) fn feeds(
    task: &Task,
    contraction: &Contraction,
    target: &Target,
    layout: Layout,
) -> Option<Feeds> {
    let feeds = in_trial_kernel(task, target, layout, |e| {
        Part::any(e, &TileLoop::new(e, contraction, layout), |part| match part.view(e) {
            Some(_) => Some(Feed::TensorCopy),
            None => part.window.is_copied(e, &part.tile).then_some(Feed::AsyncCopies),
        })
    });
    Some(Feeds { left: feeds[0]?, right: feeds[1]? })
}

/// What all the tiles share.
struct TileLoop<'c, 'k> {
    contraction: &'c Contraction,
    grid: Grid,
    stages: Stages<'k>,
}

impl<'c, 'k> TileLoop<'c, 'k> {
    fn new(e: &Emitter<'k>, contraction: &'c Contraction, layout: Layout) -> Self {
        Self { contraction, grid: Grid::new(contraction, layout), stages: Stages::new(e, layout) }
    }

    fn block<'e>(&'e self, e: &'e Emitter<'k>, number: Value<'k>) -> Block<'e, 'k> {
        Block::new(e, self.contraction, self.stages.layout, &self.grid, number)
    }
}

/// Writes the kernel, and gives the number of work-groups.
pub(super) fn generate(e: &Emitter<'_>, contraction: &Contraction, layout: Layout) -> Index {
    let k = e.k;
    let tile_loop = TileLoop::new(e, contraction, layout);
    for view in Part::any(e, &tile_loop, |part| part.view(e)).into_iter().flatten() {
        view.declare(e);
    }
    let tiles = e.index(&tile_loop.grid.tiles()).cast(DType::I32);
    k.for_range(k.group_id(0), tiles, k.group_count(0), |number| {
        make_tile(&tile_loop.block(e, number), &tile_loop.stages);
    });
    // Groups with equally many tiles stay in step, and so read what they share at the same time.
    let tiles = tile_loop.grid.tiles();
    tiles.div_ceil(tiles.div_ceil(e.target.compute_units))
}

fn make_tile<'k>(block: &Block<'_, 'k>, stages: &Stages<'k>) {
    let e = block.e;
    let k = e.k;
    let tiling = block.layout.tiling;
    let sums = Accumulators::new(e, block.layout.atom, tiling.split);
    let siblings = 0..block.contraction.siblings.len();
    let epilogues = siblings.map(|it| RegisterEpilogue::start(block, &sums, it)).collect_vec();

    let turns = e.index(&block.turns).cast(DType::I32).id();
    let turn = k.declare(DType::I32);
    let number = k.declare(DType::I32);
    let own_stage = || stages.stage(&e.bind(number, tiling.stages));
    let fill = k.block(|| {
        for part in Part::all(block, &e.counter(turn, &block.turns), own_stage()) {
            part.fetch(e);
        }
    });
    let consume = k.block(|| {
        let Stage { left, right } = own_stage();
        let started = sums.start_staged(&left, &right, tiling.depth);
        sums.await_earlier(started);
    });
    let stages = tiling.stages;
    let pipeline = Pipeline { turns, turn: turn.id(), stage: number.id(), stages, fill, consume };
    k.push(Stmt::Pipeline(pipeline.into()));

    for epilogue in epilogues {
        epilogue.finish();
    }
}
