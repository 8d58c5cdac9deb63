//! `OrtValue`: a tensor of numbers or of strings, a sequence, a map, or an absent optional.

pub mod containers;
pub mod dense;
mod labelled;
pub mod strings;

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Arc;

use itertools::Itertools;
use ort_sys::{ONNXType, OrtMemoryInfo, OrtTensorTypeAndShapeInfo, OrtTypeInfo, OrtValue};

use self::containers::Sequence;
use self::dense::Dense;
use self::strings::Strings;
use crate::abi::{Array, Code, Object, Out};
use crate::allocator::Allocator;
use crate::memory_info::MemoryInfo;
use crate::status::{Result, Status, invalid};
use crate::types::{STRING, TensorInfo, TypeInfo, dtype_of};

/// Clones are the same value. A binding holds one, so that the program may release its own.
#[derive(Clone)]
pub struct Value(Arc<Content>);

pub enum Content {
    Absent,
    Dense(Dense),
    Strings(Strings),
    Sequence(Sequence),
    /// Two tensors of one length, in the order of the keys.
    Map {
        keys: Value,
        values: Value,
    },
}

impl Object for Value {
    type Raw = OrtValue;
}

impl From<Content> for Value {
    fn from(content: Content) -> Self {
        Self(content.into())
    }
}

impl Deref for Value {
    type Target = Content;
    fn deref(&self) -> &Content {
        &self.0
    }
}

/// A tensor's extents, as C and as claret have them.
#[derive(Clone)]
pub struct Shape {
    signed: Vec<i64>,
    pub extents: Vec<usize>,
}

impl Shape {
    pub fn new(extents: impl Into<Vec<usize>>) -> Self {
        let extents = extents.into();
        Self { signed: extents.iter().map(|&extent| extent as i64).collect(), extents }
    }

    fn read(extents: &Array<i64>, rank: usize) -> Result<Self> {
        let signed = extents.slice(rank, "dimensions")?;
        let extents = signed.iter().map(|&extent| usize::try_from(extent)).try_collect();
        let negative = |_| invalid(format!("the shape {signed:?} has a negative extent"));
        Ok(Self { signed: signed.into(), extents: extents.map_err(negative)? })
    }

    /// The bytes that it holds of elements of some `size`.
    fn bytes(&self, size: usize) -> Result<usize> {
        let bytes = self.extents.iter().try_fold(size, |bytes, &extent| bytes.checked_mul(extent));
        let bytes = bytes.filter(|&bytes| isize::try_from(bytes).is_ok());
        bytes.ok_or_else(|| invalid(format!("the shape {:?} is too large", self.extents)))
    }
}

impl Content {
    fn kind(&self) -> &'static str {
        match self {
            Self::Absent => "absent",
            Self::Dense(_) => "a tensor of numbers",
            Self::Strings(_) => "a tensor of strings",
            Self::Sequence(_) => "a sequence",
            Self::Map { .. } => "a map",
        }
    }

    /// An error that says what this is, and that it is not what is `needed`.
    pub fn is_not(&self, needed: &str) -> Status {
        invalid(format!("the value is {}, and must be {needed}", self.kind()))
    }

    /// Whether `output` can be written over this.
    pub fn can_hold(&self, output: &Self) -> bool {
        match (self, output) {
            (Self::Dense(own), Self::Dense(output)) => own.is_like(output),
            (Self::Strings(own), Self::Strings(output)) => {
                own.shape.extents == output.shape.extents
            }
            (Self::Sequence(_), Self::Sequence(_)) => true,
            _ => false,
        }
    }

    /// Writes a run's `output` over this.
    pub fn overwrite(&self, output: &Self) -> Result {
        match (self, output) {
            (Self::Dense(own), Self::Dense(output)) => own.overwrite(output),
            (Self::Strings(own), Self::Strings(output)) => own.overwrite(output),
            (Self::Sequence(own), Self::Sequence(output)) => {
                let items = output.items().clone();
                *own.items() = items;
                Ok(())
            }
            _ => Err(self.is_not(output.kind())),
        }
    }

    pub fn dense(&self) -> Result<&Dense> {
        if let Self::Dense(dense) = self {
            Ok(dense)
        } else {
            Err(self.is_not("a tensor of numbers"))
        }
    }

    /// The element type and the shape of a tensor.
    fn described(&self) -> Result<(Code, &Shape)> {
        match self {
            Self::Dense(dense) => Ok((dense.element, &dense.shape)),
            Self::Strings(strings) => Ok((STRING, &strings.shape)),
            _ => Err(self.is_not("a tensor")),
        }
    }

    fn tensor_info(&self) -> Result<TensorInfo> {
        let (element, shape) = self.described()?;
        Ok(TensorInfo::new(element, Some(&shape.signed)))
    }

    fn type_info(&self) -> Result<TypeInfo> {
        Ok(match self {
            Self::Absent => TypeInfo::Unknown,
            Self::Dense(_) | Self::Strings(_) => TypeInfo::tensor(self.tensor_info()?),
            Self::Sequence(sequence) => {
                TypeInfo::sequence_of(match sequence.items().first().map(Value::deref) {
                    None => TypeInfo::tensor(TensorInfo::default()),
                    Some(map @ Self::Map { .. }) => map.type_info()?,
                    Some(tensor) => TypeInfo::tensor(TensorInfo::new(tensor.described()?.0, None)),
                })
            }
            Self::Map { keys, values } => TypeInfo::map(keys.described()?.0, values.described()?.0),
        })
    }
}

