//! The microkernels for quantised strips.

use std::num::NonZeroUsize;

use claret_host::{Host, Microkernel};
use claret_kernel::DType::{Bool, F16, F32, I32, U32};
use claret_kernel::ir::{Bias, BitPlace, Blocks, Matrix, Panel, PanelColumns, Stmt};
use claret_kernel::{Builder, Kernel, Scalar};
use itertools::iproduct;

use crate::{bytes, ints, run_on, values};

const STRIP: usize = Blocks::STRIP as usize;
const STRIPS: usize = 2;
const COLUMNS: usize = STRIPS * STRIP;

fn kernel(blocks: Blocks) -> Kernel {
    let k = Builder::new("strips", [1, 1, 1]);
    let [rows, depth, strip_words, accumulate] = [(); 4].map(|()| k.param(I32));
    let buffers = [k.input(F32), k.input(U32), k.output(F32)];
    let strides = [depth, strip_words, k.int(COLUMNS as i32)];
    let [a, b, c] = [0, 1, 2]
        .map(|i| Matrix { start: buffers[i].at(k.int(0)).address(), stride: strides[i].id() });
    k.push(Stmt::Panel(Box::new(Panel {
        a,
        b,
        c,
        rows: rows.id(),
        depth: depth.id(),
        columns: PanelColumns::Strips { count: k.int(STRIPS as i32).id(), blocks },
        accumulate: accumulate.cast(Bool).id(),
    })));
    k.finish()
}

/// Packed weights, and the value in each column and row.
struct Weights {
    words: Vec<u32>,
    values: Vec<Vec<f64>>,
}

fn level(code: usize) -> f64 {
    (code * code) as f64 / 4.0 - 20.0
}

/// Every third column has the largest code throughout, which is the worst for narrow sums.
fn weights(blocks: Blocks, depth: usize) -> Weights {
    let length = blocks.length as usize;
    let records = depth.div_ceil(length);
    let record_words = blocks.record_words() as usize;
    let most = (1 << blocks.bits) - 1;
    let mut words = vec![0; STRIPS * records * record_words];
    let mut values = vec![Vec::new(); COLUMNS];
    for (n, block) in iproduct!(0..COLUMNS, 0..records) {
        let record = &mut words[(n / STRIP * records + block) * record_words..];
        let mut put =
            |place: BitPlace, bits: u32| record[place.word as usize] |= bits << place.shift;
        let column = (n % STRIP) as u32;
        let scale = [0.5, -0.25, 1.0][(n + block) % 3];
        let bias = match blocks.bias {
            Bias::Levels => level(n % STRIP),
            _ => ((n * 5 + block) % (most + 1)) as f64,
        };
        for (number, value) in (0..blocks.numbers()).zip([scale, bias]) {
            put(
                blocks.number_place(number, column),
                Scalar::float(blocks.scale_type, value).bits() as u32,
            );
        }
        for term in 0..length {
            let code = if n % 3 == 0 { most } else { (term * term + n + block) / 3 % (most + 1) };
            put(blocks.code_place(term as u32, column), code as u32);
            let steps = code as f64 - f64::from(blocks.zero);
            values[n].push(match blocks.bias {
                Bias::None => steps * scale,
                Bias::ZeroPoint => (code as f64 - bias) * scale,
                Bias::Offset => steps * scale + bias,
                Bias::Levels => level(code) * scale,
            });
        }
    }
    Weights { words, values }
}

/// `c` after the product of `a` and `weights`, with a row to spare. It starts as threes.
fn multiply(
    host: &Host,
    blocks: Blocks,
    a: &[f32],
    rows: usize,
    weights: &Weights,
    adds: bool,
) -> Vec<f32> {
    let mut data = [bytes(a), bytes(&weights.words), bytes(&vec![3.0_f32; (rows + 1) * COLUMNS])];
    let sizes = [rows, a.len() / rows, weights.words.len() / STRIPS, adds.into()];
    run_on(host, &kernel(blocks), [1; 3], &mut data, &ints(&sizes.map(|size| size as i32)));
    values(&data[2])
}

