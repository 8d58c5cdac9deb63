//! Constructs and jumps. As each construct closes, it takes its simplest form:
//! - A block that nothing jumps out of early is only its statements.
//! - If one arm of a branch leaves, the other follows the branch.
//! - A branch between a few pure operations is a selection (if-conversion).

use smallvec::smallvec;

use super::{Builder, Fate, Scope, State};
use crate::ir::{
    Binary, Comparison, Construct, Jump, Kind, Label, Loop, Node, Odds, Op, Region, Sign, Stmt,
    Type, Unrolling, Value, Values,
};

/// The most operations, selections included, that are run in place of a branch.
const MAX_SPECULATED: usize = 12;

/// One side of a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Arm {
    Then,
    Else,
}

impl State {
    fn label(&mut self) -> Label {
        self.incoming.push(Vec::new());
        self.function.labels += 1;
        Label(self.function.labels - 1)
    }

    fn open(&mut self, least_depth: usize) {
        let least_depth = self.scope().least_depth.max(least_depth);
        self.scopes.push(Scope { id: self.fates.len(), least_depth, ..Scope::default() });
        self.fates.push(Fate::Open);
    }

    fn close(&mut self) -> Scope {
        let scope = self.scopes.pop().expect("a scope was opened");
        self.fates[scope.id] = Fate::Closed;
        scope
    }

    /// Appends the statements of a closed scope, and not its exit.
    fn merge(&mut self, mut scope: Scope) {
        self.fates[scope.id] = Fate::Merged(self.scope().id);
        self.scope().stmts.append(&mut scope.stmts);
    }

    fn parameters_like(&mut self, values: &[Value]) -> Values {
        let home = self.here();
        let parameter = |&value: &Value| {
            let ty = self.function[value].ty;
            self.define(Node { op: Op::Parameter, ty, operands: Values::new() }, home)
        };
        values.iter().map(parameter).collect()
    }

    /// Appends a construct, and gives what stands for its results.
    fn join(&mut self, label: Label, kind: Kind) -> Values {
        let incoming = std::mem::take(&mut self.incoming[label.index()]);
        let results = incoming.first().map_or(Values::new(), |first| self.parameters_like(first));
        let stand_in = |(position, &result): (usize, &Value)| {
            let first = incoming[0][position];
            let is_agreed = incoming.iter().all(|arguments| arguments[position] == first);
            if is_agreed && self.is_in_scope(first) { first } else { result }
        };
        let stand_ins = results.iter().enumerate().map(stand_in).collect();
        self.scope().stmts.push(Stmt::Construct(Construct { label, results, kind }.into()));
        self.scope().is_ended = incoming.is_empty();
        stand_ins
    }

    fn is_cheap(&self, arms: [&Scope; 2], results: usize) -> bool {
        let is_cheap = |stmt: &Stmt| self.function.is_speculable(stmt);
        arms[0].stmts.len() + arms[1].stmts.len() + results <= MAX_SPECULATED
            && arms.iter().all(|arm| arm.stmts.iter().all(is_cheap))
    }
}

impl Scope {
    fn arguments_for(&self, label: Label) -> Option<Values> {
        self.exit.as_ref().filter(|exit| exit.label == label).map(|exit| exit.arguments.clone())
    }

    fn into_region(self) -> Region {
        Region { stmts: self.stmts, exit: self.exit }
    }
}

impl Builder {
    /// Whether what is added now could run.
    pub fn is_reachable(&self) -> bool {
        !self.0.borrow_mut().scope().is_ended
    }

    /// How many constructs are open.
    pub fn nesting(&self) -> usize {
        self.0.borrow().scopes.len()
    }

    /// Goes to the end of an open block or loop, whose results are then these `arguments`.
    pub fn jump(&self, label: Label, arguments: &[Value]) {
        let state = &mut *self.0.borrow_mut();
        if !state.scope().is_ended {
            state.incoming[label.index()].push(arguments.into());
            state.scope().exit = Some(Jump { label, arguments: arguments.into() });
            state.scope().is_ended = true;
        }
    }

    /// A region of what `body` adds, which ends by passing what that gives to `label`.
    fn region(&self, label: Label, least_depth: usize, body: impl FnOnce() -> Values) -> Scope {
        self.0.borrow_mut().open(least_depth);
        let arguments = body();
        self.jump(label, &arguments);
        self.0.borrow_mut().close()
    }

    /// Runs `body`, which is given the label of its own end. There are no results if that end cannot
    /// be reached, as with the other constructs.
    pub fn block(&self, body: impl FnOnce(Label) -> Values) -> Values {
        if !self.is_reachable() {
            return Values::new();
        }
        let label = self.0.borrow_mut().label();
        let mut scope = self.region(label, 0, || body(label));
        let state = &mut *self.0.borrow_mut();
        match (state.incoming[label.index()].len(), scope.arguments_for(label)) {
            (0, _) => {
                let exit = scope.exit.take();
                state.merge(scope);
                state.scope().exit = exit;
                state.scope().is_ended = true;
                Values::new()
            }
            (1, Some(results)) => {
                state.merge(scope);
                results
            }
            _ => state.join(label, Kind::Block(scope.into_region())),
        }
    }

