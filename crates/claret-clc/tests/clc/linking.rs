//! Several units, binaries, and what a kernel says of itself.

use claret_clc::{AddressSpace, Error, Header, ParameterKind, Unit, compile, link};

use crate::{address, built, hosts, line, options, run};

fn unit(source: &str) -> Unit {
    let shared = b"#pragma once
        typedef struct { int a, b; } Pair;
        extern constant int BASE[];
        Pair make(int);
        inline int twice(int x) { return 2 * x; }";
    let source = format!("#include \"lib/pair.h\"\n#include <lib/pair.h>\n{source}");
    compile(source.as_bytes(), &[Header { name: "lib/pair.h", source: shared }], &options("-DN=3"))
        .unwrap()
}

#[test]
fn units_link_through_a_binary() {
    let main = unit(
        "static int own() { return 1; } kernel void f(global int *p) { *p = make(N).b + BASE[1] + own(); }",
    );
    let library = Unit::library(&[
        unit(
            "static int own() { return 100; } Pair make(int x) { return (Pair){ x, twice(x) + own() }; }",
        ),
        unit("constant int BASE[] = { 10, 20 };"),
    ]);
    let bytes = library.to_bytes();
    let module = link(&[main.clone(), Unit::from_bytes(&bytes).unwrap()]).unwrap();
    let mut out = [0];
    run(&hosts().next().unwrap(), &module, 0, &line(1, None), &[address(&mut out)]);
    assert_eq!(out, [127]);

    assert_eq!(Unit::from_bytes(&bytes[..bytes.len() - 1]).err(), Some(Error::Binary));
    let error = |units: &[Unit]| link(units).err().unwrap().to_string();
    assert!(error(&[library.clone(), library]).contains("'make' is defined twice"));
    let other = compile(b"int make(float x) { return x; }", &[], &options("")).unwrap();
    assert!(error(&[main, other]).contains("defined with other types"));
}

#[test]
fn a_kernel_describes_itself() {
    let module = built(
        "typedef float real;
        kernel __attribute__((reqd_work_group_size(2, 3, 1), vec_type_hint(int4)))
        void f(char c, const global real *restrict in, unsigned n, float4 v, local int tile[]) {
            local double sums[5];
        }",
    );
    let kernel = &module.kernels[0];
    assert_eq!(kernel.attributes, "reqd_work_group_size(2,3,1) vec_type_hint(int4)");
    assert_eq!((kernel.required_group_size, kernel.local_bytes), (Some([2, 3, 1]), 40));
    let layout: Vec<_> =
        kernel.parameters.iter().map(|it| (&*it.type_name, it.offset, it.size)).collect();
    assert_eq!(
        layout,
        [("char", 0, 1), ("real*", 8, 8), ("uint", 16, 4), ("float4", 32, 16), ("int*", 48, 8)]
    );
    let input = &kernel.parameters[1];
    assert!(input.qualifiers.is_const && input.qualifiers.is_restrict);
    assert_eq!((&*input.name, input.address_space), ("in", AddressSpace::Global));
    assert_eq!(kernel.parameters[4].kind, ParameterKind::Local);
}
