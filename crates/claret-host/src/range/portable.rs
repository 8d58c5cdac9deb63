//! Translates a graph of scalars to Cranelift's IR, for processors with no selector of claret's own.

use claret_spmd::graph::{End, Graph};
use claret_spmd::ir::Sign::{Signed, Unsigned};
use claret_spmd::ir::{
    self as spmd, Atomic, Binary, Comparison, Conversion, Element, Op, Stored, Unary,
};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{
    AtomicRmwOp, BlockArg, Function, InstBuilder, MemFlagsData, Opcode, StackSlot, StackSlotData,
    StackSlotKind, Type, UserFuncName, Value,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use crate::jit::{Compiler, signature};

pub(super) fn function(graph: &Graph, compiler: &Compiler) -> Function {
    let mut function = Function::with_name_signature(
        UserFuncName::default(),
        signature(compiler.entry_convention(), 6, 0),
    );
    let mut context = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(&mut function, &mut context);
    let blocks: Vec<_> = graph.blocks.iter().map(|_| b.create_block()).collect();
    b.append_block_params_for_function_params(blocks[0]);
    let mut translator = Translator {
        stack: b.create_sized_stack_slot(StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            graph.function.stack_bytes,
            4,
        )),
        inputs: b.block_params(blocks[0]).to_vec(),
        values: vec![None; graph.function.nodes.len()],
        source: &graph.function,
        compiler,
        b,
    };
    for (block, &new) in graph.blocks.iter().zip(&blocks) {
        for &parameter in &block.parameters {
            let ty = type_of(graph.function[parameter].ty.element);
            translator.values[parameter.index()] = Some(translator.b.append_block_param(new, ty));
        }
    }
    for (block, &new) in graph.blocks.iter().zip(&blocks) {
        translator.b.switch_to_block(new);
        for &value in &block.nodes {
            translator.values[value.index()] = translator.node(&graph.function[value]);
        }
        match &block.end {
            End::Jump(target, arguments) => {
                let arguments: Vec<BlockArg> =
                    arguments.iter().map(|&it| translator.get(it).into()).collect();
                translator.b.ins().jump(blocks[*target], &arguments)
            }
            End::Branch(condition, [yes, no]) => {
                let condition = translator.get(*condition);
                translator.b.ins().brif(condition, blocks[*yes], &[], blocks[*no], &[])
            }
            End::Return => translator.b.ins().return_(&[]),
        };
    }
    translator.b.seal_all_blocks();
    translator.b.finalize(compiler.faithful.frontend_config());
    function
}

fn type_of(element: Element) -> Type {
    match element {
        Element::Void | Element::Bool => I8,
        Element::I32 => I32,
        Element::I64 | Element::Pointer => I64,
        Element::F32 => F32,
        Element::F64 => F64,
    }
}

struct Translator<'a> {
    b: FunctionBuilder<'a>,
    source: &'a spmd::Function,
    compiler: &'a Compiler,
    stack: StackSlot,
    inputs: Vec<Value>,
    values: Vec<Option<Value>>,
}

