//! Vectorises a lone work-item's inner loops across their iterations, for kernels in which each
//! work-item streams through a chunk of its own.
//!
//! A vector loop goes before the original. It runs a whole vector of iterations at a time, for as long as
//! none of them would leave and their accesses do not overlap. The original then does the rest.

use rustc_hash::FxHashMap;

use crate::ir::Sign::{Signed, Unsigned};
use crate::ir::{
    Binary, Comparison, Construct, Conversion, Element, Function, Jump, Kind, Label, Loop, Odds,
    Op, Region, Stmt, Type, Unrolling, Value, Values,
};

/// Each store is checked against every other access.
const MAX_ACCESSES: usize = 12;

pub(crate) fn vectorize(function: &mut Function, lanes: u8) {
    let mut body = std::mem::take(&mut function.body);
    in_region(function, &mut body, lanes);
    function.body = body;
}

fn in_region(function: &mut Function, region: &mut Region, lanes: u8) {
    for mut stmt in std::mem::take(&mut region.stmts) {
        if let Stmt::Construct(construct) = &mut stmt {
            for nested in construct.regions_mut() {
                in_region(function, nested, lanes);
            }
            if let Kind::Loop(repeated) = &mut construct.kind
                && let Some(stream) = Stream::of(function, repeated)
            {
                let writer = Writer {
                    function,
                    stream: &stream,
                    lanes,
                    stmts: Vec::new(),
                    firsts: FxHashMap::default(),
                    vectors: FxHashMap::default(),
                };
                let ahead = writer.vector_loop(repeated);
                repeated.initial.clone_from(&ahead.results);
                region.stmts.push(Stmt::Construct(ahead.into()));
            }
        }
        region.stmts.push(stmt);
    }
}

/// A loop that tests its counters, and then has only scalar arithmetic and consecutive accesses.
pub(super) struct Stream {
    nodes: Vec<Value>,
    /// How many of those come before the test.
    before_test: usize,
    condition: Value,
    /// Whether the loop is left where the condition holds, and not where it fails.
    leaves_if_true: bool,
    /// For each value of the loop: what each iteration adds to its low 32 bits, if that is constant.
    strides: FxHashMap<Value, Option<i64>>,
    accesses: Vec<Value>,
}

impl Stream {
    pub fn of(function: &Function, repeated: &Loop) -> Option<Self> {
        let mut nodes = Vec::new();
        let mut tests = Vec::new();
        for stmt in &repeated.body.stmts {
            match stmt {
                Stmt::Do(value) => nodes.push(*value),
                Stmt::Construct(construct) => tests.push((nodes.len(), construct)),
            }
        }
        let [(before_test, test)] = tests[..] else { return None };
        let Kind::If { condition, arms, .. } = &test.kind else { return None };
        let stays = |arm: &Region| arm.stmts.is_empty() && arm.arguments_for(test.label).is_some();
        let leaves = |arm: &Region| arm.arguments_for(test.label).is_none();
        let is_exit = arms.iter().any(stays) && arms.iter().any(leaves);
        if !is_exit || !nodes[..before_test].iter().all(|&it| function[it].op.is_pure()) {
            return None;
        }
        let mut stream = Self {
            nodes,
            before_test,
            condition: *condition,
            leaves_if_true: leaves(&arms[0]),
            strides: FxHashMap::default(),
            accesses: Vec::new(),
        };
        for (&parameter, &next) in repeated.parameters.iter().zip(repeated.next()?) {
            let (_, step) = function.as_binary(next, Binary::Add).filter(|it| it.0 == parameter)?;
            let step = function.as_integer(step).filter(|_| {
                function[parameter].ty.element.is_int() && !function[parameter].ty.is_vector()
            })?;
            stream.strides.insert(parameter, Some(step));
        }
        for value in stream.nodes.clone() {
            stream.add(function, value)?;
        }
        let stores = stream.accesses.iter().any(|&it| function[it].op.has_effects());
        (stores && stream.accesses.len() <= MAX_ACCESSES).then_some(stream)
    }

    fn stride(&self, value: Value) -> Option<i64> {
        self.strides.get(&value).copied().unwrap_or(Some(0))
    }

