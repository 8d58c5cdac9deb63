//! A validated model's kernels and launch plan, as files for people and other tools to read.

use claret_kernel::Scalar;
use claret_kernel::ir::Space;
use claret_kernel::ir::text::{Passed, TextCall};
use claret_opencl::Syntax;
use claret_schedule::{Image, Slot, Step};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::compile::planned::{Boundary, PlannedStage};
use crate::compile::validate::Validation;

/// The version of the layout of `plan.json`.
const PLAN_FORMAT: u32 = 1;

impl Validation {
    /// The name and the text of one self-contained `.cl` or `.ptx` file for each kernel, and of
    /// `plan.json`, which lists the memory and the launches. The names are made of letters, digits
    /// and `_`.
    pub fn files(&self) -> Vec<(String, String)> {
        let language =
            if self.dialect.whole_ptx { "PTX" } else { self.dialect.language.standard() };
        let sources = self.kernels.iter().map(|(_, listing)| {
            let (suffix, form) = match listing.syntax {
                Syntax::OpenClC => ("cl", format!("for -cl-std={language}")),
                Syntax::Ptx => ("ptx", "for clCreateProgramWithBinary".into()),
            };
            let heading =
                format!("// Written by claret {form}. plan.json tells how it is launched.");
            (format!("{}.{suffix}", listing.name()), format!("{heading}\n\n{}", listing.text))
        });
        let stages = self.stages.iter().map(|stage| {
            let launches = stage.plan.steps.iter().zip(&stage.nodes);
            let launches = launches.map(|(step, nodes)| self.launch(step, nodes)).collect_vec();
            json!({ "memory": slots(stage), "launches": launches })
        });
        let plan = json!({
            "claret_plan": PLAN_FORMAT,
            "target": self.target,
            "language": language,
            "extensions": self.extensions,
            "stages": stages.collect_vec(),
        });
        sources.chain([("plan.json".into(), format!("{plan:#}\n"))]).collect()
    }

    fn launch(&self, step: &Step, nodes: &[String]) -> Value {
        let (_, listing) =
            self.kernels.iter().find(|(id, _)| *id == step.id).expect("it was printed");
        let scalars = step.params.iter().map(|it| json!({ it.dtype().to_string(): it.to_i64() }));
        let buffers = step.buffers.iter().map(|&slot| Value::from(slot_name(slot)));
        let mut launch = json!({
            "kernel": listing.name(),
            "work": step.label,
            "nodes": nodes,
            "groups": step.grid,
            "group_size": step.kernel.group_size,
            "arguments": buffers.chain(scalars).collect_vec(),
        });
        if let Some(call) = step.kernel.text() {
            describe_text(&mut launch, step, call);
        }
        launch
    }
}

/// Says in `launch` how `step` calls a function that a user wrote in OpenCL C.
fn describe_text(launch: &mut Value, step: &Step, call: &TextCall) {
    let scalar = |it: Scalar| {
        let value = if it.dtype().is_float() { json!(it.to_f64()) } else { json!(it.to_i64()) };
        json!({ it.dtype().to_string(): value })
    };
    let argument = |argument: &Passed| match *argument {
        Passed::Buffer(id) => match step.kernel.buffer(id).space {
            Space::Local { len } => json!({ "local_bytes": len }),
            _ => slot_name(step.buffers[id.index()]).into(),
        },
        Passed::Param(number) => scalar(step.params[number]),
        Passed::Constant(constant) => scalar(constant),
        Passed::Absent(_) => unreachable!("the kernel was verified"),
    };
    launch["entry"] = json!(call.text.entry);
    launch["options"] = json!(call.text.options);
    launch["arguments"] = call.arguments.iter().map(argument).collect();
    launch["groups"] = json!(step.grid[..call.dimensions]);
    let group_size = &step.kernel.group_size[..call.dimensions];
    launch["group_size"] = json!(call.has_group_size.then_some(group_size));
}

/// Every buffer and image that a launch of `stage` may name.
fn slots(stage: &PlannedStage) -> Map<String, Value> {
    let buffer = |bytes: usize| json!({ "bytes": bytes });
    let image = |image: Image| json!({ "image": image.dtype.to_string(), "width": image.width, "height": image.height });
    let mut slots = Map::new();
    let mut add = |slot, entry| slots.insert(slot_name(slot), entry);
    for Boundary { slot, name, dtype, shape } in &stage.boundaries {
        add(*slot, json!({ "name": name, "dtype": dtype.to_string(), "shape": shape }));
    }
    for (number, weight) in stage.weights.iter().enumerate() {
        add(Slot::Weight(number), weight.image.map_or(buffer(weight.bytes), image));
    }
    for (number, &bytes) in stage.plan.sizing.arenas.iter().enumerate() {
        add(Slot::Arena(number), buffer(bytes));
    }
    for (&slot, &working) in &stage.plan.sizing.images {
        add(slot, image(working));
    }
    add(Slot::Fault, buffer(size_of::<u32>()));
    slots
}

/// How plans refer to a slot: `arena(3)`.
pub(crate) fn slot_name(slot: Slot) -> String {
    format!("{slot:?}").to_lowercase()
}
