"""Accurate, calibrated deep ensembles from labelled images."""

import os
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from dash_ray.shipping.ensemble import Ensemble

__all__ = ["load"]


def load(
    path: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    precision: Literal["auto", "bf16", "fp32"] = "auto",
) -> "Ensemble":
    """Open the folder or URI that `export` wrote: `dash_ray.load("ship").predict(images)`.

    It imports no Ray and unpickles nothing. A model written as `module:factory` is Python code,
    which runs only with `trust_code`.
    """
    from dash_ray.config.shipping import LoadSettings

    given = {"trust_code": trust_code, "device": device, "precision": precision}
    settings = LoadSettings.parse(given)

    from dash_ray.shipping.ensemble import Ensemble

    return Ensemble.open(path, settings)
