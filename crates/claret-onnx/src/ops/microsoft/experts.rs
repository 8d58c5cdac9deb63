//! Mixtures of experts: each token goes through a few of many feed-forward networks, and their
//! results are added up.

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Add, Max, Min};
use claret_kernel::{DType, Index};

use super::expert_weights::{Layout, QuantizedLayer};
use super::router;
use crate::error::{Fault, Result, ensure};
use crate::import::node::Node;
use crate::ops::Lowering::One;
use crate::ops::activation::{Gaussian, gaussian, swished};
use crate::ops::attention::Pairing;
use crate::ops::routing::Routes;
use crate::ops::{Family, op};

pub(super) const OPERATORS: Family = &[
    op("MoE", 1..=1, One(mixture)),
    op("QMoE", 1..=1, One(quantized_mixture)).without(&[
        "fc1_act_block_scale",
        "fc1_act_scale",
        "fc1_global_scale",
        "fc2_act_block_scale",
        "fc2_act_scale",
        "fc2_global_scale",
    ]),
];

/// One layer of every expert.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    /// `[experts, columns, depth]`.
    pub weights: Tensor,
    pub bias: Option<Tensor>,
}

struct Experts {
    /// ONNX Runtime's FC1.
    gate: Layer,
    /// FC3, whose results multiply the gate's.
    up: Option<Layer>,
    /// FC2.
    down: Layer,
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Relu,
    SquaredRelu,
    Gelu,
    Silu,
    Identity,
    SwiGlu,
    GeGlu,
}

/// What comes between an expert's layers.
struct Activation {
    function: Function,
    /// How gates and their factors lie, if one layer gives both.
    pairing: Pairing,
    alpha: f64,
    beta: f64,
    limit: Option<f64>,
    is_limited_last: bool,
}

impl Activation {
    fn of(node: &Node) -> Result<Self> {
        let functions = [
            ("relu", Function::Relu),
            ("relu2", Function::SquaredRelu),
            ("gelu", Function::Gelu),
            ("silu", Function::Silu),
            ("identity", Function::Identity),
            ("swiglu", Function::SwiGlu),
            ("geglu", Function::GeGlu),
        ];
        let fusion = node.int("swiglu_fusion")?.unwrap_or(0);
        ensure!((0..3).contains(&fusion), "\"swiglu_fusion\" is {fusion}, but must be 0, 1 or 2");
        Ok(Self {
            function: node.choice("activation_type", &functions)?,
            pairing: if fusion == 2 { Pairing::Halves } else { Pairing::Interleaved },
            alpha: node.float("activation_alpha", 1.0)?,
            beta: node.float("activation_beta", 0.0)?,
            limit: node.optional_float("swiglu_limit")?.map(f64::from),
            is_limited_last: node.flag("swiglu_limit_after_activation", false)?,
        })
    }

    fn is_gated(&self) -> bool {
        matches!(self.function, Function::SwiGlu | Function::GeGlu)
    }

    fn capped(&self, x: &Expr) -> Expr {
        self.limit.map_or(x.clone(), |limit| x.binary(Min, x.literal(limit)))
    }

    fn gate(&self, x: &Expr) -> Expr {
        let positive = x.binary(Max, x.literal(0.0));
        match self.function {
            Function::Relu => positive,
            Function::SquaredRelu => &positive * &positive,
            Function::Gelu | Function::GeGlu => gaussian(x, Gaussian::Tanh),
            Function::Silu => swished(x, 1.0),
            Function::Identity => x.clone(),
            Function::SwiGlu if self.is_limited_last => self.capped(&swished(x, self.alpha)),
            Function::SwiGlu => swished(&self.capped(x), self.alpha),
        }
    }

    /// What the gate is multiplied by.
    fn factor(&self, x: &Expr) -> Expr {
        match self.function {
            Function::SwiGlu => {
                let capped = self.capped(x);
                let floored = self.limit.map(|limit| capped.binary(Max, x.literal(-limit)));
                floored.unwrap_or(capped) + x.literal(self.beta)
            }
            _ => x.clone(),
        }
    }

    /// The gates and their factors, which `fused` has side by side along its last axis.
    fn split(&self, graph: &mut Graph, fused: Tensor) -> Result<[Tensor; 2]> {
        let from = graph[fused].shape.clone();
        let half = &from[2] / 2;
        let fault = || format!("a gated layer has {} columns, which is odd", from[2]);
        ops::require_equal(graph, &(&half * 2), &from[2], fault)?;
        Ok([0, 1].map(|side| {
            graph.map(ops::replaced(&from, 2, &half), |graph, i| {
                let column = match self.pairing {
                    Pairing::Halves => &half * side + &i[2],
                    Pairing::Interleaved => &i[2] * 2 + side,
                };
                graph.load(fused, ops::replaced(i, 2, column))
            })
        }))
    }
}

