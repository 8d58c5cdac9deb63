//! Snapshots of what the templates generate, so that a change to it is seen in review.

use claret::{Precision, Target};
use claret_graph::Graph;
use claret_opencl::{Dialect, legal, print};
use claret_schedule::Program;

use crate::nd::Nd;
use crate::{contract, rows};

fn source(graph: Graph, target: &Target, precision: Precision) -> String {
    let plan = Program::new(graph, target, precision).unwrap().plan(&[8]).unwrap();
    let dialect = Dialect { ptx: (!target.mma.is_empty()).then_some(90), ..Dialect::default() };
    print(&[&legal(&plan.steps[0].kernel, target)], dialect)
}

#[test]
fn generated_source() {
    let dense = || contract::dense(&Nd::random(&[16, 8], 1), &Nd::random(&[8], 2));
    let (tensor_cores, norm) =
        (Target::tensor_core_gpu(), rows::layer_norm(128, &Nd::random(&[128], 1)));
    insta::assert_snapshot!("dense_tensor_cores", source(dense(), &tensor_cores, Precision::F32));
    insta::assert_snapshot!(
        "dense_plain_gpu",
        source(dense(), &Target::plain_gpu(), Precision::F32)
    );
    insta::assert_snapshot!("dense_cpu", source(dense(), &Target::cpu(8), Precision::F32));
    insta::assert_snapshot!("layer_norm", source(norm, &tensor_cores, Precision::F32));
}
