"""Every measurement of an ensemble on labelled images."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from dash_ray.config.shipping import EvaluateSettings, Location
from dash_ray.data.inference import Reader, read
from dash_ray.data.pixels import to_device, to_pixels
from dash_ray.errors import UserError
from dash_ray.metrics import robustness
from dash_ray.metrics.classes import ClassScores, Suspect, by_class, suspects
from dash_ray.metrics.ensemble_size import deep_ensemble_equivalent, scores_by_size
from dash_ray.metrics.ood import ood_auroc
from dash_ray.metrics.predictions import ensemble_log_probs
from dash_ray.metrics.scores import score, warnings
from dash_ray.metrics.temperature import apply_temperature
from dash_ray.shipping.members import LEAST_BATCH, Joined, device_named, input_pixels
from dash_ray.shipping.output import new_file
from dash_ray.shipping.progress import reported
from dash_ray.shipping.runs import sample
from dash_ray.shipping.subject import Scored, Subject
from dash_ray.shipping.table import chunks

GRADIENT_BATCH, GRADIENT_BATCH_PIXELS = 128, 2**19


@dataclass(frozen=True)
class Evaluation:
    """What was not asked for is None."""

    data: str
    split: str | None
    images: int
    members: int
    metrics: dict[str, float]
    shipped: dict[str, float] | None
    """Scores with an export's own temperature, and how its prediction sets cover."""
    classes: list[ClassScores]
    suspects: list[Suspect]
    warnings: list[str]
    by_size: list[dict[str, float]] | None
    deep_ensemble_equivalent: float | None
    reference_by_size: list[dict[str, float]] | None
    ood_auroc: dict[str, float] | None
    sharpness: dict[str, float] | None
    robust_accuracy: dict[str, float] | None
    """By ε, from `0/255`, on one sample of the images."""
    format_version: int = 1


def evaluate_and_save(location: Location, settings: EvaluateSettings) -> Evaluation:
    if settings.out is None:
        return _evaluate(location, settings)
    with new_file(settings.out, settings.overwrite) as file:
        evaluation = _evaluate(location, settings)
        file.write(json.dumps(asdict(evaluation), indent=2).encode() + b"\n")
    return evaluation


def _evaluate(location: Location, settings: EvaluateSettings) -> Evaluation:
    # Everything named is opened before anything is computed.
    subject = Subject(location, settings)
    reference = Subject(settings.reference, settings) if settings.reference else None
    unfamiliar = None
    if settings.ood:
        source, spec = settings.reading(settings.ood, image_column=None), subject.spec
        unfamiliar = read(source, spec.size, spec.channels, settings.ood_split)
    scored = subject.scored()
    logits, labels = scored.logits_MNK, scored.labels_N
    metrics, calibration = score(logits, labels), subject.calibration
    log_probs = ensemble_log_probs(logits)
    log_probs = apply_temperature(log_probs, calibration.temperature) if calibration else log_probs
    curve = equivalent = None
    if reference:
        curve = _reference_curve(reference, subject, scored)
        equivalent = deep_ensemble_equivalent(metrics["cal_nll"], [x["cal_nll"] for x in curve])
    return Evaluation(
        data=scored.data,
        split=scored.split,
        images=len(labels),
        members=len(logits),
        metrics=metrics,
        shipped=calibration.scores(logits, labels, settings.coverage) if calibration else None,
        classes=by_class(log_probs.argmax(-1), labels, subject.classes),
        suspects=suspects(log_probs, labels, scored.paths, subject.classes, settings.suspects),
        warnings=warnings(logits, labels),
        by_size=scores_by_size(logits, labels) if settings.by_size else None,
        deep_ensemble_equivalent=equivalent,
        reference_by_size=curve,
        ood_auroc=_ood(subject, scored, unfamiliar) if unfamiliar else None,
        sharpness=_sharpness(subject, scored) if settings.sharpness else None,
        robust_accuracy=_robust_accuracy(subject, scored) if settings.pgd else None,
    )


def _reference_curve(reference: Subject, subject: Subject, own: Scored) -> list[dict[str, float]]:
    theirs = reference.scored()
    if set(reference.classes) != set(subject.classes):
        raise UserError(f"{reference.folder} has other classes, so it cannot be the reference.")
    their_labels = [reference.classes[k] for k in theirs.labels_N.tolist()]
    own_labels = [subject.classes[k] for k in own.labels_N.tolist()]
    if (theirs.paths, their_labels) != (own.paths, own_labels):
        raise UserError(f"{reference.folder} held out other images. Score both on one --data.")
    if len(own_labels) < 2:
        raise UserError("The deep-ensemble equivalent needs at least two images.")
    return scores_by_size(theirs.logits_MNK, theirs.labels_N)


def _ood(subject: Subject, scored: Scored, reader: Reader) -> dict[str, float]:
    arrays = (chunk.images for chunk in chunks(reader, []))
    return ood_auroc(scored.logits_MNK, subject.members.logits(arrays, len(reader)))


def _sharpness(subject: Subject, scored: Scored) -> dict[str, float]:
    joined = _differentiable(subject)
    whole, *each = (
        robustness.sharpness(module, _batches(subject, scored, "Measured sharpness on"))
        for module in (joined, *joined)
    )
    return {"ensemble": whole, "networks": fmean(each)}


def _robust_accuracy(subject: Subject, scored: Scored) -> dict[str, float]:
    epsilons = (0.0, *robustness.EPSILONS)
    batches = _batches(subject, scored, "Attacked")
    found = robustness.robust_accuracy(_differentiable(subject), batches, epsilons)
    return {f"{255 * x:.0f}/255": accuracy for x, accuracy in zip(epsilons, found, strict=True)}


def _differentiable(subject: Subject) -> Joined:
    return Joined(subject.networks).to(device_named(subject.settings.device))


def _batches(subject: Subject, scored: Scored, verb: str) -> Iterator[tuple[Tensor, Tensor]]:
    assert scored.images is not None
    split = sample(scored.images, subject.settings.sample)
    device = device_named(subject.settings.device)
    fitting = GRADIENT_BATCH_PIXELS // input_pixels(subject.networks)
    size = max(LEAST_BATCH, min(GRADIENT_BATCH, fitting))
    cuts = (np.arange(len(split))[start : start + size] for start in range(0, len(split), size))
    for cut in reported(cuts, len(split), verb, len):
        images = to_device(np.asarray(split.images[split.rows[cut]]), device)
        yield to_pixels(images), torch.tensor(split.labels[cut], device=device)
