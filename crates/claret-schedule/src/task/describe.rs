//! A task's name and its amount of work, for profiles and tuning tables.

use claret_graph::fuse::volume;
use claret_graph::{Axes, Expr, Tensor};
use claret_kernel::{DType, Index, Var};
use itertools::Itertools;

use super::records::Records;
use super::sizes::Sizes;
use super::{Right, Task, Work};

impl Task {
    pub fn name(&self) -> &str {
        match &self.work {
            Work::Rows(rows, _) if rows.reductions.is_empty() => "map",
            Work::Rows(..) => "reduce",
            Work::Contract(_) => "contract",
            Work::Attention(..) => "attention",
            Work::Custom(launch) => &launch.kernel.name,
        }
    }

    /// The kind of work and its sizes, as `size` gives them.
    pub fn label(&self, size: impl Fn(&Index) -> u64) -> String {
        let count = |axes: &[Var]| size(&volume(axes));
        let product = |axes: &Axes, piece: &Option<Var>| {
            let [g, m, n, k] = [&axes.g, &axes.m, &axes.n, &axes.k].map(|axes| count(axes));
            let split = if piece.is_some() { " in pieces" } else { "" };
            format!("g{g} m{m} n{n} k{k}{split}")
        };
        let sizes = match &self.work {
            Work::Rows(rows, _) => format!("{}x{}", count(&rows.axes), count(&rows.over)),
            Work::Contract(work) if work.products() > 1 => {
                format!("{} x{}", product(&work.axes, &work.piece), work.products())
            }
            Work::Contract(work) => product(&work.axes, &work.piece),
            Work::Attention(work) => product(&work.attention.axes, &work.piece),
            Work::Custom(launch) => {
                format!("{}x{}", size(&launch.groups), launch.kernel.group_items())
            }
        };
        format!("{} {sizes}", self.name())
    }

    /// What a tuning table knows the task by. Users' stored tables hold these very words.
    pub fn problem(&self, sizes: &Sizes<'_>) -> String {
        let method = match &self.work {
            Work::Contract(work) if work.a.dtype().is_int() => {
                format!("by byte {} over {} axes", work.atom, work.axes.k.len())
            }
            Work::Contract(work) => {
                let codes = match work.b {
                    Right::Quantized(_, Records { blocks, .. }) | Right::Strips(_, blocks) => {
                        format!(" of {}-bit codes", blocks.bits)
                    }
                    _ => String::new(),
                };
                let norm = if work.statistics.is_empty() { "" } else { " after a norm" };
                format!("by {} over {} axes{codes}{norm}", work.atom, work.axes.k.len())
            }
            Work::Attention(work) => format!("by {}", work.atom),
            _ => format!("of {}", self.operands.last().map_or(DType::F32, |last| last.dtype)),
        };
        let label = self.label(|size| sizes.class(size));
        format!("{label} {method} on {} tensors", self.operands.len())
    }

    /// The bytes of its tensors that it reads and writes. Rows may take little of a large one.
    pub fn bytes(&self, dims: &[i64]) -> u64 {
        if let Work::Contract(work) = &self.work
            && let Some(route) = &work.route
            && let Right::Packed(weights, _)
            | Right::Quantized(weights, _)
            | Right::Strips(weights, _) = work.b
        {
            let count = u128::from(route.count);
            let unread = count.saturating_sub(volume(&work.axes.g).at(dims) as u128);
            let all = saturated(self.operands.iter().map(|operand| operand.bytes(dims)));
            return all - (self.operand(weights).bytes(dims) / count * unread) as u64;
        }
        let Work::Rows(rows, _) = &self.work else {
            return saturated(self.operands.iter().map(|operand| operand.bytes(dims)));
        };
        let count = |axes: &[Var]| volume(axes).at(dims).max(0) as u128;
        let points = count(&rows.axes) * count(&rows.over);
        let reads = self.parts().into_iter().filter_map(Expr::source).counts();
        saturated(self.operands.iter().zip(0..).map(|(operand, number)| {
            let read =
                |&loads: &usize| points.saturating_mul((loads * operand.dtype.size()) as u128);
            operand.bytes(dims).min(reads.get(&Tensor(number)).map_or(u128::MAX, read))
        }))
    }

    /// Multiplications and additions in the anchor.
    pub fn flops(&self, dims: &[i64]) -> u64 {
        let count = |axes: &[Var]| volume(axes).at(dims) as f64;
        let per_column = |axes: &Axes| 2.0 * count(&axes.g) * count(&axes.m) * count(&axes.k);
        let flops = match &self.work {
            Work::Rows(rows, _) => {
                count(&rows.axes) * count(&rows.over) * rows.reductions.len() as f64
            }
            Work::Contract(work) => {
                per_column(&work.axes) * count(&work.axes.n) * f64::from(work.products())
            }
            Work::Attention(work) => {
                let attention = &work.attention;
                let depth = attention.depth.extent().at(dims) as f64;
                per_column(&attention.axes) * (count(&attention.axes.n) + depth)
            }
            Work::Custom(_) => 0.0,
        };
        flops as u64
    }
}

fn saturated(bytes: impl Iterator<Item = u128>) -> u64 {
    bytes.fold(0, u128::saturating_add).try_into().unwrap_or(u64::MAX)
}
