//! Matrix products and convolutions.

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::index::flatten;
use claret_kernel::{BinaryOp, DType, Index, Scalar};
use itertools::izip;

use super::Lowering::{Many, One};
use super::activation::sigmoid;
use super::routing::Routes;
use super::window::{self, AutoPad, per_axis};
use super::{Family, along, fit, op};
use crate::error::{Result, ensure};
use crate::import::node::{Node, indices};

pub(super) const OPERATORS: Family = &[
    op("CausalConvWithState", 27..=29, Many(causal_conv)),
    op("Col2Im", 18..=18, One(columns_to_image)),
    op("Conv", 1..=22, One(|g, n| biased(g, n, conv))),
    op("ConvTranspose", 1..=22, One(|g, n| biased(g, n, conv_transpose))),
    op("Gemm", 1..=29, One(gemm)),
    op("GroupedMatMul", 29..=29, One(grouped_matmul)),
    op("MatMul", 1..=13, One(|g, n| Ok(ops::matmul(g, n.input(0)?, n.input(1)?)?))),
];

/// The inputs at `positions`, each transposed if the node says so.
pub(super) fn gemm_operands(
    graph: &mut Graph,
    node: &Node,
    positions: [usize; 2],
) -> Result<[Tensor; 2]> {
    let mut matrix = |position, name, flag, ranks| -> Result {
        let x = node.input(position)?;
        let mut order = Vec::from_iter(0..ops::check_rank(graph, name, x, ranks)?.len());
        match order.len().checked_sub(2) {
            Some(rows) if node.flag(flag, false)? => order.swap(rows, rows + 1),
            _ => return Ok(x),
        }
        Ok(ops::transpose(graph, x, &order)?)
    };
    let ranks = if node.version < 29 { 2..=2 } else { 1..=ops::MAX_RANK };
    Ok([matrix(positions[0], "A", "transA", ranks)?, matrix(positions[1], "B", "transB", 2..=2)?])
}

fn gemm(graph: &mut Graph, node: &Node) -> Result {
    let result = wide_gemm(graph, node)?;
    Ok(ops::cast(graph, result, graph[node.input(0)?].dtype))
}

/// A Gemm's result, before it is rounded to the type of its operands.
pub(super) fn wide_gemm(graph: &mut Graph, node: &Node) -> Result {
    let dtype = ops::check_number(graph, &node.all_given())?;
    let [a, b] = gemm_operands(graph, node, [0, 1])?.map(|it| ops::widen(graph, it));
    let alpha = node.float("alpha", 1.0)?;
    let beta = node.float("beta", 1.0)?;
    let mut product = ops::matmul(graph, a, b)?;
    if dtype.is_int() && (alpha.fract() != 0.0 || beta.fract() != 0.0) {
        product = ops::cast(graph, product, DType::F64);
    }
    let Some(c) = node.optional(2).filter(|_| beta != 0.0) else {
        return Ok(ops::zip(graph, [product], |[sum]| &sum * sum.literal(alpha))?);
    };
    fit(graph, "C", c, product)?;
    Ok(ops::zip(graph, [product, c], |[sum, c]| {
        &sum * sum.literal(alpha) + c.cast(sum.dtype()) * sum.literal(beta)
    })?)
}

type Convolution = fn(&mut Graph, &Node, Tensor, Tensor) -> Result;

/// A convolution of the first two inputs, plus the third. 16-bit floats are rounded once.
fn biased(graph: &mut Graph, node: &Node, convolve: Convolution) -> Result {
    let result = wide_biased(graph, node, convolve)?;
    Ok(ops::cast(graph, result, graph[node.input(0)?].dtype))
}

/// As [`biased`], with 16-bit floats left as `F32`.
pub(super) fn wide_biased(graph: &mut Graph, node: &Node, convolve: Convolution) -> Result {
    let inputs = node.first::<2>()?;
    ops::check_float(graph, &inputs)?;
    let [x, weights] = inputs.map(|it| ops::widen(graph, it));
    let sums = convolve(graph, node, x, weights)?;
    add_bias(graph, sums, node.optional(2))
}

/// `x` plus a value for each channel, if there is one.
pub(super) fn add_bias(graph: &mut Graph, x: Tensor, bias: Option<Tensor>) -> Result {
    let Some(bias) = bias else { return Ok(x) };
    let bias = ops::widen(graph, bias);
    let bias = along(graph, "the bias", bias, x, 1)?;
    Ok(ops::binary(graph, BinaryOp::Add, x, bias)?)
}

/// The spatial extents of `weights`, and the number of groups.
pub(super) fn kernel(graph: &mut Graph, node: &Node, weights: Tensor) -> Result<(Vec<Index>, u32)> {
    let mut shape = ops::check_rank(graph, "the weight", weights, 3..=ops::MAX_RANK)?;
    if let Some(declared) = node.ints("kernel_shape")?.filter(|it| !it.is_empty()) {
        shape.splice(2.., declared.iter().map(|&size| size.into()));
        ops::require_shape(graph, "the weight", weights, &shape)?;
    }
    Ok((shape.split_off(2), node.count("group")?.unwrap_or(1)))
}

pub(super) fn conv(graph: &mut Graph, node: &Node, x: Tensor, weights: Tensor) -> Result {
    let (sizes, groups) = kernel(graph, node, weights)?;
    let windows = window::sliding(graph, node, x, &sizes)?;
    Ok(ops::conv(graph, x, weights, &windows, groups)?)
}

