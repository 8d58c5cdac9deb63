//! Builds, binaries and linking.

use std::ffi::CStr;

use crate::client::*;

fn binary(program: Object) -> Vec<u8> {
    let mut bytes = vec![0; query!(usize, clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES))[0]];
    let mut start = bytes.as_mut_ptr();
    ok!(clGetProgramInfo(program, CL_PROGRAM_BINARIES, 8, (&raw mut start).cast(), null_mut()));
    bytes
}

fn load(client: &Client, bytes: &[u8]) -> Result<Object, cl_int> {
    let mut start = bytes.as_ptr();
    make!(clCreateProgramWithBinary(
        client.context,
        1,
        &client.device,
        &bytes.len(),
        &mut start,
        null_mut()
    ))
}

fn build(program: Object, options: &CStr) -> cl_int {
    call!(clBuildProgram(program, 0, null(), options.as_ptr(), None, null_mut()))
}

/// What a kernel stores through its one argument.
fn result(client: &Client, kernel: Object) -> i32 {
    let buffer = client.buffer(&[0]);
    assert_eq!(set(kernel, 0, buffer), CL_SUCCESS);
    enqueue!(clEnqueueTask(client.queue, kernel)).unwrap();
    client.read(buffer)[0]
}

#[test]
fn a_failed_build_leaves_a_log_and_can_be_tried_again() {
    let client = Client::new();
    let program = client.program("kernel void k(global int* x) { *x = VALUE; }");
    assert_eq!(build(program, c"-nonsense"), CL_INVALID_BUILD_OPTIONS);
    assert_eq!(build(program, c""), CL_BUILD_PROGRAM_FAILURE);
    assert!(client.log(program).contains("VALUE"));
    assert_eq!(make!(clCreateKernel(program, c"k".as_ptr())), Err(CL_INVALID_PROGRAM_EXECUTABLE));
    assert_eq!(build(program, c"-DVALUE=4"), CL_SUCCESS);
    assert_eq!(make!(clCreateKernel(program, c"j".as_ptr())), Err(CL_INVALID_KERNEL_NAME));
    let kernel = make!(clCreateKernel(program, c"k".as_ptr())).unwrap();
    assert_eq!(result(&client, kernel), 4);
    assert_eq!(build(program, c"-DVALUE=5"), CL_INVALID_OPERATION);
    ok!(clReleaseKernel(kernel));
    assert_eq!(build(program, c"-DVALUE=5"), CL_SUCCESS);
}

#[test]
fn a_binary_runs_in_another_context_unless_it_is_cut_short() {
    let program = Client::new().program("kernel void k(global int* x) { *x = VALUE; }");
    assert_eq!(build(program, c"-DVALUE=6"), CL_SUCCESS);
    let bytes = binary(program);
    let client = Client::new();
    assert_eq!(result(&client, client.build(load(&client, &bytes).unwrap())), 6);
    for length in 1..bytes.len() {
        assert_eq!(load(&client, &bytes[..length]), Err(CL_INVALID_BINARY));
    }
}

#[test]
fn objects_link_with_headers_and_libraries() {
    let client = Client::new();
    let header = client.program("int twice(int);");
    let compile = |source| {
        let program = client.program(source);
        let mut name = c"twice.h".as_ptr();
        ok!(clCompileProgram(program, 0, null(), null(), 1, &header, &mut name, None, null_mut()));
        program
    };
    let link = |options: &CStr, inputs: &[Object]| {
        let count = inputs.len() as u32;
        make!(clLinkProgram(
            client.context,
            0,
            null(),
            options.as_ptr(),
            count,
            inputs.as_ptr(),
            None,
            null_mut()
        ))
    };
    let caller = compile("#include \"twice.h\"\nkernel void k(global int* x) { *x = twice(4); }");
    let library = link(c"-create-library", &[compile("int twice(int x) { return 2 * x; }")]);
    let library = load(&client, &binary(library.unwrap())).unwrap();
    assert_eq!(link(c"", &[caller]), Err(CL_LINK_PROGRAM_FAILURE));
    assert_eq!(link(c"", &[header]), Err(CL_INVALID_OPERATION));
    let linked = link(c"", &[caller, library]).unwrap();
    assert_eq!(result(&client, make!(clCreateKernel(linked, c"k".as_ptr())).unwrap()), 8);
}
