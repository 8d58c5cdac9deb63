//! Grouped-query attention over a cache.

use claret_graph::{Coord, Expr, Graph, Tensor, ops};
use claret_kernel::BinaryOp::{Le, Max, Min, Sub};
use claret_kernel::{DType, Index, Scalar};

use super::attention::thirds;
use super::cache::{Lengths, Sliding, updated};
use crate::error::{Result, ensure};
use crate::import::node::{Node, extent, required};
use crate::ops::Lowering::Many;
use crate::ops::attention::{
    Pairing, Rotation, Scores, join_heads, only_if, rotate, split_heads, within,
};
use crate::ops::{Family, op};

pub(super) const OPERATORS: Family = &[op("GroupQueryAttention", 1..=1, Many(grouped)).without(&[
    "k_quant_type",
    "k_scale",
    "kv_cache_bit_width",
    "output_qk",
    "qk_output",
    "query_seqlens",
    "v_quant_type",
    "v_scale",
])];

// The positions of GroupQueryAttention's further inputs.
const PAST_KEYS: usize = 3;
const PAST_VALUES: usize = 4;
const LAST_KEYS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITION_IDS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const QUERY_NORM: usize = 14;
const KEY_NORM: usize = 15;

/// The queries, keys and values with their heads split. All may be packed in the first input.
fn heads(graph: &mut Graph, node: &Node) -> Result<[Tensor; 3]> {
    let first = node.input(0)?;
    let [query, key, value] = if node.optional(1).is_some() {
        node.first()?
    } else {
        let heads = i64::from(required(node.count("num_heads")?, "num_heads")?);
        let shared = i64::from(required(node.count("kv_num_heads")?, "kv_num_heads")?);
        let size = &graph[first].shape[2] / (heads + 2 * shared);
        thirds(graph, first, &[heads, shared, shared].map(|count| &size * count))?
    };
    Ok([
        split_heads(graph, node, query, "num_heads")?,
        split_heads(graph, node, key, "kv_num_heads")?,
        split_heads(graph, node, value, "kv_num_heads")?,
    ])
}

/// `x` after an RMS norm of each head, if there is a `scale` for one. `epsilon` names its own attribute.
fn normalized(
    graph: &mut Graph,
    node: &Node,
    x: Tensor,
    scale: Option<Tensor>,
    epsilon: &str,
) -> Result {
    let shared = node.optional_float("qk_norm_epsilon")?;
    let epsilon = node.float(epsilon, shared.unwrap_or(1e-6))?;
    let Some(scale) = scale else { return Ok(x) };
    let size = graph[x].shape[3].clone();
    ops::require_shape(graph, "the weight of a norm", scale, &[size])?;
    Ok(ops::rms_norm(graph, x, &[3], epsilon, scale)?)
}

/// The position of each token, as `[batch, tokens]`. With no ids, they count from each batch's
/// `starts`. In a first prompt, where the `total` length is that of the tokens, they count from the
/// very first id, and the others are not read.
fn positions(graph: &mut Graph, node: &Node, starts: Tensor, total: &Index) -> Result {
    let shape = graph[node.input(0)?].shape[..2].to_vec();
    let Some(ids) = node.optional(POSITION_IDS) else {
        return Ok(graph.map(shape, |graph, i| graph.load(starts, [&i[0]]) + Expr::index(&i[1])));
    };
    let own = ops::check_rank(graph, "the list of positions", ids, 2..=2)?;
    let fault = || format!("the list of positions has shape {own:?}, but must have {shape:?}");
    ops::require_equal(graph, &own[0], &shape[0], fault)?;
    ops::require(graph, &own[1] - &shape[1], fault)?;
    let is_first_prompt = &shape[1] - total;
    Ok(graph.map(shape, |graph, i| {
        let counted = graph.load(ids, [0, 0]) + Expr::index(&i[1]);
        Expr::guard([is_first_prompt], counted, graph.load(ids, i))
    }))
}

/// The keys and values, with the new ones among them.
struct Caches {
    /// What the node gives.
    present: [Tensor; 2],
    /// What its queries attend to.
    attended: [Tensor; 2],
    /// For each batch, the position of the first of those, if it is not 0.
    starts: Option<Tensor>,
}

