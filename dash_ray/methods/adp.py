"""Adaptive diversity promotion: members' non-target probabilities should span a large volume."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dash_ray.methods.base import Batch, Method, Rounds, log_mean_probabilities, with_own
from dash_ray.methods.dash import non_target
from dash_ray.methods.learner import Learner


def log_volume(logits_MBK: Tensor, labels_B: Tensor) -> Tensor:
    """Mean ln det(VVᵀ + 10⁻⁶I), where V's rows are the non-target probabilities at unit length."""
    # In single precision the offset is close to the rounding error of the product.
    rows_MBJ = F.normalize(non_target(logits_MBK, labels_B).softmax(-1).double(), dim=-1)
    gram = torch.einsum("mbj,nbj->bmn", rows_MBJ, rows_MBJ)
    # Gaussian elimination, as torch.linalg's solvers may wait for a GPU.
    pivots = []
    for _ in range(len(logits_MBK)):
        pivots.append(pivot := gram[:, :1, :1] + 1e-6)
        gram = gram[:, 1:, 1:] - gram[:, 1:, :1] * gram[:, :1, 1:] / pivot
    return (torch.stack(pivots).log().sum() / len(labels_B)).to(logits_MBK.dtype)


class Adp(Method):
    def step(self, learner: Learner, batch: Batch) -> Rounds:
        logits = learner.forward(batch.pixels)
        everyone = with_own((yield logits), logits, learner)
        logits_MBK = everyone.flatten(0, -3)  # the learners, or the branches of one
        log_mean_BK = log_mean_probabilities(logits_MBK)
        entropy = -(log_mean_BK.exp() * log_mean_BK).sum(-1).mean()
        volume = log_volume(logits_MBK, batch.labels)
        reward = self.config.entropy_weight * entropy + self.config.log_det_weight * volume
        loss = self.loss(logits, batch.labels)
        learner.descend(learner.gradient(loss - reward))
        learner.record(loss=loss, entropy=entropy, log_volume=volume)
