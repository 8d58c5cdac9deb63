//! One work-group's part of attention: a block of queries, and the blocks of keys for it.

use claret_graph::fuse::{Store, volume};
use claret_graph::{Attention, Expr};
use claret_kernel::{DType, Index, Value, Var};

use crate::emit::{Emitter, Evaluator, Lanes, Mask};
use crate::matrix::window::{Span, Window};
use crate::task::point::Point;
use crate::task::{AttentionWork, KeyRange};

pub(super) struct Block<'e, 'k> {
    pub e: &'e Emitter<'k>,
    pub attention: &'e Attention,
    key_range: &'e KeyRange,
    stores: &'e [Store],
    /// Its batch, head and piece.
    pub point: Point,
    pub queries: Span,
    /// The keys in a block.
    block_keys: u32,
    /// The number of blocks of keys that it takes.
    pub turns: Index,
    /// The first of them, and the step to each next.
    first: Index,
    pieces: Index,
    /// The number of work-groups.
    pub groups: Index,
}

/// What is known of a row when all its keys have been taken.
#[derive(Clone, Copy)]
pub(super) struct RowResult<'k> {
    /// The weighted values, for a vector of features.
    pub sums: Value<'k>,
    pub largest: Value<'k>,
    pub total: Value<'k>,
}

/// Some scores of one query: where they are, and which of their keys exist.
pub(super) struct Scores {
    pub point: Point,
    pub present: Mask,
    /// The key in the first lane.
    first_key: Index,
}

impl Scores {
    fn evaluate<'k>(&self, score: &Expr, dots: Value<'k>, loaded: &Evaluator<'_, 'k>) -> Value<'k> {
        let mut evaluator = loaded.clone();
        evaluator.results.push(dots);
        evaluator.value(&self.point.expr(score), &self.present).splat(dots.lanes())
    }
}

/// The keys that exist, and that a range leaves.
pub(super) struct OpenKeys {
    start: Index,
    end: Index,
}

impl<'e, 'k> Block<'e, 'k> {
    pub fn new(e: &'e Emitter<'k>, work: &'e AttentionWork, queries: u32, block_keys: u32) -> Self {
        let axes = &work.attention.axes;
        let pieces = volume(work.piece.as_slice());
        let query_blocks = volume(&axes.m).div_ceil(queries);
        let (grid, piece, head, number) = if work.is_causal() {
            // Later queries have more keys, and start first, so that the launch ends with short groups.
            let grid = [query_blocks.clone(), volume(&axes.g), pieces.clone()];
            let [from_last, head, piece] = e.group(&grid);
            (grid, piece, head, e.bind(e.index(&(&query_blocks - 1 - from_last)), query_blocks))
        } else {
            let grid = [volume(&axes.g), query_blocks, pieces.clone()];
            let [head, number, piece] = e.group(&grid);
            (grid, piece, head, number)
        };
        let mut block = Self {
            e,
            attention: &work.attention,
            key_range: &work.key_range,
            stores: &work.stores,
            point: Point::default().with(work.piece.as_slice(), &piece).with(&axes.g, &head),
            queries: Span {
                extent: volume(&axes.m),
                origin: number * queries,
                size: queries.into(),
            },
            block_keys,
            turns: 0.into(),
            first: piece.clone(),
            pieces,
            groups: grid.iter().product(),
        };
        let (skipped, count) = block.unmasked_blocks();
        block.first = skipped + &piece;
        block.turns = (count - piece).div_ceil(&block.pieces);
        block
    }

    fn all_blocks(&self) -> Index {
        volume(&self.attention.axes.k).div_ceil(self.block_keys)
    }

