//! Checks what back ends take for granted about a kernel:
//!
//! - **Scope.** Every handle is in its table. A value is defined once, and used only where it is
//!   visible. A variable may be read before it is assigned.
//! - **Types.** Vectors have 2, 3, 4, 8 or 16 lanes, and every operand and result has the type
//!   that [`Op`] and [`Stmt`] state.
//! - **Spaces.** Each buffer is accessed as its space allows, and an alias names a local buffer.
//! - **Limits.** The work-group, the local memory and the arguments fit the target.
//! - **Capabilities.** The target has every type and instruction used, except for those that
//!   legalisation replaces.
//! - **Form.** A kernel with a [`Pipeline`] has the form that is described there.
//! - **Uniformity.** All the work-items in the scope of a collective reach it together. The scope
//!   is the work-group for a barrier, and for a shuffle that the target has to emulate through
//!   local memory. It is the sub-group for the others, whose width must divide the work-group.
//!
//! Bounds, alignment and data races are not checked.

use std::cell::Cell;

use crate::ir::{
    Address, AtomicOp, Bias, Blocks, BufferDecl, BufferId, Kernel, LOAD_MATRIX_LANES, Mma, Op,
    Panel, PanelColumns, Pipeline, Space, Stmt, TensorCopy, ValueId, VariableId, WarpGroupLeft,
    WarpGroupMma, walk,
};
use crate::passes::legalize::try_legalize;
use crate::{
    BinaryOp, Capability, DType, MatrixUnit, PanelShape, Target, Type, UnaryOp, Uniformity,
};

/// Why a kernel was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("kernel {kernel:?}, {place}: {reason}")]
pub struct VerifyError {
    /// The kernel's name.
    pub kernel: String,
    /// The statement and those around it, as the kernel's text spells them.
    pub place: String,
    /// What is wrong there.
    pub reason: String,
    /// What the target lacks, if that is the reason.
    pub missing: Option<Capability>,
}

/// Checks the scopes, types, spaces and uniformity of `kernel`, and that it suits `target`.
pub fn verify(kernel: &Kernel, target: &Target) -> Result<(), VerifyError> {
    let mut verifier = Verifier::new(kernel, target);
    verifier.run().map_err(|reason| {
        let path: Vec<_> = verifier.path.iter().rev().map(|stmt| format!("`{stmt}`")).collect();
        let place = if path.is_empty() {
            "in its declarations".into()
        } else {
            format!("at {}", path.join(" in "))
        };
        VerifyError { kernel: kernel.name.clone(), place, reason, missing: verifier.missing.get() }
    })
}

type Check<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($condition:expr, $($reason:tt)*) => {
        if !$condition {
            return Err(format!($($reason)*));
        }
    };
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Undefined,
    Visible,
    Closed,
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    target: &'a Target,
    scopes: Vec<Scope>,
    /// The visible values, in the order of their definitions.
    open: Vec<ValueId>,
    /// The statement being checked, after those around it. An error leaves it in place.
    path: Vec<&'a Stmt>,
    missing: Cell<Option<Capability>>,
}

impl<'a> Verifier<'a> {
    fn new(kernel: &'a Kernel, target: &'a Target) -> Self {
        Self {
            kernel,
            target,
            scopes: vec![Scope::Undefined; kernel.values.len()],
            open: Vec::new(),
            path: Vec::new(),
            missing: Cell::new(None),
        }
    }

    fn run(&mut self) -> Check {
        self.declarations()?;
        self.block(&self.kernel.body)?;
        if self.kernel.group_items() > 1 {
            self.collectives(&self.kernel.body, &Uniformity::of(self.kernel))?;
        }
        self.legal_form()?;
        self.kernel.pipeline().map_or(Ok(()), |pipeline| self.pipeline_form(pipeline))
    }

    fn pipeline_form(&self, pipeline: &Pipeline) -> Check {
        self.kernel.check_pipeline_form(pipeline)?;
        let producer = Kernel { body: self.kernel.producer(), ..self.kernel.clone() };
        let mut verifier = Verifier::new(&producer, self.target);
        let scopes = verifier.block(&producer.body);
        scopes.map_err(|reason| format!("without what only consumers run, {reason}"))
    }

