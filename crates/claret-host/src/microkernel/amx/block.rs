//! The inner loop: a block of up to 2 × 2 tiles of sums, which stay in the unit's registers.

use super::formats::Format;
use super::unit::{SIDE, Tile, Unit};
use crate::microkernel::tiles::{CACHE_LINE, prefetch};

/// The most rows, and columns, of a block.
pub(super) const SPAN: usize = 2 * SIDE;

// The registers: four of sums, and two of each operand.
const TOP_LEFT: usize = 0;
const TOP_RIGHT: usize = 1;
const BOTTOM_LEFT: usize = 2;
const BOTTOM_RIGHT: usize = 3;
const TOP: usize = 4;
const BOTTOM: usize = 5;
const LEFT: usize = 6;
const RIGHT: usize = 7;

/// Where an operand's tiles are. The distances count bytes.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub first: *const u8,
    /// To a tile's next row.
    pub row: isize,
    /// To the other tile of the same step.
    pub second: isize,
    /// To the next step.
    pub step: isize,
}

impl Tiles {
    /// The same tiles of another part, if they are packed.
    #[inline(always)]
    fn part(self, number: usize) -> Self {
        Self { first: self.first.wrapping_add(number * 2 * size_of::<Tile>()), ..self }
    }

    #[inline(always)]
    fn other(self) -> *const u8 {
        self.first.wrapping_offset(self.second)
    }
}

/// Where a block's sums go.
#[derive(Clone, Copy)]
pub(super) struct Sums {
    pub first: *mut u8,
    /// The bytes to the next row.
    pub row: isize,
    /// Whether they are added to what is there.
    pub accumulate: bool,
}

/// The panel of `b` that comes next. Fetching it is spread over the steps of this one, so that
/// memory is busy the whole time.
pub(super) struct Ahead {
    pub next: *const u8,
    /// The bytes to its next row.
    pub row: isize,
    pub rows_per_step: usize,
}

impl Ahead {
    #[inline(always)]
    fn fetch<F: Format>(&mut self) {
        for _ in 0..self.rows_per_step {
            for offset in (0..SPAN * F::RIGHT_BYTES).step_by(CACHE_LINE) {
                prefetch(self.next.wrapping_add(offset));
            }
            self.next = self.next.wrapping_offset(self.row);
        }
    }
}

/// A block's product.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub a: Tiles,
    pub b: Tiles,
    pub c: Sums,
    pub rows: usize,
    pub columns: usize,
    pub steps: usize,
}

impl Block {
    /// # Safety
    /// All three matrices must be in bounds, as whole tiles.
    #[inline(always)]
    pub unsafe fn multiply<F: Format>(self, unit: &mut impl Unit, ahead: &mut Ahead) {
        // SAFETY: the caller makes the same promise.
        unsafe {
            match (self.rows > SIDE, self.columns > SIDE) {
                (true, true) => self.multiply_tiles::<F, 2, 2>(unit, ahead),
                (true, false) => self.multiply_tiles::<F, 2, 1>(unit, ahead),
                (false, true) => self.multiply_tiles::<F, 1, 2>(unit, ahead),
                (false, false) => self.multiply_tiles::<F, 1, 1>(unit, ahead),
            }
        }
    }

