//! The kernel IR: what one work-item does, as typed values under structured control flow.
//!
//! A value is defined once, and is visible to the rest of its block and the blocks nested there.
//! State that changes lives in variables and buffers, and is accessed in program order. Work-items
//! are numbered with dimension 0 varying fastest; a *sub-group* of width `w` is an aligned run of
//! `w` such numbers.

mod blocks;
pub(crate) mod builder;
mod display;
mod matrix;
mod pipeline;
pub(crate) mod storage;
pub(crate) mod summation;
pub mod text;
pub(crate) mod value;

use serde::{Deserialize, Serialize};

pub use self::blocks::{Bias, BitPlace, Blocks};
pub use self::matrix::{
    LOAD_MATRIX_LANES, Matrix, Mma, Orientation, Panel, PanelColumns, WarpGroupLeft, WarpGroupMma,
    WarpGroupStep,
};
pub use self::pipeline::{Pipeline, TensorAxis, TensorCopy};
use crate::{BinaryOp, DType, MatrixUnit, Scalar, Type, UnaryOp};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in the kernel's table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

handle! {
    /// A value, whose type is in [`Kernel::values`].
    ValueId
}
handle! {
    /// A work-item's mutable variable, whose type is in [`Kernel::variables`].
    VariableId
}
handle! {
    /// An entry of [`Kernel::buffers`].
    BufferId
}

/// A function run by every work-item of a grid of work-groups.
///
/// Its arguments are the global buffers and images, in the order of `buffers`, and then `params`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kernel {
    /// A label for people. Back ends make a safe identifier of it.
    pub name: String,
    /// Work-items per work-group.
    pub group_size: [u32; 3],
    /// The memory that the kernel can address.
    pub buffers: Vec<BufferDecl>,
    /// The types of the scalar arguments.
    pub params: Vec<DType>,
    /// The type of each value.
    pub values: Vec<Type>,
    /// The type of each variable. One that is read before it is assigned has some value.
    pub variables: Vec<Type>,
    /// The code.
    pub body: Block,
}

impl Kernel {
    /// The type of `value`.
    pub fn type_of(&self, value: ValueId) -> Type {
        self.values[value.index()]
    }

    /// The declaration of `buffer`.
    pub fn buffer(&self, buffer: BufferId) -> BufferDecl {
        self.buffers[buffer.index()]
    }

    /// A digest of all but its name, which is equal for kernels that can share their code.
    pub fn digest(&self) -> u128 {
        let Self { name: _, group_size, buffers, params, values, variables, body } = self;
        crate::fingerprint(&(group_size, buffers, params, values, variables, body))
    }

    /// Work-items in one work-group.
    pub fn group_items(&self) -> u64 {
        self.group_size.iter().map(|&size| u64::from(size)).product()
    }

    /// Whether a buffer, a variable or a value that is still defined has such an element type.
    pub fn uses(&self, is_wanted: impl Fn(DType) -> bool) -> bool {
        let buffers = self.buffers.iter().map(|buffer| buffer.dtype);
        let mut declared = buffers.chain(self.variables.iter().map(|ty| ty.dtype));
        let mut found = declared.any(&is_wanted) || self.params.iter().any(|&it| is_wanted(it));
        walk(&self.body, &mut |stmt| {
            found |= stmt.results().iter().any(|&id| is_wanted(self.type_of(id).dtype));
        });
        found
    }

    /// The matrix units that it uses.
    pub fn matrix_units(&self) -> Vec<MatrixUnit> {
        let mut units = Vec::new();
        walk(&self.body, &mut |stmt| match stmt {
            Stmt::Mma(mma) if !units.contains(&mma.unit) => units.push(mma.unit),
            Stmt::WarpGroupMma(mma) if !units.contains(&mma.unit) => units.push(mma.unit),
            _ => {}
        });
        units
    }

    /// Bytes of local memory declared.
    pub fn local_bytes(&self) -> u64 {
        let bytes = |buffer: &BufferDecl| match buffer.space {
            Space::Local { len } => u64::from(len) * buffer.dtype.size() as u64,
            _ => 0,
        };
        self.buffers.iter().map(bytes).sum()
    }
}

/// An array of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BufferDecl {
    /// The element type.
    pub dtype: DType,
    /// Where it lives.
    pub space: Space,
}

/// Where a buffer lives. Every buffer starts on a 64-byte boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Space {
    /// An argument. One that is `writable` overlaps no other argument.
    Global { writable: bool },
    /// An argument: a 2D image of four-channel `F32` or `F16` pixels, either read or written.
    Image { writable: bool },
    /// Shared by a work-group; holds anything at first.
    Local { len: u32 },
    /// Another name for the bytes of a `Local` buffer, so that phases of a kernel can reuse them.
    Alias { of: BufferId },
    /// One work-item's own; holds anything at first.
    Private { len: u32 },
}

