//! Legal code as basic blocks, for back ends.
//!
//! A barrier becomes the end of a gang's turn, and [`Op::Resume`] a search for the block after it.

use std::fmt;

use crate::ir::Sign::Unsigned;
use crate::ir::{
    Access, Comparison, Construct, Function, Kind, Label, Odds, Op, Region, Stmt, Type, Value,
    Values,
};

/// A function whose blocks can all be reached. A value is defined in an earlier block than any that
/// uses it, and the first is the entry.
#[allow(missing_docs)]
pub struct Graph {
    /// Only its nodes and its stack count.
    pub function: Function,
    pub blocks: Vec<Block>,
}

/// Code that runs from start to end.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Block {
    pub parameters: Values,
    pub nodes: Vec<Value>,
    pub end: End,
    /// Whether it is best placed out of the way.
    pub is_rare: bool,
}

/// How a block ends. Blocks are named by their positions.
#[derive(Default)]
pub enum End {
    /// With the arguments for that block's parameters.
    Jump(usize, Values),
    /// To the first if the condition holds. Nothing else goes to either, and they have no parameters.
    Branch(Value, [usize; 2]),
    /// The function ends.
    #[default]
    Return,
}

impl Graph {
    pub(crate) fn of(mut function: Function) -> Self {
        let body = std::mem::take(&mut function.body);
        let mut flattener = Flattener {
            waiting: vec![Vec::new(); function.labels as usize],
            function,
            blocks: Vec::new(),
            current: None,
            is_rare: false,
            turn: None,
        };
        flattener.start(Values::new());
        flattener.region(&body, None);
        Self { function: flattener.function, blocks: flattener.blocks }
    }
}

/// The part of the code that a gang runs in its turn.
struct Turn {
    end: Label,
    frame: Value,
    /// For each state, the block that jumps to where a gang in it goes on.
    entries: Vec<usize>,
    /// The last state that a barrier has taken.
    state: usize,
}

struct Flattener {
    function: Function,
    blocks: Vec<Block>,
    /// `None` after a jump.
    current: Option<usize>,
    /// For each label, the blocks that jump to it.
    waiting: Vec<Vec<usize>>,
    is_rare: bool,
    turn: Option<Turn>,
}

impl Flattener {
    fn start(&mut self, parameters: Values) -> usize {
        self.blocks.push(Block { parameters, is_rare: self.is_rare, ..Block::default() });
        self.current = Some(self.blocks.len() - 1);
        self.blocks.len() - 1
    }

    fn add(&mut self, value: Value) {
        self.blocks[self.current.expect("it can be reached")].nodes.push(value);
    }

    fn add_new(&mut self, op: Op, ty: Type, operands: &[Value]) -> Value {
        let value = self.function.push(op, ty, operands);
        self.add(value);
        value
    }

    fn jump(&mut self, label: Label, arguments: Values) {
        if let Some(from) = self.current.take() {
            self.blocks[from].end = End::Jump(from, arguments);
            self.waiting[label.index()].push(from);
        }
    }

    /// Makes the jumps to `label` go to `block`.
    fn aim(&mut self, label: Label, block: usize) {
        for from in std::mem::take(&mut self.waiting[label.index()]) {
            if let End::Jump(target, _) = &mut self.blocks[from].end {
                *target = block;
            }
        }
    }

    /// `own` is the label of the construct that it is in.
    fn region(&mut self, region: &Region, own: Option<Label>) {
        for stmt in &region.stmts {
            match (stmt, own) {
                _ if self.current.is_none() => return,
                (Stmt::Construct(construct), _) => self.construct(construct),
                (&Stmt::Do(value), Some(end)) if self.function[value].op == Op::Resume => {
                    self.resume(value, region, end);
                }
                (&Stmt::Do(value), _) if self.function[value].op == Op::Barrier => self.suspend(),
                (&Stmt::Do(value), _) => self.add(value),
            }
        }
        match &region.exit {
            Some(exit) => self.jump(exit.label, exit.arguments.clone()),
            None => self.current = None,
        }
    }

