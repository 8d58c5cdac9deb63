//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use claret_graph::{Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Max, Min};
use claret_kernel::DType;
use claret_kernel::UnaryOp::{Abs, Erf, Exp, Expm1, Log1p, Neg, Tanh};

use super::Lowering::One;
use super::{Family, above, below, formula, is_at, op, shape};
use crate::error::{Fault, Result};
use crate::import::node::Node;

pub(super) const OPERATORS: Family = &[
    op("Celu", 12..=28, One(|g, n| CELU.lower(g, n))),
    op("Elu", 1..=22, One(|g, n| ELU.lower(g, n))),
    op("GeGLU", 29..=29, One(geglu)),
    op("Gelu", 20..=20, One(gelu)),
    op("HardSigmoid", 1..=22, One(|g, n| HARD_SIGMOID.lower(g, n))),
    op("HardSwish", 14..=22, One(|g, n| HARD_SWISH.lower(g, n))),
    op("Hardmax", 1..=13, One(|g, n| over_rows(g, n, hardmax))),
    op("LeakyRelu", 1..=16, One(|g, n| LEAKY_RELU.lower(g, n))),
    op("LogSoftmax", 1..=13, One(log_softmax)),
    op("Mish", 18..=22, One(|g, n| formula(g, n, |[x]| &x * softplus(&x).unary(Tanh)))),
    op("PRelu", 7..=16, One(prelu)),
    op("Relu", 1..=14, One(|g, n| on_numbers(g, n, |x| RELU.of(&x, [0.0; 2])))),
    op("Selu", 1..=1, One(|g, n| FIRST_SELU.lower(g, n))),
    op("Selu", 6..=22, One(|g, n| SELU.lower(g, n))),
    op("Shrink", 9..=9, One(shrink)),
    op("Sigmoid", 1..=13, One(|g, n| SIGMOID.lower(g, n))),
    op("Softmax", 1..=13, One(softmax)),
    op("Softplus", 1..=22, One(|g, n| SOFTPLUS.lower(g, n))),
    op("Softsign", 1..=22, One(|g, n| SOFTSIGN.lower(g, n))),
    op("SwiGLU", 28..=28, One(swiglu)),
    op("Swish", 24..=24, One(swish)),
    op("ThresholdedRelu", 1..=22, One(|g, n| THRESHOLDED_RELU.lower(g, n))),
];

/// A function that is an operator, and that recurrent layers and fused products can name too.
pub(super) struct Activation {
    name: &'static str,
    /// The name and the default of each parameter. There are at most two.
    pub parameters: &'static [(&'static str, f32)],
    formula: fn(&Expr, [f64; 2]) -> Expr,
}

impl Activation {
    const fn new(
        name: &'static str,
        parameters: &'static [(&'static str, f32)],
        formula: fn(&Expr, [f64; 2]) -> Expr,
    ) -> Self {
        Self { name, parameters, formula }
    }

    /// The one called `name`, in any case.
    pub fn find(name: &str) -> Result<&'static Self> {
        let found = ACTIVATIONS.iter().find(|it| it.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Fault::Invalid(format!("there is no activation {name:?}")))
    }

    /// The value of each parameter: what `given` has for its number and name, or else its default.
    pub fn arguments(
        &self,
        mut given: impl FnMut(usize, &str) -> Result<Option<f32>>,
    ) -> Result<[f64; 2]> {
        let mut values = [0.0; 2];
        for (number, &(name, default)) in self.parameters.iter().enumerate() {
            values[number] = given(number, name)?.unwrap_or(default).into();
        }
        Ok(values)
    }

    pub fn of(&self, x: &Expr, arguments: [f64; 2]) -> Expr {
        (self.formula)(x, arguments)
    }

    /// As an operator, whose attributes are the parameters.
    pub fn lower(&self, graph: &mut Graph, node: &Node) -> Result {
        let arguments = self.arguments(|_, name| node.optional_float(name))?;
        formula(graph, node, |[x]| self.of(&x, arguments))
    }
}

pub(super) const AFFINE: Activation =
    Activation::new("Affine", &[("alpha", 1.0), ("beta", 0.0)], |x, [alpha, beta]| {
        x * x.literal(alpha) + x.literal(beta)
    });
