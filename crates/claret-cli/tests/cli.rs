//! The command, as a user runs it.

mod files;
mod generate;
#[cfg(target_os = "linux")]
mod limits;
mod sizes;
mod targets;

use std::fs;

use assert_cmd::assert::Assert;
use assert_cmd::cargo::cargo_bin_cmd;
use claret_onnx::proto::{ContainerTypeProto, DataType, Message, TypeProto};
use claret_testing::{models, notation};
use models::{input, node, weight};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder to run the command in, which starts with the digit classifier and its sample image.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
            .with("digits.onnx", include_bytes!("../../../examples/digits/digits.onnx"))
            .with("seven.png", include_bytes!("../../../examples/digits/seven.png"))
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Adds an ONNX tensor of floats.
    fn with_tensor(self, file: &str, name: &str, values: &[f32]) -> Self {
        self.with(file, weight(name, &[values.len() as i64], values.to_vec()).encode_to_vec())
    }

    /// Runs a line whose arguments are split at spaces. A `~` stands for a space within one.
    fn command(&self, line: &str) -> assert_cmd::Command {
        let mut command = cargo_bin_cmd!("claret");
        command.current_dir(&self.0).env("CLARET_CACHE_DIR", self.0.path().join("cache"));
        command.args(line.split(' ').map(|argument| argument.replace('~', " ")));
        command
    }

    fn run(&self, line: &str) -> Assert {
        self.command(line).assert()
    }

    fn text(&self, line: &str) -> String {
        String::from_utf8(self.run(line).success().get_output().stdout.clone()).unwrap()
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    /// Whether there is an OpenCL device to test.
    fn has_opencl(&self) -> bool {
        let found = self.json("devices")["devices"][0]["id"] != "host";
        if !found {
            assert!(std::env::var_os("CI").is_none(), "CI needs an OpenCL device");
            eprintln!("skipped on OpenCL: there is no device");
        }
        found
    }
}

#[test]
fn the_cache_is_shown_and_cleared_and_other_files_stay() {
    let folder = Folder::new();
    let cache = folder.0.path().join("cache");
    assert_eq!(folder.json("cache")["files"], 0);
    fs::create_dir_all(cache.join("folder.claret-cache")).unwrap();
    let others =
        ["notes.txt", "d41d8cd98f00b204e9800998ecf8427e", "folder.claret-cache/a.claret-cache"];
    for name in others.iter().chain(&["a.claret-cache", "b.claret-cache"]) {
        fs::write(cache.join(name), [0; 5000]).unwrap();
    }
    assert!(folder.text("cache").contains("2 files, 16.00 KiB"));
    let after = folder.json("cache --clear");
    assert_eq!((&after["files"], &after["cleared_files"]), (&json!(0), &json!(2)));
    assert!(others.iter().all(|name| cache.join(name).exists()));
    let none = folder.command("cache --clear").env("CLARET_CACHE_DIR", "").assert().code(2);
    assert!(stderr(none).contains("CLARET_CACHE_DIR"));
}

