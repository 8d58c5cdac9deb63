//! Arguments, ranges and `printf`.

use std::process::Command;

use crate::client::*;

const SUMS: &str = "
kernel void k(global int* sums, local int* terms, int limit) {
    terms[get_local_id(0)] = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_global_id(0) >= limit) return;
    int sum = 0;
    for (int i = 0; i < get_local_size(0); i++) sum += terms[i];
    sums[get_global_id(0)] = sum;
}";

#[test]
fn each_item_inside_the_guard_writes_its_groups_sum() {
    let client = Client::new();
    let sums = client.buffer(&[-1; 108]);
    let kernel = client.kernel(SUMS, &[sums]);
    ok!(clSetKernelArg(kernel, 1, 36 * 4, null()));
    assert_eq!(set(kernel, 2, 100), CL_SUCCESS);
    let gate = client.user_event();
    enqueue!(clEnqueueMarkerWithWaitList(client.queue) after [gate]).unwrap();
    client.launch(kernel, &[108], &[36]).unwrap();
    // A launch keeps the arguments and the code that it was enqueued with.
    assert_eq!(set(kernel, 2, 0), CL_SUCCESS);
    let program = query!(usize, clGetKernelInfo(kernel, CL_KERNEL_PROGRAM))[0];
    ok!(clReleaseKernel(kernel));
    ok!(clReleaseProgram(program as Object));
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(client.read::<i32>(sums), [&[630; 100][..], &[-1; 8]].concat());
}

#[test]
fn bad_arguments_and_ranges_are_refused() {
    let client = Client::new();
    let kernel = client.kernel(SUMS, &[]);
    assert_eq!(set(kernel, 3, 0), CL_INVALID_ARG_INDEX);
    assert_eq!(set(kernel, 2, 0u8), CL_INVALID_ARG_SIZE);
    assert_eq!(set(kernel, 1, 0), CL_INVALID_ARG_VALUE);
    assert_eq!(set(kernel, 0, client.queue), CL_INVALID_MEM_OBJECT);
    assert_eq!(client.launch(kernel, &[1], &[]), Err(CL_INVALID_KERNEL_ARGS));

    let buffer = client.buffer(&[0]);
    assert_eq!([set(kernel, 0, buffer), set(kernel, 2, 0)], [CL_SUCCESS; 2]);
    ok!(clSetKernelArg(kernel, 1, usize::MAX, null()));
    assert_eq!(client.launch(kernel, &[1], &[]), Err(CL_OUT_OF_RESOURCES));
    ok!(clSetKernelArg(kernel, 1, 4, null()));
    let cases: [(&[usize], &[usize], _); 6] = [
        (&[1; 4], &[], CL_INVALID_WORK_DIMENSION),
        (&[10], &[4], CL_INVALID_WORK_GROUP_SIZE),
        (&[10], &[0], CL_INVALID_WORK_GROUP_SIZE),
        (&[128, 128], &[128, 128], CL_INVALID_WORK_GROUP_SIZE),
        (&[8192], &[8192], CL_INVALID_WORK_ITEM_SIZE),
        (&[usize::MAX; 3], &[], CL_INVALID_GLOBAL_WORK_SIZE),
    ];
    for (size, local, status) in cases {
        assert_eq!(client.launch(kernel, size, local), Err(status), "{size:?} {local:?}");
    }
    ok!(clWaitForEvents(1, &client.launch(kernel, &[0], &[]).unwrap()));
    ok!(clReleaseMemObject(buffer));
    assert_eq!(client.launch(kernel, &[1], &[]), Err(CL_INVALID_KERNEL_ARGS));
}

#[test]
fn a_kernel_describes_its_parameters() {
    let kernel = Client::new().kernel(SUMS, &[]);
    assert_eq!(text(query!(u8, clGetKernelArgInfo(kernel, 1, CL_KERNEL_ARG_NAME))), "terms");
    assert_eq!(text(query!(u8, clGetKernelArgInfo(kernel, 1, CL_KERNEL_ARG_TYPE_NAME))), "int*");
    let space = query!(u32, clGetKernelArgInfo(kernel, 1, CL_KERNEL_ARG_ADDRESS_QUALIFIER));
    assert_eq!(space, [CL_KERNEL_ARG_ADDRESS_LOCAL]);
}

/// The arguments of a `printf`, and what C prints for them.
const PRINTED: [(&str, &str); 9] = [
    (r#""%d|%+05d|%-4u|%.3i|%.0d|%%", -7, 42, 9, 5, 0"#, "-7|+0042|9   |005||%"),
    (r#""%x|%#X|%#o|%hhu|%ld", -1, 255, 8, 257, -1L << 40"#, "ffffffff|0XFF|010|1|-1099511627776"),
    (r#""%f|%.0f|%08.2f|%#.0f", 1.5f, 2.5, -3.14159, 100.0"#, "1.500000|2|-0003.14|100."),
    (r#""%e|%.1E|% g", 12345.678, 1e-300, 0.0"#, "1.234568e+04|1.0E-300| 0"),
    (r#""%g|%g|%g|%#.3g", 100000.0, 999999.5, 0.00001, 1.0"#, "100000|1e+06|1e-05|1.00"),
    (
        r#""%a|%.1A|%a|%05f|%F", 1.5, 1.97, 0.0, -INFINITY, INFINITY"#,
        "0x1.8p+0|0X2.0P+0|0x0p+0| -inf|INF",
    ),
    (r#""%c|%5.2s|%s", 'a', "text", "%d""#, "a|   te|%d"),
    (r#""%.1v2hlf|%#v4hhx", (float2)(1, 2), (char4)(1, -1, 0, 16)"#, "1.0,2.0|0x1,0xff,0,0x10"),
    (r#""%d", printf("%d %d", 1)"#, "-1"),
];

#[test]
fn printf_follows_c() {
    const IS_CHILD: &str = "CLARET_TEST_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        let client = Client::new();
        let calls = PRINTED.map(|it| format!("printf({}); printf(\"\\n\");", it.0)).concat();
        client
            .launch(client.kernel(&format!("kernel void k() {{ {calls} }}"), &[]), &[1], &[])
            .unwrap();
        return ok!(clFinish(client.queue));
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.arg("printf_follows_c").env(IS_CHILD, "1").output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains(&PRINTED.map(|it| it.1).join("\n")), "{printed}");
}
