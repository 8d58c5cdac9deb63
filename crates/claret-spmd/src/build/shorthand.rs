//! A method for each common operation.

use super::Builder;
use crate::abi::Input;
use crate::ir::{
    Access, Binary, Comparison, Conversion, Element, Node, Op, Sign, Stored, Type, Unary, Value,
    Values, Variable,
};

#[allow(missing_docs)]
impl Builder {
    pub fn type_of(&self, value: Value) -> Type {
        self.function()[value].ty
    }

    pub(crate) fn node(&self, value: Value) -> Node {
        self.function()[value].clone()
    }

    /// The bits in every lane of `value`, if it is such a constant.
    pub fn as_constant(&self, value: Value) -> Option<u64> {
        self.function().as_constant(value)
    }

    pub(crate) fn as_integer(&self, value: Value) -> Option<i64> {
        self.function().as_integer(value)
    }

    pub(crate) fn as_binary(&self, value: Value, op: Binary) -> Option<(Value, Value)> {
        self.function().as_binary(value, op)
    }

    /// The operands of `value`, if it is the result of `op` with a constant on the right.
    pub(crate) fn as_binary_with(&self, value: Value, op: Binary) -> Option<(Value, i64)> {
        let (left, right) = self.as_binary(value, op)?;
        Some((left, self.as_integer(right)?))
    }

    /// The low bits of `bits` in every lane.
    pub fn constant(&self, ty: Type, bits: u64) -> Value {
        self.add_node(Op::Const(bits & ty.element.all_ones()), ty, &[])
    }

    pub fn int(&self, ty: Type, value: i64) -> Value {
        self.constant(ty, value as u64)
    }

    pub fn float(&self, ty: Type, value: f64) -> Value {
        let single = (value as f32).to_bits().into();
        self.constant(ty, if ty.element == Element::F32 { single } else { value.to_bits() })
    }

    pub fn zero(&self, ty: Type) -> Value {
        self.constant(ty, 0)
    }

    /// A constant with what `lane` gives in each lane.
    pub(crate) fn lanes_of(&self, ty: Type, lane: impl Fn(i64) -> i64) -> Value {
        let lanes = (0..ty.lanes).map(|number| self.int(ty.scalar(), lane(number.into())));
        self.pack(&lanes.collect::<Values>())
    }

    pub fn input(&self, input: Input) -> Value {
        self.add_node(Op::Input(input), Type::I64, &[])
    }

    /// The scalar at `offset` in the argument block.
    pub fn argument(&self, ty: Type, offset: usize) -> Value {
        self.add_node(Op::Argument(offset as u32), ty, &[])
    }

    pub fn unary(&self, op: Unary, x: Value) -> Value {
        self.add_node(Op::Unary(op), self.type_of(x), &[x])
    }

    pub fn binary(&self, op: Binary, a: Value, b: Value) -> Value {
        self.add_node(Op::Binary(op), self.type_of(a), &[a, b])
    }

    /// `op` with a constant on the right.
    pub fn with(&self, op: Binary, a: Value, b: i64) -> Value {
        self.binary(op, a, self.int(self.type_of(a), b))
    }

    pub fn compare(&self, op: Comparison, a: Value, b: Value) -> Value {
        self.add_node(Op::Compare(op), self.type_of(a).with(Element::Bool), &[a, b])
    }

    /// `op` with a constant on the right.
    pub fn compare_with(&self, op: Comparison, a: Value, b: i64) -> Value {
        self.compare(op, a, self.int(self.type_of(a), b))
    }

    pub fn convert(&self, op: Conversion, to: Element, x: Value) -> Value {
        self.add_node(Op::Convert(op), self.type_of(x).with(to), &[x])
    }

    /// The same bits as another element of the same size.
    pub fn bitcast(&self, to: Element, x: Value) -> Value {
        self.convert(Conversion::Bits, to, x)
    }

    /// An integer, extended or truncated as `to` needs. Anything else stays as it is.
    pub fn resize(&self, to: Element, sign: Sign, x: Value) -> Value {
        match (self.type_of(x).element, to) {
            (Element::I32, Element::I64) => self.convert(Conversion::Extend(sign), to, x),
            (Element::I64, Element::I32) => self.convert(Conversion::Truncate, to, x),
            _ => x,
        }
    }

