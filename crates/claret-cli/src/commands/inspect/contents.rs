//! What a model holds, and what keeps it from loading.

use std::collections::BTreeMap;
use std::io::{self, Write};

use claret::{Dim, Model, Port};
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::report::{Report, printable};

#[derive(Serialize)]
pub struct Contents {
    producer: String,
    opset: i64,
    metadata: BTreeMap<String, String>,
    inputs: Vec<Declared>,
    outputs: Vec<Declared>,
    #[serde(skip)]
    folded_inputs: Vec<String>,
    #[serde(skip)]
    folded_outputs: Vec<String>,
    operators: BTreeMap<String, usize>,
    /// Every fault, whether the model or claret is to blame.
    unsupported: Vec<Obstacle>,
}

#[derive(Serialize)]
struct Declared {
    name: String,
    dtype: Option<String>,
    /// Each axis is a number, a name or null.
    shape: Option<Vec<Value>>,
}

#[derive(Serialize)]
struct Obstacle {
    operator: String,
    reason: String,
    nodes: Vec<String>,
}

impl Contents {
    pub fn of(model: &Model) -> Self {
        let axis = |dim: &Dim| match dim {
            Dim::Fixed(extent) => Value::from(*extent),
            Dim::Named(name) => Value::from(name.as_str()),
            Dim::Unknown => Value::Null,
        };
        let declared = |port: &Port| Declared {
            name: port.name.clone(),
            dtype: port.dtype.map(|dtype| dtype.to_string()),
            shape: port.shape.as_ref().map(|shape| shape.iter().map(axis).collect()),
        };
        let metadata = model.metadata();
        let faults = model.faults().into_iter();
        let kinds = faults.map(|it| ((it.op_type, it.reason), it.node)).into_group_map();
        let obstacle = |((operator, reason), nodes)| Obstacle { operator, reason, nodes };
        Self {
            producer: format!("{} {}", metadata.producer_name, metadata.producer_version)
                .trim()
                .into(),
            opset: model.opset(),
            metadata: metadata.properties.clone(),
            inputs: model.inputs().iter().map(declared).collect(),
            outputs: model.outputs().iter().map(declared).collect(),
            folded_inputs: Port::folded(model.inputs()),
            folded_outputs: Port::folded(model.outputs()),
            operators: model.operator_counts(),
            unsupported: kinds.into_iter().sorted().map(obstacle).collect(),
        }
    }
}

impl Report for Contents {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "producer\t{}\nopset\t{}", printable(&self.producer), self.opset)?;
        for (key, value) in &self.metadata {
            // A value can be a whole vocabulary.
            let more = if value.chars().count() > 60 { "..." } else { "" };
            writeln!(out, "metadata\t{}: {:.60}{more}", printable(key), printable(value))?;
        }
        for port in &self.folded_inputs {
            writeln!(out, "input\t{}", printable(port))?;
        }
        for port in &self.folded_outputs {
            writeln!(out, "output\t{}", printable(port))?;
        }
        writeln!(out, "\noperators")?;
        for (operator, count) in &self.operators {
            writeln!(out, "  {}\t{count}", printable(operator))?;
        }
        if self.unsupported.is_empty() {
            return writeln!(out, "\nEvery operator is supported.");
        }
        writeln!(out, "\nnot supported")?;
        for Obstacle { operator, reason, nodes } in &self.unsupported {
            let nodes = match nodes.len() {
                1 => format!("node {:?}", nodes[0]),
                count => format!("node {:?} and {} more", nodes[0], count - 1),
            };
            writeln!(out, "  {}\t{nodes}\t{}", printable(operator), printable(reason))?;
        }
        Ok(())
    }
}
