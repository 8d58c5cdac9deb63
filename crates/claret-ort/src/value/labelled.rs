//! Outputs that a model declares as text or as maps, which claret computes as numbers.

use claret::{Labels, Tensor};
use itertools::Itertools;

use super::strings::Strings;
use super::{Content, Shape, Value};
use crate::status::Result;

impl Value {
    /// What this output stands for.
    pub fn labelled(&self, labels: &Labels) -> Result<Self> {
        let numbers = self.dense()?.to_tensor()?;
        match labels {
            Labels::Texts(texts) => {
                let picked = numbers.as_slice::<i64>()?.iter().map(|&at| &texts[at as usize]);
                Ok(strings(numbers.shape(), picked))
            }
            Labels::IntKeys(keys) => maps(&vector(keys)?, &numbers),
            Labels::TextKeys(keys) => maps(&strings(&[keys.len()], keys.iter()), &numbers),
        }
    }
}

fn strings<'a>(shape: &[usize], texts: impl Iterator<Item = &'a String>) -> Value {
    let items = texts.map(|text| text.as_bytes().into()).collect();
    Content::Strings(Strings::new(Shape::new(shape), items)).into()
}

fn vector<T: claret::Element>(items: &[T]) -> Result<Value> {
    claret::Value::Tensor(Tensor::new([items.len()], items)?).try_into()
}

/// A map from `keys` for each row of `matrix`.
fn maps(keys: &Value, matrix: &Tensor) -> Result<Value> {
    let rows = matrix.as_slice::<f32>()?.chunks(matrix.shape()[1]);
    let maps = rows.map(|row| Value::map(keys, &vector(row)?)).try_collect()?;
    Ok(Content::Sequence(maps).into())
}
