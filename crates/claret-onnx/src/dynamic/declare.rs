//! Starts a stage's graph with its arguments, as far as they are specialised.
//!
//! The graph has an input for each argument, and then one for each item of the sequences among
//! them. For an argument that is not a tensor, that input is empty.

use claret_graph::{Array, Graph, Op, Tensor, ops};
use claret_kernel::{DType, Index, Var};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::dynamic::draft::Draft;
use crate::import::value::{Sequence, Value};
use crate::{Dim, Entry, Error, Form, Need, Size, Specialization, Symbol, Unsupported, ValueInfo};

/// A stage before its first node.
pub(crate) struct Declared {
    pub draft: Draft,
    /// The copy of each tensor that is carried.
    pub copies: FxHashMap<Tensor, Tensor>,
    /// The arguments after those.
    pub arguments: Vec<Value>,
}

/// An argument that is not carried.
struct Parameter {
    form: Form,
    /// What the model declares about its tensors.
    info: ValueInfo,
}

pub(crate) fn declare(entry: &Entry, specialization: &Specialization) -> Result<Declared, Error> {
    let parameters = parameters(entry, specialization)?;
    let carried = &entry.carried.graph;
    let mut declarer = Declarer {
        specialization,
        dims: (0..entry.carried.dims).map(Symbol::Inherited).collect(),
        named_dims: FxHashMap::default(),
    };
    let mut graph = Graph::new();
    graph.set_cases(specialization.cases.clone());

    let inherited = |var: &Var| match specialization.dims.get(&var.id()) {
        Some(&value) => Index::from(value),
        None => var.into(),
    };
    let copies =
        graph.copy(carried, carried.tensors(), inherited, |graph, tensor, dtype, shape| {
            let is_input = matches!(carried[tensor].op, Op::Input(_));
            is_input.then(|| declarer.input(graph, dtype, shape.into()))
        });

    let mut arguments: Vec<_> = parameters
        .iter()
        .map(|parameter| declarer.argument(&mut graph, parameter))
        .try_collect()?;
    for (parameter, argument) in parameters.iter().zip(&mut arguments) {
        if let Form::Sequence(types) = &parameter.form {
            let item = |&dtype| declarer.tensor(&mut graph, dtype, &parameter.info);
            let items: Vec<_> = types.iter().map(item).try_collect()?;
            *argument = items.into();
        }
    }
    Ok(Declared { draft: Draft::new(graph, declarer.dims), copies, arguments })
}

fn needs_shape(input: usize) -> Error {
    Error::NeedsSpecialization(vec![Need::Shape(input)])
}

fn parameters(entry: &Entry, specialization: &Specialization) -> Result<Vec<Parameter>, Error> {
    let model = &entry.block.model;
    let parameter = |(position, name): (usize, &String)| {
        if let Some(form) = specialization.forms.get(&position) {
            let info = ValueInfo { name: name.clone(), ..ValueInfo::default() };
            return Ok(Parameter { form: form.clone(), info });
        }
        let Some(info) = model.inputs().get(position).filter(|_| entry.is_first()) else {
            return Err(needs_shape(position));
        };
        let input = &model.graph().input[position];
        let lacking = |reason| Error::Unsupported(Unsupported::input(input, reason));
        let dtype = input.dtype().map_err(lacking)?;
        if info.sequence || info.optional {
            return Err(needs_shape(position));
        }
        Ok(Parameter { form: Form::Tensor(dtype), info: info.clone() })
    };
    let names = entry.carried.closed.iter().chain(&*entry.parameters);
    (entry.known_arguments()..).zip(names).map(parameter).collect()
}

/// Adds inputs to a graph, and numbers their symbolic dimensions.
struct Declarer<'a> {
    specialization: &'a Specialization,
    dims: Vec<Symbol>,
    named_dims: FxHashMap<String, usize>,
}

