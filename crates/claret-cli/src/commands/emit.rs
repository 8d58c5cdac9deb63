//! `claret emit`: a model's OpenCL C or PTX, and its launch plan for a target, as files.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::arguments::CompileArguments;
use crate::files;
use crate::inputs::InputArguments;
use crate::report::printable;

#[derive(clap::Args)]
#[command(mut_arg("target", |target| target.default_value("opencl-1.0")))]
pub struct Arguments {
    #[command(flatten)]
    model: CompileArguments,
    /// The folder to write to. It is made if need be, and its other files are left alone
    #[arg(short, long, value_name = "DIR", default_value = "kernels")]
    out: PathBuf,
    #[command(flatten)]
    inputs: InputArguments,
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let model = self.model.model()?;
        let folder = self.out.display();
        let inputs = self.inputs.read(&model)?.seed(&model, &self.model.dims)?;
        let profile = self.model.target.as_ref().expect("the argument has a default");
        let validation = self.model.options().validate(&model, profile, inputs.iter());
        let validation = validation.map_err(|error| inputs.explain(&model, error))?;
        fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot make the folder {folder}"))?;
        for (name, text) in validation.files() {
            files::write_text(&self.out.join(name), &text)?;
        }
        Ok(writeln!(
            io::stdout(),
            "wrote {} kernels and plan.json to {folder}, for the target {}",
            validation.kernels(),
            printable(profile.name())
        )?)
    }
}
