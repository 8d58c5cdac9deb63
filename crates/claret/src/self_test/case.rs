//! A graph with its inputs.

use claret_graph::{Array, Graph, Tensor as Node, ops};
use claret_kernel::{Index, Scalar, fingerprint};

use crate::{Comparison, DType, Error, Precision, Result, Tensor};

/// A case's name, and what makes it.
pub(super) type Named = (String, Box<dyn Fn() -> Result<Case>>);

/// What a timed case does.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Bytes(usize),
    Flops(usize),
}

pub(super) struct Case {
    pub graph: Graph,
    inputs: Vec<Tensor>,
    pub precision: Precision,
    pub tolerance: f64,
    pub work: Option<Work>,
}

/// The case whose outputs `define` gives, on operands that it declares.
pub(super) fn named(
    name: impl Into<String>,
    precision: Precision,
    define: impl Fn(&mut Case) -> ops::Result<Vec<Node>> + 'static,
) -> Named {
    let make = move || {
        let tolerance = Comparison::tolerance(precision, DType::F32);
        let mut case =
            Case { graph: Graph::new(), inputs: Vec::new(), precision, tolerance, work: None };
        for output in define(&mut case).map_err(|error| Error::Internal(error.to_string()))? {
            case.graph.output(output);
        }
        Ok(case)
    };
    (name.into(), Box::new(make))
}

/// Numbers from -1 to 1 that repeat only after a prime number of them.
fn noise(seed: usize, count: usize) -> impl Iterator<Item = f64> {
    const PERIOD: usize = 4099;
    let number = |at: usize| f64::from(fingerprint(&(seed, at)) as i16) / 32768.0;
    Vec::from_iter((0..PERIOD).map(number)).into_iter().cycle().take(count)
}

impl Case {
    pub fn named_inputs(&self) -> impl Iterator<Item = (String, &Tensor)> {
        self.inputs.iter().enumerate().map(|(position, input)| (position.to_string(), input))
    }

    /// An input with these `values`.
    pub fn given(&mut self, dtype: DType, shape: &[usize], values: Vec<f64>) -> Node {
        let tensor = Tensor::from_f64(dtype, shape, values).expect("the values fill the shape");
        self.inputs.push(tensor);
        self.graph.input(dtype, shape.iter().map(|&extent| Index::from(extent)).collect())
    }

    /// An input of floats from -1 to 1.
    pub fn input(&mut self, shape: &[usize]) -> Node {
        self.mapped_input(DType::F32, shape, |x| x)
    }

    /// An input of what `map` makes of such floats.
    pub fn mapped_input(&mut self, dtype: DType, shape: &[usize], map: fn(f64) -> f64) -> Node {
        let values = self.noise(shape).map(map).collect();
        self.given(dtype, shape, values)
    }

    /// The same, as a constant.
    pub fn weight(&mut self, dtype: DType, shape: &[usize], map: fn(f64) -> f64) -> Node {
        let scalars = self.noise(shape).map(|x| Scalar::float(dtype, map(x)));
        self.graph.constant(Array::from_scalars(dtype, shape.into(), scalars))
    }

    fn noise(&self, shape: &[usize]) -> impl Iterator<Item = f64> + use<> {
        noise(self.graph.tensors().len(), shape.iter().product())
    }
}
