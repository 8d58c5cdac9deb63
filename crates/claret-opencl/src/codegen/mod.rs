//! The printers of kernels, and the choice between them.

pub(crate) mod c;
pub(crate) mod dialect;
pub(crate) mod function;
pub(crate) mod ptx;
pub(crate) mod script;

use claret_kernel::{Kernel, Target};
use itertools::Itertools;

use self::dialect::Dialect;
use self::function::Signature;
use crate::{Error, Function, Member, Result};

/// The language of a [`Listing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Syntax {
    OpenClC,
    Ptx,
}

/// A self-contained program with one function, as a driver is given it.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The language of `text`.
    pub syntax: Syntax,
    /// The kernel, or the members of a persistent kernel, as they were legalised.
    pub kernels: Vec<Kernel>,
    /// The work-items that each group is launched with.
    pub group_size: [u32; 3],
    pub(crate) signature: Signature,
    /// The program.
    pub text: String,
}

impl Listing {
    /// Prints one kernel, or several as a persistent kernel: as PTX where `dialect` allows, and
    /// otherwise as OpenCL C. They must be [valid](claret_kernel::verify) for `target`.
    pub fn new(kernels: &[&Kernel], target: &Target, dialect: Dialect) -> Result<Self> {
        Self::of_function(&Function::in_turn(kernels), target, dialect)
    }

    /// As [`Self::new`], for any function.
    pub fn of_function(function: &Function<'_>, target: &Target, dialect: Dialect) -> Result<Self> {
        if let Some(listing) = ptx::print(function, target, dialect) {
            return Ok(listing);
        }
        let ([Member { kernel, .. }], None) = (&function.members[..], function.script) else {
            return Err(Error::Misuse("the kernels cannot form a persistent kernel".into()));
        };
        let group_size = kernel.group_size;
        if let Some(call) = kernel.text() {
            let kernels = vec![Kernel::clone(kernel)];
            let text = call.text.source.clone();
            let signature = Signature::of_kernel(kernel);
            return Ok(Self { syntax: Syntax::OpenClC, kernels, group_size, signature, text });
        }
        if !c::is_printable(kernel) {
            return Err(Error::Misuse(format!(
                "kernel {:?} has matrix instructions that cannot be printed for {}",
                kernel.name, target.name
            )));
        }
        let legal = c::legal(kernel, target);
        let text = c::print(&[&legal], dialect);
        let signature = Signature::of_kernel(&legal);
        Ok(Self { syntax: Syntax::OpenClC, kernels: vec![legal], group_size, signature, text })
    }

    /// What tells it from other listings.
    pub fn name(&self) -> String {
        name_of(&self.kernels)
    }

    /// The name of its function, which is its own unless a user wrote that.
    pub fn entry(&self) -> String {
        self.kernels[0].text().map_or_else(|| self.name(), |call| call.text.entry.clone())
    }

    /// The OpenCL extensions that it relies on.
    pub fn extensions(&self) -> impl Iterator<Item = &str> {
        self.text.lines().filter_map(c::extension_named_by)
    }
}

/// The name of the function that is printed for `kernel`: what is safe of its label, and a digest
/// that tells it from others with that label.
fn function_name(kernel: &Kernel) -> String {
    name_of(std::slice::from_ref(kernel))
}

/// As [`function_name`], for the members of a persistent kernel too.
pub(crate) fn name_of(kernels: &[Kernel]) -> String {
    let words = kernels[0].name.split(|c: char| !c.is_ascii_alphanumeric());
    let label = words.filter(|word| !word.is_empty()).join("_");
    format!("k_{label:.40}_{:012x}", claret_kernel::fingerprint(&kernels) >> 80)
}
