//! Scalar expressions of coordinates. One of them defines each element of a tensor, so a view, a
//! pad, a concatenation and an activation are all the same kind of thing, and fusing is
//! substitution.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use claret_kernel::index::Role;
use claret_kernel::{BinaryOp, DType, Index, Scalar, UnaryOp, Var, fingerprint};
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use crate::{Origin, Quantized, Tensor};

/// A coordinate of a [`Kind::Gather`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Coord {
    /// Known to be in range.
    Index(Index),
    /// An integer from data. A negative one counts from the end; one out of range fails the run.
    Data(Expr),
}

/// The root of an expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Const(Scalar),
    /// A symbolic integer, which fits the expression's type.
    Index(Index),
    /// An element. The coordinates are in range wherever the guards around the load hold.
    Load(Tensor, Vec<Index>),
    /// An element picked by data. `Origin` is the node to blame for a bad index.
    Gather(Tensor, Vec<Coord>, Origin),
    /// What a fused group's anchor computed, by number.
    Result(usize),
    Unary(UnaryOp, Expr),
    Binary(BinaryOp, Expr, Expr),
    /// `a * b + c` on floats, rounded once or twice. Only a pass that may change rounding makes one.
    MulAdd(Expr, Expr, Expr),
    /// A condition, the value if it is true, and the value if it is not.
    Select(Expr, Expr, Expr),
    Cast(Expr),
    /// The same bits, as another type of the same size.
    Bitcast(Expr),
    /// The number that a code stands for.
    Dequantize(Box<Quantized>),
    /// The first value where every index is zero or more, and the second elsewhere. Unlike
    /// `Select`, each side's loads need only be in range where that side is chosen.
    Guard(Vec<Index>, Expr, Expr),
}

/// A typed scalar expression. Cloning is cheap, and equal expressions compare in constant time.
///
/// The constructors panic on operands of the wrong type: check types that come from users first.
#[derive(Clone)]
pub struct Expr(Arc<Inner>);

struct Inner {
    kind: Kind,
    dtype: DType,
    fingerprint: u128,
}

impl Expr {
    /// An expression exactly as given, with no checks and no simplification.
    pub fn new(dtype: DType, kind: Kind) -> Self {
        Self(Arc::new(Inner { fingerprint: fingerprint(&(dtype, &kind)), kind, dtype }))
    }

    /// What a fused group's anchor computed.
    pub fn result(number: usize, dtype: DType) -> Self {
        Self::new(dtype, Kind::Result(number))
    }

    /// The root of the expression.
    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// The value's type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The value, if it is a constant.
    pub fn as_constant(&self) -> Option<Scalar> {
        match self.kind() {
            Kind::Const(scalar) => Some(*scalar),
            _ => None,
        }
    }

    /// The value, if it is an integer that depends on no data.
    pub fn as_index(&self) -> Option<Index> {
        match self.kind() {
            Kind::Index(index) => Some(index.clone()),
            Kind::Const(scalar) if scalar.dtype().is_int() => {
                let value = scalar.to_i64();
                (value >= 0 || scalar.dtype().is_signed()).then(|| value.into())
            }
            _ => None,
        }
    }

    /// The tensor that the root reads, if it reads one.
    pub fn source(&self) -> Option<Tensor> {
        match self.kind() {
            Kind::Load(tensor, _) | Kind::Gather(tensor, ..) => Some(*tensor),
            _ => None,
        }
    }

    /// The expressions directly below the root.
    pub fn operands(&self) -> SmallVec<[&Self; 4]> {
        match self.kind() {
            Kind::Const(_) | Kind::Index(_) | Kind::Load(..) | Kind::Result(_) => smallvec![],
            Kind::Gather(_, coords, _) => (coords.iter())
                .filter_map(|coord| if let Coord::Data(data) = coord { Some(data) } else { None })
                .collect(),
            Kind::Unary(_, a) | Kind::Cast(a) | Kind::Bitcast(a) => smallvec![a],
            Kind::Binary(_, a, b) | Kind::Guard(_, a, b) => smallvec![a, b],
            Kind::Select(a, b, c) | Kind::MulAdd(a, b, c) => smallvec![a, b, c],
            Kind::Dequantize(quantized) => quantized.parts().into(),
        }
    }

