//! One conversion of a format: `%[flags][width][.precision][vector][length]letter`.

use super::float;

/// A greater width or precision is an error, so that a slip does not use up the memory.
const MAX_NUMBER: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Conversion {
    is_left_aligned: bool,
    is_zero_padded: bool,
    is_alternative: bool,
    /// What stands before a signed number that is not negative.
    plus: &'static str,
    width: usize,
    precision: Option<usize>,
    pub lanes: usize,
    /// The size of an integer.
    bits: u32,
    pub letter: u8,
}

fn take(format: &mut &[u8], prefix: &str) -> bool {
    let Some(rest) = format.strip_prefix(prefix.as_bytes()) else { return false };
    *format = rest;
    true
}

fn take_digits(format: &mut &[u8]) -> i64 {
    let mut number = 0i64;
    while let [digit @ b'0'..=b'9', rest @ ..] = *format {
        number = number.saturating_mul(10).saturating_add((digit - b'0').into());
        *format = rest;
    }
    number
}

/// A width or a precision, which `*` takes from the arguments.
fn take_number(format: &mut &[u8], arguments: &mut impl Iterator<Item = u64>) -> Option<i64> {
    let number = match take(format, "*") {
        true => i64::from(arguments.next()? as i32),
        false => take_digits(format),
    };
    (number.unsigned_abs() <= MAX_NUMBER as u64).then_some(number)
}

impl Conversion {
    /// Takes what follows the `%`.
    pub fn parse(format: &mut &[u8], arguments: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let mut conversion = Self { lanes: 1, ..Self::default() };
        loop {
            match format.first()? {
                b'-' => conversion.is_left_aligned = true,
                b'0' => conversion.is_zero_padded = true,
                b'#' => conversion.is_alternative = true,
                b'+' => conversion.plus = "+",
                b' ' => conversion.plus = conversion.plus.max(" "),
                _ => break,
            }
            format.split_off_first();
        }
        let width = take_number(format, arguments)?;
        conversion.is_left_aligned |= width < 0;
        conversion.width = width.unsigned_abs() as usize;
        if take(format, ".") {
            conversion.precision = take_number(format, arguments)?.try_into().ok();
        }
        if take(format, "v") {
            let lanes = take_digits(format);
            conversion.lanes = matches!(lanes, 2 | 3 | 4 | 8 | 16).then_some(lanes as usize)?;
        }
        let lengths = [("hh", 8), ("hl", 32), ("h", 16), ("ll", 64), ("l", 64), ("z", 64)];
        conversion.bits = lengths.iter().find(|it| take(format, it.0)).map_or(32, |it| it.1);
        conversion.letter = *format.split_off_first()?;
        Some(conversion)
    }

    pub fn string(&self, string: &[u8], text: &mut Vec<u8>) {
        let shown = self.precision.map_or(string.len(), |most| most.min(string.len()));
        self.pad("", &string[..shown], false, text);
    }

    /// Appends a number, a character or a pointer, unless the letter is unknown.
    pub fn value(&self, word: u64, text: &mut Vec<u8>) -> Option<()> {
        match self.letter {
            b'c' => self.pad("", &[word as u8], false, text),
            b'p' => self.pad("0x", format!("{word:x}").as_bytes(), false, text),
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => self.integer(word, text),
            letter if b"aefg".contains(&letter.to_ascii_lowercase()) => {
                self.float(f64::from_bits(word), text);
            }
            _ => return None,
        }
        Some(())
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        if is_negative { "-" } else { self.plus }
    }

    fn integer(&self, word: u64, text: &mut Vec<u8>) {
        let unused = 64 - self.bits;
        let unsigned = word << unused >> unused;
        let signed = (word << unused).cast_signed() >> unused;
        let marked = |mark| if self.is_alternative && unsigned != 0 { mark } else { "" };
        let (prefix, digits) = match self.letter {
            b'u' => ("", unsigned.to_string()),
            b'o' => ("", format!("{unsigned:o}")),
            b'x' => (marked("0x"), format!("{unsigned:x}")),
            b'X' => (marked("0X"), format!("{unsigned:X}")),
            _ => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
        };
        let least = self.precision.unwrap_or(1);
        let mut digits = format!("{:0>least$}", digits.trim_start_matches('0'));
        if self.letter == b'o' && self.is_alternative && !digits.starts_with('0') {
            digits.insert(0, '0');
        }
        self.pad(prefix, digits.as_bytes(), self.precision.is_none(), text);
    }

    fn float(&self, value: f64, text: &mut Vec<u8>) {
        let style = self.letter.to_ascii_lowercase();
        let mut prefix = self.sign(value.is_sign_negative()).to_owned();
        if style == b'a' && value.is_finite() {
            prefix += "0x";
        }
        let mut digits = float::digits(value.abs(), style, self.precision, self.is_alternative);
        if self.letter.is_ascii_uppercase() {
            prefix.make_ascii_uppercase();
            digits.make_ascii_uppercase();
        }
        self.pad(&prefix, digits.as_bytes(), value.is_finite(), text);
    }

    fn pad(&self, prefix: &str, body: &[u8], takes_zeros: bool, text: &mut Vec<u8>) {
        let room = self.width.saturating_sub(prefix.len() + body.len());
        let (before, zeros, after) = if self.is_left_aligned {
            (0, 0, room)
        } else if self.is_zero_padded && takes_zeros {
            (0, room, 0)
        } else {
            (room, 0, 0)
        };
        text.resize(text.len() + before, b' ');
        text.extend(prefix.bytes());
        text.resize(text.len() + zeros, b'0');
        text.extend(body);
        text.resize(text.len() + after, b' ');
    }
}