impl Space {
    /// Whether a launch supplies the buffer.
    pub fn is_argument(self) -> bool {
        matches!(self, Self::Global { .. } | Self::Image { .. })
    }
}

/// An element of a buffer, and those after it. Accessing one that is out of bounds is a bug in
/// the kernel, and nothing checks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    /// The buffer.
    pub buffer: BufferId,
    /// A scalar `I32` or `I64`, counting elements whatever the width of the access.
    pub index: ValueId,
    /// A promise that `index` is a multiple of the lanes accessed.
    pub aligned: bool,
}

/// Arithmetic on scalar `I32` or `I64` positions. Unlike [`BinaryOp`] it has no edge cases to pay
/// for: on overflow, or outside the stated range, the result is some value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum IndexOp {
    Add,
    Mul,
    /// The dividend is not negative and the divisor is positive.
    Div,
    /// The dividend is not negative and the divisor is positive.
    Rem,
}

impl From<IndexOp> for BinaryOp {
    /// The operation that gives the same wherever `op` is defined.
    fn from(op: IndexOp) -> Self {
        match op {
            IndexOp::Add => Self::Add,
            IndexOp::Mul => Self::Mul,
            IndexOp::Div => Self::Div,
            IndexOp::Rem => Self::Rem,
        }
    }
}

/// How an atomic operation combines memory with its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
}

/// How a value is computed. Operations on vectors work lane by lane, and their operands have the
/// same number of lanes unless stated.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Op {
    /// The scalar, in every lane.
    Const(Scalar),
    /// An entry of [`Kernel::params`].
    Param(u32),
    /// The work-item's position in its group along a dimension, as `I32`.
    LocalId(u8),
    /// The group's position in the grid along a dimension, as `I32`.
    GroupId(u8),
    /// The grid's size in groups along a dimension, as `I32`.
    GroupCount(u8),
    Unary(UnaryOp, ValueId),
    Binary(BinaryOp, ValueId, ValueId),
    Index(IndexOp, ValueId, ValueId),
    /// `a * b + c` on floats, rounded once or twice, whichever is faster.
    MulAdd(ValueId, ValueId, ValueId),
    /// The same on scalar `U32`s, each of which holds two 16-bit floats of this type. The product is
    /// not rounded to that type.
    MulAddPairs(DType, [ValueId; 3]),
    /// `condition` is a scalar `Bool`, or one for each lane.
    Select {
        condition: ValueId,
        then: ValueId,
        otherwise: ValueId,
    },
    /// [`Scalar::cast`] to the result's type.
    Cast(ValueId),
    /// The same bits as another type of the same size and lanes. Neither is `Bool`.
    Bitcast(ValueId),
    /// A scalar, in every lane.
    Splat(ValueId),
    /// A vector of these scalars.
    Pack(Vec<ValueId>),
    /// One lane of a vector.
    Extract(ValueId, u32),
    /// The variable's present value.
    Read(VariableId),
    /// As many consecutive elements as the result has lanes. Where the scalar `mask` is false,
    /// memory is not touched and the result is zero.
    Load {
        from: Address,
        mask: Option<ValueId>,
    },
    /// Updates a scalar in global or local memory, and gives its old value.
    Atomic {
        op: AtomicOp,
        at: Address,
        operand: ValueId,
    },
    /// Stores `new` if the integer in memory is `expected`, and gives its old value. A float in
    /// memory counts as the unsigned integer of its size.
    CompareSwap {
        at: Address,
        expected: ValueId,
        new: ValueId,
    },
    /// A pixel as four `F32`, at `I32` coordinates. Zero outside the image, unless `inside`
    /// promises that they are not.
    ImageRead {
        image: BufferId,
        x: ValueId,
        y: ValueId,
        inside: bool,
    },
    /// Collective over a sub-group of `width`: the scalar `value` of the work-item at position
    /// `lane` (an `I32`, modulo `width`) in it.
    Shuffle {
        value: ValueId,
        lane: ValueId,
        width: u32,
    },
    /// Collective over a sub-group of `width`: its work-items' scalar `value`s, combined by `Add`,
    /// `Mul`, `Min`, `Max`, `And`, `Or` or `Xor` in an order that is the same in every run.
    Reduce {
        op: BinaryOp,
        value: ValueId,
        width: u32,
    },
}

