//! Finds a node's schema and its lowering, or says why it has none.

use crate::error::{Fault, Result};
use crate::file::model::is_default;
use crate::ops::{self, Operator};
use crate::proto::{AttributeProto, NodeProto};
use crate::schema::{self, LATEST_OPSET, Schema};

/// The operators that work on strings.
const STRINGS: [&str; 5] =
    ["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"];

/// The domains of what ONNX Runtime writes for one processor's memory layout.
const LAYOUT_DOMAINS: [&str; 2] = ["com.microsoft.nchwc", "com.ms.internal.nhwc"];

const USE_STANDARD: &str = "export with standard operators";

const ONLY_LABELS: &str =
    "text is supported only as labels that go to the model's outputs; encode features as numbers";

/// What a node means.
pub(super) struct Resolved {
    /// `None` for a node that claret wrote itself, which needs no checks.
    pub schema: Option<&'static Schema>,
    pub operator: &'static Operator,
}

impl Resolved {
    /// The version of the operator's definition.
    pub fn version(&self) -> i64 {
        self.schema.map_or(LATEST_OPSET, |schema| schema.version)
    }
}

/// What `node` means in a graph whose default domain is at `opset`.
pub(super) fn resolve(node: &NodeProto, opset: i64) -> Result<Resolved> {
    if node.is_generated() {
        return Ok(Resolved { schema: None, operator: ops::generated(&node.op_type) });
    }
    let operators = ops::versions(node.canonical_domain(), &node.op_type);
    if operators.is_empty() {
        return Err(Fault::Unsupported(why_unknown(node)));
    }
    // In the other domains, an operator has only its latest definition, which covers any earlier.
    let opset = if is_default(&node.domain) { opset } else { LATEST_OPSET };
    if !(1..=LATEST_OPSET).contains(&opset) {
        return Err(Fault::Unsupported(format!(
            "opset {opset} is not supported; convert the model to one up to {LATEST_OPSET}"
        )));
    }

    let schemas = schema::versions(&node.operator());
    let Some(schema) = schemas.iter().rfind(|schema| schema.version <= opset) else {
        let first = schemas[0].version;
        return Err(Fault::Invalid(format!(
            "the operator is defined from opset {first} on, but the model imports opset {opset}"
        )));
    };
    let Some(operator) = operators.iter().find(|it| it.versions.contains(&schema.version)) else {
        let first = operators[0].versions.start();
        return Err(Fault::Unsupported(format!(
            "its definition in opset {opset} is not supported; convert the model to opset {first} \
             or later"
        )));
    };
    Ok(Resolved { schema: Some(schema), operator })
}

fn why_unknown(node: &NodeProto) -> String {
    let domain = node.canonical_domain();
    match (domain, node.op_type.as_str()) {
        ("", name) if STRINGS.contains(&name) => {
            "needs strings, which claret does not support".into()
        }
        ("", "ImageDecoder") => "image files are not decoded; give the model their pixels".into(),
        (ops::ML, "CastMap" | "DictVectorizer") => {
            "maps are not supported as inputs; give the model a tensor of features".into()
        }
        (ops::ML, "CategoryMapper") => ONLY_LABELS.into(),
        ("" | ops::ML, _) => "the operator is not supported".into(),
        (ops::MICROSOFT | ops::PREVIEW, _) => {
            format!("the operator is not supported; {USE_STANDARD}")
        }
        _ if LAYOUT_DOMAINS.contains(&domain) => format!(
            "the domain {domain:?} holds ONNX Runtime's layouts for one kind of processor; use the \
             original model, or save it at the level ORT_ENABLE_EXTENDED"
        ),
        _ => format!("the domain {domain:?} is not supported; {USE_STANDARD}"),
    }
}

impl Resolved {
    /// Refuses each part of the schema that `node` uses and its lowering lacks. `attribute` looks
    /// one up by name.
    pub fn refusals<'a>(
        &self,
        node: &NodeProto,
        attribute: impl Fn(&str) -> Option<&'a AttributeProto>,
    ) -> Vec<String> {
        let Some(schema) = self.schema else { return Vec::new() };
        let refusal = |&name: &&str| {
            let uses = |formals: &[schema::Parameter], given: &[String]| {
                formals.iter().zip(given).any(|(formal, it)| formal.name == name && !it.is_empty())
            };
            let kind = if uses(&schema.inputs, &node.input) {
                "input"
            } else if uses(&schema.outputs, &node.output) {
                "output"
            } else if attribute(name).is_some_and(is_switched_on) {
                "attribute"
            } else {
                return None;
            };
            Some(match name.ends_with("_strings") {
                true => format!("the {kind} {name:?}: {ONLY_LABELS}"),
                false => format!("the {kind} {name:?} is not supported; {USE_STANDARD}"),
            })
        };
        self.operator.lacks.iter().filter_map(refusal).collect()
    }
}

/// Whether an attribute that selects a feature does so.
fn is_switched_on(attribute: &AttributeProto) -> bool {
    attribute.i > 0 || !attribute.strings.is_empty() || !matches!(&attribute.s[..], b"" | b"NONE")
}
