//! How a pixel's bytes stand for a colour.

use half::f16;
use opencl_sys as cl;

/// The bits of red, green, blue and alpha: floats, or integers if the format's are not normalised.
pub type Color = [u32; 4];

const ALPHA: usize = 3;

/// Each channel order, with the place in a colour of each channel that it stores.
const ORDERS: [(u32, &[usize]); 10] = [
    (cl::CL_RGBA, &[0, 1, 2, 3]),
    (cl::CL_BGRA, &[2, 1, 0, 3]),
    (cl::CL_ARGB, &[3, 0, 1, 2]),
    (cl::CL_ABGR, &[3, 2, 1, 0]),
    (cl::CL_R, &[0]),
    (cl::CL_A, &[3]),
    (cl::CL_RG, &[0, 1]),
    (cl::CL_RA, &[0, 3]),
    (cl::CL_INTENSITY, &[0]),
    (cl::CL_LUMINANCE, &[0]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encoding {
    Unorm,
    Snorm,
    Unsigned,
    Signed,
    Float,
}

/// Each channel type, with its encoding and its size in bytes.
const TYPES: [(u32, Encoding, usize); 12] = [
    (cl::CL_UNORM_INT8, Encoding::Unorm, 1),
    (cl::CL_UNORM_INT16, Encoding::Unorm, 2),
    (cl::CL_SNORM_INT8, Encoding::Snorm, 1),
    (cl::CL_SNORM_INT16, Encoding::Snorm, 2),
    (cl::CL_UNSIGNED_INT8, Encoding::Unsigned, 1),
    (cl::CL_UNSIGNED_INT16, Encoding::Unsigned, 2),
    (cl::CL_UNSIGNED_INT32, Encoding::Unsigned, 4),
    (cl::CL_SIGNED_INT8, Encoding::Signed, 1),
    (cl::CL_SIGNED_INT16, Encoding::Signed, 2),
    (cl::CL_SIGNED_INT32, Encoding::Signed, 4),
    (cl::CL_HALF_FLOAT, Encoding::Float, 2),
    (cl::CL_FLOAT, Encoding::Float, 4),
];

/// A supported pair of a channel order and a channel type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    order: u32,
    channel_type: u32,
    places: &'static [usize],
    encoding: Encoding,
    channel_bytes: usize,
}

impl Format {
    /// The format with this `cl_channel_order` and `cl_channel_type`, if it is supported.
    pub fn new(order: u32, channel_type: u32) -> Option<Self> {
        let &(_, places) = ORDERS.iter().find(|it| it.0 == order)?;
        let &(_, encoding, channel_bytes) = TYPES.iter().find(|it| it.0 == channel_type)?;
        let format = Self { order, channel_type, places, encoding, channel_bytes };
        let is_defined = match order {
            cl::CL_BGRA | cl::CL_ARGB | cl::CL_ABGR => channel_bytes == 1,
            cl::CL_INTENSITY | cl::CL_LUMINANCE => !format.has_integers(),
            _ => true,
        };
        is_defined.then_some(format)
    }

    /// Every supported format.
    pub fn all() -> impl Iterator<Item = Self> {
        ORDERS.iter().flat_map(|order| TYPES.iter().filter_map(|it| Self::new(order.0, it.0)))
    }

    /// Its `cl_channel_order`.
    pub fn channel_order(&self) -> u32 {
        self.order
    }

    /// Its `cl_channel_type`.
    pub fn channel_type(&self) -> u32 {
        self.channel_type
    }

    /// The size of a pixel.
    pub fn pixel_bytes(&self) -> usize {
        self.places.len() * self.channel_bytes
    }

    /// The bytes of a pixel of this colour.
    pub fn pixel(&self, color: Color) -> Vec<u8> {
        let mut pixel = vec![0; self.pixel_bytes()];
        // SAFETY: it has a pixel's size.
        unsafe { self.store(color, pixel.as_mut_ptr()) };
        pixel
    }

    pub(super) fn has_integers(&self) -> bool {
        matches!(self.encoding, Encoding::Unsigned | Encoding::Signed)
    }

    /// The colour outside the image.
    pub(super) fn border(&self) -> Color {
        let has_alpha = self.places.contains(&ALPHA) || self.order == cl::CL_INTENSITY;
        if has_alpha { [0; 4] } else { self.opaque_black() }
    }

    fn opaque_black(&self) -> Color {
        [0, 0, 0, if self.has_integers() { 1 } else { 1f32.to_bits() }]
    }

    /// # Safety
    /// `pixel` must point to a pixel.
    #[inline(always)]
    pub(super) unsafe fn load(&self, pixel: *const u8) -> Color {
        // SAFETY: each arm reads a pixel's bytes.
        unsafe {
            match (self.order, self.channel_type) {
                (cl::CL_RGBA, cl::CL_FLOAT) => pixel.cast::<Color>().read_unaligned(),
                (cl::CL_RGBA, cl::CL_UNORM_INT8) => {
                    pixel.cast::<[u8; 4]>().read().map(|it| (f32::from(it) / 255.0).to_bits())
                }
                _ => self.load_channels(pixel),
            }
        }
    }

    unsafe fn load_channels(&self, pixel: *const u8) -> Color {
        let mut color = self.opaque_black();
        for (index, &place) in self.places.iter().enumerate() {
            // SAFETY: the pixel has this channel.
            let stored = unsafe {
                match self.channel_bytes {
                    1 => pixel.add(index).read().into(),
                    2 => pixel.cast::<u16>().add(index).read_unaligned().into(),
                    _ => pixel.cast::<u32>().add(index).read_unaligned(),
                }
            };
            color[place] = self.decode(stored);
        }
        match self.order {
            cl::CL_INTENSITY => [color[0]; 4],
            cl::CL_LUMINANCE => [color[0], color[0], color[0], color[ALPHA]],
            _ => color,
        }
    }

    /// # Safety
    /// `pixel` must point to a pixel.
    #[inline(always)]
    pub(super) unsafe fn store(&self, color: Color, pixel: *mut u8) {
        if (self.order, self.channel_type) == (cl::CL_RGBA, cl::CL_FLOAT) {
            // SAFETY: such a pixel is a colour.
            return unsafe { pixel.cast::<Color>().write_unaligned(color) };
        }
        for (index, &place) in self.places.iter().enumerate() {
            let stored = self.encode(color[place]);
            // SAFETY: the pixel has this channel.
            unsafe {
                match self.channel_bytes {
                    1 => pixel.add(index).write(stored as u8),
                    2 => pixel.cast::<u16>().add(index).write_unaligned(stored as u16),
                    _ => pixel.cast::<u32>().add(index).write_unaligned(stored),
                }
            }
        }
    }

    fn unused_bits(&self) -> usize {
        32 - 8 * self.channel_bytes
    }

    fn decode(&self, stored: u32) -> u32 {
        let unused = self.unused_bits();
        let signed = (stored << unused).cast_signed() >> unused;
        match self.encoding {
            Encoding::Unorm => (stored as f32 / (u32::MAX >> unused) as f32).to_bits(),
            Encoding::Snorm => (signed as f32 / (i32::MAX >> unused) as f32).max(-1.0).to_bits(),
            Encoding::Signed => signed.cast_unsigned(),
            Encoding::Float if unused > 0 => f16::from_bits(stored as u16).to_f32().to_bits(),
            Encoding::Unsigned | Encoding::Float => stored,
        }
    }

    /// Rounds to the nearest, and saturates.
    fn encode(&self, channel: u32) -> u32 {
        let unused = self.unused_bits();
        let value = f32::from_bits(channel);
        let unsigned = |it: u32| it.min(u32::MAX >> unused);
        let signed = |it: i32| it.clamp(i32::MIN >> unused, i32::MAX >> unused).cast_unsigned();
        let scaled = |most: f32| (value * most).round_ties_even();
        match self.encoding {
            Encoding::Unorm => unsigned(scaled((u32::MAX >> unused) as f32) as u32),
            Encoding::Snorm => signed(scaled((i32::MAX >> unused) as f32) as i32),
            Encoding::Unsigned => unsigned(channel),
            Encoding::Signed => signed(channel.cast_signed()),
            Encoding::Float if unused > 0 => f16::from_f32(value).to_bits().into(),
            Encoding::Float => channel,
        }
    }
}
