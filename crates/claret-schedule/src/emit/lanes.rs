//! Vectors, by symbolic lane.
//!
//! An expression is vectorised by putting a variable for the lane into its coordinates. What the
//! algebra then says about each address decides between a vector access, a broadcast and one
//! access per lane, so any expression can be evaluated at any width.

use claret_graph::{Expr, Kind};
use claret_kernel::{Buffer, Index, Value, Var};
use itertools::Itertools;

use super::Emitter;
use crate::task::Task;

/// The width of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lanes(pub u32);

/// Where accesses may happen: every clause must be true.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mask(Vec<Clause>);

/// Whether it is `expected` that all the conditions are zero or more.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Clause {
    conditions: Vec<Index>,
    expected: bool,
}

impl Mask {
    /// This mask, where also `at` is below `end`.
    pub fn below(&self, at: &Index, end: impl Into<Index>) -> Self {
        let condition = end.into() - at - 1;
        if condition.is_non_negative() { self.clone() } else { self.and(&[condition], true) }
    }

    /// This mask, where also `at` is `number`.
    pub fn only_where(&self, at: &Index, number: usize) -> Self {
        self.below(at, number + 1).below(&number.into(), at + 1)
    }

    pub(super) fn and(&self, conditions: &[Index], expected: bool) -> Self {
        let clause = Clause { conditions: conditions.to_vec(), expected };
        Self(self.0.iter().cloned().chain([clause]).collect())
    }

    fn conditions(&self) -> impl Iterator<Item = &Index> {
        self.0.iter().flat_map(|clause| &clause.conditions)
    }
}

impl Lanes {
    pub(super) fn var(self) -> Var {
        Var::local(u32::MAX as usize, self.0)
    }

    /// Every width of at most `most` lanes, the widest first.
    pub fn up_to(most: u32) -> impl Iterator<Item = Self> {
        [16, 8, 4, 2, 1].into_iter().filter(move |&lanes| lanes <= most.max(1)).map(Self)
    }

    /// Whether it is a good width for a row of `length`. A CPU gains enough from full vectors to pay
    /// for a partial one at the end of a long row.
    pub fn serves(self, length: &Index, on_cpu: bool) -> bool {
        length.is_multiple_of(self.0) || (on_cpu && !length.is_below(4 * self.0))
    }

    /// The position of a lane of vector number `chunk`.
    pub fn of(self, chunk: &Index) -> Index {
        chunk * self.0 + self.var()
    }

    /// `index` in one lane.
    pub fn pick(self, index: &Index, lane: u32) -> Index {
        index.with(&self.var(), lane)
    }

    pub(super) fn pick_mask(self, mask: &Mask, lane: u32) -> Mask {
        let clause = |clause: &Clause| Clause {
            conditions: clause.conditions.iter().map(|it| self.pick(it, lane)).collect(),
            expected: clause.expected,
        };
        Mask(mask.0.iter().map(clause).collect())
    }

    /// By how much `index` grows from lane to lane, if that is a constant.
    fn step(self, index: &Index) -> Option<i64> {
        let step = (self.pick(index, 1) - self.pick(index, 0)).as_constant()?;
        (!(index - Index::from(self.var()) * step).uses(&self.var())).then_some(step)
    }

    /// Whether the lanes are at consecutive positions.
    pub fn contiguous(self, address: &Index) -> bool {
        self.0 == 1 || self.step(address) == Some(1)
    }

    /// Whether a condition has the same sign in every lane.
    fn agree(self, condition: &Index) -> bool {
        !condition.uses(&self.var()) || !(condition / self.0).uses(&self.var())
    }

    /// Whether a mask is the same in every lane.
    pub fn agree_on(self, mask: &Mask) -> bool {
        mask.conditions().all(|condition| self.agree(condition))
    }

    /// Whether `expr` takes no work lane by lane: each read is one vector or one scalar.
    pub fn suit(self, task: &Task, expr: &Expr) -> bool {
        expr.parts().iter().all(|part| match part.kind() {
            Kind::Load(tensor, coords) => {
                matches!(self.step(&task.operands[tensor.index()].address(coords)), Some(0 | 1))
            }
            Kind::Guard(conditions, ..) => conditions.iter().all(|it| self.agree(it)),
            _ => true,
        })
    }
}

