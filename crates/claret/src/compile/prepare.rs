//! Finds every variant that dimensions in some ranges can need.
//!
//! A variant's guards bound sizes that rise or fall steadily with each dimension. So one that serves
//! every corner of a box of dimensions serves all of it, and any other box is halved.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use claret_graph::Array;
use claret_graph::ops::replaced;
use claret_kernel::{DType, Index, Scalar, Var};
use claret_onnx::Symbol;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Compiled, Compiler, Given, ObservedShapes, PROGRAMS, Selection, Step};
use crate::parallel::try_install;
use crate::tensor::value::Argument;
use crate::{Error, Port, Result, TensorView};

/// The values of each dimension, by name.
pub type Ranges = BTreeMap<String, RangeInclusive<usize>>;

/// So many boxes are halved though neither their least nor their greatest corner can run.
const PATIENT_BOXES: usize = 1 << 18;

/// The most boxes in all. A border between variants that runs aslant takes many.
const MAX_BOXES: usize = 1 << 21;

/// The most inputs of one truth value, each of whose settings is prepared.
const MAX_FLAGS: usize = 4;

/// A program that is needed.
pub struct Needed {
    pub compiled: Arc<Compiled>,
    /// Dimensions for each of its variants that is needed, by number.
    pub variants: BTreeMap<usize, Vec<i64>>,
}

/// Each program that dimensions in `ranges` can need.
pub fn variants(compiler: &Compiler, ranges: &Ranges) -> Result<Vec<Needed>> {
    check_ranges(&compiler.inputs, ranges)?;
    // The ranges say what is needed, so there is no call to guess.
    compiler.has_anticipated.store(true, Ordering::Relaxed);
    let mut findings = Findings::default();
    for flags in flag_settings(compiler)? {
        Search::new(compiler, ranges, flags, &mut findings)?.cover(Bounds::of(ranges))?;
    }
    match findings.first_refusal {
        Some(refusal) if findings.needed.is_empty() => Err(refusal),
        _ => Ok(findings.needed.into_values().collect()),
    }
}

fn check_ranges(ports: &[Port], ranges: &Ranges) -> Result<()> {
    let refuse = |reason| Err(Error::Option(reason));
    if let Some(port) = ports.iter().find(|port| port.sequence || port.shape.is_none()) {
        return refuse(format!("ranges cannot give the shape of input {port}; run it instead"));
    }
    let names_in = |port: &Port| (0..port.rank()).filter_map(|it| port.dim_name(it)).collect_vec();
    let names = ports.iter().flat_map(names_in).unique().collect_vec();
    for (given, range) in ranges {
        if !names.contains(given) {
            return refuse(format!("there is no dimension {given:?}, only {names:?}"));
        } else if range.is_empty() {
            return refuse(format!("the range {range:?} of {given:?} is empty"));
        }
    }
    Ok(())
}

/// The values of the inputs that are flags, by position.
type Flags = BTreeMap<usize, Array>;

/// Each way to set the flags, if the program depends on inputs' values. A decoder that was merged
/// with its first step has one, which says whether there is a cache.
fn flag_settings(compiler: &Compiler) -> Result<Vec<Flags>> {
    let settings_of = |(position, port): (usize, &Port)| {
        let shape = port.flag_shape()?;
        let value =
            |is_set| Array::from_scalars(DType::Bool, shape.clone(), [Scalar::from(is_set)]);
        Some([(position, value(false)), (position, value(true))])
    };
    if compiler.compile_ahead()?.is_some() {
        return Ok(vec![Flags::new()]);
    }
    let flags = compiler.inputs.iter().enumerate().filter_map(settings_of).take(MAX_FLAGS);
    Ok(flags.multi_cartesian_product().map(Flags::from_iter).collect())
}

/// A box: the points from `low` to `high` along each axis, both included.
struct Bounds {
    low: Vec<i64>,
    high: Vec<i64>,
}

impl Bounds {
    fn of(ranges: &Ranges) -> Self {
        let limited = |&value: &usize| value.min(Var::MAX_DIM as usize) as i64;
        Self {
            low: ranges.values().map(|range| limited(range.start())).collect(),
            high: ranges.values().map(|range| limited(range.end())).collect(),
        }
    }

    fn corners(&self) -> impl Iterator<Item = Vec<i64>> {
        let ends = |(&low, &high): (&i64, &i64)| [low, high].into_iter().dedup().collect_vec();
        self.low.iter().zip(&self.high).map(ends).multi_cartesian_product()
    }

