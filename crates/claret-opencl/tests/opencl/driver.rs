//! Devices, transfers, launches and builds.

use std::sync::Mutex;

use claret_kernel::MatrixUnit;
use claret_kernel::{Builder, DType, Scalar};
use claret_opencl::{Context, Error, devices};

use crate::{build, contexts, ramp, run_ramp};

#[test]
fn devices_keep_the_instructions_they_claim() {
    for context in contexts() {
        let proven = context.device();
        let mut listed = devices().unwrap().into_iter();
        println!("{proven:#?}");
        let claimed = listed.find(|device| device.target.name == proven.target.name).unwrap();
        assert_eq!(proven.dialect, claimed.dialect);
        assert_eq!(proven.target.matrix_units, claimed.target.matrix_units);
        assert_eq!(proven.target.async_copy, claimed.target.async_copy);
        assert_eq!(context.recorder().is_some(), claimed.command_buffers);
        assert!(proven.target.local_memory + 1024 >= claimed.target.local_memory);
    }
}

#[test]
fn false_claims_are_dropped() {
    for honest in contexts().iter().filter(|context| context.device().dialect.ptx.is_none()) {
        let mut device = honest.device().clone();
        device.dialect.ptx = Some(90);
        device.target.shuffle_width = Some(32);
        device.target.async_copy = true;
        device.target.matrix_units = [MatrixUnit::NVIDIA, &honest.target().matrix_units].concat();
        device.target.load_matrix = true;
        let cache = tempfile::tempdir().unwrap();
        for _cold_then_warm in 0..2 {
            let context = Context::new(&device, Some(cache.path())).unwrap();
            assert_eq!(context.target(), honest.target());
            assert_eq!(context.device().failed_probes.len(), 1);
            assert_eq!(run_ramp(&context, &build(&context, &[&ramp("ramp", 2)])[0]), [1, 3, 5]);
        }
    }
}

/// Their built-ins are unknown to another vendor's compiler, or stopped by a guard.
#[test]
fn other_vendors_units_are_dropped_where_they_are_absent() {
    for honest in contexts().iter().filter(|context| context.target().matrix_units.is_empty()) {
        let mut device = honest.device().clone();
        device.target.matrix_units = vec![MatrixUnit::WMMA11_F16, MatrixUnit::MMUL_BYTES];
        let context = Context::new(&device, None).unwrap();
        assert_eq!(context.target(), honest.target());
        assert_eq!(context.device().failed_probes.len(), 2);
    }
}

#[test]
fn an_unusable_device_is_refused() {
    for context in contexts() {
        let mut device = context.device().clone();
        device.obstacle = Some("it is big-endian".into());
        assert!(matches!(Context::new(&device, None), Err(Error::Unusable { .. })));
    }
}

#[test]
fn transfers_run_in_order() {
    for context in contexts() {
        let queue = context.queue().unwrap();
        let b = context.buffer(8).unwrap();
        queue.fill(&b, 0, 8, 9).unwrap();
        queue.fill(&b, 7, 1, 0).unwrap();
        queue.write(&b, 1, &[6, 7, 8]).unwrap();
        let mut bytes = [0; 7];
        queue.read(&b, 1, &mut bytes).unwrap();
        assert_eq!(bytes, [6, 7, 8, 9, 9, 9, 0]);
        assert!(matches!(queue.read(&b, 2, &mut bytes), Err(Error::Misuse(_))));
        assert!(matches!(queue.fill(&b, usize::MAX, 2, 0), Err(Error::Misuse(_))));
    }
}

#[test]
fn staging_is_reused_safely() {
    for context in contexts() {
        let queue = context.queue().unwrap();
        let len = (4 << 20) + 3;
        let buffer = context.buffer(2 * len).unwrap();
        let mut staging = context.staging(&queue, len).unwrap();
        let halves =
            [251, 241].map(|period| (0..len).map(|i| (i % period) as u8).collect::<Vec<_>>());
        for (half, offset) in halves.iter().zip([0, len]) {
            staging.upload(&buffer, offset, half).unwrap();
        }
        for (half, offset) in halves.iter().zip([0, len]) {
            staging.download(&buffer, offset, len).unwrap();
            assert!(staging.wait().unwrap() == half);
        }
        assert!(matches!(staging.download(&buffer, 0, len + 1), Err(Error::Misuse(_))));
    }
}

