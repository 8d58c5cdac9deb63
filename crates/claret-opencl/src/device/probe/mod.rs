//! Tries the capabilities that a driver does not report, before anything relies on them.

mod kernels;
mod matrices;

use claret_kernel::DType::U64;
use claret_kernel::{Kernel, MatrixUnit, Scalar};

use self::kernels::{
    GRID, async_copy, counting, follower, fourth_launch, grid_positions, local_memory,
    math_library, scalar_instructions, sub_groups,
};
use self::matrices::{TEAMS, load_matrix, matrix_product, pipeline, warp_group_product};
use crate::driver::Assembler;
use crate::{Buffer, Context, Function, Queue, Recorder, Result, Script};

/// The local memory that NVIDIA's generations allow a work-group, in bytes.
const KNOWN_LOCAL_BYTES: [u64; 4] = [227 << 10, 163 << 10, 99 << 10, 64 << 10];

/// The local memory that a compiler may keep for itself, in bytes.
const RESERVED_LOCAL_BYTES: u64 = 1 << 10;

/// One kernel or the members of a persistent kernel, and the grid to launch that on.
struct Probe {
    kernels: Vec<Kernel>,
    grid: [u32; 3],
    /// If there is one, the probe is a recording of two launches, which is replayed twice.
    recorder: Option<Recorder>,
}

impl From<Kernel> for Probe {
    fn from(kernel: Kernel) -> Self {
        Self { kernels: vec![kernel], grid: [1; 3], recorder: None }
    }
}

/// Takes from the context's device each undocumented capability that fails its probe.
pub(crate) fn drop_false_claims(context: &mut Context) -> Result<()> {
    check_ptx(context)?;
    let width = context.target().shuffle_width.unwrap_or(1);
    if context.device.dialect.sub_groups.is_some() && !passes(context, sub_groups(width))? {
        context.device.target.shuffle_width = None;
    }
    // Mesa cannot link its sine with some releases of libclc.
    if context.device.profile.is_rusticl() && !passes(context, math_library())? {
        context.device.target.math_library = false;
    }
    check_matrix_units(context)?;
    check_local_memory(context)?;
    check_command_buffers(context)?;
    // Probes were built for capabilities that may be gone.
    context.programs().clear();
    Ok(())
}

fn runs_whole_ptx(context: &mut Context) -> Result<bool> {
    let standalone = Probe { grid: GRID, ..grid_positions().into() };
    let workers = context.target().compute_units;
    let kernels = vec![async_copy(), follower()];
    let persistent = Probe { kernels, grid: [workers, 1, 1], recorder: None };
    Ok(passes(context, standalone)? && passes(context, persistent)?)
}

/// PTX inside OpenCL C comes first, and then whole programs of it: as cubins, or else as text.
fn check_ptx(context: &mut Context) -> Result<()> {
    let claims_whole_ptx = std::mem::take(&mut context.device.dialect.whole_ptx);
    if context.device.dialect.ptx.is_some() && !passes(context, scalar_instructions())? {
        context.device.dialect.ptx = None;
        context.device.target.shuffle_width = None;
    }
    if claims_whole_ptx && context.device.dialect.ptx.is_some() {
        context.device.dialect.whole_ptx = true;
        context.assembler = context.device.dialect.ptx.and_then(Assembler::open);
        if runs_whole_ptx(context)? {
            return Ok(());
        }
        context.programs().clear();
        if context.assembler.take().is_some() && runs_whole_ptx(context)? {
            return Ok(());
        }
    }
    context.device.dialect.whole_ptx = false;
    let target = &mut context.device.target;
    target.async_copy = false;
    target.load_matrix = false;
    target.warp_group_mma = false;
    target.warp_specialization = false;
    target.paired_halves = false;
    target.persistent_items = None;
    target.matrix_units.retain(|unit| !MatrixUnit::NVIDIA.contains(unit));
    Ok(())
}

fn check_matrix_units(context: &mut Context) -> Result<()> {
    if context.target().load_matrix && !passes(context, load_matrix())? {
        context.device.target.load_matrix = false;
    }
    for unit in context.target().matrix_units.clone() {
        let fits = TEAMS * unit.lanes() <= context.target().max_group_size;
        let mut is_usable = fits && passes(context, matrix_product(unit))?;
        let has_warp_groups = context.target().warp_group_mma && unit.warp_group_rate.is_some();
        if is_usable && has_warp_groups && !passes(context, warp_group_product(unit))? {
            // Drivers from before 2024 refuse only the form whose operands differ in type.
            is_usable = unit.a_type == unit.b_type;
            context.device.target.warp_group_mma = !is_usable;
        }
        if !is_usable {
            context.device.target.matrix_units.retain(|&other| other != unit);
        }
    }
    let target = &mut context.device.target;
    target.warp_specialization &=
        target.warp_group_mma && target.matrix_units.contains(&MatrixUnit::NVIDIA_F16);
    if target.warp_specialization && !passes(context, pipeline())? {
        context.device.target.warp_specialization = false;
    }
    Ok(())
}

/// Steps down from what the hardware is expected to have, towards what the driver reports.
fn check_local_memory(context: &mut Context) -> Result<()> {
    let reported = context.device.reported_local_memory;
    let expected = context.target().local_memory;
    let smaller = KNOWN_LOCAL_BYTES.into_iter().filter(|&bytes| bytes < expected);
    let sizes = [expected].into_iter().chain(smaller);
    let sizes = sizes.flat_map(|bytes| [bytes, bytes.saturating_sub(RESERVED_LOCAL_BYTES)]);
    for bytes in sizes.take_while(|&bytes| bytes > reported) {
        context.device.target.local_memory = bytes;
        if passes(context, local_memory(bytes))? {
            return Ok(());
        }
    }
    context.device.target.local_memory = expected.min(reported);
    Ok(())
}

