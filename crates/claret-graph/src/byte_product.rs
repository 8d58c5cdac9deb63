//! Sums of products of 8-bit codes, for the targets that multiply bytes.
//!
//! With each operand as codes less a zero point that is the same throughout a sum of `K` terms,
//! `Σ(a − p)(b − q) = Σab − p·Σb − q·(Σa − K·p)`, and that holds when integers wrap too. So the
//! contraction sees only bytes, unsigned on the left and signed on the right.
//!
//! A graph is built before its target is known. These nodes are added beside those that give the
//! same result through floats, and nothing reads them until [`Graph::choose_byte_products`].

use claret_kernel::{BinaryOp, DType, Index, Scalar, Var};

use crate::fuse::{extents, volume};
use crate::quantized::MAX_DEPTH;
use crate::{Array, Axes, Expr, Graph, Kind, Matrices, Op, Tensor, axis_coords};

/// Another definition of a sum of products.
#[derive(Clone, Debug)]
pub(crate) struct ByteProduct {
    result: Tensor,
    body: Expr,
    contraction: Tensor,
    column_sums: Option<Tensor>,
}

impl ByteProduct {
    /// This, as the definition of `result`, if that comes after all that it reads.
    pub fn replacing(self, result: Tensor) -> Option<Self> {
        (result > self.contraction).then_some(Self { result, ..self })
    }
}

/// An `I32` operand, as `codes - zero`.
struct Centred {
    /// `U8` or `I8`.
    codes: Expr,
    zero: Expr,
}

fn int(value: i64) -> Expr {
    Scalar::int(DType::I32, value).into()
}

impl Centred {
    /// The same values, with codes of the type `to`.
    fn recoded(self, to: DType) -> Self {
        if self.codes.dtype() == to {
            return self;
        }
        let flipped = self.codes.binary(BinaryOp::Xor, Scalar::from_bits(self.codes.dtype(), 0x80));
        let shift = if to.is_signed() { -128 } else { 128 };
        Self { codes: flipped.bitcast(to), zero: self.zero + int(shift) }
    }
}

impl Graph {
    /// `operand` as codes less a zero point that does not vary along `over`, if it has that form.
    fn centred(&self, operand: &Expr, over: &[Var], depth: usize) -> Option<Centred> {
        let depth = depth.checked_sub(1)?;
        let inner = |expr: &Expr| self.centred(expr, over, depth);
        match operand.kind() {
            Kind::Cast(codes) if matches!(codes.dtype(), DType::U8 | DType::I8) => {
                Some(Centred { codes: codes.clone(), zero: int(0) })
            }
            Kind::Load(source, coords) if let Op::Map(body) = &self[*source].op => {
                inner(&body.at(coords))
            }
            // A small weight has had its zero point folded into it.
            Kind::Load(..) => {
                let (low, high) = self.span(operand).filter(|(low, high)| high - low < 256)?;
                let middle = 0.clamp(high - 127, low + 128);
                Some(Centred { codes: (operand - int(middle)).cast(DType::I8), zero: int(-middle) })
            }
            Kind::Binary(BinaryOp::Sub, rest, zero) => {
                let Centred { codes, zero: known } = inner(rest)?;
                let zero = match self.span(zero) {
                    Some((low, high)) if low == high => int(low),
                    _ if over.iter().any(|var| zero.uses(var)) => return None,
                    _ => zero.clone(),
                };
                Some(Centred { codes, zero: if known == int(0) { zero } else { known + zero } })
            }
            // Padding is the code of zero. That is then read outside the guard too.
            Kind::Guard(conditions, inside, fill) if *fill == int(0) => {
                let Centred { codes, zero } = inner(inside)?;
                let (dtype, (low, high)) = (codes.dtype(), self.span(&zero)?);
                let is_code = Scalar::lowest(dtype).to_i64() <= low
                    && high <= Scalar::highest(dtype).to_i64();
                let codes = Expr::guard(conditions.clone(), codes, zero.cast(dtype));
                let always_in_range = zero.reads().into_iter().all(|read| self.is_in_range(read));
                (is_code && always_in_range).then_some(Centred { codes, zero })
            }
            _ => None,
        }
    }

    fn is_in_range(&self, read: &Expr) -> bool {
        let Kind::Load(source, coords) = read.kind() else { return false };
        let mut axes = coords.iter().zip(&self[*source].shape);
        axes.all(|(at, extent)| at.is_non_negative() && at.is_below(extent))
    }

    /// The sum of `codes` along `over`, for each position of `kept`. It is not folded, as the
    /// target may have no use for it.
    fn sum_of_codes(&mut self, codes: &Expr, kept: &[Var], over: &[Var]) -> Expr {
        let old = [kept, over].concat();
        let new = axis_coords(&extents(&old));
        let renamed = |var: &Var| old.iter().position(|it| it == var).map(|at| new[at].clone());
        let over = new[kept.len()..].iter().filter_map(Index::as_var).cloned().collect();
        let body = codes.substitute(&renamed).cast(DType::I32);
        let sums =
            self.share(DType::I32, extents(kept), Op::Reduce { op: BinaryOp::Add, over, body });
        self.load(sums, kept)
    }

    /// Adds the nodes that give the `I32` sum of the products of `operands` from bytes.
    pub(crate) fn in_bytes(
        &mut self,
        shape: &[Index],
        axes: &Axes,
        [a, b]: [&Expr; 2],
    ) -> Option<ByteProduct> {
        if self.is_constant(a) || shape.iter().any(|extent| extent.is(0)) {
            return None;
        }
        let a = self.centred(a, &axes.k, MAX_DEPTH)?.recoded(DType::U8);
        let b = self.centred(b, &axes.k, MAX_DEPTH)?.recoded(DType::I8);
        let mut sums = |of: &Centred, own: &[Var], factor: &Expr| {
            (*factor != int(0))
                .then(|| self.sum_of_codes(&of.codes, &[&axes.g, own].concat(), &axes.k))
        };
        let (rows, columns) = (sums(&a, &axes.m, &b.zero), sums(&b, &axes.n, &a.zero));
        let op = Op::Contract { axes: axes.clone(), a: a.codes, b: b.codes };
        let contraction = self.push(DType::I32, shape.to_vec(), op);
        let mut body = self.load(contraction, axis_coords(shape));
        if let Some(columns) = &columns {
            body = body - &a.zero * columns;
        }
        if let Some(rows) = rows {
            let terms = Expr::index(volume(&axes.k)).cast(DType::I32);
            body = body - b.zero * (rows - terms * a.zero);
        }
        let column_sums = columns.and_then(|it| it.source());
        Some(ByteProduct { result: contraction, body, contraction, column_sums })
    }

    /// Makes each sum of products that can come from bytes do so.
    pub(crate) fn choose_byte_products(&mut self) {
        for it in std::mem::take(&mut self.byte_products) {
            self.nodes[it.result.index()].op = Op::Map(it.body);
            let Op::Contract { axes, b, .. } = &self[it.contraction].op else {
                unreachable!("attention takes no bytes")
            };
            if let Some(sums) = it.column_sums
                && let Some(shape) = self[sums].static_shape()
                && let Some(weights) = Matrices::new(self, b, axes)
            {
                let values =
                    weights.column_sums().into_iter().map(|it| Scalar::int(DType::I32, it.into()));
                let array = Array::from_scalars(DType::I32, shape, values);
                self.nodes[sums.index()].op = Op::Constant(array);
            }
        }
    }
}