impl Caches {
    /// Caches with room for every position.
    fn whole(graph: &mut Graph, node: &Node, new: [Tensor; 2], lengths: &Lengths) -> Result<Self> {
        let keys = updated(graph, node.optional(PAST_KEYS), new[0], lengths)?;
        let values = updated(graph, node.optional(PAST_VALUES), new[1], lengths)?;
        let mut in_use = |x: Tensor| ops::narrow(graph, x, 2, &0.into(), &lengths.total);
        Ok(Self {
            present: [keys, values],
            attended: [in_use(keys)?, in_use(values)?],
            starts: None,
        })
    }

    fn sliding(graph: &mut Graph, node: &Node, new: [Tensor; 2], cache: &Sliding) -> Result<Self> {
        let past = [node.input(PAST_KEYS)?, node.input(PAST_VALUES)?];
        let read = |graph: &mut Graph, starts: Tensor, rows: &Index| -> Result<[Tensor; 2]> {
            let keys = cache.read_rows(graph, past[0], new[0], starts, rows)?;
            Ok([keys, cache.read_rows(graph, past[1], new[1], starts, rows)?])
        };
        let room = &cache.lengths.room;
        let starts = cache.present_starts(graph)?;
        let present = read(graph, starts, room)?;
        // Only the last query's window is sure to stay.
        let queries = graph[node.input(0)?].shape[1].clone();
        if graph.guess(-&queries + 1) {
            return Ok(Self { present, attended: present, starts: Some(starts) });
        }
        let starts = cache.past_starts(graph)?;
        let rows = room + &graph[new[0]].shape[2];
        Ok(Self { present, attended: read(graph, starts, &rows)?, starts: Some(starts) })
    }

    /// The columns of `bias` for the attended keys. It has one for each of the `total` positions.
    fn own_columns(&self, graph: &mut Graph, bias: Tensor, total: &Index) -> Result {
        let from = ops::check_rank(graph, "the bias", bias, 4..=4)?;
        let fault = || format!("the bias covers {} keys, but there are {total}", from[3]);
        ops::require(graph, &from[3] - total, fault)?;
        let Some(starts) = self.starts else {
            return Ok(ops::narrow(graph, bias, 3, &0.into(), total)?);
        };
        let keys = graph[self.attended[0]].shape.clone();
        let bias = ops::expand(graph, bias, &ops::replaced(&from, 0, &keys[0]))?;
        let shape = vec![keys[0].clone(), from[1].clone(), from[2].clone(), keys[2].clone()];
        Ok(ops::generate(graph, shape, |graph, i| {
            let position = graph.load(starts, [&i[0]]) + Expr::index(&i[3]);
            let column = Coord::Data(position.binary(Min, Expr::index(total - 1)));
            graph.gather(bias, i[..3].iter().cloned().map(Coord::Index).chain([column]))
        })?)
    }

    /// Each batch's entry of `positions`, counted from its first attended key.
    fn relative(&self, graph: &mut Graph, positions: Tensor) -> Result {
        let Some(starts) = self.starts else { return Ok(positions) };
        Ok(ops::binary(graph, Sub, positions, starts)?)
    }
}

/// The score of each head's attention sink. A smooth softmax has one of 0.
fn sinks(graph: &mut Graph, node: &Node, heads: &Index) -> Result<Option<Tensor>> {
    let is_smooth = node.int("smooth_softmax")? == Some(1);
    if is_smooth && node.optional(SINKS).is_none() {
        return Ok(Some(graph.map(vec![heads.clone()], |_, _| Scalar::zero(DType::F32).into())));
    }
    Ok(node.optional(SINKS))
}

