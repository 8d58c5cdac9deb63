//! A program bound to its arguments, and the running of its work-groups on one thread.

use std::ops::Range;

use claret_kernel::Scalar;
use claret_kernel::ir::Space;

use crate::emulate::{Copies, POISON};
use crate::range::Bound;
use crate::{Buffer, Built, Error, Program, RangeProgram, View, jit};

/// The most work-groups of a launch.
const MAX_GROUPS: u128 = 1 << 48;

/// A program with its arguments and grid, ready to run any number of times.
#[derive(Clone)]
pub struct Launch {
    work: Work,
    grid: [u64; 3],
    _memory: Vec<View>,
}

#[derive(Clone)]
enum Work {
    /// With what the code reads its arguments from: see `jit::layout`.
    Group(std::sync::Arc<jit::Code>, Vec<u64>),
    Gangs(Bound),
}

impl Launch {
    /// Binds the global buffers and images, in the kernel's order, and the scalar arguments.
    /// `grid` counts work-groups, and may be empty.
    pub fn new(
        program: &Program,
        views: &[View],
        params: &[Scalar],
        grid: [u32; 3],
    ) -> Result<Self, Error> {
        let kernel = || program.0.name.clone();
        check(program, views, params, grid)
            .map_err(|reason| Error::Arguments { kernel: kernel(), reason })?;
        let mut words = Vec::from(grid.map(u64::from));
        for view in views {
            words.push(view.address());
            words.extend(view.image.into_iter().flatten().map(u64::from));
        }
        words.extend(params.iter().map(|param| param.bits()));
        let launch = match &program.0.built {
            Built::Group(code) => {
                words.extend(&code.links.addresses);
                let work = Work::Group(code.clone(), words);
                Self { work, grid: grid.map(u64::from), _memory: Vec::new() }
            }
            Built::Gangs { program, group_size, local_bytes } => {
                let range = claret_spmd::Range {
                    has_huge_objects: views.iter().any(View::is_huge),
                    ..claret_spmd::Range::of_groups(grid, *group_size)
                };
                Self::over_range(
                    program,
                    &range,
                    bytemuck::cast_slice(&words[grid.len()..]),
                    *local_bytes,
                )?
            }
        };
        Ok(launch.holding(views))
    }

    /// The same launch, which keeps the memory of `views` alive.
    #[must_use]
    pub fn holding(self, views: &[View]) -> Self {
        Self { _memory: views.to_vec(), ..self }
    }

    /// Binds a kernel to the work-items of `range`, and compiles it if that class of launch is new.
    /// `arguments` are those of its [block](claret_spmd::abi), and `local_bytes` is all its local memory.
    pub fn over_range(
        program: &RangeProgram,
        range: &claret_spmd::Range,
        arguments: &[u8],
        local_bytes: usize,
    ) -> Result<Self, Error> {
        let bound = Bound::new(program, range, arguments, local_bytes)?;
        check_grid(bound.grid)
            .map_err(|reason| Error::Arguments { kernel: program.name().into(), reason })?;
        Ok(Self { grid: bound.grid, work: Work::Gangs(bound), _memory: Vec::new() })
    }

    pub(crate) fn groups(&self) -> u64 {
        self.grid.iter().product()
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        match &self.work {
            Work::Group(code, _) => code.scratch_bytes,
            Work::Gangs(bound) => bound.scratch_bytes,
        }
    }

    /// Runs some of the work-groups, which are numbered with the grid's first dimension varying fastest.
    ///
    /// # Safety
    /// As for `Host::run`, and `workspace` must have reserved `scratch_bytes`.
    pub(crate) unsafe fn run(&self, groups: Range<u64>, workspace: &mut Workspace) {
        let [width, height, _] = self.grid;
        let Workspace { scratch, copies } = workspace;
        let scratch = scratch.as_mut().map_or(&mut [][..], Buffer::bytes_mut);
        for row in groups.start / width..groups.end.div_ceil(width) {
            let along =
                groups.start.saturating_sub(row * width)..width.min(groups.end - row * width);
            let y = row % height;
            let z = row / height;
            match &self.work {
                // SAFETY: the caller makes the same promises.
                Work::Gangs(bound) => unsafe { bound.run(along, y, z, scratch) },
                Work::Group(code, words) => {
                    for x in along {
                        if code.emulated {
                            scratch[..code.scratch_bytes].fill(POISON);
                        }
                        copies.forget();
                        // SAFETY: `new` matched the words to the code, and keeps both the code and the memory
                        // alive. The caller vouches for the scratch memory and for the kernel.
                        unsafe {
                            (code.entry)(words.as_ptr(), scratch.as_mut_ptr(), copies, x, y, z)
                        };
                    }
                }
            }
        }
    }
}

fn check_grid(grid: [u64; 3]) -> Result<(), String> {
    let groups = grid.iter().fold(1, |groups: u128, &size| groups.saturating_mul(size.into()));
    if groups > MAX_GROUPS { Err(format!("a grid of {grid:?} is too large")) } else { Ok(()) }
}

fn check(
    program: &Program,
    views: &[View],
    params: &[Scalar],
    grid: [u32; 3],
) -> Result<(), String> {
    let code = &*program.0;
    if grid.iter().any(|&size| size > i32::MAX as u32) {
        return Err(format!("a grid of {grid:?} is too large"));
    }
    check_grid(grid.map(u64::from))?;
    if !params.iter().map(|param| param.dtype()).eq(code.params.iter().copied()) {
        return Err(format!("it takes the scalars {:?}, not {params:?}", code.params));
    }
    if views.len() != code.arguments.len() {
        return Err(format!("it takes {} buffers, not {}", code.arguments.len(), views.len()));
    }
    for (index, (view, declared)) in views.iter().zip(&code.arguments).enumerate() {
        match (declared.space, view.image) {
            (Space::Image { .. }, Some([width, height])) => {
                let pixels = (view.len() / (4 * declared.dtype.size())) as u64;
                if pixels < u64::from(width) * u64::from(height) {
                    return Err(format!("argument {index} is too small for {width}×{height}"));
                }
            }
            (Space::Global { .. }, None) => {}
            (_, None) => return Err(format!("argument {index} must be an image")),
            (_, Some(_)) => return Err(format!("argument {index} must not be an image")),
        }
        if let Space::Global { writable: true } | Space::Image { writable: true } = declared.space
            && let Some(other) = (0..views.len()).find(|&i| i != index && views[i].overlaps(view))
        {
            return Err(format!("argument {index} is written, and overlaps argument {other}"));
        }
    }
    Ok(())
}

/// What one thread needs to run work-groups. It is kept from run to run.
#[derive(Default)]
pub(crate) struct Workspace {
    scratch: Option<Buffer>,
    copies: Copies,
}

impl Workspace {
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<(), Error> {
        if self.scratch.as_ref().map_or(0, |scratch| scratch.bytes().len()) < bytes {
            self.scratch = Some(Buffer::zeroed(bytes)?);
        }
        Ok(())
    }
}
