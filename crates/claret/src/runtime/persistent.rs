//! Merges small launches into persistent kernels, where a device has those.
//!
//! Each distinct persistent kernel is compiled as a whole, so they are cut where a model's layers
//! repeat.

use std::ops::Range;

use claret_schedule::Launch;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::call::Call;
use super::prefetch;
use super::sharing::share_arguments;

/// The most members of a persistent kernel. Its arguments cost the host more than the launch by then.
const MOST_MEMBERS: usize = 12;
/// The lengths of the layers whose repetition is noticed.
const PERIODS: Range<usize> = 3..65;
/// Workers overlap nothing between one of their turns and the next. So only launches of at most this
/// [load](Launch::load) may need several turns, and only a few.
const LIGHT_LOAD: u64 = 12 << 20;
const MOST_TURNS: u64 = 4;

/// Whether `launch` is as quick in a persistent kernel whose workers together hold `capacity` of its
/// groups.
pub fn suits(launch: &Launch, capacity: u64) -> bool {
    let is_light = launch.load <= LIGHT_LOAD || launch.streamed.is_some();
    launch.most_groups <= capacity * if is_light { MOST_TURNS } else { 1 }
}

/// The calls for `launches`, of which those that `can_merge` run on so many `workers`. If a number of
/// bytes `ahead` is given, they prefetch that far.
pub fn merge(
    launches: &[Launch],
    workers: u32,
    ahead: Option<u64>,
    can_merge: impl Fn(&Launch) -> bool,
) -> Vec<Call> {
    let prefetches = match ahead {
        Some(ahead) => prefetch::plan(launches, ahead, workers),
        None => vec![Vec::new(); launches.len()],
    };
    let call = |range: Range<usize>| match &launches[range.clone()] {
        [only] => only.into(),
        members => Call::persistent(members, &prefetches[range], workers),
    };
    let kinds = launches.iter().map(|launch| can_merge(launch).then_some(launch.id)).collect_vec();
    let mut calls = cut(&kinds).into_iter().map(call).collect_vec();
    share_arguments(&mut calls);
    calls
}

/// Cuts launches into calls, given the kernel of each one that may be merged.
fn cut(kinds: &[Option<u128>]) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    for layer in layers(kinds) {
        let mut start = layer.start;
        for run in kinds[layer].chunk_by(|a, b| a.is_some() && b.is_some()) {
            let count = run.len().div_ceil(MOST_MEMBERS);
            let ends = (0..=count).map(|piece| start + run.len() * piece / count);
            runs.extend(ends.tuple_windows().map(|(start, end)| start..end));
            start += run.len();
        }
    }

    // Runs that are used once may only compile so many kernels that are compiled elsewhere too.
    let mut allowance = MOST_MEMBERS + kinds.iter().unique().count() / 2;
    let uses = runs.iter().map(|run| &kinds[run.clone()]).counts();
    let mut seen = FxHashSet::default();
    let mut calls = Vec::new();
    for run in runs {
        let own = &kinds[run.clone()];
        let again = own.iter().filter(|&kind| !seen.insert(kind)).count();
        let cost = if uses[own] > 1 || own.len() == 1 { 0 } else { again };
        if cost <= allowance {
            allowance -= cost;
            calls.push(run);
        } else {
            calls.extend(run.map(|at| at..at + 1));
        }
    }
    calls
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

    /// A letter is a kernel that may be merged, and a dot one that may not.
    fn check(expected: &str) {
        let steps = expected.replace(' ', "");
        let kinds = steps.bytes().map(|it| (it != b'.').then_some(it.into())).collect_vec();
        assert_eq!(cut(&kinds).into_iter().map(|range| &steps[range]).join(" "), expected);
    }

    #[test]
    fn layers_that_repeat_share_a_persistent_kernel() {
        check("e qapnfgn qapnfgn qapnfgz");
        check("stuvw ebf ebf ghij klm klm klm");
        check("ab . cd ab . cd");
    }

    #[test]
    fn long_runs_are_cut_evenly() {
        check("abcdefgh ijklmnop qrstuvwxy");
    }

    #[test]
    fn kernels_are_not_compiled_again_and_again() {
        check("abcde . ebdac . cadbe . dcbae . b d a e c . . fg");
        check("");
    }
}
