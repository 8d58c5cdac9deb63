//! `claret check`: whether a model would run on devices that are not there.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use claret::{Error, Memory, Model, Profile, SessionOptions, Validation};
use indicatif::HumanBytes;
use itertools::Itertools;
use serde::Serialize;

use crate::arguments::CompileArguments;
use crate::inputs::{InputArguments, Inputs};
use crate::report::{Format, Report, printable};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: CompileArguments,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    inputs: InputArguments,
}

/// The verdict of a check that was carried out, and has been printed.
#[derive(Debug, thiserror::Error)]
#[error("the model would not run on {0}")]
pub struct Refusal(String);

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let model = self.model.model()?;
        let inputs = self.inputs.read(&model)?;
        // An input that cannot be made up is one of the obstacles that the check will list.
        let inputs = match model.unsupported().is_empty() {
            true => inputs.seed(&model, &self.model.dims)?,
            false => inputs,
        };
        let check =
            |profile: &Profile| Verdict::new(&self.model.options(), &model, profile, &inputs);
        let Some(profile) = &self.model.target else {
            let table = Table(Profile::built_in().iter().map(check).try_collect()?);
            self.format.print(&table)?;
            ensure!(table.0.iter().any(|it| it.runs), Refusal("any built-in target".into()));
            return Ok(());
        };
        let verdict = check(profile)?;
        self.format.print(&verdict)?;
        ensure!(verdict.runs, Refusal(printable(&verdict.target)));
        Ok(())
    }
}

#[derive(Serialize)]
struct Verdict {
    target: String,
    class: claret::DeviceClass,
    runs: bool,
    #[serde(flatten)]
    usage: Option<Usage>,
    obstacles: Vec<Obstacle>,
    assumed: Vec<String>,
    rounds_to_nearest: bool,
}

#[derive(Serialize)]
struct Usage {
    kernels: usize,
    launches: usize,
    stages: usize,
    images: usize,
    memory: Memory,
    extensions: Vec<String>,
    workarounds: Vec<String>,
}

#[derive(Serialize)]
struct Obstacle {
    message: String,
    extension: Option<&'static str>,
}

impl Verdict {
    fn new(
        options: &SessionOptions,
        model: &Model,
        profile: &Profile,
        inputs: &Inputs,
    ) -> Result<Self> {
        let (usage, obstacles) = match options.validate(model, profile, inputs.iter()) {
            Ok(validation) => (Some(Usage::new(&validation)), Vec::new()),
            Err(Error::Obstacles { obstacles, .. }) => (None, obstacles),
            Err(error) => return Err(inputs.explain(model, error)),
        };
        let describe = |error: Error| Obstacle {
            message: error.to_string(),
            extension: match error {
                Error::UnsupportedExtension { capability, .. } => Some(capability.extension()),
                _ => None,
            },
        };
        let capabilities = profile.capabilities();
        Ok(Self {
            target: capabilities.target.name,
            class: capabilities.target.class,
            runs: usage.is_some(),
            usage,
            obstacles: obstacles.into_iter().map(describe).collect(),
            assumed: capabilities.assumed,
            rounds_to_nearest: capabilities.rounds_to_nearest,
        })
    }

    /// The extensions that would be used, or the first thing that is missing.
    fn note(&self) -> String {
        if let Some(usage) = &self.usage {
            return usage.extensions.join(" ");
        }
        let causes = self.obstacles.iter().map(|it| it.extension.unwrap_or(&it.message));
        let causes = causes.unique().collect_vec();
        printable(causes[0]) + if causes.len() > 1 { " ..." } else { "" }
    }

    fn class(&self) -> String {
        format!("{:?}", self.class).to_lowercase()
    }
}

impl Usage {
    fn new(validation: &Validation) -> Self {
        Self {
            kernels: validation.kernels(),
            launches: validation.launches(),
            stages: validation.stages(),
            images: validation.images(),
            memory: validation.memory,
            extensions: validation.extensions.iter().cloned().collect(),
            workarounds: validation.workarounds.iter().map(ToString::to_string).collect(),
        }
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { kernels, launches, stages, images, memory, .. } = self;
        writeln!(out, "  launches\t{launches}, of {kernels} kernels")?;
        writeln!(
            out,
            "  memory\t{}: {} weights, {} working, {} inputs and outputs",
            bytes(memory.total()),
            bytes(memory.weights),
            bytes(memory.working),
            bytes(memory.inputs_and_outputs),
        )?;
        if *stages > 1 {
            let caveat = "which depend on data; other inputs may lead to others";
            writeln!(out, "  stages\t{stages}, {caveat}")?;
        }
        writeln!(out, "  images\t{images}")?;
        list(out, "extensions", &self.extensions)?;
        list(out, "work-arounds", &self.workarounds)
    }
}

fn bytes(count: usize) -> HumanBytes {
    HumanBytes(count as u64)
}

/// One item to a line, with `heading` before the first.
fn list(out: &mut impl Write, heading: &str, items: &[String]) -> io::Result<()> {
    let items = items.iter().map(|item| printable(item)).pad_using(1, |_| "none".into());
    writeln!(out, "  {heading}\t{}", items.format("\n\t"))
}

impl Report for Verdict {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let verdict = if self.runs { "would run" } else { "would NOT run" };
        writeln!(out, "{} ({}): the model {verdict}", printable(&self.target), self.class())?;
        match &self.usage {
            Some(usage) => usage.write(out)?,
            None => {
                let messages = self.obstacles.iter().map(|it| it.message.clone()).collect_vec();
                list(out, "obstacles", &messages)?;
            }
        }
        if !self.rounds_to_nearest {
            writeln!(out, "  accuracy\tfloats are rounded towards zero, so errors are larger")?;
        }
        if self.assumed.is_empty() { Ok(()) } else { list(out, "assumed", &self.assumed) }
    }
}

#[derive(Serialize)]
struct Table(Vec<Verdict>);

impl Report for Table {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "target\tclass\truns\tlaunches\tmemory\tassumed\textensions, or what is missing"
        )?;
        for verdict in &self.0 {
            write!(out, "{}\t{}\t", verdict.target, verdict.class())?;
            match &verdict.usage {
                Some(usage) => {
                    write!(out, "yes\t{}\t{}", usage.launches, bytes(usage.memory.total()))?
                }
                None => write!(out, "NO\t-\t-")?,
            }
            writeln!(out, "\t{}\t{}", verdict.assumed.len(), verdict.note())?;
        }
        Ok(())
    }
}
