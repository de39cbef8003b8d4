"""Whether the ensemble's doubt tells unfamiliar images from familiar ones."""

import torch
from torch import Tensor

from dash_ray.metrics.predictions import ensemble_log_probs, entropy, mutual_information


def auroc(negatives: Tensor, positives: Tensor) -> float:
    """The chance that a positive scores above a negative. A tie counts half."""
    ordered, positives = negatives.sort().values, positives.contiguous()
    below = torch.searchsorted(ordered, positives)
    not_above = torch.searchsorted(ordered, positives, right=True)
    return (below + not_above).sum().item() / (2 * len(negatives) * len(positives))


@torch.no_grad()
def ood_auroc(familiar_logits_MNK: Tensor, unfamiliar_logits_MNK: Tensor) -> dict[str, float]:
    """AUROC by low `confidence`, by `entropy` and, with several members, `mutual_information`."""
    familiar, unfamiliar = _doubts(familiar_logits_MNK), _doubts(unfamiliar_logits_MNK)
    return {name: auroc(familiar[name], unfamiliar[name]) for name in familiar}


def _doubts(logits_MNK: Tensor) -> dict[str, Tensor]:
    # In single precision every very confident image would tie at 1.
    logits_MNK = logits_MNK.double()
    log_probs_NK = ensemble_log_probs(logits_MNK)
    doubts = {"confidence": -log_probs_NK.amax(-1), "entropy": entropy(log_probs_NK)}
    if len(logits_MNK) > 1:
        doubts["mutual_information"] = mutual_information(logits_MNK)
    return doubts
