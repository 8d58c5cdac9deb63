//! The rewrites that change rounding, and where they must not.

use claret_graph::passes::Pass;
use claret_graph::{Expr, Graph, ops};
use claret_kernel::UnaryOp::{Erf, Exp, Tanh};
use claret_kernel::{BinaryOp, DType, Target};
use insta::assert_snapshot;

use crate::harness::{check, input, map, run, shape};

type Formula = fn(Expr) -> Expr;

fn gelu_core(x: Expr) -> Expr {
    x.unary(Erf) + x.literal(1.0)
}

/// The one store of `formula` on a vector.
fn stored(target: &Target, last: Pass, dtype: DType, formula: Formula) -> String {
    let build = |graph: &mut Graph| {
        let x = graph.input(dtype, shape(&[-1]));
        map(graph, x, formula)
    };
    run(target, last, build).groups[0].stores[0].value.to_string()
}

#[test]
fn a_quotient_inside_tanh_or_erf_becomes_a_product() {
    let rewritten = |formula| stored(&Target::cpu(8), Pass::FastMath, DType::F32, formula);
    assert_snapshot!(rewritten(|x| (&x / x.literal(4.0)).unary(Tanh)), @"tanh(mul(%0[i0], 0.25))");
    assert_snapshot!(rewritten(|x| (&x / x.literal(3.0)).unary(Erf)), @"erf(mul(%0[i0], 0.33333334))");
}

#[test]
fn one_plus_erf_becomes_a_polynomial_on_a_gpu() {
    let rewritten = |formula| stored(&Target::plain_gpu(), Pass::FastMath, DType::F32, formula);
    assert_snapshot!(rewritten(gelu_core), @"let e0 = abs(%0[i0]) in let e1 = exp2normal(mul(mul_add(mul_add(mul_add(mul_add(mul_add(mul_add(mul_add(-4.53585e-5, e0, 0.00044551402), e0, -0.0014894913), e0, -0.00077448634), e0, 0.02825348), e0, -0.14848147), e0, -0.91841644), e0, -1.6279086), e0)) in select(lt(%0[i0], 0.0), e1, sub(2.0, e1))");
    assert_eq!(rewritten(|x| x.literal(1.0) + x.unary(Erf)), rewritten(gelu_core));
}

#[test]
fn halves_take_a_shorter_polynomial_and_no_division() {
    let formula: Formula = |x| gelu_core(&x / x.literal(2.0));
    let text = stored(&Target::plain_gpu(), Pass::FastMath, DType::F16, formula);
    assert_eq!(text.matches("mul_add").count(), 4, "{text}");
    assert!(!text.contains("div") && !text.contains("erf"), "{text}");
}

#[test]
fn everything_else_keeps_its_rounding() {
    let gpu = Target::plain_gpu();
    let cpu = Target::cpu(8);
    let cases: [(&str, &Target, DType, Formula); 8] = [
        ("a quotient alone", &gpu, DType::F32, |x| &x / x.literal(3.0)),
        ("exp, which magnifies errors", &gpu, DType::F32, |x| (&x / x.literal(3.0)).unary(Exp)),
        ("a divisor from data", &gpu, DType::F32, |x| (x.literal(3.0) / &x).unary(Tanh)),
        ("a subnormal reciprocal", &gpu, DType::F32, |x| (&x / x.literal(3e38)).unary(Tanh)),
        ("a quotient of doubles", &gpu, DType::F64, |x| (&x / x.literal(3.0)).unary(Tanh)),
        ("erf beside 2", &gpu, DType::F32, |x| x.unary(Erf) + x.literal(2.0)),
        ("erf of doubles", &gpu, DType::F64, gelu_core),
        ("erf on a CPU", &cpu, DType::F32, gelu_core),
    ];
    for (name, target, dtype, formula) in cases {
        let [before, after] =
            [Pass::Epilogue, Pass::FastMath].map(|last| stored(target, last, dtype, formula));
        assert_eq!(before, after, "{name}");
    }
}

#[test]
fn the_terms_of_a_reduction_are_rewritten_too() {
    let text = check(Pass::FastMath, |graph| {
        let x = input(graph, &[-1, 8]);
        let terms = map(graph, x, |x| (&x / x.literal(2.0)).unary(Tanh));
        ops::reduce(graph, BinaryOp::Add, terms, &[1], ops::Reduced::Dropped).unwrap()
    });
    assert_snapshot!(text, @r"
    group 0: rows (i0 < d0) over (i1 < 8)
      r0 = reduce Add tanh(mul(%0[i0, i1], 0.5))
      %3@[i0] = r0
    ");
}