impl Op {
    /// Whether the result depends on nothing but the operands and the work-item's position.
    pub fn is_pure(&self) -> bool {
        !matches!(
            self,
            Self::Read(_)
                | Self::Load { .. }
                | Self::Atomic { .. }
                | Self::CompareSwap { .. }
                | Self::ImageRead { .. }
                | Self::Shuffle { .. }
                | Self::Reduce { .. }
        )
    }

    /// The values that the operation uses.
    pub fn operands_mut(&mut self) -> Vec<&mut ValueId> {
        match self {
            Self::Const(_) | Self::Param(_) | Self::Read(_) => vec![],
            Self::LocalId(_) | Self::GroupId(_) | Self::GroupCount(_) => vec![],
            Self::Unary(_, a) | Self::Cast(a) | Self::Bitcast(a) => vec![a],
            Self::Splat(a) | Self::Extract(a, _) => vec![a],
            Self::Binary(_, a, b) | Self::Index(_, a, b) => vec![a, b],
            Self::MulAdd(a, b, c) | Self::MulAddPairs(_, [a, b, c]) => vec![a, b, c],
            Self::Select { condition, then, otherwise } => vec![condition, then, otherwise],
            Self::Pack(lanes) => lanes.iter_mut().collect(),
            Self::Load { from, mask } => [&mut from.index].into_iter().chain(mask).collect(),
            Self::Atomic { at, operand, .. } => vec![&mut at.index, operand],
            Self::CompareSwap { at, expected, new } => vec![&mut at.index, expected, new],
            Self::ImageRead { x, y, .. } => vec![x, y],
            Self::Shuffle { value, lane, .. } => vec![value, lane],
            Self::Reduce { value, .. } => vec![value],
        }
    }

    /// The values that the operation uses.
    pub fn operands(&self) -> Vec<ValueId> {
        self.clone().operands_mut().into_iter().map(|value| *value).collect()
    }
}

/// Statements, run in order.
pub type Block = Vec<Stmt>;

/// One step of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Stmt {
    /// Defines a value.
    Let(ValueId, Op),
    Assign(VariableId, ValueId),
    /// Writes the value's lanes to consecutive elements.
    Store {
        to: Address,
        value: ValueId,
    },
    /// Writes four `F32` to a pixel inside the image.
    ImageWrite {
        image: BufferId,
        x: ValueId,
        y: ValueId,
        value: ValueId,
    },
    If {
        condition: ValueId,
        then: Block,
        otherwise: Block,
    },
    /// Runs `body` with `counter` at `start`, `start + step`, ... while it is below `end`. All
    /// four are `I32` or all `I64`, and `step` is positive.
    For {
        counter: ValueId,
        start: ValueId,
        end: ValueId,
        step: ValueId,
        body: Block,
    },
    /// Runs `test`, stops unless `condition` holds, runs `body`, and repeats. The values of `test`
    /// are visible in `body`.
    While {
        test: Block,
        condition: ValueId,
        body: Block,
    },
    /// Collective over the work-group: waits for all of it, and orders its accesses to local and
    /// global memory.
    Barrier,
    /// Starts copying 16 aligned bytes from global to local memory, or zeros where `mask` is
    /// false. They may be read after the `AsyncWait` that covers them.
    AsyncCopy {
        to: Address,
        from: Address,
        mask: Option<ValueId>,
    },
    /// Closes a batch of this work-item's copies.
    AsyncCommit,
    /// Waits until at most this many of the latest batches are unfinished.
    AsyncWait(u32),
    /// Collective over a sub-group of 32: loads four matrices of 8 rows of 16 aligned bytes from
    /// local memory. Lane `8 * i + r` gives the address of row `r` of matrix `i`. Lane `l`
    /// receives, as the `U32` `results[i]`, word `l % 4` of row `l / 4` of matrix `i`.
    LoadMatrix {
        results: [ValueId; 4],
        row: Address,
        orientation: Orientation,
    },
    /// Collective over a sub-group of the unit's lanes.
    Mma(Box<Mma>),
    /// Collective over a sub-group of 128: starts the products that [`WarpGroupMma`] describes.
    WarpGroupMma(Box<WarpGroupMma>),
    /// Collective over a sub-group of 128: waits until at most this many of the latest `WarpGroupMma`
    /// are unfinished. Until one is, only others may touch its accumulators, and nothing may
    /// write the local memory that it reads.
    WarpGroupMmaWait(u32),
    /// A loop that copies slices into local memory and multiplies them.
    Pipeline(Box<Pipeline>),
    /// Starts copying part of a tensor into a pipeline's stage.
    TensorCopy(Box<TensorCopy>),
    /// One work-item multiplies matrices in memory: `c = a·b`, or `c += a·b` if `accumulate`.
    Panel(Box<Panel>),
    /// Calls a function in OpenCL C. It is its kernel's only statement.
    Text(Box<text::TextCall>),
}

