//! `claret run`: one run, and a summary of its outputs.

mod summary;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use claret::{Comparison, Tensor};
use itertools::Itertools;
use serde::Serialize;

use self::summary::{Summary, name_all};
use crate::arguments::ModelArguments;
use crate::files::{self, numpy};
use crate::inputs::InputArguments;
use crate::report::{Format, Report, printable};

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
            let mut classes = outputs.iter().filter_map(|(_, tensor)| tensor.shape().last());
            ensure!(
                classes.any(|&classes| name_all(labels, classes)),
                "--labels has {} lines, which is the last extent of no output: {}",
                labels.len(),
                outputs.iter().map(|(name, tensor)| format!("{name:?} is {tensor}")).join(", ")
            );
        }

        let summarise =
            |((_, tensor), port)| Summary::new(port, tensor, self.top, labels.as_deref());
        let check = |(name, tensor): &(String, Tensor)| {
            let usual = |dtype| Comparison::tolerance(self.model.compile.precision, dtype);
            let comparison = match outputs.get(name) {
                None => Comparison::failure("the model has no such output".into()),
                Some(output) => Comparison::new(
                    output,
                    tensor,
                    self.tolerance.unwrap_or(usual(output.dtype())),
                )?,
            };
            anyhow::Ok(Checked { name: name.clone(), comparison })
        };
        let report = Run {
            device: device.name().into(),
            outputs: outputs.iter().zip(model.outputs()).map(summarise).try_collect()?,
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
