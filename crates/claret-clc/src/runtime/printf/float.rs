//! The digits of a float, in C's styles `f`, `e`, `g` and `a`.

const DEFAULT_PRECISION: usize = 6;
const FRACTION_BITS: usize = 52;
const FRACTION_DIGITS: usize = FRACTION_BITS / 4;
const EXPONENT_BIAS: i64 = 1023;

/// The text of a value that is not negative. The alternative form keeps its point and its last zeros.
pub(super) fn digits(
    value: f64,
    style: u8,
    precision: Option<usize>,
    is_alternative: bool,
) -> String {
    if !value.is_finite() {
        return if value.is_nan() { "nan" } else { "inf" }.into();
    }
    let places = precision.unwrap_or(DEFAULT_PRECISION);
    let (mut mantissa, exponent) = match style {
        b'f' => (format!("{value:.places$}"), String::new()),
        b'e' => with_exponent(scientific(value, places)),
        b'g' => general(value, places.max(1)),
        _ => hexadecimal(value, precision),
    };
    let is_trimmed = match style {
        b'g' => !is_alternative,
        b'a' => precision.is_none(),
        _ => false,
    };
    if !mantissa.contains('.') {
        mantissa.push('.');
    }
    let mut mantissa = if is_trimmed { mantissa.trim_end_matches('0') } else { &mantissa };
    if !is_alternative {
        mantissa = mantissa.trim_end_matches('.');
    }
    format!("{mantissa}{exponent}")
}

fn scientific(value: f64, places: usize) -> (String, i64) {
    let text = format!("{value:.places$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    (mantissa.into(), exponent.parse().unwrap_or_default())
}

fn with_exponent((mantissa, exponent): (String, i64)) -> (String, String) {
    (mantissa, format!("e{exponent:+03}"))
}

fn general(value: f64, significant: usize) -> (String, String) {
    let (mantissa, exponent) = scientific(value, significant - 1);
    if (-4..significant as i64).contains(&exponent) {
        let places = (significant as i64 - 1 - exponent) as usize;
        return (format!("{value:.places$}"), String::new());
    }
    with_exponent((mantissa, exponent))
}

fn hexadecimal(value: f64, precision: Option<usize>) -> (String, String) {
    let biased = (value.to_bits() >> FRACTION_BITS) as i64;
    let exponent = if value == 0.0 { 0 } else { biased.max(1) - EXPONENT_BIAS };
    let fraction = value.to_bits() & ((1 << FRACTION_BITS) - 1);
    let significand = u64::from(biased != 0) << FRACTION_BITS | fraction;
    let places = precision.unwrap_or(FRACTION_DIGITS);
    let kept = places.min(FRACTION_DIGITS);
    // The significand has 53 bits, so the quotient is exact.
    let unit = (1u64 << (4 * (FRACTION_DIGITS - kept))) as f64;
    let rounded = (significand as f64 / unit).round_ties_even() as u64;
    let mut mantissa = format!("{rounded:0width$x}", width = kept + 1);
    mantissa.insert(1, '.');
    (mantissa + &"0".repeat(places - kept), format!("p{exponent:+}"))
}
