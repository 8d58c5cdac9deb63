//! A kernel in OpenCL C as an operator. `claret.kernels` describes one as plain data, so that
//! compiling a model never calls back into Python.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use claret::expr::{Array, Definition, Error, Index, Result};
use claret::kernel::{Range, Scalar, Text, TextArgument};
use claret::ops::Operator;
use claret::{Attributes, DType};
use pyo3::prelude::*;

use crate::tensor::dtype_named;

/// What `claret.kernels.Kernel` was given.
#[derive(FromPyObject, Hash)]
#[pyo3(from_item_all)]
pub struct Description {
    source: String,
    entry: String,
    options: String,
    arguments: Vec<Argument>,
    global_size: Vec<Size>,
    local_size: Option<Vec<u32>>,
    attributes: Vec<Attribute>,
}

#[derive(FromPyObject, Hash)]
enum Argument {
    Input { input: Tensor },
    Output { output: Tensor },
    Size { size: Size },
    Constant { constant: Number },
    Attribute { attribute: String },
    Local { local: u32 },
}

#[derive(FromPyObject, Hash)]
struct Tensor(#[pyo3(from_py_with = dtype)] DType, Vec<Size>);

/// A type, and the bits of a number of that type.
#[derive(FromPyObject, Hash, Clone, Copy)]
pub struct Number(#[pyo3(from_py_with = dtype)] DType, u64);

#[derive(FromPyObject, Hash)]
#[pyo3(from_item_all)]
struct Attribute {
    name: String,
    #[pyo3(from_py_with = dtype)]
    dtype: DType,
    default: Option<Number>,
}

#[derive(FromPyObject, Hash)]
enum Size {
    Number { number: i64 },
    Name { name: String },
    Axes { axes: String },
    Operation { operator: char, operands: Vec<Size> },
}

fn dtype(name: &Bound<'_, PyAny>) -> PyResult<DType> {
    dtype_named(&name.extract::<String>()?)
}

impl From<Number> for Scalar {
    fn from(Number(dtype, bits): Number) -> Self {
        Self::from_bits(dtype, bits)
    }
}

impl Attribute {
    /// Its value, if a node has it among its `attributes`.
    fn of_node(&self, attributes: &Attributes<'_>) -> Result<Option<Scalar>> {
        let Self { name, dtype, .. } = self;
        if dtype.is_float() {
            return Ok(attributes.float(name)?.map(|value| Scalar::float(*dtype, value.into())));
        }
        let Some(value) = attributes.int(name)? else { return Ok(None) };
        let scalar = Scalar::int(*dtype, value);
        if scalar.to_f64() != value as f64 {
            return Err(Error::Argument(format!("the attribute {name:?} is {value}, no {dtype}")));
        }
        Ok(Some(scalar))
    }
}

/// A kernel, with a value for each of its attributes.
#[derive(Hash)]
pub struct Kernel {
    description: Arc<Description>,
    attributes: BTreeMap<String, Scalar>,
}

impl Kernel {
    /// With the attributes that a call was `given`.
    pub fn of_call(description: Description, given: &HashMap<String, Number>) -> Result<Self> {
        Self::new(description.into(), |it| Ok(given.get(&it.name).map(|&value| value.into())))
    }

    pub fn of_node(description: &Arc<Description>, attributes: &Attributes<'_>) -> Result<Self> {
        Self::new(description.clone(), |attribute| attribute.of_node(attributes))
    }

    fn new(
        description: Arc<Description>,
        given: impl Fn(&Attribute) -> Result<Option<Scalar>>,
    ) -> Result<Self> {
        let mut attributes = BTreeMap::new();
        for attribute @ Attribute { name, default, .. } in &description.attributes {
            let missing = || Error::Argument(format!("needs the attribute {name:?}"));
            let value = given(attribute)?.or(default.map(Scalar::from)).ok_or_else(missing)?;
            attributes.insert(name.clone(), value);
        }
        Ok(Self { description, attributes })
    }

    /// Checks `inputs` against their declarations, and gives the sizes that those name.
    fn sizes(&self, d: &mut Definition<'_>, inputs: &[Array]) -> Result<Sizes> {
        let declared = self.description.arguments.iter().filter_map(|argument| match argument {
            Argument::Input { input } => Some(input),
            _ => None,
        });
        let declared = Vec::from_iter(declared);
        if declared.len() != inputs.len() {
            let fault = format!("needs {} input(s), not {}", declared.len(), inputs.len());
            return Err(Error::Argument(fault));
        }
        let integers = self.attributes.iter().filter(|(_, value)| value.dtype().is_int());
        let integers = integers.map(|(name, value)| (name.clone(), vec![value.to_i64().into()]));
        let mut sizes = Sizes(integers.collect());
        for (number, (Tensor(dtype, shape), input)) in declared.iter().zip(inputs).enumerate() {
            if input.dtype() != *dtype {
                let fault = format!("input {number} must be {dtype}, not {}", input.dtype());
                return Err(Error::Type(fault));
            }
            sizes.bind(shape, input.shape()).ok_or_else(|| {
                Error::Shape(format!("input {number}, {:?}, has the wrong rank", input.shape()))
            })?;
        }
        for (number, (Tensor(_, shape), input)) in declared.iter().zip(inputs).enumerate() {
            let expected = sizes.shape(shape)?;
            let found = input.shape();
            let is_same = |(a, b)| d.same(a, b).is_ok();
            if expected.len() != found.len() || !expected.iter().zip(found).all(is_same) {
                let fault =
                    format!("input {number} must have the shape {expected:?}, not {found:?}");
                return Err(Error::Shape(fault));
            }
        }
        Ok(sizes)
    }

    fn range(&self, d: &mut Definition<'_>, sizes: &Sizes) -> Result<Range> {
        let Description { global_size, local_size, .. } = &*self.description;
        let global: Vec<_> = global_size.iter().map(|it| sizes.value(it)).collect::<Result<_>>()?;
        let Some(local) = local_size else {
            return match &global[..] {
                [x] => Ok(Range::items([x])),
                [x, y] => Ok(Range::items([x, y])),
                [x, y, z] => Ok(Range::items([x, y, z])),
                _ => unreachable!("Python checked the dimensions"),
            };
        };
        for (items, &size) in global.iter().zip(local) {
            d.same(&(items % size), &0.into()).map_err(|_| {
                Error::Shape(format!(
                    "the global size {global:?} is not a multiple of the local size {local:?}; \
                     use `round_up`, and guard the kernel's accesses"
                ))
            })?;
        }
        match (&global[..], &local[..]) {
            ([x], &[width]) => Ok(Range::groups([x / width], [width])),
            ([x, y], &[width, height]) => {
                Ok(Range::groups([x / width, y / height], [width, height]))
            }
            ([x, y, z], &[width, height, depth]) => {
                Ok(Range::groups([x / width, y / height, z / depth], [width, height, depth]))
            }
            _ => unreachable!("Python checked the dimensions"),
        }
    }
}

impl Operator for Kernel {
    fn define(&self, d: &mut Definition<'_>, inputs: &[Array]) -> Result<Vec<Array>> {
        let Description { source, entry, options, .. } = &*self.description;
        let sizes = self.sizes(d, inputs)?;
        let range = self.range(d, &sizes)?;
        let mut inputs_passed = 0;
        let mut outputs = Vec::new();
        let mut arguments = Vec::new();
        for argument in &self.description.arguments {
            arguments.push(match argument {
                Argument::Input { .. } => {
                    inputs_passed += 1;
                    TextArgument::Input(inputs_passed - 1)
                }
                Argument::Output { output: Tensor(dtype, shape) } => {
                    outputs.push((*dtype, sizes.shape(shape)?));
                    TextArgument::Output(outputs.len() - 1)
                }
                Argument::Size { size } => TextArgument::Size(sizes.value(size)?),
                Argument::Constant { constant } => TextArgument::Constant((*constant).into()),
                Argument::Attribute { attribute } => {
                    TextArgument::Constant(self.attributes[attribute])
                }
                Argument::Local { local } => TextArgument::Local(*local),
            });
        }
        let text = Text::new(source, entry).with_options(options);
        // SAFETY: `claret.kernels` says that the author of a kernel answers for its accesses.
        unsafe {
            d.kernels_with_outputs(entry, &Vec::from_iter(inputs), &outputs, move |routine| {
                routine.launch_text(&text, range.clone(), &arguments);
            })
        }
    }

    fn name(&self) -> &str {
        &self.description.entry
    }

    fn varies(&self, _input: usize, _axis: usize, _rank: usize) -> bool {
        true
    }
}

/// The extents that each name stands for.
struct Sizes(HashMap<String, Vec<Index>>);

impl Sizes {
    /// Gives the new names in `pattern` their `extents`, unless the rank is wrong.
    fn bind(&mut self, pattern: &[Size], mut extents: &[Index]) -> Option<()> {
        for (position, size) in pattern.iter().enumerate() {
            let later = pattern.len() - position - 1;
            let is_axes = matches!(size, Size::Axes { .. });
            let count = if is_axes { extents.len().checked_sub(later)? } else { 1 };
            let own = extents.split_off(..count)?;
            if let Size::Name { name } | Size::Axes { axes: name } = size {
                self.0.entry(name.clone()).or_insert_with(|| own.into());
            }
        }
        extents.is_empty().then_some(())
    }

    fn shape(&self, pattern: &[Size]) -> Result<Vec<Index>> {
        let parts: Vec<_> = pattern.iter().map(|size| self.extents(size)).collect::<Result<_>>()?;
        Ok(parts.concat())
    }

    fn value(&self, size: &Size) -> Result<Index> {
        Ok(self.extents(size)?.iter().product())
    }

    fn extents(&self, size: &Size) -> Result<Vec<Index>> {
        match size {
            Size::Number { number } => Ok(vec![(*number).into()]),
            Size::Name { name } | Size::Axes { axes: name } => {
                let unknown = || Error::Argument(format!("no input has an axis named {name:?}"));
                self.0.get(name).cloned().ok_or_else(unknown)
            }
            Size::Operation { operator, operands } => {
                let a = self.value(&operands[0])?;
                let b = self.value(&operands[1])?;
                operate(*operator, a, b).map(|result| vec![result])
            }
        }
    }
}

fn operate(operator: char, a: Index, b: Index) -> Result<Index> {
    match operator {
        '+' => Ok(a + b),
        '-' => Ok(a - b),
        '*' => Ok(a * b),
        _ if !(&b - 1).is_non_negative() => {
            Err(Error::Argument(format!("the divisor {b} may be below 1")))
        }
        '/' => Ok(a / b),
        _ => Ok(a % b),
    }
}
