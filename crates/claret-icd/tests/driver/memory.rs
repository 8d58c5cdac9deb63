//! Buffers and shared virtual memory.

use crate::client::*;

#[test]
fn a_bad_buffer_is_refused() {
    let context = Client::new().context;
    let cases = [
        (0, 0, null_mut(), CL_INVALID_BUFFER_SIZE),
        (0, usize::MAX, null_mut(), CL_INVALID_BUFFER_SIZE),
        (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 4, null_mut(), CL_INVALID_VALUE),
        (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR, 4, pointer(&0), CL_INVALID_VALUE),
        (CL_MEM_USE_HOST_PTR, 4, null_mut(), CL_INVALID_HOST_PTR),
        (0, 4, pointer(&0), CL_INVALID_HOST_PTR),
    ];
    for (flags, bytes, host, status) in cases {
        assert_eq!(make!(clCreateBuffer(context, flags, bytes, host)), Err(status));
    }
}

#[test]
fn a_sub_buffer_maps_its_parents_bytes() {
    let client = Client::new();
    let parent = client.buffer(&[0; 64]);
    let part = |origin, size| {
        let region = cl_buffer_region { origin, size };
        make!(clCreateSubBuffer(
            parent,
            CL_MEM_HOST_WRITE_ONLY,
            CL_BUFFER_CREATE_TYPE_REGION,
            pointer(&region)
        ))
    };
    assert_eq!(part(4, 4), Err(CL_MISALIGNED_SUB_BUFFER_OFFSET));
    assert_eq!(part(128, usize::MAX), Err(CL_INVALID_VALUE));
    let part = part(128, 8).unwrap();
    let map = |flags| {
        make!(clEnqueueMapBuffer(client.queue, part, CL_TRUE, flags, 4, 4, 0, null(), null_mut()))
    };
    assert_eq!(map(CL_MAP_READ), Err(CL_INVALID_OPERATION));
    let mapped = map(CL_MAP_WRITE).unwrap();
    assert_eq!(mapped as usize % 128, 4);
    unsafe { *mapped.cast() = 5 };
    enqueue!(clEnqueueUnmapMemObject(client.queue, part, mapped)).unwrap();
    assert_eq!(
        enqueue!(clEnqueueUnmapMemObject(client.queue, part, mapped)),
        Err(CL_INVALID_VALUE)
    );
    assert_eq!(client.read::<i32>(parent)[32..35], [0, 5, 0]);
    assert_eq!(
        enqueue!(clEnqueueCopyBuffer(client.queue, parent, part, 132, 0, 8)),
        Err(CL_MEM_COPY_OVERLAP)
    );
}

#[test]
fn rectangles_may_interleave_but_not_overlap() {
    let client = Client::new();
    let buffer = client.buffer(b"abcdefghijkl");
    let copy = |from: [usize; 3], to: [usize; 3]| {
        let extent = [2, 2, 1];
        enqueue!(clEnqueueCopyBufferRect(
            client.queue,
            buffer,
            buffer,
            from.as_ptr(),
            to.as_ptr(),
            extent.as_ptr(),
            4,
            0,
            4,
            0
        ))
    };
    assert_eq!(copy([0, 0, 0], [1, 1, 0]), Err(CL_MEM_COPY_OVERLAP));
    assert_eq!(copy([0, 0, 0], [2, 2, 0]), Err(CL_INVALID_VALUE));
    assert_eq!(copy([0, usize::MAX, 0], [2, 0, 0]), Err(CL_INVALID_VALUE));
    copy([0, 0, 0], [2, 1, 0]).unwrap();
    assert_eq!(client.read::<u8>(buffer), b"abcdefabijef");
}

#[test]
fn a_large_fill_and_copy_reach_each_byte() {
    let client = Client::new();
    let count = (3 << 20) + 6;
    let buffer = client.buffer(&vec![0; count]);
    enqueue!(clEnqueueFillBuffer(client.queue, buffer, pointer(&[1, 2]), 8, 8, count * 4 - 16))
        .unwrap();
    let expected = [vec![0, 0], [1, 2].repeat(count / 2 - 2), vec![0, 0]].concat();
    assert!(client.read::<i32>(buffer) == expected);
}

#[test]
fn a_kernel_follows_pointers_in_shared_memory() {
    let client = Client::new();
    let allocate =
        |bytes| call!(clSVMAlloc(client.context, CL_MEM_SVM_FINE_GRAIN_BUFFER, bytes, 0));
    assert!(allocate(0).is_null());
    let (link, values) = (allocate(8), allocate(16));
    unsafe { *link.cast() = values };
    let fill = |bytes| enqueue!(clEnqueueSVMMemFill(client.queue, values, pointer(&3), 4, bytes));
    assert_eq!(fill(20), Err(CL_INVALID_VALUE));
    fill(16).unwrap();
    let source = "struct link { global int* to; };
        kernel void k(global struct link* link) { link->to[get_global_id(0)] *= get_global_id(0); }";
    let kernel = client.kernel(source, &[]);
    ok!(clSetKernelArgSVMPointer(kernel, 0, link));
    ok!(clWaitForEvents(1, &client.launch(kernel, &[4], &[]).unwrap()));
    assert_eq!(unsafe { *values.cast::<[i32; 4]>() }, [0, 3, 6, 9]);
    enqueue!(clEnqueueSVMFree(client.queue, 2, [link, values].as_mut_ptr(), None, null_mut()))
        .unwrap();
    ok!(clFinish(client.queue));
}
