//! Merges small launches into persistent kernels, where a device has those.
//!
//! A persistent kernel holds each of its members' code once, and is compiled as a whole. So it may run
//! any number of alike layers, but only so much distinct code.

use std::ops::Range;

use claret_kernel::Target;
use claret_opencl::{Membership, ScriptSize, Step};
use claret_schedule::Launch;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::call::Call;
use super::prefetch::{self, Prefetch};
use super::script;
use super::slabs::Location;

/// The most lines of code in a persistent kernel, which one thread compiles while others do the rest.
const MOST_LINES: usize = 14_000;
/// The most [load](Launch::load) of one call, so that it can be cancelled soon.
const MOST_LOAD: u64 = 16 << 30;
/// The most buffers and scalars of one call. PTX 8.0 has room for a few more.
const MOST_ARGUMENTS: usize = 500;
/// The most entries in a table. They take local memory, and time at the start.
const MOST_ENTRIES: usize = 6 << 10;
/// The lengths of the layers whose repetition is noticed.
const PERIODS: Range<usize> = 3..65;
/// Workers overlap nothing between one of their turns and the next. So only launches of at most this
/// [load](Launch::load) may need several turns, and only a few.
const LIGHT_LOAD: u64 = 12 << 20;
const MOST_TURNS: u64 = 4;

/// A launch that may be a step of a persistent kernel.
#[derive(Clone, Copy)]
struct Candidate {
    member: u128,
    lines: usize,
    load: u64,
    /// The entries that it adds to a table, at most, and the most that it leaves room for.
    entries: usize,
    most_entries: usize,
}

impl Candidate {
    /// Nothing, unless `launch` is as quick in a persistent kernel.
    fn new(launch: &Launch, membership: Membership, prefetches: &[Prefetch]) -> Option<Self> {
        let is_light = launch.load <= LIGHT_LOAD || launch.streamed.is_some();
        let turns = if is_light { MOST_TURNS } else { 1 };
        let arguments = launch.buffers.len() + launch.params.len();
        let room = (membership.spare_bytes / size_of::<u64>()).min(2 * MOST_ENTRIES);
        (launch.most_groups <= u64::from(membership.capacity) * turns).then(|| Self {
            member: script::member_id(launch),
            lines: membership.lines,
            load: launch.load,
            entries: Step::entries(arguments, prefetches.len()),
            // The call's own arguments take at most as many as its records.
            most_entries: room.saturating_sub(ScriptSize::MOST_OVERHEAD) / 2,
        })
    }
}

/// The most that one call may have on a device.
#[derive(Clone, Copy)]
struct Limits {
    steps: usize,
    load: u64,
}

/// Whether `run` can be one call.
fn fits(run: &[Option<Candidate>], limits: Limits) -> bool {
    let Some(run) = run.iter().copied().collect::<Option<Vec<_>>>() else { return false };
    let entries: usize = run.iter().map(|step| step.entries).sum();
    let load = || run.iter().map(|step| step.load).fold(0, u64::saturating_add);
    let members = run.iter().unique_by(|step| step.member);
    run.len() <= limits.steps
        && run.iter().all(|step| entries <= step.most_entries)
        && load() <= limits.load
        && members.map(|member| member.lines).sum::<usize>() <= MOST_LINES
}

/// The calls for `launches`, of which those that have a `membership` may be merged. If a number of
/// bytes `ahead` is given, they prefetch that far.
pub fn merge(
    launches: &[Launch],
    target: &Target,
    ahead: Option<u64>,
    membership: impl Fn(&Launch) -> Option<Membership>,
    locate: &dyn Fn(usize) -> Location,
) -> Vec<Call> {
    let workers = target.compute_units;
    let prefetches = match ahead {
        Some(ahead) => prefetch::plan(launches, ahead, workers),
        None => vec![Vec::new(); launches.len()],
    };
    let candidate = |(launch, prefetches): (&Launch, &Vec<Prefetch>)| {
        Candidate::new(launch, membership(launch)?, prefetches)
    };
    let candidates = launches.iter().zip(&prefetches).map(candidate).collect_vec();
    let call = |range: Range<usize>| match &launches[range.clone()] {
        [only] => only.into(),
        steps => script::call(steps, &prefetches[range], workers, locate),
    };
    let limits = Limits {
        steps: Membership::most_steps(target),
        load: Launch::most_load(target).map_or(MOST_LOAD, |load| load.min(MOST_LOAD)),
    };
    cut(&candidates, limits).into_iter().flat_map(|run| within_arguments(run, &call)).collect()
}

