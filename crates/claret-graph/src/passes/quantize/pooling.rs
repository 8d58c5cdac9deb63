//! The greatest of some dequantised values is that of the greatest code, so a GPU pools the codes.

use claret_kernel::{BinaryOp, DType, Scalar};

use crate::fuse::{Anchor, Group};
use crate::{Expr, Kind, Quantized};

/// `value`, with `result` as its group's one result.
fn with_result(value: &Expr, result: &Expr) -> Expr {
    value.replace_parts(|part| matches!(part.kind(), Kind::Result(_)).then(|| result.clone()))
}

/// Whether the value depends only on the code, which is a `U8`, and rises with it.
fn rises(quantized: &Quantized) -> bool {
    let finite = |part: &Expr| part.as_constant().map(Scalar::to_f64).filter(|it| it.is_finite());
    quantized.code.dtype() == DType::U8
        && quantized.zero.dtype() == DType::F32
        && quantized.is_uniform()
        && !quantized.has_offset()
        && finite(&quantized.zero).is_some()
        && finite(&quantized.scale).is_some_and(|scale| scale > 0.0)
}

/// Makes `group` take the greatest of its codes, if it takes that of their values.
pub(super) fn pool_codes(group: &mut Group) -> Option<()> {
    let Anchor::Rows(rows) = &mut group.anchor else { return None };
    let [(BinaryOp::Max, term)] = &mut rows.reductions[..] else { return None };
    let padding = term.literal(f64::NEG_INFINITY);
    let (conditions, inside) = match term.kind() {
        Kind::Guard(conditions, inside, fill) if *fill == padding => (conditions.clone(), inside),
        _ => (Vec::new(), &*term),
    };
    let Kind::Dequantize(quantized) = inside.kind() else { return None };
    let quantized = Some((**quantized).clone()).filter(rises)?;
    let value_of = |code: &Expr| Quantized { code: code.clone(), ..quantized.clone() }.arithmetic();

    // Padding becomes the least code, which is right if nothing that is stored tells the two apart.
    let least = quantized.code.literal(0.0);
    let hides_padding =
        |value: &Expr| with_result(value, &padding) == with_result(value, &value_of(&least));
    if !conditions.is_empty() && !group.stores.iter().all(|store| hides_padding(&store.value)) {
        return None;
    }

    *term = Expr::guard(conditions, quantized.code.clone(), least.clone()).cast(DType::I32);
    let greatest = Expr::result(0, DType::I32);
    for store in &mut group.stores {
        let mut codes = (0..=u8::MAX).map(|code| least.literal(code.into()));
        store.value = match codes.all(|code| with_result(&store.value, &value_of(&code)) == code) {
            true => greatest.cast(DType::U8),
            false => with_result(&store.value, &value_of(&greatest)),
        };
    }
    Some(())
}
