//! Checks the registry against the schemas: no definition is missed, and no attribute goes unread.

use std::cell::RefCell;
use std::collections::BTreeSet;

use claret_testing::notation;
use claret_testing::proto::{AttributeProto, AttributeType, NodeProto};
use itertools::Itertools;

use super::{Operator, REGISTRY};
use crate::schema::{self, Arity, Schema};
use crate::{Model, Specialization};

thread_local! {
    /// The attributes that lowerings on this thread have asked for, whether or not they were given.
    static READ: RefCell<BTreeSet<String>> = RefCell::default();
}

pub(crate) fn note_read(name: &str) {
    READ.with_borrow_mut(|read| read.insert(name.into()));
}

/// The attributes that cannot change a result, by operator. `*` is any operator.
const WITHOUT_EFFECT: &[(&str, &str, &str)] = &[
    ("*", "consumed_inputs", "a hint about memory"),
    ("*", "output_sequence", "a node names the outputs that it wants"),
    ("Attention", "softmax_precision", "a softmax is computed in at least f32"),
    ("Gemm", "broadcast", "C is broadcast whenever it has to be"),
    ("GroupNormalization", "stash_type", "norms are computed in at least f32"),
    ("LinearAttention", "chunk_size", "a hint for tuning"),
    ("Optional", "type", "an empty optional is never read"),
    ("RMSNormalization", "stash_type", "norms are computed in at least f32"),
    ("Range", "stash_type", "a range is computed in at least f32"),
    ("SequenceEmpty", "dtype", "an empty sequence has no items to give a type to"),
    ("TopK", "sorted", "any order is allowed if it is 0"),
    ("*", "nodes_hitrates", "a hint about speed"),
    ("*", "nodes_hitrates_as_tensor", "a hint about speed"),
    ("ai.onnx.ml.LabelEncoder", "default_string", "it needs values_strings"),
    ("ai.onnx.ml.LinearClassifier", "multi_class", "it says only how the model was trained"),
    ("com.microsoft.Attention", "rotary_embedding_dim", "it needs do_rotary, which is refused"),
    ("com.microsoft.EmbedLayerNormalization", "mask_index_type", "it says if an output is named"),
    ("com.microsoft.LinearAttention", "chunk_size", "a hint for tuning"),
    ("com.microsoft.MatMulBnb4", "training_mode", "it only tells a trainer to keep no copy"),
];

/// The definitions that have no lowering. ONNX Runtime has none for them either.
const UNSUPPORTED: &[&str] =
    &["Cast 1", "GlobalLpPool 1", "LpPool 1", "Pad 1", "Tile 1", "Upsample 1"];