    /// Checks what shows only in legalising: its scratch memory, and integers it cannot split.
    fn legal_form(&self) -> Check {
        let mut exchanges = false;
        walk(&self.kernel.body, &mut |stmt| {
            exchanges |= matches!(stmt, Stmt::Let(_, Op::Shuffle { .. } | Op::Reduce { .. }));
        });
        if self.target.i64 && !exchanges {
            return Ok(());
        }
        match try_legalize(self.kernel, self.target) {
            Ok((legal, _)) => self.local_memory(&legal),
            Err(stmt) => (self.require(Capability::I64))
                .map_err(|reason| format!("{reason}, as 32 bits may not be enough for `{stmt}`")),
        }
    }

    fn local_memory(&self, kernel: &Kernel) -> Check {
        let reserved = kernel.pipeline().map_or(0, |_| Pipeline::RESERVED_BYTES);
        let local = kernel.local_bytes() + u64::from(reserved);
        let most = self.target.local_memory;
        let device = &self.target.name;
        ensure!(local <= most, "needs {local} bytes of local memory, but {device} has {most}");
        Ok(())
    }

    fn declarations(&self) -> Check {
        let kernel = self.kernel;
        let target = self.target;
        let device = &self.target.name;
        let size = kernel.group_size;
        let dims = target.max_group_dims;
        let items = target.max_group_size;
        ensure!(
            size.iter().zip(dims).all(|(size, most)| (1..=most).contains(size))
                && kernel.group_items() <= items.into(),
            "the work-group is {size:?}, but {device} allows from 1 to {items} work-items, \
             within {dims:?}"
        );
        self.local_memory(kernel)?;
        let mut arguments: usize = kernel.params.iter().map(|dtype| dtype.size()).sum();
        for &BufferDecl { dtype, space } in &kernel.buffers {
            self.supported(dtype.into())?;
            match space {
                Space::Global { .. } => arguments += 8,
                Space::Image { .. } => {
                    self.require(Capability::Images)?;
                    let pixel = matches!(dtype, DType::F32 | DType::F16);
                    ensure!(pixel, "an image holds f32 or f16, not {dtype}");
                    arguments += 8;
                }
                Space::Alias { of } => {
                    let local = matches!(self.buffer(of)?.space, Space::Local { .. });
                    ensure!(local, "an alias must name a local buffer, and {of} is not one");
                }
                Space::Local { len } | Space::Private { len } => {
                    ensure!(len > 0, "a local or private buffer cannot be empty");
                }
            }
        }
        let most = target.max_argument_bytes as usize;
        ensure!(arguments <= most, "has {arguments} bytes of arguments, but {device} takes {most}");
        if kernel.params.iter().any(|dtype| matches!(dtype, DType::I64 | DType::U64)) {
            self.require(Capability::I64)?;
        }
        kernel.params.iter().try_for_each(|&dtype| self.supported(dtype.into()))?;
        kernel.variables.iter().try_for_each(|&ty| self.supported(ty))
    }

    fn capability(&self, present: bool, what: &str) -> Check {
        ensure!(present, "needs {what}, which {} lacks", self.target.name);
        Ok(())
    }

    fn instruction(&self, unit: MatrixUnit) -> Check {
        let is_present = self.target.matrix_units.contains(&unit);
        self.capability(is_present, &format!("the {unit} matrix instruction"))
    }

    fn require(&self, capability: Capability) -> Check {
        if self.target.has(capability) {
            return Ok(());
        }
        self.missing.set(Some(capability));
        let device = &self.target.name;
        let extension = capability.extension();
        Err(format!("needs {capability}, which {device} lacks ({extension})"))
    }

    fn supported(&self, ty: Type) -> Check {
        let lanes = matches!(ty.lanes, 1..=4 | 8 | 16);
        ensure!(lanes, "{ty} is not a type: a vector has 2, 3, 4, 8 or 16 lanes");
        match ty.dtype {
            DType::F64 => self.require(Capability::F64),
            DType::Narrow(format) => {
                Err(format!("kernels cannot hold {format}; use its bits, as u8"))
            }
            _ => Ok(()),
        }
    }

