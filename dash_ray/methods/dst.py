"""Dynamic sparse training: independent sparse networks that prune and regrow their weights."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dash_ray.methods.base import Batch
from dash_ray.methods.deep_ensemble import DeepEnsemble
from dash_ray.methods.learner import Learner

LONGEST_INTERVAL = 1000  # steps between updates of the mask, unless the run is short
FEWEST_INTERVALS = 16
SETTLED_FROM = 0.75  # share of the run after which the rate is too low to recover from pruning


def active_counts(shapes: Sequence[Sequence[int]], sparsity: float) -> list[int]:
    """ERK: a layer's weights in proportion to the sum of its dimensions, or all if that is more."""
    sizes, scores = [math.prod(shape) for shape in shapes], [sum(shape) for shape in shapes]
    budget, score_left = (1 - sparsity) * sum(sizes), sum(scores)
    counts = [0] * len(shapes)
    # The layers that fill up come first, and leave their surplus to the others.
    for i in sorted(range(len(shapes)), key=lambda i: sizes[i] / scores[i]):
        counts[i] = min(sizes[i], max(1, round(budget * scores[i] / score_left)))
        budget, score_left = budget - counts[i], score_left - scores[i]
    return counts


class Dst(DeepEnsemble):
    def setup(self, learner: Learner) -> None:
        mask = learner.state["mask"] = torch.ones_like(learner.weights, dtype=torch.bool)
        for layer, active in self.layers(learner):
            # Of new weights, the largest are a random choice; of pretrained ones, a good one.
            size = learner.weights[layer].abs()
            mask[layer].index_fill_(0, _lowest(size, len(size) - active), False)
        learner.weights.mul_(mask)

    def step(self, learner: Learner, batch: Batch) -> None:
        loss = self.loss(learner.forward(batch.pixels), batch.labels)
        gradient = learner.gradient(loss)
        if share := self.pruned_share(learner.step):
            self.rewire(learner, gradient, share)
        # With no gradient and no momentum, an inactive weight stays at zero.
        learner.descend(gradient.mul_(learner.state["mask"]))
        learner.record(loss=loss)

    def is_routine(self, step: int) -> bool:
        return not self.pruned_share(step)

    def pruned_share(self, step: int) -> float:
        usual = max(2, min(LONGEST_INTERVAL, self.steps // FEWEST_INTERVALS))
        due = step > 0 and step % (self.config.prune_every or usual) == 0
        return self.config.prune_share if due and not self.is_settling(step) else 0.0

    def is_settling(self, step: int) -> bool:
        return step >= SETTLED_FROM * self.steps

    def rewire(self, learner: Learner, gradient: Tensor, share: float) -> None:
        """In each layer, swap the smallest active weights for the steepest inactive ones."""
        mask = learner.state["mask"]
        for layer, active in self.layers(learner):
            own = mask[layer]
            swaps = min(round(share * active), len(own) - active)
            dropped = _lowest(learner.weights[layer].abs().where(own, math.inf), swaps)
            grown = _lowest((-gradient[layer].nan_to_num().abs()).where(~own, math.inf), swaps)
            own.index_fill_(0, dropped, False).index_fill_(0, grown, True)
        for vector in (learner.weights, *learner.optimizer.state.values()):
            if vector.shape == mask.shape:
                vector.mul_(mask)

    def layers(self, learner: Learner) -> Iterator[tuple[slice, int]]:
        """Where each convolution or linear weight lies in the flat vector, and its active count."""
        places, shapes, start = [], [], 0
        for parameter in learner.parameters:
            if parameter.ndim in (2, 4):
                places.append(slice(start, start + parameter.numel()))
                shapes.append(parameter.shape)
            start += parameter.numel()
        return zip(places, active_counts(shapes, self.config.sparsity), strict=True)


def _lowest(values: Tensor, count: int) -> Tensor:
    return values.topk(count, largest=False, sorted=False).indices
