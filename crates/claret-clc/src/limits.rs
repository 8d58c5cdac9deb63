//! What the compiler refuses, with an error that names the limit.

/// How deeply statements, parentheses, declarators and initialisers may nest, together.
pub const MAX_NESTING: usize = 1024;

/// How deeply arrays, pointers, structs and unions may nest in a type.
pub const MAX_TYPE_NESTING: usize = 64;

/// How deeply macro calls may nest in each other's arguments.
pub const MAX_MACRO_NESTING: usize = 256;

/// The tokens that all files and all macro expansions of a source may give, together.
pub const MAX_TOKENS: usize = 1 << 23;

/// The bytes of all files, counted at each inclusion, and of the tokens that `#` and `##` make.
pub const MAX_SOURCE_BYTES: usize = 1 << 28;

/// How deeply `#include` may nest.
pub const MAX_INCLUDE_DEPTH: usize = 200;

/// How many times a source may include a file.
pub const MAX_INCLUSIONS: usize = 1 << 14;

/// How deeply branches, loops and calls may nest in a kernel once every call is inlined.
pub const MAX_CONTROL_NESTING: usize = 1000;

/// How deeply expressions and statements may nest once every call is inlined. A sum of `n` terms is
/// about `n` deep.
pub const MAX_EXPRESSION_DEPTH: usize = 20_000;

/// The operations of a kernel once every call is inlined.
pub const MAX_KERNEL_NODES: usize = 1 << 21;

/// The expressions, statements and operations of all of a program's kernels and constants, once
/// every call is inlined. A call of a built-in function counts as 64 more.
pub const MAX_PROGRAM_NODES: usize = 1 << 24;

/// The `overloadable` functions that have one name.
pub const MAX_OVERLOADS: usize = 1024;

/// The bytes of any type.
pub const MAX_TYPE_BYTES: u64 = 1 << 40;

/// The bytes of a work-item's arrays and structs.
pub const MAX_PRIVATE_BYTES: u64 = 16 << 20;

/// The bytes of a kernel's `local` variables. A device may allow fewer.
pub const MAX_LOCAL_BYTES: u64 = 1 << 30;

/// The bytes of a program's `constant` variables.
pub const MAX_CONSTANT_BYTES: u64 = 1 << 28;

/// The bytes of a kernel's arguments.
pub const MAX_ARGUMENT_BYTES: u64 = 1 << 20;

/// The arguments of a `printf`, counting each lane of a vector.
pub const MAX_PRINTED_VALUES: usize = 256;
