//! Makes and describes images.
//!
//! Every kind of image is a block of three coordinates. An array's layer is the one after its last
//! spatial coordinate, as it is in the calls that take an origin.

use claret_clc::runtime::image::{Descriptor, Format};
use opencl_sys::*;

use super::{Layout, Memory, flags, is_allowed_size, read_properties};
use crate::abi::{Address, Handle, In, Info, ListOut};
use crate::context::Context;
use crate::platform::limits::{IMAGE_2D_SIDE, IMAGE_3D_SIDE, IMAGE_BUFFER_PIXELS, IMAGE_LAYERS};
use crate::schedule::{Region, Work};
use crate::status::{Result, require};

pub struct Image {
    pub kind: cl_mem_object_type,
    pub format: Format,
    /// What kernels are given the address of.
    pub descriptor: Box<Descriptor>,
    start: Address,
    extent: [usize; 3],
    layout: Layout,
}

/// The layout for a row pitch and a slice pitch, as the calls give them for this kind of image.
fn layout(
    kind: cl_mem_object_type,
    format: Format,
    extent: [usize; 3],
    pitches: [usize; 2],
) -> Option<Layout> {
    let [row, slice] = pitches;
    let pitches = match kind {
        CL_MEM_OBJECT_IMAGE1D_ARRAY if slice != 0 => [slice, 0],
        CL_MEM_OBJECT_IMAGE2D_ARRAY | CL_MEM_OBJECT_IMAGE3D => pitches,
        _ => [row, 0],
    };
    Layout::new(format.pixel_bytes(), extent, pitches)
}

impl Image {
    /// Its row pitch and its slice pitch, as the calls give them.
    pub fn pitches(&self) -> [usize; 2] {
        let [_, row, slice] = self.layout.0;
        match self.kind {
            CL_MEM_OBJECT_IMAGE1D_ARRAY => [row, row],
            CL_MEM_OBJECT_IMAGE2D_ARRAY | CL_MEM_OBJECT_IMAGE3D => [row, slice],
            _ => [row, 0],
        }
    }

    /// Some of its pixels.
    pub fn region(&self, origin: [usize; 3], extent: [usize; 3]) -> Result<Region> {
        for axis in 0..3 {
            require(
                origin[axis].saturating_add(extent[axis]) <= self.extent[axis],
                CL_INVALID_VALUE,
            )?;
        }
        self.layout.host_region(self.start, origin, extent)
    }

    /// So many pixels like its own, in the program's memory.
    pub fn host_region(
        &self,
        host: Address,
        extent: [usize; 3],
        pitches: [usize; 2],
    ) -> Result<Region> {
        let layout = layout(self.kind, self.format, extent, pitches).ok_or(CL_INVALID_VALUE)?;
        layout.host_region(host, [0; 3], extent)
    }
}

