//! Attention whose heads share keys, whose masks are ranges, and whose keys are many.

use claret::Profile;
use claret_graph::{Expr, Graph, ops};
use claret_kernel::{BinaryOp, DType};
use claret_schedule::Program;

use crate::harness::{Example, VENUES, Venue, check, check_at, check_configs, input, shape};
use crate::nd::{Nd, softmax};

/// Attention of 4 heads of queries on 2 of keys, in which the last query is at the last of the first
/// `length` keys, and each sees itself and at most `window` keys before it.
#[derive(Clone, Copy)]
struct Layer {
    features: usize,
    window: i64,
}

impl Layer {
    fn graph(self) -> Graph {
        let mut graph = Graph::new();
        let features = self.features as i64;
        let q = input(&mut graph, &[4, -1, features]);
        let [k, v] = [(); 2].map(|()| input(&mut graph, &[2, -2, features]));
        let length = graph.input(DType::I32, vec![]);
        let queries = graph[q].shape[1].clone();
        let dots = graph.sum_of_products(shape(&[4, -1, -2]), &[features.into()], |graph, i, d| {
            (graph.load(q, [&i[0], &i[1], &d[0]]), graph.load(k, [&(&i[0] / 2), &i[2], &d[0]]))
        });
        let scores = graph.map(shape(&[4, -1, -2]), |graph, i| {
            let length = graph.load(length, [0; 0]).cast(DType::I64);
            let ahead = Expr::index(&i[2] - &i[1] + queries) - length;
            let is_past = ahead.binary(BinaryOp::Le, Expr::index(0));
            let is_near = Expr::index(-self.window).binary(BinaryOp::Le, ahead);
            let score = graph.load(dots, i);
            is_past.binary(BinaryOp::And, is_near).select(&score, score.literal(f64::NEG_INFINITY))
        });
        let weights = ops::softmax(&mut graph, scores, &[2]).unwrap();
        let y = graph.sum_of_products(shape(&[4, -1, features]), &shape(&[-2]), |graph, i, key| {
            (
                graph.load(weights, [&i[0], &i[1], &key[0]]),
                graph.load(v, [&(&i[0] / 2), &key[0], &i[2]]),
            )
        });
        graph.output(y);
        graph
    }

    fn attend(self, [q, k, v]: [Nd; 3], length: usize) -> Example {
        let [queries, keys] = [q.shape[1], k.shape[1]];
        let scores = Nd::from_fn(&[4, queries, keys], |i| {
            let ahead = (i[2] + queries) as i64 - (i[1] + length) as i64;
            let dot = || {
                (0..self.features)
                    .map(|d| q.at(&[i[0], i[1], d]) * k.at(&[i[0] / 2, i[2], d]))
                    .sum()
            };
            if (-self.window..=0).contains(&ahead) { dot() } else { f64::NEG_INFINITY }
        });
        let weights = Nd { data: scores.data.chunks(keys).flat_map(softmax).collect(), ..scores };
        let y = Nd::from_fn(&[4, queries, self.features], |i| {
            (0..keys).map(|key| weights.at(&[i[0], i[1], key]) * v.at(&[i[0] / 2, key, i[2]])).sum()
        });
        (vec![q, k, v, Nd::from_fn(&[], |_| length as f64)], vec![y])
    }

    fn example(self, queries: usize, keys: usize, length: usize) -> Example {
        let q = Nd::random(&[4, queries, self.features], 1)
            .map(|x| x * 4.0 / (self.features as f64).sqrt());
        let [k, v] = [2, 3].map(|seed| Nd::random(&[2, keys, self.features], seed));
        self.attend([q, k, v], length)
    }
}

const CAUSAL: Layer = Layer { features: 16, window: 1 << 30 };

