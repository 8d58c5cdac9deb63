//! Changes to ONNX models that keep them well-formed protobuf, so that they get past the decoder
//! and into the lowerings.

use claret_onnx::proto::{
    AttributeProto, AttributeType, DataType, Dimension, GraphProto, ModelProto, NodeProto,
    TensorProto, TensorTypeProto, ValueInfoProto,
};
use fastrand::Rng;

const LARGE: &[i64] =
    &[255, 65536, (1 << 31) - 1, 1 << 31, 1 << 32, 1 << 40, 1 << 62, i64::MAX - 1, i64::MAX];
const FLOATS: &[f32] =
    &[0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-30, 1e9, -1e30, f32::MAX, f32::INFINITY, f32::NAN];

fn pick<'a, T>(rng: &mut Rng, items: &'a mut [T]) -> Option<&'a mut T> {
    items.get_mut(rng.usize(..items.len().max(1)))
}

fn integer(rng: &mut Rng) -> i64 {
    match rng.u8(..8) {
        0 => *rng.choice(LARGE).expect("there are some"),
        1 => !*rng.choice(LARGE).expect("there are some"),
        2 | 3 => rng.i64(-4..=20),
        _ => rng.i64(-1..=3),
    }
}

fn float(rng: &mut Rng) -> f32 {
    *rng.choice(FLOATS).expect("there are some")
}

/// Drops, adds, swaps or replaces items.
fn list<T: Clone>(rng: &mut Rng, items: &mut Vec<T>, new: T) {
    let (a, b) = (rng.usize(..items.len().max(1)), rng.usize(..items.len().max(1)));
    match rng.u8(..12) {
        _ if items.is_empty() => items.push(new),
        0 => items.clear(),
        1 => items.fill(new),
        2 | 3 => drop(items.remove(a)),
        4 | 5 => items.insert(a + rng.usize(..2), new),
        6 => items.swap(a, b),
        _ => items[a] = new,
    }
}

fn attribute(rng: &mut Rng, it: &mut AttributeProto) {
    let (integer, float) = (integer(rng), float(rng));
    match it.r#type() {
        _ if let Some(body) = &mut it.g => drop(graph(rng, body)),
        _ if let Some(value) = &mut it.t => tensor(rng, value),
        AttributeType::Int => it.i = integer,
        AttributeType::Float => it.f = float,
        AttributeType::Ints => list(rng, &mut it.ints, integer),
        AttributeType::Floats => list(rng, &mut it.floats, float),
        AttributeType::Strings => list(rng, &mut it.strings, "Relu".into()),
        _ => {
            let (mut text, letter) = (it.s.to_vec(), rng.choice(*b"ijk.,->").unwrap_or(0));
            list(rng, &mut text, letter);
            it.s = text.into();
        }
    }
}

fn element_type(rng: &mut Rng) -> i32 {
    if rng.bool() { rng.i32(0..=28) } else { rng.choice([1, 6, 7, 9, 10]).unwrap_or(1) }
}

/// An element of `it`, as bytes. Where elements share bytes it is one byte.
fn element(rng: &mut Rng, it: &TensorProto) -> Vec<u8> {
    let size = match it.data_type() {
        DataType::Float => return float(rng).to_le_bytes().into(),
        DataType::Double => return f64::from(float(rng)).to_le_bytes().into(),
        DataType::Int64 | DataType::Uint64 => 8,
        DataType::Int32 | DataType::Uint32 => 4,
        DataType::Int16 | DataType::Uint16 | DataType::Float16 | DataType::Bfloat16 => 2,
        _ => 1,
    };
    integer(rng).to_le_bytes()[..size].into()
}

/// Gives `it` as many elements as its shape and type call for, if those are few.
fn fill(rng: &mut Rng, it: &mut TensorProto) {
    let count = it.dims.iter().fold(1_i64, |count, &extent| count.saturating_mul(extent));
    let (mut data, same) = (it.raw_data.to_vec(), rng.bool().then(|| element(rng, it)));
    let size = count.clamp(0, 256) as usize * element(rng, it).len();
    while data.len() < size {
        data.extend(same.clone().unwrap_or_else(|| element(rng, it)));
    }
    it.raw_data = data[..size].to_vec().into();
}

fn tensor(rng: &mut Rng, it: &mut TensorProto) {
    match rng.u8(..8) {
        0 => (it.data_type, it.raw_data) = (element_type(rng), Default::default()),
        1 | 2 => {
            let extent = integer(rng).saturating_abs();
            list(rng, &mut it.dims, extent);
        }
        _ => {
            let (mut data, new) = (it.raw_data.to_vec(), element(rng, it));
            let at = rng.usize(..(data.len() / new.len()).max(1)) * new.len();
            data.splice(at..(at + new.len()).min(data.len()), new);
            it.raw_data = data.into();
        }
    }
    fill(rng, it);
}

fn declared(value: &mut ValueInfoProto) -> Option<&mut TensorTypeProto> {
    value.r#type.as_mut()?.tensor_type.as_mut()
}

fn dimension(rng: &mut Rng) -> Dimension {
    let dim_value = (rng.u8(..3) > 0).then(|| integer(rng).saturating_abs());
    Dimension { dim_value, dim_param: rng.char('m'..='o').into(), ..Default::default() }
}

