//! Finds the program that is right for a run's inputs, compiling it if need be.
//!
//! A stage is imported once with symbolic dimensions, and that program serves nearly every run.
//! Where it does not (an empty axis, axes of one name that differ, a failed assumption, a shape
//! that depends on an input's value), the stage is specialised as little as will do, and imported
//! again. Each such step is cached.

pub(crate) mod caches;
mod dry_run;
pub(crate) mod dump;
mod emit;
mod formula;
mod infer;
mod planned;
pub(crate) mod prepare;
mod sizes;
mod source;
mod specialize;
pub(crate) mod validate;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use claret_graph::{Array, Graph, ops};
use claret_kernel::{DType, Index, Var};
use claret_onnx::{Entry, Exit, Imported, Need, Specialization, Symbol};
use claret_schedule::{Program, Settings, TensorType, TensorTypes};
use itertools::Itertools;
use lru::LruCache;
use rustc_hash::FxHashMap;

use self::caches::Updating;
use self::source::one_stage;
pub use self::source::{Part, Source};
use self::specialize::{Fit, Specializer};
pub use self::specialize::{Given, ObservedShapes};
use crate::parallel::{install, lock, try_install};
use crate::tensor::value::Argument;
use crate::{Dim, Error, Port, Result, SessionOptions, Target, Tensor, TensorView};

/// How many programs are kept for a stage. They share their weights.
const PROGRAMS: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// How many of the steps that lead to them are kept.
const QUESTIONS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// How many stages are kept, apart from the first.
const STAGES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A program, and where its dimensions come from.
pub struct Compiled {
    /// Distinct among all programs.
    pub id: usize,
    pub program: Program,
    /// The source of each symbolic dimension.
    pub symbols: Vec<Symbol>,
    /// The types of its graph's inputs.
    inputs: TensorTypes,
    pub exit: Exit,
    /// How its caches are updated in place, if it has any.
    pub updating: Option<Updating>,
}

impl Compiled {
    fn new(
        Imported { graph, dims, exit }: Imported,
        target: &Target,
        settings: &Settings,
    ) -> Result<Arc<Self>> {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        let updating = Updating::of(&graph, dims.len());
        let program = try_install(|| Program::new(graph, target, settings.clone()))?;
        let graph = program.graph();
        let inputs = graph.inputs().iter().map(|&input| &graph[input]);
        let inputs =
            inputs.map(|it| TensorType { dtype: it.dtype, shape: it.shape.clone() }).collect();
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(Self { id, program, symbols: dims, inputs, exit, updating }))
    }
}

/// A program, and dimensions that it is right for.
pub struct Selection {
    pub compiled: Arc<Compiled>,
    pub dims: Vec<i64>,
}

/// A selection for a stage, and the inputs of its graph.
pub type Selected<'a> = (Selection, Vec<TensorView<'a>>);

/// Something that selecting a program is about to do, and that may be costly.
enum Step<'a> {
    /// Import the stage, unless that has been done.
    Import(&'a Specialization),
    /// Make a program for these very sizes, as they have `broken` some assumptions of `program`.
    FixSizes { program: usize, broken: Vec<Index> },
}

enum Import {
    Compiled(Arc<Compiled>),
    Needs(Arc<[Need]>),
}

/// What has been found out about one stage.
struct StageCache {
    programs: LruCache<Specialization, Arc<Compiled>>,
    questions: LruCache<Specialization, Arc<[Need]>>,
}

impl Default for StageCache {
    fn default() -> Self {
        Self { programs: LruCache::sparse(PROGRAMS), questions: LruCache::sparse(QUESTIONS) }
    }
}

/// All that has been compiled.
struct Cache {
    first: StageCache,
    later: LruCache<Entry, StageCache>,
    /// The programs that join two tensors of each type.
    joins: FxHashMap<DType, Arc<Compiled>>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            first: StageCache::default(),
            later: LruCache::sparse(STAGES),
            joins: FxHashMap::default(),
        }
    }
}

impl Cache {
    fn stage(&mut self, entry: Option<&Entry>) -> &mut StageCache {
        match entry {
            None => &mut self.first,
            Some(entry) => self.later.get_or_insert_mut_ref(entry, StageCache::default),
        }
    }

    fn get(&mut self, entry: Option<&Entry>, specialization: &Specialization) -> Option<Import> {
        let stage = self.stage(entry);
        let compiled = stage.programs.get(specialization).cloned().map(Import::Compiled);
        compiled.or_else(|| stage.questions.get(specialization).cloned().map(Import::Needs))
    }
}

/// Compiles one source for one target. Threads can share it.
pub struct Compiler {
    /// The model's, with the user's dimensions fixed.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    source: Source,
    fixed_by_user: Specialization,
    target: Target,
    settings: Settings,
    /// Held only to look, so a run of what is compiled never waits for an import.
    cache: Mutex<Cache>,
    /// Held during an import, so that none is done twice.
    importing: Mutex<()>,
    nanoseconds_spent: Arc<AtomicU64>,
    /// Whether a decoder's next step has been asked for, which is done only once.
    has_anticipated: AtomicBool,
}