const CELU: Activation = Activation::new("Celu", &[("alpha", 1.0)], |x, [alpha, _]| {
    below(x, 0.0).select((x / x.literal(alpha)).unary(Expm1) * x.literal(alpha), x)
});
const CLIP: Activation =
    Activation::new("Clip", &[("min", f32::MIN), ("max", f32::MAX)], |x, [low, high]| {
        x.binary(Max, x.literal(low)).binary(Min, x.literal(high))
    });
const ELU: Activation = Activation::new("Elu", &[("alpha", 1.0)], |x, [alpha, _]| {
    below(x, 0.0).select(x.unary(Expm1) * x.literal(alpha), x)
});
const HARD_SIGMOID: Activation =
    Activation::new("HardSigmoid", &[("alpha", 0.2), ("beta", 0.5)], |x, line| {
        CLIP.of(&AFFINE.of(x, line), [0.0, 1.0])
    });
const HARD_SWISH: Activation =
    Activation::new("HardSwish", &[], |x, _| x * HARD_SIGMOID.of(x, [1.0 / 6.0, 0.5]));
pub(super) const IDENTITY: Activation = Activation::new("Identity", &[], |x, _| x.clone());
const LEAKY_RELU: Activation = Activation::new("LeakyRelu", &[("alpha", 0.01)], |x, [slope, _]| {
    below(x, 0.0).select(x * x.literal(slope), x)
});
pub(super) const PARAMETRIC_SOFTPLUS: Activation =
    Activation::new("ParametricSoftplus", &[("alpha", 1.0), ("beta", 1.0)], |x, [alpha, beta]| {
        softplus(&(x * x.literal(beta))) * x.literal(alpha)
    });
const RELU: Activation = Activation::new("Relu", &[], |x, _| x.binary(Max, x.literal(0.0)));
pub(super) const SCALED_TANH: Activation =
    Activation::new("ScaledTanh", &[("alpha", 1.0), ("beta", 1.0)], |x, [alpha, beta]| {
        (x * x.literal(beta)).unary(Tanh) * x.literal(alpha)
    });
const SELU: Activation = Activation::new(
    "Selu",
    &[("alpha", 1.673_263_2), ("gamma", 1.050_701)],
    |x, [alpha, gamma]| ELU.of(x, [alpha, 0.0]) * x.literal(gamma),
);
const FIRST_SELU: Activation =
    Activation { parameters: &[("alpha", 1.6732), ("gamma", 1.0507)], ..SELU };
const SIGMOID: Activation = Activation::new("Sigmoid", &[], |x, _| sigmoid(x));
const SOFTPLUS: Activation = Activation::new("Softplus", &[], |x, _| softplus(x));
const SOFTSIGN: Activation =
    Activation::new("Softsign", &[], |x, _| x / (x.unary(Abs) + x.literal(1.0)));
const TANH: Activation = Activation::new("Tanh", &[], |x, _| x.unary(Tanh));
const THRESHOLDED_RELU: Activation =
    Activation::new("ThresholdedRelu", &[("alpha", 1.0)], |x, [alpha, _]| {
        above(x, alpha).select(x, x.literal(0.0))
    });

const ACTIVATIONS: &[Activation] = &[
    AFFINE,
    CELU,
    CLIP,
    ELU,
    HARD_SIGMOID,
    HARD_SWISH,
    IDENTITY,
    LEAKY_RELU,
    PARAMETRIC_SOFTPLUS,
    RELU,
    SCALED_TANH,
    SELU,
    SIGMOID,
    SOFTPLUS,
    SOFTSIGN,
    TANH,
    THRESHOLDED_RELU,
];

fn on_numbers(graph: &mut Graph, node: &Node, body: impl FnOnce(Expr) -> Expr) -> Result {
    let x = node.input(0)?;
    ops::check_number(graph, &[x])?;
    Ok(ops::zip(graph, [x], |[x]| body(x))?)
}

pub(super) fn sigmoid(x: &Expr) -> Expr {
    x.literal(1.0) / (x.unary(Neg).unary(Exp) + x.literal(1.0))
}

/// `log(1 + exp(x))`, in a form that cannot overflow.
pub(super) fn softplus(x: &Expr) -> Expr {
    x.binary(Max, x.literal(0.0)) + x.unary(Abs).unary(Neg).unary(Exp).unary(Log1p)
}

/// Which form of the normal distribution a GELU uses.
#[derive(Clone, Copy)]
pub(super) enum Gaussian {
    Exact,
    Tanh,
}

