//! Evaluates a task's expressions.

use claret_graph::fuse::Store;
use claret_graph::{Coord, Expr, Kind, Origin, Tensor};
use claret_kernel::ir::AtomicOp;
use claret_kernel::{Buffer, DType, Index, Scalar, Value, Var};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Emitter, Lanes, Mask};
use crate::module::Param;
use crate::task::point::Point;
use crate::task::{Contraction, Route};

/// Values that have been computed, and are still to be stored.
#[must_use]
pub(crate) struct Writes<'e, 'k> {
    e: &'e Emitter<'k>,
    lanes: Lanes,
    mask: Mask,
    values: Vec<(Buffer<'k>, Index, Value<'k>)>,
}

impl Writes<'_, '_> {
    pub fn write(self) {
        for (buffer, at, value) in &self.values {
            self.e.write(self.lanes, *buffer, at, &self.mask, *value);
        }
    }
}

/// The very bytes of a tensor, with zeros around them.
pub(crate) struct Verbatim<'k> {
    pub buffer: Buffer<'k>,
    pub at: Index,
    /// Where the tensor is read.
    pub mask: Mask,
}

/// Evaluates expressions whose axes have been given values, reusing what it has already computed.
/// So it must not outlive the block that it is used in.
#[derive(Clone)]
pub(crate) struct Evaluator<'e, 'k> {
    e: &'e Emitter<'k>,
    lanes: Lanes,
    /// The anchor's results so far.
    pub results: Vec<Value<'k>>,
    known: FxHashMap<(Expr, Mask), Value<'k>>,
    /// What has been preloaded, as it is stored. Converting it would wait for it.
    loaded: FxHashMap<(Expr, Mask), Value<'k>>,
}

impl<'e, 'k> Evaluator<'e, 'k> {
    pub fn new(e: &'e Emitter<'k>, lanes: Lanes, results: &[Value<'k>]) -> Self {
        let results = results.to_vec();
        Self { e, lanes, results, known: FxHashMap::default(), loaded: FxHashMap::default() }
    }

    /// The value of `expr`, a scalar if it is the same in every lane. Where `mask` is false it
    /// reads no memory, and has any value.
    pub fn value(&mut self, expr: &Expr, mask: &Mask) -> Value<'k> {
        let key = (expr.clone(), mask.clone());
        if let Some(&value) = self.known.get(&key) {
            return value;
        }
        let e = self.e;
        let lanes = self.lanes;
        let dtype = expr.dtype().carrier();
        let value = match expr.kind() {
            Kind::Const(scalar) => e.k.constant(Scalar::from_bits(dtype, scalar.bits())),
            Kind::Index(index) if !self.varies(expr) => e.index(index).cast(dtype),
            Kind::Index(index) => e.lane_indices(lanes, index).cast(dtype),
            Kind::Result(number) => self.results[*number],
            Kind::Load(..) if let Some(loaded) = self.loaded.get(&key) => loaded.cast(dtype),
            Kind::Load(tensor, coords) => self.load(*tensor, coords, mask).cast(dtype),
            Kind::Gather(..) if !self.one_index(expr, mask) => self.lane_by_lane(expr, mask),
            Kind::Gather(tensor, coords, origin) => {
                self.gather(*tensor, coords, *origin, mask).cast(dtype)
            }
            Kind::MulAdd(a, b, c) => {
                self.value(a, mask).mul_add(self.value(b, mask), self.value(c, mask))
            }
            Kind::Dequantize(quantized) => self.value(&quantized.arithmetic(), mask),
            Kind::Unary(op, a) => self.value(a, mask).unary(*op),
            Kind::Binary(op, a, b) => self.value(a, mask).binary(*op, self.value(b, mask)),
            Kind::Select(condition, a, b) => {
                self.value(condition, mask).select(self.value(a, mask), self.value(b, mask))
            }
            Kind::Cast(a) => self.value(a, mask).cast(dtype),
            Kind::Bitcast(a) => self.value(a, mask).bitcast(dtype),
            Kind::Guard(conditions, then, otherwise)
                if self.can_branch(conditions, otherwise, mask) =>
            {
                let width = if self.varies(expr) { lanes.0 } else { 1 };
                let result = e.k.unset_variable(dtype.vector(width));
                let side = |expr| result.set(self.clone().value(expr, mask).splat(width));
                let chosen = e.test(lanes, &Mask::default().and(conditions, true));
                e.k.branch(chosen, || side(then), || side(otherwise));
                result.get()
            }
            Kind::Guard(conditions, then, otherwise) => {
                let inside = self.value(then, &mask.and(conditions, true));
                if is_padded_load(expr) {
                    inside
                } else {
                    let outside = self.value(otherwise, &mask.and(conditions, false));
                    e.test(lanes, &Mask::default().and(conditions, true)).select(inside, outside)
                }
            }
        };
        self.known.insert(key, value);
        value
    }

