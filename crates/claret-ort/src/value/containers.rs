//! Sequences and maps. What goes into one or comes out of it is a copy.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use claret::{DType, Tensor};
use itertools::Itertools;
use ort_sys::{ONNXType, OrtValue};

use super::dense::Dense;
use super::strings::Strings;
use super::{Content, Shape, Value};
use crate::abi::{Array, Code, Out, Unused};
use crate::status::{Result, invalid};

/// A map is two values to C: its keys, and then its values.
const MAP_PARTS: usize = 2;

/// Its items are replaced when a run writes an output over it.
pub struct Sequence(Mutex<Vec<Value>>);

impl Sequence {
    pub fn items(&self) -> MutexGuard<'_, Vec<Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FromIterator<Value> for Sequence {
    fn from_iter<Items: IntoIterator<Item = Value>>(items: Items) -> Self {
        Self(Vec::from_iter(items).into())
    }
}

impl Value {
    pub fn copy(&self) -> Result<Self> {
        let content = match &**self {
            Content::Dense(dense) => Content::Dense(Dense::holding(dense.to_tensor()?)?),
            Content::Strings(it) => {
                Content::Strings(Strings::new(it.shape.clone(), it.items().clone()))
            }
            Content::Sequence(it) => Content::Sequence(it.items().iter().cloned().collect()),
            // Nothing can change these.
            Content::Absent | Content::Map { .. } => return Ok(self.clone()),
        };
        Ok(content.into())
    }

    /// A vector of the elements at these `positions` of a tensor.
    fn gather(&self, positions: &[usize]) -> Result<Self> {
        let shape = [positions.len()];
        if let Content::Strings(strings) = &**self {
            let items = strings.items();
            let items = positions.iter().map(|&at| items[at].clone()).collect();
            return Ok(Content::Strings(Strings::new(Shape::new(shape), items)).into());
        }
        let dense = self.dense()?;
        let elements = dense.bytes()?.chunks(dense.dtype.size()).collect_vec();
        let bytes = positions.iter().flat_map(|&at| elements[at]).copied().collect_vec();
        Ok(Content::Dense(Dense::holding(Tensor::from_bytes(dense.dtype, shape, &bytes)?)?).into())
    }

    /// As in ONNX Runtime, the entries are sorted, and the first one of a key counts.
    pub fn map(keys: &Self, values: &Self) -> Result<Self> {
        let order = match &**keys {
            Content::Strings(strings) => sorted_positions(&strings.items()),
            Content::Dense(dense) if dense.dtype == DType::I64 => {
                sorted_positions(dense.to_tensor()?.as_slice::<i64>()?)
            }
            _ => return Err(invalid("a map's keys must be a tensor of strings or of int64")),
        };
        let key_count = keys.described()?.1.bytes(1)?;
        let value_count = values.described()?.1.bytes(1)?;
        if key_count != value_count {
            return Err(invalid(format!("there are {key_count} keys and {value_count} values")));
        }
        Ok(Content::Map { keys: keys.gather(&order)?, values: values.gather(&order)? }.into())
    }

    fn sequence(items: &[&Self]) -> Result<Self> {
        let are_maps = items.iter().all(|item| matches!(***item, Content::Map { .. }));
        if !are_maps {
            let elements: Vec<_> = items.iter().map(|item| item.described()).try_collect()?;
            if !elements.iter().map(|(element, _)| element).all_equal() {
                return Err(invalid("the tensors of a sequence must have one element type"));
            }
        }
        Ok(Content::Sequence(items.iter().map(|item| item.copy()).try_collect()?).into())
    }
}

fn sorted_positions<Key: Ord>(keys: &[Key]) -> Vec<usize> {
    (0..keys.len()).sorted_by_key(|&at| &keys[at]).dedup_by(|&a, &b| keys[a] == keys[b]).collect()
}

pub fn CreateValue(
    parts: Array<*const OrtValue>,
    count: usize,
    kind: Code,
    out: Out<*mut OrtValue>,
) -> Result {
    const SEQUENCE: Code = ONNXType::ONNX_TYPE_SEQUENCE as Code;
    const MAP: Code = ONNXType::ONNX_TYPE_MAP as Code;

    let parts = parts.objects::<Value>(count, "values")?.enumerate();
    let parts: Vec<&Value> = parts
        .map(|(at, part)| part.map_err(|status| status.within(format!("value {at}"))))
        .try_collect()?;
    out.give(match (kind, &parts[..]) {
        (SEQUENCE, items) => Value::sequence(items)?,
        (MAP, [keys, values]) => Value::map(keys, values)?,
        (MAP, _) => return Err(invalid(format!("a map is made of two tensors, not {count}"))),
        _ => return Err(invalid(format!("type {kind} is neither a sequence nor a map"))),
    })
}

fn part_count(value: &Content) -> Result<usize> {
    match value {
        Content::Sequence(sequence) => Ok(sequence.items().len()),
        Content::Map { .. } => Ok(MAP_PARTS),
        other => Err(other.is_not("a sequence or a map")),
    }
}

pub fn GetValueCount(value: &Value, out: Out<usize>) -> Result {
    out.set(part_count(value)?)
}

pub fn GetValue(
    value: &Value,
    index: c_int,
    _allocator: Unused,
    out: Out<*mut OrtValue>,
) -> Result {
    let count = part_count(value)?;
    let part = match (&**value, usize::try_from(index)) {
        (Content::Sequence(sequence), Ok(index)) => sequence.items().get(index).cloned(),
        (Content::Map { keys, values }, Ok(index)) => {
            [keys, values].into_iter().nth(index).cloned()
        }
        _ => None,
    };
    let part = part.ok_or_else(|| invalid(format!("there is no part {index} among {count}")))?;
    out.give(part.copy()?)
}
