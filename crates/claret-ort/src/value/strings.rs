//! Tensors of strings, which are any bytes.

use std::ffi::{CStr, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

use itertools::Itertools;

use super::{Content, Shape, Value};
use crate::abi::{Array, ArrayOut, Out};
use crate::status::{Result, invalid};

pub struct Strings {
    pub shape: Shape,
    items: Mutex<Vec<Vec<u8>>>,
}

/// A vector of `len` default items, unless there is no room for so many of that `unit`.
fn defaults<T: Clone + Default>(len: usize, unit: &str) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let no_room = |_| invalid(format!("there is no room for {len} {unit}"));
    items.try_reserve_exact(len).map_err(no_room)?;
    items.resize(len, T::default());
    Ok(items)
}

impl Strings {
    pub fn new(shape: Shape, items: Vec<Vec<u8>>) -> Self {
        Self { shape, items: items.into() }
    }

    /// A tensor in which each string is empty.
    pub fn empty(shape: Shape) -> Result<Self> {
        let items = defaults(shape.bytes(1)?, "strings")?;
        Ok(Self::new(shape, items))
    }

    pub fn overwrite(&self, source: &Self) -> Result {
        let (own, needed) = (&self.shape.extents, &source.shape.extents);
        if own != needed {
            return Err(invalid(format!(
                "it is {needed:?}, and the value given for it is {own:?}"
            )));
        }
        let items = source.items().clone();
        *self.items() = items;
        Ok(())
    }

    pub fn items(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn items(value: &Value) -> Result<MutexGuard<'_, Vec<Vec<u8>>>> {
    match &**value {
        Content::Strings(strings) => Ok(strings.items()),
        other => Err(other.is_not("a tensor of strings")),
    }
}

/// Does `work` with the string at `index`.
fn with_item(value: &Value, index: usize, work: impl FnOnce(&mut Vec<u8>) -> Result) -> Result {
    let mut items = items(value)?;
    let len = items.len();
    let outside = || invalid(format!("there is no string {index} among {len}"));
    work(items.get_mut(index).ok_or_else(outside)?)
}

fn check_count(given: usize, held: usize) -> Result {
    if given == held {
        Ok(())
    } else {
        Err(invalid(format!("there are {held} strings, not {given}")))
    }
}

fn check_room(room: usize, needed: usize) -> Result {
    if room >= needed {
        Ok(())
    } else {
        Err(invalid(format!("it needs {needed} bytes, not {room}")))
    }
}

pub fn FillStringTensor(value: &Value, strings: Array<*const c_char>, count: usize) -> Result {
    let mut items = items(value)?;
    check_count(count, items.len())?;
    let strings = strings.strings(count, "strings")?;
    *items = strings.map_ok(|string| string.to_bytes().to_vec()).try_collect()?;
    Ok(())
}

pub fn FillStringTensorElement(value: &Value, string: &CStr, index: usize) -> Result {
    with_item(value, index, |item| {
        *item = string.to_bytes().into();
        Ok(())
    })
}

pub fn GetResizedStringTensorElementBuffer(
    value: &Value,
    index: usize,
    len: usize,
    out: Out<*mut c_char>,
) -> Result {
    with_item(value, index, |item| {
        *item = defaults(len, "bytes")?;
        out.set(item.as_mut_ptr().cast())
    })
}

pub fn GetStringTensorDataLength(value: &Value, out: Out<usize>) -> Result {
    out.set(items(value)?.iter().map(Vec::len).sum())
}

/// Writes the strings end to end, and where each starts.
pub fn GetStringTensorContent(
    value: &Value,
    bytes: ArrayOut<u8>,
    room: usize,
    offsets: ArrayOut<usize>,
    count: usize,
) -> Result {
    let items = items(value)?;
    check_count(count, items.len())?;
    check_room(room, items.iter().map(Vec::len).sum())?;
    bytes.fill(room, items.iter().flatten().copied())?;
    let start = |end: &mut usize, item: &Vec<u8>| Some(std::mem::replace(end, *end + item.len()));
    offsets.fill(count, items.iter().scan(0, start))
}

pub fn GetStringTensorElementLength(value: &Value, index: usize, out: Out<usize>) -> Result {
    with_item(value, index, |item| out.set(item.len()))
}

pub fn GetStringTensorElement(
    value: &Value,
    room: usize,
    index: usize,
    out: ArrayOut<u8>,
) -> Result {
    with_item(value, index, |item| {
        check_room(room, item.len())?;
        out.fill(room, item.iter().copied())
    })
}
