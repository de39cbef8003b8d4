"""Efficient dynamic sparse training: one sparse network explores, then refines a member a phase."""

from collections.abc import Callable

import torch

from dash_ray.config.train import TrainConfig
from dash_ray.methods.dst import Dst
from dash_ray.methods.learner import Learner
from dash_ray.methods.snapshot import Trajectory


class Edst(Trajectory, Dst):
    def __init__(self, config: TrainConfig, classes: int, steps_per_epoch: int) -> None:
        super().__init__(config, classes, steps_per_epoch)
        assert config.lead_in is not None
        # Phases are whole epochs where they fit, so that validation sees the end of each.
        unit = steps_per_epoch if config.epochs > 2 * config.members else 1
        units = self.steps // unit
        wanted = round((1 - config.lead_in) * units / config.members)
        self.phase = unit * max(2, min(wanted, (units - 1) // config.members))
        self.exploration = self.steps - config.members * self.phase
        self.ends = list(range(self.exploration + self.phase, self.steps + 1, self.phase))
        self.selects = config.keep_best and config.epochs > 2 * config.members

    def setup(self, learner: Learner) -> None:
        super().setup(learner)
        if self.selects:
            learner.state["best_accuracy"] = learner.weights.new_zeros(())
            for name, tensor in learner.network.state_dict().items():
                learner.state[f"best.{name}"] = tensor.clone()

    def rate(self, step: int) -> float:
        if step < self.exploration:
            return self.lr
        return self.lr / (100 if self.is_settling(step) else 10)

    def is_settling(self, step: int) -> bool:
        """In the second half of a phase."""
        return step >= self.exploration and (step - self.exploration) % self.phase >= self.phase / 2

    def pruned_share(self, step: int) -> float:
        return self.config.escape_share if step in self.ends else super().pruned_share(step)

    def after_epoch(self, learner: Learner, accuracy: Callable[[], float | None]) -> None:
        """End each phase in the best state of its second half, through which the mask is fixed."""
        if not (self.selects and self.is_settling(learner.step)):
            return
        named = learner.network.state_dict()
        now, best = list(named.values()), [learner.state[f"best.{name}"] for name in named]
        record = learner.state["best_accuracy"]
        if (score := record.new_tensor(accuracy())) >= record:
            record.copy_(score)
            torch._foreach_copy_(best, now)
        if learner.step + 1 in self.ends:
            torch._foreach_copy_(now, best)
            record.zero_()
