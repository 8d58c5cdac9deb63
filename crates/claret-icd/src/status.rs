//! OpenCL's error codes, as Rust's errors.

use opencl_sys::cl_int;

/// An error is one of the negative `CL_` codes.
pub type Result<T = ()> = std::result::Result<T, cl_int>;

/// Fails with `code` unless `condition` holds.
pub fn require(condition: bool, code: cl_int) -> Result {
    if condition { Ok(()) } else { Err(code) }
}