    /// Its halves along the axis that spans the greatest ratio, unless it is one point.
    fn halves(self) -> Option<[Self; 2]> {
        let Self { low, high } = self;
        let ratio = |&axis: &usize| (high[axis] - low[axis]) * (1 << 20) / (low[axis] + 1);
        let axis = (0..low.len()).filter(|&axis| low[axis] < high[axis]).max_by_key(ratio)?;
        // Classes end at powers of two, so the cut is at the roundest number.
        let cut = match low[axis] {
            0 => 0,
            least => {
                let shift = ((least - 1) ^ (high[axis] - 1)).ilog2();
                (high[axis] - 1) >> shift << shift
            }
        };
        let lower = Self { low: low.clone(), high: replaced(&high, axis, cut) };
        let upper = Self { low: replaced(&low, axis, cut + 1), high };
        Some([lower, upper])
    }
}

/// The variant that serves a point.
#[derive(Clone, Copy, PartialEq)]
struct Found {
    program: usize,
    variant: usize,
}

/// Some of a program's assumptions, which a point breaks.
struct Breach {
    program: usize,
    assumptions: BTreeSet<Index>,
}

#[derive(Default)]
struct Findings {
    /// By the program's id.
    needed: BTreeMap<usize, Needed>,
    /// Why the first point that cannot run cannot.
    first_refusal: Option<Error>,
}

struct Search<'a> {
    compiler: &'a Compiler,
    flags: Flags,
    /// The extent of each axis of each input. `Var::dim(i)` is the value in range number `i`.
    shapes: Vec<Vec<Index>>,
    visited: FxHashMap<Vec<i64>, Option<Found>>,
    /// The breaches at which the model has been refused. It takes an import to learn that, so any
    /// other point with such a breach is taken to be refused too.
    fatal: Vec<Breach>,
    findings: &'a mut Findings,
}

impl<'a> Search<'a> {
    fn new(
        compiler: &'a Compiler,
        ranges: &Ranges,
        flags: Flags,
        findings: &'a mut Findings,
    ) -> Result<Self> {
        let ports = &compiler.inputs;
        let variables = (0..).map(|id| Index::from(Var::dim(id)));
        let mut values: FxHashMap<String, Index> = ranges.keys().cloned().zip(variables).collect();
        if let Some(general) = compiler.general_program(flags.clone())? {
            derive(&general, ports, &mut values);
        }
        let extent = |port: &Port, axis: usize| match port.dim_name(axis) {
            None => Ok(port.extents().and_then(|all| all[axis]).unwrap_or(0).into()),
            Some(name) => value_of(&name, &values).ok_or_else(|| {
                let input = &port.name;
                Error::Option(format!("the dimension {name:?} of input {input:?} needs a range"))
            }),
        };
        let shape = |port: &Port| (0..port.rank()).map(|axis| extent(port, axis)).try_collect();
        let shapes = ports.iter().map(shape).try_collect()?;
        Ok(Self { compiler, flags, shapes, visited: FxHashMap::default(), fatal: vec![], findings })
    }

    fn cover(mut self, whole: Bounds) -> Result<()> {
        let mut pending = VecDeque::from([whole]);
        let mut barren_boxes = 0;
        for _ in 0..MAX_BOXES {
            let Some(bounds) = pending.pop_front() else { return Ok(()) };
            let least = self.visit(&bounds.low)?;
            let greatest = self.visit(&bounds.high)?;
            if least.is_none() && greatest.is_none() {
                // These wait, so that the ones which are given up are the smallest.
                barren_boxes += 1;
                if barren_boxes <= PATIENT_BOXES {
                    pending.extend(bounds.halves().into_iter().flatten());
                }
            } else if least != greatest || !self.serves_corners(least, &bounds)? {
                // A module finds the variants that it has just used the soonest.
                for half in bounds.halves().into_iter().flatten() {
                    pending.push_front(half);
                }
            }
        }
        let fault = "the ranges have too many combinations; give narrower ones, and none for a \
                     dimension that follows from the others";
        Err(Error::Option(fault.into()))
    }

