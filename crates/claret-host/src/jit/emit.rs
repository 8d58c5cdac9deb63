//! Translates a kernel's statements to Cranelift's IR, and keeps track of its values.

use claret_kernel::ir::{IndexOp, Op, Stmt, ValueId, VariableId};
use claret_kernel::{DType, Kernel, Scalar};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, Function, InstBuilder, Signature, UserFuncName, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

use super::address::Sum;
use super::lanes::{Parts, Width};
use super::layout::Layout;
use super::link::Symbol;
use super::regions::{is_leaf, stretches};
use super::{Compiler, barrier};

/// The function that runs one work-group of `kernel`, with the signature of [`super::Entry`], and
/// the symbols that it needs.
pub(super) fn function(
    kernel: &Kernel,
    layout: &Layout,
    compiler: &Compiler,
    width: Width,
) -> (Function, Vec<Symbol>) {
    let isa = &*compiler.optimising;
    let signature = signature(compiler.entry_convention(), 6, 0);
    let mut function = Function::with_name_signature(UserFuncName::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut function, &mut context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let [words, scratch, copies, x, y, z] = std::array::from_fn(|i| b.block_params(entry)[i]);
    let registers =
        |&ty| (0..width.part_count(ty)).map(|_| b.declare_var(width.part_type(ty))).collect();
    let mut emitter = Emitter {
        variables: kernel.variables.iter().map(registers).collect(),
        item: b.ins().iconst(I64, 0),
        span: kernel.group_items() as u32,
        values: vec![Known::default(); kernel.values.len()],
        defined: Vec::new(),
        depth: 0,
        symbols: Vec::new(),
        group: [x, y, z],
        b,
        kernel,
        layout,
        compiler,
        width,
        words,
        scratch,
        copies,
    };
    emitter.block(&kernel.body);
    let Emitter { mut b, symbols, .. } = emitter;
    b.ins().return_(&[]);
    b.finalize(isa.frontend_config());
    (function, symbols)
}

pub(crate) fn signature(call_conv: CallConv, params: usize, results: usize) -> Signature {
    let words = |count| vec![AbiParam::new(I64); count];
    Signature { params: words(params), returns: words(results), call_conv }
}

/// What is known of a value at the point being generated.
#[derive(Clone, Default)]
pub(super) struct Known<'a> {
    /// Its registers, if they are in reach.
    parts: Option<Parts>,
    /// Its definition, if it is computed again at each use.
    leaf: Option<&'a Op>,
    /// How it is made up, if it is a position and that is in reach.
    pub(super) sum: Option<Sum>,
    /// The depth of the innermost loop in which it changes.
    pub(super) depth: u32,
}

pub(super) struct Emitter<'a> {
    pub(super) b: FunctionBuilder<'a>,
    pub(super) kernel: &'a Kernel,
    pub(super) layout: &'a Layout,
    pub(super) compiler: &'a Compiler,
    pub(super) width: Width,
    pub(super) words: Value,
    pub(super) scratch: Value,
    pub(super) copies: Value,
    group: [Value; 3],
    /// The first of the work-items that code is being generated for, and how many they are.
    pub(super) item: Value,
    pub(super) span: u32,
    pub(super) values: Vec<Known<'a>>,
    /// The values that have registers, in the order that they got them.
    defined: Vec<ValueId>,
    variables: Vec<Vec<Variable>>,
    /// How many loops are open.
    depth: u32,
    symbols: Vec<Symbol>,
}

impl<'a> Emitter<'a> {
    fn block(&mut self, block: &'a [Stmt]) {
        for (stretch, width) in stretches(block, self.span, self.kernel.group_items() as u32) {
            if width < self.span {
                self.for_items(width, |this| this.block(stretch));
            } else {
                for (at, stmt) in stretch.iter().enumerate() {
                    self.stmt(stmt);
                    // Each lane's guarded store would otherwise compute the whole vector again.
                    if let [Stmt::Let(lane, Op::Extract(..)), Stmt::If { .. }, ..] = &stretch[at..]
                    {
                        let lane = self.scalar(*lane);
                        barrier::anchor(&mut self.b, lane);
                    }
                }
            }
        }
    }

