//! Lowers the tree to `claret_spmd`'s IR, inlining every call.
//!
//! The builder folds constants, so this is also how constant expressions are evaluated. The first
//! error is kept, and after it nothing more is lowered.

mod call;
mod data;
mod expression;
mod kernel;
mod link;
mod place;
mod seek;
mod statement;

use claret_kernel::{DType, Scalar};
use claret_spmd::Builder;
use claret_spmd::ir::{Label, Value, Variable};
use rustc_hash::FxHashMap;

use self::link::Linker;
pub use self::link::link;
use self::place::Binding;
use crate::ast::{ExprId, ExprKind, FunctionId, LabelId, LocalId, StmtId, Tree};
use crate::diagnostic::{Fault, Location};
use crate::limits::{
    MAX_CONTROL_NESTING, MAX_EXPRESSION_DEPTH, MAX_KERNEL_NODES, MAX_PROGRAM_NODES,
};
use crate::memory::register_type;
use crate::types::Type;

/// Something of one of the translations that are linked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Linked<T> {
    unit: usize,
    id: T,
}

struct Lowerer<'a> {
    b: &'a Builder,
    /// `None` while parsing, when nothing has an address.
    linker: Option<&'a Linker<'a>>,
    frame: Frame<'a>,
    /// The functions that are being inlined. There are none in a constant expression.
    calls: Vec<Linked<FunctionId>>,
    /// The variables that all calls of their function share.
    shared: FxHashMap<Linked<LocalId>, Binding>,
    required_group_size: Option<[u64; 3]>,
    local_bytes: u64,
    private_bytes: u64,
    depth: usize,
    /// How many expressions and statements of the program have been lowered.
    steps: usize,
    fault: Option<Linked<Fault>>,
}

/// One inlined call.
struct Frame<'a> {
    tree: &'a Tree,
    unit: usize,
    bindings: FxHashMap<LocalId, Binding>,
    /// Whether control may enter a scope other than at its start.
    has_labels: bool,
    /// The targets of the assignments whose values are being lowered.
    targets: Vec<place::Place>,
    exit: Option<Label>,
    /// Where an aggregate result goes.
    result: Option<Value>,
    break_to: Option<Label>,
    continue_to: Option<Label>,
    skips: FxHashMap<LabelId, Label>,
    restarts: FxHashMap<StmtId, Label>,
    /// The number of the label that is sought, plus one. It is zero while statements run.
    sought: Option<Variable>,
}

impl<'a> Frame<'a> {
    fn new(tree: &'a Tree, unit: usize) -> Self {
        Self {
            tree,
            unit,
            bindings: FxHashMap::default(),
            has_labels: false,
            targets: Vec::new(),
            exit: None,
            result: None,
            break_to: None,
            continue_to: None,
            skips: FxHashMap::default(),
            restarts: FxHashMap::default(),
            sought: None,
        }
    }
}

/// The value of a scalar `expr`, if it is known before linking.
pub fn evaluate(tree: &Tree, expr: ExprId) -> Option<Scalar> {
    let dtype = match tree[expr].ty {
        Type::Number(number) if !number.is_vector() => number.dtype,
        Type::Sampler => DType::U32,
        _ => return None,
    };
    if let ExprKind::Constant(value) = tree[expr].kind {
        return Some(value);
    }
    let b = Builder::default();
    let mut lowerer = Lowerer::new(&b, None, Frame::new(tree, 0));
    let value = lowerer.value(expr);
    let bits = b.as_constant(value).filter(|_| lowerer.fault.is_none())?;
    Some(Scalar::from_bits(dtype, bits))
}

impl<'a> Lowerer<'a> {
    fn new(b: &'a Builder, linker: Option<&'a Linker<'a>>, frame: Frame<'a>) -> Self {
        Self {
            b,
            linker,
            frame,
            calls: Vec::new(),
            shared: FxHashMap::default(),
            required_group_size: None,
            local_bytes: 0,
            private_bytes: 0,
            depth: 0,
            steps: linker.map_or(0, |linker| linker.steps),
            fault: None,
        }
    }

    fn linked<T>(&self, id: T) -> Linked<T> {
        Linked { unit: self.frame.unit, id }
    }

    fn fail(&mut self, at: Location, message: impl Into<String>) {
        if self.fault.is_none() {
            self.fault = Some(self.linked(Fault { at, message: message.into() }));
        }
    }

    fn fail_as_not_constant(&mut self, at: Location) {
        self.fail(at, "this must be known when compiling");
    }

    /// Stands for a value that is never used.
    fn zero(&self, ty: Type) -> Value {
        self.b.zero(register_type(ty))
    }

    /// The steps so far, with the operations that they made.
    fn total_steps(&self) -> usize {
        self.steps + self.b.function().nodes.len()
    }

    /// Runs `lower`, unless there is an error. Every recursion goes through this.
    fn nested<T>(&mut self, at: Location, lower: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.steps += 1;
        if self.depth > MAX_EXPRESSION_DEPTH {
            self.fail(at, format!("expressions are nested more than {MAX_EXPRESSION_DEPTH} deep"));
        } else if self.b.nesting() + self.calls.len() > MAX_CONTROL_NESTING {
            self.fail(
                at,
                format!(
                    "branches, loops and calls are nested more than {MAX_CONTROL_NESTING} deep"
                ),
            );
        } else if self.b.function().nodes.len() > MAX_KERNEL_NODES {
            self.fail(
                at,
                format!(
                    "with calls inlined, the kernel has more than {MAX_KERNEL_NODES} operations"
                ),
            );
        } else if self.total_steps() > MAX_PROGRAM_NODES {
            self.fail(
                at,
                format!(
                    "with calls inlined, the program has more than {MAX_PROGRAM_NODES} operations"
                ),
            );
        }
        if self.fault.is_some() {
            return None;
        }
        self.depth += 1;
        let lowered = lower(self);
        self.depth -= 1;
        Some(lowered)
    }
}
