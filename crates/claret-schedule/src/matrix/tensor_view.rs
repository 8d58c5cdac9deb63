//! A matrix in global memory, described so that one instruction can copy a tile of it.

use claret_kernel::ir::{Stmt, TensorAxis, TensorCopy};
use claret_kernel::{Buffer, DType, Index};

use super::tile::{Permutation, Tile};
use super::window::Window;
use crate::emit::Emitter;

/// One axis of a view.
struct Axis {
    extent: Index,
    /// Elements from one position to the next.
    stride: Index,
    start: Index,
    /// The positions that are copied.
    length: u32,
}

/// A window, as a box in the tensor that it reads.
pub(crate) struct TensorView<'k> {
    buffer: Buffer<'k>,
    /// Innermost first.
    axes: Vec<Axis>,
}

impl<'k> TensorView<'k> {
    /// The view of `window` that fills `tile`, if its rows are rows of a tensor. Those that overhang
    /// may be another matrix's.
    pub fn of(e: &Emitter<'k>, window: &Window<'_>, tile: &Tile<'k>) -> Option<Self> {
        let Tile { buffer, start, stride, .. } = window.matrix(e, tile.buffer.dtype())?;
        let count = e.task.operands[buffer.id().index()].count();
        let terms = &window.columns;
        let rows = window.rows.size.as_constant()? as u32;
        let is_whole_rows = |elements: &Index, rows: u32| (elements % (&stride * rows)).is(0);
        let together = tile.permutation().map_or(1, Permutation::rows);
        let applies = e.has_narrow_positions()
            && [&stride, &terms.extent].iter().all(|it| it.is_multiple_of(tile.vector_length()))
            && (&stride - &terms.extent).is_non_negative()
            && is_whole_rows(&start, together)
            && is_whole_rows(&count, together);
        if !applies {
            return None;
        }

        let mut axes = vec![Axis {
            extent: terms.extent.clone(),
            stride: 1.into(),
            start: terms.origin.clone(),
            length: terms.size.as_constant()? as u32,
        }];
        let whole = |length: u32, rows: u32| Axis {
            extent: length.into(),
            stride: &stride * rows,
            start: 0.into(),
            length,
        };
        if let Some(Permutation { items, run, lanes }) = tile.permutation() {
            axes.push(whole(run, 1));
            axes.push(whole(items, lanes));
            axes.push(whole(lanes / run, run));
        }
        axes.push(Axis {
            extent: count / &stride / together,
            stride: &stride * together,
            start: (start / &stride + &window.rows.origin) / together,
            length: rows / together,
        });
        Some(Self { buffer, axes })
    }

    /// Starts copying it to `tile`.
    pub fn copy(&self, e: &Emitter<'k>, tile: &Tile<'k>) {
        let int = |index: &Index| e.index(index).cast(DType::I32).id();
        let axis = |axis: &Axis| TensorAxis {
            extent: int(&axis.extent),
            stride: int(&axis.stride),
            start: int(&axis.start),
            length: axis.length,
        };
        let axes = self.axes.iter().map(axis).collect();
        let to = tile.place(e, 0, 0, 1).address();
        e.k.push(Stmt::TensorCopy(TensorCopy { to, from: self.buffer.id(), axes }.into()));
    }

    /// Computes its extents and strides, which must be known before the kernel's loops.
    pub fn declare(&self, e: &Emitter<'k>) {
        for axis in &self.axes {
            e.index(&axis.extent);
            e.index(&axis.stride);
        }
    }
}
