"""From a finished run to an exported folder."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dash_ray.config.shipping import ExportSettings, LoadSettings, Location
from dash_ray.data.dataset import Dataset
from dash_ray.errors import UserError
from dash_ray.metrics.predictions import ensemble_log_probs
from dash_ray.metrics.temperature import apply_temperature
from dash_ray.models.network import Network
from dash_ray.results.run import Run
from dash_ray.shipping import bundle, onnx_graph, runs
from dash_ray.shipping.bundle import Manifest
from dash_ray.shipping.calibration import Calibration
from dash_ray.shipping.card import model_card
from dash_ray.shipping.ensemble import UNCALIBRATED
from dash_ray.shipping.held_out import held_out
from dash_ray.shipping.members import Members, bf16_pays
from dash_ray.storage import Folder

log = logging.getLogger(__name__)

CHECKED_IMAGES = 256
CARD_COVERAGES = (0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Exported:
    folder: Folder
    manifest: Manifest
    test: list[dict[str, float]]
    """Calibrated scores on the run's test set, at each of the usual coverages."""
    onnx_gap: float | None
    """The most that a probability differs between onnxruntime and PyTorch."""

    def __fspath__(self) -> str:
        return str(self.folder)


def export_run(location: Location, settings: ExportSettings) -> Exported:
    run, out = Run.open(location), Folder.at(settings.out)
    if settings.onnx:
        onnx_graph.require_packages()
    networks = runs.networks(run, settings.trust_code)
    weights = bundle.encode_weights(networks)
    _check_free(out, {bundle.WEIGHTS: weights}, settings.overwrite)
    checks_bf16 = bf16_pays(networks)
    own = _own_data(run) if checks_bf16 or settings.onnx or settings.calibration_data else None
    calibration = _calibration(run, networks, settings, own)
    temperature = calibration.temperature if calibration else 1.0
    images = None
    if own is not None:
        checked = runs.sample(own.val or own.train, CHECKED_IMAGES)
        images = np.asarray(checked.images[checked.rows])
    bf16_gap = None
    if checks_bf16 and images is not None:
        bf16_gap = _bf16_gap(networks, images, temperature)
    manifest = Manifest(
        classes=run.result["classes"],
        networks=tuple(network.spec for network in networks),
        weights_sha256=bundle.checksum(weights),
        training={"method": run.result["method"], "epochs": run.config.epochs}
        | {"versions": run.result["versions"]},
        metrics=run.metrics,
        bf16_gap=bf16_gap,
        calibration=calibration,
    )
    test = []
    if calibration and (scored := run.logits().get("test")):
        test = [calibration.scores(scored["logits"], scored["labels"], x) for x in CARD_COVERAGES]
    graph, onnx_gap = None, None
    if settings.onnx:
        graph, onnx_gap = onnx_graph.convert(networks, manifest, images)
    described = json.dumps(manifest.model_dump(mode="json"), indent=2, ensure_ascii=False) + "\n"
    files = {
        bundle.WEIGHTS: weights,
        bundle.ONNX: graph,
        bundle.CARD: model_card(manifest, test, run.result["warnings"]).encode(),
        bundle.MANIFEST: described.encode(),
    }
    _check_free(out, files, settings.overwrite)
    _write(out, files)
    for warning in run.result["warnings"] + ([] if calibration else [UNCALIBRATED]):
        log.warning(warning)
    return Exported(out, manifest, test, onnx_gap)


def _own_data(run: Run) -> Dataset | None:
    try:
        return runs.own_data(run)
    except UserError as error:
        log.warning("%s\nExporting without the run's images, so predict will keep to fp32.", error)
        return None


def _calibration(
    run: Run, networks: Sequence[Network], settings: ExportSettings, own: Dataset | None
) -> Calibration | None:
    if settings.calibration_data:
        split = held_out(run, settings.calibration_data, settings, own)
        logits = Members(networks, LoadSettings(precision="fp32")).logits_of(split)
        return Calibration.fit(logits, torch.tensor(split.labels), "calibration")
    val = run.logits().get("val")
    return Calibration.fit(val["logits"], val["labels"], "validation") if val else None


def _bf16_gap(networks: Sequence[Network], images: np.ndarray, temperature: float) -> float | None:
    def probabilities(precision: str) -> Tensor:
        members = Members(networks, LoadSettings.parse({"device": "cpu", "precision": precision}))
        logits = members.logits([images], len(images))
        return apply_temperature(ensemble_log_probs(logits), temperature).exp()

    exact = probabilities("fp32")
    try:
        return (probabilities("bf16") - exact).abs().max().item()
    except (RuntimeError, TypeError) as error:  # other people's layers need not support it
        log.warning("This model does not run in bf16, so predict will keep to fp32: %s", error)
        return None


def _check_free(out: Folder, files: Mapping[str, bytes | None], overwrite: bool) -> None:
    """Writing the same bytes again loses nothing, so an export can be repeated or resumed."""
    names = out.names()
    is_export = bundle.MANIFEST in names
    if is_export and overwrite:
        return
    for name in files:
        if name in names and out.read(name) != files[name]:
            remedy = "Choose another --out" + (", or pass --overwrite." if is_export else ".")
            raise UserError(f"{out} already holds a different {name}. {remedy}")


def _write(out: Folder, files: Mapping[str, bytes | None]) -> None:
    """In order, so with the manifest last. None stands for a file that this export lacks."""
    for name, content in files.items():
        if content is not None:
            out.write(name, content)
        elif name in out.names():
            out.delete(name)
