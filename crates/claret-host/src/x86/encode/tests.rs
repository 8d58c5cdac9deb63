//! Decodes every form of every instruction with iced-x86, for all registers and kinds of address.
//! Nothing is run, so the processor does not matter.

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind, Register as Name};
use itertools::{Itertools, iproduct};

use super::*;

/// The bytes of constants before the code.
const POOL: usize = 192;

/// An operand, as the disassembler sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Register(Name),
    Memory {
        base: Name,
        index: Name,
        offset: i64,
        bytes: usize,
    },
    /// Memory at a position in the code.
    Pool {
        at: u64,
        bytes: usize,
    },
    Immediate(i64),
    /// A jump's target.
    Position(u64),
    /// The mask register that the instruction is under.
    Mask(Name),
}

fn seen_operands(instruction: &Instruction) -> Vec<Seen> {
    let bytes = instruction.memory_size().size();
    let operand = |number| match instruction.op_kind(number) {
        OpKind::Register => Seen::Register(instruction.op_register(number)),
        OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
            Seen::Pool { at: instruction.ip_rel_memory_address(), bytes }
        }
        OpKind::Memory => {
            assert_eq!(instruction.memory_index_scale(), 1);
            let offset = instruction.memory_displacement64() as i64;
            let base = instruction.memory_base();
            Seen::Memory { base, index: instruction.memory_index(), offset, bytes }
        }
        OpKind::NearBranch64 => Seen::Position(instruction.near_branch64()),
        _ => Seen::Immediate(instruction.immediate(number) as i64),
    };
    assert!(!instruction.zeroing_masking() && !instruction.is_broadcast());
    let mask = instruction.has_op_mask().then(|| Seen::Mask(instruction.op_mask()));
    (0..instruction.op_count()).map(operand).chain(mask).collect()
}

/// Checks that `write` gives one whole instruction, with this mnemonic and these operands.
#[track_caller]
fn check_in(isa: Isa, mnemonic: &str, operands: &[Seen], write: impl FnOnce(&mut Assembler)) {
    let mut assembler = Assembler::new(vec![0; POOL], isa);
    write(&mut assembler);
    let code = &assembler.finish()[POOL..];
    let instruction = Decoder::with_ip(64, code, POOL as u64, DecoderOptions::NONE).decode();
    let seen = format!("{:?}", instruction.mnemonic());
    assert!(seen.eq_ignore_ascii_case(mnemonic), "{code:02x?} is {seen}, not {mnemonic}");
    assert_eq!(instruction.len(), code.len(), "{mnemonic}: {code:02x?}");
    assert_eq!(seen_operands(&instruction), operands, "{mnemonic}: {code:02x?}");
}

#[track_caller]
fn check(mnemonic: &str, operands: &[Seen], write: impl FnOnce(&mut Assembler)) {
    check_in(Isa::Avx2, mnemonic, operands, write);
}

/// Every base with every index, at offsets either side of each length, and a constant.
fn addresses() -> Vec<Rm> {
    let indices = (0..16).filter(|&index| index != RSP).map(Some).chain([None]).collect_vec();
    let offsets = [0, 127, 128, -128, -129, i32::MIN];
    let memory = |(base, index, offset)| Rm::Memory { base, index, offset };
    iproduct!(0..16, indices, offsets).map(memory).chain([Rm::Pool(64)]).collect()
}

/// Each of so many `registers`, and each address.
fn places(registers: Register) -> Vec<Rm> {
    (0..registers).map(Rm::Register).chain(addresses()).collect()
}

/// `place` as `register` names it, or as so many `bytes` of memory.
fn seen_place(place: Rm, register: impl Fn(Register) -> Seen, bytes: usize) -> Seen {
    let name = |number: Register| Name::RAX + u32::from(number);
    match place {
        Rm::Register(number) => register(number),
        Rm::Memory { base, index, offset } => {
            let index = index.map_or(Name::None, name);
            Seen::Memory { base: name(base), index, offset: offset.into(), bytes }
        }
        Rm::Pool(at) => Seen::Pool { at: at as u64, bytes },
    }
}

fn general(size: Size, number: Register) -> Seen {
    let number = u32::from(number);
    Seen::Register(match size {
        Size::Byte if number < 4 => Name::AL + number,
        Size::Byte => Name::SPL + (number - 4),
        Size::Word => Name::AX + number,
        Size::Dword => Name::EAX + number,
        Size::Qword => Name::RAX + number,
    })
}

