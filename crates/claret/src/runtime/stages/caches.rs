//! Runs a model without copying its caches, where their places allow that.
//!
//! A cache that is bound as both the input and the output is written where it is. One that stays on the
//! device is given room to grow, and the output [shares it](Prefix) with the input.

use std::ptr;

use claret_graph::Update;
use itertools::Itertools;

use super::Run;
use crate::compile::caches::room_for;
use crate::compile::{Compiler, Selection};
use crate::parallel::beside;
use crate::runtime::{Place, try_collect_exact};
use crate::tensor::prefix::{Prefix, Rows};
use crate::{Error, Result, Tensor, TensorView};

/// The most rows of a cache that is given room, since each is moved there by a command of its own.
const MOST_ROWS: usize = 1024;

type Outputs = Vec<Option<Tensor>>;

/// The operands of one launch of a program.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub selection: &'a Selection,
    pub inputs: &'a [TensorView<'a>],
    pub places: &'a [Place<'a>],
}

impl Operands<'_> {
    fn updates(&self) -> &[Update] {
        self.selection.compiled.updating.as_ref().map_or(&[], |updating| &updating.updates)
    }

    fn past_length(&self, update: &Update) -> usize {
        self.inputs[update.input].shape[update.axis]
    }

    fn length(&self, update: &Update) -> usize {
        update.length.at(&self.selection.dims) as usize
    }

    /// Whether the output of `update` is to be written over its input.
    fn is_bound_twice(&self, update: &Update) -> bool {
        let (Place::Into(tensor, _), Some(past)) =
            (self.places[update.output], self.inputs[update.input].storage())
        else {
            return false;
        };
        ptr::eq(tensor.storage(), past) && self.length(update) == self.past_length(update)
    }

    /// Whether `update` only appends, to a cache that stays on the device.
    fn appends(&self, update: &Update) -> bool {
        let past = self.inputs[update.input];
        matches!(self.places[update.output], Place::Device)
            && update.start.at(&self.selection.dims) == self.past_length(update) as i64
            && Rows::of(1, past.shape, update.axis).count <= MOST_ROWS
            && !past.is_ragged()
    }

    fn may_decode(&self) -> bool {
        // A cache that is empty may not show as one.
        !self.updates().is_empty() || self.inputs.iter().any(|input| input.shape.contains(&0))
    }

    /// The program for one more token, with its outputs in the same places.
    fn next_step(&self, compiler: &Compiler) -> Option<Selection> {
        let next = compiler.anticipated_step(self.inputs)?;
        let stays_on_device =
            |update: &Update| !matches!(self.places.get(update.output), Some(Place::Host) | None);
        let mut updates = next.compiled.updating.iter().flat_map(|updating| &updating.updates);
        let growing =
            if updates.all(stays_on_device) { compiler.growing(&next).ok()? } else { None };
        Some(growing.unwrap_or(next))
    }
}

