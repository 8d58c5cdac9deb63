//! What a run needs of a device.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use claret_kernel::Scalar;
use claret_opencl::Turn;
use claret_schedule::{Image, Launch};

use super::call::Call;
use super::watch::Watch;
use crate::tensor::Storage;
use crate::tensor::pool::Lease;
use crate::{Progress, Result};

/// The pattern of unwritten memory when a session poisons it: a NaN in every float type.
pub const POISON: u8 = 0xff;

/// A weight on a device.
pub struct Placed<Block> {
    pub block: Arc<Block>,
    /// Its bytes, if the device reads them in host memory.
    pub in_host_memory: Option<Bytes>,
}

/// One session's use of a device, which all its threads share.
pub trait Backend: Send + Sync + Sized + 'static {
    /// Device memory.
    type Block: Send + Sync;
    /// A built kernel.
    type Code: Send + Sync;
    /// A built kernel with its arguments, whose memory it keeps alive.
    type Launch: Send;
    type Queue: Queue<Self>;

    /// Whether another target's kernels run here as they would there.
    const EMULATES: bool;
    /// Whether a kernel that was built lately costs nothing to build again.
    const KEEPS_CODE: bool = false;

    fn queue(&self) -> Result<Self::Queue>;

    /// The fewest calls that run `launches` no slower than one for each does. Given no `weights`,
    /// they are only good for building their code.
    fn merge(
        &self,
        launches: &[Launch],
        _weights: Option<&[Arc<Self::Block>]>,
    ) -> Result<Vec<Call>> {
        Ok(launches.iter().map(Call::from).collect())
    }

    fn build(
        &self,
        calls: &[Call],
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Vec<Self::Code>>;

    /// Builds the part of `code` that depends on its grid, which a first launch would wait for.
    fn build_for_grid(&self, _code: &Self::Code, _grid: [u32; 3]) -> Result<()> {
        Ok(())
    }

    /// The bytes in the largest block.
    fn max_allocation(&self) -> usize;

    /// A block that holds anything.
    fn allocate(&self, size: usize) -> Result<Self::Block>;

    /// As [`Self::allocate`], for a block that is an image.
    fn allocate_image(&self, image: Image) -> Result<Self::Block>;

    /// Whether [`Self::place`] leaves weights in host memory.
    fn shares_host_memory(&self) -> bool;

    /// A block for each of the weights of these `sizes`, if they are allocated together. If not, none.
    fn reserve(&self, _sizes: &[usize]) -> Result<Vec<Self::Block>> {
        Ok(Vec::new())
    }

    /// Writes a `packed` weight into the `block` that was reserved for it.
    fn fill(&self, _block: &Self::Block, _packed: &[u8]) -> Result<()> {
        unreachable!("nothing was reserved")
    }

    /// Puts any other `packed` weight where kernels can read it.
    fn place(
        &self,
        packed: claret_host::Buffer,
        image: Option<Image>,
    ) -> Result<Placed<Self::Block>>;

    /// The block behind `storage`, if kernels can use it in place.
    fn resident<'a>(&self, storage: &'a Storage) -> Option<&'a Self::Block>;

    /// Makes a block a tensor's storage, where it is.
    fn keep(&self, block: Lease<Self::Block>) -> Storage;

    /// What a run must hold, if the driver cannot have others running meanwhile.
    fn take_turn(&self) -> Option<Turn> {
        None
    }

    /// Whether the device has failed so that it must be opened again.
    fn is_lost(&self) -> bool {
        false
    }
}

/// All that a launch is given.
pub struct Arguments<'a, Block> {
    pub call: &'a Call,
    pub blocks: Vec<&'a Block>,
    /// The scalars that the call refers to.
    pub params: &'a [Scalar],
}

/// A block that the caller wants in host memory.
pub struct Download<Block> {
    pub block: Lease<Block>,
    pub size: usize,
}

/// What the device has sent back.
pub struct Finished {
    pub downloads: Vec<Storage>,
    /// The word in the fault block, or else zero.
    pub fault: u32,
}

/// The commands of one run at a time. They run in order, and are only known to be over once
/// [`Self::finish`] has returned.
pub trait Queue<B: Backend>: Send {
    fn bind(&self, code: &B::Code, arguments: &Arguments<'_, B::Block>) -> Result<B::Launch>;

    /// Gives `launch`, which was bound to the same code and call, other arguments. It makes no
    /// object in a driver.
    fn rebind(
        &self,
        launch: &mut B::Launch,
        code: &B::Code,
        arguments: &Arguments<'_, B::Block>,
    ) -> Result<()>;

    /// Starts writing `bytes` at the start of `block`.
    fn upload(&mut self, block: &mut B::Block, bytes: &[u8]) -> Result<()>;

    /// Starts copying `size` bytes between two blocks, each from its offset on. `to` is the run's alone.
    fn copy(&self, from: (&B::Block, usize), to: (&B::Block, usize), size: usize) -> Result<()>;

    /// Starts filling `block` with [`POISON`].
    fn poison(&self, block: &mut B::Block) -> Result<()>;

    /// Starts `launches`. If `watch` says to stop, some may be left out.
    fn start(&mut self, launches: &[B::Launch], watch: &mut Watch<'_>) -> Result<()>;

    /// Runs `launches` one at a time, and gives each one's time on the device.
    fn time(&self, launches: &[B::Launch]) -> Result<Vec<Duration>>;

    /// Waits once for every command.
    fn finish(
        &mut self,
        downloads: Vec<Download<B::Block>>,
        fault: Option<&B::Block>,
    ) -> Result<Finished>;

    /// Frees the memory that it keeps for later runs.
    fn release(&mut self) {}
}

/// The word that `bytes` start with.
pub fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(*bytes.first_chunk().expect("the fault block holds a word"))
}

/// Lends out the bytes of a host buffer that nothing writes any more.
pub fn shared_bytes(buffer: Arc<claret_host::Buffer>) -> Bytes {
    struct Owner(Arc<claret_host::Buffer>);

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }

    Bytes::from_owner(Owner(buffer))
}
