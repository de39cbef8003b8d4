"""The driver's living worker groups: which one a job gets, and when one is replaced."""

import itertools
import logging
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dash_ray.cluster.board import Board
from dash_ray.cluster.capacity import Capacity
from dash_ray.cluster.group import Group
from dash_ray.cluster.orders import Note, Order, Outcome
from dash_ray.engine.job import Job, Plan, Report, goes_on
from dash_ray.errors import OutOfTime

log = logging.getLogger(__name__)

SHORT_JOB_SECONDS = 90.0
"""A shorter job loses less on a group of the wrong size than a new group takes to start."""
CLOSING_SECONDS = 15.0

Watcher = Callable[[str, float | None], None]
"""Is told a job's label and the share of it that is done, or None once it has left."""


class Pool:
    def __init__(
        self,
        capacity: Capacity,
        environment: dict[str, str],
        wait_minutes: float,
        deadline: float,
        watch: Watcher,
    ) -> None:
        self.capacity, self.deadline, self.watch = capacity, deadline, watch
        self.name = f"dash-ray-{uuid.uuid4().hex}"
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options = {"num_cpus": 0, "max_concurrency": 100_000, "scheduling_strategy": here}
        self.board: Any = ray.remote(Board).options(name=self.name, **options).remote(wait_minutes)
        self.scratch = tempfile.TemporaryDirectory(prefix="dash-ray-", ignore_cleanup_errors=True)
        self.busy: dict[Group, Job] = {}
        self._environment = environment
        self._idle: list[Group] = []
        self._closed: list[Group] = []
        self._numbers = itertools.count()
        self._seconds_per_epoch = 0.0
        self._relay = threading.Thread(target=self._relay_news, daemon=True)
        self._relay.start()

    @property
    def is_full(self) -> bool:
        """Whether no job could start now, however small."""
        if len(self.busy) >= self.capacity.parallel:
            return True
        return not self._idle and not self.capacity.fits([1, *(x.size for x in self.busy)])

    def lease(self, job: Job) -> Group | None:
        """A group that is ready for `advance`, or None until another job has ended."""
        learners = job.config.learners
        size = self.capacity.group_size(learners)
        short = self._seconds_per_epoch * job.config.epochs < SHORT_JOB_SECONDS
        if usable := [x for x in self._idle if x.size == size or short or job.only_scores]:
            group = min(usable, key=lambda x: (x.size < size, abs(x.size - size)))
            self._idle.remove(group)
        else:
            self.close_idle()
            if not self.capacity.fits([size, *(x.size for x in self.busy)]):
                return None
            group = self._start(size)
        self.busy[group] = job
        ray.get(self.board.assign.remote(group.number, Order(job, min(group.size, learners))))
        return group

    def settle(self, plan: Plan, group: Group, outcome: Outcome) -> bool:
        """Hand an epoch's outcome to the plan. Unless the job goes on, its group is free again."""
        if isinstance(outcome, Report) and outcome.epochs:
            self._seconds_per_epoch = outcome.epochs[-1]["seconds"]
        if goes_on(plan, self.busy[group], outcome):
            return True
        self.watch(self.busy.pop(group).label, None)
        self._idle.append(group)
        return False

    def run_in_turn(self, plan: Plan) -> None:
        """One job after another, without Ray Tune."""
        while (job := plan.next()) and (group := self.lease(job)):
            while self.settle(plan, group, self._advance(group)):
                pass

    def close_idle(self) -> None:
        """So that the autoscaler can give their nodes back."""
        while self._idle:
            self._closed.append(self._idle.pop())
            self.board.close.remote(self._closed[-1].number, OutOfTime())

    def close_all(self) -> None:
        self._idle += self.busy
        self.busy.clear()
        self.close_idle()

    def shut_down(self) -> None:
        self.close_all()
        deadline = time.monotonic() + CLOSING_SECONDS
        for group in self._closed:
            group.wait_for_end(max(0, deadline - time.monotonic()))
        ray.kill(self.board)
        self._relay.join(CLOSING_SECONDS)
        self.scratch.cleanup()

    def _advance(self, group: Group) -> Outcome:
        outcome = self.board.advance.remote(group.number)
        while time.monotonic() < self.deadline:
            with suppress(GetTimeoutError):
                return ray.get(outcome, timeout=1)
        return OutOfTime()

    def _start(self, size: int) -> Group:
        ((resource, amount),) = self.capacity.per_worker(size).items()
        needs = f"{size} {'worker' if size == 1 else 'workers'} with {amount:g} {resource} each"
        present = ray.cluster_resources().get(resource, 0)
        others = sum(x.size * self.capacity.per_worker(x.size)[resource] for x in self.busy)
        if others + size * amount > present:
            log.info("Waiting for the autoscaler to add nodes for %s.", needs)
        else:
            log.info("Starting %s.", needs)
        number = next(self._numbers)
        ray.get(self.board.open.remote(number, size, needs))
        return Group(number, size, self.capacity, self.board, self.scratch.name, self._environment)

    def _relay_news(self) -> None:
        with suppress(RayError):  # the board's end
            while True:
                for item in ray.get(self.board.news.remote()):
                    if isinstance(item, Note):
                        log.log(item.level, "%s", item.text)
                    elif any(job.label == item.label for job in list(self.busy.values())):
                        self.watch(item.label, item.share)
