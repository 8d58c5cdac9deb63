//! What a kernel is, with no knowledge of graphs or drivers: the [`Index`] algebra, the meaning
//! of each [`Scalar`] operation, the kernel [`ir`] with its [`Builder`], and the [`Target`] that
//! a kernel is made for.

mod analysis;
pub mod index;
pub mod ir;
mod pages;
mod passes;
pub mod routine;
mod target;
mod types;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use analysis::uniformity::Uniformity;
pub use analysis::verify::{VerifyError, verify};
pub use index::{Index, Var};
pub use ir::Kernel;
pub use ir::builder::Builder;
pub use ir::storage::{Buffer, Place, Variable};
pub use ir::summation::{BLOCK_TERMS, BlockedSum, Compensated};
pub use ir::value::{Operand, Value};
pub use pages::pages_to_fill;
pub use passes::first_group::with_first_group;
pub use passes::images::in_images;
pub use passes::imitate::imitate;
pub use passes::legalize::{Workaround, legalize, math, workarounds};
pub use target::fragment::{Bit, Fragment, Position};
pub use target::machine::Machine;
pub use target::matrix_unit::{MatrixUnit, UnitRecord};
pub use target::{Capability, DeviceClass, PanelShape, Target};
pub use types::dtype::{DType, Type};
pub use types::narrow::{Minifloat, Narrow};
pub use types::scalar::{BinaryOp, Scalar, UnaryOp, identity};

/// A 128-bit digest of `item`. Shared expression trees are compared by it, which costs the same
/// at any depth and needs no interning table that would outlive a model.
pub fn fingerprint(item: &impl std::hash::Hash) -> u128 {
    use siphasher::sip128::{Hasher128, SipHasher13};
    let mut hasher = SipHasher13::new();
    item.hash(&mut hasher);
    hasher.finish128().as_u128()
}

/// Locks a mutex that guards no invariant which a panic could leave broken, so that one failed
/// call does not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
