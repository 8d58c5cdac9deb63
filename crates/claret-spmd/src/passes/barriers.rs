//! Keeps the values that are live across a barrier in the gang's frame, since other gangs use the
//! registers meanwhile.
//!
//! Each is stored once, where it is defined, and loaded where it is first needed after a barrier. What
//! is cheap to compute from such a value is computed again.

use rustc_hash::FxHashMap;

use crate::ir::{Access, Binary, Construct, Function, Kind, Op, Region, Stmt, Type, Value};

/// `frame_bytes` grows by what that takes.
pub(crate) fn keep_live_values(function: &mut Function, frame_bytes: &mut u64) {
    let mut body = std::mem::take(&mut function.body);
    let (turn, frame) = find_turn(function, &mut body).expect("gangs take turns");
    let mut keeper = Keeper {
        function,
        frame,
        frame_bytes,
        phase: 0,
        names: FxHashMap::default(),
        reloaded: Vec::new(),
        originals: FxHashMap::default(),
        homes: FxHashMap::default(),
    };
    keeper.reload_in(turn);
    keeper.store_in(turn, &[]);
    function.body = body;
}

/// The region that a gang's turn runs, and the address of the frame.
fn find_turn<'r>(function: &Function, region: &'r mut Region) -> Option<(&'r mut Region, Value)> {
    let frame = region.stmts.iter().find_map(|stmt| match stmt {
        Stmt::Do(value) if function[*value].op == Op::Resume => Some(function[*value].operands[0]),
        _ => None,
    });
    if let Some(frame) = frame {
        return Some((region, frame));
    }
    region.stmts.iter_mut().find_map(|stmt| match stmt {
        Stmt::Construct(it) => it.regions_mut().iter_mut().find_map(|it| find_turn(function, it)),
        Stmt::Do(_) => None,
    })
}

/// A value that stands for one of the gang's own, until the phase ends.
#[derive(Clone, Copy)]
struct Name {
    value: Value,
    phase: u32,
}

struct Keeper<'a> {
    function: &'a mut Function,
    frame: Value,
    frame_bytes: &'a mut u64,
    /// Counts the points so far after which registers may have been lost.
    phase: u32,
    /// For each value that is defined in the turn, and outside any loop with no barrier.
    names: FxHashMap<Value, Name>,
    /// The names that reloads have replaced, to be put back at the ends of their regions.
    reloaded: Vec<(Value, Name)>,
    /// The value that each reload stands for.
    originals: FxHashMap<Value, Value>,
    /// Where in the frame each value that must be stored goes.
    homes: FxHashMap<Value, u64>,
}