/// Nodes that take each lowering through all that it reads, as `operators | inputs | attributes`.
/// Each is tried for every version, less the inputs and attributes that the version lacks. An
/// operator that is not listed is given images.
const SAMPLES: &str = "
    And Or Xor | bool[1]; bool[1] |
    Equal | i32[1]; i32[1] |
    AffineGrid | f32[1,2,3]; i64[4] 1 1 1 1 |
    Attention | f32[1,1,2]; f32[1,1,2]; f32[1,1,2] | q_num_heads=1 kv_num_heads=1
    AveragePool LpPool MaxPool | f32[1,1,2] | kernel_shape=[1]
    BatchNormalization | f32[1,1]; f32[1]; f32[1]; f32[1]; f32[1] | consumed_inputs=[0]
    BitCast Cast | f32[1] | to=6
    BitShift | u8[1]; u8[1] | direction=LEFT
    BlackmanWindow HammingWindow HannWindow | i64[] 2 |
    CausalConvWithState com.microsoft.CausalConvWithState | f32[1,1,2]; f32[1,1,2] |
    CenterCropPad | f32[1]; i64[1] |
    Col2Im | f32[1,1,1]; i64[2] 1 1; i64[2] 1 1 |
    Compress | f32[1]; bool[1] |
    Concat | f32[1] | axis=0
    ConcatFromSequence | sequence | axis=0
    Constant | | value=tensor
    ConstantOfShape | i64[1] |
    ConvInteger | u8[1,1,1]; u8[1,1,1] |
    Crop | f32[1,1,1,1] | border=[0,0,0,0]
    CumProd CumSum | f32[1]; i64[] 0 |
    DFT | f32[1,2,1] |
    DeformConv | f32[1,1,1,1]; f32[1,1,1,1]; f32[1,2,1,1] |
    DepthToSpace SpaceToDepth | f32[1,1,1,1] | blocksize=1
    DequantizeLinear com.microsoft.DequantizeLinear | u8[1,2]; f32[2] |
    DequantizePacked | u8[18] | format=gguf:q4_0 shape=[32]
    Dropout | f32[1]; f32[] 0.5; bool[] 1 |
    Einsum | f32[1] | equation=i
    EyeLike Multinomial | f32[1,1] |
    Gemm | f32[1,1]; f32[1,1]; f32[1,1] |
    GRU | f32[1,1,1]; f32[1,3,1]; f32[1,3,1] |
    Gather GatherElements GatherND | f32[1]; i64[1] 0 |
    GridSample com.microsoft.GridSample | f32[1,1,1,1]; f32[1,1,1,2] |
    GroupNormalization InstanceNormalization | f32[1,1,1]; f32[1]; f32[1] | num_groups=1
    GroupedMatMul | f32[1,1]; f32[1,1,1]; i64[1,1] 0 |
    If | bool[] 1 | then_branch=0>1 else_branch=0>1
    LRN | f32[1,1,1] | size=1
    LSTM | f32[1,1,1]; f32[1,4,1]; f32[1,4,1] |
    LinearAttention com.microsoft.LinearAttention | f32[1,1,1]; f32[1,1,1]; f32[1,1,1] | q_num_heads=1 kv_num_heads=1 update_rule=linear
    Loop | i64[]; bool[]; f32[1] | body=3>2
    MaxRoiPool | f32[1,1,1,1]; f32[1,5] | pooled_shape=[1,1]
    MaxUnpool | f32[1,1,1]; i64[1,1,1] 0 | kernel_shape=[1]
    MelWeightMatrix | i64[]; i64[]; i64[]; f32[]; f32[] |
    NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss | f32[1,2]; i64[1] |
    NonMaxSuppression | f32[1,1,4]; f32[1,1,1] |
    OneHot | i64[1]; i64[]; f32[2] |
    Pack Unpack | u8[1]; i64[] | bits=2
    Pack Unpack | u8[1]; i64[] | radix=3 group_size=1
    Pad com.microsoft.Pad | f32[1]; i64[2] | pads=[0,0]
    QLinearConv com.microsoft.QLinearConv | u8[1,1,1]; f32[]; u8[]; u8[1,1,1]; f32[]; u8[]; f32[]; u8[] |
    QuantizeLinear com.microsoft.QuantizeLinear | f32[1,2]; f32[2] |
    RNN | f32[1,1,1]; f32[1,1,1]; f32[1,1,1] |
    RandomNormal RandomUniform | | shape=[1]
    Range | f32[]; f32[]; f32[] |
    Reshape | f32[1]; i64[1] | shape=[1]
    Resize | f32[1]; f32[1] 2 | mode=linear
    Resize | f32[1]; f32[0]; f32[0]; i64[1] 2 | mode=linear
    ReverseSequence | f32[1,1]; i64[1] |
    RoiAlign | f32[1,1,1,1]; f32[1,4]; i64[1] 0 |
    RotaryEmbedding | f32[1,1,2]; f32[1,1,1]; f32[1,1,1] | num_heads=1
    STFT | f32[1,2,1]; i64[] |
    Scan | f32[1] | num_scan_inputs=1 body=1>1
    Scan | ; f32[1,1] | num_scan_inputs=1 body=1>1
    Scatter ScatterElements | f32[1]; i64[1] 0; f32[1] |
    ScatterND | f32[1]; i64[1,1] 0; f32[1] |
    SequenceMap | sequence | body=1>1
    Slice | f32[1]; i64[1]; i64[1] | starts=[0] ends=[1]
    TopK | f32[1]; i64[1] | k=1
    Unsqueeze | f32[1]; i64[1] | axes=[0]
    Upsample | f32[1]; f32[1] 2 | scales=floats
    ai.onnx.ml.TreeEnsemble | f32[1,1] | tree_roots=[0] leaf_targetids=[0] leaf_weights=tensor nodes_modes=tensor nodes_splits=tensor nodes_featureids=[0] nodes_trueleafs=[1] nodes_truenodeids=[0] nodes_falseleafs=[1] nodes_falsenodeids=[0]
    ai.onnx.ml.LinearClassifier | f32[1,1] | coefficients=floats
    ai.onnx.preview.FlexAttention | f32[1,1,1,1]; f32[1,1,1,1]; f32[1,1,1,1] |
    com.microsoft.Attention | f32[1,1,1]; f32[1,3]; f32[3]; i32[1] | num_heads=1
    com.microsoft.DynamicQuantizeLSTM | f32[1,1,1]; u8[1,1,4]; u8[1,1,4];;;;;; f32[1]; u8[1]; f32[1]; u8[1] |
    com.microsoft.EmbedLayerNormalization | i32[1,1] 0;; f32[1,1]; f32[1,1];; f32[1]; f32[1] |
    com.microsoft.FusedGemm | f32[1,1]; f32[1,1] | activation=Selu
    com.microsoft.FusedGemm | f32[1,1]; f32[1,1] | activation=HardSigmoid
    com.microsoft.GatedRMSNorm | f32[1]; f32[1]; f32[1] |
    com.microsoft.GatherBlockQuantized | u8[1,1]; i64[1] 0; f32[1,1] |
    com.microsoft.GroupQueryAttention | f32[1,1,3];;;;; i32[1] 0; i32[] | num_heads=1 kv_num_heads=1
    com.microsoft.MatMulBnb4 com.microsoft.MatMulNBits | f32[1,16]; u8[8]; f32[1] | K=16 N=1 block_size=16 quant_type=0
    com.microsoft.MRotaryEmbedding | f32[1,1,2]; i64[3,1,1] 0 0 0; f32[1,1]; f32[1,1] | mrope_section=[1,0,0]
    com.microsoft.MoE | f32[1,2]; f32[1,1]; f32[1,2,2];; f32[1,2,2] |
    com.microsoft.QMoE | f32[1,2]; f32[1,1]; u8[1,2,1]; f32[1,2];; u8[1,2,1]; f32[1,2];; u8[1,2,1]; f32[1,2] |
    com.microsoft.MultiHeadAttention | f32[1,1,1]; f32[1,1,1]; f32[1,1,1];; i32[1] | num_heads=1
    com.microsoft.NhwcMaxPool | u8[1,1,1] | kernel_shape=[1]
    com.microsoft.QAttention | u8[1,1,1]; u8[1,3]; f32[3]; f32[]; f32[]; i32[1] | num_heads=1
    com.microsoft.QEmbedLayerNormalization | i32[1,1] 0;; u8[1,1]; u8[1,1];; u8[1]; u8[1];; f32[]; f32[];; f32[]; f32[]; u8[]; u8[];; u8[]; u8[] |
    com.microsoft.QGemm | u8[1,1]; f32[]; u8[]; u8[1,1]; f32[]; u8[] |
    com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool | u8[1,1,1]; f32[]; u8[]; f32[]; u8[] | kernel_shape=[1]
    com.microsoft.QLinearConcat | f32[]; u8[]; u8[1]; f32[]; u8[] | axis=0
    com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSoftmax | u8[1]; f32[]; u8[]; f32[]; u8[] | opset=13
    com.microsoft.RotaryEmbedding | f32[1,1,2]; i64[1] 0; f32[1,1]; f32[1,1] |
