//! Where 16-bit floats are enough.

use claret_graph::fuse::{Anchor, Fused, Group, Store};
use claret_graph::{Expr, Kind, Tensor};
use claret_kernel::DType;
use itertools::Itertools;
use rustc_hash::FxHashSet;

/// The narrowest type that holds every value of `operand`.
fn own_type(operand: &Expr) -> DType {
    match operand.kind() {
        Kind::Cast(half) if half.dtype().is_half() => half.dtype(),
        Kind::Guard(_, inside, padding) if *padding == padding.literal(0.0) => own_type(inside),
        _ => operand.dtype(),
    }
}

/// The narrowest type that holds every value of all of `operands`.
pub(super) fn stored_type<'a>(operands: impl IntoIterator<Item = &'a Expr>) -> DType {
    let types = operands.into_iter().map(own_type).collect_vec();
    if types[0].is_int() || types.iter().all_equal() { types[0] } else { DType::F32 }
}

/// Whether `stores` use the anchor's results only after rounding them, or what is made of them, to
/// 16 bits.
pub(super) fn round_results(stores: &[Store]) -> bool {
    let mut precise = FxHashSet::default();
    for part in Expr::parts_of(stores.iter().map(|store| &store.value)) {
        let is_result = matches!(part.kind(), Kind::Result(_));
        let has_precise_operand = part.operands().iter().any(|operand| precise.contains(operand));
        if !part.dtype().is_half() && (is_result || has_precise_operand) {
            precise.insert(part);
        }
    }
    !stores.iter().any(|store| precise.contains(&store.value))
}

fn multiplied(group: &Group) -> Vec<&Expr> {
    match &group.anchor {
        Anchor::Rows(_) | Anchor::Opaque { .. } => vec![],
        Anchor::Contract { a, b, .. } => vec![a, b],
        Anchor::Attention(attention) => vec![&attention.query, &attention.key, &attention.value],
    }
}

fn sources<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> FxHashSet<Tensor> {
    exprs.into_iter().flat_map(Expr::reads).filter_map(Expr::source).collect()
}

/// The `F32` activations that a lower [`Precision`](crate::Precision) stores in 16 bits.
#[derive(Default)]
pub(super) struct Halves {
    /// Those that are stored in no other way.
    pub narrowed: FxHashSet<Tensor>,
    /// Those that have a rounded copy for products to read.
    pub copied: Vec<Tensor>,
}

/// The activations to store as `half`, which leave out those that are `kept`.
///
/// As `F16`, they are those going into and out of products, and those made from them element for
/// element. Masks and statistics, which can be far out of its range, stay as they are.
///
/// `BF16` has so few bits that only the operands take it. A norm's result that is also added to later
/// ones stays whole for that, or else a transformer's state would be rounded in every layer.
pub(super) fn half_activations(fused: &Fused, half: DType, kept: FxHashSet<Tensor>) -> Halves {
    let graph = &fused.graph;
    let operands = sources(fused.groups.iter().flat_map(multiplied));
    let read_otherwise = sources(fused.groups.iter().flat_map(|group| {
        let operands = multiplied(group);
        group.exprs().filter(move |expr| !operands.contains(expr))
    }));
    let custom = fused.groups.iter().filter(|group| matches!(group.anchor, Anchor::Opaque { .. }));
    let mut exact: FxHashSet<Tensor> = custom.flat_map(Group::sources).collect();
    exact.extend(graph.outputs());
    exact.extend(kept);
    // What is read as an integer may be a whole sum of products.
    let read_as_integer = |part: &Expr| {
        let Kind::Cast(float) = part.kind() else { return None };
        float.source().filter(|_| part.dtype().is_int())
    };
    let parts = Expr::parts_of(fused.groups.iter().flat_map(Group::exprs));
    exact.extend(parts.into_iter().filter_map(read_as_integer));

    let mut halves = Halves::default();
    for group in &fused.groups {
        let sources = group.sources();
        let is_product = !matches!(group.anchor, Anchor::Rows(_));
        for tensor in group.stores.iter().map(|store| store.tensor) {
            let is_half_peer = |source: &Tensor| {
                halves.narrowed.contains(source) && graph[*source].count() == graph[tensor].count()
            };
            let is_near_product = is_product || sources.iter().any(is_half_peer);
            let is_wanted = operands.contains(&tensor) || (half == DType::F16 && is_near_product);
            if !is_wanted || graph[tensor].dtype != DType::F32 || exact.contains(&tensor) {
                continue;
            }
            if half == DType::BF16 && !is_product && read_otherwise.contains(&tensor) {
                halves.copied.push(tensor);
            } else {
                halves.narrowed.insert(tensor);
            }
        }
    }
    halves
}
