//! Moves a kernel's buffers into images, whatever wrote the kernel.
//!
//! Element `i` is channel `i % 4` of pixel `i / 4`, and the pixels fill rows of a fixed width. So
//! an image holds the very bytes that the buffer did, and the kernel serves any number of rows.

use rustc_hash::FxHashMap;

use crate::DType::{F16, F32, I32};
use crate::ir::{Address, BufferId, IndexOp, Op, Space, Stmt, ValueId};
use crate::passes::rewrite::{Outcome, rewrite};
use crate::{Builder, Kernel, Value};

/// `kernel` with the global `buffers` as images that are `width` pixels wide.
///
/// Gives `None` unless each holds `F32` or `F16` and is either only loaded from, or only stored to
/// in aligned vectors of whole pixels. Nothing is known of the accesses of a kernel in OpenCL C.
pub fn in_images(kernel: &Kernel, buffers: &[BufferId], width: u32) -> Option<Kernel> {
    if kernel.text().is_some() && !buffers.is_empty() {
        return None;
    }
    let mut tables = kernel.clone();
    for id in buffers {
        let buffer = &mut tables.buffers[id.index()];
        let (Space::Global { writable }, F32 | F16) = (buffer.space, buffer.dtype) else {
            return None;
        };
        buffer.space = Space::Image { writable };
    }
    let k = &Builder::with_tables(tables);
    let pixels = Pixels { k, width: width.into() };
    // Pixels arrive as `F32`, so a cast of a loaded `F16` to that is the pixel itself.
    let mut widened = FxHashMap::default();
    let rewritten = rewrite(k, &kernel.body, |_, stmt| {
        let mut addresses = stmt.addresses().into_iter();
        let image = addresses.find(|at| buffers.contains(&at.buffer));
        let Some(at) = image else {
            return Ok(match *stmt {
                Stmt::Let(id, Op::Cast(from)) if kernel.type_of(id).dtype == F32 => {
                    widened.get(&from).map_or(Outcome::Kept, |&pixel| Outcome::Became(pixel))
                }
                _ => Outcome::Kept,
            });
        };
        let writable = kernel.buffer(at.buffer).space == Space::Global { writable: true };
        match *stmt {
            Stmt::Let(id, Op::Load { mask, .. }) if !writable => {
                let ty = kernel.type_of(id);
                let singles = pixels.load(at, ty.lanes, mask);
                let value = singles.cast(ty.dtype);
                widened.insert(value.id(), singles);
                Ok(Outcome::Became(value))
            }
            Stmt::Store { value, .. } if is_whole(at, k.value(value).lanes()) => {
                pixels.store(at, k.value(value).cast(F32));
                Ok(Outcome::Replaced)
            }
            _ => Err(()),
        }
    });
    rewritten.ok().map(|()| k.finish())
}

fn is_whole(at: Address, lanes: u32) -> bool {
    at.aligned && lanes.is_multiple_of(4)
}

struct Pixels<'k> {
    k: &'k Builder,
    width: i64,
}

impl<'k> Pixels<'k> {
    fn element(&self, at: Address, lane: u32) -> Value<'k> {
        self.k.value(at.index).cast(I32).index(IndexOp::Add, i64::from(lane))
    }

    fn coordinates(&self, element: Value<'k>) -> [Value<'k>; 2] {
        let pixel = element.index(IndexOp::Div, 4);
        [IndexOp::Rem, IndexOp::Div].map(|op| pixel.index(op, self.width))
    }

    fn load(&self, at: Address, lanes: u32, mask: Option<ValueId>) -> Value<'k> {
        let pixel = |lane: u32| {
            let [x, y] = self.coordinates(self.element(at, lane));
            // The sampler gives the zero that a masked load must.
            let x = mask.map_or(x, |mask| self.k.value(mask).select(x, -1));
            let x = x.id();
            let y = y.id();
            let inside = mask.is_none();
            self.k.define(F32.vector(4), Op::ImageRead { image: at.buffer, x, y, inside })
        };
        if is_whole(at, lanes) && lanes == 4 {
            return pixel(0);
        }
        let mut scalars = Vec::new();
        if is_whole(at, lanes) {
            for pixel in (0..lanes).step_by(4).map(pixel) {
                scalars.extend((0..4).map(|channel| pixel.lane(channel)));
            }
            return self.k.pack(&scalars);
        }
        for lane in 0..lanes {
            let pixel = pixel(lane);
            let wanted = self.element(at, lane) & 3;
            let mut scalar = pixel.lane(0);
            for channel in 1..4 {
                scalar = wanted.eq(i64::from(channel)).select(pixel.lane(channel), scalar);
            }
            scalars.push(scalar);
        }
        self.k.pack(&scalars)
    }

    fn store(&self, at: Address, value: Value<'k>) {
        for first in (0..value.lanes()).step_by(4) {
            let [x, y] = self.coordinates(self.element(at, first)).map(|it| it.id());
            let pixel = match value.lanes() {
                4 => value,
                _ => self.k.pack(&[0, 1, 2, 3].map(|lane| value.lane(first + lane))),
            };
            self.k.push(Stmt::ImageWrite { image: at.buffer, x, y, value: pixel.id() });
        }
    }
}
