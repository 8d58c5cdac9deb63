//! Profiles, and the source that is written for each. None of this needs a device.

use claret_kernel::DType::{self, F16, F32, F64, I32, I64, U8};
use claret_kernel::ir::{AtomicOp, Space};
use claret_kernel::{BinaryOp, Builder, Capability, DeviceClass, Kernel, Value, legalize, verify};
use claret_opencl::{Capabilities, Listing, Profile};
use itertools::Itertools;

use crate::contexts;

#[test]
fn built_in_profiles_have_the_right_class_and_capabilities() {
    use DeviceClass::{Discrete, Integrated, Mobile};
    let expected = [
        ("adreno-650", Mobile, "f16 i64 images"),
        ("adreno-830", Mobile, "f16 i64 images"),
        ("amd-clover-cl11", Discrete, "f64 i64 atomics64"),
        ("amd-gfx1030-rocm", Discrete, "f16 f64 i64 atomics64 images shuffles"),
        ("amd-gfx1100-rocm", Discrete, "f16 f64 i64 atomics64 images shuffles"),
        ("amd-gfx1150-apu", Integrated, "f16 f64 i64 atomics64 images shuffles"),
        ("amd-gfx1201-rocm", Discrete, "f16 f64 i64 atomics64 images shuffles"),
        ("amd-gfx942-rocm", Discrete, "f16 f64 i64 atomics64 shuffles"),
        ("apple-m1", Integrated, "i64 images"),
        ("intel-arc-a770", Discrete, "f16 i64 atomics64 images shuffles"),
        ("intel-arc-b580", Discrete, "f16 f64 i64 atomics64 images shuffles"),
        ("intel-igpu-46d1", Integrated, "f16 i64 atomics64 images shuffles"),
        ("intel-lunar-lake", Integrated, "f16 f64 i64 atomics64 images shuffles"),
        ("mali-g52", Mobile, "f16 i64 atomics64"),
        ("mali-g610", Mobile, "f16 i64 atomics64 images"),
        ("mali-g720", Mobile, "f16 i64 atomics64 images shuffles"),
        ("mali-g925", Mobile, "f16 images"),
        ("nvidia-h100", Discrete, "f64 i64 atomics64 images shuffles"),
        ("nvidia-rtx3090", Discrete, "f64 i64 atomics64 images shuffles"),
        ("nvidia-rtx4090", Discrete, "f64 i64 atomics64 images shuffles"),
        ("nvidia-rtx5090", Discrete, "f64 i64 atomics64 images shuffles"),
        ("opencl-1.0", Discrete, "i64 images"),
        ("phytium-ftg340", Mobile, "f16 i64 images"),
        ("powervr-ge8320", Mobile, "f16 i64"),
        ("rusticl-freedreno-a690", Mobile, "f16 i64 images"),
        ("rusticl-radeonsi-navi22", Discrete, "f16 i64 images shuffles"),
        ("videocore4-vc4cl", Mobile, ""),
    ];
    assert_eq!(Profile::built_in().len(), expected.len());
    for (profile, (name, class, features)) in Profile::built_in().iter().zip(expected) {
        let it = profile.target();
        let has = [it.f16, it.f64, it.i64, it.atomics64, it.images, it.shuffle_width.is_some()];
        let names = ["f16", "f64", "i64", "atomics64", "images", "shuffles"];
        let found: Vec<_> = names.into_iter().zip(has).filter(|it| it.1).map(|it| it.0).collect();
        assert_eq!((&*it.name, it.class, &*found.join(" ")), (name, class, features));
        assert_eq!(it.infinities, name != "videocore4-vc4cl");
        assert!(it.atomics32 && it.byte_stores, "{name}");
    }
}