    /// The indices that the root holds.
    pub fn indices(&self) -> Vec<&Index> {
        match self.kind() {
            Kind::Index(index) => vec![index],
            Kind::Load(_, indices) | Kind::Guard(indices, ..) => indices.iter().collect(),
            Kind::Gather(_, coords, _) => (coords.iter())
                .filter_map(|coord| if let Coord::Index(at) = coord { Some(at) } else { None })
                .collect(),
            _ => vec![],
        }
    }

    /// Every distinct part of the expression, each after its operands.
    pub fn parts(&self) -> Vec<&Self> {
        Self::parts_of([self])
    }

    /// Every distinct part of several expressions, each after its operands.
    pub fn parts_of<'a>(roots: impl IntoIterator<Item = &'a Self>) -> Vec<&'a Self> {
        let mut walk = Walk { parts: Vec::with_capacity(Walk::FEW), later: FxHashSet::default() };
        for root in roots {
            walk.visit(root);
        }
        walk.parts
    }

    /// The distinct loads and gathers.
    pub fn reads(&self) -> Vec<&Self> {
        self.parts().into_iter().filter(|part| part.source().is_some()).collect()
    }

    /// Whether `test` holds for any variable that appears.
    pub fn any_var(&self, mut test: impl FnMut(&Var) -> bool) -> bool {
        self.parts().iter().flat_map(|part| part.indices()).any(|index| index.any_var(&mut test))
    }

    /// Whether any result of an anchor appears.
    pub fn uses_results(&self) -> bool {
        self.parts().iter().any(|part| matches!(part.kind(), Kind::Result(_)))
    }

    /// Whether `var` appears.
    pub fn uses(&self, var: &Var) -> bool {
        self.any_var(|other| other == var)
    }

    /// The expression with coordinate number `i` replaced by `coords[i]`.
    pub fn at(&self, coords: &[Index]) -> Self {
        self.substitute(&|var| (var.role() == Role::Axis).then(|| coords[var.id()].clone()))
    }

    /// The expression with each of `axes` replaced by its entry in `coords`.
    pub fn with_axes(&self, axes: &[Var], coords: &[Index]) -> Self {
        self.substitute(&|var| Some(coords[axes.iter().position(|axis| axis == var)?].clone()))
    }

    /// Replaces each outermost part for which `replacement` gives a value.
    pub fn replace_parts(&self, replacement: impl Fn(&Self) -> Option<Self>) -> Self {
        self.rewrite(&Index::clone, &mut |original, part| replacement(original).unwrap_or(part))
    }

    /// Replaces, all at once, each variable for which `replacement` gives a value.
    pub fn substitute(&self, replacement: &impl Fn(&Var) -> Option<Index>) -> Self {
        self.rewrite(&|index| index.substitute(replacement), &mut |_, part| part)
    }

    /// Rebuilds the expression from its leaves up, passing each part through `edit`.
    pub fn edit(&self, mut edit: impl FnMut(Self) -> Self) -> Self {
        self.rewrite(&Index::clone, &mut |_, part| edit(part))
    }

    /// Passes each load and gather through `replace`, exactly once. [`Self::edit`] would see a
    /// replacement again where the part above it simplifies away, as `x - 0` does.
    pub fn replace_reads(&self, mut replace: impl FnMut(Self) -> Self) -> Self {
        self.rewrite(&Index::clone, &mut |original, part| match original.source() {
            Some(_) => replace(part),
            None => part,
        })
    }

    /// `edit` is given each part, and what that has been rebuilt as.
    fn rewrite(
        &self,
        index: &dyn Fn(&Index) -> Index,
        edit: &mut dyn FnMut(&Self, Self) -> Self,
    ) -> Self {
        let parts = self.parts();
        let mut done =
            FxHashMap::<&Self, Self>::with_capacity_and_hasher(parts.len(), FxBuildHasher);
        for part in parts {
            let new = |operand: &Self| done[operand].clone();
            let indices = |indices: &[Index]| indices.iter().map(index).collect::<Vec<_>>();
            let dtype = part.dtype();
            let rebuilt = match part.kind() {
                Kind::Const(_) | Kind::Result(_) => part.clone(),
                Kind::Index(value) => Self::typed_index(dtype, index(value)),
                Kind::Load(tensor, at) => Self::new(dtype, Kind::Load(*tensor, indices(at))),
                Kind::Gather(tensor, coords, origin) => {
                    let coords = coords.iter().map(|coord| match coord {
                        Coord::Index(at) => Coord::Index(index(at)),
                        Coord::Data(data) => Coord::Data(new(data)),
                    });
                    Self::new(dtype, Kind::Gather(*tensor, coords.collect(), *origin))
                }
                Kind::Unary(op, a) => new(a).unary(*op),
                Kind::Binary(op, a, b) => new(a).binary(*op, new(b)),
                Kind::Select(condition, a, b) => new(condition).select(new(a), new(b)),
                Kind::MulAdd(a, b, c) => new(a).mul_add(&new(b), &new(c)),
                Kind::Dequantize(quantized) => quantized.map(new).into(),
                Kind::Cast(a) => new(a).cast(dtype),
                Kind::Bitcast(a) => new(a).bitcast(dtype),
                Kind::Guard(conditions, a, b) => Self::guard(indices(conditions), new(a), new(b)),
            };
            done.insert(part, edit(part, rebuilt));
        }
        done[self].clone()
    }

    /// The expression below any casts between floating-point types.
    pub fn without_float_casts(&self) -> &Self {
        match self.kind() {
            Kind::Cast(a) if self.dtype().is_float() && a.dtype().is_float() => {
                a.without_float_casts()
            }
            _ => self,
        }
    }

    /// How much arithmetic one evaluation takes, an addition being 1. Moving data is free, and so
    /// is widening a float.
    pub fn cost(&self) -> usize {
        let cost = |part: &&Self| match part.kind() {
            Kind::Const(_) | Kind::Index(_) | Kind::Load(..) | Kind::Result(_) => 0,
            Kind::Guard(..) => 0,
            Kind::Dequantize(quantized) => {
                3 + quantized.format.levels.as_deref().map_or(0, <[_]>::len)
            }
            Kind::Cast(a) if a.dtype().is_half() && part.dtype() == DType::F32 => 0,
            Kind::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not | UnaryOp::IsNan, _) => 1,
            Kind::Unary(..) | Kind::Binary(BinaryOp::Pow | BinaryOp::Rem, ..) => 10,
            Kind::Gather(..) => 5,
            Kind::Binary(BinaryOp::Div, ..) => 4,
            Kind::Binary(..)
            | Kind::MulAdd(..)
            | Kind::Select(..)
            | Kind::Cast(_)
            | Kind::Bitcast(_) => 1,
        };
        self.parts().iter().map(cost).sum()
    }

    /// Whether the expression only moves the elements of at most one tensor.
    pub fn is_view(&self) -> bool {
        self.cost() == 0 && self.reads().len() <= 1
    }
}

/// The distinct parts that have been met, each after its operands.
struct Walk<'a> {
    parts: Vec<&'a Expr>,
    /// Those after the first few.
    later: FxHashSet<&'a Expr>,
}

impl<'a> Walk<'a> {
    /// Most expressions have no more parts, which are quicker to search than to hash.
    const FEW: usize = 16;

    fn visit(&mut self, expr: &'a Expr) {
        if self.parts.iter().take(Self::FEW).contains(&expr) || self.later.contains(expr) {
            return;
        }
        for operand in expr.operands() {
            self.visit(operand);
        }
        if self.parts.len() >= Self::FEW {
            self.later.insert(expr);
        }
        self.parts.push(expr);
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.0.fingerprint == other.0.fingerprint
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.fingerprint.hash(state);
    }
}
