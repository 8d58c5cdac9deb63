//! One session serves every shape, and compiles little to do so.

use claret::{Model, SessionOptions, Target, Tensor};
use claret_onnx::proto::DataType;

use crate::models::{self, input, node, noise};
use crate::notation::{encode, graph};
use crate::{add, devices, floats, sessions};

const WIDTH: usize = 16;

/// Checks the last row of [`models::attention`], which depends on every row of the input.
fn check_attention(session: &claret::Session, length: usize) {
    let (x, w) = (noise(length * WIDTH), noise(WIDTH * WIDTH));
    let outputs = session.run([("x", &floats(&[length, WIDTH], x.clone()))]).unwrap();
    assert_eq!(outputs["y"].shape(), [length, WIDTH]);

    let last = (length - 1) * WIDTH;
    let query = |j: usize| (0..WIDTH).map(|i| x[last + i] * w[i * WIDTH + j]).sum::<f32>();
    let query: Vec<f32> = (0..WIDTH).map(query).collect();
    let weight = |key: &[f32]| key.iter().zip(&query).map(|(k, q)| k * q).sum::<f32>().exp();
    let weights: Vec<f32> = x.chunks(WIDTH).map(weight).collect();
    let mean = |column: usize| {
        let sum: f32 = x.chunks(WIDTH).zip(&weights).map(|(row, it)| row[column] * it).sum();
        sum / weights.iter().sum::<f32>()
    };
    let expected = floats(&[WIDTH], (0..WIDTH).map(mean));
    let actual = floats(&[WIDTH], outputs["y"].as_slice::<f32>().unwrap()[last..].to_vec());
    let comparison = claret::Comparison::new(&actual, &expected, 1e-5).unwrap();
    assert!(comparison.passed, "length {length}: {}", comparison.detail);
}

#[test]
fn a_sweep_of_lengths_compiles_a_handful_of_variants_and_a_second_none() {
    for session in sessions(models::attention(WIDTH)) {
        let sweep = || {
            (1..=512).for_each(|length| check_attention(&session, length));
            (session.stats().variants, session.stats().kernels)
        };
        let first = sweep();
        assert!((1..=12).contains(&first.0), "{session:?} made {} variants", first.0);
        assert_eq!(sweep(), first, "{session:?}");
    }
}

#[test]
fn kernels_for_a_gpu_run_on_the_cpu_device() {
    let model = Model::from_bytes(models::attention(WIDTH)).unwrap();
    let options = SessionOptions::new().target(Target::plain_gpu()).threads(1);
    let session = options.build(&model, &claret::Device::host().unwrap()).unwrap();
    check_attention(&session, 37);
    let kernels = session.profile([("x", &floats(&[37, WIDTH], noise(37 * WIDTH)))]).unwrap();
    assert!(kernels.iter().any(|kernel| kernel.group_size != [1; 3]));
}

#[test]
fn axes_broadcast_or_are_empty_whatever_their_names() {
    let cases: [(&[f32], &[f32], &[f32]); 6] = [
        (&[1.0, 2.0], &[10.0, 20.0], &[11.0, 22.0]),
        (&[1.0], &[10.0, 20.0, 30.0], &[11.0, 21.0, 31.0]),
        (&[1.0, 2.0], &[10.0], &[11.0, 12.0]),
        (&[], &[], &[]),
        (&[1.0], &[], &[]),
        (&[1.0], &[10.0], &[11.0]),
    ];
    let vector = |values: &[f32]| Tensor::new([values.len()], values).unwrap();
    for session in [models::add("n", "m"), models::add("n", "n")].into_iter().flat_map(sessions) {
        for (a, b, sum) in cases {
            assert_eq!(add(&session, &vector(a), &vector(b)).unwrap(), sum, "{session:?}");
        }
        let error = add(&session, &vector(&[0.0; 2]), &vector(&[0.0; 3])).unwrap_err().to_string();
        assert!(error.contains("\"sum\" (Add)"), "{error}");
    }
}

