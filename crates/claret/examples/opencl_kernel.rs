//! A kernel in OpenCL C, run as an operator on every device.
//!
//! `cargo run -p claret --example opencl_kernel`

#![allow(unsafe_code)]

use claret::expr::{self, Array, Definition, operands};
use claret::kernel::TextArgument::{Constant, Input, Local, Output, Size};
use claret::kernel::{Range, Scalar, Text};
use claret::ops::{Operator, Ops};
use claret::{DType, Device, Tensor};

/// The program.
pub const SOURCE: &str = "
// A work-group divides one row by its length.
kernel void normalize_rows(global const float *x, global float *y, int columns, float epsilon,
                           local float *sums) {
    int lane = get_local_id(0), lanes = get_local_size(0), row = get_global_id(1) * columns;
    float sum = 0;
    for (int at = lane; at < columns; at += lanes) sum += x[row + at] * x[row + at];
    sums[lane] = sum;
    for (int step = lanes / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < step) sums[lane] += sums[lane + step];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    float scale = rsqrt(sums[0] + epsilon);
    for (int at = lane; at < columns; at += lanes) y[row + at] = x[row + at] * scale;
}";

/// The work-items that share a row.
const LANES: u32 = 32;

/// Gives each row of a matrix the length 1.
#[derive(Hash)]
pub struct NormalizeRows {
    /// An `f32` that is added to each squared length.
    pub epsilon: Scalar,
}

impl Operator for NormalizeRows {
    fn define(&self, d: &mut Definition, inputs: &[Array]) -> expr::Result<Vec<Array>> {
        let [x] = operands(inputs)?;
        let [rows, columns] = x.extents()?;
        if x.dtype() != DType::F32 {
            return Err(expr::Error::Type(format!("needs f32, not {}", x.dtype())));
        }
        let text = Text::new(SOURCE, "normalize_rows");
        let range = Range::groups([1.into(), rows.clone()], [LANES, 1]);
        let arguments =
            [Input(0), Output(0), Size(columns.clone()), Constant(self.epsilon), Local(4 * LANES)];
        // SAFETY: each group stays in its own row, and the barriers order the local accesses.
        let outputs = unsafe {
            d.kernels("normalize", &[x], [(DType::F32, x.shape().to_vec())], move |routine| {
                routine.launch_text(&text, range.clone(), &arguments);
            })
        }?;
        Ok(outputs.into())
    }

    fn varies(&self, _input: usize, _axis: usize, _rank: usize) -> bool {
        true
    }
}

/// Normalises two rows, and checks them.
pub fn run(ops: &Ops) -> claret::Result<()> {
    let x = Tensor::new([2, 3], [3.0_f32, 4.0, 0.0, 0.0, 0.0, 2.0])?;
    let y = ops.run(&NormalizeRows { epsilon: 1e-12.into() }, &[&x])?[0].to_vec::<f32>()?;
    let expected = [0.6, 0.8, 0.0, 0.0, 0.0, 1.0];
    assert!(y.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6));
    println!("{}: {y:.3?}", ops.device());
    Ok(())
}

fn main() -> claret::Result<()> {
    let devices = Device::list()?.devices;
    devices.iter().filter(|it| it.obstacle().is_none()).try_for_each(|it| run(&Ops::new(it)))
}
