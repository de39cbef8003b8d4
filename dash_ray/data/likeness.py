"""Copies that have been resized or saved again, so that their pixels are close but not equal."""

import numpy as np
from PIL import Image

THUMBNAIL = 32
COARSE = 4
TOLERANCE = 0.08
"""The root mean square difference of two thumbnails, as a share of their contrast."""
CANDIDATES = 4


def originals_of(images: np.ndarray, rows: np.ndarray, among: np.ndarray) -> dict[int, int]:
    """For those of `rows` that look the same as one `among` the others, that one."""
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(n_neighbors=min(CANDIDATES, len(among))).fit(_coarse(images, among))
    found = {}
    for row, near in zip(rows, index.kneighbors(_coarse(images, rows))[1], strict=True):
        own = _thumbnail(images[row])
        gaps = [np.sqrt(np.mean((own - _thumbnail(images[other])) ** 2)) for other in among[near]]
        if min(gaps) < TOLERANCE * own.std():
            found[int(row)] = int(among[near[np.argmin(gaps)]])
    return found


def _shrunk(image: np.ndarray, side: int) -> np.ndarray:
    grey = Image.fromarray(image.squeeze()).convert("L")
    return np.asarray(grey.resize((side, side), Image.Resampling.BOX), np.float32)


def _thumbnail(image: np.ndarray) -> np.ndarray:
    return _shrunk(image, min(THUMBNAIL, len(image) // 2))


def _coarse(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.stack([_shrunk(images[row], COARSE).ravel() for row in rows])
