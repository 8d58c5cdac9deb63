//! Element types, `OrtTypeInfo`, and the descriptions that one is cast to.

use std::ffi::{CString, c_char};
use std::ptr;

use claret::{DType, Dim, Labels, Narrow, Port};
use itertools::Itertools;
use ort_sys::ONNXTensorElementDataType::{self as ElementType, *};
use ort_sys::{
    ONNXType, OrtMapTypeInfo, OrtOptionalTypeInfo, OrtSequenceTypeInfo, OrtTensorTypeAndShapeInfo,
    OrtTypeInfo,
};

use crate::abi::{Array, ArrayOut, Code, Handle, Object, Out};
use crate::status::{Result, terminated, unsupported};

pub const STRING: Code = ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING as Code;
const FLOAT: Code = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT as Code;
const INT64: Code = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 as Code;
const UNDEFINED: Code = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED as Code;
/// The extent of an axis that is not fixed.
const FREE: i64 = -1;

/// The types that have the same bytes here as in ONNX Runtime, which packs the narrower ones.
const ELEMENT_TYPES: [(ElementType, DType); 18] = [
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, DType::F32),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, DType::I64),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, DType::I32),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, DType::I16),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, DType::I8),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, DType::U64),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, DType::U32),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, DType::U16),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, DType::U8),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, DType::Bool),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, DType::F64),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, DType::F16),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, DType::BF16),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN, DType::Narrow(Narrow::F8E4M3Fn)),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FNUZ, DType::Narrow(Narrow::F8E4M3FnUz)),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2, DType::Narrow(Narrow::F8E5M2)),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2FNUZ, DType::Narrow(Narrow::F8E5M2FnUz)),
    (ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0, DType::Narrow(Narrow::F8E8M0)),
];

pub fn dtype_of(code: Code) -> Result<DType> {
    let found = ELEMENT_TYPES.iter().find(|(element, _)| *element as Code == code);
    let lack = || unsupported(format!("claret has no tensors of element type {code} in C"));
    Ok(found.ok_or_else(lack)?.1)
}

pub fn code_of(dtype: DType) -> Result<Code> {
    let found = ELEMENT_TYPES.iter().find(|(_, own)| *own == dtype);
    let lack = || unsupported(format!("claret has no tensors of {dtype} in C; add a Cast"));
    Ok(found.ok_or_else(lack)?.0 as Code)
}

#[derive(Clone, Default)]
pub struct TensorInfo {
    element: Code,
    /// `None` if even the rank is not known.
    extents: Option<Vec<i64>>,
    /// The names of the first axes. The rest have none.
    names: Vec<CString>,
}

impl Object for TensorInfo {
    type Raw = OrtTensorTypeAndShapeInfo;
}

impl TensorInfo {
    pub fn new(element: Code, extents: Option<&[i64]>) -> Self {
        Self { element, extents: extents.map(Into::into), names: Vec::new() }
    }

    fn declared(port: &Port) -> Self {
        let extent = |dim: &Dim| if let Dim::Fixed(extent) = *dim { extent as i64 } else { FREE };
        let name = |dim: &Dim| terminated(if let Dim::Named(name) = dim { name } else { "" });
        Self {
            element: port.dtype.and_then(|dtype| code_of(dtype).ok()).unwrap_or(UNDEFINED),
            extents: port.shape.as_ref().map(|shape| shape.iter().map(extent).collect()),
            names: port.shape.iter().flatten().map(name).collect(),
        }
    }

