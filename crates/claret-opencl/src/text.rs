//! Builds kernels that a user wrote in OpenCL C. The driver gets the source as it is, alone.
//!
//! They are not kept on disk: a program that is made from a binary does not describe its
//! parameters, and a source may include files that change.

use std::ffi::CString;

use claret_kernel::fingerprint;
use claret_kernel::ir::text::Text;

use crate::driver::Module;
use crate::{Context, Language, Listing, Program, Result};

impl Context {
    /// The program of `listing`, whose kernel is written in OpenCL C.
    pub(crate) fn build_text(&self, listing: &Listing) -> Result<Program> {
        let kernel = &listing.kernels[0];
        let call = kernel.text().expect("the kernel is written in OpenCL C");
        // Calls that differ only in their function or their arguments share one build.
        let key = fingerprint(&(&call.text.source, &call.text.options));
        let kept = self.programs().get(&key).map(Program::module);
        let module = kept.map_or_else(|| self.compile_text(&call.text), Ok)?;
        module.check(kernel, call, &self.device)?;
        let program = module.program(listing)?;
        self.programs().put(key, program.clone());
        Ok(program)
    }

    fn compile_text(&self, Text { source, entry, options }: &Text) -> Result<Module> {
        let has_argument_info = self.device.dialect.language >= Language::Cl12;
        let own = if has_argument_info { "-cl-kernel-arg-info" } else { "" };
        let options = CString::new(format!("{own} {options}")).expect("the kernel was verified");
        Module::from_source(&self.raw, source, &options, entry)
    }
}
