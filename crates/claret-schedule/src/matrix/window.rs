//! Copies part of an operand into a tile. This is the only place where a product checks bounds,
//! and what makes a convolution an implicit GEMM.

use claret_graph::Expr;
use claret_kernel::{DType, Index, Position, Value};

use super::tile::Tile;
use crate::emit::{Emitter, Evaluator, Lanes, Mask, Verbatim};

/// The part of one of a matrix's two axes that a window covers.
#[derive(Clone)]
pub(crate) struct Span {
    /// The whole matrix's extent.
    pub extent: Index,
    /// Where the window starts.
    pub origin: Index,
    /// Its size. It may overhang the matrix.
    pub size: Index,
}

impl Span {
    /// The positions that lie inside the matrix.
    pub fn inside(&self) -> Index {
        self.size.least(&self.extent - &self.origin)
    }

    /// The same span, counted in groups of `count` positions.
    pub fn in_units_of(&self, count: u32) -> Self {
        Self {
            extent: self.extent.div_ceil(count),
            origin: self.origin.div_ceil(count),
            size: self.size.div_ceil(count),
        }
    }
}

type Element<'a> = dyn Fn(&Index, &Index) -> Expr + 'a;

/// A rectangle of a matrix that is defined by an expression.
pub(crate) struct Window<'a> {
    /// The element at a row and column of the whole matrix.
    pub element: Box<Element<'a>>,
    pub rows: Span,
    pub columns: Span,
}

/// Values that have been fetched, and are still to be written to their tile.
#[must_use]
pub(crate) struct Fetched<'k> {
    tile: Tile<'k>,
    lanes: Lanes,
    values: Vec<(Index, Mask, Value<'k>)>,
}

impl<'k> Fetched<'k> {
    pub fn write(self, e: &Emitter<'k>) {
        for (at, mask, value) in &self.values {
            e.write(self.lanes, self.tile.buffer, at, mask, *value);
        }
    }
}

/// One vector of a window.
pub(crate) struct Chunk {
    /// Its number, which may be past the end.
    pub number: Index,
    pub position: Position,
}

/// One work-item's part in staging a window.
pub(crate) struct Share {
    pub lanes: Lanes,
    /// The number of chunks in the window.
    pub total: i64,
    /// Its own.
    pub chunks: Vec<Chunk>,
}

/// The way that a vector lies in a window.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Across,
    Down,
}

/// The vectors that a window is copied in.
#[derive(Clone, Copy)]
struct Chunking {
    lanes: Lanes,
    direction: Direction,
}

impl Chunking {
    /// The position in the window of chunk (`row`, `column`).
    fn position(self, row: Index, column: Index) -> Position {
        match self.direction {
            Direction::Across => Position { row, column: self.lanes.of(&column) },
            Direction::Down => Position { row: self.lanes.of(&row), column },
        }
    }

    /// How many chunks cover so many `rows` and `columns`, down and across.
    fn count(self, rows: &Index, columns: &Index) -> (Index, Index) {
        match self.direction {
            Direction::Across => (rows.clone(), columns.div_ceil(self.lanes.0)),
            Direction::Down => (rows.div_ceil(self.lanes.0), columns.clone()),
        }
    }
}

impl<'a> Window<'a> {
    /// The same rectangle of the transposed matrix.
    pub fn transposed(self) -> Self {
        let element = self.element;
        Self {
            element: Box::new(move |row, column| element(column, row)),
            rows: self.columns,
            columns: self.rows,
        }
    }

    fn span(&self, direction: Direction) -> &Span {
        match direction {
            Direction::Across => &self.columns,
            Direction::Down => &self.rows,
        }
    }

    fn absolute(&self, position: &Position) -> Position {
        Position {
            row: &self.rows.origin + &position.row,
            column: &self.columns.origin + &position.column,
        }
    }

    /// The element at `position` in the window, and where that is inside the matrix.
    pub fn at(&self, position: &Position) -> (Expr, Mask) {
        let Position { row, column } = self.absolute(position);
        let inside = Mask::default().below(&row, &self.rows.extent);
        ((self.element)(&row, &column), inside.below(&column, &self.columns.extent))
    }

    /// The widest vectors, up to `most` lanes, that the source can be read in.
    fn chunking(&self, e: &Emitter<'_>, most: u32) -> Chunking {
        let suits = |chunking: &Chunking| {
            if !self.span(chunking.direction).size.is_multiple_of(chunking.lanes.0) {
                return false;
            }
            let (down, across) = chunking.count(&self.rows.size, &self.columns.size);
            let (element, _) = self.at(&chunking.position(e.any(down), e.any(across)));
            chunking.lanes.suit(e.task, &element)
        };
        let both_ways = |lanes| {
            [Direction::Across, Direction::Down].map(|direction| Chunking { lanes, direction })
        };
        let mut options = Lanes::up_to(most).filter(|lanes| lanes.0 > 1).flat_map(both_ways);
        options.find(suits).unwrap_or(Chunking { lanes: Lanes(1), direction: Direction::Across })
    }

