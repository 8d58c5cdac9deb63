//! Sources that are too deep or too large fail, and those just within the limits build.

use claret_clc::Header;
use claret_clc::limits::{MAX_CONTROL_NESTING, MAX_EXPRESSION_DEPTH, MAX_NESTING};

use crate::{built, log, options};

fn kernel(body: &str) -> String {
    format!("kernel void f(global int *p, int x) {{ {body} }}")
}

fn nest(open: &str, middle: &str, close: &str, depth: usize) -> String {
    format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
}

/// Definitions that each use the one before.
fn chain(length: usize, link: impl Fn(usize, usize) -> String) -> String {
    (1..=length).map(|it| link(it, it - 1) + "\n").collect()
}

#[test]
fn each_limit_is_named() {
    let deep = |open, middle, close| nest(open, middle, close, 30_000);
    let doubling_macros = chain(40, |n, m| format!("#define M{n} M{m} M{m}"));
    let doubling_calls = chain(40, |n, m| format!("void g{n}() {{ g{m}(); g{m}(); }}"));
    let long_calls = chain(2000, |n, m| format!("void g{n}() {{ g{m}(); }}"));
    let arrays = chain(2000, |n, m| format!("typedef T{m} T{n}[1];"));
    let cases = [
        (kernel(&deep("(", "x", ")")), "nested more than 1024"),
        (kernel(&deep("{", "", "}")), "nested more than 1024"),
        (kernel(&deep("if (x) ; else ", ";", "")), "nested more than 1024"),
        (kernel(&deep("x = ", "x;", "")), "nested more than 1024"),
        (kernel(&deep("typeof(", "x", ")")), "nested more than 1024"),
        (kernel(&deep("struct {", "", "};")), "nested more than 1024"),
        (kernel(&format!("int {};", deep("(", "y", ")"))), "nested more than 1024"),
        (kernel(&format!("int y = {};", deep("{", "1", "}"))), "nested more than 1024"),
        (format!("#if {}", deep("!", "1", "")), "nested more than 1024"),
        (format!("typedef int T0; {arrays}"), "type is nested more than 64"),
        (kernel(&deep("x + ", "x;", "")), "nested more than 20000"),
        (format!("#define F(x) x\n{}", nest("F(", "1", ")", 300)), "nested more than 256"),
        (format!("{doubling_macros} M40"), "more than 8388608 tokens"),
        (
            format!("void g0() {{}} {doubling_calls} {}", kernel("g40();")),
            "more than 16777216 operations",
        ),
        (format!("void g0() {{}} {long_calls} {}", kernel("g2000();")), "nested more than 1000"),
        (kernel("int a[1 << 23];"), "more than 16777216 bytes"),
        (kernel("local int a[1 << 29];"), "more than 1073741824 bytes"),
        (kernel("int a[1L << 40][1L << 30];"), "more than 1099511627776 bytes"),
        ("constant int a[] = { [1 << 30] = 1 };".into(), "more than 268435456 bytes"),
    ];
    for (source, expected) in cases {
        let log = log(&source);
        assert!(log.contains(expected), "{expected}: {log}");
    }
}

#[test]
fn a_header_that_includes_itself_fails() {
    let source = b"#include \"h\"";
    let error = claret_clc::compile(source, &[Header { name: "h", source }], &options("")).err();
    assert!(error.unwrap().to_string().contains("nested more than 200"));
}

#[test]
fn the_stack_is_enough_for_the_limits() {
    built(&kernel(&format!("*p = {};", nest("1 || x & x + x * (", "x", ")", MAX_NESTING - 10))));
    let sum = nest("x * x + ", "x", "", MAX_EXPRESSION_DEPTH - MAX_CONTROL_NESTING - 10);
    built(&kernel(&nest("if (p[x]++) ", &format!("*p = {sum};"), "", MAX_CONTROL_NESTING - 10)));
}
