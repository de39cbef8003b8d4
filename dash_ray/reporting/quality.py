"""How well the ensemble is calibrated, and what each member adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import torch
from matplotlib.axes import Axes
from torch import Tensor

from dash_ray.comparison.predictions import SPLIT_NAMES, Predictions
from dash_ray.metrics.calibration import expected_calibration_error, reliability_bins
from dash_ray.metrics.predictions import log_probabilities, per_image
from dash_ray.reporting import charts
from dash_ray.reporting.page import Block

MOST_ORDERS = 5
SPARSE_PERCENT = 0.5
"""A bin with fewer of the images is mostly noise, so the line passes it by."""


@dataclass(frozen=True)
class Quality:
    """The little that is kept of a run's predictions, as a comparison has many."""

    split: str
    temperature: float | None
    before: tuple[Tensor, Tensor]
    """Each image's confidence, and whether it is right."""
    after: tuple[Tensor, Tensor]
    by_members: list[float]

    @classmethod
    def of(cls, found: Predictions) -> Self:
        stages = (per_image(x, found.labels_N) for x in (found.log_probs_NK, found.calibrated_NK))
        before, after = ((images["confidence"], images["correct"]) for images in stages)
        by_members = accuracy_by_members(found.logits_MNK, found.labels_N)
        return cls(found.split, found.temperature, before, after, by_members)


def accuracy_by_members(logits_MNK: Tensor, labels_N: Tensor) -> list[float]:
    """Members join one by one, from several starts, so the time is linear in their number."""
    probs_MNK, members = log_probabilities(logits_MNK).exp(), len(logits_MNK)
    orders = min(members, MOST_ORDERS)
    accuracy_OM = torch.empty(orders, members, dtype=torch.double)
    for order in range(orders):
        total_NK = torch.zeros_like(probs_MNK[0])
        for size in range(members):
            total_NK += probs_MNK[(order * members // orders + size) % members]
            accuracy_OM[order, size] = (total_NK.argmax(-1) == labels_N).double().mean()
    return accuracy_OM.mean(0).tolist()


def against_members(runs: Mapping[str, Sequence[Quality]]) -> list[Block]:
    series = {
        name: (range(1, len(its[0].by_members) + 1), charts.percent([x.by_members for x in its]))
        for name, its in runs.items()
    }
    if all(len(sizes) == 1 for sizes, _ in series.values()):
        return []
    y = f"{SPLIT_NAMES[_any(runs).split].capitalize()} accuracy, %"
    caption = "Subsets of the trained members. Where a line flattens, more members add little."
    return [charts.lines("Accuracy against members", series, "Members", y, caption)]


def reliability(runs: Mapping[str, Sequence[Quality]]) -> list[Block]:
    first, split = _any(runs), SPLIT_NAMES[_any(runs).split]
    if first.temperature is None:
        fitted = f"Each half of the {split} images has the temperature fitted to the other half."
    elif sum(map(len, runs.values())) > 1:
        fitted = "Each run's temperature is fitted to validation images, as in an export."
    else:
        fitted = f"The temperature, {first.temperature:.2f}, is fitted to validation images."
    reading = (
        f"On {split} images. Below the diagonal is overconfident, and above it underconfident. "
        "A larger dot holds more images."
    )
    before = {name: [x.before for x in its] for name, its in runs.items()}
    after = {name: [x.after for x in its] for name, its in runs.items()}
    return [
        charts.chart("Reliability before calibration", lambda x: _diagram(x, before), reading),
        charts.chart("Reliability after calibration", lambda x: _diagram(x, after), fitted),
    ]


def _diagram(axes: Axes, runs: Mapping[str, Sequence[tuple[Tensor, Tensor]]]) -> None:
    axes.plot([0, 100], [0, 100], color=charts.GREY, linestyle="--", linewidth=1)
    for name, its in runs.items():
        confidence_N, correct_N = (torch.cat(parts) for parts in zip(*its, strict=True))
        bins = reliability_bins(confidence_N, correct_N)
        share, confidence, accuracy = (100 * x[bins.share > 0].numpy() for x in bins)
        error = fmean(expected_calibration_error(*each).item() for each in its)
        solid, text = share >= SPARSE_PERCENT, f"{name}: ECE {error:.1%}"
        (line,) = axes.plot(confidence[solid], accuracy[solid], linewidth=1.2, label=text)
        axes.scatter(confidence, accuracy, s=4 + 3 * share, color=line.get_color(), alpha=0.7)
    axes.set(xlabel="Confidence, %", ylabel="Accuracy, %", xlim=(-2, 104), ylim=(-2, 106))
    axes.legend(loc="best")


def _any(runs: Mapping[str, Sequence[Quality]]) -> Quality:
    return next(iter(runs.values()))[0]
