import math

import pytest
import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from dash_ray.metrics.predictions import ensemble_log_probs
from dash_ray.metrics.scores import score
from dash_ray.metrics.temperature import COLDEST, HOTTEST, apply_temperature, fit_temperature
from tests.metrics.samples import sample


def nll(log_probs, labels, temperature):
    return cross_entropy(log_probs.double() / temperature, labels).item()


def scipy_temperature(log_probs, labels):
    bounds = math.log(COLDEST), math.log(HOTTEST)
    return math.exp(minimize_scalar(lambda t: nll(log_probs, labels, math.exp(t)), bounds=bounds).x)


@pytest.mark.parametrize("rows", [3, 20, 200])
@pytest.mark.parametrize("classes", [2, 100])
def test_the_fit_is_bounded_optimal_and_never_worse_than_none(rows, classes):
    cases = [(signal, scale) for signal in (-2, 0, 2, 6) for scale in (0.01, 0.3, 1, 10, 300)]
    for seed, (signal, scale) in enumerate(cases):
        logits, labels = sample(2, rows, classes, signal, seed)
        log_probs = ensemble_log_probs(logits * scale)
        temperature = fit_temperature(log_probs, labels)
        assert COLDEST - 1e-6 <= temperature <= HOTTEST + 1e-5
        fitted = nll(log_probs, labels, temperature)
        assert fitted <= nll(log_probs, labels, 1) + 1e-6
        if (log_probs.argmax(-1) != labels).any():
            assert fitted <= nll(log_probs, labels, scipy_temperature(log_probs, labels)) + 1e-5


@pytest.mark.parametrize("temperature", [0.25, 4])
def test_it_recovers_the_temperature_that_made_the_labels(temperature):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 5, generator=generator)
    labels = logits.softmax(-1).multinomial(1, generator=generator)[:, 0]
    fitted = fit_temperature((logits * temperature).log_softmax(-1), labels)
    assert fitted == pytest.approx(temperature, rel=0.05)


def test_a_split_without_mistakes_is_not_made_certain():
    labels = torch.zeros(98, dtype=torch.long)
    timid = torch.tensor([0.8, 0.2]).log().expand(98, 2)
    calibrated = apply_temperature(timid, fit_temperature(timid, labels)).exp()
    assert calibrated[0].tolist() == pytest.approx([0.99, 0.01], abs=1e-5)
    assert fit_temperature((timid * 50).log_softmax(-1), labels) == 1


def test_calibrated_nll_scores_each_half_with_the_other_halfs_temperature():
    logits, labels = sample(rows=101)
    log_probs = ensemble_log_probs(logits)
    generator = torch.Generator().manual_seed(0)
    expected = []
    for _ in range(5):
        first, second = torch.randperm(101, generator=generator)[:100].chunk(2)
        for fit, test in [(first, second), (second, first)]:
            temperature = scipy_temperature(log_probs[fit], labels[fit])
            expected.append(nll(log_probs[test], labels[test], temperature))
    assert score(logits, labels)["cal_nll"] == pytest.approx(sum(expected) / 10, abs=1e-4)
