//! What a model declares about its inputs and outputs, and checking a run's inputs against that.

use std::fmt;

use claret_onnx::ValueInfo;
use itertools::Itertools;

use crate::tensor::value::Argument;
use crate::{DType, Dim, Error, Labels, Result, TensorView};

/// An input or an output, as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// `None` if it is not declared as a tensor of a type that claret has. A model with such an
    /// input cannot run.
    pub dtype: Option<DType>,
    /// `None` if even the rank is not declared.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is a sequence of such tensors: see [`Value`](crate::Value).
    pub sequence: bool,
    /// Whether it may be absent.
    pub optional: bool,
    /// What an output's elements stand for, if the model declares it as text or as maps.
    pub labels: Option<Labels>,
}

impl Port {
    pub(crate) fn declared(info: &ValueInfo) -> Self {
        let ValueInfo { name, dtype, shape, sequence, optional, labels } = info.clone();
        Self { name, dtype, shape, sequence, optional, labels }
    }

    /// For each axis, its extent if that is fixed.
    pub fn extents(&self) -> Option<Vec<Option<usize>>> {
        let fixed = |dim: &Dim| if let Dim::Fixed(extent) = *dim { Some(extent) } else { None };
        Some(self.shape.as_ref()?.iter().map(fixed).collect())
    }

    /// What options know an axis by, unless its extent is fixed: its dimension's name, or else the
    /// input's and its own number, as in `image:2`.
    pub fn dim_name(&self, axis: usize) -> Option<String> {
        match self.shape.as_ref()?.get(axis)? {
            Dim::Fixed(_) => None,
            Dim::Named(name) => Some(name.clone()),
            Dim::Unknown => Some(format!("{}:{axis}", self.name)),
        }
    }

    /// The number of axes that are declared.
    pub(crate) fn rank(&self) -> usize {
        self.shape.as_ref().map_or(0, Vec::len)
    }

    /// Its shape, if it is one truth value.
    pub(crate) fn flag_shape(&self) -> Option<Vec<usize>> {
        let shape: Vec<usize> = self.extents()?.into_iter().collect::<Option<_>>()?;
        let is_single = shape.iter().all(|&extent| extent == 1);
        (self.dtype == Some(DType::Bool) && is_single).then_some(shape)
    }

    /// A description of each of `ports`. In a long list, one stands for all that differ from it only
    /// in their names' numbers, as the caches of a decoder's layers do.
    pub fn folded(ports: &[Self]) -> Vec<String> {
        const LONGEST_UNFOLDED: usize = 8;
        if ports.len() <= LONGEST_UNFOLDED {
            return ports.iter().map(Self::to_string).collect();
        }
        let kind = |port: &Self| {
            let name = port.name.replace(|c: char| c.is_ascii_digit(), "");
            Self { name, ..port.clone() }.to_string()
        };
        let counts = ports.iter().counts_by(kind);
        let describe = |port| match counts[&kind(port)] - 1 {
            0 => port.to_string(),
            others => format!("{port} (and {others} more like it)"),
        };
        ports.iter().unique_by(|port| kind(port)).map(describe).collect()
    }

