//! `claret inspect`: what a model holds, and what it is compiled to.

mod contents;

use std::io::{self, Write};

use anyhow::Result;
use claret::Pass;
use serde::Serialize;

use self::contents::Contents;
use crate::arguments::ModelArguments;
use crate::inputs::InputArguments;
use crate::report::{Format, Report};

#[derive(clap::Args)]
#[command(mut_arg("path", |path| path.required(false).required_unless_present("passes")))]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// Print a stage of compilation, for the device and the shapes of --input or --dim
    #[arg(long)]
    stage: Option<Stage>,
    /// Print the graph or the groups as one pass leaves them
    #[arg(long, value_name = "PASS", conflicts_with = "stage")]
    after: Option<Pass>,
    /// List the compiler's passes, in the order that they run
    #[arg(long, conflicts_with_all = ["stage", "after"])]
    passes: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    inputs: InputArguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    /// The graph of primitives
    Graph,
    /// The fused groups
    Groups,
    /// The launches and their buffers
    Plan,
    /// The kernels, in the kernel IR
    Ir,
    /// The kernels as the device's driver gets them: OpenCL C, or PTX
    Source,
    /// The kernels as PTX, for a --target such as nvidia-h100
    Ptx,
}

impl From<Stage> for claret::Stage {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Graph => Self::Graph,
            Stage::Groups => Self::Groups,
            Stage::Plan => Self::Plan,
            Stage::Ir => Self::Ir,
            Stage::Source => Self::Source,
            Stage::Ptx => Self::Ptx,
        }
    }
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        if self.passes {
            return self.format.print(&Passes::without(&self.model.compile.disabled_passes));
        }
        let model = self.model.compile.model()?;
        let Some(stage) = self.after.map(claret::Stage::After).or(self.stage.map(Into::into))
        else {
            return self.format.print(&Contents::of(&model));
        };
        let inputs = self.inputs.read(&model)?.seed(&model, &self.model.compile.dims)?;
        let device = self.model.device()?;
        let text = self.model.tuned_options()?.dump(&model, &device, stage, inputs.iter());
        let text = text.map_err(|error| inputs.explain(&model, error))?;
        self.format.print(&Dump { device: device.name().into(), text })
    }
}

#[derive(Serialize)]
struct Dump {
    device: String,
    text: String,
}

impl Report for Dump {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.text.trim_end())
    }
}

#[derive(Serialize)]
struct Passes {
    /// In the order that they run.
    passes: Vec<ListedPass>,
}

#[derive(Serialize)]
struct ListedPass {
    name: &'static str,
    summary: &'static str,
    /// What `--after` prints.
    gives: &'static str,
    enabled: bool,
}

impl Passes {
    fn without(disabled: &[Pass]) -> Self {
        let list = |pass: &Pass| ListedPass {
            name: pass.name(),
            summary: pass.summary(),
            gives: if pass.gives_groups() { "groups" } else { "graph" },
            enabled: !disabled.contains(pass),
        };
        Self { passes: Pass::ALL.iter().map(list).collect() }
    }
}

impl Report for Passes {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for ListedPass { name, summary, gives, enabled } in &self.passes {
            let state = if *enabled { "on" } else { "off" };
            writeln!(out, "{name}\t{state}\t{gives}\t{summary}")?;
        }
        Ok(())
    }
}
