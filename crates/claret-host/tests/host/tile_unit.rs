//! Products on a tile unit: on its model everywhere, and on AMX where there is that.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use claret_host::{Host, Microkernel};
use claret_kernel::DType::{self, Bool, I32};
use claret_kernel::ir::{Matrix, Panel, PanelColumns, Stmt};
use claret_kernel::{Builder, Kernel, Scalar};
use itertools::iproduct;

use crate::{ints, run_on};

const SIDE: usize = Panel::TILE_SIDE as usize;
const PANEL: usize = Panel::TILE_PANEL_COLUMNS as usize;

static HOSTS: LazyLock<Vec<Host>> = LazyLock::new(|| {
    let best = Microkernel::available()[0];
    let host = |microkernel| Host::with_microkernel(NonZeroUsize::new(1), microkernel).unwrap();
    let mut hosts = Vec::from([best.with_modelled_tiles(), best].map(host));
    hosts.retain(|host| host.target().tile_unit);
    if hosts.len() == 1 {
        eprintln!("skipped but for the model: there is no AMX");
    }
    hosts
});

fn kernel([a, b, c]: [DType; 3], parts: u32) -> Kernel {
    let k = Builder::new("tiles", [1, 1, 1]);
    let buffers = [k.input(a), k.input(b), k.output(c)];
    let [a, b, c] =
        buffers.map(|it| Matrix { start: it.at(k.int(0)).address(), stride: k.param(I32).id() });
    let [rows, count, depth, step] = [(); 4].map(|()| k.param(I32).id());
    let accumulate = k.param(I32).cast(Bool).id();
    let columns = PanelColumns::Tiles { count, step, parts };
    k.push(Stmt::Panel(Box::new(Panel { a, b, c, rows, depth, columns, accumulate })));
    k.finish()
}

type Element<'a> = &'a dyn Fn(usize, usize) -> f64;

/// `a` is `rows` × `depth`, and `b` is `depth` × `columns`.
struct Product<'a> {
    rows: usize,
    columns: usize,
    depth: usize,
    a: Element<'a>,
    b: Element<'a>,
    /// What every result is added to.
    earlier: Option<f64>,
}

fn encode(dtype: DType, values: impl Iterator<Item = f64>) -> Vec<u8> {
    let bytes = |value: f64| Scalar::from(value as f32).cast(dtype).bits().to_le_bytes();
    values.flat_map(|value| bytes(value).into_iter().take(dtype.size())).collect()
}

