//! Instructions on the general registers, and jumps.

use super::vector::{Map, Opcode, Operands, Prefix};
use super::{Assembler, Offsets, Register, Rm};

/// The size of an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Byte = 1,
    Word = 2,
    Dword = 4,
    Qword = 8,
}

impl Size {
    /// The low bit of many opcodes, which is clear for bytes.
    fn opcode_bit(self) -> u8 {
        u8::from(self != Self::Byte)
    }
}

/// An operation of two operands, with the digit that stands for it in opcodes.
#[derive(Clone, Copy, Debug)]
pub enum Alu {
    Add = 0,
    Or = 1,
    And = 4,
    Sub = 5,
    Xor = 6,
    Cmp = 7,
}

/// An operation that names one operand, with its digit. Products and quotients also use RDX and RAX.
#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Not = 2,
    Neg = 3,
    Mul = 4,
    Imul = 5,
    Div = 6,
    Idiv = 7,
}

/// A shift, with its digit.
#[derive(Clone, Copy, Debug)]
pub enum Shift {
    Shl = 4,
    Shr = 5,
    Sar = 7,
}

/// An instruction that counts bits, with the last byte of its opcode.
#[derive(Clone, Copy, Debug)]
pub enum Count {
    Popcnt = 0xb8,
    Tzcnt = 0xbc,
    Lzcnt = 0xbd,
}

/// An atomic update. `Cmpxchg` also uses RAX.
#[derive(Clone, Copy, Debug)]
pub enum Locked {
    Xadd,
    Xchg,
    Cmpxchg,
}

/// What a move takes, and how it fills the rest of the register.
#[derive(Clone, Copy, Debug)]
pub enum Extension {
    UnsignedByte,
    SignedByte,
    UnsignedWord,
    SignedWord,
    /// Only to 64 bits.
    SignedDword,
}

/// A test of the flags after a comparison, with its code. `B` and `A` are for below and above,
/// which are unsigned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    B = 2,
    Ae = 3,
    E = 4,
    Ne = 5,
    Be = 6,
    A = 7,
    L = 12,
    Ge = 13,
    Le = 14,
    G = 15,
}

impl Condition {
    pub fn opposite(self) -> Self {
        match self {
            Self::B => Self::Ae,
            Self::Ae => Self::B,
            Self::E => Self::Ne,
            Self::Ne => Self::E,
            Self::Be => Self::A,
            Self::A => Self::Be,
            Self::L => Self::Ge,
            Self::Ge => Self::L,
            Self::Le => Self::G,
            Self::G => Self::Le,
        }
    }
}

/// A jump that has been written, and still has to be [aimed](Assembler::aim).
#[must_use]
pub struct Jump {
    end: usize,
}

const OPERAND_SIZE_PREFIX: u8 = 0x66;
const LOCK_PREFIX: u8 = 0xf0;
const REPEAT_PREFIX: u8 = 0xf3;

impl Assembler {
    /// The prefixes for `size`. Even an empty REX is needed, to reach the low byte of every register.
    fn prefixes(&mut self, size: Size, high_register_bits: u8) {
        if size == Size::Word {
            self.bytes.push(OPERAND_SIZE_PREFIX);
        }
        self.bytes.push(0x40 | u8::from(size == Size::Qword) << 3 | high_register_bits);
    }

    /// `reg` is a register, or a digit that is more of the opcode.
    fn legacy(&mut self, size: Size, opcode: &[u8], reg: Register, rm: Rm, immediate: &[u8]) {
        self.prefixes(size, (reg >> 3) << 2 | rm.extension());
        self.bytes.extend(opcode);
        self.operands(reg, rm, immediate, Offsets::Shortest);
    }

    /// An instruction whose register is part of its opcode.
    fn short(&mut self, size: Size, opcode: u8, register: Register) {
        self.prefixes(size, register >> 3);
        self.bytes.push(opcode | register & 7);
    }

    pub fn load(&mut self, size: Size, to: Register, from: Rm) {
        self.legacy(size, &[0x8a | size.opcode_bit()], to, from, &[]);
    }

    pub fn store(&mut self, size: Size, to: Rm, from: Register) {
        self.legacy(size, &[0x88 | size.opcode_bit()], from, to, &[]);
    }

    /// `size` is that of the result, which is 32 or 64 bits.
    pub fn extend(&mut self, extension: Extension, size: Size, to: Register, from: Rm) {
        let opcode: &[u8] = match extension {
            Extension::UnsignedByte => &[0x0f, 0xb6],
            Extension::SignedByte => &[0x0f, 0xbe],
            Extension::UnsignedWord => &[0x0f, 0xb7],
            Extension::SignedWord => &[0x0f, 0xbf],
            Extension::SignedDword => &[0x63],
        };
        self.legacy(size, opcode, to, from, &[]);
    }

