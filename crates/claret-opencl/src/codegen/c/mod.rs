//! Prints legal kernels as OpenCL C, from version 1.0 up.
//!
//! Every value becomes a named variable, except for constants. A scalar `Bool` is a `bool`, and a
//! vector of them is an `int` vector of 0 and -1. A 16-bit float is a `ushort` that holds its bits.

mod arithmetic;
mod cast;
mod inline_ptx;
mod matrix;
mod memory;
mod packed;
mod spelling;
mod sub_groups;

use std::collections::BTreeSet;

use claret_kernel::ir::{Op, Stmt, ValueId, walk};
use claret_kernel::{BinaryOp, DType, Kernel, Scalar, Target, Type, legalize};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use spelling::{literal, type_name};

use super::dialect::{Dialect, Language, SubGroups};
use super::function_name;

/// `kernel` made legal for [`print()`], which has none of the instructions that only PTX can say.
pub fn legal(kernel: &Kernel, target: &Target) -> Kernel {
    let mut target = target.clone();
    target.async_copy = false;
    target.load_matrix = false;
    target.paired_halves = false;
    legalize(kernel, &target)
}

/// Whether OpenCL C can say `kernel`'s matrix instructions, which legalisation does not replace.
pub(super) fn is_printable(kernel: &Kernel) -> bool {
    let mut printable = true;
    walk(&kernel.body, &mut |stmt| {
        printable &= match stmt {
            Stmt::Mma(mma) => matrix::can_spell(mma.unit),
            Stmt::LoadMatrix { .. }
            | Stmt::WarpGroupMma(_)
            | Stmt::Pipeline(_)
            | Stmt::Panel(_) => false,
            _ => true,
        };
    });
    printable
}

/// One self-contained program that has a function for each of `kernels`.
///
/// # Panics
/// If a kernel is not [legal] for a target that `dialect` can serve, or has NVIDIA's matrix
/// instructions.
pub fn print(kernels: &[&Kernel], dialect: Dialect) -> String {
    let mut preamble = BTreeSet::from(["#pragma OPENCL FP_CONTRACT OFF".to_owned()]);
    let mut function = |kernel| Printer::new(kernel, dialect, &mut preamble).function();
    let functions = kernels.iter().unique().map(|kernel| function(kernel)).join("\n");
    format!("{}\n\n{functions}", preamble.iter().join("\n"))
}

/// The extension that a line of a program relies on, if it is such a line.
pub(super) fn extension_named_by(line: &str) -> Option<&str> {
    let rest = line.strip_prefix(PRAGMA).or_else(|| line.strip_prefix(NEEDS))?;
    rest.split(' ').next()
}

/// The statements in `body`, at any depth.
fn statement_count(body: &[Stmt]) -> usize {
    let mut count = 0;
    walk(body, &mut |_| count += 1);
    count
}

const PRAGMA: &str = "#pragma OPENCL EXTENSION ";
/// Starts a line that names an extension which has no pragma.
const NEEDS: &str = "// Needs ";

struct Printer<'a> {
    kernel: &'a Kernel,
    dialect: Dialect,
    /// Pragmas, which sort first, and declarations that use none of each other.
    preamble: &'a mut BTreeSet<String>,
    constants: FxHashMap<ValueId, Scalar>,
    /// What each value that has been printed is.
    definitions: FxHashMap<ValueId, &'a Op>,
    fences: &'static str,
    text: String,
    depth: usize,
}

impl<'a> Printer<'a> {
    fn new(kernel: &'a Kernel, dialect: Dialect, preamble: &'a mut BTreeSet<String>) -> Self {
        let mut constants = FxHashMap::default();
        walk(&kernel.body, &mut |stmt| {
            if let Stmt::Let(value, Op::Const(scalar)) = stmt {
                constants.insert(*value, *scalar);
            }
        });
        let fences = memory::fences(kernel);
        let definitions = FxHashMap::default();
        Self {
            kernel,
            dialect,
            preamble,
            constants,
            definitions,
            fences,
            text: String::new(),
            depth: 0,
        }
    }

