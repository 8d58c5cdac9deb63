//! Recurrent layers as a persistent RNN: one launch for all the steps, if no watchdog forbids it.
//!
//! A work-group takes one direction of a few sequences. At each step it multiplies a state by the
//! recurrent weights, and applies the cell's formulas.

mod cell;
mod group;
pub(super) mod linear_attention;
mod microkernel;
mod registers;
mod tiling;

use claret_graph::opaque::Recurrent;
use claret_kernel::Index;
use claret_kernel::routine::{Argument, Routine};

use self::group::Group;
use self::tiling::{Product, Tiling};

pub(super) fn write(routine: &mut Routine<'_>, layer: &Recurrent) {
    for (condition, tiling) in Tiling::choices(routine, layer) {
        routine.when(condition, |routine| launch(routine, layer, &tiling));
    }
}

/// The operations that a core could do in the time of one group's step.
fn step_flops(layer: &Recurrent, tiling: &Tiling) -> Index {
    /// What a phase's barriers and its cell cost.
    const PHASE: i64 = 1 << 16;
    let columns: u32 = layer.phases.iter().map(|phase| phase.columns).sum();
    &tiling.rows * (2 * i64::from(columns) * i64::from(layer.hidden))
        + PHASE * layer.phases.len() as i64
}

fn launch(routine: &mut Routine<'_>, layer: &Recurrent, tiling: &Tiling) {
    let groups = layer.batch.div_ceil(&tiling.rows) * layer.directions.len();
    let dtype = routine.dtype(Argument::Output(Recurrent::STATES));
    let products = routine.scratch(dtype, &groups * tiling.products());
    let flops = step_flops(layer, tiling) * groups.greatest(routine.target.compute_units);
    routine.launch("recurrent", tiling.threads, groups, |k| {
        let group = Group::new(k, layer, tiling, products);
        let start = || {
            group.copy_first_states();
            k.barrier();
        };
        k.each_step(&layer.steps, flops, start, |step| {
            for phase in 0..layer.phases.len() {
                match tiling.product {
                    Product::Microkernel(shape) => microkernel::multiply(&group, phase, shape),
                    Product::Registers { rows, vectors } => {
                        registers::multiply(&group, phase, rows, vectors);
                    }
                }
                k.barrier();
                group.each_unit(|units| cell::update(&group, phase, step, units));
                k.barrier();
            }
        });
    });
}
