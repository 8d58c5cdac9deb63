//! Tests a device by running small graphs there and on the built-in CPU device.

mod case;
mod language;
mod templates;
mod timed;

use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

use self::case::{Case, Work};
use crate::compile::Source;
use crate::{Comparison, Device, Result, Session, SessionOptions, Target, Tensor, Tuning, panics};

/// How often a case is timed. The shortest time counts.
const TIMINGS: usize = 3;

/// One test of a device: see [`Device::tests`].
pub struct DeviceTest {
    name: String,
    define: Box<dyn Fn() -> Result<Case>>,
    device: Device,
    reference: Device,
}

/// What a [`DeviceTest`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceTestResult {
    /// Whether every output was right.
    pub passed: bool,
    /// The error of the first output that is wrong, or else of the first. If there was none, why not.
    pub detail: String,
    /// The speed, if the test is timed and the driver tells times.
    pub rate: Option<Rate>,
}

/// The speed of a timed [`DeviceTest`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rate {
    /// Of memory that was read or written.
    BytesPerSecond(f64),
    /// Of floating-point operations.
    FlopsPerSecond(f64),
}

/// What opening a device showed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Probed {
    /// What it proved able to do, which may be less than [it claims](Device::target).
    pub target: Target,
    /// Each probe that failed, and how.
    pub failed_probes: Vec<String>,
}

impl Device {
    /// Opens the device, which probes each capability that its driver does not promise.
    pub fn probe(&self) -> Result<Probed> {
        let Some(open) = self.transfers()? else {
            return Ok(Probed { target: self.target().clone(), failed_probes: Vec::new() });
        };
        let failed_probes = open.context.device().failed_probes.clone();
        Ok(Probed { target: open.context.target().clone(), failed_probes })
    }

    /// Tests of the device's scalar operations and of each template, and then some that are timed.
    /// Of those, the first with each kind of [`Rate`] measures the device's own limit.
    pub fn tests(&self) -> Result<Vec<DeviceTest>> {
        let reference = Self::host()?;
        let cases = language::cases(self.target()).into_iter();
        let cases = cases.chain(templates::cases()).chain(timed::cases(self.target()));
        let test = |(name, define)| DeviceTest {
            name,
            define,
            device: self.clone(),
            reference: reference.clone(),
        };
        Ok(cases.map(test).collect())
    }
}

impl DeviceTest {
    /// What it tests.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs it. An error is a failure.
    pub fn run(&self) -> DeviceTestResult {
        let failure = |error: crate::Error| DeviceTestResult {
            passed: false,
            detail: error.to_string(),
            rate: None,
        };
        panics::catch(|| self.compare()).unwrap_or_else(failure)
    }

    fn compare(&self) -> Result<DeviceTestResult> {
        let case = (self.define)()?;
        let options = SessionOptions::new().tuning(Tuning::default());
        let open = |device, options: &SessionOptions| {
            Session::open(Source::Graph(case.graph.clone().into()), device, options)
        };
        let expected = open(&self.reference, &options)?.run(case.named_inputs())?.into_vec();
        let session = open(&self.device, &options.precision(case.precision))?;
        let actual = session.run(case.named_inputs())?.into_vec();
        let Comparison { passed, detail, .. } = first_wrong(&actual, &expected, case.tolerance)?;
        let rate = rate(&session, &case)?;
        Ok(DeviceTestResult { passed, detail, rate })
    }
}

/// The comparison of the first output that is wrong, or else of the first.
fn first_wrong(actual: &[Tensor], expected: &[Tensor], tolerance: f64) -> Result<Comparison> {
    let compare = |(actual, expected)| Comparison::new(actual, expected, tolerance);
    let all: Vec<_> = actual.iter().zip_eq(expected).map(compare).try_collect()?;
    Ok(all.into_iter().find_or_first(|it| !it.passed).expect("a case has outputs"))
}

fn rate(session: &Session, case: &Case) -> Result<Option<Rate>> {
    let Some(work) = case.work else { return Ok(None) };
    let mut least = Duration::MAX;
    for _ in 0..TIMINGS {
        let kernels = session.profile(case.named_inputs())?;
        least = least.min(kernels.iter().map(|kernel| kernel.time).sum());
    }
    let seconds = least.as_secs_f64();
    let rate = match work {
        Work::Bytes(bytes) => Rate::BytesPerSecond(bytes as f64 / seconds),
        Work::Flops(flops) => Rate::FlopsPerSecond(flops as f64 / seconds),
    };
    // Mesa 22 says that every launch takes no time.
    Ok((least >= Duration::from_micros(1)).then_some(rate))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_output_among_right_ones_fails() {
        let outputs = |second: f32| [1.0, second, 3.0].map(|it| Tensor::new([1], [it]).unwrap());
        assert!(first_wrong(&outputs(2.0), &outputs(2.0), 1e-4).unwrap().passed);
        assert!(!first_wrong(&outputs(2.1), &outputs(2.0), 1e-4).unwrap().passed);
    }
}
