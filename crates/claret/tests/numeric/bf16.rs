//! Products of `bf16`s: at that precision on every kind of device, and as the parts of `f32`s on a
//! CPU's tile unit.

use claret::{DType, Device, Precision, Target};
use claret_graph::{Graph, ops};
use claret_kernel::BinaryOp;
use claret_schedule::Program;

use crate::closeness::assert_close;
use crate::contract::{self, Conv};
use crate::harness::{Example, VENUES, Venue, check_at, constant, input, relu, run};
use crate::nd::{Nd, softmax};
use crate::{attention, quantized, weights};

fn venue(device: &Device, target: &Target, precision: Precision) -> Venue {
    let name = format!("{} at {precision}", target.name);
    Venue { name, device: device.clone(), target: target.clone(), precision }
}

fn modelled_tiles(precision: Precision) -> Venue {
    let device = Device::host_with_modelled_tiles().unwrap();
    // With more cores, these small products would be left to vectors.
    let target = device.target().clone().with(|it| {
        it.compute_units = 1;
        it.hi_lo_products = true;
    });
    venue(&device, &target, precision)
}

/// Those that round operands to `bf16`.
fn rounding_venues() -> Vec<Venue> {
    let emulated = venue(&VENUES[0].device, &Target::tensor_core_gpu(), Precision::Bf16);
    let at_f32 = VENUES.iter().filter(|it| it.precision == Precision::F32);
    let real = at_f32.filter(|it| it.target == *it.device.target() && it.target.multiplies_bf16());
    let real = real.map(|it| venue(&it.device, &it.target, Precision::Bf16));
    real.chain([emulated, modelled_tiles(Precision::Bf16)]).collect()
}

fn check_everywhere(graph: &Graph, example: Example) {
    let of_parts = [Precision::F32, Precision::Tf32].map(modelled_tiles);
    for venue in rounding_venues().iter().chain(&of_parts) {
        for config in [0, 37] {
            check_at(venue, config, graph, std::slice::from_ref(&example));
        }
    }
}

#[test]
fn products() {
    for (rows, depth, columns) in [(1, 64, 50), (20, 1100, 49), (70, 131, 70)] {
        let weights = Nd::random(&[depth, columns], 1);
        let bias = Nd::random(&[columns], 2);
        let example = contract::dense_example(rows, &weights, &bias);
        check_everywhere(&contract::dense(&weights, &bias), example);
    }
    let graph = contract::batched_product([[-1, -2, -4], [-1, -4, -3]]);
    check_everywhere(&graph, contract::batched_example([2, 65, 79, 131]));
}

#[test]
fn the_sizes_choose_between_vectors_and_tiles() {
    let mut venue = modelled_tiles(Precision::F32);
    venue.target.compute_units = 4;
    let weights = Nd::random(&[200, 72], 1);
    let bias = Nd::random(&[72], 2);
    let graph = contract::dense(&weights, &bias);
    let program = Program::new(graph.clone(), &venue.target, venue.precision).unwrap();
    let has_wide_vectors = venue.target.panel.unwrap().lanes == 16;
    for (rows, uses_tiles) in [(3, !has_wide_vectors), (300, true)] {
        let steps = program.plan(&[rows as i64]).unwrap().steps;
        let found = steps[0].kernel.to_string().contains("in tiles");
        assert_eq!(found, uses_tiles, "{rows} rows");
        check_at(&venue, 0, &graph, &[contract::dense_example(rows, &weights, &bias)]);
    }
}

#[test]
fn convolutions() {
    let layers = [Conv::new([7, 48], 3), Conv::new([48, 64], 3), Conv::new([64, 50], 1)];
    let mut graph = Graph::new();
    let x = input(&mut graph, &[-1, 7, 8, 7]);
    let y = layers.iter().fold(x, |x, layer| layer.add(&mut graph, x));
    graph.output(y);
    let image = Nd::random(&[2, 7, 8, 7], 1);
    let expected = layers.iter().fold(image.clone(), |x, layer| layer.apply(&x));
    check_everywhere(&graph, (vec![image], vec![expected]));
}

#[test]
fn attention() {
    let example = attention::example([37, 67, 24, 40], &[3], false);
    check_everywhere(&attention::graph(24, 40, false), example);
}

#[test]
fn quantised_operands() {
    let tiles = modelled_tiles(Precision::Bf16);
    if tiles.target.multiplies_bytes() {
        quantized::check_sums(&tiles);
    }
    for venue in rounding_venues() {
        weights::check_decoding(&venue);
    }
}

/// `relu(x·w)·w`, where `w` is an identity of 64 rows.
fn two_identities() -> Graph {
    let mut graph = Graph::new();
    let x = input(&mut graph, &[20, 64]);
    let w = constant(&mut graph, &Nd::from_fn(&[64, 64], |i| f64::from(i[0] == i[1])));
    let hidden = ops::matmul(&mut graph, x, w).unwrap();
    let hidden = relu(&mut graph, hidden);
    let y = ops::matmul(&mut graph, hidden, w).unwrap();
    graph.output(y);
    graph
}

#[test]
fn operands_keep_eight_bits_and_the_range_of_f32() {
    let x = Nd::from_fn(&[20, 64], |i| 1.01 * 10f64.powi(3 * i[0] as i32 - 30) * (1 + i[1]) as f64);
    let rounded = x.map(|value| claret::bf16::from_f32(value as f32).to_f64());
    for venue in rounding_venues() {
        let y = run(&venue.session(&two_identities(), 0), std::slice::from_ref(&x)).unwrap();
        assert!(y[0].data == rounded.data, "{}", venue.name);
    }
}

#[test]
fn what_is_added_to_a_product_is_not_rounded_with_its_operand() {
    let mut graph = Graph::new();
    let x = input(&mut graph, &[20, 64]);
    let shares = ops::softmax(&mut graph, x, &[1]).unwrap();
    let w = constant(&mut graph, &Nd::random(&[64, 64], 1).map(|it| it * 1e-6));
    let product = ops::matmul(&mut graph, shares, w).unwrap();
    let y = ops::binary(&mut graph, BinaryOp::Add, product, shares).unwrap();
    graph.output(y);

    let x = Nd::random(&[20, 64], 2);
    let shares = Nd { data: x.data.chunks(64).flat_map(softmax).collect(), ..x.clone() };
    let product = shares.matmul(&Nd::random(&[64, 64], 1).map(|it| it * 1e-6));
    let expected = Nd::from_fn(&[20, 64], |i| product.at(i) + shares.at(i));
    for venue in rounding_venues() {
        let y = run(&venue.session(&graph, 0), std::slice::from_ref(&x)).unwrap();
        assert_close(&y[0], &expected, 2e-6, &venue.name);
    }
}

#[test]
fn only_a_device_that_multiplies_them_stores_them() {
    let stores_bf16 = |target: &Target| {
        let program = Program::new(two_identities(), target, Precision::Bf16).unwrap();
        let steps = program.plan(&[]).unwrap().steps;
        steps[0].kernel.buffers.iter().any(|buffer| buffer.dtype == DType::BF16)
    };
    assert!(rounding_venues().iter().all(|venue| stores_bf16(&venue.target)));
    assert!(!stores_bf16(&Target::plain_gpu()) && !stores_bf16(&Target::cpu(8)));
}
