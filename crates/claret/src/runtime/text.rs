//! Kernels in OpenCL C on the built-in CPU device, which `claret-clc` compiles.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex};

use claret_clc::{ConstantData, Options, Stage};
use claret_host::{Error, Host, Launch, RangeProgram, View};
use claret_kernel::ir::Space;
use claret_kernel::ir::text::{Declaration, Parameter, ParameterKind, Passed, TextCall};
use claret_kernel::{Kernel, Scalar, fingerprint, verify};
use claret_spmd::{Range, abi};
use lru::LruCache;

use crate::parallel::lock;

const MOST_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// The functions that were used lately, so that calls with other arguments compile nothing.
static KEPT: LazyLock<Mutex<LruCache<u128, Arc<Function>>>> =
    LazyLock::new(|| LruCache::new(MOST_KEPT).into());

/// A compiled `kernel` function.
struct Function {
    program: RangeProgram,
    declaration: Declaration,
    parameters: Vec<claret_clc::Parameter>,
    argument_bytes: usize,
    _data: ConstantData,
}

impl Function {
    fn of(call: &TextCall, host: &Host) -> Result<Arc<Self>, Error> {
        // The target's name tells the instruction set.
        let key = fingerprint(&(&call.text, &host.target().name));
        if let Some(kept) = lock(&KEPT).get(&key) {
            return Ok(kept.clone());
        }
        let function = Arc::new(Self::compile(call, host)?);
        lock(&KEPT).put(key, function.clone());
        Ok(function)
    }

    fn compile(call: &TextCall, host: &Host) -> Result<Self, Error> {
        let text = &call.text;
        let failed =
            |log| Error::Compile { kernel: text.entry.clone(), reason: format!("\n{log}") };
        let options = Options::parse(&text.options, Stage::Compile);
        let built = options.and_then(|it| claret_clc::build(text.source.as_bytes(), &it));
        let (_, mut module) = built.map_err(failed)?;
        let Some(position) = module.kernels.iter().position(|it| it.name == text.entry) else {
            let reason = call.missing_among(module.kernels.iter().map(|it| it.name.as_str()));
            return Err(Error::Arguments { kernel: text.entry.clone(), reason });
        };
        let kernel = module.kernels.swap_remove(position);
        Ok(Self {
            declaration: Declaration {
                parameters: kernel.parameters.iter().map(|it| Some(describe(it))).collect(),
                required_group_size: kernel.required_group_size,
                local_bytes: kernel.local_bytes as u64,
            },
            program: host.prepare(kernel.program),
            parameters: kernel.parameters,
            argument_bytes: kernel.argument_bytes,
            _data: module.data,
        })
    }
}

fn describe(parameter: &claret_clc::Parameter) -> Parameter {
    use claret_clc::ParameterKind::{Buffer, Image, Local, Sampler, Value};
    let kind = match parameter.kind {
        Buffer => ParameterKind::Buffer,
        Local => ParameterKind::Local,
        Value => ParameterKind::Value(Some(parameter.size)),
        Image(_) | Sampler => ParameterKind::Other,
    };
    Parameter { name: parameter.name.clone(), type_name: parameter.type_name.clone(), kind }
}

/// A function, with a call that suits it. It must outlive its launches.
pub struct TextProgram {
    kernel: Arc<Kernel>,
    function: Arc<Function>,
}

impl TextProgram {
    /// Compiles `call`, which is the body of `kernel`.
    pub fn build(kernel: &Arc<Kernel>, call: &TextCall, host: &Host) -> Result<Self, Error> {
        verify(kernel, host.target())?;
        let function = Function::of(call, host)?;
        call.check(kernel, &function.declaration, host.target())
            .map_err(|reason| Error::Arguments { kernel: kernel.name.clone(), reason })?;
        Ok(Self { kernel: kernel.clone(), function })
    }

    fn call(&self) -> &TextCall {
        self.kernel.text().expect("it was built from text")
    }

    fn range(&self, grid: [u32; 3]) -> Range {
        let whole = Range::of_groups(grid, self.kernel.group_size);
        Range {
            dimensions: self.call().dimensions as u32,
            local_size: whole.local_size.filter(|_| self.call().has_group_size),
            ..whole
        }
    }

    /// As [`claret_host::Program::compile_for`].
    pub fn compile_for(&self, grid: [u32; 3]) -> Result<(), Error> {
        self.function.program.compile_for(&self.range(grid))
    }

    /// As [`Launch::new`].
    pub fn bind(&self, views: &[View], params: &[Scalar], grid: [u32; 3]) -> Result<Launch, Error> {
        let Self { kernel, function } = self;
        let mut bytes = vec![0; function.argument_bytes];
        let mut local_bytes = function.declaration.local_bytes as usize;
        for (argument, parameter) in self.call().arguments.iter().zip(&function.parameters) {
            let word = match *argument {
                Passed::Buffer(id) if let Space::Local { len } = kernel.buffer(id).space => {
                    let offset = local_bytes.next_multiple_of(abi::ALIGNMENT);
                    local_bytes = offset + len as usize;
                    offset as u64
                }
                Passed::Buffer(id) => views[id.index()].address(),
                Passed::Param(number) => params[number].bits(),
                Passed::Constant(scalar) => scalar.bits(),
                Passed::Absent(_) => unreachable!("the kernel was verified"),
            };
            let own = &word.to_le_bytes()[..parameter.size];
            bytes[parameter.offset..][..parameter.size].copy_from_slice(own);
        }
        let range = Range { has_huge_objects: views.iter().any(View::is_huge), ..self.range(grid) };
        Ok(Launch::over_range(&function.program, &range, &bytes, local_bytes)?.holding(views))
    }
}
