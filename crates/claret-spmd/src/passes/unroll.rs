//! Chooses the loops to unroll in full: those with a constant count that are short, that their
//! authors asked for, or that index private arrays, which can then live in registers.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::slots::Usage;
use crate::build::fold;
use crate::ir::{Function, Kind, Label, Loop, Op, Region, Stmt, Unrolling, Value};

/// The most nodes that unrolling may add to a function.
pub(super) const BUDGET: usize = 60_000;
/// The most nodes that a loop may become with no other reason, and with one.
const SHORT: usize = 400;
const LONG: usize = 12_000;
const MAX_TRIPS: u32 = 65;

/// For each loop to unroll, how often its body starts.
pub(super) fn plan(
    function: &Function,
    usage: &Usage,
    budget: &mut usize,
) -> FxHashMap<Label, u32> {
    let mut planner = Planner { function, usage, budget, trips: FxHashMap::default() };
    planner.region(&function.body);
    planner.trips
}

/// What a region will be like once its loops are unrolled.
#[derive(Default)]
struct Summary {
    size: usize,
    has_barrier: bool,
    /// Whether it has a loop that stays one.
    has_loop: bool,
    /// The offsets into private arrays that are not constant.
    indices: Vec<Value>,
}

struct Planner<'a> {
    function: &'a Function,
    usage: &'a Usage,
    budget: &'a mut usize,
    trips: FxHashMap<Label, u32>,
}

impl Planner<'_> {
    fn region(&mut self, region: &Region) -> Summary {
        let mut summary = Summary::default();
        for stmt in &region.stmts {
            summary.size += 1;
            let construct = match stmt {
                Stmt::Construct(construct) => construct,
                Stmt::Do(value) => {
                    self.note(*value, &mut summary);
                    continue;
                }
            };
            for nested in construct.regions() {
                let mut inner = self.region(nested);
                if let Kind::Loop(repeated) = &construct.kind {
                    self.consider(construct.label, repeated, &mut inner);
                }
                summary.size += inner.size;
                summary.has_barrier |= inner.has_barrier;
                summary.has_loop |= inner.has_loop;
                summary.indices.append(&mut inner.indices);
            }
        }
        summary
    }

    fn note(&self, value: Value, summary: &mut Summary) {
        let node = &self.function[value];
        summary.has_barrier |= node.op == Op::Barrier;
        let place = self.usage.places.get(&value);
        if place.is_some_and(|it| it.offset.is_none() && !self.usage.slots[it.slot.index()].escapes)
        {
            summary.indices.push(node.operands[1]);
        }
    }

    fn consider(&mut self, label: Label, repeated: &Loop, body: &mut Summary) {
        let indexes_arrays =
            body.indices.iter().any(|&it| self.depends_on(it, &repeated.parameters, 0));
        let limit = match repeated.unrolling {
            _ if indexes_arrays => LONG,
            Unrolling::Wanted if !body.has_loop => LONG / 4,
            Unrolling::Unstated if !body.has_barrier && !body.has_loop => SHORT,
            _ => 0,
        };
        let size = body.size.max(1);
        let most = (limit.min(*self.budget) / size).min(MAX_TRIPS as usize) as u32;
        match trip_count(self.function, repeated, most + 1).filter(|_| *self.budget > 0) {
            Some(trips) => {
                body.size = size * (trips as usize - 1).max(1);
                *self.budget = self.budget.saturating_sub(body.size - size);
                self.trips.insert(label, trips);
            }
            None => body.has_loop = true,
        }
    }

    fn depends_on(&self, value: Value, parameters: &[Value], depth: u32) -> bool {
        /// An index with more levels than this is hardly one that unrolling makes constant.
        const MAX_DEPTH: u32 = 8;
        let node = &self.function[value];
        let is_traced = depth < MAX_DEPTH && node.op.is_pure() && node.operands.len() <= 3;
        parameters.contains(&value)
            || is_traced
                && node.operands.iter().any(|&it| self.depends_on(it, parameters, depth + 1))
    }
}

/// How often the body starts, if that is a constant of at most `most`. It runs the loop's scalar
/// arithmetic on constants, until a branch that leaves is surely taken.
fn trip_count(function: &Function, repeated: &Loop, most: u32) -> Option<u32> {
    let next = repeated.next()?;
    let mut known = FxHashMap::<Value, u64>::default();
    let mut arguments = &repeated.initial[..];
    for trip in 1..=most {
        let get = |known: &FxHashMap<_, _>, value| {
            function.as_constant(value).or(known.get(&value).copied())
        };
        let parameter = |(&parameter, &argument)| Some((parameter, get(&known, argument)?));
        known = repeated.parameters.iter().zip(arguments).filter_map(parameter).collect();
        if known.is_empty() {
            return None;
        }
        for stmt in &repeated.body.stmts {
            match stmt {
                Stmt::Do(value) => {
                    let node = &function[*value];
                    let operands: Option<SmallVec<[_; 3]>> =
                        node.operands.iter().map(|&it| get(&known, it)).collect();
                    let from = node.operands.first().map(|&it| function[it].ty.element);
                    let result = || fold::lane(node.op, from?, node.ty.element, &operands?);
                    known.extend(result().map(|bits| (*value, bits)));
                }
                Stmt::Construct(construct) => {
                    if let Kind::If { condition, arms, .. } = &construct.kind
                        && let Some(truth) = get(&known, *condition)
                        && arms[usize::from(truth == 0)].arguments_for(construct.label).is_none()
                    {
                        return Some(trip);
                    }
                }
            }
        }
        arguments = next;
    }
    None
}