/// `x` times the normal distribution's share below it.
pub(super) fn gaussian(x: &Expr, form: Gaussian) -> Expr {
    let curve = match form {
        Gaussian::Exact => (x * x.literal(FRAC_1_SQRT_2)).unary(Erf),
        Gaussian::Tanh => {
            let cubic = x + x * x * x * x.literal(0.044715);
            (cubic * x.literal(FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).unary(Tanh)
        }
    };
    x * x.literal(0.5) * (curve + x.literal(1.0))
}

fn gaussian_form(node: &Node) -> Result<Gaussian> {
    node.choice("approximate", &[("none", Gaussian::Exact), ("tanh", Gaussian::Tanh)])
}

fn gelu(graph: &mut Graph, node: &Node) -> Result {
    let form = gaussian_form(node)?;
    formula(graph, node, |[x]| gaussian(&x, form))
}

fn geglu(graph: &mut Graph, node: &Node) -> Result {
    let form = gaussian_form(node)?;
    formula(graph, node, |[gate, x]| gaussian(&gate, form) * x)
}

fn prelu(graph: &mut Graph, node: &Node) -> Result {
    let [x, slope] = node.first()?;
    ops::check_number(graph, &[x, slope])?;
    Ok(ops::zip(graph, [x, slope], |[x, slope]| below(&x, 0.0).select(&x * slope, &x))?)
}

fn shrink(graph: &mut Graph, node: &Node) -> Result {
    let bias = node.float("bias", 0.0)?;
    let limit = node.float("lambd", 0.5)?;
    on_numbers(graph, node, |x| {
        let dtype = x.dtype();
        let stays_whole = bias.fract() == 0.0 && bias >= 0.0 && limit >= 0.0;
        let x = if dtype.is_int() && !stays_whole { x.cast(DType::F32) } else { x };
        let high = above(&x, limit).select(&x - x.literal(bias), x.literal(0.0));
        below(&x, -limit).select(&x + x.literal(bias), high).cast(dtype)
    })
}

/// `x` times the sigmoid of `alpha * x`.
pub(super) fn swished(x: &Expr, alpha: f64) -> Expr {
    x * sigmoid(&(x * x.literal(alpha)))
}

fn swish(graph: &mut Graph, node: &Node) -> Result {
    let alpha = node.float("alpha", 1.0)?;
    formula(graph, node, |[x]| swished(&x, alpha))
}

fn swiglu(graph: &mut Graph, node: &Node) -> Result {
    let alpha = node.float("alpha", 1.0)?;
    formula(graph, node, |[gate, x]| swished(&gate, alpha) * x)
}

fn softmax(graph: &mut Graph, node: &Node) -> Result {
    over_rows(graph, node, |graph, x, axis| ops::softmax(graph, x, &[axis]))
}

fn log_softmax(graph: &mut Graph, node: &Node) -> Result {
    over_rows(graph, node, |graph, x, axis| ops::log_softmax(graph, x, &[axis]))
}

type RowFunction = fn(&mut Graph, Tensor, usize) -> ops::Result;

/// Applies `function` along the node's axis.
fn over_rows(graph: &mut Graph, node: &Node, function: RowFunction) -> Result {
    let x = node.input(0)?;
    let axis = node.axis(graph, x, if node.version < 13 { 1 } else { -1 })?;
    in_rows(graph, x, axis, node.version, function)
}

/// Applies `function` along `axis`. Before opset 13, a row is all the axes from that on.
pub(super) fn in_rows(
    graph: &mut Graph,
    x: Tensor,
    axis: usize,
    opset: i64,
    function: RowFunction,
) -> Result {
    let shape = graph[x].shape.clone();
    let rows = if opset < 13 { shape::merge_from(graph, x, axis)? } else { x };
    let result = function(graph, rows, axis)?;
    Ok(ops::reshape(graph, result, shape)?)
}

fn hardmax(graph: &mut Graph, x: Tensor, axis: usize) -> ops::Result {
    let dtype = ops::check_float(graph, &[x])?;
    if graph[x].count().is(0) {
        return Ok(x);
    }
    let first = ops::arg_reduce(graph, Max, x, axis, ops::Tie::First, ops::Nan::Extreme)?;
    Ok(graph
        .map(graph[x].shape.clone(), |graph, i| is_at(&graph.load(first, i), &i[axis]).cast(dtype)))
}
