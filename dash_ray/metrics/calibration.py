"""How well confidence matches being right. Leading axes before N are kept throughout."""

from typing import NamedTuple

import torch
from torch import Tensor

from dash_ray.metrics.predictions import per_image
from dash_ray.metrics.temperature import apply_temperature, fit_temperatures

REPEATS = 5


class Reliability(NamedTuple):
    """For each equal-width bin of confidence. An empty bin holds zeros."""

    share: Tensor
    confidence: Tensor
    accuracy: Tensor


def reliability_bins(confidence_N: Tensor, correct_N: Tensor, bins: int = 15) -> Reliability:
    bin_N = (confidence_N * bins).ceil().clamp(1, bins)
    # A mask, as scatter_add sums in no fixed order on a GPU.
    inside_NB = bin_N[..., None] == torch.arange(1, bins + 1, device=bin_N.device)
    inside_NB = inside_NB.to(confidence_N.dtype)
    count_B = inside_NB.sum(-2)
    confidence_B, accuracy_B = (
        (inside_NB * values_N[..., None]).sum(-2) / count_B.clamp_min(1)
        for values_N in (confidence_N, correct_N)
    )
    return Reliability(count_B / confidence_N.shape[-1], confidence_B, accuracy_B)


def expected_calibration_error(confidence_N: Tensor, correct_N: Tensor) -> Tensor:
    bins = reliability_bins(confidence_N, correct_N)
    return (bins.share * (bins.accuracy - bins.confidence).abs()).sum(-1)


def area_above_curve(confidence_N: Tensor, correct_N: Tensor) -> Tensor:
    """The error rate among the n most confident images, averaged over every n."""
    doubt_N, order_N = (-confidence_N).sort()
    mistakes = torch.nn.functional.pad((~correct_N).gather(-1, order_N).cumsum(-1), (1, 0))
    # Equally confident images share their mistakes, so the order of the rows cannot matter.
    first_N = torch.searchsorted(doubt_N, doubt_N)
    end_N = torch.searchsorted(doubt_N, doubt_N, right=True)
    before_N, through_N = mistakes.gather(-1, first_N), mistakes.gather(-1, end_N)
    kept_N = torch.arange(1, doubt_N.shape[-1] + 1, device=doubt_N.device)
    mistakes_N = before_N + (through_N - before_N) * (kept_N - first_N) / (end_N - first_N)
    return (mistakes_N / kept_N).mean(-1)


def prediction_scores(log_probs_NK: Tensor, labels_N: Tensor) -> dict[str, Tensor]:
    images = per_image(log_probs_NK, labels_N)
    return {
        "accuracy": images["correct"].double().mean(-1),
        "nll": images["nll"].mean(-1),
        "brier": images["brier"].mean(-1),
        "ece": expected_calibration_error(images["confidence"], images["correct"]),
        "aac": area_above_curve(images["confidence"], images["correct"]),
    }


def calibrated_scores(
    log_probs_NK: Tensor, labels_N: Tensor, start: float = 1.0
) -> dict[str, Tensor]:
    """Test-time cross-validation: a temperature fitted on half of the rows scores the other half.

    The halves depend on N alone, so every trial gets the same. `start` only speeds up the fits.
    """
    rows, half = len(labels_N), len(labels_N) // 2
    if not half:
        return {}
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randperm(rows, generator=generator)[: 2 * half] for _ in range(REPEATS)]
    halves_SN = torch.cat(orders).view(2 * REPEATS, half).to(labels_N.device)
    log_probs_SNK, labels_SN = log_probs_NK[halves_SN], labels_N[halves_SN]
    own_S = fit_temperatures(log_probs_SNK, labels_SN, start)
    other_S = own_S.view(REPEATS, 2).flip(1).view(-1, 1, 1)
    scores = prediction_scores(apply_temperature(log_probs_SNK, other_S), labels_SN)
    return {f"cal_{name}": scores[name].mean() for name in ("nll", "brier", "aac", "ece")}
