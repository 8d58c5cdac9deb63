//! What a kernel of any template may do beside its own work, to spare a launch.

use claret_graph::Expr;
use claret_kernel::ir::AtomicOp;
use claret_kernel::{BinaryOp, DType};

use super::combine::Teams;
use crate::emit::{Emitter, Evaluator, Lanes, Mask};
use crate::task::Work;
use crate::task::point::Point;
use crate::task::range::Range;

/// Makes the task's stores of single elements, in the launch's first work-item.
pub(super) fn store_scalars(e: &Emitter<'_>) {
    let stores = &e.task.scalars;
    if stores.is_empty() {
        return;
    }
    e.k.when(e.k.group_id(0).eq(0) & e.k.local_id(0).eq(0), || {
        let mut evaluator = Evaluator::new(e, Lanes(1), &[]);
        evaluator.prepare(stores, &Point::default(), &Mask::default()).write();
    });
}

/// Runs `body`, and merges what it wrote into the task's ranges. The whole work-group must get here.
///
/// It is around every kernel. One that can keep nothing from tile to tile puts it around each, too.
pub(super) fn with_ranges(e: &Emitter<'_>, body: impl FnOnce()) {
    for extrema in e.track_ranges(body) {
        // Atomics on one address take turns, and rows have many short-lived groups. Other templates
        // may have no local memory to spare.
        let team_size = match e.task.work {
            Work::Rows(..) => e.threads,
            _ => e.target.shuffle_width.filter(|&it| e.threads.is_multiple_of(it)).unwrap_or(1),
        };
        let teams = Teams::adjacent(e, team_size);
        let key = Range::key(&Expr::result(0, DType::F32));
        let [least, greatest] = [-extrema.least.get(), extrema.greatest.get()].map(|number| {
            let own = Evaluator::new(e, Lanes(1), &[number]).value(&key, &Mask::default());
            teams.combine(e, BinaryOp::Max, own)
        });
        // Two members make one request of the two atomics.
        for first in (0..Range::ENDS).step_by(team_size as usize) {
            let end = &teams.member + first;
            e.when_below(&end, Range::ENDS, || {
                let key = e.holds(&(&end - 1)).select(greatest, least);
                e.place(e.buffer(extrema.range.keys), &end, 1).atomic(AtomicOp::Max, key);
            });
        }
    }
}
