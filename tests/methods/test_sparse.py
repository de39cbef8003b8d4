import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dash_ray.engine.exchange import Exchange
from dash_ray.engine.step import Stepper
from dash_ray.methods.base import Batch
from dash_ray.methods.dst import active_counts
from tests.methods.samples import method_for, perceptron, random_batches
from tests.support import take_steps, tiny_run


def test_erk_shares_by_the_sum_of_dimensions_and_passes_on_a_surplus():
    assert active_counts([(100, 100), (200, 100)], 0.9) == [1200, 1800]
    assert active_counts([(2, 2), (100, 100), (200, 100)], 0.9) == [4, 1199, 1797]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(1, 300)] * 2), min_size=1, max_size=9), st.floats(0, 0.99))
def test_erk_meets_any_budget(shapes, sparsity):
    sizes, counts = list(map(math.prod, shapes)), active_counts(shapes, sparsity)
    assert all(1 <= count <= size for count, size in zip(counts, sizes, strict=True))
    assert sum(counts) == pytest.approx((1 - sparsity) * sum(sizes), abs=len(shapes))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize(("name", "moves"), [("dst", [10, 20, 30, 40]), ("edst", [10, 20, 30, 45])])
def test_sparsity_is_held_and_masks_move(name, moves, optimizer):
    torch.manual_seed(0)
    method = method_for(name, 60, members=2, prune_every=10, lead_in=0.5, optimizer=optimizer)
    network = perceptron()
    stepper = Stepper(method, take_steps(method, [network], []), Exchange(1))
    active, moved = network[0].weight != 0, []
    for step, batch in enumerate(random_batches(60)):
        stepper(step, [Batch(*batch)])
        assert sum(network[i].weight.count_nonzero() for i in (0, 2)) == 0.2 * 1600
        if not torch.equal(active, active := network[0].weight != 0):
            moved.append(step)
    assert moved == ([*moves, 50] if name == "edst" else moves)
    assert network[0].bias.all()


def test_the_smallest_weights_give_way_to_the_steepest():
    torch.manual_seed(0)
    method = method_for("dst")
    (learner,) = take_steps(method, [perceptron()], random_batches(3))
    before, weights = learner.state["mask"].clone(), learner.weights.abs()
    gradient = torch.randn_like(weights)
    method.rewire(learner, gradient, 0.5)
    for layer, active in method.layers(learner):
        was, now = before[layer], learner.state["mask"][layer]
        assert (now & ~was).sum() == (was & ~now).sum() == round(active / 2)
        assert weights[layer][was & ~now].max() < weights[layer][was & now].min()
        assert gradient[layer][now & ~was].abs().min() > gradient[layer][~now & ~was].abs().max()
        assert not learner.weights[layer][was ^ now].any()
        assert not learner.optimizer.state["momentum"][layer][was ^ now].any()


@pytest.mark.parametrize("name", ["dst", "edst"])
def test_stored_members_are_sparse_in_different_places(tmp_path, name):
    first, second = (
        torch.cat([p.flatten() != 0 for p in network.parameters() if p.ndim > 1])
        for network in tiny_run(tmp_path, method=name, members=2, epochs=5).networks()
    )
    for active in (first, second):
        assert active.float().mean() == pytest.approx(0.2, abs=0.005)
    assert (first & second).sum() < 0.7 * first.sum()
