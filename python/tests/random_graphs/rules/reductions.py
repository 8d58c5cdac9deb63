"""Reductions, running sums, softmax and the norms."""

from ..values import require

ANY_TYPE = ["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1"]
FLOATS_ONLY = ["ReduceMean", "ReduceMean", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp"]
# Large, so that a row of nearly equal elements does not magnify their rounding.
EPSILON = 0.1


def reduce_axes(graph, operator, x, axes, **attributes):
    since = 13 if operator == "ReduceSum" else 18
    return graph.node_with_list(operator, x, "axes", axes, since, **attributes)


def reduce(graph, x):
    require(x.rank > 0)
    operator = graph.choice(ANY_TYPE + FLOATS_ONLY if x.is_float else ANY_TYPE)
    if operator != "ReduceSum":
        graph.drop_empty_runs(x)
    axes = sorted(graph.shuffled(range(x.rank))[: graph.between(1, 3)])
    result = reduce_axes(graph, operator, x, axes, keepdims=int(graph.chance(0.7)))
    if result.rank == x.rank and graph.chance(0.4):
        return graph.node(graph.choice(["Add", "Sub", "Mul"]), x, result)
    return result


def running_sum(graph, x):
    axis = graph.constant(graph.axis(x))
    return graph.node("CumSum", x, axis, exclusive=graph.flag(), reverse=graph.flag())


def softmax(graph, x):
    operator = graph.choice(["Softmax", "Softmax", "LogSoftmax"])
    return graph.node(operator, x, axis=graph.axis(x) if graph.chance(0.8) else None)


def layer_norm(graph, x):
    require(x.rank > 1 and x.is_float)
    operator = graph.choice(["LayerNormalization", "LayerNormalization", "RMSNormalization"])
    axis = -graph.between(1, min(3, x.rank))
    extents = graph.extents(x)[axis:]
    scale = graph.operand(extents, x.dtype)
    has_bias = operator == "LayerNormalization" and graph.chance(0.7)
    bias = [graph.operand(extents, x.dtype)] if has_bias else []
    return graph.node(operator, x, scale, *bias, axis=axis, epsilon=EPSILON)


def spelled_out_norm(graph, x):
    """A layer norm as old exporters write it, or a near miss whose means take different axes."""
    require(x.is_float)
    graph.drop_empty_runs(x)
    axis = graph.axis(x)
    centred = graph.node("Sub", x, reduce_axes(graph, "ReduceMean", x, [axis]))
    if graph.chance(0.2):
        axis = graph.axis(x)
    variance = reduce_axes(graph, "ReduceMean", graph.node("Mul", centred, centred), [axis])
    deviation = graph.node("Sqrt", graph.node("Add", variance, graph.constant(0.25, x.dtype)))
    return graph.node("Div", centred, deviation)


def channel_norm(graph, x):
    require(x.rank > 1 and x.is_float)
    channels = graph.fixed_size(x, 1)
    scale, bias, mean = (graph.operand([channels], x.dtype, constant=0.9) for _ in range(3))
    match graph.choice(["batch", "instance", "group"]):
        case "batch":
            variance = graph.constant(abs(graph.data([channels], x.dtype)) + 0.5, x.dtype)
            return graph.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=EPSILON)
        case "instance":
            return graph.node("InstanceNormalization", x, scale, bias, epsilon=EPSILON)
    require(graph.opset >= 21)
    groups = graph.divisor(channels)
    return graph.node("GroupNormalization", x, scale, bias, epsilon=EPSILON, num_groups=groups)


def exported_group_norm(graph, x):
    """A group norm as PyTorch exports it: an instance norm of merged channels."""
    require(x.rank > 2 and x.is_float)
    graph.drop_empty_runs(x)
    groups = graph.divisor(graph.fixed_size(x, 1))
    scale, bias = (graph.operand([groups], x.dtype, constant=0.9) for _ in range(2))
    merged = graph.node("Reshape", x, graph.constant([0, groups, -1]))
    normalised = graph.node("InstanceNormalization", merged, scale, bias, epsilon=EPSILON)
    return graph.node("Reshape", normalised, graph.node("Shape", x))


def local_response_norm(graph, x):
    return graph.node("LRN", x, size=graph.choice([1, 3, 5]), alpha=0.1)


def unit_vectors(graph, x):
    require(x.is_exact)
    return graph.node("LpNormalization", x, axis=graph.axis(x), p=graph.between(1, 2))


RULES = {
    reduce: 12,
    running_sum: 2,
    softmax: 4,
    layer_norm: 4,
    spelled_out_norm: 2,
    channel_norm: 4,
    exported_group_norm: 2,
    local_response_norm: 1,
    unit_vectors: 1,
}