#[test]
fn each_generation_gets_its_own_matrix_units() {
    let units = |profile: &Profile| profile.target().matrix_units.iter().join(" ");
    let expected = [
        ("adreno-650", "qcom_dot_int8"),
        ("amd-clover-cl11", ""),
        ("amd-gfx1030-rocm", "amd_dot_f16 amd_dot_int8"),
        ("amd-gfx1100-rocm", "wmma11_f16 wmma11_int8"),
        ("amd-gfx1150-apu", "wmma11_f16 wmma11_int8"),
        ("amd-gfx1201-rocm", "wmma12_f16 wmma12_int8"),
        ("amd-gfx942-rocm", "mfma_f16 mfma_int8_k32"),
        ("intel-arc-a770", "xmx8_f16 xmx8_int8 khr_dot_int8"),
        ("intel-arc-b580", "xmx16_f16 xmx16_int8 khr_dot_int8"),
        ("intel-igpu-46d1", "khr_dot_int8"),
        ("mali-g610", "arm_dot_int8"),
        ("mali-g925", "mmul_f16 mmul_int8 khr_dot_int8"),
    ];
    for (name, expected) in expected {
        assert_eq!(units(&Profile::find(name).unwrap()), expected, "{name}");
    }
    let rdna3 = Profile::find("amd-gfx1100-rocm").unwrap().to_json();
    for (name, expected) in [("gfx90a:xnack-", "mfma_f16 mfma_int8_k16"), ("gfx1250", "")] {
        assert_eq!(units(&Profile::parse(&rdna3.replace("gfx1100", name)).unwrap()), expected);
    }
    for (name, size) in [("intel-arc-a770", 8), ("intel-arc-b580", 16), ("intel-igpu-46d1", 16)] {
        assert_eq!(Profile::find(name).unwrap().capabilities().dialect.sub_group_size, Some(size));
    }
}

#[test]
fn geforce_cards_have_their_true_local_memory_and_no_split_products() {
    let facts = |name| {
        let target = Profile::find(name).unwrap().target();
        (target.local_memory >> 10, target.hi_lo_products)
    };
    assert_eq!(facts("nvidia-h100"), (227, true));
    for name in ["nvidia-rtx3090", "nvidia-rtx4090", "nvidia-rtx5090"] {
        assert_eq!(facts(name), (99, false), "{name}");
    }
}

/// The profile of a device of this type, as its driver names and counts it.
fn described(name: &str, kind: &str, compute_units: u32, unified: bool) -> Profile {
    let properties = serde_json::json!({
    "CL_DEVICE_NAME": name,
    "CL_DEVICE_TYPE": [format!("CL_DEVICE_TYPE_{kind}")],
    "CL_DEVICE_MAX_COMPUTE_UNITS": compute_units,
    "CL_DEVICE_HOST_UNIFIED_MEMORY": unified,
    "CL_DEVICE_LOCAL_MEM_TYPE": if name.contains("radeonsi") { "CL_GLOBAL" } else { "CL_LOCAL" },
    });
    let file = serde_json::json!({ "claret_profile": 1, "properties": properties });
    Profile::parse(&file.to_string()).unwrap()
}

#[test]
fn devices_are_ranked_by_their_real_size() {
    let fastest_first = [
        described("NVIDIA GeForce RTX 4070", "GPU", 46, false),
        described("Intel(R) Arc(TM) A380 Graphics", "GPU", 128, false),
        described("AMD Radeon 780M (radeonsi, phoenix)", "GPU", 12, true),
        described("Intel(R) UHD Graphics 770", "GPU", 32, true),
        described("AMD EPYC 9654", "CPU", 192, true),
        described("Intel(R) FPGA Emulation Device", "ACCELERATOR", 192, true),
    ];
    for pair in fastest_first.windows(2) {
        assert!(pair[0].rank() > pair[1].rank(), "{} and {}", pair[0].name(), pair[1].name());
    }
    assert!(!fastest_first[5].is_gpu());
}

#[test]
fn a_class_follows_from_the_family() {
    let apu = described("AMD Radeon Graphics (radeonsi, renoir)", "GPU", 7, true);
    assert_eq!(apu.target().class, DeviceClass::Integrated);
    let phone = described("QUALCOMM Adreno(TM) 830", "GPU", 12, true);
    assert_eq!(phone.target().class, DeviceClass::Mobile);
}