impl Stmt {
    /// The values that the statement uses, leaving out the blocks nested in it.
    pub fn operands_mut(&mut self) -> Vec<&mut ValueId> {
        match self {
            Self::Let(_, op) => op.operands_mut(),
            Self::Assign(_, value) => vec![value],
            Self::Store { to, value } => vec![&mut to.index, value],
            Self::ImageWrite { x, y, value, .. } => vec![x, y, value],
            Self::If { condition, .. } | Self::While { condition, .. } => vec![condition],
            Self::For { start, end, step, .. } => vec![start, end, step],
            Self::Barrier | Self::AsyncCommit | Self::AsyncWait(_) => vec![],
            Self::AsyncCopy { to, from, mask } => {
                [&mut to.index, &mut from.index].into_iter().chain(mask).collect()
            }
            Self::LoadMatrix { row, .. } => vec![&mut row.index],
            Self::Mma(mma) => mma.a.iter_mut().chain(&mut mma.b).chain(&mut mma.c).collect(),
            Self::WarpGroupMma(mma) => {
                mma.steps.iter_mut().flat_map(WarpGroupStep::operands_mut).collect()
            }
            Self::Pipeline(pipeline) => vec![&mut pipeline.turns],
            Self::TensorCopy(copy) => {
                let TensorCopy { to, axes, .. } = &mut **copy;
                let axes =
                    axes.iter_mut().map(|it| [&mut it.extent, &mut it.stride, &mut it.start]);
                axes.flatten().chain([&mut to.index]).collect()
            }
            Self::WarpGroupMmaWait(_) | Self::Text(_) => vec![],
            Self::Panel(panel) => {
                let Panel { a, b, c, rows, depth, columns, accumulate } = &mut **panel;
                let matrices = [a, b, c].map(|m| [&mut m.start.index, &mut m.stride]);
                let across = match columns {
                    PanelColumns::Values(_) => vec![],
                    PanelColumns::Strips { count, .. } => vec![count],
                    PanelColumns::Tiles { count, step, .. } => vec![count, step],
                };
                let sizes = [rows, depth, accumulate].into_iter().chain(across);
                matrices.into_iter().flatten().chain(sizes).collect()
            }
        }
    }

    /// The values that the statement uses, leaving out the blocks nested in it.
    pub fn operands(&self) -> Vec<ValueId> {
        match self {
            Self::If { condition, .. } | Self::While { condition, .. } => vec![*condition],
            Self::For { start, end, step, .. } => vec![*start, *end, *step],
            Self::Pipeline(pipeline) => vec![pipeline.turns],
            _ => self.clone().operands_mut().into_iter().map(|value| *value).collect(),
        }
    }

    /// The addresses that the statement itself accesses and that may be in global memory.
    pub fn addresses(&self) -> Vec<Address> {
        match *self {
            Self::Store { to: at, .. }
            | Self::AsyncCopy { from: at, .. }
            | Self::Let(_, Op::Load { from: at, .. })
            | Self::Let(_, Op::Atomic { at, .. } | Op::CompareSwap { at, .. }) => vec![at],
            Self::Panel(ref panel) => vec![panel.a.start, panel.b.start, panel.c.start],
            _ => vec![],
        }
    }

    /// The values that the statement defines for the rest of its block.
    pub fn results(&self) -> &[ValueId] {
        match self {
            Self::Let(value, _) => std::slice::from_ref(value),
            Self::LoadMatrix { results, .. } => results,
            Self::Mma(mma) => &mma.results,
            _ => &[],
        }
    }

    /// The blocks nested directly in the statement.
    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::Pipeline(pipeline) => vec![&pipeline.fill, &pipeline.consume],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::For { body, .. } => vec![body],
            Self::While { test, body, .. } => vec![test, body],
            _ => vec![],
        }
    }

    /// The blocks nested directly in the statement.
    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Self::Pipeline(pipeline) => vec![&mut pipeline.fill, &mut pipeline.consume],
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::For { body, .. } => vec![body],
            Self::While { test, body, .. } => vec![test, body],
            _ => vec![],
        }
    }
}

/// Calls `visit` on every statement of `block`, each before those nested in it.
pub fn walk<'a>(block: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    for stmt in block {
        visit(stmt);
        for nested in stmt.blocks() {
            walk(nested, visit);
        }
    }
}
