//! The templates of the opaque primitives. Each writes a whole routine of launches, and has no
//! configs: it asks the target, and lets conditions on the sizes choose among its kernels.

use claret_graph::opaque::Primitive;
use claret_kernel::routine::{Argument, Routine};

use super::{byte_sums, nms, power, recurrent, regions, scan, scatter, sort, trees};

/// Adds the launches of `primitive` to `routine`.
pub(crate) fn write(routine: &mut Routine<'_>, primitive: &Primitive) {
    match primitive {
        Primitive::Scan { how, lines } => {
            scan::write(routine, *how, lines, Argument::Input(0), Argument::Output(0));
        }
        Primitive::LogSumExpScan { lines } => scan::log_sum_exp::write(routine, lines),
        Primitive::Compact { length } => scan::compact::write(routine, length),
        Primitive::ValidBoxes(table) => scan::valid_boxes::write(routine, table),
        Primitive::Sort(sort) => sort::write(routine, sort),
        Primitive::Scatter(scatter) => scatter::write(routine, scatter),
        Primitive::Suppress(suppress) => nms::write(routine, suppress),
        Primitive::Recurrent(layer) => recurrent::write(routine, layer),
        Primitive::LinearAttention(layer) => recurrent::linear_attention::write(routine, layer),
        Primitive::RegionPool(pool) => regions::write(routine, pool),
        Primitive::Trees(forest) => trees::write(routine, forest),
        Primitive::IntegerPower { count } => power::write(routine, count),
        Primitive::ByteSums(sums) => byte_sums::write(routine, sums),
        Primitive::Custom(custom) => (custom.write)(routine),
    }
}
