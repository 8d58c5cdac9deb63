//! Every decision between a fused graph and a module: what is one launch, how weights are packed,
//! and for each size class the configs, split-K and the sharing of memory.

mod arenas;
mod attention;
mod bind;
mod blocks;
mod halves;
mod images;
mod jobs;
mod norms;
mod obstacles;
pub(crate) mod plan;
pub(crate) mod program;
mod ranges;
pub(crate) mod recipes;
mod records;
mod routing;
mod siblings;
mod split;
#[cfg(test)]
mod tests;
mod unfold;
mod unpack;
mod variant;
mod watchdog;
mod weights;
