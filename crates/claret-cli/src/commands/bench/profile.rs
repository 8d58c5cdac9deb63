//! Each kernel's time on the device, as a table and as a timeline.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use claret::Session;
use itertools::Itertools;
use serde::Serialize;

use super::totals::{self, Total};
use crate::inputs::Inputs;
use crate::report::printable;

/// How many of the costliest kernels are shown ahead of the whole list.
const COSTLIEST: usize = 10;

#[derive(Serialize)]
pub struct Kernel {
    operator: String,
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
    #[serde(skip)]
    first: claret::KernelProfile,
}

pub fn median_ms(times: &[Duration]) -> f64 {
    let sorted = times.iter().sorted().collect_vec();
    (*sorted[(sorted.len() - 1) / 2] + *sorted[sorted.len() / 2]).as_secs_f64() * 500.0
}

/// Each launch of a run, with the median of its times in so many `runs`.
pub fn measure(session: &Session, inputs: &Inputs, runs: usize) -> Result<Vec<Kernel>> {
    let runs: Vec<_> = (0..runs).map(|_| session.profile(inputs.iter())).try_collect()?;
    let kernel = |(step, first): (usize, &claret::KernelProfile)| {
        // Random numbers can make one run take another course than the next.
        let ms = median_ms(&runs.iter().filter_map(|run| Some(run.get(step)?.time)).collect_vec());
        Kernel {
            operator: totals::main_operator(first),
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
            first: first.clone(),
        }
    };
    Ok(runs[0].iter().enumerate().map(kernel).collect())
}

/// The kernels in Chrome's trace event format, whose times are in microseconds.
pub fn trace(kernels: &[Kernel]) -> String {
    let at_median = |kernel: &Kernel| {
        let mut launch = kernel.first.clone();
        launch.time = Duration::from_secs_f64(kernel.ms / 1e3);
        launch
    };
    let trace = claret::Trace::new();
    trace.add_launches(kernels.iter().map(at_median), Instant::now());
    format!("{{\"traceEvents\": {}}}", trace.to_json())
}

pub fn by_operator(kernels: &[Kernel]) -> Vec<Total> {
    totals::add_up(kernels.iter().map(|kernel| (kernel.operator.as_str(), kernel.ms)))
}

pub fn write(kernels: &[Kernel], out: &mut impl Write) -> io::Result<()> {
    let steps = (0..kernels.len()).collect_vec();
    if kernels.len() > COSTLIEST {
        let mut costliest = steps.clone();
        costliest.sort_by(|&a, &b| kernels[b].ms.total_cmp(&kernels[a].ms));
        write_steps("The costliest kernels", kernels, &costliest[..COSTLIEST], out)?;
    }
    write_steps("Every kernel", kernels, &steps, out)
}

fn write_steps(
    title: &str,
    kernels: &[Kernel],
    steps: &[usize],
    out: &mut impl Write,
) -> io::Result<()> {
    let total: f64 = kernels.iter().map(|kernel| kernel.ms).sum();
    writeln!(out, "\n{title}")?;
    writeln!(out, "step\t       µs\tshare\tGFLOP/s\t   GB/s\tgroups\tkernel\tnodes")?;
    for &step in steps {
        let kernel = &kernels[step];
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
    Ok(())
}
