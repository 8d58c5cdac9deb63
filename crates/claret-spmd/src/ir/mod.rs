//! The IR: SSA values under structured control flow, with flat pointers.
//!
//! A value is visible in the rest of its region and the regions nested there. Constants belong to
//! no region, and are visible everywhere. Every region ends with a jump to an enclosing construct,
//! whose results its arguments become. So `break`, `continue` and `return` are all one thing, and no
//! value leaves a loop except as its result.

mod display;
mod op;
mod types;

use smallvec::SmallVec;

pub use self::op::{
    Access, Atomic, Binary, Comparison, Conversion, Coordinate, Op, Query, Sharing, Sign, Unary,
};
pub use self::types::{Element, Stored, Type};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) u32);

        impl $name {
            /// The position in the function's table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

handle! {
    /// An entry of [`Function::nodes`].
    Value
}
handle! {
    /// What a jump names: the end of a construct, or the start of a loop.
    Label
}
handle! {
    /// A mutable variable. Front ends use them, and the first pass makes values of them.
    Variable
}
handle! {
    /// A piece of a work-item's private memory.
    Slot
}

/// A few values.
pub type Values = SmallVec<[Value; 4]>;

/// An operation with its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Node {
    pub op: Op,
    pub ty: Type,
    pub operands: Values,
}

/// The size and alignment of a [`Slot`], in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SlotLayout {
    pub size: u32,
    pub alignment: u32,
}

/// Code. At first it is one work-item's, and after vectorising it runs work-groups.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The definition of each value. Some are no longer in the body.
    pub nodes: Vec<Node>,
    pub(crate) body: Region,
    pub(crate) slots: Vec<SlotLayout>,
    pub(crate) variables: Vec<Type>,
    pub(crate) labels: u32,
    /// The bytes behind [`Op::Stack`].
    pub stack_bytes: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Region {
    pub stmts: Vec<Stmt>,
    /// `None` if the end is the function's, or is never reached.
    pub exit: Option<Jump>,
}

#[derive(Clone, Debug)]
pub(crate) struct Jump {
    pub label: Label,
    pub arguments: Values,
}

#[derive(Clone, Debug)]
pub(crate) enum Stmt {
    Do(Value),
    Construct(Box<Construct>),
}

#[derive(Clone, Debug)]
pub(crate) struct Construct {
    /// Its end.
    pub label: Label,
    pub results: Values,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Block(Region),
    /// Only the ends of its arms jump to its label.
    If {
        condition: Value,
        arms: [Region; 2],
        odds: Odds,
    },
    Loop(Loop),
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// Its start. Only the end of the body jumps there.
    pub again: Label,
    pub parameters: Values,
    pub initial: Values,
    pub body: Region,
    pub unrolling: Unrolling,
}

/// Which arm of a branch is expected to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Odds {
    Even,
    MostlyThen,
}

/// What a loop's author asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Unrolling {
    Unstated,
    Wanted,
    Unwanted,
}

impl Construct {
    pub fn regions(&self) -> &[Region] {
        match &self.kind {
            Kind::Block(body) | Kind::Loop(Loop { body, .. }) => std::slice::from_ref(body),
            Kind::If { arms, .. } => arms,
        }
    }

    pub fn regions_mut(&mut self) -> &mut [Region] {
        match &mut self.kind {
            Kind::Block(body) | Kind::Loop(Loop { body, .. }) => std::slice::from_mut(body),
            Kind::If { arms, .. } => arms,
        }
    }

    /// The values that it uses as it starts.
    pub fn operands(&self) -> &[Value] {
        match &self.kind {
            Kind::Block(_) => &[],
            Kind::If { condition, .. } => std::slice::from_ref(condition),
            Kind::Loop(repeated) => &repeated.initial,
        }
    }

    pub fn operands_mut(&mut self) -> &mut [Value] {
        match &mut self.kind {
            Kind::Block(_) => &mut [],
            Kind::If { condition, .. } => std::slice::from_mut(condition),
            Kind::Loop(repeated) => &mut repeated.initial,
        }
    }
}

impl Loop {
    /// The parameters of the next iteration, if there ever is one.
    pub fn next(&self) -> Option<&[Value]> {
        self.body.arguments_for(self.again)
    }

