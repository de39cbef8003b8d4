"""Where the mistakes are: by class, and by image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from dash_ray.metrics.predictions import at_label


@dataclass(frozen=True)
class ClassScores:
    """A share of no images is None."""

    name: str
    images: int
    recall: float | None
    precision: float | None
    f1: float | None
    mistaken_for: str | None
    """The commonest wrong prediction for its images."""


@dataclass(frozen=True)
class Suspect:
    path: str
    label: str
    label_probability: float
    prediction: str
    confidence: float


def by_class(predictions_N: Tensor, labels_N: Tensor, classes: Sequence[str]) -> list[ClassScores]:
    # Counters, as a confusion matrix grows with the square of the classes.
    labels, predictions = labels_N.tolist(), predictions_N.tolist()
    pairs = Counter(zip(labels, predictions, strict=True))
    images, predicted = Counter(labels), Counter(predictions)
    rising = sorted(pairs, key=lambda pair: (pairs[pair], -pair[1]))
    mistaken = {label: classes[other] for label, other in rising if other != label}
    return [
        ClassScores(
            name,
            images[k],
            recall=_share(pairs[k, k], images[k]),
            precision=_share(pairs[k, k], predicted[k]),
            f1=_share(2 * pairs[k, k], images[k] + predicted[k]),
            mistaken_for=mistaken.get(k),
        )
        for k, name in enumerate(classes)
    ]


def suspects(
    log_probs_NK: Tensor, labels_N: Tensor, paths: Sequence[str], classes: Sequence[str], most: int
) -> list[Suspect]:
    """The likeliest wrong labels: those against which the ensemble gives the longest odds."""
    top_N, prediction_N = log_probs_NK.max(-1)
    own_N = at_label(log_probs_NK, labels_N)
    odds_N, order_N = (top_N - own_N).sort(descending=True, stable=True)
    return [
        Suspect(
            paths[row],
            classes[int(labels_N[row])],
            own_N[row].exp().item(),
            classes[int(prediction_N[row])],
            top_N[row].exp().item(),
        )
        for row in order_N[odds_N > 0][:most].tolist()
    ]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
