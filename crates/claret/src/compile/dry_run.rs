//! Finds the stages of a model whose course depends on data, by running it on the CPU device.

use std::sync::Arc;

use claret_onnx::Imported;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::compile::{Compiled, Compiler, Selection};
use crate::runtime::rng::RngState;
use crate::runtime::stages::{Demand, Run};
use crate::runtime::{self, Place, Ran, Request, Runner};
use crate::tensor::value::Argument;
use crate::{Device, Precision, Result, SessionOptions, Target, Tensor, TensorView};

/// Each distinct program and dimensions that a run on `inputs` would launch, in order.
pub fn stages(
    compiler: &Compiler,
    inputs: &[Argument<'_>],
    interrupt: &dyn Fn() -> bool,
) -> Result<Vec<Selection>> {
    let first = compiler.select_first(inputs)?;
    if first.compiled.exit.next.is_none() {
        return Ok(vec![first]);
    }
    let host = runtime::open(&Device::host()?, &SessionOptions::new())?;
    let mut dry_run = DryRun {
        host: host.runtime.runner()?,
        target: &host.target,
        stand_ins: FxHashMap::default(),
        seen: FxHashSet::default(),
        stages: Vec::new(),
    };
    let places = vec![Place::Host; compiler.outputs.len()];
    Run::new(compiler, &mut dry_run, &RngState::new(Some(0)), Demand::new(&places), interrupt)
        .model(inputs)?;
    Ok(dry_run.stages)
}

/// Notes each stage, and runs its graph as compiled for the host, since the target's own program
/// may have obstacles, and would be slow there.
struct DryRun<'a> {
    host: Box<dyn Runner + 'a>,
    target: &'a Target,
    stand_ins: FxHashMap<usize, Arc<Compiled>>,
    seen: FxHashSet<(usize, Vec<i64>)>,
    stages: Vec<Selection>,
}

impl Runner for DryRun<'_> {
    fn run(
        &mut self,
        Selection { compiled, dims }: &Selection,
        request: &Request<'_>,
    ) -> Result<Ran> {
        if self.seen.insert((compiled.id, dims.clone())) {
            self.stages.push(Selection { compiled: compiled.clone(), dims: dims.clone() });
        }
        if !self.stand_ins.contains_key(&compiled.id) {
            let imported = Imported {
                graph: compiled.program.graph().clone(),
                dims: compiled.symbols.clone(),
                exit: compiled.exit.clone(),
            };
            let for_host = Compiled::new(imported, self.target, &Precision::F32.into())?;
            self.stand_ins.insert(compiled.id, for_host);
        }
        let stand_in =
            Selection { compiled: self.stand_ins[&compiled.id].clone(), dims: dims.clone() };
        self.host.run(&stand_in, request)
    }

    fn holds(&self, tensor: &Tensor) -> bool {
        self.host.holds(tensor)
    }

    fn relocate(&mut self, tensor: TensorView<'_>, axis: usize, room: usize) -> Result<Tensor> {
        self.host.relocate(tensor, axis, room)
    }
}
