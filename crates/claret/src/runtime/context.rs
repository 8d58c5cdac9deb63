//! What one run at a time has to itself: a queue, working memory and kernel arguments. In a run of
//! one variant its inputs go up, its launches start, and its outputs come back.

use std::collections::hash_map::Entry;
use std::ptr;

use claret_graph::ops::replaced;
use claret_kernel::DType;
use claret_schedule::{Module, Sizing};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::backend::{Backend, Download, Queue};
use super::bound::{Bound, Ends};
use super::executable::{Executable, Key, Merging};
use super::watch::Watch;
use super::working::Working;
use super::{Place, Ran, Request, Usage, try_collect_exact};
use crate::compile::Selection;
use crate::tensor::pool::{Lease, Pool};
use crate::tensor::prefix::Rows;
use crate::tensor::{Storage, byte_size};
use crate::{Error, OpenClError, Result, Tensor, TensorView};

pub struct Context<B: Backend> {
    queue: B::Queue,
    working: Working<B>,
    /// Outputs, and inputs that are not on the device yet.
    blocks: Pool<B::Block>,
    bound: FxHashMap<Key, Bound<B>>,
    /// What was last made ready. Its launches still hold a run's inputs and outputs.
    latest: Option<Ready>,
    fault_is_clear: bool,
}

/// A bound variant at some dimensions.
struct Ready {
    key: Key,
    program: usize,
    merging: Merging,
    dims: Vec<i64>,
    sizing: Sizing,
}

/// Where one output is written.
enum Written<'a, Block> {
    /// Into a block that becomes the caller's.
    Fresh(Lease<Block>),
    /// Straight into the caller's tensor.
    Given(&'a Block),
    /// Into a block that is then copied to the caller's tensor, since that is also an input.
    Staged(Lease<Block>, &'a Block),
}

impl<Block> Written<'_, Block> {
    fn block(&self) -> &Block {
        match self {
            Self::Fresh(block) | Self::Staged(block, _) => block,
            Self::Given(block) => block,
        }
    }
}

impl<B: Backend> Context<B> {
    pub fn new(backend: &B) -> Result<Self> {
        Ok(Self {
            queue: backend.queue()?,
            working: Working::new(backend)?,
            blocks: Pool::default(),
            bound: FxHashMap::default(),
            latest: None,
            fault_is_clear: false,
        })
    }

    /// Counts the memory that is taken from now on as another run's.
    pub fn begin_run(&self) {
        self.blocks.begin_run();
    }

    /// Does all that a run of `selection` does before it looks at its inputs.
    pub fn prepare(
        &mut self,
        executable: &Executable<B>,
        selection: &Selection,
        merging: Merging,
    ) -> Result<Usage> {
        let Selection { compiled, dims } = selection;
        let module = compiled.program.module();
        let is_ready =
            |it: &Ready| it.program == compiled.id && it.merging == merging && it.dims == *dims;
        if !self.latest.as_ref().is_some_and(is_ready) {
            self.bind(executable, selection, merging)?;
        }
        let ready = self.latest.as_ref().expect("it was just bound");
        Ok(Usage {
            launches: self.bound[&ready.key].launches.len(),
            working_bytes: ready.sizing.working_bytes(),
            weight_bytes: module.weight_bytes(),
        })
    }

    fn bind(
        &mut self,
        executable: &Executable<B>,
        selection: &Selection,
        merging: Merging,
    ) -> Result<()> {
        let Selection { compiled, dims } = selection;
        let loaded = executable.variant(selection, merging)?;
        let key = loaded.key;
        let sizing = compiled.program.module().size(&loaded.variant, dims)?;
        if let Some(last) = self.latest.take().filter(|last| last.key != key)
            && let Some(bound) = self.bound.get_mut(&last.key)
        {
            bound.release_ends(&self.queue, &self.working)?;
        }
        if self.working.is_outgrown_by(&sizing) {
            // Every launch holds the old blocks, and must let go before their memory can be reused.
            self.bound.clear();
        }
        self.working.grow(executable, &sizing)?;
        if let Entry::Vacant(vacant) = self.bound.entry(key) {
            vacant.insert(Bound::new(loaded, &self.queue, &self.working, &sizing)?);
            self.bound.retain(|_, bound| bound.loaded.is_current());
        }
        self.latest =
            Some(Ready { key, program: compiled.id, merging, dims: dims.clone(), sizing });
        Ok(())
    }

    /// Frees all that was allocated for runs.
    fn release(&mut self) {
        self.latest = None;
        self.bound.clear();
        self.working.clear();
        self.blocks.clear();
        self.queue.release();
    }

