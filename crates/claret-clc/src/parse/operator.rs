//! The types of operators.

use claret_kernel::{BinaryOp, DType};

use super::Parser;
use crate::AddressSpace;
use crate::ast::{ExprId, ExprKind, Gives, Operator};
use crate::diagnostic::{Location, Result, fail};
use crate::types::{Number, Type};

const LONG: Number = Number::scalar(DType::I64);

impl Parser<'_> {
    /// `+`, `-`, `~` or `!`.
    pub(super) fn operate_on_one(
        &mut self,
        operator: &str,
        x: ExprId,
        at: Location,
    ) -> Result<ExprId> {
        let number = self.tree[x].ty.number();
        if operator == "!" {
            let truth = self.truth(x)?;
            let opposite = self.add(ExprKind::Complement(truth), self.tree[truth].ty, at);
            return Ok(self.coerce(opposite, number.map_or(Type::INT, |it| it.truth().into())));
        }
        let Some(ty) = number.filter(|it| operator != "~" || !it.dtype.is_float()) else {
            return fail(at, format!("'{operator}' cannot take a '{}'", self.type_name_of(x)));
        };
        let x = self.coerce(x, ty.promoted());
        let kind = match operator {
            "-" => ExprKind::Negate(x),
            "~" => ExprKind::Complement(x),
            _ => ExprKind::Convert(x),
        };
        Ok(self.add(kind, ty.promoted(), at))
    }

    pub(super) fn operate(
        &mut self,
        operator: &str,
        a: ExprId,
        b: ExprId,
        at: Location,
    ) -> Result<ExprId> {
        let [a, b] = [a, b].map(|it| self.decayed(it));
        let result = match (Operator::of(operator), self.tree[a].ty, self.tree[b].ty) {
            (None, ..) => self.logical(operator, a, b, at)?,
            (Some(it), Type::Number(x), Type::Number(y)) => self.arithmetic(it, [a, b], [x, y], at),
            (Some(it), ..) => self.pointer_arithmetic(it, a, b, at)?,
        };
        result.map_or_else(|| self.mismatched(operator, [a, b], at), Ok)
    }

    fn mismatched<T>(&self, operator: &str, operands: [ExprId; 2], at: Location) -> Result<T> {
        let [a, b] = operands.map(|it| self.type_name_of(it));
        fail(at, format!("'{operator}' cannot take '{a}' and '{b}'"))
    }

    fn logical(
        &mut self,
        operator: &str,
        a: ExprId,
        b: ExprId,
        at: Location,
    ) -> Result<Option<ExprId>> {
        let (x, y) = (self.tree[a].ty, self.tree[b].ty);
        if !x.is_vector() && !y.is_vector() {
            let (a, b) = (self.truth(a)?, self.truth(b)?);
            let decided = self.constant((operator == "||").into(), at);
            let operands = if operator == "||" { [a, decided, b] } else { [a, b, decided] };
            let truth = self.add(ExprKind::Conditional(operands), Type::BOOL, at);
            return Ok(Some(self.coerce(truth, Type::INT)));
        }
        let Some(ty) = x.number().zip(y.number()).and_then(|(x, y)| x.common(y)) else {
            return Ok(None);
        };
        let [a, b] = [a, b].map(|it| self.coerce(it, ty));
        let op = if operator == "||" { BinaryOp::Or } else { BinaryOp::And };
        let kind = ExprKind::Binary(op, self.truth(a)?, self.truth(b)?);
        let truth = self.add(kind, ty.with(DType::Bool), at);
        Ok(Some(self.coerce(truth, ty.truth())))
    }

    fn arithmetic(
        &mut self,
        Operator { op, is_swapped }: Operator,
        operands: [ExprId; 2],
        [x, y]: [Number; 2],
        at: Location,
    ) -> Option<ExprId> {
        use BinaryOp::*;
        let has_float = x.dtype.is_float() || y.dtype.is_float();
        let ty = match op {
            Rem | And | Or | Xor | Shl | Shr if has_float => return None,
            Shl | Shr if y.is_vector() && !x.is_vector() => x.promoted().common(y)?,
            Shl | Shr => (!y.is_vector() || x.lanes == y.lanes).then_some(x.promoted())?,
            _ => x.common(y)?,
        };
        let [a, b] = operands.map(|it| self.coerce(it, ty));
        Some(match op {
            Eq | Ne | Lt | Le => {
                let (a, b) = if is_swapped { (b, a) } else { (a, b) };
                let truth = self.add(ExprKind::Binary(op, a, b), ty.with(DType::Bool), at);
                self.coerce(truth, ty.truth())
            }
            Shl | Shr => {
                let mask = self.integer(i64::from(ty.dtype.bits()) - 1, ty, at);
                let count = self.add(ExprKind::Binary(And, b, mask), ty, at);
                self.add(ExprKind::Binary(op, a, count), ty, at)
            }
            _ => {
                let kind =
                    self.contracted(op, [a, b], ty, at).unwrap_or(ExprKind::Binary(op, a, b));
                self.add(kind, ty, at)
            }
        })
    }

    /// A sum or a difference with a product, as a fused multiply-add.
    fn contracted(
        &mut self,
        op: BinaryOp,
        [a, b]: [ExprId; 2],
        ty: Number,
        at: Location,
    ) -> Option<ExprKind> {
        let may_contract = self.items[self.position - 1].may_contract;
        if !(may_contract
            && matches!(op, BinaryOp::Add | BinaryOp::Sub)
            && matches!(ty.dtype, DType::F32 | DType::F64))
        {
            return None;
        }
        let factors = [a, b].map(|it| match self.tree[it].kind {
            ExprKind::Binary(BinaryOp::Mul, x, y) => Some((x, y)),
            _ => None,
        });
        let mut signed =
            |it| if op == BinaryOp::Sub { self.add(ExprKind::Negate(it), ty, at) } else { it };
        match factors {
            [Some((x, y)), _] => Some(ExprKind::MulAdd([x, y, signed(b)])),
            [_, Some((x, y))] => Some(ExprKind::MulAdd([signed(x), y, a])),
            _ => None,
        }
    }

    /// The bytes of what a pointer points to. As in GNU C, `void` has one.
    fn stride(&self, pointer: ExprId, at: Location) -> Result<i64> {
        match self.tree.types.pointee(self.tree[pointer].ty).filter(|it| it.ty != Type::Void) {
            Some(pointee) => Ok(self.complete_layout(pointee, at)?.size as i64),
            None => Ok(1),
        }
    }

    fn pointer_arithmetic(
        &mut self,
        operator: Operator,
        a: ExprId,
        b: ExprId,
        at: Location,
    ) -> Result<Option<ExprId>> {
        use BinaryOp::*;
        let (x, y) = (self.tree[a].ty, self.tree[b].ty);
        let is_address = |ty: Type| ty.is_pointer() || ty.is_integer();
        Ok(match operator.op {
            Add if x.is_integer() && y.is_pointer() => {
                self.pointer_arithmetic(operator, b, a, at)?
            }
            op @ (Add | Sub) if x.is_pointer() && y.is_integer() => {
                let stride = self.stride(a, at)?;
                let index = self.coerce(b, LONG);
                Some(self.add(
                    ExprKind::Advance(a, index, if op == Sub { -stride } else { stride }),
                    x,
                    at,
                ))
            }
            Sub if self.tree.types.are_compatible(x, y) && x.is_pointer() => {
                let stride = self.stride(a, at)?.max(1);
                let [a, b] = [a, b].map(|it| self.coerce(it, LONG));
                let bytes = self.add(ExprKind::Binary(Sub, a, b), LONG, at);
                let is_power = stride.count_ones() == 1;
                let (op, right) =
                    if is_power { (Shr, stride.ilog2().into()) } else { (Div, stride) };
                let right = self.integer(right, LONG, at);
                Some(self.add(ExprKind::Binary(op, bytes, right), LONG, at))
            }
            Eq | Ne | Lt | Le if is_address(x) && is_address(y) => {
                let operands = [a, b].map(|it| self.coerce(it, LONG));
                self.arithmetic(operator, operands, [LONG; 2], at)
            }
            _ => None,
        })
    }

    /// The operator `?:`.
    pub(super) fn choose(
        &mut self,
        condition: ExprId,
        arms: [ExprId; 2],
        at: Location,
    ) -> Result<ExprId> {
        let arms @ [a, b] = arms.map(|it| self.decayed(it));
        let (x, y) = (self.tree[a].ty, self.tree[b].ty);
        let mask = self.tree[condition].ty.number().filter(|it| it.is_vector());
        let ty = match (x, y, mask) {
            (Type::Number(x), Type::Number(y), Some(mask)) => {
                let common = if x == y && x.dtype != DType::Bool { Some(x) } else { x.common(y) };
                let common = common.filter(|it| [1, mask.lanes].contains(&it.lanes));
                common.map(|it| mask.with(it.dtype).into())
            }
            (.., Some(_)) => None,
            (Type::Number(x), Type::Number(y), None) => x.common(y).map(Type::from),
            (Type::Void, ..) | (_, Type::Void, _) => Some(Type::Void),
            (_, Type::Pointer(_), _) if self.is_null(a) => Some(y),
            _ => self.distance(b, x).filter(|_| x.number().is_none()).map(|_| x),
        };
        let Some(ty) = ty else { return self.mismatched("?:", arms, at) };
        let condition = match mask {
            Some(mask) => self.high_bits(condition, mask, at)?,
            None => self.truth(condition)?,
        };
        let [a, b] = arms.map(|it| self.coerce(it, ty));
        Ok(self.add(ExprKind::Conditional([condition, a, b]), ty, at))
    }

    /// Whether the highest bit of each lane is set.
    fn high_bits(&mut self, mask: ExprId, ty: Number, at: Location) -> Result<ExprId> {
        if ty.dtype.is_float() {
            return fail(at, format!("the condition of '?:' cannot be a '{ty}'"));
        }
        let signed = self.coerce(mask, ty.signed());
        let zero = self.integer(0, ty.signed(), at);
        Ok(self.add(ExprKind::Binary(BinaryOp::Lt, signed, zero), ty.with(DType::Bool), at))
    }

    pub(super) fn assign(
        &mut self,
        target: ExprId,
        value: ExprId,
        gives: Gives,
        at: Location,
    ) -> Result<ExprId> {
        let expr = &self.tree[target];
        let ty = expr.ty;
        let repeats = |picks: &[u8]| (1..picks.len()).any(|it| picks[..it].contains(&picks[it]));
        match (expr.object, &expr.kind) {
            (None, _) => {
                return fail(at, "this is a value, not an object, so it cannot be assigned");
            }
            (Some(it), _) if it.is_const || it.space == AddressSpace::Constant => {
                return fail(at, "this is constant, so it cannot be assigned");
            }
            (_, ExprKind::Swizzle(_, picks)) if repeats(picks) => {
                return fail(at, "a component cannot be assigned twice at once");
            }
            _ if matches!(ty, Type::Array(..)) => return fail(at, "an array cannot be assigned"),
            _ => self.complete_layout(ty.into(), at)?,
        };
        if let Some(local) = self.variable_of(target) {
            self.tree[local].is_assigned = true;
        }
        let value = self.convert(value, ty)?;
        Ok(self.add(ExprKind::Assign { target, value, gives }, ty, at))
    }

    /// `target operator= operand`.
    pub(super) fn update(
        &mut self,
        operator: &str,
        target: ExprId,
        operand: ExprId,
        gives: Gives,
        at: Location,
    ) -> Result<ExprId> {
        let current = self.add(ExprKind::Current, self.tree[target].ty, at);
        let value = self.operate(operator, current, operand, at)?;
        self.assign(target, value, gives, at)
    }

    /// `++` or `--`.
    pub(super) fn increment(
        &mut self,
        operator: &str,
        target: ExprId,
        gives: Gives,
        at: Location,
    ) -> Result<ExprId> {
        let one = self.integer(1, Number::scalar(DType::I32), at);
        self.update(&operator[1..], target, one, gives, at)
    }
}
