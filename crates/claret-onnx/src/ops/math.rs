//! Arithmetic and functions of each element, and casts.

use claret_graph::{Expr, Graph, Rounding, ops};
use claret_kernel::BinaryOp::{self, *};
use claret_kernel::UnaryOp::{self, *};
use claret_kernel::{DType, Narrow};

use super::Lowering::One;
use super::{Family, above, below, binary, formula, op};
use crate::error::{Result, ensure};
use crate::import::node::{Node, required, single};

pub(super) const OPERATORS: Family = &[
    op("Abs", 1..=13, One(|g, n| unary(g, n, Abs))),
    op("Acos", 7..=22, One(|g, n| unary(g, n, Acos))),
    op("Acosh", 9..=22, One(|g, n| unary(g, n, Acosh))),
    op("Add", 7..=14, One(|g, n| binary(g, n, Add))),
    op("Asin", 7..=22, One(|g, n| unary(g, n, Asin))),
    op("Asinh", 9..=22, One(|g, n| unary(g, n, Asinh))),
    op("Atanh", 9..=22, One(|g, n| unary(g, n, Atanh))),
    op("BitCast", 26..=26, One(bit_cast)),
    op("Cast", 6..=28, One(|g, n| cast(g, n, required(n.dtype("to")?, "to")?))),
    op("CastLike", 15..=25, One(|g, n| cast(g, n, g[n.input(1)?].dtype))),
    op("Ceil", 1..=13, One(|g, n| unary(g, n, Ceil))),
    op("Clip", 1..=13, One(clip)),
    op("Cos", 7..=22, One(|g, n| unary(g, n, Cos))),
    op("Cosh", 9..=22, One(|g, n| unary(g, n, Cosh))),
    op("Div", 7..=14, One(|g, n| binary(g, n, Div))),
    op("Erf", 9..=13, One(|g, n| unary(g, n, Erf))),
    op("Exp", 1..=13, One(|g, n| unary(g, n, Exp))),
    op("Expm1", 29..=29, One(|g, n| unary(g, n, Expm1))),
    op("Floor", 1..=13, One(|g, n| unary(g, n, Floor))),
    op("Log", 1..=13, One(|g, n| unary(g, n, Log))),
    op("Log1p", 29..=29, One(|g, n| unary(g, n, Log1p))),
    op("Max", 1..=13, One(|g, n| variadic(g, n, Max))),
    op("Mean", 1..=13, One(mean)),
    op("Min", 1..=13, One(|g, n| variadic(g, n, Min))),
    op("Mod", 10..=28, One(modulo)),
    op("Mul", 7..=14, One(|g, n| binary(g, n, Mul))),
    op("Neg", 1..=13, One(|g, n| unary(g, n, Neg))),
    op("Reciprocal", 1..=13, One(|g, n| formula(g, n, |[x]| x.literal(1.0) / x))),
    op("Round", 11..=22, One(|g, n| unary(g, n, Round))),
    op("Sign", 9..=13, One(sign)),
    op("Sin", 7..=22, One(|g, n| unary(g, n, Sin))),
    op("Sinh", 9..=22, One(|g, n| unary(g, n, Sinh))),
    op("Sqrt", 1..=13, One(|g, n| unary(g, n, Sqrt))),
    op("Sub", 7..=14, One(|g, n| binary(g, n, Sub))),
    op("Sum", 1..=13, One(|g, n| variadic(g, n, Add))),
    op("Tan", 7..=22, One(|g, n| unary(g, n, Tan))),
    op("Tanh", 1..=13, One(|g, n| unary(g, n, Tanh))),
];

pub(super) fn unary(graph: &mut Graph, node: &Node, op: UnaryOp) -> Result {
    Ok(ops::unary(graph, op, node.input(0)?)?)
}

