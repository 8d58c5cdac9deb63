//! Translates kernel IR, with the edge cases that [`Scalar`] gives its operations. That serves whole
//! kernels from the Rust builder, and the maths library, which OpenCL C's built-ins share.

use claret_kernel::ir::{self as kernel, Address, AtomicOp, Space, Stmt, ValueId};
use claret_kernel::{BinaryOp, DType, Kernel, Scalar, UnaryOp, math};
use smallvec::smallvec;

use crate::abi::{ALIGNMENT, FIRST_ARGUMENT, Input};
use crate::ir::Sign::{self, Signed};
use crate::ir::{
    Access, Atomic, Binary, Comparison, Conversion, Element, Op, Query, Sharing, Type, Unary,
    Unrolling, Value, Values, Variable,
};
use crate::{Arm, Builder, Program, Typed};

/// A kernel from the Rust builder. Its arguments are words: its buffers' addresses, and its scalars.
#[allow(missing_docs)]
pub struct Imported {
    pub program: Program,
    pub local_bytes: usize,
}

/// `None` if `source`, which is [legal](claret_kernel::legalize), has what only an emulated GPU has.
pub fn import(source: &Kernel) -> Option<Imported> {
    let mut is_plain = !source.buffers.iter().any(|it| matches!(it.space, Space::Image { .. }));
    kernel::walk(&source.body, &mut |stmt| {
        is_plain &= match stmt {
            Stmt::Let(_, op) => {
                !matches!(op, kernel::Op::Shuffle { .. } | kernel::Op::Reduce { .. })
            }
            Stmt::Assign(..) | Stmt::Store { .. } | Stmt::Barrier => true,
            _ => !stmt.blocks().is_empty(),
        };
    });
    if !is_plain {
        return None;
    }
    let b = &Builder::default();
    let mut importer = Importer::new(b, source);
    let mut words = (FIRST_ARGUMENT..).step_by(size_of::<u64>());
    let mut argument = |ty| b.argument(ty, words.next().expect("it has no end"));
    let mut local_bytes = 0;
    for buffer in &source.buffers {
        let bytes = |len: u32| len * buffer.dtype.size() as u32;
        importer.buffers.push(match buffer.space {
            Space::Local { len } => {
                let start = local_bytes;
                local_bytes += (bytes(len) as usize).next_multiple_of(ALIGNMENT);
                b.advance_by(b.pointer_to(Input::Scratch), start as i64)
            }
            Space::Alias { of } => *importer.buffers.get(of.index())?,
            Space::Private { len } => b.slot(bytes(len), 8),
            _ => b.convert(Conversion::FromAddress, Element::Pointer, argument(Type::I64)),
        });
    }
    for &dtype in &source.params {
        let held = in_memory(dtype);
        let value = b.wrapped(held, argument(Element::of(held).vector(1)));
        importer.params.push(b.cast(value, dtype).value);
    }
    importer.block(&source.body);
    Some(Imported { program: Program::new(&source.name, b.take()), local_bytes })
}

impl Builder {
    /// Adds what `body` writes in kernel IR, on these `arguments`, and gives its results.
    pub fn inline(
        &self,
        arguments: &[Typed],
        body: impl for<'k> FnOnce(&[claret_kernel::Value<'k>]) -> Vec<claret_kernel::Value<'k>>,
    ) -> Vec<Typed> {
        let k = claret_kernel::Builder::new("", [1; 3]);
        let declare = |it: &Typed| k.declare(it.dtype.vector(self.type_of(it.value).lanes.into()));
        let inputs: Vec<_> = arguments.iter().map(declare).collect();
        // A value that is assigned to a variable is not dropped as unused.
        let outputs: Vec<_> =
            body(&inputs).into_iter().inspect(|&it| _ = k.variable(it)).map(|it| it.id()).collect();
        let source = k.finish();
        let mut importer = Importer::new(self, &source);
        for (input, argument) in inputs.iter().zip(arguments) {
            importer.values[input.id().index()] = Some(argument.value);
        }
        importer.block(&source.body);
        outputs.into_iter().map(|output| importer.typed(output)).collect()
    }
}

