//! Turns a graph into groups, each of which becomes one kernel.
//!
//! 1. [`inline`] works backwards, pulling producers into the expressions that read them.
//! 2. [`epilogue`] works forwards, moving each group that is left with no anchor into the group
//!    that makes its last input, while [`layout`] orders the axes of loops and of tensors.

mod draft;
mod epilogue;
mod group;
mod growth;
mod inline;
mod layout;
mod lineage;
mod typical;
mod verify;

use std::fmt;

use claret_kernel::{DeviceClass, Index};
use itertools::Itertools;
use rustc_hash::FxHashMap;

pub use self::group::{Anchor, Group, Rows, Store};
pub use self::layout::Layouts;
pub use crate::ir::axes::{extents, volume};
use crate::ir::display::ranges;
pub use crate::ir::node::HeadSize;
use crate::{Graph, Op, Tensor};

/// The most tensors that each step lets a group read and write. With none, it joins nothing.
pub(crate) struct TensorLimits {
    pub inline: usize,
    pub epilogue: usize,
}

/// A graph with its groups, in the order in which they run.
pub struct Fused {
    /// The graph, for its inputs, outputs, constants and shapes.
    pub graph: Graph,
    /// The groups.
    pub groups: Vec<Group>,
    /// Where each element of each tensor is stored.
    pub layouts: Layouts,
    /// The tensor that is stored in each output's memory, with the output's position.
    stored_as_outputs: FxHashMap<Tensor, usize>,
    /// How many groups read each tensor.
    readers: FxHashMap<Tensor, usize>,
}

impl Fused {
    pub(crate) fn new(mut graph: Graph, limits: TensorLimits, class: DeviceClass) -> Self {
        let groups = inline::gather_producers(&mut graph, limits.inline, class);
        let mut layouts = Layouts::new(&graph, &groups);
        let mut groups = epilogue::merge(&graph, groups, &mut layouts, limits.epilogue);
        // Opaque primitives have no epilogue to copy a result out, so they write it in place.
        let mut stored_as_outputs: FxHashMap<_, _> =
            graph.outputs().iter().copied().zip(0..).collect();
        for (position, &output) in graph.outputs().iter().enumerate() {
            let source = graph.unreshaped(output);
            let only_copies =
                |group: &Group| matches!(&group.stores[..], [it] if it.tensor == output);
            if matches!(graph[source].op, Op::Opaque { .. })
                && !stored_as_outputs.contains_key(&source)
                && let Some(copy) = groups.iter().position(only_copies)
            {
                groups.remove(copy);
                stored_as_outputs.remove(&output);
                stored_as_outputs.insert(source, position);
            }
        }
        let readers = groups.iter().flat_map(Group::sources).counts().into_iter().collect();
        Self { graph, groups, layouts, stored_as_outputs, readers }
    }

    /// How many groups read `tensor`.
    pub fn readers(&self, tensor: Tensor) -> usize {
        self.readers.get(&tensor).copied().unwrap_or(0)
    }

    /// The output whose memory `tensor` is stored in, if it is in one.
    pub fn output_position(&self, tensor: Tensor) -> Option<usize> {
        self.stored_as_outputs.get(&tensor).copied()
    }

    /// The position in memory of an element of `tensor`.
    pub fn address(&self, tensor: Tensor, coords: &[Index]) -> Index {
        self.layouts.address(&self.graph, tensor, coords)
    }
}

impl fmt::Display for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, group) in self.groups.iter().enumerate() {
            write!(f, "group {number}: ")?;
            match group.anchor.clone() {
                Anchor::Contract { axes, a, b } => writeln!(f, "{}", Op::Contract { axes, a, b })?,
                Anchor::Attention(attention) => writeln!(f, "{}", Op::Attention(attention))?,
                Anchor::Opaque { opaque, outputs } => {
                    writeln!(f, "{} = {opaque}", outputs.iter().join(", "))?
                }
                Anchor::Rows(rows) => {
                    writeln!(f, "rows {} over {}", ranges(&rows.axes), ranges(&rows.over))?;
                    for (number, (op, body)) in rows.reductions.iter().enumerate() {
                        writeln!(f, "  r{number} = reduce {op:?} {body}")?;
                    }
                }
            }
            for Store { tensor, coords, value } in &group.stores {
                writeln!(f, "  {tensor}@[{}] = {value}", self.address(*tensor, coords))?;
            }
        }
        Ok(())
    }
}
