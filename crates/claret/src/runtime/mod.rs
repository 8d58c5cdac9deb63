//! Running plans: the logic is written once, in [`Runner`], over a [`Backend`].
//!
//! A plan is *bound* when each of its calls has a launch with its arguments set. Weights and arenas stay
//! where they are, so a warm run only points the calls at either end to its inputs and outputs.

mod backend;
mod calls;
mod host;
mod opencl;

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::Instant;

use claret_graph::Origin;
use claret_kernel::{fingerprint, legalize};
use claret_schedule::{Image, Plan, Slot};
use itertools::Either::{Left, Right};
use itertools::Itertools;
use lru::LruCache;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use self::backend::Backend;
use self::calls::Call;
use crate::compiler::{Compiled, Selection};
use crate::device::Kind;
use crate::parallel::install;
use crate::pool::{Lease, Pool, rounded};
use crate::tensor::byte_size;
use crate::{
    Device, Error, KernelProfile, OpenClError, Result, SessionOptions, Stats, Tensor, TensorView,
};

/// How many sets of dimensions stay bound for each program.
const BOUND_PLANS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// What a run is for.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    HostOutputs,
    DeviceOutputs,
    /// Writing over these tensors, which nothing else can see meanwhile.
    Into(&'a [Tensor]),
    Profile,
}

/// What a run gave. The profile is empty unless it was the goal.
pub struct Ran {
    pub outputs: Vec<Tensor>,
    pub profile: Vec<KernelProfile>,
}

/// A [`Runner`] of any back end.
pub trait Runtime: Send {
    /// Does all the work that a first run of `selection` would do before it starts.
    fn prepare(&mut self, selection: &Selection) -> Result<()>;

    /// Runs on `inputs`, whose shapes must be those that `selection` was made for.
    fn run(&mut self, selection: &Selection, inputs: &[TensorView<'_>], goal: Goal) -> Result<Ran>;

    /// Counts the memory that is taken from now on as another run's.
    fn begin_run(&mut self);

    /// Whether the device has failed so that it must be opened again.
    fn is_lost(&self) -> bool;

    fn stats(&self) -> Stats;
}

/// Opens `device`. Also gives what it proved able to do, which may be less than it claimed.
pub fn open(
    device: &Device,
    options: &SessionOptions,
) -> Result<(Box<dyn Runtime>, claret_kernel::Target)> {
    Ok(match &device.0 {
        Kind::Host(host) => {
            let runner = Runner::new(host::HostBackend(host.clone()), device, options)?;
            (Box::new(runner), host.target().clone())
        }
        Kind::OpenCl(opencl) => {
            let gateway = opencl.open()?;
            let target = gateway.context.target().clone();
            (Box::new(Runner::new(opencl::OpenClBackend::new(gateway)?, device, options)?), target)
        }
    })
}

struct Runner<B: Backend> {
    backend: B,
    options: SessionOptions,
    choose: crate::options::Chooser,
    programs: FxHashMap<usize, Loaded<B>>,
    shared: Shared<B::Block>,
    /// Outputs, and inputs that are not on the device yet.
    blocks: Pool<B::Block>,
    fault_is_clear: bool,
    /// Whether the bound plans have chains. A profile needs a launch for each step.
    is_chained: bool,
    /// The program and dimensions whose launches still hold a run's inputs and outputs.
    latest: Option<(usize, Vec<i64>)>,
    stats: Stats,
}

/// The memory that all plans use.
struct Shared<Block> {
    /// Each with its size.
    arenas: Vec<(usize, Block)>,
    images: FxHashMap<Slot, (Image, Block)>,
    fault: Block,
    /// Stands for the inputs and outputs of a plan that is not in use, so that they can be freed.
    nothing: Block,
}

/// A program on the device.
struct Loaded<B: Backend> {
    source: Weak<Compiled>,
    weights: Vec<B::Block>,
    weight_bytes: usize,
    code: FxHashMap<u128, Arc<B::Code>>,
    /// A digest of each sequence of kernels that has been bound.
    variants: FxHashSet<u128>,
    bound: LruCache<Vec<i64>, Bound<B::Launch>>,
}

struct Bound<Launch> {
    plan: Plan,
    calls: Vec<Call>,
    launches: Vec<Launch>,
    /// The calls that use an input or an output.
    ends: Vec<usize>,
    may_fault: bool,
}

/// The blocks of a run's inputs and outputs.
struct Ends<'a, Block> {
    inputs: &'a [&'a Block],
    outputs: &'a [&'a Block],
}