    fn extents(&self) -> &[i64] {
        self.extents.as_deref().unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct SequenceInfo(Box<TypeInfo>);

impl Object for SequenceInfo {
    type Raw = OrtSequenceTypeInfo;
}

#[derive(Clone)]
pub struct OptionalInfo(Box<TypeInfo>);

impl Object for OptionalInfo {
    type Raw = OrtOptionalTypeInfo;
}

#[derive(Clone)]
pub struct MapInfo {
    key: Code,
    value: Code,
}

impl Object for MapInfo {
    type Raw = OrtMapTypeInfo;
}

/// A cast lends the handle inside.
#[derive(Clone)]
pub enum TypeInfo {
    Unknown,
    Tensor(Handle<TensorInfo>),
    Sequence(Handle<SequenceInfo>),
    Optional(Handle<OptionalInfo>),
    Map(Handle<MapInfo>),
}

impl Object for TypeInfo {
    type Raw = OrtTypeInfo;
}

impl TypeInfo {
    pub fn tensor(info: TensorInfo) -> Self {
        Self::Tensor(Handle::new(info))
    }

    pub fn sequence_of(item: Self) -> Self {
        Self::Sequence(Handle::new(SequenceInfo(item.into())))
    }

    pub fn map(key: Code, value: Code) -> Self {
        Self::Map(Handle::new(MapInfo { key, value }))
    }

    pub fn declared(port: &Port) -> Self {
        let tensor = TensorInfo::declared(port);
        let mut info = match port.labels {
            None => Self::tensor(tensor),
            Some(Labels::Texts(_)) => Self::tensor(TensorInfo { element: STRING, ..tensor }),
            Some(Labels::IntKeys(_)) => Self::sequence_of(Self::map(INT64, FLOAT)),
            Some(Labels::TextKeys(_)) => Self::sequence_of(Self::map(STRING, FLOAT)),
        };
        if port.sequence {
            info = Self::sequence_of(info);
        }
        if port.optional {
            info = Self::Optional(Handle::new(OptionalInfo(info.into())));
        }
        info
    }
}

pub fn GetOnnxTypeFromTypeInfo(info: &TypeInfo, out: Out<ONNXType>) -> Result {
    out.set(match info {
        TypeInfo::Unknown => ONNXType::ONNX_TYPE_UNKNOWN,
        TypeInfo::Tensor(_) => ONNXType::ONNX_TYPE_TENSOR,
        TypeInfo::Sequence(_) => ONNXType::ONNX_TYPE_SEQUENCE,
        TypeInfo::Optional(_) => ONNXType::ONNX_TYPE_OPTIONAL,
        TypeInfo::Map(_) => ONNXType::ONNX_TYPE_MAP,
    })
}

/// claret does not read denotations, so each is empty.
pub fn GetDenotationFromTypeInfo(_: &TypeInfo, out: Out<*const c_char>, len: Out<usize>) -> Result {
    out.set(c"".as_ptr())?;
    len.set(0)
}

pub fn CastTypeInfoToTensorInfo(
    info: &TypeInfo,
    out: Out<*const OrtTensorTypeAndShapeInfo>,
) -> Result {
    out.set(if let TypeInfo::Tensor(tensor) = info { tensor.lend() } else { ptr::null() })
}

pub fn CastTypeInfoToSequenceTypeInfo(
    info: &TypeInfo,
    out: Out<*const OrtSequenceTypeInfo>,
) -> Result {
    out.set(if let TypeInfo::Sequence(sequence) = info { sequence.lend() } else { ptr::null() })
}

pub fn CastTypeInfoToOptionalTypeInfo(
    info: &TypeInfo,
    out: Out<*const OrtOptionalTypeInfo>,
) -> Result {
    out.set(if let TypeInfo::Optional(optional) = info { optional.lend() } else { ptr::null() })
}

pub fn CastTypeInfoToMapTypeInfo(info: &TypeInfo, out: Out<*const OrtMapTypeInfo>) -> Result {
    out.set(if let TypeInfo::Map(map) = info { map.lend() } else { ptr::null() })
}

pub fn GetSequenceElementType(info: &SequenceInfo, out: Out<*mut OrtTypeInfo>) -> Result {
    out.give(TypeInfo::clone(&info.0))
}

pub fn GetOptionalContainedTypeInfo(info: &OptionalInfo, out: Out<*mut OrtTypeInfo>) -> Result {
    out.give(TypeInfo::clone(&info.0))
}

pub fn GetMapKeyType(info: &MapInfo, out: Out<Code>) -> Result {
    out.set(info.key)
}

pub fn GetMapValueType(info: &MapInfo, out: Out<*mut OrtTypeInfo>) -> Result {
    out.give(TypeInfo::tensor(TensorInfo::new(info.value, None)))
}

pub fn GetTensorElementType(info: &TensorInfo, out: Out<Code>) -> Result {
    out.set(info.element)
}

pub fn SetTensorElementType(info: &mut TensorInfo, element: Code) -> Result {
    info.element = element;
    Ok(())
}

pub fn TensorTypeAndShape_HasShape(info: &TensorInfo) -> Result<bool> {
    Ok(info.extents.is_some())
}

pub fn GetDimensionsCount(info: &TensorInfo, out: Out<usize>) -> Result {
    out.set(info.extents().len())
}

pub fn GetDimensions(info: &TensorInfo, out: ArrayOut<i64>, room: usize) -> Result {
    out.fill(room, info.extents().iter().copied())
}

pub fn SetDimensions(info: &mut TensorInfo, extents: Array<i64>, rank: usize) -> Result {
    info.extents = Some(extents.slice(rank, "dimensions")?.into());
    Ok(())
}

pub fn GetSymbolicDimensions(
    info: &TensorInfo,
    out: ArrayOut<*const c_char>,
    room: usize,
) -> Result {
    let name = |axis| info.names.get(axis).map_or(c"", CString::as_c_str).as_ptr();
    out.fill(room, (0..info.extents().len()).map(name))
}

pub fn SetSymbolicDimensions(
    info: &mut TensorInfo,
    names: Array<*const c_char>,
    rank: usize,
) -> Result {
    info.names = names.texts(rank, "names")?.map_ok(terminated).try_collect()?;
    Ok(())
}

/// As in ONNX Runtime, it is -1 if an axis is free.
pub fn GetTensorShapeElementCount(info: &TensorInfo, out: Out<usize>) -> Result {
    let times = |count: usize, &extent: &i64| count.checked_mul(extent.try_into().ok()?);
    out.set(info.extents().iter().try_fold(1, times).unwrap_or(FREE as usize))
}