    /// Checks that the fixed extents of `ports` come to at most 2²⁸ elements. Call it before making
    /// up values for a model's inputs, as any file can declare some that would fill the machine.
    pub fn check_made_up<'a>(ports: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        const MAX_ELEMENTS: usize = 1 << 28;
        let mut total = 0_usize;
        for port in ports {
            let fixed = port.extents().into_iter().flatten().flatten();
            total = total.saturating_add(fixed.fold(1, usize::saturating_mul));
            if total > MAX_ELEMENTS {
                return Err(Error::Tensor(format!(
                    "input {port} takes the inputs over the {MAX_ELEMENTS} elements that are made \
                     up for a model; give it a value"
                )));
            }
        }
        Ok(())
    }

    fn admits(&self, input: Argument<'_>) -> bool {
        match input {
            Argument::Absent => self.optional,
            Argument::Tensor(tensor) => !self.sequence && self.describes(tensor),
            // Files often declare the shape of one item, though others differ.
            Argument::Sequence(all) => {
                self.sequence && all.iter().all(|item| self.dtype == Some(item.dtype()))
            }
        }
    }

    fn describes(&self, input: TensorView<'_>) -> bool {
        let fits = |(dim, &extent): (&Dim, _)| !matches!(*dim, Dim::Fixed(own) if own != extent);
        // As in ONNX Runtime, a scalar may be fed with axes of extent 1.
        let is_single = input.shape.iter().all(|&extent| extent == 1);
        self.dtype == Some(input.dtype)
            && self.shape.as_ref().is_none_or(|shape| {
                shape.is_empty() && is_single
                    || shape.len() == input.shape.len() && shape.iter().zip(input.shape).all(fits)
            })
    }
}

/// Shows the port as `"image": f32 [batch, 3, 224, 224]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [(self.optional, "optional "), (self.sequence, "sequence of ")];
        let kinds = kinds.iter().filter(|(applies, _)| *applies).map(|(_, kind)| kind).format("");
        write!(
            f,
            "{:?}: {kinds}{} ",
            self.name,
            self.dtype.map_or("?".into(), |it| it.to_string())
        )?;
        match &self.shape {
            Some(shape) => write!(f, "[{}]", shape.iter().format(", ")),
            None => f.write_str("of any shape"),
        }
    }
}

/// Puts named inputs in the order of `ports`, if they fit.
pub(crate) fn arrange<'a>(
    ports: &[Port],
    inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
) -> Result<Vec<Argument<'a>>> {
    arrange_values(ports, &[], as_values(inputs))
}

pub(crate) fn as_values<'a, Name>(
    tensors: impl IntoIterator<Item = (Name, impl Into<TensorView<'a>>)>,
) -> impl Iterator<Item = (Name, Argument<'a>)> {
    tensors.into_iter().map(|(name, tensor)| (name, Argument::Tensor(tensor.into())))
}

/// As [`arrange`], for any values. An optional input that is not given is absent. The
/// `overridable` initializers follow in the same way, as far as the last that is given. One that
/// is absent keeps its default.
pub(crate) fn arrange_values<'a>(
    ports: &[Port],
    overridable: &[Port],
    inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Argument<'a>>)>,
) -> Result<Vec<Argument<'a>>> {
    let refuse = |problem| Error::Input { problem, expected: ports.into() };
    let mut arranged = vec![None; ports.len()];
    // Inputs usually come in the model's order.
    let mut expected = 0;
    for (name, input) in inputs {
        let name = name.as_ref();
        let input = input.into();
        let found = match ports.get(expected) {
            Some(port) if port.name == name => Some((expected, port)),
            _ => ports.iter().chain(overridable).find_position(|port| port.name == name),
        };
        let (at, port) = found.ok_or_else(|| refuse(format!("there is no input {name:?}")))?;
        expected = at + 1;
        let is_initializer = at >= ports.len();
        if is_initializer && matches!(input, Argument::Absent) {
            continue;
        }
        if !port.admits(input) {
            return Err(refuse(if is_initializer {
                format!("the initializer {port} cannot be given {input}")
            } else {
                format!("input {name:?} is {input}")
            }));
        }
        arranged.resize(arranged.len().max(at + 1), None);
        if arranged[at].replace(input).is_some() {
            return Err(refuse(format!("input {name:?} is given twice")));
        }
    }
    let given = |(at, input): (usize, Option<_>)| match (input, ports.get(at)) {
        (None, Some(port)) if !port.optional => {
            Err(refuse(format!("input {:?} is missing", port.name)))
        }
        _ => Ok(input.unwrap_or(Argument::Absent)),
    };
    arranged.into_iter().enumerate().map(given).collect()
}
