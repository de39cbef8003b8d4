"""What workers are asked to do, and what they answer. Light enough for a driver to import."""

from dataclasses import dataclass
from typing import Any

from dash_ray.config.data import DataSettings
from dash_ray.config.models import NetworkSpec
from dash_ray.config.train import TrainConfig
from dash_ray.data.dataset import Dataset
from dash_ray.results.run import Epoch
from dash_ray.storage import Folder


@dataclass(frozen=True)
class Job:
    config: TrainConfig
    """Resolved."""
    run: Folder
    fingerprint: str
    """Of the data as the driver read it."""
    score_test: bool = True


@dataclass(frozen=True)
class Report:
    epochs: list[Epoch]
    """Those not reported yet. After a resume, that is all of them."""
    result: dict[str, Any] | None = None
    """What result.json holds, once the job has ended."""


def data_settings(config: TrainConfig) -> DataSettings:
    given = config.given()
    return DataSettings.parse(
        {key: given[key] for key in DataSettings.model_fields if key in given}
    )


def network_spec(config: TrainConfig, dataset: Dataset, learner: int) -> NetworkSpec:
    return NetworkSpec(
        name=config.model[learner % len(config.model)],
        classes=len(dataset.classes),
        channels=dataset.channels,
        size=dataset.size,
        mean=dataset.mean,
        std=dataset.std,
        pretrained=config.pretrained,
    )
