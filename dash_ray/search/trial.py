"""A trial's record: one small JSON file, from which everything else in a search is rebuilt."""

from dataclasses import dataclass, field
from typing import Any, Literal

State = Literal["running", "complete", "pruned", "failed"]


@dataclass
class Trial:
    number: int
    params: dict[str, Any]
    """As Optuna sampled them."""
    values: dict[str, Any]
    """The searched settings that have an effect."""
    members: int
    state: State = "running"
    epochs: int = 0
    scores: dict[str, float] = field(default_factory=dict)
    """On the validation set, after the last of `epochs`."""
    rungs: dict[str, float] = field(default_factory=dict)
    """The loss at each point where the trial could have been pruned, by share of the run."""
    cost: dict[str, float] = field(default_factory=dict)
    finished_at: float | None = None
    error: str | None = None

    @property
    def name(self) -> str:
        return f"{self.number:04d}"

    def summary(self, objective: str) -> str:
        facts = ({objective: self.scores[objective]} if self.scores else {}) | self.values
        shown = (f"{k} {v:.4g}" if type(v) is float else f"{k} {v}" for k, v in facts.items())
        when = f" after epoch {self.epochs}" if self.state == "pruned" else ""
        return f"{self.state}{when}: {', '.join(shown)}. {self.error or ''}".rstrip()


def loss(scores: dict[str, float], objective: str) -> float:
    """Lower is better."""
    return 1 - scores[objective] if objective == "accuracy" else scores[objective]