    /// Whether no corner needs a variant other than `found`.
    fn serves_corners(&mut self, found: Option<Found>, bounds: &Bounds) -> Result<bool> {
        for corner in bounds.corners() {
            if self.visit(&corner)?.is_some_and(|own| Some(own) != found) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The variant for `point`, unless the model cannot run there.
    fn visit(&mut self, point: &[i64]) -> Result<Option<Found>> {
        if let Some(&known) = self.visited.get(point) {
            return Ok(known);
        }
        let is_refusal = |error: &Error| {
            matches!(error, Error::Model(_) | Error::Input { .. }) || error.is_out_of_memory()
        };
        let found = match self.find(point) {
            Err(error) if is_refusal(&error) => {
                self.findings.first_refusal.get_or_insert(error);
                None
            }
            found => found?,
        };
        if self.findings.needed.len() > PROGRAMS.get() {
            let fault =
                "the model is compiled for each value of some dimension; give narrower ranges";
            return Err(Error::Option(fault.into()));
        }
        self.visited.insert(point.into(), found);
        Ok(found)
    }

    fn find(&mut self, point: &[i64]) -> Result<Option<Found>> {
        let Some(selection) = self.select(point)? else { return Ok(None) };
        // Its variants have the same borders.
        if let Some(growing) = self.compiler.growing(&selection)? {
            self.need(growing)?;
        }
        self.need(selection).map(Some)
    }

    fn need(&mut self, Selection { compiled, dims }: Selection) -> Result<Found> {
        let variant = match compiled.program.module().variant(&dims) {
            Some(known) => known,
            None => try_install(|| compiled.program.variant(&dims))?,
        };
        let found = Found { program: compiled.id, variant: variant.number };
        let needed = self.findings.needed.entry(found.program);
        let needed = needed.or_insert_with(|| Needed { compiled, variants: BTreeMap::new() });
        needed.variants.entry(found.variant).or_insert(dims);
        Ok(found)
    }

    /// The program for `point`, unless the model is known not to run there.
    fn select(&mut self, point: &[i64]) -> Result<Option<Selection>> {
        let extent = |extent: &Index| extent.at(point).max(0) as usize;
        let shapes = self.shapes.iter().map(|it| it.iter().map(extent).collect_vec()).collect_vec();
        let argument = |(position, port): (usize, &Port)| {
            let shape = &shapes[position];
            Ok(Argument::Tensor(match self.flags.get(&position) {
                Some(flag) if flag.get(0).is_true() => TensorView::new(shape, &[true])?,
                Some(_) => TensorView::new(shape, &[false])?,
                None => TensorView::without_values(port.dtype.unwrap_or(DType::F32), shape),
            }))
        };
        let arguments: Vec<_> =
            self.compiler.inputs.iter().enumerate().map(argument).collect::<Result<_>>()?;

        let mut latest_breach = None;
        let may_succeed = |step: Step<'_>| {
            let Step::FixSizes { program, broken } = step else { return true };
            let own = Breach { program, assumptions: broken.into_iter().collect() };
            let is_fatal = self.fatal.iter().any(|fatal| {
                fatal.program == own.program && fatal.assumptions.is_subset(&own.assumptions)
            });
            latest_breach = Some(own);
            !is_fatal
        };
        let given = Given { arguments: &arguments, dims: &[] };
        let observed = &mut ObservedShapes::default();
        let selected = self.compiler.select_if(None, given, observed, may_succeed);
        if selected.is_err() {
            self.fatal.extend(latest_breach);
        }
        Ok(selected?.map(|(selection, _)| selection))
    }
}

/// The value of the dimension `name`. Exporters name one that is a sum of others as `a + b`.
fn value_of(name: &str, values: &FxHashMap<String, Index>) -> Option<Index> {
    let sum =
        || name.split('+').try_fold(Index::from(0), |sum, it| Some(sum + values.get(it.trim())?));
    values.get(name).cloned().or_else(sum)
}

/// Adds to `values` each dimension that `general` assumes to equal a formula of those that have one.
fn derive(general: &Compiled, ports: &[Port], values: &mut FxHashMap<String, Index>) {
    let name_of = |var: &Var| match &general.symbols[var.id()] {
        Symbol::Axes(axes) => axes.first().and_then(|&(input, axis)| ports[input].dim_name(axis)),
        _ => None,
    };
    let in_terms_of = |index: &Index, values: &FxHashMap<String, Index>| {
        let value = |var: &Var| values.get(&name_of(var)?).cloned();
        index.vars().iter().all(|var| value(var).is_some()).then(|| index.substitute(&value))
    };
    let assumptions = general.program.graph().assumptions().collect_vec();
    for zero in assumptions.iter().filter(|&&it| assumptions.contains(&&-it)) {
        for var in zero.vars() {
            let solution = Index::from(&var) - *zero;
            if let Some(name) = name_of(&var).filter(|name| !values.contains_key(name))
                && let Some(value) = in_terms_of(&solution, values)
            {
                values.insert(name, value);
            }
        }
    }
}