struct Importer<'a> {
    b: &'a Builder,
    source: &'a Kernel,
    values: Vec<Option<Value>>,
    variables: Vec<Variable>,
    buffers: Vec<Value>,
    params: Vec<Value>,
}

impl<'a> Importer<'a> {
    fn new(b: &'a Builder, source: &'a Kernel) -> Self {
        let variables = source.variables.iter().map(|&ty| b.variable(ty.into())).collect();
        let values = vec![None; source.values.len()];
        Self { b, source, values, variables, buffers: Vec::new(), params: Vec::new() }
    }

    /// A value that was skipped, as code that cannot be reached is, may be anything.
    fn get(&self, id: ValueId) -> Value {
        self.values[id.index()].unwrap_or_else(|| self.b.zero(self.source.type_of(id).into()))
    }

    fn typed(&self, id: ValueId) -> Typed {
        Typed { value: self.get(id), dtype: self.source.type_of(id).dtype }
    }

    fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            self.stmt(stmt);
        }
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let b = self.b;
        match stmt {
            Stmt::Let(id, op) => {
                self.values[id.index()] = Some(self.op(self.source.type_of(*id), op))
            }
            Stmt::Assign(variable, value) => {
                b.write(self.variables[variable.index()], self.get(*value))
            }
            Stmt::Store { to, value } => {
                let value = self.typed(*value);
                let value = b.cast(value, in_memory(value.dtype));
                b.store(Access::of(value.dtype), self.pointer(*to), value.value);
            }
            Stmt::If { condition, then, otherwise } => {
                b.branch(self.get(*condition), |arm| {
                    self.block(if arm == Arm::Then { then } else { otherwise });
                    Values::new()
                });
            }
            Stmt::For { counter, start, end, step, body } => {
                let [start, end, step] =
                    [start, end, step].map(|&it| b.resize(Element::I64, Signed, self.get(it)));
                let element = Element::of(self.source.type_of(*counter).dtype);
                // It counts in 64 bits, so that the last step cannot wrap.
                b.repeat(Unrolling::Unstated, &[start], |done, count| {
                    b.when(b.compare(Comparison::Le(Signed), end, count[0]), || b.jump(done, &[]));
                    self.values[counter.index()] = Some(b.resize(element, Signed, count[0]));
                    self.block(body);
                    smallvec![b.binary(Binary::Add, count[0], step)]
                });
            }
            Stmt::While { test, condition, body } => {
                b.repeat(Unrolling::Unstated, &[], |done, _| {
                    self.block(test);
                    b.when(b.not(self.get(*condition)), || b.jump(done, &[]));
                    self.block(body);
                    Values::new()
                });
            }
            Stmt::Barrier => b.perform(Op::Barrier, &[]),
            _ => unreachable!("only an emulated GPU has {stmt:?}"),
        }
    }

    fn pointer(&self, address: Address) -> Value {
        let b = self.b;
        let size = self.source.buffer(address.buffer).dtype.size();
        let index = b.resize(Element::I64, Signed, self.get(address.index));
        b.advance(self.buffers[address.buffer.index()], b.with(Binary::Mul, index, size as i64))
    }

    fn op(&self, ty: claret_kernel::Type, op: &kernel::Op) -> Value {
        use kernel::Op as Source;
        let b = self.b;
        let lanes = ty.lanes as u8;
        let query = |query, dimension| {
            b.resize(Element::I32, Signed, b.add_node(Op::Query(query, dimension), Type::I64, &[]))
        };
        match *op {
            Source::Const(scalar) => b.number(scalar, lanes).value,
            Source::Param(number) => self.params[number as usize],
            Source::LocalId(it) if self.source.group_size[usize::from(it)] == 1 => {
                b.zero(Type::I32)
            }
            Source::LocalId(dimension) => query(Query::LocalId, dimension),
            Source::GroupId(dimension) => query(Query::GroupId, dimension),
            Source::GroupCount(dimension) => query(Query::GroupCount, dimension),
            Source::Unary(op, x) => unary(b, op, self.typed(x)).value,
            Source::Binary(op, x, y) => binary(b, op, self.typed(x), self.typed(y)).value,
            Source::Index(op, x, y) => {
                let natural = |id| Typed { value: self.get(id), dtype: ty.dtype.unsigned() };
                b.arithmetic(op.into(), natural(x), natural(y)).value
            }
            Source::MulAdd(x, y, z) => {
                // A product of halves is exact in an `F64`, and so near enough is the sum.
                let dtype = if ty.dtype == DType::F16 { DType::F64 } else { ty.dtype };
                let [x, y, z] = [x, y, z].map(|it| b.cast(self.typed(it), dtype).value);
                b.cast(Typed { value: b.fma(x, y, z), dtype }, ty.dtype).value
            }
            Source::Select { condition, then, otherwise } => {
                b.select(self.get(condition), self.get(then), self.get(otherwise))
            }
            Source::Cast(x) => saturating_cast(b, self.typed(x), ty.dtype).value,
            Source::Bitcast(x) => b.reinterpret(self.typed(x), ty.dtype).value,
            Source::Splat(x) => b.splat(self.get(x), lanes),
            Source::Pack(ref scalars) => {
                b.pack(&scalars.iter().map(|&it| self.get(it)).collect::<Values>())
            }
            Source::Extract(vector, lane) => b.extract(self.get(vector), lane as u8),
            Source::Read(variable) => b.read(self.variables[variable.index()]),
            Source::Load { from, mask } => self.load(ty, from, mask),
            Source::Atomic { op, at, operand } => {
                self.atomic(atomic_update(op, Sign::of(ty.dtype)), at, &[operand])
            }
            Source::CompareSwap { at, expected, new } => {
                self.atomic(Atomic::CompareSwap, at, &[expected, new])
            }
            _ => unreachable!("only an emulated GPU has {op:?}"),
        }
    }

    fn load(&self, ty: claret_kernel::Type, from: Address, mask: Option<ValueId>) -> Value {
        let b = self.b;
        let dtype = in_memory(ty.dtype);
        let held = dtype.vector(ty.lanes).into();
        let is_wanted = mask.map_or_else(|| b.constant(Type::BOOL, 1), |mask| self.get(mask));
        let loaded = b.branch(is_wanted, |arm| match arm {
            Arm::Then => smallvec![b.load(Access::of(dtype), held, self.pointer(from))],
            Arm::Else => smallvec![b.zero(held)],
        });
        let value = loaded.first().copied().unwrap_or_else(|| b.zero(held));
        b.cast(Typed { value, dtype }, ty.dtype).value
    }

    fn atomic(&self, update: Atomic, at: Address, operands: &[ValueId]) -> Value {
        let is_global = matches!(self.source.buffer(at.buffer).space, Space::Global { .. });
        let sharing = if is_global { Sharing::Device } else { Sharing::Group };
        let operands: Values =
            [self.pointer(at)].into_iter().chain(operands.iter().map(|&it| self.get(it))).collect();
        self.b.add_node(Op::Atomic(update, sharing), self.b.type_of(operands[1]), &operands)
    }
}

