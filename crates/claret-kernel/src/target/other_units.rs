//! The records of Intel's, AMD's and Arm's matrix units, and of dot-product instructions.
//!
//! Intel and AMD give each lane a column of the sums. Their records are of the transposed product,
//! so the vendor's `B` is `A` here. A lane then holds part of a row, which it stores in vectors, and
//! which can be the left operand of attention's second product.
//!
//! No rate was measured. They are estimates from the vendors' peaks, in proportion to the default
//! [`fma_rate`](crate::Machine::fma_rate).

use super::fragment::Bit::{self, Column, Row};
use super::fragment::Fragment;
use super::matrix_unit::{MatrixUnit, UnitRecord};
use crate::DType;

/// The bits of a lane's number, and those of an element's.
#[derive(Clone, Copy)]
struct Bits(&'static [Bit], &'static [Bit]);

impl Bits {
    const fn fragment(self) -> Fragment {
        let Self(lane, element) = self;
        Fragment::new(lane, element)
    }
}

/// The layouts of a unit's operands.
#[derive(Clone, Copy)]
struct Layouts {
    a: Bits,
    b: Bits,
    c: Bits,
}

impl Layouts {
    /// `B` is laid out as `A` is.
    const fn symmetric(operand: Bits, c: Bits) -> Self {
        Self { a: operand, b: operand, c }
    }

    const fn on_halves(self, name: &'static str, rate: u32) -> UnitRecord {
        UnitRecord {
            name,
            a_type: DType::F16,
            b_type: DType::F16,
            encoding: None,
            sum_type: DType::F32,
            ignored_bits: 0,
            a: self.a.fragment(),
            b: self.b.fragment(),
            c: self.c.fragment(),
            rate,
            warp_group_rate: None,
        }
    }

    const fn on_bytes(self, name: &'static str, rate: u32) -> UnitRecord {
        let mut record = self.on_halves(name, rate);
        record.a_type = DType::U8;
        record.b_type = DType::I8;
        record.sum_type = DType::I32;
        record
    }
}

const ROWS_8: &[Bit] = &[Row(0), Row(1), Row(2)];
const ROWS_16: &[Bit] = &[Row(0), Row(1), Row(2), Row(3)];
const COLUMNS_4: &[Bit] = &[Column(0), Column(1)];
const COLUMNS_8: &[Bit] = &[Column(0), Column(1), Column(2)];
const COLUMNS_16: &[Bit] = &[Column(0), Column(1), Column(2), Column(3)];
const COLUMNS_32: &[Bit] = &[Column(0), Column(1), Column(2), Column(3), Column(4)];

// XMX: each lane has a whole row of `A` and of the sums, and a piece of each row of `B`.
const XMX8_HALVES: Layouts = Layouts {
    a: Bits(ROWS_8, COLUMNS_16),
    b: Bits(&[Column(1), Column(2), Column(3)], &[Column(0), Row(0), Row(1), Row(2)]),
    c: Bits(ROWS_8, COLUMNS_8),
};
const XMX8_BYTES: Layouts = Layouts {
    a: Bits(ROWS_8, COLUMNS_32),
    b: Bits(&[Column(2), Column(3), Column(4)], &[Column(0), Column(1), Row(0), Row(1), Row(2)]),
    c: Bits(ROWS_8, COLUMNS_8),
};
const XMX16_HALVES: Layouts = Layouts {
    a: Bits(ROWS_16, COLUMNS_16),
    b: Bits(COLUMNS_16, ROWS_8),
    c: Bits(ROWS_16, COLUMNS_8),
};
const XMX16_BYTES: Layouts = Layouts {
    a: Bits(ROWS_16, COLUMNS_32),
    b: Bits(&[Column(1), Column(2), Column(3), Column(4)], &[Column(0), Row(0), Row(1), Row(2)]),
    c: Bits(ROWS_16, COLUMNS_8),
};

/// Lanes 0 to 15 hold all of each operand, and lanes 16 to 31 a copy.
const WMMA11: Layouts = Layouts::symmetric(
    Bits(&[Row(0), Row(1), Row(2), Row(3), Bit::Copy], COLUMNS_16),
    Bits(&[Row(0), Row(1), Row(2), Row(3), Column(0)], &[Column(1), Column(2), Column(3)]),
);

/// For `F16`s the hardware orders `k` otherwise, but alike in both operands, so the sum is the same.
/// In this order a lane's terms are one vector.
const WMMA12: Layouts = {
    let half_a_row = Bits(&[Row(0), Row(1), Row(2), Row(3), Column(3)], COLUMNS_8);
    Layouts::symmetric(half_a_row, half_a_row)
};

// MFMA: each lane has a quarter of a row of 16 or of 32.
const QUARTER_OF_16: Bits =
    Bits(&[Row(0), Row(1), Row(2), Row(3), Column(2), Column(3)], COLUMNS_4);