fn cast(graph: &mut Graph, node: &Node, to: DType) -> Result {
    let x = node.input(0)?;
    let saturate = node.flag("saturate", true)?;
    let modes = [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
    let rounding = node.choice("round_mode", &modes)?;
    Ok(match to {
        _ if to == graph[x].dtype => x,
        DType::Narrow(Narrow::F8E8M0) => {
            ops::zip(graph, [x], |[x]| x.power_of_two(rounding, saturate))?
        }
        DType::Narrow(format) => ops::zip(graph, [x], |[x]| x.narrowed(format, saturate))?,
        _ => ops::cast(graph, x, to),
    })
}

fn bit_cast(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    let to = required(node.dtype("to")?, "to")?;
    let from = graph[x].dtype;
    let bits = crate::file::tensor::bits;
    ensure!(bits(from) == bits(to), "cannot read {from} as {to}: their sizes differ");
    // A `Bool` has a value and no bits of its own.
    let plain = |dtype| if dtype == DType::Bool { DType::U8 } else { dtype };
    Ok(ops::zip(graph, [x], |[x]| x.cast(plain(from)).bitcast(plain(to)).cast(to))?)
}

/// All the inputs combined by `op`, with 16-bit floats left as `F32`.
fn combine(graph: &mut Graph, node: &Node, op: BinaryOp) -> Result {
    let inputs = node.all()?;
    let wide = ops::check_number(graph, &inputs)?.accumulator();
    let first = ops::widen(graph, inputs[0]);
    let step =
        |all, &next| ops::zip(graph, [all, next], |[all, next]| all.binary(op, next.cast(wide)));
    Ok(inputs[1..].iter().try_fold(first, step)?)
}

fn variadic(graph: &mut Graph, node: &Node, op: BinaryOp) -> Result {
    let all = combine(graph, node, op)?;
    Ok(ops::cast(graph, all, graph[node.input(0)?].dtype))
}

fn mean(graph: &mut Graph, node: &Node) -> Result {
    let sum = combine(graph, node, Add)?;
    let dtype = graph[node.input(0)?].dtype;
    Ok(ops::zip(graph, [sum], |[sum]| (&sum / sum.literal(node.inputs.len() as f64)).cast(dtype))?)
}

fn clip(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    ops::check_number(graph, &[x])?;
    let limit = |position, name, default| -> Result<Option<Expr>> {
        if let Some(limit) = node.optional(position) {
            ops::common_type(graph, &[x, limit])?;
            return single(graph, limit).map(Some);
        }
        let value = claret_kernel::Scalar::float(graph[x].dtype, node.float(name, default)?);
        Ok((node.version < 11).then(|| value.into()))
    };
    let limits = [(Max, limit(1, "min", f32::MIN)?), (Min, limit(2, "max", f32::MAX)?)];
    let limits = limits.into_iter().filter_map(|(op, limit)| Some((op, limit?)));
    Ok(ops::zip(graph, [x], |[x]| limits.fold(x, |x, (op, limit)| x.binary(op, limit)))?)
}

fn sign(graph: &mut Graph, node: &Node) -> Result {
    let x = node.input(0)?;
    ops::check_number(graph, &[x])?;
    Ok(ops::zip(graph, [x], |[x]| {
        above(&x, 0.0).select(x.literal(1.0), below(&x, 0.0).select(x.literal(-1.0), &x))
    })?)
}

/// Without `fmod`, the remainder takes the divisor's sign.
fn modulo(graph: &mut Graph, node: &Node) -> Result {
    let rest = binary(graph, node, Rem)?;
    let divisor = node.input(1)?;
    if node.flag("fmod", false)? {
        return Ok(rest);
    }
    Ok(ops::zip(graph, [rest, divisor], |[rest, divisor]| {
        let zero = rest.literal(0.0);
        let negative = below(&divisor, 0.0);
        let moved = below(&rest, 0.0).binary(Ne, &negative).select(&rest + divisor, &rest);
        let signed_zero = negative.select(rest.literal(-0.0), &zero);
        match moved == rest && rest.dtype().is_int() {
            true => rest,
            false => rest.binary(Eq, zero).select(signed_zero, moved),
        }
    })?)
}
