//! What a gang does one work-item at a time: calls, atomic updates, and accesses with no instruction.

use smallvec::smallvec;

use super::Vectorizer;
use crate::ir::Sign::Unsigned;
use crate::ir::{
    Access, Atomic, Binary, Comparison, Element, Node, Op, Type, Unary, Unrolling, Value, Values,
};

/// The stack that a vector of any type takes.
const VECTOR_BYTES: u32 = 128;

impl Vectorizer<'_> {
    /// Runs `body` for each running work-item, in order, on its lanes of `inputs`. Inputs may also be
    /// scalars. Gives vectors of the `outputs` that it gives.
    pub(super) fn serially(
        &self,
        inputs: &[Value],
        outputs: &[Element],
        body: impl FnOnce(&[Value]) -> Values,
    ) -> Values {
        let b = self.b;
        let stack = b.stack((inputs.len() + outputs.len()) as u32 * VECTOR_BYTES);
        let home = |start, number: usize| {
            b.with(Binary::Add, start, number as i64 * i64::from(VECTOR_BYTES))
        };
        for (number, &input) in inputs.iter().enumerate().filter(|it| b.type_of(*it.1).is_vector())
        {
            b.store(Access::WHOLE, home(stack, number), input);
        }
        b.repeat(Unrolling::Unwanted, &[self.mask_bits()], |done, parameters| {
            let bits = parameters[0];
            let lane = b.resize(Element::I64, Unsigned, b.unary(Unary::TrailingZeros, bits));
            let place = |number, element: Element| {
                home(
                    b.binary(Binary::Add, stack, b.with(Binary::Mul, lane, element.size().into())),
                    number,
                )
            };
            let own = |(number, &input): (usize, &Value)| match b.type_of(input) {
                ty if ty.is_vector() => {
                    b.load(Access::WHOLE, ty.scalar(), place(number, ty.element))
                }
                _ => input,
            };
            let results = body(&inputs.iter().enumerate().map(own).collect::<Values>());
            for (number, (&element, result)) in (inputs.len()..).zip(outputs.iter().zip(results)) {
                b.store(Access::WHOLE, place(number, element), result);
            }
            let rest = b.binary(Binary::And, bits, b.with(Binary::Add, bits, -1));
            b.when(b.compare_with(Comparison::Eq, rest, 0), || b.jump(done, &[]));
            smallvec![rest]
        });
        let gathered = |(number, &element)| {
            b.load(Access::WHOLE, self.vector_type(element), home(stack, number))
        };
        (inputs.len()..).zip(outputs).map(gathered).collect()
    }

    fn mask_bits(&self) -> Value {
        self.b.add_node(Op::MaskBits, Type::I32, &[self.mask])
    }

    /// A scalar if `old` is uniform, and otherwise a vector.
    pub(super) fn narrowest(&self, old: Value) -> Value {
        if self.shape(old).is_uniform() { self.first(old) } else { self.vector(old) }
    }

    pub(super) fn call(&self, node: &Node) -> Values {
        let b = self.b;
        let words: Values = node.operands.iter().map(|&word| self.narrowest(word)).collect();
        let outputs = vec![Element::I64; node.ty.lanes.into()];
        self.serially(&words, &outputs, |words| b.unpack(b.add_node(node.op, node.ty, words)))
    }

    pub(super) fn atomic(&self, node: &Node) -> Value {
        let b = self.b;
        let parts = self.source[node.operands[0]].operands.iter().chain(&node.operands[1..]);
        let inputs: Values = parts.map(|&part| self.narrowest(part)).collect();
        let update = |inputs: &[Value]| {
            let mut operands = Values::from(&inputs[1..]);
            operands[0] = b.add_node(Op::Address, Type::I64, &inputs[..2]);
            b.add_node(node.op, node.ty, &operands)
        };
        let is_sum = matches!(node.op, Op::Atomic(Atomic::Combine(Binary::Add), _));
        if !is_sum || inputs.iter().any(|&input| b.type_of(input).is_vector()) {
            return self.serially(&inputs, &[node.ty.element], |inputs| smallvec![update(inputs)])
                [0];
        }
        // All add the same to one counter. Each then sees what the lanes before it would have left.
        let multiple = |bits, step| {
            b.binary(
                Binary::Mul,
                b.resize(node.ty.element, Unsigned, b.unary(Unary::Popcount, bits)),
                step,
            )
        };
        let old = update(&[inputs[0], inputs[1], multiple(self.mask_bits(), inputs[2])]);
        let splat = |scalar| b.splat(scalar, self.lanes);
        let lower_lanes = b.lanes_of(self.vector_type(Element::I32), |lane| (1 << lane) - 1);
        let earlier = b.binary(Binary::And, splat(self.mask_bits()), lower_lanes);
        b.binary(Binary::Add, splat(old), multiple(earlier, splat(inputs[2])))
    }
}
