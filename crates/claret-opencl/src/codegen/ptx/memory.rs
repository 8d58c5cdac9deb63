//! Where buffers are, and accesses to them.
//!
//! OpenCL's local memory is PTX's `.shared` space, and its private memory is PTX's `.local`.

use std::fmt;

use claret_kernel::ir::{Address, AtomicOp, IndexOp, Op, Space, ValueId};
use claret_kernel::{DType, Scalar, Type};
use itertools::Itertools;

use super::spelling::{computed_type, list, register_type, stored_type};
use super::writer::{Register, Role, Writer};

/// The boundary that every buffer starts on, in bytes.
const BUFFER_ALIGNMENT: u32 = 64;
/// The boundary that a warp-group matrix instruction's operand starts on, in bytes.
pub(super) const WARP_GROUP_ALIGNMENT: u32 = 1024;
/// The most bytes that one instruction moves.
const ACCESS_BYTES: usize = 16;
/// The constant part of an address is 32 bits wide, which holds this many elements of any type.
const MOST_OFFSET_ELEMENTS: u64 = 1 << 26;

/// Where a buffer starts.
#[derive(Clone)]
pub(super) enum Location {
    /// At the address in a register.
    Global(Register),
    /// So many bytes after `%local`.
    Shared(u32),
    /// At the address in a register, in the work-item's own memory.
    Private(Register),
}

/// An address: a register and a number of bytes after it.
#[derive(Clone)]
pub(super) struct Pointer {
    pub base: Register,
    pub offset: i64,
}

impl Pointer {
    fn advanced(&self, bytes: usize) -> Self {
        Self { base: self.base.clone(), offset: self.offset + bytes as i64 }
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}+{}]", self.base, self.offset)
    }
}

/// The lanes of a `ty` at `address` that one instruction moves.
fn lanes_per_access(ty: Type, address: Address) -> usize {
    if !address.aligned || !ty.lanes.is_power_of_two() {
        return 1;
    }
    let fills_words = ty.dtype.is_half() || matches!(ty.dtype, DType::U8 | DType::I8);
    let most = ACCESS_BYTES / ty.dtype.size();
    let most = if fills_words { most } else { most.min(4) };
    most.min(ty.lanes as usize)
}

/// What the lanes of `ty` are in memory. There is no vector of eight, so halves and bytes move in words.
fn carrier(ty: Type) -> Type {
    match ty.dtype {
        DType::Bool => DType::U8.vector(ty.lanes),
        DType::U8 | DType::I8 if ty.lanes >= 4 => DType::U32.vector(ty.lanes / 4),
        dtype if dtype.is_half() && ty.lanes > 1 => DType::U32.vector(ty.lanes / 2),
        _ => ty,
    }
}

/// What a load or a store moves.
struct Payload {
    /// The end of the instruction's name, such as `v4.f32`.
    suffix: String,
    operand: String,
}

impl Payload {
    fn new(dtype: DType, registers: &[Register]) -> Self {
        let ty = stored_type(dtype);
        match registers {
            [only] => Self { suffix: ty, operand: only.clone() },
            _ => Self { suffix: format!("v{}.{ty}", registers.len()), operand: list(registers) },
        }
    }
}

