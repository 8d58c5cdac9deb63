//! Chooses sizes for a model's open dimensions, for a caller who has no inputs at hand.
//!
//! Typical sizes are repaired by coordinate descent until they meet what import assumed of them. An
//! import at those very sizes then tells whether the model accepts them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use claret_graph::Array;
use claret_kernel::{DType, Index, Scalar, Var};
use claret_onnx::{Imported, Specialization, Symbol};
use itertools::Itertools;

use super::formula;
use crate::parallel::install;
use crate::{Dim, Model, Port, Result};

/// The size of an image's sides. Networks that halve them up to eight times accept it.
const IMAGE_SIDE: i64 = 256;
/// Tried in turn for all axes but the first, if the model refuses the typical sizes.
const LARGER_SIZES: [i64; 4] = [16, 224, 512, 4096];
/// The largest size that a repair gives a dimension.
const LARGEST_REPAIRED: i64 = 1 << 13;
/// The most formulas that are heeded, dimensions that are repaired and conditions that are heeded.
/// These bound the work.
const MOST_FORMULAS: usize = 16;
const MOST_REPAIRED: usize = 8;
const MOST_CONDITIONS: usize = 128;

/// A size for each dimension, by name.
pub type Sizes = BTreeMap<String, usize>;

impl Model {
    /// Sizes that the model accepts for each [dimension](Port::dim_name) of its inputs that is not
    /// `known`. Where it allows, an image's sides are 256 and other dimensions are 1. One whose name
    /// is a formula of others has that value, and `total_x` is `past_x + x`.
    ///
    /// If the model refuses all that are tried, these are the first of them, and a run says why.
    ///
    /// ```
    /// let model = claret::Model::open("examples/digits/digits.onnx")?;
    /// assert_eq!(model.choose_sizes(&Default::default())?["batch"], 1);
    /// # Ok::<(), claret::Error>(())
    /// ```
    pub fn choose_sizes(&self, known: &Sizes) -> Result<Sizes> {
        let dims = Dims::of(self.inputs(), known);
        if dims.all.iter().all(|dim| dim.known.is_some()) {
            return Ok(Sizes::new());
        }
        let values = install(|| Search::new(self, &dims).run())?;
        let chosen = dims.chosen(&values);
        check_made_up(self.inputs(), &chosen)?;
        Ok(chosen)
    }

    /// Whether inputs of these `sizes` suit the model, as far as can be told without their values.
    /// A dimension that has none is taken to be of its typical size.
    pub fn accepts_sizes(&self, sizes: &Sizes) -> Result<bool> {
        let dims = Dims::of(self.inputs(), sizes);
        let search = Search { model: self, dims: &dims, conditions: Vec::new() };
        install(|| search.accepts(&dims.start(None)))
    }
}

/// Checks that the inputs which have `chosen` dimensions are not too large to make up.
fn check_made_up(ports: &[Port], chosen: &Sizes) -> Result<()> {
    let sized = |port: &Port| {
        let mut sized = port.clone();
        for (axis, dim) in sized.shape.iter_mut().flatten().enumerate() {
            if let Some(&size) = port.dim_name(axis).and_then(|name| chosen.get(&name)) {
                *dim = Dim::Fixed(size);
            }
        }
        (sized != *port).then_some(sized)
    };
    Port::check_made_up(&ports.iter().filter_map(sized).collect_vec())
}

struct OpenDim {
    name: String,
    known: Option<i64>,
    role: Role,
}

/// What a dimension seems to be, by where it first appears.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Batch,
    ImageSide,
    Other,
}

