"""Labelled images, decoded once on each node and split for training. Imports no torch."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from dash_ray.config.data import DataSettings
from dash_ray.data import store
from dash_ray.data.cache import entry
from dash_ray.data.images import readable_formats
from dash_ray.data.layouts.columns import words
from dash_ray.data.scan import is_built_in, scan
from dash_ray.data.selection import Selection, for_training, hold_out
from dash_ray.data.source import Source, digest, some
from dash_ray.data.store import Store
from dash_ray.errors import UserError
from dash_ray.storage import absolute

LISTED_CORRUPT = 50


@dataclass(frozen=True, eq=False)
class Split:
    images: np.ndarray
    """uint8 [N, H, W, C]: a read-only memory map that all splits of a data set share."""
    rows: np.ndarray
    """Which of those images are this split's."""
    labels: np.ndarray
    names: list[str]
    """A path within the data, or `file#row`, for each of `rows`."""

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(cls, stored: Store, rows: np.ndarray) -> "Split":
        names = [stored.names[row] for row in rows.tolist()]
        return cls(stored.images, rows, stored.labels[rows], names)


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: tuple[str, ...]
    train: Split
    val: Split | None
    test: Split | None
    size: int
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    augment: str
    fingerprint: str
    """Of the pixels, labels and splits, wherever they are stored."""
    notes: list[str]
    """What the user should be told."""


def load(settings: DataSettings) -> Dataset:
    stored = decoded(settings)
    refuse_corrupt(stored.corrupt, settings.skip_corrupt)
    notes = stored.notes + skipped_notes(stored)
    rows = split_rows(stored, settings)
    if lost := sorted(set(range(len(stored.classes))) - set(stored.labels[rows["train"]].tolist())):
        raise UserError(
            f"No training image of {some(stored.classes[label] for label in lost)} can be read.\n"
            "Replace these images or remove the class; `dash-ray check` lists them."
        )
    if settings.val_fraction and "val" not in rows:
        raise UserError(
            f"{settings.data} has no class with two different images, so none can be held out.\n"
            "Add images, or set val_fraction to 0."
        )
    for split in ("val", "test"):
        if split in rows and (copies := _copies(stored, rows[split], rows["train"])):
            notes.append(
                f"The training set also holds {copies:,} of the {split} images, which flatters the "
                f"{split} scores; `dash-ray check` lists them."
            )
    splits = {split: Split.of(stored, its_rows) for split, its_rows in rows.items()}
    _, size, _, channels = stored.images.shape
    mean, mean_square = stored.moments[rows["train"]].mean(0)
    # A constant channel must not make normalisation divide by zero.
    std = np.sqrt(np.maximum(mean_square - mean**2, 255.0**-2))
    automatic = suitable_augment(size, channels, stored.classes)
    return Dataset(
        classes=stored.classes,
        train=splits["train"],
        val=splits.get("val"),
        test=splits.get("test"),
        size=size,
        channels=channels,
        mean=tuple(mean.round(6).tolist()),
        std=tuple(std.round(6).tolist()),
        augment=automatic if settings.augment == "auto" else settings.augment,
        fingerprint=_fingerprint(stored, rows),
        notes=notes,
    )


def decoded(settings: DataSettings) -> Store:
    """Every image that these settings use, and a list of those that cannot be read."""
    choices = [settings.max_classes, settings.max_images]
    choices.append(settings.split_seed if settings.max_images else None)
    return through_cache(
        settings, choices, lambda source: for_training(source, settings), settings.image_size, None
    )


def through_cache(
    settings: DataSettings,
    choices: Sequence[object],
    select: Callable[[Source], Selection],
    size: int | None,
    channels: int | None,
) -> Store:
    """`choices` is all that `select` depends on, besides the source."""
    source = cache(lambda: scan(settings))
    built_in = is_built_in(settings)
    place = settings.data if built_in else absolute(settings.data)
    columns = settings.image_column, settings.label_column
    decoder = store.FORMAT_VERSION, readable_formats()
    key = digest(map(repr, [decoder, place, *columns, size, channels, *choices]))

    def write(folder: Path) -> None:
        selection = select(source())
        for split, rows in selection.rows.items():
            refuse_corrupt(source().parts[split].absent(rows), settings.skip_corrupt)
        store.write(folder, source(), selection, size, channels)

    with entry(key, "built-in" if built_in else source().stamp(), write, store.intact) as folder:
        return Store.open(folder)


def refuse_corrupt(corrupt: list[str], skip: bool) -> None:
    if corrupt and not skip:
        listing = some(corrupt, LISTED_CORRUPT, "\n  ")
        raise UserError(
            f"Cannot read {len(corrupt):,} of the images:\n  {listing}\n"
            "Replace or remove them, or pass --skip-corrupt. `dash-ray check` lists them all."
        )


def skipped_notes(stored: Store) -> list[str]:
    note = f"Skipped {len(stored.corrupt):,} unreadable images: {some(stored.corrupt, 3, '; ')}."
    return [note] if stored.corrupt else []


def split_rows(stored: Store, settings: DataSettings) -> dict[str, np.ndarray]:
    """The rows of each split, with validation held out of training unless it is given."""
    rows = {split: r for split, r in stored.rows.items() if len(r) or split == "train"}
    train = rows["train"]
    if "val" not in rows and settings.val_fraction and len(train):
        held = hold_out(
            stored.labels[train], stored.digests[train], settings.val_fraction, settings.split_seed
        )
        if held.any():
            rows |= {"train": train[~held], "val": train[held]}
    return rows


def suitable_augment(size: int, channels: int, classes: Sequence[str]) -> str:
    """A mirror image changes the class of a character, and of anything named left or right."""
    if size < 16:  # one pixel is already a large part of the picture
        return "none"
    characters = all(len(name) == 1 for name in classes)
    handed = any({"left", "right"} & set(words(name)) for name in classes)
    if channels == 1 or characters or handed:
        return "shift"
    return "crop_flip" if size <= 96 else "zoom_flip"


def _copies(stored: Store, rows: np.ndarray, originals: np.ndarray) -> int:
    known = set(stored.digests[originals].tolist())
    return sum(image in known for image in stored.digests[rows].tolist())


def _fingerprint(stored: Store, rows: dict[str, np.ndarray]) -> str:
    sizes = {split: len(rows[split]) for split in sorted(rows)}
    content = hashlib.sha256(json.dumps([stored.classes, stored.images.shape[1:], sizes]).encode())
    for split in sizes:
        content.update(stored.digests[rows[split]].tobytes())
        content.update(stored.labels[rows[split]].astype("<i8").tobytes())
    return content.hexdigest()[:32]