    /// The first block of keys that some query may attend to, and the number of such blocks.
    fn unmasked_blocks(&self) -> (Index, Index) {
        let e = self.e;
        let range = self.key_range;
        if range.starts.is_empty() && range.ends.is_empty() {
            return (0.into(), self.all_blocks());
        }
        let last_query = &self.queries.origin + self.queries.inside() - 1;
        let at_both_ends = |bound: &Expr| {
            [&self.queries.origin, &last_query]
                .map(|query| self.bound_at(bound, &self.point.with(&self.attention.axes.m, query)))
        };
        let OpenKeys { start, end } = self.open_between(
            range.starts.iter().map(at_both_ends).map(|[a, b]| a.min(b)),
            range.ends.iter().map(at_both_ends).map(|[a, b]| a.max(b)),
        );
        let first = start / self.block_keys;
        let end = end.div_ceil(self.block_keys);
        let count = e.index(&(end - &first)).max(0);
        (first, e.bind(count, self.all_blocks() + 1))
    }

    fn bound_at(&self, bound: &Expr, point: &Point) -> Value<'k> {
        Evaluator::new(self.e, Lanes(1), &[]).value(&point.expr(bound), &Mask::default())
    }

    fn open_between(
        &self,
        starts: impl Iterator<Item = Value<'k>>,
        ends: impl Iterator<Item = Value<'k>>,
    ) -> OpenKeys {
        let e = self.e;
        let count = volume(&self.attention.axes.k);
        let zero = e.k.zero(DType::I64);
        let keys = e.index(&count).cast(DType::I64);
        let key = |value: Value<'k>| e.bind(value.max(zero).min(keys), &count + 1);
        OpenKeys {
            start: key(starts.fold(zero, Value::max)),
            end: key(ends.fold(keys, Value::min)),
        }
    }

    /// The keys that the query in `row` may attend to.
    pub fn open_keys(&self, row: &Index) -> OpenKeys {
        let point = self.row_point(row);
        let own = |bound: &Expr| self.bound_at(bound, &point);
        self.open_between(
            self.key_range.starts.iter().map(own),
            self.key_range.ends.iter().map(own),
        )
    }

    /// The part of the score that [`Self::score_within`] evaluates.
    pub fn score_inside(&self) -> &Expr {
        self.key_range.score_inside.as_ref().unwrap_or(&self.attention.score)
    }

    /// The block of keys that it takes at `turn`. Past the last turn it is some block.
    pub fn keys(&self, turn: &Index) -> Span {
        let mut number = &self.first + turn * &self.pieces;
        if number != *turn {
            let inside = self.e.index(&number).min(self.e.index(&(self.all_blocks() - 1)));
            number = self.e.bind(inside, self.all_blocks());
        }
        let extent = volume(&self.attention.axes.k);
        Span { extent, origin: number * self.block_keys, size: self.block_keys.into() }
    }

    /// A window onto `operand`, given the axes and the span of its rows and of its columns.
    fn window<'a>(
        &'a self,
        operand: &'a Expr,
        (row_axes, rows): (&'a [Var], &Span),
        column_axes: &'a [Var],
        features: std::ops::Range<u32>,
    ) -> Window<'a> {
        let element = move |row: &Index, column: &Index| {
            self.point.with(row_axes, row).with(column_axes, column).expr(operand)
        };
        let columns = Span {
            extent: volume(column_axes),
            origin: features.start.into(),
            size: features.len().into(),
        };
        Window { element: Box::new(element), rows: rows.clone(), columns }
    }

    /// These `features` of its queries, a query to a row.
    pub fn query_window(&self, features: std::ops::Range<u32>) -> Window<'_> {
        let Attention { axes, depth, query, .. } = self.attention;
        self.window(query, (&axes.m, &self.queries), std::slice::from_ref(depth), features)
    }

    /// These `features` of `keys`, a key to a row.
    pub fn key_window(&self, keys: &Span, features: std::ops::Range<u32>) -> Window<'_> {
        let Attention { axes, depth, key, .. } = self.attention;
        self.window(key, (&axes.k, keys), std::slice::from_ref(depth), features)
    }

    /// These `features` of the values of `keys`, a key to a row.
    pub fn value_window(&self, keys: &Span, features: std::ops::Range<u32>) -> Window<'_> {
        let Attention { axes, value, .. } = self.attention;
        self.window(value, (&axes.k, keys), &axes.n, features)
    }

    /// The point of a `row` of the block. Rows past the last query repeat it.
    pub fn row_point(&self, row: &Index) -> Point {
        let query = (&self.queries.origin + row).least(&self.queries.extent - 1);
        self.point.with(&self.attention.axes.m, &query)
    }

    /// The scores at `point` for `lanes` neighbours among `keys`, from `column` on.
    pub fn scores(&self, point: &Point, keys: &Span, column: Index, lanes: Lanes) -> Scores {
        let first_key = &keys.origin + column;
        let key = &first_key + lanes.of(&0.into());
        let present = Mask::default().below(&key, &keys.extent);
        Scores { point: point.with(&self.attention.axes.k, &key), present, first_key }
    }

    /// Turns `dots` into `scores`, with minus infinity for the keys that do not exist. `loaded` may
    /// hold some of what that takes.
    pub fn score(&self, scores: &Scores, dots: Value<'k>, loaded: &Evaluator<'_, 'k>) -> Value<'k> {
        let score = scores.evaluate(&self.attention.score, dots, loaded);
        self.e.test(Lanes(dots.lanes()), &scores.present).select(score, f64::NEG_INFINITY)
    }

    /// The same, given the query's `open` keys. It compares constants with what all the scores of a
    /// work-item's row share, which takes one instruction for each bound.
    pub fn score_within(
        &self,
        open: &OpenKeys,
        scores: &Scores,
        dots: Value<'k>,
        loaded: &Evaluator<'_, 'k>,
    ) -> Value<'k> {
        let Some(inside) = &self.key_range.score_inside else {
            return self.score(scores, dots, loaded);
        };
        let e = self.e;
        let offset = scores.first_key.offset();
        let base = &scores.first_key - offset;
        let own = |lane: u32| e.index(&Index::from(offset + i64::from(lane)));
        let offsets = e.k.pack(&(0..dots.lanes()).map(own).collect::<Vec<_>>());
        let mut is_open = offsets.lt(e.index(&(&open.end - &base)));
        if !self.key_range.starts.is_empty() {
            is_open = is_open & !offsets.lt(e.index(&(&open.start - &base)));
        }
        is_open.select(scores.evaluate(inside, dots, loaded), f64::NEG_INFINITY)
    }

    /// The point of the vector of results in `row` that starts at `feature`, and which lanes exist.
    pub fn result_point(&self, row: &Index, feature: &Index, lanes: Lanes) -> (Point, Mask) {
        let axes = &self.attention.axes;
        let feature = feature + lanes.of(&0.into());
        let point = self.point.with(&axes.m, &(&self.queries.origin + row)).with(&axes.n, &feature);
        (point, Mask::default().below(&feature, volume(&axes.n)))
    }

    /// Runs the stores for the vector in `row`, which exists, that starts at `feature`.
    pub fn store(&self, row: &Index, feature: &Index, result: RowResult<'k>) {
        let e = self.e;
        let features = &self.attention.axes.n;
        let has_features = |store: &Store| store.varies_along(features);
        let (vectors, scalars): (Vec<_>, Vec<_>) =
            self.stores.iter().cloned().partition(has_features);
        let results = [result.sums, result.largest, result.total];

        let lanes = Lanes(result.sums.lanes());
        let (point, mask) = self.result_point(row, feature, lanes);
        Evaluator::new(e, lanes, &results).prepare(&vectors, &point, &mask).write();

        let (point, _) = self.result_point(row, feature, Lanes(1));
        let mut evaluator = Evaluator::new(e, Lanes(1), &results.map(|it| it.lane(0)));
        evaluator.prepare(&scalars, &point, &Mask::default().below(feature, 1)).write();
    }

    /// Shares out among the work-group the vectors of four in `width` columns of each row that
    /// exists, and runs `body` on the row and the first column of each.
    pub fn each_vector(&self, width: u32, body: impl FnOnce(&Index, &Index)) {
        let e = self.e;
        let across = width / 4;
        e.repeat((&self.queries.size * across).div_ceil(e.threads), |turn| {
            let (row, chunk) = (turn * e.threads + &e.thread).div_mod(&across.into());
            e.when_below(&row, self.queries.inside(), || body(&row, &(chunk * 4)));
        });
    }
}
