//! Specialises a stage to the arguments of a run, as little as will do.
//!
//! Import says what it [needs](Need) to know, and a program's assumptions are the guards of its
//! specialisation. Each answer here is added to the [`Specialization`], for the next import.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use claret_graph::Array;
use claret_kernel::{DType, Index, Var};
use claret_onnx::{Form, Need, Size, Specialization, Symbol};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::compile::Compiled;
use crate::tensor::value::Argument;
use crate::{Result, TensorView};

/// What a stage has learnt about the arguments that nothing declares: the results of control flow,
/// and sequences. It lasts for one run, or a result's bits would depend on the runs before.
#[derive(Default)]
pub struct ObservedShapes {
    /// By argument and rank, the extents that were constants where they were made, and have not
    /// varied. Code is made for those, and the others are symbolic.
    extents: FxHashMap<(usize, usize), Vec<Option<usize>>>,
    /// The sequences whose items are used.
    opened: BTreeSet<usize>,
}

impl ObservedShapes {
    /// Takes note of a `tensor` that is an `argument`, or an item of it.
    fn observe(&mut self, argument: usize, tensor: TensorView<'_>) {
        let extents = tensor.constant_extents();
        let key = (argument, tensor.shape.len());
        let steady = self.extents.entry(key).or_insert_with(|| extents.clone().collect());
        for (steady, extent) in steady.iter_mut().zip(extents) {
            if *steady != extent {
                *steady = None;
            }
        }
    }

    /// The extents that all the tensors of `argument` with the rank of `tensor` have had.
    fn steady_extents(&self, argument: usize, tensor: TensorView<'_>) -> Vec<Option<usize>> {
        self.extents[&(argument, tensor.shape.len())].clone()
    }
}

/// What one run of a stage is given.
#[derive(Clone, Copy)]
pub struct Given<'a, 'r> {
    pub arguments: &'r [Argument<'a>],
    /// The values of the dimensions that it inherits.
    pub dims: &'r [i64],
}

/// Whether a program is right for the arguments.
pub enum Fit {
    /// It is, at these dimensions.
    Right(Vec<i64>),
    /// Another is, which serves a class of sizes.
    OtherClass(Vec<Need>),
    /// It is not, as these assumptions are `broken`. Only a program for these very sizes can be.
    OwnSizes { needs: Vec<Need>, broken: Vec<Index> },
}

/// The values of some symbolic dimensions.
enum Dims {
    Known(Vec<i64>),
    /// Some have no value that a symbol can stand for, so they must be fixed.
    Unfit(Vec<Need>),
}

/// One run of a stage, and how far the stage has been specialised to it.
pub struct Specializer<'a, 'r> {
    pub specialization: Specialization,
    /// The inputs of the stage's graph.
    pub inputs: Vec<TensorView<'a>>,
    given: Given<'a, 'r>,
    /// The inputs that have been read from the device.
    fetched: FxHashMap<usize, Array>,
}