    /// Whether the parameter at `position` keeps its first value.
    pub fn is_invariant(&self, position: usize) -> bool {
        let unchanged = [self.parameters[position], self.initial[position]];
        self.next().is_none_or(|next| unchanged.contains(&next[position]))
    }
}

/// What [`Region::walk`] meets.
#[derive(Clone, Copy)]
pub(crate) enum Item<'f> {
    Do(Value),
    Construct(&'f Construct),
    Jump(&'f Jump),
}

impl Region {
    /// What its end passes to `label`, if it jumps there.
    pub fn arguments_for(&self, label: Label) -> Option<&[Value]> {
        self.exit.as_ref().filter(|exit| exit.label == label).map(|exit| &exit.arguments[..])
    }

    /// Visits everything in it in order, a construct before its contents.
    pub fn walk<'f>(&'f self, visit: &mut impl FnMut(Item<'f>)) {
        for stmt in &self.stmts {
            match stmt {
                Stmt::Do(value) => visit(Item::Do(*value)),
                Stmt::Construct(construct) => {
                    visit(Item::Construct(construct));
                    for region in construct.regions() {
                        region.walk(visit);
                    }
                }
            }
        }
        if let Some(exit) = &self.exit {
            visit(Item::Jump(exit));
        }
    }
}

impl std::ops::Index<Value> for Function {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }
}

impl Function {
    /// Adds a node that is in no region yet.
    pub(crate) fn push(&mut self, op: Op, ty: Type, operands: &[Value]) -> Value {
        self.nodes.push(Node { op, ty, operands: operands.into() });
        Value(self.nodes.len() as u32 - 1)
    }

    /// The bits in every lane of `value`, if it is such a constant.
    pub fn as_constant(&self, value: Value) -> Option<u64> {
        match self[value].op {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// The same, as a signed integer.
    pub fn as_integer(&self, value: Value) -> Option<i64> {
        self.as_constant(value).map(|bits| self[value].ty.element.signed(bits))
    }

    /// The bits of each lane of `value`, if all are constant.
    pub fn constant_lanes(&self, value: Value) -> Option<SmallVec<[u64; 16]>> {
        let node = &self[value];
        match node.op {
            Op::Const(bits) => Some(smallvec::smallvec![bits; node.ty.lanes.into()]),
            Op::Pack => node.operands.iter().map(|&lane| self.as_constant(lane)).collect(),
            _ => None,
        }
    }

    /// Whether `value` is a constant, which belongs to no region.
    pub fn is_constant(&self, value: Value) -> bool {
        self.is_constant_node(&self[value])
    }

    pub(crate) fn is_constant_node(&self, node: &Node) -> bool {
        match node.op {
            Op::Const(_) => true,
            Op::Pack => node.operands.iter().all(|&lane| self.as_constant(lane).is_some()),
            _ => false,
        }
    }

    /// The operands of `value`, if it is the result of `op`.
    pub fn as_binary(&self, value: Value, op: Binary) -> Option<(Value, Value)> {
        let node = &self[value];
        (node.op == Op::Binary(op)).then(|| (node.operands[0], node.operands[1]))
    }

    /// The condition that `value` is the opposite of.
    pub fn as_negation(&self, value: Value) -> Option<Value> {
        let (condition, truth) = self.as_binary(value, Binary::Xor)?;
        let is_logical = self[value].ty.element == Element::Bool;
        (is_logical && self.as_constant(truth) == Some(1)).then_some(condition)
    }

    /// A bit for each lane of `mask`, if it is a constant.
    pub fn constant_bits(&self, mask: Value) -> Option<u64> {
        Some(self.constant_lanes(mask)?.iter().rfold(0, |bits, lane| bits << 1 | lane))
    }

    /// Whether `stmt` is cheap, and harmless to run where it was not meant to.
    pub(crate) fn is_speculable(&self, stmt: &Stmt) -> bool {
        matches!(stmt, Stmt::Do(value) if self[*value].op.is_pure() && !self[*value].op.is_slow())
    }

    /// Whether `region` has an operation that `is_wanted`.
    pub(crate) fn has(&self, region: &Region, is_wanted: impl Fn(Op) -> bool) -> bool {
        let mut is_found = false;
        region.walk(&mut |item| {
            is_found |= matches!(item, Item::Do(value) if is_wanted(self[value].op));
        });
        is_found
    }
}
