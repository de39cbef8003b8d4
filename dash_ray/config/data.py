"""Which images to train on, and how they are sized, split and augmented."""

import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dash_ray.config.base import Settings, Word

BUILT_IN_DATA = frozenset({"digits", "cifar10", "cifar100"})
MAX_IMAGE_SIZE = 2048


def _path_as_text(value: Any) -> Any:
    if not isinstance(value, os.PathLike):
        return value
    # Path("./digits") has lost the dot that tells it from the built-in name.
    path = os.fspath(value)
    return f"./{path}" if path in BUILT_IN_DATA else path


class DataSettings(Settings):
    data: Annotated[str, BeforeValidator(_path_as_text)] = Field(default="digits", min_length=1)
    """Path or URI of class folders, a CSV or TSV, Parquet or IDX; or digits, cifar10, cifar100."""

    image_size: int | None = Field(default=None, ge=4, le=MAX_IMAGE_SIZE)
    """Side in pixels to which images are resized. By default their own size, at most 224."""

    val_fraction: float = Field(default=0.1, ge=0, lt=1)
    """Share of each class held out for validation, unless the data has a validation split."""

    split_seed: int = Field(default=0, ge=0)
    """Seed of the validation split and of max_images, independent of the training seed."""

    augment: Word[Literal["auto", "none", "shift", "crop_flip", "zoom_flip"]] = "auto"
    """auto picks shift for grey images, crop_flip for small colour ones, zoom_flip for photos."""

    image_column: str | None = None
    """Column of a table that holds the images or their paths, where that is ambiguous."""

    label_column: str | None = None
    """Column of a table that holds the labels, where that is ambiguous."""

    skip_corrupt: bool = False
    """Leave out, and count, images that are missing or cannot be decoded."""

    max_classes: int | None = Field(default=None, ge=2)
    """Keep only the first so many classes, in every split."""

    max_images: int | None = Field(default=None, ge=2)
    """Keep a stratified sample of so many training images, before validation is held out."""