";

/// An attribute in the tests' notation, or `tensor`, `floats`, or `inputs>outputs` for a subgraph.
fn attribute(text: &str) -> AttributeProto {
    let (name, value) = text.split_once('=').unwrap();
    let typed = |kind: AttributeType| AttributeProto {
        name: name.into(),
        r#type: kind.into(),
        ..AttributeProto::default()
    };
    if let Some((inputs, outputs)) = value.split_once('>') {
        let inputs = (0..inputs.parse().unwrap()).map(|at: usize| format!("in{at}")).join(",");
        let outputs = vec!["one"; outputs.parse().unwrap()].join(",");
        return notation::body(name, &inputs, Vec::new(), &outputs);
    }
    match value {
        "tensor" => {
            let t = Some(notation::weight("", "f32[1]").into());
            AttributeProto { t, ..typed(AttributeType::Tensor) }
        }
        "floats" => AttributeProto { floats: vec![2.0], ..typed(AttributeType::Floats) },
        _ => notation::attribute(text),
    }
}

/// A model of one node that fits `schema`, and whose inputs are weights.
fn model(name: &str, schema: &Schema, inputs: &str, attributes: &str) -> Model {
    let mut graph = notation::graph(&[], &[("one", "f32[1]")], &["list = SequenceConstruct(one)"]);
    let is_known =
        |it: &AttributeProto| schema.attributes.iter().any(|known| known.name == it.name);
    let mut node = NodeProto {
        attribute: attributes.split_whitespace().map(attribute).filter(is_known).collect(),
        output: (0..schema.outputs.len()).map(|at| format!("y{at}")).collect(),
        ..notation::node(&format!("y = {name}()"))
    };
    let is_variadic = schema.inputs.last().is_some_and(|it| it.arity == Arity::Heterogeneous);
    let most = if is_variadic { usize::MAX } else { schema.inputs.len() };
    for (at, text) in inputs.split(';').map(str::trim).take(most).enumerate() {
        node.input.push(match text {
            "" => String::new(),
            "sequence" => "list".into(),
            _ => {
                graph.initializer.push(notation::weight(&format!("x{at}"), text));
                format!("x{at}")
            }
        });
    }
    if !node.input.contains(&"list".into()) {
        graph.node.clear();
    }
    // Only MaxPool reads an attribute for the sake of a later output.
    node.output.truncate(if name == "MaxPool" { 2 } else { 1 });
    graph.output[0].name = "y0".into();
    graph.node.push(node);
    Model::from_bytes(notation::encode(graph, schema.version, Vec::new()).into()).unwrap()
}

