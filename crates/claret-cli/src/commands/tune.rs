//! `claret tune`: finds the fastest configs of a model's kernels on this device, and keeps them.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use claret::{Round, Tuning};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::arguments::ModelArguments;
use crate::inputs::InputArguments;
use crate::report::{Format, Report};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// How long to search, such as 90s or 5min
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    budget: Duration,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    inputs: InputArguments,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let table = self.model.device.tuning.clone().or_else(Tuning::default_path);
        let table = table.context("there is nowhere to keep the results; give --tuning FILE")?;
        let model = self.model.runnable()?;
        let device = self.model.device()?;
        let inputs = self.inputs.read(&model)?.seed(&model, &self.model.compile.dims)?;
        let bar = ProgressBar::new(self.budget.as_secs())
            .with_style(ProgressStyle::with_template("Tuning {bar:40} {pos}/{len} s {msg}")?)
            .with_finish(ProgressFinish::AndClear);
        let started = Instant::now();
        let ms = |time: Duration| time.as_secs_f64() * 1e3;
        let mut tuned = Tuned { device: device.name().into(), table, ..Tuned::default() };
        let after_round = |round: Round<'_>| {
            tuned.before_ms = ms(round.before);
            tuned.after_ms = ms(round.after);
            tuned.trials.extend(round.trials.into_iter().map(|trial| Trial {
                problem: trial.problem,
                config: trial.config,
                ms: trial.time.as_ref().ok().copied().map(ms),
                failure: trial.time.err(),
            }));
            bar.set_position(started.elapsed().as_secs());
            bar.set_message(format!("{:.3} ms, from {:.3}", tuned.after_ms, tuned.before_ms));
            round.best.merge_into(&tuned.table)
        };
        let options = self.model.options().progress(|_| ());
        let search = options.tune(&model, &device, inputs.iter(), self.budget, after_round);
        search.map_err(|error| inputs.explain(&model, error))?;
        drop(bar);
        self.format.print(&tuned)
    }
}

#[derive(Default, Serialize)]
struct Tuned {
    device: String,
    table: PathBuf,
    before_ms: f64,
    after_ms: f64,
    trials: Vec<Trial>,
}

#[derive(Serialize)]
struct Trial {
    problem: String,
    config: serde_json::Value,
    ms: Option<f64>,
    failure: Option<String>,
}

impl Report for Tuned {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let failed = self.trials.iter().filter(|trial| trial.failure.is_some()).count();
        writeln!(out, "device\t{}", self.device)?;
        writeln!(out, "configs\t{} tried, of which {failed} failed", self.trials.len())?;
        writeln!(out, "kernel time\t{:.3} ms, from {:.3} ms", self.after_ms, self.before_ms)?;
        writeln!(out, "table\t{}", self.table.display())
    }
}
