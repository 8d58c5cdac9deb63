//! The share of a run that each operator takes.

use std::io::{self, Write};

use claret::KernelProfile;
use itertools::Itertools;
use serde::Serialize;

use crate::report::printable;

/// Parts of the names of operators that outweigh whatever is fused with them, heaviest first.
const HEAVY: [&str; 10] =
    ["Attention", "Conv", "MatMul", "Gemm", "Einsum", "Tree", "Norm", "Softmax", "Pool", "Reduce"];

/// The launches that count towards one operator.
#[derive(Serialize)]
pub struct Total {
    operator: String,
    launches: usize,
    ms: f64,
}

/// The operator that a launch counts towards: its heaviest, or else its last.
pub fn main_operator(launch: &KernelProfile) -> String {
    let heavy = HEAVY.iter().find_map(|part| launch.operators().find(|it| it.contains(part)));
    heavy.or(launch.operators().last()).unwrap_or("other").into()
}

/// Adds up `launches`, each an operator and its milliseconds. The costliest operator is first.
pub fn add_up<'a>(launches: impl Iterator<Item = (&'a str, f64)>) -> Vec<Total> {
    let total = |(operator, times): (&str, Vec<f64>)| Total {
        operator: operator.into(),
        launches: times.len(),
        ms: times.iter().sum(),
    };
    let totals = launches.into_group_map().into_iter().map(total);
    totals.sorted_by(|a, b| b.ms.total_cmp(&a.ms)).collect()
}

pub fn write(totals: &[Total], out: &mut impl Write) -> io::Result<()> {
    let whole: f64 = totals.iter().map(|total| total.ms).sum();
    writeln!(out, "\noperator, with what is fused to it\tlaunches\t       µs\t share")?;
    for Total { operator, launches, ms } in totals {
        let share = ms / whole * 100.0;
        writeln!(out, "{}\t{launches:8}\t{:9.1}\t{share:5.1}%", printable(operator), ms * 1e3)?;
    }
    let launches: usize = totals.iter().map(|total| total.launches).sum();
    writeln!(out, "all\t{launches:8}\t{:9.1}", whole * 1e3)
}
