//! Rewrites what a target lacks in terms of what it has, so that back ends only translate.
//!
//! In a legal kernel:
//! - 16-bit floats are only constants, or loaded, stored, moved, selected and bitcast. `F16` is
//!   also cast to and from `F32`, and added, subtracted and multiplied where that is native.
//!   They are multiplied in pairs only if the target does that.
//! - Where `F32` division and square roots are approximate, their results are corrected.
//! - Atomics work on integers, though a [`Op::CompareSwap`] may address a float buffer.
//! - Shuffles move a `U32`, over a power-of-two width that the target has an instruction for.
//!   Reductions are left only where it has one for exactly that width and operation.
//! - There are 64-bit integers and vectors of three only if the target has them.
//! - There are asynchronous copies, pipelines and warp-group matrix instructions only if the target
//!   has them, and `RoundTf32` only if it has matrix instructions.
//! - Without fast vector math, there is no `Exp`, `Erf` or `Tanh` on `F32`, and `Sin` and `Cos` are
//!   left only for huge angles.
//! - Without a maths library, there is no `Pow`, no `Rem` of floats, and no transcendental function
//!   but `Exp2` and `Exp2Normal` on `F32`.
//!
//! The arguments keep their bytes. Emulated shuffles add local buffers. A legal kernel is valid, so
//! one that was legalised for an absent device can run on another.

mod atomic;
mod division;
mod float;
mod int64;
pub mod math;
mod shuffle;
mod tensor_copy;
mod triples;
mod warp_group;
mod words;

use std::collections::BTreeSet;
use std::fmt;

use crate::ir::{Address, Block, Op, Pipeline, Stmt, ValueId};
use crate::{BinaryOp, Builder, DType, Kernel, Target, Type, UnaryOp, Value};
use float::{cast, widen};
use math::fitted;
use shuffle::Shuffler;

/// A way in which legalisation makes up for what a target lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Workaround {
    F16InF32,
    Bf16InF32,
    I64InWords,
    PaddedTriples,
    FloatAtomics,
    LocalMemoryShuffles,
    PolynomialMath,
    CorrectedDivision,
    OwnMathLibrary,
}

impl fmt::Display for Workaround {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F16InF32 => "f16 is stored, and computed on as f32",
            Self::Bf16InF32 => "bf16 is stored, and computed on as f32",
            Self::I64InWords => "64-bit integers are narrowed, or kept in two 32-bit words",
            Self::PaddedTriples => "vectors of three are padded to four",
            Self::FloatAtomics => "float atomics are loops of compare-and-swap",
            Self::LocalMemoryShuffles => "sub-groups exchange values through local memory",
            Self::PolynomialMath => "exp, erf, tanh and the like are polynomials",
            Self::CorrectedDivision => "division and square roots are corrected to round exactly",
            Self::OwnMathLibrary => "log, pow and the like come from claret's own maths library",
        })
    }
}

/// A kernel with the same effect as `kernel`, that uses only what `target` has.
///
/// # Panics
/// It may, unless `kernel` is [valid](crate::verify) for `target`.
pub fn legalize(kernel: &Kernel, target: &Target) -> Kernel {
    try_legalize(kernel, target).expect("the kernel is valid for the target").0
}

/// What [`legalize`] does about what `target` lacks.
pub fn workarounds(kernel: &Kernel, target: &Target) -> BTreeSet<Workaround> {
    try_legalize(kernel, target).map(|(_, used)| used).unwrap_or_default()
}

/// Fails with a statement whose 64-bit integers can be neither kept nor split into words.
pub(crate) fn try_legalize(
    kernel: &Kernel,
    target: &Target,
) -> Result<(Kernel, BTreeSet<Workaround>), Box<Stmt>> {
    if kernel.text().is_some() {
        return Ok((kernel.clone(), BTreeSet::new()));
    }
    let (mut legal, mut used) = lower(kernel, target);
    if legal.local_bytes() > kernel.local_bytes() {
        used.insert(Workaround::LocalMemoryShuffles);
    }
    if !target.i64 && legal.uses(int64::is_long) {
        used.insert(Workaround::I64InWords);
        legal = int64::split_into_words(&legal)?;
    }
    if !target.triples && legal.values.iter().chain(&legal.variables).any(|ty| ty.lanes == 3) {
        used.insert(Workaround::PaddedTriples);
        legal = triples::pad(&legal);
    }
    Ok((legal, used))
}

fn lower(kernel: &Kernel, target: &Target) -> (Kernel, BTreeSet<Workaround>) {
    let k = &Builder::new(&kernel.name, kernel.group_size);
    for buffer in &kernel.buffers {
        k.buffer(buffer.dtype, buffer.space);
    }
    for &ty in &kernel.variables {
        k.unset_variable(ty);
    }
    let mut replay = Replay {
        source: kernel,
        target,
        k,
        params: kernel.params.iter().map(|&dtype| k.param(dtype)).collect(),
        renamed: vec![ValueId(u32::MAX); kernel.values.len()],
        shuffler: Shuffler::new(k, kernel.group_size, target),
        used: BTreeSet::new(),
    };
    for stmt in &kernel.body {
        replay.stmt(stmt);
    }
    (k.finish(), replay.used)
}

