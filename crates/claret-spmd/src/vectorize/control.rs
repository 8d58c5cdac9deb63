//! Control flow under masks.
//!
//! A jump that the whole gang takes together stays a jump. At any other, the work-items that take it
//! are *parked* at its label with their arguments, and the rest go on. The parked ones run again when
//! the gang reaches the end of that construct.

use super::shapes::Shape;
use super::{Vectorizer, Widened};
use crate::ir::{
    Binary, Construct, Element, Jump, Kind, Label, Loop, Region, Stmt, Value, Values, Variable,
};

/// An arm of at most so many pure operations is run even if no work-item takes it.
const MAX_UNTESTED: usize = 24;

/// What a jump to one of the source's labels does.
pub(super) enum Target {
    /// It goes to this label, with the mask after the arguments for these results.
    Together(Label, Values),
    Parking(Parking),
}

pub(super) struct Parking {
    mask: Variable,
    results: Vec<Variable>,
    /// While no work-item can have been parked yet: how many loops are around the construct.
    empty_at: Option<usize>,
}

/// Whether a jump carries the mask.
#[derive(Clone, Copy, PartialEq)]
enum Mask {
    Passed,
    Unchanged,
}

/// Which fields of [`Widened`] a parameter has.
struct Form {
    has_first: bool,
    has_vector: bool,
}