    /// Runs one of two arms, each of which `arm` adds, and gives its results.
    pub fn branch(&self, condition: Value, arm: impl FnMut(Arm) -> Values) -> Values {
        self.branch_with(Odds::Even, condition, arm)
    }

    pub(crate) fn branch_with(
        &self,
        odds: Odds,
        condition: Value,
        mut arm: impl FnMut(Arm) -> Values,
    ) -> Values {
        if !self.is_reachable() {
            return Values::new();
        }
        if let Some(truth) = self.as_constant(condition) {
            return arm(if truth == 0 { Arm::Else } else { Arm::Then });
        }
        let label = self.0.borrow_mut().label();
        // What only a rare arm needs stays in it.
        let else_depth = if odds == Odds::Even { 0 } else { self.0.borrow().loops.len() };
        let then = self.region(label, 0, || arm(Arm::Then));
        let Some(then_results) = then.arguments_for(label) else {
            self.leave_by(Arm::Then, condition, label, then);
            return arm(Arm::Else);
        };
        let otherwise = self.region(label, else_depth, || arm(Arm::Else));
        let Some(else_results) = otherwise.arguments_for(label) else {
            self.leave_by(Arm::Else, condition, label, otherwise);
            self.0.borrow_mut().merge(then);
            return then_results;
        };

        let pairs = then_results.into_iter().zip(else_results);
        let differing = pairs.clone().filter(|(a, b)| a != b).count();
        let mut state = self.0.borrow_mut();
        if !state.is_cheap([&then, &otherwise], differing) {
            let arms = [then.into_region(), otherwise.into_region()];
            return state.join(label, Kind::If { condition, arms, odds });
        }
        state.merge(then);
        state.merge(otherwise);
        drop(state);
        pairs.map(|(a, b)| self.select(condition, a, b)).collect()
    }

    /// Appends a branch with one arm that never comes back, and one that is empty.
    fn leave_by(&self, side: Arm, condition: Value, label: Label, leaving: Scope) {
        let exit = Some(Jump { label, arguments: Values::new() });
        let mut arms = [leaving.into_region(), Region { stmts: Vec::new(), exit }];
        if side == Arm::Else {
            arms.reverse();
        }
        let state = &mut *self.0.borrow_mut();
        state.incoming[label.index()] = vec![Values::new()];
        state.join(label, Kind::If { condition, arms, odds: Odds::Even });
    }

    /// Runs `then` where `condition` holds.
    pub fn when(&self, condition: Value, then: impl FnOnce()) {
        let mut then = Some(then);
        self.branch(condition, |arm| {
            if let Some(then) = then.take_if(|_| arm == Arm::Then) {
                then();
            }
            Values::new()
        });
    }

    /// Runs `body` until it jumps out. It is given the label of the loop's end and the parameters,
    /// and gives the next ones.
    pub fn repeat(
        &self,
        unrolling: Unrolling,
        initial: &[Value],
        body: impl FnOnce(Label, &[Value]) -> Values,
    ) -> Values {
        if !self.is_reachable() {
            return Values::new();
        }
        let label = self.0.borrow_mut().label();
        let again = self.0.borrow_mut().label();
        let mut parameters = Values::new();
        let scope = self.region(again, 0, || {
            let mut state = self.0.borrow_mut();
            let position = state.scopes.len() - 1;
            state.loops.push(position);
            state.epoch += 1;
            parameters = state.parameters_like(initial);
            drop(state);
            body(label, &parameters)
        });
        let state = &mut *self.0.borrow_mut();
        state.loops.pop();
        let body = scope.into_region();
        let repeated = Loop { again, parameters, initial: initial.into(), body, unrolling };
        state.join(label, Kind::Loop(repeated))
    }

    /// Runs `body` for `start`, and then for each `step` further that is below `end`. All are `I64`s.
    pub(crate) fn count(&self, start: Value, end: Value, step: Value, body: impl FnOnce(Value)) {
        self.repeat(Unrolling::Unwanted, &[start], |done, parameters| {
            body(parameters[0]);
            let next = self.binary(Binary::Add, parameters[0], step);
            let is_done = self.compare(Comparison::Le(Sign::Unsigned), end, next);
            self.when(is_done, || self.jump(done, &[]));
            smallvec![next]
        });
    }

    /// Runs `body`, which may jump to the label that it is given.
    pub fn scoped(&self, body: impl FnOnce(Label)) {
        self.block(|end| {
            body(end);
            Values::new()
        });
    }

    /// Adds an operation that has no result.
    pub fn perform(&self, op: Op, operands: &[Value]) {
        self.add_node(op, Type::VOID, operands);
    }
}