fn graph(rng: &mut Rng, it: &mut GraphProto) -> Option<()> {
    let names = it.input.iter().map(|it| &it.name).chain(it.initializer.iter().map(|it| &it.name));
    let names: Vec<_> = names.chain(it.node.iter().flat_map(|node| &node.output)).collect();
    let name = rng.choice(names).filter(|_| rng.u8(..5) > 0).cloned().unwrap_or_default();
    let (extent, dtype) = (dimension(rng), element_type(rng));
    match rng.u8(..20) {
        0..=4 => {
            let node = pick(rng, &mut it.node)?;
            let chosen = pick(rng, &mut node.attribute)?;
            attribute(rng, chosen);
        }
        5 => drop(pick(rng, &mut it.node)?.attribute.pop()),
        6..=8 => {
            let chosen = pick(rng, &mut it.initializer)?;
            tensor(rng, chosen);
        }
        9..=11 => {
            let shape = declared(pick(rng, &mut it.input)?)?.shape.as_mut()?;
            list(rng, &mut shape.dim, extent);
        }
        // Axes that must agree are changed together.
        12 | 13 => {
            let shapes = it.input.iter_mut().filter_map(|it| declared(it)?.shape.as_mut());
            let mut all: Vec<_> = shapes.flat_map(|shape| &mut shape.dim).collect();
            let old = pick(rng, &mut all)?.clone();
            all.into_iter().filter(|it| **it == old).for_each(|it| *it = extent.clone());
        }
        14 => declared(pick(rng, &mut it.input)?)?.elem_type = dtype,
        15 => {
            let old = declared(pick(rng, &mut it.input)?)?.elem_type;
            let inputs = it.input.iter_mut().filter_map(declared);
            inputs.filter(|it| it.elem_type == old).for_each(|it| it.elem_type = dtype);
            for weight in it.initializer.iter_mut().filter(|it| it.data_type == old) {
                weight.data_type = dtype;
                fill(rng, weight);
            }
        }
        16 => {
            let node = pick(rng, &mut it.node)?;
            list(rng, &mut node.input, name);
        }
        17 => {
            let (node, new) = (pick(rng, &mut it.node)?, format!("v{}", rng.u8(..)));
            list(rng, &mut node.output, new);
            let named = node.output.iter().filter(|name| !name.is_empty());
            it.output = named.map(|it| ValueInfoProto { name: it.clone(), r#type: None }).collect();
        }
        // An input with no initializer gets one, and one with an initializer loses it.
        _ => {
            let input = pick(rng, &mut it.input)?;
            if let Some(at) = it.initializer.iter().position(|it| it.name == input.name) {
                it.initializer.remove(at);
                return Some(());
            }
            let (name, declared) = (input.name.clone(), declared(input)?);
            let dims = declared.shape.iter().flat_map(|shape| &shape.dim);
            let dims = dims.map(|it| it.dim_value.unwrap_or(2)).collect();
            let data_type = declared.elem_type;
            let mut weight = TensorProto { name, dims, data_type, ..Default::default() };
            fill(rng, &mut weight);
            it.initializer.push(weight);
        }
    }
    Some(())
}

/// Makes a few changes to attributes, shapes, types, constants, connections and opsets.
pub fn mutate(rng: &mut Rng, model: &mut ModelProto) {
    if rng.u8(..16) == 0 {
        model.opset_import.iter_mut().for_each(|it| it.version = rng.i64(1..=29));
    }
    let (body, count) = (model.graph.get_or_insert_default(), rng.usize(1..=3));
    (0..32).filter_map(|_| graph(rng, body)).take(count).for_each(drop);
}

/// Gives `model` an operator or the attributes of `other`, or feeds it to the whole of `other`.
pub fn cross(rng: &mut Rng, model: &mut ModelProto, other: ModelProto) -> Option<()> {
    let (ours, mut theirs) = (model.graph.as_mut()?, other.graph?);
    let (node, model) = (pick(rng, &mut ours.node)?, pick(rng, &mut theirs.node)?.clone());
    match rng.u8(..4) {
        0 => node.attribute.extend(model.attribute),
        1 => *node = NodeProto { input: node.input.clone(), output: node.output.clone(), ..model },
        _ => {
            let joint = pick(rng, &mut ours.output)?.name.clone();
            let at = if rng.bool() { 0 } else { rng.usize(..theirs.input.len().max(1)) };
            let (fed, suffix) = (theirs.input.get(at)?.name.clone(), rng.u16(..));
            theirs.input.remove(at);
            theirs.initializer.retain(|it| it.name != fed);
            rename(&mut theirs, &|name| match name {
                "" => String::new(),
                _ if name == fed => joint.clone(),
                _ => format!("{name}{suffix}"),
            });
            ours.node.extend(theirs.node);
            ours.input.extend(theirs.input);
            ours.initializer.extend(theirs.initializer);
            ours.output.truncate(rng.usize(..2));
            ours.output.extend(theirs.output);
        }
    }
    Some(())
}

fn rename(graph: &mut GraphProto, new: &impl Fn(&str) -> String) {
    let ports = graph.input.iter_mut().chain(&mut graph.output).map(|it| &mut it.name);
    let weights = graph.initializer.iter_mut().map(|it| &mut it.name);
    ports.chain(weights).for_each(|name| *name = new(name));
    for node in &mut graph.node {
        node.input.iter_mut().chain(&mut node.output).for_each(|name| *name = new(name));
        node.attribute.iter_mut().flat_map(|it| &mut it.g).for_each(|it| rename(it, new));
    }
}
