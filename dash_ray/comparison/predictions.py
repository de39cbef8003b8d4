"""A finished run's predictions on the split that judges it, before and after calibration."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dash_ray.metrics.predictions import ensemble_log_probs
from dash_ray.metrics.temperature import apply_temperature, fit_temperature
from dash_ray.results.run import Run

SPLIT_NAMES = {"test": "test", "val": "validation"}


@dataclass(frozen=True)
class Predictions:
    split: str
    """test, or val where the run has no test scores."""
    logits_MNK: Tensor
    labels_N: Tensor
    log_probs_NK: Tensor
    calibrated_NK: Tensor
    """No image is calibrated by a temperature that was fitted to it."""
    temperature: float | None
    """Fitted to validation, as in an export. With one split, each half calibrates the other."""

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.from_splits(run.logits())

    @classmethod
    def from_splits(cls, splits: dict[str, dict[str, Tensor]]) -> Self:
        split = "test" if "test" in splits else "val"
        logits_MNK, labels_N = splits[split]["logits"], splits[split]["labels"]
        log_probs_NK = ensemble_log_probs(logits_MNK)
        if split == "test" and (val := splits.get("val")):
            temperature = fit_temperature(ensemble_log_probs(val["logits"]), val["labels"])
            calibrated_NK = apply_temperature(log_probs_NK, temperature)
        else:
            temperature, calibrated_NK = None, _cross_calibrated(log_probs_NK, labels_N)
        return cls(split, logits_MNK, labels_N, log_probs_NK, calibrated_NK, temperature)


def groups_of(images: int, groups: int) -> Tensor:
    """[N]: each image's group. They are shuffled, as a split may be sorted by class."""
    return torch.randperm(images, generator=torch.Generator().manual_seed(0)) % groups


def _cross_calibrated(log_probs_NK: Tensor, labels_N: Tensor) -> Tensor:
    if len(labels_N) < 2:
        return log_probs_NK
    first_N = groups_of(len(labels_N), 2) == 0
    own, other = (fit_temperature(log_probs_NK[x], labels_N[x]) for x in (first_N, ~first_N))
    return apply_temperature(log_probs_NK, torch.where(first_N, other, own)[:, None])
