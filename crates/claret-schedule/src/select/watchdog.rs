//! Cuts a long launch into several. Windows and Android reset a GPU that one launch holds for about
//! two seconds.
//!
//! A launch is cut between work-groups, or between the steps of a recurrence. Neither changes a bit
//! of the results.

use claret_kernel::routine::Steps;
use claret_kernel::{DType, Index, Target, fingerprint, verify, with_first_group};

use super::variant::Table;
use crate::module::{FLOPS_PER_BYTE, Launch, Param};
use crate::task::{Task, Work};

/// The most launches that one is cut into. Each is an object in the driver.
const MOST_PIECES: u64 = 4096;

pub(super) struct Watchdog<'a> {
    pub target: &'a Target,
    /// The largest dimensions of the variant.
    pub dims: &'a [i64],
    pub params: &'a mut Table<Param>,
}

impl Watchdog<'_> {
    /// The launches that do the work of `launch`, which has so many `groups`.
    pub fn cut(&mut self, mut launch: Launch, task: &Task, groups: &Index) -> Vec<Launch> {
        let pieces = match &task.work {
            Work::Custom(routine) => {
                routine.steps.as_ref().and_then(|it| self.by_steps(&mut launch, it))
            }
            _ => self.by_groups(&launch, groups),
        };
        pieces.unwrap_or_else(|| vec![launch])
    }

    /// How many pieces to cut `flops` of work into, if several. There can be no more than `most`.
    fn piece_count(&self, flops: u64, most: u64) -> Option<u32> {
        let limit = self.target.launch_flops?.max(1);
        let count = flops.div_ceil(limit).min(most).min(MOST_PIECES);
        (count > 1).then_some(count as u32)
    }

    /// The position of `size` among the variant's parameters.
    fn size_param(&mut self, dtype: DType, size: Index) -> usize {
        self.params.position(Param::Size(dtype, size))
    }

    fn by_groups(&mut self, launch: &Launch, groups: &Index) -> Option<Vec<Launch>> {
        let flops = launch.load.saturating_mul(FLOPS_PER_BYTE);
        let pieces = self.piece_count(flops, launch.most_groups)?;
        let kernel = with_first_group(&launch.kernel);
        // The device may have no room for one more argument.
        verify(&kernel, self.target).ok()?;
        let id = fingerprint(&kernel);
        let shifted = Launch { id, kernel: kernel.into(), pieces, ..launch.clone() };
        let length = groups.div_ceil(pieces);
        let piece = |number: u32| {
            let first = &length * number;
            let own_groups = (groups - &first).least(&length).greatest(0);
            let mut piece = shifted.clone();
            piece.groups = self.size_param(DType::U32, own_groups);
            piece.params.push(self.size_param(DType::I32, first));
            piece
        };
        Some((0..pieces).map(piece).collect())
    }

    /// Also adds the steps' work to the load of `launch`, so that it is merged with no more than is safe.
    fn by_steps(&mut self, launch: &mut Launch, steps: &Steps) -> Option<Vec<Launch>> {
        let count = steps.count.at(self.dims) as u64;
        let flops = count.saturating_mul(steps.flops.at(self.dims) as u64);
        launch.load = launch.load.saturating_add(flops / FLOPS_PER_BYTE);
        let pieces = self.piece_count(flops, count)?;
        let length = steps.count.div_ceil(pieces);
        let piece = |number: u32| {
            let mut piece = Launch { pieces, ..launch.clone() };
            piece.params[steps.first] = self.size_param(DType::I32, &length * number);
            piece.params[steps.first + 1] = self.size_param(DType::I32, length.clone());
            piece
        };
        Some((0..pieces).map(piece).collect())
    }
}
