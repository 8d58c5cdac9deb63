//! What a command does, and how long that will take.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use claret_host::Launch;
use smallvec::SmallVec;

use super::transfer::{self, Region};
use crate::abi::Handle;
use crate::context::Context;
use crate::kernel::Code;
use crate::memory::Memory;
use crate::status::Result;

/// A command that takes less is run by the call that enqueues it.
const SHORT_SECONDS: f32 = 200e-6;
/// What is surely moved in that time.
const SHORT_BYTES: usize = 512 << 10;

pub type Held = SmallVec<[Handle<Memory>; 4]>;

/// Its addresses are those of memory objects that its command holds, or are the program's own, which
/// it promises to leave alone until the command has ended.
pub enum Work {
    Nothing,
    Copy { from: Region, to: Region },
    Fill { pattern: Vec<u8>, to: Region },
    Launch { launch: Launch, code: Arc<Code>, items: f32 },
    Call(Box<dyn FnOnce() + Send>),
}

/// The seconds that each work-item of a kernel took when it last ran.
pub struct Pace(AtomicU32);

impl Pace {
    pub fn unknown() -> Self {
        Self(f32::INFINITY.to_bits().into())
    }

    fn get(&self) -> f32 {
        f32::from_bits(self.0.load(Relaxed))
    }

    fn set(&self, seconds: f32) {
        self.0.store(seconds.to_bits(), Relaxed);
    }
}

impl Work {
    pub(super) fn is_short(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Copy { to, .. } | Self::Fill { to, .. } => to.bytes() <= SHORT_BYTES,
            Self::Launch { code, items, .. } => code.pace.get() * items < SHORT_SECONDS,
            Self::Call(_) => false,
        }
    }

    pub fn run(self, context: &Context) -> Result {
        let threads = context.host.target().compute_units as usize;
        match self {
            Self::Nothing => {}
            // SAFETY: the regions are live, as the type says, and the call checked their sizes.
            Self::Copy { from, to } => unsafe { transfer::copy(from, to, threads) },
            // SAFETY: as above.
            Self::Fill { pattern, to } => unsafe { transfer::fill(&pattern, to, threads) },
            Self::Launch { launch, code, items } => {
                let start = Instant::now();
                // SAFETY: its arguments are live. The program answers for its kernel, as with any driver.
                unsafe { context.host.run(&[launch]) }.map_err(|error| context.report(&error))?;
                code.pace.set(start.elapsed().as_secs_f32() / items);
            }
            Self::Call(function) => function(),
        }
        Ok(())
    }
}