fn conv_transpose(graph: &mut Graph, node: &Node, x: Tensor, weights: Tensor) -> Result {
    let (sizes, groups) = kernel(graph, node, weights)?;
    let rank = sizes.len();
    let auto = AutoPad::of(node)?;
    let from = ops::check_rank(graph, "the input", x, rank + 2..=rank + 2)?;
    let extra = per_axis(node, "output_padding", rank, 0)?;
    // Some exporters list the batch and the channels too.
    let wanted = node.ints("output_shape")?.filter(|it| !it.is_empty());
    ensure!(wanted.is_none_or(|it| it.len() >= rank), "\"output_shape\" must have {rank} entries");
    let mut windows = window::declared(node, &sizes)?;
    for (axis, window, extent, extra) in izip!(0.., &mut windows, &from[2..], extra) {
        let wanted = wanted.map(|it| Index::from(it[it.len() - rank + axis]));
        if let Some(wanted) = wanted.or_else(|| auto.is_same().then(|| extent * window.stride)) {
            let total = (extent - 1) * window.stride + window.span() + extra - wanted;
            window.before = auto.split(total.greatest(0)).0;
            window.after = total - &window.before;
        }
        window.after = &window.after - extra;
    }
    Ok(ops::conv_transpose(graph, x, weights, &windows, groups)?)
}

/// Each row of the input times each of the matrices that it picks.
fn grouped_matmul(graph: &mut Graph, node: &Node) -> Result {
    let [x, weights, picks] = node.first()?;
    let dtype = ops::check_number(graph, &[x, weights, node.optional(3).unwrap_or(x)])?;
    ops::check_int(graph, &[picks])?;
    let from = ops::check_rank(graph, "the input", x, 2..=2)?;
    ops::check_rank(graph, "the weight", weights, 3..=3)?;
    let order = if node.flag("transB", false)? { [0, 2, 1] } else { [0, 1, 2] };
    let stack = order.map(|axis| graph[weights].shape[axis].clone());
    let choices = ops::check_rank(graph, "the index tensor", picks, 2..=2)?.remove(1);
    ops::require_shape(graph, "the index tensor", picks, &[from[0].clone(), choices])?;
    let fault = || format!("cannot multiply {from:?} by {stack:?}: the inner extents differ");
    ops::require_equal(graph, &from[1], &stack[1], fault)?;
    let routes = Routes::new(graph, picks, &stack[0])?;
    let rows = routes.dispatch(graph, x)?;
    let sums = routes.multiply(graph, rows, &stack[2], node.optional(3), |graph, coords| {
        graph.gather(weights, order.map(|axis| coords[axis].clone()))
    })?;
    let results = ops::cast(graph, sums, dtype);
    routes.collect(graph, results)
}

/// A depthwise convolution over the state and then the input, and the state that is left.
pub(super) fn causal_conv(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let inputs @ [x, weights] = node.first()?;
    let dtype = ops::check_float(graph, &inputs)?;
    let from = ops::check_rank(graph, "the input", x, 3..=3)?;
    let size = ops::check_rank(graph, "the weight", weights, 3..=3)?.remove(2);
    ops::require_shape(graph, "the weight", weights, &[from[1].clone(), 1.into(), size.clone()])?;
    let dilation = node.count("dilation")?.unwrap_or(1);
    let history = ops::replaced(&from, 2, (&size - 1) * dilation);
    let blank = ops::generate(graph, history.clone(), |_, _| Scalar::zero(dtype).into())?;
    let past = node.optional(3).unwrap_or(blank);
    ops::require_shape(graph, "the state", past, &history)?;
    let all = ops::concat(graph, &[past, x], 2)?;
    let sums = graph.sum_of_products(from.clone(), &[size], |graph, i, k| {
        let sample = graph.load(all, ops::replaced(i, 2, &i[2] + &k[0] * dilation));
        (sample, graph.load(weights, [&i[1], &0.into(), &k[0]]))
    });
    let sums = add_bias(graph, sums, node.optional(2))?;
    let gated = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let result =
        ops::zip(graph, [sums], |[x]| if gated { &x * sigmoid(&x) } else { x }.cast(dtype))?;
    Ok(vec![result, ops::narrow(graph, all, 2, &from[2], &history[2])?])
}

/// Each pixel is the sum of the columns' entries whose windows cover it.
fn columns_to_image(graph: &mut Graph, node: &Node) -> Result {
    let [x, image, block] = node.first()?;
    let dtype = ops::check_number(graph, &[x])?;
    let from = ops::check_rank(graph, "the input", x, 3..=3)?;
    let image = indices(graph, image)?;
    let sizes = indices(graph, block)?;
    ops::check_shape(&sizes)?;
    let taps = sizes.iter().product::<Index>().greatest(1);
    let shape = [vec![from[0].clone(), &from[1] / &taps], image].concat();
    let blank = ops::generate(graph, shape.clone(), |_, _| Scalar::zero(dtype).into())?;
    let windows = window::sliding(graph, node, blank, &sizes)?;
    let counts = ops::slid_shape(graph, blank, &windows)?.split_off(2);
    let wanted = [from[0].clone(), &shape[1] * &taps, counts.iter().product()];
    ops::require_shape(graph, "the input", x, &wanted)?;
    let sums = graph.reduce(BinaryOp::Add, shape, &sizes, |graph, i, k| {
        let mut steps = Vec::new();
        let mut covers = Vec::new();
        for (window, at, tap, count) in izip!(&windows, &i[2..], k, &counts) {
            let (step, miss) =
                (at - window.position(&0.into(), tap)).div_mod(&window.stride.into());
            covers.extend([-miss, count - 1 - &step, step.clone()]);
            steps.push(step);
        }
        let at = [i[0].clone(), &i[1] * taps + flatten(k, &sizes), flatten(&steps, &counts)];
        Expr::guard(covers, graph.load(x, at), Scalar::zero(dtype).into())
    });
    Ok(ops::cast(graph, sums, dtype))
}
