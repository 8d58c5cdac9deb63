//! Rare functions that `libm` computes, one lane at a time.
//!
//! Each helper finds two `f64`s in its words, and leaves an `f64` and an integer.

use claret_kernel::DType;
use claret_spmd::abi::Helper;
use claret_spmd::ir::{Element, Values};
use claret_spmd::{Builder, Typed};

macro_rules! helper {
    ($name:ident, $function:expr) => {
        #[allow(unsafe_code)]
        pub unsafe extern "C" fn $name(words: *mut u64) {
            // SAFETY: `call` passes two words, which nothing else uses meanwhile.
            let words = unsafe { &mut *words.cast::<[u64; 2]>() };
            let function: fn(f64, f64) -> (f64, i32) = $function;
            let (value, integer) = function(f64::from_bits(words[0]), f64::from_bits(words[1]));
            *words = [value.to_bits(), i64::from(integer) as u64];
        }
    };
}

helper!(erfc, |x, _| (libm::erfc(x), 0));
helper!(tgamma, |x, _| (libm::tgamma(x), 0));
helper!(lgamma, |x, _| {
    let (value, sign) = libm::lgamma_r(x);
    (value, if x <= 0.0 && x == x.floor() { 0 } else { sign })
});
helper!(remquo, |x, y| {
    let (remainder, quotient) = libm::remquo(x, y);
    (remainder, quotient % 128)
});

pub fn call(b: &Builder, helper: Helper, arguments: &[Typed]) -> [Typed; 2] {
    let words = |x| b.unpack(b.bitcast(Element::I64, b.cast(x, DType::F64).value));
    let pairs = words(arguments[0]).into_iter().zip(words(arguments[arguments.len() - 1]));
    let lanes: Vec<_> = pairs.map(|(x, y)| b.call(helper, &[x, y], 2)).collect();
    let result = |position| b.pack(&lanes.iter().map(|it| it[position]).collect::<Values>());
    [
        Typed { value: b.bitcast(Element::F64, result(0)), dtype: DType::F64 },
        Typed { value: result(1), dtype: DType::I64 },
    ]
}