impl Product<'_> {
    fn positions(&self) -> impl Iterator<Item = (usize, usize)> {
        iproduct!(0..self.rows, 0..self.columns)
    }

    fn terms(&self, (row, column): (usize, usize)) -> impl Iterator<Item = (f64, f64)> {
        (0..self.depth).map(move |k| ((self.a)(row, k), (self.b)(k, column)))
    }

    fn exact(&self, at: (usize, usize)) -> f64 {
        self.terms(at).fold(self.earlier.unwrap_or(0.0), |sum, (a, b)| sum + a * b)
    }

    fn plain_loop(&self, at: (usize, usize)) -> f64 {
        self.terms(at).fold(0.0, |sum, (a, b)| (a as f32).mul_add(b as f32, sum)).into()
    }

    /// The worst error of `results`, relative to the sum of the terms' magnitudes.
    fn worst_error(&self, results: &[f64]) -> f64 {
        let error = |(at, result): (_, &f64)| {
            let scale: f64 = self.terms(at).map(|(a, b)| (a * b).abs()).sum();
            (result - self.exact(at)).abs() / scale.max(f64::MIN_POSITIVE)
        };
        self.positions().zip(results).map(error).max_by(f64::total_cmp).unwrap()
    }

    /// The results. NaNs lie around the floats that should be read.
    fn run(&self, host: &Host, types: [DType; 3], parts: u32) -> Vec<f64> {
        let Self { rows, columns, depth, .. } = *self;
        let [left, right, sum] = types;
        let a_stride = depth + 3;
        let a = iproduct!(0..rows, 0..a_stride);
        let a = a.map(|(row, k)| if k < depth { (self.a)(row, k) } else { f64::NAN });

        let (value_type, terms) = match types {
            Panel::BYTES => (DType::I8, 4),
            Panel::PAIRS => (DType::BF16, 2),
            _ => (right, 1),
        };
        let words = depth.div_ceil(terms) + 1;
        let b = iproduct!(0..columns.div_ceil(PANEL), 0..words, 0..PANEL, 0..terms);
        let b = b.map(|(panel, word, within, term)| {
            match (word * terms + term, panel * PANEL + within) {
                (k, column) if k < depth && column < columns => (self.b)(k, column),
                (k, _) if (depth..depth.next_multiple_of(terms)).contains(&k) => 0.0,
                _ => f64::NAN,
            }
        });

        let c_stride = columns.next_multiple_of(SIDE);
        let room = rows.next_multiple_of(SIDE) * c_stride;
        let c = std::iter::repeat_n(self.earlier.unwrap_or(f64::NAN), room).chain([7.0; PANEL]);
        let mut data = [encode(left, a), encode(value_type, b), encode(sum, c)];
        let adds = self.earlier.is_some().into();
        let params = [a_stride, PANEL, c_stride, rows, columns, depth, words * PANEL, adds];
        run_on(host, &kernel(types, parts), [1; 3], &mut data, &ints(&params.map(|it| it as i32)));

        let words: Vec<u32> = crate::values(&data[2]);
        let result = |at: usize| Scalar::from_bits(sum, words[at].into()).to_f64();
        assert!((room..words.len()).all(|at| result(at) == 7.0));
        self.positions().map(|(row, column)| result(row * c_stride + column)).collect()
    }
}

