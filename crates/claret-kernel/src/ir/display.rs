//! Kernels as text, for people. Nothing parses it.

use std::fmt::{self, Display, Formatter};

use crate::ir::{
    Address, BufferId, Kernel, Matrix, Op, Panel, PanelColumns, Pipeline, Space, Stmt, TensorAxis,
    ValueId, VariableId, WarpGroupLeft,
};

macro_rules! prefixed {
    ($($handle:ident $prefix:literal),*) => {$(
        impl Display for $handle {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }
    )*};
}
prefixed!(ValueId "v", VariableId "var", BufferId "buf");

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn lower(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

fn masked(mask: Option<ValueId>) -> String {
    mask.map(|mask| format!(" if {mask}")).unwrap_or_default()
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}{}]", self.buffer, self.index, if self.aligned { " aligned" } else { "" })
    }
}

impl Display for Matrix {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} stride {}", self.start, self.stride)
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let operands = list(self.operands());
        match self {
            Self::Const(scalar) => write!(f, "{scalar}"),
            Self::Param(index) => write!(f, "param{index}"),
            Self::LocalId(dimension) => write!(f, "local_id({dimension})"),
            Self::GroupId(dimension) => write!(f, "group_id({dimension})"),
            Self::GroupCount(dimension) => write!(f, "group_count({dimension})"),
            Self::Unary(op, _) => write!(f, "{}({operands})", lower(op)),
            Self::Binary(op, ..) => write!(f, "{}({operands})", lower(op)),
            Self::Index(op, ..) => write!(f, "index_{}({operands})", lower(op)),
            Self::MulAdd(..) => write!(f, "mul_add({operands})"),
            Self::MulAddPairs(dtype, _) => write!(f, "mul_add_{dtype}_pairs({operands})"),
            Self::Select { .. } => write!(f, "select({operands})"),
            Self::Cast(_) => write!(f, "cast({operands})"),
            Self::Bitcast(_) => write!(f, "bitcast({operands})"),
            Self::Splat(_) => write!(f, "splat({operands})"),
            Self::Pack(_) => write!(f, "[{operands}]"),
            Self::Extract(vector, lane) => write!(f, "{vector}.{lane}"),
            Self::Read(variable) => write!(f, "{variable}"),
            Self::Load { from, mask } => write!(f, "{from}{}", masked(*mask)),
            Self::Atomic { op, at, operand } => write!(f, "atomic_{}({at}, {operand})", lower(op)),
            Self::CompareSwap { at, expected, new } => {
                write!(f, "compare_swap({at}, {expected}, {new})")
            }
            Self::ImageRead { image, .. } => write!(f, "{image}[{operands}]"),
            Self::Shuffle { width, .. } => write!(f, "shuffle{width}({operands})"),
            Self::Reduce { op, width, .. } => write!(f, "reduce{width}_{}({operands})", lower(op)),
        }
    }
}