impl Layer {
    fn apply(self, graph: &mut Graph, routes: &Routes, count: &Index, tiles: Tensor) -> Result {
        let name = "the stack of experts' weights";
        let columns = ops::check_rank(graph, name, self.weights, 3..=3)?.remove(1);
        let shape = [count.clone(), columns.clone(), graph[tiles].shape[2].clone()];
        ops::require_shape(graph, name, self.weights, &shape)?;
        let sums =
            routes.multiply(graph, tiles, &columns, self.bias, |graph, [expert, k, n]| {
                graph.gather(self.weights, [expert, n, k])
            })?;
        Ok(ops::cast(graph, sums, graph[tiles].dtype))
    }
}

impl Experts {
    /// The result of the node. The chosen experts' weights are those that are `given`, if any are.
    fn mix(&self, graph: &mut Graph, node: &Node, given: Option<Tensor>) -> Result {
        let [x, logits] = node.first()?;
        let dtype = graph[x].dtype;
        let from = ops::check_rank(graph, "the input", x, 2..=3)?;
        let (width, outer) = from.split_last().expect("its rank has been checked");
        let tokens: Index = outer.iter().product();
        let count = ops::check_rank(graph, "\"router_probs\"", logits, 2..=2)?.remove(1);
        ops::require_shape(graph, "\"router_probs\"", logits, &[tokens.clone(), count.clone()])?;
        let choice = router::choose(graph, node, logits, given)?;
        let activation = Activation::of(node)?;

        let routes = Routes::new(graph, choice.experts, &count)?;
        let x = ops::reshape(graph, x, vec![tokens.clone(), width.clone()])?;
        let tiles = routes.dispatch(graph, x)?;
        let first = self.gate.apply(graph, &routes, &count, tiles)?;
        let pair = match self.up {
            Some(up) => Some([first, up.apply(graph, &routes, &count, tiles)?]),
            None if activation.is_gated() => Some(activation.split(graph, first)?),
            None => None,
        };
        let hidden = match pair {
            Some(pair) => ops::zip(graph, pair, |pair| {
                let [gate, up] = pair.map(|it| it.cast(DType::F32));
                (activation.gate(&gate) * activation.factor(&up)).cast(dtype)
            })?,
            None => {
                ops::zip(graph, [first], |[x]| activation.gate(&x.cast(DType::F32)).cast(dtype))?
            }
        };
        let results = self.down.apply(graph, &routes, &count, hidden)?;
        let results = routes.collect(graph, results)?;

        let picks = graph[choice.experts].shape[1].clone();
        let wanted = [tokens.clone(), picks.clone(), width.clone()];
        ops::require_shape(graph, "what the experts give", results, &wanted)?;
        let sums = graph.reduce(Add, vec![tokens, width.clone()], &[picks], |graph, i, pick| {
            let result = graph.load(results, [&i[0], &pick[0], &i[1]]).cast(DType::F32);
            result * graph.load(choice.weights, [&i[0], &pick[0]])
        });
        let sums = ops::cast(graph, sums, dtype);
        Ok(ops::reshape(graph, sums, from)?)
    }
}

fn mixture(graph: &mut Graph, node: &Node) -> Result {
    // Each layer's bias follows its weights.
    const FC1: usize = 2;
    const FC2: usize = 4;
    const FC3: usize = 6;
    let layer = |at: usize| -> Result<Layer> {
        Ok(Layer { weights: node.input(at)?, bias: node.optional(at + 1) })
    };
    let up = node.optional(FC3).map(|_| layer(FC3)).transpose()?;
    Experts { gate: layer(FC1)?, up, down: layer(FC2)? }.mix(graph, node, None)
}

fn quantized_mixture(graph: &mut Graph, node: &Node) -> Result {
    const FC3_CODES: usize = 8;
    const ROUTER_WEIGHTS: usize = 14;
    if let Some(kind) = node.text("quant_type")?.filter(|&kind| kind != b"int") {
        let kind = String::from_utf8_lossy(kind);
        return Err(Fault::Unsupported(format!(
            "\"quant_type\" is {kind:?}; export the model with experts of 2, 4 or 8-bit integers"
        )));
    }
    let gate = QuantizedLayer::of(graph, node, 1)?;
    let down = QuantizedLayer::of(graph, node, 2)?;
    let up = node.optional(FC3_CODES).map(|_| QuantizedLayer::of(graph, node, 3)).transpose()?;
    // Left open, the layout is that of the provider that the file was made for, which its shapes show.
    let layout = match node.int("weights_prepacked")?.unwrap_or(-1) {
        -1 if gate.looks_transposed(graph) || down.looks_transposed(graph) => Layout::Cutlass,
        -1 | 0 => Layout::Plain,
        1 => Layout::Cutlass,
        other => {
            return Err(Fault::Invalid(format!(
                "\"weights_prepacked\" is {other}, but must be -1, 0 or 1"
            )));
        }
    };
    let experts = Experts {
        gate: gate.decode(graph, node, layout)?,
        up: up.map(|up| up.decode(graph, node, layout)).transpose()?,
        down: down.decode(graph, node, layout)?,
    };
    experts.mix(graph, node, node.optional(ROUTER_WEIGHTS))
}
