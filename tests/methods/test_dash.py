import copy
import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks import baselines
from dash_ray.config.train import TrainConfig
from dash_ray.engine.acceleration import Acceleration
from dash_ray.engine.cuda import GraphStepper
from dash_ray.methods.base import Method
from dash_ray.methods.dash import Dash
from dash_ray.methods.sam import Sam
from tests.methods.samples import perceptron, random_batches
from tests.support import take_steps, tiny_run

REFERENCE = json.loads((Path(__file__).parents[1] / "fixtures/dash-steps.json").read_text())
CASES = range(len(REFERENCE["cases"]))


def method(kind, classes=5, **settings):
    recipe = {"schedule": "constant", "nesterov": False, "weight_decay": 5e-4, "epochs": 1}
    config = TrainConfig.parse(recipe | {"rho1": 0.3} | settings).resolved()
    return kind(config, classes, steps_per_epoch=100)


def state_of(values, dtype):
    return {name: torch.tensor(value, dtype=dtype) for name, value in values.items()}


def assert_matches_reference(
    number, tolerance, kind=Dash, dtype=torch.float64, device="cpu", **how
):
    case = REFERENCE["cases"][number]
    networks = []
    for initial in REFERENCE["initial"]:
        layers = nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 5)
        networks.append(nn.Sequential(*layers).to(device, dtype))
        networks[-1].load_state_dict(state_of(initial, dtype))
    batches = [
        (torch.tensor(b["x"], dtype=dtype, device=device), torch.tensor(b["y"], device=device))
        for b in REFERENCE["batches"]
    ]
    settings = {k: v for k, v in case.items() if k != "expected" and v is not None}
    take_steps(method(kind, **settings), networks, batches, **how)
    for network, expected in zip(networks, case["expected"], strict=True):
        found = {name: tensor.cpu().double() for name, tensor in network.state_dict().items()}
        torch.testing.assert_close(found, state_of(expected, torch.float64), atol=tolerance, rtol=0)


@pytest.mark.parametrize("case", CASES)
def test_dash_matches_the_reference(case):
    assert_matches_reference(case, 1e-9)


@pytest.mark.parametrize("case", [0, 1])
def test_sam_matches_the_reference(case):
    assert_matches_reference(case, 1e-9, kind=Sam)


def accelerated(device, **choices):
    def accelerate(function):
        fast = Acceleration(torch.device(device), **choices)(function)
        return lambda inputs: fast(inputs).float()

    return accelerate


FAST_PATHS = [({}, 1e-5), ({"bf16": True}, 1e-2), ({"compiled": True}, 1e-5)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("choices", "tolerance"), FAST_PATHS, ids=["fp32", "bf16", "compiled"])
def test_every_fast_path_matches_the_reference(device, choices, tolerance):
    how = {"accelerate": accelerated(device, **choices)}
    how |= {"stepper": GraphStepper} if device == "cuda" else {}
    for case in CASES:
        assert_matches_reference(case, tolerance, dtype=torch.float32, device=device, **how)


def networks_and_batches(members=3, classes=5, steps=3):
    torch.manual_seed(0)
    networks = [
        nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, classes)
        ).double()
        for _ in range(members)
    ]
    batches = [(torch.randn(16, 4).double(), torch.randint(classes, (16,))) for _ in range(steps)]
    return networks, batches


def trained(kind, members=3, classes=5, **settings):
    networks, batches = networks_and_batches(members, classes)
    take_steps(method(kind, classes, **settings), networks, batches)
    return [network.state_dict() for network in networks]


@pytest.mark.parametrize("form", ["combined", "two_radius"])
@pytest.mark.parametrize("adaptive", [True, False])
def test_zero_radii_reduce_dash_to_sam_and_sgd(form, adaptive):
    both = {"form": form, "adaptive": adaptive}
    torch.testing.assert_close(trained(Dash, rho1=0, rho2=0, **both), trained(Method))
    torch.testing.assert_close(trained(Dash, rho2=0, **both), trained(Sam, **both))
    with pytest.raises(AssertionError):
        torch.testing.assert_close(trained(Dash, **both), trained(Sam, **both))


@pytest.mark.parametrize("form", ["combined", "two_radius"])
@pytest.mark.parametrize("shape", [{"classes": 2}, {"members": 1}])
def test_dash_is_sam_when_there_is_nothing_to_diversify(form, shape):
    torch.testing.assert_close(trained(Dash, form=form, **shape), trained(Sam, **shape))


def test_gamma_zero_is_plain_dash_and_other_values_are_not():
    assert_matches_reference(0, 1e-9, kind=lambda c, *a, **k: Dash(c.replace(gamma=0), *a, **k))
    torch.testing.assert_close(trained(Dash, gamma=1e-12), trained(Dash))
    with pytest.raises(AssertionError):
        torch.testing.assert_close(trained(Dash, gamma=0.2), trained(Dash))


@pytest.mark.parametrize("adaptive", [True, False])
@pytest.mark.parametrize("gamma", [0.3, 1])
def test_gamma_blends_in_sam_on_the_whole_ensemble(gamma, adaptive):
    def after_a_step(gamma):
        networks = copy.deepcopy(ensemble)
        settings = {"gamma": gamma, "adaptive": adaptive, "rho1": 0.2, "weight_decay": 0}
        take_steps(method(Dash, **settings), networks, [(inputs, labels)])
        return parameters_to_vector(networks.parameters())

    def gradient():
        mean = torch.stack([network(inputs).softmax(-1) for network in ensemble]).mean(0)
        loss = F.cross_entropy(mean.log(), labels, label_smoothing=0.1)
        return parameters_to_vector(torch.autograd.grad(loss, list(ensemble.parameters())))

    networks, [(inputs, labels)] = networks_and_batches(steps=1)
    ensemble = nn.ModuleList(networks)
    for network in ensemble:
        network[3].p = 0
    found, plain = after_a_step(gamma), after_a_step(0)
    start = parameters_to_vector(ensemble.parameters()).detach()
    scale = start.abs() if adaptive else 1
    uphill = 3**0.5 * 0.2 * scale**2 * gradient() / (scale * gradient()).norm()
    vector_to_parameters(start + uphill, ensemble.parameters())
    torch.testing.assert_close(found, torch.lerp(plain, start - 0.1 * 3 * gradient(), gamma))


