//! Loads and stores. Cranelift's extending loads and truncating stores work on vectors here too.

use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};
use regalloc2::{Operand, RegClass, VReg};

use super::vector::for_type;
use super::{Selector, computed_size, exact_size, register_bits};
use crate::x86::encode::{Extension, Operands, Rm, Size, Vector};
use crate::x86::writer::Select;

impl Selector<'_> {
    /// The one or two registers whose sum is an address.
    fn address(&mut self, address: Value) -> Option<Vec<Operand>> {
        let terms = match self.nearby(address) {
            Some(InstructionData::Binary { opcode: Opcode::Iadd, args }) => args.to_vec(),
            _ => vec![address],
        };
        terms.into_iter().map(|term| self.get(term).map(Operand::reg_use)).collect()
    }

    pub(super) fn load(
        &mut self,
        opcode: Opcode,
        ty: Type,
        address: Value,
        offset: i32,
    ) -> Option<VReg> {
        let terms = self.address(address)?;
        if ty.is_int() {
            self.load_integer(opcode, ty, &terms, offset)
        } else {
            self.load_vector(opcode, ty, &terms, offset)
        }
    }

    fn load_integer(
        &mut self,
        opcode: Opcode,
        ty: Type,
        terms: &[Operand],
        offset: i32,
    ) -> Option<VReg> {
        let extension = match (opcode, ty) {
            (Opcode::Load, I8) | (Opcode::Uload8, _) => Some(Extension::UnsignedByte),
            (Opcode::Load, _) => None,
            (Opcode::Sload8, _) => Some(Extension::SignedByte),
            (Opcode::Uload16, _) => Some(Extension::UnsignedWord),
            (Opcode::Sload16, _) => Some(Extension::SignedWord),
            _ => return None,
        };
        let size = computed_size(ty);
        Some(self.make(RegClass::Int, terms, move |a, to, terms| match extension {
            Some(extension) => a.extend(extension, size, to, Rm::sum(terms, offset)),
            None => a.load(size, to, Rm::sum(terms, offset)),
        }))
    }

    fn load_vector(
        &mut self,
        opcode: Opcode,
        ty: Type,
        terms: &[Operand],
        offset: i32,
    ) -> Option<VReg> {
        let op = match opcode {
            Opcode::Load => for_type(ty, Vector::Movups, Vector::Movss),
            Opcode::Sload8 => Vector::Pmovsxbd,
            Opcode::Sload16 => Vector::Pmovsxwd,
            Opcode::Uload8 => Vector::Pmovzxbd,
            Opcode::Uload16 => Vector::Pmovzxwd,
            _ => return None,
        };
        Some(self.make(RegClass::Float, terms, move |a, to, terms| {
            a.vector(op, register_bits(ty), Operands::unary(to, Rm::sum(terms, offset)));
        }))
    }

    pub(super) fn store(
        &mut self,
        opcode: Opcode,
        value: Value,
        address: Value,
        offset: i32,
    ) -> Option<()> {
        let ty = self.type_of(value);
        let terms = self.address(address)?;
        let lane_size = match opcode {
            Opcode::Store => exact_size(ty),
            Opcode::Istore16 => Size::Word,
            Opcode::Istore8 => Size::Byte,
            _ => return None,
        };
        let operands = |from| [vec![Operand::reg_use(from)], terms].concat();
        if ty.is_int() {
            let from = self.get(value)?;
            self.emit(operands(from), move |a, places| {
                a.store(lane_size, Rm::sum(&places[1..], offset), places[0].register());
            });
            return Some(());
        }

        let from = match lane_size {
            Size::Word => self.pack_halves(ty, value)?,
            Size::Byte => {
                let lanes = self.get(value)?;
                self.truncate_lanes(ty, lanes, 1)?
            }
            _ => self.get(value)?,
        };
        let bits = 8 * lane_size as u32 * ty.lane_count();
        let op = match bits {
            32 => Vector::MovssStore,
            64 => Vector::MovlpsStore,
            _ => Vector::MovupsStore,
        };
        self.emit(operands(from), move |a, places| {
            let to = Rm::sum(&places[1..], offset);
            a.vector(op, bits.max(128), Operands::store(to, places[0].register()));
        });
        Some(())
    }
}
