"""What evaluate scores: a run or an export, and its logits on labelled images."""

import logging
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dash_ray.config.data import DataSettings
from dash_ray.config.shipping import EvaluateSettings, Location
from dash_ray.data.dataset import Dataset, Split
from dash_ray.data.inference import load_labelled
from dash_ray.data.scan import scan
from dash_ray.data.source import SPLIT_SPELLINGS, some
from dash_ray.errors import UserError
from dash_ray.models.network import Network
from dash_ray.results.run import Run
from dash_ray.shipping import runs
from dash_ray.shipping.bundle import MANIFEST, Manifest, read_networks
from dash_ray.shipping.members import Members
from dash_ray.storage import Folder, absolute

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Scored:
    data: str
    split: str | None
    paths: list[str]
    logits_MNK: Tensor
    labels_N: Tensor
    images: Split | None
    """None if only a run's stored logits are left."""


class Subject:
    """Weights are read when first needed: a run's stored logits may be enough."""

    def __init__(self, location: Location, settings: EvaluateSettings) -> None:
        self.folder, self.settings = Folder.at(location), settings
        self.source = (
            Manifest.read(self.folder) if MANIFEST in self.folder.names() else Run.open(location)
        )
        if isinstance(self.source, Run):
            self.classes, self.spec = self.source.result["classes"], runs.specs(self.source)[0]
            self.calibration = self._bf16_gap = None
        else:
            self.classes, self.spec = list(self.source.classes), self.source.networks[0]
            self.calibration, self._bf16_gap = self.source.calibration, self.source.bf16_gap

    @cached_property
    def networks(self) -> list[Network]:
        if isinstance(self.source, Run):
            return runs.networks(self.source, self.settings.trust_code)
        return read_networks(self.folder, self.source, self.settings.trust_code)

    @cached_property
    def members(self) -> Members:
        return Members(self.networks, self.settings, self._bf16_gap)

    def scored(self) -> Scored:
        if self.settings.data is not None:
            return self._on(self.settings.data)
        if isinstance(self.source, Run):
            return self._on_own_data(self.source)
        raise UserError(f"{self.folder} is an export, which holds no images. Give it --data.")

    def _on(self, data: str) -> Scored:
        settings, members = self.settings, self.members
        limited = isinstance(self.source, Run) and self.source.config.max_classes
        known = len(self.classes) if limited or settings.known_classes_only else None
        source, size = settings.reading(data, max_classes=known), self.spec.size
        split, notes = load_labelled(source, self.classes, size, self.spec.channels, settings.split)
        if self._trained_on(source):
            notes.append(
                f"The run was trained on {data}, which flatters these scores. "
                "Leave out --data to score its held-out images."
            )
        for note in notes:
            log.warning(note)
        labels = torch.tensor(split.labels)
        return Scored(data, settings.split, split.names, members.logits_of(split), labels, split)

    def _trained_on(self, source: DataSettings) -> bool:
        own = self.source.config.data if isinstance(self.source, Run) else None
        return own in (source.data, absolute(source.data)) and [*scan(source).parts] == ["train"]

    def _on_own_data(self, run: Run) -> Scored:
        stored = run.logits()
        try:
            dataset = runs.own_data(run)
        except UserError as error:
            name = self._choose(list(stored))
            if name not in stored or self.settings.pgd or self.settings.sharpness:
                raise UserError(f"{error}\nName the images to score with --data.") from None
            log.warning("%s\nScoring the run's stored predictions, so rows replace paths.", error)
            logits, labels = stored[name]["logits"], stored[name]["labels"]
            paths = [f"{name}#{row}" for row in range(len(labels))]
            return Scored(run.config.data, name, paths, logits, labels, None)
        splits = _splits(dataset)
        if (name := self._choose(list(splits))) not in splits:
            raise UserError(
                f"The run's data has no {name} split with labels, only {some(splits)}.\n"
                "Choose one with --split, or name other images with --data."
            )
        split = splits[name]
        fresh = name not in stored or self.settings.precision == "bf16"
        logits = self.members.logits_of(split) if fresh else stored[name]["logits"]
        return Scored(run.config.data, name, split.names, logits, torch.tensor(split.labels), split)

    def _choose(self, splits: list[str]) -> str:
        if asked := self.settings.split:
            return SPLIT_SPELLINGS.get(asked.lower(), asked)
        return "test" if "test" in splits else "val"


def _splits(dataset: Dataset) -> dict[str, Split]:
    named = {"train": dataset.train, "val": dataset.val, "test": dataset.test}
    return {name: split for name, split in named.items() if split is not None}