    /// Runs `body` for each run of `width` work-items of the span.
    pub(super) fn for_items(&mut self, width: u32, body: impl FnOnce(&mut Self)) {
        let first = self.item;
        let span = self.span;
        let outer = self.defined.len();
        let end = self.b.ins().iadd_imm_s(first, i64::from(span));
        let step = self.b.ins().iconst(I64, i64::from(width));
        self.counted_loop(first, end, step, |this, item| {
            this.item = item;
            this.span = width;
            body(this);
        });
        self.item = first;
        self.span = span;
        for value in self.defined.drain(outer..) {
            self.values[value.index()] = Known::default();
        }
    }

    /// Counts in 64 bits, so that the last step of a 32-bit loop cannot wrap.
    fn counted_loop(
        &mut self,
        start: Value,
        end: Value,
        step: Value,
        body: impl FnOnce(&mut Self, Value),
    ) {
        let [before, top, exit] = [(); 3].map(|()| self.b.create_block());
        let counter = self.b.append_block_param(top, I64);
        let any = self.b.ins().icmp(IntCC::SignedLessThan, start, end);
        self.b.ins().brif(any, before, &[], exit, &[]);
        // What is hoisted out of the loop lands here, and is skipped along with it.
        self.enter(before);
        self.b.ins().jump(top, &[start.into()]);
        self.b.switch_to_block(top);
        self.depth += 1;
        body(self, counter);
        self.depth -= 1;
        let next = self.b.ins().iadd(counter, step);
        let more = self.b.ins().icmp(IntCC::SignedLessThan, next, end);
        self.b.ins().brif(more, top, &[next.into()], exit, &[]);
        self.b.seal_block(top);
        self.enter(exit);
    }

    /// Continues in a block to which every jump has been made.
    fn enter(&mut self, block: Block) {
        self.b.seal_block(block);
        self.b.switch_to_block(block);
    }

