//! A few lines about one output: its range, and its first values or its best classes.

use std::io::{self, Write};
use std::num::NonZeroUsize;

use anyhow::Result;
use claret::{Labels, Port, Tensor};
use itertools::Itertools;
use serde::Serialize;

use crate::report::{number, printable};

/// How many of an output's first values the summary shows.
const SHOWN: usize = 8;

#[derive(Serialize)]
pub struct Summary {
    name: String,
    dtype: String,
    shape: Vec<usize>,
    /// These three leave out infinities and NaN.
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    not_finite: usize,
    first: Vec<f64>,
    /// The texts that those stand for, in an output that the model declares as text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    first_texts: Vec<String>,
    /// The best classes of each row.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    top: Vec<Vec<Class>>,
}

#[derive(Serialize)]
struct Class {
    class: usize,
    score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
}

impl Summary {
    pub fn new(
        port: &Port,
        tensor: &Tensor,
        top: Option<NonZeroUsize>,
        labels: Option<&[String]>,
    ) -> Result<Self> {
        let values = tensor.to_f64()?;
        let finite = || values.iter().copied().filter(|value| value.is_finite());
        let count = finite().count();
        let rows = values.chunks(tensor.shape().last().map_or(1, |&classes| classes.max(1)));
        let first = values.iter().copied().take(SHOWN).collect_vec();
        let mut first_texts = Vec::new();
        let mut keys = None;
        match &port.labels {
            Some(Labels::Texts(texts)) => {
                first_texts.extend(first.iter().map(|&at| texts[at as usize].clone()));
            }
            Some(Labels::TextKeys(texts)) => keys = Some(texts.to_vec()),
            Some(Labels::IntKeys(ints)) => keys = Some(ints.iter().map(i64::to_string).collect()),
            None => {}
        }
        let labels = labels.or(keys.as_deref());
        Ok(Self {
            name: port.name.clone(),
            dtype: tensor.dtype().to_string(),
            shape: tensor.shape().into(),
            min: finite().reduce(f64::min),
            max: finite().reduce(f64::max),
            mean: (count > 0).then(|| finite().sum::<f64>() / count as f64),
            not_finite: values.len() - count,
            first,
            first_texts,
            top: top.map_or(vec![], |k| rows.map(|row| best(row, k.get(), labels)).collect()),
        })
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if !self.first_texts.is_empty() {
            writeln!(out, "{}: text {:?}", printable(&self.name), self.shape)?;
            return self.write_first(out, self.first_texts.iter().map(|text| format!("{text:?}")));
        }
        write!(out, "{}: {} {:?}", printable(&self.name), self.dtype, self.shape)?;
        for (name, value) in [("min", self.min), ("max", self.max), ("mean", self.mean)] {
            if let Some(value) = value {
                write!(out, ", {name} {}", number(value))?;
            }
        }
        if self.not_finite > 0 {
            write!(out, ", {} not finite", self.not_finite)?;
        }
        writeln!(out)?;
        if self.top.is_empty() {
            return self.write_first(out, self.first.iter().map(|&value| number(value)));
        }
        for (row, classes) in self.top.iter().enumerate() {
            if self.top.len() > 1 {
                writeln!(out, "  row {row}")?;
            }
            for Class { class, score, label } in classes {
                let label = label.as_ref().map(|label| format!("\t{}", printable(label)));
                writeln!(out, "  class {class}\t{}{}", number(*score), label.unwrap_or_default())?;
            }
        }
        Ok(())
    }

    fn write_first(
        &self,
        out: &mut impl Write,
        values: impl Iterator<Item = String>,
    ) -> io::Result<()> {
        let more = self.shape.iter().product::<usize>() > SHOWN;
        writeln!(out, "  [{}]", values.chain(more.then(|| "...".into())).format(", "))
    }
}

/// Whether `labels` are for so many `classes`. A blank last line can be one, as in text recognition,
/// or can be left over.
pub fn name_all(labels: &[String], classes: usize) -> bool {
    labels.get(classes..).is_some_and(|rest| rest.iter().all(|line| line.trim().is_empty()))
}

fn best(scores: &[f64], k: usize, labels: Option<&[String]>) -> Vec<Class> {
    let labels = labels.filter(|labels| name_all(labels, scores.len()));
    let ranked = (0..scores.len()).filter(|&class| !scores[class].is_nan());
    let ranked = ranked.sorted_by(|&a, &b| scores[b].total_cmp(&scores[a])).take(k);
    let label = |class: usize| labels.map(|labels| labels[class].clone());
    ranked.map(|class| Class { class, score: scores[class], label: label(class) }).collect()
}
