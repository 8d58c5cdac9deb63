//! A model compiled for a device.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::bindings::BoundOutput;
use crate::compile::Source;
use crate::compile::prepare::Ranges;
use crate::engine::Engine;
use crate::port::{arrange_values, as_values};
use crate::runtime::Place;
use crate::runtime::stages::{Demand, Outcome};
use crate::tensor::value::Argument;
use crate::{
    Bindings, Device, Error, KernelProfile, Model, Outputs, Port, Result, SessionOptions, Stats,
    Tensor, TensorView, Value,
};

/// A [`Model`] compiled for a [`Device`].
///
/// Kernels are built when a run first needs them, or at once if all shapes are fixed. Each serves
/// a range of shapes, so that few runs wait for one. Threads can share a session: their runs
/// overlap, and each gives the same bits as it would alone.
pub struct Session {
    inputs: Vec<Port>,
    overridable: Vec<Port>,
    outputs: Vec<Port>,
    inferred_outputs: Vec<Port>,
    output_names: Arc<[String]>,
    output_positions: FxHashMap<String, usize>,
    engine: Engine,
}

impl Session {
    /// Compiles `model` with the default [`SessionOptions`].
    pub fn new(model: &Model, device: &Device) -> Result<Self> {
        SessionOptions::new().build(model, device)
    }

    pub(crate) fn open(source: Source, device: &Device, options: &SessionOptions) -> Result<Self> {
        let engine = Engine::open(source, device, options)?;
        let compiler = engine.compiler();
        let names = compiler.outputs.iter().map(|port| port.name.clone());
        Ok(Self {
            inputs: compiler.inputs.clone(),
            overridable: compiler.source().overridable_initializers(),
            outputs: compiler.outputs.clone(),
            inferred_outputs: compiler.inferred_outputs()?,
            output_names: names.clone().collect(),
            output_positions: names.zip(0..).collect(),
            engine,
        })
    }

    /// Runs the model on inputs given by name, and gives the outputs in host memory. An input is a
    /// `&`[`Tensor`], on the host or any device, or a [`TensorView`].
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Outputs> {
        self.named(self.run_all(&self.arrange(as_values(inputs))?, Place::Host)?)
    }

    /// As [`Self::run`], but the outputs stay on the device. The run is over when this returns.
    pub fn run_on_device<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Outputs> {
        self.named(self.run_all(&self.arrange(as_values(inputs))?, Place::Device)?)
    }

