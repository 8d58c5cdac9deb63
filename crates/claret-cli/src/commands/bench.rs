//! `claret bench`: how long a model takes, and where the time goes.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use claret::{Session, Tensor};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use crate::arguments::ModelArguments;
use crate::files::{self, numpy};
use crate::inputs::{InputArguments, Inputs};
use crate::report::{Format, Report, printable};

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
        let session = self.model.tuned_options()?.build(&model, &device)?;
        session.run(inputs.iter())?;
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
        let wanted = self.profile || self.trace.is_some();
        let kernels = wanted.then(|| profile(&session, &inputs, profiled_runs)).transpose()?;
        if let (Some(path), Some(kernels)) = (&self.trace, &kernels) {
            files::write_text(path, &trace(kernels))?;
        }
        self.format.print(&Bench {
            device: device.name().into(),
            precision: self.model.compile.precision.to_string(),
            inputs: inputs.iter().map(|(name, it)| (name.into(), it.shape().into())).collect(),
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
            profile: kernels.filter(|_| self.profile),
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
        let (mut times, timing) = (Vec::new(), Instant::now());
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

fn median_ms(times: &[Duration]) -> f64 {
    let sorted = times.iter().sorted().collect_vec();
    (*sorted[(sorted.len() - 1) / 2] + *sorted[sorted.len() / 2]).as_secs_f64() * 500.0
}

fn profile(session: &Session, inputs: &Inputs, runs: usize) -> Result<Vec<Kernel>> {
    let runs: Vec<_> = (0..runs).map(|_| session.profile(inputs.iter())).try_collect()?;
    let kernel = |(step, first): (usize, &claret::KernelProfile)| {
        // Random numbers can make one run take another course than the next.
        let ms = median_ms(&runs.iter().filter_map(|run| Some(run.get(step)?.time)).collect_vec());
        Kernel {
            label: first.label.clone(),
            config: first.config.clone(),
            nodes: first.nodes.clone(),
            grid: first.grid,
            group_size: first.group_size,
            ms,
            flops: first.flops,
            bytes: first.bytes,
            flops_per_s: first.flops as f64 / ms * 1e3,
            bytes_per_s: first.bytes as f64 / ms * 1e3,
        }
    };
    Ok(runs[0].iter().enumerate().map(kernel).collect())
}

/// The kernels in Chrome's trace event format, whose times are in microseconds.
fn trace(kernels: &[Kernel]) -> String {
    let events = kernels.iter().scan(0.0, |clock, kernel| {
        let (start, length) = (*clock, kernel.ms * 1e3);
        *clock += length;
        Some(json!({"name": kernel.label, "ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": length, "args": kernel}))
    });
    json!({"traceEvents": events.collect_vec()}).to_string()
}

#[derive(Serialize)]
struct Bench {
    device: String,
    precision: String,
    inputs: std::collections::BTreeMap<String, Vec<usize>>,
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
    profile: Option<Vec<Kernel>>,
}

#[derive(Serialize)]
struct Kernel {
    label: String,
    config: String,
    nodes: Vec<String>,
    grid: [u32; 3],
    group_size: [u32; 3],
    ms: f64,
    flops: u64,
    bytes: u64,
    flops_per_s: f64,
    bytes_per_s: f64,
}

impl Report for Bench {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let size = |bytes: usize| indicatif::HumanBytes(bytes as u64);
        writeln!(out, "device\t{}, {}", self.device, self.precision)?;
        for (name, shape) in &self.inputs {
            writeln!(out, "input\t{} {shape:?}", printable(name))?;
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
        self.profile.as_ref().map_or(Ok(()), |kernels| write_profile(kernels, out))
    }
}

fn write_profile(kernels: &[Kernel], out: &mut impl Write) -> io::Result<()> {
    let total: f64 = kernels.iter().map(|kernel| kernel.ms).sum();
    writeln!(out, "\nstep\t       µs\tshare\tGFLOP/s\t   GB/s\tgroups\tkernel\tnodes")?;
    for (step, kernel) in kernels.iter().enumerate() {
        // The rest are in the JSON: a fused layer can have dozens.
        let first = kernel.nodes.first().map_or(String::new(), |node| printable(node));
        let more = (kernel.nodes.len() > 1).then(|| format!(" +{}", kernel.nodes.len() - 1));
        writeln!(
            out,
            "{step:4}\t{:9.1}\t{:4.1}%\t{:7.0}\t{:7.1}\t{:6}\t{}\t{first}{}",
            kernel.ms * 1e3,
            kernel.ms / total * 100.0,
            kernel.flops_per_s / 1e9,
            kernel.bytes_per_s / 1e9,
            kernel.grid.into_iter().map(u64::from).product::<u64>(),
            printable(&kernel.label),
            more.unwrap_or_default(),
        )?;
    }
    writeln!(out, " all\t{:9.1}", total * 1e3)
}
