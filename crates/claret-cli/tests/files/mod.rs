//! The forms that ordinary files come in, each of which must give the same result.

use std::io::{Cursor, Write};

use image::codecs::jpeg::JpegEncoder;
use image::{ExtendedColorType, ImageEncoder};
use png::{BitDepth, ColorType};
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::notation::{encode, graph};
use crate::{Folder, assert_contains, stderr};

/// A folder with `same.onnx`, whose output is its input.
fn passing_on(declared: &str, [input, output]: [&str; 2]) -> Folder {
    let mut graph = graph(&[(input, declared)], &[], &["y = Identity(x)"]);
    (graph.node[0].input[0], graph.node[0].output[0]) = (input.into(), output.into());
    graph.output[0].name = output.into();
    Folder::new().with("same.onnx", encode(graph, 21, vec![]))
}

/// The shape and the first values that a file gives as an input of a `declared` type and shape.
fn read(declared: &str, name: &str, contents: &[u8]) -> (Value, Vec<f64>) {
    let folder = passing_on(declared, ["x", "y"]).with(name, contents);
    let mut summary = folder.json(&format!("run same.onnx -d host -i {name}"))["outputs"][0].take();
    (summary["shape"].take(), serde_json::from_value(summary["first"].take()).unwrap())
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn npz(name: &str, array: &[u8], method: CompressionMethod) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(method);
    archive.start_file(format!("{name}.npy"), options).unwrap();
    archive.write_all(array).unwrap();
    archive.finish().unwrap().into_inner()
}

/// An array as a .npy file, a .npz file and a compressed one.
fn containers(array: Vec<u8>) -> [(&'static str, Vec<u8>); 3] {
    let [stored, deflated] =
        [CompressionMethod::Stored, CompressionMethod::Deflated].map(|it| npz("x", &array, it));
    [("x.NPY", array), ("x.npz", stored), ("x.NPZ", deflated)]
}

#[test]
fn arrays_are_read_in_any_order_and_container() {
    let matrix = [1.0, 2.0, 3.0, 4.0, 5.0, -6.0];
    let by_column = [1_i16, 4, 2, 5, 3, -6];
    let (little, big) = (by_column.map(i16::to_le_bytes), by_column.map(i16::to_be_bytes));
    let cases: [(_, _, &[f64]); 5] = [
        (npy("<i2", "True", "(2, 3)", little.as_flattened()), json!([2, 3]), &matrix),
        (npy(">i2", "True", "(2, 3)", big.as_flattened()), json!([2, 3]), &matrix),
        (npy(">i2", "False", "(2,)", &[1, 2, 255, 254]), json!([2]), &[258.0, -2.0]),
        (npy("<i2", "False", "()", &[7, 0]), json!([]), &[7.0]),
        (npy("<i2", "True", "(0, 3)", &[]), json!([0, 3]), &[]),
    ];
    for (array, shape, values) in cases {
        for (name, contents) in containers(array) {
            assert_eq!(read("i16[*]", name, &contents), (shape.clone(), values.into()), "{name}");
        }
    }
}

#[test]
fn an_array_that_was_saved_with_no_name_takes_the_first_free_input() {
    let file = npz("arr_0", &npy("<i2", "False", "(1,)", &[7, 0]), CompressionMethod::Stored);
    assert_eq!(read("i16[1]", "x.npz", &file), (json!([1]), vec![7.0]));
}

#[test]
fn pickled_arrays_are_refused() {
    for (name, contents) in containers(npy("|O", "False", "(1,)", b"\x80\x04N.")) {
        let folder = passing_on("i16[*]", ["x", "y"]).with(name, contents);
        let refusal = folder.run(&format!("run same.onnx -d host -i {name}")).code(2);
        assert_contains(&stderr(refusal), "pickled Python objects, which are never loaded");
    }
}

#[test]
fn images_of_every_colour_type_give_their_pixels() {
    use {BitDepth::*, ColorType::*};
    let (colours, greys) = ([255, 0, 51, 0, 102, 255], [51, 51, 51, 255, 255, 255]);
    let cases: [(_, _, &[u8], _); 8] = [
        (Rgb, Eight, &colours, colours),
        (Rgba, Eight, &[255, 0, 51, 0, 0, 102, 255, 9], colours),
        (Rgb, Sixteen, &[255, 255, 0, 0, 51, 51, 0, 0, 102, 102, 255, 255], colours),
        (Indexed, One, &[0b0100_0000], colours),
        (Grayscale, Eight, &[51, 255], greys),
        (Grayscale, Four, &[0x3f], greys),
        (Grayscale, Sixteen, &[51, 51, 255, 255], greys),
        (GrayscaleAlpha, Eight, &[51, 0, 255, 128], greys),
    ];
    let png = |colour, depth, data: &[u8]| {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, 2, 1);
        encoder.set_color(colour);
        encoder.set_depth(depth);
        if colour == Indexed {
            encoder.set_palette(&colours[..]);
            encoder.set_trns(&[0][..]);
        }
        encoder.write_header().unwrap().write_image_data(data).unwrap();
        file
    };
    for (colour, depth, data, pixels) in cases {
        let found = read("u8[h,w,3]", "IMAGE.PNG", &png(colour, depth, data));
        assert_eq!(found, (json!([1, 2, 3]), pixels.map(f64::from).into()), "{colour:?} {depth:?}");
    }
    let (_, fine) = read("f32[h,w]", "deep.png", &png(Grayscale, Sixteen, &[0, 1, 1, 0]));
    assert_eq!(Vec::from_iter(fine.iter().map(|it| (it * 65535.0).round())), [1.0, 256.0]);
}

