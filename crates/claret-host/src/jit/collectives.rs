//! Statements that stand for a device's special instructions.
//!
//! A sub-group collective is two loops over its work-items: each puts its operands in its
//! mailbox, and then each takes its results from the mailboxes. Copies, matrix products and panels
//! are calls to Rust.

use claret_kernel::DType::U64;
use claret_kernel::ir::{Address, Mma, Orientation, Panel, PanelColumns, ValueId};
use cranelift_codegen::ir::Opcode::{Band, Iadd, Ushr};
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Opcode, StackSlotData, StackSlotKind, Value};

use super::address::Pointer;
use super::emit::Emitter;
use super::layout::MAILBOX_BYTES;
use super::link::Symbol;
use crate::microkernel;

/// The bytes in an asynchronous copy, and in a row of `LoadMatrix`.
const CHUNK: usize = 16;

impl Emitter<'_> {
    fn mailbox(&mut self, item: Value) -> Pointer {
        self.private(self.layout.mailboxes, item, MAILBOX_BYTES)
    }

    /// Puts each work-item's 32-bit `operands` in its mailbox.
    fn post(&mut self, operands: &[ValueId]) {
        self.for_items(1, |this| {
            let mailbox = this.mailbox(this.item);
            for (position, &operand) in operands.iter().enumerate() {
                let parts = this.get(operand);
                this.store(this.kernel.type_of(operand), mailbox.plus(4 * position), &parts);
            }
        });
    }

    fn define_from(&mut self, result: ValueId, pointer: Pointer) {
        let parts = self.load(self.kernel.type_of(result), pointer);
        self.define(result, parts);
    }

    pub(super) fn shuffle(&mut self, result: ValueId, value: ValueId, lane: ValueId) {
        let first = self.item;
        let width = self.span;
        self.post(&[value]);
        self.for_items(1, |this| {
            let lane = this.position(lane);
            let lane = this.with(Band, lane, i64::from(width) - 1);
            let source = this.apply(Iadd, first, lane);
            let mailbox = this.mailbox(source);
            this.define_from(result, mailbox);
        });
    }

    fn chunk(&mut self, address: Address) -> Pointer {
        self.force_alignment(address, CHUNK)
    }

    pub(super) fn load_matrix(
        &mut self,
        results: &[ValueId; 4],
        row: Address,
        orientation: Orientation,
    ) {
        let first = self.item;
        self.for_items(1, |this| {
            let start = this.chunk(row).base;
            let mailbox = this.mailbox(this.item);
            this.store(U64.into(), mailbox, &[start]);
        });
        self.for_items(1, |this| {
            let lane = this.apply(Opcode::Isub, this.item, first);
            let quad = this.with(Ushr, lane, 2);
            let member = this.with(Band, lane, 3);
            let flags = this.buffer(row.buffer).flags;
            // The element of a matrix that is so many `bytes` into the row with this `number`.
            let element = |this: &mut Self, matrix: usize, number: Value, bytes: Value| {
                let giver = this.apply(Iadd, first, number);
                let mailbox = this.mailbox(giver);
                let start = this.load(U64.into(), mailbox.plus(8 * matrix * MAILBOX_BYTES))[0];
                Pointer { base: this.apply(Iadd, start, bytes), offset: 0, flags }
            };
            for (matrix, &result) in results.iter().enumerate() {
                if orientation == Orientation::Plain {
                    let bytes = this.with(Opcode::Imul, member, 4);
                    let word = element(this, matrix, quad, bytes);
                    this.define_from(result, word);
                    continue;
                }
                let bytes = this.with(Opcode::Imul, quad, 2);
                let even = this.with(Opcode::Imul, member, 2);
                let odd = this.with(Iadd, even, 1);
                let [low, high] = [even, odd].map(|number| {
                    let half = element(this, matrix, number, bytes).base;
                    this.b.ins().uload16(I32, flags, half, 0)
                });
                let high = this.with(Opcode::Ishl, high, 16);
                let word = this.apply(Opcode::Bor, high, low);
                this.define(result, [word].into_iter().collect());
            }
        });
    }

    pub(super) fn mma(&mut self, Mma { unit, results, a, b, c }: &Mma) {
        self.post(&[&a[..], b, c].concat());
        let mailbox = self.mailbox(self.item);
        let args = [self.address_of(Symbol::Unit(*unit)), self.resolve(mailbox)];
        self.call(Symbol::Multiply, &args, 0);
        self.for_items(1, |this| {
            let mailbox = this.mailbox(this.item);
            for (position, &result) in (a.len() + b.len()..).zip(results) {
                this.define_from(result, mailbox.plus(4 * position));
            }
        });
    }

    pub(super) fn start_copy(&mut self, to: Address, from: Address, mask: Option<ValueId>) {
        let to = self.chunk(to);
        let from = self.chunk(from);
        let mask = mask.map(|m| self.scalar(m));
        let from = self.or_zeros(from, mask);
        self.call(Symbol::StartCopy, &[self.copies, self.item, to.base, from.base], 0);
    }

    pub(super) fn commit_copies(&mut self) {
        self.call(Symbol::CommitCopies, &[self.copies, self.item], 0);
    }

    pub(super) fn wait_for_copies(&mut self, unfinished: u32) {
        let unfinished = self.bits(I64, unfinished.into());
        self.call(Symbol::WaitForCopies, &[self.copies, self.item, unfinished], 0);
    }

    /// One of a panel's sizes, or zero if it is negative.
    fn count(&mut self, size: ValueId) -> cranelift_codegen::ir::Value {
        let size = self.position(size);
        self.with(Opcode::Smax, size, 0)
    }

    /// Fills in a [`microkernel::Operands`] on the stack, with what a tile unit needs besides, and
    /// calls the microkernel.
    pub(super) fn panel(&mut self, Panel { a, b, c, rows, depth, columns, accumulate }: &Panel) {
        let mut words = Vec::new();
        for matrix in [a, b, c] {
            let start = self.pointer(matrix.start);
            words.extend([self.resolve(start), self.position(matrix.stride)]);
        }
        for &count in [rows, depth] {
            words.push(self.count(count));
        }
        let [left, right] = [a, b].map(|matrix| self.kernel.buffer(matrix.start.buffer).dtype);
        let mut of_tiles = Vec::new();
        let (routine, columns, format) = match *columns {
            PanelColumns::Values(count) => {
                (Symbol::Panel { left, right }, self.bits(I64, count.into()), 0)
            }
            PanelColumns::Tiles { count, step, parts } => {
                let vectors = self.address_of(Symbol::TileFallback { left, right });
                of_tiles = vec![self.position(step), vectors];
                (Symbol::Tiles { left, right, parts }, self.count(count), 0)
            }
            PanelColumns::Strips { count, blocks } => {
                let format = microkernel::Format::from(blocks);
                (Symbol::Strips(blocks), self.count(count), bytemuck::cast(format))
            }
        };
        let accumulate = self.scalar(*accumulate);
        words.extend([columns, self.b.ins().uextend(I64, accumulate), self.bits(I64, format)]);
        words.extend(of_tiles);
        let size = 8 * words.len() as u32;
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, size, 3);
        let slot = self.b.create_sized_stack_slot(slot);
        for (position, word) in (0..).zip(words) {
            self.b.ins().stack_store(I64, word, slot, 8 * position);
        }
        let operands = self.b.ins().stack_addr(I64, slot, 0);
        self.call(routine, &[operands], 0);
    }
}
