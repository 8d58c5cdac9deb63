//! Passes from IR to IR.

pub(crate) mod barriers;
pub(crate) mod dead;
pub(crate) mod grid_stride;
pub(crate) mod legalize;
mod locate;
mod promote;
mod rewrite;
mod slots;
pub(crate) mod split;
mod ssa;
mod unroll;
pub(crate) mod waits;

use self::rewrite::Rewriter;
use crate::Builder;
use crate::ir::{Function, Item, Kind};

/// A round may uncover work for the next, as when unrolling makes an array's indices constant.
const MAX_ROUNDS: usize = 8;

/// Makes values of variables, unrolls loops, promotes slots, and simplifies, until little is left.
pub(crate) fn optimize(function: Function) -> Function {
    in_rounds(function, unroll::BUDGET)
}

/// The same with no unrolling.
pub(crate) fn simplify(function: Function) -> Function {
    in_rounds(function, 0)
}

fn in_rounds(mut function: Function, mut unrolling_budget: usize) -> Function {
    let mut is_simplified = false;
    for _ in 0..MAX_ROUNDS {
        is_simplified &= function.variables.is_empty();
        tidy(&mut function);
        let usage = slots::Usage::of(&function);
        let trips = unroll::plan(&function, &usage, &mut unrolling_budget);
        let builder = Builder::like(&function);
        let promotion = promote::Promotion::new(&builder, &usage);
        let is_idle =
            trips.is_empty() && promotion.is_empty() && !has_invariant_parameters(&function);
        if is_simplified && is_idle {
            return function;
        }
        Rewriter::new(&function, &builder, promotion).unrolling(trips).run();
        function = builder.take();
        is_simplified = true;
    }
    tidy(&mut function);
    function
}

/// Leaves no variable, and nothing that is unused.
pub(crate) fn tidy(function: &mut Function) {
    ssa::remove_variables(function);
    dead::remove(function);
}

fn has_invariant_parameters(function: &Function) -> bool {
    let mut is_found = false;
    function.body.walk(&mut |item| {
        if let Item::Construct(construct) = item
            && let Kind::Loop(repeated) = &construct.kind
        {
            is_found |= repeated.next().is_none()
                || (0..repeated.parameters.len()).any(|position| repeated.is_invariant(position));
        }
    });
    is_found
}
