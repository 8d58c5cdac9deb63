//! A kernel with its arguments.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use cl3::kernel::set_kernel_arg;
use claret_kernel::Scalar;
use claret_kernel::ir::Space;

use super::{Buffer, Handle, Program, named};
use crate::{Error, Result};

/// One use of a [`Program`], which remembers its arguments and keeps their memory alive. Setting
/// an argument to what it already is costs no call to the driver.
#[derive(Debug)]
pub struct Launch {
    handle: Handle,
    group_size: [usize; 3],
    program: Program,
    memory: Vec<Option<Arc<Handle>>>,
    params: Vec<Option<Scalar>>,
}

/// The work-items of a launch, as the driver is told them.
pub(super) struct Range {
    pub dimensions: u32,
    pub global: [usize; 3],
    local: Option<[usize; 3]>,
}

impl Range {
    /// The size of a work-group, or null if the driver chooses.
    pub fn local(&self) -> *const usize {
        self.local.as_ref().map_or(null(), |local| local.as_ptr())
    }
}

impl Launch {
    pub(super) const CALL: &str = "clEnqueueNDRangeKernel";
    pub(super) fn new(program: Program, handle: Handle) -> Self {
        let function = &program.0;
        Self {
            handle,
            group_size: function.group_size.map(|size| size as usize),
            memory: vec![None; function.spaces.len()],
            params: vec![None; function.params.len()],
            program,
        }
    }

    /// Sets the argument at `position` among the kernel's global buffers and images.
    pub fn set_buffer(&mut self, position: usize, buffer: &Buffer) -> Result<()> {
        match self.program.0.spaces.get(position) {
            Some(space) if matches!(space, Space::Image { .. }) == buffer.is_image() => {
                self.set_memory(position, &buffer.handle)
            }
            _ => Err(self.lacks(if buffer.is_image() { "image" } else { "buffer" }, position)),
        }
    }

    /// Gives the function a buffer that started as [`Context::workspace`](crate::Context::workspace),
    /// if it takes one.
    pub fn set_workspace(&mut self, workspace: &Buffer) -> Result<()> {
        if !self.program.0.has_workspace {
            return Ok(());
        }
        self.set_buffer(self.memory.len() - 1, workspace)
    }

    /// Sets the argument at `position` among the kernel's scalars.
    pub fn set_param(&mut self, position: usize, value: Scalar) -> Result<()> {
        let dtype = value.dtype();
        if self.program.0.params.get(position) != Some(&dtype) {
            return Err(self.lacks(&format!("{dtype} scalar"), position));
        }
        if self.params[position] != Some(value) {
            self.set(self.memory.len() + position, &value.bits().to_le_bytes()[..dtype.size()])?;
            self.params[position] = Some(value);
        }
        Ok(())
    }

    fn set_memory(&mut self, position: usize, memory: &Arc<Handle>) -> Result<()> {
        if !self.memory[position].as_ref().is_some_and(|old| Arc::ptr_eq(old, memory)) {
            self.set(position, &[memory.raw])?;
            self.memory[position] = Some(Arc::clone(memory));
        }
        Ok(())
    }

    fn set<T>(&mut self, index: usize, value: &[T]) -> Result<()> {
        let layout = self.program.0.layout.as_ref();
        let Some(index) = layout.map_or(Some(index), |it| it.parameter(index)) else {
            return Ok(());
        };
        let size = size_of_val(value);
        let value = value.as_ptr().cast();
        // SAFETY: the driver copies `size` bytes, callers checked the argument's kind, and no
        // other thread has this kernel object.
        let set =
            self.handle.call(|kernel| unsafe { set_kernel_arg(kernel, index as u32, size, value) });
        named("clSetKernelArg", set)
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(super) fn range(&self, grid: [u32; 3]) -> Range {
        let layout = self.program.0.layout.as_ref();
        Range {
            dimensions: layout.map_or(3, |it| it.dimensions),
            global: [0, 1, 2].map(|axis| self.group_size[axis].saturating_mul(grid[axis] as usize)),
            local: layout.is_none_or(|it| it.has_group_size).then_some(self.group_size),
        }
    }

    /// Makes the driver's call, within one on `queue`. It leaves its event at `event` unless that is null.
    pub(super) fn enqueue(
        &self,
        loader: &cl3::OpenClRuntime,
        queue: *mut c_void,
        grid: [u32; 3],
        event: *mut *mut c_void,
    ) -> Option<i32> {
        let range = self.range(grid);
        loader.clEnqueueNDRangeKernel(
            queue,
            self.handle.raw,
            range.dimensions,
            null(),
            range.global.as_ptr(),
            range.local(),
            0,
            null(),
            event,
        )
    }

    /// Names the kernel in an error of [`Self::enqueue`].
    pub(super) fn blame(&self, error: Error) -> Error {
        let Error::Call { code, .. } = error else { return error };
        Error::Launch { kernel: self.program.0.name.to_string_lossy().into(), code }
    }

    fn lacks(&self, kind: &str, position: usize) -> Error {
        Error::Misuse(format!(
            "kernel {:?} has no {kind} at position {position}",
            self.program.0.name
        ))
    }
}
