//! SSA construction: each read of a variable becomes the value that was last written to it.
//!
//! A construct gets a result, and a loop a parameter, for each variable that is written inside it
//! and is needed outside. Those that turn out to be the same on every path go in the next copy.

use rustc_hash::FxHashMap;

use crate::ir::{Construct, Function, Kind, Label, Op, Region, Stmt, Value, Values, Variable};

pub(super) fn remove_variables(function: &mut Function) {
    if function.variables.is_empty() {
        return;
    }
    let mut body = std::mem::take(&mut function.body);
    let mut survey = Survey {
        function,
        position: 0,
        lives: vec![None; function.variables.len()],
        region_ends: Vec::new(),
        writes: Vec::new(),
        spans: FxHashMap::default(),
    };
    survey.region(&body);
    let carried = survey.carried();

    let types = std::mem::take(&mut function.variables);
    let current = types.iter().map(|&ty| function.push(Op::Const(0), ty, &[])).collect();
    let stand_ins = (0..function.nodes.len() as u32).map(Value).collect();
    Renamer { function, carried, current, stand_ins }.region(&mut body);
    function.body = body;
}

/// Where a variable is used. Positions count statements.
#[derive(Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
    /// The number of the region of its first use, if that is a write.
    home: Option<usize>,
}

struct Span {
    start: usize,
    writes: std::ops::Range<usize>,
    again: Option<Label>,
}

struct Survey<'f> {
    function: &'f Function,
    position: usize,
    lives: Vec<Option<Life>>,
    region_ends: Vec<usize>,
    writes: Vec<Variable>,
    spans: FxHashMap<Label, Span>,
}

impl Survey<'_> {
    fn region(&mut self, region: &Region) {
        let number = self.region_ends.len();
        self.region_ends.push(0);
        for stmt in &region.stmts {
            self.position += 1;
            match stmt {
                Stmt::Do(value) => match self.function[*value].op {
                    Op::Read(variable) => self.note(variable, None),
                    Op::Write(variable) => {
                        self.note(variable, Some(number));
                        self.writes.push(variable);
                    }
                    _ => {}
                },
                Stmt::Construct(construct) => self.construct(construct),
            }
        }
        self.region_ends[number] = self.position;
    }

    fn note(&mut self, variable: Variable, home: Option<usize>) {
        let first = self.position;
        self.lives[variable.index()].get_or_insert(Life { first, last: first, home }).last = first;
    }

    fn construct(&mut self, construct: &Construct) {
        let start = self.position;
        let first_write = self.writes.len();
        for region in construct.regions() {
            self.region(region);
        }
        let again =
            if let Kind::Loop(repeated) = &construct.kind { Some(repeated.again) } else { None };
        self.spans
            .insert(construct.label, Span { start, writes: first_write..self.writes.len(), again });
    }

    /// The variables that the jumps to each label pass on.
    fn carried(self) -> FxHashMap<Label, Vec<Variable>> {
        let mut carried = FxHashMap::default();
        for (&label, span) in &self.spans {
            // A variable that is written before all its other uses in one region lives only there.
            let is_inner = |variable: &Variable| {
                let life = self.lives[variable.index()].expect("it is written");
                life.first > span.start
                    && life.home.is_some_and(|it| life.last <= self.region_ends[it])
            };
            let mut variables = self.writes[span.writes.clone()].to_vec();
            variables.retain(|variable| !is_inner(variable));
            variables.sort_unstable();
            variables.dedup();
            carried.extend(span.again.map(|again| (again, variables.clone())));
            carried.insert(label, variables);
        }
        carried
    }
}

struct Renamer<'f> {
    function: &'f mut Function,
    carried: FxHashMap<Label, Vec<Variable>>,
    /// The value of each variable at this point.
    current: Vec<Value>,
    /// What replaces each value, which is itself unless it is a read.
    stand_ins: Vec<Value>,
}

impl Renamer<'_> {
    fn values_for(&self, label: Label) -> Values {
        self.carried[&label].iter().map(|variable| self.current[variable.index()]).collect()
    }

    fn set_values_for(&mut self, label: Label, values: &[Value]) {
        for (variable, &value) in self.carried[&label].iter().zip(values) {
            self.current[variable.index()] = value;
        }
    }

    /// Gives each variable that is carried to `label` a new parameter as its value.
    fn parameters_for(&mut self, label: Label) -> Values {
        let mut parameters = self.values_for(label);
        for value in &mut parameters {
            *value = self.function.push(Op::Parameter, self.function[*value].ty, &[]);
        }
        self.set_values_for(label, &parameters);
        parameters
    }

    fn region(&mut self, region: &mut Region) {
        region.stmts.retain_mut(|stmt| match stmt {
            Stmt::Do(value) => self.is_kept(*value),
            Stmt::Construct(construct) => {
                self.construct(construct);
                true
            }
        });
        if let Some(exit) = &mut region.exit {
            rename(&self.stand_ins, &mut exit.arguments);
            exit.arguments.extend(self.values_for(exit.label));
        }
    }

    fn is_kept(&mut self, value: Value) -> bool {
        let node = &mut self.function.nodes[value.index()];
        rename(&self.stand_ins, &mut node.operands);
        match node.op {
            Op::Read(variable) => self.stand_ins[value.index()] = self.current[variable.index()],
            Op::Write(variable) => self.current[variable.index()] = node.operands[0],
            _ => return true,
        }
        false
    }

    fn construct(&mut self, construct: &mut Construct) {
        rename(&self.stand_ins, construct.operands_mut());
        let label = construct.label;
        if let Kind::Loop(repeated) = &mut construct.kind {
            repeated.initial.extend(self.values_for(label));
            repeated.parameters.extend(self.parameters_for(label));
        }
        let at_entry = self.values_for(label);
        for region in construct.regions_mut() {
            self.set_values_for(label, &at_entry);
            self.region(region);
        }
        construct.results.extend(self.parameters_for(label));
    }
}

fn rename(stand_ins: &[Value], operands: &mut [Value]) {
    for operand in operands {
        *operand = stand_ins[operand.index()];
    }
}
