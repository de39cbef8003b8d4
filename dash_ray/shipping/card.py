"""The model card. It names no path, as the folder is made to be handed on."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from dash_ray.shipping.bundle import Manifest, factories
from dash_ray.shipping.ensemble import UNCALIBRATED

LISTED_CLASSES = 100
SCORES = ("accuracy", "nll", "brier", "ece")
SPLIT_NAMES = {"val": "Validation", "test": "Test"}


def model_card(
    manifest: Manifest, test: Sequence[Mapping[str, float]], warnings: Sequence[str]
) -> str:
    spec, code = manifest.networks[0], factories(manifest.networks)
    models = Counter(each.name for each in manifest.networks for _ in range(each.branches))
    listed = json.dumps(manifest.classes[:LISTED_CLASSES], ensure_ascii=False)
    trust = ", trust_code=True" if code else ""
    paragraphs = [
        "# Image classifier",
        *([] if manifest.calibration else [f"**{UNCALIBRATED}**"]),
        f"An ensemble of {', '.join(f'{n} × `{name}`' for name, n in models.items())}, trained by "
        f"dash_ray with `{manifest.training['method']}` for {manifest.training['epochs']} epochs. "
        f"It sees {'grey' if spec.channels == 1 else 'colour'} images, resized whole to "
        f"{spec.size} × {spec.size} px, and chooses among {len(manifest.classes):,} classes:",
        # In a code block a name stays text.
        f"```json\n{listed}{' …' * (len(manifest.classes) > LISTED_CLASSES)}\n```",
        "## Use",
        f'```python\nimport dash_ray\n\ndash_ray.load("this/folder"{trust})'
        '.predict(["photo.jpg"]).labels\n```',
        *(f"Loading it imports and runs `{name}`, which is not in this folder." for name in code),
        "## Scores",
        *_scores(manifest, test),
        *_calibration(manifest, test),
        "## Limits",
        "Scores, confidences and coverage hold for images from the same source as the held-out "
        "ones. Coverage is an average over all classes. An image of none of the classes still gets "
        "a label. Validation scores flatter an ensemble whose settings were chosen by them.",
        *warnings,
    ]
    return "\n\n".join(paragraphs) + "\n"


def _scores(manifest: Manifest, test: Sequence[Mapping[str, float]]) -> list[str]:
    rows = {SPLIT_NAMES[split]: scores for split, scores in manifest.metrics.items()}
    named = [*rows.items(), *(("Test, calibrated", scores) for scores in test[:1])]
    cells = [[name, *(f"{scores[key]:.4f}" for key in SCORES)] for name, scores in named]
    if not cells:
        return ["None: the run had neither validation nor test images."]
    return [_table(["Images", "Accuracy", "NLL", "Brier", "ECE"], cells)]


def _calibration(manifest: Manifest, test: Sequence[Mapping[str, float]]) -> list[str]:
    if (calibration := manifest.calibration) is None:
        return []
    text = (
        f"The temperature, {calibration.temperature:.3f}, and the prediction sets were fitted on "
        f"{len(calibration.conformal_scores):,} {calibration.source} images."
    )
    columns = ["Coverage asked for", "Coverage on the test set", "Mean classes in a set"]
    cells = [[f"{x['coverage']}", f"{x['covered']:.4f}", f"{x['set_size']:.2f}"] for x in test]
    return ["## Calibration", text, *([_table(columns, cells)] if test else [])]


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))
