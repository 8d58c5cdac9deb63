//! Labels, and what kind of jump each `goto` and `switch` needs.

use claret_kernel::{BinaryOp, Scalar};
use rustc_hash::FxHashMap;

use super::Parser;
use crate::ast::{Compound, ExprId, Label, LabelId, StmtId, StmtKind, Switch};
use crate::diagnostic::{Location, Result, fail};
use crate::token::{Symbol, Token};

/// What is known of the function that is being read.
#[derive(Default)]
pub struct Labels {
    nests: Vec<Nest>,
    /// The innermost that is open.
    nest: Option<usize>,
    /// Each label that has a name, and its nest.
    named: FxHashMap<Symbol, (LabelId, usize)>,
    gotos: Vec<Goto>,
    pub switches: Vec<OpenSwitch>,
    pub loops: usize,
    /// The loops and switches that are open.
    pub breakables: usize,
}

/// A compound, in the tree of those that hold each other.
struct Nest {
    stmt: StmtId,
    parent: Option<usize>,
    depth: usize,
    is_expression: bool,
}

struct Goto {
    stmt: StmtId,
    label: Token,
    nest: usize,
}

pub struct OpenSwitch {
    value: ExprId,
    /// That of its body.
    nest: usize,
    cases: Vec<(LabelId, Location)>,
    is_flat: bool,
}

impl Parser<'_> {
    pub(super) fn label_count(&self) -> u32 {
        self.tree.labels.len() as u32
    }

    /// A compound of the statements that `children` reads.
    pub(super) fn compound(
        &mut self,
        children: impl FnOnce(&mut Self, &mut Vec<StmtId>) -> Result<()>,
    ) -> Result<StmtId> {
        let stmt =
            self.add_stmt(StmtKind::Compound(Compound::default()), self.at(), self.label_count());
        let parent = self.labels.nest.replace(self.labels.nests.len());
        let depth = parent.map_or(0, |parent| self.labels.nests[parent].depth + 1);
        self.labels.nests.push(Nest { stmt, parent, depth, is_expression: false });
        let mut compound = Compound::default();
        children(self, &mut compound.children)?;
        self.labels.nest = parent;
        self.tree[stmt].kind = StmtKind::Compound(compound);
        self.tree[stmt].labels.end = self.label_count();
        Ok(stmt)
    }

    /// The braces of a statement expression, which nothing can jump into.
    pub(super) fn expression_braces(&mut self) -> Result<StmtId> {
        let nest = self.labels.nests.len();
        let switches = std::mem::take(&mut self.labels.switches);
        let compound = self.in_scope(Self::braces)?;
        self.labels.switches = switches;
        self.labels.nests[nest].is_expression = true;
        Ok(compound)
    }

    fn nest(&self) -> usize {
        self.labels.nest.expect("statements are in compounds")
    }

    pub(super) fn sees_label(&self) -> bool {
        self.sees("case")
            || self.sees("default")
            || (self.peek().is_identifier() && self.ahead(1).fixed() == ":")
    }

    pub(super) fn label(&mut self) -> Result<StmtId> {
        let token = self.next();
        let values = if token.fixed() == "case" { Some(self.case_values()?) } else { None };
        self.expect(":")?;
        let label = self.tree.add(Label { values, ..Label::default() });
        let nest = self.nest();
        if token.is_identifier() {
            if self.labels.named.insert(token.symbol, (label, nest)).is_some() {
                return fail(token.at, "this label is already defined");
            }
        } else if let Some(switch) = self.labels.switches.last_mut() {
            switch.cases.push((label, token.at));
            switch.is_flat &= switch.nest == nest;
        } else {
            return fail(token.at, format!("'{}' is not in a switch", token.fixed()));
        }
        Ok(self.add_stmt(StmtKind::Label(label), token.at, label.0))
    }

    fn case_values(&mut self) -> Result<[Scalar; 2]> {
        let least = self.integer_constant()?;
        let greatest = if self.eat("...") { self.integer_constant()? } else { least };
        let tested = self.labels.switches.last().and_then(|it| self.tree[it.value].ty.number());
        Ok([least, greatest].map(|value| tested.map_or(value, |it| value.cast(it.dtype))))
    }

    /// The body of a switch on `value`.
    pub(super) fn switch(&mut self, value: ExprId) -> Result<StmtKind> {
        let names = self.labels.named.len();
        let nest = self.labels.nests.len();
        self.labels.switches.push(OpenSwitch { value, nest, cases: Vec::new(), is_flat: true });
        self.labels.breakables += 1;
        let body = if self.sees("{") { self.substatement()? } else { self.labelled()? };
        self.labels.breakables -= 1;
        let switch = self.labels.switches.pop().expect("it was pushed");
        self.check_cases(&switch.cases)?;
        let is_flat = switch.is_flat && self.labels.named.len() == names;
        let cases: Vec<_> = switch.cases.iter().map(|&(label, _)| label).collect();
        for &case in &cases {
            self.tree[case].is_sought = !is_flat;
        }
        Ok(StmtKind::Switch(Switch { value, body, cases, is_flat }))
    }

    fn check_cases(&self, cases: &[(LabelId, Location)]) -> Result<()> {
        let mut sorted: Vec<_> =
            cases.iter().map(|&(label, at)| (self.tree[label].values, at)).collect();
        let order = |it: Scalar| {
            if it.dtype().is_signed() { it.to_i64().into() } else { i128::from(it.bits()) }
        };
        sorted.sort_by_key(|(values, _)| values.map(|[least, _]| order(least)));
        for pair in sorted.windows(2) {
            match (pair[0].0, pair[1].0) {
                (None, None) => return fail(pair[1].1, "this switch already has a default"),
                (Some([_, end]), Some([start, _])) if start.binary(BinaryOp::Le, end).is_true() => {
                    return fail(pair[1].1, format!("this switch already has a case {start}"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Notes that `stmt` goes to `label`. It becomes the right jump when the function ends.
    pub(super) fn add_goto(&mut self, stmt: StmtId, label: Token) {
        self.labels.gotos.push(Goto { stmt, label, nest: self.nest() });
    }

    pub(super) fn resolve_labels(&mut self, first_label: u32) -> Result<()> {
        let Labels { nests, named, gotos, .. } = std::mem::take(&mut self.labels);
        for goto in gotos {
            let Some(&(label, home)) = named.get(&goto.label.symbol) else {
                let name = self.symbols.text(goto.label.symbol);
                return fail(goto.label.at, format!("there is no label '{name}' in this function"));
            };
            let mut from = goto.nest;
            let mut common = home;
            while from != common {
                if nests[from].depth > nests[common].depth {
                    from = nests[from].parent.expect("it is deeper than another");
                } else if nests[common].is_expression {
                    return fail(goto.label.at, "a goto cannot enter a statement expression");
                } else {
                    common = nests[common].parent.expect("only the body has no parent");
                }
            }
            let holder = nests[common].stmt;
            if common == home && label.0 >= self.tree[goto.stmt].labels.end {
                self.tree[label].is_skipped_to = true;
                self.tree[goto.stmt].kind = StmtKind::Skip(label);
            } else if let StmtKind::Compound(compound) = &mut self.tree[holder].kind {
                compound.is_restarted = true;
                self.tree[label].is_sought = true;
                self.tree[goto.stmt].kind = StmtKind::Seek(label, holder);
            }
        }
        let (earlier, own) = self.tree.labels.split_at_mut(first_label as usize);
        let mut sought = earlier.last().map_or(0, |last| last.sought_so_far);
        for label in own {
            sought += u32::from(label.is_sought);
            label.sought_so_far = sought;
        }
        Ok(())
    }
}
