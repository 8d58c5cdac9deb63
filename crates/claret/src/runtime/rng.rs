//! The keys from which a model's random operators make their numbers.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Error, Result, Tensor};

/// Counts the stages that have drawn random numbers in a session.
pub struct RngState {
    count: AtomicU32,
    /// For operators with no seed of their own. With none, they draw on the system's entropy.
    seed: Option<u64>,
}

impl RngState {
    pub fn new(seed: Option<u64>) -> Self {
        Self { count: 0.into(), seed }
    }

    /// The keys for one run of a stage, as [`claret_onnx::Imported::graph`] describes them.
    pub fn keys(&self, wanted: usize) -> Result<Vec<Tensor>> {
        if wanted == 0 {
            return Ok(Vec::new());
        }
        let count = self.count.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let key = |number: usize| {
            let chance = match self.seed {
                // Neighbouring seeds must not share keys.
                Some(seed) => seed.rotate_left(32) ^ number as u64,
                None => getrandom::u64().map_err(|error| {
                    Error::Tensor(format!("the system gives no random numbers: {error}"))
                })?,
            };
            Tensor::new([3], [count, chance as u32, (chance >> 32) as u32])
        };
        (0..wanted).map(key).collect()
    }
}