    /// `None` if `value` cannot be vectorised.
    fn add(&mut self, function: &Function, value: Value) -> Option<()> {
        let node = &function[value];
        if node.ty.is_vector() || node.operands.iter().any(|&it| function[it].ty.is_vector()) {
            return None;
        }
        let stride = |position: usize| self.stride(node.operands[position]);
        let pair = || stride(0).zip(stride(1)).filter(|_| node.ty.element.is_int());
        let stride = match node.op {
            Op::Binary(Binary::Add) => pair().map(|(a, b)| a.wrapping_add(b)),
            Op::Binary(Binary::Sub) => pair().map(|(a, b)| a.wrapping_sub(b)),
            Op::Binary(Binary::Mul) => pair()
                .zip(function.as_integer(node.operands[1]))
                .map(|((a, _), b)| a.wrapping_mul(b)),
            Op::Convert(Conversion::Extend(_) | Conversion::Truncate) => stride(0),
            Op::Address if !self.strides.contains_key(&node.operands[0]) => Some(stride(1)?),
            Op::Load(access) | Op::Store(access) if !access.is_volatile => {
                let is_broadcast = stride(0)? == 0 && !node.op.has_effects();
                if !is_broadcast && stride(0)? != element_size(function, value) {
                    return None;
                }
                self.accesses.push(value);
                None
            }
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Convert(_)
            | Op::Fma
            | Op::Select => None,
            _ => return None,
        };
        self.strides.insert(value, stride);
        Some(())
    }
}

fn element_size(function: &Function, access: Value) -> i64 {
    let node = &function[access];
    let (Op::Load(how) | Op::Store(how)) = node.op else { unreachable!("it is an access") };
    how.stored.size(function[node.operands.get(1).copied().unwrap_or(access)].ty.element).into()
}

/// Writes the vector loop. A later pass hoists and removes what it can.
struct Writer<'a> {
    function: &'a mut Function,
    stream: &'a Stream,
    lanes: u8,
    stmts: Vec<Stmt>,
    /// What each value that has a stride is in the first of the iterations.
    firsts: FxHashMap<Value, Value>,
    vectors: FxHashMap<Value, Value>,
}

