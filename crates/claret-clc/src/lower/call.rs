//! Inlines calls.

use claret_spmd::ir::{self, Value, Values};

use super::place::Binding;
use super::{Frame, Linked, Lowerer};
use crate::ast::{Expr, ExprId, FunctionId};
use crate::builtins::{Argument, Builtin, Call};
use crate::diagnostic::Location;
use crate::memory::Object;
use crate::types::Type;

/// What a built-in function counts as. It takes time even if its operations all exist already.
const BUILTIN_STEPS: usize = 64;

impl Lowerer<'_> {
    pub(super) fn call(
        &mut self,
        call: &Expr,
        function: FunctionId,
        arguments: &[ExprId],
    ) -> Value {
        let Some(linker) = self.linker.filter(|_| !self.calls.is_empty()) else {
            self.fail_as_not_constant(call.at);
            return self.zero(call.ty);
        };
        let arguments: Values = arguments.iter().map(|&argument| self.value(argument)).collect();
        match linker.resolve(self.linked(function)) {
            Ok(function) if self.calls.contains(&function) => {
                let name = linker.name(function.unit, linker.function(function).name);
                self.fail(
                    call.at,
                    format!("this call of '{name}' is recursive, which OpenCL C forbids"),
                );
            }
            Ok(function) => return self.inline(function, &arguments, call.at),
            Err(message) => self.fail(call.at, message),
        }
        self.zero(call.ty)
    }

    pub(super) fn inline(
        &mut self,
        linked: Linked<FunctionId>,
        arguments: &[Value],
        at: Location,
    ) -> Value {
        let b = self.b;
        let linker = self.linker.expect("only linking inlines");
        let tree = &linker.units[linked.unit].tree;
        let function = &tree[linked.id];
        let body = function.body.as_ref().expect("it was resolved");
        let is_entry = self.calls.is_empty();
        let result = function
            .result
            .is_aggregate()
            .then(|| self.temporary(tree.types.layout_of(function.result.into()), at));
        let caller = std::mem::replace(&mut self.frame, Frame::new(tree, linked.unit));
        self.calls.push(linked);
        self.frame.result = result;
        self.frame.has_labels = !tree[body.compound].labels.is_empty();
        if self.holds_sought(body.compound) {
            self.frame.sought = Some(b.variable(ir::Type::I32));
            self.stop_seeking();
        }
        for (&id, &argument) in body.parameters.iter().zip(arguments) {
            let local = &tree[id];
            // Another caller's struct may change during the call.
            if !local.is_assigned
                && !local.is_addressed
                && (is_entry || !local.ty.ty.is_aggregate())
            {
                self.frame.bindings.insert(id, Binding::Value(argument));
            } else {
                let place = self.local(id, function.at);
                self.write(&place, argument, false);
            }
        }
        let is_held = function.result != Type::Void && result.is_none();
        let results = b.block(|exit| {
            self.frame.exit = Some(exit);
            self.statement(body.compound);
            is_held.then(|| self.zero(function.result)).into_iter().collect()
        });
        self.calls.pop();
        self.frame = caller;
        result.or(results.first().copied()).unwrap_or_else(|| self.zero(function.result))
    }

    pub(super) fn leave_function(&mut self, value: Option<ExprId>) {
        let tree = self.frame.tree;
        let mut results = Values::new();
        if let Some(expr) = value {
            let value = self.value(expr);
            match self.frame.result {
                Some(result) => {
                    let source = self.source(expr, value);
                    Object::at(result).fill(self.b, &tree.types, tree[expr].ty, Some(source));
                }
                None if tree[expr].ty == Type::Void => {}
                None => results.push(value),
            }
        }
        self.b.jump(self.frame.exit.expect("statements are in functions"), &results);
    }

    pub(super) fn builtin(&mut self, call: &Expr, builtin: Builtin, arguments: &[ExprId]) -> Value {
        let tree = self.frame.tree;
        let argument = |&id: &ExprId| Argument { value: self.value(id), ty: tree[id].ty };
        let arguments: Vec<_> = arguments.iter().map(argument).collect();
        if self.fault.is_some() || !self.b.is_reachable() {
            return self.zero(call.ty);
        }
        self.steps += BUILTIN_STEPS;
        let value = builtin.emit(&Call {
            b: self.b,
            types: &tree.types,
            arguments: &arguments,
            result: call.ty,
            required_group_size: self.required_group_size,
        });
        value.unwrap_or_else(|| self.zero(call.ty))
    }
}