    /// Runs `selection`. If the device has no room, `make_room` is called, and it is tried again.
    pub fn run(
        &mut self,
        executable: &Executable<B>,
        selection: &Selection,
        request: &Request<'_>,
        make_room: impl FnOnce(),
    ) -> Result<Ran> {
        // A caller's own tensors may be half written.
        let can_repeat = !request.places.iter().any(|place| matches!(place, Place::Into(..)));
        match self.attempt(executable, selection, request) {
            Err(Error::OpenCl(OpenClError::OutOfMemory { .. })) if can_repeat => {
                make_room();
                self.attempt(executable, selection, request)
            }
            ran => ran,
        }
    }

    /// Runs once. If the device fails, all that was allocated for runs is freed, so that one which
    /// was too large leaves room for the next.
    fn attempt(
        &mut self,
        executable: &Executable<B>,
        selection: &Selection,
        request: &Request<'_>,
    ) -> Result<Ran> {
        let merging = if request.is_profiled { Merging::Separate } else { executable.merging() };
        let prepared = self.prepare(executable, selection, merging);
        let _turn = executable.backend.take_turn();
        let module = selection.compiled.program.module();
        let ran = prepared.and_then(|usage| self.execute(executable, module, request, usage));
        if let Err(error) = &ran {
            // The device must be done with the caller's inputs. The first error is the one to tell.
            let _ = self.queue.finish(Vec::new(), None);
            if matches!(error, Error::OpenCl(_) | Error::Host(_)) {
                self.release();
            }
        }
        ran
    }

    /// A block for an input or an output.
    fn take(&self, executable: &Executable<B>, size: usize) -> Result<Lease<B::Block>> {
        let mut block = self.blocks.take(size, |size| {
            executable.count_allocation();
            executable.backend.allocate(size)
        })?;
        if executable.options.poison {
            self.queue.poison(&mut block)?;
        }
        Ok(block)
    }

    fn upload(
        &mut self,
        executable: &Executable<B>,
        input: TensorView<'_>,
    ) -> Result<Lease<B::Block>> {
        input.read(|bytes| {
            let mut block = self.take(executable, bytes.len())?;
            self.queue.upload(&mut block, bytes)?;
            Ok(block)
        })
    }

    /// A tensor on the device that has room for so many positions along `axis`, and starts as `tensor`.
    pub fn relocate(
        &mut self,
        executable: &Executable<B>,
        tensor: TensorView<'_>,
        axis: usize,
        room: usize,
    ) -> Result<Tensor> {
        let backend = &executable.backend;
        let _turn = backend.take_turn();
        let shape = replaced(tensor.shape, axis, room);
        let block = self.take(executable, byte_size(tensor.dtype, &shape)?)?;
        let length = tensor.shape[axis];
        if length > 0 {
            let (storage, stride) = match tensor.storage() {
                Some(Storage::Prefix(prefix)) if prefix.axis() == axis => {
                    (Some(prefix.whole().storage()), prefix.capacity())
                }
                other => (other, length),
            };
            let uploaded;
            let (from, stride) = match storage.and_then(|storage| backend.resident(storage)) {
                Some(resident) => (resident, stride),
                None => {
                    uploaded = self.upload(executable, tensor)?;
                    (&*uploaded, length)
                }
            };
            let Rows { count, step } = Rows::of(tensor.dtype.size(), &shape, axis);
            let copy = |row: usize| {
                let source = (from, row * stride * step);
                let destination = (&*block, row * room * step);
                self.queue.copy(source, destination, length * step)
            };
            let copied = (0..count).try_for_each(copy);
            copied.and(self.queue.finish(Vec::new(), None))?;
        }
        Ok(Tensor::from_storage(tensor.dtype, shape, backend.keep(block)))
    }

