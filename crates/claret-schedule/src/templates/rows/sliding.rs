//! The row template's form for windows that slide over channels-last data on a CPU: depthwise
//! convolution and pooling.
//!
//! Several neighbouring windows are reduced abreast. They share their weights and most of their
//! inputs, and their sums do not wait on each other. Where positions or channels do not divide
//! evenly, the last step overlaps the one before it, so no vector is partial.

use std::slice;

use claret_graph::fuse::{Store, volume};
use claret_graph::{Expr, Kind, Schedule};
use claret_kernel::{BinaryOp, DeviceClass, Index, Target, Var};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::emit::{Emitter, Evaluator, Lanes, Mask};
use crate::task::point::Point;
use crate::task::sizes::Sizes;
use crate::task::{Task, Work};
use crate::templates::combine::{Accumulator, accumulate};
use crate::templates::template::{Cost, Template};

/// The most taps that have no loop. Larger windows loop over their lines.
const MAX_UNROLLED: i64 = 11;

/// How a line of windows is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    lanes: u32,
    /// Windows that are reduced together.
    abreast: u32,
    /// Work-groups that share a line's channels.
    pieces: u32,
}

pub(in crate::templates) struct Sliding<'a> {
    target: &'a Target,
    /// The axes that pick a line of windows, a window in it, and a channel.
    lines: &'a [Var],
    x: &'a Var,
    channel: &'a Var,
    /// The axes of a window.
    taps: &'a [Var],
    op: BinaryOp,
    body: &'a Expr,
    stores: &'a [Store],
    lanes: Lanes,
}

/// The size classes of the number of lines, and of the windows in each.
pub(in crate::templates) struct Problem {
    lines: u64,
    width: u64,
}

/// The number of `taps`, if they are few enough to have no loop.
fn unrolled_count(taps: &[Var]) -> Option<i64> {
    volume(taps).as_constant().filter(|&count| count <= MAX_UNROLLED)
}

