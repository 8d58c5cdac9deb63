//! The least and the greatest element of a whole tensor, as dynamic quantisation needs, are taken by
//! the kernel that writes it. An earlier kernel clears the [`Range`], and the next one reads it, so
//! the reduction needs no launch.

use claret_graph::fuse::{Anchor, Fused, Group, Rows, Store, volume};
use claret_graph::{Expr, Kind, Op, Tensor};
use claret_kernel::{BinaryOp, DType, DeviceClass, Target};
use itertools::Itertools;

use super::jobs::{Job, Scratch};
use super::norms::position;
use super::split::stores_with_results;
use crate::task::range::Range;

/// The jobs before a tensor's maker that are looked through for one to clear its range.
const MOST_JOBS_BACK: usize = 8;

pub(super) struct RangeFolder<'a> {
    pub fused: &'a Fused,
    pub scratch: &'a mut Scratch,
    pub target: &'a Target,
    pub most_tensors: usize,
}

/// The rows of `job`, if it has them and runs at all sizes.
fn unconditional_rows(job: &Job) -> Option<&Rows> {
    let Anchor::Rows(rows) = &job.groups[0].anchor else { return None };
    job.when.is_empty().then_some(rows)
}

/// A job that only makes `stores`, each of one element, on behalf of `group`.
fn scalar_job(group: &Group, stores: Vec<Store>) -> Job {
    let anchor = Anchor::Rows(Rows::default());
    Job::new(vec![Group { anchor, stores, origins: group.origins.clone() }])
}

impl RangeFolder<'_> {
    /// `jobs`, without the reductions that the makers of their tensors can do.
    pub fn fold(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        let target = self.target;
        let is_able = target.shuffle_width.is_some() && target.atomics32 && target.infinities;
        if target.class == DeviceClass::Cpu || !is_able {
            return jobs;
        }
        let mut done = Vec::new();
        let mut jobs = jobs.into_iter().peekable();
        while let Some(job) = jobs.next() {
            let Some(stores) = self.hand_to_makers(&job, &mut done) else {
                done.push(job);
                continue;
            };
            let group = &job.groups[0];
            match jobs.peek_mut().filter(|next| self.can_take_in(next, &stores)) {
                Some(next) => take_in(next, group, stores),
                None => done.push(scalar_job(group, stores)),
            }
        }
        done
    }

    fn has_room(&self, job: &Job, more_tensors: usize) -> bool {
        job.tensors() + more_tensors <= self.most_tensors
    }

    /// The tensor whose ends `job` finds, if that is all that it reduces.
    fn reduced_tensor(&self, job: &Job) -> Option<Tensor> {
        let rows = unconditional_rows(job)?;
        let term = rows.reductions.iter().map(|(_, term)| term).all_equal_value().ok()?;
        let load = match term.kind() {
            Kind::Cast(half) if half.dtype().is_half() => half,
            _ => term,
        };
        let Kind::Load(tensor, coords) = load.kind() else { return None };
        let node = &self.fused.graph[*tensor];
        let applies = rows.axes.is_empty()
            && term.dtype() == DType::F32
            && rows.reductions.iter().all(|(op, _)| matches!(op, BinaryOp::Min | BinaryOp::Max))
            && !job.groups[0].stores.iter().any(|store| store.varies_along(&rows.over))
            && !matches!(node.op, Op::Update { .. })
            && volume(&rows.over) == node.count()
            && self.fused.address(*tensor, coords) == position(&rows.over);
        applies.then_some(*tensor)
    }

    /// Has some of the `earlier` jobs do the reductions of `job`, and gives its stores in terms of
    /// what they leave.
    fn hand_to_makers(&mut self, job: &Job, earlier: &mut Vec<Job>) -> Option<Vec<Store>> {
        let of = self.reduced_tensor(job)?;
        let makers = earlier.iter().positions(|job| job.stores(of)).collect_vec();
        let first = *makers.first()?;
        if !makers.iter().all(|&at| self.has_room(&earlier[at], 1)) {
            return None;
        }

        let range = Range { of, keys: self.scratch.add(DType::U32, vec![Range::ENDS.into()]) };
        for at in makers {
            earlier[at].ranges.push(range);
        }
        let group = &job.groups[0];
        let mut near = earlier[..first].iter_mut().rev().take(MOST_JOBS_BACK);
        match near.find(|job| unconditional_rows(job).is_some() && self.has_room(job, 1)) {
            Some(clearer) => clearer.scalars.extend(range.clearing()),
            None => earlier.insert(first, scalar_job(group, range.clearing())),
        }
        let ends = unconditional_rows(job)?.reductions.iter().map(|(op, _)| range.end(*op));
        Some(stores_with_results(&group.stores, &ends.collect_vec()))
    }

    /// Whether `job` is elementwise work that can compute `stores` for itself.
    fn can_take_in(&self, job: &Job, stores: &[Store]) -> bool {
        let parts = Expr::parts_of(stores.iter().map(|store| &store.value));
        let sources = parts.into_iter().filter_map(Expr::source).unique().count();
        let gathers_one = |read: &Expr| {
            matches!(read.kind(), Kind::Gather(..)) && store_read_by(stores, read).is_some()
        };
        unconditional_rows(job).is_some_and(|rows| rows.reductions.is_empty())
            && self.has_room(job, stores.len() + sources)
            && !job.groups[0].exprs().flat_map(Expr::reads).any(gathers_one)
    }
}

fn store_read_by<'a>(stores: &'a [Store], read: &Expr) -> Option<&'a Store> {
    stores.iter().find(|store| Some(store.tensor) == read.source())
}

/// Makes `job` compute the `stores` of `group` wherever it reads them, and write them once.
fn take_in(job: &mut Job, group: &Group, stores: Vec<Store>) {
    let computed = |read: Expr| store_read_by(&stores, &read).map_or(read, |it| it.value.clone());
    let own = &mut job.groups[0];
    for store in &mut own.stores {
        store.value = store.value.replace_reads(computed);
    }
    own.origins.extend(&group.origins);
    job.scalars.extend(stores);
}
