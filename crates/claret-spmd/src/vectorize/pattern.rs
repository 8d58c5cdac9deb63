//! How the addresses of a gang's load or store are laid out.

use super::shapes::{Shape, Shapes};
use crate::Isa;
use crate::ir::{Access, Function, Stored, Type, Value};

/// In records of more elements than this, too little of each vector would be wanted.
const LONGEST_SPARSE_RECORD: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pattern {
    Uniform,
    /// Each work-item has the start of a record of so many elements, and the records are consecutive.
    Records(usize),
    /// The same for one element, with the last work-item's first.
    Reversed,
    /// They might be uniform, or consecutive.
    Unproved,
    Scattered,
    /// Not even their roots are the same.
    Unrelated,
}

/// What each work-item moves.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub access: Access,
    pub ty: Type,
}

impl Record {
    pub fn element_size(self) -> i32 {
        self.access.stored.size(self.ty.element) as i32
    }

    pub fn components(self) -> usize {
        self.ty.lanes.into()
    }

    pub fn size(self) -> i32 {
        self.element_size() * i32::from(self.ty.lanes)
    }

    /// Whether single lanes of a vector of its elements can be left out of an access.
    pub fn is_maskable(self, isa: Isa) -> bool {
        isa == Isa::Avx512 || self.access.stored == Stored::Whole
    }

    /// Whether it fills a vector, so that moving it whole beats a gather for each component.
    pub fn is_vector(self) -> bool {
        self.components() >= 4
    }

    pub fn pattern(
        self,
        function: &Function,
        shapes: &Shapes,
        address: Value,
        isa: Isa,
    ) -> Pattern {
        let &[root, offset] = &function[address].operands[..] else { unreachable!("it is split") };
        let size = self.element_size();
        let components = self.components();
        let longest =
            if self.is_maskable(isa) { LONGEST_SPARSE_RECORD.max(components) } else { components };
        match shapes.get(offset) {
            _ if !shapes.get(root).is_uniform() => Pattern::Unrelated,
            Shape::Uniform { .. } => Pattern::Uniform,
            Shape::Affine { stride, .. } if stride == -size && components == 1 => Pattern::Reversed,
            Shape::Affine { stride, .. } => match usize::try_from(stride / size) {
                Ok(count) if stride % size == 0 && (components..=longest).contains(&count) => {
                    Pattern::Records(count)
                }
                _ => Pattern::Scattered,
            },
            Shape::Varying { is_loaded: false } => Pattern::Unproved,
            Shape::Varying { is_loaded: true } => Pattern::Scattered,
        }
    }
}