fn general_place(size: Size, place: Rm) -> Seen {
    seen_place(place, |number| general(size, number), size as usize)
}

/// The disassembler extends an immediate's sign only for an operand of 64 bits.
fn immediate(size: Size, value: i32) -> Seen {
    let unused_bits = 64 - 8 * size as u32;
    Seen::Immediate((i64::from(value) as u64 & u64::MAX >> unused_bits) as i64)
}

const SIZES: [Size; 4] = [Size::Byte, Size::Word, Size::Dword, Size::Qword];
const WHOLE_SIZES: [Size; 2] = [Size::Dword, Size::Qword];
const IMMEDIATES: [i32; 3] = [1, -64, 0x1234_5678];
const ALU: [Alu; 6] = [Alu::Add, Alu::Or, Alu::And, Alu::Sub, Alu::Xor, Alu::Cmp];
const CONDITIONS: [Condition; 10] = {
    use Condition::*;
    [B, Ae, E, Ne, Be, A, L, Ge, Le, G]
};

#[test]
fn moves() {
    for (register, place) in iproduct!(0..16, places(16)) {
        for size in SIZES {
            let [reg, rm] = [general(size, register), general_place(size, place)];
            check("mov", &[reg, rm], |a| a.load(size, register, place));
            check("mov", &[rm, reg], |a| a.store(size, place, register));
        }
        let extensions = [
            (Extension::UnsignedByte, "movzx", Size::Byte, &WHOLE_SIZES[..]),
            (Extension::SignedByte, "movsx", Size::Byte, &WHOLE_SIZES),
            (Extension::UnsignedWord, "movzx", Size::Word, &WHOLE_SIZES),
            (Extension::SignedWord, "movsx", Size::Word, &WHOLE_SIZES),
            (Extension::SignedDword, "movsxd", Size::Dword, &[Size::Qword]),
        ];
        for (extension, mnemonic, from, sizes) in extensions {
            for &size in sizes {
                let operands = [general(size, register), general_place(from, place)];
                check(mnemonic, &operands, |a| a.extend(extension, size, register, place));
            }
        }
    }
    for (size, register, address) in iproduct!(WHOLE_SIZES, 0..16, addresses()) {
        let operands = [general(size, register), seen_place(address, |_| unreachable!(), 0)];
        check("lea", &operands, |a| a.load_address(size, register, address));
    }
    let values = [(Size::Dword, 0xffff_ffff), (Size::Qword, 1 << 32), (Size::Qword, -1_i64)];
    for (register, (size, value)) in iproduct!(0..16, values) {
        let operands = [general(size, register), Seen::Immediate(value)];
        check("mov", &operands, |a| a.load_immediate(register, value as u64));
    }
}

#[test]
fn sums_and_bits() {
    for (op, size, place) in iproduct!(ALU, SIZES, places(16)) {
        let mnemonic = &format!("{op:?}");
        let rm = general_place(size, place);
        for register in 0..16 {
            check(mnemonic, &[general(size, register), rm], |a| a.alu(op, size, register, place));
        }
        for value in IMMEDIATES {
            let operands = [rm, immediate(size, value)];
            check(mnemonic, &operands, |a| a.alu_immediate(op, size, place, value));
        }
    }
}

#[test]
fn products_and_quotients() {
    use Unary::*;
    for (size, place) in iproduct!(WHOLE_SIZES, places(16)) {
        let rm = general_place(size, place);
        for op in [Not, Neg, Mul, Imul, Div, Idiv] {
            check(&format!("{op:?}"), &[rm], |a| a.unary(op, size, place));
        }
        for (register, value) in (0..16).zip(IMMEDIATES.into_iter().cycle()) {
            let reg = general(size, register);
            check("imul", &[reg, rm], |a| a.multiply(size, register, place));
            let operands = [reg, rm, immediate(size, value)];
            check("imul", &operands, |a| a.multiply_immediate(size, register, place, value));
        }
    }
    check("cdq", &[], |a| a.extend_dividend(Size::Dword));
    check("cqo", &[], |a| a.extend_dividend(Size::Qword));
}