    /// Whether a guard is best made a branch: a lone work-item need then read only one part of a
    /// concatenation.
    fn can_branch(&self, conditions: &[Index], otherwise: &Expr, mask: &Mask) -> bool {
        self.e.threads == 1
            && otherwise.as_constant().is_none()
            && self.lanes.agree_on(&mask.and(conditions, true))
    }

    /// Whether `expr` may differ from lane to lane.
    fn varies(&self, expr: &Expr) -> bool {
        expr.uses(&self.lanes.var()) || expr.uses_results()
    }

    /// Computes now the parts of `expr` that use neither the anchor's results nor `axes`, so that
    /// clones of this evaluator in a loop over those find them done.
    pub fn hoist(&mut self, expr: &Expr, axes: &[Var], mask: &Mask) {
        if !axes.iter().any(|axis| expr.uses(axis)) && !expr.uses_results() {
            self.value(expr, mask);
        } else if !matches!(expr.kind(), Kind::Guard(..)) {
            for operand in expr.operands() {
                self.hoist(operand, axes, mask);
            }
        }
    }

    /// The value of `expr` as a `dtype`, with zero where `mask` is false.
    pub fn value_or_zero(&mut self, expr: &Expr, mask: &Mask, dtype: DType) -> Value<'k> {
        if let Some(copy) = self.e.as_copy(expr, mask, dtype) {
            return self.e.read(self.lanes, copy.buffer, &copy.at, &copy.mask);
        }
        let value = self.value(expr, mask);
        let masked = || self.e.test(self.lanes, mask).select(value, 0);
        if is_padded_load(expr) { value } else { masked() }.cast(dtype)
    }

    /// Issues the plain loads that `exprs` will need at `point`, so that other work hides their
    /// latency.
    pub fn preload<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
        point: &Point,
        mask: &Mask,
    ) {
        for load in plain_loads(exprs) {
            let load = point.expr(load);
            // An address that is only known here may turn out to hold a constant.
            let Kind::Load(tensor, coords) = load.kind() else { continue };
            let key = (load.clone(), mask.clone());
            if !self.known.contains_key(&key) && !self.loaded.contains_key(&key) {
                self.loaded.insert(key, self.load(*tensor, coords, mask));
            }
        }
    }

    /// Computes the stores at `point`, and leaves writing them for later. A template that
    /// prepares several before it writes any has all their loads in flight at once.
    pub fn prepare(&mut self, stores: &[Store], point: &Point, mask: &Mask) -> Writes<'e, 'k> {
        let e = self.e;
        let prepare = |store: &Store| {
            let at = point.index(&e.task.operand(store.tensor).address(&store.coords));
            (e.buffer(store.tensor), at, self.value(&point.expr(&store.value), mask))
        };
        let values = stores.iter().map(prepare).collect();
        Writes { e, lanes: self.lanes, mask: mask.clone(), values }
    }

    fn load(&self, tensor: Tensor, coords: &[Index], mask: &Mask) -> Value<'k> {
        let at = self.e.task.operands[tensor.index()].address(coords);
        self.e.read(self.lanes, self.e.buffer(tensor), &at, mask)
    }

    /// Whether all lanes of a gather use the same index from data.
    fn one_index(&self, gather: &Expr, mask: &Mask) -> bool {
        let varies = |part: &&Expr| self.varies(part);
        self.lanes.0 == 1 || (self.lanes.agree_on(mask) && !gather.operands().iter().any(varies))
    }

    fn lane_by_lane(&self, expr: &Expr, mask: &Mask) -> Value<'k> {
        let lane = |lane: u32| {
            let results = self.results.iter().map(|result| result.lane(lane)).collect_vec();
            let expr = expr.substitute(&|var| (*var == self.lanes.var()).then(|| lane.into()));
            Self::new(self.e, Lanes(1), &results).value(&expr, &self.lanes.pick_mask(mask, lane))
        };
        self.e.k.pack(&(0..self.lanes.0).map(lane).collect_vec())
    }

    fn gather(
        &mut self,
        tensor: Tensor,
        coords: &[Coord],
        origin: Origin,
        mask: &Mask,
    ) -> Value<'k> {
        let operand = self.e.task.operand(tensor);
        let coords = self.checked(coords, &operand.shape, origin, mask);
        if operand.count().is(0) {
            self.e.k.zero(operand.dtype)
        } else {
            self.load(tensor, &coords, mask)
        }
    }

    /// `coords`, inside `shape`. One from data that is not raises the fault flag, and becomes 0.
    fn checked(
        &mut self,
        coords: &[Coord],
        shape: &[Index],
        origin: Origin,
        mask: &Mask,
    ) -> Vec<Index> {
        let e = self.e;
        let mut all_valid = e.k.constant(true);
        let checked = |(coord, extent): (&Coord, &Index)| match coord {
            Coord::Index(at) => at.clone(),
            Coord::Data(data) => {
                let holds_it = if data.dtype().size() == 8 { DType::I64 } else { e.index_type };
                let (at, end) =
                    (self.value(data, mask).lane(0).cast(holds_it), e.index(extent).cast(holds_it));
                let at = if data.dtype().is_signed() { at.lt(0).select(at + end, at) } else { at };
                let valid = at.bitcast(holds_it.unsigned()).lt(end.bitcast(holds_it.unsigned()));
                all_valid = all_valid & valid;
                e.bind(valid.select(at, 0), extent)
            }
        };
        let coords = coords.iter().zip(shape).map(checked).collect_vec();
        let fault = e.fault.expect("a task that gathers has a fault flag").at(e.k.int(0));
        e.k.when(e.test(self.lanes, mask) & !all_valid, || {
            fault.atomic(AtomicOp::Max, e.param(Param::FaultCode(0)) + i64::from(origin.0));
        });
        coords
    }
}

