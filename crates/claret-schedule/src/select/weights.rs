//! Constants in the form that kernels read them.

use bytes::Bytes;
use claret_graph::fuse::volume;
use claret_graph::{Array, Axes, Coord, Expr, Graph, Kind, Matrices, Op, Places, Tensor};
use claret_kernel::{BinaryOp, DType, Index, Scalar, UnaryOp, Var, fingerprint};
use half::{bf16, f16};
use itertools::Itertools;
use rayon::prelude::*;

use super::records::CodeLayout;
use crate::task::Operand;
use crate::task::packing::{Packing, PanelTypes};

/// A buffer that is filled once, at load.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Weight {
    /// A constant with its axes in this order.
    Plain { tensor: Tensor, order: Vec<usize> },
    /// The right operands of sibling contractions, one after the other.
    Packed { siblings: Vec<Expr>, axes: Axes, packing: Packing },
    /// The same, if they are quantised.
    Quantized { siblings: Vec<Expr>, axes: Axes, layout: CodeLayout },
}

/// The number of positions in axes of constant extent.
fn size(axes: &[Var]) -> usize {
    volume(axes).at(&[]) as usize
}

fn array(graph: &Graph, tensor: Tensor) -> &Array {
    let Op::Constant(array) = &graph[tensor].op else { unreachable!("a weight is a constant") };
    array
}

/// Where a packing puts the elements of one matrix, which it cuts into strips of columns.
#[derive(Clone, Copy)]
struct Strips {
    packing: Packing,
    /// The matrix's columns, and those in a strip.
    all_columns: usize,
    columns: usize,
    /// The stored elements in a column.
    length: usize,
}

impl Strips {
    /// In rows, columns are packed this many together, so that neither reads nor writes are scattered.
    const ROWS_TOGETHER: usize = 16;
    /// A row is padded to a multiple of this many elements, so that it is whole vectors.
    const INTEGER_ROW_STEP: usize = 16;
    const FLOAT_ROW_STEP: usize = 8;

    fn new(packing: Packing, axes: &Axes) -> Self {
        let depth = size(&axes.k);
        let (columns, length) = match packing {
            Packing::Rows { dtype, .. } => {
                let step =
                    if dtype.is_int() { Self::INTEGER_ROW_STEP } else { Self::FLOAT_ROW_STEP };
                (Self::ROWS_TOGETHER, depth.next_multiple_of(step))
            }
            Packing::Panels { columns, dtype } => {
                (columns as usize, depth.div_ceil(PanelTypes::of(dtype).terms_per_word() as usize))
            }
            Packing::Pairs { columns } => (columns as usize, depth.div_ceil(2)),
        };
        Self { packing, all_columns: size(&axes.n), columns, length }
    }

    fn matrix_shape(self) -> Vec<usize> {
        match self.packing {
            Packing::Rows { .. } => vec![self.all_columns, self.length],
            Packing::Panels { .. } | Packing::Pairs { .. } => {
                vec![self.all_columns.div_ceil(self.columns), self.length, self.columns]
            }
        }
    }

    fn matrix_bytes(self) -> usize {
        self.matrix_shape().iter().product::<usize>() * self.packing.dtype().size()
    }

    fn strip_bytes(self) -> usize {
        self.columns * self.length * self.packing.dtype().size()
    }

    fn columns_of(self, strip: usize) -> std::ops::Range<usize> {
        strip * self.columns..self.all_columns.min((strip + 1) * self.columns)
    }

    /// The position in its strip of the value in column `n` and row `k`, counting values.
    #[inline]
    fn at(self, n: usize, k: usize) -> usize {
        match self.packing {
            Packing::Rows { .. } => n * self.length + k,
            Packing::Panels { dtype: DType::U32, .. } => (k / 4 * self.columns + n) * 4 + k % 4,
            Packing::Panels { .. } => k * self.columns + n,
            Packing::Pairs { .. } => (k / 2 * self.columns + n) * 2 + k % 2,
        }
    }

    /// Fills the `bytes` of every matrix, which are zero.
    fn pack_all(self, weights: &Matrices<'_>, bytes: &mut [u8]) {
        bytes.par_chunks_mut(self.matrix_bytes()).enumerate().for_each(|(g, matrix)| {
            let strips = matrix.par_chunks_mut(self.strip_bytes()).enumerate();
            strips.for_each(|(strip, bytes)| self.pack(weights, g, strip, bytes));
        });
    }

    /// Fills the `bytes` of one strip of matrix `g`, which are zero.
    fn pack(self, weights: &Matrices<'_>, g: usize, strip: usize, bytes: &mut [u8]) {
        let columns = self.columns_of(strip);
        match self.value_type() {
            DType::F32 if matches!(self.packing, Packing::Rows { rounded: true, .. }) => {
                let round =
                    |value: f32| Scalar::from(value).unary(UnaryOp::RoundTf32).bits() as u32;
                self.pack_as(weights, g, columns, bytes, |value| round(value).to_le_bytes());
            }
            DType::F32 => self.pack_as(weights, g, columns, bytes, f32::to_le_bytes),
            DType::F16 => {
                self.pack_as(weights, g, columns, bytes, |it| f16::from_f32(it).to_le_bytes())
            }
            DType::BF16 => {
                self.pack_as(weights, g, columns, bytes, |it| bf16::from_f32(it).to_le_bytes())
            }
            _ => self.pack_as(weights, g, columns, bytes, |value| (value as i8).to_le_bytes()),
        }
    }

