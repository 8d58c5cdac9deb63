//! Matrix and dot-product instructions, as each vendor's compiler spells them.
//!
//! Each unit becomes a function of the vectors `a`, `b` and `c`, which hold a lane's registers.

use claret_kernel::ir::{Mma, ValueId};
use claret_kernel::{DType, MatrixUnit};
use itertools::{Itertools, iproduct};

use super::Printer;
use super::spelling::type_name;

/// What a compiler must have, before it is given an instruction.
#[derive(Clone, Copy)]
enum Needs {
    /// An extension that has a pragma.
    Pragma(&'static str),
    /// One that has none.
    Extension(&'static str),
    /// A condition for the preprocessor. AMD's compiler accepts the built-ins of other
    /// generations, and then ends the whole process.
    Architecture(&'static str),
}

/// How much of a unit's work an expression does. In it, `$a`, `$b` and `$c` are the operands.
#[derive(Clone, Copy)]
enum Call {
    /// All of it.
    Whole(&'static str),
    /// It adds one word of a row of `a` times one of a row of `b` to one sum.
    Words(&'static str),
    /// The same for one `F16` of each.
    Halves(&'static str),
}

/// How an instruction differs from its unit's record.
#[derive(Clone, Copy)]
enum Quirk {
    /// It takes the bytes of `a` as signed.
    SignedOnly,
    /// Its sum of integers does not wrap.
    NoWrapping,
}

struct Spelling {
    needs: Needs,
    call: Call,
    quirk: Option<Quirk>,
}

const XMX: Needs = Needs::Extension("cl_intel_subgroup_matrix_multiply_accumulate");
const MMUL: Needs = Needs::Pragma("cl_arm_matrix_multiply");
const KHR_DOT: Needs = Needs::Extension("cl_khr_integer_dot_product");
const ARM_DOT: Needs = Needs::Pragma("cl_arm_integer_dot_product_accumulate_int8");
const QCOM_DOT: Needs = Needs::Pragma("cl_qcom_dot_product8");
// A compiler that no longer defines `__AMDGCN_WAVEFRONT_SIZE` checks the wave's size itself.
const RDNA3: Needs = Needs::Architecture("defined(__GFX11__) && __AMDGCN_WAVEFRONT_SIZE != 64");
const RDNA4: Needs = Needs::Architecture("defined(__GFX12__) && __AMDGCN_WAVEFRONT_SIZE != 64");
const GFX9: Needs = Needs::Architecture("defined(__GFX9__)");
const EARLY_CDNA: Needs = Needs::Architecture("defined(__gfx908__) || defined(__gfx90a__)");
const LATE_CDNA: Needs = Needs::Architecture("defined(__gfx942__) || defined(__gfx950__)");
const BEFORE_RDNA3: Needs = Needs::Architecture("defined(__GFX9__) || defined(__GFX10__)");

/// Intel's and AMD's records are transposed, so `$b` comes first in their calls.
fn spelling(unit: MatrixUnit) -> Option<Spelling> {
    use Call::{Halves, Whole, Words};
    Some(match unit.name {
        "xmx8_f16" => {
            Whole("intel_sub_group_f16_f16_matrix_mad_k16(as_int8($b), as_int8($a), $c)").needs(XMX)
        }
        "xmx8_int8" => {
            Whole("intel_sub_group_i8_u8_matrix_mad_k32(as_int8($b), $a, $c)").needs(XMX)
        }
        "xmx16_f16" => {
            Whole("intel_sub_group_f16_f16_matrix_mad_k16(as_short8($b), as_int8($a), $c)")
                .needs(XMX)
        }
        "xmx16_int8" => {
            Whole("intel_sub_group_i8_u8_matrix_mad_k32(as_short8($b), $a, $c)").needs(XMX)
        }
        "wmma11_f16" => {
            Whole("__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16($b), as_half16($a), $c)")
                .needs(RDNA3)
        }
        // The flags say whether the operand after them is signed, and whether to saturate.
        "wmma11_int8" => Whole(
            "__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(\
             true, as_int4($b), false, as_int4($a), $c, false)",
        )
        .needs(RDNA3),
        "wmma12_f16" => Whole(
            "__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8($b), as_half8($a), $c)",
        )
        .needs(RDNA4),
        "wmma12_int8" => Whole(
            "__builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(\
             true, as_int2($b), false, as_int2($a), $c, false)",
        )
        .needs(RDNA4),
        "mfma_f16" => {
            Whole("__builtin_amdgcn_mfma_f32_16x16x16f16(as_half4($b), as_half4($a), $c, 0, 0, 0)")
                .needs(GFX9)
        }
        "mfma_int8_k16" => {
            Whole("__builtin_amdgcn_mfma_i32_16x16x16i8(as_int($b), as_int($a), $c, 0, 0, 0)")
                .needs(EARLY_CDNA)
                .with(Quirk::SignedOnly)
        }
        "mfma_int8_k32" => {
            Whole("__builtin_amdgcn_mfma_i32_16x16x32_i8(as_long($b), as_long($a), $c, 0, 0, 0)")
                .needs(LATE_CDNA)
                .with(Quirk::SignedOnly)
        }
        "mmul_f16" => Halves("arm_matrix_multiply($a, $b, $c)").needs(MMUL),
        "mmul_int8" => Words("arm_matrix_multiply(as_char4($a), as_char4($b), $c)")
            .needs(MMUL)
            .with(Quirk::SignedOnly),
        "amd_dot_f16" => Words("__builtin_amdgcn_fdot2(as_half2($a), as_half2($b), $c, false)")
            .needs(BEFORE_RDNA3),
        "amd_dot_int8" => Words("__builtin_amdgcn_sdot4(as_int($a), as_int($b), $c, false)")
            .needs(BEFORE_RDNA3)
            .with(Quirk::SignedOnly),
        "khr_dot_int8" => {
            Words("$c + dot_4x8packed_us_int($a, $b)").needs(KHR_DOT).with(Quirk::NoWrapping)
        }
        "arm_dot_int8" => Words("arm_dot_acc(as_char4($a), as_char4($b), $c)")
            .needs(ARM_DOT)
            .with(Quirk::SignedOnly),
        "qcom_dot_int8" => {
            Words("qcom_dot8_acc($b, $a, $c)").needs(QCOM_DOT).with(Quirk::NoWrapping)
        }
        _ => return None,
    })
}

/// Whether OpenCL C has a way to say `unit`.
pub(super) fn can_spell(unit: MatrixUnit) -> bool {
    spelling(unit).is_some()
}

impl Call {
    fn needs(self, needs: Needs) -> Spelling {
        Spelling { needs, call: self, quirk: None }
    }

    /// The sums `c` plus the product of `a` and the variable `b`.
    fn on(self, unit: MatrixUnit, a: &str, c: &str) -> String {
        match self {
            Self::Whole(pattern) => substitute(pattern, a, "b", c),
            Self::Words(pattern) => by_components(unit, pattern, unit.a_registers(), a, "b", c),
            Self::Halves(pattern) => {
                let a = format!("as_half8({a})");
                by_components(unit, pattern, unit.a.elements(), &a, "as_half8(b)", c)
            }
        }
    }
}

fn substitute(pattern: &str, a: &str, b: &str, c: &str) -> String {
    pattern.replace("$a", a).replace("$b", b).replace("$c", c)
}

/// The 2 × 2 sums `c` plus the product of `a` and `b`, whose `components` make two rows each.
/// `pattern` multiplies one component by another.
fn by_components(
    unit: MatrixUnit,
    pattern: &str,
    components: u32,
    a: &str,
    b: &str,
    c: &str,
) -> String {
    let row_length = components / 2;
    let sum = |(row, column): (u32, u32)| {
        let mut sum = format!("{c}.s{}", 2 * row + column);
        for term in 0..row_length {
            let left = format!("{a}.s{}", row * row_length + term);
            let right = format!("{b}.s{}", column * row_length + term);
            sum = substitute(pattern, &left, &right, &sum);
        }
        sum
    };
    let sums = iproduct!(0..2, 0..2).map(sum).join(",\n        ");
    format!("({})(\n        {sums})", sums_type(unit))
}

fn sums_type(unit: MatrixUnit) -> String {
    type_name(unit.sum_type.vector(unit.c.elements()))
}

fn words_type(count: u32) -> String {
    type_name(DType::U32.vector(count))
}

impl Spelling {
    fn with(self, quirk: Quirk) -> Self {
        Self { quirk: Some(quirk), ..self }
    }

    /// The statements of the unit's function.
    fn body(&self, unit: MatrixUnit) -> Vec<String> {
        let sums = sums_type(unit);
        let wrapping = |left: &str, sign: &str, right: &str| {
            format!("return as_{sums}(as_u{sums}({left}) {sign} as_u{sums}({right}));")
        };
        let mut lines = Vec::new();
        if let Needs::Architecture(condition) = self.needs {
            lines.push(format!("#if !({condition})"));
            lines.push(format!("#error this GPU lacks the {unit} instruction"));
            lines.push("#endif".into());
        }
        match self.quirk {
            None => lines.push(format!("return {};", self.call.on(unit, "a", "c"))),
            // a·b is (a - 128)·b less (-128)·b. Every row of a tile shares the second product.
            Some(Quirk::SignedOnly) => lines.extend([
                format!("{} least = 0x80808080u;", words_type(unit.a_registers())),
                format!("{sums} zero = 0;"),
                "a ^= least;".into(),
                format!("{sums} lowered = {};", self.call.on(unit, "a", "c")),
                format!("{sums} change = {};", self.call.on(unit, "least", "zero")),
                wrapping("lowered", "-", "change"),
            ]),
            Some(Quirk::NoWrapping) => lines.extend([
                format!("{sums} zero = 0;"),
                format!("{sums} product = {};", self.call.on(unit, "a", "zero")),
                wrapping("c", "+", "product"),
            ]),
        }
        lines
    }
}

impl Printer<'_> {
    pub(super) fn mma(&mut self, Mma { unit, results, a, b, c }: &Mma) {
        self.define_unit(*unit);
        let vector = |values: &[ValueId]| {
            self.pack(self.ty(values[0]).dtype.vector(values.len() as u32), values)
        };
        let arguments = [a, b, c].map(|values| vector(values)).join(", ");
        let sums = format!("m{}", results[0].0);
        self.line(format!("{} {sums} = mma_{unit}({arguments});", sums_type(*unit)));
        for (element, &result) in results.iter().enumerate() {
            self.define(result, &format!("{sums}.s{element}"));
        }
    }

    fn define_unit(&mut self, unit: MatrixUnit) {
        let spelling = spelling(unit).expect("the kernel is printable");
        match spelling.needs {
            Needs::Pragma(extension) => self.enable(extension),
            Needs::Extension(extension) => self.rely_on(extension),
            Needs::Architecture(_) => {}
        }
        if unit.a_type == DType::F16 {
            self.enable("cl_khr_fp16");
        }
        let sums = sums_type(unit);
        let a = words_type(unit.a_registers());
        let b = words_type(unit.b_registers());
        let body = spelling.body(unit);
        let body = body.iter().map(String::as_str).collect_vec();
        self.helper(&format!("{sums} mma_{unit}({a} a, {b} b, {sums} c)"), &body);
    }

    /// [`Op::MulAddPairs`](claret_kernel::ir::Op::MulAddPairs) of `F16`s.
    pub(super) fn mul_add_pairs(&mut self, words: [ValueId; 3]) -> String {
        self.enable("cl_khr_fp16");
        let pairs = words.map(|word| format!("as_half2({})", self.value(word)));
        format!("as_uint(fma({}))", pairs.join(", "))
    }
}