impl Translator<'_> {
    fn get(&mut self, value: spmd::Value) -> Value {
        match (self.source.as_constant(value), self.source[value].ty.element) {
            (None, _) => self.values[value.index()].expect("it is defined in an earlier block"),
            (Some(bits), Element::F32) => self.b.ins().f32const(f32::from_bits(bits as u32)),
            (Some(bits), Element::F64) => self.b.ins().f64const(f64::from_bits(bits)),
            (Some(bits), element) => self.b.ins().iconst(type_of(element), bits as i64),
        }
    }

    fn apply(&mut self, opcode: Opcode, ty: Type, x: Value) -> Value {
        let (inst, dfg) = self.b.ins().Unary(opcode, ty, x);
        dfg.first_result(inst)
    }

    fn combine(&mut self, opcode: Opcode, x: Value, y: Value) -> Value {
        let ty = self.b.func.dfg.value_type(x);
        let (inst, dfg) = self.b.ins().Binary(opcode, ty, x, y);
        dfg.first_result(inst)
    }

    fn node(&mut self, node: &spmd::Node) -> Option<Value> {
        let ty = type_of(node.ty.element);
        let flags = MemFlagsData::new();
        let operands: Vec<_> = node.operands.iter().map(|&it| self.get(it)).collect();
        Some(match (node.op, &operands[..]) {
            (Op::Input(input), _) => self.inputs[input as usize],
            (Op::Stack, _) => self.b.ins().stack_addr(I64, self.stack, 0),
            (Op::Unary(op), &[x]) => self.unary(op, ty, x),
            (Op::Binary(op), &[x, y]) if ty.is_float() => self.float_binary(op, x, y),
            (Op::Binary(op), &[x, y]) => self.integer_binary(op, ty, x, y),
            (Op::Compare(op), &[x, y]) => self.compare(op, x, y),
            (Op::Convert(op), &[x]) => self.convert(op, ty, x),
            (Op::Fma, &[x, y, z]) => self.b.ins().fma(x, y, z),
            (Op::Select, &[condition, x, y]) => self.b.ins().select(condition, x, y),
            (Op::Load(access), &[address]) => match access.stored {
                Stored::Whole => self.b.ins().load(ty, flags, address, 0),
                Stored::Byte(Signed) => self.b.ins().sload8(ty, flags, address, 0),
                Stored::Byte(Unsigned) => self.b.ins().uload8(ty, flags, address, 0),
                Stored::Short(Signed) => self.b.ins().sload16(ty, flags, address, 0),
                Stored::Short(Unsigned) => self.b.ins().uload16(ty, flags, address, 0),
            },
            (Op::Atomic(Atomic::CompareSwap, _), &[address, expected, new]) => {
                self.b.ins().atomic_cas(flags, address, expected, new)
            }
            (Op::Atomic(update, _), &[address, x]) => {
                let op =
                    if update == Atomic::Exchange { AtomicRmwOp::Xchg } else { AtomicRmwOp::Add };
                self.b.ins().atomic_rmw(ty, flags, op, address, x)
            }
            _ => {
                self.effect(node.op, &operands);
                return None;
            }
        })
    }

    fn effect(&mut self, op: Op, operands: &[Value]) {
        let flags = MemFlagsData::new();
        match (op, operands) {
            (Op::Store(access), &[address, value]) => match access.stored {
                Stored::Whole => self.b.ins().store(flags, value, address, 0),
                Stored::Byte(_) => self.b.ins().istore8(flags, value, address, 0),
                Stored::Short(_) => self.b.ins().istore16(flags, value, address, 0),
            },
            (Op::Fence, _) => self.b.ins().fence(),
            (Op::Invoke(helper), words) => {
                let signature =
                    self.b.import_signature(signature(self.compiler.c_convention(), 1, 0));
                let callee = self.b.ins().iconst(I64, helper as i64);
                self.b.ins().call_indirect(signature, callee, words)
            }
            _ => unreachable!("{op:?} is not legal on scalars"),
        };
    }

    fn unary(&mut self, op: Unary, ty: Type, x: Value) -> Value {
        let opcode = match op {
            Unary::Neg => Opcode::Fneg,
            Unary::Abs => Opcode::Fabs,
            Unary::Sqrt => Opcode::Sqrt,
            Unary::Floor => Opcode::Floor,
            Unary::Ceil => Opcode::Ceil,
            Unary::Trunc => Opcode::Trunc,
            Unary::Round => Opcode::Nearest,
            Unary::LeadingZeros => Opcode::Clz,
            Unary::TrailingZeros => Opcode::Ctz,
            Unary::Popcount => Opcode::Popcnt,
            Unary::SpreadSign(bits) => {
                let low = self.b.ins().ireduce(if bits == 8 { I8 } else { I16 }, x);
                return self.b.ins().sextend(ty, low);
            }
        };
        self.apply(opcode, ty, x)
    }

    fn float_binary(&mut self, op: Binary, x: Value, y: Value) -> Value {
        let opcode = match op {
            Binary::Add => Opcode::Fadd,
            Binary::Sub => Opcode::Fsub,
            Binary::Mul => Opcode::Fmul,
            Binary::Div(_) => Opcode::Fdiv,
            _ => {
                let order = if op == Binary::Min(Signed) {
                    FloatCC::LessThan
                } else {
                    FloatCC::GreaterThan
                };
                let is_first = self.b.ins().fcmp(order, x, y);
                return self.b.ins().select(is_first, x, y);
            }
        };
        self.combine(opcode, x, y)
    }

    fn integer_binary(&mut self, op: Binary, ty: Type, x: Value, y: Value) -> Value {
        let opcode = match op {
            Binary::Add => Opcode::Iadd,
            Binary::Sub => Opcode::Isub,
            Binary::Mul => Opcode::Imul,
            Binary::MulHigh(Signed) => Opcode::Smulhi,
            Binary::MulHigh(Unsigned) => Opcode::Umulhi,
            Binary::Min(Signed) => Opcode::Smin,
            Binary::Min(Unsigned) => Opcode::Umin,
            Binary::Max(Signed) => Opcode::Smax,
            Binary::Max(Unsigned) => Opcode::Umax,
            Binary::And => Opcode::Band,
            Binary::Or => Opcode::Bor,
            Binary::Xor => Opcode::Bxor,
            Binary::Shl => Opcode::Ishl,
            Binary::Shr(Signed) => Opcode::Sshr,
            Binary::Shr(Unsigned) => Opcode::Ushr,
            Binary::RotateLeft => Opcode::Rotl,
            Binary::Div(Signed) => return self.divide(Opcode::Sdiv, ty, x, y),
            Binary::Div(Unsigned) => return self.divide(Opcode::Udiv, ty, x, y),
            Binary::Rem(Signed) => return self.divide(Opcode::Srem, ty, x, y),
            Binary::Rem(Unsigned) => return self.divide(Opcode::Urem, ty, x, y),
            Binary::MulHalves => unreachable!("only vectors are multiplied in halves"),
        };
        self.combine(opcode, x, y)
    }

    /// The divisors that can trap, 0 and a signed -1, are replaced by 1, and the dividend is negated.
    fn divide(&mut self, opcode: Opcode, ty: Type, x: Value, y: Value) -> Value {
        let limit =
            self.b.ins().iconst(ty, i64::from(matches!(opcode, Opcode::Sdiv | Opcode::Srem)));
        let shifted = self.b.ins().iadd(y, limit);
        let is_special = self.b.ins().icmp(IntCC::UnsignedLessThanOrEqual, shifted, limit);
        let one = self.b.ins().iconst(ty, 1);
        let negated = self.b.ins().ineg(x);
        let dividend = self.b.ins().select(is_special, negated, x);
        let divisor = self.b.ins().select(is_special, one, y);
        self.combine(opcode, dividend, divisor)
    }

    fn compare(&mut self, op: Comparison, x: Value, y: Value) -> Value {
        let (of_floats, of_integers) = match op {
            Comparison::Eq => (FloatCC::Equal, IntCC::Equal),
            Comparison::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
            Comparison::Lt(Signed) => (FloatCC::LessThan, IntCC::SignedLessThan),
            Comparison::Lt(Unsigned) => (FloatCC::LessThan, IntCC::UnsignedLessThan),
            Comparison::Le(Signed) => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            Comparison::Le(Unsigned) => (FloatCC::LessThanOrEqual, IntCC::UnsignedLessThanOrEqual),
        };
        let is_float = self.b.func.dfg.value_type(x).is_float();
        if is_float {
            self.b.ins().fcmp(of_floats, x, y)
        } else {
            self.b.ins().icmp(of_integers, x, y)
        }
    }

    fn convert(&mut self, op: Conversion, ty: Type, x: Value) -> Value {
        let opcode = match op {
            Conversion::Bits => return self.b.ins().bitcast(ty, MemFlagsData::new(), x),
            Conversion::Extend(Signed) => Opcode::Sextend,
            Conversion::Extend(Unsigned) => Opcode::Uextend,
            Conversion::Truncate => Opcode::Ireduce,
            Conversion::ToFloat(Signed) => Opcode::FcvtFromSint,
            Conversion::ToFloat(Unsigned) => Opcode::FcvtFromUint,
            Conversion::ToInt(Signed) => Opcode::FcvtToSintSat,
            Conversion::ToInt(Unsigned) => Opcode::FcvtToUintSat,
            Conversion::Resize if ty == F64 => Opcode::Fpromote,
            Conversion::Resize => Opcode::Fdemote,
            _ => unreachable!("{op:?} is not legal on scalars"),
        };
        self.apply(opcode, ty, x)
    }
}
