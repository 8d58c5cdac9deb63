//! Loads, stores, gathers, scatters and atomic updates.

use claret_spmd::ir::Sign::{Signed, Unsigned};
use claret_spmd::ir::{Atomic, Node, Op, Stored, Type, Value};
use regalloc2::{Operand, RegClass, VReg};
use smallvec::smallvec;

use super::integer::late_use;
use super::operands::{Masking, Source, Step};
use super::vector::sized_form;
use super::{Parts, Selector, size_of_scalar};
use crate::x86::code::{MASKS, general_register};
use crate::x86::encode::Vector::{self, *};
use crate::x86::encode::{Extension, Isa, Locked, Mask, Operands, RAX, Rm, Size};
use crate::x86::writer::Select;

impl Selector<'_> {
    pub(super) fn memory(&mut self, node: &Node) -> Parts {
        let operands = &node.operands[..];
        match node.op {
            Op::Load(access) => {
                return self.load(access.stored, node.ty, operands[0], operands.get(1).copied());
            }
            Op::Atomic(update, _) => return smallvec![self.atomic(update, node.ty, operands)],
            Op::Gather => {
                return self.indexed(node.ty, operands[0], operands[1], None, operands[2]);
            }
            Op::Store(access) => {
                self.store(access.stored, operands[0], operands[1], operands.get(2).copied())
            }
            _ => {
                _ = self.indexed(
                    self.type_of(operands[2]),
                    operands[0],
                    operands[1],
                    Some(operands[2]),
                    operands[3],
                )
            }
        }
        Parts::new()
    }

    fn load(&mut self, stored: Stored, ty: Type, address: Value, mask: Option<Value>) -> Parts {
        let from = self.address(address);
        let bits = self.bits(ty);
        let (extension, op) = match stored {
            Stored::Byte(Signed) => (Some(Extension::SignedByte), Pmovsxbd),
            Stored::Byte(Unsigned) => (Some(Extension::UnsignedByte), Pmovzxbd),
            Stored::Short(Signed) => (Some(Extension::SignedWord), Pmovsxwd),
            Stored::Short(Unsigned) => (Some(Extension::UnsignedWord), Pmovzxwd),
            Stored::Whole => (None, sized_form(ty, [Movups, Movupd])),
        };
        match (self.class(ty), extension) {
            (RegClass::Int, Some(extension)) => return smallvec![self.extended(extension, from)],
            (RegClass::Int, None) => return smallvec![self.moved(size_of_scalar(ty), from)],
            (MASKS, _) => return smallvec![self.mask_step(Mask::Mov, None, from, None)],
            _ if !ty.is_vector() => return smallvec![self.move_to_vector(ty, from)],
            _ => {}
        }
        let masks = mask.map(|mask| self.masks_for(ty, mask));
        let parts = 0..self.part_count(ty);
        let part = |part: usize| {
            let from = from.plus(part * bits as usize / 8);
            self.step(match (self.isa, &masks) {
                (_, None) => Step::unary(op, bits, from),
                (Isa::Avx2, Some(masks)) => Step::binary(Maskmovps, bits, masks[part], from),
                (Isa::Avx512, Some(masks)) => {
                    Step { mask: Masking::Zeroing(masks[part]), ..Step::unary(op, bits, from) }
                }
            })
        };
        parts.map(part).collect()
    }

    fn store(&mut self, stored: Stored, address: Value, value: Value, mask: Option<Value>) {
        let ty = self.type_of(value);
        let to = self.address(address);
        let parts = self.parts(value);
        let size = stored.size(ty.element);
        let bits = self.bits(ty);
        if self.class(ty) != RegClass::Float {
            let size = [Size::Byte, Size::Word, Size::Dword, Size::Qword][size.ilog2() as usize];
            let operands = [vec![Operand::reg_use(parts[0])], to.uses()].concat();
            return self.emit(operands, move |a, places| {
                match (to.place(&places[1..]), places[0].register()) {
                    (to, from) if ty.is_vector() => {
                        a.mask(Mask::MovStore, Operands::store(to, from))
                    }
                    (to, from) => a.store(size, to, from),
                }
            });
        }
        let op = match (stored, self.isa) {
            _ if !ty.is_vector() => sized_form(ty, [MovdStore, MovqStore]),
            (Stored::Whole, Isa::Avx2) if mask.is_some() => MaskmovpsStore,
            (Stored::Whole, _) => sized_form(ty, [MovupsStore, MovupdStore]),
            (Stored::Byte(_), Isa::Avx512) => PmovdbStore,
            (Stored::Short(_), Isa::Avx512) => PmovdwStore,
            (_, Isa::Avx2) => {
                let narrowed = self.narrowed(ty, parts[0], size.into());
                let op = [MovdStore, MovqStore, MovupsStore]
                    [(size * u32::from(ty.lanes) / 4).ilog2() as usize];
                return self.store_part(op, 128, to, narrowed, None);
            }
        };
        let masks = mask.map(|mask| self.masks_for(ty, mask));
        for (part, register) in parts.into_iter().enumerate() {
            self.store_part(
                op,
                bits,
                to.plus(part * bits as usize / 8),
                register,
                masks.as_ref().map(|it| it[part]),
            );
        }
    }

    fn store_part(
        &mut self,
        op: Vector,
        bits: u32,
        to: Source,
        register: VReg,
        mask: Option<VReg>,
    ) {
        self.note_bits(bits);
        let mut operands = to.uses();
        operands.extend(mask.into_iter().chain([register]).map(Operand::reg_use));
        self.emit(operands, move |a, places| {
            let from = places[places.len() - 1].register();
            let mask = mask.map_or(0, |_| places[places.len() - 2].register());
            let operands = match a.isa() {
                Isa::Avx2 => Operands::binary(from, mask, to.place(places)),
                Isa::Avx512 => Operands::store(to.place(places), from).masked(mask),
            };
            a.vector(op, bits, operands);
        });
    }

    /// A scatter of `stored` if there is one, and otherwise a gather. Either uses up a copy of its mask.
    fn indexed(
        &mut self,
        ty: Type,
        root: Value,
        offsets: Value,
        stored: Option<Value>,
        mask: Value,
    ) -> Parts {
        let bits = self.bits(ty);
        self.note_bits(bits);
        let root = self.register(root);
        let offsets = self.register(offsets);
        let op = sized_form(
            ty,
            if stored.is_some() {
                [ScatterdpsStore, ScatterdpdStore]
            } else {
                [Gatherdps, Gatherdpd]
            },
        );
        let masks = self.masks_for(ty, mask);
        let part = |(part, mask): (usize, VReg)| {
            let offsets = self.slice(offsets, bits, bits / 2, part);
            let data = match stored {
                Some(value) => Operand::reg_use(self.part(value, part)),
                None => Operand::reg_temp(self.fresh(RegClass::Float)),
            };
            let copy = Operand::reg_temp(self.fresh(mask.class()));
            let operands = vec![
                data,
                copy,
                Operand::reg_use(root),
                Operand::reg_use(offsets),
                Operand::any_use(mask),
            ];
            self.emit(operands, move |a, places| {
                let [data, copy, root, offsets] = [0, 1, 2, 3].map(|it| places[it].register());
                match a.isa() {
                    Isa::Avx2 => a.vector(Movups, bits, Operands::unary(copy, places[4])),
                    Isa::Avx512 => a.mask(Mask::Mov, Operands::unary(copy, places[4])),
                }
                if stored.is_none() {
                    a.vector(Xorps, 128, Operands::binary(data, data, Rm::Register(data)));
                }
                a.indexed(op, bits, data, root, offsets, copy);
            });
            data.vreg()
        };
        masks.into_iter().enumerate().map(part).collect()
    }

    fn atomic(&mut self, update: Atomic, ty: Type, operands: &[Value]) -> VReg {
        let size = size_of_scalar(ty);
        let address = self.register(operands[0]);
        // A copy, as it may be the same value as another operand.
        let operand = Source::Any(self.register(operands[1]));
        let operand = self.moved(size, operand);
        let op = match update {
            Atomic::Combine(_) => Locked::Xadd,
            Atomic::Exchange => Locked::Xchg,
            Atomic::CompareSwap => {
                let old = self.fresh(RegClass::Int);
                let operands = vec![
                    late_use(address),
                    late_use(self.register(operands[2])),
                    Operand::reg_fixed_use(operand, general_register(RAX)),
                    Operand::reg_fixed_def(old, general_register(RAX)),
                ];
                self.emit(operands, move |a, places| {
                    a.locked(Locked::Cmpxchg, size, Rm::sum(&places[..1], 0), places[1].register());
                });
                return old;
            }
        };
        self.modify(operand, &[Operand::reg_use(address)], move |a, to, places| {
            a.locked(op, size, Rm::sum(places, 0), to)
        })
    }
}