/// One line, leaving out the blocks nested in the statement.
impl Display for Stmt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Let(value, op) => write!(f, "{value} = {op}"),
            Self::Assign(variable, value) => write!(f, "{variable} = {value}"),
            Self::Store { to, value } => write!(f, "{to} = {value}"),
            Self::ImageWrite { image, x, y, value } => write!(f, "{image}[{x}, {y}] = {value}"),
            Self::If { condition, .. } => write!(f, "if {condition}"),
            Self::For { counter, start, end, step, .. } => {
                write!(f, "for {counter} in {start}..{end} step {step}")
            }
            Self::While { condition, .. } => write!(f, "while {condition}"),
            Self::Barrier => write!(f, "barrier"),
            Self::Text(call) => call.fmt(f),
            Self::AsyncCopy { to, from, mask } => {
                write!(f, "async {to} = {from}{}", masked(*mask))
            }
            Self::AsyncCommit => write!(f, "async commit"),
            Self::AsyncWait(batches) => write!(f, "async wait {batches}"),
            Self::LoadMatrix { results, row, orientation } => {
                write!(f, "{} = load_matrix_{}({row})", list(results), lower(orientation))
            }
            Self::Mma(mma) => {
                let [results, a, b, c] = [&mma.results, &mma.a, &mma.b, &mma.c].map(list);
                write!(f, "{results} = mma_{}([{a}], [{b}], [{c}])", mma.unit)
            }
            Self::WarpGroupMma(mma) => {
                let sign = if mma.accumulate { "+=" } else { "=" };
                write!(f, "[{}] {sign} warp_group_mma_{}", list(&mma.sums), mma.unit)?;
                mma.steps.iter().try_for_each(|step| match &step.a {
                    WarpGroupLeft::Registers(a) => write!(f, " ([{}], {})", list(a), step.b),
                    WarpGroupLeft::Local(a) => write!(f, " ({a}, {})", step.b),
                })
            }
            Self::TensorCopy(copy) => {
                let axis = |&TensorAxis { extent, stride, start, length }| {
                    format!("{length} from {start} of {extent} stride {stride}")
                };
                write!(f, "async {} = {}[{}]", copy.to, copy.from, list(copy.axes.iter().map(axis)))
            }
            Self::Pipeline(pipeline) => {
                let Pipeline { turns, turn, stage, stages, .. } = &**pipeline;
                write!(f, "pipeline {turn} in 0..{turns}, stage {stage} of {stages}")
            }
            Self::WarpGroupMmaWait(pending) => write!(f, "warp_group_mma_wait {pending}"),
            Self::Panel(panel) => {
                let Panel { a, b, c, rows, depth, columns, accumulate } = &**panel;
                let columns = match columns {
                    PanelColumns::Values(count) => count.to_string(),
                    PanelColumns::Strips { count, blocks } => {
                        format!("{count} strips of {blocks:?}")
                    }
                    PanelColumns::Tiles { count, step, parts } => {
                        format!("{count} in tiles of {parts} parts, panels {step} apart")
                    }
                };
                write!(f, "panel {rows} x {columns} x {depth}: ({c}) = ({a}) * ({b})")?;
                write!(f, ", added if {accumulate}")
            }
        }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "kernel {:?}({}) group {:?}", self.name, list(&self.params), self.group_size)?;
        for (index, buffer) in (0..).zip(&self.buffers) {
            write!(f, "  {}: {} ", BufferId(index), buffer.dtype)?;
            match buffer.space {
                Space::Global { writable: false } => writeln!(f, "input"),
                Space::Global { writable: true } => writeln!(f, "output"),
                Space::Image { writable: false } => writeln!(f, "input image"),
                Space::Image { writable: true } => writeln!(f, "output image"),
                Space::Local { len } => writeln!(f, "local[{len}]"),
                Space::Alias { of } => writeln!(f, "alias of {of}"),
                Space::Private { len } => writeln!(f, "private[{len}]"),
            }?;
        }
        for (index, ty) in (0..).zip(&self.variables) {
            writeln!(f, "  {}: {ty}", VariableId(index))?;
        }
        write_block(self, &self.body, 2, f)
    }
}

fn write_block(kernel: &Kernel, block: &[Stmt], indent: usize, f: &mut Formatter) -> fmt::Result {
    let pad = " ".repeat(indent);
    for stmt in block {
        match stmt {
            Stmt::Let(value, op) if value.index() < kernel.values.len() => {
                writeln!(f, "{pad}{value}: {} = {op}", kernel.type_of(*value))?;
            }
            Stmt::If { then: body, .. } | Stmt::For { body, .. } => {
                writeln!(f, "{pad}{stmt}")?;
                write_block(kernel, body, indent + 2, f)?;
            }
            Stmt::While { test, body, .. } => {
                writeln!(f, "{pad}loop")?;
                write_block(kernel, test, indent + 2, f)?;
                writeln!(f, "{pad}{stmt}")?;
                write_block(kernel, body, indent + 2, f)?;
            }
            Stmt::Pipeline(pipeline) => {
                writeln!(f, "{pad}{stmt}")?;
                write_block(kernel, &pipeline.fill, indent + 2, f)?;
                writeln!(f, "{pad}then")?;
                write_block(kernel, &pipeline.consume, indent + 2, f)?;
            }
            _ => writeln!(f, "{pad}{stmt}")?,
        }
        if let Stmt::If { otherwise, .. } = stmt
            && !otherwise.is_empty()
        {
            writeln!(f, "{pad}else")?;
            write_block(kernel, otherwise, indent + 2, f)?;
        }
    }
    Ok(())
}