    fn function(mut self) -> String {
        let kernel = self.kernel;
        if kernel.uses(|dtype| dtype == DType::F64) {
            self.enable("cl_khr_fp64");
        }
        let [x, y, z] = kernel.group_size;
        self.line(format!("kernel __attribute__((reqd_work_group_size({x}, {y}, {z})))"));
        if self.dialect.large_registers {
            // With 0, the number is the compiler's to choose.
            self.line(r#"__attribute__((annotate("num-thread-per-eu 0")))"#);
        }
        self.require_sub_group_size();
        let arguments = memory::arguments(kernel).map(|text| format!("\n    {text}")).join(",");
        self.line(format!("void {}({arguments})\n{{", function_name(kernel)));
        self.depth += 1;
        self.declare_arrays();
        for (id, &ty) in kernel.variables.iter().enumerate() {
            let zero = literal(Scalar::zero(ty.dtype), ty.lanes);
            self.line(format!("{} r{id} = {zero};", type_name(ty)));
        }
        for stmt in &kernel.body {
            self.stmt(stmt);
        }
        self.text + "}\n"
    }

    fn line(&mut self, line: impl AsRef<str>) {
        self.text.extend(std::iter::repeat_n("    ", self.depth).chain([line.as_ref(), "\n"]));
    }

    fn enable(&mut self, extension: &str) {
        self.preamble.insert(format!("{PRAGMA}{extension} : enable"));
    }

    fn rely_on(&mut self, extension: &str) {
        self.preamble.insert(format!("{NEEDS}{extension}"));
    }

    /// Defines a function once for the whole program.
    fn helper(&mut self, signature: &str, body: &[&str]) {
        let body = body.join("\n    ");
        let prefix = if self.dialect.language >= Language::Cl12 { "static inline " } else { "" };
        self.preamble.insert(format!("{prefix}{signature}\n{{\n    {body}\n}}"));
    }

    fn ty(&self, value: ValueId) -> Type {
        self.kernel.type_of(value)
    }

    /// The value as an expression that can be an operand of any operator.
    fn value(&self, value: ValueId) -> String {
        match self.constants.get(&value) {
            Some(&scalar) => literal(scalar, self.ty(value).lanes),
            None => format!("v{}", value.0),
        }
    }

    fn define(&mut self, value: ValueId, expression: &str) {
        self.line(format!("{} v{} = {expression};", type_name(self.ty(value)), value.0));
    }

    fn nested(&mut self, block: &'a [Stmt]) {
        self.depth += 1;
        for stmt in block {
            self.stmt(stmt);
        }
        self.depth -= 1;
    }

    fn stmt(&mut self, stmt: &'a Stmt) {
        match *stmt {
            Stmt::Let(_, Op::Const(_)) => {}
            Stmt::Let(value, ref op) => {
                self.definitions.insert(value, op);
                let expression = self.op(self.ty(value), op);
                self.define(value, &expression);
            }
            Stmt::Assign(to, value) => self.line(format!("r{} = {};", to.0, self.value(value))),
            Stmt::Store { to, value } => self.store(to, value),
            Stmt::ImageWrite { image, x, y, value } => {
                let [x, y, value] = [x, y, value].map(|id| self.value(id));
                self.line(format!("write_imagef(b{}, (int2)({x}, {y}), {value});", image.0));
            }
            Stmt::If { condition, ref then, ref otherwise } => {
                self.line(format!("if ({}) {{", self.value(condition)));
                self.nested(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.nested(otherwise);
                }
                self.line("}");
            }
            Stmt::For { counter, start, end, step, ref body } => {
                self.for_loop(counter, start, end, step, body);
            }
            Stmt::While { ref test, condition, ref body } => {
                self.line("for (;;) {");
                self.nested(test);
                self.line(format!("    if (!{}) break;", self.value(condition)));
                self.nested(body);
                self.line("}");
            }
            Stmt::Barrier => self.line(format!("barrier({});", self.fences)),
            Stmt::Mma(ref mma) => self.mma(mma),
            Stmt::AsyncCopy { .. }
            | Stmt::AsyncCommit
            | Stmt::AsyncWait(_)
            | Stmt::LoadMatrix { .. }
            | Stmt::WarpGroupMma(_)
            | Stmt::WarpGroupMmaWait(_)
            | Stmt::Pipeline(_)
            | Stmt::TensorCopy(_)
            | Stmt::Text(_)
            | Stmt::Panel(_) => panic!("OpenCL C cannot say `{stmt}`"),
        }
    }

    fn for_loop(
        &mut self,
        counter: ValueId,
        start: ValueId,
        end: ValueId,
        step: ValueId,
        body: &'a [Stmt],
    ) {
        let Dialect { mishandles_uniform_loops, rolled_loops, .. } = self.dialect;
        let ty = type_name(self.ty(counter));
        let mut first = self.value(start);
        if mishandles_uniform_loops && self.kernel.group_items() == 1 {
            first = format!("{first} + ({ty})get_local_id(0)");
        } else if mishandles_uniform_loops && self.trip_count(start, end, step) == Some(2) {
            self.line("#pragma unroll");
        } else if rolled_loops.is_some_and(|least| statement_count(body) >= least) {
            self.line("#pragma unroll 1");
        }
        let [i, end, step] = [counter, end, step].map(|id| self.value(id));
        self.line(format!("for ({ty} {i} = {first}; {i} < {end}; {i} += {step}) {{"));
        self.nested(body);
        self.line("}");
    }

    /// How often a loop's body runs, if that is a constant.
    fn trip_count(&self, start: ValueId, end: ValueId, step: ValueId) -> Option<u64> {
        let constant = |id| Some(self.constants.get(&id)?.to_i64());
        let length = u64::try_from(constant(end)?.checked_sub(constant(start)?)?).ok()?;
        Some(length.div_ceil(constant(step)?.max(1) as u64))
    }

    fn op(&mut self, ty: Type, op: &Op) -> String {
        let name = type_name(ty);
        match *op {
            Op::Const(scalar) => literal(scalar, ty.lanes),
            Op::Param(position) => format!("p{position}"),
            Op::LocalId(dimension) => format!("(int)get_local_id({dimension})"),
            Op::GroupId(dimension) => format!("(int)get_group_id({dimension})"),
            Op::GroupCount(dimension) => format!("(int)get_num_groups({dimension})"),
            Op::Unary(op, a) => self.unary(op, a),
            Op::Binary(BinaryOp::Or, a, b) if let Some(word) = self.word(a, b) => word,
            Op::Binary(op, a, b) => self.binary(op, a, b),
            Op::Index(op, a, b) => self.index(op, a, b),
            Op::MulAdd(a, b, c) => self.mul_add(ty, [a, b, c]),
            Op::MulAddPairs(_, words) => self.mul_add_pairs(words),
            Op::Select { condition, then, otherwise } => self.select(condition, then, otherwise),
            Op::Cast(a) => self.cast(a, ty),
            Op::Bitcast(a) => format!("as_{name}({})", self.value(a)),
            Op::Splat(a) => self.pack(ty, &[a]),
            Op::Pack(ref lanes) => self.pack(ty, lanes),
            Op::Extract(a, lane) => format!("{}.s{lane:x}", self.value(a)),
            Op::Read(variable) => format!("r{}", variable.0),
            Op::Load { from, mask } => self.load(ty, from, mask),
            Op::Atomic { op, at, operand } => self.atomic(ty, Some(op), at, &[operand]),
            Op::CompareSwap { at, expected, new } => self.atomic(ty, None, at, &[expected, new]),
            Op::ImageRead { image, x, y, inside } => {
                format!("read_imagef({})", self.pixel_arguments(image, x, y, inside))
            }
            Op::Shuffle { value, lane, width } => match self.dialect.sub_groups {
                Some(extension) => self.sub_group_shuffle(extension, value, lane, width),
                None => self.shuffle(value, lane, width),
            },
            Op::Reduce { op, value, .. } => self.sub_group_reduce(op, value),
        }
    }

    /// A call of the scalar `function` for each lane of `operands`.
    fn per_lane(&self, function: &str, ty: Type, operands: &[ValueId]) -> String {
        let call = |lane: &str| {
            let mut arguments = operands.iter().map(|&id| self.value(id) + lane);
            format!("{function}({})", arguments.join(", "))
        };
        if ty.lanes == 1 {
            return call("");
        }
        let lanes = (0..ty.lanes).map(|lane| call(&format!(".s{lane:x}"))).join(", ");
        format!("({})({lanes})", type_name(ty))
    }

    fn pack(&self, ty: Type, lanes: &[ValueId]) -> String {
        let sign = if ty.dtype == DType::Bool { "-(int)" } else { "" };
        let lanes = lanes.iter().map(|&lane| format!("{sign}{}", self.value(lane))).join(", ");
        format!("({})({lanes})", type_name(ty))
    }
}
