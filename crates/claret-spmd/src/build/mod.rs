//! The builder, which is also most of the optimiser: as a node is added it is simplified, shared
//! with an equal one that is in scope, and hoisted out of the loops in which it does not change.
//! So a pass only has to copy a function through a new builder.

mod control;
mod facts;
pub(crate) mod fold;
mod shorthand;
mod simplify;
mod typed;

use std::cell::{Ref, RefCell};

use rustc_hash::FxHashMap;

pub use self::control::Arm;
use self::facts::Facts;
pub use self::typed::Typed;
use crate::ir::{
    Function, Jump, Node, Op, Region, Slot, SlotLayout, Stmt, Type, Value, Values, Variable,
};

/// A function under construction. Code that cannot be reached is dropped.
pub struct Builder(RefCell<State>);

struct State {
    function: Function,
    facts: Vec<Facts>,
    homes: Vec<Home>,
    /// The open regions, outermost first.
    scopes: Vec<Scope>,
    /// What has become of each scope that was ever opened.
    fates: Vec<Fate>,
    /// The position in `scopes` of each open loop's body.
    loops: Vec<usize>,
    /// The nodes that may be shared, with the epoch of those that read memory.
    known: FxHashMap<(Node, u32), Value>,
    /// Counts the points at which memory may have changed.
    epoch: u32,
    /// The arguments of the jumps to each label.
    incoming: Vec<Vec<Values>>,
}

/// Where a value is defined.
#[derive(Clone, Copy)]
struct Home {
    scope: usize,
    /// How many loops are around it.
    depth: usize,
}

#[derive(Default)]
struct Scope {
    id: usize,
    stmts: Vec<Stmt>,
    exit: Option<Jump>,
    is_ended: bool,
    /// The least depth of loops that its nodes may be hoisted to.
    least_depth: usize,
}

#[derive(Clone, Copy)]
enum Fate {
    Open,
    Closed,
    /// Its statements became part of this scope.
    Merged(usize),
}

impl Default for Builder {
    fn default() -> Self {
        Self(RefCell::new(State {
            function: Function::default(),
            facts: Vec::new(),
            homes: Vec::new(),
            scopes: vec![Scope::default()],
            fates: vec![Fate::Open],
            loops: Vec::new(),
            known: FxHashMap::default(),
            epoch: 1,
            incoming: Vec::new(),
        }))
    }
}

impl Builder {
    /// Starts a function in which the slots and the stack of `original` keep their meaning.
    pub(crate) fn like(original: &Function) -> Self {
        let builder = Self::default();
        let mut state = builder.0.borrow_mut();
        state.function.slots.clone_from(&original.slots);
        state.function.stack_bytes = original.stack_bytes;
        drop(state);
        builder
    }

    /// Takes the finished function out of the builder.
    pub fn take(&self) -> Function {
        let State { mut function, mut scopes, .. } = self.0.replace(Self::default().0.into_inner());
        function.body = Region { stmts: scopes.swap_remove(0).stmts, exit: None };
        function
    }

    /// The function so far, less its body.
    pub fn function(&self) -> Ref<'_, Function> {
        Ref::map(self.0.borrow(), |state| &state.function)
    }

    /// Declares a variable. One that is read before it is written has some value.
    pub fn variable(&self, ty: Type) -> Variable {
        let variables = &mut self.0.borrow_mut().function.variables;
        variables.push(ty);
        Variable(variables.len() as u32 - 1)
    }

    /// A pointer to new private memory.
    pub fn slot(&self, size: u32, alignment: u32) -> Value {
        let slot = Slot(self.function().slots.len() as u32);
        self.0.borrow_mut().function.slots.push(SlotLayout { size, alignment });
        self.add_node(Op::Slot(slot), Type::POINTER, &[])
    }

    /// The address of the stack area, which then has at least so many `bytes`.
    pub(crate) fn stack(&self, bytes: u32) -> Value {
        let longest = self.function().stack_bytes.max(bytes);
        self.0.borrow_mut().function.stack_bytes = longest;
        self.add_node(Op::Stack, Type::I64, &[])
    }

    /// The result of `op`, or of something simpler that gives the same.
    pub fn add_node(&self, op: Op, ty: Type, operands: &[Value]) -> Value {
        let mut node = Node { op, ty, operands: operands.into() };
        self.simplify(&mut node).unwrap_or_else(|| self.0.borrow_mut().insert(node))
    }

    fn depth(&self, value: Value) -> usize {
        self.0.borrow().homes[value.index()].depth
    }

    fn facts(&self, value: Value) -> Facts {
        self.0.borrow().facts[value.index()]
    }
}

impl State {
    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the body is open")
    }

    fn here(&mut self) -> Home {
        Home { scope: self.scope().id, depth: self.loops.len() }
    }

    fn is_in_scope(&self, value: Value) -> bool {
        let mut scope = self.homes[value.index()].scope;
        loop {
            match self.fates[scope] {
                Fate::Open => return true,
                Fate::Closed => return false,
                Fate::Merged(parent) => scope = parent,
            }
        }
    }

    fn define(&mut self, node: Node, home: Home) -> Value {
        self.facts.push(Facts::of(&node, &self.function, &self.facts));
        self.homes.push(home);
        self.function.nodes.push(node);
        Value(self.function.nodes.len() as u32 - 1)
    }

    fn insert(&mut self, node: Node) -> Value {
        let op = node.op;
        if op.has_effects() && !matches!(op, Op::Write(_)) {
            self.epoch += 1;
        }
        if op.has_effects() || matches!(op, Op::Read(_)) {
            return self.append(node, self.loops.len());
        }
        let key = (node, if op.is_pure() { 0 } else { self.epoch });
        if let Some(&value) = self.known.get(&key).filter(|&&value| self.is_in_scope(value)) {
            return value;
        }
        let node = key.0.clone();
        let value = if self.function.is_constant_node(&node) {
            self.define(node, Home { scope: 0, depth: 0 })
        } else if self.scope().is_ended {
            return self.append(node, self.loops.len());
        } else if op.is_pure() {
            let least = self.scope().least_depth;
            let depths = node.operands.iter().map(|operand| self.homes[operand.index()].depth);
            let depth = depths.fold(least, usize::max);
            self.append(node, depth)
        } else {
            self.append(node, self.loops.len())
        };
        self.known.insert(key, value);
        value
    }

    /// Adds `node` at the end of the innermost scope that has only `depth` loops around it.
    fn append(&mut self, node: Node, depth: usize) -> Value {
        let position = self.loops.get(depth).unwrap_or(&self.scopes.len()) - 1;
        let value = self.define(node, Home { scope: self.scopes[position].id, depth });
        if !self.scopes[position].is_ended {
            self.scopes[position].stmts.push(Stmt::Do(value));
        }
        value
    }
}
