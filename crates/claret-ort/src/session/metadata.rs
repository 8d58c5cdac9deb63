//! `OrtModelMetadata`: what a model says about itself.

use std::ffi::c_char;
use std::ptr;

use claret::Metadata;
use ort_sys::OrtModelMetadata;

use super::Session;
use crate::abi::{Object, Out};
use crate::allocator::Allocator;
use crate::status::Result;

impl Object for Metadata {
    type Raw = OrtModelMetadata;
}

type Text = Out<*mut c_char>;

pub fn SessionGetModelMetadata(session: &Session, out: Out<*mut OrtModelMetadata>) -> Result {
    out.give(session.metadata.clone())
}

pub fn ModelMetadataGetProducerName(
    metadata: &Metadata,
    allocator: Allocator,
    out: Text,
) -> Result {
    out.set(allocator.string(&metadata.producer_name)?)
}

pub fn ModelMetadataGetGraphName(metadata: &Metadata, allocator: Allocator, out: Text) -> Result {
    out.set(allocator.string(&metadata.graph_name)?)
}

pub fn ModelMetadataGetDomain(metadata: &Metadata, allocator: Allocator, out: Text) -> Result {
    out.set(allocator.string(&metadata.domain)?)
}

pub fn ModelMetadataGetDescription(metadata: &Metadata, allocator: Allocator, out: Text) -> Result {
    out.set(allocator.string(&metadata.description)?)
}

pub fn ModelMetadataGetGraphDescription(
    metadata: &Metadata,
    allocator: Allocator,
    out: Text,
) -> Result {
    out.set(allocator.string(&metadata.graph_description)?)
}

pub fn ModelMetadataGetVersion(metadata: &Metadata, out: Out<i64>) -> Result {
    out.set(metadata.version)
}

/// A key that is not there gives null.
pub fn ModelMetadataLookupCustomMetadataMap(
    metadata: &Metadata,
    allocator: Allocator,
    key: &str,
    out: Text,
) -> Result {
    match metadata.properties.get(key) {
        Some(value) => out.set(allocator.string(value)?),
        None => out.set(ptr::null_mut()),
    }
}

pub fn ModelMetadataGetCustomMetadataMapKeys(
    metadata: &Metadata,
    allocator: Allocator,
    out: Out<*mut *mut c_char>,
    count: Out<i64>,
) -> Result {
    out.set(allocator.strings(metadata.properties.keys())?)?;
    count.set(metadata.properties.len() as i64)
}
