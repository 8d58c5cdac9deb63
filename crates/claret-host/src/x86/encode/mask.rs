//! Instructions on AVX-512's mask registers, which have only VEX encodings.

use super::Assembler;
use super::vector::{Map, Opcode, Operands, Prefix};

/// An instruction on 16 bits of masks, by its mnemonic less the `k` and the `w`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mask {
    /// From a mask or from memory.
    Mov,
    MovStore,
    MovFromGeneral,
    MovToGeneral,
    And,
    /// It inverts its middle operand.
    Andn,
    Or,
    Xor,
    /// The low bytes of two masks, the last operand's lowest.
    Unpckb,
    Shiftr,
    Ortest,
}

impl Assembler {
    pub fn mask(&mut self, op: Mask, operands: Operands) {
        let plain = |byte| Opcode::new(Prefix::None, Map::X0F, byte);
        // Those with three operands have the bit set that otherwise means 256 bits.
        let (opcode, bits) = match op {
            Mask::Mov => (plain(0x90), 128),
            Mask::MovStore => (plain(0x91), 128),
            Mask::MovFromGeneral => (plain(0x92), 128),
            Mask::MovToGeneral => (plain(0x93), 128),
            Mask::Ortest => (plain(0x98), 128),
            Mask::And => (plain(0x41), 256),
            Mask::Andn => (plain(0x42), 256),
            Mask::Or => (plain(0x45), 256),
            Mask::Xor => (plain(0x47), 256),
            Mask::Unpckb => (Opcode::new(Prefix::X66, Map::X0F, 0x4b), 256),
            Mask::Shiftr => {
                let mut opcode = Opcode::new(Prefix::X66, Map::X0F3A, 0x30);
                opcode.is_qword = true;
                (opcode, 128)
            }
        };
        self.vex(opcode, bits, operands);
    }
}
