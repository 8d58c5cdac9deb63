//! `check`, `emit` and `run --target`, under every built-in profile.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use claret::Profile;
use claret_onnx::proto::{
    AttributeProto, AttributeType, DataType, Message, NodeProto, TensorProto,
};
use itertools::Itertools;
use serde_json::Value;

use crate::models::{self, input, node, noise, weight};
use crate::{Folder, assert_contains, stderr};

/// The one built-in target that lacks infinities, which a softmax starts from.
const VIDEOCORE: &str = "videocore4-vc4cl";

/// Looks up `i64` ids, and takes the rows through two products and attention.
fn encoder() -> Vec<u8> {
    let weights = [("table", [9, 32]), ("first", [32, 48]), ("second", [48, 32])];
    let weights = weights.map(|(name, [k, n])| weight(name, &[k, n], noise((k * n) as usize)));
    let nodes = vec![
        node("Gather", &["table", "ids"], "x"),
        node("MatMul", &["x", "first"], "wide"),
        node("Erf", &["wide"], "bent"),
        node("MatMul", &["bent", "second"], "query"),
        node("Transpose", &["x"], "key"),
        node("MatMul", &["query", "key"], "scores"),
        node("Softmax", &["scores"], "shares"),
        node("MatMul", &["shares", "x"], "y"),
    ];
    models::model(vec![input("ids", DataType::Int64, "length")], weights.into(), nodes)
}

/// Each model, with its input.
const MODELS: [&str; 2] = ["digits.onnx --input seven.png", "encoder.onnx --input ids.pb"];

fn folder() -> Folder {
    let int64_data = (0..21).map(|at| at * 5 % 18 - 9).collect();
    let ids = TensorProto {
        dims: vec![21],
        data_type: DataType::Int64.into(),
        int64_data,
        ..Default::default()
    };
    Folder::new().with("encoder.onnx", encoder()).with("ids.pb", ids.encode_to_vec())
}

#[test]
fn every_target_gives_the_right_values_or_its_refusal() {
    let folder = folder();
    let on_driver = if folder.has_opencl() { &["mali-g925"][..] } else { &[] };
    for model in MODELS {
        folder.run(&format!("run {model} --device host --output right.npz")).success();
        let profiles = Profile::built_in();
        let emulated = profiles.iter().map(|profile| (profile.name(), "host"));
        for (target, device) in emulated.chain(on_driver.iter().map(|&it| (it, "opencl"))) {
            let run =
                folder.run(&format!("run {model} -t {target} -d {device} --expect right.npz"));
            if target == VIDEOCORE {
                assert_contains(&stderr(run.code(2)), "lacks (CL_FP_INF_NAN)");
            } else {
                run.success();
            }
        }
    }
}

/// Those that clang's headers lack.
const MATRIX_FUNCTIONS: &str = "
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
float arm_matrix_multiply(half, half, float);
__attribute__((overloadable)) float8 intel_sub_group_f16_f16_matrix_mad_k16(int8, int8, float8);
__attribute__((overloadable)) float8 intel_sub_group_f16_f16_matrix_mad_k16(short8, int8, float8);
";