impl Role {
    fn of(port: &Port, axis: usize) -> Self {
        let is_open = |axis| port.dim_name(axis).is_some();
        // A decoder's cache can have an image's shape.
        let has_pixels = port.dtype.is_some_and(|dtype| dtype.is_float() || dtype == DType::U8)
            && !port.name.starts_with("past");
        let is_colour = |axis: usize| {
            matches!(port.shape.as_ref().map(|it| &it[axis]), Some(Dim::Fixed(1 | 3)))
        };
        let first_side = match port.rank() {
            4 if is_open(2) && is_open(3) => Some(2),
            4 if is_colour(3) => Some(1),
            3 if is_colour(0) => Some(1),
            // With one channel last, it is more often a batch of signals.
            3 if port.extents().is_some_and(|extents| extents[2] == Some(3)) => Some(0),
            _ => None,
        };
        let sides = first_side.map(|first| [first, first + 1]);
        let is_side = sides.is_some_and(|it| it.contains(&axis) && it.into_iter().all(is_open));
        match axis {
            _ if has_pixels && is_side => Self::ImageSide,
            0 if port.rank() > 1 => Self::Batch,
            _ => Self::Other,
        }
    }
}

/// The open dimensions of a model. Values are listed in the same order.
struct Dims {
    all: Vec<OpenDim>,
    positions: BTreeMap<String, usize>,
    /// By position.
    formulas: BTreeMap<usize, String>,
}

impl Dims {
    fn of(ports: &[Port], known: &Sizes) -> Self {
        let axes = ports.iter().flat_map(|port| (0..port.rank()).map(move |axis| (port, axis)));
        let dim = |(port, axis): (&Port, usize)| {
            let name = port.dim_name(axis)?;
            let known = known.get(&name).map(|&size| size.min(Var::MAX_DIM as usize) as i64);
            Some(OpenDim { name, known, role: Role::of(port, axis) })
        };
        let all = axes.filter_map(dim).unique_by(|dim| dim.name.clone()).collect_vec();
        let positions: BTreeMap<_, _> = all.iter().map(|dim| dim.name.clone()).zip(0..).collect();
        let formula_of = |(at, OpenDim { name, .. }): (usize, &OpenDim)| {
            let text = match name.strip_prefix("total_") {
                Some(length) => format!("past_{length} + {length}"),
                None => name.clone(),
            };
            let other = |word: &str| (word != name && positions.contains_key(word)).then_some(1.0);
            formula::evaluate(&text, &other).map(|_| (at, text))
        };
        let formulas = all.iter().enumerate().filter_map(formula_of).take(MOST_FORMULAS).collect();
        Self { all, positions, formulas }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The typical sizes, or else `larger` for all but batches.
    fn start(&self, larger: Option<i64>) -> Vec<i64> {
        let size = |dim: &OpenDim| match dim.role {
            Role::Batch => 1,
            Role::ImageSide => larger.unwrap_or(IMAGE_SIDE),
            Role::Other => larger.unwrap_or(1),
        };
        self.all.iter().map(|dim| dim.known.unwrap_or(size(dim))).collect()
    }

    /// Gives each formula that is not known its value. Counts those that are not met.
    fn apply_formulas(&self, values: &mut [i64]) -> usize {
        let mut unmet = 0;
        for (&at, text) in &self.formulas {
            let value_of = |name: &str| Some(values[self.position(name)?] as f64);
            let value = formula::evaluate(text, &value_of).map_or(0, |value| value as i64);
            values[at] = self.all[at].known.unwrap_or(value.clamp(1, Var::MAX_DIM));
            unmet += usize::from(values[at] != value);
        }
        unmet
    }

    fn chosen(&self, values: &[i64]) -> Sizes {
        let open = self.all.iter().zip(values).filter(|(dim, _)| dim.known.is_none());
        open.map(|(dim, &value)| (dim.name.clone(), value as usize)).collect()
    }
}

struct Search<'a> {
    model: &'a Model,
    dims: &'a Dims,
    /// Import's assumptions, each zero or more. `Var::dim(i)` is the size of dimension `i`.
    conditions: Vec<Index>,
}

impl<'a> Search<'a> {
    fn new(model: &'a Model, dims: &'a Dims) -> Self {
        let mut search = Self { model, dims, conditions: Vec::new() };
        if let Ok(general) = model.onnx.import(&search.with_flags_set()) {
            search.conditions = search.conditions_of(&general);
        }
        search
    }

    /// A decoder that was merged with its first step has a flag, which says that there is a cache.
    fn with_flags_set(&self) -> Specialization {
        let flag = |(position, port): (usize, &Port)| {
            let set = Array::from_scalars(DType::Bool, port.flag_shape()?, [Scalar::from(true)]);
            Some((position, set))
        };
        let values = self.model.inputs().iter().enumerate().filter_map(flag).collect();
        Specialization { values, ..Specialization::default() }
    }