#[test]
fn shifts() {
    for (op, size) in iproduct!([Shift::Shl, Shift::Shr, Shift::Sar], WHOLE_SIZES) {
        for register in 0..16 {
            let operands = [general(size, register), Seen::Immediate(31)];
            check(&format!("{op:?}"), &operands, |a| a.shift_immediate(op, size, register, 31));
        }
        for (to, count, from) in combinations(16, 16, 16) {
            let operands = [general(size, to), general_place(size, from), general(size, count)];
            check(&format!("{op:?}x"), &operands, |a| a.shift(op, size, to, from, count));
        }
    }
}

#[test]
fn conditions_and_control_flow() {
    for condition in CONDITIONS {
        assert_eq!(condition.opposite() as u8, condition as u8 ^ 1);
        for register in 0..16 {
            let operands = [general(Size::Byte, register)];
            check(&format!("set{condition:?}"), &operands, |a| a.set_if(condition, register));
        }
        for (to, _, from) in combinations(16, 1, 16) {
            let operands = [general(Size::Qword, to), general_place(Size::Qword, from)];
            check(&format!("cmov{condition:?}"), &operands, |a| a.move_if(condition, to, from));
        }
    }
    let jumps = CONDITIONS.map(|condition| (Some(condition), format!("j{condition:?}")));
    for (condition, mnemonic) in jumps.into_iter().chain([(None, "jmp".into())]) {
        for target in [0, POOL, 1 << 20] {
            check(&mnemonic, &[Seen::Position(target as u64)], |a| {
                let jump = a.jump(condition);
                a.aim(jump, target);
            });
        }
    }
    for register in 0..16 {
        check("push", &[general(Size::Qword, register)], |a| a.push(register));
        check("pop", &[general(Size::Qword, register)], |a| a.pop(register));
    }
    for callee in places(16) {
        check("call", &[general_place(Size::Qword, callee)], |a| a.call(callee));
    }
    check("ret", &[], Assembler::ret);
    check("vzeroupper", &[], Assembler::zero_upper);
}

/// Every three registers from classes of these sizes, and every address with the first two in turn.
fn combinations(
    first: Register,
    second: Register,
    last: Register,
) -> Vec<(Register, Register, Rm)> {
    let registers = iproduct!(0..first, 0..second, (0..last).map(Rm::Register));
    let pairs = iproduct!(0..second, 0..first).cycle();
    let memory = pairs.zip(addresses()).map(|((second, first), place)| (first, second, place));
    // A step that shares no factor with the counts still meets every register in every field.
    registers.step_by(7).chain(memory).collect()
}

/// A class of registers.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// Vectors of the instruction's width.
    Full,
    /// Vectors of half that width, and of at least 128 bits.
    Half,
    /// Vectors of 128 bits, whatever that width.
    Xmm,
    General(Size),
    Mask,
    /// No register at all.
    Absent,
}

impl Class {
    fn count(self, isa: Isa) -> Register {
        match self {
            Self::Full | Self::Half | Self::Xmm => isa.vector_registers(),
            Self::General(_) => 16,
            Self::Mask => 8,
            Self::Absent => 0,
        }
    }

    fn seen(self, bits: u32, number: Register) -> Seen {
        let first = match (self, bits) {
            (Self::General(size), _) => return general(size, number),
            (Self::Mask, _) => Name::K0,
            (Self::Full, 512) => Name::ZMM0,
            (Self::Full, 256) | (Self::Half, 512) => Name::YMM0,
            _ => Name::XMM0,
        };
        Seen::Register(first + u32::from(number))
    }
}

/// An instruction's operands, as Intel's manual lists them.
#[derive(Clone, Copy)]
struct Form {
    result: Class,
    left: Class,
    right: Class,
    /// The bytes that the last operand has in memory, if it can be there.
    memory: Option<usize>,
    immediate: Option<Seen>,
}

/// The immediate of every instruction that has one. As a register, it is number 9.
const IMMEDIATE: u8 = 0x90;

