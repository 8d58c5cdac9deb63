//! `claret run`: one run, and a summary of its outputs.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use claret::{Comparison, Tensor};
use itertools::Itertools;
use serde::Serialize;

use crate::arguments::ModelArguments;
use crate::files::{self, numpy};
use crate::inputs::InputArguments;
use crate::report::{Format, Report, number, printable};

/// How many of an output's first values the summary shows.
const SHOWN: usize = 8;

/// The failure of a run whose outputs are not the expected ones.
#[derive(Debug, thiserror::Error)]
#[error("{0} of the expected outputs did not match")]
pub struct Mismatch(usize);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// Save the outputs, by name
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    /// Print the K best classes along each output's last axis
    #[arg(long, value_name = "K")]
    top: Option<NonZeroUsize>,
    /// The names of the classes, one to a line
    #[arg(long, value_name = "FILE", requires = "top")]
    labels: Option<PathBuf>,
    /// Compare the outputs with these, and exit with status 1 if they differ
    #[arg(long, value_name = "REF.npz")]
    expect: Option<PathBuf>,
    /// The error allowed in floats, relative to the largest expected value [default: 1e-4, or
    /// more for 16-bit outputs and lower precisions]
    #[arg(long, requires = "expect", value_parser = parse_tolerance)]
    tolerance: Option<f64>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    inputs: InputArguments,
}

fn parse_tolerance(text: &str) -> Result<f64> {
    text.parse().ok().filter(|&it| it >= 0.0).context("expected a number from 0 up, such as 1e-3")
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let model = self.model.runnable()?;
        let inputs = self.inputs.read(&model)?;
        let labels = self.labels.as_deref().map(files::read_lines).transpose()?;
        let expected = self.expect.as_deref().map(read_reference).transpose()?;
        let device = self.model.device()?;
        let outputs = self.model.tuned_options()?.build(&model, &device)?.run(inputs.iter())?;
        if let Some(path) = &self.output {
            numpy::write_npz(path, outputs.iter())?;
        }
        if let Some(labels) = &labels {
            ensure!(
                outputs
                    .iter()
                    .any(|(_, it)| it.shape().last().is_some_and(|&n| name_all(labels, n))),
                "--labels has {} lines, which is the last extent of no output: {}",
                labels.len(),
                outputs.iter().map(|(name, tensor)| format!("{name:?} is {tensor}")).join(", ")
            );
        }

        let summarise = |(name, tensor)| Summary::new(name, tensor, self.top, labels.as_deref());
        let check = |(name, tensor): &(String, Tensor)| {
            let usual = |dtype| Comparison::tolerance(self.model.compile.precision, dtype);
            let comparison = match outputs.get(name) {
                None => Comparison::failure("the model has no such output".into()),
                Some(it) => {
                    Comparison::new(it, tensor, self.tolerance.unwrap_or(usual(it.dtype())))?
                }
            };
            anyhow::Ok(Checked { name: name.clone(), comparison })
        };
        let report = Run {
            device: device.name().into(),
            outputs: outputs.iter().map(summarise).try_collect()?,
            comparisons: expected.iter().flatten().map(check).try_collect()?,
        };
        let printed = self.format.print(&report);
        match report.comparisons.iter().filter(|it| !it.comparison.passed).count() {
            0 => printed,
            failures => Err(Mismatch(failures).into()),
        }
    }
}

fn read_reference(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let arrays = numpy::read_npz(&files::read(path)?)
        .with_context(|| format!("cannot use {}", path.display()))?;
    ensure!(!arrays.is_empty(), "{} holds no arrays to compare with", path.display());
    Ok(arrays)
}

#[derive(Serialize)]
struct Run {
    device: String,
    outputs: Vec<Summary>,
    comparisons: Vec<Checked>,
}

#[derive(Serialize)]
struct Checked {
    name: String,
    #[serde(flatten)]
    comparison: Comparison,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    dtype: String,
    shape: Vec<usize>,
    /// These three leave out infinities and NaN.
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    not_finite: usize,
    first: Vec<f64>,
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
    fn new(
        name: &str,
        tensor: &Tensor,
        top: Option<NonZeroUsize>,
        labels: Option<&[String]>,
    ) -> Result<Self> {
        let values = tensor.to_f64()?;
        let finite = || values.iter().copied().filter(|value| value.is_finite());
        let count = finite().count();
        let rows = values.chunks(tensor.shape().last().map_or(1, |&classes| classes.max(1)));
        Ok(Self {
            name: name.into(),
            dtype: tensor.dtype().to_string(),
            shape: tensor.shape().into(),
            min: finite().reduce(f64::min),
            max: finite().reduce(f64::max),
            mean: (count > 0).then(|| finite().sum::<f64>() / count as f64),
            not_finite: values.len() - count,
            first: values.iter().copied().take(SHOWN).collect(),
            top: top.map_or(vec![], |k| rows.map(|row| best(row, k.get(), labels)).collect()),
        })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        write!(out, "{}: {} {:?}", printable(&self.name), self.dtype, self.shape)?;
        for (name, value) in [("min", self.min), ("max", self.max), ("mean", self.mean)] {
            value.map_or(Ok(()), |value| write!(out, ", {name} {}", number(value)))?;
        }
        if self.not_finite > 0 {
            write!(out, ", {} not finite", self.not_finite)?;
        }
        writeln!(out)?;
        if self.top.is_empty() {
            let more = self.shape.iter().product::<usize>() > SHOWN;
            let values = self.first.iter().map(|&value| number(value));
            return writeln!(out, "  [{}]", values.chain(more.then(|| "...".into())).format(", "));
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
}

/// Whether `labels` are for so many `classes`. A blank last line can be one, as in text recognition,
/// or can be left over.
fn name_all(labels: &[String], classes: usize) -> bool {
    labels.get(classes..).is_some_and(|rest| rest.iter().all(|line| line.trim().is_empty()))
}

fn best(scores: &[f64], k: usize, labels: Option<&[String]>) -> Vec<Class> {
    let labels = labels.filter(|labels| name_all(labels, scores.len()));
    let ranked = (0..scores.len()).filter(|&class| !scores[class].is_nan());
    let ranked = ranked.sorted_by(|&a, &b| scores[b].total_cmp(&scores[a])).take(k);
    let label = |class: usize| labels.map(|labels| labels[class].clone());
    ranked.map(|class| Class { class, score: scores[class], label: label(class) }).collect()
}

impl Report for Run {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.outputs.iter().try_for_each(|summary| summary.write(out))?;
        for Checked { name, comparison: Comparison { passed, detail, .. } } in &self.comparisons {
            let verdict = if *passed { "matches" } else { "DIFFERS" };
            writeln!(out, "{} {verdict}: {detail}", printable(name))?;
        }
        Ok(())
    }
}