/// A number from -1 to 1 that has all the bits of an `f32`.
fn noise(i: usize, j: usize) -> f64 {
    let seed = ((i as u64) << 32 | j as u64).wrapping_add(1);
    let mixed = (0..2).fold(seed, |x, _| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    f64::from(mixed as i64 as f32 / 2f32.powi(63))
}

#[test]
fn small_integers_are_exact_in_every_format_and_shape() {
    let of_floats = iproduct!([Panel::FLOATS, Panel::HALVES], 1..=3);
    let formats = of_floats.chain([(Panel::PAIRS, 1), (Panel::BYTES, 1)]);
    let shapes = [
        [0, 5, 9],
        [14, 0, 9],
        [20, 20, 0],
        [1, 33, 64],
        [16, 16, 32],
        [17, 15, 1],
        [48, 70, 128],
        [37, 48, 77],
        [13, 17, 1090],
    ];
    for (host, (types, parts)) in iproduct!(&*HOSTS, formats) {
        let target = host.target();
        if (types == Panel::BYTES && !target.byte_panels)
            || (types == Panel::HALVES && !target.half_panels)
        {
            continue;
        }
        let _shared = host.build(&[&kernel(types, parts)]).unwrap();
        for ([rows, columns, depth], earlier) in iproduct!(shapes, [None, Some(-5.0)]) {
            let a = &|row, k| (noise(row, k).abs() * 255.0).round();
            let b = &|k, column| (noise(column + 999, k) * 127.0).round();
            let product = Product { rows, columns, depth, a, b, earlier };
            let expected = Vec::from_iter(product.positions().map(|at| product.exact(at)));
            let context = format!("{}: {types:?} in {parts}", target.name);
            let results = product.run(host, types, parts);
            assert!(results == expected, "{context}, {rows}×{columns}×{depth} onto {earlier:?}");
        }
    }
}

fn floats<'a>(depth: usize, a: Element<'a>, b: Element<'a>) -> Product<'a> {
    Product { rows: 18, columns: 17, depth, a, b, earlier: None }
}

/// Checks `f32`'s promise.
fn assert_as_accurate_as_a_plain_loop(product: &Product<'_>, context: &str) {
    let plain = Vec::from_iter(product.positions().map(|at| product.plain_loop(at)));
    let allowed = (4.0 * product.worst_error(&plain)).max(2f64.powi(-20));
    for host in &*HOSTS {
        let worst = product.worst_error(&product.run(host, Panel::FLOATS, 3));
        assert!(worst <= allowed, "{}, {context}: {worst:e} > {allowed:e}", host.target().name);
    }
}

#[test]
fn three_parts_are_as_accurate_as_a_plain_loop() {
    for (depth, is_positive, decades) in iproduct!([1, 2, 333, 2048], [false, true], [0.0, 30.0]) {
        // Operands span all the decades along a row, while their products span a tenth of them.
        let operand = |base: f64, k: usize, power: f64| {
            let base = if is_positive { base.abs() } else { base };
            f64::from((base * 10f64.powf(power * decades * noise(5000, k))) as f32)
        };
        let a = |row, k| operand(noise(row, k), k, 1.0);
        let b = |k, column| operand(noise(column + 999, k), k, -0.9);
        let context = format!("{depth} terms over {decades} decades");
        assert_as_accurate_as_a_plain_loop(&floats(depth, &a, &b), &context);
    }
}

#[test]
fn what_the_unit_would_flush_is_kept() {
    for (left, right) in [(1e-18, 1e-18), (1e-30, 1e-7), (1e-21, 1e-21), (1e-41, 1e9), (1.0, 1e-36)]
    {
        let a = |row, k| f64::from((noise(row, k) * left) as f32);
        let b = |k, column| f64::from((noise(column + 999, k) * right) as f32);
        assert_as_accurate_as_a_plain_loop(&floats(40, &a, &b), &format!("{left:e} × {right:e}"));
    }
}

/// Every block has a row of zeros, and only the last rows and columns are tiny.
#[test]
fn one_clean_block_does_not_vouch_for_another() {
    let scaled = |x: f64, is_tiny| f64::from((x * if is_tiny { 1e-36 } else { 1.0 }) as f32);
    let a = |row, k| if row % 32 == 0 { 0.0 } else { scaled(noise(row, k), row == 33) };
    let b = |k, column| scaled(noise(column + 999, k), column == 34);
    let product = Product { rows: 35, columns: 35, ..floats(40, &a, &b) };
    assert_as_accurate_as_a_plain_loop(&product, "tiny in the last blocks");
}

#[test]
fn fewer_parts_keep_their_own_bits() {
    let b = |k, column| noise(column + 999, k);
    let product = floats(2, &noise, &b);
    for (host, (parts, bits)) in iproduct!(&*HOSTS, [(1, 7), (2, 13)]) {
        let worst = product.worst_error(&product.run(host, Panel::FLOATS, parts));
        assert!(worst <= 0.5f64.powi(bits), "{parts} parts: {worst:e}");
    }
}

#[test]
fn infinities_and_nans_are_where_a_plain_loop_has_them() {
    let a = |row, k| match (row, k) {
        (0, 5) => f64::INFINITY,
        (1, 150) => f64::NEG_INFINITY,
        (2, 79) => f32::from_bits(0x7fff_ffff).into(),
        (17, 116) => 3e38,
        _ => noise(row, k),
    };
    let b = |k, column| match (k, column) {
        (5, 0) => 0.0,
        (190, 16) => f64::INFINITY,
        _ => noise(column + 999, k),
    };
    let product = floats(200, &a, &b);
    let kind = |x: f64| if x.is_finite() { "finite".into() } else { x.to_string() };
    let expected = Vec::from_iter(product.positions().map(|at| kind(product.plain_loop(at))));
    for (host, parts) in iproduct!(&*HOSTS, 1..=3) {
        let found = Vec::from_iter(product.run(host, Panel::FLOATS, parts).into_iter().map(kind));
        assert_eq!(found, expected, "{parts} parts");
    }
}
