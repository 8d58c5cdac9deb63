//! `OrtIoBinding`: inputs and outputs that are named once, for many runs.

use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

use claret::{Cancellation, Port};
use itertools::Itertools;
use ort_sys::{OrtIoBinding, OrtValue};

use super::Session;
use super::run::{Input, Output, Place};
use crate::abi::{Handle, Object, Out};
use crate::allocator::Allocator;
use crate::memory_info::MemoryInfo;
use crate::options::RunOptions;
use crate::status::{Result, invalid};
use crate::value::{Content, Value};

/// The values of a run, by name, in the order that they were first bound.
#[derive(Default)]
pub struct Binding {
    pub inputs: Vec<(String, Value)>,
    pub outputs: Vec<(String, Place<Value>)>,
}

impl Binding {
    pub fn run(
        &self,
        session: &Session,
        cancellation: Option<&Cancellation>,
    ) -> Result<Vec<Option<Value>>> {
        let inputs = self.inputs.iter().map(|(name, value)| Input { name, value });
        let outputs =
            self.outputs.iter().map(|(name, place)| Output { name, place: place.map(|it| it) });
        session.run(cancellation, &inputs.collect_vec(), &outputs.collect_vec())
    }
}

/// Puts `entry` in the place of the one that has its `name`, or else last. Gives its position.
fn rebind<T>(entries: &mut Vec<(String, T)>, name: &str, entry: T) -> usize {
    match entries.iter().position(|(own, _)| own == name) {
        Some(at) => {
            entries[at].1 = entry;
            at
        }
        None => {
            entries.push((name.into(), entry));
            entries.len() - 1
        }
    }
}

pub struct IoBinding {
    session: Session,
    binding: Binding,
    /// For each output, the value that a run has made for it since it was bound, if any.
    results: Mutex<Vec<Option<Value>>>,
}

impl Object for IoBinding {
    type Raw = OrtIoBinding;
}

impl IoBinding {
    fn results(&self) -> MutexGuard<'_, Vec<Option<Value>>> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bind_output(&mut self, name: &str, place: Place<Value>) -> Result {
        check_name(self.session.claret.outputs(), name, "output")?;
        let at = rebind(&mut self.binding.outputs, name, place);
        let mut results = self.results();
        results.resize(self.binding.outputs.len(), None);
        results[at] = None;
        Ok(())
    }
}

fn check_name(ports: &[Port], name: &str, kind: &str) -> Result {
    match ports.iter().any(|port| port.name == name) {
        true => Ok(()),
        false => Err(invalid(format!("the model has no {kind} {name:?}"))),
    }
}

pub fn CreateIoBinding(session: &Session, out: Out<*mut OrtIoBinding>) -> Result {
    let session = session.clone();
    out.give(IoBinding { session, binding: Binding::default(), results: Mutex::default() })
}

pub fn BindInput(io: &mut IoBinding, name: &str, value: &Value) -> Result {
    rebind(&mut io.binding.inputs, name, value.clone());
    Ok(())
}

pub fn BindOutput(io: &mut IoBinding, name: &str, value: &Value) -> Result {
    io.bind_output(name, Place::Into(value.clone()))
}

pub fn BindOutputToDevice(io: &mut IoBinding, name: &str, memory: &MemoryInfo) -> Result {
    io.bind_output(name, if memory.is_on_host() { Place::Host } else { Place::Device })
}

pub fn ClearBoundInputs(io: &mut IoBinding) -> Result {
    io.binding.inputs.clear();
    Ok(())
}

pub fn ClearBoundOutputs(io: &mut IoBinding) -> Result {
    io.binding.outputs.clear();
    io.results().clear();
    Ok(())
}

pub fn RunWithBinding(session: &Session, options: Option<&RunOptions>, io: &IoBinding) -> Result {
    if io.binding.outputs.is_empty() {
        return Err(invalid("no output is bound"));
    }
    let values = io.binding.run(session, options.map(|options| &options.cancellation))?;
    // The program may have kept the values of the last run, and expects them to change.
    for (result, value) in io.results().iter_mut().zip(values) {
        match (&*result, value) {
            (Some(kept), Some(value)) if kept.can_hold(&value) => kept.overwrite(&value)?,
            (_, value) => *result = value,
        }
    }
    Ok(())
}

/// Gives the names end to end, and the length of each.
pub fn GetBoundOutputNames(
    io: &IoBinding,
    allocator: Allocator,
    bytes: Out<*mut c_char>,
    lengths: Out<*mut usize>,
    count: Out<usize>,
) -> Result {
    let names = io.binding.outputs.iter().map(|(name, _)| name.as_bytes()).collect_vec();
    bytes.set(allocator.array(&names.concat())?.cast())?;
    lengths.set(allocator.array(&names.iter().map(|name| name.len()).collect_vec())?)?;
    count.set(names.len())
}

pub fn GetBoundOutputValues(
    io: &IoBinding,
    allocator: Allocator,
    out: Out<*mut *mut OrtValue>,
    count: Out<usize>,
) -> Result {
    let value = |((_, place), result): (&(String, Place<Value>), &Option<Value>)| match place {
        Place::Into(given) => given.clone(),
        _ => result.clone().unwrap_or_else(|| Content::Absent.into()),
    };
    let results = io.results();
    let values =
        io.binding.outputs.iter().zip(&*results).map(value).map(Handle::give).collect_vec();
    out.set(allocator.array(&values)?)?;
    count.set(values.len())
}
