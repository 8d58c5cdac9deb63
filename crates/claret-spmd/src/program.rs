//! A kernel, and the steps from it to the code of one variant.

use std::sync::{Arc, OnceLock};

use crate::abi::{ALIGNMENT, Header, Input};
use crate::graph::Graph;
use crate::ir::{Function, Op, Query};
use crate::passes::{self, barriers, grid_stride, legalize, split, waits};
use crate::variant::Needs;
use crate::vectorize::{self, Shapes};
use crate::{Isa, Range, Variant};

/// What one work-item of a kernel does. Clones share it. It is optimised when it is first needed.
///
/// The passes recurse as deeply as its constructs are nested, so they may need a large stack.
#[derive(Clone)]
pub struct Program {
    shared: Arc<Shared>,
    vectorizing: Vectorizing,
}

/// When a kernel's work-items share vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Vectorizing {
    IfCheaper,
    IfPossible,
    Never,
}

struct Shared {
    name: String,
    needs: Needs,
    written: Function,
    optimized: OnceLock<Function>,
}

struct Candidate {
    cost: f64,
    variant: Variant,
    specialized: split::Specialized,
    shapes: Shapes,
}

/// The code of a variant, ready for a back end.
#[allow(missing_docs)]
pub struct Compiled {
    pub variant: Variant,
    pub graph: Graph,
    /// The size of a gang's frame.
    pub frame_bytes: u64,
    /// Why its gangs take turns, if they do. Each then needs a frame of its own.
    pub turns: Option<Turns>,
}

/// Why gangs take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turns {
    /// To wait for the rest of their work-group.
    AtBarriers,
    /// To go through memory in order. Several work-groups may then do so together.
    InLoops,
}

impl Program {
    /// `name` is for messages.
    pub fn new(name: &str, function: Function) -> Self {
        use Query::{GroupCount, GroupId, LocalId, LocalSize};
        let has = |is_wanted: fn(Op) -> bool| function.has(&function.body, is_wanted);
        let has_local_memory = has(|op| op == Op::Input(Input::Scratch));
        let sees_groups = has_local_memory
            || has(|op| {
                matches!(op, Op::Barrier | Op::Query(LocalId | LocalSize | GroupId | GroupCount, _))
            });
        Self {
            shared: Arc::new(Shared {
                name: name.into(),
                needs: Needs { sees_groups, has_local_memory },
                written: function,
                optimized: OnceLock::new(),
            }),
            vectorizing: Vectorizing::IfCheaper,
        }
    }

    /// The same kernel, with the cost model overruled. Tests and comparisons of speed use it.
    #[must_use]
    pub fn vectorizing(&self, choice: Vectorizing) -> Self {
        Self { shared: self.shared.clone(), vectorizing: choice }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The variants that can run `range`. Launches with the same list can share their code.
    pub fn variants(&self, range: &Range, isa: Isa) -> Vec<Variant> {
        let mut variants = range.variants(self.shared.needs, isa);
        match self.vectorizing {
            Vectorizing::IfCheaper => {}
            Vectorizing::IfPossible => variants.truncate(1),
            Vectorizing::Never => variants.retain(|variant| variant.lanes == 1),
        }
        variants
    }

    /// What the code of `variant` is told about `range`, but for its frames.
    pub fn header(&self, range: &Range, variant: Variant) -> Header {
        range.header(self.shared.needs, variant)
    }

    fn optimize(&self) -> Function {
        let mut function = passes::optimize(self.shared.written.clone());
        if !self.shared.needs.has_local_memory
            && !function.has(&function.body, |op| op == Op::Barrier)
        {
            grid_stride::interchange(&mut function);
        }
        function
    }

    /// Compiles the one of `variants` that should be the fastest.
    ///
    /// # Panics
    /// If there is none.
    pub fn compile(&self, variants: &[Variant], isa: Isa) -> Compiled {
        let function = self.shared.optimized.get_or_init(|| self.optimize());
        let candidate = |&variant: &Variant| {
            let mut specialized = split::specialize(function, variant, isa);
            let mut shapes = Shapes::of(&specialized.function, variant.lanes);
            if variant.lanes > 1 && vectorize::coalesce(&mut specialized.function, &shapes) {
                shapes = Shapes::of(&specialized.function, variant.lanes);
            }
            let cost = vectorize::cost(&specialized.function, &shapes, isa);
            Candidate { cost, variant, specialized, shapes }
        };
        let spins = waits::has_spin_loop(function) && variants.iter().any(|it| it.lanes == 1);
        let possible = variants.iter().filter(|variant| variant.lanes == 1 || !spins);
        let cheapest = possible.map(candidate).min_by(|a, b| a.cost.total_cmp(&b.cost));
        let Candidate { variant, mut specialized, mut shapes, .. } =
            cheapest.expect("a launch has a variant");
        if variant.lanes == 1 && isa != Isa::Scalar {
            vectorize::inner_loops::vectorize(&mut specialized.function, isa.lanes());
            shapes = Shapes::of(&specialized.function, 1);
        }

        let widened = vectorize::work_groups(&specialized.function, &shapes, variant, isa);
        let yields = function.has(&function.body, |op| op == Op::Yield);
        let mut function = legalize::run(&passes::simplify(widened), isa);
        let takes_turns = function.has(&function.body, |op| op == Op::Resume);
        let turns = takes_turns.then_some(if yields { Turns::InLoops } else { Turns::AtBarriers });
        let mut frame_bytes = specialized.frame_bytes;
        if takes_turns {
            barriers::keep_live_values(&mut function, &mut frame_bytes);
        }
        // An odd number of units, so that the frames spread over the cache's sets.
        let frame_bytes = frame_bytes.next_multiple_of(ALIGNMENT as u64) | ALIGNMENT as u64;
        Compiled { variant, graph: Graph::of(function), frame_bytes, turns }
    }
}