impl Vectorizer<'_> {
    /// Runs `region` for the work-items of `mask`, and goes on when they have all jumped.
    fn under_mask(&mut self, mask: Value, region: &Region) {
        let is_cheap = |stmt: &Stmt| self.source.is_speculable(stmt);
        let is_tested = region.stmts.len() > MAX_UNTESTED || !region.stmts.iter().all(is_cheap);
        let b = self.b;
        let mut run = || {
            self.mask = mask;
            self.until_empty(|this| _ = this.region(region, None));
        };
        if is_tested { b.when(b.any(mask), run) } else { run() }
    }

    /// Runs `body`, which ends early if no work-item is left in it.
    pub(super) fn until_empty(&mut self, body: impl FnOnce(&mut Self)) {
        let b = self.b;
        let outer = self.on_empty;
        b.scoped(|end| {
            self.on_empty = Some(end);
            body(self);
        });
        self.on_empty = outer;
    }

    /// If `region` ends by jumping to `own`, gives the arguments and leaves the jump to the caller.
    pub(super) fn region<'r>(&mut self, region: &'r Region, own: Option<Label>) -> &'r [Value] {
        for stmt in &region.stmts {
            match stmt {
                Stmt::Do(value) => self.node(*value),
                Stmt::Construct(it) if self.shapes.control(it.label).is_divergent => {
                    self.divergent(it)
                }
                Stmt::Construct(it) => self.uniform(it),
            }
            if !self.b.is_reachable() {
                return &[];
            }
        }
        match &region.exit {
            Some(exit) if Some(exit.label) == own => return &exit.arguments,
            Some(exit) => self.jump(exit),
            None => {}
        }
        &[]
    }

    fn jump(&mut self, jump: &Jump) {
        let b = self.b;
        let parking = match &self.targets[&jump.label] {
            Target::Together(label, results) => {
                return b.jump(*label, &self.pass(&jump.arguments, results, Mask::Passed));
            }
            Target::Parking(parking) => parking,
        };
        let is_first = parking.empty_at == Some(self.loops);
        for (&variable, &argument) in parking.results.iter().zip(&jump.arguments) {
            let vector = self.vector(argument);
            b.write(
                variable,
                if is_first { vector } else { b.select(self.mask, vector, b.read(variable)) },
            );
        }
        b.write(parking.mask, b.binary(Binary::Or, b.read(parking.mask), self.mask));
        if let Some(Target::Parking(parking)) = self.targets.get_mut(&jump.label) {
            parking.empty_at = None;
        }
        self.leave();
    }

    fn leave(&self) {
        self.b.jump(self.on_empty.expect("the body is in a block"), &[]);
    }

    /// `arguments`, in the form of the `parameters` that they become, and then perhaps the mask.
    fn pass(&self, arguments: &[Value], parameters: &[Value], mask: Mask) -> Values {
        let mut passed = Values::new();
        for (&argument, &parameter) in arguments.iter().zip(parameters) {
            let Form { has_first, has_vector } = self.form(parameter);
            passed.extend(has_first.then(|| self.first(argument)));
            passed.extend(has_vector.then(|| self.vector(argument)));
        }
        passed.extend((mask == Mask::Passed).then_some(self.mask));
        passed
    }

    /// The reverse of [`Self::pass`].
    fn receive(&mut self, parameters: &[Value], passed: &[Value]) {
        let mut passed = passed.iter().copied();
        for &parameter in parameters {
            let Form { has_first, has_vector } = self.form(parameter);
            let first = if has_first { passed.next() } else { None };
            let vector = if has_vector { passed.next() } else { None };
            self.widened[parameter.index()] = Widened { first, vector };
        }
        self.mask = passed.next().unwrap_or(self.mask);
    }

    fn form(&self, parameter: Value) -> Form {
        match self.shape(parameter) {
            Shape::Uniform { .. } => Form { has_first: true, has_vector: false },
            Shape::Affine { .. } => Form {
                has_first: true,
                has_vector: self.source[parameter].ty.element == Element::I64,
            },
            Shape::Varying { .. } => Form { has_first: false, has_vector: true },
        }
    }

    fn uniform(&mut self, construct: &Construct) {
        let b = self.b;
        let label = construct.label;
        let entry_mask = self.mask;
        let passed = match &construct.kind {
            Kind::Block(body) => b.block(|end| {
                self.targets.insert(label, Target::Together(end, construct.results.clone()));
                self.region(body, None);
                Values::new()
            }),
            Kind::If { condition, arms, odds } => {
                b.branch_with(*odds, self.first(*condition), |arm| {
                    self.mask = entry_mask;
                    let arguments = self.region(&arms[arm as usize], Some(label));
                    self.pass(arguments, &construct.results, Mask::Passed)
                })
            }
            Kind::Loop(repeated) => self.repeat(construct, repeated),
        };
        self.receive(&construct.results, &passed);
        if !self.shapes.control(label).is_escaped {
            self.mask = entry_mask;
        }
    }

    fn repeat(&mut self, construct: &Construct, repeated: &Loop) -> Values {
        let b = self.b;
        let control = self.shapes.control(construct.label);
        let loses_lanes = control.is_divergent || control.is_escaped;
        let mask = if loses_lanes { Mask::Passed } else { Mask::Unchanged };
        let initial = self.pass(&repeated.initial, &repeated.parameters, mask);
        self.loops += 1;
        let results = b.repeat(repeated.unrolling, &initial, |end, parameters| {
            if !control.is_divergent {
                self.targets
                    .insert(construct.label, Target::Together(end, construct.results.clone()));
            }
            self.receive(&repeated.parameters, parameters);
            let next = self.region(&repeated.body, Some(repeated.again));
            self.pass(next, &repeated.parameters, mask)
        });
        self.loops -= 1;
        results
    }

    fn divergent(&mut self, construct: &Construct) {
        let b = self.b;
        let entry_mask = self.mask;
        let cleared = |element| {
            let variable = b.variable(self.vector_type(element));
            b.write(variable, b.zero(self.vector_type(element)));
            variable
        };
        let mask = cleared(Element::Bool);
        let results: Vec<_> =
            construct.results.iter().map(|&it| cleared(self.source[it].ty.element)).collect();
        let parking = Parking { mask, results: results.clone(), empty_at: Some(self.loops) };
        self.targets.insert(construct.label, Target::Parking(parking));

        match &construct.kind {
            Kind::Block(body) => self.until_empty(|this| _ = this.region(body, None)),
            Kind::Loop(repeated) => self.until_empty(|this| _ = this.repeat(construct, repeated)),
            Kind::If { condition, arms, .. } => {
                let condition = self.vector(*condition);
                for (arm, taken) in arms.iter().zip([condition, b.not(condition)]) {
                    self.under_mask(b.binary(Binary::And, entry_mask, taken), arm);
                }
            }
        }

        for (&result, &variable) in construct.results.iter().zip(&results) {
            self.define(result, b.read(variable));
        }
        self.mask = entry_mask;
        if self.shapes.control(construct.label).is_escaped {
            self.mask = b.read(mask);
            b.when(b.none(self.mask), || self.leave());
        }
    }
}