#[test]
fn empty_work_is_skipped() {
    for context in contexts() {
        let queue = context.profiling_queue().unwrap();
        let empty = context.buffer(0).unwrap();
        queue.write(&empty, 0, &[]).unwrap();
        queue.fill(&empty, 0, 0, 1).unwrap();
        let mut staging = context.staging(&queue, 0).unwrap();
        staging.download(&empty, 0, 0).unwrap();
        assert!(staging.wait().unwrap().is_empty());
        let unset = build(context, &[&ramp("ramp", 2)])[0].launch().unwrap();
        // SAFETY: the grid is empty.
        assert!(unsafe { queue.launch_timed(&unset, [3, 0, 1]) }.unwrap().is_zero());
    }
}

#[test]
fn launches_have_their_own_arguments() {
    for context in contexts() {
        let queue = context.profiling_queue().unwrap();
        let program = &build(context, &[&ramp("ramp", 2)])[0];
        let buffers = [3; 3].map(|size| context.buffer(size).unwrap());
        let [mut first, mut second] = [(); 2].map(|()| program.launch().unwrap());
        for (launch, buffer, offset) in [(&mut first, 0, 10), (&mut second, 1, 20)] {
            launch.set_buffer(0, &buffers[buffer]).unwrap();
            launch.set_param(0, Scalar::int(DType::I32, offset)).unwrap();
        }
        crate::launch_on(&queue, &first, [3, 1, 1]);
        first.set_buffer(0, &buffers[2]).unwrap();
        first.set_param(0, Scalar::int(DType::I32, 30)).unwrap();
        crate::launch_on(&queue, &first, [3, 1, 1]);
        // SAFETY: the kernel writes one byte for each of the three groups.
        unsafe { queue.launch_timed(&second, [3, 1, 1]) }.unwrap();
        for (buffer, expected) in buffers.iter().zip([[10, 12, 14], [20, 22, 24], [30, 32, 34]]) {
            let mut bytes = [0; 3];
            queue.read(buffer, 0, &mut bytes).unwrap();
            assert_eq!(bytes, expected);
        }
        assert!(matches!(first.set_buffer(1, &buffers[0]), Err(Error::Misuse(_))));
        assert!(matches!(first.set_param(0, 1f32.into()), Err(Error::Misuse(_))));
    }
}

#[test]
fn kernels_that_differ_only_in_name_are_built_once() {
    for context in contexts() {
        let kernels = [ramp("same", 50), ramp("same", 51), ramp("other", 50)];
        let reports = Mutex::new(Vec::new());
        for _cold_then_warm in 0..2 {
            let report = |done, total| reports.lock().unwrap().push((done, total));
            let programs = context.build(&kernels.each_ref(), &report).unwrap();
            let results: Vec<_> = programs.iter().map(|p| run_ramp(context, p)).collect();
            assert_eq!(results, [[1, 51, 101], [1, 52, 103], [1, 51, 101]]);
        }
        let reports = reports.into_inner().unwrap();
        assert!(reports == [(2, 2)] || reports == [(1, 2), (2, 2)], "{reports:?}");
    }
}

#[test]
fn only_the_latest_kernels_are_kept() {
    for like in contexts() {
        let context = Context::new(like.device(), None).unwrap();
        let kernels = Vec::from_iter((2..520).map(|factor| ramp("ramp", factor)));
        let first = build(&context, &[&kernels[0]]).remove(0);
        build(&context, &Vec::from_iter(&kernels[1..]));
        let built = Mutex::new(0);
        context.build(&[&kernels[0]], &|_, total| *built.lock().unwrap() = total).unwrap();
        assert_eq!((*built.lock().unwrap(), run_ramp(&context, &first)), (1, [1, 3, 5]));
    }
}

#[test]
fn a_failed_build_names_the_kernel() {
    for context in contexts() {
        let k = Builder::new("writes its input", [1; 3]);
        // With no instruction for a logarithm, every driver is given OpenCL C.
        k.input(DType::F32)
            .at(k.int(0))
            .store(k.param(DType::F32).unary(claret_kernel::UnaryOp::Log));
        match context.build(&[&ramp("fine", 60), &k.finish()], &|_, _| ()) {
            Err(Error::Build { kernel, log }) => {
                assert_eq!(kernel, "writes its input");
                assert!(log.contains("error"), "{log}");
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn too_large_a_group_is_refused() {
    for context in contexts() {
        let k = Builder::new("crowd", [context.target().max_group_dims[0], 2, 1]);
        k.output(DType::I32).at(k.local_id(0)).store(1);
        let error = context.build(&[&k.finish()], &|_, _| ()).unwrap_err();
        assert!(matches!(error, Error::GroupTooLarge { .. } | Error::Build { .. }), "{error}");
    }
}
