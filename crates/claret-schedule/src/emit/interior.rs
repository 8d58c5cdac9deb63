//! Code with no bounds checks, for the positions that are far from every edge.
//!
//! A CPU pays for each mask on each load, though nearly all windows lie inside their image.

use claret_kernel::index::{Role, Term};
use claret_kernel::ir::Stmt;
use claret_kernel::{Index, Var};

use super::Emitter;

/// What becomes of the conditions that are tested.
#[derive(Default)]
pub(super) enum Conditions {
    #[default]
    Tested,
    /// They are noted too. Of those that differ by a constant, only the strictest is kept.
    Noted(Interior),
    /// These are known to hold.
    Assumed(Interior),
}

/// Conditions that can be tested before a body of code.
pub(super) struct Interior {
    conditions: Vec<Index>,
    /// The number of the first variable that belongs to the body.
    first_own: usize,
}

/// The most that the body's own loops may move a condition, for their worst case to stand for all.
/// That admits the taps of a window.
const MOST_REACH: i128 = 32;

impl Interior {
    /// `condition` at the worst that the body's own loops can make it, if that is worth testing.
    fn strictest(&self, condition: &Index) -> Option<Index> {
        let is_own = |term: &&Term| {
            let mut is_own = |var: &Var| var.role() == Role::Local && var.id() >= self.first_own;
            Index::from((*term).clone()).any_var(&mut is_own)
        };
        let own = Index::from_terms(condition.terms().iter().filter(is_own).cloned(), 0);
        if own.is(0) {
            return Some(condition.clone());
        }
        let reach = own.range();
        let rest = condition - own;
        let is_near = reach.low >= -MOST_REACH && reach.high <= MOST_REACH;
        (is_near && !rest.is_uniform()).then(|| rest + reach.low as i64)
    }
}

fn implies(known: &Index, condition: &Index) -> bool {
    (condition - known).as_constant().is_some_and(|slack| slack >= 0)
}

impl Conditions {
    /// Whether `condition` is known to hold.
    pub(super) fn settle(&mut self, condition: &Index) -> bool {
        match self {
            Self::Tested => false,
            Self::Assumed(interior) => interior.strictest(condition).is_some_and(|strictest| {
                interior.conditions.iter().any(|known| implies(known, &strictest))
            }),
            Self::Noted(interior) => {
                if let Some(strictest) = interior.strictest(condition)
                    && !interior.conditions.iter().any(|known| implies(known, &strictest))
                {
                    interior.conditions.retain(|known| !implies(&strictest, known));
                    interior.conditions.push(strictest);
                }
                false
            }
        }
    }
}

impl Emitter<'_> {
    /// Writes `body`, and a copy for where all the conditions that it tests hold, leaving out
    /// those that its own loops move far. Calls do not nest.
    pub fn with_interior(&self, body: impl Fn()) {
        let empty = Interior { conditions: Vec::new(), first_own: self.locals.borrow().len() };
        let write = |conditions| {
            self.conditions.replace(conditions);
            (self.k.block(&body), self.conditions.take())
        };
        let (edge, Conditions::Noted(noted)) = write(Conditions::Noted(empty)) else {
            unreachable!("calls do not nest")
        };
        let tests = noted.conditions.iter().map(|it| self.holds(it));
        let Some(inside) = tests.reduce(|a, b| a & b) else {
            return body();
        };
        let (interior, _) = write(Conditions::Assumed(noted));
        self.k.push(Stmt::If { condition: inside.id(), then: interior, otherwise: edge });
    }
}
