"""The domain ai.onnx.ml, against ONNX Runtime. conformance/classical has real exporters' models."""

import itertools
import pickle

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import claret
from venues import everywhere, open_session, run_onnxruntime, single_node

EDGES = [-np.inf, -1.5, -1e-45, -0.0, 0.0, 1e-45, 0.1, 1.0, 2.0, np.inf, np.nan]
MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def node(operator, *inputs, outputs=(0,), domain_version=3, **attributes):
    model, feed = single_node(f"ai.onnx.ml.{operator}", list(inputs), outputs, **attributes)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", domain_version))
    return model, feed


def check(operator, *inputs, venue="host", tolerance=1e-5, **keywords):
    model, feed = node(operator, *inputs, **keywords)
    ours = open_session(model, venue).run(None, feed)
    for actual, expected in zip(ours, run_onnxruntime(model, feed), strict=True):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def forest(random, prefix, targets, trees=11, least_weight=-1.0):
    """The attributes of trees of many depths over 3 features. `targets` gives each leaf's."""
    nodes, votes = [], []

    def grow(tree, ids, depth):
        own = next(ids)
        row = [tree, own, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(row)
        if depth == 0 or random.random() < 0.15:
            votes.extend((tree, own, it, random.uniform(least_weight, 1)) for it in targets(tree))
        else:
            test = random.choice(MODES), random.integers(3), random.choice(EDGES[:-1])
            row[2:] = *test, random.integers(2), *(grow(tree, ids, depth - 1) for _ in range(2))
        return own

    for tree in range(trees):
        grow(tree, itertools.count(), depth=tree % 6)
    of_nodes = "treeids nodeids modes featureids values missing_value_tracks_true"
    names = [f"nodes_{it}" for it in (*of_nodes.split(), "truenodeids", "falsenodeids")]
    names += [f"{prefix}_{it}" for it in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return {name: np.array(it).tolist() for name, it in zip(names, columns, strict=True)}


def edge_rows(dtype=np.float32):
    return np.array(list(itertools.product(EDGES, repeat=3)), dtype)


@everywhere
@pytest.mark.parametrize("votes", [1, 2])
def test_trees_take_every_test_at_its_edges(random, venue, votes):
    trees = forest(random, "target", lambda tree: [(tree + it) % 3 for it in range(votes)])
    bases = [0.5, 1.5, 2.5]
    check(
        "TreeEnsembleRegressor", edge_rows(), venue=venue, n_targets=3, base_values=bases, **trees
    )


@pytest.mark.parametrize("aggregate", ["AVERAGE", "MIN", "MAX"])
def test_trees_are_combined(random, aggregate):
    trees = forest(random, "target", lambda tree: [tree % 2])
    check("TreeEnsembleRegressor", edge_rows(), n_targets=3, aggregate_function=aggregate, **trees)


def test_trees_take_doubles_and_integers(random):
    trees = forest(random, "target", lambda tree: [0])
    check("TreeEnsembleRegressor", edge_rows(np.float64), n_targets=1, **trees)
    trees = forest(random, "class", lambda tree: [0, 1, 2])
    x = random.integers(-2, 3, (20, 3))
    check("TreeEnsembleClassifier", x, outputs=(0, 1), classlabels_int64s=[7, 3, 5], **trees)


@pytest.mark.parametrize(
    ("classes", "transform", "least_weight"),
    [(2, "NONE", 0), (2, "NONE", -1), (2, "LOGISTIC", -1), *((3, it, -1) for it in TRANSFORMS)],
)
def test_trees_classify(random, classes, transform, least_weight):
    targets = (lambda tree: [0]) if classes == 2 else (lambda tree: [tree % 3])
    trees = forest(random, "class", targets, 3, least_weight)
    settings = {"classlabels_int64s": [7, 3, 5][:classes], "post_transform": transform}
    check("TreeEnsembleClassifier", edge_rows(), outputs=(0, 1), **settings, **trees)


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "form a cycle"),
        ({"nodes_falsenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes 1"),
        ({"nodes_featureids": [2, 0, 0]}, "has 2 features, and the trees read 3"),
        ({"nodes_featureids": [-1, 0, 0]}, "no feature -1"),
        ({"nodes_values": [0.5]}, '"nodes_values" has 1 values, but must have 3'),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, 'cannot be "BRANCH"'),
        ({"target_ids": [0, 1]}, "no target 1 among 1"),
    ],
)
def test_damaged_trees_are_refused(change, message):
    model, _ = node("TreeEnsembleRegressor", np.ones((1, 2), "f4"), **STUMP | change)
    with pytest.raises(claret.InvalidModel, match=message):
        open_session(model, "host")