impl<Block> Shared<Block> {
    fn arguments<'a>(
        &'a self,
        call: &Call,
        weights: &'a [Block],
        ends: Option<&Ends<'a, Block>>,
    ) -> Vec<&'a Block> {
        let block = |slot: &Slot| match (slot, ends) {
            (&Slot::Input(at), Some(ends)) => ends.inputs[at],
            (&Slot::Output(at), Some(ends)) => ends.outputs[at],
            (Slot::Input(_) | Slot::Output(_), None) => &self.nothing,
            (&Slot::Weight(at), _) => &weights[at],
            (&Slot::Arena(at), _) => &self.arenas[at].1,
            (Slot::Image(..), _) => &self.images[slot].1,
            (Slot::Fault, _) => &self.fault,
        };
        call.buffers.iter().map(block).collect()
    }
}

impl<B: Backend> Loaded<B> {
    /// Points the plan for `dims`, if it is bound, at a run's blocks or at nothing.
    fn point(
        &mut self,
        dims: &[i64],
        backend: &B,
        shared: &Shared<B::Block>,
        ends: Option<&Ends<'_, B::Block>>,
    ) -> Result<()> {
        let Some(bound) = self.bound.peek_mut(dims) else { return Ok(()) };
        bound.ends.iter().try_for_each(|&at| {
            let call = &bound.calls[at];
            let blocks = shared.arguments(call, &self.weights, ends);
            backend.rebind(&mut bound.launches[at], &self.code[&call.id], call, &blocks)
        })
    }
}

impl<B: Backend> Runner<B> {
    fn new(backend: B, device: &Device, options: &SessionOptions) -> Result<Self> {
        let (fault, nothing) = (backend.allocate(size_of::<u32>())?, backend.allocate(0)?);
        Ok(Self {
            backend,
            options: options.clone(),
            choose: options.chooser(device)?,
            programs: FxHashMap::default(),
            shared: Shared { arenas: Vec::new(), images: FxHashMap::default(), fault, nothing },
            blocks: Pool::default(),
            fault_is_clear: false,
            is_chained: options.chains,
            latest: None,
            stats: Stats::default(),
        })
    }

    /// Builds the plan's new kernels, while packing the program's weights if it is new too.
    fn load(&mut self, compiled: &Arc<Compiled>, calls: &[Call]) -> Result<()> {
        self.programs.retain(|_, loaded| loaded.source.strong_count() > 0);
        let (backend, program, progress) =
            (&self.backend, &compiled.program, &self.options.progress);
        let built = self.programs.get(&compiled.id).map(|loaded| &loaded.code);
        let is_new = |call: &&Call| built.is_none_or(|built| !built.contains_key(&call.id));
        let new = calls.iter().filter(is_new).unique_by(|call| call.id).collect_vec();
        if built.is_some() && new.is_empty() {
            return Ok(());
        }
        // The stages of a model, and their variants, have many kernels in common.
        let elsewhere = |id| self.programs.values().find_map(|loaded| loaded.code.get(&id));
        let (shared, mut new): (Vec<_>, Vec<_>) = new.into_iter().partition_map(|call| {
            elsewhere(call.id)
                .map_or_else(|| Right(call.clone()), |code| Left((call.id, code.clone())))
        });
        // Another target's kernels run with its work-arounds, whether this device needs them or not.
        if self.options.target.is_some() {
            let kernels = new.iter_mut().flat_map(|call| &mut call.kernels);
            kernels.for_each(|kernel| *kernel = legalize(kernel, program.target()).into());
        }
        let sizes = if built.is_none() { program.weight_sizes() } else { Vec::new() };
        let pack = |(at, &size)| {
            let write = |bytes: &mut [u8]| program.write_weight(at, &mut bytes[..size]);
            match program.weight_image(at) {
                Some(image) => backend.image(image, write),
                None => backend.initialise(size, write),
            }
        };
        let (code, weights) = install(|| {
            rayon::join(
                || backend.build(&new, &**progress),
                || sizes.par_iter().enumerate().map(pack).collect::<Result<Vec<_>>>(),
            )
        });
        let (code, weights) = (code?, weights?);
        let loaded = self.programs.entry(compiled.id).or_insert_with(|| Loaded {
            source: Arc::downgrade(compiled),
            weights,
            weight_bytes: sizes.iter().sum(),
            code: FxHashMap::default(),
            variants: FxHashSet::default(),
            bound: LruCache::new(BOUND_PLANS),
        });
        loaded.code.extend(new.iter().map(|call| call.id).zip(code.into_iter().map(Arc::new)));
        loaded.code.extend(shared);
        self.stats.kernels += new.iter().map(|call| call.kernels.len()).sum::<usize>();
        Ok(())
    }