#[test]
fn a_photograph_is_turned_upright_by_its_exif_tag_and_must_be_whole() {
    // Two rows of three flat blocks, which JPEG keeps exactly.
    let stored: Vec<u8> =
        (0..16 * 24_usize).map(|at| (at / 192 * 3 + at % 24 / 8) as u8 * 40).collect();
    let corners = [[0, 2], [2, 0], [5, 3], [3, 5], [0, 3], [3, 0], [5, 2], [2, 5]];
    for (orientation, top) in (1..).zip(corners) {
        let exif = [&b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[orientation], &[0; 7]];
        let mut file = Vec::new();
        let mut encoder = JpegEncoder::new_with_quality(&mut file, 100);
        encoder.set_exif_metadata(exif.concat()).unwrap();
        encoder.write_image(&stored, 24, 16, ExtendedColorType::L8).unwrap();
        let (shape, first) = read("u8[h,8]", "DSC_1.JPG", &file);
        assert_eq!(shape, json!([if orientation < 5 { 16 } else { 24 }, 8]));
        assert_eq!([first[0], first[7]], top.map(|block| f64::from(block * 40)), "{orientation}");

        let cut = passing_on("u8[h,8]", ["x", "y"]).with("cut.jpg", &file[..file.len() - 4]);
        assert_contains(&stderr(cut.run("run same.onnx -i cut.jpg").code(2)), "is cut short");
    }
}

#[test]
fn names_and_paths_may_hold_any_characters() {
    for name in ["a b", "k=v", "/layer.0/Conv:0", "../up", "C:\\x", "изображение", "入力 🙂", "-x"]
    {
        let output = format!("{name}={name}");
        let array = npy("<i2", "False", "(1,)", &[7, 0]);
        let folder = passing_on("i16[1]", [name, &output]);
        std::fs::create_dir(folder.0.path().join("мои файлы")).unwrap();
        let folder = folder.with("мои файлы/a=b 图.npy", &array);
        let folder = folder.with("named.npz", npz(name, &array, CompressionMethod::Stored));
        let model = folder.read("same.onnx");
        let folder = folder.with("мои файлы/模型 v=2.ONNX", model);

        let (line, name) = ("run мои~файлы/模型~v=2.ONNX -d host", name.replace(' ', "~"));
        let saved = "мои~файлы/é=1.npz";
        let named = folder.json(&format!("{line} --input={name}=мои~файлы/a=b~图.npy -o {saved}"));
        let found = &named["outputs"][0];
        assert_eq!((&found["name"], &found["first"]), (&json!(output), &json!([7.0])));
        let checked = folder.json(&format!("{line} -i named.npz --expect {saved}"));
        let found = &checked["comparisons"][0];
        assert_eq!((&found["name"], &found["passed"]), (&json!(output), &json!(true)));
    }
}

/// `text` as Unix, Notepad, PowerShell and an old Mac save it.
fn spellings(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [text.into(), windows.into(), wide, text.replace('\n', "\r").into()]
}

#[test]
fn text_files_may_have_a_byte_order_mark_and_any_line_ending() {
    let clinfo = "CL_DEVICE_NAME  Малый GPU\nCL_DEVICE_MAX_WORK_GROUP_SIZE  64\n\
                  CL_DEVICE_PROFILE  FULL_PROFILE\nCL_DEVICE_IMAGE_SUPPORT  CL_TRUE\n";
    let profile = claret::Profile::parse(clinfo).unwrap();
    let folder = Folder::new().with("plain", clinfo);
    let verdict = folder.json("check digits.onnx --target plain");
    assert_eq!(verdict["target"], "Малый GPU");
    for text in [clinfo, &profile.to_json()].into_iter().flat_map(spellings) {
        assert_eq!(Folder::new().with("it", text).json("check digits.onnx --target it"), verdict);
    }
    let tables = spellings("{\n\"version\": 1,\n\"devices\": {}\n}\n");
    for (labels, table) in spellings("零\n1\n2\n3\n4\n5\n6\n七\n8\n九\n \n").into_iter().zip(tables)
    {
        let folder = Folder::new().with("labels", labels).with("table", table);
        let line = "run digits.onnx -d host -i seven.png --top 10 --labels labels --tuning table";
        let report = folder.json(line);
        let classes = report["outputs"][0]["top"][0].as_array().unwrap();
        let label =
            |class: usize| &classes.iter().find(|it| it["class"] == class).unwrap()["label"];
        assert_eq!([label(0), label(7), label(9)], ["零", "七", "九"]);
    }
}