impl Keeper<'_> {
    fn define(&mut self, values: &[Value]) {
        self.names.extend(values.iter().map(|&value| (value, Name { value, phase: self.phase })));
    }

    fn reload_in(&mut self, region: &mut Region) {
        let outer = self.reloaded.len();
        for mut stmt in std::mem::take(&mut region.stmts) {
            match &mut stmt {
                Stmt::Do(value) => {
                    self.rename_operands(*value, &mut region.stmts);
                    self.phase += u32::from(self.function[*value].op == Op::Barrier);
                    self.define(&[*value]);
                }
                Stmt::Construct(construct) => self.construct(construct, &mut region.stmts),
            }
            region.stmts.push(stmt);
        }
        if let Some(exit) = &mut region.exit {
            self.rename(&mut exit.arguments, &mut region.stmts);
        }
        self.names.extend(self.reloaded.drain(outer..).rev());
    }

    fn construct(&mut self, construct: &mut Construct, before: &mut Vec<Stmt>) {
        self.rename(construct.operands_mut(), before);
        match &mut construct.kind {
            Kind::Loop(it) if !self.function.has(&it.body, |op| op == Op::Barrier) => {
                self.rename_throughout(&mut it.body, before);
            }
            Kind::Loop(it) => {
                self.phase += 1;
                self.define(&it.parameters);
                self.reload_in(&mut it.body);
            }
            _ => {
                for region in construct.regions_mut() {
                    self.reload_in(region);
                }
            }
        }
        self.define(&construct.results);
    }

    /// Puts the reloads that a region with no barrier needs `before` it.
    fn rename_throughout(&mut self, region: &mut Region, before: &mut Vec<Stmt>) {
        for stmt in &mut region.stmts {
            match stmt {
                Stmt::Do(value) => self.rename_operands(*value, before),
                Stmt::Construct(construct) => {
                    self.rename(construct.operands_mut(), before);
                    for nested in construct.regions_mut() {
                        self.rename_throughout(nested, before);
                    }
                }
            }
        }
        if let Some(exit) = &mut region.exit {
            self.rename(&mut exit.arguments, before);
        }
    }

    fn rename_operands(&mut self, value: Value, before: &mut Vec<Stmt>) {
        let mut operands = self.function[value].operands.clone();
        self.rename(&mut operands, before);
        self.function.nodes[value.index()].operands = operands;
    }

    fn rename(&mut self, operands: &mut [Value], before: &mut Vec<Stmt>) {
        for operand in operands {
            let Some(&name) = self.names.get(operand) else { continue };
            let mut value = name.value;
            if name.phase != self.phase {
                value = self
                    .recomputed(*operand, before)
                    .unwrap_or_else(|| self.reload(*operand, before));
                self.reloaded.push((*operand, name));
                self.names.insert(*operand, Name { value, phase: self.phase });
                self.originals.insert(value, *operand);
            }
            *operand = value;
        }
    }

    /// A broadcast, or a sum with a constant, from its operand.
    fn recomputed(&mut self, value: Value, before: &mut Vec<Stmt>) -> Option<Value> {
        let mut node = self.function[value].clone();
        let is_cheap = match node.op {
            Op::Splat | Op::Stack | Op::Input(_) => true,
            Op::Binary(Binary::Add) => {
                node.ty.element.is_int() && self.function.is_constant(node.operands[1])
            }
            _ => false,
        };
        if !is_cheap {
            return None;
        }
        for operand in &mut node.operands {
            *operand = self.originals.get(operand).copied().unwrap_or(*operand);
        }
        self.rename(&mut node.operands, before);
        Some(self.append(node.op, node.ty, &node.operands, before))
    }

    fn reload(&mut self, value: Value, before: &mut Vec<Stmt>) -> Value {
        let ty = self.function[value].ty;
        let size = u64::from(ty.element.size()) * u64::from(ty.lanes);
        let home = *self.homes.entry(value).or_insert_with(|| {
            let home = self.frame_bytes.next_multiple_of(size);
            *self.frame_bytes = home + size;
            home
        });
        let address = self.address(home, before);
        self.append(Op::Load(Access::WHOLE), ty, &[address], before)
    }

    fn append(&mut self, op: Op, ty: Type, operands: &[Value], stmts: &mut Vec<Stmt>) -> Value {
        let value = self.function.push(op, ty, operands);
        stmts.push(Stmt::Do(value));
        value
    }

    fn address(&mut self, home: u64, stmts: &mut Vec<Stmt>) -> Value {
        let offset = self.function.push(Op::Const(home), Type::I64, &[]);
        self.append(Op::Binary(Binary::Add), Type::I64, &[self.frame, offset], stmts)
    }

    fn store(&mut self, values: &[Value], stmts: &mut Vec<Stmt>) {
        for &value in values {
            if let Some(&home) = self.homes.get(&value) {
                let address = self.address(home, stmts);
                self.append(Op::Store(Access::WHOLE), Type::VOID, &[address, value], stmts);
            }
        }
    }

    fn store_in(&mut self, region: &mut Region, parameters: &[Value]) {
        let stmts = std::mem::take(&mut region.stmts);
        self.store(parameters, &mut region.stmts);
        for mut stmt in stmts {
            let defined = match &mut stmt {
                Stmt::Do(value) => smallvec::smallvec![*value],
                Stmt::Construct(construct) => {
                    if let Kind::Loop(repeated) = &mut construct.kind {
                        self.store_in(&mut repeated.body, &repeated.parameters);
                    } else {
                        for nested in construct.regions_mut() {
                            self.store_in(nested, &[]);
                        }
                    }
                    construct.results.clone()
                }
            };
            region.stmts.push(stmt);
            self.store(&defined, &mut region.stmts);
        }
    }
}