    fn pack_as<const N: usize>(
        self,
        weights: &Matrices<'_>,
        g: usize,
        columns: std::ops::Range<usize>,
        bytes: &mut [u8],
        encode: impl Fn(f32) -> [u8; N],
    ) {
        let (values, _) = bytes.as_chunks_mut();
        // In any packing, a row's values are evenly spaced.
        let column_step = self.at(1, 0);
        weights.visit(g, columns, move |n, k, value| {
            values[self.at(0, k) + n * column_step] = encode(value);
        });
    }

    /// The type of each value, which in a panel of bytes or pairs is part of a word.
    fn value_type(self) -> DType {
        match self.packing.dtype() {
            _ if matches!(self.packing, Packing::Pairs { .. }) => DType::BF16,
            dtype if dtype.is_int() => DType::I8,
            dtype => dtype,
        }
    }

    /// Puts each value of `packed` matrices of so many `columns` back at its place among `bytes`, as
    /// a `dtype` that it [keeps](Self::keeps).
    fn unpack(
        self,
        packed: &[u8],
        columns: usize,
        places: &Places,
        dtype: DType,
        bytes: &mut [u8],
    ) {
        let narrow = |word| {
            let float = Scalar::from_bits(DType::F32, u32::from_le_bytes(word).into());
            (float.cast(dtype).bits() as u16).to_le_bytes()
        };
        match self.value_type().size() {
            1 => self.unpack_as(packed, columns, places, bytes, |it: [u8; 1]| it),
            2 => self.unpack_as(packed, columns, places, bytes, |it: [u8; 2]| it),
            4 if dtype.is_half() => self.unpack_as(packed, columns, places, bytes, narrow),
            4 => self.unpack_as(packed, columns, places, bytes, |it: [u8; 4]| it),
            _ => self.unpack_as(packed, columns, places, bytes, |it: [u8; 8]| it),
        }
    }

    fn unpack_as<const PACKED: usize, const PLAIN: usize>(
        self,
        packed: &[u8],
        columns: usize,
        places: &Places,
        bytes: &mut [u8],
        convert: impl Fn([u8; PACKED]) -> [u8; PLAIN],
    ) {
        let (elements, _) = bytes.as_chunks_mut();
        for (g, matrix) in packed.chunks(self.matrix_bytes()).enumerate() {
            let firsts = (0..columns).step_by(self.columns);
            for (first, strip) in firsts.zip(matrix.chunks(self.strip_bytes())) {
                let (values, _) = strip.as_chunks();
                places.visit(g, first..columns.min(first + self.columns), |n, k, position| {
                    elements[position] = convert(values[self.at(n, k)]);
                });
            }
        }
    }

    /// Whether a constant of this type is packed with no loss.
    fn keeps(self, dtype: DType) -> bool {
        match self.packing {
            _ if dtype.is_half() => [dtype, DType::F32].contains(&self.value_type()),
            Packing::Rows { rounded: true, .. } => false,
            _ => self.value_type() == dtype,
        }
    }
}

/// Each of `siblings`, with its equal share of `bytes`.
fn shares<'a>(
    siblings: &'a [Expr],
    bytes: &'a mut [u8],
) -> impl Iterator<Item = (&'a Expr, &'a mut [u8])> {
    let each = bytes.len() / siblings.len();
    siblings.iter().zip(bytes.chunks_mut(each))
}

/// A digest of the values of some right operands, in whichever graph they are.
fn digest(graph: &Graph, siblings: &[Expr], axes: &Axes) -> u128 {
    // The numbers of the axes depend on the rank of the other operand.
    let own = [&axes.g[..], &axes.n, &axes.k].concat();
    let renumbered = |var: &Var| Some(var.renumbered(own.iter().position(|it| it == var)?).into());
    let digests = siblings.iter().map(|b| graph.digest(&b.substitute(&renumbered)));
    let sizes = [&axes.g, &axes.n, &axes.k].map(|axes| (axes.len(), size(axes)));
    fingerprint(&(digests.collect_vec(), sizes))
}

impl Weight {
    pub fn operand(&self, graph: &Graph) -> Operand {
        match self {
            Self::Plain { tensor, order } => {
                let node = &graph[*tensor];
                Operand {
                    order: order.clone(),
                    ..Operand::dense(node.dtype.carrier(), node.shape.clone())
                }
            }
            Self::Packed { siblings, axes, packing } => {
                let matrices = siblings.len() * size(&axes.g);
                let shape =
                    [matrices].into_iter().chain(Strips::new(*packing, axes).matrix_shape());
                Operand::dense(packing.dtype(), shape.map(Index::from).collect())
            }
            Self::Quantized { siblings, axes, layout } => {
                Operand::dense(DType::U32, layout.shape(siblings.len() * size(&axes.g), axes))
            }
        }
    }

