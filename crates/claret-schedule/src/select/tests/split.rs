use claret_graph::Graph;
use claret_kernel::DType::{F16, F32};
use claret_kernel::Target;

use crate::testing::{attention, compile, product, softmax, sum};

/// The labels of the launches at `dims`, on a GPU of 16 cores.
fn launches(graph: &Graph, dims: &[i64]) -> Vec<String> {
    let plan = compile(graph.clone(), &Target::plain_gpu()).plan(dims).unwrap();
    plan.steps.into_iter().map(|step| step.label).collect()
}

#[test]
fn a_product_is_cut_only_if_it_is_long_and_has_few_results() {
    let graph = product(F32, [-1, 64, -2]);
    assert_eq!(
        launches(&graph, &[32, 16384]),
        ["contract g1 m32 n64 k16384 in pieces", "reduce 2048x16"]
    );
    assert_eq!(launches(&graph, &[32, 16383]), ["contract g1 m32 n64 k16383"]);
    assert_eq!(launches(&graph, &[33, 16384]), ["contract g1 m33 n64 k16384"]);
}

#[test]
fn a_long_product_of_halves_is_cut_in_two_if_large_tiles_would_leave_half_the_cores_idle() {
    let target = Target::tensor_core_gpu();
    let columns = 64 * i64::from(target.compute_units) / 4;
    let is_cut = |dtype, rows: i64, depth: i64| {
        let plan = compile(product(dtype, [-1, columns, depth]), &target).plan(&[rows]).unwrap();
        plan.steps.len() == 2
    };
    assert!(is_cut(F16, 512, 8192));
    assert!(!is_cut(F16, 513, 8192));
    assert!(!is_cut(F16, 255, 8192));
    assert!(!is_cut(F16, 512, 4096));
    assert!(!is_cut(F32, 512, 8192));
}

#[test]
fn a_product_has_only_so_many_pieces() {
    assert_eq!(launches(&product(F32, [4, 4, -1]), &[1 << 24])[1], "reduce 16x256");
}

#[test]
fn many_rows_hold_no_copies_of_the_result() {
    let program = compile(product(F32, [-1, 64, 20_000]), &Target::plain_gpu());
    let working = |rows| program.plan(&[rows]).unwrap().sizing.working_bytes();
    assert!(working(1) > 0);
    assert_eq!(working(1000), 0);
}

#[test]
fn a_sum_across_memory_is_cut_sooner_than_one_along_it() {
    assert_eq!(launches(&sum([8, -1], 1), &[65535]), ["reduce 8x65535"]);
    assert_eq!(launches(&sum([8, -1], 1), &[65536]), ["reduce 128x4096", "reduce 8x16"]);
    assert_eq!(launches(&sum([-1, 8], 0), &[4095]), ["reduce 8x4095"]);
    assert_eq!(launches(&sum([-1, 8], 0), &[4096]), ["reduce 128x256", "reduce 8x16"]);
}

#[test]
fn very_many_pieces_are_cut_again() {
    let rounds = ["reduce 32768x256", "reduce 128x256", "reduce 8x16"];
    assert_eq!(launches(&sum([-1, 8], 0), &[1 << 20]), rounds);
}

#[test]
fn each_reduction_of_a_softmax_is_cut_and_its_elements_are_stored_last() {
    let reduction = ["reduce 16x4096", "reduce 1x16"];
    let expected = [&reduction[..], &reduction, &["map 65536x1"]].concat();
    assert_eq!(launches(&softmax([1, -1]), &[65536]), expected);
}

#[test]
fn keys_are_cut_for_a_few_queries_that_would_leave_cores_idle() {
    let graph = attention(F32, [-1, -2, -3]);
    let is_cut = |dims: [i64; 3]| launches(&graph, &dims)[0].ends_with("in pieces");
    assert_eq!(launches(&graph, &[2, 1, 4096])[1], "reduce 128x8");
    assert!(is_cut([8, 16, 129]));
    assert!(!is_cut([9, 16, 129]));
    assert!(!is_cut([8, 17, 129]));
    assert!(!is_cut([8, 16, 128]));
}

#[test]
fn fixed_sizes_bind_only_the_way_that_is_taken() {
    let invocations = |graph| compile(graph, &Target::plain_gpu()).invocations.len();
    assert_eq!(invocations(product(F32, [32, 64, 100])), 1);
    assert_eq!(invocations(product(F32, [32, 64, 16384])), 2);
    assert_eq!(invocations(product(F32, [32, 64, -1])), 3);
}
