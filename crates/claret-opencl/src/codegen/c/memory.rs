//! Declarations of buffers, and accesses to them.

use claret_kernel::ir::{Address, AtomicOp, BufferId, Space, Stmt, ValueId, walk};
use claret_kernel::{DType, Kernel, Scalar, Type};
use itertools::Itertools;

use super::spelling::{convert, element_name, literal, type_name};
use super::{Language, Printer};

/// The boundary that every buffer starts on, in bytes.
const ALIGNMENT: usize = 64;

/// The declarations of the kernel's arguments.
pub(super) fn arguments(kernel: &Kernel) -> impl Iterator<Item = String> {
    let buffers = kernel.buffers.iter().enumerate().filter_map(|(id, buffer)| {
        let space = qualifier(buffer.space);
        let element = element_name(buffer.dtype);
        match buffer.space {
            Space::Global { .. } => Some(format!("{space} {element} *restrict b{id}")),
            Space::Image { .. } => Some(format!("{space} image2d_t b{id}")),
            _ => None,
        }
    });
    let params = kernel.params.iter().enumerate();
    buffers.chain(params.map(|(position, &dtype)| format!("{} p{position}", element_name(dtype))))
}

/// What a barrier must order. A global fence can be slow, and matters only if an output may have
/// been accessed before a barrier.
pub(super) fn fences(kernel: &Kernel) -> &'static str {
    let is_output =
        |at: &Address| kernel.buffer(at.buffer).space == Space::Global { writable: true };
    let mut touched = false;
    let mut needed = false;
    // A top-level statement may be a loop, in which any access precedes any barrier.
    for outer in kernel.body.chunks(1) {
        let mut waits = false;
        walk(outer, &mut |stmt| {
            waits |= *stmt == Stmt::Barrier;
            touched |= stmt.addresses().iter().any(is_output);
        });
        needed |= touched && waits;
    }
    if needed { "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE" } else { "CLK_LOCAL_MEM_FENCE" }
}

fn qualifier(space: Space) -> &'static str {
    match space {
        Space::Global { writable: true } => "global",
        Space::Global { writable: false } => "global const",
        Space::Image { writable: true } => "write_only",
        Space::Image { writable: false } => "read_only",
        Space::Local { .. } | Space::Alias { .. } => "local",
        Space::Private { .. } => "private",
    }
}