    /// # Safety
    /// As for [`Self::multiply`].
    #[inline(always)]
    unsafe fn multiply_tiles<F: Format, const DOWN: usize, const ACROSS: usize>(
        self,
        unit: &mut impl Unit,
        ahead: &mut Ahead,
    ) {
        let Self { mut a, mut b, c, steps, .. } = self;
        let product = multiply_parts::<F, DOWN, ACROSS, _>;
        // SAFETY: the caller promises each step's tiles, and the sums.
        unsafe {
            c.start::<TOP_LEFT, DOWN, ACROSS>(unit);
            c.start::<TOP_RIGHT, DOWN, ACROSS>(unit);
            c.start::<BOTTOM_LEFT, DOWN, ACROSS>(unit);
            c.start::<BOTTOM_RIGHT, DOWN, ACROSS>(unit);
            for _ in 0..steps {
                // Each product keeps one operand of the one before it.
                product(unit, Some(a.part(F::PARTS - 1)), Some(b));
                ahead.fetch::<F>();
                if F::PARTS == 2 {
                    product(unit, Some(a), None);
                    product(unit, None, Some(b.part(1)));
                } else if F::PARTS == 3 {
                    product(unit, Some(a.part(1)), None);
                    product(unit, Some(a), None);
                    product(unit, None, Some(b.part(2)));
                    product(unit, None, Some(b.part(1)));
                    product(unit, Some(a.part(1)), None);
                }
                a.first = a.first.wrapping_offset(a.step);
                b.first = b.first.wrapping_offset(b.step);
            }
            c.finish::<TOP_LEFT, DOWN, ACROSS>(unit);
            c.finish::<TOP_RIGHT, DOWN, ACROSS>(unit);
            c.finish::<BOTTOM_LEFT, DOWN, ACROSS>(unit);
            c.finish::<BOTTOM_RIGHT, DOWN, ACROSS>(unit);
        }
    }
}

/// Loads the operands that are given, each just before its first use, and multiplies.
///
/// # Safety
/// Their tiles must be in bounds.
#[inline(always)]
unsafe fn multiply_parts<F: Format, const DOWN: usize, const ACROSS: usize, U: Unit>(
    unit: &mut U,
    a: Option<Tiles>,
    b: Option<Tiles>,
) {
    // SAFETY: the caller promises it.
    unsafe {
        if let Some(a) = a {
            unit.stream::<TOP>(a.first, a.row);
        }
        if let Some(b) = b {
            unit.load::<LEFT>(b.first, b.row);
        }
        F::multiply::<TOP_LEFT, TOP, LEFT>(unit);
        if ACROSS > 1 {
            if let Some(b) = b {
                unit.load::<RIGHT>(b.other(), b.row);
            }
            F::multiply::<TOP_RIGHT, TOP, RIGHT>(unit);
        }
        if DOWN > 1 {
            if let Some(a) = a {
                unit.stream::<BOTTOM>(a.other(), a.row);
            }
            F::multiply::<BOTTOM_LEFT, BOTTOM, LEFT>(unit);
        }
        if DOWN > 1 && ACROSS > 1 {
            F::multiply::<BOTTOM_RIGHT, BOTTOM, RIGHT>(unit);
        }
    }
}

impl Sums {
    /// Where the sums of a register go, if a block of so many tiles uses it.
    #[inline(always)]
    fn place(self, register: usize, down: usize, across: usize) -> Option<*mut u8> {
        let row = register / 2;
        let column = register % 2;
        let offset = (row * SIDE) as isize * self.row + (column * SIDE * 4) as isize;
        (row < down && column < across).then_some(self.first.wrapping_offset(offset))
    }

    /// # Safety
    /// The sums must be in bounds.
    #[inline(always)]
    unsafe fn start<const TILE: usize, const DOWN: usize, const ACROSS: usize>(
        self,
        unit: &mut impl Unit,
    ) {
        match self.place(TILE, DOWN, ACROSS) {
            // SAFETY: the caller promises it.
            Some(first) if self.accumulate => unsafe { unit.load::<TILE>(first, self.row) },
            Some(_) => unit.zero::<TILE>(),
            None => {}
        }
    }

    /// # Safety
    /// As for [`Self::start`].
    #[inline(always)]
    unsafe fn finish<const TILE: usize, const DOWN: usize, const ACROSS: usize>(
        self,
        unit: &mut impl Unit,
    ) {
        if let Some(first) = self.place(TILE, DOWN, ACROSS) {
            // SAFETY: the caller promises it.
            unsafe { unit.store::<TILE>(first, self.row) };
        }
    }
}
