//! Finds grouped GEMM, as in a mixture of experts: products whose right operand is one of a stack of
//! constant matrices, which data picks.
//!
//! The whole stack is packed as any weights are, and a work-group reads only the matrix that it picks.

use claret_graph::fuse::{Anchor, Group};
use claret_graph::{Axes, Coord, Expr, Graph, Kind, Op};
use claret_kernel::{Index, Var};
use itertools::Itertools;

use crate::task::Route;

/// The number of the axis along the stack. No graph has so many.
const STACK_AXIS: usize = 800;

fn stack_axis(route: &Route) -> Var {
    Var::axis(STACK_AXIS, route.count)
}

/// The axes that the weights of a product with these `axes` are packed by.
pub(super) fn weight_axes(axes: &Axes, route: Option<&Route>) -> Axes {
    let g = route.map_or(axes.g.clone(), |route| vec![stack_axis(route)]);
    Axes { g, ..axes.clone() }
}

/// The route that `read` takes, if it gathers from a constant by one index.
fn route_of(graph: &Graph, read: &Expr) -> Option<Route> {
    let Kind::Gather(tensor, coords, origin) = read.kind() else { return None };
    let Op::Constant(array) = &graph[*tensor].op else { return None };
    let axis = coords.iter().positions(|it| matches!(it, Coord::Data(_))).exactly_one().ok()?;
    let count = u32::try_from(array.shape()[axis]).ok().filter(|&count| count > 1)?;
    Some(Route { pick: read.operands()[0].clone(), count, origin: *origin })
}

/// If `group` is such a product: the same with the whole stack as its right operand, and its route.
pub(super) fn find(graph: &Graph, group: &Group) -> Option<(Group, Route)> {
    let Anchor::Contract { axes, a, b } = &group.anchor else { return None };
    let route = b.reads().into_iter().rev().find_map(|read| route_of(graph, read))?;
    let along_stack = |coord: &Coord| match coord {
        Coord::Index(at) => at.clone(),
        Coord::Data(_) => Index::from(stack_axis(&route)),
    };
    let stack = b.replace_parts(|part| {
        let Kind::Gather(tensor, coords, _) = part.kind() else { return None };
        let load = Kind::Load(*tensor, coords.iter().map(along_stack).collect());
        (route_of(graph, part)? == route).then(|| Expr::new(part.dtype(), load))
    });

    // Where the left operand is the same for several picks, they count as columns.
    let (picks, n): (Vec<_>, Vec<_>) = axes.n.iter().cloned().partition(|it| route.pick.uses(it));
    let axes = Axes { g: [&axes.g[..], &picks].concat(), n, ..axes.clone() };
    let is_routed = !axes.n.is_empty()
        && !route.pick.any_var(|var| axes.k.contains(var))
        && !stack.any_var(|var| axes.g.contains(var));
    let anchor = Anchor::Contract { axes, a: a.clone(), b: stack };
    is_routed.then(|| (Group { anchor, ..group.clone() }, route))
}