    fn unbind(&mut self) {
        self.latest = None;
        self.programs.values_mut().for_each(|loaded| loaded.bound.clear());
    }

    fn grow_arenas(&mut self, sizes: &[usize]) -> Result<()> {
        let arenas = &mut self.shared.arenas;
        let own = |at: usize| arenas.get(at).map(|&(size, _)| size);
        let grown = |at: usize| match (own(at), sizes.get(at)) {
            (Some(own), Some(&size)) if own < size => rounded(size),
            (Some(own), _) => own,
            (None, _) => sizes[at],
        };
        let grown = (0..sizes.len().max(arenas.len())).map(grown).collect_vec();
        // Every launch holds the old arenas, and must let go before their memory can be reused.
        if let Some(first) = (0..arenas.len()).find(|&at| own(at) != Some(grown[at])) {
            self.programs.values_mut().for_each(|loaded| loaded.bound.clear());
            arenas.truncate(first);
        }
        for &size in &grown[arenas.len()..] {
            arenas.push((size, self.backend.allocate(size)?));
            self.stats.allocations += 1;
        }
        Ok(())
    }

    fn grow_images(&mut self, plan: &Plan) -> Result<()> {
        for (&slot, &image) in &plan.images {
            match self.shared.images.get(&slot) {
                Some((own, _)) if own.height >= image.height => continue,
                Some(_) => self.programs.values_mut().for_each(|loaded| loaded.bound.clear()),
                None => {}
            }
            self.shared.images.remove(&slot);
            self.shared.images.insert(slot, (image, self.backend.image(image, |_| ())?));
            self.stats.allocations += 1;
        }
        Ok(())
    }

    fn bind(&mut self, Selection { compiled, dims }: &Selection) -> Result<()> {
        let (choose, start) = (&self.choose, Instant::now());
        let plan = install(|| compiled.program.plan_with(dims, choose))?;
        let calls = match self.is_chained {
            true => self.backend.chain(&plan.steps),
            false => plan.steps.iter().map(Call::from).collect(),
        };
        self.stats.planning += start.elapsed();
        self.load(compiled, &calls)?;
        self.grow_arenas(&plan.arenas)?;
        self.grow_images(&plan)?;
        let loaded = self.programs.get_mut(&compiled.id).expect("it was just loaded");
        let launch = |call: &Call| {
            let blocks = self.shared.arguments(call, &loaded.weights, None);
            self.backend.bind(&loaded.code[&call.id], call, &blocks)
        };
        let launches = calls.iter().map(launch).try_collect()?;
        let is_end = |slot: &Slot| matches!(slot, Slot::Input(_) | Slot::Output(_));
        let ends = calls.iter().positions(|call| call.buffers.iter().any(is_end)).collect();
        let mut slots = plan.steps.iter().flat_map(|step| &step.buffers);
        let may_fault = slots.any(|slot| matches!(slot, Slot::Fault));
        let variant = fingerprint(&plan.steps.iter().map(|step| step.id).collect_vec());
        self.stats.variants += usize::from(loaded.variants.insert(variant));
        loaded.bound.put(dims.clone(), Bound { plan, calls, launches, ends, may_fault });
        Ok(())
    }

