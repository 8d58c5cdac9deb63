//! Walks some of a task's axes in vectors.

use claret_graph::fuse::volume;
use claret_graph::{Expr, Kind};
use claret_kernel::{Index, Var};

use crate::emit::{Lanes, Mask};
use crate::task::point::Point;
use crate::task::{Operand, Task};

/// A point, and the lanes in which it exists.
#[derive(Clone, Default)]
pub(super) struct Spot {
    pub point: Point,
    pub mask: Mask,
}

/// The operand and the address of each of a task's loads and stores.
pub(super) fn accesses(task: &Task) -> Vec<(&Operand, Index)> {
    let loads = task.parts().into_iter().filter_map(|part| match part.kind() {
        Kind::Load(tensor, coords) => Some((*tensor, coords)),
        _ => None,
    });
    let stores = task.stores().into_iter().map(|store| (store.tensor, &store.coords));
    let all = loads.chain(stores).map(|(tensor, coords)| (task.operand(tensor), coords));
    all.map(|(operand, coords)| (operand, operand.address(coords))).collect()
}

/// Axes, the innermost of which are taken as one and cut into vectors.
pub(super) struct Walk<'a> {
    pub outer: &'a [Var],
    pub inner: &'a [Var],
    pub lanes: Lanes,
}

impl<'a> Walk<'a> {
    /// Joins as many axes as keeps every access a vector one, so that few vectors are partial.
    pub fn new(task: &Task, axes: &'a [Var], lanes: Lanes) -> Self {
        let split = |at| Self { outer: &axes[..at], inner: &axes[at..], lanes };
        let innermost = axes.len().saturating_sub(1);
        (0..innermost).map(split).find(|it| it.is_flat(task)).unwrap_or_else(|| split(innermost))
    }

    /// Whether each index of the task follows the joined axes one for one, or not at all.
    fn is_flat(&self, task: &Task) -> bool {
        let var = Var::local(0, volume(self.inner));
        let position = Index::from(&var);
        let point = Point::default().with(self.inner, &position);
        let addresses = accesses(task).into_iter().map(|(_, address)| address);
        let others = task.parts().into_iter().filter(|part| !matches!(part.kind(), Kind::Load(..)));
        let indices = addresses.chain(others.flat_map(Expr::indices).cloned());
        let follows = |at: Index| !at.uses(&var) || !(at - &position).uses(&var);
        position.as_var().is_some() && indices.map(|at| point.index(&at)).all(follows)
    }

    /// The vectors in the joined axes.
    pub fn chunks(&self) -> Index {
        volume(self.inner).div_ceil(self.lanes.0)
    }

    /// All the vectors.
    pub fn count(&self) -> Index {
        volume(self.outer) * self.chunks()
    }

    /// `spot`, at vector number `chunk` of position `outer`.
    pub fn at(&self, spot: &Spot, outer: &Index, chunk: &Index) -> Spot {
        let position = self.lanes.of(chunk);
        let length = volume(self.inner);
        let mask = match length.is_multiple_of(self.lanes.0) {
            true => spot.mask.clone(),
            false => spot.mask.below(&position, length),
        };
        Spot { point: spot.point.with(self.outer, outer).with(self.inner, &position), mask }
    }

    /// `spot`, at vector `number` of all, which may be past the end.
    pub fn nth(&self, spot: &Spot, number: &Index) -> Spot {
        let (outer, chunk) = match self.outer {
            [] => (0.into(), number.clone()),
            _ => number.div_mod(&self.chunks()),
        };
        let inside =
            Spot { point: spot.point.clone(), mask: spot.mask.below(number, self.count()) };
        self.at(&inside, &outer, &chunk)
    }
}
