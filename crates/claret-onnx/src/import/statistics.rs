//! Keeps a norm's statistics in `F32`, where a file spells the norm out in `F16`.
//!
//! The square of 256 is already too large for a half, and language models have far larger
//! activations. So squares, their sums and what is made of those stay unrounded until their square
//! root is taken, as they do in ONNX Runtime. Any other reader gets the half.

use claret_graph::{Graph, Tensor, ops};
use claret_kernel::DType::{F16, F32};
use rustc_hash::FxHashMap;

use super::node::Node;
use super::value::Value;
use crate::error::Result;

/// What a tensor is to a norm.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Squares,
    /// A sum of them, or arithmetic on that.
    Statistic,
    /// What has read a statistic, and fits a half.
    Result,
}

#[derive(Clone, Copy)]
struct Unrounded {
    floats: Tensor,
    part: Part,
}

/// The `F32` form of each tensor that is squares or a statistic.
#[derive(Default)]
pub(super) struct Statistics(FxHashMap<Tensor, Unrounded>);

impl Statistics {
    /// Lowers a `node` of this `operator`, as `lower` does but for the roundings that are left out.
    pub fn lower(
        &mut self,
        graph: &mut Graph,
        operator: &str,
        node: &Node,
        lower: impl Fn(&mut Graph, &Node) -> Result,
    ) -> Result {
        if operator == "Cast" {
            let cast = lower(graph, node)?;
            return Ok(self.pass_through(graph, node.input(0)?, cast));
        }
        let Some(part) = self.part_of(graph, operator, node) else { return lower(graph, node) };
        let dtype = graph[node.input(0)?].dtype;
        let widened = self.widened(graph, node);
        let floats = lower(graph, &widened)?;
        let result = ops::cast(graph, floats, dtype);
        if part != Part::Result {
            self.0.insert(result, Unrounded { floats, part });
        }
        Ok(result)
    }

    fn is(&self, tensor: Tensor, part: Part) -> bool {
        self.0.get(&tensor).is_some_and(|unrounded| unrounded.part == part)
    }

    /// What the result of `node` is to a norm, if it is anything.
    fn part_of(&self, graph: &Graph, operator: &str, node: &Node) -> Option<Part> {
        let first = node.optional(0).filter(|&it| matches!(graph[it].dtype, F16 | F32))?;
        let inputs = || node.inputs.iter().flatten().copied();
        if let Some(statistic) = inputs().find(|&it| self.is(it, Part::Statistic)) {
            let is_no_larger =
                |input: Tensor| graph[input].count().is_at_most(graph[statistic].count());
            return match operator {
                "Add" | "Clip" | "Div" | "Max" | "Mul" | "Reciprocal"
                    if inputs().all(is_no_larger) =>
                {
                    Some(Part::Statistic)
                }
                "Div" | "Mul" | "Pow" | "Sqrt" => Some(Part::Result),
                _ => None,
            };
        }
        let is_two = |exponent| {
            graph.array(exponent).is_some_and(|it| it.iter().all(|it| it.to_f64() == 2.0))
        };
        match operator {
            "Mul" if node.optional(1) == Some(first) => Some(Part::Squares),
            "Pow" if node.optional(1).is_some_and(is_two) => Some(Part::Squares),
            "ReduceMean" | "ReduceSum" if self.is(first, Part::Squares) => Some(Part::Statistic),
            _ => None,
        }
    }

    /// `node`, with `F32` in place of each `F16` input.
    fn widened<'a>(&self, graph: &mut Graph, node: &Node<'a>) -> Node<'a> {
        let mut widened = node.clone();
        for (input, value) in widened.inputs.iter_mut().zip(&mut widened.values) {
            let Some(half) = input.filter(|&it| graph[it].dtype == F16) else { continue };
            let floats = match self.0.get(&half) {
                Some(unrounded) => unrounded.floats,
                None => ops::widen(graph, half),
            };
            *input = Some(floats);
            *value = Value::Tensor(floats);
        }
        widened
    }

    /// The result of a Cast of `input`, given the plain `cast`. Converters put pairs of those
    /// between the nodes that they are told to leave in `F32`.
    fn pass_through(&mut self, graph: &Graph, input: Tensor, cast: Tensor) -> Tensor {
        let Some(&unrounded) = self.0.get(&input) else { return cast };
        let result = match graph[cast].dtype {
            F16 => cast,
            F32 => unrounded.floats,
            _ => return cast,
        };
        self.0.insert(result, unrounded);
        result
    }
}
