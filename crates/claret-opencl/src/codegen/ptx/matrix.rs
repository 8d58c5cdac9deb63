//! The tensor cores' instructions: `ldmatrix`, a warp's `mma` and a warp-group's `wgmma`.

use claret_kernel::DType::{self, U32, U64};
use claret_kernel::ir::{
    Address, Mma, Orientation, ValueId, WarpGroupLeft, WarpGroupMma, WarpGroupStep,
};
use claret_kernel::{MatrixUnit, Narrow};

use super::spelling::{list, stored_type};
use super::writer::{Register, Writer};

/// The fields of a `wgmma` matrix descriptor, which count bytes in sixteens.
mod descriptor {
    /// The distance between neighbours along `k`, which a swizzled layout does not read.
    const LEADING_OFFSET: u64 = 1 << 16;
    /// The distance between groups of eight rows.
    const STRIDE_OFFSET: u64 = (1024 / 16) << 32;
    const SWIZZLE_128_BYTES: u64 = 1 << 62;
    /// All but the address, which is in the low 14 bits.
    pub const LAYOUT: u64 = LEADING_OFFSET | STRIDE_OFFSET | SWIZZLE_128_BYTES;
}

fn load_matrix_instruction(orientation: Orientation) -> &'static str {
    match orientation {
        Orientation::Plain => "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
        Orientation::Transposed => "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16",
    }
}

fn operand_type(dtype: DType) -> String {
    match dtype {
        DType::Narrow(Narrow::F8E4M3Fn) => "e4m3".into(),
        DType::F32 => "tf32".into(),
        DType::F16 | DType::BF16 => dtype.to_string(),
        _ => stored_type(dtype),
    }
}

/// The types of a unit's accumulators, `A` and `B`, as its instructions list them.
fn unit_types(unit: MatrixUnit) -> String {
    let [a, b] = [unit.a_type, unit.b_type].map(|dtype| operand_type(unit.value_type(dtype)));
    [stored_type(unit.sum_type), a, b].join(".")
}

fn mma_instruction(unit: MatrixUnit) -> String {
    let shape = format!("m{}n{}k{}", unit.rows(), unit.columns(), unit.depth());
    let accumulator = stored_type(unit.sum_type);
    format!("mma.sync.aligned.{shape}.row.col.{}.{accumulator}", unit_types(unit))
}

/// The last operands of a `wgmma`. They say that neither matrix is negated, which only floats can
/// be, and that none in local memory is transposed, which only halves can be.
fn warp_group_flags(unit: MatrixUnit, a: &WarpGroupLeft) -> &'static str {
    match (unit.value_type(unit.a_type), a) {
        (dtype, _) if dtype.is_int() => "",
        (dtype, WarpGroupLeft::Registers(_)) if dtype.is_half() => ", 1, 1, 0",
        (dtype, WarpGroupLeft::Local(_)) if dtype.is_half() => ", 1, 1, 0, 0",
        _ => ", 1, 1",
    }
}

impl Writer<'_> {
    fn scalars(&self, values: &[ValueId]) -> String {
        list(values.iter().map(|&value| self.scalar(value)))
    }

    pub(super) fn load_matrix(
        &mut self,
        results: [ValueId; 4],
        row: Address,
        orientation: Orientation,
    ) {
        let row = self.pointer(row);
        let results = list(results.map(|result| self.define(result)));
        self.line(format_args!("{} {results}, {row}", load_matrix_instruction(orientation)));
    }

    pub(super) fn mma(&mut self, mma: &Mma) {
        let results = list(mma.results.iter().map(|&result| self.define(result)));
        let operands = [&mma.a, &mma.b, &mma.c].map(|values| self.scalars(values)).join(", ");
        self.line(format_args!("{} {results}, {operands}", mma_instruction(mma.unit)));
    }

    /// The constant part of the address is added last, so that the steps of a slice share the rest.
    fn descriptor(&mut self, matrix: Address) -> Register {
        let pointer = self.pointer(matrix);
        // The address in sixteens: 14 bits, from bit 4.
        let field = self.compute(U32, "bfe.u32", [&pointer.base, "4", "14"]);
        let field = self.compute(U32, "add.s32", [field, (pointer.offset / 16).to_string()]);
        let field = self.compute(U64, "cvt.u64.u32", [field]);
        self.compute(U64, "or.b64", [field, format!("{:#x}", descriptor::LAYOUT)])
    }

    pub(super) fn warp_group_mma(&mut self, mma: &WarpGroupMma) {
        let unit = mma.unit;
        let columns = mma.sums.len() as u32 / unit.c.elements() * unit.columns();
        let shape = format!("m64n{columns}k{}", unit.depth());
        let instruction = format!("wgmma.mma_async.sync.aligned.{shape}.{}", unit_types(unit));
        let accumulators = list(mma.sums.iter().map(|sum| &self.variables[sum.index()][0]));
        let matrices = |step: &WarpGroupStep| {
            let a = match step.a {
                WarpGroupLeft::Registers(ref a) => self.scalars(a),
                WarpGroupLeft::Local(a) => self.descriptor(a),
            };
            (a, self.descriptor(step.b))
        };
        let matrices: Vec<_> = mma.steps.iter().map(matrices).collect();

        self.line("wgmma.fence.sync.aligned");
        for (number, (step, (a, b))) in mma.steps.iter().zip(matrices).enumerate() {
            let flags = warp_group_flags(unit, &step.a);
            let accumulates = u8::from(mma.accumulate || number > 0);
            self.line(format_args!("{instruction} {accumulators}, {a}, {b}, {accumulates}{flags}"));
        }
        self.line("wgmma.commit_group.sync.aligned");
    }
}