/// The `call` for `run`, or those for its halves if that has too many arguments.
fn within_arguments(run: Range<usize>, call: &impl Fn(Range<usize>) -> Call) -> Vec<Call> {
    let whole = call(run.clone());
    if run.len() == 1 || whole.buffers.len() + whole.params.len() <= MOST_ARGUMENTS {
        return vec![whole];
    }
    let middle = run.start.midpoint(run.end);
    let halves = [run.start..middle, middle..run.end];
    halves.into_iter().flat_map(|half| within_arguments(half, call)).collect()
}

/// Adds `piece` to the last of `runs`, if they then fit in one call, or else after it.
fn extend(runs: &mut Vec<Range<usize>>, piece: Range<usize>, fits: impl Fn(Range<usize>) -> bool) {
    match runs.last_mut() {
        Some(last) if fits(last.start..piece.end) => last.end = piece.end,
        _ => runs.push(piece),
    }
}

/// Cuts launches into calls.
fn cut(candidates: &[Option<Candidate>], limits: Limits) -> Vec<Range<usize>> {
    let members = candidates.iter().map(|it| it.map(|step| step.member)).collect_vec();
    let fits = |run: Range<usize>| fits(&candidates[run], limits);
    let mut runs = Vec::new();
    // A layer is cut by itself, so that all its repetitions are cut alike.
    for layer in layers(&members) {
        let mut pieces = Vec::new();
        for at in layer {
            extend(&mut pieces, at..at + 1, fits);
        }
        match &pieces[..] {
            [whole] => extend(&mut runs, whole.clone(), fits),
            _ => runs.extend(pieces),
        }
    }

    // Runs that are used once may only compile so much that is compiled elsewhere too.
    let distinct = |run: Range<usize>| candidates[run].iter().flatten().unique_by(|it| it.member);
    let all_lines: usize = distinct(0..candidates.len()).map(|step| step.lines).sum();
    let mut allowance = MOST_LINES + all_lines / 2;
    let uses = runs.iter().map(|run| &members[run.clone()]).counts();
    let mut seen = FxHashSet::default();
    let mut calls = Vec::new();
    for run in runs {
        let mut repeated_lines = 0;
        for step in distinct(run.clone()) {
            if !seen.insert(step.member) {
                repeated_lines += step.lines;
            }
        }
        let is_used_once = uses[&members[run.clone()]] == 1;
        let cost = if is_used_once && run.len() > 1 { repeated_lines } else { 0 };
        if cost <= allowance {
            allowance -= cost;
            calls.push(run);
        } else {
            calls.extend(run.map(|at| at..at + 1));
        }
    }
    calls
}

/// Each repetition of whatever repeats, and the stretches between.
fn layers<T: Eq>(items: &[T]) -> Vec<Range<usize>> {
    let mut ends = vec![0];
    let mut at = 0;
    while at < items.len() {
        let repetitions = |period| {
            items[at..].chunks_exact(period).take_while(move |next| *next == &items[at..][..period])
        };
        match PERIODS.into_iter().find(|&period| repetitions(period).nth(1).is_some()) {
            Some(period) => {
                let end = at + period * repetitions(period).count();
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
    use crate::runtime::call::Form;

    /// A letter is a kernel that may be merged, of which eight fill a persistent kernel. A dot is
    /// one that may not.
    fn check(expected: &str) {
        let steps = expected.replace(' ', "");
        let candidate = |letter: u8| Candidate {
            member: letter.into(),
            lines: MOST_LINES / 8,
            load: 0,
            entries: 1,
            most_entries: MOST_ENTRIES,
        };
        let candidates = steps.bytes().map(|it| (it != b'.').then(|| candidate(it))).collect_vec();
        let calls = cut(&candidates, Limits { steps: 20, load: MOST_LOAD });
        assert_eq!(calls.into_iter().map(|range| &steps[range]).join(" "), expected);
    }

    #[test]
    fn layers_that_repeat_are_one_call() {
        check("eqapnfgqapnfgqapnfgz");
        check("stuvwebfebf ghijklmklmklm");
        check("ab . cd ab . cd");
    }

    #[test]
    fn a_call_has_only_so_much_code_and_so_many_steps() {
        check("abcdefgh ijklmnop qrstuvwx y");
        check("abcdefgh ij abcdefgh ij");
        check("abcabcabcabcabcabc abcabc");
    }

    #[test]
    fn a_call_has_only_so_many_arguments() {
        let call = |run: Range<usize>| Call {
            id: 0,
            kernels: Vec::new(),
            buffers: Vec::new(),
            params: (3 * run.start..3 * run.end).collect(),
            form: Form::Single { groups: 0 },
            is_piece: false,
        };
        let sizes = within_arguments(0..400, &call).iter().map(|it| it.params.len()).collect_vec();
        assert_eq!(sizes, [300; 4]);
    }

    #[test]
    fn kernels_are_not_compiled_again_and_again() {
        check("abcde . ebdac . cadbe . d c b a e . b d a e c . . fg");
        check("");
    }
}
