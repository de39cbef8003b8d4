"""The settings of a search."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat

from dash_ray.config.base import Settings, Word
from dash_ray.config.train import TrainConfig

Objective = Literal["cal_nll", "cal_brier", "cal_ece", "accuracy", "nll", "brier", "ece", "aac"]


class SearchSettings(Settings):
    space: str | dict[str, Any] | None = None
    """YAML file of the settings to search, or the name of a bundled one. Default: the method's."""

    trials: int = Field(default=20, ge=1, le=10_000)
    """Trials in all. A larger number extends a finished search."""

    objective: Word[Objective] = "cal_nll"
    """The validation score to optimise: cal_nll (NLL after temperature scaling), cal_brier,
    cal_ece, accuracy, nll, brier, ece or aac."""

    tolerance: NonNegativeFloat = 0.01
    """The winner is the smallest ensemble whose loss is within this share of the best."""

    prune: bool = True
    """Stop hopeless trials early."""

    parallel: int | None = Field(default=None, ge=1)
    """The most trials that run at once. Default: as many as fit, up to 8."""

    keep: int = Field(default=3, ge=0)
    """How many of the best trials keep their weights. The winner always does."""


class TuneConfig(SearchSettings, TrainConfig):
    def base(self) -> TrainConfig:
        """What every trial starts from."""
        return TrainConfig.parse(
            {key: value for key, value in self.given().items() if key in TrainConfig.model_fields}
        )
