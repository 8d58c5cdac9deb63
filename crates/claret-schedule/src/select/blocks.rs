//! Finds the [`Blocks`] of a quantised operand, and what must be stored of each.

use claret_graph::fuse::volume;
use claret_graph::{Axes, Expr, Graph, Kind, Quantized, RowReader};
use claret_kernel::ir::{Bias, Blocks};
use claret_kernel::{DType, Index, Scalar, Var};

use crate::task::point::Point;

/// The parts of a quantised operand as they are stored.
pub(super) struct Stored {
    /// An `I32`, from 0 on.
    pub code: Expr,
    /// The `F32` scale, and then the bias if each block has its own.
    pub numbers: Vec<Expr>,
}

/// Whether a zero point is known to be a whole number, which any float holds exactly.
fn is_whole(zero: &Expr) -> bool {
    match zero.kind() {
        Kind::Cast(code) => code.dtype().is_int(),
        _ => zero
            .as_constant()
            .is_some_and(|value| (-128..=255).any(|whole| f64::from(whole) == value.to_f64())),
    }
}

/// Whether each weight is its scale times one of 16 levels.
fn is_table_of_levels(quantized: &Quantized) -> bool {
    quantized.format.levels.is_some()
        && quantized.format.bits == Blocks::LEVEL_BITS
        && quantized.zero == quantized.zero.literal(0.0)
        && !quantized.has_offset()
}

/// What the right operand `b` is like, if it is quantised and can be packed.
pub(super) fn of(graph: &Graph, axes: &Axes, b: &Expr) -> Option<Blocks> {
    let quantized = b.as_quantized().filter(|it| it.is_uniform() || is_table_of_levels(it))?;
    let Quantized { format, zero, scale, offset, .. } = quantized;
    let columns = [&axes.g[..], &axes.n].concat();
    volume(&columns).as_constant().and(volume(&axes.k).as_constant())?;
    if !quantized.parts().iter().all(|part| RowReader::can_read(graph, part, &columns, &axes.k)) {
        return None;
    }

    let is_steady_along = |&length: &u32| {
        let within = Var::local(1, length);
        let term = Index::from(Var::local(0, volume(&axes.k).div_ceil(length))) * length + &within;
        let point = Point::default().with(&axes.k, &term);
        [zero, scale, offset].iter().all(|part| !point.expr(part).uses(&within))
    };
    let bits = format.bits.next_power_of_two().max(2);
    let middle = 1 << (format.bits - 1);
    let (bias, zero) = match (is_whole(zero), zero.as_constant(), quantized.has_offset()) {
        _ if format.levels.is_some() => (Bias::Levels, 0),
        (true, Some(zero), false) => (Bias::None, zero.to_f64() as i32 - format.least),
        (true, None, false) => (Bias::ZeroPoint, 0),
        (true, Some(zero), true) => (Bias::Offset, zero.to_f64() as i32 - format.least),
        _ => (Bias::Offset, middle),
    };
    let fits_a_half = matches!(bias, Bias::None | Bias::ZeroPoint);
    let scale_type = match scale.kind() {
        Kind::Cast(half) if half.dtype().is_half() && fits_a_half => half.dtype(),
        _ => DType::F32,
    };
    Some(Blocks {
        bits,
        length: Blocks::LENGTHS.into_iter().find(is_steady_along)?,
        bias,
        zero,
        scale_type,
        rounds_partner: format.partner == DType::I8 && bias != Bias::Levels,
    })
}

/// What is stored of `quantized`, which has these `blocks`.
pub(super) fn stored(blocks: Blocks, quantized: &Quantized) -> Stored {
    let Quantized { format, code, zero, scale, offset } = quantized;
    let zero = zero - zero.literal(format.least.into());
    let bias = match blocks.bias {
        Bias::None | Bias::Levels => None,
        Bias::ZeroPoint => Some(zero),
        Bias::Offset => Some((zero.literal(blocks.zero.into()) - zero) * scale + offset),
    };
    Stored {
        code: code.cast(DType::I32) - Expr::from(Scalar::int(DType::I32, format.least.into())),
        numbers: [scale.clone()].into_iter().chain(bias).collect(),
    }
}