def test_only_the_first_pass_moves_batch_norm():
    networks, batches = networks_and_batches(steps=1)
    clean = copy.deepcopy(networks)
    take_steps(method(Dash), networks, batches)
    for network, expected in zip(networks, clean, strict=True):
        expected(batches[0][0])
        torch.testing.assert_close(
            list(network.buffers()), list(expected.buffers()), atol=0, rtol=0
        )


@pytest.mark.parametrize("bad_pass", [0, 1])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("kind", [Sam, Dash])
def test_an_overflow_in_either_pass_skips_the_step(kind, optimizer, bad_pass):
    networks, batches = networks_and_batches(steps=1)
    before, passes = copy.deepcopy(networks[0].state_dict()), iter(range(2))
    networks[0][0].register_forward_hook(
        lambda _, __, output: output * torch.inf if next(passes) == bad_pass else output
    )
    learner = take_steps(method(kind, optimizer=optimizer), networks, batches)[0]
    torch.testing.assert_close(networks[0].state_dict(), before, atol=0, rtol=0)
    assert learner.totals["skipped"] == 1
    assert not any(state.any() for state in learner.optimizer.state.values())


def test_a_zero_gradient_gives_no_perturbation():
    learner = take_steps(method(Sam), networks_and_batches()[0], [])[0]
    assert not method(Sam).ascent(learner, torch.zeros_like(learner.weights), 2.0).any()


def test_adamw_matches_torch():
    (network,), batches = networks_and_batches(members=1)
    network[3].p = 0
    plain = copy.deepcopy(network)
    adamw = method(Method, optimizer="adamw", weight_decay=None)
    take_steps(adamw, [network], batches)
    optimizer = torch.optim.AdamW(plain.parameters(), lr=1e-3, weight_decay=0.05)
    for inputs, labels in batches:
        optimizer.zero_grad()
        adamw.loss(plain(inputs), labels).backward()
        optimizer.step()
    torch.testing.assert_close(network.state_dict(), plain.state_dict())


def test_the_benchmarks_baseline_takes_the_same_steps():
    ours = method(Dash, gamma_c=0.1, nesterov=True)
    networks = [perceptron().double() for _ in range(3)]
    twins = copy.deepcopy(networks)
    batches = [(inputs.double(), labels) for inputs, labels in random_batches(3)]
    take_steps(ours, networks, batches)
    optimizers = [baselines.sgd(twin, ours.config) for twin in twins]
    for inputs, labels in batches:
        baselines.dash_step(twins, optimizers, lambda i, x=inputs: twins[i](x), labels, ours.config)
    for network, twin in zip(networks, twins, strict=True):
        torch.testing.assert_close(network.state_dict(), twin.state_dict(), atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", ["sam", "dash"])
def test_the_epochs_before_sharp_from_are_a_deep_ensembles(tmp_path, name):
    late = tiny_run(tmp_path / "a", method=name, sharp_from=0.6, epochs=3).history
    plain = tiny_run(tmp_path / "b", method="deep_ensemble", epochs=3).history
    pairs = list(zip(late, plain, strict=True))
    assert [a["val"] == b["val"] for a, b in pairs] == [True, True, False]
    assert [a["tflops"] / b["tflops"] for a, b in pairs] == [1, 1, 2]


@pytest.mark.parametrize(
    ("share", "epochs", "plain"), [(0, 20, 0), (0.7, 10, 7), (0.7, 5, 4), (0.99, 3, 2), (0.5, 1, 0)]
)
def test_sharp_from_rounds_up_but_leaves_the_last_epoch(share, epochs, plain):
    late = method(Dash, sharp_from=share, epochs=epochs)
    assert late.config.plain_epochs == plain
    assert late.mean_passes == pytest.approx(6 - 3 * plain / epochs)


@pytest.mark.parametrize(
    ("kind", "settings"), [(Sam, {}), (Dash, {"form": "two_radius"}), (Dash, {"gamma": 0.5})]
)
def test_scale_by_fit_shrinks_the_radii_by_the_accuracy(kind, settings):
    def after_a_step(**radius):
        twins = copy.deepcopy(networks)
        take_steps(method(kind, **settings, **radius), twins, [(inputs, labels)])
        return twins[0].state_dict()

    networks, [(inputs, _)] = networks_and_batches(steps=1)
    for network in networks:
        network[3].p = 0
        network[4].bias.data[0] = 3  # all answer class 0, which is right half of the time
    labels = torch.arange(16) % 2
    scaled = after_a_step(rho1=1.6, scale_by_fit=True)
    torch.testing.assert_close(scaled, after_a_step(rho1=1.6 / 16), atol=1e-12, rtol=0)
    assert not torch.allclose(scaled["0.weight"], after_a_step(rho1=1.6)["0.weight"])


def test_only_the_default_radius_is_scaled_by_fit():
    assert TrainConfig().resolved().scale_by_fit
    assert not TrainConfig(rho1=2).resolved().scale_by_fit