    fn stmt(&mut self, stmt: &'a Stmt) {
        match stmt {
            Stmt::Let(value, op) if is_leaf(op) => self.values[value.index()].leaf = Some(op),
            &Stmt::Let(result, Op::Shuffle { value, lane, width }) if width > 1 => {
                self.shuffle(result, value, lane);
            }
            Stmt::Let(value, op) => {
                let parts = self.op(*value, op);
                self.define(*value, parts);
                if op.is_pure() {
                    let depths = op.operands().into_iter().map(|v| self.values[v.index()].depth);
                    self.values[value.index()].depth = depths.max().unwrap_or(0);
                }
                self.values[value.index()].sum = self.sum_of(op);
            }
            Stmt::Assign(variable, value) => self.assign(*variable, *value),
            Stmt::Store { to, value } => self.store_to(*to, *value),
            Stmt::ImageWrite { image, x, y, value } => self.write_pixel(*image, *x, *y, *value),
            Stmt::If { condition, then, otherwise } => {
                let [yes, no, exit] = [(); 3].map(|()| self.b.create_block());
                let condition = self.scalar(*condition);
                self.b.ins().brif(condition, yes, &[], no, &[]);
                for (target, block) in [(yes, then), (no, otherwise)] {
                    self.enter(target);
                    self.block(block);
                    self.b.ins().jump(exit, &[]);
                }
                self.enter(exit);
            }
            Stmt::For { counter, start, end, step, body } => {
                let [start, end, step] = [start, end, step].map(|&value| self.position(value));
                self.counted_loop(start, end, step, |this, count| {
                    let is_i32 = this.kernel.type_of(*counter).dtype == DType::I32;
                    let value = if is_i32 { this.b.ins().ireduce(I32, count) } else { count };
                    this.define(*counter, vec![value]);
                    this.values[counter.index()].sum = Some(Sum::term(count, this.depth));
                    this.block(body);
                });
            }
            Stmt::While { test, condition, body } => {
                let [top, rest, exit] = [(); 3].map(|()| self.b.create_block());
                self.b.ins().jump(top, &[]);
                self.b.switch_to_block(top);
                self.depth += 1;
                self.block(test);
                let condition = self.scalar(*condition);
                self.b.ins().brif(condition, rest, &[], exit, &[]);
                self.enter(rest);
                self.block(body);
                self.depth -= 1;
                self.b.ins().jump(top, &[]);
                self.b.seal_block(top);
                self.enter(exit);
            }
            // Ending the stretch before it is all that a barrier has to do.
            Stmt::Barrier => {}
            Stmt::AsyncCopy { to, from, mask } => self.start_copy(*to, *from, *mask),
            Stmt::AsyncCommit => self.commit_copies(),
            Stmt::AsyncWait(unfinished) => self.wait_for_copies(*unfinished),
            Stmt::LoadMatrix { results, row, orientation } => {
                self.load_matrix(results, *row, *orientation)
            }
            Stmt::Mma(mma) => self.mma(mma),
            Stmt::WarpGroupMma(_) | Stmt::WarpGroupMmaWait(_) => {
                unreachable!("legalisation makes sub-group instructions of these")
            }
            Stmt::Pipeline(_) | Stmt::TensorCopy(_) => {
                unreachable!("legalisation makes plain loops of these")
            }
            Stmt::Panel(panel) => self.panel(panel),
            Stmt::Text(_) => unreachable!("OpenCL C is for claret-clc to compile"),
        }
    }

    fn op(&mut self, result: ValueId, op: &Op) -> Parts {
        let ty = self.kernel.type_of(result);
        let as_i32 = |this: &mut Self, id| vec![this.b.ins().ireduce(I32, id)];
        match *op {
            Op::Const(scalar) => {
                vec![self.constant(scalar, self.width.part_type(ty)); self.width.part_count(ty)]
            }
            Op::Param(index) => self.argument(self.layout.first_param + index as usize, ty.dtype),
            Op::LocalId(dimension) => {
                let (inner, rest) = self.kernel.group_size.split_at(dimension.into());
                let inner: u32 = inner.iter().product();
                let outer = self.b.ins().udiv_imm_u(self.item, i64::from(inner));
                let id = self.b.ins().urem_imm_u(outer, i64::from(rest[0]));
                as_i32(self, id)
            }
            Op::GroupId(dimension) => as_i32(self, self.group[usize::from(dimension)]),
            Op::GroupCount(dimension) => self.argument(dimension.into(), DType::I32),
            Op::Unary(op, a) => self.unary(ty, op, a),
            Op::Binary(op, a, b) => self.binary(ty, op, a, b),
            Op::Index(op, a, b) => vec![self.index(op, a, b)],
            Op::MulAdd(a, b, c) => self.mul_add(ty, [a, b, c]),
            Op::MulAddPairs(..) => unreachable!("legalisation takes pairs apart"),
            Op::Select { condition, then, otherwise } => self.select(condition, then, otherwise),
            Op::Cast(a) => self.cast(ty, a),
            Op::Bitcast(a) => self.bitcast(ty, a),
            Op::Splat(a) => self.splat(ty, a),
            Op::Pack(ref scalars) => self.pack(ty, scalars),
            Op::Extract(vector, lane) => vec![self.lanes(vector)[lane as usize]],
            Op::Read(variable) => self.read(variable),
            Op::Load { from, mask } => self.load_from(ty, from, mask),
            Op::Atomic { op, at, operand } => vec![self.atomic(op, at, operand)],
            Op::CompareSwap { at, expected, new } => vec![self.compare_swap(at, expected, new)],
            Op::ImageRead { image, x, y, .. } => self.read_pixel(image, x, y),
            Op::Shuffle { value, .. } => self.get(value),
            Op::Reduce { .. } => unreachable!("legalisation makes shuffles of it"),
        }
    }