fn hosts() -> impl Iterator<Item = Host> {
    let host = |microkernel| Host::with_microkernel(NonZeroUsize::new(1), microkernel).unwrap();
    Microkernel::available().into_iter().map(host)
}

const ROUNDED_Q4: Blocks = Blocks {
    bits: 4,
    length: 32,
    bias: Bias::None,
    zero: 8,
    scale_type: F32,
    rounds_partner: true,
};

/// Each run of the left operand reaches 127 and has only whole numbers, so rounding loses nothing.
#[test]
fn every_microkernel_multiplies_every_format() {
    let biases = [Bias::None, Bias::ZeroPoint, Bias::Offset];
    let format = |(number, (bits, length, rounds_partner))| {
        let bias = biases[number % 3_usize];
        let scale_type = if number % 5 < 2 { F16 } else { F32 };
        Blocks { bits, length, bias, zero: 1 << (bits - 1), scale_type, rounds_partner }
    };
    let table = Blocks { bias: Bias::Levels, zero: 0, rounds_partner: false, ..ROUNDED_Q4 };
    let integers = iproduct!([2, 4, 8], Blocks::LENGTHS, [false, true]).enumerate().map(format);
    let formats = integers.chain([table]);
    let sizes = [(1, 13), (2, 300), (3, 64), (7, 833), (13, 129), (4, 5001)];
    for host in hosts() {
        for blocks in formats.clone() {
            for (rows, depth) in sizes {
                let term = |(m, k): (usize, usize)| match k % 16 == 0 || m == 1 {
                    true => -127.0,
                    false => ((k * 37 + m * 11) % 255) as f32 - 127.0,
                };
                let a = Vec::from_iter(iproduct!(0..rows, 0..depth).map(term));
                let weights = weights(blocks, depth);
                let adds = rows % 2 == 0;
                let got = multiply(&host, blocks, &a, rows, &weights, adds);
                assert_eq!(got[rows * COLUMNS..], [3.0; COLUMNS]);
                for ((m, n), &got) in iproduct!(0..rows, 0..COLUMNS).zip(&got) {
                    let terms =
                        (0..depth).map(|k| f64::from(a[m * depth + k]) * weights.values[n][k]);
                    let expected = terms.clone().sum::<f64>() + if adds { 3.0 } else { 0.0 };
                    let magnitude: f64 = terms.map(f64::abs).sum();
                    assert!(
                        (f64::from(got) - expected).abs() <= 2e-6 * magnitude,
                        "{}, {blocks:?}, {rows} by {depth}, at {m}, {n}: {got}, not {expected}",
                        host.target().name
                    );
                }
            }
        }
    }
}

#[test]
fn the_left_operand_is_rounded_only_by_permission() {
    let weights = weights(ROUNDED_Q4, 32);
    let mut a = [0.25; 32];
    a[0] = 127.0;
    let exact = (127.0 + 31.0 * 0.25) * weights.values[0][0] as f32;
    let rounded = 127.0 * weights.values[0][0] as f32;
    for host in hosts() {
        let first = |blocks| multiply(&host, blocks, &a, 1, &weights, false)[0];
        assert_eq!(first(Blocks { rounds_partner: false, ..ROUNDED_Q4 }), exact);
        assert!([exact, rounded].contains(&first(ROUNDED_Q4)));
    }
}

#[test]
fn rounding_hides_no_nan_or_infinity() {
    let weights = weights(ROUNDED_Q4, 32);
    let hosts = Vec::from_iter(hosts());
    for (host, odd) in iproduct!(&hosts, [f32::NAN, f32::INFINITY]) {
        let mut a = [[1.0; 32], [0.0; 32]];
        a[0][5] = odd;
        let got = multiply(host, ROUNDED_Q4, a.as_flattened(), 2, &weights, false);
        assert!(!got[..COLUMNS].iter().any(|sum| sum.is_finite()));
        assert_eq!(got[COLUMNS..2 * COLUMNS], [0.0; COLUMNS]);
    }
}
