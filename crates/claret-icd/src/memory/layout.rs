//! Where the elements of an image or a rectangle lie.

use opencl_sys::*;

use crate::abi::Address;
use crate::schedule::Region;
use crate::status::{Result, require};

/// The bytes from one element to the next, along each coordinate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Layout(pub [usize; 3]);

impl Layout {
    /// For `extent` elements of this size. A pitch of 0 stands for the least, and a smaller one than
    /// that gives `None`.
    pub fn new(element: usize, extent: [usize; 3], [row, slice]: [usize; 2]) -> Option<Self> {
        let given_or =
            |given, least| if given == 0 { Some(least) } else { (given >= least).then_some(given) };
        let row = given_or(row, element.checked_mul(extent[0])?)?;
        let slice = given_or(slice, row.checked_mul(extent[1])?)?;
        Some(Self([element, row, slice]))
    }

    fn address(self, start: Address, position: [usize; 3]) -> Option<Address> {
        let mut steps = position.into_iter().zip(self.0);
        steps.try_fold(start, |sum, (index, pitch)| sum.checked_add(index.checked_mul(pitch)?))
    }

    /// The `extent` elements from `origin` on, which must be within the `bytes` at `start`.
    pub fn region(
        self,
        start: Address,
        bytes: usize,
        origin: [usize; 3],
        extent: [usize; 3],
    ) -> Result<Region> {
        require(start != 0 && !extent.contains(&0), CL_INVALID_VALUE)?;
        let first = self.address(start, origin).ok_or(CL_INVALID_VALUE)?;
        let end = self.address(first, [extent[0], extent[1] - 1, extent[2] - 1]);
        require(end.is_some_and(|end| end - start <= bytes), CL_INVALID_VALUE)?;
        let [element, row_pitch, slice_pitch] = self.0;
        let extent = [extent[0] * element, extent[1], extent[2]];
        Ok(Region { start: first, extent, row_pitch, slice_pitch })
    }

    /// As [`Self::region`], in the program's memory, whose size is not known.
    pub fn host_region(
        self,
        start: Address,
        origin: [usize; 3],
        extent: [usize; 3],
    ) -> Result<Region> {
        self.region(start, isize::MAX as usize, origin, extent)
    }
}
