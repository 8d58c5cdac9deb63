//! With one row, as in decoding, a norm goes into the products that read it. Each of their work-groups
//! works out the row's statistics again, which takes less time than a launch would.

use claret_graph::Kind;
use claret_graph::fuse::{Anchor, Fused, Group, Rows, Store, extents, volume};
use claret_kernel::index::flatten;
use claret_kernel::{Index, Target, Var};
use itertools::Itertools;

use super::jobs::{Job, When};
use super::siblings::left_side;
use crate::templates::gemv;

/// The position of `axes`, counted row-major.
pub(super) fn position(axes: &[Var]) -> Index {
    flatten(&axes.iter().map(Index::from).collect_vec(), &extents(axes))
}

/// `product`, working out for itself what the `norm` stores, if its left operand is just that.
fn with_norm(
    product: &Job,
    norm: &Group,
    rows: &Rows,
    store: &Store,
    target: &Target,
) -> Option<Job> {
    let (axes, a) = left_side(&product.groups[0])?;
    let read = a.without_float_casts();
    let Kind::Load(source, coords) = read.kind() else { return None };
    let own_axis = |at: &Index| at.as_var().cloned();
    let (from, to): (Vec<Var>, Vec<Index>) = store
        .coords
        .iter()
        .zip(coords)
        .filter_map(|(at, to)| Some((own_axis(at)?, to.clone())))
        .unzip();
    let placed = |index: Index| {
        index.substitute(&|var| Some(to[from.iter().position(|it| it == var)?].clone()))
    };
    let stores = product.groups.iter().flat_map(|group| &group.stores);
    let applies = *source == store.tensor
        && product.storage.is_some()
        && axes.g.is_empty()
        && rows.axes.iter().chain(&rows.over).all(|axis| from.contains(axis))
        && placed(position(&rows.over)) == position(&axes.k)
        && placed(position(&rows.axes)) == position(&axes.m)
        && volume(&rows.over) == volume(&axes.k)
        && !stores.flat_map(|it| it.value.reads()).any(|it| it.source() == Some(store.tensor))
        && gemv::takes_statistics(target, axes, rows.reductions.len());
    if !applies {
        return None;
    }

    let value = store.value.with_axes(&from, &to);
    let normalized = a.replace_parts(|part| (part == read).then(|| value.clone()));
    let mut fused = product.clone();
    fused.statistics =
        rows.reductions.iter().map(|(op, body)| (*op, body.with_axes(&from, &to))).collect();
    for group in &mut fused.groups {
        if let Anchor::Contract { a, .. } = &mut group.anchor {
            *a = normalized.clone();
        }
        group.origins.extend(&norm.origins);
    }
    Some(fused)
}

/// If job `number` is a norm that all its readers can take in: when they do, and what they become.
fn readers_with_norm(
    fused: &Fused,
    jobs: &[Job],
    number: usize,
    target: &Target,
) -> Option<(When, Vec<(usize, Job)>)> {
    /// The jobs after a norm that are looked through for its readers.
    const NEAR: usize = 8;

    let norm = &jobs[number].groups[0];
    let (Anchor::Rows(rows), [store]) = (&norm.anchor, &norm.stores[..]) else { return None };
    let one_row = When { conditions: [-volume(&rows.axes) + 1].into(), expected: true };
    if rows.reductions.is_empty()
        || one_row.is_impossible()
        || fused.output_position(store.tensor).is_some()
    {
        return None;
    }
    let reads_it = |group: &Group| group.sources().contains(&store.tensor);
    let near = jobs.iter().enumerate().skip(number + 1).take(NEAR);
    let readers = near.filter(|(_, job)| job.groups.iter().any(reads_it));
    let taken = readers.map(|(at, job)| Some((at, with_norm(job, norm, rows, store, target)?)));
    let taken: Vec<_> = taken.collect::<Option<_>>()?;

    let groups = || taken.iter().flat_map(|(_, job)| &job.groups);
    let has_own_schedule =
        groups().flat_map(|group| &group.origins).any(|&it| fused.graph.schedule(it).is_some());
    let are_all = groups().count() == fused.readers(store.tensor);
    (are_all && !has_own_schedule).then_some((one_row, taken))
}

/// `jobs`, with both ways to run each norm that its readers can take in.
pub(super) fn fold_norms(fused: &Fused, jobs: Vec<Job>, target: &Target) -> Vec<Job> {
    let mut ways = jobs.iter().map(|job| vec![job.clone()]).collect_vec();
    for number in 0..jobs.len() {
        let Some((one_row, readers)) = readers_with_norm(fused, &jobs, number, target) else {
            continue;
        };
        let more_rows = When { expected: false, ..one_row.clone() };
        ways[number][0].when.push(more_rows.clone());
        for (reader, mut job) in readers {
            ways[reader][0].when.push(more_rows.clone());
            job.when.push(one_row.clone());
            ways[reader].push(job);
        }
    }
    ways.into_iter().flatten().filter(|job| !job.when.iter().any(When::is_impossible)).collect()
}
