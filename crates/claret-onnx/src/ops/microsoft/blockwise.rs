//! Weights that are cut into blocks, each with a scale of its own.

use claret_graph::{Coord, Expr, Format, Graph, Op, Quantized, Tensor, ops};
use claret_kernel::{DType, Index, Scalar};

use super::wide_sum;
use crate::error::{Fault, Result, ensure};
use crate::file::tensor::field;
use crate::import::node::{Node, axis, required};
use crate::ops::Lowering::One;
use crate::ops::{Family, op};

pub(super) const OPERATORS: Family = &[
    op("GatherBlockQuantized", 1..=1, One(gather_blocks)),
    op("MatMulBnb4", 1..=1, One(matmul_bnb4)),
    op("MatMulNBits", 1..=1, One(matmul_bits)).without(&["weight_prepacked"]),
];

/// What the codes of bitsandbytes' FP4 stand for, in twelfths of a block's largest magnitude. The
/// top bit is the sign.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// What the codes of NF4 stand for: quantiles of the normal distribution.
const NF4_LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// `x` in another shape. A constant stays one, so that its new axes can be stored in any order.
pub(super) fn reshaped(graph: &mut Graph, x: Tensor, shape: &[Index]) -> Result {
    let view = ops::reshape(graph, x, shape.into())?;
    let Op::Constant(array) = &graph[x].op else { return Ok(view) };
    let extents = graph[view].static_shape();
    let array = extents.and_then(|it| array.reinterpreted(array.dtype(), it));
    Ok(array.map_or(view, |array| graph.constant(array)))
}

fn size(node: &Node, name: &str) -> Result<Index> {
    Ok(required(node.count(name)?, name)?.into())
}

/// The bits of a code, from the attribute `name`.
pub(super) fn code_bits(node: &Node, name: &str, default: u32) -> Result<u32> {
    let bits = node.count(name)?.unwrap_or(default);
    ensure!(matches!(bits, 2 | 4 | 8), "{name:?} is {bits}, but must be 2, 4 or 8");
    Ok(bits)
}

/// A Gather from a table that has a scale and a zero point for each block along one axis. If it is
/// `u8`, its codes and zero points may share bytes along the last axis.
fn gather_blocks(graph: &mut Graph, node: &Node) -> Result {
    let [codes, indices, scales] = node.first()?;
    let dtype = ops::check_float(graph, &[scales])?;
    let mut shape = ops::check_rank(graph, "the table", codes, 1..=ops::MAX_RANK)?;
    let gathered = axis(node.int("gather_axis")?.unwrap_or(0), shape.len())?;
    let blocked = axis(node.int("quantize_axis")?.unwrap_or(1), shape.len())?;
    let block = node.count("block_size")?.unwrap_or(128);
    let last = shape.len() - 1;
    let is_packed = graph[codes].dtype == DType::U8;
    let bits = if is_packed { code_bits(node, "bits", 4)? } else { 8 };
    shape[last] = &shape[last] * (8 / bits);
    let blocks = ops::replaced(&shape, blocked, shape[blocked].div_ceil(block));
    ops::require_shape(graph, "the scale", scales, &blocks)?;

    let mut unpacked = |name, x: Tensor, shape: &[Index]| -> Result {
        let stored = ops::replaced(shape, last, shape[last].div_ceil(8 / bits));
        ops::require_shape(graph, name, x, &stored)?;
        if !is_packed {
            return Ok(x);
        }
        Ok(ops::generate(graph, shape.into(), |graph, i| field(graph, x, i, last, bits))?)
    };
    let zeros = node.optional(3).map(|it| unpacked("the zero point", it, &blocks)).transpose()?;
    let codes = unpacked("the table", codes, &shape)?;
    let table = graph.map(shape, |graph, i| {
        let at = ops::replaced(i, blocked, &i[blocked] / block);
        let scale = graph.load(scales, &at).cast(dtype.accumulator());
        let middle = scale.literal(if is_packed { f64::from(1 << (bits - 1)) } else { 0.0 });
        let zero = zeros.map_or(middle, |zeros| graph.load(zeros, &at).cast(scale.dtype()));
        let code = graph.load(codes, i);
        let value = match is_packed {
            true => Quantized::new(Format::integers(bits, 0), code, zero, scale).into(),
            false => Quantized::linear(&code, zero, scale),
        };
        value.cast(dtype)
    });
    Ok(ops::gather(graph, table, indices, gathered)?)
}

/// The first input times the matrix of `shape` whose elements are `weight`, plus a bias.
fn product(
    graph: &mut Graph,
    node: &Node,
    shape: [Index; 2],
    weight: impl FnOnce(&Graph, &Index, &Index) -> Quantized,
    bias: Option<Tensor>,
) -> Result {
    let a = node.input(0)?;
    let dtype = graph[a].dtype;
    let weights = ops::generate(graph, shape.into(), |graph, i| {
        Expr::from(weight(graph, &i[0], &i[1])).cast(dtype).cast(DType::F32)
    })?;
    let wide = ops::widen(graph, a);
    let sums = ops::matmul(graph, wide, weights)?;
    let result = wide_sum(graph, sums, [bias])?;
    Ok(ops::cast(graph, result, graph[a].dtype))
}

