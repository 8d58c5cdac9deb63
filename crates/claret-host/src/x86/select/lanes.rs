//! Moves between lanes, and between vectors and the general registers.

use cranelift_codegen::ir::types::F32;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};
use regalloc2::RegClass::Int;
use regalloc2::{Operand, VReg};

use super::compare::MASK;
use super::{Selector, register_bits};
use crate::x86::encode::Vector::{Blendps, Broadcastss, Movd, MovdStore, Permps, Pshufb};
use crate::x86::encode::{Isa, Mask, Operands, Rm};
use crate::x86::writer::Select;

impl Selector<'_> {
    /// A vector register whose first lane is the scalar `x`.
    pub(super) fn in_first_lane(&mut self, x: VReg) -> VReg {
        if x.class() == Int { self.unary(Movd, F32, x, None) } else { x }
    }

    /// A general register that holds the first lane of `x`.
    pub(super) fn first_lane(&mut self, x: VReg) -> VReg {
        self.make(Int, &[Operand::reg_use(x)], |a, to, places| {
            a.vector(MovdStore, 128, Operands::store(Rm::Register(to), places[0].register()));
        })
    }

    pub(super) fn broadcast(&mut self, ty: Type, scalar: VReg) -> VReg {
        let vector = self.in_first_lane(scalar);
        self.unary(Broadcastss, ty, vector, None)
    }

    /// A vector that starts with these lanes of `source`.
    pub(super) fn permute(&mut self, source: Value, lanes: &[u8]) -> Option<VReg> {
        let vector = self.get(source)?;
        self.pick_lanes(self.type_of(source), vector, lanes)
    }

    /// A vector that starts with the low `bytes` of each lane of `x`.
    pub(super) fn truncate_lanes(&mut self, ty: Type, x: VReg, bytes: u8) -> Option<VReg> {
        // Bytes can move only within each four lanes. So they gather at the start of those, and
        // then move as whole lanes.
        let order: Vec<u8> = (0..4 * bytes).map(|at| at / bytes * 4 + at % bytes).collect();
        let order = self.literal(ty, &order);
        let gathered = self.binary(Pshufb, ty, x, order);
        let lanes: Vec<u8> = (0..ty.lane_count() as u8).filter(|lane| lane % 4 < bytes).collect();
        self.pick_lanes(ty, gathered, &lanes)
    }

    fn pick_lanes(&mut self, ty: Type, x: VReg, lanes: &[u8]) -> Option<VReg> {
        if lanes.iter().copied().eq(0..lanes.len() as u8) {
            return Some(x);
        }
        // The instruction has no form for four lanes.
        let ty = F32.by(ty.lane_count().max(lanes.len() as u32).max(8))?;
        let indices: Vec<u8> = lanes.iter().flat_map(|&it| u32::from(it).to_le_bytes()).collect();
        let indices = self.literal(ty, &indices);
        Some(self.binary(Permps, ty, indices, x))
    }

    /// The scalar in each lane of `vector`, if it was made by a splat and insertions.
    fn scalars_of(&self, mut vector: Value) -> Option<Vec<Value>> {
        let mut inserted = vec![None; self.type_of(vector).lane_count() as usize];
        loop {
            match self.definition(vector)? {
                InstructionData::TernaryImm8 { opcode: Opcode::Insertlane, args, imm } => {
                    inserted[usize::from(imm)].get_or_insert(args[1]);
                    vector = args[0];
                }
                InstructionData::Unary { opcode: Opcode::Splat, arg } => {
                    return Some(
                        inserted.into_iter().map(|scalar| scalar.unwrap_or(arg)).collect(),
                    );
                }
                _ => return None,
            }
        }
    }

    /// If `vector` was put together from the lanes of one other: that vector, and those lanes.
    pub(super) fn as_permutation(&self, vector: Value) -> Option<(Value, Vec<u8>)> {
        let mut source = None;
        let mut lanes = Vec::new();
        for scalar in self.scalars_of(vector)? {
            match self.definition(scalar)? {
                InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm }
                    if *source.get_or_insert(arg) == arg =>
                {
                    lanes.push(imm)
                }
                _ => return None,
            }
        }
        Some((source?, lanes))
    }

    pub(super) fn insert(
        &mut self,
        ty: Type,
        vector: Value,
        scalar: Value,
        lane: u8,
    ) -> Option<VReg> {
        let vector = self.get(vector)?;
        let scalar = self.get(scalar)?;
        if self.writer.code.isa == Isa::Avx2 {
            let everywhere = self.broadcast(ty, scalar);
            return Some(self.binary_with(Blendps, ty, vector, everywhere, Some(1 << lane)));
        }
        let scalar = self.in_first_lane(scalar);
        let mask = self.pool(&(1_u16 << lane).to_le_bytes());
        Some(self.modify(vector, &[Operand::any_use(scalar)], move |a, to, places| {
            a.mask(Mask::Mov, Operands::unary(MASK, mask));
            a.vector(Broadcastss, register_bits(ty), Operands::unary(to, places[0]).masked(MASK));
        }))
    }
}
