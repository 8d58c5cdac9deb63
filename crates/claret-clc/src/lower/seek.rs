//! Jumps that structured control flow lacks, by *seeking*.
//!
//! A variable names the label that is sought. While it is set, control passes over the statements
//! that do not hold that label, and enters the one that does, whatever its condition says.

use claret_spmd::Arm;
use claret_spmd::ir::{self, Binary, Comparison, Label, Sign, Value, Values, Variable};

use super::Lowerer;
use crate::ast::{LabelId, StmtId, StmtKind, Switch};

/// How control comes to a statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    AtStart,
    /// If a label is sought, the statement holds it.
    MaybeSeeking,
}

impl Lowerer<'_> {
    pub(super) fn holds_sought(&self, stmt: StmtId) -> bool {
        let tree = self.frame.tree;
        let before =
            |label: u32| label.checked_sub(1).map_or(0, |it| tree[LabelId(it)].sought_so_far);
        before(tree[stmt].labels.end) > before(tree[stmt].labels.start)
    }

    fn variable(&self) -> Variable {
        self.frame.sought.expect("the function holds a label that is sought")
    }

    /// What the variable holds while `label` is sought.
    pub(super) fn code(&self, label: LabelId) -> Value {
        self.b.int(ir::Type::I32, i64::from(label.0) + 1)
    }

    pub(super) fn seek(&self, code: Value) {
        self.b.write(self.variable(), code);
    }

    pub(super) fn stop_seeking(&self) {
        self.seek(self.b.zero(ir::Type::I32));
    }

    fn is_running(&self) -> Value {
        self.b.compare_with(Comparison::Eq, self.b.read(self.variable()), 0)
    }

    pub(super) fn seeks_in(&self, stmt: StmtId) -> Value {
        let b = self.b;
        let labels = &self.frame.tree[stmt].labels;
        let position =
            b.binary(Binary::Sub, b.read(self.variable()), self.code(LabelId(labels.start)));
        b.compare_with(Comparison::Lt(Sign::Unsigned), position, labels.len() as i64)
    }

    pub(super) fn arrive(&self, label: LabelId) {
        let b = self.b;
        let sought = b.read(self.variable());
        let is_found = b.compare(Comparison::Eq, sought, self.code(label));
        self.seek(b.select(is_found, b.zero(ir::Type::I32), sought));
    }

    /// The condition that `running` gives, or else that which `seeking` does.
    pub(super) fn unless_seeking(
        &mut self,
        entry: Entry,
        running: impl Fn(&mut Self) -> Value,
        seeking: impl Fn(&mut Self) -> Value,
    ) -> Value {
        let b = self.b;
        if entry == Entry::AtStart {
            return running(self);
        }
        let results = b.branch(self.is_running(), |arm| {
            Values::from_slice(&[if arm == Arm::Then { running(self) } else { seeking(self) }])
        });
        results.first().copied().unwrap_or_else(|| b.zero(ir::Type::BOOL))
    }

    /// Statements at which control may be seeking.
    pub(super) fn pass_over(&mut self, mut stmts: &[StmtId]) {
        let b = self.b;
        while let Some(&first) = stmts.first() {
            let plain = stmts.iter().take_while(|&&stmt| !self.holds_sought(stmt)).count();
            if plain > 0 {
                b.when(self.is_running(), || {
                    stmts[..plain].iter().for_each(|&it| self.statement(it))
                });
            } else if matches!(self.frame.tree[first].kind, StmtKind::Label(_)) {
                self.enter(first, Entry::MaybeSeeking);
            } else {
                let is_entered = b.binary(Binary::Or, self.is_running(), self.seeks_in(first));
                b.when(is_entered, || self.enter(first, Entry::MaybeSeeking));
            }
            stmts = &stmts[plain.max(1)..];
        }
    }

    pub(super) fn seeking_switch(&mut self, switch: &Switch, end: Label, entry: Entry) {
        let b = self.b;
        let tree = self.frame.tree;
        let dispatch = |this: &mut Self| {
            let value = this.value(switch.value);
            let default = switch.cases.iter().find(|&&case| tree[case].values.is_none());
            let mut code = default.map_or(b.zero(ir::Type::I32), |&case| this.code(case));
            for &case in &switch.cases {
                code = this
                    .matches(value, case)
                    .map_or(code, |it| b.select(it, this.code(case), code));
            }
            if !switch.cases.is_empty() {
                this.seek(code);
            }
            b.compare_with(Comparison::Eq, code, 0)
        };
        let has_no_case = self.unless_seeking(entry, dispatch, |_| b.zero(ir::Type::BOOL));
        b.when(has_no_case, || b.jump(end, &[]));
        self.frame.break_to = Some(end);
        self.enter(switch.body, Entry::MaybeSeeking);
    }
}
