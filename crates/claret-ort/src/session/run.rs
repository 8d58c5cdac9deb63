//! One run, with as few copies as the places of its values allow.
//!
//! The built-in CPU device reads and writes a program's memory in place if that is aligned. A tensor
//! that is both an input and an output is given to claret as one, so a cache is only added to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;

use claret::{Argument, Bindings, Cancellation, Destination, Tensor};
use itertools::{Itertools, izip};

use super::Session;
use crate::status::Result;
use crate::value::dense::{Dense, Elements};
use crate::value::{Content, Value};

pub struct Input<'a> {
    pub name: &'a str,
    pub value: &'a Value,
}

pub struct Output<'a> {
    pub name: &'a str,
    pub place: Place<&'a Value>,
}

/// Where the program wants an output.
pub enum Place<V> {
    Host,
    /// On the device, until the program asks for its elements.
    Device,
    Into(V),
}

impl<V> Place<V> {
    pub fn map<'a, W>(&'a self, convert: impl FnOnce(&'a V) -> W) -> Place<W> {
        match self {
            Self::Host => Place::Host,
            Self::Device => Place::Device,
            Self::Into(value) => Place::Into(convert(value)),
        }
    }
}

/// An input as claret takes it.
enum Fed<'a> {
    Absent,
    Tensor(Elements<'a>),
    Sequence(Vec<Tensor>),
    /// It is fed with the output that overwrites it.
    Overwritten,
}

/// A tensor that kernels write an output straight into.
struct Target {
    tensor: Tensor,
    /// The position of the input that it is too.
    input: Option<usize>,
}

impl Input<'_> {
    fn fed(&self) -> Result<Fed<'_>> {
        Ok(match &**self.value {
            Content::Absent => Fed::Absent,
            // SAFETY: it is dropped with the run, in which no target overlaps it.
            Content::Dense(dense) => Fed::Tensor(unsafe { dense.elements() }?),
            Content::Sequence(sequence) => {
                let items = sequence.items();
                Fed::Sequence(items.iter().map(|item| item.dense()?.to_tensor()).try_collect()?)
            }
            other => return Err(other.is_not("a tensor of numbers, or a sequence of those")),
        })
    }
}

impl Output<'_> {
    /// The tensor of numbers that the program gave for it, if any.
    fn given(&self) -> Option<&Dense> {
        let Place::Into(value) = self.place else { return None };
        value.dense().ok()
    }

    /// Writes `result` into the program's own value, or else gives it back.
    fn deliver(&self, result: Value) -> Result<Option<Value>> {
        let Place::Into(given) = self.place else { return Ok(Some(result)) };
        // One that kernels have written in place is absent.
        if !matches!(*result, Content::Absent) {
            let written = given.overwrite(&result);
            written.map_err(|status| status.within(format!("output {:?}", self.name)))?;
        }
        Ok(None)
    }
}

/// A tensor, and the host memory that it has.
struct Span<'a> {
    dense: &'a Dense,
    addresses: Range<usize>,
}

impl<'a> Span<'a> {
    fn of(dense: &'a Dense) -> Self {
        Self { dense, addresses: dense.addresses() }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let start = self.addresses.start.max(other.addresses.start);
        ptr::eq(self.dense, other.dense) || start < self.addresses.end.min(other.addresses.end)
    }

    /// Whether an overlapping tensor has the very same elements.
    fn coincides_with(&self, other: &Self) -> bool {
        self.addresses == other.addresses && self.dense.is_like(other.dense)
    }
}

