//! Works out a constant expression a whole row at a time, which billions of quantised weights need.

use std::sync::OnceLock;

use bytes::Bytes;
use claret_kernel::index::{Factor, flatten};
use claret_kernel::{BinaryOp, DType, Index, Scalar, Var};
use itertools::{Itertools, iproduct};

use crate::ir::axes::volume;
use crate::{Array, Expr, Graph, Kind, Op};

/// An index that is a number for the row plus a number for the column.
struct Separable {
    rows: Vec<i64>,
    columns: Vec<i64>,
}

/// The elements of a constant, which is read when the first is wanted.
struct Load {
    array: Array,
    bytes: OnceLock<Bytes>,
    at: Separable,
}

impl Load {
    fn bytes(&self) -> &[u8] {
        self.bytes.get_or_init(|| self.array.data())
    }
}

/// How one part of the expression is computed. Operands are the numbers of earlier steps.
enum Step {
    Constant(u32),
    Index(Separable),
    Load(Load),
    /// Any other operation.
    Apply(Expr, Vec<usize>),
}

/// A constant expression of at most 32 bits, as a matrix.
pub struct RowReader {
    steps: Vec<Step>,
    columns: usize,
}

/// A matrix whose rows are runs of bytes, each of which gives a few neighbouring elements.
pub struct ByteRows<'a> {
    load: &'a Load,
    length: usize,
    /// For each value of a byte, its elements.
    pub elements: [Vec<u32>; 256],
}

impl ByteRows<'_> {
    /// The bytes of `row`.
    pub fn row(&self, row: usize) -> &[u8] {
        let Separable { rows, columns } = &self.load.at;
        &self.load.bytes()[(rows[row] + columns[0]) as usize..][..self.length]
    }
}

/// Sets the coordinates of `axes` to their row-major `position`.
pub(super) fn set_coords(coords: &mut [i64], axes: &[Var], mut position: usize) {
    for axis in axes.iter().rev() {
        let extent = axis.extent().offset() as usize;
        coords[axis.id()] = (position % extent) as i64;
        position /= extent;
    }
}

/// The value of `index` at every `step`th position of `axes`, with all other variables at zero.
pub(super) fn tabulate(index: &Index, axes: &[Var], step: usize) -> Vec<i64> {
    if step == 1
        && let Some(values) = tabulate_linear(index, axes)
    {
        return values;
    }
    let rank = index.vars().iter().chain(axes).map(|var| var.id() + 1).max().unwrap_or(0);
    let mut coords = vec![0; rank];
    let value = |position| {
        set_coords(&mut coords, axes, position);
        index.eval(&|var| coords[var.id()])
    };
    (0..volume(axes).offset() as usize).step_by(step).map(value).collect()
}

/// The same at every position, by additions alone, if no variable is multiplied by one or divided.
fn tabulate_linear(index: &Index, axes: &[Var]) -> Option<Vec<i64>> {
    let is_linear = index.terms().iter().all(|term| matches!(term.factors[..], [Factor::Var(_)]));
    let along = |starts: Vec<i64>, axis: &Var| {
        let stride = index.eval(&|var| i64::from(var.id() == axis.id())) - index.offset();
        let steps = iproduct!(starts, 0..axis.extent().offset());
        steps.map(|(start, at)| start + at * stride).collect()
    };
    is_linear.then(|| axes.iter().fold(vec![index.offset()], along))
}

/// Whether each term of `index` has the variables of only one of `roles`.
pub(super) fn separates(index: &Index, roles: &[&[Var]]) -> bool {
    index.terms().iter().all(|term| {
        let vars = Index::from(term.clone()).vars();
        roles.iter().any(|axes| vars.iter().all(|var| axes.contains(var)))
    })
}

/// A value as the 32 bits that rows hold: small integers are extended.
fn word(value: Scalar) -> u32 {
    if value.dtype().is_int() { value.to_i64() as u32 } else { value.bits() as u32 }
}

