//! Addressing and filtering, as the specification's "Image Addressing and Filtering" defines them.
//!
//! A position outside the image stands for the border. Only `ADDRESS_CLAMP` leaves one there.

use super::sampler::*;
use super::{Color, Descriptor};

/// How one spatial coordinate finds its pixels.
#[derive(Clone, Copy)]
struct Axis {
    mode: u32,
    extent: i32,
}

/// Rounds down, with no call into the C library on a processor that lacks the instruction.
#[inline(always)]
fn floor(value: f32) -> i32 {
    let truncated = value as i32;
    truncated.saturating_sub((truncated as f32 > value).into())
}

impl Axis {
    #[inline(always)]
    fn of(image: &Descriptor, sampler: u32, axis: usize) -> Self {
        Self { mode: sampler & ADDRESS_MASK, extent: image.extent[axis] }
    }

    /// A normalised coordinate, in pixels.
    #[inline(always)]
    fn scale(self, coordinate: f32) -> f32 {
        let folded = match self.mode {
            ADDRESS_REPEAT => coordinate - coordinate.floor(),
            ADDRESS_MIRRORED_REPEAT => {
                (coordinate - 2.0 * (0.5 * coordinate).round_ties_even()).abs()
            }
            _ => coordinate,
        };
        folded * self.extent as f32
    }

    #[inline(always)]
    fn address(self, index: i32) -> i32 {
        match self.mode {
            ADDRESS_CLAMP => index,
            ADDRESS_REPEAT => index.rem_euclid(self.extent),
            _ => index.min(self.extent - 1).max(0),
        }
    }
}

#[inline(always)]
fn clamp_layer(image: &Descriptor, axis: usize, layer: i32) -> i32 {
    layer.min(image.extent[axis] - 1).max(0)
}

/// # Safety
/// The image's pixels must be live.
#[inline(always)]
pub(super) unsafe fn at_integers(
    image: &Descriptor,
    sampler: u32,
    mut position: [i32; 3],
) -> Color {
    for (axis, index) in position.iter_mut().enumerate() {
        *index = match axis < image.dimensions {
            true => Axis::of(image, sampler, axis).address(*index),
            false => clamp_layer(image, axis, *index),
        };
    }
    // SAFETY: the caller promises this.
    unsafe { image.load(position) }
}

/// # Safety
/// The image's pixels must be live.
#[inline(always)]
pub(super) unsafe fn at_floats(image: &Descriptor, sampler: u32, coordinates: [f32; 3]) -> Color {
    // SAFETY: the caller promises this.
    unsafe {
        match image.dimensions {
            1 => filter::<1>(image, sampler, coordinates),
            2 => filter::<2>(image, sampler, coordinates),
            _ => filter::<3>(image, sampler, coordinates),
        }
    }
}

#[inline(always)]
unsafe fn filter<const DIMENSIONS: usize>(
    image: &Descriptor,
    sampler: u32,
    coordinates: [f32; 3],
) -> Color {
    let is_linear = sampler & FILTER_LINEAR != 0 && !image.format.has_integers();
    let mut lower = [0; 3];
    if DIMENSIONS < 3 && image.array_size > 1 {
        let layer = coordinates[DIMENSIONS].round_ties_even() as i32;
        lower[DIMENSIONS] = clamp_layer(image, DIMENSIONS, layer);
    }
    let mut upper = lower;
    let mut fractions = [0.0; DIMENSIONS];
    for index in 0..DIMENSIONS {
        let axis = Axis::of(image, sampler, index);
        let mut coordinate = coordinates[index];
        if sampler & NORMALIZED_COORDS != 0 {
            coordinate = axis.scale(coordinate);
        }
        if is_linear {
            coordinate -= 0.5;
        }
        let whole = floor(coordinate);
        lower[index] = axis.address(whole);
        if is_linear {
            upper[index] = axis.address(whole.saturating_add(1));
            fractions[index] = (coordinate - whole as f32).clamp(0.0, 1.0);
        }
    }
    if !is_linear {
        // SAFETY: the caller promises this.
        return unsafe { image.load(lower) };
    }
    let mut sums = [0.0f32; 4];
    for corner in 0..1 << DIMENSIONS {
        let mut position = lower;
        let mut weight = 1.0;
        for (index, fraction) in fractions.into_iter().enumerate() {
            if corner >> index & 1 == 1 {
                position[index] = upper[index];
                weight *= fraction;
            } else {
                weight *= 1.0 - fraction;
            }
        }
        // SAFETY: the caller promises this.
        let color = unsafe { image.load(position) };
        for (sum, channel) in sums.iter_mut().zip(color) {
            *sum += weight * f32::from_bits(channel);
        }
    }
    sums.map(f32::to_bits)
}
