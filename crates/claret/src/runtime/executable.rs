//! A session's modules on its device: their code and weights, which all threads share.
//!
//! A weight is on the device once, whichever programs and variants use it. So is a kernel's code.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use claret_kernel::{fingerprint, imitate, legalize};
use claret_schedule::{Program, Slot, Variant, WeightType};
use itertools::{Itertools, izip};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::backend::{Backend, Placed};
use super::call::Call;
use crate::compile::{Compiled, Selection};
use crate::parallel::{install, lock, lock_unless_orphaned, try_install};
use crate::{Progress, Result, SessionOptions, Stats};

/// The weights that all threads pack at once are at most the whole model's over this.
const PACKING_DIVISOR: usize = 8;

/// How a variant's launches become calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Merging {
    /// Small ones share persistent kernels, where the device has those.
    Merged,
    /// Each is a call of its own, as a profile needs.
    Separate,
}

/// What a [`Loaded`] is known by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    program: usize,
    variant: usize,
    merging: Merging,
}

impl Key {
    pub fn new(compiled: &Compiled, variant: &Variant, merging: Merging) -> Self {
        Self { program: compiled.id, variant: variant.number, merging }
    }
}

type Weights<B> = Arc<[Arc<<B as Backend>::Block>]>;
type Reserved<B> = FxHashMap<u128, Arc<<B as Backend>::Block>>;

/// A variant, ready to be bound.
pub struct Loaded<B: Backend> {
    pub key: Key,
    source: Weak<Compiled>,
    pub variant: Arc<Variant>,
    pub calls: Vec<Call>,
    /// For each call.
    pub code: Vec<Arc<B::Code>>,
    pub weights: Weights<B>,
    /// The positions of the inputs that the calls are given.
    pub used_inputs: Vec<usize>,
    /// Whether some call is given [`Slot::Fault`].
    pub may_fault: bool,
}

impl<B: Backend> Loaded<B> {
    /// Whether the compiler still has its program.
    pub fn is_current(&self) -> bool {
        self.source.strong_count() > 0
    }
}

/// What is on the device, for as long as some variant uses it.
struct Store<B: Backend> {
    code: FxHashMap<u128, Weak<B::Code>>,
    weights: FxHashMap<u128, Placed<B::Block>>,
    /// Each program's weights.
    programs: FxHashMap<usize, (Weak<Compiled>, Weights<B>)>,
    /// A digest of each distinct sequence of kernels.
    sequences: FxHashSet<u128>,
}

pub struct Executable<B: Backend> {
    pub backend: B,
    pub options: SessionOptions,
    /// Held only to look, so a run of what is loaded never waits for a compiler.
    loaded: Mutex<FxHashMap<Key, Arc<Loaded<B>>>>,
    /// Held while anything is planned, built or packed.
    store: Mutex<Store<B>>,
    totals: Mutex<Stats>,
    process: u32,
}

impl<B: Backend> Executable<B> {
    pub fn new(backend: B, options: &SessionOptions) -> Self {
        let store = Store {
            code: FxHashMap::default(),
            weights: FxHashMap::default(),
            programs: FxHashMap::default(),
            sequences: FxHashSet::default(),
        };
        Self {
            backend,
            options: options.clone(),
            loaded: Mutex::default(),
            store: store.into(),
            totals: Mutex::default(),
            process: std::process::id(),
        }
    }

    /// What has been done so far, apart from any one run.
    pub fn totals(&self) -> Stats {
        lock_unless_orphaned(&self.totals, self.process).map(|totals| *totals).unwrap_or_default()
    }

    /// How the launches of a run that is not profiled become calls.
    pub fn merging(&self) -> Merging {
        if self.options.merges { Merging::Merged } else { Merging::Separate }
    }

    pub fn count_allocation(&self) {
        lock(&self.totals).allocations += 1;
    }

    /// Lets go of every program but `kept`, to make room.
    pub fn unload_others(&self, kept: &Compiled) {
        self.retain(&mut lock(&self.store), |program, _| program == kept.id);
    }

    fn retain(&self, store: &mut Store<B>, keep: impl Fn(usize, &Weak<Compiled>) -> bool) {
        lock(&self.loaded).retain(|key, loaded| keep(key.program, &loaded.source));
        store.programs.retain(|&program, (source, _)| keep(program, source));
        store.code.retain(|_, code| code.strong_count() > 0);
        let mut used = FxHashSet::default();
        for compiled in store.programs.values().filter_map(|(source, _)| source.upgrade()) {
            used.extend(compiled.program.module().weights.iter().map(|weight| weight.key));
        }
        store.weights.retain(|key, _| used.contains(key));
    }