const QUARTER_OF_32: Bits =
    Bits(&[Row(0), Row(1), Row(2), Row(3), Column(3), Column(4)], COLUMNS_8);
const MFMA_K16: Layouts = Layouts::symmetric(QUARTER_OF_16, QUARTER_OF_16);
const MFMA_K32: Layouts = Layouts::symmetric(QUARTER_OF_32, QUARTER_OF_16);

/// 8 × 8 sums on 16 lanes, each of which has two rows of two.
const FOUR_SUMS: Bits = Bits(&[Column(0), Column(1), Row(0), Row(1)], &[Column(2), Row(2)]);

/// Arm's instruction makes 4 × 4 sums from one element or one word of each lane. This is several of
/// them, so that a lane's operands are whole registers.
const MMUL: Layouts = Layouts {
    a: Bits(&[Column(2), Column(3), Row(0), Row(1)], &[Column(0), Column(1), Row(2)]),
    b: Bits(&[Row(0), Row(1), Column(2), Column(3)], &[Column(0), Column(1), Row(2)]),
    c: FOUR_SUMS,
};

/// Dot products, as a unit whose lanes share nothing: each holds every term of its own sums. These
/// `elements` are two words of each of two rows.
const fn dot_products(elements: &'static [Bit]) -> Layouts {
    Layouts {
        a: Bits(&[Bit::Copy, Bit::Copy, Row(0), Row(1)], elements),
        b: Bits(&[Row(0), Row(1), Bit::Copy, Bit::Copy], elements),
        c: FOUR_SUMS,
    }
}

const DOT_HALVES: Layouts = dot_products(&[Column(0), Column(1), Row(2)]);
const DOT_BYTES: Layouts = dot_products(&[Column(0), Column(1), Column(2), Row(2)]);

macro_rules! units {
    ($($(#[$doc:meta])* $name:ident = $record:expr;)*) => {
        impl MatrixUnit {
            $($(#[$doc])* pub const $name: Self = {
                const RECORD: UnitRecord = $record;
                Self(&RECORD)
            };)*
            /// The units that OpenCL C can spell, each on its vendor's compiler.
            pub const IN_OPENCL_C: &[Self] = &[$(Self::$name),*];
        }
    };
}

units! {
    /// Intel's XMX on halves, in sub-groups of 8: Arc A.
    XMX8_F16 = XMX8_HALVES.on_halves("xmx8_f16", 1600);
    /// The same on bytes.
    XMX8_BYTES = XMX8_BYTES.on_bytes("xmx8_int8", 3200);
    /// Intel's XMX on halves, in sub-groups of 16: Arc B and Lunar Lake.
    XMX16_F16 = XMX16_HALVES.on_halves("xmx16_f16", 1600);
    /// The same on bytes.
    XMX16_BYTES = XMX16_BYTES.on_bytes("xmx16_int8", 3200);
    /// AMD's WMMA on halves, on RDNA 3.
    WMMA11_F16 = WMMA11.on_halves("wmma11_f16", 500);
    /// The same on bytes.
    WMMA11_BYTES = WMMA11.on_bytes("wmma11_int8", 500);
    /// AMD's WMMA on halves, on RDNA 4.
    WMMA12_F16 = WMMA12.on_halves("wmma12_f16", 1000);
    /// The same on bytes.
    WMMA12_BYTES = WMMA12.on_bytes("wmma12_int8", 2000);
    /// AMD's MFMA on halves, on CDNA.
    MFMA_F16 = MFMA_K16.on_halves("mfma_f16", 1000);
    /// The same on bytes, on CDNA 1 and 2.
    MFMA_BYTES_K16 = MFMA_K16.on_bytes("mfma_int8_k16", 800);
    /// The same on bytes, from CDNA 3.
    MFMA_BYTES_K32 = MFMA_K32.on_bytes("mfma_int8_k32", 2000);
    /// Arm's matrix multiply on halves, from Mali-G715.
    MMUL_F16 = MMUL.on_halves("mmul_f16", 400);
    /// The same on bytes.
    MMUL_BYTES = MMUL.on_bytes("mmul_int8", 800);
    /// AMD's dot product of two halves, which sums in `F32`.
    AMD_DOT_F16 = DOT_HALVES.on_halves("amd_dot_f16", 350);
    /// AMD's dot product of four bytes.
    AMD_DOT_BYTES = DOT_BYTES.on_bytes("amd_dot_int8", 500);
    /// Khronos's dot product of four bytes.
    KHR_DOT_BYTES = DOT_BYTES.on_bytes("khr_dot_int8", 500);
    /// Arm's dot product of four bytes.
    ARM_DOT_BYTES = DOT_BYTES.on_bytes("arm_dot_int8", 450);
    /// Qualcomm's dot product of four bytes.
    QCOM_DOT_BYTES = DOT_BYTES.on_bytes("qcom_dot_int8", 450);
}
