//! The helper that kernels call for `printf`.

#![allow(unsafe_code)]

mod conversion;
mod float;

use std::ffi::{CStr, c_char};
use std::io::{self, Write};

use claret_spmd::abi::Helper;

use self::conversion::Conversion;

/// Prints to standard output. The words are the format's address, the count of those that follow, and
/// one for each lane of each argument. It leaves 0, or -1 if the format does not fit the arguments.
pub const PRINT: Helper = print;

unsafe extern "C" fn print(words: *mut u64) {
    // SAFETY: the code passes those words, and the kernel vouches for its strings.
    unsafe {
        let arguments = std::slice::from_raw_parts(words.add(2), *words.add(1) as usize);
        let text = string(*words).and_then(|format| render(format, arguments));
        let is_printed = text.is_some_and(|text| write_whole(&text).is_ok());
        *words = if is_printed { 0 } else { u64::MAX };
    }
}

fn write_whole(text: &[u8]) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(text)?;
    output.flush()
}

/// # Safety
/// `address` must be a string's, or lie in the first page, where a small integer does.
unsafe fn string<'a>(address: u64) -> Option<&'a [u8]> {
    const FIRST_PAGE: u64 = 4096;
    // SAFETY: the caller promises this.
    (address >= FIRST_PAGE).then(|| unsafe { CStr::from_ptr(address as *const c_char) }.to_bytes())
}

/// # Safety
/// The argument of each `%s` must be as [`string`] asks.
unsafe fn render(mut format: &[u8], arguments: &[u64]) -> Option<Vec<u8>> {
    let mut arguments = arguments.iter().copied();
    let mut text = Vec::new();
    while let Some(&byte) = format.split_off_first() {
        if byte != b'%' {
            text.push(byte);
            continue;
        }
        let conversion = Conversion::parse(&mut format, &mut arguments)?;
        for lane in 0..conversion.lanes {
            if lane > 0 {
                text.push(b',');
            }
            match conversion.letter {
                b'%' => text.push(b'%'),
                // SAFETY: the caller promises this.
                b's' => conversion.string(unsafe { string(arguments.next()?) }?, &mut text),
                _ => conversion.value(arguments.next()?, &mut text)?,
            }
        }
    }
    Some(text)
}
