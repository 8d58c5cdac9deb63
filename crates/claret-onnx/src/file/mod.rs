//! A model's files: reading and decoding them, and bringing what they hold into one form.

mod container;
mod external;
mod impostor;
pub(crate) mod labels;
pub(crate) mod load;
pub(crate) mod model;
mod order;
pub(crate) mod outline;
pub mod proto;
mod save;
pub(crate) mod supplied;
pub(crate) mod tensor;
pub(crate) mod weight;