/// The attributes that the lowering of `schema` asks for in its samples, and their errors.
fn attributes_read(name: &str, schema: &Schema) -> (BTreeSet<String>, Vec<String>) {
    let rows = SAMPLES.trim().lines().map(|row| row.split('|').collect_tuple().unwrap());
    let mut samples = rows
        .filter(|(names, _, _)| names.split_whitespace().contains(&name))
        .map(|(_, inputs, attributes)| (inputs, attributes))
        .collect_vec();
    let required = schema.inputs.iter().filter(|input| input.arity == Arity::Required);
    let images = vec!["f32[1,1,1,1]"; required.count().max(1)].join(";");
    if samples.is_empty() {
        samples.push((&images, ""));
    }
    READ.take();
    let import = |(inputs, attributes)| {
        model(name, schema, inputs, attributes).import(&Specialization::default())
    };
    let errors = samples.into_iter().filter_map(|sample| Some(import(sample).err()?.to_string()));
    let errors = errors.collect();
    (READ.take(), errors)
}

/// Each operator that has a lowering, with its lowerings.
fn registered() -> impl Iterator<Item = (String, &'static [&'static Operator])> {
    let named = REGISTRY.iter().map(|([domain, name], operators)| {
        (format!("{domain}.{name}").trim_start_matches('.').to_string(), &operators[..])
    });
    named.sorted_by_key(|(name, _)| name.clone())
}

#[test]
fn each_definition_has_one_lowering() {
    let mut missing = Vec::new();
    for (name, operators) in registered() {
        let versions = schema::versions(&name).iter().map(|it| it.version).collect_vec();
        for operator in operators {
            let ends = [operator.versions.start(), operator.versions.end()];
            assert!(ends.iter().all(|end| versions.contains(end)), "{name} has only {versions:?}");
        }
        for version in versions {
            match operators.iter().filter(|it| it.versions.contains(&version)).count() {
                0 => missing.push(format!("{name} {version}")),
                count => assert_eq!(count, 1, "{name} {version}"),
            }
        }
    }
    assert_eq!(missing, UNSUPPORTED);
}

#[test]
fn what_a_lowering_lacks_is_in_its_schema() {
    for (name, operators) in registered() {
        let schema = schema::versions(&name).last().unwrap();
        let parameters = schema.inputs.iter().chain(&schema.outputs).map(|it| it.name);
        let parts = parameters.chain(schema.attributes.iter().map(|it| it.name)).collect_vec();
        for lack in operators.iter().flat_map(|operator| operator.lacks) {
            assert!(parts.contains(lack), "{name} has no {lack}");
        }
    }
}

#[test]
fn every_attribute_is_read_or_refused() {
    let mut faults = Vec::new();
    for (name, operators) in registered() {
        for schema in schema::versions(&name) {
            let lowering = operators.iter().find(|it| it.versions.contains(&schema.version));
            let Some(operator) = lowering else { continue };
            let has_no_effect = |attribute: &&str| {
                let mut listed = WITHOUT_EFFECT.iter();
                listed.any(|(owner, it, _)| it == attribute && ["*", &name].contains(owner))
            };
            let mut unread = schema.attributes.iter().map(|it| it.name).collect_vec();
            unread.retain(|it| !has_no_effect(it) && !operator.lacks.contains(it));
            if unread.is_empty() {
                continue;
            }
            let (read, errors) = attributes_read(&name, schema);
            unread.retain(|&it| !read.contains(it));
            if !unread.is_empty() {
                faults
                    .push(format!("{name} {} never reads {unread:?}; {errors:?}", schema.version));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