#[test]
fn emitted_source_compiles_with_only_what_the_target_has() {
    if Command::new("clang").arg("--version").output().is_err() {
        assert!(std::env::var_os("CI").is_none(), "CI needs clang");
        return eprintln!("skipped: there is no clang");
    }
    let (folder, mut compiled) = (folder().with("units.h", MATRIX_FUNCTIONS), BTreeSet::new());
    let profiles = Profile::built_in();
    let targets = profiles.iter().map(Profile::name).filter(|&name| name != VIDEOCORE);
    // AMD's own compiler is given those targets' kernels by `python -m bench compilers`.
    let targets = targets.filter(|name| !name.starts_with("nvidia") && !name.contains("gfx"));
    for (target, (model, precision)) in targets.cartesian_product(MODELS.iter().zip(["f32", "f16"]))
    {
        folder.run(&format!("emit {model} -t {target} -p {precision} --out out")).success();
        let out = folder.0.path().join("out");
        let plan: Value =
            serde_json::from_slice(&fs::read(out.join("plan.json")).unwrap()).unwrap();
        let list = |value: &Value| value.as_array().unwrap().clone();
        let mut files = Vec::new();
        for launch in list(&plan["stages"][0]["launches"]) {
            let slots = list(&launch["arguments"]);
            assert!(
                slots
                    .iter()
                    .flat_map(Value::as_str)
                    .all(|it| plan["stages"][0]["memory"][it].is_object())
            );
            let file = out.join(format!("{}.cl", launch["kernel"].as_str().unwrap()));
            files.extend(compiled.insert(fs::read(&file).unwrap()).then_some(file));
        }
        let used = list(&plan["extensions"])
            .iter()
            .map(|it| format!(",+{}", it.as_str().unwrap()))
            .join("");
        let mut clang = Command::new("clang");
        clang.args(["-x", "cl", "-fsyntax-only", "-target", "spir64", "-Xclang"]);
        // Without these, clang 14 hides `vload_half`, and 3.0's own sub-group functions and images.
        let images = "+__opencl_c_images,+__opencl_c_read_write_images";
        clang.arg(format!("-cl-ext=-all,+cl_khr_fp16,+cl_khr_subgroups,{images}{used}"));
        clang.arg(format!("-cl-std={}", plan["language"].as_str().unwrap()));
        // These declarations are only in the full header, which is slow to read.
        if used.contains("cl_intel") {
            clang.args(["-cl-no-stdinc", "-include", "opencl-c.h"]);
        }
        if used.contains("matrix_multiply") {
            clang.arg("-include").arg(folder.0.path().join("units.h"));
        }
        if !files.is_empty() {
            let result = clang.args(files).output().unwrap();
            assert!(
                result.status.success(),
                "{target}: {}",
                String::from_utf8_lossy(&result.stderr)
            );
        }
    }
}

#[test]
fn nvidia_targets_are_emitted_and_inspected_as_ptx() {
    let folder = folder();
    for (target, architecture) in [("nvidia-h100", "sm_90a"), ("nvidia-rtx3090", "sm_80")] {
        let model = format!("encoder.onnx --input ids.pb -t {target}");
        let inspected = folder.text(&format!("inspect {model} -d host --stage ptx"));
        assert_contains(&inspected, &format!(".target {architecture}"));

        folder.run(&format!("emit {model} --out out")).success();
        let read = |name: &str| fs::read_to_string(folder.0.path().join("out").join(name)).unwrap();
        let plan: Value = serde_json::from_str(&read("plan.json")).unwrap();
        assert_eq!(plan["language"], "PTX");
        for launch in plan["stages"][0]["launches"].as_array().unwrap() {
            let name = launch["kernel"].as_str().unwrap();
            assert_contains(&inspected, &format!(".entry {name}("));
            claret_testing::assert_assembles(&read(&format!("{name}.ptx")));
        }
    }
    let refusal = folder.run("inspect digits.onnx -d host --stage ptx").code(2);
    assert_contains(&stderr(refusal), "choose a target such as nvidia-h100");
}

#[test]
fn check_tells_what_would_be_used_and_what_was_assumed() {
    let folder = folder();
    let verdict = folder.json("check encoder.onnx --target mali-g925 --dim length=64");
    assert_contains(&verdict["workarounds"].to_string(), "64-bit integers");
    assert_contains(&verdict["assumed"].to_string(), "CL_DEVICE_PROFILE");
    assert_eq!(verdict["memory"]["inputs_and_outputs"], 64 * 8 + 64 * 32 * 4);
    assert!(verdict["images"].as_u64().unwrap() >= 3, "{verdict}");
    let text = folder.text("check encoder.onnx --target opencl-1.0");
    assert_contains(&text, "cl_khr_global_int32_extended_atomics");

    let table = folder.json("check digits.onnx");
    let refused = table.as_array().unwrap().iter().filter(|row| row["runs"] == false);
    assert_eq!(refused.map(|row| &row["target"]).collect_vec(), [VIDEOCORE]);
}