impl Printer<'_> {
    pub(super) fn declare_arrays(&mut self) {
        let buffers = self.kernel.buffers.iter().enumerate();
        for (id, buffer) in buffers.sorted_by_key(|(_, b)| matches!(b.space, Space::Alias { .. })) {
            let space = qualifier(buffer.space);
            let element = element_name(buffer.dtype);
            match buffer.space {
                Space::Local { len } | Space::Private { len } => {
                    let aligned = format!("__attribute__((aligned({ALIGNMENT})))");
                    self.line(format!("{space} {element} b{id}[{}] {aligned};", len.max(1)));
                }
                Space::Alias { of } => {
                    let any = format!("any_{element}");
                    self.preamble
                        .insert(format!("typedef {element} __attribute__((may_alias)) {any};"));
                    self.line(format!("local {any} *b{id} = (local {any} *)b{};", of.0));
                }
                Space::Global { .. } | Space::Image { .. } => {}
            }
        }
    }

    fn pointer(&self, at: Address) -> String {
        format!("b{} + {}", at.buffer.0, self.value(at.index))
    }

    /// The `lanes` elements at `at` as something to read or assign, if their alignment allows.
    fn place(&mut self, at: Address, lanes: u32) -> Option<String> {
        let buffer = self.kernel.buffer(at.buffer);
        if lanes == 1 {
            return Some(format!("b{}[{}]", at.buffer.0, self.value(at.index)));
        }
        let space = qualifier(buffer.space);
        let element = element_name(buffer.dtype);
        let mut vector = format!("{element}{lanes}");
        let size = buffer.dtype.size();
        if !(at.aligned && ALIGNMENT.is_multiple_of(lanes as usize * size)) {
            // A vector of three has the size of four.
            if !self.dialect.unaligned_vectors || lanes == 3 {
                return None;
            }
            let attributes = format!("__attribute__((aligned({size}), may_alias))");
            self.preamble.insert(format!("typedef {vector} {attributes} unaligned_{vector};"));
            vector.insert_str(0, "unaligned_");
        }
        Some(format!("*({space} {vector} *)({})", self.pointer(at)))
    }

    pub(super) fn load(&mut self, ty: Type, from: Address, mask: Option<ValueId>) -> String {
        let place = self.place(from, ty.lanes);
        let mut value =
            place.unwrap_or_else(|| format!("vload{}(0, {})", ty.lanes, self.pointer(from)));
        if ty.dtype == DType::Bool {
            value = convert(&format!("{value} != (uchar)0"), ty);
        }
        let Some(mask) = mask else { return value };
        format!("{} ? {value} : {}", self.value(mask), literal(Scalar::zero(ty.dtype), ty.lanes))
    }

    pub(super) fn store(&mut self, to: Address, value: ValueId) {
        let Type { dtype, lanes } = self.ty(value);
        let mut value = self.value(value);
        if dtype == DType::Bool && lanes > 1 {
            value = convert(&format!("-{value}"), DType::U8.vector(lanes));
        }
        if self.dialect.language == Language::Cl10 && dtype.size() < 4 {
            self.enable("cl_khr_byte_addressable_store");
        }
        let place = self.place(to, lanes);
        self.line(match place {
            Some(place) => format!("{place} = {value};"),
            None => format!("vstore{lanes}({value}, 0, {});", self.pointer(to)),
        });
    }

    /// With no `op`, a compare-and-swap.
    pub(super) fn atomic(
        &mut self,
        ty: Type,
        op: Option<AtomicOp>,
        at: Address,
        operands: &[ValueId],
    ) -> String {
        let (name, extension) = match op {
            None => ("cmpxchg", "base"),
            Some(AtomicOp::Add) => ("add", "base"),
            Some(AtomicOp::Exchange) => ("xchg", "base"),
            Some(AtomicOp::Min) => ("min", "extended"),
            Some(AtomicOp::Max) => ("max", "extended"),
            Some(AtomicOp::And) => ("and", "extended"),
            Some(AtomicOp::Or) => ("or", "extended"),
            Some(AtomicOp::Xor) => ("xor", "extended"),
        };
        let space = qualifier(self.kernel.buffer(at.buffer).space);
        let is_oldest = self.dialect.language == Language::Cl10;
        let volatile = if is_oldest { "" } else { "volatile " };
        let family = if ty.dtype.size() == 8 {
            self.enable(&format!("cl_khr_int64_{extension}_atomics"));
            "atom"
        } else if is_oldest {
            self.enable(&format!("cl_khr_{space}_int32_{extension}_atomics"));
            "atom"
        } else {
            "atomic"
        };
        let pointer = format!("({volatile}{space} {} *)({})", type_name(ty), self.pointer(at));
        let operands = operands.iter().map(|&id| self.value(id)).join(", ");
        format!("{family}_{name}({pointer}, {operands})")
    }

    pub(super) fn pixel_arguments(
        &mut self,
        image: BufferId,
        x: ValueId,
        y: ValueId,
        inside: bool,
    ) -> String {
        let x = self.value(x);
        let y = self.value(y);
        if inside && self.dialect.language >= Language::Cl12 {
            return format!("b{}, (int2)({x}, {y})", image.0);
        }
        let flags = "CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST";
        self.preamble.insert(format!("constant sampler_t zero_outside = {flags};"));
        format!("b{}, zero_outside, (int2)({x}, {y})", image.0)
    }
}
