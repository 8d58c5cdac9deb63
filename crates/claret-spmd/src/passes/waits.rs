//! Finds spin loops, in which a work-item only watches memory until another one changes it. In a gang it
//! could be waiting for one of its own lanes, which would never run.

use crate::ir::{Atomic, Function, Item, Kind, Node, Op, Region};

pub(crate) fn has_spin_loop(function: &Function) -> bool {
    let mut is_found = false;
    function.body.walk(&mut |item| {
        if let Item::Construct(construct) = item
            && let Kind::Loop(repeated) = &construct.kind
        {
            is_found |= spins(function, &repeated.body);
        }
    });
    is_found
}

fn spins(function: &Function, body: &Region) -> bool {
    let mut does_watch = false;
    let mut does_work = false;
    body.walk(&mut |item| {
        if let Item::Do(value) = item {
            let node = &function[value];
            does_watch |= watches(function, node);
            does_work |= node.op.has_effects() && node.op != Op::Fence && !watches(function, node);
        }
    });
    does_watch && !does_work
}

/// Whether `node` reads a flag or tries a lock. An update that is retried expects a new value each time.
fn watches(function: &Function, node: &Node) -> bool {
    match node.op {
        Op::Load(access) => access.is_volatile,
        Op::Atomic(Atomic::Combine(_), _) => function.as_constant(node.operands[1]) == Some(0),
        Op::Atomic(..) => function.is_constant(node.operands[1]),
        _ => false,
    }
}
