"""Snapshot ensembles: one network, whose rate restarts after each member is taken."""

import bisect
import math
from functools import cached_property

from dash_ray.methods.base import Method
from dash_ray.methods.learner import Learner


class Trajectory(Method):
    """One learner, whose states at several times are the members."""

    @cached_property
    def ends(self) -> list[int]:
        """After how many steps each member is taken. The last is the end of the run."""
        members = self.config.members
        return [self.steps * (member + 1) // members for member in range(members)]

    def before_step(self, learner: Learner) -> None:
        if learner.step in self.ends:
            learner.keep()


class Snapshot(Trajectory):
    def rate(self, step: int) -> float:
        cycle = bisect.bisect_right(self.ends, step)
        start, end = [0, *self.ends][cycle : cycle + 2]
        return self.lr * (1 + math.cos(math.pi * (step - start) / (end - start))) / 2
