"""Calibration images that the user names: none may be a training or a test image."""

import hashlib
import logging
from collections.abc import Iterator

import numpy as np

from dash_ray.config.shipping import ExportSettings
from dash_ray.data.dataset import Dataset, Split
from dash_ray.data.inference import load_labelled
from dash_ray.data.scan import scan
from dash_ray.errors import UserError
from dash_ray.results.run import Run
from dash_ray.shipping.runs import specs, subset

log = logging.getLogger(__name__)


def held_out(run: Run, data: str, settings: ExportSettings, own: Dataset | None) -> Split:
    source = settings.reading(data, max_classes=run.config.max_classes)
    splits = list(scan(source).parts)
    # Data that is not split counts as all train.
    if "val" not in splits and splits != ["train"]:
        raise UserError(
            f"{data} has no validation split, only {' and '.join(splits)}, and those never "
            "calibrate.\nGive --calibration-data other labelled images."
        )
    spec, name = specs(run)[0], "val" if "val" in splits else "train"
    split, notes = load_labelled(source, run.result["classes"], spec.size, spec.channels, name)
    for note in notes:
        log.warning(note)
    if own is None:
        log.warning("Make sure that %s holds no training or test images.", data)
        return split
    used = {image for part in (own.train, own.test) if part for image in _digests(part)}
    fresh = np.flatnonzero([image not in used for image in _digests(split)])
    seen = f"{len(split) - len(fresh):,} of the {len(split):,} images in {data}"
    if 2 * len(fresh) < len(split):
        raise UserError(
            f"{seen} are in the run's training or test set, and those never calibrate.\n"
            "Give --calibration-data other labelled images."
        )
    if len(fresh) < len(split):
        log.warning("Left out %s, which are in the run's training or test set.", seen)
    return subset(split, fresh)


def _digests(split: Split) -> Iterator[bytes]:
    images = np.asarray(split.images)
    return (hashlib.sha256(images[row].data).digest() for row in split.rows)
