//! One call to a device: a launch of one kernel, or of a persistent kernel that runs several.

use std::sync::Arc;

use claret_kernel::{Kernel, Scalar};
use claret_opencl::{Contents, Function, Member, Script};
use claret_schedule::{Launch, Slot};

/// What a persistent kernel's call has beside its members.
pub struct Persistent {
    /// For each member, what its buffers hold.
    pub contents: Vec<Vec<Contents>>,
    pub script: Script,
    pub workers: u32,
}

#[derive(Clone)]
pub enum Form {
    /// One kernel, whose number of work-groups is the scalar at this position among the variant's.
    Single {
        groups: usize,
    },
    Persistent(Arc<Persistent>),
}

#[derive(Clone)]
pub struct Call {
    /// Equal for calls that share their code.
    pub id: u128,
    pub kernels: Vec<Arc<Kernel>>,
    /// A persistent kernel is given the whole [slab](super::slabs) that a weight is in.
    pub buffers: Vec<Slot>,
    /// The positions of its scalars among the variant's.
    pub params: Vec<usize>,
    pub form: Form,
    /// Whether it is part of a launch that was cut short of a watchdog.
    pub is_piece: bool,
}

impl From<&Launch> for Call {
    fn from(launch: &Launch) -> Self {
        Self {
            id: launch.id,
            kernels: vec![launch.kernel.clone()],
            buffers: launch.buffers.clone(),
            params: launch.params.clone(),
            form: Form::Single { groups: launch.groups },
            is_piece: launch.pieces > 1,
        }
    }
}

impl Call {
    pub fn persistent(&self) -> Option<&Persistent> {
        match &self.form {
            Form::Single { .. } => None,
            Form::Persistent(persistent) => Some(persistent),
        }
    }

    /// What an OpenCL device builds for it.
    pub fn function(&self) -> Function<'_> {
        let Some(Persistent { contents, script, .. }) = self.persistent() else {
            return Function::in_turn(&[&self.kernels[0]]);
        };
        let members = self.kernels.iter().zip(contents.iter().cloned());
        Function {
            members: members.map(|(kernel, contents)| Member { kernel, contents }).collect(),
            script: Some(script.size()),
        }
    }

    /// Its grid, given the variant's scalars.
    pub fn grid(&self, params: &[Scalar]) -> [u32; 3] {
        match &self.form {
            Form::Single { groups } => {
                self.kernels[0].grid(params[*groups], self.params.iter().map(|&at| params[at]))
            }
            Form::Persistent(persistent) => [persistent.workers, 1, 1],
        }
    }

    /// Whether it is the same with either list of the variant's scalars.
    pub fn is_same_with(&self, a: &[Scalar], b: &[Scalar]) -> bool {
        self.grid(a) == self.grid(b) && self.params.iter().all(|&at| a[at] == b[at])
    }
}
