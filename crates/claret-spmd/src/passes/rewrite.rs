//! Copies a function through a builder, while a rule replaces some of its nodes.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::Builder;
use crate::ir::{Construct, Function, Kind, Label, Loop, Region, Stmt, Type, Value, Values};

/// What stands for each old value in the new function: its *parts*.
pub(super) struct Renaming(Vec<Values>);

impl Renaming {
    pub fn parts(&self, old: Value) -> &[Value] {
        &self.0[old.index()]
    }

    /// The one part of `old`.
    pub fn get(&self, old: Value) -> Value {
        self.0[old.index()][0]
    }

    /// The parts of all of them, in order.
    pub fn all(&self, old: &[Value]) -> Values {
        old.iter().flat_map(|&value| self.parts(value)).copied().collect()
    }
}

pub(super) trait Rule {
    /// The parts that stand for `old`, or `None` to have it copied.
    fn replace(&mut self, source: &Function, old: Value, renaming: &Renaming) -> Option<Values>;

    /// How many parts a value of this type has.
    fn part_count(&self, _: Type) -> usize {
        1
    }
}

pub(super) struct Rewriter<'a, R> {
    source: &'a Function,
    builder: &'a Builder,
    rule: R,
    renaming: Renaming,
    labels: FxHashMap<Label, Label>,
    /// For each loop to unroll, how often its body starts.
    trips: FxHashMap<Label, u32>,
}

impl<'a, R: Rule> Rewriter<'a, R> {
    /// `source` has no variables.
    pub fn new(source: &'a Function, builder: &'a Builder, rule: R) -> Self {
        let renaming = Renaming(vec![Values::new(); source.nodes.len()]);
        let labels = FxHashMap::default();
        Self { source, builder, rule, renaming, labels, trips: FxHashMap::default() }
    }

    pub fn unrolling(self, trips: FxHashMap<Label, u32>) -> Self {
        Self { trips, ..self }
    }

    /// Gives the rule back.
    pub fn run(mut self) -> R {
        self.region(&self.source.body, None);
        self.rule
    }

    /// Constants are copied when they are first needed.
    fn prepare(&mut self, operands: &[Value]) {
        for &operand in operands {
            if self.renaming.parts(operand).is_empty() {
                self.node(operand);
            }
        }
    }

    fn renamed(&mut self, old: &[Value]) -> Values {
        self.prepare(old);
        self.renaming.all(old)
    }

    fn node(&mut self, old: Value) {
        let node = &self.source[old];
        self.prepare(&node.operands);
        let parts = self.rule.replace(self.source, old, &self.renaming).unwrap_or_else(|| {
            smallvec![self.builder.add_node(node.op, node.ty, &self.renaming.all(&node.operands))]
        });
        self.renaming.0[old.index()] = parts;
    }

    fn bind(&mut self, old: &[Value], mut parts: &[Value]) {
        for &value in old {
            let (own, rest) = parts.split_at(self.rule.part_count(self.source[value].ty));
            self.renaming.0[value.index()] = own.into();
            parts = rest;
        }
    }

    /// Gives what the region's end passes to the label `own`, and leaves that jump to the caller.
    fn region(&mut self, region: &Region, own: Option<Label>) -> Values {
        for stmt in &region.stmts {
            match stmt {
                Stmt::Do(value) => self.node(*value),
                Stmt::Construct(construct) => {
                    let results = self.construct(construct);
                    if !self.builder.is_reachable() {
                        return Values::new();
                    }
                    self.bind(&construct.results, &results);
                }
            }
        }
        let Some(exit) = &region.exit else { return Values::new() };
        let arguments = self.renamed(&exit.arguments);
        if Some(exit.label) != own {
            self.builder.jump(self.labels[&exit.label], &arguments);
        }
        arguments
    }

    fn construct(&mut self, construct: &Construct) -> Values {
        let builder = self.builder;
        let label = construct.label;
        match &construct.kind {
            Kind::Block(body) => builder.block(|end| {
                self.labels.insert(label, end);
                self.region(body, Some(label))
            }),
            Kind::If { condition, arms, odds } => {
                let condition = self.renamed(&[*condition])[0];
                builder.branch_with(*odds, condition, |arm| {
                    self.region(&arms[arm as usize], Some(label))
                })
            }
            Kind::Loop(repeated) if repeated.next().is_none() => self.unrolled(label, repeated, 1),
            Kind::Loop(repeated) => match self.trips.get(&label) {
                Some(&trips) => self.unrolled(label, repeated, trips),
                None => self.rolled(label, repeated, None),
            },
        }
    }

    /// Copies the body so many times. What is left of the loop follows, if that can still be reached.
    fn unrolled(&mut self, label: Label, repeated: &Loop, trips: u32) -> Values {
        let builder = self.builder;
        builder.block(|end| {
            let mut parameters = self.renamed(&repeated.initial);
            for _ in 0..trips {
                self.labels.insert(label, end);
                self.bind(&repeated.parameters, &parameters);
                parameters = self.region(&repeated.body, Some(repeated.again));
                if !builder.is_reachable() {
                    return Values::new();
                }
            }
            self.rolled(label, repeated, Some(parameters))
        })
    }

    /// `resumed` are the parameters, if the first iterations have been copied already.
    fn rolled(&mut self, label: Label, repeated: &Loop, resumed: Option<Values>) -> Values {
        let initial = resumed.unwrap_or_else(|| self.renamed(&repeated.initial));
        self.bind(&repeated.parameters, &initial);
        let positions = (0..repeated.parameters.len()).filter(|&it| !repeated.is_invariant(it));
        let changing: Values = positions.clone().map(|it| repeated.parameters[it]).collect();
        let next: Values = positions.flat_map(|it| Some(repeated.next()?[it])).collect();
        let builder = self.builder;
        builder.repeat(repeated.unrolling, &self.renaming.all(&changing), |end, parameters| {
            self.labels.insert(label, end);
            self.bind(&changing, parameters);
            self.region(&repeated.body, Some(repeated.again));
            self.renaming.all(&next)
        })
    }
}