/// Copies `source` into `k`. Buffers and variables keep their handles, and values get new ones.
struct Replay<'k> {
    source: &'k Kernel,
    target: &'k Target,
    k: &'k Builder,
    params: Vec<Value<'k>>,
    renamed: Vec<ValueId>,
    shuffler: Shuffler<'k>,
    used: BTreeSet<Workaround>,
}

impl<'k> Replay<'k> {
    fn block(&mut self, block: &[Stmt]) -> Block {
        self.k.block(|| {
            for stmt in block {
                self.stmt(stmt);
            }
        })
    }

    fn new_id(&self, old: &ValueId) -> ValueId {
        self.renamed[old.index()]
    }

    fn redeclare(&mut self, old: ValueId) -> ValueId {
        self.renamed[old.index()] = self.k.declare(self.source.type_of(old)).id();
        self.new_id(&old)
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let k = self.k;
        match stmt {
            Stmt::If { condition, then, otherwise } => {
                let then = self.block(then);
                let otherwise = self.block(otherwise);
                k.push(Stmt::If { condition: self.new_id(condition), then, otherwise });
            }
            Stmt::For { counter, start, end, step, body } => {
                let [start, end, step] = [start, end, step].map(|old| self.new_id(old));
                let counter = self.redeclare(*counter);
                k.push(Stmt::For { counter, start, end, step, body: self.block(body) });
            }
            Stmt::While { test, condition, body } => {
                let test = self.block(test);
                let body = self.block(body);
                k.push(Stmt::While { test, condition: self.new_id(condition), body });
            }
            Stmt::Pipeline(pipeline) if self.target.warp_specialization => {
                let turns = self.new_id(&pipeline.turns);
                let turn = self.redeclare(pipeline.turn);
                let stage = self.redeclare(pipeline.stage);
                let fill = self.block(&pipeline.fill);
                let consume = self.block(&pipeline.consume);
                let stages = pipeline.stages;
                k.push(Stmt::Pipeline(
                    Pipeline { turns, turn, stage, stages, fill, consume }.into(),
                ));
            }
            Stmt::Pipeline(pipeline) => self.in_turn(pipeline),
            _ => self.simple_stmt(stmt.clone()),
        }
    }

    /// A pipeline as a plain loop, in which the same work-items fill each stage and then read it.
    fn in_turn(&mut self, pipeline: &Pipeline) {
        let k = self.k;
        k.for_range(0, k.value(self.new_id(&pipeline.turns)), 1, |turn| {
            self.renamed[pipeline.turn.index()] = turn.id();
            self.renamed[pipeline.stage.index()] = (turn % i64::from(pipeline.stages)).id();
            k.barrier();
            let condition = k.local_id(0).lt(i64::from(Pipeline::PRODUCERS)).id();
            k.push(Stmt::If { condition, then: self.block(&pipeline.fill), otherwise: Vec::new() });
            let staged = [Stmt::AsyncCommit, Stmt::AsyncWait(0), Stmt::Barrier];
            for stmt in staged.iter().chain(&pipeline.consume) {
                self.stmt(stmt);
            }
        });
        self.stmt(&Stmt::WarpGroupMmaWait(0));
    }

    fn simple_stmt(&mut self, mut stmt: Stmt) {
        for id in stmt.operands_mut() {
            *id = self.new_id(id);
        }
        let results = match &mut stmt {
            Stmt::LoadMatrix { results, .. } => &mut results[..],
            Stmt::Mma(mma) => &mut mma.results,
            _ => &mut [],
        };
        for result in results {
            *result = self.redeclare(*result);
        }
        match stmt {
            Stmt::Let(old, op) => {
                self.renamed[old.index()] = self.op(self.source.type_of(old), op).id();
            }
            Stmt::AsyncCopy { .. } => self.async_copy(stmt),
            Stmt::TensorCopy(copy) if !self.target.warp_specialization => {
                tensor_copy::in_pieces(self.k, self.source, &copy, |piece| self.async_copy(piece));
            }
            Stmt::AsyncCommit | Stmt::AsyncWait(_) if !self.target.async_copy => {}
            Stmt::WarpGroupMma(mma) if !self.target.warp_group_mma => {
                warp_group::as_sub_group_mmas(self.k, self.source.group_size, &mma);
            }
            Stmt::WarpGroupMmaWait(_) if !self.target.warp_group_mma => {}
            stmt => self.k.push(stmt),
        }
    }

