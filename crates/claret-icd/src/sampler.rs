//! Samplers.

use claret_clc::runtime::image::sampler as bits;
use opencl_sys::*;

use crate::abi::{Handle, In, Info, Kind};
use crate::context::Context;
use crate::status::{Result, require};

pub struct Sampler {
    /// What a kernel is given.
    pub bits: u32,
    context: Handle<Context>,
    addressing: cl_addressing_mode,
    filter: cl_filter_mode,
    properties: Vec<cl_sampler_properties>,
}

impl Kind for Sampler {
    const INVALID: cl_int = CL_INVALID_SAMPLER;
}

impl Sampler {
    fn new(
        context: Handle<Context>,
        is_normalized: cl_bool,
        addressing: cl_addressing_mode,
        filter: cl_filter_mode,
    ) -> Result<Self> {
        require(is_normalized <= CL_TRUE, CL_INVALID_VALUE)?;
        let addressing_bits = match addressing {
            CL_ADDRESS_NONE => bits::ADDRESS_NONE,
            CL_ADDRESS_CLAMP_TO_EDGE => bits::ADDRESS_CLAMP_TO_EDGE,
            CL_ADDRESS_CLAMP => bits::ADDRESS_CLAMP,
            CL_ADDRESS_REPEAT => bits::ADDRESS_REPEAT,
            CL_ADDRESS_MIRRORED_REPEAT => bits::ADDRESS_MIRRORED_REPEAT,
            _ => return Err(CL_INVALID_VALUE),
        };
        let filter_bits = match filter {
            CL_FILTER_NEAREST => bits::FILTER_NEAREST,
            CL_FILTER_LINEAR => bits::FILTER_LINEAR,
            _ => return Err(CL_INVALID_VALUE),
        };
        let bits = (is_normalized * bits::NORMALIZED_COORDS) | addressing_bits | filter_bits;
        Ok(Self { bits, context, addressing, filter, properties: Vec::new() })
    }
}

pub fn create(
    context: Handle<Context>,
    is_normalized: cl_bool,
    addressing: cl_addressing_mode,
    filter: cl_filter_mode,
) -> Result<Handle<Sampler>> {
    Sampler::new(context, is_normalized, addressing, filter).map(Handle::new)
}

pub fn create_with_properties(
    context: Handle<Context>,
    properties: In<cl_sampler_properties>,
) -> Result<Handle<Sampler>> {
    let properties = properties.properties(CL_INVALID_VALUE)?;
    let mut is_normalized = CL_TRUE;
    let mut addressing = CL_ADDRESS_CLAMP;
    let mut filter = CL_FILTER_NEAREST;
    for &[name, value] in properties.as_chunks().0 {
        let setting = match name.try_into() {
            Ok(CL_SAMPLER_NORMALIZED_COORDS) => &mut is_normalized,
            Ok(CL_SAMPLER_ADDRESSING_MODE) => &mut addressing,
            Ok(CL_SAMPLER_FILTER_MODE) => &mut filter,
            _ => return Err(CL_INVALID_VALUE),
        };
        *setting = value.try_into().or(Err(CL_INVALID_VALUE))?;
    }
    let sampler = Sampler::new(context, is_normalized, addressing, filter)?;
    Ok(Handle::new(Sampler { properties, ..sampler }))
}

pub fn info(sampler: Handle<Sampler>, info: Info) -> Result {
    match info.name {
        CL_SAMPLER_REFERENCE_COUNT => info.value(sampler.references()),
        CL_SAMPLER_CONTEXT => info.value(sampler.context.address()),
        CL_SAMPLER_NORMALIZED_COORDS => info.flag(sampler.bits & bits::NORMALIZED_COORDS != 0),
        CL_SAMPLER_ADDRESSING_MODE => info.value(sampler.addressing),
        CL_SAMPLER_FILTER_MODE => info.value(sampler.filter),
        CL_SAMPLER_PROPERTIES => info.array(&sampler.properties),
        _ => Err(CL_INVALID_VALUE),
    }
}
