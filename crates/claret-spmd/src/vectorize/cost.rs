//! A rough cost of a work-item in a variant, by which the lanes and the axis are chosen. The unit is a
//! simple instruction.

use super::inner_loops::Stream;
use super::pattern::{Pattern, Record};
use super::shapes::Shapes;
use crate::Isa;
use crate::ir::{Function, Kind, Loop, Node, Op, Region, Stmt};

/// How often a loop is taken to run.
const TRIPS: f64 = 16.0;
/// For each lane: of a gather, of one that is often not needed, and of a serial loop.
const GATHERED: f64 = 4.0;
const TESTED: f64 = 2.5;
const SERIAL: f64 = 6.0;
const SLOW: f64 = 12.0;
const BARRIER: f64 = 16.0;
const BRANCH: f64 = 3.0;
/// How much longer a gang stays in a loop than its work-items do on average, if they part there.
const DIVERGENT_TRIPS: f64 = 1.5;
const SHUFFLE: f64 = 1.5;

pub(crate) fn cost(function: &Function, shapes: &Shapes, isa: Isa) -> f64 {
    Model { function, shapes, isa }.region(&function.body) / f64::from(shapes.lanes)
}

struct Model<'a> {
    function: &'a Function,
    shapes: &'a Shapes,
    isa: Isa,
}

impl Model<'_> {
    fn region(&self, region: &Region) -> f64 {
        let stmt = |stmt: &Stmt| match stmt {
            Stmt::Do(value) => self.node(&self.function[*value]),
            Stmt::Construct(construct) => {
                let inside: f64 = construct.regions().iter().map(|it| self.region(it)).sum();
                match &construct.kind {
                    Kind::Loop(repeated) if self.is_stream(repeated) => {
                        TRIPS * inside / f64::from(self.isa.lanes())
                    }
                    Kind::Loop(_) if self.shapes.control(construct.label).is_divergent => {
                        DIVERGENT_TRIPS * TRIPS * inside
                    }
                    Kind::Loop(_) => TRIPS * inside,
                    _ => inside + BRANCH,
                }
            }
        };
        region.stmts.iter().map(stmt).sum()
    }

    fn is_stream(&self, repeated: &Loop) -> bool {
        self.shapes.lanes == 1 && Stream::of(self.function, repeated).is_some()
    }

    fn node(&self, node: &Node) -> f64 {
        let lanes = f64::from(self.shapes.lanes);
        let words = lanes * f64::from(node.ty.lanes) * f64::from(node.ty.element.size() / 4);
        let registers = (words / f64::from(self.isa.lanes())).ceil();
        match node.op {
            Op::Barrier | Op::Yield => BARRIER,
            Op::Address => 0.0,
            Op::Atomic(..) | Op::Call(_) => SERIAL * lanes,
            Op::Pack | Op::Extract(_) | Op::Splat if lanes > 1.0 => 0.0,
            Op::Pack => node.operands.len() as f64,
            Op::Load(access) | Op::Store(access) if lanes > 1.0 => {
                let ty = node.operands.get(1).map_or(node.ty, |&value| self.function[value].ty);
                self.transfer(Record { access, ty }, node)
            }
            op if op.is_slow() => SLOW * registers,
            _ => registers,
        }
    }

    fn transfer(&self, record: Record, node: &Node) -> f64 {
        let lanes = f64::from(self.shapes.lanes);
        let components = f64::from(record.ty.lanes);
        let transposing = |count: f64| count * (1.0 + SHUFFLE * count.log2());
        match record.pattern(self.function, self.shapes, node.operands[0], self.isa) {
            Pattern::Uniform => components,
            Pattern::Reversed => 2.0,
            Pattern::Records(count) => transposing(count as f64),
            Pattern::Unrelated => (SERIAL + components) * lanes,
            _ if record.is_vector() => 2.0 * lanes + transposing(components),
            Pattern::Unproved => TESTED * lanes * components,
            Pattern::Scattered => GATHERED * lanes * components,
        }
    }
}