fn check_command_buffers(context: &mut Context) -> Result<()> {
    if !context.device.command_buffers {
        return Ok(());
    }
    let recorder = Recorder::of(context.device.id);
    let kernel = fourth_launch();
    let fits = kernel.group_size[0] <= context.target().max_group_size;
    if recorder.is_some() && fits && passes(context, Probe { recorder, ..kernel.into() })? {
        context.recorder = recorder;
    }
    Ok(())
}

/// Whether `probe` passes. If not, the device is left with the reason.
fn passes(context: &mut Context, probe: impl Into<Probe>) -> Result<bool> {
    let probe = probe.into();
    let complaint = probe.complaint(context)?;
    if !complaint.is_empty() {
        let name = &probe.kernels[probe.kernels.len() - 1].name;
        tracing::warn!("{} failed {name}: {complaint}", context.target().name);
        context.device.failed_probes.push(format!("{name}: {complaint}"));
    }
    Ok(complaint.is_empty())
}

fn filled(context: &Context, queue: &Queue, bytes: &[u8]) -> Result<Buffer> {
    let buffer = context.buffer(bytes.len())?;
    queue.write(&buffer, 0, bytes)?;
    Ok(buffer)
}

impl Probe {
    fn function(&self) -> Function<'_> {
        Function::in_turn(&Vec::from_iter(&self.kernels))
    }

    /// What went wrong; empty if nothing did.
    fn complaint(&self, context: &Context) -> Result<String> {
        let key = ("verdict", context.source_of(&self.function())?);
        if let Some(complaint) = context.cache.get(&key) {
            return Ok(String::from_utf8_lossy(&complaint).into());
        }
        let complaint = match self.gives_right_answers(context) {
            Ok(true) => String::new(),
            Ok(false) => "it gave wrong numbers".into(),
            Err(error) if error.is_out_of_memory() => return Err(error),
            // A refusal to build or launch may be a passing shortage, so it is not remembered.
            Err(error) => return Ok(error.to_string()),
        };
        context.cache.put(&key, complaint.as_bytes());
        Ok(complaint)
    }

    fn gives_right_answers(&self, context: &Context) -> Result<bool> {
        let queue = context.queue()?;
        let mut verdicts = vec![0; self.kernels[0].group_items() as usize];
        let input = filled(context, &queue, &counting())?;
        let output = filled(context, &queue, &verdicts)?;
        let mut launch = context.build_functions(&[self.function()], &|_, _| ())?[0].launch()?;
        let count = self.kernels.len();
        for position in 0..count {
            launch.set_buffer(2 * position, &input)?;
            launch.set_buffer(2 * position + 1, &output)?;
        }
        launch.set_workspace(&filled(context, &queue, &context.workspace())?)?;
        if count > 1 {
            let table = Script::in_turn(&Vec::from_iter(&self.kernels)).table();
            launch.set_buffer(2 * count, &filled(context, &queue, &table)?)?;
            for position in 0..count {
                launch.set_param(position, Scalar::int(U64, 1))?;
            }
        }
        let _turn = context.take_turn();
        // SAFETY: a probe stays inside its input and its output, which nothing else can reach.
        #[allow(unsafe_code)]
        unsafe {
            if let Some(recorder) = self.recorder {
                let recording = recorder.record(&queue, [(&launch, self.grid); 2])?;
                for _ in 0..2 {
                    recording.replay()?;
                    queue.finish()?;
                }
            } else {
                queue.launch(&launch, self.grid)?;
            }
        }
        queue.read(&output, 0, &mut verdicts)?;
        Ok(verdicts.iter().all(|&byte| byte == 1))
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use claret_host::{Buffer, Host, Launch};
    use claret_kernel::{Target, verify};

    use super::*;

    /// A probe that is itself wrong would switch off a good GPU's tensor cores.
    #[test]
    fn probes_pass_on_an_emulated_gpu() {
        let host = Host::new(None).unwrap();
        let mut target = Target::tensor_core_gpu();
        target.matrix_units.extend(MatrixUnit::IN_OPENCL_C);
        let others = [
            scalar_instructions(),
            math_library(),
            sub_groups(8),
            sub_groups(64),
            async_copy(),
            load_matrix(),
            pipeline(),
            local_memory(target.local_memory),
        ];
        let products = target.matrix_units.iter().copied().map(matrix_product);
        let products = products.chain(MatrixUnit::NVIDIA.iter().copied().map(warp_group_product));
        let in_one_group = products.chain(others).map(|probe| (probe, [1; 3]));
        for (probe, grid) in in_one_group.chain([(grid_positions(), GRID)]) {
            verify(&probe, &target).unwrap();
            let input = Buffer::from_bytes(&counting()).unwrap();
            let output = Buffer::from_bytes(&vec![0; probe.group_items() as usize]).unwrap();
            let program = &host.build(&[&probe]).unwrap()[0];
            let launch = Launch::new(program, &[input.whole(), output.whole()], &[], grid).unwrap();
            // SAFETY: probes stay inside their buffers, which nothing else can reach.
            unsafe { host.run(&[launch]) }.unwrap();
            assert_eq!(output.bytes(), vec![1; probe.group_items() as usize], "{}", probe.name);
        }
    }
}