    /// The variant for `selection`, if it has been loaded.
    pub fn loaded(&self, selection: &Selection, merging: Merging) -> Option<Arc<Loaded<B>>> {
        let Selection { compiled, dims } = selection;
        let variant = compiled.program.module().variant(dims)?;
        lock(&self.loaded).get(&Key::new(compiled, &variant, merging)).cloned()
    }

    /// The variant for `selection`, which is loaded now if it has not been.
    pub fn variant(&self, selection: &Selection, merging: Merging) -> Result<Arc<Loaded<B>>> {
        if let Some(loaded) = self.loaded(selection, merging) {
            return Ok(loaded);
        }
        let Selection { compiled, dims } = selection;
        Ok(self.load(compiled, std::slice::from_ref(dims), merging)?.remove(0))
    }

    fn calls(
        &self,
        variant: &Variant,
        merging: Merging,
        weights: Option<&[Arc<B::Block>]>,
    ) -> Result<Vec<Call>> {
        match merging {
            Merging::Merged => self.backend.merge(&variant.launches, weights),
            Merging::Separate => Ok(variant.launches.iter().map(Call::from).collect()),
        }
    }

    /// Plans the variant for `selection`, and builds it if the device keeps what it has built.
    pub fn warm_up(&self, Selection { compiled, dims }: &Selection) -> Result<()> {
        let variant = try_install(|| compiled.program.variant(dims))?;
        if B::KEEPS_CODE {
            let calls = self.calls(&variant, self.merging(), None)?;
            let distinct = calls.into_iter().unique_by(|call| call.id).collect_vec();
            try_install(|| self.build(&distinct, &compiled.program, &|_| ()))?;
        }
        Ok(())
    }

    /// Packs the weights of `compiled` now.
    pub fn load_weights(&self, compiled: &Arc<Compiled>) -> Result<()> {
        self.load(compiled, &[], Merging::Separate).map(drop)
    }

    /// Loads the variant of `compiled` for each of `all_dims`. New kernels are built together, while
    /// new weights are packed.
    pub fn load(
        &self,
        compiled: &Arc<Compiled>,
        all_dims: &[Vec<i64>],
        merging: Merging,
    ) -> Result<Vec<Arc<Loaded<B>>>> {
        let store = &mut *lock(&self.store);
        let program = &compiled.program;

        let start = Instant::now();
        let variants: Vec<_> =
            all_dims.iter().map(|dims| try_install(|| program.variant(dims))).try_collect()?;
        let new_weights = store.missing_weights(program);
        let reserved = self.reserve(program, &new_weights)?;
        let block = |weight: &WeightType| {
            let stored = store.weights.get(&weight.key).map(|placed| &placed.block);
            stored.or(reserved.get(&weight.key)).cloned()
        };
        let blocks: Option<Vec<_>> = program.module().weights.iter().map(block).collect();
        let calls = |variant: &Arc<Variant>| match &blocks {
            Some(blocks) => self.calls(variant, merging, Some(blocks)),
            // Images get their blocks only as they are packed, and a merged call must know them all.
            None => self.calls(variant, Merging::Separate, None),
        };
        let all_calls: Vec<_> = variants.iter().map(calls).try_collect()?;
        lock(&self.totals).planning += start.elapsed();

        let distinct = all_calls.iter().flatten().unique_by(|call| call.id);
        let built = |call: &Call| Some((call.id, store.code.get(&call.id)?.upgrade()?));
        let mut code: FxHashMap<_, _> = distinct.clone().filter_map(built).collect();
        let new_calls = distinct.filter(|call| !code.contains_key(&call.id)).cloned().collect_vec();
        let build = || self.build(&new_calls, program, &*self.options.progress);
        let (new_code, placed) =
            install(|| rayon::join(build, || self.pack(program, new_weights, &reserved)))?;

        store.weights.extend(placed?);
        let weights = install(|| store.weights_of(compiled))?;
        for (call, built) in new_calls.iter().zip(new_code?) {
            let built = Arc::new(built);
            store.code.insert(call.id, Arc::downgrade(&built));
            code.insert(call.id, built);
            lock(&self.totals).kernels += call.kernels.len();
        }
        let mut all = Vec::new();
        for (variant, calls, dims) in izip!(variants, all_calls, all_dims) {
            let params = program.module().size(&variant, dims)?.params;
            for call in &calls {
                self.backend.build_for_grid(&code[&call.id], call.grid(&params))?;
            }
            let sequence = variant.launches.iter().map(|launch| launch.id).collect_vec();
            let is_new = store.sequences.insert(fingerprint(&(compiled.id, sequence)));
            lock(&self.totals).variants += usize::from(is_new);
            let mut slots = calls.iter().flat_map(|call| &call.buffers);
            let input = |slot: &Slot| if let Slot::Input(at) = *slot { Some(at) } else { None };
            let loaded = Loaded {
                key: Key::new(compiled, &variant, merging),
                source: Arc::downgrade(compiled),
                code: calls.iter().map(|call| code[&call.id].clone()).collect(),
                weights: weights.clone(),
                used_inputs: slots.clone().filter_map(input).unique().collect(),
                may_fault: slots.any(|&slot| slot == Slot::Fault),
                variant,
                calls,
            };
            all.push(lock(&self.loaded).entry(loaded.key).or_insert(loaded.into()).clone());
        }
        self.retain(store, |_, source| source.strong_count() > 0);
        Ok(all)
    }