#[test]
fn the_cpu_device_runs_the_code_that_an_earlier_process_left_unless_it_is_damaged() {
    // The digits call the microkernel and mask their loads, and this calls the maths library.
    let x = input("x", DataType::Double, "5");
    let tangent = models::model(vec![x], vec![], vec![node("Tan", &["x"], "y")]);
    let folder = Folder::new().with("tangent.onnx", tangent);
    let outputs = || {
        ["run digits.onnx --input seven.png", "bench tangent.onnx --seconds 0.001"].map(|line| {
            folder.run(&format!("{line} --device host --output y.npy")).success();
            folder.read("y.npy")
        })
    };
    let entries = || {
        let files = fs::read_dir(folder.0.path().join("cache")).unwrap().map(Result::unwrap);
        let stamped = files.map(|it| (it.path(), it.metadata().unwrap().modified().unwrap()));
        stamped.collect::<std::collections::BTreeMap<_, _>>()
    };
    let compiled = outputs();
    let written = entries();
    assert!(written.len() > 2);
    assert_eq!(outputs(), compiled);
    assert_eq!(entries(), written);

    for path in written.keys() {
        let mut bytes = fs::read(path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(outputs(), compiled);
}

#[test]
fn the_oclgrind_command_runs_a_model_whatever_else_is_installed() {
    // There are enough kernels to be built on several threads.
    let names = ["x", "Sin", "Cos", "Exp", "Tanh", "Sqrt", "Erf", "Sigmoid", "Neg", "Abs", "Relu"];
    let layers = names.array_windows().flat_map(|&[before, name]| {
        let [turned, shares] = ["turned", "shares"].map(|part| format!("{name} {part}"));
        let first = [node("Transpose", &[before], &turned), node("Softmax", &[&turned], &shares)];
        first.into_iter().chain([node(name, &[&shares], name)])
    });
    let model = models::model(vec![input("x", DataType::Float, "3, 8")], vec![], layers.collect());
    let folder = Folder::new()
        .with("model.onnx", model)
        .with("x.pb", weight("x", &[3, 8], models::noise(24)).encode_to_vec());
    let mut command = std::process::Command::new("oclgrind");
    command.current_dir(&folder.0).env("CLARET_CACHE_DIR", "").env("RAYON_NUM_THREADS", "4");
    command.arg(env!("CARGO_BIN_EXE_claret"));
    command.args("run model.onnx --input x.pb --device oclgrind".split(' '));
    let Ok(output) = command.output() else {
        assert!(std::env::var_os("CI").is_none(), "CI needs Oclgrind");
        return eprintln!("skipped: there is no Oclgrind");
    };
    Assert::new(output).success().stderr("");
}

fn stderr(assert: Assert) -> String {
    String::from_utf8(assert.get_output().stderr.clone()).unwrap()
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[test]
fn the_example_reads_a_seven_on_every_device() {
    let names = "zero one two three four five six seven eight nine".replace(' ', "\r\n");
    let folder = Folder::new().with("names.txt", format!("\u{feff}{names}\r\n"));
    for device in ["host"].into_iter().chain(folder.has_opencl().then_some("opencl")) {
        let line = format!("run digits.onnx --input seven.png --device {device} --threads 2");
        let report = folder.json(&format!("{line} --top 10 --labels names.txt"));
        let classes = report["outputs"][0]["top"][0].as_array().unwrap();
        assert_eq!((&classes[0]["class"], &classes[0]["label"]), (&json!(7), &json!("seven")));
        assert!(classes[0]["score"].as_f64().unwrap() > 0.9);
        assert!(classes.iter().any(|class| class["label"] == "zero"));
        assert_contains(&folder.text(&format!("{line} --top 1")), "\n  class 7  ");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_opencl_the_cpu_device_is_used_and_only_a_gpus_owner_is_told() {
    let (folder, no_drivers) = (Folder::new(), tempfile::tempdir().unwrap());
    let run = |line| {
        let mut command = folder.command(line);
        command.env("OCL_ICD_VENDORS", no_drivers.path()).env_remove("OCL_ICD_FILENAMES").assert()
    };
    let note = stderr(run("run digits.onnx --input seven.png").success());
    let files =
        ["/dev/dri/renderD128", "/dev/nvidiactl", "/dev/mali0", "/dev/kgsl-3d0", "/dev/dxg"];
    match files.iter().any(|file| fs::exists(file).unwrap_or(false)) {
        true => assert_contains(&note, "the built-in CPU device is used"),
        false => assert_eq!(note, ""),
    }
    let listing = run("devices").success().get_output().stdout.clone();
    assert_contains(&String::from_utf8(listing).unwrap(), "No OpenCL: the OpenCL loader");
    let refusal = stderr(run("run digits.onnx --input seven.png --device opencl").code(2));
    assert_contains(&refusal, "the OpenCL loader");
}

#[test]
fn saved_outputs_can_be_expected_and_a_difference_sets_the_status() {
    let (folder, line) = (Folder::new(), "run digits.onnx -d host -i seven.png");
    folder.text(&format!("{line} --output out.npz"));
    assert_contains(&folder.text(&format!("{line} --expect out.npz")), "probabilities matches");
    let inverted = folder.run(&format!("{line} --mean 1 --std=-1 --expect out.npz --json")).code(1);
    let report: Value = serde_json::from_slice(&inverted.get_output().stdout).unwrap();
    assert_eq!(report["comparisons"][0]["passed"], false);
}

#[test]
fn inputs_are_matched_by_name_or_by_order() {
    let inputs = ["a=b/c d", "a"].map(|name| input(name, DataType::Float, "n"));
    let model = models::model(inputs.into(), vec![], vec![node("Sub", &["a=b/c d", "a"], "a - b")]);
    let folder = Folder::new()
        .with("sub.onnx", model)
        .with_tensor("x=5 6.PB", "", &[5.0, 6.0])
        .with_tensor("1.pb", "", &[1.0])
        .with_tensor("named.pb", "a", &[1.0]);
    folder.text("run sub.onnx -d host -i 1.pb -i 1.pb -o zero.npz");
    let cases = [
        ("-i x=5~6.PB -i 1.pb", [4.0, 5.0]),
        ("-i 1.pb -i a=b/c~d=x=5~6.PB", [4.0, 5.0]),
        ("-i a=x=5~6.PB -i 1.pb", [-4.0, -5.0]),
        ("-i named.pb -i x=5~6.PB", [4.0, 5.0]),
        ("-i a=zero.npz -i x=5~6.PB", [5.0, 6.0]),
    ];
    for (inputs, difference) in cases {
        let report = folder.json(&format!("run sub.onnx -d host {inputs}"));
        assert_eq!(report["outputs"][0]["first"], json!(difference), "{inputs}");
    }
}

#[test]
fn mistakes_are_explained() {
    let folder = Folder::new().with_tensor("x.pb", "", &[1.0]).with("notes.txt", "two\nlines");
    let mut list = input("x", DataType::Float, "1");
    let sequence_type = Some(ContainerTypeProto { elem_type: list.r#type }.into());
    list.r#type = Some(TypeProto { sequence_type, ..Default::default() });
    let list = models::model(vec![list], vec![], vec![node("Identity", &["x"], "y")]);
    let folder = folder.with("list.onnx", list);
    let expects = "\"image\": f32 [batch, 1, 32, 32]";
    let cases = [
        ("run digits.onnx", expects),
        ("run digits.onnx -i picture=seven.png", expects),
        ("run digits.onnx -i x.pb", expects),
        ("run digits.onnx -i seven.png -i seven.png", "no input is left for seven.png"),
        ("run digits.onnx -i seven.png --resize 64x48", "is f32 [1, 1, 48, 64]"),
        ("run digits.onnx -i seven.png --mean 0.1,0.2,0.3", "--mean has 3 numbers"),
        ("run digits.onnx -i x.pb --mean 0.5", "apply to PNG and JPEG"),
        ("run digits.onnx -i image=absent.png", "cannot read absent.png"),
        ("run digits.onnx -i notes.txt", "it is not a .npy, .npz, PNG or JPEG file"),
        ("run digits.onnx -i seven.png --top 1 --labels notes.txt", "--labels has 2 lines"),
        ("run digits.onnx -i seven.png --output absent/out.npz", "cannot write absent/out.npz"),
        ("run digits.onnx -i seven.png --expect x.npz --tolerance nan", "a number from 0 up"),
        (
            "run digits.onnx --threads 4097",
            "(4097 is over the limit of 4096); ask for fewer threads\n",
        ),
        ("bench list.onnx", "\"x\": sequence of f32 [1] is not a tensor; run the model from"),
        ("run seven.png", "is not an ONNX model"),
        ("bench digits.onnx --dim length=3", "there is no dimension \"length\""),
        ("bench digits.onnx --dim batch", "such as batch=8"),
        ("inspect digits.onnx --stage source", "has no source"),
    ];
    for (line, explanation) in cases {
        assert_contains(&stderr(folder.run(&format!("{line} -d host")).code(2)), explanation);
    }
}

#[test]
fn bench_reports_times_launches_and_a_profile() {
    let (folder, line) = (Folder::new(), "bench digits.onnx -d host --dim batch=3 --profile");
    let report = folder.json(&format!("{line} --runs 2"));
    assert_contains(report["device"].as_str().unwrap(), "host");
    for time in ["median_ms", "resident_ms", "first_result_s"] {
        assert!(report[time].as_f64().unwrap() > 0.0, "{time}");
    }
    assert_eq!((&report["runs"], &report["inputs"]["image"]), (&json!(2), &json!([3, 1, 32, 32])));
    assert_eq!(report["launches"], report["profile"].as_array().unwrap().len());
    assert_contains(&report["profile"].to_string(), "(Conv)");
    let totals = report["operators"].as_array().unwrap();
    let launches = totals.iter().map(|total| total["launches"].as_u64().unwrap());
    assert_eq!(report["launches"], launches.sum::<u64>());
    assert!(totals.iter().any(|total| total["operator"] == "Conv"), "{totals:?}");
    assert!(totals.is_sorted_by_key(|total| -total["ms"].as_f64().unwrap()), "{totals:?}");
    let text = folder.text(&format!("{line} --seconds 0"));
    assert!(text.find("\nConv ").unwrap() < text.find("GFLOP/s").unwrap(), "{text}");
}

#[test]
fn bench_seeds_valid_indices_and_the_same_ones_each_time() {
    let folder = Folder::new().with("lookup.onnx", models::lookup());
    let saved = |name: &str| {
        folder.text(&format!("bench lookup.onnx -d host --dim count=500 --runs 1 -o {name}"));
        folder.read(name)
    };
    assert_eq!(saved("first.npz"), saved("second.npz"));
}

#[test]
fn inspect_lists_ports_operators_and_what_is_not_supported() {
    let nodes =
        vec![node("Relu", &["x"], "a"), node("Fold", &["a"], "b"), node("Fold", &["b"], "c")];
    let model = models::model(vec![input("x", DataType::Float, "n, 2")], vec![], nodes);
    let folder = Folder::new().with("odd.onnx", model);
    let report = folder.json("inspect odd.onnx");
    assert_eq!(report["inputs"], json!([{"name": "x", "dtype": "f32", "shape": ["n", 2]}]));
    assert_eq!(report["operators"], json!({"Fold": 2, "Relu": 1}));
    assert_eq!(report["unsupported"][0]["nodes"], json!(["b", "c"]));
    assert_contains(&folder.text("inspect odd.onnx"), "node \"b\" and 1 more");
}

#[test]
fn inspect_prints_each_stage() {
    let folder = Folder::new();
    let stage = |rest: &str| folder.text(&format!("inspect digits.onnx --stage {rest}"));
    let stages = ["graph", "groups", "plan", "ir"].map(|name| stage(&format!("{name} -d host")));
    assert_eq!(std::collections::BTreeSet::from_iter(&stages).len(), stages.len());
    assert_contains(&stages[2], "output(0)");
    if folder.has_opencl() {
        assert_contains(&stage("source -d opencl"), "kernel ");
    }
}

#[test]
fn passes_are_listed_with_no_model() {
    let folder = Folder::new();
    let listed = folder.json("inspect --passes --without-pass inline");
    let listed = listed["passes"].as_array().unwrap();
    assert_eq!(listed.len(), claret::Pass::ALL.len());
    for (entry, pass) in listed.iter().zip(claret::Pass::ALL) {
        assert_eq!(entry["name"], pass.name());
        assert_eq!(entry["enabled"], *pass != claret::Pass::Inline);
        assert_contains(&folder.text("inspect --passes"), pass.summary());
    }
    assert_contains(&stderr(folder.run("inspect").code(2)), "MODEL");
    let unknown = folder.run("run digits.onnx --without-pass inline,fusion").code(2);
    assert_contains(&stderr(unknown), "there is no pass \"fusion\"; choose from attention");
}

#[test]
fn inspect_prints_what_each_pass_leaves() {
    let nodes = vec![
        node("Transpose", &["x"], "keys"),
        node("MatMul", &["x", "keys"], "scores"),
        node("Softmax", &["scores"], "weights"),
        node("MatMul", &["weights", "x"], "mixed"),
        node("Div", &["mixed", "three"], "third"),
        node("Tanh", &["third"], "y"),
    ];
    let inputs = vec![input("x", DataType::Float, "8, 16")];
    let model = models::model(inputs, vec![weight("three", &[], vec![3.0])], nodes);
    let folder = Folder::new().with("model.onnx", model);
    let inspect = |rest: &str| folder.text(&format!("inspect model.onnx -d host {rest}"));

    assert_contains(&inspect("--after attention"), "= attention ");
    assert!(!inspect("--after attention --without-pass attention").contains("= attention "));
    assert_eq!(inspect("--after inline").matches("group ").count(), 2);
    assert_eq!(inspect("--after epilogue").matches("group ").count(), 1);
    assert_contains(&inspect("--after epilogue"), "tanh(div(");
    assert_contains(&inspect("--after fast-math"), "tanh(mul(");
    assert_eq!(inspect("--after fast-math"), inspect("--stage groups"));
}

#[test]
fn run_and_bench_switch_passes_off() {
    let folder = Folder::new();
    let model = "digits.onnx --input seven.png -d host";
    let without = "--without-pass inline,epilogue";
    folder.run(&format!("run {model} --output all.npz")).success();
    folder.run(&format!("run {model} {without} --expect all.npz")).success();
    let launches = |line: String| folder.json(&line)["launches"].as_u64().unwrap();
    let fused = launches(format!("bench {model} --runs 1"));
    assert!(launches(format!("bench {model} --runs 1 {without}")) > fused);
}

#[test]
fn tuning_is_kept_and_used() {
    let folder = Folder::new();
    let model = "digits.onnx --input seven.png --device host --threads 1";
    // The search runs out of configs long before its time is up.
    let tuned = folder.json(&format!("tune {model} --budget 10min --tuning t.json"));
    let trials = tuned["trials"].as_array().unwrap();
    assert!(trials.iter().all(|trial| trial["failure"].is_null()), "{tuned}");

    // Which config wins depends on timing, so a table of the last one tried shows that one is used.
    let last = trials.last().unwrap();
    let device = format!("{}, 1 threads", tuned["device"].as_str().unwrap());
    let entry = json!({last["problem"].as_str().unwrap(): last["config"]});
    let table = json!({"version": 1, "devices": {device: entry, "other": {"x": {"later": 1}}}});
    let folder = folder.with("t.json", format!("\u{feff}{table}\r\n"));
    let plan = |extra: &str| {
        let bench = folder.json(&format!("bench {model} --runs 1 --profile{extra}"));
        let kernels = bench["profile"].as_array().unwrap();
        kernels.iter().map(|kernel| kernel["config"].clone()).collect::<Vec<_>>()
    };
    assert_ne!(plan(" --tuning t.json"), plan(""));
    folder.json(&format!("tune {model} --budget 0s --tuning t.json"));
    let kept: Value = serde_json::from_slice(&folder.read("t.json")).unwrap();
    assert_eq!(kept, table);
}

#[test]
fn a_tuning_table_that_cannot_be_read_is_named_and_left_alone() {
    for (contents, cause) in [("{\"version\": 2}", "version 2"), ("{\"vers", "EOF")] {
        let folder = Folder::new().with("t.json", contents);
        for command in ["run", "tune"] {
            let line =
                format!("{command} digits.onnx --input seven.png --device host --tuning t.json");
            let printed =
                String::from_utf8(folder.run(&line).code(2).get_output().stderr.clone()).unwrap();
            assert!(printed.contains("t.json") && printed.contains(cause), "{printed}");
        }
        assert_eq!(fs::read_to_string(folder.0.path().join("t.json")).unwrap(), contents);
    }
}

#[test]
fn a_trace_has_an_event_for_each_launch() {
    let folder = Folder::new();
    let bench =
        folder.json("bench digits.onnx --input seven.png --device host --runs 1 --trace t.json");
    let trace: Value = serde_json::from_slice(&folder.read("t.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(bench["launches"], events.len());
    assert!(events.iter().all(|it| it["ph"] == "X" && it["dur"].as_f64().unwrap() > 0.0));
}
