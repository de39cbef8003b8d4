"""How much the members differ. Each score needs at least two."""

import torch
from torch import Tensor

from dash_ray.metrics.predictions import log_probabilities


def _pairs(values_MN: Tensor) -> tuple[Tensor, Tensor]:
    first, second = torch.triu_indices(len(values_MN), len(values_MN), 1, device=values_MN.device)
    return values_MN[first], values_MN[second]


def disagreement(predictions_MN: Tensor) -> Tensor:
    """The share of images on which two members differ, averaged over pairs."""
    first, second = _pairs(predictions_MN)
    return (first != second).double().mean()


def ratio_error(correct_MN: Tensor) -> Tensor:
    """Lone mistakes over shared ones, averaged over pairs. Not finite if a pair shares none."""
    first, second = _pairs(~correct_MN)
    return ((first ^ second).sum(-1) / (first & second).sum(-1)).mean()


def log_det(logits_MNK: Tensor, labels_N: Tensor) -> Tensor:
    """Mean ln det(VVᵀ + 10⁻⁶I), where V's rows are the members' non-target probabilities."""
    # In single precision the offset is close to the rounding error of the product.
    probs_NMK = log_probabilities(logits_MNK).exp().double().transpose(0, 1)
    probs_NMK[torch.arange(len(labels_N), device=labels_N.device), :, labels_N.long()] = 0
    gram_NMM = probs_NMK @ probs_NMK.mT
    gram_NMM.diagonal(dim1=1, dim2=2).add_(1e-6)
    return torch.linalg.slogdet(gram_NMM).logabsdet.mean()