#[test]
fn a_graph_that_fits_only_by_broadcasting_still_serves_every_length() {
    let steps =
        ["all = Concat(past,new) axis=0", "one = Concat(all,past) axis=0", "y = Add(one,new)"];
    let graph = graph(&[("past", "f32[p]"), ("new", "f32[s]")], &[], &steps);
    for session in sessions(encode(graph, 21, vec![])) {
        let step = |length: usize| {
            let past = floats(&[length], vec![1.0; length]);
            let outputs = session.run([("past", &past), ("new", &floats(&[1], [2.0]))]).unwrap();
            assert_eq!(
                outputs["y"].to_vec::<f32>().unwrap().iter().sum::<f32>(),
                (6 * length + 4) as f32
            );
            session.stats().variants
        };
        let variants = [40, 41, 42, 43].map(step);
        assert_eq!(variants, [variants[0]; 4], "{session:?}");
    }
}

#[test]
fn a_row_is_gathered_from_reshaped_bytes_of_any_size() {
    let steps =
        ["wide = DequantizeLinear(x,scale)", "rows = Reshape(wide,shape)", "y = Gather(rows,at)"];
    let weights = [("scale", "f32[] 2"), ("shape", "i64[2] -1 2")];
    let graph = graph(&[("x", "u8[b,s,2]"), ("at", "i64[2]")], &weights, &steps);
    for session in sessions(encode(graph, 21, vec![])) {
        for [batch, length] in [[2, 4], [3, 2]] {
            let count = 2 * batch * length;
            let x = Tensor::new([batch, length, 2], Vec::from_iter(0..count as u8)).unwrap();
            let at = Tensor::new([2], [5_i64, -1]).unwrap();
            let outputs = session.run([("x", &x), ("at", &at)]).unwrap();
            let expected = [10, 11, count - 2, count - 1].map(|code| 2.0 * code as f32);
            assert_eq!(outputs["y"].to_vec::<f32>().unwrap(), expected);
        }
    }
}

#[test]
fn an_empty_slope_broadcasts_to_an_empty_input() {
    for (x, slope) in [("?, ?", "?, ?"), ("n, m", "n, m"), ("n, m", "n, 1"), ("0, 0", "0, 1")] {
        let inputs = vec![input("x", DataType::Float, x), input("slope", DataType::Float, slope)];
        let file = models::model(inputs, vec![], vec![node("PRelu", &["x", "slope"], "y")]);
        for session in sessions(file) {
            let inputs = [("x", &floats(&[0, 0], [])), ("slope", &floats(&[0, 1], []))];
            assert_eq!(session.run(inputs).unwrap()[0].shape(), [0, 0]);
        }
    }
}

#[test]
fn a_shape_can_depend_on_an_inputs_value() {
    let inputs = vec![input("x", DataType::Float, "n"), input("shape", DataType::Int64, "2")];
    let file = models::model(inputs, vec![], vec![node("Reshape", &["x", "shape"], "y")]);
    for session in sessions(file) {
        // More shapes than the session keeps programs for, and then the first again.
        for rows in [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 1] {
            let shape = Tensor::new([2], [rows as i64, -1]).unwrap();
            let shape = shape.to_device(session.device()).unwrap();
            let outputs = session.run([("x", &floats(&[60], noise(60))), ("shape", &shape)]);
            let y = &outputs.unwrap()[0];
            assert_eq!((y.shape(), y.to_vec().unwrap()), (&[rows, 60 / rows][..], noise(60)));
        }
    }
}

#[test]
fn a_fixed_dimension_is_compiled_at_once_and_admits_no_other_size() {
    let model = Model::from_bytes(models::attention(WIDTH)).unwrap();
    for device in devices() {
        let session = SessionOptions::new().dim("length", 5).build(&model, &device).unwrap();
        let before = session.stats();
        check_attention(&session, 5);
        assert_eq!((before.variants, before.kernels), (1, session.stats().kernels));
        let error = session.run([("x", &floats(&[1, WIDTH], noise(WIDTH)))]).unwrap_err();
        assert!(error.to_string().ends_with("expects \"x\": f32 [5, 16]"), "{error}");
    }
}

#[test]
fn the_workers_of_a_thread_pool_can_share_a_session() {
    use rayon::prelude::*;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap();
    for session in sessions(models::attention(WIDTH)) {
        pool.install(|| {
            (1..200).into_par_iter().for_each(|n| check_attention(&session, n % 9 + 1))
        });
    }
}
