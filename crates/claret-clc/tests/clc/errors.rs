//! What is refused, and in which words.

use claret_clc::{Error, Options, Stage};

use crate::{log, options};

#[test]
fn an_error_has_its_place_its_line_and_a_caret() {
    let expected = "<source>:3:10: error: 'y' is not declared\n int x = y;\n         ^\n";
    assert_eq!(log("\u{feff}kernel void \\\r\nf() {\r\n\tint x = y;\r\n}"), expected);
}

#[test]
fn errors_name_their_cause() {
    let in_kernel = [
        ("int x = 1", "expected ';' after '1'"),
        ("int i, x =\u{a0}i;", "it has the character U+00A0"),
        ("flaot x;", "unknown type name 'flaot'"),
        ("int x; float x;", "'x' is already declared"),
        ("float4 v = (int4)1;", "'int4' cannot be converted to 'float4': use convert_float4"),
        ("float4 v = (float4)(1, 2);", "has 4 components, not 2"),
        ("float2 v; v.z;", "'float2' has no member 'z'"),
        ("float2 v; v.xx = v;", "assigned twice"),
        ("float2 v; &v.x;", "has no address"),
        ("int2 v; if (v) {}", "use any() or all()"),
        ("local int *q = p;", "another address space"),
        ("const int x = 1; x++;", "is constant"),
        ("1.f % 2;", "'%' cannot take 'float' and 'int'"),
        ("int a[*p];", "known when compiling"),
        ("int a[2] = { [2] = 1 };", "outside the 'int[2]'"),
        ("struct S s;", "'struct S' is incomplete"),
        ("struct { int x : 1; } s;", "no bit-fields"),
        ("void (*g)();", "no pointers to functions"),
        ("local int x = 1;", "cannot have an initialiser"),
        ("sin(p);", "no 'sin' takes the arguments (global int*)"),
        ("break;", "not in a loop"),
        ("goto end;", "no label 'end'"),
        ("goto in; ({ in:; });", "cannot enter a statement expression"),
        ("switch (*p) { case 1: case 1:; }", "already has a case 1"),
        ("f(p);", "is recursive"),
        ("int g(); g();", "'g' is declared, but not defined"),
        ("1e+;", "not a number"),
        ("\"open;", "a quotation that does not end"),
    ];
    let whole = [
        ("#error no  good", "error: no good"),
        ("#if 1", "no #endif"),
        ("#if 1 / 0\n#endif", "division by zero"),
        ("#include \"absent.h\"", "'absent.h' was not found"),
        ("#define F(a) a\nF(1, 2)", "takes 1 arguments, not 2"),
        ("#define F(a) a ## +\nF(x)", "'x+', which is not one token"),
        ("/* open", "comment does not end"),
        ("int x;", "constant address space"),
        ("constant int x = get_global_id(0);", "known when compiling"),
        ("kernel int f() {}", "must return void"),
        ("kernel void f(int *p) {}", "global, constant or local"),
        ("void f(int); void f(float);", "declared with other types"),
    ];
    let in_kernel =
        in_kernel.map(|(body, it)| (format!("kernel void f(global int *p) {{ {body} }}"), it));
    for (source, expected) in in_kernel.into_iter().chain(whole.map(|(text, it)| (text.into(), it)))
    {
        let log = log(&source);
        assert!(log.lines().next().unwrap().contains(expected), "{log}");
    }
}

#[test]
fn warnings_are_logged_ignored_or_fatal() {
    let compile =
        |text| claret_clc::compile(b"#warning hm // \xff", &[], &options(text)).map(|it| it.log());
    assert!(compile("").unwrap().starts_with("<source>:1:2: warning: hm\n"));
    assert_eq!(compile("-w").unwrap(), "");
    assert!(matches!(compile("-Werror"), Err(Error::Source(_))));
}

#[test]
fn bad_options_are_not_bad_source() {
    for text in ["-nonsense", "-D", "-D 'open", "-create-library"] {
        assert!(matches!(Options::parse(text, Stage::Compile), Err(Error::Options(_))), "{text}");
    }
    assert!(Options::parse("-create-library", Stage::Link).unwrap().creates_library);
    let source = b"#if A != 1 || B(2) != 3 || defined C\n#error\n#endif";
    assert!(claret_clc::compile(source, &[], &options("-DA -D \"B(x)=(x + 1)\" -DC -UC")).is_ok());
}
