//! ONNX Runtime's rotary embeddings.

use claret_graph::{Coord, Expr, Graph, Tensor, ops};
use claret_kernel::{DType, Index};

use crate::error::{Result, ensure};
use crate::import::node::{Node, required, single};
use crate::ops::Lowering::One;
use crate::ops::attention::{Rotation, join_heads, rotate, split_heads};
use crate::ops::{Family, op};

pub(super) const OPERATORS: Family = &[
    op("MRotaryEmbedding", 1..=1, One(multimodal)).without(&["is_packed_batching"]),
    op("RotaryEmbedding", 1..=1, One(rotary_embedding)).without(&["is_packed_batching"]),
];

/// The input with its heads split. The table gives the size of a head if nothing else does.
fn heads(graph: &mut Graph, node: &Node) -> Result {
    let [x, _, cos] = node.first()?;
    let from = ops::check_rank(graph, "the input", x, 3..=4)?;
    if from.len() == 4 || node.int("num_heads")?.unwrap_or(0) != 0 {
        return split_heads(graph, node, x, "num_heads");
    }
    let size = ops::check_rank(graph, "a table of angles", cos, 2..=2)?.remove(1) * 2;
    let split = [&from[..2], &[&from[2] / size.greatest(1), size]].concat();
    let split = ops::reshape(graph, x, split)?;
    Ok(ops::transpose(graph, split, &[0, 2, 1, 3])?)
}

/// One position is the first of a run.
fn rotary_embedding(graph: &mut Graph, node: &Node) -> Result {
    ensure!(node.float("scale", 1.0)? == 1.0, "\"scale\" must be 1");
    let [original, mut positions, cos, sin] = node.first()?;
    let x = heads(graph, node)?;
    if graph[positions].shape.len() < 2 {
        let first = single(graph, positions)?.cast(DType::I64);
        let shape = vec![1.into(), graph[x].shape[2].clone()];
        positions = graph.map(shape, |_, i| first + Expr::index(&i[1]));
    }
    let turned = rotate(graph, x, [cos, sin], Some(positions), &Rotation::of(node)?)?;
    join_heads(graph, turned, original)
}

/// M-RoPE. A token has positions in time, height and width, and each pair of features follows one.
fn multimodal(graph: &mut Graph, node: &Node) -> Result {
    let [original, positions, cos, sin] = node.first()?;
    let scale = node.float("scale", 1.0)?;
    let is_interleaved = node.flag("mrope_layout", false)?;
    let sections = required(node.ints("mrope_section")?, "mrope_section")?;
    let fits = |size: &i64| (0..=i32::MAX.into()).contains(size);
    ensure!(
        sections.len() == 3 && sections.iter().all(fits),
        "\"mrope_section\" is {sections:?}, but must be three sizes"
    );
    let x = heads(graph, node)?;
    let from = graph[x].shape.clone();
    let rotation = Rotation::of(node)?;
    let pairs = rotation.pairs(&from[3]);
    let fault = || format!("the sections {sections:?} do not add up to the {pairs} pairs");
    ops::require_equal(graph, &sections.iter().sum::<i64>().into(), &pairs, fault)?;
    let each_token = [3.into(), from[0].clone(), from[2].clone()];
    ops::require_shape(graph, "the list of positions", positions, &each_token)?;

    let mut angles = |table: Tensor| -> Result {
        let width = ops::check_rank(graph, "a table of angles", table, 2..=2)?.remove(1);
        let fault =
            || format!("a table of angles has {width} columns, but there are {pairs} pairs");
        ops::require(graph, &width - &pairs, fault)?;
        Ok(graph.map(vec![from[0].clone(), from[2].clone(), pairs.clone()], |graph, i| {
            let position = |stream: i64| graph.load(positions, [&stream.into(), &i[0], &i[1]]);
            let pair = &i[2];
            let or_stream = |otherwise: Expr, stream: i64| {
                let size = sections[stream as usize];
                let before: i64 = sections[..stream as usize].iter().sum();
                let turn: Index = pair % 3 - stream;
                let is_own = match is_interleaved {
                    true => vec![-pair + 3 * size - 1, -&turn, turn],
                    false => vec![pair - before],
                };
                Expr::guard(is_own, position(stream), otherwise)
            };
            let position = (1..3).fold(position(0), or_stream);
            let value = graph.gather(table, [Coord::Data(position), Coord::Index(pair.clone())]);
            &value * value.literal(scale)
        }))
    };
    let tables = [angles(cos)?, angles(sin)?];
    let turned = rotate(graph, x, tables, None, &rotation)?;
    join_heads(graph, turned, original)
}
