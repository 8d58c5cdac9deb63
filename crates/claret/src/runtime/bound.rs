//! A variant's launches with their arguments set, in one context.
//!
//! Weights and arenas stay where they are. So a warm run only points the calls at either end to its
//! inputs and outputs, and a new length also changes some scalars.

use std::sync::Arc;

use claret_kernel::Scalar;
use claret_schedule::{Sizing, Slot};
use itertools::Itertools;

use super::backend::{Arguments, Backend, Queue};
use super::call::Call;
use super::executable::Loaded;
use super::working::Working;
use crate::Result;

/// The blocks of a run's inputs and outputs.
pub struct Ends<'a, Block> {
    pub inputs: Vec<&'a Block>,
    pub outputs: Vec<&'a Block>,
}

pub struct Bound<B: Backend> {
    pub loaded: Arc<Loaded<B>>,
    /// One for each call.
    pub launches: Vec<B::Launch>,
    /// The scalars that they were last given.
    params: Vec<Scalar>,
    /// Whether each call uses an input or an output.
    is_end: Vec<bool>,
    /// See [`Watch::stride`](super::watch::Watch::stride).
    pub stride: usize,
}

fn arguments<'a, B: Backend>(
    call: &'a Call,
    loaded: &'a Loaded<B>,
    working: &'a Working<B>,
    ends: Option<&Ends<'a, B::Block>>,
    params: &'a [Scalar],
) -> Arguments<'a, B::Block> {
    let block = |&slot: &Slot| match (slot, ends) {
        (Slot::Input(at), Some(ends)) => ends.inputs[at],
        (Slot::Output(at), Some(ends)) => ends.outputs[at],
        (Slot::Input(_) | Slot::Output(_), None) => &working.nothing,
        (Slot::Weight(at), _) => &*loaded.weights[at],
        (Slot::Arena(at), _) => working.arena(at),
        (Slot::Image(..), _) => working.image(slot),
        (Slot::Fault, _) => &working.fault,
    };
    Arguments { call, blocks: call.buffers.iter().map(block).collect(), params }
}

impl<B: Backend> Bound<B> {
    /// Launches that have no inputs or outputs yet.
    pub fn new(
        loaded: Arc<Loaded<B>>,
        queue: &B::Queue,
        working: &Working<B>,
        sizing: &Sizing,
    ) -> Result<Self> {
        let bind = |(call, code): (&Call, &Arc<B::Code>)| {
            queue.bind(code, &arguments(call, &loaded, working, None, &sizing.params))
        };
        let is_end = |slot: &Slot| matches!(slot, Slot::Input(_) | Slot::Output(_));
        Ok(Self {
            launches: loaded.calls.iter().zip(&loaded.code).map(bind).try_collect()?,
            params: sizing.params.clone(),
            is_end: loaded.calls.iter().map(|call| call.buffers.iter().any(is_end)).collect(),
            stride: 1,
            loaded,
        })
    }

    /// Gives the launches a run's `ends` and `params`.
    pub fn point(
        &mut self,
        queue: &B::Queue,
        working: &Working<B>,
        ends: &Ends<'_, B::Block>,
        params: &[Scalar],
    ) -> Result<()> {
        self.update(queue, working, Some(ends), params)?;
        self.params.copy_from_slice(params);
        Ok(())
    }

    /// Lets go of the last run's inputs and outputs.
    pub fn release_ends(&mut self, queue: &B::Queue, working: &Working<B>) -> Result<()> {
        self.update(queue, working, None, &self.params.clone())
    }

    fn update(
        &mut self,
        queue: &B::Queue,
        working: &Working<B>,
        ends: Option<&Ends<'_, B::Block>>,
        params: &[Scalar],
    ) -> Result<()> {
        let loaded = &*self.loaded;
        let has_same_params = self.params == params;
        for (at, (call, launch)) in loaded.calls.iter().zip(&mut self.launches).enumerate() {
            if self.is_end[at] || !(has_same_params || call.is_same_with(&self.params, params)) {
                queue.rebind(
                    launch,
                    &loaded.code[at],
                    &arguments(call, loaded, working, ends, params),
                )?;
            }
        }
        Ok(())
    }
}