    fn take(&mut self, size: usize) -> Result<Lease<B::Block>> {
        self.blocks.take(size, |size| {
            self.stats.allocations += 1;
            self.backend.allocate(size)
        })
    }

    fn upload(&mut self, input: TensorView<'_>) -> Result<Lease<B::Block>> {
        input.read(|bytes| {
            let mut block = self.take(bytes.len())?;
            if self.options.poison {
                self.backend.poison(&mut block)?;
            }
            self.backend.upload(&mut block, bytes).map(|()| block)
        })
    }

    /// The blocks of `tensors`, if outputs of the `wanted` types and shapes can be written there.
    fn destinations<'a, 's>(
        &self,
        tensors: &'a [Tensor],
        wanted: impl Iterator<Item = (crate::DType, &'s Vec<usize>)> + Clone,
    ) -> Result<Vec<&'a B::Block>> {
        let given = tensors.iter().map(|it| (it.dtype(), it.shape()));
        if !given.eq(wanted.clone().map(|(dtype, shape)| (dtype, &shape[..]))) {
            let wanted = wanted.map(|(dtype, shape)| format!("{dtype} {shape:?}")).join(", ");
            let given = tensors.iter().join(", ");
            return Err(Error::Tensor(format!("the outputs are ({wanted}), not ({given})")));
        }
        let elsewhere = |it| format!("{it} is not on the device; call `to_device` first");
        let block = |it: &'a Tensor| self.backend.resident(it.storage());
        tensors.iter().map(|it| block(it).ok_or_else(|| Error::Tensor(elsewhere(it)))).collect()
    }

    fn bound(&self, selection: &Selection) -> &Bound<B::Launch> {
        let loaded = &self.programs[&selection.compiled.id];
        loaded.bound.peek(&selection.dims).expect("the run was prepared")
    }

