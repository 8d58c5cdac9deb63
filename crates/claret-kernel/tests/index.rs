//! The index algebra against plain integer arithmetic.

use claret_kernel::index::{Role, flatten, memoizing, unflatten};
use claret_kernel::{Index, Var};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Tree {
    Constant(i64),
    Dim(usize),
    Axis(usize),
    Node(u8, Box<Tree>, Box<Tree>),
    Divide(bool, Box<Tree>, usize),
}

fn dim(id: usize) -> Index {
    Var::dim(id).into()
}

fn extents() -> Vec<Index> {
    vec![4.into(), 6.into(), dim(0), dim(1), dim(0) * dim(1), dim(0) * 8, dim(1) + 2, 32.into()]
}

fn trees() -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![
        (-9..33i64).prop_map(Tree::Constant),
        (0..2usize).prop_map(Tree::Dim),
        (0..8usize).prop_map(Tree::Axis),
        (0..8usize).prop_map(Tree::Axis),
    ];
    leaf.prop_recursive(5, 24, 2, |tree| {
        let stride = |extent: usize| match extent {
            2 | 3 => Tree::Dim(extent - 2),
            _ => Tree::Constant(extents()[extent].as_constant().unwrap_or(8)),
        };
        prop_oneof![
            (0..5u8, tree.clone(), tree.clone()).prop_map(|(op, a, b)| Tree::Node(
                op,
                a.into(),
                b.into()
            )),
            (any::<bool>(), tree.clone(), 0..8usize).prop_map(|(rem, a, by)| Tree::Divide(
                rem,
                a.into(),
                by
            )),
            (tree, 0..8usize).prop_map(move |(outer, axis)| {
                let scaled = Tree::Node(2, outer.into(), stride(axis).into());
                Tree::Node(0, scaled.into(), Tree::Axis(axis).into())
            }),
        ]
    })
}

fn symbolic(tree: &Tree) -> Index {
    match tree {
        Tree::Constant(value) => (*value).into(),
        Tree::Dim(id) => dim(*id),
        Tree::Axis(id) => Var::axis(*id, &extents()[*id]).into(),
        Tree::Divide(true, a, by) => symbolic(a) % &extents()[*by],
        Tree::Divide(false, a, by) => symbolic(a) / &extents()[*by],
        Tree::Node(op, a, b) => match (op, symbolic(a), symbolic(b)) {
            (0, a, b) => [a, b].into_iter().sum(),
            (1, a, b) => a - b,
            (2, a, b) => a * b,
            (3, a, b) => a.least(b),
            (_, a, b) => a.greatest(b),
        },
    }
}

fn plain(tree: &Tree, dims: &[i64], axes: &[i64]) -> i64 {
    let value = |tree| plain(tree, dims, axes);
    match tree {
        Tree::Constant(value) => *value,
        Tree::Dim(id) => dims[*id],
        Tree::Axis(id) => axes[*id],
        Tree::Divide(true, a, by) => value(a).rem_euclid(extents()[*by].at(dims)),
        Tree::Divide(false, a, by) => value(a).div_euclid(extents()[*by].at(dims)),
        Tree::Node(op, a, b) => {
            let a = value(a);
            let b = value(b);
            [a + b, a - b, a * b, a.min(b), a.max(b)][*op as usize]
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn simplifying_keeps_the_value(
        tree in trees(),
        points in prop::collection::vec(([1..7i64, 1..7i64], prop::array::uniform8(-1..40i64)), 8),
    ) {
        let index = symbolic(&tree);
        prop_assert_eq!(&memoizing(|| [(); 2].map(|()| symbolic(&tree))), &[index.clone(), index.clone()]);
        for (dims, seeds) in points {
            let axes: Vec<i64> =
                seeds.iter().zip(extents()).map(|(seed, e)| seed.rem_euclid(e.at(&dims))).collect();
            let expected = plain(&tree, &dims, &axes);
            let value_of =
                |var: &Var| if var.role() == Role::Dim { dims[var.id()] } else { axes[var.id()] };
            prop_assert_eq!(index.eval(&value_of), expected, "{}", index);
            prop_assert!((index.range().low..=index.range().high).contains(&expected.into()));
            prop_assert!(!index.is_non_negative() || expected >= 0, "{}", index);
            prop_assert_eq!(expected.checked_rem(index.divisor()).unwrap_or(expected), 0);
            let specialised = index.substitute(&|var| Some(value_of(var).into()));
            prop_assert_eq!(specialised.as_constant(), Some(expected));
        }
    }
}

fn axes(shape: &[Index]) -> Vec<Index> {
    shape.iter().enumerate().map(|(id, extent)| Var::axis(id, extent).into()).collect()
}

#[test]
fn flattening_and_unflattening_cancel() {
    let shapes: [Vec<Index>; 4] = [
        vec![dim(0), dim(1), 12.into(), 64.into()],
        vec![dim(0), 7.into(), 7.into(), 512.into()],
        vec![3.into(), dim(0), dim(1), 5.into()],
        vec![1.into(), dim(0), 1.into(), dim(1)],
    ];
    for shape in shapes {
        let coords = axes(&shape);
        assert_eq!(unflatten(&flatten(&coords, &shape), &shape), coords);
        let position = Index::from(Var::axis(9, shape.iter().product::<Index>()));
        assert_eq!(flatten(&unflatten(&position, &shape), &shape), position);
    }
}

#[test]
fn a_lane_stays_outside_divisions() {
    let [tile, chunk, lane] = axes(&[18.into(), 8.into(), 4.into()]).try_into().unwrap();
    let k = &tile * 32 + &chunk * 4 + &lane;
    assert_eq!(&k / 64, &tile / 2);
    assert_eq!(&k % 64, &tile % 2 * 32 + chunk * 4 + lane);
}

#[test]
fn extreme_constants_do_not_wrap_into_false_proofs() {
    assert_eq!(dim(0).least(i64::MAX), dim(0));
    assert_eq!(dim(0).greatest(i64::MIN), dim(0));
    assert_eq!(dim(0).least(i64::MIN), i64::MIN.into());
}