    pub fn load_immediate(&mut self, to: Register, value: u64) {
        // Writing 32 bits clears the rest.
        let size = if u32::try_from(value).is_ok() { Size::Dword } else { Size::Qword };
        self.short(size, 0xb8, to);
        self.bytes.extend(&value.to_le_bytes()[..size as usize]);
    }

    pub fn load_address(&mut self, size: Size, to: Register, address: Rm) {
        self.legacy(size, &[0x8d], to, address, &[]);
    }

    pub fn alu(&mut self, op: Alu, size: Size, left: Register, right: Rm) {
        self.legacy(size, &[(op as u8) << 3 | 2 | size.opcode_bit()], left, right, &[]);
    }

    pub fn alu_immediate(&mut self, op: Alu, size: Size, left: Rm, right: i32) {
        let immediate = &right.to_le_bytes()[..(size as usize).min(4)];
        self.legacy(size, &[0x80 | size.opcode_bit()], op as u8, left, immediate);
    }

    pub fn unary(&mut self, op: Unary, size: Size, operand: Rm) {
        self.legacy(size, &[0xf6 | size.opcode_bit()], op as u8, operand, &[]);
    }

    pub fn multiply(&mut self, size: Size, left: Register, right: Rm) {
        self.legacy(size, &[0x0f, 0xaf], left, right, &[]);
    }

    pub fn multiply_immediate(&mut self, size: Size, to: Register, left: Rm, right: i32) {
        self.legacy(size, &[0x69], to, left, &right.to_le_bytes());
    }

    pub fn count(&mut self, op: Count, size: Size, to: Register, from: Rm) {
        self.bytes.push(REPEAT_PREFIX);
        self.legacy(size, &[0x0f, op as u8], to, from, &[]);
    }

    pub fn locked(&mut self, op: Locked, size: Size, memory: Rm, register: Register) {
        let opcode: &[u8] = match op {
            Locked::Xadd => &[0x0f, 0xc1],
            Locked::Xchg => &[0x87],
            Locked::Cmpxchg => &[0x0f, 0xb1],
        };
        self.bytes.push(LOCK_PREFIX);
        self.legacy(size, opcode, register, memory, &[]);
    }

    /// Fills RDX with the sign of RAX.
    pub fn extend_dividend(&mut self, size: Size) {
        self.prefixes(size, 0);
        self.bytes.push(0x99);
    }

    pub fn shift_immediate(&mut self, op: Shift, size: Size, register: Register, count: u8) {
        self.legacy(size, &[0xc1], op as u8, Rm::Register(register), &[count]);
    }

    /// BMI2's shift, which takes its count in any register.
    pub fn shift(&mut self, op: Shift, size: Size, to: Register, from: Rm, count: Register) {
        let prefix = match op {
            Shift::Shl => Prefix::X66,
            Shift::Shr => Prefix::F2,
            Shift::Sar => Prefix::F3,
        };
        let mut opcode = Opcode::new(prefix, Map::X0F38, 0xf7);
        opcode.is_qword = size == Size::Qword;
        self.vex(opcode, 128, Operands::binary(to, count, from));
    }

    /// Sets the low byte of `to` to 1 or 0.
    pub fn set_if(&mut self, condition: Condition, to: Register) {
        self.legacy(Size::Byte, &[0x0f, 0x90 | condition as u8], 0, Rm::Register(to), &[]);
    }

    /// Moves all 64 bits.
    pub fn move_if(&mut self, condition: Condition, to: Register, from: Rm) {
        self.legacy(Size::Qword, &[0x0f, 0x40 | condition as u8], to, from, &[]);
    }

    /// Like `pop` and `call`, it takes 64 bits with no prefix to say so.
    pub fn push(&mut self, register: Register) {
        self.short(Size::Dword, 0x50, register);
    }

    pub fn pop(&mut self, register: Register) {
        self.short(Size::Dword, 0x58, register);
    }

    pub fn call(&mut self, callee: Rm) {
        self.legacy(Size::Dword, &[0xff], 2, callee, &[]);
    }

    pub fn ret(&mut self) {
        self.bytes.push(0xc3);
    }

    /// With no `condition`, it is always taken.
    pub fn jump(&mut self, condition: Option<Condition>) -> Jump {
        match condition {
            Some(condition) => self.bytes.extend([0x0f, 0x80 | condition as u8]),
            None => self.bytes.push(0xe9),
        }
        self.bytes.extend(0_i32.to_le_bytes());
        Jump { end: self.position() }
    }

    /// Makes `jump` go to a [position](Self::position).
    pub fn aim(&mut self, jump: Jump, target: usize) {
        let distance = (target as i32 - jump.end as i32).to_le_bytes();
        self.bytes[jump.end - distance.len()..jump.end].copy_from_slice(&distance);
    }
}
