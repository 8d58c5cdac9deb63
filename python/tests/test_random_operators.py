"""The distributions of random operators, and when their numbers repeat."""

from typing import Any

import numpy as np
import pytest

from support import session
from venues import open_session, run_node, single_node


def test_random_numbers_have_their_distributions(device: str) -> None:
    blank = np.zeros((2, 100_000), np.float32)
    [uniform] = run_node("RandomUniformLike", [blank], device, low=2.0, high=4.0, seed=1.0)
    assert np.histogram(uniform, 4, (2, 4))[0] / uniform.size == pytest.approx(0.25, abs=0.01)
    assert abs(np.corrcoef(uniform[0, 1:], uniform[0, :-1])[0, 1]) < 0.02
    [normal] = run_node("RandomNormalLike", [blank], device, mean=1.0, scale=3.0)
    assert np.quantile(normal, [0.1587, 0.5, 0.9772]) == pytest.approx([-2, 1, 7], abs=0.1)
    [coins] = run_node("Bernoulli", [blank + 0.2], device)
    assert coins.mean() == pytest.approx(0.2, abs=0.01)
    chances = np.array([[0.1, 0.6, 0.3]], np.float32)
    [picks] = run_node("Multinomial", [np.log(chances)], device, sample_size=50_000)
    assert np.bincount(picks[0]) / picks.size == pytest.approx(chances[0], abs=0.01)
    dropped, kept = run_node(
        "Dropout", [blank + 3, np.float32(0.25), np.True_], device, outputs=[0, 1]
    )
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(dropped, 4 * kept, rtol=1e-6)


def test_a_seed_gives_the_same_numbers_on_every_device(opencl: str) -> None:
    here, there, other = (
        run_node("RandomUniform", [], device, shape=[70_000], seed=seed)[0]
        for device, seed in [("host", 5.0), (opencl, 5.0), ("host", 6.0)]
    )
    np.testing.assert_array_equal(here, there)
    assert abs(np.corrcoef(here, other)[0, 1]) < 0.02


@pytest.mark.parametrize("seed", [{}, {"seed": 5.0}])
def test_runs_differ_and_only_a_seed_repeats_them(seed: dict[str, Any], device: str) -> None:
    model, _ = single_node("RandomNormal", [], shape=[10_000], **seed)
    sessions = [open_session(model, device) for _ in range(2)]
    runs = [it.run(None, {})[0] for it in sessions for _ in range(3)]
    alike = np.tile(np.eye(3), (2, 2)) if seed else np.eye(6)
    np.testing.assert_allclose(np.corrcoef(runs), alike, atol=0.06)
    assert sessions[0].stats()["kernels"] == 1


def test_each_node_and_iteration_draws_its_own_numbers(device: str) -> None:
    graph = """(int64 count) => (float[3, 10000] a, float[3, 10000] b, int64[1, found] heads) {
        a, b = Loop(count, "") <body = body (int64 i, bool go) => (bool on, float[] x, float[] y) {
            on = Identity(go)
            x = RandomUniform<shape = [10000]>()
            y = RandomUniform<shape = [10000]>()
        }>
        half = Constant<value_floats = [0.5, 0.5, 0.5, 1.0]>()
        coins = Bernoulli(half)
        heads = NonZero(coins)
    }"""
    a, b, heads = session(graph, device=device).run(None, {"count": np.array(3)})
    np.testing.assert_allclose(np.corrcoef(a, b), np.eye(6), atol=0.06)
    assert heads[0, -1] == 3
