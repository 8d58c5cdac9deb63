//! One kernel's code, statement by statement.

use std::slice;

use claret_kernel::ir::{Address, Op, Stmt, ValueId, VariableId, walk};
use claret_kernel::{Scalar, Type};

use super::spelling::register_type;
use super::writer::{Register, Role, Writer};
use crate::{Contents, Member};

/// A block that runs work-item `%item` of group `%group`, with its local memory at `%local`.
pub(super) struct Body {
    pub text: String,
    pub local_bytes: u32,
}

impl Body {
    /// The code of a `block` of a legal kernel that has a launch to itself.
    pub fn of_block(member: &Member<'_>, role: Role, block: &[Stmt]) -> Self {
        Self::written(member, role, |writer| writer.block(block))
    }

    /// The code of a legal member of a persistent kernel. It runs `wait` before the first statement
    /// that reaches memory which another member may write, or that writes any.
    pub fn of_member(member: &Member<'_>, wait: &str) -> Self {
        let body = &member.kernel.body;
        let varies = |at: &Address| member.contents_of(at.buffer) == Some(Contents::Varying);
        let reaches_shared = |stmt: &Stmt| {
            let mut found = false;
            walk(slice::from_ref(stmt), &mut |stmt| {
                found |= stmt.addresses().iter().any(varies);
            });
            found
        };
        let first = body.iter().position(reaches_shared).unwrap_or(body.len());
        let (before, after) = body.split_at(first);
        let is_straight = |stmt: &&Stmt| !matches!(stmt, Stmt::Barrier | Stmt::For { .. });
        let straight = after.iter().take_while(is_straight).count();
        Self::written(member, Role::Member, |writer| {
            writer.block(before);
            writer.hoist_positions(&after[..straight]);
            writer.insert(wait);
            writer.block(after);
        })
    }

    fn written(member: &Member<'_>, role: Role, write: impl FnOnce(&mut Writer<'_>)) -> Self {
        let mut writer = Writer::new(member.kernel, role);
        let local_bytes = writer.locate_buffers();
        writer.declare_variables();
        write(&mut writer);
        Self { text: writer.finish(), local_bytes }
    }
}

impl Writer<'_> {
    /// Variables start at zero. One that was never set would be alive from the start of a
    /// persistent kernel.
    fn declare_variables(&mut self) {
        for ty in &self.kernel.variables {
            let lanes = (0..ty.lanes).map(|_| self.constant(Scalar::zero(ty.dtype))).collect();
            self.variables.push(lanes);
        }
    }

    pub(super) fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            self.stmt(stmt);
        }
    }

    pub(super) fn stmt(&mut self, stmt: &Stmt) {
        match *stmt {
            // It was hoisted out of its loop.
            Stmt::Let(value, _) if self.values.contains_key(&value) => {}
            Stmt::Let(value, ref op) => {
                let lanes = self.op(self.kernel.type_of(value), op);
                self.values.insert(value, lanes);
            }
            Stmt::Assign(variable, value) => self.assign(variable, value),
            Stmt::Store { to, value } => self.store(to, value),
            Stmt::If { condition, ref then, ref otherwise } => {
                self.branch(condition, then, otherwise)
            }
            Stmt::For { counter, start, end, step, ref body } => {
                if let (Role::Producer, Some(pipeline)) = (self.role, self.kernel.pipeline()) {
                    self.start_producer(pipeline);
                }
                self.for_loop(counter, start..end, step, body)
            }
            Stmt::While { ref test, condition, ref body } => self.while_loop(test, condition, body),
            Stmt::Barrier => self.barrier(),
            Stmt::AsyncCopy { to, from, mask } => self.async_copy(to, from, mask),
            Stmt::AsyncCommit => self.line("cp.async.commit_group"),
            Stmt::AsyncWait(pending) => self.line(format_args!("cp.async.wait_group {pending}")),
            Stmt::LoadMatrix { results, row, orientation } => {
                self.load_matrix(results, row, orientation)
            }
            Stmt::Mma(ref mma) => self.mma(mma),
            Stmt::WarpGroupMma(ref mma) => self.warp_group_mma(mma),
            Stmt::WarpGroupMmaWait(pending) => {
                self.line(format_args!("wgmma.wait_group.sync.aligned {pending}"))
            }
            Stmt::Pipeline(ref pipeline) => self.pipeline(pipeline),
            // Its pipeline starts it.
            Stmt::TensorCopy(_) => {}
            Stmt::ImageWrite { .. } | Stmt::Panel(_) | Stmt::Text(_) => {
                unreachable!("`{stmt}` is not printable")
            }
        }
    }

    fn assign(&mut self, variable: VariableId, value: ValueId) {
        let ty = register_type(self.dtype(value));
        let registers = self.variables[variable.index()].clone();
        for (to, from) in registers.iter().zip(self.lanes(value)) {
            self.line(format_args!("mov.{ty} {to}, {from}"));
        }
    }

    /// The registers that hold the result of `op`, which is a `ty`.
    fn op(&mut self, ty: Type, op: &Op) -> Vec<Register> {
        let Type { dtype, lanes } = ty;
        let in_every_lane = |register: Register| vec![register; lanes as usize];
        match *op {
            Op::Const(scalar) => in_every_lane(self.constant(scalar)),
            Op::Param(position) => self.scalar_argument(ty, position as usize),
            Op::LocalId(dimension) => vec![self.local_id(dimension.into())],
            Op::GroupId(dimension) => vec![self.group_id(dimension.into())],
            Op::GroupCount(dimension) => vec![self.group_count(dimension.into())],
            Op::Splat(scalar) => in_every_lane(self.scalar(scalar)),
            Op::Pack(ref scalars) => scalars.iter().map(|&it| self.scalar(it)).collect(),
            Op::Extract(vector, lane) => vec![self.lane(vector, lane)],
            Op::Read(variable) => {
                let registers = self.variables[variable.index()].clone();
                registers.iter().map(|register| self.copy(dtype, register)).collect()
            }
            Op::Load { from, mask } => self.load(ty, from, mask),
            Op::Atomic { op, at, operand } => vec![self.atomic(op, at, operand)],
            Op::CompareSwap { at, expected, new } => vec![self.compare_swap(at, expected, new)],
            Op::Shuffle { value, lane, width } => vec![self.shuffle(value, lane, width)],
            Op::Index(op, left, right) => vec![self.index(op, left, right)],
            _ => (0..lanes).map(|lane| self.arithmetic(dtype, op, lane)).collect(),
        }
    }
}