#[test]
fn causal_masks() {
    let sizes = [[1, 1, 1], [70, 70, 70], [33, 300, 140], [1, 200, 37]];
    let examples = sizes.map(|[queries, keys, length]| CAUSAL.example(queries, keys, length));
    check_configs(&CAUSAL.graph(), &examples, 2);
}

#[test]
fn sliding_windows() {
    let layer = Layer { window: 40, ..CAUSAL };
    check_configs(&layer.graph(), &[layer.example(130, 420, 400), layer.example(2, 700, 650)], 2);
}

#[test]
fn masked_blocks_are_not_read() {
    // Blocks have at most 512 keys, and a weight of zero would not hide a NaN.
    let (mut inputs, expected) = CAUSAL.example(20, 700, 100);
    let values = inputs[2].clone();
    inputs[2] = Nd::from_fn(&values.shape, |i| if i[1] < 512 { values.at(i) } else { f64::NAN });
    check(&CAUSAL.graph(), &[(inputs, expected)]);
}

#[test]
fn a_long_cache_is_shared_out_among_work_groups() {
    check(&CAUSAL.graph(), &[CAUSAL.example(1, 1500, 1500), CAUSAL.example(3, 1100, 130)]);
    let program =
        Program::new(CAUSAL.graph(), &claret::Target::tensor_core_gpu(), claret::Precision::F32)
            .unwrap();
    let labels =
        |dims| program.plan(dims).unwrap().steps.into_iter().map(|it| it.label).collect::<Vec<_>>();
    assert_eq!(labels(&[1, 1500]), ["attention g2 m2 n16 k1500 in pieces", "reduce 64x12"]);
    assert_eq!(labels(&[1, 300]), ["attention g2 m2 n16 k300"]);
    assert_eq!(labels(&[100, 1500]), ["attention g2 m200 n16 k1500"]);
}

#[test]
fn many_keys_are_summed_accurately() {
    const KEYS: usize = 70_000;
    let layer = Layer { features: 4, ..CAUSAL };
    // The first key's weight is 1, and the others' are too small to add to that one by one.
    let q = Nd::from_fn(&[4, 9, 4], |i| f64::from(i[2] == 0));
    let small = Nd::from_fn(&[2, KEYS, 4], |i| if i[1] == 0 { 0.0 } else { -21.0 });
    // Each block's scores are a little above those before it.
    let rising = Nd::from_fn(&[2, KEYS, 4], |i| i[1] as f64 / 65536.0);
    let values = Nd::from_fn(&[2, KEYS, 4], |i| if i[1] == 0 { 1.0 } else { f64::from(0.3_f32) });
    let examples =
        [small, rising].map(|keys| layer.attend([q.clone(), keys, values.clone()], KEYS));
    for venue in VENUES.iter().filter(|venue| venue.precision == claret::Precision::F32) {
        check_at(venue, 0, &layer.graph(), &examples);
    }
}

#[test]
fn heads_of_256_are_fused_wherever_there_is_16_kib_of_local_memory() {
    let layer = Layer { features: 256, ..CAUSAL };
    let targets = Profile::built_in().into_iter().map(|profile| profile.capabilities().target);
    let mut fused = 0;
    for target in targets.filter(|target| target.local_memory >= 16 << 10 && target.infinities) {
        let target = target.with(|it| it.launch_flops = None);
        let program = Program::new(layer.graph(), &target, claret::Precision::F32).unwrap();
        let plan = program.plan(&[8192, 8192]).unwrap();
        assert_eq!((plan.steps.len(), plan.sizing.working_bytes()), (1, 0), "{}", target.name);
        fused += 1;
    }
    assert!(fused > 5);

    let mut target = claret::Target::plain_gpu();
    target.local_memory = 16 << 10;
    let small = Venue {
        name: "16 KiB".into(),
        device: VENUES[0].device.clone(),
        target,
        precision: claret::Precision::F32,
    };
    for config in 0..4 {
        check_at(&small, config, &layer.graph(), &[layer.example(19, 70, 70)]);
    }
}
