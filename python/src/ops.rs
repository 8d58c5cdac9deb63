//! The operator library. `claret.ops` holds the defaults and the documentation.

use std::collections::HashMap;

use claret::ops::{
    Conv2d, CumSum, Gemm, GetValidCounts, NonMaxSuppression, Operator, Softmax, Sort, TopK,
};
use pyo3::prelude::*;

use crate::device::Device;
use crate::error::{InvalidArgument, detached, raise};
use crate::kernel::{Description, Kernel, Number};
use crate::session::options_with;
use crate::tensor::{Input, Tensor};

type Outputs = PyResult<Vec<Tensor>>;

/// The operators of one device and precision.
#[pyclass(frozen, module = "claret._native")]
pub struct Ops(claret::ops::Ops);

impl Ops {
    fn run(&self, py: Python<'_>, operator: impl Operator + Sync, inputs: Vec<Input>) -> Outputs {
        let outputs = detached(py, || {
            let inputs: Vec<_> = inputs.iter().map(Input::to_tensor).collect::<Result<_, _>>()?;
            self.0.run(&operator, &Vec::from_iter(&inputs))
        });
        Ok(outputs?.into_iter().map(Tensor).collect())
    }
}

#[pymethods]
impl Ops {
    #[new]
    fn new(device: &Device, precision: &str) -> PyResult<Self> {
        claret::ops::Ops::with_options(&device.0, &options_with(precision)?)
            .map(Self)
            .map_err(raise)
    }

    fn gemm(
        &self,
        py: Python<'_>,
        inputs: Vec<Input>,
        scales: (f32, f32),
        transposes: (bool, bool),
        fraction_bits: Option<u32>,
    ) -> Outputs {
        let ((alpha, beta), (transpose_a, transpose_b)) = (scales, transposes);
        self.run(py, Gemm { alpha, beta, transpose_a, transpose_b, fraction_bits }, inputs)
    }

    fn conv2d(
        &self,
        py: Python<'_>,
        inputs: Vec<Input>,
        stride: [u32; 2],
        padding: [u32; 4],
        dilation: [u32; 2],
        groups: u32,
    ) -> Outputs {
        self.run(py, Conv2d { stride, padding, dilation, groups }, inputs)
    }

    fn softmax(&self, py: Python<'_>, inputs: Vec<Input>, axis: isize) -> Outputs {
        self.run(py, Softmax { axis }, inputs)
    }

    fn sort(&self, py: Python<'_>, inputs: Vec<Input>, axis: isize, descending: bool) -> Outputs {
        self.run(py, Sort { axis, descending }, inputs)
    }

    fn top_k(
        &self,
        py: Python<'_>,
        inputs: Vec<Input>,
        k: usize,
        axis: isize,
        largest: bool,
    ) -> Outputs {
        self.run(py, TopK { k, axis, largest }, inputs)
    }

    fn cumsum(
        &self,
        py: Python<'_>,
        inputs: Vec<Input>,
        axis: isize,
        exclusive: bool,
        reverse: bool,
    ) -> Outputs {
        self.run(py, CumSum { axis, exclusive, reverse }, inputs)
    }

    fn get_valid_counts(
        &self,
        py: Python<'_>,
        inputs: Vec<Input>,
        score_threshold: f32,
        id_index: isize,
        score_index: usize,
    ) -> Outputs {
        self.run(py, GetValidCounts { score_threshold, id_index, score_index }, inputs)
    }

    fn non_max_suppression(
        &self,
        py: Python<'_>,
        inputs: Vec<Input>,
        iou_threshold: f32,
        score_threshold: Option<f32>,
        max_output: Option<usize>,
    ) -> Outputs {
        self.run(py, NonMaxSuppression { iou_threshold, score_threshold, max_output }, inputs)
    }

    fn kernel(
        &self,
        py: Python<'_>,
        inputs: Vec<Input>,
        description: Description,
        attributes: HashMap<String, Number>,
    ) -> Outputs {
        let kernel = Kernel::of_call(description, &attributes);
        self.run(py, kernel.map_err(|error| InvalidArgument::new_err(error.to_string()))?, inputs)
    }

    fn mean_stddev(&self, py: Python<'_>, image: Input) -> PyResult<(f64, f64)> {
        let found = detached(py, || self.0.mean_stddev(&image.to_tensor()?))?;
        Ok((found.mean, found.stddev))
    }
}
