//! Pixel formats and samplers.

use crate::client::*;

fn image<T>(
    client: &Client,
    format: [u32; 2],
    kind: u32,
    sides: [usize; 2],
    pixels: &[T],
) -> Object {
    let shape = cl_image_desc {
        image_type: kind,
        image_width: sides[0],
        image_height: sides[1],
        image_array_size: sides[1],
        ..unsafe { std::mem::zeroed() }
    };
    let format = pointer(&format).cast();
    make!(clCreateImage(client.context, CL_MEM_COPY_HOST_PTR, format, &shape, pointer(pixels)))
        .unwrap()
}

#[test]
fn a_fill_rounds_and_saturates() {
    let client = Client::new();
    let floats = |color: [f32; 4]| color.map(f32::to_bits);
    let cases = [
        ([CL_BGRA, CL_UNORM_INT8], floats([2.0, 0.5, -1.0, f32::NAN]), [0, 128, 255, 0]),
        ([CL_RGBA, CL_SNORM_INT8], floats([2.0, 0.5, -1.0, -2.0]), [127, 64, 0x81, 0x80]),
        ([CL_RA, CL_HALF_FLOAT], floats([1.0, 0.0, 0.0, -2.0]), [0, 0x3c, 0, 0xc0]),
        ([CL_RG, CL_SIGNED_INT16], [70_000, -70_000i32 as u32, 0, 0], [0xff, 0x7f, 0, 0x80]),
        ([CL_RGBA, CL_UNSIGNED_INT8], [1, 300, u32::MAX, 0], [1, 255, 255, 0]),
    ];
    for (format, color, pixel) in cases {
        let image = image(&client, format, CL_MEM_OBJECT_IMAGE2D, [2, 2], &[[9u8; 4]; 4]);
        let fill = |origin: [usize; 3]| {
            enqueue!(clEnqueueFillImage(
                client.queue,
                image,
                pointer(&color),
                origin.as_ptr(),
                [1, 2, 1].as_ptr()
            ))
        };
        assert_eq!(fill([2, 0, 0]), Err(CL_INVALID_VALUE));
        fill([1, 0, 0]).unwrap();
        let buffer = client.buffer(&[0; 4]);
        enqueue!(clEnqueueCopyImageToBuffer(
            client.queue,
            image,
            buffer,
            [0; 3].as_ptr(),
            [2, 2, 1].as_ptr(),
            0
        ))
        .unwrap();
        assert_eq!(client.read::<[u8; 4]>(buffer), [[9; 4], pixel, [9; 4], pixel], "{format:x?}");
    }
}

#[test]
fn each_sampler_finds_its_pixels() {
    let client = Client::new();
    let pixels = [1f32, 2.0, 4.0, 8.0, 10.0, 20.0, 40.0, 80.0];
    let image = image(&client, [CL_R, CL_FLOAT], CL_MEM_OBJECT_IMAGE2D, [4, 2], &pixels);
    let source =
        "kernel void k(read_only image2d_t image, global float* x, sampler_t s, float2 at) {
        *x = read_imagef(image, s, at).x;
    }";
    let result = client.buffer(&[0f32]);
    let kernel = client.kernel(source, &[image, result]);
    let cases = [
        (CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST, [2.9, 1.0], 40.0),
        (CL_FALSE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST, [-0.1, 0.0], 0.0),
        (CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, [f32::INFINITY, -1e30], 8.0),
        (CL_FALSE, CL_ADDRESS_CLAMP, CL_FILTER_LINEAR, [4.0, 0.5], 4.0),
        (CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_LINEAR, [1.0, 1.0], 8.25),
        (CL_TRUE, CL_ADDRESS_REPEAT, CL_FILTER_NEAREST, [-0.1, 1.75], 80.0),
        (CL_TRUE, CL_ADDRESS_REPEAT, CL_FILTER_LINEAR, [0.0, 0.25], 4.5),
        (CL_TRUE, CL_ADDRESS_MIRRORED_REPEAT, CL_FILTER_NEAREST, [1.3, -0.25], 4.0),
        (CL_TRUE, CL_ADDRESS_MIRRORED_REPEAT, CL_FILTER_LINEAR, [-0.25, 0.25], 1.5),
    ];
    for (is_normalized, addressing, filter, at, expected) in cases {
        let sampler = make!(clCreateSampler(client.context, is_normalized, addressing, filter));
        assert_eq!(
            [set(kernel, 2, sampler.unwrap()), set::<[f32; 2]>(kernel, 3, at)],
            [CL_SUCCESS; 2]
        );
        client.launch(kernel, &[1], &[]).unwrap();
        assert_eq!(client.read::<f32>(result), [expected], "{addressing:x} {filter:x} {at:?}");
    }
}

#[test]
fn a_kernel_writes_only_inside_an_array() {
    let client = Client::new();
    let image =
        image(&client, [CL_R, CL_SIGNED_INT32], CL_MEM_OBJECT_IMAGE1D_ARRAY, [2, 2], &[0; 4]);
    let source = "kernel void k(write_only image1d_array_t image) {
        int2 at = (int2)(get_global_id(0), get_global_id(1)) - 2;
        write_imagei(image, at, (int4)(at.x + 10 * at.y + 1));
    }";
    client.launch(client.kernel(source, &[image]), &[6, 6], &[]).unwrap();
    let mut pixels = [0; 6];
    let host = pixels.as_mut_ptr().cast();
    enqueue!(clEnqueueReadImage(
        client.queue,
        image,
        CL_TRUE,
        [0; 3].as_ptr(),
        [2, 2, 1].as_ptr(),
        0,
        12,
        host
    ))
    .unwrap();
    assert_eq!(pixels, [1, 2, 0, 11, 12, 0]);
}
