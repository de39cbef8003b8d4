import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from dash_ray.data.images import CorruptImage, decode
from tests.data.samples import encode, noise

COLOUR, GREY = noise(0), noise(1, channels=1)


def test_bytes_paths_images_and_arrays_agree(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(encode(COLOUR))
    for picture in (path, str(path), path.read_bytes(), Image.open(path), COLOUR, COLOUR / 255):
        assert np.array_equal(decode(picture, 8, 3), COLOUR)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_rotation_is_applied_once(format, orientation, turns):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode(np.rot90(upright, turns), format, exif=exif)
    assert np.abs(decode(content, 8, 3).astype(int) - decode(upright, 8, 3)).max() < 16


@pytest.mark.parametrize(
    ("stored", "format"),
    [
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(np.uint16) * 257, "TIFF"),
        (GREY.astype(np.uint16) * 257, "PPM"),
        (np.rint(GREY / 255 * 4095).astype(np.uint16), "PNG"),
        (GREY.astype(np.int32), "TIFF"),
        ((GREY / 255).astype(np.float32), "TIFF"),
        (GREY.astype(np.float32), "TIFF"),
    ],
)
def test_deep_images_are_scaled_and_not_clipped(stored, format):
    assert np.array_equal(decode(encode(stored, format), 8, 1), GREY)


def test_other_floats_are_stretched():
    values = np.array([[-1000, 0], [np.nan, 3000]], np.float32)
    assert decode(encode(values, "TIFF"), 2, 1).ravel().tolist() == [0, 64, 64, 255]


def test_palette_cmyk_and_grey():
    palette = Image.fromarray(COLOUR).quantize(64)
    assert np.array_equal(decode(encode(palette, "GIF"), 8, 3), palette.convert("RGB"))
    red = encode(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")
    assert np.abs(decode(red, 8, 3) - np.array([255, 0, 0])).max() <= 2
    assert np.array_equal(decode(encode(GREY), 8, 3), GREY.repeat(3, 2))
    assert decode(encode(Image.new("1", (8, 8), 1)), 8, 1).min() == 255


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_ink_on_a_clear_background_stays_visible(mode):
    drawing = Image.new("RGBA", (2, 2), (0, 0, 0, 0))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    assert decode(encode(drawing.convert(mode)), 2, 1).ravel().tolist() == [0, 255, 255, 255]


def test_the_edges_of_a_wide_picture_are_kept():
    wide = np.zeros((8, 64), np.uint8)
    wide[:, :16] = 255
    assert decode(wide, 8, 1)[:, 0].min() > 240


def test_a_large_jpeg_decodes_as_its_open_image_does(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(COLOUR).resize((800, 600), Image.Resampling.BICUBIC).save(path)
    image = Image.open(path)
    assert np.abs(decode(path, 32, 3).astype(int) - decode(image, 32, 3)).mean() < 1.5
    assert image.size == (800, 600)


def claiming(width, height):
    content = bytearray(encode(GREY))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n", "not an image"),
        (encode(noise(0, 64), "JPEG")[:-400], "truncated"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (claiming(13_300, 13_300), "175 megapixels"),
        (claiming(60_000, 60_000), "175 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_say_what_is_wrong(content, reason):
    with pytest.raises(CorruptImage, match=reason):
        decode(content, 8, 3)