    /// As [`Self::run`], but writes over `outputs`, which are in the model's order. They must be on
    /// the device, have the right types and shapes, and have no clones.
    pub fn run_into<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
        outputs: &mut [Tensor],
    ) -> Result<()> {
        (0..self.outputs.len()).try_for_each(|position| self.check_is_tensor(position))?;
        outputs.iter_mut().try_for_each(|output| output.as_destination().check_writable())?;
        self.write_all(&self.arrange(as_values(inputs))?, outputs)
    }

    /// As [`Self::run`], for a model whose inputs or outputs are sequences or optionals, as
    /// [`Port::sequence`] and [`Port::optional`] tell. Gives the outputs in the model's order.
    pub fn run_values<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument<'a>>)>,
    ) -> Result<Vec<Value>> {
        Ok(self.run_all(&self.arrange(inputs)?, Place::Host)?.values)
    }

    /// As [`Self::run_values`], but the outputs stay on the device.
    pub fn run_values_on_device<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument<'a>>)>,
    ) -> Result<Vec<Value>> {
        Ok(self.run_all(&self.arrange(inputs)?, Place::Device)?.values)
    }

    /// As [`Self::run_values`], but gives `None` and does nothing unless the run
    /// [is prepared](Self::is_prepared). It is quicker than asking first.
    pub fn try_run_values<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument<'a>>)>,
    ) -> Result<Option<Vec<Value>>> {
        self.try_run_all(&self.arrange(inputs)?, Place::Host)
    }

    /// As [`Self::try_run_values`], but the outputs stay on the device.
    pub fn try_run_values_on_device<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument<'a>>)>,
    ) -> Result<Option<Vec<Value>>> {
        self.try_run_all(&self.arrange(inputs)?, Place::Device)
    }

    /// Runs as much of the model as the outputs in `bindings` need, and gives those in the order that
    /// they were bound. One that was written into a given tensor is [`Value::Absent`].
    ///
    /// Each distinct set of outputs is compiled when it is first asked for. All share the weights.
    pub fn run_with(&self, bindings: Bindings<'_>) -> Result<Vec<Value>> {
        let inputs = self.arrange(bindings.inputs)?;
        let positions: Vec<_> =
            bindings.outputs.iter().map(|it| self.bound_position(it)).try_collect()?;
        let order = (0..positions.len()).sorted_by_key(|&at| positions[at]).collect_vec();
        let wanted = order.iter().map(|&at| positions[at]).collect_vec();
        if let Some((&repeated, _)) = wanted.iter().tuple_windows().find(|(a, b)| a == b) {
            let name = &self.output_names[repeated];
            return Err(Error::Tensor(format!("output {name:?} is bound twice")));
        } else if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let places = order.iter().map(|&at| bindings.outputs[at].place()).collect_vec();
        let demand = Demand {
            places: &places,
            is_profiled: bindings.trace.is_some(),
            cancellation: bindings.cancellation.as_ref(),
        };
        let traced = bindings.trace.map(|trace| (trace, Instant::now()));
        let outcome = self.engine.run(&inputs, self.part(&wanted), demand)?;
        if let Some((trace, start)) = traced {
            trace.add_run(outcome.profile, start);
        }
        let values = order.into_iter().zip(outcome.values);
        Ok(values.sorted_by_key(|(at, _)| *at).map(|(_, value)| value).collect())
    }

    /// Runs the model one launch at a time, and gives each one's time on the device.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Vec<KernelProfile>> {
        self.profile_all(&self.arrange(as_values(inputs))?)
    }

    /// Builds now every kernel that a run can need whose named dimensions are in `ranges`, so that no
    /// such run waits for a compiler. A dimension that follows from others, as the length of a
    /// decoder's mask does, needs no range.
    ///
    /// In a model whose shapes or branches depend on data, this covers only what comes before the
    /// first of those.
    ///
    /// ```
    /// # use claret::{Device, Model, Session, Tensor};
    /// # let session = Session::new(&Model::open("examples/digits/digits.onnx")?, &Device::auto()?)?;
    /// session.prepare([("batch", 1..=16)])?;
    /// let built = session.stats().kernels;
    /// session.run([("image", &Tensor::new([11, 1, 32, 32], vec![0.0_f32; 11 * 1024])?)])?;
    /// assert_eq!(session.stats().kernels, built);
    /// # Ok::<(), claret::Error>(())
    /// ```
    pub fn prepare(
        &self,
        ranges: impl IntoIterator<Item = (impl Into<String>, RangeInclusive<usize>)>,
    ) -> Result<()> {
        self.engine.prepare(None, &by_name(ranges))
    }

    /// As [`Self::prepare`], for runs by [`Self::run_with`] that ask for just these `outputs`.
    pub fn prepare_outputs(
        &self,
        outputs: impl IntoIterator<Item = impl AsRef<str>>,
        ranges: impl IntoIterator<Item = (impl Into<String>, RangeInclusive<usize>)>,
    ) -> Result<()> {
        self.engine.prepare(self.part(&self.positions(outputs)?), &by_name(ranges))
    }

    /// Whether a run on `inputs` for these `outputs` is certain to compile nothing. That is never so
    /// if its shapes or branches depend on data. A cache that has been growing on the device is taken
    /// to stay there.
    pub fn is_prepared<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument<'a>>)>,
        outputs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<bool> {
        let inputs = self.arrange(inputs)?;
        self.engine.is_prepared(&inputs, self.part(&self.positions(outputs)?))
    }

    /// Puts named inputs in the model's order, if they fit.
    fn arrange<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument<'a>>)>,
    ) -> Result<Vec<Argument<'a>>> {
        arrange_values(&self.inputs, &self.overridable, inputs)
    }

    /// The distinct positions of some `outputs`, in order.
    fn positions(&self, outputs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<usize>> {
        let positions: Vec<_> =
            outputs.into_iter().map(|name| self.position(name.as_ref())).try_collect()?;
        Ok(positions.into_iter().sorted().dedup().collect())
    }

    /// The `wanted` positions, unless they are those of all the outputs.
    fn part<'w>(&self, wanted: &'w [usize]) -> Option<&'w [usize]> {
        (wanted.len() < self.outputs.len()).then_some(wanted)
    }

    /// The position of an output among the model's.
    fn position(&self, name: &str) -> Result<usize> {
        self.output_positions.get(name).copied().ok_or_else(|| {
            Error::Tensor(format!(
                "there is no output {name:?}; the model gives {}",
                Port::folded(&self.outputs).join(", ")
            ))
        })
    }

    /// As [`Self::position`], if the output can go where it is bound.
    fn bound_position(&self, output: &BoundOutput<'_>) -> Result<usize> {
        let position = self.position(&output.name)?;
        if let Place::Into(tensor, _) = output.place() {
            tensor.check_writable()?;
            self.check_is_tensor(position)?;
        }
        Ok(position)
    }

    fn check_is_tensor(&self, position: usize) -> Result<()> {
        match &self.outputs[position] {
            port if port.sequence || port.optional => {
                Err(Error::Tensor(format!("output {port} is no tensor; call `run_values`")))
            }
            _ => Ok(()),
        }
    }

    /// Runs for all the outputs, which go to one `place`.
    pub(crate) fn run_all(&self, inputs: &[Argument<'_>], place: Place<'_>) -> Result<Outcome> {
        self.engine.run(inputs, None, Demand::new(&vec![place; self.outputs.len()]))
    }

    fn try_run_all(&self, inputs: &[Argument<'_>], place: Place<'_>) -> Result<Option<Vec<Value>>> {
        let places = vec![place; self.outputs.len()];
        Ok(self.engine.run_if_prepared(inputs, Demand::new(&places))?.map(|outcome| outcome.values))
    }

    /// Runs into `outputs`, which nothing else can see meanwhile.
    pub(crate) fn write_all(&self, inputs: &[Argument<'_>], outputs: &[Tensor]) -> Result<()> {
        if outputs.len() != self.outputs.len() {
            let given = outputs.iter().format(", ");
            return Err(Error::Tensor(format!(
                "the outputs are ({}), not ({given})",
                self.outputs.iter().format(", ")
            )));
        }
        let named = outputs.iter().zip(&self.outputs);
        let places = named.map(|(tensor, port)| Place::Into(tensor, &port.name)).collect_vec();
        self.engine.run(inputs, None, Demand::new(&places)).map(drop)
    }

    pub(crate) fn profile_all(&self, inputs: &[Argument<'_>]) -> Result<Vec<KernelProfile>> {
        let places = vec![Place::Device; self.outputs.len()];
        Ok(self
            .engine
            .run(inputs, None, Demand { is_profiled: true, ..Demand::new(&places) })?
            .profile)
    }

    /// The outputs of a run of all of them, if each is a tensor.
    pub(crate) fn named(&self, outcome: Outcome) -> Result<Outputs> {
        let tensor = |(value, name): (Value, &String)| match value {
            Value::Tensor(tensor) => Ok(tensor),
            _ => Err(Error::Tensor(format!(
                "output {name:?} is {}, not a tensor; call `run_values` in Rust, or `run` in Python",
                Argument::from(&value)
            ))),
        };
        let tensors =
            outcome.values.into_iter().zip(&*self.output_names).map(tensor).try_collect()?;
        Ok(Outputs { names: self.output_names.clone(), tensors })
    }

    /// The device, for [`Tensor::to_device`].
    pub fn device(&self) -> &Device {
        &self.engine.device
    }

    /// The inputs that a run must give, with the dimensions that the options fixed.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, as the model declares them.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// As [`Self::outputs`], with the types and extents that follow from the inputs filled in. A
    /// model whose shapes or branches depend on data has only what it declares.
    pub fn inferred_outputs(&self) -> &[Port] {
        &self.inferred_outputs
    }

    /// The initializers that are declared as inputs too, which a run may give like any input. Each
    /// distinct set of them is compiled when it is first given. Until then they are constants.
    pub fn overridable_initializers(&self) -> &[Port] {
        &self.overridable
    }

    /// What has been compiled so far, and what the latest run used.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }
}

fn by_name(ranges: impl IntoIterator<Item = (impl Into<String>, RangeInclusive<usize>)>) -> Ranges {
    ranges.into_iter().map(|(name, range)| (name.into(), range)).collect()
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut session = f.debug_struct("Session");
        session.field("device", self.device()).field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
