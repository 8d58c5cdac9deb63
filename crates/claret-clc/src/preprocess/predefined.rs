//! The macros that every source has. Each is only read when a source first names it.

use std::f64::consts;

use crate::{EXTENSIONS, FEATURES, Options, Version};

/// What would follow `name` in its `#define`.
pub fn definition(name: &str, options: &Options, version: Version) -> Option<String> {
    if matches!(name, "__kernel_exec" | "kernel_exec") {
        let attributes = "work_group_size_hint(X, 1, 1), vec_type_hint(T)";
        return Some(format!("(X, T) __kernel __attribute__(({attributes}))"));
    }
    let is_modern = version == Version::V3_0;
    let body = match name {
        "__OPENCL_C_VERSION__" => (version as u32).to_string(),
        "__FAST_RELAXED_MATH__" if options.has_fast_relaxed_math => "1".into(),
        _ if EXTENSIONS.contains(&name) || (is_modern && FEATURES.contains(&name)) => "1".into(),
        _ => match (name.strip_prefix("M_"), name.strip_prefix("CLK_")) {
            (Some(constant), _) => mathematical(constant)?,
            (_, Some(constant)) => format!("{:#x}", enumerated(constant)?),
            _ => fixed(name).or_else(|| modern(name).filter(|_| is_modern))?.into(),
        },
    };
    Some(format!(" {body}"))
}

fn mathematical(name: &str) -> Option<String> {
    let (name, suffix) = match name.rsplit_once('_') {
        Some((name, suffix @ ("F" | "H"))) => (name, suffix),
        _ => (name, ""),
    };
    let value = match name {
        "E" => consts::E,
        "LOG2E" => consts::LOG2_E,
        "LOG10E" => consts::LOG10_E,
        "LN2" => consts::LN_2,
        "LN10" => consts::LN_10,
        "PI" => consts::PI,
        "PI_2" => consts::FRAC_PI_2,
        "PI_4" => consts::FRAC_PI_4,
        "1_PI" => consts::FRAC_1_PI,
        "2_PI" => consts::FRAC_2_PI,
        "2_SQRTPI" => consts::FRAC_2_SQRT_PI,
        "SQRT2" => consts::SQRT_2,
        "SQRT1_2" => consts::FRAC_1_SQRT_2,
        _ => return None,
    };
    Some(format!("{value}{suffix}"))
}

/// The value of a name that starts with `CLK_`.
fn enumerated(name: &str) -> Option<usize> {
    #[rustfmt::skip]
    const ORDERS: &[&str] = &[
        "R", "A", "RG", "RA", "RGB", "RGBA", "BGRA", "ARGB", "INTENSITY", "LUMINANCE", "Rx", "RGx",
        "RGBx", "DEPTH", "DEPTH_STENCIL", "sRGB", "sRGBx", "sRGBA", "sBGRA", "ABGR",
    ];
    #[rustfmt::skip]
    const CHANNEL_TYPES: &[&str] = &[
        "SNORM_INT8", "SNORM_INT16", "UNORM_INT8", "UNORM_INT16", "UNORM_SHORT_565",
        "UNORM_SHORT_555", "UNORM_INT_101010", "SIGNED_INT8", "SIGNED_INT16", "SIGNED_INT32",
        "UNSIGNED_INT8", "UNSIGNED_INT16", "UNSIGNED_INT32", "HALF_FLOAT", "FLOAT", "UNORM_INT24",
    ];
    let among = |names: &[&str], first| Some(first + names.iter().position(|&it| it == name)?);
    Some(match name {
        "NORMALIZED_COORDS_FALSE" | "ADDRESS_NONE" => 0,
        "NORMALIZED_COORDS_TRUE" | "LOCAL_MEM_FENCE" => 1,
        "ADDRESS_CLAMP_TO_EDGE" | "GLOBAL_MEM_FENCE" => 2,
        "ADDRESS_CLAMP" | "IMAGE_MEM_FENCE" => 4,
        "ADDRESS_REPEAT" => 6,
        "ADDRESS_MIRRORED_REPEAT" => 8,
        "FILTER_NEAREST" => 0x10,
        "FILTER_LINEAR" => 0x20,
        _ => among(ORDERS, 0x10b0).or_else(|| among(CHANNEL_TYPES, 0x10d0))?,
    })
}