impl<'a, 'r> Specializer<'a, 'r> {
    /// Adds to `specialization` the form of each argument that `is_undeclared`.
    pub fn new(
        mut specialization: Specialization,
        given: Given<'a, 'r>,
        is_undeclared: impl Fn(usize) -> bool,
        observed: &mut ObservedShapes,
    ) -> Self {
        let view = |argument: &Argument<'a>| match *argument {
            Argument::Tensor(view) => view,
            _ => TensorView::from_bytes(DType::U8, &[0], &[]).expect("nothing fills no bytes"),
        };
        let mut inputs = given.arguments.iter().map(view).collect_vec();
        // The argument that each input of no declared shape is, or is an item of.
        let mut owners = BTreeMap::new();
        for position in (0..given.arguments.len()).filter(|&it| is_undeclared(it)) {
            let form = match given.arguments[position] {
                Argument::Absent => Form::Absent,
                Argument::Tensor(view) => {
                    owners.insert(position, position);
                    Form::Tensor(view.dtype)
                }
                Argument::Sequence(items) if observed.opened.contains(&position) => {
                    for item in items {
                        owners.insert(inputs.len(), position);
                        inputs.push(item.into());
                    }
                    Form::Sequence(items.iter().map(|item| item.dtype()).collect())
                }
                Argument::Sequence(_) => Form::Closed,
            };
            specialization.forms.insert(position, form);
        }
        for (&input, &owner) in &owners {
            observed.observe(owner, inputs[input]);
        }
        for (&input, &owner) in &owners {
            specialization.shapes.insert(input, observed.steady_extents(owner, inputs[input]));
        }
        Self { specialization, inputs, given, fetched: FxHashMap::default() }
    }

    fn value(&mut self, input: usize) -> Result<&Array> {
        Ok(match self.fetched.entry(input) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(self.inputs[input].to_array()?),
        })
    }

    /// The value of `symbol`, unless it stands for axes that differ.
    fn dim(&mut self, symbol: &Symbol) -> Result<Option<i64>> {
        Ok(match *symbol {
            Symbol::Axes(ref axes) => {
                let mut extents = axes.iter().map(|&(input, axis)| self.inputs[input].shape[axis]);
                extents.all_equal_value().ok().map(|extent| extent as i64)
            }
            Symbol::Element(input, position) => {
                self.value(input)?.get(position).to_i64().checked_abs()
            }
            Symbol::Inherited(id) => Some(self.given.dims[id]),
        })
    }

    fn dims(&mut self, symbols: &[Symbol]) -> Result<Dims> {
        let mut dims = Vec::with_capacity(symbols.len());
        let mut needs = Vec::new();
        for symbol in symbols {
            match self.dim(symbol)? {
                Some(dim @ 1..=Var::MAX_DIM) => dims.push(dim),
                _ => needs.push(Need::Symbol(symbol.clone())),
            }
        }
        Ok(if needs.is_empty() { Dims::Known(dims) } else { Dims::Unfit(needs) })
    }

    pub fn fit(&mut self, compiled: &Compiled) -> Result<Fit> {
        let symbols = &compiled.symbols;
        let dims = match self.dims(symbols)? {
            Dims::Known(dims) => dims,
            Dims::Unfit(needs) => return Ok(Fit::OtherClass(needs)),
        };
        let graph = compiled.program.graph();
        let is_broken = |condition: &&Index| condition.at(&dims) < 0;
        let broken = graph.assumptions().filter(is_broken).cloned().collect_vec();
        if broken.is_empty() && self.has_shapes_of(compiled, &dims) {
            return Ok(Fit::Right(dims));
        }

        // A scalar may have been fed with axes.
        let mut inputs = graph.inputs().iter().zip(&self.inputs);
        if let Some(input) =
            inputs.position(|(&it, view)| graph[it].shape.len() != view.shape.len())
        {
            return Ok(Fit::OtherClass(vec![Need::Shape(input)]));
        }

        // Whatever else is broken may only follow from a wrong guess.
        let wrong_guesses = graph.guesses().filter(is_broken).cloned().collect_vec();
        if !wrong_guesses.is_empty() {
            return Ok(Fit::OtherClass(vec![Need::Cases(symbols.clone(), wrong_guesses)]));
        }

        // Most other failures are a dimension of 1 that broadcasts, and the rest can stay symbolic.
        let fix = |ids: Vec<usize>| ids.into_iter().map(|id| Need::Symbol(symbols[id].clone()));
        let involved = broken.iter().flat_map(Index::vars).map(|var| var.id()).collect_vec();
        let ones = involved.iter().copied().filter(|&id| dims[id] == 1).collect_vec();
        if !ones.is_empty() {
            return Ok(Fit::OtherClass(fix(ones).collect()));
        }
        let ids = if involved.is_empty() { (0..dims.len()).collect() } else { involved };
        Ok(Fit::OwnSizes { needs: fix(ids).collect(), broken })
    }

    fn has_shapes_of(&self, compiled: &Compiled, dims: &[i64]) -> bool {
        let expected = compiled.inputs.at(dims);
        expected.iter().zip(&self.inputs).all(|((_, shape), input)| shape.iter().eq(input.shape))
    }

    /// Fixes each empty axis of the inputs, and says whether any was not fixed yet.
    pub fn fix_empty_axes(&mut self, observed: &mut ObservedShapes) -> Result<bool> {
        let is_tensor = |input: usize| {
            self.given.arguments.get(input).is_none_or(|it| matches!(it, Argument::Tensor(_)))
        };
        let mut axes = Vec::new();
        for (input, view) in self.inputs.iter().enumerate().filter(|(at, _)| is_tensor(*at)) {
            axes.extend(view.shape.iter().positions(|&it| it == 0).map(|axis| (input, axis)));
        }
        self.meet(&[Need::Symbol(Symbol::Axes(axes))], observed)
    }

    /// Specialises as `needs` ask, and says whether that added anything.
    pub fn meet(&mut self, needs: &[Need], observed: &mut ObservedShapes) -> Result<bool> {
        let before = self.specialization.clone();
        for need in needs {
            self.answer(need, observed)?;
        }
        self.specialization.forget_stale_answers(&before);
        Ok(self.specialization != before)
    }

    fn answer(&mut self, need: &Need, observed: &mut ObservedShapes) -> Result<()> {
        match *need {
            Need::Shape(input) => {
                let shape = self.inputs[input].shape.iter().copied().map(Some);
                self.specialization.shapes.insert(input, shape.collect());
            }
            Need::Value(input) => {
                let value = self.value(input)?.clone();
                self.specialization.values.insert(input, value);
            }
            Need::Sizes(input) => {
                let sizes = self.value(input)?.iter().map(|it| it.to_i64().into()).collect();
                self.specialization.sizes.insert(input, sizes);
            }
            Need::Symbol(ref symbol) => self.fix(symbol)?,
            Need::Items(argument) => self.open(argument, observed),
            Need::Cases(ref symbols, ref conditions) => {
                if let Some(dims) = self.dims_or_fix(symbols, observed)? {
                    let case = |condition: &Index| (condition.clone(), condition.at(&dims) >= 0);
                    self.specialization.cases.extend(conditions.iter().map(case));
                }
            }
            Need::Decision(ref symbols, ref formula) => {
                if let Some(dims) = self.dims_or_fix(symbols, observed)? {
                    let value = formula.substitute(&|var| Some(dims[var.id()].into()));
                    let decision = value.as_constant().map(|it| it.is_true());
                    self.specialization.decisions.extend(decision);
                }
            }
        }
        Ok(())
    }

    /// The values of `symbols`. If some must be fixed, that is done in their place.
    fn dims_or_fix(
        &mut self,
        symbols: &[Symbol],
        observed: &mut ObservedShapes,
    ) -> Result<Option<Vec<i64>>> {
        match self.dims(symbols)? {
            Dims::Known(dims) => Ok(Some(dims)),
            Dims::Unfit(needs) => self.meet(&needs, observed).map(|_| None),
        }
    }

    /// Makes the items of a sequence inputs. That renumbers the inputs, so all that was known of
    /// them is asked for again.
    fn open(&mut self, argument: usize, observed: &mut ObservedShapes) {
        observed.opened.insert(argument);
        let Specialization { forms, mut shapes, .. } = std::mem::take(&mut self.specialization);
        shapes.retain(|&input, _| input < self.given.arguments.len());
        let kept = Specialization { shapes, ..Specialization::default() };
        *self = Self::new(kept, self.given, |position| forms.contains_key(&position), observed);
    }

    /// Makes `symbol` a constant.
    fn fix(&mut self, symbol: &Symbol) -> Result<()> {
        match *symbol {
            Symbol::Axes(ref axes) => {
                for &(input, axis) in axes {
                    let shape = self.inputs[input].shape;
                    let fixed = self.specialization.shapes.entry(input);
                    fixed.or_insert_with(|| vec![None; shape.len()])[axis] = Some(shape[axis]);
                }
            }
            Symbol::Element(input, position) => {
                let value = self.value(input)?.get(position).to_i64();
                if let Some(sizes) = self.specialization.sizes.get_mut(&input) {
                    sizes[position] = Size::Fixed(value);
                }
            }
            Symbol::Inherited(id) => {
                self.specialization.dims.insert(id, self.given.dims[id]);
            }
        }
        Ok(())
    }
}