    /// Appends an async `copy`, whose operands are already renamed, or else a load and a store.
    fn async_copy(&self, copy: Stmt) {
        match copy {
            Stmt::AsyncCopy { to, from, mask } if !self.target.async_copy => {
                let dtype = self.source.buffer(from.buffer).dtype;
                let [to, from] = [to, from].map(|address| Address { aligned: true, ..address });
                let ty = dtype.vector(128 / dtype.bits());
                let value = self.k.define(ty, Op::Load { from, mask }).id();
                self.k.push(Stmt::Store { to, value });
            }
            _ => self.k.push(copy),
        }
    }

    /// The legal form of `op`, whose operands are already renamed.
    fn op(&mut self, ty: Type, op: Op) -> Value<'k> {
        let k = self.k;
        let wide = |id| widen(k.value(id));
        let is_native = match op {
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..) | Op::MulAdd(..) => {
                self.target.computes_halves() && ty.dtype == DType::F16
            }
            _ => false,
        };
        match ty.dtype {
            _ if !matches!(op, Op::Unary(..) | Op::Binary(..) | Op::MulAdd(..) | Op::Cast(_)) => {}
            DType::F16 if !self.target.computes_halves() => {
                _ = self.used.insert(Workaround::F16InF32)
            }
            DType::BF16 => _ = self.used.insert(Workaround::Bf16InF32),
            _ => {}
        }
        match op {
            _ if is_native => k.define(ty, op),
            Op::Param(position) => self.params[position as usize],
            Op::Unary(op, a) => cast(self.unary(op, wide(a)), ty.dtype),
            Op::Binary(op, a, b) => cast(self.binary(op, wide(a), wide(b)), ty.dtype),
            Op::MulAdd(a, b, c) => cast(wide(a).mul_add(wide(b), wide(c)), ty.dtype),
            Op::MulAddPairs(DType::F16, _) if self.target.computes_halves() => k.define(ty, op),
            Op::MulAddPairs(dtype, words) if !self.target.paired_halves => {
                float::mul_add_pairs(dtype, words.map(|word| k.value(word)))
            }
            Op::Cast(a) => cast(k.value(a), ty.dtype),
            Op::Atomic { op, at, operand } if ty.dtype.is_float() => {
                self.used.insert(Workaround::FloatAtomics);
                atomic::on_float(op, at, k.value(operand))
            }
            Op::Shuffle { value, lane, width } => {
                self.shuffler.shuffle(k.value(value), k.value(lane), width)
            }
            Op::Reduce { op, value, width } => {
                cast(self.shuffler.reduce(op, wide(value), width), ty.dtype)
            }
            op => k.define(ty, op),
        }
    }

    /// Whether the target's own quotients and square roots of `x` need correcting.
    fn rounds_roughly(&self, x: Value<'k>) -> bool {
        !self.target.exact_division && x.dtype() == DType::F32
    }

    fn binary(&mut self, op: BinaryOp, a: Value<'k>, b: Value<'k>) -> Value<'k> {
        if op == BinaryOp::Div && self.rounds_roughly(a) {
            self.used.insert(Workaround::CorrectedDivision);
            return division::divide(a, b);
        }
        let folds = a.as_constant().is_some() && b.as_constant().is_some();
        if !self.target.math_library
            && !folds
            && let Some(result) = math::binary(op, a, b)
        {
            self.used.insert(Workaround::OwnMathLibrary);
            return result;
        }
        a.binary(op, b)
    }

    fn unary(&mut self, op: UnaryOp, x: Value<'k>) -> Value<'k> {
        match op {
            _ if x.as_constant().is_some() => x.unary(op),
            UnaryOp::Sqrt if self.rounds_roughly(x) => {
                self.used.insert(Workaround::CorrectedDivision);
                division::square_root(x)
            }
            UnaryOp::RoundTf32 if !self.target.load_matrix => float::round_tf32(x),
            _ => self.fitted_function(op, x).unwrap_or_else(|| self.general_function(op, x)),
        }
    }

    /// `op` as a polynomial, if models spend time in it and the target has nothing faster.
    fn fitted_function(&mut self, op: UnaryOp, x: Value<'k>) -> Option<Value<'k>> {
        if x.dtype() != DType::F32 || (self.target.math_library && self.target.fast_vector_math) {
            return None;
        }
        // claret's own library relies on the first two. Without the last, it is used anyway.
        let may_replace =
            self.target.subnormals && self.target.exact_division && self.target.math_library;
        let result = match op {
            // ELU and softplus take these of every element.
            UnaryOp::Expm1 | UnaryOp::Log1p if may_replace => math::unary(op, x)?,
            _ => fitted::function(op, x, || self.general_function(op, x))?,
        };
        self.used.insert(Workaround::PolynomialMath);
        Some(result)
    }

    /// `op` as the target has it, or else from claret's own library.
    fn general_function(&mut self, op: UnaryOp, x: Value<'k>) -> Value<'k> {
        if !self.target.math_library
            && let Some(result) = math::unary(op, x)
        {
            self.used.insert(Workaround::OwnMathLibrary);
            return result;
        }
        x.unary(op)
    }
}
