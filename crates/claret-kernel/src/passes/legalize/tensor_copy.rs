//! A copy of part of a tensor, as async copies that a pipeline's producers share out.

use crate::ir::{Address, Pipeline, Stmt, TensorCopy};
use crate::{Builder, DType, Kernel};

/// The pieces of 16 bytes in a row.
const ROW_PIECES: i64 = TensorCopy::ROW_BYTES as i64 / 16;

/// Gives `copy_piece` the async copy of each piece of `copy`, which is in `kernel`.
pub(super) fn in_pieces(
    k: &Builder,
    kernel: &Kernel,
    copy: &TensorCopy,
    copy_piece: impl FnOnce(Stmt),
) {
    let piece_length = 16 / kernel.buffer(copy.from).dtype.size() as i64;
    let pieces = k.int((i64::from(copy.rows()) * ROW_PIECES) as i32);
    k.for_range(k.local_id(0), pieces, i64::from(Pipeline::PRODUCERS), |piece| {
        let mut rest = piece * piece_length;
        let mut position = k.int(0);
        let mut is_inside = k.constant(true);
        for axis in &copy.axes {
            let coordinate = k.value(axis.start) + rest % i64::from(axis.length);
            is_inside = is_inside & coordinate.lt(k.value(axis.extent));
            position = position + coordinate * k.value(axis.stride);
            rest = rest / i64::from(axis.length);
        }
        let swizzled = piece ^ (piece / ROW_PIECES % ROW_PIECES);
        let to = k.value(copy.to.index).cast(DType::I32) + swizzled * piece_length;
        copy_piece(Stmt::AsyncCopy {
            to: Address { index: to.id(), aligned: true, ..copy.to },
            from: Address { buffer: copy.from, index: position.id(), aligned: true },
            mask: Some(is_inside.id()),
        });
    });
}
