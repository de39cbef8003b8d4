"""Each score of a run, with what it takes to tell how much the choice of images moves it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dash_ray.comparison.predictions import Predictions, groups_of
from dash_ray.metrics.calibration import area_above_curve, expected_calibration_error
from dash_ray.metrics.diversity import disagreement, log_det, ratio_error
from dash_ray.metrics.predictions import per_image

GROUPS = 40
COUNTS = ("accuracy", "member_accuracy", "disagreement")

Scorer = Callable[[Tensor], Tensor]
"""From a mask of images to their score."""


@dataclass(frozen=True)
class Measure:
    value: float
    without: np.ndarray
    """The value with each group of images left out in turn: the jackknife's replicates."""
    share_of: int = 0
    """For a score that counts images, how many there are."""


def measure(predictions: Predictions) -> dict[str, Measure]:
    """A score that these members or images leave undefined is left out."""
    images = len(predictions.labels_N)
    groups = min(GROUPS, images)
    group_N = groups_of(images, groups)
    scorers = _quality(predictions.log_probs_NK, predictions.labels_N)
    calibrated = _quality(predictions.calibrated_NK, predictions.labels_N)
    scorers |= {f"cal_{name}": calibrated[name] for name in calibrated if name != "accuracy"}
    scorers |= _of_members(predictions, group_N)
    # No group is numbered -1, so the first mask holds every image. One image has no replicates.
    masks = [group_N != group for group in range(-1, groups if groups > 1 else 0)]
    found = {name: np.array([score(x).item() for x in masks]) for name, score in scorers.items()}
    return {
        name: Measure(float(x[0]), x[1:], images if name in COUNTS else 0)
        for name, x in found.items()
        if np.isfinite(x).all()
    }


def _mean(values_N: Tensor) -> Scorer:
    values_N = values_N.double()
    return lambda kept: values_N[kept].mean()


def _quality(log_probs_NK: Tensor, labels_N: Tensor) -> dict[str, Scorer]:
    images = per_image(log_probs_NK, labels_N)
    confidence_N, correct_N = images["confidence"], images["correct"]
    return {
        "accuracy": _mean(correct_N),
        "nll": _mean(images["nll"]),
        "brier": _mean(images["brier"]),
        "ece": lambda kept: expected_calibration_error(confidence_N[kept], correct_N[kept]),
        "aac": lambda kept: area_above_curve(confidence_N[kept], correct_N[kept]),
    }


def _of_members(predictions: Predictions, group_N: Tensor) -> dict[str, Scorer]:
    logits_MNK, labels_N = predictions.logits_MNK, predictions.labels_N
    choices_MN = logits_MNK.argmax(-1)
    correct_MN = choices_MN == labels_N
    scorers = {"member_accuracy": _mean(correct_MN.double().mean(0))}
    if len(logits_MNK) == 1:
        return scorers
    # It is a mean over images and slow, so each group is scored once.
    insides = (group_N == group for group in group_N.unique())
    log_det_G = torch.stack([log_det(logits_MNK[:, x], labels_N[x]) for x in insides])
    return scorers | {
        "disagreement": lambda kept: disagreement(choices_MN[:, kept]),
        "log_det": _mean(log_det_G[group_N]),
        "ratio_error": lambda kept: ratio_error(correct_MN[:, kept]),
    }
