//! Images, and the helpers that kernels call to read and write them.

#![allow(unsafe_code)]

mod format;
mod sample;

use claret_spmd::abi::Helper;
use opencl_sys as cl;

pub use self::format::{Color, Format};

/// The bits of a sampler, which are the values of OpenCL C's `CLK_` constants.
#[allow(missing_docs)]
pub mod sampler {
    pub const NORMALIZED_COORDS: u32 = 1;
    pub const ADDRESS_MASK: u32 = 0xe;
    pub const ADDRESS_NONE: u32 = 0;
    pub const ADDRESS_CLAMP_TO_EDGE: u32 = 2;
    pub const ADDRESS_CLAMP: u32 = 4;
    pub const ADDRESS_REPEAT: u32 = 6;
    pub const ADDRESS_MIRRORED_REPEAT: u32 = 8;
    pub const FILTER_NEAREST: u32 = 0x10;
    pub const FILTER_LINEAR: u32 = 0x20;
}

/// What an image argument points to.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Descriptor {
    /// In pixels.
    pub width: u32,
    /// In pixels, or 1 if there is no such dimension.
    pub height: u32,
    /// In pixels, or 1 if there is no such dimension.
    pub depth: u32,
    /// The count of layers, or 1 if it is no array.
    pub array_size: u32,
    /// The `cl_channel_order`.
    pub channel_order: u32,
    /// The `cl_channel_type`.
    pub channel_type: u32,
    /// The count of spatial coordinates. An array's layer comes after them.
    dimensions: usize,
    /// The count of positions along each coordinate, the layer's included.
    extent: [i32; 3],
    pitches: [usize; 3],
    address: usize,
    format: Format,
}

impl Descriptor {
    /// Describes the pixels from `address` on, as an image of this `cl_mem_object_type`. Along each
    /// coordinate, the layer's included, there are `extent` of them, which are `pitches` bytes apart.
    ///
    /// # Panics
    /// If an extent is 0, or does not fit an `int`.
    pub fn new(
        kind: u32,
        format: Format,
        address: usize,
        extent: [usize; 3],
        pitches: [usize; 3],
    ) -> Self {
        let extent = extent.map(|count| i32::try_from(count).expect("an extent fits an int"));
        assert!(!extent.contains(&0), "an image has pixels");
        let dimensions = match kind {
            cl::CL_MEM_OBJECT_IMAGE3D => 3,
            cl::CL_MEM_OBJECT_IMAGE2D | cl::CL_MEM_OBJECT_IMAGE2D_ARRAY => 2,
            _ => 1,
        };
        let spatial = |axis: usize| if axis < dimensions { extent[axis] as u32 } else { 1 };
        Self {
            width: spatial(0),
            height: spatial(1),
            depth: spatial(2),
            array_size: extent.get(dimensions).map_or(1, |&layers| layers as u32),
            channel_order: format.channel_order(),
            channel_type: format.channel_type(),
            dimensions,
            extent,
            pitches,
            address,
            format,
        }
    }

    /// The first byte of a pixel, if the image has it.
    #[inline(always)]
    fn pixel(&self, position: [i32; 3]) -> Option<*mut u8> {
        let mut address = self.address;
        for ((index, extent), pitch) in position.into_iter().zip(self.extent).zip(self.pitches) {
            if index as u32 >= extent as u32 {
                return None;
            }
            address += index as usize * pitch;
        }
        Some(address as *mut u8)
    }

    /// A pixel's colour, or the border's.
    ///
    /// # Safety
    /// The pixels must be live.
    #[inline(always)]
    unsafe fn load(&self, position: [i32; 3]) -> Color {
        match self.pixel(position) {
            // SAFETY: it is one of the pixels.
            Some(pixel) => unsafe { self.format.load(pixel) },
            None => self.format.border(),
        }
    }
}

/// Reads through a sampler. The words are the descriptor's address, the sampler, whether the
/// coordinates are floats, and three coordinates. It leaves the four channels.
pub const READ: Helper = read;

/// Writes a pixel, if the image has it. The words are the descriptor's address, three coordinates and
/// the four channels.
pub const WRITE: Helper = write;

unsafe extern "C" fn read(words: *mut u64) {
    // SAFETY: the code passes so many words.
    let words = unsafe { &mut *words.cast::<[u64; 6]>() };
    // SAFETY: an image argument is the address of a descriptor that outlives the launch.
    let Some(image) = (unsafe { (words[0] as *const Descriptor).as_ref() }) else {
        return words.fill(0);
    };
    let sampler = words[1] as u32;
    let coordinates = [words[3] as u32, words[4] as u32, words[5] as u32];
    // SAFETY: the pixels outlive the launch too.
    let color = unsafe {
        match words[2] as u32 {
            0 => sample::at_integers(image, sampler, coordinates.map(u32::cast_signed)),
            _ => sample::at_floats(image, sampler, coordinates.map(f32::from_bits)),
        }
    };
    words[..4].copy_from_slice(&color.map(u64::from));
}

unsafe extern "C" fn write(words: *mut u64) {
    // SAFETY: the code passes so many words.
    let [image, x, y, z, color @ ..] = unsafe { *words.cast::<[u64; 8]>() };
    // SAFETY: an image argument is the address of a descriptor that outlives the launch.
    let Some(image) = (unsafe { (image as *const Descriptor).as_ref() }) else { return };
    if let Some(pixel) = image.pixel([x as i32, y as i32, z as i32]) {
        // SAFETY: it is one of the pixels, which outlive the launch too.
        unsafe { image.format.store(color.map(|channel| channel as u32), pixel) };
    }
}