impl TryFrom<claret::Value> for Value {
    type Error = Status;

    fn try_from(output: claret::Value) -> Result<Self> {
        let content = match output {
            claret::Value::Absent => Content::Absent,
            claret::Value::Tensor(tensor) => Content::Dense(Dense::holding(tensor)?),
            claret::Value::Sequence(items) => {
                let items = items.into_iter().map(claret::Value::Tensor);
                Content::Sequence(items.map(Self::try_from).try_collect()?)
            }
        };
        Ok(content.into())
    }
}

pub fn CreateTensorAsOrtValue(
    allocator: Allocator,
    extents: Array<i64>,
    rank: usize,
    element: Code,
    out: Out<*mut OrtValue>,
) -> Result {
    let shape = Shape::read(&extents, rank)?;
    out.give(Value::from(match element {
        STRING => Content::Strings(Strings::empty(shape)?),
        _ => Content::Dense(Dense::allocate(allocator, dtype_of(element)?, shape)?),
    }))
}

pub fn HasValue(value: &Value, out: Out<c_int>) -> Result {
    out.set((!matches!(**value, Content::Absent)).into())
}

pub fn IsTensor(value: &Value, out: Out<c_int>) -> Result {
    out.set(matches!(**value, Content::Dense(_) | Content::Strings(_)).into())
}

pub fn IsSparseTensor(_: &Value, out: Out<c_int>) -> Result {
    out.set(0)
}

pub fn GetValueType(value: &Value, out: Out<ONNXType>) -> Result {
    out.set(match **value {
        Content::Absent => ONNXType::ONNX_TYPE_UNKNOWN,
        Content::Dense(_) | Content::Strings(_) => ONNXType::ONNX_TYPE_TENSOR,
        Content::Sequence(_) => ONNXType::ONNX_TYPE_SEQUENCE,
        Content::Map { .. } => ONNXType::ONNX_TYPE_MAP,
    })
}

pub fn GetTypeInfo(value: &Value, out: Out<*mut OrtTypeInfo>) -> Result {
    out.give(value.type_info()?)
}

pub fn GetTensorTypeAndShape(value: &Value, out: Out<*mut OrtTensorTypeAndShapeInfo>) -> Result {
    out.give(value.tensor_info()?)
}

pub fn GetTensorElementTypeAndShapeDataReference(
    value: &Value,
    element_out: Out<Code>,
    extents: Out<*const i64>,
    rank: Out<usize>,
) -> Result {
    let (element, shape) = value.described()?;
    element_out.set(element)?;
    extents.set(shape.signed.as_ptr())?;
    rank.set(shape.signed.len())
}

pub fn GetTensorMemoryInfo(value: &Value, out: Out<*const OrtMemoryInfo>) -> Result {
    value.described()?;
    out.set(MemoryInfo::host())
}
