"""The one path from a stored image to the array that training and prediction see."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from dash_ray.data.files import File, file_at
from dash_ray.errors import UserError

Picture: TypeAlias = bytes | str | os.PathLike[str] | File | Image.Image | np.ndarray

MAX_PIXELS = 175_000_000
# Pillow's other readers include EPS, which runs Ghostscript on the file.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
WHITE_LEVELS = (2**8 - 1, 2**12 - 1, 2**16 - 1)

# Pillow warns from 89 megapixels, which phones exceed. MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class CorruptImage(UserError):
    """The picture itself is at fault, so reading it again would not help."""


def decode(picture: Picture, size: int, channels: int) -> np.ndarray:
    """The whole picture as a person sees it, as uint8 [size, size, channels]."""
    return decode_measured(picture, size, channels)[0]


def decode_measured(
    picture: Picture, size: int, channels: int
) -> tuple[np.ndarray, tuple[int, int]]:
    """`decode`, and the width and height as stored."""
    with _opened(picture) as image:
        stored_size = image.size
        if image is not picture:
            # A JPEG decodes several times faster at a fraction of its size.
            image.draft(None, (2 * size, 2 * size))
        image = _flatten(ImageOps.exif_transpose(image))
        image = image.resize((size, size), Image.Resampling.BICUBIC)
        pixels = np.array(image.convert("L" if channels == 1 else "RGB"))
    return pixels.reshape(size, size, channels), stored_size


def measure(picture: Picture) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with _opened(picture) as image:
        return image.size


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    if isinstance(picture, str | os.PathLike):
        picture = file_at(os.fspath(picture))
    if isinstance(picture, File):
        if not picture.exists:
            raise CorruptImage("no such file")
        picture = picture.read()
    too_large = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = _as_image(picture)
        if image.width * image.height > MAX_PIXELS:
            raise CorruptImage(too_large)
        yield image
    except Image.DecompressionBombError:
        raise CorruptImage(too_large) from None
    except (CorruptImage, MemoryError):
        raise
    except Exception as error:  # Pillow's readers raise a dozen types on damaged files.
        raise CorruptImage(str(error) or type(error).__name__) from None


def _as_image(picture: bytes | Image.Image | np.ndarray) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture
    if isinstance(picture, np.ndarray):
        pixels = picture if picture.dtype == np.uint8 else _eight_bit(picture)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    Image.init()
    try:
        return Image.open(io.BytesIO(picture), formats=[f for f in FORMATS if f in Image.OPEN])
    except UnidentifiedImageError:
        if picture[4:12] in HEIF_BRANDS:
            raise CorruptImage("HEIC is not supported; convert it to JPEG or PNG") from None
        raise CorruptImage("not an image in a known format" if picture else "empty") from None


def _flatten(image: Image.Image) -> Image.Image:
    """Any mode as opaque 8-bit grey or RGB."""
    if image.mode == "F" or image.mode.startswith("I"):
        return Image.fromarray(_eight_bit(np.asarray(image)))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _eight_bit(deep: np.ndarray) -> np.ndarray:
    """Pillow would clip these at 255. Files do not say which value is white, so the values do."""
    values = np.nan_to_num(deep.astype(np.float32), posinf=0, neginf=0)
    black, white = float(values.min()), float(values.max())
    if black >= 0 and white <= 1 and deep.dtype.kind in "fb":
        black, white = 0, 1
    elif black >= 0 and white <= WHITE_LEVELS[-1] and (values == np.rint(values)).all():
        black, white = 0, next(level for level in WHITE_LEVELS if white <= level)
    return np.rint((values - black) * (255 / (white - black or 1))).astype(np.uint8)