impl Writer<'_> {
    fn add(&mut self, op: Op, ty: Type, operands: &[Value]) -> Value {
        let value = self.function.push(op, ty, operands);
        self.stmts.push(Stmt::Do(value));
        value
    }

    fn constant(&mut self, ty: Type, value: i64) -> Value {
        self.function.push(Op::Const(value as u64 & ty.element.all_ones()), ty, &[])
    }

    fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.add(Op::Binary(op), self.function[a].ty, &[a, b])
    }

    fn with(&mut self, op: Binary, a: Value, b: i64) -> Value {
        let b = self.constant(self.function[a].ty, b);
        self.binary(op, a, b)
    }

    fn label(&mut self) -> Label {
        self.function.labels += 1;
        Label(self.function.labels - 1)
    }

    fn first(&self, old: Value) -> Value {
        self.firsts.get(&old).copied().unwrap_or(old)
    }

    fn splat(&mut self, scalar: Value) -> Value {
        self.add(Op::Splat, self.function[scalar].ty.element.vector(self.lanes), &[scalar])
    }

    fn vector(&mut self, old: Value) -> Value {
        self.vectors.get(&old).copied().unwrap_or_else(|| self.splat(old))
    }

    fn parameters_like(&mut self, old: &[Value]) -> Values {
        old.iter().map(|&it| self.function.push(Op::Parameter, self.function[it].ty, &[])).collect()
    }

    /// Its results are the parameters of the first iteration that it did not run.
    fn vector_loop(mut self, original: &Loop) -> Construct {
        let stream = self.stream;
        let label = self.label();
        let again = self.label();
        let parameters = self.parameters_like(&original.parameters);
        let next = original
            .parameters
            .iter()
            .zip(&parameters)
            .map(|(&old, &new)| self.counter(old, new))
            .collect();
        for &old in stream.nodes.iter().filter(|&&it| stream.stride(it).is_some()) {
            let node = self.function[old].clone();
            let operands: Values = node.operands.iter().map(|&it| self.first(it)).collect();
            let first = self.add(node.op, node.ty, &operands);
            self.firsts.insert(old, first);
        }
        let (before, after) = stream.nodes.split_at(stream.before_test);
        self.widen(before);
        let must_stop = self.must_stop();
        let join = self.label();
        let arm =
            |label, arguments| Region { stmts: Vec::new(), exit: Some(Jump { label, arguments }) };
        let arms = [arm(label, parameters.clone()), arm(join, Values::new())];
        let kind = Kind::If { condition: must_stop, arms, odds: Odds::Even };
        self.stmts
            .push(Stmt::Construct(Construct { label: join, results: Values::new(), kind }.into()));
        self.widen(after);

        let results = self.parameters_like(&parameters);
        let body = Region { stmts: self.stmts, exit: Some(Jump { label: again, arguments: next }) };
        let initial = original.initial.clone();
        Construct {
            label,
            results,
            kind: Kind::Loop(Loop {
                again,
                parameters,
                initial,
                body,
                unrolling: Unrolling::Unwanted,
            }),
        }
    }

    /// Makes `new` the first lane of the counter `old`, and gives its next value.
    fn counter(&mut self, old: Value, new: Value) -> Value {
        let step = self.stream.stride(old).expect("a counter has a step");
        let ty = self.function[old].ty;
        let offsets: Values =
            (0..self.lanes.into()).map(|lane| self.constant(ty, step.wrapping_mul(lane))).collect();
        let ramp = self.function.push(Op::Pack, ty.element.vector(self.lanes), &offsets);
        let start = self.splat(new);
        let vector = self.binary(Binary::Add, start, ramp);
        self.firsts.insert(old, new);
        self.vectors.insert(old, vector);
        self.with(Binary::Add, new, step.wrapping_mul(self.lanes.into()))
    }

    fn widen(&mut self, nodes: &[Value]) {
        for &old in nodes {
            let node = self.function[old].clone();
            let ty = node.ty.element.vector(self.lanes);
            let address = self.first(node.operands[0]);
            let vector = match node.op {
                Op::Address => continue,
                Op::Load(_) if self.stream.stride(node.operands[0]) == Some(0) => {
                    let scalar = self.add(node.op, node.ty, &[address]);
                    self.splat(scalar)
                }
                Op::Load(_) => self.add(node.op, ty, &[address]),
                Op::Store(_) => {
                    let stored = self.vector(node.operands[1]);
                    self.add(node.op, Type::VOID, &[address, stored])
                }
                op => {
                    let operands: Values =
                        node.operands.iter().map(|&it| self.vector(it)).collect();
                    self.add(op, ty, &operands)
                }
            };
            self.vectors.insert(old, vector);
        }
    }

    fn must_stop(&mut self) -> Value {
        let stream = self.stream;
        let condition = self.vector(stream.condition);
        let leaving = self.with(Binary::Xor, condition, (!stream.leaves_if_true).into());
        let mut must_stop = self.add(Op::Any, Type::BOOL, &[leaving]);
        for (position, &first) in stream.accesses.iter().enumerate() {
            for &second in &stream.accesses[position + 1..] {
                if self.function[first].op.has_effects() || self.function[second].op.has_effects() {
                    let conflict = self.conflict(first, second);
                    must_stop = self.binary(Binary::Or, must_stop, conflict);
                }
            }
        }
        must_stop
    }

    /// Where an access starts in the first of the iterations, and how many bytes it covers in all.
    fn extent(&mut self, access: Value) -> (Value, i64) {
        let address = self.function[access].operands[0];
        let parts = self.function[self.first(address)].operands.clone();
        let offset =
            self.add(Op::Convert(Conversion::Extend(Signed)), Element::I64.vector(1), &[parts[1]]);
        let stride = self.stream.stride(address).expect("an address has a stride");
        let bytes = element_size(self.function, access) + stride * i64::from(self.lanes - 1);
        (self.binary(Binary::Add, parts[0], offset), bytes)
    }

    /// Whether different iterations could meet the same byte through two accesses.
    fn conflict(&mut self, first: Value, second: Value) -> Value {
        let (first_start, first_bytes) = self.extent(first);
        let (second_start, second_bytes) = self.extent(second);
        let distance = self.binary(Binary::Sub, first_start, second_start);
        let shifted = self.with(Binary::Add, distance, first_bytes - 1);
        let limit = self.constant(Type::I64, first_bytes + second_bytes - 1);
        let overlaps =
            self.add(Op::Compare(Comparison::Lt(Unsigned)), Type::BOOL, &[shifted, limit]);
        let stride = |access: Value| self.stream.stride(self.function[access].operands[0]);
        if stride(first) != stride(second) {
            return overlaps;
        }
        let zero = self.constant(Type::I64, 0);
        let is_offset = self.add(Op::Compare(Comparison::Ne), Type::BOOL, &[distance, zero]);
        self.binary(Binary::And, overlaps, is_offset)
    }
}
