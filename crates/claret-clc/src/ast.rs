//! The checked tree. Every conversion is explicit, and every operator's operands have one type.

use std::ops::{Index, IndexMut, Range};

use claret_kernel::{BinaryOp, Scalar};
use claret_spmd::ir::Unrolling;

use crate::builtins::Builtin;
use crate::diagnostic::{Location, Sources};
use crate::token::{Stream, Symbol, Token};
use crate::types::{Qualified, Qualifiers, Type, Types};

/// One source, checked.
pub struct Translation {
    pub tree: Tree,
    pub stream: Stream,
    pub sources: Sources,
    /// The text of its options.
    pub options: String,
}

macro_rules! arenas {
    ($($field:ident: $id:ident -> $node:ident,)*) => {
        #[derive(Default)]
        pub struct Tree {
            pub types: Types,
            /// The globals that have contents. Each comes after those whose values it may use.
            pub definitions: Vec<GlobalId>,
            $(pub $field: Vec<$node>,)*
        }

        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub struct $id(pub u32);

            impl Node for $node {
                type Id = $id;

                fn add_to(self, tree: &mut Tree) -> $id {
                    tree.$field.push(self);
                    $id(tree.$field.len() as u32 - 1)
                }
            }

            impl Index<$id> for Tree {
                type Output = $node;

                fn index(&self, id: $id) -> &$node {
                    &self.$field[id.0 as usize]
                }
            }

            impl IndexMut<$id> for Tree {
                fn index_mut(&mut self, id: $id) -> &mut $node {
                    &mut self.$field[id.0 as usize]
                }
            }
        )*
    };
}

arenas! {
    exprs: ExprId -> Expr,
    stmts: StmtId -> Stmt,
    locals: LocalId -> Local,
    globals: GlobalId -> Global,
    functions: FunctionId -> Function,
    labels: LabelId -> Label,
}

/// What a [`Tree`] has an arena of.
pub trait Node {
    type Id;

    fn add_to(self, tree: &mut Tree) -> Self::Id;
}

impl Tree {
    pub fn add<T: Node>(&mut self, node: T) -> T::Id {
        node.add_to(self)
    }
}

/// A binary operator that always evaluates both operands.
#[derive(Clone, Copy)]
pub struct Operator {
    pub op: BinaryOp,
    /// Whether `op` takes the right operand first.
    pub is_swapped: bool,
}

impl Operator {
    pub fn of(spelling: &str) -> Option<Self> {
        let op = match spelling {
            "*" => BinaryOp::Mul,
            "/" => BinaryOp::Div,
            "%" => BinaryOp::Rem,
            "+" => BinaryOp::Add,
            "-" => BinaryOp::Sub,
            "<<" => BinaryOp::Shl,
            ">>" => BinaryOp::Shr,
            "<" | ">" => BinaryOp::Lt,
            "<=" | ">=" => BinaryOp::Le,
            "==" => BinaryOp::Eq,
            "!=" => BinaryOp::Ne,
            "&" => BinaryOp::And,
            "^" => BinaryOp::Xor,
            "|" => BinaryOp::Or,
            _ => return None,
        };
        Some(Self { op, is_swapped: matches!(spelling, ">" | ">=") })
    }
}

pub struct Expr {
    pub kind: ExprKind,
    pub ty: Type,
    /// Those of the object that it names, if it is an lvalue.
    pub object: Option<Qualifiers>,
    pub at: Location,
}

pub enum ExprKind {
    Constant(Scalar),
    Local(LocalId),
    Global(GlobalId),
    /// A compound literal.
    Literal(LocalId, Initializer),
    Dereference(ExprId),
    /// The member at this offset.
    Member(ExprId, u64),
    /// These lanes of a vector. Lane 3 of a vector of three has some value.
    Swizzle(ExprId, Box<[u8]>),
    /// A vector, and the `int` that numbers a lane.
    Lane(ExprId, ExprId),
    AddressOf(ExprId),
    /// To this expression's type. `true` is -1 in a vector.
    Convert(ExprId),
    Negate(ExprId),
    Complement(ExprId),
    /// A comparison gives `bool`s.
    Binary(BinaryOp, ExprId, ExprId),
    /// `a * b + c`, rounded once.
    MulAdd([ExprId; 3]),
    /// A pointer, a `long`, and the bytes that each of its units stands for.
    Advance(ExprId, ExprId, i64),
    /// A `bool` and two arms. Only a vector of `bool`s has both evaluated.
    Conditional([ExprId; 3]),
    Comma(ExprId, ExprId),
    Assign {
        target: ExprId,
        value: ExprId,
        gives: Gives,
    },
    /// What the target of the innermost assignment holds.
    Current,
    /// The lanes of these scalars and vectors.
    Vector(Vec<ExprId>),
    Call(FunctionId, Vec<ExprId>),
    Builtin(Builtin, Vec<ExprId>),
    /// A statement expression: a compound, and then its value.
    Statements(StmtId, Option<ExprId>),
}