def floats(random, count):
    return random.normal(size=count).tolist()


@pytest.mark.parametrize(("rows", "transform"), [(1, "NONE"), (3, "SOFTMAX"), (2, "LOGISTIC")])
def test_linear_models(random, rows, transform):
    x = random.normal(size=(9, 4)).astype("f4")
    weights = {"coefficients": floats(random, rows * 4), "intercepts": floats(random, rows)}
    check("LinearRegressor", x, targets=rows, **weights)
    settings = {"classlabels_ints": [7, 3, 5][: max(rows, 2)], "post_transform": transform}
    check("LinearClassifier", x, outputs=(0, 1), **settings, **weights)


def test_probit():
    x = np.linspace(0.01, 0.99, 12, dtype="f4").reshape(-1, 1)
    check("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT", tolerance=1e-3)


@pytest.mark.parametrize(
    ("kernel", "counts"), [("LINEAR", [2, 4]), ("POLY", [1, 2, 3]), ("RBF", [2, 1, 1, 2])]
)
def test_support_vector_machines(random, kernel, counts):
    x = random.normal(size=(9, 4)).astype("f4")
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, 3.0],
        "support_vectors": floats(random, 6 * 4),
    }
    check("SVMRegressor", x, n_supports=6, coefficients=floats(random, 6), rho=[0.5], **shared)
    classes = len(counts)
    pairs = classes * (classes - 1) // 2
    shared |= {
        "outputs": (0, 1),
        "classlabels_ints": [7, 3, 5, 1][:classes],
        "vectors_per_class": counts,
        "coefficients": floats(random, 6 * (classes - 1)),
        "rho": floats(random, pairs),
    }
    check("SVMClassifier", x, **shared)
    platt = {"prob_a": floats(random, pairs), "prob_b": floats(random, pairs)}
    check("SVMClassifier", x, **platt, **shared)


def test_the_probabilities_of_many_classes_are_near_onnxruntimes(random):
    classes = 40
    pairs = classes * (classes - 1) // 2
    machine = {
        "classlabels_ints": list(range(classes)),
        "vectors_per_class": [1] * classes,
        "kernel_params": [0.0] * 3,
        "support_vectors": floats(random, classes * 4),
        "coefficients": floats(random, classes * (classes - 1)),
    } | {name: floats(random, pairs) for name in ("rho", "prob_a", "prob_b")}
    x = random.normal(size=(9, 4)).astype("f4")
    check("SVMClassifier", x, outputs=(0, 1), tolerance=5e-4, **machine)


X = np.array([[1, -2, 0], [0, 0, 0], [np.nan, 3, 2]], np.float32)
COUNTS = np.array([[1, 5, 0], [2, 2, -4]])
SHORTS = {
    f"{part}_tensor": numpy_helper.from_array(np.array(values, np.int16))
    for part, values in {"keys": [2, 5], "values": [8, 9], "default": [-3]}.items()
}


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("ArrayFeatureExtractor", [X, np.array([[2], [0]])], {}),
        ("ArrayFeatureExtractor", [X[0], np.array([2, 0])], {}),
        ("Binarizer", [X[:2]], {"threshold": 0.5}),
        ("FeatureVectorizer", [X, X], {"inputdimensions": [2, 4]}),
        ("Imputer", [X], {"imputed_value_floats": [7.0, 8, 9], "replaced_value_float": np.nan}),
        ("Imputer", [COUNTS], {"imputed_value_int64s": [7], "replaced_value_int64": 2}),
        ("LabelEncoder", [X], {"keys_floats": [-2.0, 3.0], "values_int64s": [4, 6]}),
        ("LabelEncoder", [COUNTS], {"keys_int64s": [2], "values_floats": [0.5]}),
        ("LabelEncoder", [COUNTS], {"keys_int64s": range(-30, 3), "values_int64s": range(33)}),
        *(("Normalizer", [X[:2]], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("OneHotEncoder", [COUNTS], {"cats_int64s": [5, 2, 1]}),
        ("OneHotEncoder", [COUNTS], {"cats_int64s": list(range(20, 0, -1))}),
        ("OneHotEncoder", [COUNTS], {"cats_int64s": [*range(-4, 4000, 180), 2**62, 5]}),
        ("OneHotEncoder", [X[:2]], {"cats_int64s": [0, 1, -2], "zeros": 0}),
        ("OneHotEncoder", [X], {"cats_int64s": [0, 1, -2]}),
        ("Scaler", [COUNTS], {"offset": [1.0, 2, 3], "scale": [0.5, 2, 1]}),
    ],
)
def test_features(operator, inputs, attributes):
    check(operator, *inputs, **attributes)