impl Run<'_> {
    /// Launches the last stage of a model.
    pub(super) fn launch_last(&mut self, operands: Operands<'_>) -> Result<Outputs> {
        let updates = operands.updates();
        let attempt = match updates {
            [] => Ok(None),
            _ if updates.iter().all(|update| operands.is_bound_twice(update)) => {
                self.overwrite(operands)
            }
            _ if updates.iter().all(|update| operands.appends(update)) => self.append(operands),
            _ => Ok(None),
        };
        // The sequences of a batch may differ in length, which only the device finds out.
        let is_ragged = match attempt {
            Ok(Some(outputs)) => return Ok(outputs),
            Ok(None) => updates.iter().any(|update| operands.inputs[update.input].is_ragged()),
            Err(Error::BadIndex { .. }) => true,
            Err(error) if error.is_out_of_memory() => false,
            Err(error) => return Err(error),
        };
        let mut outputs = self.launch_dense(operands)?;
        if is_ragged {
            for update in updates {
                if let Some(cache) = &mut outputs[update.output] {
                    cache.mark_ragged();
                }
            }
        }
        Ok(outputs)
    }

    /// Launches a program, with a copy of each input that has gaps.
    pub(super) fn launch_dense(&mut self, operands: Operands<'_>) -> Result<Outputs> {
        let Operands { selection, inputs, places } = operands;
        if inputs.iter().all(|input| input.as_prefix().is_none()) {
            return self.launch(selection, inputs, places);
        }
        let copy = |&input: &TensorView<'_>| {
            let Some(prefix) = input.as_prefix() else { return Ok(None) };
            let axis = prefix.axis();
            self.runner.relocate(input, axis, input.shape[axis]).map(Some)
        };
        let copies: Vec<_> = inputs.iter().map(copy).try_collect()?;
        let inputs = inputs
            .iter()
            .zip(&copies)
            .map(|(&input, copy)| copy.as_ref().map_or(input, Into::into));
        self.launch(selection, &inputs.collect_vec(), places)
    }

    fn overwrite(&mut self, operands: Operands<'_>) -> Result<Option<Outputs>> {
        let room = |update: &Update| operands.length(update);
        let Some(updating) = self.compiler.updating(operands.selection, room)? else {
            return Ok(None);
        };
        self.launch(&updating, operands.inputs, operands.places).map(Some)
    }

    fn append(&mut self, operands: Operands<'_>) -> Result<Option<Outputs>> {
        let updates = operands.updates();
        // Caches of one length have one room. It stays as it is for as long as the first has any left.
        let room = |update: &Update| {
            let first =
                updates.iter().find(|other| other.room == update.room).expect("it is one of them");
            let capacity = operands.inputs[first.input].as_prefix().map(Prefix::capacity);
            capacity
                .filter(|&capacity| capacity >= operands.length(first))
                .unwrap_or(room_for(operands.length(first)))
        };
        let Some(updating) = self.compiler.updating(operands.selection, room)? else {
            return Ok(None);
        };

        let present = |update: &Update| -> Result<Prefix> {
            let past = operands.inputs[update.input];
            let length = operands.length(update);
            let capacity = updating.dims[update.room] as usize;
            let suits = |prefix: &&Prefix| {
                prefix.axis() == update.axis
                    && prefix.capacity() == capacity
                    && self.runner.holds(prefix.whole())
            };
            let in_place = past.as_prefix().filter(suits).and_then(|it| it.extended(length));
            if let Some(longer) = in_place {
                return Ok(longer);
            }
            let whole = self.runner.relocate(past, update.axis, capacity)?;
            Ok(Prefix::new(whole, update.axis, length))
        };
        let presents = try_collect_exact(updates.iter().map(present))?;

        let mut inputs = operands.inputs.to_vec();
        let mut places = operands.places.to_vec();
        for (update, present) in updates.iter().zip(&presents) {
            inputs[update.input] = present.whole().into();
            places[update.output] = Place::Into(present.whole(), "present");
        }
        let mut outputs =
            self.launch_dense(Operands { selection: &updating, inputs: &inputs, places: &places })?;
        for (update, present) in updates.iter().zip(presents) {
            outputs[update.output] = Some(present.into_tensor());
        }
        Ok(Some(outputs))
    }

    /// Launches a model's only stage. Beside a decoder's first run, it builds what the next token
    /// needs, so that only the first one waits.
    pub(super) fn launch_anticipating(&mut self, operands: Operands<'_>) -> Result<Outputs> {
        let compiler = self.compiler;
        let anticipates = |_: &_| operands.may_decode() && compiler.starts_anticipating();
        let Some(runtime) = self.runtime.filter(anticipates) else {
            return self.launch_last(operands);
        };
        // It is only a guess, so a failure is left to the run that it is a guess at.
        let warm_up = || operands.next_step(compiler).filter(|next| runtime.warm_up(next).is_ok());
        let (next, outputs) = beside(warm_up, || self.launch_last(operands))?;
        let outputs = outputs?;
        if let Some(Selection { compiled, dims }) = next {
            let _ = runtime.load(&compiled, &[dims]);
        }
        Ok(outputs)
    }
}
