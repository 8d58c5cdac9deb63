//! What the instruction sets that multiply bytes have in common.

/// A [`Step`](super::Step) for bytes, and its routine. The brackets hold its tile's rows and vectors.
/// Unless it says otherwise, a word holds four terms, and the loops are those of `tiles`.
macro_rules! byte_step {
    ($name:ident, $features:literal, $vector:ty, [$rows:expr, $vectors:expr], $add:ident,
     |$a:ident, $b:ident, $accumulator:ident| $multiply_add:expr) => {
        byte_step!($name, $features, $vector, [$rows, $vectors], $add, 4 in tiles,
            |$a, $b, $accumulator| $multiply_add);
    };
    ($name:ident, $features:literal, $vector:ty, [$rows:expr, $vectors:expr], $add:ident,
     $terms:literal in $loops:ident, |$a:ident, $b:ident, $accumulator:ident| $multiply_add:expr) => {
        /// Made only by its routine, so the processor has its instructions.
        #[derive(Clone, Copy)]
        struct $name;

        impl $name {
            #[target_feature(enable = $features)]
            unsafe extern "C" fn routine(operands: &super::Operands) {
                // SAFETY: the caller makes a routine's promises.
                unsafe { super::$loops::multiply(Self, operands) }
            }
        }

        impl super::Step for $name {
            type Vector = $vector;
            const TERMS: usize = $terms;
            const ROUNDS: bool = false;
            const TILE: super::Tile = super::Tile { rows: $rows, vectors: $vectors };

            #[inline(always)]
            fn multiply_add(self, $a: u32, $b: $vector, $accumulator: $vector) -> $vector {
                // SAFETY: `self` shows that the processor has these instructions.
                unsafe { $multiply_add }
            }

            #[inline(always)]
            fn add(self, x: $vector, y: $vector) -> $vector {
                // SAFETY: as above.
                unsafe { $add(x, y) }
            }
        }
    };
}
pub(super) use byte_step;
