//! Dead code elimination: removes the nodes, results and parameters that no effect depends on.

use crate::ir::{Construct, Function, Item, Kind, Label, Region, Stmt, Value, Values};

pub(crate) fn remove(function: &mut Function) {
    let is_live = liveness(function);
    let mut sweep = Sweep { is_live, kept: vec![Vec::new(); function.labels as usize] };
    sweep.region(&mut function.body);
}

fn liveness(function: &Function) -> Vec<bool> {
    // For a parameter, the label that feeds it and its position among that label's arguments.
    let mut sources: Vec<Option<(Label, usize)>> = vec![None; function.nodes.len()];
    let mut incoming: Vec<Vec<&[Value]>> = vec![Vec::new(); function.labels as usize];
    let mut pending = Vec::new();
    let mut feed = |label, parameters: &[Value]| {
        for (position, parameter) in parameters.iter().enumerate() {
            sources[parameter.index()] = Some((label, position));
        }
    };
    function.body.walk(&mut |item| match item {
        Item::Do(value) if function[value].op.has_effects() => pending.push(value),
        Item::Do(_) => {}
        Item::Jump(jump) => incoming[jump.label.index()].push(&jump.arguments),
        Item::Construct(construct) => {
            feed(construct.label, &construct.results);
            match &construct.kind {
                Kind::Block(_) => {}
                Kind::If { condition, .. } => pending.push(*condition),
                Kind::Loop(repeated) => {
                    feed(repeated.again, &repeated.parameters);
                    incoming[repeated.again.index()].push(&repeated.initial);
                }
            }
        }
    });

    let mut is_live = vec![false; function.nodes.len()];
    while let Some(value) = pending.pop() {
        if std::mem::replace(&mut is_live[value.index()], true) {
            continue;
        }
        pending.extend(&function[value].operands);
        if let Some((label, position)) = sources[value.index()] {
            pending.extend(incoming[label.index()].iter().map(|arguments| arguments[position]));
        }
    }
    is_live
}

struct Sweep {
    is_live: Vec<bool>,
    /// For each label, whether each of its arguments stays.
    kept: Vec<Vec<bool>>,
}

impl Sweep {
    fn region(&mut self, region: &mut Region) {
        region.stmts.retain_mut(|stmt| match stmt {
            Stmt::Do(value) => self.is_live[value.index()],
            Stmt::Construct(construct) => {
                self.construct(construct);
                !does_nothing(construct)
            }
        });
        if let Some(exit) = &mut region.exit {
            self.prune(exit.label, &mut exit.arguments);
        }
    }

    fn choose(&mut self, label: Label, parameters: &mut Values) {
        self.kept[label.index()] = parameters.iter().map(|it| self.is_live[it.index()]).collect();
        self.prune(label, parameters);
    }

    fn prune(&self, label: Label, arguments: &mut Values) {
        let mut kept = self.kept[label.index()].iter();
        arguments.retain(|_| kept.next() == Some(&true));
    }

    fn construct(&mut self, construct: &mut Construct) {
        self.choose(construct.label, &mut construct.results);
        if let Kind::Loop(repeated) = &mut construct.kind {
            self.choose(repeated.again, &mut repeated.parameters);
            self.prune(repeated.again, &mut repeated.initial);
        }
        for region in construct.regions_mut() {
            self.region(region);
        }
    }
}

fn does_nothing(construct: &Construct) -> bool {
    let is_empty = |it: &Region| it.stmts.is_empty() && it.arguments_for(construct.label).is_some();
    construct.results.is_empty() && construct.regions().iter().all(is_empty)
}
