//! Every `convert_` function, against exact arithmetic.

use std::cmp::Ordering;

use claret_host::Host;
use claret_kernel::{DType, Scalar};

use crate::{address, built, line, run};

#[rustfmt::skip]
const TYPES: [(&str, DType); 11] = [
    ("char", DType::I8), ("uchar", DType::U8), ("short", DType::I16), ("ushort", DType::U16),
    ("int", DType::I32), ("uint", DType::U32), ("long", DType::I64), ("ulong", DType::U64),
    ("half", DType::F16), ("float", DType::F32), ("double", DType::F64),
];

type Round = fn(f64) -> f64;

const ROUNDINGS: [(&str, Round); 4] =
    [("rte", f64::round_ties_even), ("rtz", f64::trunc), ("rtp", f64::ceil), ("rtn", f64::floor)];

fn integer(x: Scalar) -> i128 {
    if x.dtype().is_signed() { x.to_i64().into() } else { x.bits().into() }
}

fn saturated(x: Scalar, to: DType, round: Round) -> Scalar {
    let whole = if x.dtype().is_int() { integer(x) } else { round(x.to_f64()) as i128 };
    let nearest = whole.clamp(integer(Scalar::lowest(to)), integer(Scalar::highest(to)));
    Scalar::from_bits(to, nearest as u64)
}

/// The two floats of type `to` between which `x` lies, the smaller in size first.
fn neighbours(x: Scalar, to: DType) -> [Scalar; 2] {
    let compare = |bits| {
        let size = Scalar::from_bits(to, bits).to_f64();
        if x.dtype().is_int() {
            (size as i128).cmp(&integer(x).abs()).then(size.fract().total_cmp(&0.0))
        } else {
            size.total_cmp(&x.to_f64().abs())
        }
    };
    let grow = |bits: u64, place: u32| {
        let larger = bits | 1 << place;
        if larger <= Scalar::highest(to).bits() && compare(larger).is_le() { larger } else { bits }
    };
    let inner = (0..to.bits() - 1).rev().fold(0, grow);
    let outer = inner + u64::from(compare(inner) != Ordering::Equal);
    let sign = u64::from(x.to_f64().is_sign_negative()) << (to.bits() - 1);
    [inner, outer].map(|bits| Scalar::from_bits(to, bits | sign))
}

fn is_right(x: Scalar, result: Scalar, (rounding, round): (&str, Round)) -> bool {
    let to = result.dtype();
    if to.is_int() {
        return result == saturated(x, to, round);
    }
    if x.to_f64().is_nan() {
        return result.to_f64().is_nan();
    }
    let [inner, outer] = neighbours(x, to);
    match (rounding, x.to_f64().is_sign_negative()) {
        // `Scalar` rounds twice on the way to a half.
        ("rte", _) if to == DType::F16 => [inner, outer].contains(&result),
        ("rte", _) => result == x.cast(to),
        ("rtp", false) | ("rtn", true) => result == outer,
        _ => result == inner,
    }
}

/// The bits of numbers at and beside powers of two, and random ones.
fn inputs(dtype: DType) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(17);
    let powers = (-26..=65).map(|exponent| 2_f64.powi(exponent)).chain([2.5, f64::INFINITY]);
    let powers = powers.flat_map(|it| [it, -it]).map(|it| Scalar::float(dtype, it).bits());
    let near = powers.flat_map(|bits| [bits.wrapping_sub(1), bits, bits.wrapping_add(1)]);
    near.chain((0..200).map(|_| random.u64(..))).collect()
}

#[test]
fn conversions_round_and_saturate() {
    let host = Host::new(1.try_into().ok()).unwrap();
    let targets = || TYPES.into_iter().flat_map(|to| ROUNDINGS.map(|rounding| (to, rounding)));
    for (from, dtype) in TYPES {
        let mut source = format!(
            "kernel void f(global ulong *in, global ulong *out) {{
                {from} x = *(global {from} *)(in + get_global_id(0));
                out += {} * get_global_id(0);",
            targets().count()
        );
        for ((to, dtype), (rounding, _)) in targets() {
            let saturation = if dtype.is_int() { "_sat" } else { "" };
            source += &format!("*(global {to} *)out++ = convert_{to}{saturation}_{rounding}(x);");
        }
        let mut inputs = inputs(dtype);
        let mut outputs = vec![0_u64; inputs.len() * targets().count()];
        let range = line(inputs.len(), None);
        run(
            &host,
            &built(&(source + "}")),
            0,
            &range,
            &[address(&mut inputs), address(&mut outputs)],
        );
        let cases = inputs
            .iter()
            .flat_map(|&bits| targets().map(move |it| (Scalar::from_bits(dtype, bits), it)));
        for ((x, ((_, to), rounding)), &bits) in cases.zip(&outputs) {
            let result = Scalar::from_bits(to, bits);
            assert!(is_right(x, result, rounding), "{x:?} by {} gave {result:?}", rounding.0);
        }
    }
}
