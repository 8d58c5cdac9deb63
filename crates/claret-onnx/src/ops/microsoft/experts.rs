//! Mixtures of experts: each token goes through a few of many feed-forward networks, and their
//! results are added up.

use claret_graph::{Expr, Format, Graph, Quantized, Tensor, ops};
use claret_kernel::BinaryOp::{Add, Max, Min};
use claret_kernel::{DType, Index, Scalar};

use super::blockwise::{activation_type, code_bits, reshaped};
use super::router;
use crate::error::{Fault, Result, ensure};
use crate::file::tensor::field;
use crate::import::node::Node;
use crate::ops::Lowering::One;
use crate::ops::activation::{Gaussian, gaussian, swished};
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
struct Layer {
    /// `[experts, columns, depth]`.
    weights: Tensor,
    bias: Option<Tensor>,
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
    /// Whether one layer gives its gates in the first half of its columns, and not in every other one.
    has_halves: bool,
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
            has_halves: fusion == 2,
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
                let column = if self.has_halves { &half * side + &i[2] } else { &i[2] * 2 + side };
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
    let layer = |at: usize| -> Result<Layer> {
        Ok(Layer { weights: node.input(at)?, bias: node.optional(at + 1) })
    };
    let up = node.optional(6).map(|_| layer(6)).transpose()?;
    Experts { gate: layer(2)?, up, down: layer(4)? }.mix(graph, node, None)
}

/// How a matrix of codes is stored.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// Column after column.
    Plain,
    /// In the order that CUTLASS's mixed-input GEMM reads on Ampere, which the builder writes for CUDA.
    Cutlass,
}

/// The terms of a column that stay together in [`Layout::Cutlass`].
const CUTLASS_TILE: u32 = 64;

/// The position among a matrix's codes of the one in `column` and `row`, in [`Layout::Cutlass`].
///
/// The tiles of `16 / bits` columns take turns. In a tile, a word holds the codes that one thread gives
/// to the matrix instruction: a pair from each run of 8, with the pairs' first codes in its low half.
fn cutlass_position(column: &Index, row: &Index, depth: &Index, bits: u32) -> Index {
    let together = 16 / bits;
    let per_word = 32 / bits;
    let (tile, row) = row.div_mod(&CUTLASS_TILE.into());
    let (group, row) = row.div_mod(&(4 * per_word).into());
    let word = group * 4 + &row % 8 / 2;
    let in_tile = word * per_word + &row % 2 * (per_word / 2) + &row / 8;
    column / together * together * depth
        + (tile * together + column % together) * CUTLASS_TILE
        + in_tile
}

/// The inputs and the settings of one quantised layer.
struct Codes {
    codes: Tensor,
    scales: Tensor,
    zeros: Option<Tensor>,
    bias: Option<Tensor>,
    bits: u32,
    columns: Index,
}

impl Codes {
    /// Those of the layer that ONNX Runtime calls FC `number`.
    fn of(graph: &Graph, node: &Node, number: usize) -> Result<Self> {
        let shared_bits = code_bits(node, "expert_weight_bits", 4)?;
        let first = 3 * number - 1;
        let scales = node.input(first + 1)?;
        ops::check_float(graph, &[scales])?;
        let codes = node.input(first)?;
        ensure!(graph[codes].dtype == DType::U8, "the experts' weights must be u8");
        ops::check_rank(graph, "the stack of experts' weights", codes, 3..=3)?;
        Ok(Self {
            codes,
            scales,
            zeros: node.optional(10 + number),
            bias: node.optional(first + 2),
            bits: code_bits(node, &format!("fc{number}_expert_weight_bits"), shared_bits)?,
            columns: ops::check_rank(graph, "the stack of scales", scales, 2..=3)?.remove(1),
        })
    }

    /// Whether the codes have a row for each term of a sum, where they are defined to have one for
    /// each column.
    fn looks_transposed(&self, graph: &Graph) -> bool {
        graph[self.codes].shape[1] != self.columns
    }

    fn decode(&self, graph: &mut Graph, node: &Node, layout: Layout) -> Result<Layer> {
        let Self { bits, ref columns, .. } = *self;
        let dtype = graph[node.input(0)?].dtype;
        let stored = graph[self.codes].shape.clone();
        let experts = &stored[0];
        let bytes = &stored[1] * &stored[2];
        let depth = &bytes / columns.greatest(1) * (8 / bits);
        let codes = reshaped(graph, self.codes, &[experts.clone(), columns * &depth / (8 / bits)])?;
        let fills_tiles = depth.is_multiple_of(CUTLASS_TILE) && columns.is_multiple_of(16 / bits);
        ensure!(
            layout == Layout::Plain || fills_tiles,
            "weights of shape {stored:?} cannot have been prepacked for CUDA"
        );

        let block = node.int("block_size")?.filter(|&size| size > 0);
        let block = block.filter(|_| graph[self.scales].shape.len() == 3);
        let block = block.map_or(depth.greatest(1), |size| size.min(ops::MAX_ELEMENTS).into());
        let blocks = depth.div_ceil(&block);
        let scales =
            reshaped(graph, self.scales, &[experts.clone(), columns.clone(), blocks.clone()])?;
        // Zero points share bytes along their last axis, which with no blocks is that of the columns.
        let zeros = self.zeros.map(|zeros| {
            let own =
                if graph[zeros].shape.len() == 3 { &[columns, &blocks][..] } else { &[columns] };
            let mut shape: Vec<_> = [experts].iter().chain(own).map(|&it| it.clone()).collect();
            let last = shape.len() - 1;
            shape[last] = shape[last].div_ceil(8 / bits);
            ops::require_shape(graph, "the stack of zero points", zeros, &shape)
                .map(|()| (zeros, last))
        });
        let zeros = zeros.transpose()?;

        let format = Format { partner: activation_type(node)?, ..Format::integers(bits, 0) };
        let shape = vec![experts.clone(), columns.clone(), depth.clone()];
        let weights = ops::generate(graph, shape, |graph, i| {
            let position = match layout {
                Layout::Plain => &i[1] * &depth + &i[2],
                Layout::Cutlass => cutlass_position(&i[1], &i[2], &depth, bits),
            };
            let code = field(graph, codes, &[i[0].clone(), position], 1, bits);
            let at = ops::replaced(i, 2, &i[2] / &block);
            let zero = match zeros {
                Some((zeros, last)) => {
                    field(graph, zeros, &at[..=last], last, bits).cast(DType::F32)
                }
                None => Scalar::int(DType::F32, 1 << (bits - 1)).into(),
            };
            let scale = graph.load(scales, at).cast(DType::F32);
            Expr::from(Quantized::new(format, code, zero, scale)).cast(dtype)
        })?;
        Ok(Layer { weights, bias: self.bias })
    }
}

fn quantized_mixture(graph: &mut Graph, node: &Node) -> Result {
    if let Some(kind) = node.text("quant_type")?.filter(|&kind| kind != b"int") {
        let kind = String::from_utf8_lossy(kind);
        return Err(Fault::Unsupported(format!(
            "\"quant_type\" is {kind:?}; export the model with experts of 2, 4 or 8-bit integers"
        )));
    }
    let gate = Codes::of(graph, node, 1)?;
    let down = Codes::of(graph, node, 2)?;
    let up = node.optional(8).map(|_| Codes::of(graph, node, 3)).transpose()?;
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
    experts.mix(graph, node, node.optional(14))
}