    /// Where an output of this type is written, so that it ends up at `place`. `is_read` says whether
    /// the run reads a block as an input.
    fn destination<'a>(
        &self,
        executable: &Executable<B>,
        place: Place<'a>,
        (dtype, shape): (DType, &[usize]),
        is_read: impl Fn(&B::Block) -> bool,
    ) -> Result<Written<'a, B::Block>> {
        let take = || self.take(executable, byte_size(dtype, shape)?);
        let Place::Into(tensor, name) = place else {
            return Ok(Written::Fresh(take()?));
        };
        if tensor.dtype() != dtype || !tensor.shape().iter().eq(shape) {
            return Err(Error::Tensor(format!(
                "output {name:?} is {dtype} {shape:?}, not {tensor}"
            )));
        }
        let elsewhere =
            || Error::Tensor(format!("{tensor} is not on the device; call `to_device` first"));
        let block = executable.backend.resident(tensor.storage()).ok_or_else(elsewhere)?;
        Ok(match is_read(block) {
            true => Written::Staged(take()?, block),
            false => Written::Given(block),
        })
    }

    /// Runs the variant that was last made ready.
    fn execute(
        &mut self,
        executable: &Executable<B>,
        module: &Module,
        request: &Request<'_>,
        usage: Usage,
    ) -> Result<Ran> {
        let backend = &executable.backend;
        let resident =
            request.inputs.iter().map(|input| backend.resident(input.storage()?)).collect_vec();
        let absent = request.inputs.iter().zip(&resident).filter(|(_, block)| block.is_none());
        let uploads: Vec<_> =
            absent.map(|(&input, _)| self.upload(executable, input)).try_collect()?;
        let mut uploaded = uploads.iter().map(|block| &**block);
        let or_uploaded = |block: Option<_>| block.or_else(|| uploaded.next());
        let inputs = resident.into_iter().map(or_uploaded);
        let inputs =
            inputs.map(|block| block.expect("each other input was uploaded")).collect_vec();

        let ready = self.latest.as_ref().expect("the run was prepared");
        let used_inputs = &self.bound[&ready.key].loaded.used_inputs;
        let is_read = |block: &B::Block| used_inputs.iter().any(|&at| ptr::eq(inputs[at], block));
        let outputs = request.places.iter().zip(ready.sizing.outputs.iter());
        let written = try_collect_exact(
            outputs.map(|(&place, output)| self.destination(executable, place, output, is_read)),
        )?;

        let bound = self.bound.get_mut(&ready.key).expect("the run was prepared");
        let may_fault = bound.loaded.may_fault;
        if executable.options.poison {
            self.working.blocks_mut().try_for_each(|block| self.queue.poison(block))?;
        }
        if may_fault && !std::mem::take(&mut self.fault_is_clear) {
            self.queue.upload(&mut self.working.fault, &0_u32.to_le_bytes())?;
        }
        let ends = Ends { inputs, outputs: written.iter().map(Written::block).collect() };
        bound.point(&self.queue, &self.working, &ends, &ready.sizing.params)?;
        let mut watch = Watch { cancellation: request.cancellation, stride: &mut bound.stride };
        let mut times = Vec::new();
        match request.is_profiled {
            true => times = self.queue.time(&bound.launches)?,
            false => self.queue.start(&bound.launches, &mut watch)?,
        }
        if watch.should_stop() {
            return Err(Error::Cancelled);
        }
        let outputs = self.finish(backend, module, request.places, written)?;
        Ok(Ran { outputs, times, usage })
    }

    /// Waits for the launches, and takes each output from where it was `written` to its place.
    fn finish(
        &mut self,
        backend: &B,
        module: &Module,
        places: &[Place<'_>],
        written: Vec<Written<'_, B::Block>>,
    ) -> Result<Vec<Option<Tensor>>> {
        let ready = self.latest.as_ref().expect("the run was prepared");
        let may_fault = self.bound[&ready.key].loaded.may_fault;
        let outputs = &ready.sizing.outputs;
        let mut downloads = Vec::new();
        let mut kept = Vec::new();
        let mut staged = Vec::new();
        for (written, place, (dtype, shape)) in izip!(written, places, outputs.iter()) {
            let size = || byte_size(dtype, shape);
            match (written, place) {
                (Written::Fresh(block), Place::Host) => {
                    downloads.push(Download { block, size: size()? })
                }
                (Written::Fresh(block), _) => kept.push(block),
                (Written::Staged(block, to), _) => {
                    self.queue.copy((&block, 0), (to, 0), size()?)?;
                    staged.push(block);
                }
                (Written::Given(_), _) => {}
            }
        }
        let finished = self.queue.finish(downloads, may_fault.then_some(&self.working.fault))?;
        if let Some(node) = finished.fault.checked_sub(1) {
            return Err(Error::BadIndex { node: module.nodes[node as usize].clone() });
        }
        self.fault_is_clear |= may_fault;

        let mut downloaded = finished.downloads.into_iter();
        let mut kept = kept.into_iter().map(|block| backend.keep(block));
        let tensor = |(place, (dtype, shape)): (&Place<'_>, (DType, &[usize]))| {
            let storage = match place {
                Place::Host => downloaded.next(),
                Place::Device => kept.next(),
                Place::Into(..) => None,
            };
            storage.map(|storage| Tensor::from_storage(dtype, shape, storage))
        };
        Ok(places.iter().zip(outputs.iter()).map(tensor).collect())
    }
}
