//! The row template's form for elementwise work on a CPU that is irregular along the innermost
//! axis: a concatenation at an odd place, a shuffle, or one factor for each group of channels.
//!
//! The loops are turned inside out. Each vector of channels has its own loop over positions, so
//! its guards and divisions are constants, and what it gathers lane by lane is gathered once.

use std::slice;

use claret_graph::Schedule;
use claret_graph::fuse::{Store, volume};
use claret_kernel::{DeviceClass, Index, Target, Var};
use serde::{Deserialize, Serialize};

use super::sliding::cover;
use crate::emit::{Emitter, Evaluator, Lanes, Mask};
use crate::task::point::Point;
use crate::task::sizes::Sizes;
use crate::task::{Task, Work};
use crate::templates::template::{Cost, Template};

/// The most vectors of channels that have no loop.
const MAX_UNROLLED: i64 = 16;
/// The elements that a work-group takes, which must stay in cache between its loops.
const ELEMENTS: i64 = 4 << 10;

/// The width of vectors, and the positions that a work-group takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    lanes: u32,
    positions: u32,
}

pub(in crate::templates) struct Channels<'a> {
    outer: &'a [Var],
    channel: &'a Var,
    channels: i64,
    lanes: Lanes,
    stores: &'a [Store],
}

impl<'a> Template<'a> for Channels<'a> {
    type Config = Config;
    type Problem = ();

    fn new(task: &'a Task, target: &'a Target) -> Option<Self> {
        let Work::Rows(rows, stores) = &task.work else { return None };
        let (channel, outer) = rows.axes.split_last()?;
        let channels = channel.extent().as_constant()?;
        let lanes = Lanes(target.vector_lanes);
        let is_irregular = |store: &Store| {
            let chunk = Var::local(0, channel.extent().div_ceil(lanes.0)).into();
            let point = Point::default().with(slice::from_ref(channel), &lanes.of(&chunk));
            !lanes.suit(task, &point.expr(&store.value))
        };
        let applies = target.class == DeviceClass::Cpu
            && rows.reductions.is_empty()
            && !outer.is_empty()
            && channels >= lanes.0.into()
            && !task.gathers()
            && stores.iter().any(is_irregular);
        applies.then_some(Self { outer, channel, channels, lanes, stores })
    }

    fn problem(&self, _: &Sizes<'_>) {}

    fn configs(&self, (): &()) -> Vec<Config> {
        vec![Config { lanes: self.lanes.0, positions: (ELEMENTS / self.channels).max(16) as u32 }]
    }

    fn cost(&self, (): &(), _: Config) -> Cost {
        0.0.into()
    }

    fn threads(&self, _: Config) -> u32 {
        1
    }

    fn schedule(&self, _: Config) -> Schedule {
        Schedule::default()
    }

    fn generate(&self, e: &Emitter<'_>, config: Config) -> Index {
        let lanes = Lanes(config.lanes);
        let always = Mask::default();
        // A work-group stays in one image if those are large, so that its statistics are steady too.
        let has_large_images = !volume(&self.outer[1..]).is_below(config.positions);
        let batch_axes = if has_large_images { 1 } else { 0 };
        let (batch, outer) = self.outer.split_at(batch_axes);
        let grid = [volume(batch), volume(outer).div_ceil(config.positions)];
        let [number, group] = e.group(&grid);
        let image = Point::default().with(batch, &number);
        let first = group * config.positions;
        let sweep = |start: Index| {
            let vector = start + lanes.of(&0.into());
            let point = image.with(slice::from_ref(self.channel), &vector);
            let mut shared = Evaluator::new(e, lanes, &[]);
            for store in self.stores {
                shared.hoist(&point.expr(&store.value), outer, &always);
            }
            e.repeat((volume(outer) - &first).least(config.positions), |position| {
                let point = point.with(outer, &(&first + position));
                shared.prepare(self.stores, &point, &always).write();
            });
        };
        let width = i64::from(lanes.0);
        if self.channels > MAX_UNROLLED * width {
            cover(e, &self.channels.into(), lanes.0, sweep);
        } else {
            for start in (0..self.channels).step_by(width as usize) {
                sweep(start.min(self.channels - width).into());
            }
        }
        grid.iter().product()
    }
}
