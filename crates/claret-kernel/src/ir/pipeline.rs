//! A loop whose loading and multiplying can be done by different work-items: warp specialisation.

use serde::{Deserialize, Serialize};

use super::{Address, Block, BufferId, Kernel, Op, Space, Stmt, ValueId, walk};

/// Collective over the work-group. In each turn, `fill` copies a slice into a stage of local memory,
/// and `consume` reads it. Afterwards no warp-group product is unfinished.
///
/// A back end may give all the filling to other work-items, which run ahead by as many stages as
/// there are, and may give two tiles to two teams at once. So the kernel must have this form:
///
/// ```text
/// for tile in group_id(0)..tiles step group_count(0)
///     values
///     pipeline
///     anything but barriers and local memory
/// anything but those
/// ```
///
/// Its groups have 128 or 256 work-items. Two teams are like two groups, each with its own variables.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pipeline {
    /// The number of turns, an `I32`.
    pub turns: ValueId,
    /// An `I32` that counts them, for both blocks.
    pub turn: ValueId,
    /// An `I32` below `stages`, for both blocks. It differs from that of the turn before.
    pub stage: ValueId,
    /// At least 2.
    pub stages: u32,
    /// Starts async copies and tensor copies into its stage, and does nothing else.
    pub fill: Block,
    /// Reads that stage. It must wait for the products that the turn before started, and need not
    /// for its own.
    pub consume: Block,
}

impl Pipeline {
    /// The work-items that multiply, in one team or two.
    pub const CONSUMERS: u32 = 256;
    /// The first work-items of a group, which alone run `fill`.
    pub const PRODUCERS: u32 = 128;
    /// The most tensor copies in a turn.
    pub const MOST_TENSOR_COPIES: usize = 4;
    /// The local memory that a back end may need for it, in bytes.
    pub const RESERVED_BYTES: u32 = 1024;

    /// The tensor copies of a turn.
    pub fn tensor_copies(&self) -> Vec<&TensorCopy> {
        let copies = self.fill.iter().filter_map(|stmt| match stmt {
            Stmt::TensorCopy(copy) => Some(&**copy),
            _ => None,
        });
        copies.collect()
    }
}

/// Collective over the producers, straight in a [`Pipeline::fill`]: starts copying a box of a tensor
/// to local memory, with zeros where it overhangs. That is laid out as a
/// [warp-group product](super::WarpGroupMma) reads it, with the first axis along its rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorCopy {
    /// A multiple of 1024 bytes into a local buffer.
    pub to: Address,
    /// An input, which the tensor starts at the start of.
    pub from: BufferId,
    /// From two to five, the innermost first. That one has a stride of 1, and the length of a row.
    pub axes: Vec<TensorAxis>,
}

/// An axis of a [`TensorCopy`]. Its values are `I32`s, and only `start` may be defined inside a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorAxis {
    /// The tensor's. Along the first axis it makes a multiple of 16 bytes.
    pub extent: ValueId,
    /// Elements from one position to the next. Along the other axes they make a multiple of 16 bytes.
    pub stride: ValueId,
    /// The box's first position, which is not negative.
    pub start: ValueId,
    /// The box's positions: at most 256.
    pub length: u32,
}

impl TensorCopy {
    /// The bytes in a row of the box.
    pub const ROW_BYTES: u32 = 128;

    /// The rows of the box.
    pub fn rows(&self) -> u32 {
        self.axes[1..].iter().map(|axis| axis.length).product()
    }
}

/// Whether work-items that only fill stages can work out the result of `op`.
fn is_for_producers(kernel: &Kernel, op: &Op) -> bool {
    match op {
        Op::Load { from, .. } => {
            kernel.buffer(from.buffer).space == Space::Global { writable: false }
        }
        _ => op.is_pure(),
    }
}

impl Kernel {
    /// Its pipeline, if it has one.
    pub fn pipeline(&self) -> Option<&Pipeline> {
        let mut found = None;
        walk(&self.body, &mut |stmt| {
            if let Stmt::Pipeline(pipeline) = stmt {
                found = Some(&**pipeline);
            }
        });
        found
    }

    /// What the work-items that fill its pipeline's stages run of it.
    pub fn producer(&self) -> Block {
        self.for_producers(&self.body)
    }

    fn for_producers(&self, block: &[Stmt]) -> Block {
        let mut kept = Vec::new();
        for stmt in block {
            match *stmt {
                Stmt::Let(_, ref op) if is_for_producers(self, op) => kept.push(stmt.clone()),
                Stmt::For { counter, start, end, step, ref body } if has_pipeline(body) => {
                    let body = self.for_producers(body);
                    kept.push(Stmt::For { counter, start, end, step, body });
                    break;
                }
                Stmt::Pipeline(ref pipeline) => {
                    let consume = Block::new();
                    kept.push(Stmt::Pipeline(Pipeline { consume, ..(**pipeline).clone() }.into()));
                    break;
                }
                _ => {}
            }
        }
        kept
    }

    /// What is wrong with the form of a kernel that has a `pipeline`, if anything is.
    pub(crate) fn check_pipeline_form(&self, pipeline: &Pipeline) -> Result<(), &'static str> {
        let defines = |value: ValueId, op: Op| self.body.contains(&Stmt::Let(value, op));
        let is_loop_over_tiles = |stmt: &Stmt| {
            matches!(*stmt, Stmt::For { start, step, ref body, .. }
                if has_pipeline(body)
                    && defines(start, Op::GroupId(0))
                    && defines(step, Op::GroupCount(0)))
        };
        let mut waits = 0;
        walk(&self.body, &mut |stmt| {
            waits += u32::from(matches!(stmt, Stmt::Barrier | Stmt::Pipeline(_)));
        });
        let mut only_copies = true;
        walk(&pipeline.fill, &mut |stmt| {
            only_copies &= match stmt {
                Stmt::Let(_, op) => is_for_producers(self, op),
                _ => matches!(stmt, Stmt::If { .. } | Stmt::AsyncCopy { .. } | Stmt::TensorCopy(_)),
            };
        });
        let copies = pipeline.tensor_copies();
        let mut axes = copies.iter().flat_map(|copy| &copy.axes);
        let is_outermost = |value| self.body.iter().any(|stmt| stmt.results().contains(&value));
        let demands = [
            (
                axes.all(|axis| is_outermost(axis.extent) && is_outermost(axis.stride)),
                "a tensor's extents and strides must be defined outside all loops",
            ),
            (copies.len() <= Pipeline::MOST_TENSOR_COPIES, "a pipeline has too many tensor copies"),
            (
                self.body.iter().any(is_loop_over_tiles),
                "a pipeline must be in a loop from group_id(0) by group_count(0)",
            ),
            (waits == 1, "a kernel with a pipeline can have no barrier, nor another pipeline"),
            (only_copies, "a pipeline's stages must be filled by copies alone"),
            (pipeline.stages >= 2, "a pipeline needs two stages"),
            (
                matches!(self.group_size, [128 | 256, 1, 1]),
                "a pipeline needs a row of 128 or 256 work-items",
            ),
        ];
        demands.into_iter().try_for_each(|(holds, demand)| if holds { Ok(()) } else { Err(demand) })
    }
}

fn has_pipeline(block: &[Stmt]) -> bool {
    block.iter().any(|stmt| matches!(stmt, Stmt::Pipeline(_)))
}
