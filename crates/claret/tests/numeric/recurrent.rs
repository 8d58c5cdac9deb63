//! The recurrent kernel, on a gated cell of two phases.

use claret::{DType, Precision, Target};
use claret_graph::Graph;
use claret_graph::ops::{self, Cell, Direction, Phase, Recurrence};
use claret_kernel::UnaryOp::Tanh;

use crate::harness::{VENUES, Venue, check, check_at, constant, input, launches, run, shape};
use crate::nd::Nd;

#[test]
fn all_steps_take_one_launch_unless_that_would_meet_a_watchdog() {
    // A CPU takes these in vectors of each of its widths.
    const H: usize = 22;
    let weights = [1, 2].map(|seed| Nd::random(&[2, H, H], seed).map(|x| x / 4.0));
    let mut graph = Graph::new();
    let projected = input(&mut graph, &[-1, -2, 2, 2 * H as i64]);
    let first = input(&mut graph, &[2, -2, H as i64]);
    let lengths = graph.input(DType::I32, shape(&[-2]));
    let gate = |_, it: &Cell| {
        vec![it.states[0].clone(), (&it.inputs[0] + &it.products[0]).unary(Tanh) * &it.states[0]]
    };
    let finish = |direction, it: &Cell| {
        let sum = &it.inputs[1] + &it.products[0];
        vec![(&sum + sum.literal(direction as f64)).unary(Tanh), it.states[1].clone()]
    };
    let [gate_weights, weights_after] = weights.each_ref().map(|it| constant(&mut graph, it));
    let layer = Recurrence {
        projected,
        states: vec![first, first],
        parameters: None,
        lengths: Some(lengths),
        directions: vec![Direction::Forward, Direction::Reverse],
        phases: vec![
            Phase { weights: gate_weights, operand: 0, update: &gate },
            Phase { weights: weights_after, operand: 1, update: &finish },
        ],
    };
    let results = ops::recurrent(&mut graph, &layer).unwrap();
    results[..2].iter().for_each(|&result| graph.output(result));

    let example = |[steps, batch]: [usize; 2]| {
        let (x, first) = (Nd::random(&[steps, batch, 2, 2 * H], 3), Nd::random(&[2, batch, H], 4));
        let lengths = Nd::from_fn(&[batch], |i| (steps - i[0] % (steps + 1)) as f64);
        let (mut all, mut last) = (Nd::from_fn(&[steps, 2, batch, H], |_| 0.0), first.clone());
        for (number, h) in last.data.chunks_mut(H).enumerate() {
            let (d, row) = (number / batch, number % batch);
            let length = lengths.data[row] as usize;
            for t in (0..length).map(|step| if d == 1 { length - 1 - step } else { step }) {
                let sum = |gate: usize, j: usize, h: &[f64]| {
                    let product: f64 = (0..H).map(|k| weights[gate].at(&[d, j, k]) * h[k]).sum();
                    product + x.at(&[t, row, d, gate * H + j])
                };
                let gated: Vec<_> = (0..H).map(|j| sum(0, j, h).tanh() * h[j]).collect();
                (0..H).for_each(|j| h[j] = (sum(1, j, &gated) + d as f64).tanh());
                all.data[(t * 2 * batch + number) * H..][..H].copy_from_slice(h);
            }
        }
        (vec![x, first, lengths], vec![all, last])
    };
    let examples = [[1, 1], [9, 2], [3, 35], [2, 53]].map(example);
    check(&graph, &examples);
    assert_eq!(launches(&graph, &examples[0].0), launches(&graph, &examples[1].0));

    let target = Target::plain_gpu().with(|it| it.launch_flops = Some(8 << 20));
    let device = VENUES[0].device.clone();
    let watched = Venue { name: "a watched GPU".into(), device, target, precision: Precision::F32 };
    check_at(&watched, 0, &graph, &examples);
    let session = watched.session(&graph, 0);
    let [one_step, nine_steps] = [0, 1].map(|number| {
        run(&session, &examples[number].0).unwrap();
        session.stats().launches
    });
    assert!(nine_steps >= one_step + 3, "{one_step} and {nine_steps}");
}
