//! Lets a launch take only some of a kernel's work-groups.

use std::convert::Infallible;

use crate::ir::{IndexOp, Op, Stmt};
use crate::passes::rewrite::{Outcome, rewrite};
use crate::{Builder, DType, Kernel};

/// `kernel` with a last argument, an `I32` that its groups along dimension 0 are numbered from. It
/// must not ask how many there are.
pub fn with_first_group(kernel: &Kernel) -> Kernel {
    let k = &Builder::with_tables(kernel.clone());
    let first = k.param(DType::I32);
    let Ok(()) = rewrite::<Infallible>(k, &kernel.body, |_, stmt| {
        Ok(match stmt {
            Stmt::Let(_, Op::GroupId(0)) => {
                Outcome::Became(k.group_id(0).index(IndexOp::Add, first))
            }
            _ => Outcome::Kept,
        })
    });
    k.finish()
}