/// The form of `op` on registers of `bits` bits, if it has one.
fn form(op: Vector, isa: Isa, bits: u32) -> Option<Form> {
    use Class::{Absent, Full, General, Half, Mask, Xmm};
    use Vector::*;
    let bytes = bits as usize / 8;
    let is_avx2 = isa == Isa::Avx2;
    let number = Some(Seen::Immediate(IMMEDIATE.into()));
    let compared = if is_avx2 { Full } else { Mask };
    let binary =
        Form { result: Full, left: Full, right: Full, memory: Some(bytes), immediate: None };
    let unary = Form { left: Absent, ..binary };
    let scalar = Form { memory: Some(4), ..binary };
    let only_128_bits = |form| (bits == 128).then_some(form);
    let over_128_bits = |form| (bits > 128).then_some(form);
    let in_avx2 = |form| is_avx2.then_some(form);
    let in_avx512 = |form| (!is_avx2).then_some(form);
    let double = Form { memory: Some(8), ..binary };
    let from_half = Form { right: Half, memory: Some(bytes / 2), ..unary };
    let to_half = Form { result: Half, ..unary };
    let shift = Form { memory: None, immediate: number, ..unary };
    let comparison = Form { result: compared, immediate: number, ..binary };
    let quarter = Form { right: Xmm, memory: Some(16), immediate: number, ..binary };
    let long = General(Size::Qword);
    match op {
        Movupd | MovupdStore | Sqrtpd => Some(unary),
        Addpd | Subpd | Mulpd | Divpd | Minpd | Maxpd | Fmadd213pd | Fmadd231pd | Andnps
        | Paddq | Psubq | Pmuludq | Pmuldq | Psllvd | Psllvq | Psrlvd | Psrlvq | Psravd
        | Unpcklps | Unpcklpd => Some(binary),
        Addsd | Subsd | Mulsd | Divsd | Minsd | Maxsd | Sqrtsd | Fmadd213sd | Fmadd231sd
        | Cvtsd2ss => only_128_bits(double),
        Cvtss2sd => only_128_bits(scalar),
        Movq | MovqStore => only_128_bits(Form { right: long, memory: Some(8), ..unary }),
        Broadcastsd => over_128_bits(Form { right: Xmm, memory: Some(8), ..unary }),
        Pshufd | Roundpd => Some(Form { immediate: number, ..unary }),
        Roundsd => only_128_bits(Form { immediate: number, ..double }),
        Insertf128 => over_128_bits(quarter),
        Extractf128Store => over_128_bits(Form { left: Absent, ..quarter }),
        Insertf64x4 => (bits == 512).then_some(Form { left: Full, immediate: number, ..from_half }),
        Extractf64x4Store => (bits == 512).then_some(Form { immediate: number, ..from_half }),
        Cmppd => Some(comparison),
        Cmpsd => only_128_bits(Form { memory: Some(8), ..comparison }),
        Ucomiss => only_128_bits(Form { left: Absent, ..scalar }),
        Ucomisd => only_128_bits(Form { left: Absent, ..double }),
        Psrlq | Psllq => Some(shift),
        Psraq => in_avx512(shift),
        Pmovsxdq | Pmovzxdq | Cvtps2pd | Cvtdq2pd | Cvtph2ps => Some(from_half),
        Cvtpd2ps | Cvttpd2dq => Some(to_half),
        Cvtps2phStore => Some(Form { immediate: number, ..from_half }),
        Cvtsi2sd => only_128_bits(Form { right: long, ..double }),
        Cvttss2si => only_128_bits(Form { result: long, left: Absent, ..scalar }),
        Cvttsd2si => only_128_bits(Form { result: long, left: Absent, ..double }),
        Pcmpeqq | Pcmpgtd | Pcmpgtq => in_avx2(binary),
        Testps => in_avx2(unary),
        Movmskps => in_avx2(Form { result: General(Size::Dword), memory: None, ..unary }),
        Maskmovps | MaskmovpsStore => in_avx2(Form { right: Absent, ..binary }),
        Pbroadcastd => in_avx512(Form { right: General(Size::Dword), memory: None, ..unary }),
        Pbroadcastq => in_avx512(Form { right: long, memory: None, ..unary }),
        Permt2ps | Blendmpd | Pmullq | Pminsq | Pminuq | Pmaxsq | Pmaxuq | Psravq | Prolvd
        | Prolvq => in_avx512(binary),
        Pcmpd | Pcmpq | Pcmpud | Pcmpuq => in_avx512(comparison),
        Plzcntd | Plzcntq | Cvtudq2ps | Cvtqq2pd | Cvtuqq2pd | Cvttps2udq | Cvttpd2qq
        | Cvttpd2uqq => in_avx512(unary),
        PmovdbStore => in_avx512(Form { right: Xmm, memory: Some(bytes / 4), ..unary }),
        PmovdwStore | PmovqdStore | Cvtudq2pd | Cvttps2qq | Cvttps2uqq => in_avx512(from_half),
        Cvtqq2ps | Cvtuqq2ps | Cvttpd2udq => in_avx512(to_half),
        Gatherdps | Gatherdpd | ScatterdpsStore | ScatterdpdStore => None,
        Movups | MovupsStore | Sqrtps | Cvtdq2ps | Cvttps2dq | Pabsd => Some(unary),
        Addps | Subps | Mulps | Divps | Minps | Maxps | Fmadd213ps | Fmadd231ps | Andps | Orps
        | Xorps | Paddd | Psubd | Pmulld | Pminsd | Pminud | Pmaxsd | Pmaxud | Pshufb => {
            Some(binary)
        }
        Addss | Subss | Mulss | Divss | Minss | Maxss | Sqrtss | Fmadd213ss | Fmadd231ss => {
            only_128_bits(scalar)
        }
        Movss | MovssStore => only_128_bits(Form { right: Absent, memory: Some(4), ..unary }),
        MovlpsStore => only_128_bits(Form { right: Absent, memory: Some(8), ..unary }),
        Movd | MovdStore => {
            only_128_bits(Form { right: General(Size::Dword), memory: Some(4), ..unary })
        }
        Cvtsi2ss => only_128_bits(Form { right: General(Size::Qword), memory: Some(8), ..binary }),
        Pmovsxbd | Pmovzxbd => Some(Form { right: Absent, memory: Some(bytes / 4), ..unary }),
        Pmovsxwd | Pmovzxwd => Some(Form { right: Absent, memory: Some(bytes / 2), ..unary }),
        Broadcastss => Some(Form { right: Xmm, memory: Some(4), ..unary }),
        Permps => (bits > 128).then_some(binary),
        Roundps => Some(Form { immediate: number, ..unary }),
        Roundss => only_128_bits(Form { immediate: number, ..scalar }),
        Psrld | Psrad | Pslld => Some(Form { memory: None, immediate: number, ..unary }),
        Cmpps => Some(Form { result: compared, immediate: number, ..binary }),
        Cmpss => only_128_bits(Form { result: compared, immediate: number, ..scalar }),
        Pcmpeqd => Some(Form { result: compared, ..binary }),
        Blendps => is_avx2.then_some(Form { immediate: number, ..binary }),
        Blendvps => {
            is_avx2.then_some(Form { immediate: Some(Full.seen(bits, IMMEDIATE >> 4)), ..binary })
        }
        Blendmps => (!is_avx2).then_some(binary),
        Pmovm2d => (!is_avx2).then_some(Form { right: Mask, memory: None, ..unary }),
    }
}