impl RowReader {
    /// `expr` along the constant axes `rows`, and at every `step`th position of `columns`. `None` if
    /// it is not constant, or is of a kind that is only worked out one element at a time.
    pub fn new(
        graph: &Graph,
        expr: &Expr,
        rows: &[Var],
        columns: &[Var],
        step: usize,
    ) -> Option<Self> {
        if !Self::can_read(graph, expr, rows, columns) {
            return None;
        }
        let separable = |index: &Index| {
            let origin = index.eval(&|_| 0);
            Separable {
                rows: tabulate(&(index - origin), rows, 1),
                columns: tabulate(index, columns, step),
            }
        };
        let parts = expr.parts();
        let number =
            |operand: &Expr| parts.iter().position(|part| *part == operand).expect("it is a part");
        let step_of = |part: &&Expr| match part.kind() {
            Kind::Const(scalar) => Step::Constant(word(*scalar)),
            Kind::Index(index) => Step::Index(separable(index)),
            Kind::Load(tensor, coords) if let Op::Constant(array) = &graph[*tensor].op => {
                let at = separable(&flatten(coords, &graph[*tensor].shape));
                Step::Load(Load { array: array.clone(), bytes: OnceLock::new(), at })
            }
            _ => Step::Apply((*part).clone(), part.operands().into_iter().map(number).collect()),
        };
        let columns = (volume(columns).offset() as usize).div_ceil(step);
        Some(Self { steps: parts.iter().map(step_of).collect(), columns })
    }

    /// Whether [`Self::new`] gives a reader. It reads no constant.
    pub fn can_read(graph: &Graph, expr: &Expr, rows: &[Var], columns: &[Var]) -> bool {
        let suits = |part: &&Expr| match part.kind() {
            _ if part.dtype().size() > 4 => false,
            Kind::Index(index) => separates(index, &[rows, columns]),
            Kind::Load(tensor, coords) => {
                separates(&flatten(coords, &graph[*tensor].shape), &[rows, columns])
            }
            Kind::Const(_) | Kind::Unary(..) | Kind::Binary(..) | Kind::Select(..) => true,
            Kind::Cast(_) | Kind::Bitcast(_) => true,
            _ => false,
        };
        graph.is_constant(expr) && expr.parts().iter().all(suits)
    }

    /// Brings the constants into memory now, and not at the first row.
    pub fn fetch(&self) {
        for step in &self.steps {
            if let Step::Load(load) = step {
                load.bytes();
            }
        }
    }

    /// Room for [`Self::read`] to work in.
    pub fn scratch(&self) -> Vec<Vec<u32>> {
        self.steps.iter().map(|_| vec![0; self.columns]).collect()
    }

    /// The bits of each element of `row`. Small integers are extended to 32 bits.
    pub fn read<'s>(&self, row: usize, scratch: &'s mut [Vec<u32>]) -> &'s [u32] {
        self.evaluate(row, scratch, |values, from| {
            load(values, from.bytes(), from.array.dtype(), from.at.rows[row], &from.at.columns)
        })
    }

    fn only_load(&self) -> Option<&Load> {
        let loads = self.steps.iter().filter_map(|step| match step {
            Step::Load(load) => Some(load),
            _ => None,
        });
        loads.exactly_one().ok()
    }

    /// Whether it loads all the elements of one constant in their order, each for so many
    /// neighbouring columns.
    pub fn loads_in_order(&self, repeats: usize) -> bool {
        let Some(Load { array, at, .. }) = self.only_load() else { return false };
        let length = self.columns / repeats;
        let is_next_row = |(row, &start): (usize, &i64)| start == (row * length) as i64;
        let is_next_column = |(column, &offset): (usize, &i64)| offset == (column / repeats) as i64;
        array.len() * repeats == at.rows.len() * self.columns
            && at.rows.iter().enumerate().all(is_next_row)
            && at.columns.iter().enumerate().all(is_next_column)
    }

    /// The matrix as bytes, if each element follows from one byte and its place among the `per_byte`
    /// that share that.
    pub fn by_bytes(&self, per_byte: usize) -> Option<ByteRows<'_>> {
        let from = self.only_load()?;
        let at = &from.at;
        let dtype = from.array.dtype();
        let is_dense = |(column, &offset)| offset == at.columns[0] + (column / per_byte) as i64;
        let repeats = |step: &Step| match step {
            Step::Index(Separable { rows, columns }) => {
                rows.iter().all(|&it| it == 0) && columns.chunks(per_byte).all_equal()
            }
            _ => true,
        };
        let applies = dtype.size() == 1
            && !at.rows.is_empty()
            && self.columns > 0
            && self.columns.is_multiple_of(per_byte)
            && at.columns.iter().enumerate().all(is_dense)
            && self.steps.iter().all(repeats);
        let mut scratch = vec![vec![0; per_byte]; self.steps.len()];
        let elements_of = |byte: usize| {
            let load_byte = |values: &mut [u32], _: &Load| {
                load(values, &[byte as u8], dtype, 0, &vec![0; per_byte])
            };
            self.evaluate(0, &mut scratch, load_byte).to_vec()
        };
        let length = self.columns / per_byte;
        applies.then(|| ByteRows { load: from, length, elements: std::array::from_fn(elements_of) })
    }

    fn evaluate<'s>(
        &self,
        row: usize,
        scratch: &'s mut [Vec<u32>],
        load: impl Fn(&mut [u32], &Load),
    ) -> &'s [u32] {
        for (number, step) in self.steps.iter().enumerate() {
            let (earlier, rest) = scratch.split_at_mut(number);
            let values = &mut rest[0][..];
            match step {
                Step::Constant(bits) => values.fill(*bits),
                Step::Index(index) => {
                    fill(values, &index.columns, |at| (index.rows[row] + at) as u32)
                }
                Step::Load(from) => load(values, from),
                Step::Apply(part, operands) => {
                    apply(values, part, &operands.iter().map(|&it| &earlier[it][..]).collect_vec());
                }
            }
        }
        &scratch[self.steps.len() - 1]
    }
}

