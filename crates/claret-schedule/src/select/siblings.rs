//! Which neighbouring groups are one launch: products of one left operand with weights of one size and
//! form, and reductions of the same terms.

use claret_graph::fuse::{Anchor, Fused, Group, Rows, Store};
use claret_graph::{Axes, Expr, Graph, Kind, Matrices, Tensor};
use claret_kernel::ir::{Bias, Blocks};
use claret_kernel::{DType, DeviceClass, Target};

use super::blocks;
use super::halves::round_results;
use super::jobs::Job;
use super::routing;
use crate::task::Route;

/// How a product's constant right operand is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Storage {
    /// As its values, which take no more room when packed.
    Values,
    /// As codes, with their scales.
    Codes(Blocks),
}

/// How the weights of `group` are kept, if it is a product whose weights can be packed.
fn storage(
    graph: &Graph,
    group: &Group,
    route: Option<&Route>,
    target: &Target,
) -> Option<Storage> {
    let Anchor::Contract { axes, b, .. } = &group.anchor else { return None };
    let axes = &routing::weight_axes(axes, route);
    Matrices::sizes(graph, b, axes)?;
    if b.is_view() || b.dtype() == DType::I8 {
        return Some(Storage::Values);
    }
    // Weights that the model rounds to 16 bits need not be, if it rounds the results too.
    let may_be_exact = matches!(b.kind(), Kind::Dequantize(_)) || round_results(&group.stores);
    let blocks = blocks::of(graph, axes, b)?;
    let has_records = target.class != DeviceClass::Cpu && blocks.bias != Bias::Levels;
    let decodes = has_records || target.panel.is_some();
    (may_be_exact && decodes).then_some(Storage::Codes(blocks))
}

/// The bits of `operand` as a `dtype`, with its padding still outermost.
fn retyped(operand: &Expr, dtype: DType) -> Expr {
    match operand.kind() {
        Kind::Guard(conditions, inside, fill) => {
            Expr::guard(conditions.clone(), retyped(inside, dtype), fill.bitcast(dtype))
        }
        // That is what its buffer holds, so it can be copied.
        Kind::Load(..) if dtype == operand.dtype().carrier() => {
            Expr::new(dtype, operand.kind().clone())
        }
        _ => operand.bitcast(dtype),
    }
}

/// The job of `group` alone. Kernels take 8-bit floats as they do the bytes of integers.
fn own_job(graph: &Graph, group: &Group, target: &Target) -> Job {
    if let Anchor::Contract { axes, a, b } = &group.anchor
        && let DType::Narrow(format) = a.dtype()
    {
        let anchor = Anchor::Contract {
            axes: axes.clone(),
            a: retyped(a, DType::U8),
            b: retyped(b, DType::I8),
        };
        let job = own_job(graph, &Group { anchor, ..group.clone() }, target);
        return Job { encoding: Some(format), ..job };
    }
    let packed = |group: Group, route: Option<Route>| {
        let storage = storage(graph, &group, route.as_ref(), target)?;
        Some(Job { storage: Some(storage), route, ..Job::new(vec![group]) })
    };
    let job = match routing::find(graph, group) {
        Some((stacked, route)) => packed(stacked, Some(route)),
        None => packed(group.clone(), None),
    };
    job.unwrap_or_else(|| Job::new(vec![group.clone()]))
}

/// The axes and the left operand of a product.
pub(super) fn left_side(group: &Group) -> Option<(&Axes, &Expr)> {
    let Anchor::Contract { axes, a, .. } = &group.anchor else { return None };
    Some((axes, a))
}

