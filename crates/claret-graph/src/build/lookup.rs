//! Gathers from a quantised table without storing it wide: the codes are gathered, and then decoded.

use claret_kernel::BinaryOp::{And, Div, Le, Lt, Max, Min, Rem};
use claret_kernel::index::{Factor, Role};
use claret_kernel::{DType, Index, Scalar, Var};
use rustc_hash::FxHashMap;

use crate::{Coord, Expr, Graph, Kind, Op, Tensor, axis_coords};

/// The coordinates of one element of a table.
struct Place<'a> {
    coords: &'a [Coord],
    shape: &'a [Index],
}

impl Place<'_> {
    /// The coordinate that `var` stands for, unless it is a dimension.
    fn of(&self, var: &Var) -> Option<&Coord> {
        (var.role() == Role::Axis).then(|| &self.coords[var.id()])
    }

    fn is_data(&self, var: &Var) -> bool {
        matches!(self.of(var), Some(Coord::Data(_)))
    }

    fn needs_data(&self, index: &Index) -> bool {
        index.any_var(&mut |var| self.is_data(var))
    }

    /// The `I64` coordinate along `axis`, counted from the start.
    fn along(&self, axis: usize) -> Expr {
        let at = match &self.coords[axis] {
            Coord::Index(at) => return Expr::index(at),
            Coord::Data(at) if at.dtype().is_signed() => at.cast(DType::I64),
            Coord::Data(at) => {
                let most = Expr::index(i64::MAX).cast(DType::U64);
                at.cast(DType::U64).binary(Min, most).cast(DType::I64)
            }
        };
        at.binary(Lt, at.literal(0.0)).select(&at + Expr::index(&self.shape[axis]), &at)
    }

    fn is_inside(&self) -> Expr {
        let inside = |axis: usize| {
            let at = self.along(axis);
            let is_early = at.binary(Lt, Expr::index(&self.shape[axis]));
            at.literal(0.0).binary(Le, &at).binary(And, is_early)
        };
        let data = (0..self.coords.len()).filter(|&it| matches!(self.coords[it], Coord::Data(_)));
        data.fold(Scalar::from(true).into(), |all, it| inside(it).binary(And, all))
    }

    /// An index that needs no data, here.
    fn known(&self, index: &Index) -> Index {
        index.substitute(&|var| match self.of(var)? {
            Coord::Index(at) => Some(at.clone()),
            Coord::Data(_) => None,
        })
    }

    /// The `I64` value of `index` here, unless it divides what may be negative.
    fn value(&self, index: &Index) -> Option<Expr> {
        if !self.needs_data(index) {
            return Some(Expr::index(self.known(index)));
        }
        let apply = |op, a, b| Some(self.value(a)?.binary(op, self.value(b)?));
        index.terms().iter().try_fold(Expr::index(index.offset()), |sum, term| {
            let mut product = Expr::index(term.coefficient);
            for factor in &term.factors {
                product = product
                    * match factor {
                        Factor::Var(var) if self.of(var).is_none() => Expr::index(var),
                        Factor::Var(var) => self.along(var.id()),
                        Factor::Div(a, _) | Factor::Mod(a, _) if !a.is_non_negative() => None?,
                        Factor::Div(a, b) => apply(Div, a, b)?,
                        Factor::Mod(a, b) => apply(Rem, a, b)?,
                        Factor::Min(a, b) => apply(Min, a, b)?,
                        Factor::Max(a, b) => apply(Max, a, b)?,
                    };
            }
            Some(sum + product)
        })
    }

    /// Where a read at `index` of an axis of `extent` is here. It is outside if this place is.
    fn coord(&self, index: &Index, extent: &Index) -> Option<Coord> {
        Some(match index.as_var() {
            Some(var)
                if let Some(own) = self.of(var)
                    && var.extent() == extent =>
            {
                own.clone()
            }
            _ if !self.needs_data(index) => Coord::Index(self.known(index)),
            _ => Coord::Data(self.is_inside().select(self.value(index)?, Expr::index(extent))),
        })
    }
}

impl Graph {
    /// [`Self::gather`] from the constants that `table` is decoded from, if there are any.
    pub(crate) fn look_up(&self, table: Tensor, coords: &[Coord]) -> Option<Expr> {
        let node = &self[table];
        let (Op::Map(body), true) = (&node.op, self.is_decoded(node)) else { return None };
        let place = Place { coords, shape: &node.shape };
        // An index that no read depends on would go unchecked.
        let is_read = |var: &Var| body.reads().iter().any(|read| read.uses(var));
        let mut data = axis_coords(&node.shape).into_iter().zip(coords);
        if data.any(|(at, it)| matches!(it, Coord::Data(_)) && !at.as_var().is_some_and(is_read)) {
            return None;
        }
        let mut done = FxHashMap::<&Expr, Expr>::default();
        for part in body.parts() {
            let new = |operand: &Expr| done[operand].clone();
            let rebuilt = match part.kind() {
                Kind::Const(_) => part.clone(),
                Kind::Index(index) => place.value(index)?.cast(part.dtype()),
                Kind::Load(source, at) => {
                    let axes = at.iter().zip(&self[*source].shape);
                    let at: Option<Vec<_>> = axes.map(|(at, it)| place.coord(at, it)).collect();
                    self.gather(*source, at?)
                }
                Kind::Unary(op, a) => new(a).unary(*op),
                Kind::Binary(op, a, b) => new(a).binary(*op, new(b)),
                Kind::Select(condition, a, b) => new(condition).select(new(a), new(b)),
                Kind::Dequantize(quantized) => quantized.map(new).into(),
                Kind::Cast(a) => new(a).cast(part.dtype()),
                Kind::Bitcast(a) => new(a).bitcast(part.dtype()),
                Kind::Guard(all, a, b) if !all.iter().any(|it| place.needs_data(it)) => {
                    Expr::guard(all.iter().map(|it| place.known(it)), new(a), new(b))
                }
                Kind::Guard(..) | Kind::Gather(..) | Kind::Result(_) | Kind::MulAdd(..) => {
                    return None;
                }
            };
            done.insert(part, rebuilt);
        }
        done.remove(body)
    }
}