fn in_memory(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

fn atomic_update(op: AtomicOp, sign: Sign) -> Atomic {
    Atomic::Combine(match op {
        AtomicOp::Exchange => return Atomic::Exchange,
        AtomicOp::Add => Binary::Add,
        AtomicOp::Min => Binary::Min(sign),
        AtomicOp::Max => Binary::Max(sign),
        AtomicOp::And => Binary::And,
        AtomicOp::Or => Binary::Or,
        AtomicOp::Xor => Binary::Xor,
    })
}

fn like(b: &Builder, x: Typed, number: Scalar) -> Typed {
    b.number(number, b.type_of(x.value).lanes)
}

fn choose(b: &Builder, condition: Typed, then: Typed, otherwise: Typed) -> Typed {
    Typed { value: b.select(condition.value, then.value, otherwise.value), ..then }
}

fn unary(b: &Builder, op: UnaryOp, x: Typed) -> Typed {
    let dtype = x.dtype;
    let plain = |op| Typed { value: b.unary(op, x.value), dtype };
    let bits = || b.wrapped(dtype.unsigned(), x.value).value;
    match op {
        UnaryOp::Neg => b.negate(x),
        UnaryOp::Not => b.complement(x),
        _ if dtype == DType::F16 => {
            let wide = unary(b, op, b.cast(x, DType::F32));
            if wide.dtype == DType::Bool { wide } else { b.cast(wide, dtype) }
        }
        UnaryOp::Abs if dtype.is_signed() => b.arithmetic(BinaryOp::Max, x, b.negate(x)),
        UnaryOp::Abs if dtype.is_int() => x,
        UnaryOp::Abs => plain(Unary::Abs),
        UnaryOp::Popcount => Typed { value: b.unary(Unary::Popcount, bits()), dtype },
        UnaryOp::Clz => {
            let spare = 32_u32.saturating_sub(dtype.bits());
            Typed {
                value: b.with(Binary::Sub, b.unary(Unary::LeadingZeros, bits()), spare.into()),
                dtype,
            }
        }
        UnaryOp::Sqrt => plain(Unary::Sqrt),
        UnaryOp::Floor => plain(Unary::Floor),
        UnaryOp::Ceil => plain(Unary::Ceil),
        UnaryOp::Trunc => plain(Unary::Trunc),
        UnaryOp::Round => plain(Unary::Round),
        UnaryOp::IsNan => b.arithmetic(BinaryOp::Ne, x, x),
        UnaryOp::IsInf => {
            b.arithmetic(BinaryOp::Eq, plain(Unary::Abs), like(b, x, Scalar::highest(dtype)))
        }
        _ => b.inline(&[x], |x| vec![math::fused(op, x[0])])[0],
    }
}

fn binary(b: &Builder, op: BinaryOp, x: Typed, y: Typed) -> Typed {
    let dtype = x.dtype;
    let number = |value| like(b, x, Scalar::int(dtype, value));
    let plain = || b.arithmetic(op, x, y);
    match op {
        BinaryOp::Pow | BinaryOp::Rem if dtype.is_float() => {
            let wide = [x, y].map(|it| b.cast(it, dtype.accumulator()));
            let function =
                b.inline(&wide, |it| math::binary(op, it[0], it[1]).into_iter().collect());
            b.cast(function[0], dtype)
        }
        BinaryOp::Min | BinaryOp::Max if dtype.is_float() => {
            choose(b, unary(b, UnaryOp::IsNan, x), x, plain())
        }
        BinaryOp::Div | BinaryOp::Rem if dtype.is_int() => {
            choose(b, b.arithmetic(BinaryOp::Eq, y, number(0)), number(0), plain())
        }
        BinaryOp::Shl | BinaryOp::Shr => {
            let unsigned = |it| b.reinterpret(it, dtype.unsigned());
            let is_short =
                b.arithmetic(BinaryOp::Lt, unsigned(y), unsigned(number(dtype.bits().into())));
            let keeps_sign = op == BinaryOp::Shr && dtype.is_signed();
            let emptied = if keeps_sign {
                b.arithmetic(op, x, number(i64::from(dtype.bits()) - 1))
            } else {
                number(0)
            };
            choose(b, is_short, plain(), emptied)
        }
        _ => plain(),
    }
}

fn saturating_cast(b: &Builder, x: Typed, to: DType) -> Typed {
    if !(x.dtype.is_float() && to.is_int()) {
        return b.cast(x, to);
    }
    let x = b.cast(x, x.dtype.accumulator());
    let lowest = Scalar::lowest(to);
    let highest = Scalar::highest(to);
    let float = |limit: Scalar| like(b, x, limit.cast(x.dtype));
    let converted = b.cast(b.arithmetic(BinaryOp::Max, x, float(lowest)), to);
    let limited =
        choose(b, b.arithmetic(BinaryOp::Le, float(highest), x), like(b, x, highest), converted);
    choose(b, unary(b, UnaryOp::IsNan, x), like(b, x, Scalar::zero(to)), limited)
}
