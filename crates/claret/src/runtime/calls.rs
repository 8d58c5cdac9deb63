//! Groups a plan's steps into launches.
//!
//! Where a device can run a chain of kernels in one launch, small steps are chained. Each distinct
//! chain is compiled as a whole, so they are cut where a model's layers repeat.

use std::ops::Range;
use std::sync::Arc;

use claret_kernel::{DType, Kernel, Scalar, fingerprint};
use claret_schedule::{Slot, Step};
use itertools::Itertools;
use rustc_hash::FxHashSet;

/// The most kernels in a chain. Its arguments cost the host more than the launch by then.
const LONGEST_CHAIN: usize = 10;
/// The lengths of the layers whose repetition is noticed.
const PERIODS: Range<usize> = 3..65;
/// A chain's workers overlap nothing between one of their turns and the next. So only steps of at
/// most this [load](Step::load) may need several turns, and only a few.
const LIGHT_LOAD: u64 = 12 << 20;
const MOST_TURNS: u64 = 4;

/// One launch.
#[derive(Clone)]
pub struct Call {
    /// Equal for equal kernels.
    pub id: u128,
    /// One kernel, or a chain of them.
    pub kernels: Vec<Arc<Kernel>>,
    pub buffers: Vec<Slot>,
    pub params: Vec<Scalar>,
    pub grid: [u32; 3],
}

impl From<&Step> for Call {
    fn from(step: &Step) -> Self {
        let Step { id, kernel, buffers, params, grid, .. } = step;
        let kernels = vec![kernel.clone()];
        Self { id: *id, kernels, buffers: buffers.clone(), params: params.clone(), grid: *grid }
    }
}

/// Whether `step` is as quick in a chain whose workers together hold `capacity` of its groups.
pub fn suits_chain(step: &Step, capacity: u64) -> bool {
    step.most_groups <= capacity * if step.load <= LIGHT_LOAD { MOST_TURNS } else { 1 }
}

/// The launches of `steps`, of which those that `suit` are chained on this many `workers`.
pub fn chained(steps: &[Step], workers: u32, suit: impl Fn(&Step) -> bool) -> Vec<Call> {
    let call = |range: Range<usize>| match &steps[range] {
        [only] => only.into(),
        steps => {
            let groups = steps.iter().map(|step| Scalar::int(DType::U32, step.grid[0].into()));
            Call {
                id: fingerprint(&steps.iter().map(|step| step.id).collect_vec()),
                kernels: steps.iter().map(|step| step.kernel.clone()).collect(),
                buffers: steps.iter().flat_map(|step| step.buffers.clone()).collect(),
                params: steps.iter().flat_map(|step| step.params.clone()).chain(groups).collect(),
                grid: [workers, 1, 1],
            }
        }
    };
    let kinds = steps.iter().map(|step| suit(step).then_some(step.id)).collect_vec();
    cut(&kinds).into_iter().map(call).collect()
}

/// Cuts steps into launches, given the kernel of each one that may be chained.
fn cut(kinds: &[Option<u128>]) -> Vec<Range<usize>> {
    let mut chains = Vec::new();
    for layer in layers(kinds) {
        let mut start = layer.start;
        for run in kinds[layer].chunk_by(|a, b| a.is_some() && b.is_some()) {
            let count = run.len().div_ceil(LONGEST_CHAIN);
            let ends = (0..=count).map(|piece| start + run.len() * piece / count);
            chains.extend(ends.tuple_windows().map(|(start, end)| start..end));
            start += run.len();
        }
    }
    // Chains that are used once may only compile so many kernels that are compiled elsewhere too.
    let (uses, mut seen) =
        (chains.iter().map(|it| &kinds[it.clone()]).counts(), FxHashSet::default());
    let mut allowance = LONGEST_CHAIN + kinds.iter().unique().count() / 2;
    let launches = |chain: &Range<usize>| {
        let own = &kinds[chain.clone()];
        let again = own.iter().filter(|&kind| !seen.insert(kind)).count();
        let left = allowance.checked_sub(if uses[own] > 1 || own.len() == 1 { 0 } else { again });
        allowance = left.unwrap_or(allowance);
        let length = if left.is_some() { own.len() } else { 1 };
        chain.clone().step_by(length).map(move |start| start..start + length)
    };
    chains.iter().flat_map(launches).collect()
}

/// Each turn of whatever repeats, and the stretches between.
fn layers<T: Eq>(items: &[T]) -> Vec<Range<usize>> {
    let mut ends = vec![0];
    let mut at = 0;
    while at < items.len() {
        let turns = |period| {
            items[at..].chunks_exact(period).take_while(move |turn| *turn == &items[at..][..period])
        };
        match PERIODS.into_iter().find(|&period| turns(period).nth(1).is_some()) {
            Some(period) => {
                let end = at + period * turns(period).count();
                ends.extend((at..=end).step_by(period));
                at = end;
            }
            None => at += 1,
        }
    }
    ends.push(items.len());
    ends.into_iter().dedup().tuple_windows().map(|(start, end)| start..end).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is a kernel that may be chained, and a dot one that may not.
    fn check(expected: &str) {
        let steps = expected.replace(' ', "");
        let kinds = steps.bytes().map(|it| (it != b'.').then_some(it.into())).collect_vec();
        assert_eq!(cut(&kinds).into_iter().map(|range| &steps[range]).join(" "), expected);
    }

    #[test]
    fn layers_that_repeat_share_a_chain() {
        check("e qapnfgn qapnfgn qapnfgz");
        check("stuvw ebf ebf ghij klm klm klm");
        check("ab . cd ab . cd");
    }

    #[test]
    fn long_runs_are_cut_evenly() {
        check("abcdefg hijklmn opqrstuv");
    }

    #[test]
    fn kernels_are_not_compiled_again_and_again() {
        check("abcde . ebdac . cadbe . d c b a e . . fg");
        check("");
    }
}
