//! The text of one kernel as it is written, and the registers that hold its values.
//!
//! Every lane of every value has a register of its own, and the driver's assembler allocates them.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use claret_kernel::ir::{Op, Stmt, ValueId, walk};
use claret_kernel::{DType, Kernel, Scalar, Type};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::memory::Location;
use super::spelling::{immediate, register_type};
use crate::codegen::function::arguments;
use crate::codegen::script::{ENTRY_BYTES, FIRST_ARGUMENT};

/// How a kernel is launched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// By itself.
    Standalone,
    /// As a member of a persistent kernel. It has only some of the work-group's
    /// items, which wait at `%barrier`, and its inputs may have been written in the same launch.
    Member,
    /// By itself, in the work-items that fill its pipeline's stages.
    Producer,
    /// By itself, in the work-items that do all else.
    Consumer,
}

/// The name of a register.
pub(super) type Register = String;

/// The name of the function's buffer argument at `position`.
pub(super) fn buffer_name(position: usize) -> String {
    format!("b{position}")
}

/// The same for a scalar.
pub(super) fn param_name(position: usize) -> String {
    format!("p{position}")
}

pub(super) struct Writer<'a> {
    pub kernel: &'a Kernel,
    pub role: Role,
    /// Where each buffer is.
    pub locations: Vec<Location>,
    pub has_mma: bool,
    pub has_warp_group_mma: bool,
    /// The registers of each value that has been computed, lane by lane.
    pub values: FxHashMap<ValueId, Vec<Register>>,
    /// The same for each variable.
    pub variables: Vec<Vec<Register>>,
    definitions: FxHashMap<ValueId, &'a Op>,
    /// How many registers there are of each type.
    register_counts: BTreeMap<&'static str, u32>,
    label_count: u32,
    text: String,
}

impl<'a> Writer<'a> {
    pub fn new(kernel: &'a Kernel, role: Role) -> Self {
        let mut writer = Self {
            kernel,
            role,
            locations: Vec::new(),
            has_mma: false,
            has_warp_group_mma: false,
            values: FxHashMap::default(),
            variables: Vec::new(),
            definitions: FxHashMap::default(),
            register_counts: BTreeMap::new(),
            label_count: 0,
            text: String::new(),
        };
        walk(&kernel.body, &mut |stmt| match stmt {
            Stmt::Mma(_) => writer.has_mma = true,
            Stmt::WarpGroupMma(_) => writer.has_warp_group_mma = true,
            Stmt::Let(value, op) => _ = writer.definitions.insert(*value, op),
            _ => {}
        });
        writer
    }

    /// Reads the buffer argument at `position`.
    pub fn buffer_argument(&mut self, position: usize) -> Register {
        self.argument(DType::U64.into(), buffer_name(position), position).remove(0)
    }

    /// Reads the scalar argument at `position`, which is a `ty`.
    pub fn scalar_argument(&mut self, ty: Type, position: usize) -> Vec<Register> {
        self.argument(ty, param_name(position), arguments(self.kernel).count() + position)
    }

    /// Reads an argument by its `name`, or in a persistent kernel by its `position` among all.
    fn argument(&mut self, ty: Type, name: String, position: usize) -> Vec<Register> {
        if self.role != Role::Member {
            return self.read("ld.param", ty, &format!("[{name}]"), None);
        }
        let offset = (FIRST_ARGUMENT + position) * ENTRY_BYTES;
        self.read("ld.shared", ty, &format!("[%record+{offset}]"), None)
    }

    /// What was written, as a block that declares its registers.
    pub fn finish(self) -> String {
        let declare = |(ty, count)| format!(".reg .{ty} %{ty}_<{count}>;\n");
        let registers = self.register_counts.iter().map(declare).join("");
        format!("{{\n{registers}{}}}\n", self.text)
    }

    pub fn line(&mut self, instruction: impl Display) {
        writeln!(self.text, "{instruction};").expect("a string takes any text");
    }

    /// Adds whole lines.
    pub fn insert(&mut self, lines: &str) {
        self.text += lines;
    }

    pub fn new_label(&mut self) -> String {
        self.label_count += 1;
        format!("$L{}", self.label_count)
    }

    /// Puts `label` before the next instruction.
    pub fn mark(&mut self, label: &str) {
        self.text.extend([label, ":\n"]);
    }

    pub fn new_register(&mut self, dtype: DType) -> Register {
        let ty = register_type(dtype);
        let count = self.register_counts.entry(ty).or_default();
        let register = format!("%{ty}_{count}");
        *count += 1;
        register
    }

    /// Gives a scalar that a statement defines its register.
    pub fn define(&mut self, value: ValueId) -> Register {
        let register = self.new_register(self.dtype(value));
        self.values.insert(value, vec![register.clone()]);
        register
    }

    /// A new register, which holds the result of `instruction`.
    pub fn compute<const N: usize>(
        &mut self,
        dtype: DType,
        instruction: impl Display,
        operands: [impl Display; N],
    ) -> Register {
        let result = self.new_register(dtype);
        self.line(format_args!("{instruction} {result}, {}", operands.iter().format(", ")));
        result
    }

    pub fn copy(&mut self, dtype: DType, from: impl Display) -> Register {
        self.compute(dtype, format_args!("mov.{}", register_type(dtype)), [from])
    }

    pub fn constant(&mut self, scalar: Scalar) -> Register {
        self.copy(scalar.dtype(), immediate(scalar))
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.kernel.type_of(value).dtype
    }

    /// The operation that gives `value`, unless a statement of another kind does.
    pub fn definition(&self, value: ValueId) -> Option<&'a Op> {
        self.definitions.get(&value).copied()
    }

    /// What `value` is, if it is a constant integer.
    pub fn integer(&self, value: ValueId) -> Option<Scalar> {
        match *self.definition(value)? {
            Op::Const(scalar) if scalar.dtype().is_int() => Some(scalar),
            _ => None,
        }
    }

    pub fn lanes(&self, value: ValueId) -> Vec<Register> {
        self.values[&value].clone()
    }

    /// A lane of `value`. A scalar is the same in every lane.
    pub fn lane(&self, value: ValueId, lane: u32) -> Register {
        let lanes = &self.values[&value];
        lanes[lane as usize % lanes.len()].clone()
    }

    pub fn scalar(&self, value: ValueId) -> Register {
        self.lane(value, 0)
    }

    /// As [`Self::lane`], where an instruction can take a number in its place.
    pub fn operand(&self, value: ValueId, lane: u32) -> String {
        self.integer(value).map_or_else(|| self.lane(value, lane), immediate)
    }
}
