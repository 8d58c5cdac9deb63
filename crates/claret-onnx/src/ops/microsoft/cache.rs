//! Grouped-query attention's caches, in which each batch has its own number of keys: one that holds
//! them all, and one that holds a sliding window.

use claret_graph::{Coord, Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{And, Eq, Le, Lt, Max, Min};
use claret_kernel::{Index, Scalar};

use crate::error::Result;

/// How many keys there are, and where the new ones go.
pub(super) struct Lengths {
    /// For each batch, the number of its last key.
    pub last_keys: Tensor,
    /// For each batch, how many of the past keys stay.
    pub kept: Tensor,
    /// The keys of the longest batch.
    pub total: Index,
    /// The room in the present cache.
    pub room: Index,
}

impl Lengths {
    /// Whether a `batch` has from none to the total of keys, of which it keeps no more than are `given`.
    fn is_possible(&self, graph: &Graph, batch: &Index, given: &Index) -> Expr {
        let last = graph.load(self.last_keys, [batch]);
        let has_room = last.binary(Lt, Expr::index(&self.total));
        let has_its_past = graph.load(self.kept, [batch]).binary(Le, Expr::index(given));
        Expr::index(-1).binary(Le, last).binary(And, has_room).binary(And, has_its_past)
    }
}

/// `new`, whose computing fails unless it goes at `start` in every batch.
fn placed_alike(graph: &mut Graph, new: Tensor, kept: Tensor, start: &Index) -> Tensor {
    let shape = graph[new].shape.clone();
    graph.map(shape.clone(), |graph, i| {
        let is_at_start = |count: Expr| count.binary(Eq, Expr::index(start));
        let batch = is_at_start(graph.load(kept, [&i[0]]))
            .select(Expr::index(&i[0]), Expr::index(&shape[0]));
        let value = graph.load(new, i);
        is_at_start(graph.gather(kept, [Coord::Data(batch)])).select(&value, value.literal(0.0))
    })
}

/// The present cache: each batch's kept entries of `past`, then `new`, then zeros.
pub(super) fn updated(
    graph: &mut Graph,
    past: Option<Tensor>,
    new: Tensor,
    lengths: &Lengths,
) -> Result {
    let shape = graph[new].shape.clone();
    let given = length(graph, past, new)?;
    let start = &lengths.total - &shape[2];
    let fault = || format!("there are {} new keys, but {} in all", shape[2], lengths.total);
    ops::require(graph, start.clone(), fault)?;
    let window = placed_alike(graph, new, lengths.kept, &start);
    let zero = Expr::from(Scalar::zero(graph[new].dtype));
    let present = ops::generate(graph, ops::replaced(&shape, 2, &lengths.room), |graph, i| {
        let old = past.map_or(zero.clone(), |past| {
            Expr::guard([&graph[past].shape[2] - 1 - &i[2]], graph.load(past, i), zero.clone())
        });
        let offset = Expr::index(&i[2]) - graph.load(lengths.kept, [&i[0]]);
        let is_old = offset.binary(Lt, Expr::index(0));
        if shape[2].is(0) {
            return is_old.select(old, zero);
        }
        let last = Expr::index(&shape[2] - 1);
        let source = offset.binary(Max, Expr::index(0)).binary(Min, &last);
        // A batch whose length cannot be right reads past the end, which fails the run.
        let source =
            lengths.is_possible(graph, &i[0], &given).select(source, Expr::index(&shape[2]));
        let coords: Vec<_> = i.iter().cloned().map(Coord::Index).collect();
        let fresh = graph.gather(new, ops::replaced(&coords, 2, Coord::Data(source)));
        is_old.select(old, offset.binary(Le, last).select(fresh, zero))
    })?;
    if let Some(past) = past.filter(|_| !shape[2].is(0)) {
        graph.note_cache(past, present, window, 2, start);
    }
    Ok(present)
}

/// The length of the cache `past`, which must be like `new` in all else.
fn length(graph: &mut Graph, past: Option<Tensor>, new: Tensor) -> Result<Index> {
    let Some(past) = past else { return Ok(0.into()) };
    ops::common_type(graph, &[past, new])?;
    let own = ops::check_rank(graph, "the cache", past, 4..=4)?.remove(2);
    let shape = ops::replaced(&graph[new].shape, 2, &own);
    ops::require_shape(graph, "the cache", past, &shape)?;
    Ok(own)
}

/// A cache that is too short for all the positions. It holds the latest in order, from its first row
/// on. When it overflows it evicts as many at once as leaves just the window.
pub(super) struct Sliding {
    pub lengths: Lengths,
    pub window: i64,
}

impl Sliding {
    /// The earliest position that the cache holds once it has been given `count`.
    fn first_held(&self, count: Expr) -> Expr {
        let room = &self.lengths.room;
        let evicted = Expr::index(room - self.window + 1);
        let excess = (count - Expr::index(room)).binary(Max, Expr::index(0));
        (excess + &evicted - Expr::index(1)) / &evicted * evicted
    }

    /// For each batch, the earliest position in the past cache.
    pub fn past_starts(&self, graph: &mut Graph) -> Result {
        Ok(ops::zip(graph, [self.lengths.kept], |[kept]| self.first_held(kept))?)
    }

    /// The same for the present cache.
    pub fn present_starts(&self, graph: &mut Graph) -> Result {
        let last_keys = self.lengths.last_keys;
        Ok(ops::zip(graph, [last_keys], |[last]| self.first_held(last + Expr::index(1)))?)
    }

    /// So many `rows` of keys or values, from each batch's position in `starts`, and then zeros.
    pub fn read_rows(
        &self,
        graph: &mut Graph,
        past: Tensor,
        new: Tensor,
        starts: Tensor,
        rows: &Index,
    ) -> Result {
        let given = length(graph, Some(past), new)?;
        let past_starts = self.past_starts(graph)?;
        let shape = graph[new].shape.clone();
        let zero = Expr::from(Scalar::zero(graph[new].dtype));
        Ok(ops::generate(graph, ops::replaced(&shape, 2, rows), |graph, i| {
            let own = |each: Tensor| graph.load(each, [&i[0]]);
            let coords: Vec<_> = i.iter().cloned().map(Coord::Index).collect();
            let read = |x: Tensor, is_read: &Expr, row: Expr| {
                let row = Coord::Data(is_read.select(row, Expr::index(0)));
                graph.gather(x, ops::replaced(&coords, 2, row))
            };
            let position = own(starts) + Expr::index(&i[2]);
            let is_old = position.binary(Lt, own(self.lengths.kept));
            let is_given = position.binary(Le, own(self.lengths.last_keys));
            let is_new = own(self.lengths.kept).binary(Le, &position).binary(And, is_given);
            let mut value = zero.clone();
            if !shape[2].is(0) {
                value =
                    is_new.select(read(new, &is_new, &position - own(self.lengths.kept)), value);
            }
            if given.is(0) {
                // There is no old row, so one that is asked for fails the run.
                return is_old.select(read(new, &is_old, Expr::index(&shape[2])), value);
            }
            is_old.select(read(past, &is_old, position - own(past_starts)), value)
        })?)
    }
}
