//! The kernel builder: write a kernel once, with local memory and barriers, and run it anywhere.
//!
//! An [`Operator`](crate::ops::Operator) adds its kernels with [`Definition::kernels`]. They are
//! checked against the device's limits and capabilities, and what it lacks is worked around.
//! [`Routine::launch_text`] launches a kernel that is written in OpenCL C instead.

#![allow(unsafe_code)]

pub use claret_kernel::ir::AtomicOp;
pub use claret_kernel::ir::text::Text;
pub use claret_kernel::routine::{Argument, Frame, Range, Routine, TextArgument};
pub use claret_kernel::{Buffer, Builder, Operand, Place, Scalar, Type, Value, Variable};

use crate::DType;
use crate::expr::{Array, Definition, Index, Result};

impl Definition<'_> {
    /// Tensors of the types and shapes in `outputs`, filled by the launches that `write` adds. It
    /// is called once for each target. All operands are dense and row-major.
    ///
    /// # Safety
    /// Nothing checks a kernel's addresses. For every shape that the operator accepts, the kernels
    /// must stay inside their buffers and be free of data races.
    pub unsafe fn kernels<const N: usize>(
        &mut self,
        name: &str,
        inputs: &[&Array],
        outputs: [(DType, Vec<Index>); N],
        write: impl Fn(&mut Routine<'_>) + Send + Sync + 'static,
    ) -> Result<[Array; N]> {
        // SAFETY: the caller makes the same promises.
        let results = unsafe { self.kernels_with_outputs(name, inputs, &outputs, write) }?;
        Ok(results.try_into().expect("there is one for each output"))
    }

    /// As [`Self::kernels`], for a number of outputs that is not a constant.
    ///
    /// # Safety
    /// As for [`Self::kernels`].
    pub unsafe fn kernels_with_outputs(
        &mut self,
        name: &str,
        inputs: &[&Array],
        outputs: &[(DType, Vec<Index>)],
        write: impl Fn(&mut Routine<'_>) + Send + Sync + 'static,
    ) -> Result<Vec<Array>> {
        self.check_own(inputs.iter().copied())?;
        outputs.iter().try_for_each(|(_, shape)| self.scope.check_extents(shape))?;
        let inputs: Vec<_> = inputs.iter().map(|input| input.node).collect();
        let results = self.graph.custom(name, &inputs, outputs, write);
        Ok(results.into_iter().map(|result| self.array(result)).collect())
    }
}
