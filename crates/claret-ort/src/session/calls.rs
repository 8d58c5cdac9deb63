//! `Run` and `RunAsync`, which take their inputs and outputs as arrays.

use std::ffi::{c_char, c_void};
use std::thread;

use claret::Cancellation;
use itertools::Itertools;
use ort_sys::{OrtStatusPtr, OrtValue, RunAsyncCallbackFn};

use super::Session;
use super::binding::Binding;
use super::run::{Input, Output, Place};
use crate::abi::{Array, ArrayOut, Handle};
use crate::options::RunOptions;
use crate::status::{Result, invalid};
use crate::value::Value;

type Names = Array<*const c_char>;
/// Each is null, or the value that its output is to be written into.
type Results = ArrayOut<*mut OrtValue>;

fn read_inputs<'a>(
    names: &'a Names,
    values: &'a Array<*const OrtValue>,
    count: usize,
) -> Result<Vec<Input<'a>>> {
    let names = names.texts(count, "input names")?;
    let values = values.objects::<Value>(count, "inputs")?;
    let mut inputs = Vec::new();
    for (name, value) in names.zip(values) {
        let name = name.map_err(|status| status.within("an input's name"))?;
        let value = value.map_err(|status| status.within(format!("input {name:?}")))?;
        inputs.push(Input { name, value });
    }
    Ok(inputs)
}

fn read_outputs<'a>(
    names: &'a Names,
    results: &'a Results,
    count: usize,
) -> Result<Vec<Output<'a>>> {
    if count == 0 {
        return Err(invalid("no output is asked for"));
    }
    let names = names.texts(count, "output names")?;
    let values = results.objects::<Value>(count, "outputs")?;
    let mut outputs = Vec::new();
    for (name, value) in names.zip(values) {
        let name = name.map_err(|status| status.within("an output's name"))?;
        let value =
            value.transpose().map_err(|status| status.within(format!("output {name:?}")))?;
        outputs.push(Output { name, place: value.map_or(Place::Host, Place::Into) });
    }
    Ok(outputs)
}

/// Puts each new one of `values` in its place among the `results`.
fn hand_over(values: Vec<Option<Value>>, results: &Results) {
    for (at, value) in values.into_iter().enumerate() {
        if let Some(value) = value {
            // SAFETY: there is a place for each output, which `read_outputs` has read.
            unsafe { results.start().add(at).write(Handle::give(value)) };
        }
    }
}

#[expect(clippy::too_many_arguments, reason = "they are ONNX Runtime's")]
pub fn Run(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Names,
    inputs: Array<*const OrtValue>,
    input_count: usize,
    output_names: Names,
    output_count: usize,
    results: Results,
) -> Result {
    let inputs = read_inputs(&input_names, &inputs, input_count)?;
    let outputs = read_outputs(&output_names, &results, output_count)?;
    let cancellation = options.map(|options| &options.cancellation);
    hand_over(session.run(cancellation, &inputs, &outputs)?, &results);
    Ok(())
}

/// A run that goes on after its call has returned.
struct Pending {
    session: Session,
    cancellation: Option<Cancellation>,
    binding: Binding,
    results: Results,
    callback: unsafe extern "C" fn(*mut c_void, *mut *mut OrtValue, usize, OrtStatusPtr),
    state: *mut c_void,
}

// SAFETY: the program has promised that another thread may use its pointers until the callback.
unsafe impl Send for Pending {}

impl Pending {
    fn finish(self) {
        let Self { session, cancellation, binding, results, callback, state } = self;
        let ran = claret::panics::catch(|| binding.run(&session, cancellation.as_ref()));
        // The program may free its tensors' memory, and its allocators, as soon as it is called.
        drop((session, binding));
        let (count, status) = match ran {
            Ok(values) => {
                let count = values.len();
                hand_over(values, &results);
                (count, OrtStatusPtr::default())
            }
            Err(status) => (0, status.within("RunAsync").into()),
        };
        // SAFETY: these are the program's own function and state.
        unsafe { callback(state, results.start(), count, status) };
    }
}

#[expect(clippy::too_many_arguments, reason = "they are ONNX Runtime's")]
pub fn RunAsync(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Names,
    inputs: Array<*const OrtValue>,
    input_count: usize,
    output_names: Names,
    output_count: usize,
    results: Results,
    callback: RunAsyncCallbackFn,
    state: *mut c_void,
) -> Result {
    let inputs = read_inputs(&input_names, &inputs, input_count)?;
    let outputs = read_outputs(&output_names, &results, output_count)?;
    let binding = Binding {
        inputs: inputs.iter().map(|input| (input.name.into(), input.value.clone())).collect_vec(),
        outputs: outputs
            .iter()
            .map(|output| (output.name.into(), output.place.map(|&it| it.clone())))
            .collect(),
    };
    let pending = Pending {
        session: session.clone(),
        cancellation: options.map(|options| options.cancellation.clone()),
        binding,
        results,
        callback: callback.ok_or_else(|| invalid("the callback is null"))?,
        state,
    };
    let started = thread::Builder::new().name("claret-run".into()).spawn(|| pending.finish());
    Ok(started.map(drop).map_err(claret::Error::Thread)?)
}
