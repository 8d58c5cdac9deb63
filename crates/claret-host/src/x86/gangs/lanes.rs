//! Building vectors, taking them apart, and shuffling them. Shuffles move 32-bit *words*.

use claret_spmd::ir::{Element, Node, Op, Type, Value};
use regalloc2::{RegClass, VReg};
use smallvec::smallvec;

use super::operands::{Source, Step};
use super::vector::sized_form;
use super::{Parts, Selector};
use crate::x86::encode::Vector::*;
use crate::x86::encode::{Alu, Isa, Rm, Shift, Size};
use crate::x86::writer::Select;

/// A word of a shuffle's result.
#[derive(Clone, Copy)]
struct Pick {
    /// Its number among the parts of both operands.
    source: usize,
    word: u64,
}

impl Selector<'_> {
    pub(super) fn lanes(&mut self, node: &Node) -> Parts {
        let ty = node.ty;
        let first = node.operands[0];
        match node.op {
            Op::Splat if ty.element == Element::Bool => smallvec![self.spread(first, ty.lanes)],
            Op::Splat => smallvec![self.broadcast(ty, first); self.part_count(ty)],
            Op::Pack if ty.element == Element::Bool => {
                smallvec![self.pack_mask(ty, &node.operands)]
            }
            Op::Pack => node
                .operands
                .chunks(self.part_lanes(ty))
                .map(|scalars| self.pack(ty, scalars))
                .collect(),
            Op::Extract(lane) => smallvec![self.extract(first, lane.into())],
            Op::Shuffle(picks) => {
                let parts = picks[..ty.lanes.into()].chunks(self.part_lanes(ty));
                parts.map(|picks| self.shuffle(ty, [first, node.operands[1]], picks)).collect()
            }
            op => unreachable!("{op:?} moves no lanes"),
        }
    }

    fn broadcast(&mut self, ty: Type, scalar: Value) -> VReg {
        if !ty.element.is_float() && self.foldable_load(scalar).is_none() {
            let general = self.register(scalar);
            return self.broadcast_general(ty, general);
        }
        let source = self.source(scalar, 0);
        self.step(Step::unary(sized_form(ty, [Broadcastss, Broadcastsd]), self.bits(ty), source))
    }

    pub(super) fn broadcast_general(&mut self, ty: Type, general: VReg) -> VReg {
        let general = Source::Register(general);
        let (forms, source) = match self.isa {
            Isa::Avx512 => ([Pbroadcastd, Pbroadcastq], general),
            Isa::Avx2 => {
                ([Broadcastss, Broadcastsd], Source::Register(self.move_to_vector(ty, general)))
            }
        };
        self.step(Step::unary(sized_form(ty, forms), self.bits(ty), source))
    }

    fn pack(&mut self, ty: Type, scalars: &[Value]) -> VReg {
        let in_vector = |&scalar: &Value| {
            let register = self.register(scalar);
            if ty.element.is_float() {
                register
            } else {
                self.move_to_vector(ty, Source::Any(register))
            }
        };
        let pieces: Vec<_> = scalars.iter().map(in_vector).collect();
        self.joined(8 * ty.element.size(), &pieces)
    }

    fn pack_mask(&mut self, ty: Type, conditions: &[Value]) -> VReg {
        let ones = self.pack(ty.with(Element::I32), conditions);
        let one = self.pooled(4, [1]);
        self.step(Step { class: self.class(ty), ..Step::binary(Pcmpeqd, self.bits(ty), ones, one) })
    }

    /// The low `bits` of each piece, in order. Their number is a power of two.
    pub(super) fn joined(&mut self, bits: u32, pieces: &[VReg]) -> VReg {
        if let &[whole] = pieces {
            return whole;
        }
        let join = |pair: &[VReg]| {
            let step =
                |op| Step::binary(op, (2 * bits).max(128), pair[0], Source::Register(pair[1]));
            self.step(match bits {
                32 => step(Unpcklps),
                64 => step(Unpcklpd),
                128 => step(Insertf128).with(1),
                _ => step(Insertf64x4).with(1),
            })
        };
        let doubled: Vec<_> = pieces.chunks(2).map(join).collect();
        self.joined(2 * bits, &doubled)
    }

    /// The piece with this `number` of a vector of `whole` bits, which is cut into pieces of 128 or 256.
    pub(super) fn slice(&mut self, vector: VReg, whole: u32, bits: u32, number: usize) -> VReg {
        let op = if bits == 128 { Extractf128Store } else { Extractf64x4Store };
        if number == 0 {
            vector
        } else {
            self.reversed(op, whole, RegClass::Float, vector, Some(number as u8))
        }
    }

    fn extract(&mut self, vector: Value, lane: usize) -> VReg {
        let ty = self.type_of(vector);
        let part = self.part(vector, lane / self.part_lanes(ty));
        if ty.element == Element::Bool {
            let bits = self.mask_bits(part, self.bits(ty));
            return self.modify(bits, &[], move |a, to, _| {
                a.shift_immediate(Shift::Shr, Size::Dword, to, lane as u8);
                a.alu_immediate(Alu::And, Size::Dword, Rm::Register(to), 1);
            });
        }
        let word = lane % self.part_lanes(ty) * ty.element.size() as usize / 4;
        let mut scalar = self.slice(part, self.bits(ty), 128, word / 4);
        let first = word as u8 % 4;
        if first > 0 {
            scalar = self.step(
                Step::unary(Pshufd, 128, Source::Register(scalar))
                    .with(first | ((first + 1) % 4) << 2),
            );
        }
        if ty.element.is_float() { scalar } else { self.move_to_general(ty, scalar) }
    }

    fn word_numbers(&mut self, bits: u32, words: impl IntoIterator<Item = u64>) -> VReg {
        let constant = self.pooled(4, words);
        self.step(Step::unary(Movups, bits, constant))
    }

    /// A vector that starts with these `words` of one that has at least 256 `bits`.
    pub(super) fn permuted(&mut self, bits: u32, vector: VReg, words: &[u64]) -> VReg {
        let numbers = self.word_numbers(bits, words.iter().copied());
        self.step(Step::binary(Permps, bits, numbers, Source::Register(vector)))
    }

    /// One part of a shuffle, which has these `lanes` of the operands.
    fn shuffle(&mut self, ty: Type, operands: [Value; 2], lanes: &[u8]) -> VReg {
        let from = self.type_of(operands[0]);
        let per_lane = u64::from(ty.element.size() / 4);
        let source_words = u64::from(self.bits(from) / 32);
        let words = lanes
            .iter()
            .flat_map(|&lane| u64::from(lane) * per_lane..u64::from(lane + 1) * per_lane);
        let picks: Vec<_> = words
            .map(|it| Pick { source: (it / source_words) as usize, word: it % source_words })
            .collect();
        let count = self.part_count(from);
        let mut numbers: Vec<_> = picks.iter().map(|pick| pick.source).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut register = |source: usize| self.part(operands[source / count], source % count);
        let sources: Vec<_> = numbers.iter().map(|&source| (source, register(source))).collect();
        self.as_pieces(&picks, &sources, self.bits(from)).unwrap_or_else(|| {
            self.merged(&picks, &sources, self.bits(from).max(self.bits(ty)).max(256))
        })
    }

    /// The result, if it is one piece of a source, or is several whole sources.
    fn as_pieces(
        &mut self,
        picks: &[Pick],
        sources: &[(usize, VReg)],
        source_bits: u32,
    ) -> Option<VReg> {
        let words = picks.len().min(source_bits as usize / 32);
        let piece = |run: &[Pick]| {
            let Pick { source, word: start } = run[0];
            let is_run =
                (start..).zip(run).all(|(word, pick)| pick.source == source && pick.word == word);
            let register = sources.iter().find(|it| it.0 == source)?.1;
            (is_run && start.is_multiple_of(words as u64))
                .then_some((register, start as usize / words))
        };
        let pieces: Vec<_> = picks.chunks(words).map(piece).collect::<Option<_>>()?;
        let bits = 32 * words as u32;
        let pieces: Vec<_> = pieces
            .into_iter()
            .map(|(register, number)| self.slice(register, source_bits, bits, number))
            .collect();
        Some(self.joined(bits, &pieces))
    }

    /// Starts from the first source, and takes in each further one.
    fn merged(&mut self, picks: &[Pick], sources: &[(usize, VReg)], bits: u32) -> VReg {
        let words: Vec<_> = picks.iter().map(|pick| pick.word).collect();
        let mut so_far = sources[0].1;
        // Where each word of the result is in `so_far`, if it is there yet.
        let mut kept = words.clone();
        if sources.len() == 1 || self.isa == Isa::Avx2 {
            so_far = self.permuted(bits, so_far, &words);
        }
        for &(source, register) in &sources[1..] {
            let is_taken = |at: usize| picks[at].source == source;
            let step = if self.isa == Isa::Avx2 {
                let taken =
                    (0..picks.len()).rfold(0, |mask, at| mask << 1 | u8::from(is_taken(at)));
                Step::binary(
                    Blendps,
                    bits,
                    so_far,
                    Source::Register(self.permuted(bits, register, &words)),
                )
                .with(taken)
            } else {
                let number = |at: usize| {
                    if is_taken(at) { u64::from(bits / 32) + words[at] } else { kept[at] }
                };
                let numbers = self.word_numbers(bits, (0..picks.len()).map(number));
                Step {
                    old: Some(so_far),
                    ..Step::binary(Permt2ps, bits, numbers, Source::Register(register))
                }
            };
            so_far = self.step(step);
            kept = (0..picks.len() as u64).collect();
        }
        so_far
    }
}
