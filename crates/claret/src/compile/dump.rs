//! The stages of compilation, as text.

use claret_kernel::{DeviceClass, Target, verify};
use claret_opencl::{Dialect, Listing};
use claret_schedule::{Plan, Slot, Step};
use itertools::Itertools;

use crate::compile::emit::slot_name;
use crate::compile::{Compiler, Selection, Source};
use crate::device::Kind;
use crate::parallel::try_install;
use crate::port::arrange;
use crate::{Device, Error, Model, Pass, Result, SessionOptions, TensorView};

/// A form that a model takes on its way to the device, earliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The graph of primitives.
    Graph,
    /// The groups that were fused, each of which becomes a kernel.
    Groups,
    /// The graph or the groups, as one pass leaves them.
    After(Pass),
    /// The launches, with their buffers, scalars and grids.
    Plan,
    /// Each distinct kernel, in the kernel IR.
    Ir,
    /// Each distinct kernel as the device's driver is given it: in OpenCL C, or as PTX.
    Source,
    /// Each distinct kernel as PTX, for [a target](SessionOptions::target) that need not be present.
    Ptx,
}

impl SessionOptions {
    /// What a session on `device` would make of `model` for these inputs, at `stage`. The device
    /// is not opened, and nothing is built, so this stops where a run would first wait for data.
    pub fn dump<'a>(
        &self,
        model: &Model,
        device: &Device,
        stage: Stage,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<String> {
        let device = device.configured(self.threads, None)?;
        let mut settings = self.settings(&device)?;
        if let Stage::After(pass) = stage {
            settings.passes.stop_after(pass);
        }
        let compiler =
            Compiler::new(Source::Model(model.clone()), device.target(), settings, self)?;
        compiler.compile_ahead()?;
        let inputs = arrange(&compiler.inputs, inputs)?;
        let Selection { compiled, dims } = compiler.select_first(&inputs)?;
        let program = &compiled.program;
        let plan = || program.plan(&dims);
        try_install(|| match stage {
            Stage::After(pass) if pass.gives_groups() => Ok(program.fused().to_string()),
            Stage::After(_) | Stage::Graph => Ok(program.graph().to_string()),
            Stage::Groups => Ok(program.fused().to_string()),
            Stage::Plan => Ok(launches(&plan()?)),
            Stage::Ir => Ok(distinct(&plan()?).map(|step| &step.kernel).join("\n")),
            Stage::Source => source(&plan()?, &device),
            Stage::Ptx => ptx(&plan()?, program.target()),
        })
    }
}

fn distinct(plan: &Plan) -> impl Iterator<Item = &Step> {
    plan.steps.iter().unique_by(|step| step.id)
}

fn launches(plan: &Plan) -> String {
    let mut lines = Vec::new();
    for (number, size) in plan.sizing.arenas.iter().enumerate() {
        lines.push(format!("{}: {size} bytes\n", slot_name(Slot::Arena(number))));
    }
    for (&slot, image) in &plan.sizing.images {
        lines.push(format!("{}: {}x{} pixels\n", slot_name(slot), image.width, image.height));
    }
    for (number, step) in plan.steps.iter().enumerate() {
        let buffers = step.buffers.iter().copied().map(slot_name);
        let arguments = buffers.chain(step.params.iter().map(ToString::to_string)).format(", ");
        let group_size = step.kernel.group_size;
        lines.push(format!("{number}: {}, {:?}\n", step.label, step.choice.config));
        lines.push(format!("   {:?} groups of {group_size:?}: {arguments}\n", step.grid));
    }
    lines.concat()
}

fn source(plan: &Plan, device: &Device) -> Result<String> {
    let Kind::OpenCl(device) = &device.0 else {
        return Err(Error::Option(
            "the built-in CPU device has no source, as it compiles the kernel IR to native code; \
             ask for the IR, or choose an OpenCL device"
                .into(),
        ));
    };
    let claret_opencl::Device { target, dialect, .. } = &device.description;
    let listings = listings(plan, target, *dialect)?;
    if dialect.whole_ptx {
        return Ok(listings.iter().map(|listing| &listing.text).join("\n"));
    }
    let kernels = listings.iter().flat_map(|listing| &listing.kernels);
    let printed = kernels.clone().filter(|kernel| kernel.text().is_none()).collect_vec();
    let written = kernels.filter_map(|kernel| Some(&kernel.text()?.text.source)).unique();
    Ok([&claret_opencl::print(&printed, *dialect)].into_iter().chain(written).join("\n"))
}

fn ptx(plan: &Plan, target: &Target) -> Result<String> {
    if target.class == DeviceClass::Cpu || target.prefers_images {
        return Err(Error::Option(format!(
            "the kernels of {} are not printed as PTX; choose a target such as nvidia-h100",
            target.name
        )));
    }
    let listings = listings(plan, target, Dialect::ptx_for(target))?;
    Ok(listings.iter().map(|listing| &listing.text).join("\n"))
}

fn listings(plan: &Plan, target: &Target, dialect: Dialect) -> Result<Vec<Listing>> {
    let print = |step: &Step| {
        verify(&step.kernel, target)?;
        Ok(Listing::new(&[&step.kernel], target, dialect)?)
    };
    distinct(plan).map(print).collect()
}
