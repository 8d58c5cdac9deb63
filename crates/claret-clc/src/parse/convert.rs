//! Conversions, implicit and explicit.

use claret_kernel::{DType, Scalar};

use super::Parser;
use crate::ast::{ExprId, ExprKind};
use crate::diagnostic::{Location, Result, fail};
use crate::types::{Number, Qualified, Type};

/// How far a conversion is from none, which decides among overloads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    Exact,
    Promotion,
    Conversion,
    Splat,
    /// Between pointers to different types.
    Doubtful,
}

impl Parser<'_> {
    /// A pointer to the first element of an array, and anything else as it is.
    pub(super) fn decayed(&mut self, value: ExprId) -> ExprId {
        let expr = &self.tree[value];
        let Type::Array(element, _) = expr.ty else { return value };
        let at = expr.at;
        let mut qualifiers = expr.object.unwrap_or_default();
        qualifiers.alignment = 0;
        let ty = self.tree.types.inner(element).ty;
        let pointer = self.tree.types.pointer_to(Qualified { ty, qualifiers });
        if let Some(local) = self.variable_of(value) {
            self.tree[local].is_addressed = true;
        }
        self.add(ExprKind::AddressOf(value), pointer, at)
    }

    pub(super) fn is_null(&self, mut value: ExprId) -> bool {
        let points_to_void = |ty| self.tree.types.pointee(ty).is_some_and(|it| it.ty == Type::Void);
        loop {
            let expr = &self.tree[value];
            match expr.kind {
                ExprKind::Constant(it) => return !it.dtype().is_float() && it.bits() == 0,
                ExprKind::Convert(inner) if expr.ty.is_integer() || points_to_void(expr.ty) => {
                    value = inner
                }
                _ => return false,
            }
        }
    }

    /// `None` if there is no implicit conversion. `value` is not an array.
    pub(super) fn distance(&self, value: ExprId, to: Type) -> Option<Distance> {
        let types = &self.tree.types;
        let from = self.tree[value].ty;
        match (from, to) {
            _ if types.are_compatible(from, to) => Some(Distance::Exact),
            (Type::Number(from), Type::Number(to)) => match (from.is_vector(), to.is_vector()) {
                (true, _) => None,
                (false, true) => Some(Distance::Splat),
                _ if from.promoted() == to => Some(Distance::Promotion),
                _ if (from.dtype, to.dtype) == (DType::F32, DType::F64) => {
                    Some(Distance::Promotion)
                }
                _ => Some(Distance::Conversion),
            },
            (_, Type::Pointer(_) | Type::Event) if self.is_null(value) => {
                Some(Distance::Conversion)
            }
            (Type::Pointer(_), Type::BOOL) => Some(Distance::Conversion),
            (Type::Pointer(from), Type::Pointer(to)) => {
                let (from, to) = (types.inner(from), types.inner(to));
                let has_void = from.ty == Type::Void || to.ty == Type::Void;
                let distance = if has_void { Distance::Conversion } else { Distance::Doubtful };
                (from.qualifiers.space == to.qualifiers.space).then_some(distance)
            }
            (_, Type::Sampler) if from.is_integer() => Some(Distance::Conversion),
            _ => None,
        }
    }

    /// Converts as an assignment does.
    pub(super) fn convert(&mut self, value: ExprId, to: Type) -> Result<ExprId> {
        let value = self.decayed(value);
        if self.distance(value, to).is_none() {
            return self.inconvertible(value, to, self.tree[value].at);
        }
        Ok(self.coerce(value, to))
    }

    fn inconvertible<T>(&self, value: ExprId, to: Type, at: Location) -> Result<T> {
        let from = self.tree[value].ty;
        let advice = match (from, to) {
            (Type::Number(a), Type::Number(b)) if a.lanes == b.lanes => {
                format!(": use convert_{b}")
            }
            (Type::Pointer(_), Type::Pointer(_)) => ", which is in another address space".into(),
            (Type::Image(a, _), Type::Image(b, _)) if a == b => {
                ", which has another access qualifier".into()
            }
            _ => String::new(),
        };
        let types = &self.tree.types;
        fail(
            at,
            format!("'{}' cannot be converted to '{}'{advice}", types.name(from), types.name(to)),
        )
    }

    /// Makes a conversion that is known to be allowed.
    pub(super) fn coerce(&mut self, value: ExprId, to: impl Into<Type>) -> ExprId {
        let to = to.into();
        let expr = &self.tree[value];
        let at = expr.at;
        match (expr.ty, to) {
            (from, _) if from == to => value,
            (Type::Number(from), Type::Number(vector)) if from.lanes < vector.lanes => {
                let lane = self.coerce(value, Type::scalar(vector.dtype));
                self.add(ExprKind::Convert(lane), to, at)
            }
            _ => self.add(ExprKind::Convert(value), to, at),
        }
    }

    pub(super) fn cast(&mut self, value: ExprId, to: Type, at: Location) -> Result<ExprId> {
        let value = self.decayed(value);
        let from = self.tree[value].ty;
        let is_allowed = to == Type::Void
            || (from.is_pointer() && to.is_integer())
            || (from.is_integer() && to.is_pointer())
            || self.distance(value, to).is_some();
        if !is_allowed {
            return self.inconvertible(value, to, at);
        }
        let is_truth = from == Type::BOOL && to.number().is_some_and(|it| it.dtype.is_int());
        let value = if is_truth { value } else { self.coerce(value, to) };
        Ok(self.add(ExprKind::Convert(value), to, at))
    }

    /// Whether each lane of a number or a pointer is not zero.
    pub(super) fn truth(&mut self, value: ExprId) -> Result<ExprId> {
        let value = self.decayed(value);
        let expr = &self.tree[value];
        let lanes = match expr.ty {
            Type::Number(number) => number.lanes,
            Type::Pointer(_) => 1,
            _ => {
                return fail(
                    expr.at,
                    format!("a '{}' is neither true nor false", self.type_name_of(value)),
                );
            }
        };
        let ty = Number { dtype: DType::Bool, lanes }.into();
        match expr.kind {
            ExprKind::Convert(inner) if self.tree[inner].ty == ty => Ok(inner),
            _ => Ok(self.coerce(value, ty)),
        }
    }

    pub(super) fn condition(&mut self, value: ExprId) -> Result<ExprId> {
        if self.tree[value].ty.is_vector() {
            return fail(self.tree[value].at, "a condition cannot be a vector: use any() or all()");
        }
        self.truth(value)
    }

    pub(super) fn promoted_integer(&mut self, value: ExprId) -> Result<ExprId> {
        match self.tree[value].ty {
            ty @ Type::Number(number) if ty.is_integer() => {
                Ok(self.coerce(value, number.promoted()))
            }
            _ => fail(
                self.tree[value].at,
                format!("this must be an integer, not a '{}'", self.type_name_of(value)),
            ),
        }
    }

    /// `value` in each lane of a `ty`.
    pub(super) fn integer(&mut self, value: i64, ty: Number, at: Location) -> ExprId {
        self.add(ExprKind::Constant(Scalar::int(ty.dtype, value)), ty, at)
    }

    pub(super) fn lanes_of(&self, values: &[ExprId]) -> usize {
        values
            .iter()
            .map(|&it| self.tree[it].ty.number().map_or(1, |it| usize::from(it.lanes)))
            .sum()
    }

    /// A vector of the lanes of `values`.
    pub(super) fn vector(
        &mut self,
        ty: Number,
        mut values: Vec<ExprId>,
        at: Location,
    ) -> Result<ExprId> {
        let given = self.lanes_of(&values);
        if given != usize::from(ty.lanes) {
            return fail(at, format!("a '{ty}' has {} components, not {given}", ty.lanes));
        }
        for value in &mut values {
            let lanes = self.lanes_of(&[*value]) as u8;
            *value = self.convert(*value, Number { lanes, ..ty }.into())?;
        }
        Ok(self.add(ExprKind::Vector(values), ty, at))
    }
}