#[inline]
fn fill<T: Copy>(values: &mut [u32], from: &[T], value: impl Fn(T) -> u32) {
    for (to, &from) in values.iter_mut().zip(from) {
        *to = value(from);
    }
}

fn load(values: &mut [u32], bytes: &[u8], dtype: DType, start: i64, offsets: &[i64]) {
    let at = |offset: i64| (start + offset) as usize;
    match dtype.size() {
        1 if dtype == DType::I8 => fill(values, offsets, |it| bytes[at(it)] as i8 as u32),
        1 => fill(values, offsets, |it| bytes[at(it)].into()),
        2 if dtype.is_half() => {
            fill(values, offsets, |it| u16::from_le_bytes(bytes.as_chunks().0[at(it)]).into())
        }
        2 => fill(values, offsets, |it| {
            word(Scalar::from_bits(dtype, u16::from_le_bytes(bytes.as_chunks().0[at(it)]).into()))
        }),
        _ => fill(values, offsets, |it| u32::from_le_bytes(bytes.as_chunks().0[at(it)])),
    }
}

/// Fills `values` with the root of `part`, given its `operands`.
fn apply(values: &mut [u32], part: &Expr, operands: &[&[u32]]) {
    #[inline]
    fn each(values: &mut [u32], operands: &[&[u32]], op: impl Fn(i32, i32) -> i32) {
        for ((to, &a), &b) in values.iter_mut().zip(operands[0]).zip(operands[1]) {
            *to = op(a as i32, b as i32) as u32;
        }
    }
    let is_word = part.dtype() == DType::I32;
    // Codes are taken apart by these few, which need no rule of `Scalar`'s but its shifts'.
    match part.kind() {
        Kind::Cast(from) if is_word && from.dtype().is_int() => {
            return values.copy_from_slice(operands[0]);
        }
        Kind::Cast(from) if from.dtype() == DType::F16 && part.dtype() == DType::F32 => {
            let widened = |bits: u32| half::f16::from_bits(bits as u16).to_f32().to_bits();
            return fill(values, operands[0], widened);
        }
        Kind::Binary(BinaryOp::And, ..) if is_word => return each(values, operands, |a, b| a & b),
        Kind::Binary(BinaryOp::Add, ..) if is_word => {
            return each(values, operands, i32::wrapping_add);
        }
        Kind::Binary(BinaryOp::Sub, ..) if is_word => {
            return each(values, operands, i32::wrapping_sub);
        }
        Kind::Binary(BinaryOp::Mul, ..) if is_word => {
            return each(values, operands, i32::wrapping_mul);
        }
        Kind::Binary(BinaryOp::Xor, ..) if is_word => return each(values, operands, |a, b| a ^ b),
        Kind::Binary(BinaryOp::Shr, ..) if is_word => {
            return each(values, operands, |a, b| a >> (b as u32).min(31));
        }
        _ => {}
    }
    let types = part.operands().into_iter().map(Expr::dtype).collect_vec();
    for (column, to) in values.iter_mut().enumerate() {
        let operand =
            |number: usize| Scalar::from_bits(types[number], operands[number][column].into());
        *to = word(match part.kind() {
            Kind::Unary(op, _) => operand(0).unary(*op),
            Kind::Binary(op, ..) => operand(0).binary(*op, operand(1)),
            Kind::Select(..) => operand(if operand(0).is_true() { 1 } else { 2 }),
            Kind::Cast(_) => operand(0).cast(part.dtype()),
            _ => Scalar::from_bits(part.dtype(), operand(0).bits()),
        });
    }
}
