//! The arguments that say which model to compile, how, and for which device.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use claret::{Device, DeviceClass, Model, Pass, Port, Precision, Profile, SessionOptions};

use crate::progress_bar;

/// What needs no device.
#[derive(clap::Args)]
pub struct CompileArguments {
    /// An ONNX file
    // Only `inspect --passes` needs none.
    #[arg(value_name = "MODEL", required = true)]
    path: Option<PathBuf>,
    /// f32, or tf32, f16 or bf16 to trade accuracy for speed in matrix products
    #[arg(short, long, default_value_t)]
    pub precision: Precision,
    /// Fix a dimension, and compile for that size alone. One with no name is INPUT:AXIS
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    pub dims: Vec<(String, usize)>,
    /// Compile within the limits of another device: a built-in profile such as mali-g610 (`claret
    /// check` lists them), or a file from `claret devices --save` or `clinfo --raw`
    #[arg(short, long, value_parser = Profile::find)]
    pub target: Option<Profile>,
    /// Switch off passes of the compiler, to find which one a fault lies in (`claret inspect
    /// --passes` lists them)
    #[arg(long = "without-pass", value_name = "PASS,...", value_delimiter = ',')]
    pub disabled_passes: Vec<Pass>,
}

#[derive(clap::Args)]
pub struct ModelArguments {
    #[command(flatten)]
    pub compile: CompileArguments,
    #[command(flatten)]
    pub device: DeviceArguments,
}

/// Where a model runs.
#[derive(clap::Args)]
pub struct DeviceArguments {
    /// auto (the best GPU, or else host), host (the built-in CPU device), opencl (the best OpenCL
    /// device), opencl:N, or part of a device's name
    #[arg(short, long, default_value = "auto")]
    device: String,
    /// Threads of the built-in CPU device [default: every core that the process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The tuning table [default: CLARET_TUNING, or tuning.json in claret's data folder]
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
}

/// Whether there is a GPU that could compute, with or without an OpenCL driver.
fn has_gpu() -> bool {
    // What Linux's drivers make. A server's display controller has none of these.
    const DEVICE_FILES: [&str; 5] =
        ["/dev/dri/renderD128", "/dev/nvidiactl", "/dev/mali0", "/dev/kgsl-3d0", "/dev/dxg"];
    DEVICE_FILES.iter().any(|file| Path::new(file).exists())
        || Device::list().is_ok_and(|found| found.devices.iter().any(Device::is_gpu))
}

fn parse_dim(text: &str) -> Result<(String, usize)> {
    let parsed = text.rsplit_once('=').and_then(|(name, n)| Some((name.into(), n.parse().ok()?)));
    parsed.context("expected a name and a whole number, such as batch=8")
}

impl CompileArguments {
    pub fn model(&self) -> Result<Model> {
        Ok(Model::open(self.path.as_ref().expect("the argument is required"))?)
    }

    pub fn options(&self) -> SessionOptions {
        let mut options = SessionOptions::new().precision(self.precision);
        if let Some(profile) = &self.target {
            options = options.target(profile.target());
        }
        for (name, size) in &self.dims {
            options = options.dim(name, *size);
        }
        for &pass in &self.disabled_passes {
            options = options.without_pass(pass);
        }
        options
    }
}

impl ModelArguments {
    /// The model, for a command that runs it and so has to hold its inputs and outputs.
    pub fn runnable(&self) -> Result<Model> {
        let model = self.compile.model()?;
        let is_sequence = |port: &&Port| port.sequence;
        if let Some(port) = model.inputs().iter().chain(model.outputs()).find(is_sequence) {
            bail!("{port} is not a tensor; run the model from Python or Rust");
        }
        Ok(model)
    }

    pub fn device(&self) -> Result<Device> {
        self.device.open()
    }

    /// The options, with the tuning table that was asked for.
    pub fn tuned_options(&self) -> Result<SessionOptions> {
        self.device.tuned(self.options())
    }

    pub fn options(&self) -> SessionOptions {
        self.device.configure(self.compile.options())
    }
}

impl DeviceArguments {
    pub fn open(&self) -> Result<Device> {
        let device = Device::select(&self.device)?;
        if self.device == "auto" && device.target().class == DeviceClass::Cpu && has_gpu() {
            crate::report::note(format_args!(
                "this machine's GPU cannot be used, so the built-in CPU device is used \
                 (`claret devices` shows why, and `--device host` hides this note)"
            ));
        }
        Ok(device)
    }

    /// `options` with the tuning table that was asked for.
    pub fn tuned(&self, options: SessionOptions) -> Result<SessionOptions> {
        let Some(path) = &self.tuning else { return Ok(options) };
        Ok(options.tuning(claret::Tuning::open(path)?))
    }

    /// `options` with the threads that were asked for, and a progress bar.
    pub fn configure(&self, options: SessionOptions) -> SessionOptions {
        options.progress(progress_bar()).threads(self.threads.map_or(0, NonZeroUsize::get))
    }
}
