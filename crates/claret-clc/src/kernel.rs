//! What linking gives: kernels, and how to call them.

use std::sync::Arc;

use claret_spmd::Program;

/// A linked program.
pub struct Module {
    /// Its kernels, in the order of their definitions.
    pub kernels: Vec<Kernel>,
    /// Keep this for as long as any of them may run.
    pub data: ConstantData,
}

/// The memory of a module's `constant` variables and strings, whose addresses are in its code.
#[derive(Clone)]
pub struct ConstantData {
    pub(crate) _bytes: Arc<Vec<u8>>,
}

/// A `kernel` function.
pub struct Kernel {
    /// Its name in the source.
    pub name: String,
    /// Its attributes, as `CL_KERNEL_ATTRIBUTES` gives them.
    pub attributes: String,
    /// Its `reqd_work_group_size`. The code is only right for that size.
    pub required_group_size: Option<[u64; 3]>,
    /// The bytes of its `local` variables, which start the local memory.
    pub local_bytes: usize,
    /// The bytes of the arrays and structs of one work-item.
    pub private_bytes: usize,
    /// The bytes of its arguments, which start at `claret_spmd::abi::FIRST_ARGUMENT`.
    pub argument_bytes: usize,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// Its code.
    pub program: Program,
}

/// A parameter of a kernel.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Its name in the source.
    pub name: String,
    /// Its type as it was written, with no qualifiers or spaces: `float4*`.
    pub type_name: String,
    /// That of what it points to. An image is `Global`, and a value is `Private`.
    pub address_space: AddressSpace,
    /// Only an image has one.
    pub access: Option<AccessQualifier>,
    /// Only a pointer has any.
    pub qualifiers: Qualifiers,
    /// What its bytes hold.
    pub kind: ParameterKind,
    /// Where they are among the kernel's argument bytes, of which the first is at 0.
    pub offset: usize,
    /// How many they are.
    pub size: usize,
}

/// What the bytes of an argument hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    /// A scalar, a vector or a struct.
    Value,
    /// The address of `global` or `constant` memory, or zero, in 8 bytes.
    Buffer,
    /// An offset in local memory, in 8 bytes.
    Local,
    /// The address of a [`Descriptor`](crate::runtime::image::Descriptor), in 8 bytes.
    Image(ImageKind),
    /// The `CLK_` bits of a sampler, in 4 bytes.
    Sampler,
}

/// Where an object is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum AddressSpace {
    #[default]
    Private,
    Global,
    Constant,
    Local,
}

/// What a kernel may do with an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum AccessQualifier {
    ReadOnly,
    WriteOnly,
    ReadWrite,
}

/// The qualifiers of a pointer parameter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Qualifiers {
    /// What it points to is `const`, or in `constant` memory.
    pub is_const: bool,
    /// What it points to is `volatile`.
    pub is_volatile: bool,
    /// The pointer is `restrict`.
    pub is_restrict: bool,
}

/// The shape of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ImageKind {
    Image1d,
    Image1dBuffer,
    Image1dArray,
    Image2d,
    Image2dArray,
    Image3d,
}
