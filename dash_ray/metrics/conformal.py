"""Prediction sets that hold the true class for a chosen share of images (split conformal)."""

import math
from fractions import Fraction

from torch import Tensor

from dash_ray.errors import UserError
from dash_ray.metrics.predictions import at_label


def conformal_scores(log_probs_NK: Tensor, labels_N: Tensor) -> Tensor:
    """[N], ascending: held-out images' NLL. Keeping these allows any coverage later."""
    return (-at_label(log_probs_NK, labels_N)).sort().values


def conformal_threshold(scores_N: Tensor, coverage: float) -> float:
    """The ⌈(N + 1)·coverage⌉-th smallest score. Infinite, so every class, if N is too few."""
    if not 0 < coverage < 1:
        raise UserError(f"coverage is {coverage}: give a share between 0 and 1, such as 0.9.")
    # In floating point 100 × 0.55 is above 55, and would round up.
    rank = math.ceil((len(scores_N) + 1) * Fraction(str(coverage)))
    return scores_N.kthvalue(rank).values.item() if rank <= len(scores_N) else math.inf


def prediction_sets(log_probs_NK: Tensor, threshold: float) -> Tensor:
    """[N, K] booleans. The likeliest class is always in, which can only raise the coverage."""
    likeliest_N1 = log_probs_NK.argmax(-1, keepdim=True)
    return (-log_probs_NK <= threshold).scatter_(-1, likeliest_N1, True)
