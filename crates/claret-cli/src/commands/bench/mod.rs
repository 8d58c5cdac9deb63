//! `claret bench`: how long a model takes, and where the time goes.

mod profile;
mod totals;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use claret::{Port, Tensor};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use serde::Serialize;

use self::profile::{Kernel, median_ms};
use self::totals::Total;
use crate::arguments::ModelArguments;
use crate::files::{self, numpy};
use crate::inputs::InputArguments;
use crate::report::{Format, Report};

/// The fewest runs that a median is taken over, unless `--runs` asks for fewer.
const MIN_RUNS: usize = 3;
/// The most runs that each kernel's median is taken over.
const PROFILED_RUNS: usize = 21;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// Time this many runs for each measure
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    runs: Option<NonZeroUsize>,
    /// Time runs for this long for each measure, after a fifth as long to warm up
    #[arg(long, value_name = "S", default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Also report each kernel's time on the device
    #[arg(long)]
    profile: bool,
    /// Save the kernels' times, end to end, as a timeline that Perfetto opens
    #[arg(long, value_name = "OUT.json")]
    trace: Option<PathBuf>,
    /// Save the outputs of the last timed run from host to host, by name
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    inputs: InputArguments,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Arguments {
    pub fn execute(self, started: Instant) -> Result<()> {
        let model = self.model.runnable()?;
        let inputs = self.inputs.read(&model)?.seed(&model, &self.model.compile.dims)?;
        let device = self.model.device()?;
        let session = self.model.tuned_options()?.build(&model, &device);
        let session = session.map_err(|error| inputs.explain(&model, error))?;
        session.run(inputs.iter()).map_err(|error| inputs.explain(&model, error))?;
        let first_result_s = started.elapsed().as_secs_f64();

        let (times, outputs) = self.measure("host to host", || session.run(inputs.iter()))?;
        if let Some(path) = &self.output {
            numpy::write_npz(path, outputs.iter())?;
        }
        drop(outputs);
        let resident: Vec<(&str, Tensor)> = inputs
            .iter()
            .map(|(name, tensor)| tensor.to_device(&device).map(|tensor| (name, tensor)))
            .try_collect()?;
        let (resident_times, _) = self.measure("resident", || {
            session.run_on_device(resident.iter().map(|(name, tensor)| (name, tensor)))
        })?;

        let stats = session.stats();
        let profiled_runs = times.len().min(PROFILED_RUNS);
        let mut kernels = Vec::new();
        if self.profile || self.trace.is_some() {
            kernels = profile::measure(&session, &inputs, profiled_runs)?;
        }
        if let Some(path) = &self.trace {
            files::write_text(path, &profile::trace(&kernels))?;
        }
        self.format.print(&Bench {
            device: device.name().into(),
            precision: self.model.compile.precision.to_string(),
            inputs: inputs.iter().map(|(name, it)| (name.into(), it.shape().into())).collect(),
            folded_inputs: Port::folded(&inputs.ports(&model)),
            runs: times.len(),
            median_ms: median_ms(&times),
            resident_ms: median_ms(&resident_times),
            first_result_s,
            planning_s: stats.planning.as_secs_f64(),
            stages: stats.stages,
            launches: stats.launches,
            kernels: stats.kernels,
            weight_bytes: stats.weight_bytes,
            planned_bytes: stats.planned_bytes,
            peak_bytes: peak_bytes(),
            operators: self.profile.then(|| profile::by_operator(&kernels)),
            profile: self.profile.then_some(kernels),
        })
    }

    /// The time of each run after warming up, and the last one's result.
    fn measure<T>(
        &self,
        name: &'static str,
        run: impl Fn() -> Result<T, claret::Error>,
    ) -> Result<(Vec<Duration>, T)> {
        let bar = ProgressBar::new(100)
            .with_style(ProgressStyle::with_template("Timing {bar:40} {msg}")?)
            .with_message(name)
            .with_finish(ProgressFinish::AndClear);
        let warming = Instant::now();
        run()?;
        while self.runs.is_none() && warming.elapsed() < self.seconds / 5 {
            run()?;
        }
        let mut times = Vec::new();
        let timing = Instant::now();
        loop {
            let start = Instant::now();
            let result = run()?;
            times.push(start.elapsed());
            let share = |runs: usize| times.len() as f64 / runs as f64;
            let done = match self.runs {
                Some(runs) => share(runs.get()),
                None => share(MIN_RUNS).min(timing.elapsed().div_duration_f64(self.seconds)),
            };
            if done >= 1.0 {
                return Ok((times, result));
            }
            bar.set_position((done * 100.0) as u64);
        }
    }
}

/// The most memory that the process has had resident, mapped files included. Only Linux says.
fn peak_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim_end_matches("kB").trim().parse::<usize>().ok()? << 10)
}

#[derive(Serialize)]
struct Bench {
    device: String,
    precision: String,
    inputs: std::collections::BTreeMap<String, Vec<usize>>,
    #[serde(skip)]
    folded_inputs: Vec<String>,
    runs: usize,
    median_ms: f64,
    resident_ms: f64,
    first_result_s: f64,
    planning_s: f64,
    stages: usize,
    launches: usize,
    kernels: usize,
    weight_bytes: usize,
    planned_bytes: usize,
    peak_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operators: Option<Vec<Total>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Vec<Kernel>>,
}

impl Report for Bench {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let size = |bytes: usize| indicatif::HumanBytes(bytes as u64);
        writeln!(out, "device\t{}, {}", self.device, self.precision)?;
        for input in &self.folded_inputs {
            writeln!(out, "input\t{input}")?;
        }
        writeln!(out, "host to host\t{:.3} ms, the median of {} runs", self.median_ms, self.runs)?;
        writeln!(out, "resident\t{:.3} ms", self.resident_ms)?;
        writeln!(out, "first result\t{:.2} s", self.first_result_s)?;
        writeln!(out, "launches\t{}, of {} kernels", self.launches, self.kernels)?;
        writeln!(out, "weights\t{}", size(self.weight_bytes))?;
        writeln!(out, "activations\t{}", size(self.planned_bytes))?;
        if let Some(bytes) = self.peak_bytes {
            writeln!(out, "peak memory\t{}", size(bytes))?;
        }
        if let Some(operators) = &self.operators {
            totals::write(operators, out)?;
        }
        if let Some(kernels) = &self.profile {
            profile::write(kernels, out)?;
        }
        Ok(())
    }
}
