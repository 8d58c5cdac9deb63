//! Weights that a program gives in place of those in a model's files. Each is copied.

use std::ffi::c_char;
use std::mem;

use ort_sys::{OrtValue, os_char};

use crate::abi::Array;
use crate::options::SessionOptions;
use crate::status::Result;
use crate::value::Value;

pub fn AddInitializer(options: &mut SessionOptions, name: &str, value: &Value) -> Result {
    options.model = options.model.clone().initializer(name, value.dense()?.view()?)?;
    Ok(())
}

pub fn AddExternalInitializers(
    options: &mut SessionOptions,
    names: Array<*const c_char>,
    values: Array<*const OrtValue>,
    count: usize,
) -> Result {
    let names = names.texts(count, "names")?;
    let values = values.objects::<Value>(count, "values")?;
    for (name, value) in names.zip(values) {
        AddInitializer(options, name?, value?)?;
    }
    Ok(())
}

pub fn AddExternalInitializersFromMemory(
    options: &mut SessionOptions,
    names: Array<*const os_char>,
    files: Array<*mut c_char>,
    sizes: Array<usize>,
    count: usize,
) -> Result {
    let locations = names.paths(count, "names")?;
    let files = files.buffers(sizes.slice(count, "sizes")?, "files")?;
    for (location, bytes) in locations.into_iter().zip(files) {
        options.model = mem::take(&mut options.model).external_file(location, bytes.to_vec());
    }
    Ok(())
}
