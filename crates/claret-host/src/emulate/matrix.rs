//! Any matrix unit's instruction, from its record.

use claret_kernel::{DType, Fragment, MatrixUnit, Position, Scalar};

/// One lane's registers: those of `A`, of `B` and of `C`, which the result replaces.
pub(crate) type LaneRegisters = [u32; 32];

/// A matrix unit, with its layouts as tables.
pub(crate) struct EmulatedUnit {
    unit: MatrixUnit,
    a: Table,
    b: Table,
    c: Table,
}

/// For each lane, the position of each of its elements.
type Table = Vec<Vec<Position<u32>>>;

fn table(fragment: &Fragment, lanes: u32) -> Table {
    let of_lane =
        |lane| (0..fragment.elements()).map(|it| fragment.known_position(lane, it)).collect();
    (0..lanes).map(of_lane).collect()
}

impl EmulatedUnit {
    /// # Panics
    /// If the unit has more registers than [`LaneRegisters`].
    pub(crate) fn new(unit: MatrixUnit) -> Self {
        let registers = unit.a_registers() + unit.b_registers() + unit.c.elements();
        assert!(registers as usize <= LaneRegisters::default().len(), "{unit} is too large");
        let [a, b, c] = [&unit.a, &unit.b, &unit.c].map(|it| table(it, unit.lanes()));
        Self { unit, a, b, c }
    }

    /// The row-major matrix whose registers start at `first` in each lane.
    fn operand(
        &self,
        lanes: &[LaneRegisters],
        first: u32,
        table: &Table,
        dtype: DType,
    ) -> Vec<f64> {
        let depth = self.unit.depth();
        let per_register = self.unit.per_register();
        let mut matrix = vec![0.0; (self.unit.rows().max(self.unit.columns()) * depth) as usize];
        for (registers, positions) in lanes.iter().zip(table) {
            for (element, at) in (0..).zip(positions) {
                let register = registers[(first + element / per_register) as usize];
                let bits = register >> (element % per_register * dtype.bits());
                let kept = bits >> self.unit.ignored_bits << self.unit.ignored_bits;
                let value = Scalar::from_bits(self.unit.value_type(dtype), kept.into()).to_f64();
                matrix[(at.row * depth + at.column) as usize] = value;
            }
        }
        matrix
    }

    /// # Safety
    /// `lanes` must point to the registers of each of the unit's lanes.
    pub(crate) unsafe extern "C" fn multiply(&self, lanes: *mut LaneRegisters) {
        let unit = self.unit;
        // SAFETY: the caller's promise.
        let lanes = unsafe { std::slice::from_raw_parts_mut(lanes, self.c.len()) };
        let a = self.operand(lanes, 0, &self.a, unit.a_type);
        let b = self.operand(lanes, unit.a_registers(), &self.b, unit.b_type);
        let first_sum = (unit.a_registers() + unit.b_registers()) as usize;
        let depth = unit.depth() as usize;
        let mut terms = Vec::with_capacity(depth + 1);
        for (registers, positions) in lanes.iter_mut().zip(&self.c) {
            for (sum, at) in registers[first_sum..].iter_mut().zip(positions) {
                let row = &a[at.row as usize * depth..][..depth];
                let column = &b[at.column as usize * depth..][..depth];
                terms.clear();
                terms.extend(row.iter().zip(column).map(|(a, b)| a * b));
                *sum = if unit.sum_type.is_int() {
                    sum.wrapping_add(terms.iter().sum::<f64>() as i64 as u32)
                } else {
                    terms.push(f32::from_bits(*sum).into());
                    truncated_sum(&terms, unit.kept_bits()).to_bits()
                };
            }
        }
    }
}

/// Sums as tensor cores do: each term keeps some bits below the leading bit of the largest, and the
/// total is cut to an `f32`. Both cuts are towards zero.
fn truncated_sum(terms: &[f64], kept_bits: u32) -> f32 {
    let exponent = terms.iter().map(|term| term.to_bits() >> 52 & 0x7ff).max().unwrap_or(0);
    if exponent == 0 || exponent == 0x7ff {
        return terms.iter().sum::<f64>() as f32;
    }
    let unit = f64::from_bits((exponent - u64::from(kept_bits)) << 52);
    let scale = unit.recip();
    let total = terms.iter().map(|term| (term * scale) as i64).sum::<i64>() as f64 * unit;
    let nearest = total as f32;
    let overshoots = nearest.is_finite() && f64::from(nearest).abs() > total.abs();
    f32::from_bits(nearest.to_bits() - u32::from(overshoots))
}