impl<'k> Emitter<'k> {
    /// The mask as one `Bool`, or as one for each lane if they differ.
    pub fn test(&self, lanes: Lanes, mask: &Mask) -> Value<'k> {
        let always = self.k.constant(true);
        let holds = |condition: &Index| match lanes.agree(condition) {
            true => self.holds(&lanes.pick(condition, 0)),
            false => self.k.zero(self.index_type).le(self.lane_indices(lanes, condition)),
        };
        mask.0.iter().fold(always, |so_far, clause| {
            let all = clause.conditions.iter().fold(always, |all, it| all & holds(it));
            so_far & if clause.expected { all } else { !all }
        })
    }

    /// `index` in each lane.
    pub(super) fn lane_indices(&self, lanes: Lanes, index: &Index) -> Value<'k> {
        let pack = |index: &Index| {
            self.k
                .pack(&(0..lanes.0).map(|lane| self.index(&lanes.pick(index, lane))).collect_vec())
        };
        match lanes.step(index) {
            Some(step) if step != 0 => {
                self.index(&lanes.pick(index, 0)) + pack(&(Index::from(lanes.var()) * step))
            }
            _ => pack(index),
        }
    }

    /// A test under which every lane of an access is allowed, if one is worth a branch.
    fn every_lane(&self, lanes: Lanes, mask: &Mask) -> Option<Value<'k>> {
        let convex = |clause: &Clause| match clause.expected {
            true => clause.conditions.iter().all(|it| lanes.agree(it) || lanes.step(it).is_some()),
            false => clause.conditions.iter().all(|it| lanes.agree(it)),
        };
        (lanes.0 > 4 && mask.0.iter().all(convex)).then(|| {
            let [first, last] = [0, lanes.0 - 1].map(|lane| lanes.pick_mask(mask, lane));
            self.test(Lanes(1), &first) & self.test(Lanes(1), &last)
        })
    }

    /// Reads position `at` in each lane, with zero where the mask is false. The result is a scalar
    /// if that is the same in every lane.
    pub fn read(&self, lanes: Lanes, buffer: Buffer<'k>, at: &Index, mask: &Mask) -> Value<'k> {
        let whole = |width| self.place(buffer, &lanes.pick(at, 0), width);
        let each_lane = || {
            let lane =
                |it| self.read(Lanes(1), buffer, &lanes.pick(at, it), &lanes.pick_mask(mask, it));
            self.k.pack(&(0..lanes.0).map(lane).collect_vec()).splat(lanes.0)
        };
        let width = match (at.uses(&lanes.var()), lanes.contiguous(at)) {
            (false, _) => 1,
            (true, true) => lanes.0,
            (true, false) => return each_lane(),
        };
        if lanes.agree_on(mask) {
            return whole(width).masked(self.test(lanes, mask)).load();
        }
        let Some(allowed) = self.every_lane(lanes, mask) else { return each_lane() };
        let result = self.k.unset_variable(buffer.dtype().vector(lanes.0));
        let at_once = || result.set(whole(width).load().splat(lanes.0));
        self.k.branch(allowed, at_once, || result.set(each_lane()));
        result.get()
    }

    /// Writes `value` to position `at` in each lane where the mask is true.
    pub fn write(
        &self,
        lanes: Lanes,
        buffer: Buffer<'k>,
        at: &Index,
        mask: &Mask,
        value: Value<'k>,
    ) {
        let value = value.cast(buffer.dtype()).splat(lanes.0);
        self.note_write(buffer, mask, value);
        self.store(buffer, at, mask, value);
    }

    fn store(&self, buffer: Buffer<'k>, at: &Index, mask: &Mask, value: Value<'k>) {
        let lanes = Lanes(value.lanes());
        let whole = || self.place(buffer, &lanes.pick(at, 0), lanes.0).store(value);
        let each_lane = |mask: &Mask| {
            for lane in 0..lanes.0 {
                let at = lanes.pick(at, lane);
                let mask = lanes.pick_mask(mask, lane);
                self.store(buffer, &at, &mask, value.lane(lane));
            }
        };
        if lanes.agree_on(mask) {
            let store = || if lanes.contiguous(at) { whole() } else { each_lane(&Mask::default()) };
            return self.k.when(self.test(lanes, mask), store);
        }
        if lanes.contiguous(at)
            && let Some(allowed) = self.every_lane(lanes, mask)
        {
            return self.k.branch(allowed, whole, || each_lane(mask));
        }
        each_lane(mask)
    }
}