/// The narrowest type that a quantised product lets its activations be rounded to.
pub(super) fn activation_type(node: &Node) -> Result<DType> {
    Ok(match node.int("accuracy_level")? {
        Some(2) => DType::F16,
        Some(3) => DType::BF16,
        Some(4) => DType::I8,
        _ => DType::F32,
    })
}

/// A product with weights of 2, 4 or 8 bits. Each column is cut into blocks that have their own
/// scale and zero point. With `g_idx`, which GPTQ writes, each row names the block that it is in.
fn matmul_bits(graph: &mut Graph, node: &Node) -> Result {
    let [_, codes, scales] = node.first()?;
    let depth = size(node, "K")?;
    let columns = size(node, "N")?;
    let block = size(node, "block_size")?;
    let bits = code_bits(node, "bits", 4)?;
    let blocks = depth.div_ceil(&block);
    let codes =
        reshaped(graph, codes, &[columns.clone(), blocks.clone(), block.div_ceil(8 / bits)])?;
    let scales = reshaped(graph, scales, &[columns.clone(), blocks.clone()])?;
    let are_packed = node.optional(3).is_some_and(|zeros| graph[zeros].dtype == DType::U8);
    let stored =
        [columns.clone(), if are_packed { blocks.div_ceil(8 / bits) } else { blocks.clone() }];
    let zeros = node.optional(3).map(|zeros| reshaped(graph, zeros, &stored)).transpose()?;
    let zero = |graph: &Graph, at: &[Index]| match zeros {
        Some(zeros) if are_packed => field(graph, zeros, at, 1, bits).cast(DType::F32),
        Some(zeros) => graph.load(zeros, at).cast(DType::F32),
        None => Scalar::int(DType::F32, 1 << (bits - 1)).into(),
    };
    let mut listed = None;
    if let Some(groups) = node.optional(4) {
        let count = ops::check_rank(graph, "\"g_idx\"", groups, 1..=1)?.remove(0);
        let fault = || format!("\"g_idx\" has {count} entries, but there are {depth} rows");
        ops::require(graph, &count - &depth, fault)?;
        listed = Some((groups, graph.map(vec![columns.clone(), blocks], zero)));
    }

    let format = Format { partner: activation_type(node)?, ..Format::integers(bits, 0) };
    let weight = |graph: &Graph, k: &Index, n: &Index| {
        let code = field(graph, codes, &[n.clone(), k / &block, k % &block], 2, bits);
        let (zero, scale) = match listed {
            None => {
                let at = [n.clone(), k / &block];
                (zero(graph, &at), graph.load(scales, &at))
            }
            Some((groups, zeros)) => {
                let at = [Coord::Index(n.clone()), Coord::Data(graph.load(groups, [k]))];
                (graph.gather(zeros, at.clone()), graph.gather(scales, at))
            }
        };
        Quantized::new(format, code, zero, scale.cast(DType::F32))
    };
    product(graph, node, [depth, columns], weight, node.optional(5))
}

/// A product with bitsandbytes' 4-bit weights. The blocks run through the flattened `[N, K]`
/// matrix, and the first of two codes is the high half of its byte.
fn matmul_bnb4(graph: &mut Graph, node: &Node) -> Result {
    let [_, codes, largest] = node.first()?;
    let depth = size(node, "K")?;
    let columns = size(node, "N")?;
    let block = size(node, "block_size")?;
    let levels: Vec<_> = match required(node.int("quant_type")?, "quant_type")? {
        0 => [12.0, -12.0].iter().flat_map(|unit| FP4_TWELFTHS.map(|it| it / unit)).collect(),
        1 => NF4_LEVELS.into(),
        other => {
            let reason = format!("\"quant_type\" is {other}, but must be 0 (FP4) or 1 (NF4)");
            return Err(Fault::Invalid(reason));
        }
    };
    let count = &depth * &columns;
    let codes = reshaped(graph, codes, &[count.div_ceil(2)])?;
    let largest = reshaped(graph, largest, &[count.div_ceil(&block)])?;

    if !node.flag("transB", true)? {
        let reason = "\"transB\" is 0, which is only for training; export the model for inference";
        return Err(Fault::Unsupported(reason.into()));
    }
    let weight = |graph: &Graph, k: &Index, n: &Index| {
        let position = n * &depth + k;
        let swapped = &position + 1 - &position % 2 * 2;
        let code = field(graph, codes, &[swapped], 0, 4);
        let scale = graph.load(largest, [position / block]).cast(DType::F32);
        Quantized::new(Format::table(levels), code, scale.literal(0.0), scale)
    };
    product(graph, node, [depth.clone(), columns], weight, None)
}
