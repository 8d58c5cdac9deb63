//! The packed weights that a matrix-vector product streams, a *record* at a time: a strip of columns
//! over some terms, which a team of work-items reads straight into its registers.

use claret_graph::Tensor;
use claret_kernel::ir::Bias;
use claret_kernel::{Bit, DType, Fragment, Index, MatrixUnit, Value};
use itertools::Itertools;

use crate::emit::{Emitter, Lanes, Mask};
use crate::matrix::decode;
use crate::task::atom::{Atom, Form, VECTOR_BYTES};
use crate::task::packing::Packing;
use crate::task::records::{PLAIN_LANES, Records};
use crate::task::{Contraction, Right};

/// In rows of floats, this many neighbouring work-items read on from each other.
const LANES_ALONG_A_ROW: u32 = 4;

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    /// Floats of this type, as [`Packing::Rows`].
    Rows(DType),
    Records(Records),
}

#[derive(Clone)]
pub(super) struct Weights {
    pub tensor: Tensor,
    pub encoding: Encoding,
    /// The unit that takes the weights as its `A`, if it is not plain multiply-adds.
    pub unit: Option<MatrixUnit>,
    /// Which weights of a record each work-item has. Rows are the product's columns.
    pub layout: Fragment,
    /// For a unit, the layout of the left operand over a record's terms, which is its `B`.
    pub left: Option<Fragment>,
}

/// One record of one matrix.
pub(super) struct Location {
    pub matrix: Index,
    pub strip: Index,
    pub record: Index,
}

/// `layout`, with its terms renumbered so that those of `model`'s elements come first. The order of a
/// sum's terms is free, and a work-item then reads whole vectors.
fn with_terms_in_runs(layout: &Fragment, model: &Fragment) -> Fragment {
    let is_term = |bit: &&Bit| matches!(bit, Bit::Column(_));
    let order = model.element.iter().chain(&*model.lane).filter(is_term).collect_vec();
    let renumbered = |bit: &Bit| {
        order.iter().position(|&it| it == bit).map_or(*bit, |at| Bit::Column(at as u32))
    };
    Fragment {
        lane: layout.lane.iter().map(renumbered).collect(),
        element: layout.element.iter().map(renumbered).collect(),
    }
}

impl Weights {
    /// The weights of `contraction`, if they are packed in a way that can be streamed.
    pub fn of(contraction: &Contraction) -> Option<Self> {
        match contraction.b {
            Right::Quantized(tensor, records) => Some(Self {
                tensor,
                encoding: Encoding::Records(records),
                unit: records.unit,
                layout: records.layout(),
                left: records.unit.map(|unit| unit.b.side_by_side(records.depth / unit.depth())),
            }),
            Right::Packed(tensor, Packing::Rows { dtype, .. }) if dtype.is_float() => {
                Some(match contraction.atom {
                    Atom::Mma(unit, Form::Whole) if dtype.is_half() && !unit.repeats_a() => {
                        Self::rows_for_unit(tensor, unit)
                    }
                    _ => Self::plain_rows(tensor, dtype),
                })
            }
            _ => None,
        }
    }

    fn rows_for_unit(tensor: Tensor, unit: MatrixUnit) -> Self {
        let own_terms = unit.a.element.iter().filter(|bit| matches!(bit, Bit::Column(_))).count();
        let instructions = (vector_length(unit.a_type) >> own_terms).max(1);
        let weights = unit.a.side_by_side(instructions);
        Self {
            tensor,
            encoding: Encoding::Rows(unit.a_type),
            unit: Some(unit),
            layout: with_terms_in_runs(&weights, &weights),
            left: Some(with_terms_in_runs(&unit.b.side_by_side(instructions), &weights)),
        }
    }

    fn plain_rows(tensor: Tensor, dtype: DType) -> Self {
        let in_vector = vector_length(dtype).ilog2();
        let along = LANES_ALONG_A_ROW.ilog2();
        let across = PLAIN_LANES.ilog2() - along;
        let lane = (in_vector..in_vector + along).map(Bit::Column).chain((0..across).map(Bit::Row));
        let element = (0..in_vector).map(Bit::Column).chain((across..across + along).map(Bit::Row));
        let layout = Fragment { lane: lane.collect(), element: element.collect() };
        Self { tensor, encoding: Encoding::Rows(dtype), unit: None, layout, left: None }
    }

