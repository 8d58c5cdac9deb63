//! Calls, and the choice among overloads.

use super::{Entity, Parser};
use crate::ast::{ExprId, ExprKind, FunctionId};
use crate::builtins::Builtin;
use crate::diagnostic::{Result, fail};
use crate::parse::convert::Distance;
use crate::token::Token;

impl Parser<'_> {
    /// Reads the arguments for the function `name`.
    pub(super) fn call(&mut self, name: Token) -> Result<ExprId> {
        let declared = match self.names.get(name.symbol) {
            Some(Entity::Function) => self.overloads[&name.symbol].clone(),
            Some(_) => return fail(name.at, "this is not a function, and cannot be called"),
            None => Vec::new(),
        };
        // A program's overloads join the built-in ones, and its other functions hide them.
        let is_hidden = declared.iter().any(|&id| !self.tree[id].is_overloadable);
        let builtin = if is_hidden { None } else { self.builtin(name) };
        if declared.is_empty() && builtin.is_none() {
            return self.undeclared(name);
        }
        self.expect("(")?;
        let mut arguments = self.list(")", Self::assignment)?;
        for argument in &mut arguments {
            *argument = self.decayed(*argument);
        }

        let ranked = declared.iter().filter_map(|&id| Some((self.distances(id, &arguments)?, id)));
        let best = ranked.min_by(|a, b| a.0.cmp(&b.0));
        let is_exact =
            best.as_ref().is_some_and(|(it, _)| it.iter().all(|&it| it == Distance::Exact));
        if let Some(call) =
            builtin.filter(|_| !is_exact).and_then(|it| self.builtin_call(it, name, &arguments))
        {
            return Ok(call);
        }
        match (best, &declared[..]) {
            (Some((_, function)), _) => self.function_call(function, name, arguments),
            (None, &[function]) if builtin.is_none() => {
                self.function_call(function, name, arguments)
            }
            _ => {
                let types: Vec<_> = arguments.iter().map(|&it| self.type_name_of(it)).collect();
                let text = self.symbols.text(name.symbol);
                fail(name.at, format!("no '{text}' takes the arguments ({})", types.join(", ")))
            }
        }
    }

    /// The distance of each argument from its parameter, the greatest first.
    fn distances(&self, function: FunctionId, arguments: &[ExprId]) -> Option<Vec<Distance>> {
        let parameters = &self.tree[function].parameters;
        if parameters.len() != arguments.len() {
            return None;
        }
        let pairs = arguments.iter().zip(parameters);
        let distances =
            pairs.map(|(&argument, parameter)| self.distance(argument, parameter.ty.ty));
        let mut distances: Vec<_> = distances.collect::<Option<_>>()?;
        distances.sort_unstable_by(|a, b| b.cmp(a));
        Some(distances)
    }

    fn function_call(
        &mut self,
        function: FunctionId,
        name: Token,
        mut arguments: Vec<ExprId>,
    ) -> Result<ExprId> {
        let wanted = self.tree[function].parameters.len();
        if arguments.len() != wanted {
            let text = self.symbols.text(name.symbol);
            return fail(
                name.at,
                format!("'{text}' takes {wanted} arguments, not {}", arguments.len()),
            );
        }
        for (position, argument) in arguments.iter_mut().enumerate() {
            *argument = self.convert(*argument, self.tree[function].parameters[position].ty.ty)?;
        }
        Ok(self.add(ExprKind::Call(function, arguments), self.tree[function].result, name.at))
    }

    fn builtin_call(
        &mut self,
        builtin: Builtin,
        name: Token,
        arguments: &[ExprId],
    ) -> Option<ExprId> {
        let given: Vec<_> = arguments.iter().map(|&it| self.tree[it].ty).collect();
        let signature = builtin.signature(&given, &self.tree.types)?;
        let pairs = || arguments.iter().copied().zip(signature.parameters.iter().copied());
        if signature.parameters.len() != arguments.len()
            || pairs().any(|(it, ty)| self.distance(it, ty).is_none())
        {
            return None;
        }
        let arguments = pairs().map(|(argument, ty)| self.coerce(argument, ty)).collect();
        Some(self.add(ExprKind::Builtin(builtin, arguments), signature.result, name.at))
    }
}
