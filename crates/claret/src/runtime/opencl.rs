//! Running on an OpenCL device. Inputs and outputs travel through pinned memory, in the same queue
//! as the launches, so that a run waits once. Where memory is unified they are mapped instead.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use claret_kernel::{DType, Scalar, verify};
use claret_opencl::{Buffer, Language, Mapping, Membership, Program, Staging, Turn};
use claret_schedule::Image;
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::backend::{
    Arguments, Backend, Download, Finished, POISON, Placed, Queue, shared_bytes, word,
};
use super::call::Call;
use super::persistent;
use super::replay::{History, Launch, Launcher};
use super::slabs::{self, Location};
use super::watch::Watch;
use crate::device::transfers::{MOST_PINNED, SMALLEST_PINNED, TransferQueue};
use crate::parallel::{install, lock, try_install};
use crate::tensor::Storage;
use crate::tensor::pool::{Lease, PAGE, Pool};
use crate::{Progress, Result};

/// An input of at least two such pieces is copied by several threads, as one thread's copy is
/// several times slower than the transfer.
const SMALLEST_PIECE: usize = 1 << 20;
const MOST_PIECES: usize = 16;
/// Runs that overlap share out the compute units between their persistent kernels, at most so many ways.
const MOST_SHARERS: usize = 2;

pub struct OpenClBackend {
    transfers: Arc<TransferQueue>,
    /// For each kernel, what it takes of a persistent kernel, if it can be in one.
    memberships: Mutex<FxHashMap<u128, Option<Membership>>>,
    /// Each run that is on the device holds a clone.
    runs: Arc<()>,
}

impl OpenClBackend {
    pub fn new(transfers: Arc<TransferQueue>) -> Self {
        Self { transfers, memberships: Mutex::default(), runs: Arc::default() }
    }

    /// Whether weights are kept in slabs, as persistent kernels need.
    fn has_slabs(&self) -> bool {
        self.transfers.context.target().persistent_items.is_some() && !self.shares_host_memory()
    }
}

impl Backend for OpenClBackend {
    type Block = Buffer;
    type Code = Program;
    type Launch = Launch;
    type Queue = OpenClQueue;

    const EMULATES: bool = false;
    const KEEPS_CODE: bool = true;

    fn queue(&self) -> Result<OpenClQueue> {
        let queue = self.transfers.context.queue()?;
        Ok(OpenClQueue {
            transfers: self.transfers.clone(),
            launcher: Launcher::new(&self.transfers.context, &queue),
            queue,
            workspace: self.transfers.upload(&self.transfers.context.workspace())?,
            runs: Arc::downgrade(&self.runs),
            running: None,
            upload_staging: Pool::default(),
            uploading: Vec::new(),
            download_staging: Pool::default(),
            copies: Pool::default(),
        })
    }

    fn merge(
        &self,
        launches: &[claret_schedule::Launch],
        weights: Option<&[Arc<Buffer>]>,
    ) -> Result<Vec<Call>> {
        if !self.has_slabs() {
            return Ok(launches.iter().map(Call::from).collect());
        }
        let context = &self.transfers.context;
        let mut known = lock(&self.memberships);
        let new = launches.iter().filter(|it| !known.contains_key(&it.id)).unique_by(|it| it.id);
        let new = new.collect_vec().into_par_iter();
        known.extend(install(|| {
            new.map(|it| (it.id, context.membership(&it.kernel))).collect::<Vec<_>>()
        })?);
        let membership = |launch: &claret_schedule::Launch| known[&launch.id];
        let locate =
            |number: usize| weights.map(|all| Location::of(&all[number])).unwrap_or_default();
        let ahead = context.prefetch_capacity();
        Ok(persistent::merge(launches, context.target(), ahead, membership, &locate))
    }

    fn build(&self, calls: &[Call], progress: &(dyn Fn(Progress) + Sync)) -> Result<Vec<Program>> {
        let context = &self.transfers.context;
        // The kernels may have been made for another target.
        let kernels = calls.par_iter().flat_map(|call| &call.kernels);
        kernels.try_for_each(|kernel| verify(kernel, context.target()).map(drop))?;
        let functions = calls.iter().map(Call::function).collect_vec();
        Ok(context
            .build_functions(&functions, &|done, total| progress(Progress { done, total }))?)
    }

    fn max_allocation(&self) -> usize {
        self.transfers.context.target().max_allocation as usize
    }

    fn allocate(&self, size: usize) -> Result<Buffer> {
        Ok(self.transfers.context.buffer(size)?)
    }

    fn allocate_image(&self, image: Image) -> Result<Buffer> {
        Ok(self
            .transfers
            .context
            .image(image.dtype, [image.width as usize, image.height as usize])?)
    }

    fn shares_host_memory(&self) -> bool {
        self.transfers.is_unified()
    }