    fn construct(&mut self, construct: &Construct) {
        let label = construct.label;
        match &construct.kind {
            Kind::Block(body) => self.region(body, Some(label)),
            Kind::If { condition, arms, odds } => {
                let from = self.current.expect("it can be reached");
                let was_rare = self.is_rare;
                let starts = [0, 1].map(|side| {
                    let arm = &arms[side];
                    let is_exit = arm.arguments_for(label).is_none() && arm.stmts.is_empty();
                    self.is_rare = was_rare || side == 1 && *odds == Odds::MostlyThen || is_exit;
                    let start = self.start(Values::new());
                    self.region(arm, Some(label));
                    start
                });
                self.is_rare = was_rare;
                self.blocks[from].end = End::Branch(*condition, starts);
            }
            Kind::Loop(repeated) => {
                self.jump(repeated.again, repeated.initial.clone());
                let header = self.start(repeated.parameters.clone());
                self.region(&repeated.body, Some(label));
                self.aim(repeated.again, header);
            }
        }
        if !self.waiting[label.index()].is_empty() {
            let join = self.start(construct.results.clone());
            self.aim(label, join);
        }
    }

    fn resume(&mut self, resume: Value, region: &Region, end: Label) {
        let &[frame, state] = &self.function[resume].operands[..] else {
            unreachable!("it has two")
        };
        let mut states = 1;
        region.walk(&mut |item| {
            states += usize::from(
                matches!(item, crate::ir::Item::Do(it) if self.function[it].op == Op::Barrier),
            );
        });
        let mut entries = Vec::new();
        self.search(state, 0..states, &mut entries);
        self.turn = Some(Turn { end, frame, entries, state: 0 });
        self.enter(0);
    }

    /// A binary search for `state`, which is one of `states`.
    fn search(&mut self, state: Value, states: std::ops::Range<usize>, entries: &mut Vec<usize>) {
        let from = self.current.expect("it can be reached");
        if states.len() == 1 {
            return entries.push(from);
        }
        let middle = states.start.midpoint(states.end);
        let limit = self.function.push(Op::Const(middle as u64), Type::I32, &[]);
        let is_lower =
            self.add_new(Op::Compare(Comparison::Lt(Unsigned)), Type::BOOL, &[state, limit]);
        let starts = [states.start..middle, middle..states.end].map(|half| {
            let start = self.start(Values::new());
            self.search(state, half, entries);
            start
        });
        self.blocks[from].end = End::Branch(is_lower, starts);
    }

    /// Starts the code that a gang in `state` runs.
    fn enter(&mut self, state: usize) {
        let block = self.start(Values::new());
        let turn = self.turn.as_mut().expect("barriers are in a turn");
        turn.state = state;
        self.blocks[turn.entries[state]].end = End::Jump(block, Values::new());
    }

    fn suspend(&mut self) {
        let &Turn { end, frame, state, .. } = self.turn.as_ref().expect("barriers are in a turn");
        let next = self.function.push(Op::Const(state as u64 + 1), Type::I32, &[]);
        self.add_new(Op::Store(Access::WHOLE), Type::VOID, &[frame, next]);
        self.jump(end, Values::new());
        self.enter(state + 1);
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let function = &self.function;
        for (number, block) in self.blocks.iter().enumerate() {
            writeln!(f, "B{number}({}):", function.names(&block.parameters))?;
            for &value in &block.nodes {
                writeln!(f, "  {}", function.line(value))?;
            }
            match &block.end {
                End::Jump(target, arguments) => {
                    writeln!(f, "  jump B{target}({})", function.names(arguments))
                }
                End::Branch(condition, [yes, no]) => {
                    writeln!(f, "  if {} B{yes} else B{no}", function.names(&[*condition]))
                }
                End::Return => writeln!(f, "  return"),
            }?;
        }
        Ok(())
    }
}
