//! Statements, as structured control flow.

use claret_kernel::BinaryOp;
use claret_spmd::ir::{self, Binary, Label, Unrolling, Value, Values};
use claret_spmd::{Arm, Typed};

use super::Lowerer;
use super::seek::Entry;
use crate::ast::{Compound, ExprId, LabelId, Loop, StmtId, StmtKind, Switch};

impl Lowerer<'_> {
    pub(super) fn statement(&mut self, id: StmtId) {
        self.enter(id, Entry::AtStart);
    }

    pub(super) fn enter(&mut self, id: StmtId, entry: Entry) {
        let b = self.b;
        if !b.is_reachable() {
            return;
        }
        let stmt = &self.frame.tree[id];
        let entry = if entry == Entry::MaybeSeeking && self.holds_sought(id) {
            entry
        } else {
            Entry::AtStart
        };
        let jump = |label: Option<Label>| b.jump(label.expect("the parser has checked"), &[]);
        self.nested(stmt.at, |this| match stmt.kind {
            StmtKind::Expression(expr) => _ = this.value(expr),
            StmtKind::Declare(local, ref initializer) => {
                this.declare(local, initializer.as_ref(), stmt.at)
            }
            StmtKind::Compound(ref compound) => this.compound(id, compound, entry),
            StmtKind::If(condition, then, otherwise) => {
                let condition = this.unless_seeking(
                    entry,
                    |this| this.value(condition),
                    |this| this.seeks_in(then),
                );
                b.branch(condition, |arm| {
                    if let Some(stmt) = if arm == Arm::Then { Some(then) } else { otherwise } {
                        this.enter(stmt, entry);
                    }
                    Values::new()
                });
            }
            StmtKind::Loop(ref repeated) => this.repeat(repeated, entry),
            StmtKind::Switch(ref switch) => b.scoped(|end| {
                let outer = this.frame.break_to;
                if switch.is_flat {
                    this.flat_switch(switch, end)
                } else {
                    this.seeking_switch(switch, end, entry)
                }
                this.frame.break_to = outer;
            }),
            StmtKind::Label(label) if entry == Entry::MaybeSeeking => this.arrive(label),
            StmtKind::Label(_) => {}
            StmtKind::Skip(label) => jump(this.frame.skips.get(&label).copied()),
            StmtKind::Seek(label, compound) => {
                this.seek(this.code(label));
                jump(this.frame.restarts.get(&compound).copied());
            }
            StmtKind::Break => jump(this.frame.break_to),
            StmtKind::Continue => jump(this.frame.continue_to),
            StmtKind::Return(value) => this.leave_function(value),
        });
    }

    fn compound(&mut self, id: StmtId, compound: &Compound, entry: Entry) {
        let b = self.b;
        let tree = self.frame.tree;
        let children = &compound.children[..];
        self.steps += children.len();
        if tree[id].labels.is_empty() {
            return children.iter().for_each(|&child| self.statement(child));
        }
        let last_sought = children.iter().rposition(|&child| self.holds_sought(child));
        let seeking = last_sought.map_or(0, |last| last + 1);
        if !compound.is_restarted {
            return self.children(children, if entry == Entry::AtStart { 0 } else { seeking });
        }
        b.repeat(Unrolling::Unwanted, &[], |done, _| {
            b.scoped(|again| {
                self.frame.restarts.insert(id, again);
                self.children(children, seeking);
                b.jump(done, &[]);
            });
            Values::new()
        });
    }

    /// The start of a compound. Control may be seeking at the first so many of these `children`.
    /// What comes before a label that is skipped to is a block.
    fn children(&mut self, children: &[StmtId], seeking: usize) {
        let tree = self.frame.tree;
        let skipped_to = |(position, &child): (usize, &StmtId)| match tree[child].kind {
            StmtKind::Label(label) if tree[label].is_skipped_to => Some((position, label)),
            _ => None,
        };
        let mut start = 0;
        if let Some((position, label)) = children.iter().enumerate().rev().find_map(skipped_to) {
            self.b.scoped(|end| {
                self.frame.skips.insert(label, end);
                self.nested(tree[children[position]].at, |this| {
                    this.children(&children[..position], seeking)
                });
            });
            start = position;
        }
        let (sought, plain) =
            children[start..].split_at(seeking.clamp(start, children.len()) - start);
        self.pass_over(sought);
        for &child in plain {
            self.statement(child);
        }
    }

    fn repeat(&mut self, repeated: &Loop, entry: Entry) {
        let b = self.b;
        b.repeat(repeated.unrolling, &[], |done, _| {
            let test = |this: &mut Self, test: Option<ExprId>, entry| {
                let Some(test) = test else { return };
                let holds = this.unless_seeking(
                    entry,
                    |this| this.value(test),
                    |_| b.int(ir::Type::BOOL, 1),
                );
                b.when(b.not(holds), || b.jump(done, &[]));
            };
            test(self, repeated.test_before, entry);
            b.scoped(|next| {
                let outer_break = self.frame.break_to.replace(done);
                let outer_continue = self.frame.continue_to.replace(next);
                self.enter(repeated.body, entry);
                self.frame.break_to = outer_break;
                self.frame.continue_to = outer_continue;
            });
            if let Some(step) = repeated.step {
                self.value(step);
            }
            test(self, repeated.test_after, Entry::AtStart);
            Values::new()
        });
    }

    /// Whether `value` is one of a case's. The default has none.
    pub(super) fn matches(&self, value: Value, case: LabelId) -> Option<Value> {
        let b = self.b;
        let [least, greatest] = self.frame.tree[case].values?.map(|it| b.number(it, 1));
        let value = Typed { value, ..least };
        if least.value == greatest.value {
            return Some(b.arithmetic(BinaryOp::Eq, value, least).value);
        }
        let at_most = |x, y| b.arithmetic(BinaryOp::Le, x, y).value;
        Some(b.binary(Binary::And, at_most(least, value), at_most(value, greatest)))
    }

    /// Each run of statements is guarded by its cases, or by the run before if that falls through.
    fn flat_switch(&mut self, switch: &Switch, end: Label) {
        let b = self.b;
        let tree = self.frame.tree;
        let StmtKind::Compound(body) = &tree[switch.body].kind else { return };
        self.steps += body.children.len();
        let value = self.value(switch.value);
        self.frame.break_to = Some(end);
        let never = b.zero(ir::Type::BOOL);
        let either = |x, y| b.binary(Binary::Or, x, y);
        let is_label = |&child: &StmtId| matches!(tree[child].kind, StmtKind::Label(_));
        let mut is_running = never;
        for run in body.children.chunk_by(|x, y| !is_label(x) && !is_label(y)) {
            if let StmtKind::Label(case) = tree[run[0]].kind {
                let others = switch.cases.iter().filter_map(|&case| self.matches(value, case));
                let matches =
                    self.matches(value, case).unwrap_or_else(|| b.not(others.fold(never, either)));
                is_running = either(is_running, matches);
                continue;
            }
            b.when(is_running, || {
                for &child in run {
                    self.statement(child);
                }
                if !b.is_reachable() {
                    is_running = never;
                }
            });
        }
    }
}