fn fixed(name: &str) -> Option<&'static str> {
    Some(match name {
        "__claret__" | "__STDC__" | "__ENDIAN_LITTLE__" | "__IMAGE_SUPPORT__" => "1",
        "FP_FAST_FMA" | "FP_FAST_FMAF" => "1",
        "__STDC_VERSION__" => "199901L",
        // So that a build gives the same whenever it is made.
        "__DATE__" => "\"Jan  1 1970\"",
        "__TIME__" => "\"00:00:00\"",
        "CL_VERSION_1_0" => "100",
        "CL_VERSION_1_1" => "110",
        "CL_VERSION_1_2" => "120",
        "CL_VERSION_2_0" => "200",
        "CL_VERSION_3_0" | "__OPENCL_VERSION__" => "300",
        "NULL" => "((void*)0)",

        "CHAR_BIT" => "8",
        "CHAR_MAX" | "SCHAR_MAX" => "127",
        "CHAR_MIN" | "SCHAR_MIN" => "(-128)",
        "UCHAR_MAX" => "255",
        "SHRT_MAX" => "32767",
        "SHRT_MIN" => "(-32768)",
        "USHRT_MAX" => "65535",
        "INT_MAX" | "FP_ILOGBNAN" => "2147483647",
        "INT_MIN" | "FP_ILOGB0" => "(-2147483647 - 1)",
        "UINT_MAX" => "0xffffffffU",
        "LONG_MAX" => "0x7fffffffffffffffL",
        "LONG_MIN" => "(-0x7fffffffffffffffL - 1)",
        "ULONG_MAX" => "0xffffffffffffffffUL",

        "INFINITY" | "HUGE_VALF" => "0x1p128f",
        "HUGE_VAL" => "0x1p1024L",
        "NAN" => "as_float(0x7fffffff)",
        "FLT_RADIX" | "DBL_RADIX" | "HALF_RADIX" => "2",
        "FLT_DIG" => "6",
        "FLT_MANT_DIG" => "24",
        "FLT_MAX_10_EXP" => "38",
        "FLT_MAX_EXP" => "128",
        "FLT_MIN_10_EXP" => "(-37)",
        "FLT_MIN_EXP" => "(-125)",
        "FLT_MAX" | "MAXFLOAT" => "0x1.fffffep127f",
        "FLT_MIN" => "0x1p-126f",
        "FLT_EPSILON" => "0x1p-23f",
        "DBL_DIG" => "15",
        "DBL_MANT_DIG" => "53",
        "DBL_MAX_10_EXP" => "308",
        "DBL_MAX_EXP" => "1024",
        "DBL_MIN_10_EXP" => "(-307)",
        "DBL_MIN_EXP" => "(-1021)",
        "DBL_MAX" => "0x1.fffffffffffffp1023L",
        "DBL_MIN" => "0x1p-1022L",
        "DBL_EPSILON" => "0x1p-52L",
        "HALF_DIG" => "3",
        "HALF_MANT_DIG" => "11",
        "HALF_MAX_10_EXP" => "4",
        "HALF_MAX_EXP" => "16",
        "HALF_MIN_10_EXP" => "(-4)",
        "HALF_MIN_EXP" => "(-13)",
        "HALF_MAX" => "0x1.ffcp15h",
        "HALF_MIN" => "0x1p-14h",
        "HALF_EPSILON" => "0x1p-10h",
        _ => return None,
    })
}

/// The constants of OpenCL C 3.0's atomics.
fn modern(name: &str) -> Option<&'static str> {
    Some(match name {
        "memory_order_relaxed" | "memory_scope_work_item" | "ATOMIC_FLAG_INIT" => "0",
        "memory_scope_work_group" => "1",
        "memory_order_acquire" | "memory_scope_device" => "2",
        "memory_order_release" => "3",
        "memory_order_acq_rel" => "4",
        "memory_order_seq_cst" => "5",
        _ => return None,
    })
}
