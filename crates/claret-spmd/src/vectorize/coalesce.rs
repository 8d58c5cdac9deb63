//! Merges a work-item's accesses to neighbouring scalars, such as the members of a struct, into one
//! access to a record. The gang then transposes whole vectors once, and not sparse ones for each member.

use rustc_hash::FxHashMap;

use super::shapes::Shapes;
use crate::ir::{Access, Binary, Conversion, Function, Op, Region, Stmt, Type, Value, Values};

/// The lengths of records, longest first.
const LENGTHS: [usize; 5] = [16, 8, 4, 3, 2];

/// How many levels of a sum are searched for its varying term.
const MAX_TERMS: u32 = 4;

/// Gives whether anything changed, in which case `shapes` no longer cover `function`.
pub(crate) fn coalesce(function: &mut Function, shapes: &Shapes) -> bool {
    let before = function.nodes.len();
    let mut body = std::mem::take(&mut function.body);
    Coalescer { function, shapes }.region(&mut body);
    function.body = body;
    function.nodes.len() > before
}

/// What accesses that may be merged have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Neighborhood {
    root: Value,
    /// Their offset, less a constant.
    offset: Value,
    access: Access,
    element_size: i64,
}

/// A load or a store of a scalar.
#[derive(Clone, Copy)]
struct Member {
    value: Value,
    /// Its place among the region's statements.
    position: usize,
    constant: i64,
}

/// What becomes of a statement.
#[derive(Default)]
struct Edit {
    before: Values,
    is_kept: bool,
}

struct Coalescer<'a> {
    function: &'a mut Function,
    shapes: &'a Shapes,
}