#[test]
fn check_lists_every_obstacle_by_node() {
    let nodes = vec![node("Softmax", &["x"], "first"), node("MatMul", &["first", "w"], "second")];
    let inputs =
        vec![input("x", DataType::Double, "rows, 64"), input("w", DataType::Double, "64, 4096")];
    let folder = Folder::new().with("doubles.onnx", models::model(inputs, vec![], nodes));
    let refusal = folder.run("check doubles.onnx -t phytium-ftg340 --dim rows=8192").code(1);
    let text = String::from_utf8(refusal.get_output().stdout.clone()).unwrap();
    for node in ["\"first\" (Softmax)", "\"second\" (MatMul)"] {
        assert_contains(
            &text,
            &format!("{node}: needs 64-bit floats, which phytium-ftg340 lacks (cl_khr_fp64)"),
        );
    }
    assert_contains(&text, "(MatMul): a tensor of 268435456 bytes is over the 134217728");
    assert_contains(&text, "the model needs");
    folder.run("check doubles.onnx -t amd-gfx1100-rocm").success();
    folder.run("emit doubles.onnx -t mali-g610 --out out").code(2);
    assert!(!folder.0.path().join("out").exists());
    assert_contains(&stderr(folder.run("check doubles.onnx -t mali").code(2)), "mali-g610");
}

#[test]
fn check_follows_a_model_past_a_shape_that_depends_on_data() {
    let to = AttributeProto {
        name: "to".into(),
        r#type: AttributeType::Int.into(),
        i: i32::from(DataType::Double).into(),
        ..Default::default()
    };
    let cast = NodeProto { attribute: vec![to], ..node("Cast", &["at"], "late") };
    let nodes = vec![node("NonZero", &["x"], "at"), cast];
    let model = models::model(vec![input("x", DataType::Float, "40")], vec![], nodes);
    let folder = Folder::new().with("staged.onnx", model);
    assert_eq!(folder.json("check staged.onnx -t amd-clover-cl11")["stages"], 2);
    let refusal = folder.run("check staged.onnx -t apple-m1").code(1);
    let text = String::from_utf8(refusal.get_output().stdout.clone()).unwrap();
    assert_contains(&text, "\"late\" (Cast): needs 64-bit floats");
}

#[test]
fn a_saved_device_is_a_target() {
    let folder = Folder::new();
    assert_contains(&stderr(folder.run("devices --save it.json -d host").code(2)), "OpenCL");
    if folder.has_opencl() {
        folder.run("devices --save it.json --device opencl:0").success();
        let verdict = folder.json("check digits.onnx --target it.json");
        assert_eq!(verdict["target"], folder.json("devices")["devices"][0]["name"]);
    }
}

#[test]
fn a_device_is_tested_and_a_report_is_saved() {
    let folder = Folder::new();
    assert_contains(&folder.text("devices --test --device host"), "GFLOP/s");
    let report: Value = serde_json::from_slice(&folder.read("claret-device-report.json")).unwrap();
    let tests = report["tests"].as_array().unwrap();
    assert!(tests.len() > 30 && tests.iter().all(|test| test["passed"] == true), "{report}");
    assert!(report["unfinished"].is_null());
    let refusal = folder.run("devices --test digits.onnx/report.json --device host").code(2);
    assert_contains(&stderr(refusal), "report.json");
}

/// Android and some boards have only `libOpenCL.so`. A broken file hides the usual name.
#[test]
#[cfg(target_os = "linux")]
fn a_loader_with_no_version_in_its_name_is_found() {
    let loader = format!("/usr/lib/{}-linux-gnu/libOpenCL.so.1", std::env::consts::ARCH);
    let folder = Folder::new().with("libOpenCL.so.1", "not a library");
    if folder.has_opencl() && fs::exists(&loader).unwrap() {
        std::os::unix::fs::symlink(loader, folder.0.path().join("libOpenCL.so")).unwrap();
        let listing = folder.command("devices").env("LD_LIBRARY_PATH", folder.0.path()).output();
        assert_contains(&String::from_utf8(listing.unwrap().stdout).unwrap(), "opencl:0");
    }
}