    fn buffer(&self, id: BufferId) -> Check<BufferDecl> {
        self.kernel.buffers.get(id.index()).copied().ok_or_else(|| format!("{id} is not declared"))
    }

    fn variable(&self, id: VariableId) -> Check<Type> {
        let ty = self.kernel.variables.get(id.index());
        ty.copied().ok_or_else(|| format!("{id} is not declared"))
    }

    fn define(&mut self, value: ValueId) -> Check<Type> {
        ensure!(value.index() < self.scopes.len(), "{value} is not declared");
        ensure!(self.scopes[value.index()] == Scope::Undefined, "{value} is defined twice");
        self.scopes[value.index()] = Scope::Visible;
        self.open.push(value);
        let ty = self.kernel.type_of(value);
        self.supported(ty).map(|()| ty)
    }

    fn define_as(&mut self, value: ValueId, ty: impl Into<Type>) -> Check {
        self.define(value)?;
        self.expect(value, ty)
    }

    fn type_of(&self, value: ValueId) -> Check<Type> {
        match self.scopes.get(value.index()) {
            Some(Scope::Visible) => Ok(self.kernel.type_of(value)),
            Some(Scope::Closed) => Err(format!(
                "{value} is used outside the block that defines it; pass it through a variable"
            )),
            _ => Err(format!("{value} is used before it is defined")),
        }
    }

    fn expect(&self, value: ValueId, wanted: impl Into<Type>) -> Check {
        let found = self.type_of(value)?;
        let wanted = wanted.into();
        ensure!(found == wanted, "{value} is {found}, but must be {wanted}");
        Ok(())
    }

