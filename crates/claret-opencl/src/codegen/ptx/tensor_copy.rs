//! Copies by the tensor memory accelerator, or TMA.
//!
//! It reads a tensor's shape from a *tensor map* in global memory. The host cannot write one, as it does
//! not know a buffer's address. So each of a pipeline's copies belongs to one warp of producers, which
//! first writes its map in local memory and moves that to its group's part of the workspace.

use claret_kernel::DType::{I32, I64};
use claret_kernel::ir::{Pipeline, TensorCopy};
use itertools::Itertools;

use super::collectives::WARP_LANES;
use super::memory::Location;
use super::writer::Writer;

pub(super) const MAP_BYTES: u32 = 128;
/// The maps of one group.
pub(crate) const GROUP_MAP_BYTES: u32 = Pipeline::MOST_TENSOR_COPIES as u32 * MAP_BYTES;

/// The value of a map's field for rows that are swizzled as a warp-group product reads them.
const SWIZZLE_128_BYTES: u32 = 3;

impl Writer<'_> {
    /// Runs `body` in the first lane of the warp that the copy with this `number` belongs to.
    fn in_owner(&mut self, number: usize, body: impl FnOnce(&mut Self)) {
        let after = self.new_label();
        self.line(format_args!("setp.ne.u32 %go, %item, {}", number as u32 * WARP_LANES));
        self.line(format_args!("@%go bra {after}"));
        body(self);
        self.mark(&after);
    }

    fn set_field(&mut self, field: &str, bits: u32, operands: impl std::fmt::Display) {
        let instruction = format!("tensormap.replace.tile.{field}.shared::cta.b1024.b{bits}");
        self.line(format_args!("{instruction} [%draft], {operands}"));
    }

    fn describe(&mut self, copy: &TensorCopy) {
        let Location::Global(address) = self.locations[copy.from.index()].clone() else {
            unreachable!("a tensor is in global memory")
        };
        let element_bytes = self.kernel.buffer(copy.from).dtype.size();
        self.set_field("global_address", 64, address);
        self.set_field("rank", 32, copy.axes.len() - 1);
        // The first types are the unsigned integers, by size.
        self.set_field("elemtype", 32, element_bytes.ilog2());
        self.set_field("swizzle_mode", 32, SWIZZLE_128_BYTES);
        for (number, axis) in copy.axes.iter().enumerate() {
            let extent = self.scalar(axis.extent);
            self.set_field("box_dim", 32, format!("{number}, {}", axis.length));
            self.set_field("global_dim", 32, format!("{number}, {extent}"));
            self.set_field("element_stride", 32, format!("{number}, 1"));
            if let Some(before) = number.checked_sub(1) {
                let stride = [self.scalar(axis.stride), element_bytes.to_string()];
                let bytes = self.compute(I64, "mul.wide.s32", stride);
                self.set_field("global_stride", 64, format!("{before}, {bytes}"));
            }
        }
    }

    /// Each warp writes its map at `%draft`, and leaves it ready at `%map`.
    pub(super) fn write_tensor_maps(&mut self, copies: &[&TensorCopy]) {
        if copies.is_empty() {
            return;
        }
        let after = self.new_label();
        self.line(format_args!("setp.ge.u32 %go, %item, {}", copies.len() as u32 * WARP_LANES));
        self.line(format_args!("@%go bra {after}"));
        let lane = self.copy(I32, "%laneid");
        let word = self.compute(I32, "mad.lo.s32", [&lane, "4", "%draft"]);
        self.line(format_args!("st.shared.u32 [{word}], 0"));
        self.line("bar.warp.sync -1");
        for (number, copy) in copies.iter().enumerate() {
            self.in_owner(number, |writer| writer.describe(copy));
        }
        self.insert(&format!(
            "bar.warp.sync -1;
tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned \
[%map], [%draft], {MAP_BYTES};
fence.proxy.tensormap::generic.acquire.gpu [%map], {MAP_BYTES};
cp.async.bulk.commit_group;
cp.async.bulk.wait_group.read 0;
"
        ));
        self.mark(&after);
    }

    /// Starts the copy with this `number`, whose bytes are counted by the barrier at `full`.
    pub(super) fn tensor_copy(&mut self, number: usize, copy: &TensorCopy, full: &str) {
        let bytes = copy.rows() * TensorCopy::ROW_BYTES;
        self.in_owner(number, |writer| {
            let to = writer.pointer(copy.to);
            let starts = copy.axes.iter().map(|axis| writer.scalar(axis.start)).join(", ");
            let rank = copy.axes.len();
            writer.line(format_args!("mbarrier.arrive.expect_tx.shared.b64 _, [{full}], {bytes}"));
            writer.line(format_args!(
                "cp.async.bulk.tensor.{rank}d.shared::cluster.global.tile.mbarrier::complete_tx::bytes \
                 {to}, [%map, {{{starts}}}], [{full}]"
            ));
        });
    }
}
