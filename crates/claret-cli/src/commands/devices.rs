//! `claret devices`: what this machine can run models on.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use claret::{Device, Devices, Target};
use indicatif::HumanBytes;
use itertools::Itertools;
use serde::Serialize;

use crate::files;
use crate::report::{Format, Report};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("action").args(["save", "test"])))]
pub struct Arguments {
    /// Save a device's profile, which --target takes on any other machine
    #[arg(long, value_name = "FILE.json", conflicts_with = "json")]
    save: Option<PathBuf>,
    /// Check a device's results and speed, in about a minute, and save a report to attach to a bug
    #[arg(
        long,
        value_name = "REPORT.json",
        num_args = 0..=1,
        default_missing_value = "claret-device-report.json",
        conflicts_with = "json"
    )]
    test: Option<PathBuf>,
    /// The device to save or test: opencl (the best OpenCL device), opencl:N, or part of its name
    #[arg(short, long, default_value = "opencl", requires = "action")]
    device: String,
    #[command(flatten)]
    format: Format,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        if let Some(path) = &self.test {
            return super::device_test::execute(&Device::select(&self.device)?, path);
        }
        if let Some(path) = &self.save {
            let device = Device::select(&self.device)?;
            let profile = device
                .profile()
                .context("only an OpenCL device has a profile; choose one with --device")?;
            let shown = path.display();
            files::write_text(path, &profile.to_json())?;
            return Ok(writeln!(io::stdout(), "saved the profile of {device} to {shown}")?);
        }
        let Devices { devices, opencl_problem } = Device::list()?;
        let describe = |device: &Device| Entry {
            id: device.id(),
            driver: device.driver(),
            obstacle: device.obstacle().map(Into::into),
            target: device.target().clone(),
        };
        let devices = devices.iter().map(describe).collect();
        self.format.print(&Listing { auto: Device::auto()?.id(), devices, opencl_problem })
    }
}

#[derive(Serialize)]
struct Listing {
    auto: String,
    devices: Vec<Entry>,
    opencl_problem: Option<String>,
}

#[derive(Serialize)]
struct Entry {
    id: String,
    driver: Option<String>,
    obstacle: Option<String>,
    #[serde(flatten)]
    target: Target,
}

impl Report for Listing {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for entry in &self.devices {
            let mark = if entry.id == self.auto { " [auto]" } else { "" };
            writeln!(out, "{}: {}{mark}", entry.id, entry.target.name)?;
            entry.write(out)?;
        }
        if let Some(problem) = &self.opencl_problem {
            writeln!(out, "No OpenCL: {problem}")?;
        }
        Ok(())
    }
}

impl Entry {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let target = &self.target;
        if let Some(obstacle) = &self.obstacle {
            writeln!(out, "  cannot be used\t{obstacle}")?;
        }
        let class = format!("{:?}", target.class).to_lowercase();
        writeln!(out, "  class\t{class}, {} compute units", target.compute_units)?;
        // The built-in device has the machine's memory, and no limit of its own.
        if let Some(driver) = &self.driver {
            let total = HumanBytes(target.global_memory);
            let largest = HumanBytes(target.max_allocation);
            writeln!(out, "  driver\t{driver}")?;
            writeln!(out, "  memory\t{total}, {largest} in a buffer")?;
        }
        let items = target.max_group_size;
        let local = HumanBytes(target.local_memory);
        writeln!(out, "  work-groups\t{items} items, {local} of local memory")?;
        let features = [
            ("f16", target.f16),
            ("f64", target.f64),
            ("i64", target.i64),
            ("64-bit atomics", target.atomics64),
            ("images", target.images),
            ("shuffles", target.shuffle_width.is_some()),
            ("async copies", target.async_copy),
            ("SIMD microkernels", target.panel.is_some()),
            ("bf16 products", target.multiplies_bf16()),
        ];
        let features = features.iter().filter(|(_, present)| *present).map(|(name, _)| name);
        writeln!(out, "  features\t{}", features.format(", "))?;
        if !target.matrix_units.is_empty() {
            writeln!(out, "  matrix units\t{}", target.matrix_units.iter().format(", "))?;
        }
        Ok(())
    }
}
