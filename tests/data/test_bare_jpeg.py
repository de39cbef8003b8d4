import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from dash_ray.data import images
from dash_ray.data.bare_jpeg import bare_jpeg
from tests.data.samples import encode, noise


def outcome(content, size, channels):
    try:
        pixels, *rest = images.decode(content, size, channels)
    except images.CorruptImage as error:
        return str(error)
    return pixels.tolist(), *rest


def opened_as_any_file(content, size, channels):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(images, "bare_jpeg", lambda *_, **__: None)
        return outcome(content, size, channels)


def test_whole_and_damaged_files_decode_as_pillow_opens_them():
    random, direct = np.random.default_rng(0), 0
    for seed in range(600):
        height, width, size, quality = random.integers(1, [48, 48, 16, 101]).tolist()
        array = noise(seed, 48)[:height, :width]
        image = Image.fromarray(array).convert(random.choice(["L", "RGB"]))
        options = {"quality": quality, "subsampling": seed % 3, "optimize": seed % 5 == 0}
        content = bytearray(encode(image, "JPEG", **options))
        if seed % 4 == 1:
            del content[random.integers(len(content)) :]
        elif seed % 4 == 2:
            content[random.integers(len(content))] = random.integers(256)
        given = bytes(content), size, int(random.choice([1, 3]))
        direct += bare_jpeg(given[0], 4 * size) is not None
        assert outcome(*given) == opened_as_any_file(*given), seed
    assert direct > 250


def test_metadata_is_left_to_pillow_wherever_it_stands():
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for options in ({"exif": exif}, {"icc_profile": profile}, {"xmp": b"<x/>"}):
        assert bare_jpeg(encode(noise(0), "JPEG", **options), 32) is None
    plain, tags = encode(noise(0), "JPEG"), exif.tobytes()
    segment = b"\xff\xe1" + (len(tags) + 2).to_bytes(2, "big") + tags
    late = plain.replace(b"\xff\xda", segment + b"\xff\xda")
    turned = np.rot90(Image.open(io.BytesIO(plain)), -1)
    assert np.array_equal(images.decode(late, 8, 3).pixels, turned)