impl Coalescer<'_> {
    fn region(&mut self, region: &mut Region) {
        let mut edits = FxHashMap::<usize, Edit>::default();
        for (neighborhood, members) in self.runs(region) {
            for record in self.records(neighborhood, members) {
                self.merge(neighborhood, &record, &mut edits);
            }
        }
        for (position, mut stmt) in std::mem::take(&mut region.stmts).into_iter().enumerate() {
            if let Stmt::Construct(construct) = &mut stmt {
                for nested in construct.regions_mut() {
                    self.region(nested);
                }
            }
            let unchanged = Edit { before: Values::new(), is_kept: true };
            let Edit { before, is_kept } = edits.remove(&position).unwrap_or(unchanged);
            region.stmts.extend(before.into_iter().map(Stmt::Do).chain(is_kept.then_some(stmt)));
        }
    }

    /// The loads with no effect between them, and the stores with no other access between them.
    fn runs(&self, region: &Region) -> Vec<(Neighborhood, Vec<Member>)> {
        let mut runs = Vec::<(Neighborhood, Vec<Member>)>::new();
        let mut open = FxHashMap::default();
        let mut is_storing = false;
        for (position, stmt) in region.stmts.iter().enumerate() {
            let &Stmt::Do(value) = stmt else {
                open.clear();
                continue;
            };
            let op = self.function[value].op;
            if op.is_pure() {
                continue;
            }
            let member = self.member(value, position);
            let continues_stores =
                is_storing && member.is_some_and(|(it, _)| open.contains_key(&it));
            if op.has_effects() && !continues_stores || !op.has_effects() && is_storing {
                open.clear();
            }
            is_storing = op.has_effects();
            if let Some((neighborhood, member)) = member {
                let run = *open.entry(neighborhood).or_insert_with(|| {
                    runs.push((neighborhood, Vec::new()));
                    runs.len() - 1
                });
                runs[run].1.push(member);
            }
        }
        runs
    }

    fn member(&self, value: Value, position: usize) -> Option<(Neighborhood, Member)> {
        let function = &*self.function;
        let node = &function[value];
        let (Op::Load(access) | Op::Store(access)) = node.op else { return None };
        let ty = self.moved_type(value);
        let &[root, whole] = &function[node.operands[0]].operands[..] else { return None };
        let sum = function.as_binary(whole, Binary::Add);
        let (offset, constant) =
            sum.and_then(|(it, last)| Some((it, function.as_integer(last)?))).unwrap_or((whole, 0));
        let element_size = access.stored.size(ty.element).into();
        let is_plain = !ty.is_vector() && !access.is_volatile;
        is_plain.then_some((
            Neighborhood { root, offset, access, element_size },
            Member { value, position, constant },
        ))
    }

    fn moved_type(&self, access: Value) -> Type {
        self.function[self.function[access].operands.get(1).copied().unwrap_or(access)].ty
    }

    /// The least distance that work-items' offsets can have, unless they are equal.
    fn spacing(&self, offset: Value, depth: u32) -> i64 {
        let node = &self.function[offset];
        match (self.shapes.get(offset).stride(), node.op) {
            (Some(stride), _) => stride.into(),
            (None, Op::Binary(Binary::Mul)) => {
                self.function.as_integer(node.operands[1]).unwrap_or(0)
            }
            (None, Op::Binary(Binary::Add)) if depth < MAX_TERMS => {
                let varying = node.operands.iter().filter(|&&it| !self.shapes.get(it).is_uniform());
                varying.map(|&it| self.spacing(it, depth + 1)).min().unwrap_or(0)
            }
            _ => 0,
        }
    }

    /// Runs of consecutive members, in the order of memory, that no other work-item's run overlaps.
    fn records(&self, neighborhood: Neighborhood, mut members: Vec<Member>) -> Vec<Vec<Member>> {
        let longest =
            (self.spacing(neighborhood.offset, 0) / neighborhood.element_size).max(0) as usize;
        members.sort_by_key(|member| member.constant);
        let mut records = Vec::new();
        // Stores that overlap must keep their order.
        if members
            .windows(2)
            .any(|pair| pair[1].constant - pair[0].constant < neighborhood.element_size)
        {
            return records;
        }
        for mut run in members.chunk_by(|a, b| b.constant - a.constant == neighborhood.element_size)
        {
            while let Some(length) = LENGTHS.into_iter().find(|&it| it <= run.len().min(longest)) {
                records.push(run[..length].to_vec());
                run = &run[length..];
            }
        }
        records
    }

    /// A record is loaded where its first member was, and stored where its last was.
    fn merge(
        &mut self,
        neighborhood: Neighborhood,
        record: &[Member],
        edits: &mut FxHashMap<usize, Edit>,
    ) {
        let scalar = self.moved_type(record[0].value);
        let ty = scalar.element.vector(record.len() as u8);
        let positions = record.iter().map(|member| member.position);
        let function = &mut *self.function;
        let is_store = function[record[0].value].op.has_effects();
        let constant =
            function.push(Op::Const(u64::from(record[0].constant as u32)), Type::I32, &[]);
        let mut added = Values::new();
        let mut add = |function: &mut Function, op, ty, operands: &[Value]| {
            added.push(function.push(op, ty, operands));
            added[added.len() - 1]
        };
        let offset =
            add(function, Op::Binary(Binary::Add), Type::I32, &[neighborhood.offset, constant]);
        let address = add(function, Op::Address, Type::I64, &[neighborhood.root, offset]);
        let bits = Op::Convert(Conversion::Bits);
        if is_store {
            let lanes: Values = record
                .iter()
                .map(|it| add(function, bits, scalar, &[function[it.value].operands[1]]))
                .collect();
            let vector = add(function, Op::Pack, ty, &lanes);
            add(function, Op::Store(neighborhood.access), Type::VOID, &[address, vector]);
            edits.extend(positions.clone().map(|position| (position, Edit::default())));
            edits
                .extend(positions.max().map(|last| (last, Edit { before: added, is_kept: false })));
            return;
        }
        let vector = add(function, Op::Load(neighborhood.access), ty, &[address]);
        for (lane, member) in (0..).zip(record) {
            let own = add(function, Op::Extract(lane), scalar, &[vector]);
            let node = &mut function.nodes[member.value.index()];
            node.op = bits;
            node.operands = Values::from_slice(&[own]);
        }
        edits.extend(positions.min().map(|first| (first, Edit { before: added, is_kept: true })));
    }
}