fn read_format(format: In<cl_image_format>) -> Result<Format> {
    let format = format.get().ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
    let order = format.image_channel_order;
    let channel_type = format.image_channel_data_type;
    let is_known = (CL_R..=CL_ABGR).contains(&order)
        && (CL_SNORM_INT8..=CL_UNORM_INT_101010_2).contains(&channel_type);
    require(is_known, CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
    Format::new(order, channel_type).ok_or(CL_IMAGE_FORMAT_NOT_SUPPORTED)
}

fn extent(shape: &cl_image_desc) -> Result<[usize; 3]> {
    let &cl_image_desc {
        image_width: width, image_height: height, image_array_size: layers, ..
    } = shape;
    let (extent, most) = match shape.image_type {
        CL_MEM_OBJECT_IMAGE1D => ([width, 1, 1], [IMAGE_2D_SIDE; 3]),
        CL_MEM_OBJECT_IMAGE1D_BUFFER => ([width, 1, 1], [IMAGE_BUFFER_PIXELS; 3]),
        CL_MEM_OBJECT_IMAGE1D_ARRAY => ([width, layers, 1], [IMAGE_2D_SIDE, IMAGE_LAYERS, 1]),
        CL_MEM_OBJECT_IMAGE2D => ([width, height, 1], [IMAGE_2D_SIDE; 3]),
        CL_MEM_OBJECT_IMAGE2D_ARRAY => {
            ([width, height, layers], [IMAGE_2D_SIDE, IMAGE_2D_SIDE, IMAGE_LAYERS])
        }
        CL_MEM_OBJECT_IMAGE3D => ([width, height, shape.image_depth], [IMAGE_3D_SIDE; 3]),
        _ => return Err(CL_INVALID_IMAGE_DESCRIPTOR),
    };
    require(shape.num_mip_levels == 0 && shape.num_samples == 0, CL_INVALID_IMAGE_DESCRIPTOR)?;
    let fits = extent.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
    require(fits, CL_INVALID_IMAGE_SIZE)?;
    Ok(extent)
}

/// The object whose bytes the image is to share.
fn parent(shape: &cl_image_desc, context: &Handle<Context>) -> Result<Option<Handle<Memory>>> {
    let word = shape.buffer as u64;
    // SAFETY: the C caller promises that a handle in the description is live.
    let parent = unsafe { <Option<Handle<Memory>> as crate::abi::Argument>::read(&[word]) };
    let parent = parent.or(Err(CL_INVALID_IMAGE_DESCRIPTOR))?;
    let is_valid = match &parent {
        None => shape.image_type != CL_MEM_OBJECT_IMAGE1D_BUFFER,
        Some(parent) => {
            matches!(shape.image_type, CL_MEM_OBJECT_IMAGE1D_BUFFER | CL_MEM_OBJECT_IMAGE2D)
                && parent.image.is_none()
                && parent.context == *context
        }
    };
    require(is_valid, CL_INVALID_IMAGE_DESCRIPTOR)?;
    Ok(parent)
}

fn new(
    context: Handle<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    shape: Option<cl_image_desc>,
    host: Address,
) -> Result<Memory> {
    flags::check(flags)?;
    let format = read_format(format)?;
    let shape = shape.ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?;
    let kind = shape.image_type;
    let extent = extent(&shape)?;
    let parent = parent(&shape, &context)?;

    let pitches = [shape.image_row_pitch, shape.image_slice_pitch];
    let may_have_pitches = host != 0 || parent.is_some();
    require(may_have_pitches || pitches == [0, 0], CL_INVALID_IMAGE_DESCRIPTOR)?;
    require(pitches[0].is_multiple_of(format.pixel_bytes()), CL_INVALID_IMAGE_DESCRIPTOR)?;
    let is_copied = flags & CL_MEM_COPY_HOST_PTR != 0;
    let layout = layout(kind, format, extent, if is_copied { [0, 0] } else { pitches });
    let layout = layout.ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?;
    let bytes = layout.0[2].saturating_mul(extent[2]);
    require(is_allowed_size(&context, bytes), CL_INVALID_IMAGE_SIZE)?;

    let memory = match parent {
        Some(parent) => {
            require(host == 0, CL_INVALID_HOST_PTR)?;
            require(bytes <= parent.bytes, CL_INVALID_IMAGE_SIZE)?;
            Memory::within(parent, flags, 0, bytes)?
        }
        None => Memory::new(context, flags, bytes, host)?,
    };
    let descriptor = Descriptor::new(kind, format, memory.start, extent, layout.0).into();
    let image = Image { kind, format, descriptor, start: memory.start, extent, layout };
    if is_copied {
        let from = image.host_region(host, extent, pitches).or(Err(CL_INVALID_IMAGE_DESCRIPTOR))?;
        Work::Copy { from, to: image.region([0; 3], extent)? }.run(&memory.context)?;
    }
    Ok(Memory { image: Some(image), ..memory })
}

pub fn create(
    context: Handle<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    shape: In<cl_image_desc>,
    host: Address,
) -> Result<Handle<Memory>> {
    create_with_properties(context, In::NULL, flags, format, shape, host)
}

pub fn create_with_properties(
    context: Handle<Context>,
    properties: In<cl_mem_properties>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    shape: In<cl_image_desc>,
    host: Address,
) -> Result<Handle<Memory>> {
    let properties = read_properties(properties)?;
    Ok(Handle::new(Memory { properties, ..new(context, flags, format, shape.get(), host)? }))
}

/// OpenCL 1.1's calls for 2D and 3D images, which take `SIDES` sizes and one pitch fewer.
pub fn create_plain<const SIDES: usize, const PITCHES: usize>(
    context: Handle<Context>,
    flags: cl_mem_flags,
    format: In<cl_image_format>,
    sides: [usize; SIDES],
    pitches: [usize; PITCHES],
    host: Address,
) -> Result<Handle<Memory>> {
    let shape = cl_image_desc {
        image_type: if SIDES == 2 { CL_MEM_OBJECT_IMAGE2D } else { CL_MEM_OBJECT_IMAGE3D },
        image_width: sides[0],
        image_height: sides[1],
        image_depth: sides.get(2).copied().unwrap_or(0),
        image_array_size: 0,
        image_row_pitch: pitches[0],
        image_slice_pitch: pitches.get(1).copied().unwrap_or(0),
        num_mip_levels: 0,
        num_samples: 0,
        buffer: std::ptr::null_mut(),
    };
    match new(context, flags, format, Some(shape), host) {
        Err(CL_INVALID_IMAGE_DESCRIPTOR) => Err(CL_INVALID_IMAGE_SIZE),
        image => image.map(Handle::new),
    }
}

fn raw_format(format: Format) -> cl_image_format {
    cl_image_format {
        image_channel_order: format.channel_order(),
        image_channel_data_type: format.channel_type(),
    }
}

pub fn list_formats(
    _: Handle<Context>,
    flags: cl_mem_flags,
    kind: cl_mem_object_type,
    formats: ListOut<cl_image_format>,
) -> Result {
    flags::check(flags & !CL_MEM_KERNEL_READ_AND_WRITE)?;
    require(
        (CL_MEM_OBJECT_IMAGE2D..=CL_MEM_OBJECT_IMAGE1D_BUFFER).contains(&kind),
        CL_INVALID_VALUE,
    )?;
    let is_possible = flags & CL_MEM_KERNEL_READ_AND_WRITE == 0
        || claret_clc::FEATURES.contains(&"__opencl_c_read_write_images");
    formats.set(&Format::all().filter(|_| is_possible).map(raw_format).collect::<Vec<_>>());
    Ok(())
}

pub fn info(memory: Handle<Memory>, info: Info) -> Result {
    let image = memory.image.as_ref().ok_or(CL_INVALID_MEM_OBJECT)?;
    let only_for = |kinds: &[cl_mem_object_type], size: u32| {
        if kinds.contains(&image.kind) { size as usize } else { 0 }
    };
    let with_height = [CL_MEM_OBJECT_IMAGE2D, CL_MEM_OBJECT_IMAGE2D_ARRAY, CL_MEM_OBJECT_IMAGE3D];
    let arrays = [CL_MEM_OBJECT_IMAGE1D_ARRAY, CL_MEM_OBJECT_IMAGE2D_ARRAY];
    match info.name {
        CL_IMAGE_FORMAT => info.value(raw_format(image.format)),
        CL_IMAGE_ELEMENT_SIZE => info.value(image.format.pixel_bytes()),
        CL_IMAGE_ROW_PITCH => info.value(image.pitches()[0]),
        CL_IMAGE_SLICE_PITCH => info.value(image.pitches()[1]),
        CL_IMAGE_WIDTH => info.value(image.extent[0]),
        CL_IMAGE_HEIGHT => info.value(only_for(&with_height, image.descriptor.height)),
        CL_IMAGE_DEPTH => info.value(only_for(&[CL_MEM_OBJECT_IMAGE3D], image.descriptor.depth)),
        CL_IMAGE_ARRAY_SIZE => info.value(only_for(&arrays, image.descriptor.array_size)),
        CL_IMAGE_BUFFER => info.value(memory.parent().map_or(0, Handle::address)),
        CL_IMAGE_NUM_MIP_LEVELS | CL_IMAGE_NUM_SAMPLES => info.value::<cl_uint>(0),
        _ => Err(CL_INVALID_VALUE),
    }
}
