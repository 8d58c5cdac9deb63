//! Inference in an ensemble of decision trees, by interleaved, predicated traversal.
//!
//! A step down a tree is a chain of dependent loads, and a branch that cannot be predicted. So a row
//! goes down several trees side by side, and each comparison only picks an address. A leaf is its own
//! child, so a walk that ends early waits there for the rest.

use claret_graph::opaque::{LeafWeights, Trees};
use claret_kernel::routine::{Frame, Routine};
use claret_kernel::{DType, Value, identity};
use itertools::Itertools;

/// The rows that a CPU thread takes down some trees, while those are in its cache.
const CPU_ROWS: u32 = 64;
const GPU_THREADS: u32 = 64;

pub(super) fn write(routine: &mut Routine<'_>, trees: &Trees) {
    let threads = routine.threads(GPU_THREADS);
    let rows_each = if routine.is_cpu() { CPU_ROWS } else { 1 };
    routine.launch("trees", threads, trees.rows.div_ceil(threads * rows_each), |k| {
        let first = (k.group() * k.size(threads) + k.thread()) * k.size(rows_each);
        let end = k.size(&trees.rows).min(first + k.size(rows_each));
        let targets = k.size(trees.targets);
        let totals = k.output(0);
        let neutral = k.builder.constant(identity(trees.op, totals.dtype()));
        k.builder.for_range(first * targets, end * targets, 1, |at| totals.at(at).store(neutral));
        k.builder.for_range(0, k.size(trees.trees), k.size(trees.interleaved), |first_tree| {
            k.builder.for_range(first, end, 1, |row| {
                let leaves = descend(k, trees, first_tree, row);
                combine(k, trees, &leaves, row);
            });
        });
    });
}

/// The leaves that `row` reaches in the trees from `first_tree` on.
fn descend<'k>(
    k: &Frame<'k>,
    trees: &Trees,
    first_tree: Value<'k>,
    row: Value<'k>,
) -> Vec<Value<'k>> {
    let nodes = k.input(Trees::NODES);
    let keys = k.input(Trees::KEYS);
    let row_start = row * k.size(trees.columns);
    let root = |tree| k.input(Trees::ROOTS).at(first_tree + k.size(tree)).load();
    let walks = (0..trees.interleaved).map(|tree| k.builder.variable(root(tree))).collect_vec();
    let first_branch = k.size(trees.leaves * Trees::NODE_WORDS);
    let has_branch = || {
        let last = walks.iter().map(|walk| walk.get()).tree_reduce(|a, b| a.max(b));
        first_branch.le(last.expect("there are walks"))
    };
    k.builder.while_loop(has_branch, || {
        for walk in &walks {
            let node = walk.get();
            let column = nodes.at(node).load().cast(DType::I32);
            let threshold = nodes.at(node + 1).load();
            let is_above = threshold.lt(keys.at(row_start + column).load());
            walk.set(nodes.at(node + 2 + is_above.cast(DType::I32)).load().cast(DType::I32));
        }
    });
    walks.iter().map(|walk| walk.get()).collect()
}

/// Combines the weights of `leaves` into the totals of `row`.
fn combine<'k>(k: &Frame<'k>, trees: &Trees, leaves: &[Value<'k>], row: Value<'k>) {
    let weights = k.input(Trees::WEIGHTS);
    let targets = k.size(trees.targets);
    let total_of = |target| k.output(0).at(row * targets + target);
    let number = |leaf: Value<'k>| leaf >> k.size(Trees::NODE_WORDS.ilog2());
    match trees.weights {
        LeafWeights::Dense => k.builder.for_range(0, targets, 1, |target| {
            let mut total = total_of(target).load();
            for &leaf in leaves {
                total = total.binary(trees.op, weights.at(number(leaf) * targets + target).load());
            }
            total_of(target).store(total);
        }),
        LeafWeights::Single => {
            for &leaf in leaves {
                let total = total_of(k.input(Trees::NODES).at(leaf + 1).load().cast(DType::I32));
                total.store(total.load().binary(trees.op, weights.at(number(leaf)).load()));
            }
        }
    }
}
