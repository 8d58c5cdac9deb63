//! `claret devices --test`: checks a device's results, and saves a report for a bug.

use std::io::{self, Write};
use std::mem::discriminant;
use std::path::Path;

use anyhow::Result;
use claret::{Device, DeviceTestResult, Probed, Profile, Rate};
use itertools::Itertools;
use serde::Serialize;

use crate::files;
use crate::report::printable;

/// Some tests failed.
#[derive(Debug, thiserror::Error)]
#[error("{failed} of {all} tests failed; please attach the report to a bug")]
pub struct Failures {
    failed: usize,
    all: usize,
}

#[derive(Serialize)]
struct Report<'a> {
    claret: &'static str,
    system: String,
    device: &'a str,
    driver: Option<String>,
    /// The step under way, which remains if the driver ends the process.
    unfinished: Option<String>,
    tests: Vec<Entry>,
    #[serde(flatten)]
    probed: Option<Probed>,
    profile: Option<&'a Profile>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    #[serde(flatten)]
    result: DeviceTestResult,
}

impl Report<'_> {
    fn save(&mut self, path: &Path, unfinished: Option<&str>) -> Result<()> {
        self.unfinished = unfinished.map(Into::into);
        files::write_text(path, &(serde_json::to_string_pretty(self)? + "\n"))
    }

    /// `rate` in words, beside the first of its kind, which is the device's limit unless a test has failed.
    fn describe(&self, rate: Rate) -> String {
        let (unit, first) = match rate {
            Rate::BytesPerSecond(_) => ("GB/s", "memory"),
            Rate::FlopsPerSecond(_) => ("GFLOP/s", "arithmetic"),
        };
        let speed = in_billions(rate);
        let passed = self.tests.iter().take_while(|entry| entry.result.passed);
        let mut earlier = passed.filter_map(|entry| entry.result.rate);
        match earlier.find(|other| discriminant(other) == discriminant(&rate)) {
            Some(limit) => {
                format!("{speed:.1} {unit}, {:.2} of {first}'s", speed / in_billions(limit))
            }
            None => format!("{speed:.1} {unit}"),
        }
    }
}

fn in_billions(rate: Rate) -> f64 {
    let (Rate::BytesPerSecond(count) | Rate::FlopsPerSecond(count)) = rate;
    count / 1e9
}

pub fn execute(device: &Device, path: &Path) -> Result<()> {
    let mut out = io::stdout();
    let mut report = Report {
        claret: env!("CARGO_PKG_VERSION"),
        system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        device: device.name(),
        driver: device.driver(),
        unfinished: None,
        tests: Vec::new(),
        probed: None,
        profile: device.profile(),
    };
    report.save(path, Some("opening the device"))?;
    writeln!(out, "testing {device}")?;
    let probed = report.probed.insert(device.probe()?);
    if !probed.target.matrix_units.is_empty() {
        writeln!(out, "matrix units: {}", probed.target.matrix_units.iter().format(", "))?;
    }
    for failure in &probed.failed_probes {
        writeln!(out, "not used: {}", first_line(failure))?;
    }

    for test in device.tests()? {
        report.save(path, Some(test.name()))?;
        let result = test.run();
        let verdict = if result.passed { "ok" } else { "FAILED" };
        let remark = match result.rate {
            _ if !result.passed => first_line(&result.detail),
            Some(rate) => report.describe(rate),
            None => String::new(),
        };
        let line = format!("{verdict:6}  {:36}{remark}", test.name());
        writeln!(out, "{}", line.trim_end())?;
        report.tests.push(Entry { name: test.name().into(), result });
    }
    report.save(path, None)?;
    writeln!(out, "saved the report to {}", path.display())?;
    match report.tests.iter().filter(|entry| !entry.result.passed).count() {
        0 => Ok(()),
        failed => Err(Failures { failed, all: report.tests.len() }.into()),
    }
}

/// A driver's log can be long, and the report has all of it.
fn first_line(text: &str) -> String {
    printable(text.lines().next().unwrap_or_default())
}
