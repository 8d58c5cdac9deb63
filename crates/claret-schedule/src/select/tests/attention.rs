use claret_graph::fuse::{Anchor, Group, Store};
use claret_graph::{Attention, Axes, Expr, Kind, Tensor, ZeroRows};
use claret_kernel::BinaryOp::{And, Le, Lt};
use claret_kernel::{DType, Index, Scalar, Var};

use crate::select::attention::{prepare, weighted_mean};
use crate::select::jobs::Job;

/// The coordinates of a score: `i0` among 8 heads, `i1` among the queries, and `i3` among the keys.
struct At {
    head: Index,
    query: Index,
    key: Index,
}

type Mask = fn(&At) -> Expr;

fn load(dtype: DType, tensor: u32, coords: &[&Index]) -> Expr {
    Expr::new(dtype, Kind::Load(Tensor(tensor), coords.iter().copied().cloned().collect()))
}

fn at_most(a: impl Into<Index>, b: impl Into<Index>) -> Expr {
    Expr::index(a).binary(Le, Expr::index(b))
}

/// The prepared job of attention whose scores are `shut` outside `mask`, and in which so many heads
/// of queries read each head of keys, and each of values.
fn prepared(sharing: [i64; 2], mask: Mask, shut: f64) -> Job {
    let extents = [8.into(), Var::dim(0).into(), 16.into(), Var::dim(1).into(), Index::from(16)];
    let axis = |id: usize| Var::axis(id, &extents[id]);
    let [head, query, column, key, depth] = [0, 1, 2, 3, 4].map(|id| Index::from(axis(id)));
    let dot = Expr::result(0, DType::F32);
    let store = Store {
        tensor: Tensor(9),
        coords: vec![head.clone(), query.clone(), column.clone()],
        value: dot.clone(),
    };
    let attention = Attention {
        axes: Axes { g: vec![axis(0)], m: vec![axis(1)], n: vec![axis(2)], k: vec![axis(3)] },
        depth: axis(4),
        query: load(DType::F32, 0, &[&head, &query, &depth]),
        key: load(DType::F32, 1, &[&(&head / sharing[0]), &key, &depth]),
        value: load(DType::F32, 2, &[&(&head / sharing[1]), &key, &column]),
        score: mask(&At { head, query, key }).select(&dot, dot.literal(shut)),
        sink: Scalar::from(f32::NEG_INFINITY).into(),
        zero_rows: ZeroRows::None,
    };
    let anchor = Anchor::Attention(attention.into());
    prepare(Job::new(vec![Group { anchor, stores: vec![store], origins: [].into() }]))
}

fn open(_: &At) -> Expr {
    Scalar::from(true).into()
}

fn causal(at: &At) -> Expr {
    at_most(&at.key, &at.query)
}

/// The axes of a job, and the coordinates that it stores at.
fn layout(job: &Job) -> String {
    let Anchor::Attention(attention) = &job.groups[0].anchor else { panic!("it is attention") };
    format!("{} to {:?}", attention.axes, job.groups[0].stores[0].coords)
}

fn range(job: &Job) -> String {
    format!("{:?}..{:?}", job.key_range.starts, job.key_range.ends)
}

#[test]
fn heads_that_share_their_keys_and_values_become_rows() {
    let shared = |sharing| layout(&prepared(sharing, open, 0.0));
    assert_eq!(
        shared([4, 4]),
        "g(i0 < 2) m(i1 < d0, i900 < 4) n(i2 < 16) k(i3 < d1) to [4*i0 + i900, i1, i2]"
    );
    let apart = "g(i0 < 8) m(i1 < d0) n(i2 < 16) k(i3 < d1) to [i0, i1, i2]";
    for sharing in [[1, 1], [4, 1], [3, 3]] {
        assert_eq!(shared(sharing), apart, "{sharing:?}");
    }
}

#[test]
fn masks_that_shut_out_runs_of_keys_become_ranges() {
    let cases: [(Mask, &str); 5] = [
        (causal, "[]..[i1 + 1]"),
        (|at| Expr::index(&at.key).binary(Lt, Expr::index(&at.query)), "[]..[i1]"),
        (|at| at_most(&at.key, &at.query + Var::dim(1) - Var::dim(0)), "[]..[-d0 + d1 + i1 + 1]"),
        (|at| causal(at).binary(And, at_most(&at.query - 99, &at.key)), "[i1 - 99]..[i1 + 1]"),
        (
            |at| Expr::index(&at.key).binary(Lt, load(DType::I64, 3, &[&at.head])),
            "[]..[add(0, %3[i0])]",
        ),
    ];
    for (mask, expected) in cases {
        assert_eq!(range(&prepared([1, 1], mask, f64::NEG_INFINITY)), expected);
    }
}

#[test]
fn other_masks_leave_every_key_in_range() {
    let cases: [(&str, Mask); 5] = [
        ("from data", |at| load(DType::Bool, 3, &[&at.query, &at.key])),
        ("in blocks", |at| at_most(&at.key / 4, &at.query / 4)),
        ("not monotonic", |at| at_most(&at.key, &at.query % 4)),
        ("every other key", |at| at_most(&at.key * 2, &at.query)),
        ("a length for each query", |at| {
            Expr::index(&at.key).binary(Lt, load(DType::I64, 3, &[&at.query]))
        }),
    ];
    for (name, mask) in cases {
        assert_eq!(range(&prepared([1, 1], mask, f64::NEG_INFINITY)), "[]..[]", "{name}");
    }
    // Where every score is that low, the keys outside the mask weigh as much as those in it.
    assert_eq!(range(&prepared([1, 1], causal, f64::from(f32::MIN))), "[]..[]");
}

#[test]
fn a_row_with_no_weight_is_zero_only_if_the_model_says_so() {
    let mean = |zero_rows, total: f32| {
        let [sums, total] = [total * 3.0, total].map(|value| Expr::from(Scalar::from(value)));
        weighted_mean(zero_rows, &sums, &total).as_constant().unwrap().to_f64().to_string()
    };
    let means = |zero_rows| [2.0, 0.0, f32::NAN].map(|total| mean(zero_rows, total));
    assert_eq!(means(ZeroRows::None), ["3", "NaN", "NaN"]);
    assert_eq!(means(ZeroRows::Masked), ["3", "0", "NaN"]);
    assert_eq!(means(ZeroRows::All), ["3", "0", "0"]);
}
