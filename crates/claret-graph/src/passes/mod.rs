//! The passes between a graph as it was built and its fused groups, in order.
//!
//! Each sees the target, and can be switched off, so that a miscompile can be bisected. With debug
//! assertions, the graph is verified before the first and after each.

pub(crate) mod attention;
pub(crate) mod fast_math;
pub(crate) mod quantize;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use claret_kernel::Target;
use itertools::Itertools;

use crate::Graph;
use crate::fuse::{Fused, HeadSize, TensorLimits};

/// One step of compilation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Pass {
    Attention,
    Quantize,
    Inline,
    Epilogue,
    FastMath,
}

impl Pass {
    /// Every pass, in the order that they run.
    pub const ALL: &[Self] =
        &[Self::Attention, Self::Quantize, Self::Inline, Self::Epilogue, Self::FastMath];

    /// What options call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Attention => "attention",
            Self::Quantize => "quantize",
            Self::Inline => "inline",
            Self::Epilogue => "epilogue",
            Self::FastMath => "fast-math",
        }
    }

    /// What it does, in a line.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Attention => "finds a softmax between two products, and makes the three one node",
            Self::Quantize => "multiplies quantised operands as integers, exactly",
            Self::Inline => {
                "writes elementwise nodes and row statistics into the kernels that read them"
            }
            Self::Epilogue => "moves elementwise nodes into the kernels that feed them",
            Self::FastMath => {
                "rewrites tanh(x / c), erf(x / c), 1 + erf(x) and requantising into forms that round differently"
            }
        }
    }

    /// Whether its result is groups, and not a graph.
    pub fn gives_groups(self) -> bool {
        self >= Self::Inline
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Pass {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.iter().copied().find(|pass| pass.name() == text);
        known.ok_or_else(|| {
            format!("there is no pass {text:?}; choose from {}", Self::ALL.iter().format(", "))
        })
    }
}

/// What the templates can take on a target.
pub struct Abilities<'a> {
    /// The target.
    pub target: &'a Target,
    /// The most tensors that one kernel should read and write.
    pub most_tensors: usize,
    /// Whether attention with such heads has a kernel.
    pub fits_attention: &'a dyn Fn(HeadSize) -> bool,
}

/// Which passes run. By default, all do.
#[derive(Clone, Debug, Default)]
pub struct PassSet {
    disabled: BTreeSet<Pass>,
}

impl PassSet {
    /// Switches `pass` off.
    pub fn disable(&mut self, pass: Pass) {
        self.disabled.insert(pass);
    }

    /// Switches off what follows `pass` and would change its result: the graph, or the groups.
    pub fn stop_after(&mut self, pass: Pass) {
        let later = Pass::ALL.iter().filter(|&&other| other > pass);
        self.disabled.extend(later.filter(|other| other.gives_groups() == pass.gives_groups()));
    }

    /// Whether `pass` runs.
    pub fn has(&self, pass: Pass) -> bool {
        !self.disabled.contains(&pass)
    }

    /// Runs the passes on `graph`.
    pub fn run(&self, mut graph: Graph, abilities: &Abilities<'_>) -> Fused {
        check(&graph, "building");
        if self.has(Pass::Attention) {
            attention::recognize(&mut graph, abilities.fits_attention);
            check(&graph, Pass::Attention.name());
        }
        if self.has(Pass::Quantize) {
            quantize::run(&mut graph, abilities.target);
            check(&graph, Pass::Quantize.name());
        }
        let limit = |pass| if self.has(pass) { abilities.most_tensors } else { 0 };
        let limits = TensorLimits { inline: limit(Pass::Inline), epilogue: limit(Pass::Epilogue) };
        let mut fused = Fused::new(graph, limits, abilities.target.class);
        if self.has(Pass::Quantize) {
            quantize::finish(&mut fused, abilities.target);
        }
        check_groups(&fused, "fusion");
        if self.has(Pass::FastMath) {
            fast_math::rewrite(&mut fused, abilities.target);
            check_groups(&fused, Pass::FastMath.name());
        }
        fused
    }
}

fn check(graph: &Graph, step: &str) {
    debug_assert_eq!(graph.verify(), Ok(()), "after {step}");
}

fn check_groups(fused: &Fused, step: &str) {
    debug_assert_eq!(fused.verify(), Ok(()), "after {step}");
}
