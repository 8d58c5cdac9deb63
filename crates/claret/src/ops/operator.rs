//! What an operator is, and how it becomes a graph.

use std::hash::Hash;

use claret_graph::Graph;
use claret_kernel::{Index, Scalar};
use claret_schedule::Program;

use crate::expr::{self, Array, Definition};
use crate::parallel::try_install;
use crate::tensor::byte_size;
use crate::{DType, Error, Precision, Result, Target, Tensor};

/// A tensor's element type and shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The element type.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// The type of tensors of `dtype` and `shape`.
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }
}

impl From<&Tensor> for TensorType {
    fn from(tensor: &Tensor) -> Self {
        Self::new(tensor.dtype(), tensor.shape())
    }
}

/// A function from tensors to tensors. Its kernels are cached by its hash, which must cover every
/// setting that [`Self::define`] looks at.
pub trait Operator: Hash + 'static {
    /// Checks the inputs, and defines the outputs.
    fn define(&self, d: &mut Definition<'_>, inputs: &[Array]) -> expr::Result<Vec<Array>>;

    /// What messages and profiles call the operator.
    fn name(&self) -> &str {
        let path = std::any::type_name::<Self>();
        path.split('<').next().and_then(|it| it.rsplit("::").next()).unwrap_or(path)
    }

    /// Settings that can change from call to call with no new kernels, and so need not be hashed.
    /// [`Definition::parameter`] reads them.
    fn parameters(&self) -> expr::Result<Vec<f32>> {
        Ok(Vec::new())
    }

    /// Whether the extent of `axis`, among the `rank` of input number `input`, often changes from
    /// call to call. If so it is symbolic, and one kernel serves many extents.
    fn varies(&self, input: usize, axis: usize, rank: usize) -> bool {
        let _ = (input, axis, rank);
        false
    }

    /// Checks that the operator takes such inputs and would run on `target`, and gives the types of
    /// its outputs. It needs no device.
    fn validate(&self, target: &Target, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        let signature = inputs.iter().map(|input| {
            byte_size(input.dtype, &input.shape)?;
            Ok((input.dtype, input.shape.iter().map(|&extent| extent.into()).collect()))
        });
        let graph = graph_of(self, signature.collect::<Result<_>>()?)?;
        let plan = try_install(|| Program::new(graph, target, Precision::F32)?.plan(&[]))?;
        let outputs = plan.sizing.outputs.iter();
        Ok(outputs.map(|(dtype, shape)| TensorType { dtype, shape: shape.to_vec() }).collect())
    }
}

pub(super) fn blame(operator: &(impl Operator + ?Sized), cause: expr::Error) -> Error {
    Error::Operator { name: operator.name().into(), cause }
}

/// The graph of `operator` alone. Its parameters, if it has any, are one more input.
pub(super) fn graph_of(
    operator: &(impl Operator + ?Sized),
    inputs: Vec<(DType, Vec<Index>)>,
) -> Result<Graph> {
    let mut graph = Graph::new();
    graph.set_origin(operator.name().into());
    let define = || {
        inputs.iter().try_for_each(|(_, shape)| claret_graph::ops::check_shape(shape))?;
        let inputs = inputs.into_iter().map(|(dtype, shape)| graph.input(dtype, shape));
        let inputs: Vec<_> = inputs.collect();
        let count = operator.parameters()?.len();
        let parameters = (count > 0).then(|| graph.input(DType::F32, vec![count.into()]));
        apply(operator, &mut graph, &inputs, parameters)
    };
    for output in define().map_err(|cause| blame(operator, cause))? {
        graph.output(output);
    }
    Ok(graph)
}

/// Adds `operator` to `graph`. Unless `parameters` holds them, its parameters are constants.
pub(crate) fn apply(
    operator: &(impl Operator + ?Sized),
    graph: &mut Graph,
    inputs: &[claret_graph::Tensor],
    parameters: Option<claret_graph::Tensor>,
) -> expr::Result<Vec<claret_graph::Tensor>> {
    let values = operator.parameters()?;
    let parameters = parameters.unwrap_or_else(|| {
        let shape = vec![values.len()];
        let values = values.into_iter().map(Scalar::from);
        graph.constant(claret_graph::Array::from_scalars(DType::F32, shape, values))
    });
    let mut definition = Definition::new(graph, inputs, parameters);
    let inputs: Vec<_> = inputs.iter().map(|&input| definition.array(input)).collect();
    let outputs = operator.define(&mut definition, &inputs)?;
    definition.check_own(&outputs)?;
    Ok(outputs.iter().map(|output| output.node).collect())
}
