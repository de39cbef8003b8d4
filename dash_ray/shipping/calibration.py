"""What an export learns from held-out images: a temperature, and scores for prediction sets."""

from functools import lru_cache
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from dash_ray.config.base import Settings
from dash_ray.metrics.calibration import prediction_scores
from dash_ray.metrics.conformal import conformal_scores, conformal_threshold, prediction_sets
from dash_ray.metrics.predictions import at_label, ensemble_log_probs
from dash_ray.metrics.temperature import apply_temperature, fit_temperature


class Calibration(Settings):
    """The scores are taken before the temperature. Scores that depended on a fit to their own
    images would flatter them, and void the coverage; as it is, both can use every image."""

    source: str
    temperature: float = Field(gt=0)
    conformal_scores: tuple[float, ...] = Field(min_length=1, repr=False)

    @classmethod
    def fit(cls, logits_MNK: Tensor, labels_N: Tensor, source: str) -> Self:
        log_probs_NK = ensemble_log_probs(logits_MNK)
        return cls(
            source=source,
            temperature=fit_temperature(log_probs_NK, labels_N),
            conformal_scores=tuple(conformal_scores(log_probs_NK, labels_N).tolist()),
        )

    def threshold(self, coverage: float) -> float:
        return _threshold(self.conformal_scores, coverage)

    def scores(self, logits_MNK: Tensor, labels_N: Tensor, coverage: float) -> dict[str, float]:
        """Of what `predict` would write for these images."""
        log_probs_NK = ensemble_log_probs(logits_MNK)
        sets_NK = prediction_sets(log_probs_NK, self.threshold(coverage))
        scores = prediction_scores(apply_temperature(log_probs_NK, self.temperature), labels_N)
        scores["covered"] = at_label(sets_NK, labels_N).double().mean()
        scores["set_size"] = sets_NK.sum(-1).double().mean()
        return {"coverage": coverage} | {name: value.item() for name, value in scores.items()}


@lru_cache(maxsize=16)  # a server asks again for each image
def _threshold(scores: tuple[float, ...], coverage: float) -> float:
    return conformal_threshold(torch.tensor(scores), coverage)