    fn index(&mut self, op: IndexOp, a: ValueId, b: ValueId) -> Value {
        let x = self.scalar(a);
        let mut y = self.scalar(b);
        let positive = self.as_constant(b).is_some_and(|divisor| divisor.to_i64() > 0);
        if matches!(op, IndexOp::Div | IndexOp::Rem) && !positive {
            let one = self.int_like(y, 1);
            y = self.b.ins().umax(y, one);
        }
        match op {
            IndexOp::Add => self.b.ins().iadd(x, y),
            IndexOp::Mul => self.b.ins().imul(x, y),
            IndexOp::Div => self.b.ins().udiv(x, y),
            IndexOp::Rem => self.b.ins().urem(x, y),
        }
    }

    pub(super) fn define(&mut self, value: ValueId, parts: Parts) {
        if let Some(offset) = self.layout.values[value.index()] {
            let slot = self.frame_slot(offset);
            self.store(self.kernel.type_of(value), slot, &parts);
        }
        self.values[value.index()] =
            Known { parts: Some(parts), depth: self.depth, ..Known::default() };
        self.defined.push(value);
    }

    pub(super) fn get(&mut self, value: ValueId) -> Parts {
        match &self.values[value.index()] {
            Known { parts: Some(parts), .. } => parts.clone(),
            &Known { leaf: Some(op), .. } => self.op(value, op),
            _ => {
                let offset = self.layout.values[value.index()];
                let slot = self.frame_slot(offset.expect("a value out of reach has a slot"));
                self.load(self.kernel.type_of(value), slot)
            }
        }
    }

    pub(super) fn scalar(&mut self, value: ValueId) -> Value {
        self.get(value)[0]
    }

    pub(super) fn as_constant(&self, value: ValueId) -> Option<Scalar> {
        match self.values[value.index()].leaf {
            Some(&Op::Const(scalar)) => Some(scalar),
            _ => None,
        }
    }

    fn read(&mut self, variable: VariableId) -> Parts {
        let Some(offsets) = &self.layout.variables else {
            return self.variables[variable.index()].iter().map(|&v| self.b.use_var(v)).collect();
        };
        let slot = self.frame_slot(offsets[variable.index()]);
        self.load(self.kernel.variables[variable.index()], slot)
    }

    fn assign(&mut self, variable: VariableId, value: ValueId) {
        let parts = self.get(value);
        if let Some(offsets) = &self.layout.variables {
            let slot = self.frame_slot(offsets[variable.index()]);
            return self.store(self.kernel.type_of(value), slot, &parts);
        }
        for (&register, part) in self.variables[variable.index()].iter().zip(parts) {
            self.b.def_var(register, part);
        }
    }

    /// The address of `symbol`, which gets an argument word at its first use.
    pub(super) fn address_of(&mut self, symbol: Symbol) -> Value {
        let position =
            self.symbols.iter().position(|&known| known == symbol).unwrap_or_else(|| {
                self.symbols.push(symbol);
                self.symbols.len() - 1
            });
        let first = self.layout.first_param + self.kernel.params.len();
        self.argument(first + position, DType::U64)[0]
    }

    /// Calls an `extern "C"` function whose arguments, and results if it has any, are 64 bits wide.
    pub(super) fn call(&mut self, callee: Symbol, args: &[Value], results: usize) -> &[Value] {
        let signature = signature(self.compiler.c_convention(), args.len(), results);
        let signature = self.b.import_signature(signature);
        let callee = self.address_of(callee);
        let call = self.b.ins().call_indirect(signature, callee, args);
        self.b.inst_results(call)
    }
}
