//! Vector instructions, in AVX2's VEX encoding and AVX-512's EVEX.

use super::{Assembler, Isa, Offsets, Register, Rm};

/// The prefix that is part of an opcode, in the order of its field.
#[derive(Clone, Copy)]
pub(super) enum Prefix {
    None,
    X66,
    F3,
    F2,
}

/// The table that an opcode is in, named by its escape bytes.
#[derive(Clone, Copy)]
pub(super) enum Map {
    X0F = 1,
    X0F38 = 2,
    X0F3A = 3,
}

#[derive(Clone, Copy)]
pub(super) struct Opcode {
    prefix: Prefix,
    map: Map,
    byte: u8,
    /// The W bit: whether an integer operand has 64 bits.
    pub is_qword: bool,
}

/// When an instruction has the W bit set, if it ever does.
#[derive(Clone, Copy, PartialEq)]
enum Wide {
    Never,
    W1,
    /// VEX tells the same by the opcode.
    Evex,
}

impl Opcode {
    pub const fn new(prefix: Prefix, map: Map, byte: u8) -> Self {
        Self { prefix, map, byte, is_qword: false }
    }
}

macro_rules! instructions {
    ($($(#[$doc:meta])* $name:ident = $prefix:ident $map:ident $byte:literal $($wide:ident)?,)*) => {
        /// A vector instruction, by its mnemonic less the leading `v`.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Vector {
            $($(#[$doc])* $name,)*
        }

        impl Vector {
            #[cfg(test)]
            pub(super) const ALL: &[Self] = &[$(Self::$name),*];

            fn opcode(self, isa: Isa) -> Opcode {
                let (opcode, wide) = match self {
                    $(Self::$name => (
                        Opcode::new(Prefix::$prefix, Map::$map, $byte),
                        [$(Wide::$wide,)? Wide::Never][0] ,
                    ),)*
                };
                Opcode { is_qword: wide == Wide::W1 || wide == Wide::Evex && isa == Isa::Avx512, ..opcode }
            }
        }
    };
}

instructions! {
    Movups = None X0F 0x10,
    Movss = F3 X0F 0x10,
    /// Like the other stores, it moves from its first operand to its last.
    MovupsStore = None X0F 0x11,
    MovssStore = F3 X0F 0x11,
    MovlpsStore = None X0F 0x13,
    /// From a general register or memory.
    Movd = X66 X0F 0x6e,
    MovdStore = X66 X0F 0x7e,
    Pmovsxbd = X66 X0F38 0x21,
    Pmovsxwd = X66 X0F38 0x23,
    Pmovzxbd = X66 X0F38 0x31,
    Pmovzxwd = X66 X0F38 0x33,
    Broadcastss = X66 X0F38 0x18,
    Permps = X66 X0F38 0x16,
    Pshufb = X66 X0F38 0x00,

    Addps = None X0F 0x58,
    Addss = F3 X0F 0x58,
    Subps = None X0F 0x5c,
    Subss = F3 X0F 0x5c,
    Mulps = None X0F 0x59,
    Mulss = F3 X0F 0x59,
    Divps = None X0F 0x5e,
    Divss = F3 X0F 0x5e,
    Minps = None X0F 0x5d,
    Minss = F3 X0F 0x5d,
    Maxps = None X0F 0x5f,
    Maxss = F3 X0F 0x5f,
    Sqrtps = None X0F 0x51,
    Sqrtss = F3 X0F 0x51,
    Roundps = X66 X0F3A 0x08,
    Roundss = X66 X0F3A 0x0a,
    Fmadd213ps = X66 X0F38 0xa8,
    Fmadd213ss = X66 X0F38 0xa9,
    Fmadd231ps = X66 X0F38 0xb8,
    Fmadd231ss = X66 X0F38 0xb9,
    Cvtdq2ps = None X0F 0x5b,
    Cvttps2dq = F3 X0F 0x5b,
    /// From 64 bits.
    Cvtsi2ss = F3 X0F 0x2a W1,

    Andps = None X0F 0x54,
    Orps = None X0F 0x56,
    Xorps = None X0F 0x57,
    Paddd = X66 X0F 0xfe,
    Psubd = X66 X0F 0xfa,
    Pmulld = X66 X0F38 0x40,
    Pabsd = X66 X0F38 0x1e,
    Pminsd = X66 X0F38 0x39,
    Pminud = X66 X0F38 0x3b,
    Pmaxsd = X66 X0F38 0x3d,
    Pmaxud = X66 X0F38 0x3f,
    Psrld = X66 X0F 0x72,
    Psrad = X66 X0F 0x72,
    Pslld = X66 X0F 0x72,

    /// In AVX-512, comparisons give a mask register.
    Cmpps = None X0F 0xc2,
    Cmpss = F3 X0F 0xc2,
    Pcmpeqd = X66 X0F 0x76,
    /// Only in AVX2.
    Blendps = X66 X0F3A 0x0c,
    /// Only in AVX2. The top half of its immediate is the register of masks.
    Blendvps = X66 X0F3A 0x4a,
    /// Only in AVX-512.
    Blendmps = X66 X0F38 0x65,
    /// Only in AVX-512: from a mask register to a vector of masks.
    Pmovm2d = F3 X0F38 0x38,

    Movupd = X66 X0F 0x10 Evex,
    MovupdStore = X66 X0F 0x11 Evex,
    Movq = X66 X0F 0x6e W1,
    MovqStore = X66 X0F 0x7e W1,
    Broadcastsd = X66 X0F38 0x19 Evex,
    Pshufd = X66 X0F 0x70,
    Unpcklps = None X0F 0x14,
    Unpcklpd = X66 X0F 0x14 Evex,
    /// AVX-512 calls these two `32x4`.
    Insertf128 = X66 X0F3A 0x18,
    Extractf128Store = X66 X0F3A 0x19,

    Addpd = X66 X0F 0x58 Evex,
    Addsd = F2 X0F 0x58 Evex,
    Subpd = X66 X0F 0x5c Evex,
    Subsd = F2 X0F 0x5c Evex,
    Mulpd = X66 X0F 0x59 Evex,
    Mulsd = F2 X0F 0x59 Evex,
    Divpd = X66 X0F 0x5e Evex,
    Divsd = F2 X0F 0x5e Evex,
    Minpd = X66 X0F 0x5d Evex,
    Minsd = F2 X0F 0x5d Evex,
    Maxpd = X66 X0F 0x5f Evex,
    Maxsd = F2 X0F 0x5f Evex,
    Sqrtpd = X66 X0F 0x51 Evex,
    Sqrtsd = F2 X0F 0x51 Evex,
    Roundpd = X66 X0F3A 0x09 Evex,
    Roundsd = X66 X0F3A 0x0b Evex,
    Fmadd213pd = X66 X0F38 0xa8 W1,
    Fmadd213sd = X66 X0F38 0xa9 W1,
    Fmadd231pd = X66 X0F38 0xb8 W1,
    Fmadd231sd = X66 X0F38 0xb9 W1,
    Cmppd = X66 X0F 0xc2 Evex,
    Cmpsd = F2 X0F 0xc2 Evex,
    Ucomiss = None X0F 0x2e,
    Ucomisd = X66 X0F 0x2e Evex,

    Andnps = None X0F 0x55,
    Paddq = X66 X0F 0xd4 Evex,
    Psubq = X66 X0F 0xfb Evex,
    Pmuludq = X66 X0F 0xf4 Evex,
    Pmuldq = X66 X0F38 0x28 Evex,
    Psrlq = X66 X0F 0x73 Evex,
    Psllq = X66 X0F 0x73 Evex,
    Psllvd = X66 X0F38 0x47,
    Psllvq = X66 X0F38 0x47 W1,
    Psrlvd = X66 X0F38 0x45,
    Psrlvq = X66 X0F38 0x45 W1,
    Psravd = X66 X0F38 0x46,

    Pmovsxdq = X66 X0F38 0x25,
    Pmovzxdq = X66 X0F38 0x35,
    Cvtps2pd = None X0F 0x5a,
    Cvtpd2ps = X66 X0F 0x5a Evex,
    Cvtss2sd = F3 X0F 0x5a,
    Cvtsd2ss = F2 X0F 0x5a Evex,
    Cvtdq2pd = F3 X0F 0xe6,
    Cvttpd2dq = X66 X0F 0xe6 Evex,
    Cvtph2ps = X66 X0F38 0x13,
    Cvtps2phStore = X66 X0F3A 0x1d,
    /// These three are from or to 64 bits.
    Cvtsi2sd = F2 X0F 0x2a W1,
    Cvttss2si = F3 X0F 0x2c W1,
    Cvttsd2si = F2 X0F 0x2c W1,
    /// Like the scatters, only for [`Assembler::indexed`].
    Gatherdps = X66 X0F38 0x92,
    Gatherdpd = X66 X0F38 0x92 W1,

    // Only in AVX2.
    Pcmpeqq = X66 X0F38 0x29,
    Pcmpgtd = X66 X0F 0x66,
    Pcmpgtq = X66 X0F38 0x37,
    Testps = X66 X0F38 0x0e,
    Movmskps = None X0F 0x50,
    /// The mask is the middle operand.
    Maskmovps = X66 X0F38 0x2c,
    MaskmovpsStore = X66 X0F38 0x2e,

    // Only in AVX-512.
    Insertf64x4 = X66 X0F3A 0x1a W1,
    Extractf64x4Store = X66 X0F3A 0x1b W1,
    /// From a general register.
    Pbroadcastd = X66 X0F38 0x7c,
    Pbroadcastq = X66 X0F38 0x7c W1,
    /// The middle operand picks among the first and the last.
    Permt2ps = X66 X0F38 0x7f,
    Blendmpd = X66 X0F38 0x65 W1,
    Pcmpd = X66 X0F3A 0x1f,
    Pcmpq = X66 X0F3A 0x1f W1,
    Pcmpud = X66 X0F3A 0x1e,
    Pcmpuq = X66 X0F3A 0x1e W1,
    Pmullq = X66 X0F38 0x40 W1,
    Pminsq = X66 X0F38 0x39 W1,
    Pminuq = X66 X0F38 0x3b W1,
    Pmaxsq = X66 X0F38 0x3d W1,
    Pmaxuq = X66 X0F38 0x3f W1,
    Psraq = X66 X0F 0x72 W1,
    Psravq = X66 X0F38 0x46 W1,
    Prolvd = X66 X0F38 0x15,
    Prolvq = X66 X0F38 0x15 W1,
    Plzcntd = X66 X0F38 0x44,
    Plzcntq = X66 X0F38 0x44 W1,
    PmovdbStore = F3 X0F38 0x31,
    PmovdwStore = F3 X0F38 0x33,
    PmovqdStore = F3 X0F38 0x35,
    Cvtudq2ps = F2 X0F 0x7a,
    Cvtudq2pd = F3 X0F 0x7a,
    Cvtqq2ps = None X0F 0x5b W1,
    Cvtqq2pd = F3 X0F 0xe6 W1,
    Cvtuqq2ps = F2 X0F 0x7a W1,
    Cvtuqq2pd = F3 X0F 0x7a W1,
    Cvttps2udq = None X0F 0x78,
    Cvttpd2udq = None X0F 0x78 W1,
    Cvttps2qq = X66 X0F 0x7a,
    Cvttpd2qq = X66 X0F 0x7a W1,
    Cvttps2uqq = X66 X0F 0x78,
    Cvttpd2uqq = X66 X0F 0x78 W1,
    ScatterdpsStore = X66 X0F38 0xa2,
    ScatterdpdStore = X66 X0F38 0xa2 W1,
}

impl Vector {
    /// What a shift has in place of its first operand, which moves to the second.
    fn digit(self) -> Option<u8> {
        match self {
            Self::Psrld | Self::Psrlq => Some(2),
            Self::Psrad | Self::Psraq => Some(4),
            Self::Pslld | Self::Psllq => Some(6),
            _ => None,
        }
    }
}

/// A vector instruction's operands, by the fields that hold them.
#[derive(Clone, Copy, Debug)]
pub struct Operands {
    reg: Register,
    /// Zero where there is none.
    vvvv: Register,
    rm: Rm,
    immediate: Option<u8>,
    /// The AVX-512 mask register that picks the lanes to write. Number 0 picks all.
    mask: Register,
    /// Whether the other lanes are cleared, and not kept.
    zeroes: bool,
}

impl Operands {
    pub fn unary(result: Register, operand: Rm) -> Self {
        Self::binary(result, 0, operand)
    }

    pub fn binary(result: Register, left: Register, right: Rm) -> Self {
        Self { reg: result, vvvv: left, rm: right, immediate: None, mask: 0, zeroes: false }
    }

    pub fn store(to: Rm, from: Register) -> Self {
        Self::unary(from, to)
    }

    pub fn immediate(self, immediate: impl Into<Option<u8>>) -> Self {
        Self { immediate: immediate.into(), ..self }
    }

    pub fn masked(self, mask: Register) -> Self {
        Self { mask, ..self }
    }

    pub fn zero_masked(self, mask: Register) -> Self {
        Self { mask, zeroes: true, ..self }
    }
}

impl Assembler {
    /// An instruction on registers of `bits` bits.
    pub fn vector(&mut self, op: Vector, bits: u32, operands: Operands) {
        let operands = match op.digit() {
            Some(digit) => Operands { reg: digit, vvvv: operands.reg, ..operands },
            None => operands,
        };
        match self.isa {
            Isa::Avx2 => self.vex(op.opcode(self.isa), bits, operands),
            Isa::Avx512 => self.evex(op.opcode(self.isa), bits, operands),
        }
    }

    /// A gather to `data` or a scatter from it, at `base` plus each lane of the vector `offsets`. It
    /// clears `mask`, which is a vector in AVX2.
    pub fn indexed(
        &mut self,
        op: Vector,
        bits: u32,
        data: Register,
        base: Register,
        offsets: Register,
        mask: Register,
    ) {
        let rm = Rm::Memory { base, index: Some(offsets & 15), offset: 0 };
        // EVEX has the top bit of the offsets' register where that of a middle operand would be.
        let operands = match self.isa {
            Isa::Avx2 => Operands::binary(data, mask, rm),
            Isa::Avx512 => Operands::binary(data, offsets & 16, rm).masked(mask),
        };
        self.vector(op, bits, operands);
    }

    /// Clears the vector registers' upper parts, which would slow down Rust's SSE code.
    pub fn zero_upper(&mut self) {
        self.bytes.extend([0xc5, 0xf8, 0x77]);
    }

    /// The three-byte prefix: `C4`, `RXBmmmmm`, `WvvvvLpp`. Registers' bits are inverted.
    pub(super) fn vex(&mut self, opcode: Opcode, bits: u32, operands: Operands) {
        let Operands { reg, vvvv, rm, immediate, .. } = operands;
        let rxb = (reg >> 3) << 2 | rm.extension();
        let first = !rxb << 5 | opcode.map as u8;
        let second = middle_byte(opcode, vvvv) | u8::from(bits > 128) << 2;
        self.bytes.extend([0xc4, first, second, opcode.byte]);
        self.operands(reg, rm, immediate.as_slice(), Offsets::Shortest);
    }

    /// The four-byte prefix: `62`, `RXBR'0mmm`, `Wvvvv1pp`, `zL'LbV'aaa`.
    fn evex(&mut self, opcode: Opcode, bits: u32, operands: Operands) {
        let Operands { reg, vvvv, rm, immediate, mask, zeroes } = operands;
        let rxbr = (reg >> 3 & 1) << 3 | rm.extension() << 1 | reg >> 4;
        let first = !rxbr << 4 | opcode.map as u8;
        let second = middle_byte(opcode, vvvv) | 1 << 2;
        let length = (bits / 256) as u8;
        let third = u8::from(zeroes) << 7 | length << 5 | (!vvvv >> 4 & 1) << 3 | mask;
        self.bytes.extend([0x62, first, second, third, opcode.byte]);
        self.operands(reg, rm, immediate.as_slice(), Offsets::Long);
    }
}

/// `Wvvvv0pp`, which both prefixes have.
fn middle_byte(opcode: Opcode, vvvv: Register) -> u8 {
    u8::from(opcode.is_qword) << 7 | (!vvvv & 15) << 3 | opcode.prefix as u8
}
