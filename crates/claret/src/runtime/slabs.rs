//! Keeps many weights in one buffer, a *slab*, so that a persistent kernel takes them as one argument.

use claret_opencl::{Buffer, Context};

use crate::Result;

/// Where a weight is among the slabs.
#[derive(Clone, Copy, Default)]
pub struct Location {
    /// Equal for the weights of one slab.
    pub slab: usize,
    pub offset: u64,
}

impl Location {
    pub fn of(weight: &Buffer) -> Self {
        Self { slab: weight.whole().identity(), offset: weight.offset() as u64 }
    }
}

/// A part of a slab for each of `sizes`, none of which is larger than a buffer can be.
pub fn allocate(context: &Context, sizes: &[usize]) -> Result<Vec<Buffer>> {
    let most = context.target().max_allocation as usize;
    let padded = |size: usize| size.max(1).next_multiple_of(Buffer::PART_ALIGNMENT);
    let mut parts = Vec::new();
    let mut rest = sizes;
    while !rest.is_empty() {
        let mut offsets = Vec::new();
        let mut end = 0;
        for &size in rest {
            let offset = if offsets.is_empty() { 0 } else { padded(end) };
            if offset > 0 && offset + size > most {
                break;
            }
            offsets.push(offset);
            end = offset + size.max(1);
        }
        let slab = context.buffer(end)?;
        for (&offset, &size) in offsets.iter().zip(rest) {
            parts.push(context.part(&slab, offset, size)?);
        }
        rest = &rest[offsets.len()..];
    }
    Ok(parts)
}