@everywhere
@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_the_best_position_skips_nan_unless_it_is_first(venue, operator, last):
    model, feed = single_node(operator, [edge_rows()], axis=1, select_last_index=last)
    (found,) = open_session(model, venue).run(None, feed)
    np.testing.assert_array_equal(found, run_onnxruntime(model, feed)[0], strict=True)


def test_nan_can_be_a_key():
    check("LabelEncoder", X, domain_version=4, keys_floats=[np.nan, 3.0], values_int64s=[4, 6])


def test_labels_are_encoded_by_tensors():
    model, feed = node("LabelEncoder", COUNTS.astype(np.int16), domain_version=4, **SHORTS)
    (encoded,) = open_session(model, "host").run(None, feed)
    np.testing.assert_array_equal(encoded, np.int16([[-3, 9, -3], [8, 8, -3]]), strict=True)


def test_an_unknown_category_can_fail_the_run():
    model, feed = node("OneHotEncoder", COUNTS, cats_int64s=[5, 2, 1], zeros=0)
    with pytest.raises(claret.InvalidArgument, match="OneHotEncoder"):
        open_session(model, "host").run(None, feed)


def parsed(graph):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> test'
    return onnx.parser.parse_model(f"{header} {graph}").SerializeToString()


PETS = parsed("""
    (float[n, 2] x) => (
        string[n] label, seq(map(string, float)) named, seq(map(int64, float)) numbered,
        string[1, n] picked, string[n] encoded
    ) <string[2] sizes = {"small", "large"}> {
        best, scores = ai.onnx.ml.LinearClassifier <
            classlabels_strings = ["émeu", "cat"], coefficients = [1.0, 0.0, 0.0, 1.0],
            intercepts = [0.0, 0.0]
        > (x)
        label = Cast <to = 8> (best)
        named = ai.onnx.ml.ZipMap <classlabels_strings = ["émeu", "cat"]> (scores)
        numbered = ai.onnx.ml.ZipMap <classlabels_int64s = [9, 4]> (scores)
        column = ArgMax <axis = 1, keepdims = 0> (scores)
        picked = ai.onnx.ml.ArrayFeatureExtractor(sizes, column)
        encoded = ai.onnx.ml.LabelEncoder <keys_int64s = [1], values_strings = ["cat"]> (column)
    }""")


def plain(outputs):
    return [it if isinstance(it, list) else (it.dtype, it.tolist()) for it in outputs]


def test_text_and_maps_come_out_as_from_onnxruntime(device):
    theirs = onnxruntime.InferenceSession(PETS)
    ours = pickle.loads(pickle.dumps(claret.InferenceSession(PETS, device=device)))
    for own, other in zip(ours.get_outputs(), theirs.get_outputs(), strict=True):
        assert (own.type, own.shape) == (other.type, other.shape)
    feed = {"x": np.float32([[1, 2], [4, 3], [0, 5]])}
    for names in None, ["numbered", "label"]:
        assert plain(ours.run(names, feed)) == plain(theirs.run(names, feed))
    assert ours.run_on_device(["label"], feed)[0].tolist() == ["cat", "émeu", "cat"]
    assert ours.run(["named"], {"x": np.zeros((0, 2), "f4")}) == [[]]


def test_computing_with_text_is_refused():
    model = parsed("""(int64[n] x) => (bool[n] y) {
        text = ai.onnx.ml.LabelEncoder <keys_int64s = [1], values_strings = ["cat"]> (x)
        y = Equal(text, text)
    }""")
    with pytest.raises(claret.Unsupported, match="text is supported only as labels"):
        claret.InferenceSession(model)


def test_an_encoder_with_both_texts_and_numbers_for_values_is_refused():
    numbers = numpy_helper.from_array(np.array([99]))
    attributes = {"keys_int64s": [1], "values_strings": ["one"], "values_tensor": numbers}
    model, _ = node("LabelEncoder", np.array([1]), domain_version=4, **attributes)
    with pytest.raises(claret.Unsupported, match="values_strings"):
        open_session(model, "host")
