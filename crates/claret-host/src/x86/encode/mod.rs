//! The bytes of x86-64 instructions, in the legacy, VEX and EVEX encodings.
//!
//! No opcode is written anywhere else, and the tests decode every form with a disassembler.

mod integer;
mod mask;
#[cfg(test)]
mod tests;
mod vector;

pub(super) use self::integer::{Alu, Condition, Count, Extension, Locked, Shift, Size, Unary};
pub(super) use self::mask::Mask;
pub(super) use self::vector::{Operands, Vector};

/// The number of a register, in whichever class the instruction takes.
pub(super) type Register = u8;

pub(super) const RAX: Register = 0;
pub(super) const RDX: Register = 2;
pub(super) const RSP: Register = 4;
const RBP: Register = 5;

/// The vector instructions that code is written in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Isa {
    /// In the VEX encoding.
    Avx2,
    /// In the EVEX encoding.
    Avx512,
}

impl Isa {
    pub fn vector_registers(self) -> Register {
        if self == Self::Avx512 { 32 } else { 16 }
    }

    pub fn vector_bits(self) -> u32 {
        if self == Self::Avx512 { 512 } else { 256 }
    }
}

/// The operand that may be in memory, which Intel calls `r/m`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rm {
    Register(Register),
    /// `base + index + offset`. The index is never `RSP`.
    Memory {
        base: Register,
        index: Option<Register>,
        offset: i32,
    },
    /// The constant at this offset from the start of the code.
    Pool(usize),
}

impl Rm {
    pub fn stack(offset: usize) -> Self {
        Self::Memory { base: RSP, index: None, offset: offset as i32 }
    }

    /// `offset` after the sum of one or two registers.
    pub fn sum(terms: &[Self], offset: i32) -> Self {
        let index = terms.get(1).map(|term| term.register());
        Self::Memory { base: terms[0].register(), index, offset }
    }

    pub fn register(self) -> Register {
        let Self::Register(number) = self else { unreachable!("the operand asked for a register") };
        number
    }

    /// The X and B bits of a prefix, which are the high bits of its registers' numbers.
    fn extension(self) -> u8 {
        match self {
            Self::Register(number) => number >> 3,
            Self::Memory { base, index, .. } => (index.unwrap_or(0) >> 3) << 1 | base >> 3,
            Self::Pool(_) => 0,
        }
    }
}

/// The top two bits of the ModR/M byte.
#[derive(Clone, Copy)]
enum Mode {
    NoOffset = 0x00,
    ByteOffset = 0x40,
    LongOffset = 0x80,
    Register = 0xc0,
}

/// Whether an offset may be written in one byte. In EVEX that would be scaled by a size that
/// differs between instructions.
#[derive(Clone, Copy, PartialEq)]
enum Offsets {
    Shortest,
    Long,
}

pub(super) struct Assembler {
    bytes: Vec<u8>,
    isa: Isa,
}

impl Assembler {
    /// Starts code that follows the constants of `pool`.
    pub fn new(pool: Vec<u8>, isa: Isa) -> Self {
        Self { bytes: pool, isa }
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Where the next instruction will start.
    pub fn position(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    /// What follows an opcode: the ModR/M byte, any SIB byte and offset, and the `immediate`.
    fn operands(&mut self, reg: Register, rm: Rm, immediate: &[u8], offsets: Offsets) {
        let mod_rm = |mode: Mode, rm: Register| mode as u8 | (reg & 7) << 3 | rm & 7;
        match rm {
            Rm::Register(number) => self.bytes.push(mod_rm(Mode::Register, number)),
            // With no offset, the number of RBP means a distance from the instruction's end.
            Rm::Pool(at) => {
                self.bytes.push(mod_rm(Mode::NoOffset, RBP));
                let end = self.position() + size_of::<i32>() + immediate.len();
                self.bytes.extend((at as i32 - end as i32).to_le_bytes());
            }
            Rm::Memory { base, index, offset } => {
                let (mode, offset_bytes) = match i8::try_from(offset) {
                    Ok(0) if base & 7 != RBP => (Mode::NoOffset, 0),
                    Ok(_) if offsets == Offsets::Shortest => (Mode::ByteOffset, 1),
                    _ => (Mode::LongOffset, 4),
                };
                // The number of RSP means that a SIB byte follows, and there that it has no index.
                if index.is_some() || base & 7 == RSP {
                    let sib = (index.unwrap_or(RSP) & 7) << 3 | base & 7;
                    self.bytes.extend([mod_rm(mode, RSP), sib]);
                } else {
                    self.bytes.push(mod_rm(mode, base));
                }
                self.bytes.extend(&offset.to_le_bytes()[..offset_bytes]);
            }
        }
        self.bytes.extend(immediate);
    }
}