impl<'a> Template<'a> for Sliding<'a> {
    type Config = Config;
    type Problem = Problem;

    fn new(task: &'a Task, target: &'a Target) -> Option<Self> {
        let Work::Rows(rows, stores) = &task.work else { return None };
        let [lines @ .., x, channel] = &rows.axes[..] else { return None };
        let [(op, body)] = &rows.reductions[..] else { return None };
        let tap = rows.over.last()?;
        let slides = |part: &&Expr| match part.kind() {
            Kind::Load(_, coords) => coords.iter().any(|at| at.uses(x) && at.uses(tap)),
            _ => false,
        };
        let applies = target.class == DeviceClass::Cpu
            && unrolled_count(slice::from_ref(tap)).is_some()
            && body.parts().iter().any(slides)
            && !stores.iter().any(|store| store.varies_along(&rows.over));
        let suits = |lanes: &Lanes| {
            let point = Point::default().with(slice::from_ref(channel), &lanes.of(&0.into()));
            applies
                && lanes.0 >= 4
                && (channel.extent() - lanes.0).is_non_negative()
                && lanes.suit(task, &point.expr(body))
        };
        // Where a vector would take two of few registers, narrower ones let more windows share a load.
        let widest = target.panel.map_or(target.vector_lanes, |panel| panel.lanes.max(8));
        let lanes = Lanes::up_to(widest.min(target.vector_lanes)).find(suits)?;
        Some(Self { target, lines, x, channel, taps: &rows.over, op: *op, body, stores, lanes })
    }

    fn problem(&self, sizes: &Sizes<'_>) -> Problem {
        Problem { lines: sizes.volume(self.lines), width: sizes.class(self.x.extent()) }
    }

    fn configs(&self, problem: &Problem) -> Vec<Config> {
        let target = self.target;
        let lanes = self.lanes.0;
        let wanted = (4 * u64::from(target.compute_units)).div_ceil(problem.lines).min(8) as u32;
        // Overlapping vectors must be in one work-group, or they would race.
        let divides = |&pieces: &u32| self.channel.extent().is_multiple_of(pieces * lanes);
        let pieces = (1..=wanted).rfind(divides).unwrap_or(1);
        // Vectors of 16 come with 32 registers.
        let is_roomy = target.panel.map_or(target.vector_lanes >= 16, |panel| panel.lanes >= lanes);
        let most = problem.width.min(if is_roomy { 8 } else { 4 }) as u32;
        (1..=most).map(|abreast| Config { lanes, abreast, pieces }).collect()
    }

    fn cost(&self, problem: &Problem, config: Config) -> Cost {
        /// The columns that a step loads beyond one for each window.
        const OVERLAP: u32 = 2;
        let steps = problem.width.div_ceil(config.abreast.into());
        (steps as f64 * f64::from(config.abreast + OVERLAP)).into()
    }

    fn threads(&self, _: Config) -> u32 {
        1
    }

    fn schedule(&self, _: Config) -> Schedule {
        Schedule::default()
    }

    fn generate(&self, e: &Emitter<'_>, config: Config) -> Index {
        let lanes = Lanes(config.lanes);
        let grid = [volume(self.lines), config.pieces.into()];
        let [line, piece] = e.group(&grid);
        let line = Point::default().with(self.lines, &line);
        let width = self.x.extent();
        let channels = self.channel.extent() / config.pieces;
        let all_channels = |first: &Index, abreast: u32| {
            cover(e, &channels, lanes.0, |start| {
                let vector = &piece * &channels + start + lanes.of(&0.into());
                let point = line.with(slice::from_ref(self.channel), &vector);
                let window = |next| point.with(slice::from_ref(self.x), &(first + next));
                self.reduce(e, lanes, &(0..abreast).map(window).collect_vec());
            });
        };
        let sweep = |abreast: u32| {
            cover(e, width, abreast, |first| match self.op {
                // A masked load gives zeros for little, but any other padding costs a selection.
                BinaryOp::Add => all_channels(&first, abreast),
                _ => e.with_interior(|| all_channels(&first, abreast)),
            });
        };
        e.k.branch(e.holds(&(width - config.abreast)), || sweep(config.abreast), || sweep(1));
        grid.iter().product()
    }
}

impl Sliding<'_> {
    /// Reduces and stores the window at each of `points`.
    fn reduce(&self, e: &Emitter<'_>, lanes: Lanes, points: &[Point]) {
        let always = Mask::default();
        let ty = self.body.dtype().vector(lanes.0);
        let totals = points.iter().map(|_| Accumulator::new(e, self.op, ty, &volume(self.taps)));
        let totals = totals.collect_vec();
        let split =
            (0..self.taps.len()).find_map(|at| Some((at, unrolled_count(&self.taps[at..])?)));
        let (at, count) = split.expect("a line of a window is short");
        let (looped, unrolled) = self.taps.split_at(at);
        accumulate(e, &totals, &volume(looped), count as u32, |outer| {
            let mut evaluator = Evaluator::new(e, lanes, &[]);
            for (tap, (point, total)) in (0..count).cartesian_product(points.iter().zip(&totals)) {
                let term = point.with(looped, &outer).with(unrolled, &tap.into()).expr(self.body);
                total.take(&term, e.k.constant(true), |part| evaluator.value(part, &always));
            }
        });
        for (point, total) in points.iter().zip(&totals) {
            Evaluator::new(e, lanes, &[total.get()]).prepare(self.stores, point, &always).write();
        }
    }
}

/// Runs `body` at the starts of steps of `size` that cover `extent`, which is at least one step.
pub(super) fn cover(e: &Emitter<'_>, extent: &Index, size: u32, body: impl FnOnce(Index)) {
    e.repeat(extent.div_ceil(size), |step| match extent.is_multiple_of(size) {
        true => body(step * size),
        false => body((step * size).least(extent - size)),
    });
}
