//! Rewrites from kernel IR to kernel IR.

pub(crate) mod first_group;
pub(crate) mod images;
pub(crate) mod imitate;
pub(crate) mod legalize;
mod rewrite;
