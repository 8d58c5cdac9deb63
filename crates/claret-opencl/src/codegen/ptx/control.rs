//! Branches and loops, as labels and predicated jumps.

use std::ops::Range;

use claret_kernel::DType;
use claret_kernel::ir::{Op, Stmt, ValueId};

use super::spelling::computed_type;
use super::writer::Writer;

impl Writer<'_> {
    pub(super) fn branch(&mut self, condition: ValueId, then: &[Stmt], otherwise: &[Stmt]) {
        let second_arm = self.new_label();
        let end = self.new_label();
        self.jump_unless(&self.scalar(condition), &second_arm);
        self.block(then);
        if !otherwise.is_empty() {
            self.line(format_args!("bra {end}"));
        }
        self.mark(&second_arm);
        self.block(otherwise);
        self.mark(&end);
    }

    pub(super) fn for_loop(
        &mut self,
        counter: ValueId,
        range: Range<ValueId>,
        step: ValueId,
        body: &[Stmt],
    ) {
        self.hoist_positions(body);
        let range = self.operand(range.start, 0)..self.operand(range.end, 0);
        self.counted_loop(counter, range, &self.operand(step, 0), |writer| writer.block(body));
    }

    /// A loop around what `body` writes.
    pub(super) fn counted_loop(
        &mut self,
        counter: ValueId,
        Range { start, end }: Range<String>,
        step: &str,
        body: impl FnOnce(&mut Self),
    ) {
        let again = self.new_label();
        let done = self.new_label();
        let ty = computed_type(self.dtype(counter));
        let counter = self.define(counter);
        let goes_on = self.new_register(DType::Bool);
        let test = format!("setp.lt.{ty} {goes_on}, {counter}, {end}");

        self.line(format_args!("mov.{ty} {counter}, {start}"));
        self.line(&test);
        self.jump_unless(&goes_on, &done);
        self.mark(&again);
        // The loops around matrix instructions are long enough already, and slow to unroll.
        if self.has_mma || self.has_warp_group_mma {
            self.line(r#".pragma "nounroll""#);
        }
        body(self);
        self.line(format_args!("add.{ty} {counter}, {counter}, {step}"));
        self.line(&test);
        self.line(format_args!("@{goes_on} bra {again}"));
        self.mark(&done);
    }

    pub(super) fn while_loop(&mut self, test: &[Stmt], condition: ValueId, body: &[Stmt]) {
        let again = self.new_label();
        let done = self.new_label();
        self.mark(&again);
        self.block(test);
        self.jump_unless(&self.scalar(condition), &done);
        self.block(body);
        self.line(format_args!("bra {again}"));
        self.mark(&done);
    }

    fn jump_unless(&mut self, condition: &str, label: &str) {
        self.line(format_args!("@!{condition} bra {label}"));
    }

    /// Loop-invariant code motion for positions, which the assembler would compute in every turn.
    pub(super) fn hoist_positions(&mut self, body: &[Stmt]) {
        // What is the same for every tile is not worth the registers.
        if body.iter().any(|stmt| matches!(stmt, Stmt::Pipeline(_))) {
            return;
        }
        for stmt in body {
            match stmt {
                Stmt::Let(_, op @ (Op::Const(_) | Op::Index(..)))
                    if op.operands().iter().all(|it| self.values.contains_key(it)) =>
                {
                    self.stmt(stmt)
                }
                Stmt::If { then, otherwise, .. } => {
                    self.hoist_positions(then);
                    self.hoist_positions(otherwise);
                }
                _ => {}
            }
        }
    }
}
