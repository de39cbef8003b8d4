"""What is checked and written before any worker starts, so that mistakes show in seconds."""

import hashlib
import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dash_ray.config.data import BUILT_IN_DATA
from dash_ray.config.models import BUILT_IN
from dash_ray.config.train import TrainConfig
from dash_ray.data.dataset import Dataset, load
from dash_ray.engine.job import Job, data_settings, network_spec
from dash_ray.results.folder import check_claim, claim
from dash_ray.results.lock import exclusive
from dash_ray.storage import Folder, absolute, is_uri

log = logging.getLogger(__name__)


def in_job_folder() -> bool:
    """Whether this is the temporary copy of a working directory that `ray job submit` makes."""
    return "runtime_resources" in Path.cwd().parts


def out_folder(out: str | None, command: str, settings: Mapping[str, Any]) -> Folder:
    if out is None:
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        out = f"runs/{command}-{digest[:8]}"
    if in_job_folder() and not is_uri(out):
        path = Path.cwd() / Path(out).expanduser()
        if path.is_relative_to(Path.cwd()):
            return Folder.at(Path.home() / path.relative_to(Path.cwd()))
    return Folder.at(out)


def open_data(config: TrainConfig) -> Dataset:
    dataset = load(data_settings(config))
    splits = {"training": dataset.train, "validation": dataset.val, "test": dataset.test}
    counts = ", ".join(f"{len(x):,} {name}" for name, x in splits.items() if x is not None)
    log.info("Data: %s images of %d px in %d classes", counts, dataset.size, len(dataset.classes))
    for note in dataset.notes:
        log.warning(note)
    return dataset


def located(config: TrainConfig) -> TrainConfig:
    """With a data path that holds in any folder. A job's folder is on each node, under any name."""
    if config.data in BUILT_IN_DATA or (in_job_folder() and not config.data.startswith("~")):
        return config
    return config.replace(data=absolute(config.data))


def check_fit(configs: Sequence[TrainConfig], dataset: Dataset) -> None:
    """Raise unless these models and methods can train on this data."""
    for config in configs:
        config.check_against(len(dataset.classes), len(dataset.train))
    specs = {network_spec(x, dataset, i) for x in configs for i in range(len(x.model))}
    for spec in specs:
        if spec.name not in BUILT_IN:  # which spares a usual job the import of torch
            from dash_ray.models.catalog import check

            check(spec)


def explain_unused(config: TrainConfig, classes: int) -> None:
    if config.lacks_diversity(classes):
        log.warning("With one member or two classes there is nothing to diversify: DASH is SAM.")
    elif unused := sorted(config.unused(classes) & config.model_fields_set):
        log.warning("With the other settings, these have no effect: %s.", ", ".join(unused))


@contextmanager
def holding(
    folder: Folder,
    kind: str,
    dataset: Dataset,
    settings: Mapping[str, Any],
    may_differ: Collection[str] = (),
) -> Iterator[None]:
    """Take a command's folder, and keep other jobs out of it."""
    check_claim(folder, manifest(kind, dataset), settings, may_differ)  # before writing a lock
    with exclusive(folder):
        claim(folder, manifest(kind, dataset), settings, may_differ)
        log.info("Writing to %s", folder)
        yield


def open_job(config: TrainConfig, dataset: Dataset, run: Folder, **options: Any) -> Job:
    """Claim a run's folder. `options` are those of Job."""
    claim(run, manifest("train", dataset), config.recipe())
    return Job(config.resolved(), run.patient(), dataset.fingerprint, **options)


def manifest(kind: str, dataset: Dataset) -> dict[str, Any]:
    return {"kind": kind, "classes": list(dataset.classes), "fingerprint": dataset.fingerprint}