    /// A digest that is equal for weights with the same contents, in whichever graphs they are.
    pub fn key(&self, graph: &Graph) -> u128 {
        match self {
            Self::Plain { tensor, order } => fingerprint(&(array(graph, *tensor), order)),
            Self::Packed { siblings, axes, packing } => {
                fingerprint(&(digest(graph, siblings, axes), packing))
            }
            Self::Quantized { siblings, axes, layout } => {
                fingerprint(&(digest(graph, siblings, axes), layout))
            }
        }
    }

    /// Fills `bytes`, which are zero and as many as the operand has.
    pub fn write(&self, graph: &Graph, bytes: &mut [u8]) {
        match self {
            Self::Plain { tensor, order } => array(graph, *tensor).write_permuted(order, bytes),
            Self::Quantized { siblings, axes, layout } => {
                for (b, bytes) in shares(siblings, bytes) {
                    super::records::pack(graph, b, axes, *layout, bytes);
                }
            }
            Self::Packed { siblings, axes, packing } => {
                let strips = Strips::new(*packing, axes);
                for (b, bytes) in shares(siblings, bytes) {
                    let weights = Matrices::new(graph, b, axes).expect("only constants are packed");
                    strips.pack_all(&weights, bytes);
                }
            }
        }
    }

    /// Lets go of each constant that can be made again from `packed`, which [`Self::write`] filled.
    pub fn release_sources(&self, graph: &Graph, packed: &Bytes) {
        let (siblings, axes, strips) = match self {
            Self::Plain { tensor, order } => {
                return array(graph, *tensor).keep_permuted(order.clone(), packed.clone());
            }
            Self::Quantized { siblings, axes, layout } => {
                let each = packed.len() / siblings.len();
                for (number, b) in siblings.iter().enumerate() {
                    let own = packed.slice(number * each..(number + 1) * each);
                    super::unpack::release(graph, b, axes, *layout, &own);
                }
                return;
            }
            Self::Packed { siblings, axes, packing } => {
                (siblings, axes, Strips::new(*packing, axes))
            }
        };
        let each = size(&axes.g) * strips.matrix_bytes();
        for (number, b) in siblings.iter().enumerate() {
            let Some((array, places)) = Matrices::rearranged(graph, b, axes) else { continue };
            if !strips.keeps(array.dtype()) {
                continue;
            }
            let own = packed.slice(number * each..(number + 1) * each);
            let dtype = array.dtype();
            let columns = size(&axes.n);
            array.keep_as(move |bytes| strips.unpack(&own, columns, &places, dtype, bytes));
        }
    }

    /// The matrix that this weight holds with no loss, as in a language model whose embeddings are tied.
    pub fn table(&self, graph: &Graph) -> Option<Tensor> {
        let Self::Packed { siblings, axes, packing } = self else { return None };
        let [b] = &siblings[..] else { return None };
        let Kind::Load(tensor, coords) = b.without_float_casts().kind() else { return None };
        let ([], [n], [k]) = (&axes.g[..], &axes.n[..], &axes.k[..]) else { return None };
        let is_in_order = |own: [&Var; 2]| {
            coords.iter().cloned().eq(own.map(Index::from))
                && graph[*tensor].shape.iter().eq(own.map(Var::extent))
        };
        let is_table = b.dtype().is_float()
            && packing.dtype().is_float()
            && (is_in_order([n, k]) || is_in_order([k, n]))
            && Strips::new(*packing, axes).keeps(graph[*tensor].dtype);
        is_table.then_some(*tensor)
    }

    /// Where an element of its [table](Self::table) is in it, if data chooses only among the product's
    /// columns, which are the table's rows.
    pub fn table_coords(&self, coords: &[Coord]) -> Option<Vec<Coord>> {
        let Self::Packed { siblings, axes, packing } = self else { return None };
        let own = siblings[0].without_float_casts().indices();
        let row_axis = own.iter().position(|&at| *at == Index::from(&axes.n[0]))?;
        let Coord::Data(row) = &coords[row_axis] else { return None };
        let column @ Coord::Index(_) = &coords[1 - row_axis] else { return None };
        let matrix = Coord::Index(0.into());
        let Packing::Panels { columns, .. } = *packing else {
            return Some(vec![matrix, Coord::Data(row.clone()), column.clone()]);
        };
        if !row.dtype().is_signed() {
            return None;
        }
        let rows = Expr::index(volume(&axes.n));
        let zero = Expr::index(0);
        let row = row.cast(DType::I64);
        let row = row.binary(BinaryOp::Lt, &zero).select(&row + &rows, &row);
        let exists =
            zero.binary(BinaryOp::Le, &row).binary(BinaryOp::And, row.binary(BinaryOp::Lt, &rows));
        // The last panel is padded, so a row that does not exist is sent past all of them.
        let panel = exists.select(&row / Expr::index(columns), rows);
        let within = row.binary(BinaryOp::Rem, Expr::index(columns));
        Some(vec![matrix, Coord::Data(panel), column.clone(), Coord::Data(within)])
    }
}
