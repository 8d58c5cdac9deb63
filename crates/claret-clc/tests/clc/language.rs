//! Programs that check themselves.

use claret_spmd::Range;

use crate::{address, built, hosts, line, run};

const PRELUDE: &str = "#define TEST kernel void test(global int *out, int zero)
#define CHECK(x) do { if (!(x)) out[get_global_id(0)] = __LINE__; } while (0)
#line 1
";

/// Each work-item leaves the line of its last check that failed.
fn check(source: &str) {
    let module = built(&format!("{PRELUDE}{source}"));
    for host in hosts() {
        let mut failed = [0_i32; 40];
        run(&host, &module, 0, &line(40, Some(20)), &[address(&mut failed), 0]);
        assert_eq!(failed, [0; 40], "with {} lanes", host.lanes());
    }
}

macro_rules! programs {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check(include_str!(concat!("programs/", stringify!($name), ".cl")));
        }
    )*};
}
programs!(aggregates control groups preprocessor vectors);

#[test]
#[should_panic(expected = "lanes")]
fn a_false_check_is_noticed() {
    check("TEST { CHECK(get_global_id(0) != 33); }");
}

#[test]
fn a_sum_survives_barriers_between_equal_guards() {
    let module = built(
        "kernel void sum(global float *restrict out, const int rows, const int columns) {
            const int row = get_global_id(1), column = get_global_id(0);
            float sum;
            if (row < rows && column < columns) sum = 0;
            for (int pass = 0; pass < 3; pass++) {
                barrier(CLK_LOCAL_MEM_FENCE);
                if (row < rows && column < columns)
                    for (int tap = -3; tap <= 3; tap++) sum += 30;
            }
            if (row < rows && column < columns) out[32 * row + column] = sum;
        }",
    );
    let range =
        Range { dimensions: 2, size: [32, 32, 1], local_size: Some([16, 16, 1]), ..line(1, None) };
    for host in hosts() {
        let mut out = [-1_f32; 32 * 32];
        run(&host, &module, 0, &range, &[address(&mut out), 19, 8]);
        let expected =
            std::array::from_fn(|it| if it / 32 < 19 && it % 32 < 8 { 630.0 } else { -1.0 });
        assert_eq!(out, expected);
    }
}
