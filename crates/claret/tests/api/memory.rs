//! Where tensors live, and who owns them.

use claret::{Profile, SessionOptions, Tensor, TensorView};

use crate::models::{self, noise};
use crate::{add, floats, networks, sessions};

#[test]
fn outputs_are_the_callers_own() {
    // Sizes that are copied out of pinned memory, left in it, and uploaded in several pieces.
    for count in [3, 50_000, 1_000_003] {
        let (a, mut kept) = (floats(&[count], noise(count)), Vec::new());
        for session in sessions(models::add("n", "")) {
            for b in [1.0, 2.0, 3.0] {
                let inputs = [("a", &a), ("b", &floats(&[], [b]))];
                kept.push((b, session.run(inputs).unwrap()));
                kept.push((b, session.run_on_device(inputs).unwrap()));
            }
        }
        for (b, outputs) in kept {
            let expected = noise(count).into_iter().map(|a| a + b);
            assert!(outputs[0].to_vec::<f32>().unwrap().into_iter().eq(expected), "{count}, {b}");
        }
    }
}

#[test]
fn an_input_is_overwritten_where_it_is() {
    for session in sessions(models::add("n", "")) {
        let mut a = floats(&[2], [0.0; 2]).to_device(session.device()).unwrap();
        let is_on_host = a.is_on_host();
        for first in [1.0_f32, 5.0] {
            a.overwrite(|bytes| bytes.copy_from_slice(bytemuck::bytes_of(&[first, 2.0]))).unwrap();
            assert_eq!(add(&session, &a, &floats(&[], [1.0])).unwrap(), [first + 1.0, 3.0]);
            assert_eq!(a.is_on_host(), is_on_host);
        }
        let _clone = a.clone();
        let refusal = a.overwrite(|_| unreachable!()).unwrap_err();
        assert!(refusal.to_string().contains("a clone of it exists"), "{refusal}");
    }
}

#[test]
fn a_warm_run_allocates_nothing() {
    for session in sessions(models::attention(16)) {
        let run = |length: usize| {
            let x = floats(&[length, 16], noise(length * 16));
            session.run([("x", &x)]).unwrap();
            session.run_on_device([("x", &x)]).unwrap();
            session.stats().allocations
        };
        let (_, warm) = (run(100), run(90));
        assert!(warm > 0);
        assert_eq!([run(100), run(90), run(100)], [warm; 3]);
    }
}

#[test]
fn outputs_feed_runs_on_any_device() {
    let sessions = sessions(models::add("n", "n"));
    let mut x = floats(&[2], [1.0, 3.0]);
    for session in sessions.iter().chain(&sessions).flat_map(|session| [session; 2]) {
        let before = x.to_vec::<f32>().unwrap();
        x = session.run_on_device([("a", &x), ("b", &x)]).unwrap()[0].clone();
        assert_eq!(x.is_on_host(), session.device().id() == "host");
        assert_eq!(x.is_on_host(), x.as_slice::<f32>().is_ok());
        assert_eq!(x.to_vec::<f32>().unwrap(), [2.0 * before[0], 2.0 * before[1]]);
    }
}

#[test]
fn borrowed_and_resident_inputs_give_the_same_result() {
    for session in sessions(models::add("n", "n")) {
        let a = floats(&[2], [1.0, 2.0]).to_device(session.device()).unwrap();
        assert_eq!(add(&session, &a, &a).unwrap(), [2.0, 4.0]);
        let b = TensorView::new(&[2], &[10.0_f32, 20.0]).unwrap();
        let outputs = session.run([("a", TensorView::from(&a)), ("b", b)]).unwrap();
        assert_eq!(outputs["sum"].as_slice::<f32>().unwrap(), [11.0, 22.0]);
    }
}

#[test]
fn any_nonzero_byte_is_true() {
    let tensor = Tensor::from_bytes(claret::DType::Bool, [3], &[0, 1, 255]).unwrap();
    assert_eq!(tensor.as_slice::<bool>().unwrap(), [false, true, true]);
}

#[test]
fn symbolic_sizes_plan_little_more_memory_than_fixed_ones() {
    let cases = [
        (networks::encoder(), [("batch", 3), ("length", 300)]),
        (networks::encoder(), [("batch", 1), ("length", 33)]),
        (networks::u_net(), [("height", 132), ("width", 68)]),
    ];
    for target in ["nvidia-h100", "mali-g610"].map(|name| Profile::find(name).unwrap()) {
        for (graph, dims) in &cases {
            let model = networks::load(graph.clone());
            let port = &model.inputs()[0];
            let mut sizes = dims.iter().map(|&(_, size)| size);
            let extents = port.extents().unwrap().into_iter();
            let shape: Vec<_> =
                extents.map(|fixed| fixed.or_else(|| sizes.next()).unwrap()).collect();
            let zeros = vec![0.0; shape.iter().product()];
            let input = Tensor::from_f64(port.dtype.unwrap(), shape, zeros).unwrap();
            let planned = |options: SessionOptions| {
                options.validate(&model, &target, [(&port.name, &input)]).unwrap().memory.working
            };
            let symbolic = planned(SessionOptions::new());
            let fixed =
                planned(SessionOptions::new().dim(dims[0].0, dims[0].1).dim(dims[1].0, dims[1].1));
            assert!(symbolic * 10 <= fixed * 11, "{symbolic} against {fixed} at {dims:?}");
        }
    }
}