    fn build(
        &self,
        calls: &[Call],
        program: &Program,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Vec<B::Code>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let mut calls = calls.to_vec();
        // Another target's kernels run with its work-arounds, and on the emulator its shortcomings.
        if self.options.target.is_some() {
            let target = program.target();
            for kernel in calls.iter_mut().flat_map(|call| &mut call.kernels) {
                let legal = legalize(kernel, target);
                *kernel = if B::EMULATES { imitate(&legal, target) } else { legal }.into();
            }
        }
        let total = calls.len();
        progress(Progress { done: 0, total });
        let programs = self.backend.build(&calls, progress);
        progress(Progress { done: total, total });
        programs
    }

    /// The blocks that the backend sets aside for the weights with these `numbers`, by their keys.
    fn reserve(&self, program: &Program, numbers: &[usize]) -> Result<Reserved<B>> {
        let weights = numbers.iter().map(|&number| program.module().weights[number]);
        let buffers = weights.filter(|weight| weight.image.is_none()).collect_vec();
        let blocks = self.backend.reserve(&buffers.iter().map(|it| it.bytes).collect_vec())?;
        Ok(buffers.iter().map(|weight| weight.key).zip(blocks.into_iter().map(Arc::new)).collect())
    }

    /// Packs the weights with these `numbers`, and puts them on the device.
    fn pack(
        &self,
        program: &Program,
        mut numbers: Vec<usize>,
        reserved: &Reserved<B>,
    ) -> Result<Vec<(u128, Placed<B::Block>)>> {
        let module = program.module();
        let pack = |&number: &usize| -> Result<_> {
            let weight = module.weights[number];
            let size = weight.image.map_or(weight.bytes, |image| image.bytes());
            let mut packed = claret_host::Buffer::to_fill(size)?;
            program.write_weight(number, &mut packed.bytes_mut()[..weight.bytes]);
            let placed = match reserved.get(&weight.key) {
                Some(block) => {
                    self.backend.fill(block, packed.bytes())?;
                    Placed { block: block.clone(), in_host_memory: None }
                }
                None => self.backend.place(packed, weight.image)?,
            };
            if let Some(bytes) = &placed.in_host_memory {
                program.release_sources(number, bytes);
            }
            Ok((weight.key, placed))
        };
        // A weight is in memory twice while it is packed, so only some are packed at once.
        let bytes = |number: &usize| module.weights[*number].bytes;
        numbers.sort_by_key(|number| Reverse(bytes(number)));
        let mut placed = Vec::new();
        let mut rest = &numbers[..];
        while let [largest, ..] = rest {
            let count = module.weight_bytes() / PACKING_DIVISOR / bytes(largest).max(1);
            let (batch, later) = rest.split_at(count.clamp(1, rest.len()));
            placed.extend(batch.par_iter().with_max_len(1).map(pack).collect::<Result<Vec<_>>>()?);
            rest = later;
        }
        Ok(placed)
    }
}

impl<B: Backend> Store<B> {
    /// The number of each distinct weight of `program` that is not stored yet.
    fn missing_weights(&self, program: &Program) -> Vec<usize> {
        let all = program.module().weights.iter().enumerate();
        let distinct = all.unique_by(|(_, weight)| weight.key);
        let missing = distinct.filter(|(_, weight)| !self.weights.contains_key(&weight.key));
        missing.map(|(number, _)| number).collect()
    }

    /// The weights of `compiled`, all of which are stored.
    fn weights_of(&mut self, compiled: &Arc<Compiled>) -> Weights<B> {
        let gather = || {
            let block = |(number, weight): (usize, &WeightType)| {
                let stored = &self.weights[&weight.key];
                // Importing this program may have brought constants back into memory.
                if let Some(bytes) = &stored.in_host_memory {
                    compiled.program.release_sources(number, bytes);
                }
                stored.block.clone()
            };
            let weights = &compiled.program.module().weights;
            (Arc::downgrade(compiled), weights.iter().enumerate().map(block).collect())
        };
        self.programs.entry(compiled.id).or_insert_with(gather).1.clone()
    }
}