    fn conditions_of(&self, Imported { graph, dims: symbols, .. }: &Imported) -> Vec<Index> {
        let dim_of = |var: &Var| {
            let Symbol::Axes(axes) = &symbols[var.id()] else { return None };
            let &(input, axis) = axes.first()?;
            let name = self.model.inputs().get(input)?.dim_name(axis)?;
            Some(Var::dim(self.dims.position(&name)?).into())
        };
        let firm = graph.assumptions().filter(|it| !graph.guesses().contains(it));
        let on_inputs = firm.filter(|it| it.vars().iter().all(|var| dim_of(var).is_some()));
        on_inputs.take(MOST_CONDITIONS).map(|it| it.substitute(&dim_of)).collect()
    }

    fn run(&self) -> Vec<i64> {
        // A model often accepts sizes that break a bound, such as that a slice ends inside its axis.
        let is_equation = |it: &&Index| self.conditions.contains(&-*it);
        let equations = self.conditions.iter().filter(is_equation).cloned().collect_vec();
        let typical = self.repaired(self.dims.start(None), &equations);
        let starts = [None].into_iter().chain(LARGER_SIZES.map(Some));
        let others = starts.map(|larger| self.repaired(self.dims.start(larger), &self.conditions));
        let mut all = [typical.clone()].into_iter().chain(others).unique();
        all.find(|values| self.accepts(values)).unwrap_or(typical)
    }

    /// Coordinate descent on the number of `conditions` and formulas that are not met.
    fn repaired(&self, mut values: Vec<i64>, conditions: &[Index]) -> Vec<i64> {
        let violations = |values: &mut [i64]| {
            let unmet = self.dims.apply_formulas(values);
            unmet + conditions.iter().filter(|condition| condition.at(values) < 0).count()
        };
        let unknown = self.dims.all.iter().positions(|dim| dim.known.is_none());
        let free = unknown.filter(|at| !self.dims.formulas.contains_key(at)).collect_vec();
        // An image's sides first move together, so that it stays square if it can.
        let is_side = |&at: &usize| self.dims.all[at].role == Role::ImageSide;
        let sides = Some(free.iter().copied().filter(is_side).collect_vec());
        // Later dimensions, such as a mask's length, tend to follow from earlier ones.
        let singles = free.iter().rev().take(MOST_REPAIRED).map(|&at| vec![at]);
        let mut fewest = violations(&mut values);
        for moved in sides.filter(|sides| sides.len() > 1).into_iter().chain(singles) {
            let start = values[moved[0]];
            let mut smaller = (1..start.min(LARGEST_REPAIRED + 1)).rev().collect_vec();
            if moved.len() > 1 {
                // Sides of 224 to 239 all hold 14 patches of 16, and the roundest is the one meant.
                smaller.sort_by_key(|size| Reverse(size.trailing_zeros()));
            }
            let mut trial = values.clone();
            for size in (start + 1..=LARGEST_REPAIRED).chain(smaller) {
                if fewest == 0 {
                    return values;
                }
                for &at in &moved {
                    trial[at] = size;
                }
                let count = violations(&mut trial);
                if count < fewest {
                    fewest = count;
                    values.clone_from(&trial);
                }
            }
        }
        values
    }

    /// Whether import, as far as it gets without the inputs' values, finds no fault in the shapes.
    fn accepts(&self, values: &[i64]) -> bool {
        let ports = self.model.inputs();
        if check_made_up(ports, &self.dims.chosen(values)).is_err() {
            return false;
        }
        let size = |name: String| Some(values[self.dims.position(&name)?] as usize);
        let mut specialization = self.with_flags_set();
        for (input, port) in ports.iter().enumerate().filter(|(_, port)| port.shape.is_some()) {
            let open = (0..port.rank()).map(|axis| port.dim_name(axis).and_then(size));
            specialization.shapes.insert(input, open.collect());
        }
        !matches!(self.model.onnx.import(&specialization), Err(claret_onnx::Error::Invalid(_)))
    }
}
