//! Comparisons, masks and selections.

use claret_spmd::ir::Sign::{Signed, Unsigned};
use claret_spmd::ir::{Binary, Comparison, Element, Node, Op, Type, Value};
use regalloc2::{Operand, RegClass, VReg};
use smallvec::smallvec;

use super::operands::{Masking, Source, Step};
use super::vector::{float_form, sized_form};
use super::{Parts, Selector, size_of_scalar};
use crate::x86::code::{Encoder, MASKS};
use crate::x86::encode::Vector::*;
use crate::x86::encode::{Alu, Condition, Extension, Isa, Mask, Operands, Rm, Size, Unary};
use crate::x86::writer::Select;

/// Instructions that set the flags, and what is then true of those if a condition holds.
pub(super) struct Test {
    pub operands: Vec<Operand>,
    pub encode: Encoder,
    pub condition: Condition,
}

/// The immediate that names a comparison, of floats and of AVX-512's integers alike.
fn predicate(op: Comparison) -> u8 {
    match op {
        Comparison::Eq => 0,
        Comparison::Lt(_) => 1,
        Comparison::Le(_) => 2,
        Comparison::Ne => 4,
    }
}

impl Selector<'_> {
    pub(super) fn condition(&mut self, node: &Node) -> Parts {
        match (node.op, &node.operands[..]) {
            (Op::Select, &[condition, a, b]) => self.selection(condition, a, b),
            (Op::MaskBits, &[mask]) => {
                let bits = self.bits(self.type_of(mask));
                let mask = self.register(mask);
                smallvec![self.mask_bits(mask, bits)]
            }
            (Op::Compare(op), &[a, b]) if node.ty.is_vector() => {
                smallvec![self.compare_vectors(op, a, b)]
            }
            _ => {
                let Test { operands, encode, condition } =
                    self.test_of(node).expect("it is a test");
                smallvec![self.make(RegClass::Int, &operands, move |a, to, places| {
                    encode(a, places);
                    a.set_if(condition, to);
                    a.extend(Extension::UnsignedByte, Size::Dword, to, Rm::Register(to));
                })]
            }
        }
    }

    pub(super) fn mask_bits(&mut self, mask: VReg, bits: u32) -> VReg {
        match self.isa {
            Isa::Avx512 => self.mask_step(Mask::MovToGeneral, None, Source::Register(mask), None),
            Isa::Avx2 => self.step(Step {
                class: RegClass::Int,
                ..Step::unary(Movmskps, bits, Source::Register(mask))
            }),
        }
    }

    pub(super) fn test(&mut self, condition: Value) -> Test {
        let test = self.nearby(condition).and_then(|node| self.test_of(node));
        test.unwrap_or_else(|| {
            let register = self.register(condition);
            compare_with(register, Size::Dword, 0, Condition::Ne)
        })
    }

    fn test_of(&mut self, node: &Node) -> Option<Test> {
        Some(match (node.op, &node.operands[..]) {
            (Op::Binary(Binary::Xor), &[opposite, one]) if self.immediate(one) == Some(1) => {
                let test = self.test(opposite);
                Test { condition: test.condition.opposite(), ..test }
            }
            (Op::Any, &[mask]) => {
                let isa = self.isa;
                let bits = self.bits(self.type_of(mask));
                let encode: Encoder = Box::new(move |a, places| {
                    let operands = Operands::unary(places[0].register(), places[0]);
                    if isa == Isa::Avx512 {
                        a.mask(Mask::Ortest, operands)
                    } else {
                        a.vector(Testps, bits, operands)
                    }
                });
                Test {
                    operands: vec![Operand::reg_use(self.register(mask))],
                    encode,
                    condition: Condition::Ne,
                }
            }
            (Op::Compare(op), &[a, b]) if self.type_of(a).element.is_float() => {
                self.test_floats(op, a, b)
            }
            (Op::Compare(op), &[a, b]) => self.test_integers(op, a, b),
            _ => return None,
        })
    }

    fn test_integers(&mut self, op: Comparison, a: Value, b: Value) -> Test {
        let size = size_of_scalar(self.type_of(a));
        // As it is, and with its operands the other way round.
        let [condition, mirrored] = match op {
            Comparison::Eq => [Condition::E; 2],
            Comparison::Ne => [Condition::Ne; 2],
            Comparison::Lt(Signed) => [Condition::L, Condition::G],
            Comparison::Le(Signed) => [Condition::Le, Condition::Ge],
            Comparison::Lt(Unsigned) => [Condition::B, Condition::A],
            Comparison::Le(Unsigned) => [Condition::Be, Condition::Ae],
        };
        match (self.immediate(a), self.immediate(b)) {
            (_, Some(right)) => compare_with(self.register(a), size, right, condition),
            (Some(left), _) => compare_with(self.register(b), size, left, mirrored),
            _ => Test {
                operands: vec![
                    Operand::reg_use(self.register(a)),
                    Operand::any_use(self.register(b)),
                ],
                encode: Box::new(move |a, places| {
                    a.alu(Alu::Cmp, size, places[0].register(), places[1])
                }),
                condition,
            },
        }
    }

    /// With its operands reversed, "above" is false for NaN. Equality would need the parity flag too.
    fn test_floats(&mut self, op: Comparison, a: Value, b: Value) -> Test {
        let condition = match op {
            Comparison::Lt(_) => Condition::A,
            Comparison::Le(_) => Condition::Ae,
            Comparison::Eq | Comparison::Ne => {
                let mask = self.compare_part(op, a, b, 0);
                let bits = self.mask_bits(mask, 128);
                let first = self.modify(bits, &[], |a, to, _| {
                    a.alu_immediate(Alu::And, Size::Dword, Rm::Register(to), 1)
                });
                return compare_with(first, Size::Dword, 0, Condition::Ne);
            }
        };
        let instruction = sized_form(self.type_of(a), [Ucomiss, Ucomisd]);
        Test {
            operands: vec![Operand::reg_use(self.register(b)), Operand::any_use(self.register(a))],
            encode: Box::new(move |a, places| {
                a.vector(instruction, 128, Operands::unary(places[0].register(), places[1]))
            }),
            condition,
        }
    }

    /// In AVX2 the lanes of the mask are as wide as those that were compared.
    fn compare_part(&mut self, op: Comparison, a: Value, b: Value, part: usize) -> VReg {
        let ty = self.type_of(a);
        let immediate = Some(predicate(op));
        let instruction = match (self.isa, op) {
            _ if ty.element.is_float() => float_form(ty, [Cmpps, Cmppd, Cmpss, Cmpsd]),
            (Isa::Avx512, Comparison::Lt(Unsigned) | Comparison::Le(Unsigned)) => {
                sized_form(ty, [Pcmpud, Pcmpuq])
            }
            (Isa::Avx512, _) => sized_form(ty, [Pcmpd, Pcmpq]),
            (Isa::Avx2, _) => return self.compare_integers_in_avx2(op, [a, b], part),
        };
        let class = if self.isa == Isa::Avx512 { MASKS } else { RegClass::Float };
        let left = self.part(a, part);
        let right = self.source(b, part);
        self.step(Step {
            class,
            immediate,
            ..Step::binary(instruction, self.bits(ty), left, right)
        })
    }

    /// AVX2 has only "equal" and a signed "greater".
    fn compare_integers_in_avx2(
        &mut self,
        op: Comparison,
        operands: [Value; 2],
        part: usize,
    ) -> VReg {
        let ty = self.type_of(operands[0]);
        let bits = self.bits(ty);
        let flipped = |this: &mut Self, register, flips: u64| {
            let flips = this.pooled(ty.element.size(), [flips]);
            this.step(Step::binary(Xorps, bits, register, flips))
        };
        let [a, b] = operands.map(|operand| {
            let register = self.part(operand, part);
            let is_unsigned = matches!(op, Comparison::Lt(Unsigned) | Comparison::Le(Unsigned));
            if is_unsigned { flipped(self, register, ty.element.sign_bit()) } else { register }
        });
        let (forms, left, right) = match op {
            Comparison::Eq | Comparison::Ne => ([Pcmpeqd, Pcmpeqq], a, b),
            Comparison::Lt(_) => ([Pcmpgtd, Pcmpgtq], b, a),
            Comparison::Le(_) => ([Pcmpgtd, Pcmpgtq], a, b),
        };
        let mask = self.step(Step::binary(sized_form(ty, forms), bits, left, Source::Any(right)));
        if matches!(op, Comparison::Ne | Comparison::Le(_)) {
            flipped(self, mask, u64::MAX)
        } else {
            mask
        }
    }

    fn compare_vectors(&mut self, op: Comparison, a: Value, b: Value) -> VReg {
        let ty = self.type_of(a);
        let parts: Parts =
            (0..self.part_count(ty)).map(|part| self.compare_part(op, a, b, part)).collect();
        match (self.isa, &parts[..]) {
            (Isa::Avx2, _) if ty.element.size() == 8 => self.truncated(ty, &parts),
            (_, &[low, high]) => {
                self.mask_step(Mask::Unpckb, Some(high), Source::Register(low), None)
            }
            _ => parts[0],
        }
    }

    pub(super) fn mask_logic(&mut self, op: Binary, a: Value, b: Value) -> VReg {
        let inverted = |it| self.function.as_negation(it).filter(|_| op == Binary::And);
        let (mask_op, vector_op, a, b) = match (inverted(a), inverted(b), op) {
            (Some(a), ..) => (Mask::Andn, Andnps, a, b),
            (_, Some(b), _) => (Mask::Andn, Andnps, b, a),
            (.., Binary::And) => (Mask::And, Andps, a, b),
            (.., Binary::Or) => (Mask::Or, Orps, a, b),
            (.., Binary::Xor) => (Mask::Xor, Xorps, a, b),
            _ => unreachable!("{op:?} is not defined on masks"),
        };
        let left = self.register(a);
        if self.isa == Isa::Avx512 {
            let right = Source::Register(self.register(b));
            return self.mask_step(mask_op, Some(left), right, None);
        }
        let right = self.source(b, 0);
        self.step(Step::binary(vector_op, self.bits(self.type_of(a)), left, right))
    }

    /// A mask of so many `lanes` that are all a scalar `condition`.
    pub(super) fn spread(&mut self, condition: Value, lanes: u8) -> VReg {
        let condition = self.register(condition);
        let isa = self.isa;
        let bits = self.modify(condition, &[], move |a, to, _| {
            a.unary(Unary::Neg, Size::Dword, Rm::Register(to));
            if isa == Isa::Avx512 {
                a.alu_immediate(Alu::And, Size::Dword, Rm::Register(to), (1 << lanes) - 1);
            }
        });
        match isa {
            Isa::Avx512 => self.mask_step(Mask::MovFromGeneral, None, Source::Register(bits), None),
            Isa::Avx2 => self.broadcast_general(Element::I32.vector(lanes), bits),
        }
    }

    /// For each part of a `ty`, its own lanes of `mask`.
    pub(super) fn masks_for(&mut self, ty: Type, mask: Value) -> Parts {
        let whole = self.register(mask);
        match self.isa {
            Isa::Avx2 if ty.element.size() == 8 => self.widened(Pmovsxdq, ty, whole),
            Isa::Avx512 if self.part_count(ty) == 2 => {
                smallvec![
                    whole,
                    self.mask_step(Mask::Shiftr, None, Source::Register(whole), Some(8))
                ]
            }
            _ => smallvec![whole],
        }
    }

    fn selection(&mut self, condition: Value, then: Value, otherwise: Value) -> Parts {
        let ty = self.type_of(then);
        if self.class(ty) == RegClass::Int {
            let Test { mut operands, encode, condition } = self.test(condition);
            operands.push(Operand::reg_use(self.register(then)));
            let otherwise = self.register(otherwise);
            return smallvec![self.modify(otherwise, &operands, move |a, to, places| {
                encode(a, places);
                a.move_if(condition, to, places[places.len() - 1]);
            })];
        }
        let masks = match self.nearby(condition).map(|it| (it.op, &it.operands[..])) {
            _ if self.type_of(condition).is_vector() => self.masks_for(ty, condition),
            Some((Op::Compare(op), &[a, b]))
                if self.type_of(a) == ty && self.use_counts[condition.index()] == 1 =>
            {
                smallvec![self.compare_part(op, a, b, 0)]
            }
            _ => smallvec![self.spread(condition, (self.bits(ty) / 32) as u8); self.part_count(ty)],
        };
        let blend = |(part, mask)| {
            let left = self.part(otherwise, part);
            // A blend reads a whole register, which a scalar in memory is not.
            let right = if ty.is_vector() {
                self.source(then, part)
            } else {
                Source::Any(self.register(then))
            };
            let (op, mask) = match self.isa {
                Isa::Avx512 => (sized_form(ty, [Blendmps, Blendmpd]), Masking::Merging(mask)),
                Isa::Avx2 => (Blendvps, Masking::InImmediate(mask)),
            };
            self.step(Step { mask, ..Step::binary(op, self.bits(ty), left, right) })
        };
        masks.into_iter().enumerate().map(blend).collect()
    }
}

fn compare_with(left: VReg, size: Size, right: i32, condition: Condition) -> Test {
    Test {
        operands: vec![Operand::any_use(left)],
        encode: Box::new(move |a, places| a.alu_immediate(Alu::Cmp, size, places[0], right)),
        condition,
    }
}