/// Fixes the axes that have the names which `options` gives sizes for.
fn fix_dims(inputs: &mut [Port], options: &SessionOptions) -> Result<Specialization> {
    let mut specialization = Specialization::default();
    let declared = inputs.to_vec();
    for (name, &size) in &options.dims {
        let mut is_found = false;
        for (input, port) in declared.iter().enumerate() {
            for axis in (0..port.rank()).filter(|&it| port.dim_name(it).as_ref() == Some(name)) {
                inputs[input].shape.as_mut().expect("it has an axis")[axis] = Dim::Fixed(size);
                specialization.shapes.extend(inputs[input].extents().map(|it| (input, it)));
                is_found = true;
            }
        }
        if !is_found {
            let declared = Port::folded(&declared).join(", ");
            return Err(Error::Option(format!("there is no dimension {name:?} in {declared}")));
        }
    }
    Ok(specialization)
}

impl Compiler {
    /// A compiler for the target in `options`, or else `target`. Nothing is imported yet.
    pub fn new(
        source: Source,
        target: &Target,
        settings: Settings,
        options: &SessionOptions,
    ) -> Result<Self> {
        let mut inputs = source.inputs();
        Ok(Self {
            fixed_by_user: fix_dims(&mut inputs, options)?,
            inputs,
            outputs: source.outputs(),
            source,
            target: options.target.as_ref().unwrap_or(target).clone(),
            settings,
            cache: Mutex::default(),
            importing: Mutex::default(),
            nanoseconds_spent: Arc::default(),
            has_anticipated: AtomicBool::default(),
        })
    }

    /// A compiler like this one, for `source` and `target`.
    fn like(&self, source: Source, target: Target) -> Self {
        Self {
            inputs: self.inputs.clone(),
            outputs: source.outputs(),
            source,
            fixed_by_user: self.fixed_by_user.clone(),
            target,
            settings: self.settings.clone(),
            cache: Mutex::default(),
            importing: Mutex::default(),
            nanoseconds_spent: self.nanoseconds_spent.clone(),
            has_anticipated: AtomicBool::default(),
        }
    }

    pub fn for_target(&self, target: Target) -> Self {
        self.like(self.source.clone(), target)
    }

    /// A compiler of only what `part` needs.
    pub fn for_part(&self, part: &Part) -> Self {
        let mut compiler = self.like(self.source.part(part), self.target.clone());
        compiler.inputs.extend(compiler.source.inputs().split_off(self.inputs.len()));
        compiler
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The time that importing and fusing have taken, here and in the compilers made from this one.
    pub fn time_spent(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds_spent.load(Ordering::Relaxed))
    }

    /// Compiles all that can be before any input is known. Gives the first stage's program, unless
    /// even that depends on the inputs.
    pub fn compile_ahead(&self) -> Result<Option<Arc<Compiled>>> {
        let compiled = self.general_program(BTreeMap::new())?;
        // Import has not met every node unless it got to the end.
        if compiled.as_ref().is_none_or(|compiled| compiled.exit.next.is_some()) {
            let nodes = self.source.unsupported(None);
            if !nodes.is_empty() {
                return Err(Error::Unsupported(nodes));
            }
        }
        Ok(compiled)
    }

    /// The first stage's program for any sizes, given the `values` of some inputs by position, unless
    /// it depends on more.
    fn general_program(&self, values: BTreeMap<usize, Array>) -> Result<Option<Arc<Compiled>>> {
        Ok(match self.import(None, &Specialization { values, ..self.fixed_by_user.clone() })? {
            Import::Compiled(compiled) => Some(compiled),
            Import::Needs(_) => None,
        })
    }