    /// The elements, up to `most`, that a copy reads at once.
    pub fn read_lanes(&self, e: &Emitter<'_>, most: u32) -> u32 {
        self.chunking(e, most).lanes.0
    }

    /// The window as a tile of the tensor that it reads, if it is laid out as one of `dtype`.
    pub fn in_place<'k>(&self, e: &Emitter<'k>, dtype: DType) -> Option<Tile<'k>> {
        Some(self.matrix(e, dtype)?.from(&self.rows.origin, &self.columns.origin))
    }

    /// The same for its whole matrix.
    pub fn matrix<'k>(&self, e: &Emitter<'k>, dtype: DType) -> Option<Tile<'k>> {
        let row = e.any(&self.rows.extent);
        let column = e.any(&self.columns.extent);
        let element = (self.element)(&row, &column);
        let copy = e.as_copy(&element, &Mask::default(), dtype)?;
        let with = |at: &Index, var: &Index, value: i64| match var.as_var() {
            Some(var) => at.with(var, value),
            None => at.clone(),
        };
        let start_of_row = |number| with(&with(&copy.at, &row, number), &column, 0);
        let stride = start_of_row(1) - start_of_row(0);
        let tile = Tile::new(copy.buffer, start_of_row(0), &stride);
        let is_plain =
            copy.mask == Mask::default() && stride.is_uniform() && tile.at(row, column) == copy.at;
        is_plain.then_some(tile)
    }

    /// The chunks that this work-item stages into `tile`.
    pub fn share(&self, e: &Emitter<'_>, tile: &Tile<'_>) -> Share {
        self.share_among(e, tile, e.threads)
    }

    /// The same, if it is among the first so many `items` of its group, and only those stage any.
    fn share_among(&self, e: &Emitter<'_>, tile: &Tile<'_>, items: u32) -> Share {
        let chunking = self.chunking(e, tile.vector_length());
        let total = self.total(chunking);
        let chunk = |first| self.chunk(chunking, &e.thread % items + first);
        let chunks = (0..total).step_by(items as usize).map(chunk).collect();
        Share { lanes: chunking.lanes, total, chunks }
    }

    /// The number of chunks in a window that a work-group shares.
    fn total(&self, chunking: Chunking) -> i64 {
        let (down, across) = chunking.count(&self.rows.size, &self.columns.size);
        (down * across).as_constant().expect("a shared tile's size is constant")
    }

    fn chunk(&self, chunking: Chunking, number: Index) -> Chunk {
        let (down, across) = chunking.count(&self.rows.size, &self.columns.size);
        // Neighbours that read down the window read 32 bytes together, the least that memory moves.
        let is_paired = chunking.direction == Direction::Down && down.is_multiple_of(2);
        let together = if is_paired { 2 } else { 1 };
        let (rest, neighbour) = number.div_mod(&together.into());
        let (row, column) = rest.div_mod(&across);
        Chunk { number, position: chunking.position(row * together + neighbour, column) }
    }

    /// Makes the whole copy, shared among the work-group, in a loop that holds one vector at a time.
    pub fn copy_in_turn<'k>(&self, e: &Emitter<'k>, tile: &Tile<'k>) {
        let chunking = self.chunking(e, tile.vector_length());
        let total = self.total(chunking);
        e.repeat_opaque((total as u32).div_ceil(e.threads), |turn| {
            let chunks = vec![self.chunk(chunking, turn * e.threads + &e.thread)];
            let share = Share { lanes: chunking.lanes, total, chunks };
            self.fetch_unless(e, tile, &share, |_, _| false).write(e);
        });
    }

    /// Starts the copy, shared among the work-group, with zeros for the overhang. Nothing is written
    /// to the tile until the result is.
    pub fn fetch<'k>(&self, e: &Emitter<'k>, tile: &Tile<'k>) -> Fetched<'k> {
        self.fetch_unless(e, tile, &self.share(e, tile), |_, _| false)
    }

    /// As [`Self::fetch`], but what can be is written by async copies, which start at once.
    pub fn fetch_async<'k>(&self, e: &Emitter<'k>, tile: &Tile<'k>) -> Fetched<'k> {
        self.fetch_async_among(e, tile, e.threads)
    }

    /// The same, shared among the first so many `items` of the group.
    pub fn fetch_async_among<'k>(
        &self,
        e: &Emitter<'k>,
        tile: &Tile<'k>,
        items: u32,
    ) -> Fetched<'k> {
        let full = tile.vector_length();
        self.fetch_unless(e, tile, &self.share_among(e, tile, items), |share, chunk| {
            let Some(copy) = self.async_copy(e, tile, share.lanes, chunk) else { return false };
            let lanes = share.lanes;
            let to = tile.at(&chunk.position.row, &chunk.position.column);
            e.when_below(&chunk.number, share.total, || {
                let from = e.place(copy.buffer, &lanes.pick(&copy.at, 0), full);
                let to = e.place(tile.buffer, &lanes.pick(&to, 0), full);
                from.masked(e.test(lanes, &copy.mask)).copy_async(to);
            });
            true
        })
    }

    /// Whether [`Self::fetch_async`] needs nothing but async copies.
    pub fn is_copied<'k>(&self, e: &Emitter<'k>, tile: &Tile<'k>) -> bool {
        let share = self.share(e, tile);
        share.chunks.iter().all(|chunk| self.async_copy(e, tile, share.lanes, chunk).is_some())
    }

    /// What an async copy reads for a `chunk` of so many `lanes`, if one can move it to `tile`.
    fn async_copy<'k>(
        &self,
        e: &Emitter<'k>,
        tile: &Tile<'k>,
        lanes: Lanes,
        Chunk { position, .. }: &Chunk,
    ) -> Option<Verbatim<'k>> {
        let full = tile.vector_length();
        let is_whole_vector =
            |at: &Index| lanes.contiguous(at) && lanes.pick(at, 0).is_multiple_of(full);
        let (element, inside) = self.at(position);
        e.as_copy(&element, &inside, tile.buffer.dtype()).filter(|copy| {
            e.target.async_copy
                && lanes.0 == full
                && is_whole_vector(&copy.at)
                && is_whole_vector(&tile.at(&position.row, &position.column))
                && lanes.agree_on(&copy.mask)
        })
    }

    /// Reads into registers each chunk that `copy_otherwise` has not moved.
    fn fetch_unless<'k>(
        &self,
        e: &Emitter<'k>,
        tile: &Tile<'k>,
        share: &Share,
        copy_otherwise: impl Fn(&Share, &Chunk) -> bool,
    ) -> Fetched<'k> {
        let mut values = Vec::new();
        for chunk in &share.chunks {
            if copy_otherwise(share, chunk) {
                continue;
            }
            let to = tile.at(&chunk.position.row, &chunk.position.column);
            let (element, inside) = self.at(&chunk.position);
            let mask = inside.below(&chunk.number, share.total);
            let mut evaluator = Evaluator::new(e, share.lanes, &[]);
            let value = evaluator.value_or_zero(&element, &mask, tile.buffer.dtype());
            values.push((to, Mask::default().below(&chunk.number, share.total), value));
        }
        Fetched { tile: tile.clone(), lanes: share.lanes, values }
    }

    /// Copies the part inside the matrix, as the only work-item of its group. Each `run` of
    /// columns is copied with no loop, so that they share the divisions that find them.
    pub fn copy<'k>(&self, e: &Emitter<'k>, tile: &Tile<'k>, run: u32) {
        let chunking = self.chunking(e, e.target.vector_lanes);
        let Chunking { lanes, direction } = chunking;
        let extent = &self.span(direction).extent;
        let copy_chunk = |row: Index, column: Index| {
            let position = chunking.position(row, column);
            let absolute = self.absolute(&position);
            let mask = match direction {
                _ if extent.is_multiple_of(lanes.0) => Mask::default(),
                Direction::Across => Mask::default().below(&absolute.column, extent),
                Direction::Down => Mask::default().below(&absolute.row, extent),
            };
            let element = (self.element)(&absolute.row, &absolute.column);
            let value = match e.as_copy(&element, &mask, tile.buffer.dtype()) {
                Some(copy) => e.read(lanes, copy.buffer, &copy.at, &copy.mask),
                None => Evaluator::new(e, lanes, &[]).value(&element, &mask),
            };
            let to = tile.at(position.row, position.column);
            e.write(lanes, tile.buffer, &to, &Mask::default(), value);
        };
        let (down, across) = chunking.count(&self.rows.inside(), &self.columns.inside());
        let has_whole_runs = direction == Direction::Across
            && run.is_multiple_of(lanes.0)
            && self.columns.size.is_multiple_of(run)
            && self.columns.extent.is_multiple_of(run);
        let chunks = if has_whole_runs { run / lanes.0 } else { 1 };
        let copy_row = |row: &Index| {
            e.repeat(&across / chunks, |first| {
                for next in 0..chunks {
                    copy_chunk(row.clone(), &first * chunks + next);
                }
            });
        };
        e.repeat(down, |row| e.with_interior(|| copy_row(&row)));
    }
}
