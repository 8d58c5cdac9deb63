//! A matrix in a buffer, with its rows padded or swizzled against bank conflicts.

use claret_kernel::{Buffer, DType, Index, MatrixUnit, Place};

use crate::emit::{Emitter, Lanes};
use crate::task::atom::{Atom, LINE_BYTES, VECTOR_BYTES};

/// A row-major matrix in a buffer.
#[derive(Clone)]
pub(crate) struct Tile<'k> {
    pub buffer: Buffer<'k>,
    pub start: Index,
    pub stride: Index,
    swizzle: Option<Swizzle>,
    /// See [`Self::with_rows_permuted`].
    permutation: Option<Permutation>,
}

/// An order of a tile's rows, in which work-items that hold runs of them in turn get whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Permutation {
    /// The work-items that take turns.
    pub items: u32,
    /// The rows in one turn.
    pub run: u32,
    /// The rows in a vector, which were neighbours.
    pub lanes: u32,
}

impl Permutation {
    /// The rows that change places with each other.
    pub fn rows(self) -> u32 {
        self.items * self.lanes
    }

    fn place_of(self, row: &Index) -> Index {
        let Self { items, run, lanes } = self;
        let (rest, within_run) = row.div_mod(&run.into());
        let (rest, round) = rest.div_mod(&(lanes / run).into());
        let (block, item) = rest.div_mod(&items.into());
        block * self.rows() + (round * items + item) * run + within_run
    }
}

/// The layout that [`WarpGroupMma`](claret_kernel::ir::WarpGroupMma) wants of its `B`: blocks of
/// columns, whose rows are a cache line long and have their vectors permuted.
#[derive(Clone)]
struct Swizzle {
    first_column: Index,
    /// Elements from one block to the next.
    block: u32,
}

impl<'k> Tile<'k> {
    pub fn new(buffer: Buffer<'k>, start: impl Into<Index>, stride: impl Into<Index>) -> Self {
        Self {
            buffer,
            start: start.into(),
            stride: stride.into(),
            swizzle: None,
            permutation: None,
        }
    }

    /// A tile of `atom`'s operands, with [`Atom::copied_stride`].
    pub fn copied(
        atom: Atom,
        buffer: Buffer<'k>,
        start: impl Into<Index>,
        rows: u32,
        columns: u32,
    ) -> Self {
        if atom.copied_stride(columns) == atom.stride(columns) {
            return Self::new(buffer, start, atom.stride(columns));
        }
        let line = LINE_BYTES / atom.operand_bytes();
        let swizzle = Some(Swizzle { first_column: 0.into(), block: rows * line });
        Self { swizzle, ..Self::new(buffer, start, line) }
    }

    /// A tile in local memory of its own.
    pub fn local(e: &Emitter<'k>, dtype: DType, rows: u32, stride: u32) -> Self {
        Self::new(e.k.local(dtype, rows * stride), 0, stride)
    }

    /// The same tile of a `unit`'s `B`, with its rows in the order that gives each work-item its sums
    /// for so many neighbouring ones as a vector has `lanes`.
    pub fn with_rows_permuted(&self, unit: MatrixUnit, lanes: Lanes) -> Self {
        let run = unit.c.run();
        let permutation = Some(Permutation { items: unit.columns() / run, run, lanes: lanes.0 });
        Self { permutation, ..self.clone() }
    }

    pub fn permutation(&self) -> Option<Permutation> {
        self.permutation
    }

    /// The elements in one of a GPU's vectors.
    pub fn vector_length(&self) -> u32 {
        VECTOR_BYTES / self.buffer.dtype().size() as u32
    }

    /// The position of an element in the buffer.
    pub fn at(&self, row: impl Into<Index>, column: impl Into<Index>) -> Index {
        let row = row.into();
        let row = self.permutation.map_or(row.clone(), |order| order.place_of(&row));
        let column = column.into();
        let Some(Swizzle { first_column, block }) = &self.swizzle else {
            return &self.start + &self.stride * row + column;
        };
        let length = self.vector_length();
        let (vector, within) = (first_column + column).div_mod(&length.into());
        // An exclusive or, bit by bit, which the algebra can still see through.
        let bits = [1, 2, 4].map(|bit| (&vector / bit + &row / bit) % 2 * bit);
        let permuted: Index = bits.into_iter().sum();
        &self.start + vector / 8 * *block + &self.stride * row + permuted * length + within
    }

    /// `lanes` elements along a row.
    pub fn place(
        &self,
        e: &Emitter<'k>,
        row: impl Into<Index>,
        column: impl Into<Index>,
        lanes: u32,
    ) -> Place<'k> {
        e.place(self.buffer, &self.at(row, column), lanes)
    }

    /// The part from (`row`, `column`) on. In a swizzled tile, `row` is a multiple of 8.
    pub fn from(&self, row: impl Into<Index>, column: impl Into<Index>) -> Self {
        match &self.swizzle {
            Some(Swizzle { first_column, block }) => Self {
                start: &self.start + &self.stride * row,
                swizzle: Some(Swizzle { first_column: first_column + column, block: *block }),
                ..self.clone()
            },
            None => Self { start: self.at(row, column), ..self.clone() },
        }
    }
}