    fn reserve(&self, sizes: &[usize]) -> Result<Vec<Buffer>> {
        if self.has_slabs() {
            slabs::allocate(&self.transfers.context, sizes)
        } else {
            Ok(Vec::new())
        }
    }

    fn fill(&self, block: &Buffer, packed: &[u8]) -> Result<()> {
        self.transfers.write(block.whole(), block.offset(), packed)
    }

    fn place(&self, packed: claret_host::Buffer, image: Option<Image>) -> Result<Placed<Buffer>> {
        if let Some(image) = image {
            let block = self.allocate_image(image)?;
            self.transfers.write_image(&block, packed.bytes())?;
            return Ok(Placed { block: block.into(), in_host_memory: None });
        }
        if !self.shares_host_memory() {
            return Ok(Placed {
                block: self.transfers.upload(packed.bytes())?.into(),
                in_host_memory: None,
            });
        }
        let bytes = shared_bytes(packed.into());
        let block = self.transfers.context.buffer_over(bytes.clone())?.into();
        Ok(Placed { block, in_host_memory: Some(bytes) })
    }

    fn resident<'a>(&self, storage: &'a Storage) -> Option<&'a Buffer> {
        let Storage::OpenCl(buffer, transfers) = storage else { return None };
        Arc::ptr_eq(transfers, &self.transfers).then_some(buffer)
    }

    fn keep(&self, block: Lease<Buffer>) -> Storage {
        Storage::OpenCl(block, self.transfers.clone())
    }

    fn take_turn(&self) -> Option<Turn> {
        Some(self.transfers.context.take_turn())
    }

    fn is_lost(&self) -> bool {
        self.transfers.context.loss().is_some()
    }
}

pub struct OpenClQueue {
    transfers: Arc<TransferQueue>,
    queue: claret_opencl::Queue,
    launcher: Launcher,
    /// What its kernels keep their own state in.
    workspace: Buffer,
    /// Counts the runs that are on the device.
    runs: Weak<()>,
    /// Its place in that count, from the start of its launches to their end.
    running: Option<Arc<()>>,
    upload_staging: Pool<Staging>,
    /// Held until the run ends, or the next upload would wait for them.
    uploading: Vec<Lease<Staging>>,
    download_staging: Pool<Staging>,
    copies: Pool<claret_host::Buffer>,
}

impl OpenClQueue {
    fn stage(&self, pool: &Pool<Staging>, size: usize) -> Result<Lease<Staging>> {
        Ok(pool.take(size, |size| self.transfers.context.staging(&self.queue, size))?)
    }

    fn download(&self, block: &Buffer, size: usize) -> Result<Lease<Staging>> {
        let mut staging = self.stage(&self.download_staging, size)?;
        staging.download(block, 0, size)?;
        Ok(staging)
    }

    /// Gives the caller the very memory that the kernels wrote.
    fn finish_in_place(
        &self,
        downloads: Vec<Download<Buffer>>,
        fault: Option<&Buffer>,
    ) -> Result<Finished> {
        // SAFETY: an output's block is lent to no other run while its tensor lives.
        let map = |block: &Buffer, size| unsafe { Mapping::new(&self.queue, block, size) };
        let mapped = |Download { block, size }| {
            map(&block, size).map(|mapping| Storage::Mapped { mapping, _block: block })
        };
        let downloads = downloads.into_iter().map(mapped).try_collect()?;
        let fault = fault.map(|block| map(block, size_of::<u32>())).transpose()?;
        self.queue.finish()?;
        Ok(Finished { downloads, fault: fault.map_or(Ok(0), |mapping| mapping.bytes().map(word))? })
    }

    fn hand_over(&self, staging: Lease<Staging>, may_pin: bool) -> Result<Storage> {
        let bytes = staging.wait()?;
        if may_pin && bytes.len() >= SMALLEST_PINNED {
            return Ok(Storage::Pinned(staging));
        }
        let mut copy = self.copies.take(bytes.len(), claret_host::Buffer::zeroed)?;
        copy.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        Ok(Storage::Host(copy))
    }
}

impl Queue<OpenClBackend> for OpenClQueue {
    fn bind(&self, code: &Program, arguments: &Arguments<'_, Buffer>) -> Result<Launch> {
        let persistent = arguments.call.persistent();
        let mut kernel = code.launch()?;
        kernel.set_workspace(&self.workspace)?;
        if let Some(persistent) = persistent {
            let table = self.transfers.upload(&persistent.script.table())?;
            kernel.set_buffer(arguments.blocks.len(), &table)?;
        }
        let mut launch = Launch {
            kernel,
            grid: [0; 3],
            is_persistent: persistent.is_some(),
            is_piece: arguments.call.is_piece,
            history: History::default(),
        };
        self.rebind(&mut launch, code, arguments)?;
        Ok(launch)
    }

