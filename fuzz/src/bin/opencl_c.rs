//! The OpenCL C front end, from text to each kernel's IR. What follows a NUL is the header `h`.

#![no_main]

use claret_clc::{Header, Options, Stage, Unit};

const WORDS: &str = "void bool char uchar3 short2 ushort int int4 uint long ulong16 half half4 float \
    float3 float4 double double2 size_t sampler_t event_t image2d_t image3d_t struct union enum \
    typedef typeof const volatile static extern inline kernel global local constant write_only if else \
    for while do switch case default goto break continue return sizeof vec_step __attribute__ packed \
    aligned overloadable ( ) [ ] { } ({ }) , ; : ? . -> * & = += << >> && || ! ~ - / % ++ ... # ## \
    0 1 -1 3 64 0x7fffffff 0xffffffffffffffff 1.5f 1e400 'a' \"s\" x lo hi odd s01 xyz NULL defined \
    __VA_ARGS__ _Pragma min clamp select shuffle2 any dot cross normalize frexp fract remquo ldexp nan \
    upsample mad_sat rotate pown vload3 vstore_half4_rtz vloada_half3 convert_int4_sat_rtp \
    convert_half_rtn as_uchar4 as_double atomic_inc atomic_xchg atomic_compare_exchange_weak printf \
    barrier async_work_group_strided_copy read_imagef write_imageh get_image_dim get_local_id";

/// Whether the source can include no file of the machine.
fn is_contained(source: &[u8]) -> bool {
    let is_kept = |it: &char| !it.is_whitespace() && *it != '\\';
    let text: String = String::from_utf8_lossy(source).chars().filter(is_kept).collect();
    text.matches("include").count() == text.matches("include\"h\"").count()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if !is_contained(data) {
        return;
    }
    let mut files = data.splitn(2, |&byte| byte == 0);
    let source = files.next().unwrap_or_default();
    let header = Header { name: "h", source: files.next().unwrap_or_default() };
    let options = Options::parse("-cl-std=CL3.0", Stage::Compile).expect("they are valid");
    if let Ok(unit) = claret_clc::compile(source, &[header], &options) {
        let again = Unit::from_bytes(&unit.to_bytes()).expect("what compiles has a binary");
        let units = if data.len().is_multiple_of(16) { vec![unit, again] } else { vec![unit] };
        drop(claret_clc::link(&units));
    }
});

// Changing bytes seldom leaves a program, so most mutations change whole words.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut pieces: Vec<_> = data[..size].chunk_by(|a, b| is_in_word(a) && is_in_word(b)).collect();
    if pieces.is_empty() || random.u8(..4) == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    }
    let words: Vec<_> = WORDS.split_whitespace().map(str::as_bytes).collect();
    let word = words[random.usize(..words.len())];
    let mut find = |is_wanted: &dyn Fn(&u8) -> bool| {
        let start = random.usize(..pieces.len());
        pieces[start..].iter().position(|it| is_wanted(&it[0])).map_or(start, |it| start + it)
    };
    let [name, other_name] = [find(&is_in_word), find(&is_in_word)];
    let ends_statement = |byte: &u8| b";{}\n".contains(byte);
    let [start, target] = [find(&ends_statement) + 1, find(&ends_statement) + 1];
    let length =
        pieces[start..].iter().position(|it| ends_statement(&it[0])).map_or(0, |it| it + 1);
    let statement = start..start + length;
    match random.u8(..6) {
        0 | 1 => pieces[name] = pieces[other_name],
        2 => pieces[name] = word,
        3 => drop(pieces.splice(name..name, [word, b" "])),
        4 => drop(pieces.drain(statement)),
        _ => {
            let copy = pieces[statement].to_vec();
            pieces.splice(target..target, copy);
        }
    }
    let text = pieces.concat();
    let length = text.len().min(most).min(data.len());
    data[..length].copy_from_slice(&text[..length]);
    length
});
