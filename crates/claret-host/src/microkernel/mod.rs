//! The matrix microkernels behind `Stmt::Panel`.
//!
//! The loops, in `tiles`, are written once. An instruction set gives only its [`Step`]: one for
//! floats, and perhaps one for bytes. Quantised weights have loops of their own, in `strips`.
//! So has a tile unit, in `amx`.

mod amx;
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
mod byte_step;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod portable;
mod strips;
mod tiles;
mod widen;
#[cfg(target_arch = "x86_64")]
mod widened;
#[cfg(target_arch = "x86_64")]
mod x86;

use claret_kernel::ir::Blocks;
use claret_kernel::{DType, PanelShape};

use self::amx::{TileRoutine, TileRoutines};
pub(crate) use self::strips::Format;
use self::strips::RoundingRoutine;
use self::widen::Widen;

/// Rows of `c` held in registers, where there is room.
const ROWS: usize = 6;

/// Multiplies a panel.
///
/// # Safety
/// The processor must have its instructions. The three matrices must be in bounds, `c` must overlap
/// neither of the others, and the columns must be a multiple of the microkernel's lanes.
pub(crate) type Routine = unsafe extern "C" fn(&Operands);

/// A matrix microkernel that this processor can run.
#[derive(Clone, Copy, Debug)]
pub struct Microkernel {
    name: &'static str,
    lanes: u32,
    /// The columns that its routine for bytes is best given, if they are more than a tile's.
    pub(crate) byte_columns: Option<u32>,
    floats: Routine,
    halves: Option<Routine>,
    bytes: Option<Routine>,
    pairs: Option<Routine>,
    tiles: Option<TileRoutines>,
    /// For quantised strips, with the left operand as it is.
    strips: Routine,
    /// For the same, with the left operand rounded to bytes.
    rounding: Option<RoundingRoutine>,
}

impl Microkernel {
    /// Those that this processor can run, fastest first.
    pub fn available() -> Vec<Self> {
        let mut all = Vec::new();
        #[cfg(target_arch = "x86_64")]
        all.extend(x86::available());
        #[cfg(target_arch = "x86_64")]
        if let Some(widest) = all.first_mut().filter(|it: &&mut Self| it.lanes == 16) {
            widest.pairs = pairs::routine();
            #[cfg(target_os = "linux")]
            if let tiles @ Some(_) = amx::hardware::routines() {
                let with_tiles = Self { name: "AMX", tiles, ..*widest };
                all.insert(0, with_tiles);
            }
        }
        #[cfg(target_arch = "aarch64")]
        all.extend(neon::available());
        all.extend([portable::MICROKERNEL]);
        all
    }

    pub(crate) fn best() -> Self {
        Self::available()[0]
    }

    /// The same, with a slow model of a tile unit, for tests.
    #[must_use]
    pub fn with_modelled_tiles(self) -> Self {
        Self { name: "modelled AMX", tiles: Some(amx::model::ROUTINES), ..self }
    }

    /// The name of the instruction set.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its register tile.
    pub fn shape(self) -> PanelShape {
        let columns = if self.lanes == 16 { 64 } else { 16 };
        PanelShape { rows: ROWS as u32, columns, lanes: self.lanes }
    }

    pub(crate) fn multiplies_bytes(self) -> bool {
        self.bytes.is_some()
    }

    pub(crate) fn multiplies_halves(self) -> bool {
        self.halves.is_some()
    }

    pub(crate) fn multiplies_pairs(self) -> bool {
        self.pairs.is_some()
    }

    pub(crate) fn has_tile_unit(self) -> bool {
        self.tiles.is_some()
    }

    /// The routine for verified tiles whose operands are of these types.
    pub(crate) fn tile_routine(self, left: DType, right: DType, parts: u32) -> TileRoutine {
        self.tiles.expect("the target has a tile unit").routine(left, right, parts)
    }

    /// The routine on vectors that [`Self::tile_routine`] may leave floats to. With other operands it
    /// is never called.
    pub(crate) fn tile_fallback(self, left: DType, right: DType) -> Routine {
        if left == DType::F32 { self.routine(left, right) } else { self.floats }
    }

    /// The routine for a verified panel whose operands are of these types.
    pub(crate) fn routine(self, left: DType, right: DType) -> Routine {
        match right {
            _ if left == DType::BF16 => self.pairs.expect("the target has panels of pairs"),
            DType::F32 => self.floats,
            DType::F16 => self.halves.expect("the target has panels of halves"),
            _ => self.bytes.expect("the target has byte panels"),
        }
    }

    /// The fastest routine that `blocks` permit.
    pub(crate) fn strip_routine(self, blocks: Blocks) -> Routine {
        self.rounding.filter(|it| it.takes(blocks)).map_or(self.strips, |it| it.routine)
    }
}

/// The operands of a panel, as generated code lays them out. Strides count elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Operands {
    a: *const u8,
    a_stride: isize,
    b: *const u8,
    b_stride: isize,
    c: *mut u32,
    c_stride: isize,
    rows: usize,
    depth: usize,
    /// The columns, or the strips if `b` is quantised.
    columns: usize,
    accumulate: usize,
    format: Format,
}

/// The accumulators that fit in registers.
struct Tile {
    rows: usize,
    vectors: usize,
}

/// One step of a product, on vectors of 32-bit words.
trait Step: Copy {
    type Vector: bytemuck::Pod;
    /// The elements of `a`, and so the terms of a sum, in a word.
    const TERMS: usize;
    /// Whether its sums round, and so are taken in blocks.
    const ROUNDS: bool = true;
    const TILE: Tile;
    /// The bytes that a lane of `b` takes in memory.
    const STORED_BYTES: usize = 4;

    /// # Safety
    /// `b` must point to as many stored elements as a vector has lanes.
    #[inline(always)]
    unsafe fn load(self, b: *const u8) -> Self::Vector {
        // SAFETY: the caller promises it.
        unsafe { b.cast::<Self::Vector>().read_unaligned() }
    }

    /// `accumulator`, with the product of `a` and each word of `b` added.
    fn multiply_add(self, a: u32, b: Self::Vector, accumulator: Self::Vector) -> Self::Vector;

    fn add(self, x: Self::Vector, y: Self::Vector) -> Self::Vector;
}

/// The step for floats, in any instruction set. Those of `b` are stored in so many `BYTES`.
#[derive(Clone, Copy)]
struct Floats<S, const BYTES: usize>(S);

impl<S: Widen, const BYTES: usize> Step for Floats<S, BYTES> {
    type Vector = S::f32s;
    const TERMS: usize = 1;
    const TILE: Tile = Tile {
        rows: ROWS,
        vectors: if S::REGISTER_COUNT >= 32 || S::F32_LANES == 1 { 4 } else { 2 },
    };
    const STORED_BYTES: usize = BYTES;

    #[inline(always)]
    unsafe fn load(self, b: *const u8) -> S::f32s {
        // SAFETY: the caller promises it.
        unsafe { self.0.floats(b, BYTES) }
    }

    #[inline(always)]
    fn multiply_add(self, a: u32, b: S::f32s, accumulator: S::f32s) -> S::f32s {
        self.0.mul_add_e_f32s(self.0.splat_f32s(f32::from_bits(a)), b, accumulator)
    }

    #[inline(always)]
    fn add(self, x: S::f32s, y: S::f32s) -> S::f32s {
        self.0.add_f32s(x, y)
    }
}