/// Causal attention in which each batch has its own number of keys in the cache.
fn grouped(graph: &mut Graph, node: &Node) -> Result<Vec<Tensor>> {
    let original = node.input(0)?;
    let from = ops::check_rank(graph, "the query", original, 3..=3)?;
    let [query, key, value] = heads(graph, node)?;
    let is_paired = node.optional(QUERY_NORM).is_some() == node.optional(KEY_NORM).is_some();
    ensure!(is_paired, "\"q_norm_weight\" and \"k_norm_weight\" must be given together");
    let mut query = normalized(graph, node, query, node.optional(QUERY_NORM), "q_norm_epsilon")?;
    let mut key = normalized(graph, node, key, node.optional(KEY_NORM), "k_norm_epsilon")?;
    let total = extent(graph, node.input(TOTAL_LENGTH)?)?;
    let last_keys = ops::reshape(graph, node.input(LAST_KEYS)?, from[..1].to_vec())?;
    let last_keys = ops::cast(graph, last_keys, DType::I64);
    // How many of each batch's keys come before its last `count`.
    let before = |graph: &mut Graph, count: &Index| {
        ops::zip(graph, [last_keys], |[last]| {
            (last - Expr::index(count - 1)).binary(Max, Expr::index(0))
        })
    };
    let first_queries = before(graph, &from[1])?;
    // A layer that shares another's cache brings no keys of its own.
    let new_keys = graph[key].shape[2].clone();
    if !new_keys.is(0) {
        let fault = || format!("there are {} queries, but {new_keys} new keys", from[1]);
        ops::require_equal(graph, &new_keys, &from[1], fault)?;
    }
    let kept = if new_keys.is(0) { before(graph, &new_keys)? } else { first_queries };

    let pairing = Pairing::of(node, "rotary_interleaved")?;
    if node.flag("do_rotary", false)? {
        let tables = [node.input(COSINES)?, node.input(SINES)?];
        let turned = ops::check_rank(graph, "a table of angles", tables[0], 2..=2)?.remove(1) * 2;
        let positions = Some(positions(graph, node, first_queries, &total)?);
        let rotation = Rotation { pairing, features: Some(turned) };
        query = rotate(graph, query, tables, positions, &rotation)?;
        if !new_keys.is(0) {
            key = rotate(graph, key, tables, positions, &rotation)?;
        }
    }
    let given = node.optional(PAST_KEYS).and_then(|past| graph[past].shape.get(2).cloned());
    let given = given.unwrap_or(0.into());
    let window = node.int("local_window_size")?.filter(|&size| size > 0);
    let window = window.map(|size| size.min(ops::MAX_ELEMENTS));
    let lengths = Lengths { last_keys, kept, total: total.clone(), room: total.greatest(&given) };
    let slides = node.flag("sliding_window_cache", false)?;
    ensure!(window.is_some() || !slides, "\"sliding_window_cache\" needs a \"local_window_size\"");
    let caches = match window.filter(|_| slides) {
        // A cache that is shorter than the window grows until it holds that.
        Some(window) if !graph.guess(given.greatest(window) - &total) => {
            let lengths = Lengths { room: given.greatest(window), ..lengths };
            Caches::sliding(graph, node, [key, value], &Sliding { lengths, window })?
        }
        _ => Caches::whole(graph, node, [key, value], &lengths)?,
    };

    let [keys, values] = caches.attended;
    let mut scores = Scores::new(graph, node, [query, keys, values])?;
    let heads = graph[query].shape[1].clone();
    scores.sinks = sinks(graph, node, &heads)?;
    let bias =
        node.optional(BIAS).map(|bias| caches.own_columns(graph, bias, &total)).transpose()?;
    scores.bias(graph, bias)?;
    let last_keys = caches.relative(graph, last_keys)?;
    let first_queries = caches.relative(graph, first_queries)?;
    let limits = [window.map(|size| size - 1), node.flag("causal", true)?.then_some(0)];
    scores.edit(graph, |graph, i, score| {
        let is_in_use = Expr::index(&i[3]).binary(Le, graph.load(last_keys, [&i[0]]));
        let ahead = Expr::index(&i[3] - &i[2]) - graph.load(first_queries, [&i[0]]);
        within(only_if(is_in_use, score), &ahead, limits)
    });
    let result = scores.attend(graph, true)?;
    let [keys, values] = caches.present;
    Ok(vec![join_heads(graph, result, original)?, keys, values])
}