/// Which of its target's values an assignment gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gives {
    Old,
    New,
}

/// The first value of an object.
#[derive(Default)]
pub struct Initializer {
    /// Later ones overwrite earlier ones.
    pub parts: Vec<Part>,
    /// Whether some of the object may be in no part, and so is zero.
    pub has_gaps: bool,
}

pub struct Part {
    pub offset: u64,
    pub value: ExprId,
    pub is_packed: bool,
}

/// A parameter, or a variable in private or local memory.
pub struct Local {
    pub ty: Qualified,
    pub is_addressed: bool,
    pub is_assigned: bool,
    /// The value of a `const` scalar whose initialiser is constant.
    pub known: Option<Scalar>,
}

impl Local {
    pub fn new(ty: Qualified) -> Self {
        Self { ty, is_addressed: false, is_assigned: false, known: None }
    }
}

/// Whether other translations can name something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linkage {
    Internal,
    /// An `inline` definition, which several translations may have.
    Inline,
    External,
}

/// A variable in constant memory, or a string.
pub struct Global {
    pub name: Symbol,
    pub at: Location,
    pub ty: Qualified,
    pub linkage: Linkage,
    /// `None` if it is only declared.
    pub contents: Option<Contents>,
    pub known: Option<Scalar>,
}

pub enum Contents {
    Bytes(Vec<u8>),
    Values(Initializer),
}

pub struct Function {
    pub name: Symbol,
    pub at: Location,
    pub result: Type,
    pub parameters: Vec<Parameter>,
    pub linkage: Linkage,
    pub is_kernel: bool,
    pub is_overloadable: bool,
    pub attributes: Vec<String>,
    pub required_group_size: Option<[u64; 3]>,
    pub body: Option<Body>,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: Option<Token>,
    pub at: Location,
    pub ty: Qualified,
    /// The name that its specifiers gave its type, if they used a `typedef`.
    pub type_name: Option<Symbol>,
    /// Whether its declarator made a pointer of that type.
    pub is_derived: bool,
}

pub struct Body {
    pub parameters: Vec<LocalId>,
    pub compound: StmtId,
}

pub struct Stmt {
    pub kind: StmtKind,
    pub at: Location,
    /// The labels that are in it, which are numbered in order.
    pub labels: Range<u32>,
}

pub enum StmtKind {
    Expression(ExprId),
    Declare(LocalId, Option<Initializer>),
    Compound(Compound),
    /// The condition is a `bool`, as a loop's is.
    If(ExprId, StmtId, Option<StmtId>),
    Loop(Loop),
    Switch(Switch),
    /// Only ever a child of a compound.
    Label(LabelId),
    /// Goes forward to a label of a compound that it is in.
    Skip(LabelId),
    /// Any other `goto`: goes back to the start of this compound, and seeks the label from there.
    Seek(LabelId, StmtId),
    Break,
    Continue,
    Return(Option<ExprId>),
}

#[derive(Default)]
pub struct Compound {
    pub children: Vec<StmtId>,
    /// Whether a [`StmtKind::Seek`] names it.
    pub is_restarted: bool,
}

pub struct Loop {
    pub test_before: Option<ExprId>,
    pub body: StmtId,
    pub step: Option<ExprId>,
    pub test_after: Option<ExprId>,
    pub unrolling: Unrolling,
}

pub struct Switch {
    pub value: ExprId,
    /// A compound.
    pub body: StmtId,
    pub cases: Vec<LabelId>,
    /// Whether its cases are all children of its body, and that has no label for a `goto`.
    pub is_flat: bool,
}

#[derive(Default)]
pub struct Label {
    /// The least and the greatest value of a `case`.
    pub values: Option<[Scalar; 2]>,
    /// Whether a [`StmtKind::Skip`] names it.
    pub is_skipped_to: bool,
    /// Whether it is reached by seeking.
    pub is_sought: bool,
    /// How many labels up to this one are, itself included.
    pub sought_so_far: u32,
}
