"""Small JPEGs without metadata, as Pillow and OpenCV save them.

Image.open parses a header in Python, which for a thumbnail takes longer than decoding it. These
go straight to the same decoder.
"""

import re
import struct

from PIL import Image

LONGEST_SIDE = 256
MODES = {1: "L", 3: "RGB"}
# Each segment is stepped over by its stated length, so this is the frame that libjpeg finds too.
_HEADER = re.compile(
    rb"\xff\xd8\xff\xe0\x00\x10JFIF\x00.{9}"
    rb"(?:\xff\xdb\x00\x43[\x00-\x03].{64}){1,4}"  # quantisation tables
    rb"\xff\xc0\x00[\x0b\x11]\x08(.{4}[\x01\x03])",  # 8-bit baseline: height, width, components
    re.DOTALL,
)
HUFFMAN_TABLE, SCAN = b"\xff\xc4", b"\xff\xda"


def bare_jpeg(content: bytes, below: int) -> Image.Image | None:
    """Nothing for any other file, a damaged one, or one whose shorter side reaches `below`."""
    if not (header := _HEADER.match(content)):
        return None
    height, width, components = struct.unpack(">HHB", header[1])
    if not 0 < min(width, height) < below or max(width, height) > LONGEST_SIDE:
        return None
    at = header.start(1) + 5 + 3 * components
    while content.startswith(HUFFMAN_TABLE, at):
        at += 2 + int.from_bytes(content[at + 2 : at + 4], "big")
    if not content.startswith(SCAN, at):
        return None
    mode = MODES[components]
    try:
        return Image.frombytes(mode, (width, height), content, "jpeg", mode, "")
    except ValueError:
        return None
