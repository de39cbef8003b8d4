"""From what a file stores to what a person sees: upright, opaque, 8-bit and in sRGB."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms
from PIL.TiffImagePlugin import TiffImageFile

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
WHITE_IS_ZERO = 0
UNSIGNED, SIGNED = (1,), (2,)
DIMMEST = 1 / 64
"""Floats that all lie below this are measurements, and not shades from 0 to 1."""


def as_seen(image: Image.Image, size: int) -> Image.Image:
    """The whole picture at `size` a side, in grey or RGB."""
    image.load()  # which turns a TIFF, and then drops its orientation
    profile, turn = image.info.get("icc_profile"), _turn(image)
    image = _opaque_eight_bit(image)
    image = image if turn is None else image.transpose(turn)
    image = image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2)
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        return transform.apply(image).convert("L" if image.mode == "L" else "RGB")
    return image.convert("RGB") if image.mode == "CMYK" else image


def is_deep(image: Image.Image) -> bool:
    signed = _tag(image, ExifTags.Base.SampleFormat) == SIGNED
    return signed or image.mode == "F" or image.mode.startswith("I")


def eight_bit(deep: np.ndarray) -> np.ndarray:
    """Pillow would clip these at 255. Files do not say which value is white, so the values do."""
    values = np.nan_to_num(deep.astype(np.result_type(deep, np.float32)), posinf=0, neginf=0)
    black, white = float(values.min()), float(values.max())
    if black >= 0 and DIMMEST <= white <= 1 and deep.dtype.kind in "fb":
        black, white = 0, 1
    elif black >= 0 and (values == np.rint(values)).all():
        # Sensors of 10, 12 and 14 bits all save 16.
        black, white = 0, 2 ** max(8, int(white).bit_length()) - 1
    return np.rint((values - black) * (255 / (white - black or 1))).astype(np.uint8)


def _turn(image: Image.Image) -> Image.Transpose | None:
    # Not exif_transpose, which also rewrites the other tags, and fails on those that are malformed.
    with suppress(Exception):  # viewers show a photo whose EXIF is damaged
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _tag(image: Image.Image, tag: int, default: object = None) -> object:
    return image.tag_v2.get(tag, default) if isinstance(image, TiffImageFile) else None


def _samples(image: Image.Image) -> np.ndarray:
    """Pillow takes every 8-bit TIFF for unsigned, and every 32-bit one for signed."""
    samples, kind = np.asarray(image), _tag(image, ExifTags.Base.SampleFormat, UNSIGNED)
    if (image.mode, kind) == ("L", SIGNED):
        return samples.view(np.int8)
    return samples.view(np.uint32) if (image.mode, kind) == ("I", UNSIGNED) else samples


def _opaque_eight_bit(image: Image.Image) -> Image.Image:
    if is_deep(image):
        pixels = eight_bit(_samples(image))
        # Pillow inverts such a TIFF only up to 8 bits.
        shading = _tag(image, ExifTags.Base.PhotometricInterpretation)
        return Image.fromarray(255 - pixels if shading == WHITE_IS_ZERO else pixels)
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("L" if grey else "RGB")


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Nothing for a profile that is damaged or is for another mode, which viewers ignore too."""
    with suppress(ImageCms.PyCMSError):
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    return None