#[test]
fn unknown_facts_are_cautious_and_reported() {
    assert_eq!(Profile::find("mali-g610").unwrap().capabilities().assumed, [""; 0]);
    let unconfirmed = Profile::find("intel-arc-b580").unwrap().capabilities().assumed;
    assert!(unconfirmed.iter().any(|it| it.contains("not saved from a device")));
    let bare = Profile::parse(r#"{"claret_profile": 1, "properties": {}}"#).unwrap();
    let Capabilities { target, assumed, .. } = bare.capabilities();
    assert_eq!((target.max_group_size, target.local_memory), (1, 1024));
    assert!(!(target.i64 || target.images || target.atomics32 || target.infinities));
    assert!(assumed.contains(&"CL_DEVICE_LOCAL_MEM_SIZE = 1024".into()), "{assumed:?}");
}

#[test]
fn clinfo_text_gives_its_first_gpu() {
    let text = "
  CL_PLATFORM_NAME          Portable Computing Language
  CL_PLATFORM_NAME          NVIDIA CUDA
[POCL/*]  CL_PLATFORM_NAME  Portable Computing Language
[POCL/0]  CL_DEVICE_NAME    a processor
[POCL/0]  CL_DEVICE_TYPE    CL_DEVICE_TYPE_CPU
[NV/*]    CL_PLATFORM_NAME  NVIDIA CUDA
[NV/0]    CL_DEVICE_NAME    A Large Card
[NV/0]    CL_DEVICE_TYPE    CL_DEVICE_TYPE_DEFAULT | CL_DEVICE_TYPE_GPU
[NV/0]    CL_DEVICE_MAX_WORK_ITEM_SIZES  1024 1024 64
[NV/0]    CL_DEVICE_LOCAL_MEM_SIZE       <printDeviceInfo:9: get size : error -30>
[NV/0]    CL_DEVICE_IMAGE_SUPPORT        CL_TRUE
[NV/0]    CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV  8
[NV/0]    CL_DEVICE_EXTENSIONS           cl_khr_icd cl_khr_fp64";
    let Capabilities { target, dialect, assumed, .. } =
        Profile::parse(text).unwrap().capabilities();
    assert_eq!((&*target.name, target.max_group_dims), ("A Large Card", [1024, 1024, 64]));
    assert!(target.f64 && target.images && dialect.ptx == Some(80));
    assert!(assumed.iter().any(|it| it.starts_with("CL_DEVICE_LOCAL_MEM_SIZE")));
}

#[test]
fn a_driver_that_cuts_loops_short_is_refused() {
    let named = |name: &str| {
        let text =
            format!(r#"{{"claret_profile": 1, "properties": {{"CL_DEVICE_NAME": "{name}"}}}}"#);
        Profile::parse(&text).unwrap()
    };
    assert!(named("llvmpipe (LLVM 15.0.6, 256 bits)").obstacle().unwrap().contains("65,535"));
    assert_eq!(named("Mesa Intel(R) UHD Graphics").obstacle(), None);
}

#[test]
fn a_saved_profile_means_what_the_device_did() {
    for device in contexts().iter().map(|context| context.device()) {
        let saved = Profile::parse(&device.profile.to_json()).unwrap();
        assert_eq!(saved, device.profile);
        assert_eq!(saved.capabilities().assumed, [""; 0]);
    }
}

#[test]
fn bad_profiles_are_refused_with_the_reason() {
    let cases = [
        (r#"{"claret_profile": 2, "other": 1}"#, "it is in format 2"),
        (r#"{"name": "x"}"#, "no \"claret_profile\""),
        (r#"{"claret_profile": 1"#, "line 1"),
        (
            r#"{"claret_profile": 1, "properties": {"CL_DEVICE_LOCAL_MEM_SIZE": -1}}"#,
            "CL_DEVICE_LOCAL_MEM_SIZE must be a whole number",
        ),
        ("Number of platforms 1", "clinfo --raw"),
    ];
    for (text, reason) in cases {
        let error = Profile::parse(text).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    assert!(Profile::find("mali").unwrap_err().to_string().contains("mali-g610"));
}

/// A kernel that loads a `dtype`, and stores what `body` makes of it.
fn kernel(dtype: DType, body: impl for<'k> Fn(Value<'k>) -> Value<'k>) -> Kernel {
    let k = Builder::new("sample", [32, 1, 1]);
    let result = body(k.input(dtype).at(k.local_id(0)).load());
    k.output(result.dtype()).at(k.local_id(0)).store(result);
    k.finish()
}

fn atomic(dtype: DType, op: AtomicOp, space: Space) -> Kernel {
    kernel(dtype, |x| x.builder().buffer(dtype, space).at(x.builder().int(0)).atomic(op, x))
}

#[test]
fn an_extension_is_used_exactly_when_it_is_needed() {
    let global = Space::Global { writable: true };
    let local = Space::Local { len: 1 };
    let shuffle = kernel(F32, |x| x.shuffle(x.builder().int(0), 4));
    let wide_shuffle = kernel(F32, |x| x.shuffle(x.builder().int(0), 16));
    let cases = [
        ("mali-g610", kernel(F16, |x| x + x), "cl_khr_fp16"),
        ("mali-g610", kernel(F16, |x| x.cast(F32)), "cl_khr_fp16"),
        ("adreno-650", kernel(F16, |x| x.cast(F32)), ""),
        ("apple-m1", kernel(F16, |x| x + x), ""),
        ("adreno-650", kernel(F16, |x| x + x), ""),
        ("amd-clover-cl11", kernel(F32, |x| x.cast(F64)), "cl_khr_fp64"),
        ("amd-clover-cl11", kernel(F32, |x| [x, x.cast(F64)][0]), ""),
        ("amd-clover-cl11", atomic(I32, AtomicOp::Max, global), ""),
        ("mali-g610", atomic(I64, AtomicOp::Add, global), "cl_khr_int64_base_atomics"),
        ("mali-g610", atomic(I64, AtomicOp::Or, local), "cl_khr_int64_extended_atomics"),
        ("opencl-1.0", atomic(F32, AtomicOp::Max, global), "cl_khr_global_int32_base_atomics"),
        ("opencl-1.0", atomic(I32, AtomicOp::Min, local), "cl_khr_local_int32_extended_atomics"),
        ("opencl-1.0", kernel(I32, |x| x.cast(U8)), "cl_khr_byte_addressable_store"),
        ("opencl-1.0", kernel(U8, |x| x.cast(I32)), ""),
        ("mali-g610", shuffle.clone(), ""),
        ("rusticl-radeonsi-navi22", shuffle.clone(), "cl_khr_subgroup_shuffle"),
        ("intel-igpu-46d1", shuffle, "cl_intel_subgroups"),
        ("intel-igpu-46d1", wide_shuffle, "cl_intel_subgroups cl_intel_required_subgroup_size"),
        ("intel-igpu-46d1", kernel(F32, |x| x + x), ""),
    ];
    for (name, kernel, expected) in cases {
        let Capabilities { target, dialect, .. } = Profile::find(name).unwrap().capabilities();
        verify(&kernel, &target).unwrap();
        let listing = Listing::new(&[&kernel], &target, dialect).unwrap();
        let source = &listing.text;
        assert_eq!(Vec::from_iter(listing.extensions()).join(" "), expected, "{name}:\n{source}");
        assert_eq!(source.contains("atom_"), expected.contains("atomics"), "{name}:\n{source}");
    }
}

#[test]
fn what_cannot_be_worked_around_is_refused_by_capability() {
    let wide_atomic = atomic(I64, AtomicOp::Add, Space::Global { writable: true });
    let long_loop = kernel(I64, |x| {
        let total = x.builder().variable(x);
        x.builder().for_range(0, x, 1, |counter| total.set(total.get() + counter));
        total.get()
    });
    let cases = [
        ("mali-g925", long_loop, Some(Capability::I64)),
        ("mali-g610", kernel(F64, |x| x), Some(Capability::F64)),
        ("apple-m1", wide_atomic, Some(Capability::Atomics64)),
        ("mali-g925", kernel(I64, |x| x.binary(BinaryOp::MulHigh, x)), Some(Capability::I64)),
        ("mali-g925", kernel(I64, |x| x / 7), None),
        (
            "videocore4-vc4cl",
            kernel(F32, |x| x.max(f64::NEG_INFINITY)),
            Some(Capability::Infinities),
        ),
        ("videocore4-vc4cl", kernel(F32, |x| x.reduce(BinaryOp::Add, 4)), None),
    ];
    for (name, kernel, missing) in cases {
        let target = Profile::find(name).unwrap().target();
        let target = target.with(|it| {
            it.max_group_size = 32;
            it.max_group_dims = [32; 3];
        });
        assert_eq!(
            verify(&kernel, &target).err().map(|it| it.missing),
            missing.map(Some),
            "{name}"
        );
    }
}

#[test]
fn integers_are_narrowed_where_their_range_allows() {
    let target = Profile::find("mali-g925").unwrap().target();
    let is_long_division = |kernel| legalize(&kernel, &target).variables.len() == 4;
    assert!(is_long_division(kernel(I64, |x| x / 7)));
    assert!(!is_long_division(kernel(I64, |x| x.min(1000).max(-1000) / 7)));
    assert!(!is_long_division(kernel(U8, |x| (x.cast(I64) * 1000 - 5) / 7)));
}
