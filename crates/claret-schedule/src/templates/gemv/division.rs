//! The config of the matrix-vector template, and what follows from it.

use claret_graph::fuse::volume;
use claret_kernel::Target;
use serde::{Deserialize, Serialize};

use super::multiply::{CHAINS, parts};
use super::weights::{Encoding, Weights};
use crate::task::Contraction;
use crate::task::atom::VECTOR_BYTES;

/// The words that put neighbouring rows of slots in different banks.
const BANK_PADDING: u32 = 4;
/// The fewest records in a step that takes about as long to multiply as to read.
const FEWEST_STAGGERED_RECORDS: u32 = 4;

/// How a product of few rows is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    pub(super) threads: u32,
    /// The rows of the left operand that a work-group takes.
    pub(super) rows: u32,
    /// The strips of columns that it takes.
    pub(super) strips: u32,
    /// The records in a step.
    pub(super) records: u32,
    /// The pieces that the left operand is staged in.
    pub(super) slices: u32,
}

pub(super) struct Division<'a> {
    pub contraction: &'a Contraction,
    pub source: &'a Weights,
    pub config: Config,
    /// The strips of one matrix.
    pub all_strips: u32,
    /// The steps along a strip in one slice.
    pub steps: u32,
    most_steps_ahead: u32,
}

impl<'a> Division<'a> {
    pub fn new(
        contraction: &'a Contraction,
        source: &'a Weights,
        config: Config,
        target: &Target,
    ) -> Self {
        let axes = &contraction.axes;
        let all_strips = volume(&axes.n).div_ceil(source.columns()).offset() as u32;
        let steps = volume(&axes.k).div_ceil(source.depth() * config.records * config.slices);
        let steps = steps.offset() as u32;
        let most_steps_ahead = if target.has_few_registers() { 1 } else { 2 };
        Self { contraction, source, config, all_strips, steps, most_steps_ahead }
    }

    pub fn teams(&self) -> u32 {
        self.config.threads / self.source.lanes()
    }

    /// The steps that each team takes in one slice.
    pub fn turns(&self) -> u32 {
        (self.config.strips * self.contraction.results * self.steps).div_ceil(self.teams())
    }

    /// The steps that a team has registers for.
    pub fn steps_ahead(&self) -> u32 {
        self.turns().min(self.most_steps_ahead)
    }

    /// Whether a step starts reading the next one just after its first record, and not the one after
    /// that at its end.
    ///
    /// Where there are registers for two steps, one counter tracks the loads of both. So a wait for
    /// either is a wait for all, and only loads that start just after one overlap with arithmetic.
    /// That halves the bytes in flight, which suits only steps that take long to decode.
    pub fn is_staggered(&self) -> bool {
        self.steps_ahead() == 2
            && self.turns() > 2
            && self.config.records >= FEWEST_STAGGERED_RECORDS
            && self.source.unit.is_some()
            && matches!(self.source.encoding, Encoding::Records(_))
    }

    pub fn slice_terms(&self) -> u32 {
        self.steps * self.config.records * self.source.depth()
    }

    /// The teams that add to each sum.
    pub fn slots(&self) -> u32 {
        self.steps.min(self.teams())
    }

    pub fn slot_rows(&self) -> u32 {
        let Config { strips, rows, .. } = self.config;
        strips * self.contraction.results * self.slots() * parts(self.source) * rows
    }

    /// A unit's sums are written down the rows, which must then lie in different banks.
    pub fn slot_stride(&self) -> u32 {
        self.source.columns() + if self.config.rows > 1 { BANK_PADDING } else { 0 }
    }

    /// The elements in one of the vectors that the left operand is staged in.
    pub fn left_lanes(&self) -> u32 {
        VECTOR_BYTES / self.source.left_type().size() as u32
    }

    /// An odd number of vectors, so that rows lie in different banks.
    pub fn left_stride(&self) -> u32 {
        ((self.slice_terms() / self.left_lanes()) | 1) * self.left_lanes()
    }

    /// The vectors of the left operand that each work-item stages for a slice.
    pub fn staged_vectors(&self) -> u32 {
        (self.config.rows * self.slice_terms() / self.left_lanes()).div_ceil(self.config.threads)
    }

    /// The elements that the epilogue stores.
    pub fn outputs(&self) -> u32 {
        self.config.strips * self.config.rows * self.source.columns()
    }

    pub fn local_bytes(&self) -> u64 {
        let left = u64::from(self.config.rows * self.left_stride())
            * self.source.left_type().size() as u64;
        // A statistic takes up to two words for each work-item, if it is combined with no shuffles.
        let exchanged = 2 * self.config.threads * self.contraction.statistics.len() as u32;
        left + (u64::from(self.slot_rows()) * u64::from(self.slot_stride()) + u64::from(exchanged))
            * 4
    }

    /// The most roundings in turn that a sum goes through. A unit may truncate, which counts twice.
    pub fn roundings(&self) -> u64 {
        let Config { rows, records, slices, .. } = self.config;
        let depth = self.source.depth();
        let in_step = match (self.source.unit, self.source.encoding) {
            (Some(unit), Encoding::Records(own)) if self.source.scales_sums(rows) => {
                2 * own.blocks.length / unit.depth() + records * depth / own.blocks.length
            }
            (Some(unit), _) => 2 * records * depth / unit.depth() / CHAINS as u32,
            (None, Encoding::Records(own)) => {
                own.blocks.length / CHAINS as u32 + records * depth / own.blocks.length
            }
            (None, Encoding::Rows(_)) => depth + records,
        };
        let in_slot = u64::from(slices) * u64::from(self.steps.div_ceil(self.teams()));
        u64::from(in_step + (self.slots() * parts(self.source)).next_power_of_two().ilog2() + 2)
            + in_slot
    }
}