    fn expect_all<'v>(
        &self,
        values: impl IntoIterator<Item = &'v ValueId>,
        wanted: impl Into<Type> + Copy,
    ) -> Check {
        values.into_iter().try_for_each(|&value| self.expect(value, wanted))
    }

    fn scalar(&self, value: ValueId) -> Check<DType> {
        let ty = self.type_of(value)?;
        ensure!(ty.lanes == 1, "{value} is {ty}, but must be a scalar");
        Ok(ty.dtype)
    }

    fn position(&self, value: ValueId) -> Check<Type> {
        let ty = self.type_of(value)?;
        let position = ty.lanes == 1 && matches!(ty.dtype, DType::I32 | DType::I64);
        ensure!(position, "{value} is {ty}, but must be i32 or i64");
        Ok(ty)
    }

    fn readable(&self, Address { buffer, index, .. }: Address) -> Check<BufferDecl> {
        self.position(index)?;
        let decl = self.buffer(buffer)?;
        let image = matches!(decl.space, Space::Image { .. });
        ensure!(!image, "{buffer} is an image, so it is accessed by pixel");
        Ok(decl)
    }

    fn writable(&self, address: Address) -> Check<BufferDecl> {
        let decl = self.readable(address)?;
        ensure!(decl.space != Space::Global { writable: false }, "{} is read-only", address.buffer);
        if decl.dtype.size() < 4 {
            self.require(Capability::ByteStores)?;
        }
        Ok(decl)
    }

    fn local(&self, address: Address) -> Check {
        let local =
            matches!(self.readable(address)?.space, Space::Local { .. } | Space::Alias { .. });
        ensure!(local, "{} must be in local memory", address.buffer);
        Ok(())
    }

    fn atomic(&self, at: Address, floats: bool) -> Check<Type> {
        let BufferDecl { dtype, space } = self.writable(at)?;
        let private = matches!(space, Space::Private { .. });
        ensure!(!private, "{} must be in global or local memory", at.buffer);
        let defined = dtype.size() >= 4 && (floats || dtype.is_int());
        ensure!(defined, "this atomic operation is not defined on {dtype}");
        self.require(if dtype.size() == 8 {
            Capability::Atomics64
        } else {
            Capability::Atomics32
        })?;
        Ok(dtype.into())
    }

    fn pixel(&self, image: BufferId, x: ValueId, y: ValueId, writable: bool) -> Check<Type> {
        let kind = if writable { "an output" } else { "an input" };
        let space = self.buffer(image)?.space;
        ensure!(space == Space::Image { writable }, "{image} must be {kind} image");
        self.expect_all(&[x, y], DType::I32)?;
        Ok(DType::F32.vector(4))
    }

    fn sub_group(&self, width: u32) -> Check {
        let items = self.kernel.group_items();
        let divides = items.is_multiple_of(width.into());
        ensure!(divides, "a work-group of {items} does not divide into sub-groups of {width}");
        Ok(())
    }

    /// Runs `check`, and then hides the values that it defined.
    fn scoped(&mut self, check: impl FnOnce(&mut Self) -> Check) -> Check {
        let outer = self.open.len();
        check(self)?;
        for value in self.open.drain(outer..) {
            self.scopes[value.index()] = Scope::Closed;
        }
        Ok(())
    }

    fn block(&mut self, block: &'a [Stmt]) -> Check {
        for stmt in block {
            self.path.push(stmt);
            self.stmt(stmt)?;
            self.path.pop();
        }
        Ok(())
    }

    fn stmt(&mut self, stmt: &'a Stmt) -> Check {
        match stmt {
            Stmt::Let(value, op) => {
                let declared = self.kernel.values.get(value.index()).copied();
                let declared = declared.ok_or_else(|| format!("{value} is not declared"))?;
                let computed = self.op(op, declared)?;
                self.define_as(*value, computed)
            }
            Stmt::Assign(variable, value) => self.expect(*value, self.variable(*variable)?),
            Stmt::Store { to, value } => {
                self.expect(*value, self.writable(*to)?.dtype.vector(self.type_of(*value)?.lanes))
            }
            Stmt::ImageWrite { image, x, y, value } => {
                self.expect(*value, self.pixel(*image, *x, *y, true)?)
            }
            Stmt::If { condition, then, otherwise } => {
                self.expect(*condition, DType::Bool)?;
                self.scoped(|this| this.block(then))?;
                self.scoped(|this| this.block(otherwise))
            }
            Stmt::For { counter, start, end, step, body } => self.scoped(|this| {
                let ty = this.position(*start)?;
                this.expect_all([end, step], ty)?;
                this.define_as(*counter, ty)?;
                this.block(body)
            }),
            Stmt::While { test, condition, body } => self.scoped(|this| {
                this.block(test)?;
                this.expect(*condition, DType::Bool)?;
                this.block(body)
            }),
            Stmt::Barrier => Ok(()),
            Stmt::AsyncCopy { to, from, mask } => {
                let global = matches!(self.readable(*from)?.space, Space::Global { .. });
                ensure!(global, "{} must be in global memory", from.buffer);
                self.local(*to)?;
                self.expect_all(mask, DType::Bool)
            }
            Stmt::AsyncCommit | Stmt::AsyncWait(_) => Ok(()),
            Stmt::LoadMatrix { results, row, .. } => {
                self.capability(self.target.load_matrix, "matrix instructions")?;
                self.sub_group(LOAD_MATRIX_LANES)?;
                self.local(*row)?;
                results.iter().try_for_each(|&result| self.define_as(result, DType::U32))
            }
            Stmt::Mma(mma) => self.mma(mma),
            Stmt::WarpGroupMma(mma) => self.warp_group_mma(mma),
            Stmt::WarpGroupMmaWait(_) => self.sub_group(WarpGroupMma::LANES),
            Stmt::Pipeline(pipeline) => self.scoped(|this| {
                this.expect(pipeline.turns, DType::I32)?;
                this.define_as(pipeline.turn, DType::I32)?;
                this.define_as(pipeline.stage, DType::I32)?;
                this.scoped(|this| this.block(&pipeline.fill))?;
                this.block(&pipeline.consume)
            }),
            Stmt::TensorCopy(copy) => self.tensor_copy(copy),
            Stmt::Panel(panel) => self.panel(panel),
            Stmt::Text(call) => call.verify(self.kernel),
        }
    }

    fn mma(&mut self, Mma { unit, results, a, b, c }: &Mma) -> Check {
        self.instruction(*unit)?;
        self.sub_group(unit.lanes())?;
        let counts = [a, b, c, results].map(|values| values.len() as u32);
        let wanted = [unit.a_registers(), unit.b_registers(), unit.c.elements(), unit.c.elements()];
        ensure!(counts == wanted, "there must be {wanted:?} registers, not {counts:?}");
        self.expect_all(a.iter().chain(b), DType::U32)?;
        self.expect_all(c, unit.sum_type)?;
        results.iter().try_for_each(|&result| self.define_as(result, unit.sum_type))
    }

    fn staged(&self, matrix: Address, wanted: DType) -> Check {
        self.local(matrix)?;
        let dtype = self.readable(matrix)?.dtype;
        ensure!(dtype == wanted, "{} holds {dtype}, not {wanted}", matrix.buffer);
        Ok(())
    }

    fn tensor_copy(&self, TensorCopy { to, from, axes }: &TensorCopy) -> Check {
        let is_in_fill = matches!(self.path[..], [.., Stmt::Pipeline(pipeline), own]
            if pipeline.fill.iter().any(|stmt| std::ptr::eq(stmt, own)));
        ensure!(is_in_fill, "a tensor copy must be straight in the block that fills a stage");
        let BufferDecl { dtype, space } = self.buffer(*from)?;
        ensure!(space == Space::Global { writable: false }, "{from} must be an input");
        self.staged(*to, dtype)?;
        ensure!(
            (2..=5).contains(&axes.len())
                && axes.iter().all(|axis| (1..=256).contains(&axis.length))
                && axes[0].length * dtype.size() as u32 == TensorCopy::ROW_BYTES
                && dtype.size() <= 4,
            "a box has 2 to 5 axes of up to 256 positions, and rows of 128 bytes of narrower elements"
        );
        axes.iter()
            .try_for_each(|it| self.expect_all(&[it.extent, it.stride, it.start], DType::I32))
    }

    fn warp_group_mma(&self, WarpGroupMma { unit, sums, steps, .. }: &WarpGroupMma) -> Check {
        self.instruction(*unit)?;
        ensure!(unit.warp_group_rate.is_some(), "the {unit} unit has no warp-group form");
        self.sub_group(WarpGroupMma::LANES)?;
        let each = unit.c.elements() as usize;
        ensure!(
            (1..=128).contains(&sums.len()) && sums.len().is_multiple_of(each) && !steps.is_empty(),
            "there must be a step, and a multiple of {each} sums, up to 128"
        );
        for step in steps {
            match &step.a {
                WarpGroupLeft::Registers(a) => {
                    ensure!(a.len() == unit.a_registers() as usize, "a step lacks registers");
                    self.expect_all(a, DType::U32)?;
                }
                WarpGroupLeft::Local(a) => self.staged(*a, unit.a_type.carrier())?,
            }
            self.staged(step.b, unit.b_type.carrier())?;
        }
        for &sum in sums {
            ensure!(
                self.variable(sum)? == unit.sum_type.into(),
                "{sum} must be an {}",
                unit.sum_type
            );
        }
        Ok(())
    }

    fn strips(&self, blocks: Blocks) -> Check {
        let has_room_for_levels = blocks.bits == Blocks::LEVEL_BITS
            && blocks.scale_type == DType::F32
            && !blocks.rounds_partner;
        ensure!(
            [2, 4, 8].contains(&blocks.bits)
                && Blocks::LENGTHS.contains(&blocks.length)
                && [DType::F16, DType::F32].contains(&blocks.scale_type)
                && (blocks.bias != Bias::Levels || has_room_for_levels),
            "no microkernel reads {blocks:?}"
        );
        Ok(())
    }

    fn panel(&self, Panel { a, b, c, rows, depth, columns, accumulate }: &Panel) -> Check {
        let Some(shape) = self.target.panel else {
            return self.capability(false, "a matrix microkernel");
        };
        let of_values = match self.readable(b.start)?.dtype {
            DType::U32 if self.readable(a.start)?.dtype == DType::BF16 => Panel::PAIRS,
            DType::U32 => Panel::BYTES,
            DType::F16 => Panel::HALVES,
            _ => Panel::FLOATS,
        };
        let types = match *columns {
            PanelColumns::Values(count) => {
                let PanelShape { lanes, columns: tile_columns, .. } = shape;
                let has_bytes = self.readable(a.start)?.dtype == DType::U8;
                let wider = self.target.byte_panel_columns.filter(|_| has_bytes);
                let most = wider.unwrap_or(tile_columns);
                ensure!(
                    (1..=most).contains(&count) && count.is_multiple_of(lanes),
                    "a panel's columns must be a multiple of {lanes}, up to {most}"
                );
                self.capability(
                    of_values != Panel::PAIRS || self.target.pair_panels,
                    "a microkernel for pairs",
                )?;
                of_values
            }
            PanelColumns::Tiles { count, step, parts } => {
                self.capability(self.target.tile_unit, "a tile unit")?;
                self.expect_all([&count, &step], DType::I32)?;
                let most = if of_values[0] == DType::F32 { 3 } else { 1 };
                ensure!((1..=most).contains(&parts), "these operands cannot have {parts} parts");
                of_values
            }
            PanelColumns::Strips { count, blocks } => {
                self.expect(count, DType::I32)?;
                self.strips(blocks)?;
                Panel::STRIPS
            }
        };
        self.capability(
            types != Panel::BYTES || self.target.byte_panels,
            "a microkernel for bytes",
        )?;
        self.capability(
            types != Panel::HALVES || self.target.half_panels,
            "a microkernel for halves",
        )?;
        for (matrix, wanted) in [a, b, c].into_iter().zip(types) {
            let dtype = self.readable(matrix.start)?.dtype;
            ensure!(dtype == wanted, "{} holds {dtype}, not {wanted}", matrix.start.buffer);
        }
        self.writable(c.start)?;
        self.expect_all([&a.stride, &b.stride, &c.stride, rows, depth], DType::I32)?;
        self.expect(*accumulate, DType::Bool)
    }

    /// The type of `op`. What the operation leaves open is taken from `declared`.
    fn op(&self, op: &Op, declared: Type) -> Check<Type> {
        let lanes = declared.lanes;
        let same = |first: ValueId, rest: &[ValueId]| {
            let ty = self.type_of(first)?;
            self.expect_all(rest, ty).map(|()| ty)
        };
        let defined = |result: Option<DType>, ty: Type| match result {
            Some(dtype) => Ok(dtype.vector(ty.lanes)),
            None => Err(format!("the operation is not defined on {ty}")),
        };
        if matches!(op, Op::Unary(UnaryOp::IsNan | UnaryOp::IsInf, _))
            || matches!(op, Op::Const(scalar) if !scalar.to_f64().is_finite())
        {
            self.require(Capability::Infinities)?;
        }
        Ok(match *op {
            Op::Const(scalar) => scalar.dtype().vector(lanes),
            Op::Param(index) => match self.kernel.params.get(index as usize) {
                Some(&dtype) => dtype.into(),
                None => return Err(format!("param{index} is not declared")),
            },
            Op::LocalId(dimension) | Op::GroupId(dimension) | Op::GroupCount(dimension) => {
                ensure!(dimension < 3, "the dimensions are 0, 1 and 2");
                DType::I32.into()
            }
            Op::Unary(op, a) => self.type_of(a).and_then(|ty| defined(op.result(ty.dtype), ty))?,
            Op::Binary(op, a, b) => {
                same(a, &[b]).and_then(|ty| defined(op.result(ty.dtype), ty))?
            }
            Op::Index(_, a, b) => self.position(a).and(same(a, &[b]))?,
            Op::MulAdd(a, b, c) => {
                let ty = same(a, &[b, c])?;
                defined(ty.dtype.is_float().then_some(ty.dtype), ty)?
            }
            Op::MulAddPairs(dtype, words) => {
                ensure!(dtype.is_half(), "only 16-bit floats come in pairs");
                words.iter().try_for_each(|&word| self.expect(word, Type::from(DType::U32)))?;
                DType::U32.into()
            }
            Op::Select { condition, then, otherwise } => {
                let ty = same(then, &[otherwise])?;
                let lanes = if self.type_of(condition)?.lanes == 1 { 1 } else { ty.lanes };
                self.expect(condition, DType::Bool.vector(lanes))?;
                ty
            }
            Op::Cast(a) => declared.dtype.vector(self.type_of(a)?.lanes),
            Op::Bitcast(a) => {
                let from = self.type_of(a)?;
                let to = declared.dtype;
                let fits = from.dtype.size() == to.size();
                let bool = [from.dtype, to].contains(&DType::Bool);
                ensure!(fits && !bool, "the bits of {from} cannot be read as {declared}");
                to.vector(from.lanes)
            }
            Op::Splat(a) => self.scalar(a)?.vector(lanes),
            Op::Pack(ref scalars) => {
                self.expect_all(scalars, declared.dtype)?;
                declared.dtype.vector(scalars.len() as u32)
            }
            Op::Extract(vector, lane) => {
                let ty = self.type_of(vector)?;
                ensure!(lane < ty.lanes, "{vector} is {ty}, which has no lane {lane}");
                ty.dtype.into()
            }
            Op::Read(variable) => self.variable(variable)?,
            Op::Load { from, mask } => {
                self.expect_all(&mask, DType::Bool)?;
                self.readable(from)?.dtype.vector(lanes)
            }
            Op::Atomic { op, at, operand } => {
                let bitwise = matches!(op, AtomicOp::And | AtomicOp::Or | AtomicOp::Xor);
                let ty = self.atomic(at, !bitwise)?;
                self.expect(operand, ty).map(|()| ty)?
            }
            Op::CompareSwap { at, expected, new } => {
                let dtype = self.atomic(at, true)?.dtype;
                let ty = Type::from(if dtype.is_float() { dtype.unsigned() } else { dtype });
                self.expect_all(&[expected, new], ty).map(|()| ty)?
            }
            Op::ImageRead { image, x, y, .. } => self.pixel(image, x, y, false)?,
            Op::Shuffle { value, lane, width } => {
                self.sub_group(width)?;
                self.expect(lane, DType::I32)?;
                self.scalar(value)?.into()
            }
            Op::Reduce { op, value, width } => {
                use BinaryOp::*;
                self.sub_group(width)?;
                let dtype = self.scalar(value)?;
                let any_order = [Add, Mul, Min, Max, And, Or, Xor];
                ensure!(any_order.contains(&op), "{op:?} depends on order, so it cannot reduce");
                defined(op.result(dtype), dtype.into())?
            }
        })
    }

    /// The work-items that must reach `stmt` together, and why, if it is a collective.
    fn scope(&self, stmt: &Stmt) -> Option<(u32, String)> {
        let items = self.kernel.group_items() as u32;
        let sub_group = |width| (width, format!("a whole sub-group of {width}"));
        let native = self.target.native_width(self.kernel.group_size);
        Some(match *stmt {
            Stmt::Barrier | Stmt::Pipeline(_) => (items, "the whole work-group".into()),
            Stmt::Let(_, Op::Shuffle { width, .. } | Op::Reduce { width, .. })
                if native.is_multiple_of(width) =>
            {
                sub_group(if self.target.whole_sub_groups { native } else { width })
            }
            Stmt::Let(_, Op::Shuffle { .. } | Op::Reduce { .. }) => {
                let device = &self.target.name;
                (items, format!("the whole work-group ({device} shuffles through local memory)"))
            }
            Stmt::LoadMatrix { .. } => sub_group(LOAD_MATRIX_LANES),
            Stmt::Mma(ref mma) => sub_group(mma.unit.lanes()),
            Stmt::WarpGroupMma(_) | Stmt::WarpGroupMmaWait(_) => sub_group(WarpGroupMma::LANES),
            _ => return None,
        })
    }

    fn collectives(&mut self, block: &'a [Stmt], uniformity: &Uniformity) -> Check {
        for stmt in block {
            self.path.push(stmt);
            if let Some((width, who)) = self.scope(stmt) {
                for control in &self.path {
                    ensure!(
                        uniformity.control_width(control).is_multiple_of(width),
                        "{who} must reach this together, but `{control}` may differ between its \
                         work-items; move this out, or make that uniform"
                    );
                }
            }
            stmt.blocks().into_iter().try_for_each(|block| self.collectives(block, uniformity))?;
            self.path.pop();
        }
        Ok(())
    }
}