    /// Runs once. If the device fails, all that was allocated for runs is freed, so that one which
    /// was too large leaves room for the next.
    fn attempt(
        &mut self,
        selection: &Selection,
        inputs: &[TensorView<'_>],
        goal: Goal,
    ) -> Result<Ran> {
        let prepared = self.prepare(selection);
        let _turn = self.backend.take_turn();
        prepared.and_then(|()| self.execute(selection, inputs, goal)).inspect_err(|error| {
            // The device must be done with the caller's inputs. The first error is the one to tell.
            let _ = self.backend.finish(Vec::new(), None);
            if matches!(error, Error::OpenCl(_) | Error::Host(_)) {
                self.unbind();
                self.shared.arenas.clear();
                self.shared.images.clear();
                self.blocks.clear();
                self.backend.release();
            }
        })
    }

    fn execute(
        &mut self,
        selection: &Selection,
        inputs: &[TensorView<'_>],
        goal: Goal,
    ) -> Result<Ran> {
        let resident = inputs.iter().map(|input| self.backend.resident(input.storage()?));
        let resident = resident.collect_vec();
        let uploads = inputs.iter().zip(&resident).filter(|(_, block)| block.is_none());
        let uploads: Vec<_> = uploads.map(|(&input, _)| self.upload(input)).try_collect()?;
        let mut uploaded = uploads.iter().map(|block| &**block);
        let inputs =
            resident.into_iter().flat_map(|it| it.or_else(|| uploaded.next())).collect_vec();

        let graph = selection.compiled.program.graph();
        let dtypes = || graph.outputs().iter().map(|&output| graph[output].dtype);
        let shapes = self.bound(selection).plan.output_shapes.clone();
        let sizes: Vec<_> = dtypes().zip(&shapes).map(|(d, s)| byte_size(d, s)).try_collect()?;
        let (given, fresh) = match goal {
            Goal::Into(tensors) => (self.destinations(tensors, dtypes().zip(&shapes))?, &[][..]),
            _ => (Vec::new(), &sizes[..]),
        };
        let mut outputs: Vec<_> = fresh.iter().map(|&size| self.take(size)).try_collect()?;
        if self.options.poison {
            let arenas = self.shared.arenas.iter_mut().map(|(_, arena)| arena);
            let arenas = arenas.chain(self.shared.images.values_mut().map(|(_, image)| image));
            let mut blocks = arenas.chain(outputs.iter_mut().map(|block| &mut **block));
            blocks.try_for_each(|block| self.backend.poison(block))?;
        }
        let may_fault = self.bound(selection).may_fault;
        if may_fault && !std::mem::take(&mut self.fault_is_clear) {
            self.backend.upload(&mut self.shared.fault, &0_u32.to_le_bytes())?;
        }

        let loaded = self.programs.get_mut(&selection.compiled.id).expect("the run was prepared");
        let written = given.into_iter().chain(outputs.iter().map(|it| &**it)).collect_vec();
        let ends = Ends { inputs: &inputs, outputs: &written };
        loaded.point(&selection.dims, &self.backend, &self.shared, Some(&ends))?;
        let Bound { plan, calls, launches, .. } = self.bound(selection);
        let times = match goal {
            Goal::Profile => self.backend.time(launches, calls)?,
            _ => self.backend.start(launches, calls).map(|()| Vec::new())?,
        };
        let profile = plan.steps.iter().zip(times);
        let profile = profile.map(|(step, time)| KernelProfile::new(step, graph, time)).collect();

        let (fetched, kept) = match goal {
            Goal::HostOutputs => (outputs.into_iter().zip(sizes).collect(), Vec::new()),
            _ => (Vec::new(), outputs),
        };
        let (fetched, fault) =
            self.backend.finish(fetched, may_fault.then_some(&self.shared.fault))?;
        if let Some(origin) = fault.checked_sub(1) {
            return Err(Error::BadIndex { node: graph.describe(Origin(origin)).into() });
        }
        self.fault_is_clear |= may_fault;
        let storage = fetched.into_iter().chain(kept.into_iter().map(|it| self.backend.keep(it)));
        let outputs = itertools::izip!(dtypes(), shapes, storage);
        let outputs = outputs.map(|(dtype, shape, it)| Tensor::from_storage(dtype, shape, it));
        Ok(Ran { outputs: outputs.collect(), profile })
    }
}

impl<B: Backend> Runtime for Runner<B> {
    fn prepare(&mut self, selection: &Selection) -> Result<()> {
        let (id, dims) = (selection.compiled.id, &selection.dims);
        if self.latest.as_ref().is_some_and(|latest| latest.0 == id && latest.1 == *dims) {
            return Ok(());
        }
        if let Some((id, dims)) = self.latest.take()
            && let Some(loaded) = self.programs.get_mut(&id)
        {
            loaded.point(&dims, &self.backend, &self.shared, None)?;
        }
        if self.programs.get_mut(&id).and_then(|loaded| loaded.bound.get(dims)).is_none() {
            self.bind(selection)?;
        }
        let Bound { plan, calls, .. } = self.bound(selection);
        self.stats = Stats {
            launches: calls.len(),
            planned_bytes: plan.working_bytes(),
            weight_bytes: self.programs[&id].weight_bytes,
            ..self.stats
        };
        self.latest = Some((id, dims.clone()));
        Ok(())
    }

    fn run(&mut self, selection: &Selection, inputs: &[TensorView<'_>], goal: Goal) -> Result<Ran> {
        let is_chained = self.options.chains && !matches!(goal, Goal::Profile);
        if std::mem::replace(&mut self.is_chained, is_chained) != is_chained {
            self.unbind();
        }
        match self.attempt(selection, inputs, goal) {
            // The room may have gone to other shapes. Given outputs may be half written, though.
            Err(Error::OpenCl(OpenClError::OutOfMemory { .. }))
                if !matches!(goal, Goal::Into(_)) =>
            {
                self.programs.retain(|&id, _| id == selection.compiled.id);
                self.attempt(selection, inputs, goal)
            }
            ran => ran,
        }
    }

    fn is_lost(&self) -> bool {
        self.backend.is_lost()
    }

    fn begin_run(&mut self) {
        self.blocks.begin_run();
    }

    fn stats(&self) -> Stats {
        self.stats
    }
}
