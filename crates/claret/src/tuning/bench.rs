//! Runs a model with configs that are on trial, checks its outputs, and times it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use claret_schedule::Config;
use itertools::Itertools;

use super::Tuning;
use crate::{
    Comparison, Device, Error, Model, Precision, Result, Session, SessionOptions, Tensor,
    TensorView,
};

/// The runs that each time is taken from.
const RUNS: usize = 7;

/// A config to try for a problem.
pub(super) struct Candidate {
    pub problem: String,
    pub config: Config,
}

/// The time of all a problem's launches with a candidate, or why that cannot be used.
pub(super) type Outcome = std::result::Result<Duration, String>;

/// A problem's launches in one run.
#[derive(Clone)]
pub(super) struct Measured {
    pub time: Duration,
    pub config: Config,
    pub alternatives: Arc<[Config]>,
}

pub(super) struct Bench<'a> {
    options: SessionOptions,
    model: &'a Model,
    /// The device as the options configure it.
    pub device: Device,
    inputs: Vec<(String, TensorView<'a>)>,
    /// What the default configs give.
    expected: Vec<Tensor>,
}

impl<'a> Bench<'a> {
    /// A bench, and the session with the default configs that gave it the outputs to expect.
    pub fn new(
        options: &SessionOptions,
        model: &'a Model,
        device: &Device,
        inputs: Vec<(String, TensorView<'a>)>,
    ) -> Result<(Self, Session)> {
        let options = SessionOptions { seed: Some(0), ..options.clone() };
        let defaults = options.clone().tuning(Tuning::default()).build(model, device)?;
        let device = defaults.device().clone();
        let mut bench = Self { options, model, device, inputs, expected: Vec::new() };
        bench.expected = defaults.run(bench.inputs())?.into_vec();
        Ok((bench, defaults))
    }

    fn inputs(&self) -> impl Iterator<Item = (&str, TensorView<'a>)> {
        self.inputs.iter().map(|(name, input)| (&name[..], *input))
    }

    /// A session whose outputs have been found right.
    fn checked(&self, options: SessionOptions) -> Result<Session> {
        let session = options.build(self.model, &self.device)?;
        let outputs = session.run(self.inputs())?.into_vec();
        for (got, expected) in outputs.iter().zip(&self.expected) {
            self.check(got, expected)?;
        }
        Ok(session)
    }

    /// Configs sum in different orders, so floats need only agree to within rounding.
    fn check(&self, got: &Tensor, expected: &Tensor) -> Result<()> {
        // A model of 16-bit floats rounds at every step, and a difference in one sum spreads.
        let dtype = expected.dtype();
        let precision = if dtype.is_half() { Precision::F16 } else { self.options.precision };
        let Comparison { passed, detail, .. } =
            Comparison::new(got, expected, Comparison::tolerance(precision, dtype))?;
        if passed {
            return Ok(());
        }
        Err(Error::Tensor(format!("the outputs differ from the default config's: {detail}")))
    }

    /// The least time of a whole run.
    pub fn run_time(&self, session: &Session) -> Result<Duration> {
        let mut least = Duration::MAX;
        for _ in 0..RUNS {
            let start = Instant::now();
            let _outputs = session.run_on_device(self.inputs())?;
            least = least.min(start.elapsed());
        }
        Ok(least)
    }

    /// The same with the configs in `table`, if they give the right outputs.
    pub fn run_time_with(&self, table: Tuning) -> Result<Duration> {
        self.run_time(&self.checked(self.options.clone().tuning(table))?)
    }

    /// Each problem's time, as the sum of its launches' medians.
    pub fn measure(&self, session: &Session) -> Result<BTreeMap<String, Measured>> {
        let runs: Vec<_> = (0..RUNS).map(|_| session.profile(self.inputs())).try_collect()?;
        let mut problems = BTreeMap::new();
        for (position, launch) in runs[0].iter().enumerate() {
            let times = runs.iter().filter_map(|run| Some(run.get(position)?.time));
            let times = times.sorted().collect_vec();
            let choice = &launch.choice;
            let measured = problems.entry(choice.problem.to_string()).or_insert_with(|| Measured {
                time: Duration::ZERO,
                config: choice.config,
                alternatives: choice.alternatives.clone(),
            });
            measured.time += times[times.len() / 2];
        }
        Ok(problems)
    }

    /// The outcome of each of `candidates`. They are tried together, and if that fails the culprits
    /// are found by halving.
    pub fn attempt(&self, candidates: &[Candidate]) -> Vec<Outcome> {
        let mut table = Tuning::default();
        for Candidate { problem, config } in candidates {
            table.insert(&self.device, problem, *config);
        }
        let options =
            SessionOptions { poison: true, merges: false, ..self.options.clone().tuning(table) };
        match self.checked(options).and_then(|session| self.measure(&session)) {
            Ok(problems) => {
                let outcome = |candidate: &Candidate| match problems.get(&candidate.problem) {
                    Some(measured) if measured.config == candidate.config => Ok(measured.time),
                    _ => Err("the run did not use it".into()),
                };
                candidates.iter().map(outcome).collect()
            }
            Err(error) if candidates.len() == 1 => vec![Err(error.to_string())],
            Err(_) => {
                let halves = candidates.chunks(candidates.len().div_ceil(2));
                halves.flat_map(|half| self.attempt(half)).collect()
            }
        }
    }
}