impl Writer<'_> {
    /// Gives each buffer its place, and loads the addresses of those that are arguments. Gives the
    /// bytes of local memory.
    pub(super) fn locate_buffers(&mut self) -> u32 {
        let alignment =
            if self.has_warp_group_mma { WARP_GROUP_ALIGNMENT } else { BUFFER_ALIGNMENT };
        let mut arguments = 0;
        let mut local_bytes = 0_u32;
        for buffer in &self.kernel.buffers {
            let location = match buffer.space {
                Space::Global { .. } => {
                    arguments += 1;
                    Location::Global(self.buffer_argument(arguments - 1))
                }
                Space::Local { len } => {
                    let start = local_bytes.next_multiple_of(alignment);
                    local_bytes = start + len * buffer.dtype.size() as u32;
                    Location::Shared(start)
                }
                Space::Alias { of } => self.locations[of.index()].clone(),
                Space::Private { len } => {
                    let name = format!("private{}", self.locations.len());
                    let bytes = len as usize * buffer.dtype.size();
                    self.line(format_args!(".local .align {ACCESS_BYTES} .b8 {name}[{bytes}]"));
                    Location::Private(self.compute(DType::U64, "mov.u64", [name]))
                }
                Space::Image { .. } => unreachable!("images are not printable"),
            };
            self.locations.push(location);
        }
        local_bytes
    }

    fn state_space(&self, at: Address) -> &'static str {
        match self.locations[at.buffer.index()] {
            Location::Global(_) => "global",
            Location::Shared(_) => "shared",
            Location::Private(_) => "local",
        }
    }

    /// A position as another and a small constant, which an address can add for nothing.
    fn split_constant(&self, index: ValueId) -> (ValueId, i64) {
        if let Some(&Op::Index(IndexOp::Add, base, addend)) = self.definition(index)
            && let Some(constant) = self.integer(addend).map(Scalar::to_i64)
            && constant.unsigned_abs() < MOST_OFFSET_ELEMENTS
        {
            return (base, constant);
        }
        (index, 0)
    }

    pub(super) fn pointer(&mut self, at: Address) -> Pointer {
        let element_bytes = self.kernel.buffer(at.buffer).dtype.size() as i64;
        let (index, constant) = self.split_constant(at.index);
        let index_type = self.dtype(index);
        let index = self.scalar(index);
        let scale = element_bytes.to_string();
        let offset = constant * element_bytes;
        match self.locations[at.buffer.index()].clone() {
            Location::Shared(start) => {
                let index = self.cast(index_type, DType::I32, index);
                let base = self.compute(DType::I32, "mad.lo.s32", [&index, &scale, "%local"]);
                Pointer { base, offset: offset + i64::from(start) }
            }
            Location::Global(start) | Location::Private(start) => {
                let name = if index_type == DType::I32 { "mad.wide.s32" } else { "mad.lo.s64" };
                Pointer { base: self.compute(DType::I64, name, [index, scale, start]), offset }
            }
        }
    }

    /// Reads a `ty` with one `instruction`, or gives zeros where `mask` is false.
    pub(super) fn read(
        &mut self,
        instruction: &str,
        ty: Type,
        from: &dyn fmt::Display,
        mask: Option<&Register>,
    ) -> Vec<Register> {
        let carrier = carrier(ty);
        let new_register = |_| match mask {
            Some(_) => self.constant(Scalar::zero(carrier.dtype)),
            None => self.new_register(carrier.dtype),
        };
        let registers = (0..carrier.lanes).map(new_register).collect_vec();
        let Payload { suffix, operand } = Payload::new(carrier.dtype, &registers);
        let guard = mask.map(|mask| format!("@{mask} ")).unwrap_or_default();
        self.line(format_args!("{guard}{instruction}.{suffix} {operand}, {from}"));
        registers.into_iter().flat_map(|carried| self.unpack(ty, carried)).collect()
    }

    /// The lanes of a `ty` that one register of its [`carrier`] holds.
    fn unpack(&mut self, ty: Type, carried: Register) -> Vec<Register> {
        if ty.dtype == DType::Bool {
            return vec![self.cast(DType::U8, DType::Bool, carried)];
        }
        if carrier(ty) == ty {
            return vec![carried];
        }
        if !ty.dtype.is_half() {
            // A selector's high bit repeats its byte's sign, and byte 4 is zero.
            let rest = |byte: u32| if ty.dtype.is_signed() { 8 | byte } else { 4 };
            let extended = |byte| self.permute(&carried, "0", (rest(byte) * 0x1110) | byte);
            return (0..4).map(extended).collect();
        }
        let halves = vec![self.new_register(ty.dtype), self.new_register(ty.dtype)];
        self.line(format_args!("mov.b32 {}, {carried}", list(&halves)));
        halves
    }

    /// The reverse of [`Self::unpack`].
    fn pack(&mut self, dtype: DType, lanes: &[Register]) -> Register {
        match lanes {
            [lane] if dtype == DType::Bool => self.cast(dtype, DType::U8, lane.clone()),
            [lane] => lane.clone(),
            [a, b, c, d] => {
                let low = self.permute(a, b, 0x40);
                let high = self.permute(c, d, 0x40);
                self.permute(&low, &high, 0x5410)
            }
            halves => self.copy(DType::U32, list(halves)),
        }
    }

    /// A word of the bytes of `a` and then `b`, each picked by a digit of `selectors`.
    fn permute(&mut self, a: &str, b: &str, selectors: u32) -> Register {
        self.compute(DType::U32, "prmt.b32", [a, b, &format!("{selectors:#x}")])
    }

    pub(super) fn load(&mut self, ty: Type, from: Address, mask: Option<ValueId>) -> Vec<Register> {
        // The non-coherent cache may serve only what nothing writes during the launch.
        let is_input = self.kernel.buffer(from.buffer).space == Space::Global { writable: false };
        let cache = if is_input && self.role != Role::Member { ".nc" } else { "" };
        let instruction = format!("ld.{}{cache}", self.state_space(from));
        let pointer = self.pointer(from);
        let mask = mask.map(|mask| self.scalar(mask));
        let step = lanes_per_access(ty, from);
        let piece = ty.dtype.vector(step as u32);

        let mut lanes = Vec::new();
        for first in (0..ty.lanes as usize).step_by(step) {
            let from = pointer.advanced(first * ty.dtype.size());
            lanes.extend(self.read(&instruction, piece, &from, mask.as_ref()));
        }
        lanes
    }

    pub(super) fn store(&mut self, to: Address, value: ValueId) {
        let ty = self.kernel.type_of(value);
        let pointer = self.pointer(to);
        let space = self.state_space(to);
        let step = lanes_per_access(ty, to);
        let carrier = carrier(ty.dtype.vector(step as u32)).dtype;
        let lanes_per_register = carrier.size() / ty.dtype.size();

        for (number, piece) in self.lanes(value).chunks(step).enumerate() {
            let registers = piece.chunks(lanes_per_register);
            let registers = registers.map(|lanes| self.pack(ty.dtype, lanes)).collect_vec();
            let Payload { suffix, operand } = Payload::new(carrier, &registers);
            let to = pointer.advanced(number * step * ty.dtype.size());
            self.line(format_args!("st.{space}.{suffix} {to}, {operand}"));
        }
    }

    pub(super) fn atomic(&mut self, op: AtomicOp, at: Address, operand: ValueId) -> Register {
        let dtype = self.dtype(operand);
        let bits = register_type(dtype);
        let name = match op {
            AtomicOp::Add => format!("add.u{}", dtype.bits()),
            AtomicOp::Min => format!("min.{}", computed_type(dtype)),
            AtomicOp::Max => format!("max.{}", computed_type(dtype)),
            AtomicOp::And => format!("and.{bits}"),
            AtomicOp::Or => format!("or.{bits}"),
            AtomicOp::Xor => format!("xor.{bits}"),
            AtomicOp::Exchange => format!("exch.{bits}"),
        };
        let instruction = format!("atom.{}.{name}", self.state_space(at));
        let operands = [self.pointer(at).to_string(), self.scalar(operand)];
        self.compute(dtype, instruction, operands)
    }

    pub(super) fn compare_swap(
        &mut self,
        at: Address,
        expected: ValueId,
        new: ValueId,
    ) -> Register {
        let dtype = self.dtype(new);
        let instruction = format!("atom.{}.cas.{}", self.state_space(at), register_type(dtype));
        let operands = [self.pointer(at).to_string(), self.scalar(expected), self.scalar(new)];
        self.compute(dtype, instruction, operands)
    }

    pub(super) fn async_copy(&mut self, to: Address, from: Address, mask: Option<ValueId>) {
        let to = self.pointer(to);
        let from = self.pointer(from);
        let mut operands = format!("{to}, {from}, {ACCESS_BYTES}");
        if let Some(mask) = mask {
            let copies_zeros = self.compute(DType::Bool, "not.pred", [self.scalar(mask)]);
            operands += &format!(", {copies_zeros}");
        }
        self.line(format_args!("cp.async.cg.shared.global {operands}"));
    }
}
