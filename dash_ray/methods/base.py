"""The contract between a method and the loop. By itself it is `sgd`."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from dash_ray.config.models import NetworkSpec
from dash_ray.config.train import TrainConfig
from dash_ray.methods.learner import Learner, derive_seed
from dash_ray.methods.optimizers import scheduled_rate

Rounds = Generator[Tensor, Tensor, None]


class Batch(NamedTuple):
    pixels: Tensor
    labels: Tensor


class Method:
    """One instance serves all the learners of a worker, so what it learns lives in them."""

    passes: float = 3
    """A step's arithmetic, in forward passes. A backward pass counts as two."""

    def __init__(self, config: TrainConfig, classes: int, steps_per_epoch: int) -> None:
        self.config = config
        self.classes = classes
        self.steps_per_epoch = steps_per_epoch
        self.steps = steps_per_epoch * config.epochs

    def step(self, learner: Learner, batch: Batch) -> Rounds | None:
        """One update, with no wait for the device.

        To talk to its peers, a learner writes `everyone = yield message`. It gets the messages of
        all learners, its own too, detached and stacked in learner order.
        """
        loss = self.loss(learner.forward(batch.pixels), batch.labels)
        learner.descend(learner.gradient(loss))
        learner.record(loss=loss)
        return None

    def loss(self, logits_BK: Tensor, labels_B: Tensor) -> Tensor:
        return F.cross_entropy(logits_BK, labels_B, label_smoothing=self.config.label_smoothing)

    def rate(self, step: int) -> float:
        return scheduled_rate(self.config, step / self.steps)

    def data_seed(self, learner: Learner) -> int:
        """Learners with the same seed see the same augmented batches."""
        return derive_seed(self.config.seed, "batches")

    def network_spec(self, spec: NetworkSpec) -> NetworkSpec:
        """The network that the method needs, from the plain one."""
        return spec

    def setup(self, learner: Learner) -> None:
        """Create `learner.state`, before any checkpoint is loaded."""

    def before_step(self, learner: Learner) -> None:
        """Work on the host that no captured graph holds, such as moving a ramp."""

    def is_routine(self, step: int) -> bool:
        """Routine steps all run the same kernels, so a GPU replays them without calling `step`."""
        return True

    def after_epoch(self, learner: Learner, accuracy: Callable[[], float | None]) -> None:
        """Rare work. `accuracy()` scores the network on the validation set, if there is one."""
