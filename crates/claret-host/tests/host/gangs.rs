//! The checks that every back end passes, on kernels that are vectorised across their work-items.

use std::fmt;
use std::num::NonZeroUsize;

use claret_host::{Buffer, Host, Launch, Microkernel};
use claret_kernel::{DType, Kernel, Scalar, legalize};
use claret_spmd::{Range, Vectorizing};
use claret_testing::conformance as suite;
use itertools::{Itertools, iproduct};

use crate::HOST;

/// An instruction set, with gangs or with lone work-items.
pub struct Way {
    host: Host,
    vectorizing: Vectorizing,
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} lanes, {:?}", self.host.lanes(), self.vectorizing)
    }
}

pub fn ways() -> Vec<Way> {
    let way = |(microkernel, vectorizing)| Way {
        host: Host::with_microkernel(NonZeroUsize::new(2), microkernel).unwrap(),
        vectorizing,
    };
    let ways =
        iproduct!(Microkernel::available(), [Vectorizing::IfPossible, Vectorizing::Never]).map(way);
    ways.unique_by(|it| {
        (it.host.lanes(), it.host.lanes() == 1 || it.vectorizing == Vectorizing::Never)
    })
    .collect()
}

impl Way {
    pub fn run(&self, kernel: &Kernel, grid: [u32; 3], data: &mut [Vec<u8>], params: &[Scalar]) {
        let imported = claret_spmd::import(&legalize(kernel, self.host.target())).unwrap();
        let program = self.host.prepare(imported.program.vectorizing(self.vectorizing));
        let mut buffers = data.iter().map(|bytes| Buffer::from_bytes(bytes).unwrap()).collect_vec();
        let addresses =
            buffers.iter_mut().map(|it| it.bytes_mut().as_mut_ptr().expose_provenance() as u64);
        let words = addresses.chain(params.iter().map(|param| param.bits())).collect_vec();
        let local_size = kernel.group_size.map(u64::from);
        let size = std::array::from_fn(|it| local_size[it] * u64::from(grid[it]));
        let range = Range {
            dimensions: 3,
            offset: [0; 3],
            size,
            local_size: Some(local_size),
            has_huge_objects: false,
        };
        let launch = Launch::over_range(
            &program,
            &range,
            bytemuck::cast_slice(&words),
            imported.local_bytes,
        );
        // SAFETY: the tests' kernels stay inside their buffers, which nothing else can reach.
        unsafe { self.host.run(&[launch.unwrap()]) }.unwrap();
        for (bytes, buffer) in data.iter_mut().zip(buffers) {
            bytes.copy_from_slice(buffer.bytes());
        }
    }
}

fn in_every_way(check: impl Fn(suite::Run<'_>, &claret_kernel::Target)) {
    for way in ways() {
        let target = HOST.target().clone().with(|target| target.name = way.to_string());
        check(&|kernel, grid, data, params| way.run(kernel, grid, data, params), &target);
    }
}

macro_rules! suites {
    ($($check:ident),*) => {$(
        #[test]
        fn $check() {
            in_every_way(suite::$check);
        }
    )*};
}
suites!(check_grid, check_params, check_control_flow, check_vectors, check_local_memory);
suites!(check_atomics, check_shuffles, check_reductions, check_tautologies);

#[test]
fn check_operations() {
    in_every_way(|run, target| {
        for (dtype, lanes) in DType::ALL.into_iter().zip([2, 4, 3, 8].into_iter().cycle()) {
            suite::check_operations_on(run, target, dtype.into());
            suite::check_operations_on(
                run,
                target,
                dtype.vector(if dtype.is_float() { 4 } else { lanes }),
            );
        }
        suite::check_operations_on(run, target, DType::U64.vector(16));
    });
}
