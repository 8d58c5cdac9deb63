//! Snapshots of what the templates generate, so that a change to it is seen in review.

use std::sync::Arc;

use claret::{DType, Precision, Target};
use claret_graph::{Graph, ops};
use claret_kernel::{BinaryOp, Kernel, UnaryOp};
use claret_opencl::{Dialect, Listing, Syntax};
use claret_schedule::{Config, Program, Settings};
use claret_testing::assert_assembles;
use itertools::Itertools;

use crate::harness::{input, shape};
use crate::nd::Nd;
use crate::{attention, contract, rows, specialized};

/// The first kernel of `graph`.
fn kernel(graph: Graph, dims: &[i64], target: &Target, settings: impl Into<Settings>) -> Kernel {
    let plan = Program::new(graph, target, settings.into()).unwrap().plan(dims).unwrap();
    Kernel::clone(&plan.steps[0].kernel)
}

fn text(kernels: &[&Kernel], target: &Target, dialect: Dialect) -> String {
    let listing = Listing::new(kernels, target, dialect).unwrap();
    if dialect.whole_ptx {
        assert_eq!(listing.syntax, Syntax::Ptx);
        assert_assembles(&listing.text);
    }
    // The digest in the name changes with the layout of the IR.
    listing.text.replace(listing.name().rsplit('_').next().unwrap(), "DIGEST")
}

fn ptx(kernels: &[&Kernel]) -> String {
    let target = Target::tensor_core_gpu();
    text(kernels, &target, Dialect::ptx_for(&target))
}

/// The shortest PTX that has `instruction`, among the configs of a graph of one kernel at `F16`.
fn shortest_ptx_with(instruction: &str, graph: &Graph, dims: &[i64]) -> String {
    let target = Target::tensor_core_gpu();
    let plan = Program::new(graph.clone(), &target, Precision::F16).unwrap().plan(dims).unwrap();
    let print = |number: usize| {
        let choose = Arc::new(move |_: &str, _: &[Config]| number);
        let settings = Settings { choose, ..Precision::F16.into() };
        let kernel = kernel(graph.clone(), dims, &target, settings);
        let text = Listing::new(&[&kernel], &target, Dialect::ptx_for(&target)).unwrap().text;
        text.contains(instruction).then(|| (text.lines().count(), kernel))
    };
    let configs = 0..plan.steps[0].choice.alternatives.len();
    let (_, shortest) = configs.filter_map(print).min_by_key(|(lines, _)| *lines).unwrap();
    ptx(&[&shortest])
}

fn dense(depth: usize, columns: usize) -> Graph {
    contract::dense(&Nd::random(&[depth, columns], 1), &Nd::random(&[columns], 2))
}

fn layer_norm(width: usize) -> Graph {
    rows::layer_norm(width as _, &Nd::random(&[width], 1))
}

#[test]
fn opencl_c() {
    for (name, target) in [("dense_plain_gpu", Target::plain_gpu()), ("dense_cpu", Target::cpu(8))]
    {
        let kernel = kernel(dense(16, 8), &[8], &target, Precision::F32);
        insta::assert_snapshot!(name, text(&[&kernel], &target, Dialect::default()));
    }
}

#[test]
fn ptx_of_products() {
    insta::assert_snapshot!(
        "ptx_sub_group_mma",
        shortest_ptx_with("mma.sync", &dense(32, 16), &[16])
    );
    insta::assert_snapshot!(
        "ptx_warp_group_mma",
        shortest_ptx_with("wgmma", &dense(64, 32), &[64])
    );
}

#[test]
fn a_large_product_of_halves_is_specialised() {
    let target = Target::tensor_core_gpu();
    let mut graph = Graph::new();
    let x = graph.input(DType::F16, shape(&[4096, 512]));
    let w = specialized::weights(&mut graph, &Nd::random(&[512, 1536], 1), DType::F16);
    let y = ops::matmul(&mut graph, x, w).unwrap();
    graph.output(y);
    let product = kernel(graph, &[], &target, Precision::F16);
    assert!(ptx(&[&product]).contains("cp.async.bulk.tensor"));
}

#[test]
fn ptx_of_attention() {
    let graph = attention::graph(16, 16, false);
    insta::assert_snapshot!("ptx_attention", shortest_ptx_with("mma.sync", &graph, &[1, 16, 16]));
}

#[test]
fn ptx_of_a_norm() {
    let kernel = kernel(layer_norm(128), &[8], &Target::tensor_core_gpu(), Precision::F32);
    insta::assert_snapshot!("ptx_layer_norm", ptx(&[&kernel]));
}

#[test]
fn ptx_of_a_persistent_kernel() {
    let member = |operation: fn(&mut Graph, claret_graph::Tensor) -> claret_graph::Tensor| {
        let mut graph = Graph::new();
        let x = input(&mut graph, &[64]);
        let y = operation(&mut graph, x);
        graph.output(y);
        kernel(graph, &[], &Target::tensor_core_gpu(), Precision::F32)
    };
    let square = member(|graph, x| ops::binary(graph, BinaryOp::Mul, x, x).unwrap());
    let root = member(|graph, x| ops::unary(graph, UnaryOp::Sqrt, x).unwrap());
    insta::assert_snapshot!("ptx_persistent_kernel", ptx(&[&square, &root]));
}

#[test]
fn the_templates_assemble_at_real_sizes_alone_and_in_a_persistent_kernel() {
    let target = Target::tensor_core_gpu();
    let cases = [
        (dense(512, 768), &[4096][..]),
        (dense(512, 768), &[8]),
        (layer_norm(768), &[128]),
        (attention::graph(64, 64, false), &[1, 128, 128]),
    ];
    for precision in [Precision::F32, Precision::Tf32, Precision::F16] {
        let kernels = cases.clone().map(|(graph, dims)| kernel(graph, dims, &target, precision));
        let kernels = kernels.iter().collect_vec();
        for members in kernels.chunks(1).chain([&kernels[..]]) {
            ptx(members);
        }
    }
}