impl Emitter<'_> {
    /// The number of the matrix that `contraction` takes at position `batch` along `g`.
    pub fn own_matrix(&self, contraction: &Contraction, batch: &Index) -> Index {
        let Some(Route { pick, count, origin }) = &contraction.route else { return batch.clone() };
        let pick = Coord::Data(Point::default().with(&contraction.axes.g, batch).expr(pick));
        let mut evaluator = Evaluator::new(self, Lanes(1), &[]);
        evaluator.checked(&[pick], &[(*count).into()], *origin, &Mask::default()).remove(0)
    }
}

/// The loads in `exprs` that no guard is around.
pub(crate) fn plain_loads<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<&'a Expr> {
    let mut parts = Expr::parts_of(exprs);
    let guards = parts.iter().filter(|part| matches!(part.kind(), Kind::Guard(..)));
    let guarded = Expr::parts_of(guards.copied());
    parts.retain(|part| matches!(part.kind(), Kind::Load(..)) && !guarded.contains(part));
    parts
}

/// Whether `expr` is one load with zeros around it, which a masked load gives by itself.
fn is_padded_load(expr: &Expr) -> bool {
    match expr.kind() {
        Kind::Load(..) => true,
        Kind::Cast(inner) => is_padded_load(inner),
        Kind::Guard(_, then, otherwise) => {
            otherwise.as_constant().is_some_and(|fill| fill.bits() == 0) && is_padded_load(then)
        }
        _ => false,
    }
}

impl<'k> Emitter<'k> {
    /// `expr` as a `dtype`, if that needs no arithmetic.
    pub fn as_copy(&self, expr: &Expr, mask: &Mask, dtype: DType) -> Option<Verbatim<'k>> {
        match expr.kind() {
            _ if !is_padded_load(expr) || ![dtype, DType::F32].contains(&expr.dtype()) => None,
            Kind::Guard(conditions, then, _) => {
                self.as_copy(then, &mask.and(conditions, true), dtype)
            }
            Kind::Cast(inner) if inner.dtype() == dtype && dtype.is_half() => {
                self.as_copy(inner, mask, dtype)
            }
            Kind::Load(tensor, coords) => {
                let operand = &self.task.operands[tensor.index()];
                (operand.dtype == dtype).then(|| Verbatim {
                    buffer: self.buffer(*tensor),
                    at: operand.address(coords),
                    mask: mask.clone(),
                })
            }
            _ => None,
        }
    }
}