/// The positions of those of `spans` that overlap `span`.
fn overlapping(spans: &[Option<Span<'_>>], span: &Span<'_>) -> Vec<usize> {
    spans.iter().positions(|other| other.as_ref().is_some_and(|it| it.overlaps(span))).collect()
}

impl Session {
    /// Sets each of the `targets` whose output kernels can write into a tensor that the program gave.
    /// Those that were set before a failure stay, so that they can be put back.
    fn find_targets(
        &self,
        targets: &mut [Option<Target>],
        inputs: &[Input<'_>],
        outputs: &[Output<'_>],
    ) -> Result {
        if outputs.iter().all(|output| output.given().is_none()) {
            return Ok(());
        }
        let written = outputs.iter().map(|output| output.given().map(Span::of)).collect_vec();
        let read = inputs.iter().map(|input| input.value.dense().ok().map(Span::of)).collect_vec();
        for (target, output, span) in izip!(targets, outputs, &written) {
            if let Some(span) = span
                && overlapping(&written, span).len() == 1
                && !self.labels.contains_key(output.name)
            {
                *target = self.target(span, &read)?;
            }
        }
        Ok(())
    }

    /// The target for an output that overlaps no other.
    fn target(&self, output: &Span<'_>, inputs: &[Option<Span<'_>>]) -> Result<Option<Target>> {
        let input = match overlapping(inputs, output)[..] {
            [] => None,
            [at] if inputs[at].as_ref().is_some_and(|it| it.coincides_with(output)) => Some(at),
            _ => return Ok(None),
        };
        let dense = output.dense;
        let is_own_input =
            input.and_then(|at| inputs[at].as_ref()).is_some_and(|it| ptr::eq(it.dense, dense));
        let tensor = if self.is_on_host {
            // SAFETY: it is dropped with the run, whose other tensors do not overlap it.
            unsafe { dense.borrow() }?
        } else if is_own_input && self.has_fixed_caches && !dense.is_owned_by_program() {
            Some(dense.take_to(self.claret.device())?)
        } else {
            None
        };
        Ok(tensor.map(|tensor| Target { tensor, input }))
    }

    /// Gives each of the `outputs`, but for those that go into the program's own values.
    pub(super) fn run(
        &self,
        cancellation: Option<&Cancellation>,
        inputs: &[Input<'_>],
        outputs: &[Output<'_>],
    ) -> Result<Vec<Option<Value>>> {
        if outputs.len() > 1 && !outputs.iter().map(|output| output.name).all_unique() {
            return self.run_with_repeats(cancellation, inputs, outputs);
        }
        let mut targets = outputs.iter().map(|_| None).collect_vec();
        let found = self.find_targets(&mut targets, inputs, outputs);
        let results = found.and_then(|()| self.run_to(&mut targets, cancellation, inputs, outputs));
        // A cache goes back to its value even if the run has failed.
        for (output, target) in outputs.iter().zip(targets) {
            if !self.is_on_host
                && let Some(target) = target
                && let Some(given) = output.given()
            {
                given.keep_on_device(target.tensor);
            }
        }
        results
    }

    /// As [`Self::run`], where an output is named more than once. It is computed once.
    fn run_with_repeats(
        &self,
        cancellation: Option<&Cancellation>,
        inputs: &[Input<'_>],
        outputs: &[Output<'_>],
    ) -> Result<Vec<Option<Value>>> {
        let names = outputs.iter().map(|output| output.name).unique().collect_vec();
        let distinct = names.iter().map(|&name| Output { name, place: Place::Host }).collect_vec();
        let values = self.run(cancellation, inputs, &distinct)?.into_iter().flatten();
        let by_name: BTreeMap<_, _> = names.into_iter().zip(values).collect();
        outputs.iter().map(|output| output.deliver(by_name[output.name].clone())).collect()
    }

    fn run_to(
        &self,
        targets: &mut [Option<Target>],
        cancellation: Option<&Cancellation>,
        inputs: &[Input<'_>],
        outputs: &[Output<'_>],
    ) -> Result<Vec<Option<Value>>> {
        let mut fed = Vec::with_capacity(inputs.len());
        for (at, input) in inputs.iter().enumerate() {
            fed.push(match targets.iter().flatten().any(|target| target.input == Some(at)) {
                true => Fed::Overwritten,
                false => input.fed().map_err(|it| it.within(format!("input {:?}", input.name)))?,
            });
        }

        let mut bindings = Bindings::new();
        for (input, fed) in inputs.iter().zip(&fed) {
            let argument = match fed {
                Fed::Absent => Argument::Absent,
                Fed::Tensor(Elements::Tensor(tensor)) => Argument::Tensor(tensor.into()),
                Fed::Tensor(Elements::View(view)) => Argument::Tensor(*view),
                Fed::Sequence(items) => Argument::Sequence(items),
                Fed::Overwritten => continue,
            };
            bindings = bindings.value(input.name, argument);
        }
        for (Output { name, place }, target) in outputs.iter().zip(targets) {
            bindings = match (target, place) {
                (Some(Target { tensor, input: Some(at) }), _) => {
                    bindings.in_place(inputs[*at].name, *name, tensor)
                }
                (Some(Target { tensor, .. }), _) => {
                    bindings.output(*name, Destination::Into(tensor))
                }
                (None, Place::Device) if !self.is_on_host => {
                    bindings.output(*name, Destination::Device)
                }
                (None, _) => bindings.output(*name, Destination::Host),
            };
        }
        if let Some(cancellation) = cancellation {
            bindings = bindings.cancellation(cancellation);
        }
        if let Some(trace) = self.profiler.as_ref().and_then(|profiler| profiler.trace().clone()) {
            bindings = bindings.trace(&trace);
        }
        let results = self.claret.run_with(bindings)?;

        // An output may be an input that was passed through. It becomes a copy here, while that is
        // still borrowed and before anything is written over it.
        let values: Vec<_> = results.into_iter().map(Value::try_from).try_collect()?;
        let deliver = |(output, value): (&Output<'_>, Value)| match self.labels.get(output.name) {
            Some(labels) => output.deliver(value.labelled(labels)?),
            None => output.deliver(value),
        };
        outputs.iter().zip(values).map(deliver).collect()
    }
}