impl Declarer<'_> {
    /// Adds the input of an argument. A sequence has no items yet.
    fn argument(&mut self, graph: &mut Graph, parameter: &Parameter) -> Result<Value, Error> {
        let value = match parameter.form {
            Form::Tensor(dtype) => {
                return self.tensor(graph, dtype, &parameter.info).map(Value::Tensor);
            }
            Form::Absent => Value::Absent,
            Form::Closed => Value::Sequence(Sequence {
                closed: Some(graph.inputs().len()),
                ..Sequence::default()
            }),
            Form::Sequence(_) => Value::Sequence(Sequence::default()),
        };
        graph.input(DType::U8, vec![0.into()]);
        Ok(value)
    }

    /// Adds the next input, with a dimension for each extent that is not fixed.
    fn tensor(
        &mut self,
        graph: &mut Graph,
        dtype: DType,
        info: &ValueInfo,
    ) -> Result<Tensor, Error> {
        let input = graph.inputs().len();
        let dims = self.shape(info, input)?.ok_or_else(|| needs_shape(input))?;
        let extent = |(axis, dim)| self.extent(dim, input, axis, &info.name);
        let shape = dims.into_iter().enumerate().map(extent).collect_vec();

        let subject = format!("input {:?}", info.name);
        ops::check_shape(&shape).map_err(|why| Error::Invalid(format!("{subject}: {why}")))?;
        if let Some(given) = self.specialization.values.get(&input).map(Array::dtype)
            && given != dtype
        {
            return Err(Error::Invalid(format!("{subject} has type {dtype}, not {given}")));
        }
        graph.set_origin(subject);
        Ok(self.input(graph, dtype, shape))
    }

    /// The shape of input number `input`, unless its rank is unknown.
    fn shape(&self, info: &ValueInfo, input: usize) -> Result<Option<Vec<Dim>>, Error> {
        let Specialization { values, shapes, .. } = self.specialization;
        let fixed = match (values.get(&input), shapes.get(&input)) {
            (Some(value), _) => value.shape().iter().copied().map(Some).collect(),
            (None, Some(extents)) => extents.clone(),
            (None, None) => return Ok(info.shape.clone()),
        };
        // As in ONNX Runtime, a scalar may be fed in any shape of one element.
        let is_single = fixed.iter().all(|&extent| extent == Some(1));
        let declared = info.shape.clone().filter(|shape| !(shape.is_empty() && is_single));
        let declared = declared.unwrap_or_else(|| vec![Dim::Unknown; fixed.len()]);

        let agree = |(extent, dim): (&Option<usize>, &Dim)| match (extent, dim) {
            (Some(extent), Dim::Fixed(stated)) => extent == stated,
            _ => true,
        };
        if fixed.len() != declared.len() || !fixed.iter().zip(&declared).all(agree) {
            let given = fixed.iter().map(|extent| extent.map_or(Dim::Unknown, Dim::Fixed));
            return Err(Error::Invalid(format!(
                "input {:?} has shape [{}], not [{}]",
                info.name,
                declared.iter().format(", "),
                given.format(", ")
            )));
        }
        let merge = |(extent, dim): (Option<usize>, Dim)| extent.map_or(dim, Dim::Fixed);
        Ok(Some(fixed.into_iter().zip(declared).map(merge).collect()))
    }

    /// The extent of an `axis` of an `input`. Axes of one name share a dimension.
    fn extent(&mut self, dim: Dim, input: usize, axis: usize, input_name: &str) -> Index {
        let next = self.dims.len();
        let (id, name) = match dim {
            Dim::Fixed(extent) => return i64::try_from(extent).unwrap_or(i64::MAX).into(),
            Dim::Named(name) => (*self.named_dims.entry(name.clone()).or_insert(next), name),
            Dim::Unknown => (next, format!("axis {axis} of {input_name}")),
        };
        match self.dims.get_mut(id) {
            Some(Symbol::Axes(axes)) => axes.push((input, axis)),
            _ => self.dims.push(Symbol::Axes(vec![(input, axis)])),
        }
        Var::dim(id).named(&name).into()
    }

    /// Adds the next input, and gives the tensor that stands for it.
    fn input(&mut self, graph: &mut Graph, dtype: DType, shape: Vec<Index>) -> Tensor {
        let input = graph.inputs().len();
        let tensor = graph.input(dtype, shape.clone());
        if let Some(value) = self.specialization.values.get(&input) {
            return graph.constant(value.clone());
        }
        let Some(sizes) = self.specialization.sizes.get(&input) else { return tensor };
        let element = |(position, size): (usize, &Size)| {
            let sign = match *size {
                Size::Fixed(value) => return Index::from(value),
                Size::Positive => 1,
                Size::Negative => -1,
            };
            let magnitude = Var::dim(self.dims.len());
            self.dims.push(Symbol::Element(input, position));
            Index::from(magnitude) * sign
        };
        let elements = sizes.iter().enumerate().map(element).collect_vec();
        ops::listed(graph, dtype, shape, &elements)
    }
}