/// The stores of `first` and `second` in terms of both anchors' results, one each, if the second
/// reads the first's only where they are written. Of the first's, only what `is_needed` is stored.
fn joined_stores(
    first: &Group,
    second: &Group,
    is_needed: impl Fn(Tensor) -> bool,
) -> Option<Vec<Store>> {
    let maker = |read: &Expr| first.stores.iter().find(|store| Some(store.tensor) == read.source());
    let is_in_place = |read: &Expr| {
        let Some(store) = maker(read) else { return true };
        matches!(read.kind(), Kind::Load(_, coords) if *coords == store.coords)
    };
    if !second.exprs().flat_map(Expr::reads).all(is_in_place) {
        return None;
    }
    let joined = |store: &Store| {
        let value = store.value.replace_parts(|part| match part.kind() {
            Kind::Result(_) => Some(Expr::result(1, part.dtype())),
            _ => maker(part).map(|store| store.value.clone()),
        });
        Store { value, ..store.clone() }
    };
    let kept = first.stores.iter().filter(|store| is_needed(store.tensor)).cloned();
    Some(kept.chain(second.stores.iter().map(joined)).collect())
}

struct Merger<'a> {
    fused: &'a Fused,
    target: &'a Target,
    most_tensors: usize,
}

impl Merger<'_> {
    /// The stores of `first` and `second` as one epilogue, if they can be.
    fn joined_stores(&self, first: &Group, second: &Group) -> Option<Vec<Store>> {
        let sources = second.sources();
        let is_needed = |tensor: Tensor| {
            let others = self.fused.readers(tensor) - usize::from(sources.contains(&tensor));
            others > 0 || self.fused.output_position(tensor).is_some()
        };
        joined_stores(first, second, is_needed)
    }

    /// Adds the reduction `next` to that of `job`, if it takes the same terms, as a range's two ends do.
    fn merge_reductions(&self, job: &mut Job, next: &Job) -> Option<()> {
        let first = &job.groups[0];
        let second = &next.groups[0];
        let (Anchor::Rows(rows), Anchor::Rows(others)) = (&first.anchor, &second.anchor) else {
            return None;
        };
        let ([(_, terms)], [(_, other_terms)]) = (&rows.reductions[..], &others.reductions[..])
        else {
            return None;
        };
        let is_alike = terms == other_terms && rows.axes == others.axes && rows.over == others.over;
        if !is_alike || job.tensors() + next.tensors() > self.most_tensors {
            return None;
        }
        let reductions = [&rows.reductions[..], &others.reductions].concat();
        let group = Group {
            anchor: Anchor::Rows(Rows { reductions, ..rows.clone() }),
            stores: self.joined_stores(first, second)?,
            origins: &first.origins | &second.origins,
        };
        *job = Job::new(vec![group]);
        Some(())
    }

    /// Adds the product `next` to `job`, if they can be one launch.
    fn merge_products(&self, job: &mut Job, next: &Job) -> Option<()> {
        let group = &next.groups[0];
        let is_alike =
            left_side(&job.groups[0])? == left_side(group)? && job.storage? == next.storage?;
        if !is_alike
            || job.route != next.route
            || job.results > 1
            || job.tensors() + next.tensors() > self.most_tensors
        {
            return None;
        }

        let sources = group.sources();
        let mut written = job.groups.iter().flat_map(|group| &group.stores);
        let mut group = group.clone();
        if written.any(|store| sources.contains(&store.tensor)) {
            // One epilogue takes both, as when one product gates the other.
            let [first] = &mut job.groups[..] else { return None };
            group.stores = self
                .joined_stores(first, &group)
                .filter(|_| self.target.class != DeviceClass::Cpu)?;
            first.stores.clear();
            job.results = 2;
        }
        job.groups.push(group);
        job.is_rounded &= next.is_rounded;
        Some(())
    }
}

/// The jobs of `fused`, in order.
pub(super) fn jobs(fused: &Fused, target: &Target, most_tensors: usize) -> Vec<Job> {
    let merger = Merger { fused, target, most_tensors };
    let mut jobs: Vec<Job> = Vec::new();
    for group in &fused.groups {
        let next = own_job(&fused.graph, group, target);
        let merge = |job: &mut Job| {
            merger.merge_products(job, &next).or_else(|| merger.merge_reductions(job, &next))
        };
        if jobs.last_mut().and_then(merge).is_none() {
            jobs.push(next);
        }
    }
    jobs
}