    /// The program for the stage at `entry`, and its inputs. With no entry it is the first stage,
    /// whose arguments must fit [`Self::inputs`]. `observed` is what this run has shown of the stage.
    pub fn select<'a>(
        &self,
        entry: Option<&Entry>,
        given: Given<'a, '_>,
        observed: &mut ObservedShapes,
    ) -> Result<Selected<'a>> {
        let selected = self.select_if(entry, given, observed, |_| true)?;
        Ok(selected.expect("every step is allowed"))
    }

    /// As [`Self::select`], for a run of the model on `inputs`.
    pub fn select_first(&self, inputs: &[Argument<'_>]) -> Result<Selection> {
        let given = Given { arguments: inputs, dims: &[] };
        Ok(self.select(None, given, &mut ObservedShapes::default())?.0)
    }

    /// As [`Self::select`], for a run of the model on `inputs`, unless that would take an import.
    pub fn select_cached<'a>(&self, inputs: &[Argument<'a>]) -> Result<Option<Selected<'a>>> {
        let given = Given { arguments: inputs, dims: &[] };
        let is_cached = |step: Step<'_>| match step {
            Step::Import(specialization) => lock(&self.cache).get(None, specialization).is_some(),
            Step::FixSizes { .. } => true,
        };
        self.select_if(None, given, &mut ObservedShapes::default(), is_cached)
    }

    /// As [`Self::select`], but there is no result if some step is not one that the caller `allows`.
    fn select_if<'a>(
        &self,
        entry: Option<&Entry>,
        given: Given<'a, '_>,
        observed: &mut ObservedShapes,
        mut allows: impl FnMut(Step<'_>) -> bool,
    ) -> Result<Option<Selected<'a>>> {
        let start = match entry {
            None => self.fixed_by_user.clone(),
            Some(_) => Specialization::default(),
        };
        let is_undeclared = |position: usize| match entry {
            None => self.inputs[position].sequence || self.inputs[position].optional,
            Some(entry) => position >= entry.known_arguments(),
        };
        let mut specializer = Specializer::new(start, given, is_undeclared, observed);
        loop {
            if !allows(Step::Import(&specializer.specialization)) {
                return Ok(None);
            }
            let import = match self.import(entry, &specializer.specialization) {
                // Import takes a symbolic extent to be at least 1, and may refuse what suits 0.
                Err(Error::Model(_)) if specializer.fix_empty_axes(observed)? => continue,
                import => import?,
            };
            let needs = match import {
                Import::Needs(needs) => needs,
                Import::Compiled(compiled) => match specializer.fit(&compiled)? {
                    Fit::Right(dims) => {
                        return Ok(Some((Selection { compiled, dims }, specializer.inputs)));
                    }
                    Fit::OtherClass(needs) => needs.into(),
                    Fit::OwnSizes { needs, broken } => {
                        if !allows(Step::FixSizes { program: compiled.id, broken }) {
                            return Ok(None);
                        }
                        needs.into()
                    }
                },
            };
            if !specializer.meet(&needs, observed)? {
                let given = given.arguments.iter().map(ToString::to_string).unique().join(", ");
                let problem = format!("the model's nodes do not fit inputs of {given}");
                return Err(Error::Input { problem, expected: self.inputs.clone() });
            }
        }
    }

    /// A program whose one output is the elements of `a` and then of `b`. They have one type, and
    /// neither is empty.
    pub fn join(&self, a: &Tensor, b: &Tensor) -> Result<Selection> {
        let dims = vec![a.len() as i64, b.len() as i64];
        if let Some(compiled) = lock(&self.cache).joins.get(&a.dtype()).cloned() {
            return Ok(Selection { compiled, dims });
        }
        let mut graph = Graph::new();
        let parts = [0, 1].map(|id| graph.input(a.dtype(), vec![Var::dim(id).into()]));
        let joined = ops::concat(&mut graph, &parts, 0).expect("lists of one type can be joined");
        graph.output(joined);
        let compiled = Compiled::new(one_stage(graph), &self.target, &self.settings)?;
        let compiled = lock(&self.cache).joins.entry(a.dtype()).or_insert(compiled).clone();
        Ok(Selection { compiled, dims })
    }

    fn import(&self, entry: Option<&Entry>, specialization: &Specialization) -> Result<Import> {
        if let Some(known) = lock(&self.cache).get(entry, specialization) {
            return Ok(known);
        }
        let _importing = lock(&self.importing);
        if let Some(known) = lock(&self.cache).get(entry, specialization) {
            return Ok(known);
        }
        let start = Instant::now();
        let import = self.import_anew(entry, specialization);
        self.nanoseconds_spent.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        import
    }

    fn import_anew(
        &self,
        entry: Option<&Entry>,
        specialization: &Specialization,
    ) -> Result<Import> {
        let imported = install(|| match entry {
            Some(entry) => entry.import(specialization),
            None => self.source.import(specialization),
        })?;
        let compiled = imported.map(|it| Compiled::new(it, &self.target, &self.settings));
        // Both steps read constants, and may have been given anything if a file has changed.
        self.source.check_files()?;
        match compiled {
            Ok(compiled) => {
                let compiled = compiled?;
                lock(&self.cache)
                    .stage(entry)
                    .programs
                    .put(specialization.clone(), compiled.clone());
                Ok(Import::Compiled(compiled))
            }
            Err(claret_onnx::Error::NeedsSpecialization(needs)) => {
                let needs = Arc::<[Need]>::from(needs);
                lock(&self.cache).stage(entry).questions.put(specialization.clone(), needs.clone());
                Ok(Import::Needs(needs))
            }
            Err(claret_onnx::Error::Unsupported(node)) => {
                Err(Error::Unsupported(self.source.unsupported(Some(node))))
            }
            Err(error) => Err(error.into()),
        }
    }
}