fn check_vector(op: Vector, isa: Isa, bits: u32, form: Form) {
    let name = format!("v{op:?}");
    let is_store = name.ends_with("Store");
    let mut mnemonic = name.replace("Store", "");
    if isa == Isa::Avx512 {
        mnemonic = mnemonic.replace("Round", "Rndscale").replace("f128", "f32x4");
    }
    let can_be_masked = isa == Isa::Avx512 && matches!(op, Vector::Blendmps | Vector::Broadcastss);
    let masks = (0..if can_be_masked { 8 } else { 1 }).cycle();

    let all =
        combinations(form.result.count(isa), form.left.count(isa).max(1), form.right.count(isa));
    let is_possible = |right: Rm| form.memory.is_some() || matches!(right, Rm::Register(_));
    for ((result, left, right), mask) in all.into_iter().filter(|it| is_possible(it.2)).zip(masks) {
        let mut seen = vec![form.result.seen(bits, result)];
        if form.left != Class::Absent {
            seen.push(form.left.seen(bits, left));
        }
        seen.push(seen_place(right, |it| form.right.seen(bits, it), form.memory.unwrap_or(0)));
        if is_store {
            seen.reverse();
        }
        seen.extend(form.immediate);
        if mask > 0 {
            seen.push(Seen::Mask(Name::K0 + u32::from(mask)));
        }
        let operands = match form.left {
            Class::Absent => Operands::unary(result, right),
            _ => Operands::binary(result, left, right),
        };
        let operands = operands.immediate(form.immediate.map(|_| IMMEDIATE)).masked(mask);
        check_in(isa, &mnemonic, &seen, |a| a.vector(op, bits, operands));
    }
}

