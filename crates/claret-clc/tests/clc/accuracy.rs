//! The mathematical functions that this crate composes, against `libm` in `f64`.

use std::f64::consts::PI;

use claret_host::Host;
use claret_kernel::{DType, Scalar};

use crate::{address, built, line, run};

/// A call on `x`, `y` and `n`, the units in the last place that OpenCL allows, and the true value.
type Case = (&'static str, f64, fn(f64, f64, i32) -> f64);

fn sinpi(x: f64) -> f64 {
    let nearest = x.round();
    let sine = ((x - nearest) * PI).sin();
    if sine == 0.0 { 0_f64.copysign(x) } else { sine * (1.0 - 2.0 * (nearest % 2.0).abs()) }
}

fn cospi(x: f64) -> f64 {
    sinpi(0.5 - libm::remainder(x, 2.0).abs()) + 0.0
}

fn rootn(x: f64, n: i32) -> f64 {
    if n == 0 || (x < 0.0 && n % 2 == 0) {
        return f64::NAN;
    }
    // With the exponent taken out, rounding `1 / n` costs little.
    let whole = libm::frexp(x).1 / n;
    let root = libm::ldexp(libm::ldexp(x.abs(), -whole * n).powf(1.0 / f64::from(n)), whole);
    if n % 2 == 0 { root } else { root.copysign(x) }
}

const CASES: &[Case] = &[
    ("acospi(x)", 5.0, |x, _, _| x.acos() / PI),
    ("atan2(x, y)", 6.0, |x, y, _| libm::atan2(x, y)),
    ("atan2pi(x, y)", 6.0, |x, y, _| libm::atan2(x, y) / PI),
    ("cbrt(x)", 2.0, |x, _, _| libm::cbrt(x)),
    ("cospi(x)", 4.0, |x, _, _| cospi(x)),
    ("sinpi(x)", 4.0, |x, _, _| sinpi(x)),
    ("tanpi(x)", 6.0, |x, _, _| sinpi(x) / cospi(x)),
    ("erfc(x)", 16.0, |x, _, _| libm::erfc(x)),
    ("fdim(x, y)", 0.0, |x, y, _| libm::fdim(x, y)),
    ("fmax(x, y) + 0", 0.0, |x, y, _| x.max(y) + 0.0),
    ("frexp(x, &n)", 0.0, |x, _, _| libm::frexp(x).0),
    ("(frexp(x, &n), n)", 0.0, |x, _, _| libm::frexp(x).1.into()),
    ("hypot(x, y)", 4.0, |x, y, _| libm::hypot(x, y)),
    ("ldexp(x, 60 * n)", 0.0, |x, _, n| libm::ldexp(x, 60 * n)),
    ("modf(x, &y)", 0.0, |x, _, _| libm::modf(x).0),
    ("pown(x, n)", 16.0, |x, _, n| libm::pow(x, n.into())),
    ("remainder(x, y)", 0.0, |x, y, _| libm::remainder(x, y)),
    ("rootn(x, n)", 16.0, |x, _, n| rootn(x, n)),
    ("round(x)", 0.0, |x, _, _| x.round()),
    ("rsqrt(x)", 2.0, |x, _, _| 1.0 / x.sqrt()),
];

/// Every pair of special values, and then random ones of all sizes and of modest ones.
fn inputs(dtype: DType) -> Vec<[f64; 3]> {
    let mut random = fastrand::Rng::with_seed(17);
    let least = Scalar::from_bits(dtype, 1).to_f64();
    let sizes = [0.0, least, 0.5, 1.0, 1.5, 2.0, 3.0, f64::INFINITY, f64::NAN];
    let special = || sizes.into_iter().flat_map(|it| [it, -it]);
    let mut pairs: Vec<_> = special().flat_map(|x| special().map(move |y| [x, y])).collect();
    for _ in 0..2000 {
        pairs.push([(); 2].map(|()| Scalar::from_bits(dtype, random.u64(..)).to_f64()));
        pairs.push([(); 2].map(|()| Scalar::float(dtype, 8.0 * random.f64() - 4.0).to_f64()));
    }
    pairs.into_iter().map(|[x, y]| [x, y, random.i32(-20..=20).into()]).collect()
}

fn check(name: &str, dtype: DType) {
    let kernel = |(position, (call, ..)): (usize, &Case)| {
        format!(
            "kernel void f{position}(global double *in, global double *out) {{
                double3 row = vload3(get_global_id(0), in);
                {name} x = row.x, y = row.y;
                int n = row.z;
                out[get_global_id(0)] = {call};
            }}"
        )
    };
    let module = built(&CASES.iter().enumerate().map(kernel).collect::<String>());
    let host = Host::new(1.try_into().ok()).unwrap();
    let mut inputs = inputs(dtype);
    let mut outputs = vec![0_f64; inputs.len()];
    for (position, &(call, allowed, truth)) in CASES.iter().enumerate() {
        let range = line(inputs.len(), None);
        run(&host, &module, position, &range, &[address(&mut inputs), address(&mut outputs)]);
        for (&[x, y, n], &output) in inputs.iter().zip(&outputs) {
            let expected = Scalar::float(dtype, truth(x, y, n as i32));
            let distance = Scalar::float(dtype, output).bits().abs_diff(expected.bits());
            let is_right = if output.is_nan() {
                expected.to_f64().is_nan()
            } else {
                distance as f64 <= allowed
            };
            assert!(is_right, "{name} {call} of {x:e}, {y:e}, {n} gave {output:e}, not {expected}");
        }
    }
}

#[test]
fn halves() {
    check("half", DType::F16);
}

#[test]
fn floats() {
    check("float", DType::F32);
}

#[test]
fn doubles() {
    check("double", DType::F64);
}
