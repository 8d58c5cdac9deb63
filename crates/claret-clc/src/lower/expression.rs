//! The values of expressions. That of an aggregate is its address.

use claret_kernel::DType;
use claret_spmd::ir::{Binary, Conversion, Element, Value, Values};
use claret_spmd::{Arm, Typed};

use super::Lowerer;
use crate::ast::{Expr, ExprId, ExprKind, Gives};
use crate::builtins::convert_number;
use crate::memory::Object;
use crate::types::{Number, Type};

/// The number that a scalar or a vector of this type is converted as.
fn as_number(ty: Type) -> Number {
    ty.number().unwrap_or(Number::scalar(if ty == Type::Sampler { DType::U32 } else { DType::U64 }))
}

impl Lowerer<'_> {
    pub(super) fn value(&mut self, id: ExprId) -> Value {
        let expr = &self.frame.tree[id];
        if expr.object.is_some()
            || matches!(
                expr.kind,
                ExprKind::Member(..) | ExprKind::Swizzle(..) | ExprKind::Lane(..)
            )
        {
            return self.load(id);
        }
        self.nested(expr.at, |this| this.compute(expr)).unwrap_or_else(|| self.zero(expr.ty))
    }

    fn load(&mut self, id: ExprId) -> Value {
        let tree = self.frame.tree;
        if let ExprKind::Global(global) = tree[id].kind
            && let Some(known) = tree[global].known
        {
            self.steps += 1;
            return self.b.number(known, 1).value;
        }
        let place = self.place(id);
        self.read(&place)
    }

    fn typed(&mut self, id: ExprId) -> Typed {
        Typed { value: self.value(id), dtype: as_number(self.frame.tree[id].ty).dtype }
    }

    fn compute(&mut self, expr: &Expr) -> Value {
        let b = self.b;
        match expr.kind {
            ExprKind::Constant(value) => b.number(value, as_number(expr.ty).lanes).value,
            ExprKind::AddressOf(object) => self.address(object),
            ExprKind::Convert(x) => self.convert(x, expr.ty),
            ExprKind::Negate(x) => b.negate(self.typed(x)).value,
            ExprKind::Complement(x) => b.complement(self.typed(x)).value,
            ExprKind::Binary(op, left, right) => {
                let [left, right] = self.operands([left, right]);
                b.arithmetic(op, left, right).value
            }
            ExprKind::MulAdd(operands) => {
                let [x, y, z] = self.operands(operands);
                b.fma(x.value, y.value, z.value)
            }
            ExprKind::Advance(pointer, index, stride) => {
                let [pointer, index] = self.operands([pointer, index]);
                b.advance(pointer.value, b.with(Binary::Mul, index.value, stride))
            }
            ExprKind::Conditional(operands) => self.conditional(expr, operands),
            ExprKind::Comma(first, second) => {
                self.value(first);
                self.value(second)
            }
            ExprKind::Vector(ref parts) => {
                let lanes: Values =
                    parts.iter().flat_map(|&part| b.unpack(self.value(part))).collect();
                b.pack(&lanes)
            }
            ExprKind::Call(function, ref arguments) => self.call(expr, function, arguments),
            ExprKind::Builtin(builtin, ref arguments) => self.builtin(expr, builtin, arguments),
            ExprKind::Assign { target, value, gives } if !self.calls.is_empty() => {
                self.assign(target, value, gives)
            }
            ExprKind::Current => {
                self.read(self.frame.targets.last().expect("it is in an assignment"))
            }
            ExprKind::Statements(compound, result) if !self.calls.is_empty() => {
                self.statement(compound);
                match result {
                    Some(result) => self.value(result),
                    None => self.zero(Type::Void),
                }
            }
            _ => {
                self.fail_as_not_constant(expr.at);
                self.zero(expr.ty)
            }
        }
    }

    /// Evaluates from the left, but `x += f()` reads `x` after the call.
    fn operands<const N: usize>(&mut self, operands: [ExprId; N]) -> [Typed; N] {
        let tree = self.frame.tree;
        let unconverted = match tree[operands[0]].kind {
            ExprKind::Convert(x) => x,
            _ => operands[0],
        };
        if !matches!(tree[unconverted].kind, ExprKind::Current) {
            return operands.map(|it| self.typed(it));
        }
        let mut values = std::array::from_fn(|it| self.typed(operands[(it + 1) % N]));
        values.rotate_right(1);
        values
    }

    fn assign(&mut self, target: ExprId, source: ExprId, gives: Gives) -> Value {
        let place = self.place(target);
        let old = (gives == Gives::Old).then(|| self.read(&place));
        self.frame.targets.push(place);
        let value = self.value(source);
        let place = self.frame.targets.pop().expect("it was pushed");
        self.write(&place, value, self.source(source, value).qualifiers.is_packed);
        old.unwrap_or(value)
    }

    fn convert(&mut self, x: ExprId, to: Type) -> Value {
        let b = self.b;
        let from = self.frame.tree[x].ty;
        let mut x = self.typed(x);
        if to == Type::Void {
            return self.zero(to);
        }
        if from == to || (from.is_pointer() && to.is_pointer()) {
            return x.value;
        }
        if from.is_pointer() {
            x.value = b.convert(Conversion::ToAddress, Element::I64, x.value);
        }
        let value = convert_number(b, x, as_number(to));
        if to.is_pointer() {
            b.convert(Conversion::FromAddress, Element::Pointer, value)
        } else {
            value
        }
    }

    fn conditional(
        &mut self,
        expr: &Expr,
        operands @ [condition, then, otherwise]: [ExprId; 3],
    ) -> Value {
        let b = self.b;
        let tree = self.frame.tree;
        if tree[condition].ty.is_vector() {
            let [condition, then, otherwise] = operands.map(|it| self.value(it));
            return b.select(condition, then, otherwise);
        }
        let condition = self.value(condition);
        // Choosing between addresses would keep both aggregates in memory.
        let is_copied = expr.ty.is_aggregate() && b.as_constant(condition).is_none();
        let copy = is_copied.then(|| self.temporary(tree.types.layout_of(expr.ty.into()), expr.at));
        let results = b.branch(condition, |arm| {
            let arm = if arm == Arm::Then { then } else { otherwise };
            let value = self.value(arm);
            if let Some(copy) = copy {
                Object::at(copy).fill(b, &tree.types, expr.ty, Some(self.source(arm, value)));
            }
            Values::from_slice(&[copy.unwrap_or(value)])
        });
        results.first().copied().unwrap_or_else(|| self.zero(expr.ty))
    }
}
