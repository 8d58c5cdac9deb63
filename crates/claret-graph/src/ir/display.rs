//! Graphs and expressions as text.

use std::fmt;

use claret_kernel::Var;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::opaque::{Opaque, Primitive};
use crate::{Axes, Coord, Expr, Graph, Kind, Op, Tensor};

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// A part that is used more than once is named, so the text grows no faster than the expression.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts();
        let uses = parts.iter().flat_map(|part| part.operands()).counts();
        let mut texts = FxHashMap::<&Self, String>::default();
        let mut names = 0..;
        for &part in &parts {
            let call = |name: String| {
                let operands = part.operands().into_iter().map(|it| &texts[it]).join(", ");
                format!("{}({operands})", name.to_lowercase())
            };
            let mut text = match part.kind() {
                Kind::Const(scalar) => scalar.to_string(),
                Kind::Index(index) => index.to_string(),
                Kind::Load(tensor, coords) => format!("{tensor}{coords:?}"),
                Kind::Gather(tensor, coords, _) => {
                    let mut coords = coords.iter().map(|coord| match coord {
                        Coord::Index(index) => index.to_string(),
                        Coord::Data(data) => texts[data].clone(),
                    });
                    format!("{tensor}[{}]", coords.join(", "))
                }
                Kind::Result(number) => format!("r{number}"),
                Kind::Unary(op, _) => call(format!("{op:?}")),
                Kind::Binary(op, ..) => call(format!("{op:?}")),
                Kind::MulAdd(..) => call("mul_add".into()),
                Kind::Dequantize(quantized) => {
                    let table = if quantized.format.levels.is_some() { "_levels" } else { "" };
                    call(format!("dequantize{}{table}", quantized.format.bits))
                }
                Kind::Select(..) => call("select".into()),
                Kind::Cast(_) => call(part.dtype().to_string()),
                Kind::Bitcast(_) => call(format!("as_{}", part.dtype())),
                Kind::Guard(conditions, ..) => call(format!("guard{conditions:?}")),
            };
            if uses.get(part).is_some_and(|&uses| uses > 1) && !part.operands().is_empty() {
                let name = format!("e{}", names.next().unwrap_or_default());
                write!(f, "let {name} = {text} in ")?;
                text = name;
            }
            texts.insert(part, text);
        }
        f.write_str(&texts[self])
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn ranges(vars: &[Var]) -> String {
    format!("({})", vars.iter().map(|var| format!("{var} < {}", var.extent())).join(", "))
}

impl fmt::Display for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [g, m, n, k] = [&self.g, &self.m, &self.n, &self.k].map(|vars| ranges(vars));
        write!(f, "g{g} m{m} n{n} k{k}")
    }
}

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A variant that holds a struct would show its name twice.
        let primitive: &dyn fmt::Debug = match &self.primitive {
            Primitive::ValidBoxes(valid_boxes) => valid_boxes,
            Primitive::Sort(sort) => sort,
            Primitive::Scatter(scatter) => scatter,
            Primitive::Suppress(suppress) => suppress,
            Primitive::Recurrent(layer) => layer,
            Primitive::LinearAttention(layer) => layer,
            Primitive::RegionPool(pool) => pool,
            Primitive::Trees(trees) => trees,
            Primitive::ByteSums(sums) => sums,
            Primitive::Custom(custom) => custom,
            other => other,
        };
        write!(f, "{primitive:?} on {}", self.inputs().format(", "))
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(position) => write!(f, "input {position}"),
            Self::Constant(_) => write!(f, "constant"),
            Self::Opaque { opaque, result } => write!(f, "result {result} of {opaque}"),
            Self::Map(body) => write!(f, "map {body}"),
            Self::Update { axis, start, length, body } => {
                write!(f, "update {length} from {start} along axis {axis} with {body}")
            }
            Self::Reduce { op, over, body } => write!(f, "reduce {op:?} {} {body}", ranges(over)),
            Self::Contract { axes, a, b } => write!(f, "contract {axes} {a} * {b}"),
            Self::Attention(it) => {
                let (axes, query, key, value) = (&it.axes, &it.query, &it.key, &it.value);
                let sink =
                    if it.has_sink() { format!(", sink {}", it.sink) } else { String::new() };
                let score = &it.score;
                write!(f, "attention {axes} r0 = {query} * {key}; softmax({score}{sink}) * {value}")
            }
        }
    }
}

/// Lists the tensors that the outputs depend on.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for tensor in self.ancestors(self.outputs()) {
            let node = &self[tensor];
            let origin =
                self.describe(node.origin).escape_debug().to_string().replace("\\\"", "\"");
            writeln!(f, "{tensor}: {}{:?} = {}  # {origin}", node.dtype, node.shape, node.op)?;
        }
        for assumption in self.assumptions() {
            writeln!(f, "assume {assumption} >= 0")?;
        }
        writeln!(f, "return {}", self.outputs().iter().join(", "))
    }
}
