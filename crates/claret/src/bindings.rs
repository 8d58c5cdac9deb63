//! What a run reads, what it is to give and where, and how it can be stopped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::runtime::Place;
use crate::tensor::value::Argument;
use crate::{Tensor, TensorView, Trace};

/// Stops runs from another thread. Clones are the same switch.
///
/// A run that has one is checked between its launches, and ends with
/// [`Error::Cancelled`](crate::Error::Cancelled). The session can still be used.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// A switch that is off.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the runs that have this switch, and any that start with it later.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Lets later runs go on again.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    /// Whether runs are to stop.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Where an output is to be.
#[non_exhaustive]
pub enum Destination<'a> {
    /// In new host memory.
    Host,
    /// In new memory on the session's device.
    Device,
    /// In this tensor, which is on the device, has the output's type and shape, and has no clones.
    Into(&'a mut Tensor),
}

/// A [`Destination`] whose tensor may also be an input.
enum SharedDestination<'a> {
    Host,
    Device,
    Into(&'a Tensor),
}

pub(crate) struct BoundOutput<'a> {
    pub name: String,
    destination: SharedDestination<'a>,
}

impl BoundOutput<'_> {
    pub fn place(&self) -> Place<'_> {
        match self.destination {
            SharedDestination::Host => Place::Host,
            SharedDestination::Device => Place::Device,
            SharedDestination::Into(tensor) => Place::Into(tensor, &self.name),
        }
    }
}

/// The inputs of a run, and the outputs that are wanted of it. Only what those need is computed.
///
/// ```
/// use claret::{Bindings, Destination, Device, Model, Session, Tensor};
///
/// let session = Session::new(&Model::open("examples/digits/digits.onnx")?, &Device::auto()?)?;
/// let image = Tensor::new([1, 1, 32, 32], [0.0_f32; 32 * 32])?;
/// let bindings = Bindings::new().input("image", &image).output("probabilities", Destination::Host);
/// assert_eq!(session.run_with(bindings)?.len(), 1);
/// # Ok::<(), claret::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Bindings<'a> {
    pub(crate) inputs: Vec<(String, Argument<'a>)>,
    pub(crate) outputs: Vec<BoundOutput<'a>>,
    pub(crate) cancellation: Option<Cancellation>,
    pub(crate) trace: Option<Trace>,
}

impl<'a> Bindings<'a> {
    /// No inputs, and no outputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the input `name` a tensor, on the host or any device, or the caller's own slice.
    pub fn input(self, name: impl Into<String>, tensor: impl Into<TensorView<'a>>) -> Self {
        self.value(name, Argument::Tensor(tensor.into()))
    }

    /// As [`Self::input`], for any value, such as a sequence.
    pub fn value(mut self, name: impl Into<String>, value: impl Into<Argument<'a>>) -> Self {
        self.inputs.push((name.into(), value.into()));
        self
    }

    /// Asks for the output `name`.
    pub fn output(mut self, name: impl Into<String>, destination: Destination<'a>) -> Self {
        let destination = match destination {
            Destination::Host => SharedDestination::Host,
            Destination::Device => SharedDestination::Device,
            Destination::Into(tensor) => SharedDestination::Into(tensor.as_destination()),
        };
        self.outputs.push(BoundOutput { name: name.into(), destination });
        self
    }

    /// Gives `tensor` to `input`, and writes `output` over it: see [`Destination::Into`].
    pub fn in_place(
        self,
        input: impl Into<String>,
        output: impl Into<String>,
        tensor: &'a mut Tensor,
    ) -> Self {
        let tensor = tensor.as_destination();
        let mut bindings = self.input(input, tensor);
        let destination = SharedDestination::Into(tensor);
        bindings.outputs.push(BoundOutput { name: output.into(), destination });
        bindings
    }

    /// Adds the run to `trace`. It then goes one launch at a time, so that each can be timed.
    pub fn trace(self, trace: &Trace) -> Self {
        Self { trace: Some(trace.clone()), ..self }
    }

    /// Lets `cancellation` stop the run.
    pub fn cancellation(self, cancellation: &Cancellation) -> Self {
        Self { cancellation: Some(cancellation.clone()), ..self }
    }
}
