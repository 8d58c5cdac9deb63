//! Running on the built-in CPU device, whose blocks are host tensors' own memory.

#![allow(unsafe_code)]

use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use claret_cache::Cache;
use claret_host::{Buffer, Host, Launch, Program, WorkGroups};
use claret_schedule::Image;
use itertools::Itertools;

use super::backend::{
    Arguments, Backend, Download, Finished, POISON, Placed, Queue, shared_bytes, word,
};
use super::call::Call;
use super::text::TextProgram;
use super::watch::Watch;
use crate::tensor::Storage;
use crate::tensor::pool::Lease;
use crate::{Progress, Result, SessionOptions};

/// It is its own queue, since a launch is over when it returns.
#[derive(Clone)]
pub struct HostBackend {
    host: Arc<Host>,
    groups: WorkGroups,
    cache: Arc<Cache>,
}

/// A built kernel.
pub enum Code {
    Ir(Program),
    Text(TextProgram),
}

impl HostBackend {
    pub fn new(host: Arc<Host>, options: &SessionOptions) -> Self {
        let groups = match options.target {
            Some(_) => WorkGroups::Emulated,
            None => WorkGroups::Vectorized,
        };
        Self { host, groups, cache: options.cache() }
    }

    fn run(&self, launches: &[Launch], should_stop: &dyn Fn() -> bool) -> Result<()> {
        // SAFETY: a variant's kernels stay inside blocks of the planned sizes, for inputs whose
        // shapes were checked. They write only to arenas, outputs and the fault word, which are the
        // context's alone and not borrowed until `finish`. No element of a tensor or a weight changes.
        Ok(unsafe { self.host.run_until(launches, should_stop) }?)
    }
}

impl Backend for HostBackend {
    type Block = Buffer;
    type Code = Code;
    type Launch = Launch;
    type Queue = Self;

    const EMULATES: bool = true;

    fn queue(&self) -> Result<Self> {
        Ok(self.clone())
    }

    fn build(&self, calls: &[Call], progress: &(dyn Fn(Progress) + Sync)) -> Result<Vec<Code>> {
        let kernels = calls.iter().map(|call| &call.kernels[0]);
        let in_ir = kernels.clone().filter(|it| it.text().is_none()).map(Arc::as_ref).collect_vec();
        let report = |done, _| progress(Progress { done, total: calls.len() });
        let mut programs =
            self.host.build_reporting(&in_ir, self.groups, &self.cache, &report)?.into_iter();
        let code = kernels.map(|kernel| match kernel.text() {
            Some(call) => TextProgram::build(kernel, call, &self.host).map(Code::Text),
            None => Ok(Code::Ir(programs.next().expect("each kernel has a program"))),
        });
        Ok(code.try_collect()?)
    }

    fn build_for_grid(&self, code: &Code, grid: [u32; 3]) -> Result<()> {
        match code {
            Code::Ir(program) => program.compile_for(grid)?,
            Code::Text(program) => program.compile_for(grid)?,
        }
        Ok(())
    }

    fn max_allocation(&self) -> usize {
        self.host.target().max_allocation as usize
    }

    fn allocate(&self, size: usize) -> Result<Buffer> {
        Ok(Buffer::zeroed(size)?)
    }

    fn allocate_image(&self, image: Image) -> Result<Buffer> {
        Ok(self.allocate(image.bytes())?.into_image(image.width, image.height))
    }

    fn shares_host_memory(&self) -> bool {
        true
    }

    fn place(&self, packed: Buffer, image: Option<Image>) -> Result<Placed<Buffer>> {
        if let Some(image) = image {
            return Ok(Placed {
                block: packed.into_image(image.width, image.height).into(),
                in_host_memory: None,
            });
        }
        let block = Arc::new(packed);
        Ok(Placed { in_host_memory: Some(shared_bytes(block.clone())), block })
    }

    fn resident<'a>(&self, storage: &'a Storage) -> Option<&'a Buffer> {
        let Storage::Host(buffer) = storage else { return None };
        Some(buffer)
    }

    fn keep(&self, block: Lease<Buffer>) -> Storage {
        Storage::Host(block)
    }
}

impl Queue<Self> for HostBackend {
    fn bind(&self, code: &Code, arguments: &Arguments<'_, Buffer>) -> Result<Launch> {
        let Arguments { call, blocks, params, .. } = arguments;
        let views = blocks.iter().map(|block| block.whole()).collect_vec();
        let own = call.params.iter().map(|&at| params[at]).collect_vec();
        let grid = call.grid(params);
        Ok(match code {
            Code::Ir(program) => Launch::new(program, &views, &own, grid)?,
            Code::Text(program) => program.bind(&views, &own, grid)?,
        })
    }

    fn rebind(
        &self,
        launch: &mut Launch,
        code: &Code,
        arguments: &Arguments<'_, Buffer>,
    ) -> Result<()> {
        *launch = self.bind(code, arguments)?;
        Ok(())
    }

    fn upload(&mut self, block: &mut Buffer, bytes: &[u8]) -> Result<()> {
        block.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn copy(
        &self,
        (from, start): (&Buffer, usize),
        (to, offset): (&Buffer, usize),
        size: usize,
    ) -> Result<()> {
        // SAFETY: `to` is the run's alone, and its launches are over.
        unsafe { to.overwrite(offset, from.slice(start..start + size)) };
        Ok(())
    }

    fn poison(&self, block: &mut Buffer) -> Result<()> {
        block.bytes_mut().fill(POISON);
        Ok(())
    }

    fn start(&mut self, launches: &[Launch], watch: &mut Watch<'_>) -> Result<()> {
        self.run(launches, &|| watch.should_stop())
    }

    fn time(&self, launches: &[Launch]) -> Result<Vec<Duration>> {
        let time = |launch| {
            let start = Instant::now();
            self.run(slice::from_ref(launch), &|| false).map(|()| start.elapsed())
        };
        launches.iter().map(time).collect()
    }

    fn finish(
        &mut self,
        downloads: Vec<Download<Buffer>>,
        fault: Option<&Buffer>,
    ) -> Result<Finished> {
        Ok(Finished {
            downloads: downloads
                .into_iter()
                .map(|download| Storage::Host(download.block))
                .collect(),
            fault: fault.map_or(0, |fault| word(fault.bytes())),
        })
    }
}
