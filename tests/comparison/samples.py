"""Real searches and comparisons, in this process."""

from unittest.mock import patch

from dash_ray.compare import compare
from dash_ray.engine.local import run_locally
from dash_ray.errors import TrainingError
from dash_ray.methods.base import Method

TINY = {"max_images": 100, "batch_size": 32, "epochs": 1, "members": 2, "device": "cpu"}
FRAGILE = "tests.comparison.samples:Fragile"


class Fragile(Method):
    """Fails on odd seeds."""

    def setup(self, learner):
        if self.config.seed % 2:
            raise TrainingError("It <b>broke</b>.")


def without_ray(run=run_locally):
    return patch("dash_ray.cluster.launch.launch", lambda plan, *_: run(plan))


def tiny_comparison(out, config=None, run=run_locally, **settings):
    with without_ray(run):
        return compare(config, **TINY | {"methods": "sgd,sam", "seeds": 2, "out": out} | settings)


def stopping_after(jobs, then=lambda: None):
    """Leaves the next job started and untrained, as max_hours does."""

    def run(plan):
        started, next_job = iter(range(jobs)), plan.next
        with patch.object(plan, "next", lambda: (next_job(), None)[next(started, None) is None]):
            run_locally(plan)
        then()

    return run
