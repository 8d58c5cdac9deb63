//! Makes gangs take turns in a grid-stride loop, whose work-items step by the size of the whole range.
//!
//! One gang alone would touch a cache line in every few pages. Taking turns interchanges that loop with
//! the one over gangs, so that memory is read in order, as the author meant.

use crate::ir::{Binary, Function, Kind, Loop, Op, Query, Region, Stmt, Type, Value};

/// A step is a short expression, such as the product of two sizes.
const MAX_STEP_DEPTH: u32 = 4;

/// `function` has no barrier, and no local memory.
pub(crate) fn interchange(function: &mut Function) {
    let mut body = std::mem::take(&mut function.body);
    in_outermost_loops(function, &mut body);
    function.body = body;
}

fn in_outermost_loops(function: &mut Function, region: &mut Region) {
    for stmt in &mut region.stmts {
        let Stmt::Construct(construct) = stmt else { continue };
        if let Kind::Loop(repeated) = &mut construct.kind {
            if strides_grid(function, repeated) {
                repeated.body.stmts.push(Stmt::Do(function.push(Op::Yield, Type::VOID, &[])));
            }
            continue;
        }
        for nested in construct.regions_mut() {
            in_outermost_loops(function, nested);
        }
    }
}

fn strides_grid(function: &Function, repeated: &Loop) -> bool {
    let strides = |(&parameter, &next): (&Value, &Value)| {
        // An `int` that is stepped by a `size_t` is widened first, and truncated afterwards.
        let bare = |value: Value| match function[value].op {
            Op::Convert(_) => function[value].operands[0],
            _ => value,
        };
        let sum = &function[bare(next)];
        let is_sum = matches!(sum.op, Op::Binary(Binary::Add) | Op::Advance);
        is_sum
            && sum.operands.iter().any(|&it| it == parameter || bare(it) == parameter)
            && sum.operands.iter().any(|&it| spans_grid(function, it, 0))
    };
    repeated.parameters.iter().zip(repeated.next().unwrap_or_default()).any(strides)
}

fn spans_grid(function: &Function, step: Value, depth: u32) -> bool {
    let node = &function[step];
    match node.op {
        Op::Query(Query::GlobalSize | Query::GroupCount, _) => true,
        Op::Convert(_) | Op::Binary(Binary::Mul) if depth < MAX_STEP_DEPTH => {
            node.operands.iter().any(|&factor| spans_grid(function, factor, depth + 1))
        }
        _ => false,
    }
}