    fn rebind(
        &self,
        launch: &mut Launch,
        _: &Program,
        arguments: &Arguments<'_, Buffer>,
    ) -> Result<()> {
        let Arguments { call, blocks, params, .. } = arguments;
        launch.history = History::default();
        for (position, block) in blocks.iter().enumerate() {
            let block = if launch.is_persistent { block.whole() } else { block };
            launch.kernel.set_buffer(position, block)?;
        }
        for (position, &at) in call.params.iter().enumerate() {
            let widened = || Scalar::from_bits(DType::U64, params[at].bits());
            let param = if launch.is_persistent { widened() } else { params[at] };
            launch.kernel.set_param(position, param)?;
        }
        launch.grid = call.grid(params);
        Ok(())
    }

    fn upload(&mut self, block: &mut Buffer, bytes: &[u8]) -> Result<()> {
        if self.transfers.is_unified() {
            // SAFETY: the block is this run's alone, and its launches have not started.
            let mut mapping = unsafe { Mapping::new(&self.queue, block, bytes.len()) }?;
            mapping.bytes_mut()?.copy_from_slice(bytes);
            return Ok(());
        }
        let count = (bytes.len() / SMALLEST_PIECE).clamp(1, MOST_PIECES);
        let size = bytes.len().div_ceil(count).max(1).next_multiple_of(PAGE);
        let stage = |piece: &[u8]| self.stage(&self.upload_staging, piece.len());
        let mut stagings: Vec<_> = bytes.chunks(size).map(stage).try_collect()?;
        if let [only] = &mut stagings[..] {
            only.upload(block, 0, bytes)?;
        } else if count > 1 {
            let pieces = stagings.par_iter_mut().zip(bytes.par_chunks(size)).enumerate();
            try_install(|| {
                pieces.try_for_each(|(number, (staging, piece))| {
                    staging.upload(block, number * size, piece)?;
                    self.queue.flush()
                })
            })?;
        }
        self.uploading.append(&mut stagings);
        Ok(())
    }

    fn copy(&self, from: (&Buffer, usize), to: (&Buffer, usize), size: usize) -> Result<()> {
        Ok(self.queue.copy(from, to, size)?)
    }

    fn poison(&self, block: &mut Buffer) -> Result<()> {
        if block.is_image() {
            return Ok(self.queue.write_image(block, &vec![POISON; block.size()])?);
        }
        if self.transfers.context.device().dialect.language < Language::Cl12 {
            return Ok(self.queue.write(block, 0, &vec![POISON; block.size()])?);
        }
        Ok(self.queue.fill(block, 0, block.size(), POISON)?)
    }

    fn start(&mut self, launches: &[Launch], watch: &mut Watch<'_>) -> Result<()> {
        self.running = self.runs.upgrade();
        // The backend holds one of the clones.
        let sharers = self.runs.strong_count().saturating_sub(1).clamp(1, MOST_SHARERS) as u32;
        // SAFETY: a variant's kernels stay inside blocks of the planned sizes, none of which is mapped.
        let start_all = |batch: &[Launch]| Ok(unsafe { self.launcher.start(batch, sharers) }?);
        watch.in_batches(launches, start_all, || Ok(self.queue.finish()?))
    }

    fn time(&self, launches: &[Launch]) -> Result<Vec<Duration>> {
        self.queue.finish()?;
        let queue = self.transfers.context.profiling_queue()?;
        // SAFETY: as in `start`.
        let time = |launch: &Launch| unsafe { queue.launch_timed(&launch.kernel, launch.grid) };
        Ok(launches.iter().map(time).try_collect()?)
    }

    fn finish(
        &mut self,
        downloads: Vec<Download<Buffer>>,
        fault: Option<&Buffer>,
    ) -> Result<Finished> {
        let _running = self.running.take();
        if self.transfers.is_unified() {
            return self.finish_in_place(downloads, fault);
        }
        self.download_staging.begin_run();
        self.copies.begin_run();
        let may_pin = self.download_staging.lent_bytes() < MOST_PINNED;
        let stagings: Vec<_> =
            downloads.iter().map(|it| self.download(&it.block, it.size)).try_collect()?;
        let fault = fault.map(|block| self.download(block, size_of::<u32>())).transpose()?;
        self.queue.finish()?;
        self.uploading.clear();
        self.upload_staging.begin_run();
        Ok(Finished {
            downloads: stagings
                .into_iter()
                .map(|staging| self.hand_over(staging, may_pin))
                .try_collect()?,
            fault: fault.map_or(Ok(0), |staging| staging.wait().map(word))?,
        })
    }

    fn release(&mut self) {
        self.uploading.clear();
        self.upload_staging.clear();
        self.download_staging.clear();
        self.copies.clear();
    }
}
