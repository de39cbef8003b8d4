"""What passes between the driver and the workers, through the board."""

from typing import NamedTuple

from dash_ray.engine.job import Job, Report
from dash_ray.errors import Diverged, UserError

Outcome = Report | UserError


class Order(NamedTuple):
    """Train the job's next epoch. Safe to repeat: a new worker starts from the checkpoint."""

    job: Job
    workers: int
    """How many of the group's workers take part."""


class Note(NamedTuple):
    level: int
    text: str


class Progress(NamedTuple):
    label: str
    share: float


def ends_crew(outcome: Outcome) -> bool:
    """Whether the other workers may be left waiting for the one that answered so."""
    return not isinstance(outcome, Report | Diverged)
