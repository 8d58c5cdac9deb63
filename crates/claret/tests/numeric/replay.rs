//! Runs whose launches a driver replays from command buffers.

use claret_graph::{Graph, ops};

use crate::harness::{VENUES, check_at, constant, input, relu};
use crate::nd::Nd;

#[test]
fn a_replay_follows_new_inputs_and_new_lengths() {
    const LAYERS: usize = 8;
    let weights = Nd::random(&[16, 16], 1).map(|x| x / 2.0);
    let mut graph = Graph::new();
    let mut x = input(&mut graph, &[-1, 16]);
    let w = constant(&mut graph, &weights);
    for _ in 0..LAYERS {
        let product = ops::matmul(&mut graph, x, w).unwrap();
        x = relu(&mut graph, product);
    }
    graph.output(x);

    let example = |(seed, rows): (u32, usize)| {
        let x = Nd::random(&[rows, 16], seed);
        let y = (0..LAYERS).fold(x.clone(), |x, _| x.matmul(&weights).map(|it| it.max(0.0)));
        (vec![x], vec![y])
    };
    // The third run at a length is the first to use a recording again. The longest comes first, so
    // that no buffer has to grow.
    let lengths = [31, 17, 30, 3, 30].into_iter().flat_map(|rows| [rows; 3]);
    let examples: Vec<_> = (0..).zip(lengths).map(example).collect();
    for venue in VENUES.iter().filter(|venue| venue.device.id() != "host") {
        check_at(venue, 0, &graph, &examples);
    }
}