    /// What storing `x` and loading it again would give.
    pub fn wrap(&self, stored: Stored, x: Value) -> Value {
        match stored {
            Stored::Whole => x,
            Stored::Byte(Sign::Unsigned) => self.with(Binary::And, x, 0xff),
            Stored::Short(Sign::Unsigned) => self.with(Binary::And, x, 0xffff),
            Stored::Byte(Sign::Signed) => self.unary(Unary::SpreadSign(8), x),
            Stored::Short(Sign::Signed) => self.unary(Unary::SpreadSign(16), x),
        }
    }

    pub fn fma(&self, a: Value, b: Value, c: Value) -> Value {
        self.add_node(Op::Fma, self.type_of(a), &[a, b, c])
    }

    pub fn select(&self, condition: Value, then: Value, otherwise: Value) -> Value {
        self.add_node(Op::Select, self.type_of(then), &[condition, then, otherwise])
    }

    /// Every bit inverted, so the opposite of a condition.
    pub fn not(&self, x: Value) -> Value {
        self.with(Binary::Xor, x, -1)
    }

    pub(crate) fn any(&self, mask: Value) -> Value {
        self.add_node(Op::Any, Type::BOOL, &[mask])
    }

    pub(crate) fn none(&self, mask: Value) -> Value {
        self.not(self.any(mask))
    }

    pub fn splat(&self, x: Value, lanes: u8) -> Value {
        self.add_node(Op::Splat, self.type_of(x).element.vector(lanes), &[x])
    }

    /// A vector of these scalars, or the scalar if there is one.
    pub fn pack(&self, lanes: &[Value]) -> Value {
        self.add_node(Op::Pack, self.type_of(lanes[0]).element.vector(lanes.len() as u8), lanes)
    }

    pub fn extract(&self, vector: Value, lane: u8) -> Value {
        self.add_node(Op::Extract(lane), self.type_of(vector).scalar(), &[vector])
    }

    /// Each lane of `vector`.
    pub fn unpack(&self, vector: Value) -> Values {
        (0..self.type_of(vector).lanes).map(|lane| self.extract(vector, lane)).collect()
    }

    /// A vector of `lanes` lanes, each of which `pick` numbers among those of `a` and then `b`.
    pub(crate) fn shuffle(&self, a: Value, b: Value, lanes: u8, pick: impl Fn(u8) -> u8) -> Value {
        let picks =
            std::array::from_fn(|lane| if lane < lanes.into() { pick(lane as u8) } else { 0 });
        self.add_node(Op::Shuffle(picks), self.type_of(a).element.vector(lanes), &[a, b])
    }

    /// `pointer`, so many `bytes` further on. They are an `I64`.
    pub fn advance(&self, pointer: Value, bytes: Value) -> Value {
        self.add_node(Op::Advance, Type::POINTER, &[pointer, bytes])
    }

    pub fn advance_by(&self, pointer: Value, bytes: i64) -> Value {
        self.advance(pointer, self.int(Type::I64, bytes))
    }

    /// A pointer to the start of what an entry's `input` has the address of.
    pub fn pointer_to(&self, input: Input) -> Value {
        self.convert(Conversion::FromAddress, Element::Pointer, self.input(input))
    }

    pub fn load(&self, access: Access, ty: Type, address: Value) -> Value {
        self.add_node(Op::Load(access), ty, &[address])
    }

    pub fn store(&self, access: Access, address: Value, value: Value) {
        self.perform(Op::Store(access), &[address, value]);
    }

    pub fn read(&self, variable: Variable) -> Value {
        let ty = self.function().variables[variable.index()];
        self.add_node(Op::Read(variable), ty, &[])
    }

    pub fn write(&self, variable: Variable, value: Value) {
        self.perform(Op::Write(variable), &[value]);
    }

    /// Calls `helper` on `I64` words, and gives the first so many that it leaves.
    pub fn call(&self, helper: crate::abi::Helper, words: &[Value], results: u8) -> Values {
        let address = (helper as *const ()).expose_provenance() as u64;
        self.unpack(self.add_node(Op::Call(address), Element::I64.vector(results.max(1)), words))
    }
}
