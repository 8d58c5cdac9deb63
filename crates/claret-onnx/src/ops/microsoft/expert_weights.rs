//! Dequantises the stacks of weights in QMoE, whether they are plain or prepacked for CUTLASS.

use claret_graph::{Expr, Format, Graph, Quantized, Tensor, ops};
use claret_kernel::{DType, Index, Scalar};

use super::blockwise::{activation_type, code_bits, reshaped};
use super::experts::Layer;
use crate::error::{Result, ensure};
use crate::file::tensor::field;
use crate::import::node::Node;

/// Among QMoE's inputs, each layer has its codes, scales and bias in turn. All zero points follow.
const FIRST_CODES: usize = 2;
const INPUTS_PER_LAYER: usize = 3;
const FIRST_ZERO_POINTS: usize = 11;

/// How a matrix of codes is stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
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
pub(super) struct QuantizedLayer {
    codes: Tensor,
    scales: Tensor,
    zeros: Option<Tensor>,
    bias: Option<Tensor>,
    bits: u32,
    columns: Index,
}

impl QuantizedLayer {
    /// The layer that ONNX Runtime calls FC `number`.
    pub fn of(graph: &Graph, node: &Node, number: usize) -> Result<Self> {
        let shared_bits = code_bits(node, "expert_weight_bits", 4)?;
        let first = FIRST_CODES + INPUTS_PER_LAYER * (number - 1);
        let scales = node.input(first + 1)?;
        ops::check_float(graph, &[scales])?;
        let codes = node.input(first)?;
        ensure!(graph[codes].dtype == DType::U8, "the experts' weights must be u8");
        ops::check_rank(graph, "the stack of experts' weights", codes, 3..=3)?;
        Ok(Self {
            codes,
            scales,
            zeros: node.optional(FIRST_ZERO_POINTS + number - 1),
            bias: node.optional(first + 2),
            bits: code_bits(node, &format!("fc{number}_expert_weight_bits"), shared_bits)?,
            columns: ops::check_rank(graph, "the stack of scales", scales, 2..=3)?.remove(1),
        })
    }

    /// Whether the codes have a row for each term of a sum, where they are defined to have one for
    /// each column.
    pub fn looks_transposed(&self, graph: &Graph) -> bool {
        graph[self.codes].shape[1] != self.columns
    }

    pub fn decode(&self, graph: &mut Graph, node: &Node, layout: Layout) -> Result<Layer> {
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
