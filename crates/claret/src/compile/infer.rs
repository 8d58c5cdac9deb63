//! Shape inference for a model's outputs: what import found, merged into what the model declares.

use claret_kernel::{DType, Index, Var};
use claret_onnx::{Source, Symbol};
use itertools::izip;

use super::{Compiled, Compiler};
use crate::{Dim, Port, Result};

impl Compiler {
    /// The outputs, with what can be known of them before a run.
    pub fn inferred_outputs(&self) -> Result<Vec<Port>> {
        let mut outputs = self.outputs.clone();
        let compiled = self.general_program(Default::default())?;
        let Some(compiled) = compiled.filter(|compiled| compiled.exit.next.is_none()) else {
            return Ok(outputs);
        };
        let inference = Inference::new(&compiled, &self.inputs);
        for (port, source) in outputs.iter_mut().zip(&compiled.exit.values) {
            if let Some((dtype, shape)) = inference.tensor(source) {
                port.dtype = Some(dtype);
                port.shape = Some(merged(port.shape.take(), shape));
            }
        }
        Ok(outputs)
    }
}

/// Reads shapes from the one program of a model.
struct Inference<'a> {
    compiled: &'a Compiled,
    inputs: &'a [Port],
    /// A slice is assumed to end inside its axis, and is shorter if it does not. So a constant
    /// extent is certain only if it is beyond any length that an axis is assumed to have.
    least_certain: i64,
}

impl<'a> Inference<'a> {
    fn new(compiled: &'a Compiled, inputs: &'a [Port]) -> Self {
        let ones = vec![1; compiled.symbols.len()];
        let assumptions = compiled.program.graph().assumptions();
        let shortfall = assumptions.map(|condition| condition.at(&ones).saturating_neg()).max();
        let assumed_length = shortfall.filter(|&it| it > 0).map(|it| it.saturating_add(1));
        let least_certain = assumed_length.map_or(0, |length| length.saturating_add(1));
        Self { compiled, inputs, least_certain }
    }

    fn tensor(&self, source: &Source) -> Option<(DType, Vec<Dim>)> {
        let graph = self.compiled.program.graph();
        let node = match *source {
            Source::Known(ref array) => {
                return Some((
                    array.dtype(),
                    array.shape().iter().map(|&n| Dim::Fixed(n)).collect(),
                ));
            }
            Source::Input(position) => &graph[graph.inputs()[position]],
            Source::Output(position) => &graph[graph.outputs()[position]],
            Source::Absent | Source::Sequence(..) => return None,
        };
        Some((node.dtype, node.shape.iter().map(|extent| self.dim(extent)).collect()))
    }

    fn dim(&self, extent: &Index) -> Dim {
        if let Some(constant) = extent.as_constant().filter(|&it| it >= self.least_certain) {
            return Dim::Fixed(constant as usize);
        }
        match extent.as_var().map(Var::id).map(|id| &self.compiled.symbols[id]) {
            Some(Symbol::Axes(axes)) => {
                let (input, axis) = axes[0];
                let shape = self.inputs.get(input).and_then(|port| port.shape.as_ref());
                shape.map_or(Dim::Unknown, |shape| shape[axis].clone())
            }
            _ => Dim::Unknown,
        }
    }
}

/// An inferred size comes first, then what is declared, and then an inferred name.
fn merged(declared: Option<Vec<Dim>>, inferred: Vec<Dim>) -> Vec<Dim> {
    let Some(declared) = declared.filter(|shape| shape.len() == inferred.len()) else {
        return inferred;
    };
    let better = |pair| match pair {
        (_, inferred @ Dim::Fixed(_)) | (Dim::Unknown, inferred) => inferred,
        (declared, _) => declared,
    };
    izip!(declared, inferred).map(better).collect()
}
