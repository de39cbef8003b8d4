"""Sharpness-aware minimisation: descend along the gradient found a step uphill."""

from functools import cached_property

import torch
from torch import Tensor

from dash_ray.methods.base import Batch, Method, Rounds
from dash_ray.methods.deep_ensemble import DeepEnsemble
from dash_ray.methods.learner import Learner

FIT_POWER = 4


def ratio(numerator: Tensor | float | None, denominator: Tensor) -> Tensor:
    """Zero where the denominator is, so that no gradient means no perturbation."""
    assert numerator is not None
    return torch.where(denominator > 0, numerator / denominator, 0.0)


class Sam(Method):
    passes: float = 6

    def step(self, learner: Learner, batch: Batch) -> Rounds | None:
        logits_BK = learner.forward(batch.pixels)
        loss = self.loss(logits_BK, batch.labels)
        uphill = self.ascent(learner, learner.gradient(loss), self.config.rho1)
        learner.descend(self.gradient_at(learner, self.eased(uphill, logits_BK, batch), batch))
        learner.record(loss=loss)
        return None

    def during(self, epoch: int) -> Method:
        return self._plain if epoch < self.config.plain_epochs else self

    @cached_property
    def _plain(self) -> Method:
        config = self.config.model_copy(update={"method": "deep_ensemble"})
        return DeepEnsemble(config, self.classes, self.steps_per_epoch)

    def scaled(self, learner: Learner, vector: Tensor) -> Tensor:
        """Tv. Adaptive SAM has T = diag|θ|, whose signs cancel wherever it is used."""
        return learner.weights * vector if self.config.adaptive else vector

    def ascent(self, learner: Learner, gradient: Tensor, radius: float | None) -> Tensor:
        """ρT²g / ‖Tg‖. May overwrite `gradient`."""
        scaled = self.scaled(learner, gradient)
        return self.scaled(learner, scaled.mul_(ratio(radius, scaled.norm())))

    def eased(self, offset: Tensor, logits_BK: Tensor, batch: Batch) -> Tensor:
        """Shortened in place while the network underfits, when flatness only costs accuracy."""
        if self.config.scale_by_fit:
            offset *= (logits_BK.argmax(-1) == batch.labels).to(offset.dtype).mean() ** FIT_POWER
        return offset

    def gradient_at(self, learner: Learner, offset: Tensor, batch: Batch) -> Tensor:
        """∇L(θ + offset)."""
        with learner.perturbed(offset):
            return learner.gradient(self.loss(learner.forward(batch.pixels), batch.labels))
