//! The verifier, the uniformity analysis behind it, and the text that its errors quote.

use claret_kernel::ir::{AtomicOp, IndexOp, Pipeline, Stmt};
use claret_kernel::{Builder, DType, Target, Uniformity, Value, verify};

fn refusal(target: &Target, write: impl FnOnce(&Builder)) -> Option<String> {
    let k = Builder::new("test", [128, 1, 1]);
    write(&k);
    verify(&k.finish(), target).err().map(|error| error.to_string())
}

fn keep(value: Value<'_>) {
    let k = value.builder();
    k.output(value.dtype()).at(k.int(0)).store(value);
}

#[test]
fn widths() {
    type Case = (u32, fn(&Builder) -> Value<'_>);
    let cases: [Case; 16] = [
        (128, |k| k.group_id(0) + k.local_id(2)),
        (1, |k| k.local_id(0)),
        (64, |k| k.local_id(1)),
        (32, |k| k.local_id(0).index(IndexOp::Div, 32)),
        (32, |k| k.local_id(0) >> 5),
        (32, |k| k.local_id(0) / 4 / 8),
        (16, |k| k.local_id(0) / 48),
        (16, |k| k.local_id(0) % 32 / 16),
        (32, |k| (k.group_id(0) * 128 + k.local_id(1) * 64 + k.local_id(0)) / 32),
        (1, |k| (k.local_id(0) + 1) / 32),
        (1, |k| (k.local_id(0) + k.param(DType::I32) * 32) / 32),
        (32, |k| k.local_id(0).lt(32)),
        (1, |k| k.local_id(0).le(32)),
        (8, |k| k.local_id(0).shuffle(k.int(0), 8)),
        (64, |k| k.input(DType::F32).at(k.local_id(1)).load()),
        (1, |k| k.output(DType::I32).at(k.int(0)).atomic(AtomicOp::Add, 1)),
    ];
    for (width, write) in cases {
        let k = Builder::new("test", [64, 2, 1]);
        let value = write(&k);
        keep(value);
        let kernel = k.finish();
        assert_eq!(Uniformity::of(&kernel).width(value.id()), width, "{kernel}");
    }
}

#[test]
fn a_divergent_barrier_is_refused_with_its_place() {
    let error = refusal(&Target::plain_gpu(), |k| k.when(k.local_id(0).lt(5), || k.barrier()));
    assert_eq!(
        error.unwrap(),
        "kernel \"test\", at `barrier` in `if v2`: the whole work-group must reach this together, \
         but `if v2` may differ between its work-items; move this out, or make that uniform"
    );
}

#[test]
fn divergence_is_followed_through_variables_and_loops() {
    let error = refusal(&Target::plain_gpu(), |k| {
        let early = k.variable(k.int(0));
        let late = k.variable(k.int(0));
        k.for_range(0, k.int(3), 1, |_| {
            k.when(early.get().eq(0), || k.barrier());
            early.set(late.get());
            k.when(k.local_id(0).eq(0), || late.set(1));
        });
    });
    assert!(error.unwrap().contains("at `barrier` in `if"));
}

#[test]
fn a_shuffle_needs_the_whole_group_only_where_it_is_emulated() {
    let write = |k: &Builder| {
        k.when((k.local_id(0) / 32).eq(1), || keep(k.local_id(0).shuffle(k.int(0), 32)));
    };
    assert_eq!(refusal(&Target::tensor_core_gpu(), write), None);
    assert!(refusal(&Target::plain_gpu(), write).unwrap().contains("through local memory"));
}

#[test]
fn faults_are_named() {
    type Case = (&'static str, fn(&Builder));
    let cases: [Case; 9] = [
        ("is f32, but must be i32", |k| keep(k.local_id(0) + k.param(DType::F32))),
        ("not defined on f32", |k| keep(!k.param(DType::F32))),
        ("is read-only", |k| k.input(DType::I32).at(k.int(0)).store(1)),
        ("needs 64-bit floats, which plain GPU lacks", |k| keep(k.zero(DType::F64))),
        ("needs 40000 bytes of local memory", |k| _ = k.local(DType::F32, 10_000)),
        ("f32x5 is not a type", |k| keep(k.zero(DType::F32.vector(5)))),
        ("sub-groups of 48", |k| keep(k.local_id(0).shuffle(k.int(0), 48))),
        ("needs matrix instructions", |k| {
            _ = k
                .local(DType::F32, 4)
                .at(k.int(0))
                .load_matrix(claret_kernel::ir::Orientation::Plain)
        }),
        ("outside the block that defines it", |k| {
            let mut inner = None;
            k.for_range(0, k.int(2), 1, |i| inner = Some(i));
            keep(inner.unwrap());
        }),
    ];
    for (reason, write) in cases {
        let error = refusal(&Target::plain_gpu(), write).unwrap_or_default();
        assert!(error.contains(reason), "{error:?} does not say {reason:?}");
    }
}

#[test]
fn text() {
    let k = Builder::new("copy", [8, 1, 1]);
    let x = k.input(DType::F32);
    let y = k.output(DType::F32);
    let i = k.local_id(0);
    k.when(i.lt(k.param(DType::I32)), || y.at(i).store(x.at(i).lanes(4).load()));
    let expected = "\
kernel \"copy\"(i32) group [8, 1, 1]
  buf0: f32 input
  buf1: f32 output
  v0: i32 = local_id(0)
  v1: i32 = param0
  v2: bool = lt(v0, v1)
  if v2
    v3: f32x4 = buf0[v0]
    buf1[v0] = v3
";
    assert_eq!(k.finish().to_string(), expected);
}

#[test]
fn narrow_formats_are_refused() {
    let narrow = DType::Narrow(claret_kernel::Narrow::I4);
    let error = refusal(&Target::plain_gpu(), |k| keep(k.input(narrow).at(k.int(0)).load()));
    assert!(error.unwrap().ends_with("kernels cannot hold i4; use its bits, as u8"));
}

/// A loop over tiles with an empty pipeline, whose `fill` and what comes `after` it are given.
fn pipeline(k: &Builder, stages: u32, fill: impl FnOnce(), after: impl FnOnce()) {
    k.for_range(k.group_id(0), k.int(4), k.group_count(0), |_| {
        let [turns, turn, stage] = [k.int(3), k.declare(DType::I32), k.declare(DType::I32)];
        let [turns, turn, stage] = [turns, turn, stage].map(|value| value.id());
        let pipeline =
            Pipeline { turns, turn, stage, stages, fill: k.block(fill), consume: Vec::new() };
        k.push(Stmt::Pipeline(pipeline.into()));
        after();
    });
}

#[test]
fn a_pipeline_has_a_form_that_producers_can_run() {
    let target = Target::tensor_core_gpu();
    assert_eq!(refusal(&target, |k| pipeline(k, 2, || (), || keep(k.int(1)))), None);
    type Case = (&'static str, fn(&Builder));
    let cases: [Case; 3] = [
        ("needs two stages", |k| pipeline(k, 1, || (), || ())),
        ("can have no barrier", |k| pipeline(k, 2, || (), || k.barrier())),
        ("by copies alone", |k| pipeline(k, 2, || keep(k.int(1)), || ())),
    ];
    for (reason, write) in cases {
        let error = refusal(&target, write).unwrap_or_default();
        assert!(error.contains(reason), "{error:?} does not say {reason:?}");
    }
}
