//! The values of numbers, characters and strings.

use claret_kernel::{DType, Scalar};

/// A number. A float with no suffix is a `default_float`.
pub fn number(spelling: &str, default_float: DType) -> Result<Scalar, String> {
    let text = spelling.to_ascii_lowercase();
    let value = match text.strip_prefix("0x") {
        Some(digits) if digits.contains(['.', 'p']) => float(digits, default_float, hexadecimal),
        Some(digits) => integer(digits, 16),
        None if text.contains(['.', 'e']) => float(&text, default_float, decimal),
        None if text.starts_with("0b") => integer(&text[2..], 2),
        None => integer(&text, if text.starts_with('0') { 8 } else { 10 }),
    };
    value.ok_or_else(|| format!("'{spelling}' is not a number, or is too large for any type"))
}

fn integer(text: &str, radix: u32) -> Option<Scalar> {
    use DType::{I32, I64, U32, U64};
    let digits = text.trim_end_matches(['u', 'l']);
    let value = u64::from_str_radix(digits, radix).ok()?;
    let candidates: &[DType] = match &text[digits.len()..] {
        "" if radix == 10 => &[I32, I64, U64],
        "" => &[I32, U32, I64, U64],
        "u" => &[U32, U64],
        "l" | "ll" => &[I64, U64],
        "ul" | "lu" | "ull" | "llu" => &[U64],
        _ => return None,
    };
    let dtype = candidates.iter().find(|&&dtype| value <= Scalar::highest(dtype).bits())?;
    Some(Scalar::from_bits(*dtype, value))
}

fn float(text: &str, default: DType, read: fn(&str, DType) -> Option<f64>) -> Option<Scalar> {
    let (digits, dtype) = match text.split_at_checked(text.len() - 1)? {
        (digits, "f") => (digits, DType::F32),
        (digits, "h") => (digits, DType::F16),
        (digits, "l") => (digits, DType::F64),
        _ => (text, default),
    };
    Some(Scalar::float(dtype, read(digits, dtype)?))
}

fn decimal(text: &str, dtype: DType) -> Option<f64> {
    if dtype == DType::F64 { text.parse().ok() } else { text.parse::<f32>().ok().map(f64::from) }
}

fn hexadecimal(text: &str, dtype: DType) -> Option<f64> {
    let (digits, exponent) = text.split_once('p')?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut exponent = i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    let mut significand = 0_u64;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(16)?);
        if significand >> 60 == 0 {
            significand = significand << 4 | digit;
        } else {
            // The last bit says whether anything was dropped, which is enough to round by.
            significand |= u64::from(digit != 0);
            exponent += 4;
        }
    }
    let rounded =
        if dtype == DType::F64 { significand as f64 } else { (significand as f32).into() };
    let has_digits = !(whole.is_empty() && fraction.is_empty());
    has_digits.then(|| libm::scalbn(rounded, exponent.clamp(-4096, 4096) as i32))
}

/// The bytes between the quotation marks of a string or a character.
pub fn unescape(spelling: &[u8]) -> Vec<u8> {
    let mut rest = &spelling[1..spelling.len() - 1];
    let mut bytes = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'\\' {
            bytes.push(byte);
            continue;
        }
        if matches!(rest.first(), Some(b'0'..=b'7')) {
            bytes.push(take_digits(&mut rest, 8, 3) as u8);
            continue;
        }
        match rest.split_off_first() {
            Some(b'x') => bytes.push(take_digits(&mut rest, 16, usize::MAX) as u8),
            Some(&letter @ (b'u' | b'U')) => {
                let code = take_digits(&mut rest, 16, if letter == b'u' { 4 } else { 8 });
                let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
                bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            Some(&letter) => {
                let position = b"abefnrtv".iter().position(|&known| known == letter);
                bytes.push(position.map_or(letter, |it| b"\x07\x08\x1b\x0c\n\r\t\x0b"[it]));
            }
            None => {}
        }
    }
    bytes
}

fn take_digits(rest: &mut &[u8], radix: u32, most: usize) -> u32 {
    let mut value = 0_u32;
    for _ in 0..most {
        let Some(digit) = rest.first().and_then(|&it| char::from(it).to_digit(radix)) else {
            break;
        };
        value = value.wrapping_mul(radix).wrapping_add(digit);
        *rest = &rest[1..];
    }
    value
}

pub fn character(spelling: &[u8]) -> Result<Scalar, String> {
    let value = match unescape(spelling)[..] {
        [] => return Err("a character constant is empty".into()),
        [byte] => i64::from(byte as i8),
        ref bytes => bytes.iter().fold(0, |value, &byte| value << 8 | i64::from(byte)),
    };
    Ok(Scalar::int(DType::I32, value))
}

/// A string literal that stands for `bytes`.
pub fn quote(bytes: &[u8]) -> Vec<u8> {
    let mut spelling = vec![b'"'];
    for &byte in bytes {
        if matches!(byte, b'"' | b'\\') {
            spelling.push(b'\\');
        }
        spelling.push(byte);
    }
    spelling.push(b'"');
    spelling
}