    /// The work-items of a team.
    pub fn lanes(&self) -> u32 {
        1 << self.layout.lane.len()
    }

    /// The columns in a strip.
    pub fn columns(&self) -> u32 {
        self.layout.rows()
    }

    /// The terms in a record.
    pub fn depth(&self) -> u32 {
        self.layout.columns()
    }

    /// The bytes in a record.
    pub fn bytes(&self) -> u32 {
        match self.encoding {
            Encoding::Rows(dtype) => self.columns() * self.depth() * dtype.size() as u32,
            Encoding::Records(records) => records.words() * 4,
        }
    }

    /// Whether the unit takes whole numbers, and each block's sums are scaled afterwards, for so many
    /// `rows` of the left operand. No weight is then rounded. It takes fewer instructions too, while
    /// a work-item has no more sums than the block has registers of weights.
    pub fn scales_sums(&self, rows: u32) -> bool {
        let (Some(unit), Encoding::Records(Records { blocks, .. })) = (self.unit, self.encoding)
        else {
            return false;
        };
        let is_same_row = |(a, c): (&Bit, &Bit)| {
            a == c || !(matches!(a, Bit::Row(_)) || matches!(c, Bit::Row(_)))
        };
        let has_own_scales = unit.a.lane.iter().zip(&*unit.c.lane).all(is_same_row);
        let is_used = |&register: &u32| unit.c.known_position(0, register).column < rows;
        let sums = (0..unit.c.elements()).filter(is_used).count() as u32;
        let registers = blocks.length / unit.depth() * unit.a_registers();
        blocks.bias != Bias::Offset
            && has_own_scales
            && sums * rows.div_ceil(unit.columns()) <= registers
    }

    /// The type that the left operand is staged as.
    pub fn left_type(&self) -> DType {
        self.unit.map_or(DType::F32, |unit| unit.b_type)
    }

    /// The elements that start a work-item's vectors, in rows of `dtype`.
    pub fn vector_starts(&self, dtype: DType) -> Vec<u32> {
        let starts = |&element: &u32| {
            self.layout.known_position(0, element).column.is_multiple_of(vector_length(dtype))
        };
        (0..self.layout.elements()).filter(starts).collect()
    }

    /// Starts reading the work-item's part of a record, which is zeros past the ends of its strip.
    pub fn load<'k>(&self, e: &Emitter<'k>, location: &Location, lane: &Index) -> Vec<Value<'k>> {
        let Location { matrix, strip, record } = location;
        let mask = Mask::default();
        let operand = e.task.operand(self.tensor);
        let read = |coords: &[Index], length: u32, mask: &Mask| {
            let place = e.place(e.buffer(self.tensor), &operand.address(coords), length);
            place.masked(e.test(Lanes(1), mask)).load()
        };
        match self.encoding {
            Encoding::Records(records) => {
                let mask = mask.below(record, &operand.shape[2]);
                let vector = |(word, length)| {
                    read(&[matrix.clone(), strip.clone(), record.clone(), word], length, &mask)
                };
                decode::vectors(records, lane).into_iter().map(vector).collect()
            }
            Encoding::Rows(dtype) => {
                let vector = |element: u32| {
                    let position = self.layout.position(lane, element);
                    let n = strip * self.columns() + position.row;
                    let k = record * self.depth() + position.column;
                    let mask = mask.below(&n, &operand.shape[1]).below(&k, &operand.shape[2]);
                    let vector = read(&[matrix.clone(), n, k], vector_length(dtype), &mask);
                    let lanes = (0..vector.lanes()).map(|lane| vector.lane(lane));
                    if self.unit.is_some() {
                        e.k.pack(&e.k.registers(&lanes.collect_vec()))
                    } else {
                        vector
                    }
                };
                self.vector_starts(dtype).into_iter().map(vector).collect()
            }
        }
    }

    /// Which of the vectors that [`Self::load`] gives of rows holds `element`, and its place there.
    pub fn find(&self, dtype: DType, element: u32) -> (usize, u32) {
        let position = self.layout.known_position(0, element);
        let within = position.column % vector_length(dtype);
        let holds = |&start: &u32| {
            let own = self.layout.known_position(0, start);
            own.row == position.row && own.column + within == position.column
        };
        (
            self.vector_starts(dtype).iter().position(holds).expect("the vectors cover the record"),
            within,
        )
    }
}

fn vector_length(dtype: DType) -> u32 {
    VECTOR_BYTES / dtype.size() as u32
}
