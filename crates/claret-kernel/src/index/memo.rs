//! Remembers divisions and proofs, which are most of the algebra's work and come again and again.

use std::cell::RefCell;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::Index;

/// Results, by their operands' digests.
#[derive(Default)]
struct Memo {
    divisions: FxHashMap<[u128; 2], (Index, Index)>,
    sign_proofs: FxHashMap<u128, bool>,
}

thread_local! {
    static CURRENT: RefCell<Option<Memo>> = const { RefCell::new(None) };
}

/// Gives the thread back the memo that it had before.
struct Restore(Option<Memo>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Does `work` with this thread's algebra memoised, which changes no result. The memo ends with it,
/// so that nothing outlives its model.
pub fn memoizing<T>(work: impl FnOnce() -> T) -> T {
    let _outer = Restore(CURRENT.replace(Some(Memo::default())));
    work()
}

fn recall<K: Eq + Hash, V: Clone>(
    table: impl Fn(&mut Memo) -> &mut FxHashMap<K, V>,
    key: K,
    compute: impl FnOnce() -> V,
) -> V {
    if let Some(known) = CURRENT.with_borrow_mut(|memo| table(memo.as_mut()?).get(&key).cloned()) {
        return known;
    }
    let result = compute();
    CURRENT.with_borrow_mut(|memo| table(memo.as_mut()?).insert(key, result.clone()));
    result
}

/// The quotient and remainder that `divide` gives for these operands.
pub(super) fn division(
    operands: [&Index; 2],
    divide: impl FnOnce() -> (Index, Index),
) -> (Index, Index) {
    recall(|memo| &mut memo.divisions, operands.map(|operand| operand.0.fingerprint), divide)
}

/// Whether `prove` shows that `index` is not negative.
pub(super) fn sign_proof(index: &Index, prove: impl FnOnce() -> bool) -> bool {
    recall(|memo| &mut memo.sign_proofs, index.0.fingerprint, prove)
}