#[test]
fn vector_instructions() {
    for &op in Vector::ALL.iter().filter(|op| !INDEXED.contains(op)) {
        let widths = iproduct!([Isa::Avx2, Isa::Avx512], [128, 256, 512]);
        let widths = widths.filter(|&(isa, bits)| bits <= isa.vector_bits());
        let forms = widths.filter_map(|(isa, bits)| Some((isa, bits, form(op, isa, bits)?)));
        let forms = forms.collect_vec();
        assert!(!forms.is_empty(), "{op:?}");
        for (isa, bits, form) in forms {
            check_vector(op, isa, bits, form);
        }
    }
}

const INDEXED: [Vector; 4] =
    [Vector::Gatherdps, Vector::Gatherdpd, Vector::ScatterdpsStore, Vector::ScatterdpdStore];

#[test]
fn gathers_and_scatters() {
    for (op, isa) in iproduct!(INDEXED, [Isa::Avx2, Isa::Avx512]) {
        let name = format!("v{op:?}");
        let is_store = name.ends_with("Store");
        let is_double = name.contains("pd");
        let bits = isa.vector_bits();
        let registers = 0..isa.vector_registers();
        for (data, base, offsets) in iproduct!(registers.clone(), 0..16, registers) {
            let mask = if isa == Isa::Avx2 { (data + 1) % 16 } else { data % 7 + 1 };
            if data == offsets || isa == Isa::Avx2 && (is_store || mask == offsets) {
                continue;
            }
            let Seen::Register(index) =
                (if is_double { Class::Half } else { Class::Full }).seen(bits, offsets)
            else {
                unreachable!("it is a register")
            };
            let bytes = if is_double { 8 } else { 4 };
            let memory =
                Seen::Memory { base: Name::RAX + u32::from(base), index, offset: 0, bytes };
            let mut seen = vec![Class::Full.seen(bits, data), memory];
            if is_store {
                seen.reverse();
            }
            seen.push(if isa == Isa::Avx2 {
                Class::Full.seen(bits, mask)
            } else {
                Seen::Mask(Name::K0 + u32::from(mask))
            });
            check_in(isa, &name.replace("Store", ""), &seen, |a| {
                a.indexed(op, bits, data, base, offsets, mask)
            });
        }
    }
}

#[test]
fn mask_instructions() {
    let check = |mnemonic, seen: &[Seen], op, operands| {
        check_in(Isa::Avx512, mnemonic, seen, |a| a.mask(op, operands))
    };
    let mask = |number| Class::Mask.seen(0, number);
    for (register, place) in iproduct!(0..8, addresses()) {
        let memory = seen_place(place, mask, 2);
        check("kmovw", &[mask(register), memory], Mask::Mov, Operands::unary(register, place));
        check("kmovw", &[memory, mask(register)], Mask::MovStore, Operands::store(place, register));
    }
    for (register, number) in iproduct!(0..8, 0..16) {
        let other = general(Size::Dword, number);
        check(
            "kmovw",
            &[mask(register), other],
            Mask::MovFromGeneral,
            Operands::unary(register, Rm::Register(number)),
        );
        check(
            "kmovw",
            &[other, mask(register)],
            Mask::MovToGeneral,
            Operands::unary(number, Rm::Register(register)),
        );
    }
    let logic = [
        ("kandw", Mask::And),
        ("kandnw", Mask::Andn),
        ("korw", Mask::Or),
        ("kxorw", Mask::Xor),
        ("kunpckbw", Mask::Unpckb),
    ];
    for (first, second, last) in iproduct!(0..8, 0..8, 0..8) {
        for (mnemonic, op) in logic {
            check(
                mnemonic,
                &[first, second, last].map(mask),
                op,
                Operands::binary(first, second, Rm::Register(last)),
            );
        }
        let pair = Operands::unary(first, Rm::Register(last));
        check("kortestw", &[first, last].map(mask), Mask::Ortest, pair);
        check(
            "kshiftrw",
            &[mask(first), mask(last), Seen::Immediate(8)],
            Mask::Shiftr,
            pair.immediate(8),
        );
    }
}

#[test]
fn counts_and_atomic_updates() {
    for (size, register, place) in iproduct!(WHOLE_SIZES, 0..16, addresses()) {
        let seen = [general(size, register), general_place(size, place)];
        for op in [Count::Popcnt, Count::Tzcnt, Count::Lzcnt] {
            check(&format!("{op:?}"), &seen, |a| a.count(op, size, register, place));
        }
        for op in [Locked::Xadd, Locked::Xchg, Locked::Cmpxchg] {
            check(&format!("{op:?}"), &[seen[1], seen[0]], |a| a.locked(op, size, place, register));
        }
    }
}
