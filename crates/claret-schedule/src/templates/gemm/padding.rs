//! Finds the lines of an image for which a slice of a convolution's sum is all padding, so that a CPU
//! can skip them. That is a good part of a small image's work, and most of a widely dilated window's.

use std::slice;

use claret_graph::Kind;
use claret_graph::fuse::volume;
use claret_kernel::{Index, Value, Var};

use super::block::Block;
use crate::matrix::window::Span;
use crate::task::atom::Atom;

/// A shorter sum gains less than it costs to clear its tile first.
const FEWEST_TERMS: i64 = 512;

/// The conditions for a pixel to be inside the image, of those that a slice's two ends settle.
pub(super) struct Padding<'b, 'k> {
    block: &'b Block<'b, 'k>,
    conditions: Vec<Index>,
    /// The axis along a line, and those that pick a line.
    x: &'b Var,
    outer: &'b [Var],
}

impl<'b, 'k> Padding<'b, 'k> {
    /// The padding of the block's left operand, if it is zeros and a microkernel can leave out any rows.
    pub fn of(block: &'b Block<'b, 'k>) -> Option<Self> {
        let axes = &block.contraction.axes;
        let Kind::Guard(conditions, _, fill) = block.contraction.a.without_float_casts().kind()
        else {
            return None;
        };
        let (x, outer) = axes.m.split_last()?;

        // Of the outer axes of the sum, a slice meets at most two positions, which are at its ends.
        let depth = i64::from(block.layout.tiling.depth);
        let is_outer =
            |&number: &usize| Index::from(depth).is_at_most(volume(&axes.k[number + 1..]));
        let inner_terms = &axes.k[(0..axes.k.len()).take_while(is_outer).count()..];
        let is_settled = |condition: &&Index| {
            let next = condition.substitute(&|var| (var == x).then(|| Index::from(x) + 1));
            let is_linear = (next - *condition).as_constant().is_some();
            is_linear && !condition.any_var(&mut |var| inner_terms.contains(var))
        };
        let conditions: Vec<Index> = conditions.iter().filter(is_settled).cloned().collect();

        let applies = block.e.target.panel.is_some()
            && matches!(block.layout.atom, Atom::Panels(_))
            && fill.as_constant().is_some_and(|fill| fill.to_f64() == 0.0)
            && !block.terms.is_below(FEWEST_TERMS)
            && !outer.is_empty()
            && !conditions.is_empty();
        applies.then_some(Self { block, conditions, x, outer })
    }

    /// Whether the slice for `turn` may read any of the image for a `line` of the result.
    pub fn reads_image(&self, turn: &Index, line: &Index) -> Value<'k> {
        let Block { e, contraction, terms, layout, .. } = self.block;
        let first = self.block.first_term(turn);
        let last = (&first + layout.tiling.depth).least(terms) - 1;
        let is_inside_at = |term: Index| {
            let term = e.bind(e.index(&term), terms);
            let point = self.block.point.with(self.outer, line).with(&contraction.axes.k, &term);
            let holds_somewhere = |condition: &Index| {
                let at =
                    |x: Index| e.holds(&point.with(slice::from_ref(self.x), &x).index(condition));
                at(0.into()) | at(self.x.extent() - 1)
            };
            self.conditions.iter().map(holds_somewhere).fold(e.k.constant(true), |a, b| a & b)
        };
        is_inside_at(first) | is_inside_at(last)
    }

    /// Calls `multiply` with the block's rows from the first line that [reads](Self::reads_image)
    /// the image to the last, if any does.
    pub fn trim(&self, turn: &Index, multiply: impl FnOnce(Span)) {
        let Block { e, rows, .. } = self.block;
        let width = self.x.extent();
        let count = rows.inside();
        let start = e.k.variable(e.index(&count));
        let end = e.k.variable(e.index(&0.into()));
        self.block.each_line(|line| {
            e.k.when(self.reads_image(turn, line), || {
                let own_start = line * width - &rows.origin;
                start.set(start.get().min(e.index(&own_start.greatest(0))));
                end.set(e.index(&(own_start + width).least(&count)));
            });
        });
        e.k.when(start.get().lt(end.get()), || {
            let most = self.block.layout.tile.rows;
            let origin = e.bind(e.index(&rows.origin) + start.get(), &rows.extent);
            let size = e.bind(end.get() - start.get(), most + 1);
            multiply(Span { extent: rows.extent.clone(), origin, size });
        });
    }
}
