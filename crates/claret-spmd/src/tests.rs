//! The builder's rules and the passes, on small functions.

use smallvec::smallvec;

use crate::build::fold;
use crate::ir::Sign::{Signed, Unsigned};
use crate::ir::{
    Access, Binary, Comparison, Conversion, Element, Function, Op, Query, Type, Unrolling, Value,
};
use crate::{Builder, Isa, Program, Range, Vectorizing, abi};

/// What `value` is if the function's one argument is `argument`.
fn evaluate(function: &Function, value: Value, argument: u64) -> u64 {
    let node = &function[value];
    let operands: Vec<_> =
        node.operands.iter().map(|&it| evaluate(function, it, argument)).collect();
    match node.op {
        Op::Const(bits) => bits,
        Op::Argument(_) => argument,
        op => fold::lane(op, function[node.operands[0]].ty.element, node.ty.element, &operands)
            .unwrap(),
    }
}

#[test]
fn division_by_a_constant_is_exact_and_divides_nothing() {
    let numbers =
        [1, 2, 3, 7, 10, 64, 641, 0x7fff_ffff, 0x8000_0000, 0x8000_0001, i64::MAX, i64::MIN];
    let numbers = numbers
        .into_iter()
        .flat_map(|it| [it, it.wrapping_neg(), it.wrapping_mul(21).wrapping_sub(1)]);
    for element in [Element::I32, Element::I64] {
        let numbers: Vec<_> = numbers.clone().map(|it| it as u64 & element.all_ones()).collect();
        for op in
            [Binary::Div(Signed), Binary::Div(Unsigned), Binary::Rem(Signed), Binary::Rem(Unsigned)]
        {
            for &divisor in numbers.iter().filter(|&&it| it != 0) {
                let b = Builder::default();
                let result = b.with(op, b.argument(element.vector(1), 0), divisor as i64);
                let function = b.take();
                assert!(!function.has(&function.body, Op::is_slow), "{function}");
                for &dividend in &numbers {
                    let expected =
                        fold::lane(Op::Binary(op), element, element, &[dividend, divisor]);
                    assert_eq!(
                        Some(evaluate(&function, result, dividend)),
                        expected,
                        "{op:?} {dividend} {divisor}"
                    );
                }
            }
        }
    }
}

/// The code for gangs of 16 that `write` gives, from a buffer and the global id as an `int`.
fn listing(write: impl FnOnce(&Builder, &dyn Fn(Value) -> Value, Value)) -> String {
    let b = Builder::default();
    let buffer = b.convert(
        Conversion::FromAddress,
        Element::Pointer,
        b.argument(Type::I64, abi::FIRST_ARGUMENT),
    );
    let element =
        |index| b.advance(buffer, b.with(Binary::Mul, b.resize(Element::I64, Signed, index), 4));
    write(
        &b,
        &element,
        b.resize(Element::I32, Signed, b.add_node(Op::Query(Query::GlobalId, 0), Type::I64, &[])),
    );
    let program = Program::new("test", b.take()).vectorizing(Vectorizing::IfPossible);
    let range = Range {
        dimensions: 1,
        offset: [0; 3],
        size: [64, 1, 1],
        local_size: None,
        has_huge_objects: false,
    };
    program.compile(&program.variants(&range, Isa::Avx512), Isa::Avx512).graph.to_string()
}

fn copy(b: &Builder, from: Value, to: Value) {
    b.store(Access::WHOLE, to, b.load(Access::WHOLE, Type::I32, from));
}

#[test]
fn only_irregular_indices_are_gathered() {
    let of_index = |index: fn(&Builder, Value) -> Value| {
        listing(|b, at, id| copy(b, at(index(b, id)), at(id)))
    };
    for regular in [
        |b: &Builder, id| b.with(Binary::Add, id, 3),
        |b: &Builder, id| b.with(Binary::Rem(Signed), id, 32),
    ] {
        let code = of_index(regular);
        assert!(
            code.contains("i32x16 = Load") && !code.contains("Gather") && !code.contains("Shuffle"),
            "{code}"
        );
    }
    let uniform = of_index(|b, id| b.with(Binary::Div(Signed), id, 16));
    assert!(!uniform.contains("i32x16 = Load") && !uniform.contains("Gather"), "{uniform}");
    assert!(of_index(|b, id| b.binary(Binary::Mul, id, id)).contains("Gather"));
}

#[test]
fn the_members_of_a_struct_are_loaded_together() {
    let code = listing(|b, at, id| {
        let member = |number| {
            b.load(
                Access::WHOLE,
                Type::I32,
                at(b.with(Binary::Add, b.with(Binary::Mul, id, 2), number)),
            )
        };
        b.store(Access::WHOLE, at(id), b.binary(Binary::Xor, member(0), member(1)));
    });
    assert_eq!(code.matches("i32x16 = Load").count(), 2, "{code}");
}

#[test]
fn a_private_array_in_a_counted_loop_needs_no_memory() {
    let code = listing(|b, at, id| {
        let array = b.slot(16, 4);
        b.repeat(Unrolling::Unstated, &[b.zero(Type::I64)], |done, index| {
            b.when(b.compare_with(Comparison::Eq, index[0], 16), || b.jump(done, &[]));
            b.store(Access::WHOLE, b.advance(array, index[0]), id);
            smallvec![b.with(Binary::Add, index[0], 4)]
        });
        copy(b, b.advance_by(array, 8), at(id));
    });
    assert_eq!(code.matches("Store").count(), 1, "{code}");
}

#[test]
fn a_spin_loop_is_told_from_an_update_that_is_retried() {
    let spins = |expected: fn(&Builder, Value) -> Value| {
        let b = Builder::default();
        let flag = b.pointer_to(abi::Input::Scratch);
        b.repeat(Unrolling::Unstated, &[], |done, _| {
            let expected = expected(&b, flag);
            let swap = Op::Atomic(crate::ir::Atomic::CompareSwap, crate::ir::Sharing::Group);
            let found = b.add_node(swap, Type::I32, &[flag, expected, b.int(Type::I32, 1)]);
            b.when(b.compare(Comparison::Eq, found, expected), || b.jump(done, &[]));
            smallvec![]
        });
        crate::passes::waits::has_spin_loop(&b.take())
    };
    assert!(spins(|b, _| b.zero(Type::I32)));
    assert!(!spins(|b, flag| b.load(
        Access { is_volatile: true, ..Access::WHOLE },
        Type::I32,
        flag
    )));
}
