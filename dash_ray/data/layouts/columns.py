"""What CSV and Parquet share: which column is which, and where a path in a cell points."""

import posixpath
import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from pyarrow import fs

from dash_ray.config.base import suggest
from dash_ray.data.files import File, is_image, list_folder
from dash_ray.data.source import class_name, some
from dash_ray.errors import UserError
from dash_ray.storage import is_uri, locate

IMAGE_WORDS = {"image", "img", "path", "file", "filename", "filepath", "photo", "picture"}
LABEL_WORDS = {"label", "labels", "class", "classname", "category", "target"}


def words(heading: str) -> list[str]:
    """`File Name`, `file_name` and `fileName` are one heading."""
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def named_like(columns: Sequence[str], vocabulary: set[str]) -> list[str]:
    return [column for column in columns if vocabulary.intersection(words(column))]


def choose(
    role: str, given: str | None, candidates: Sequence[str], columns: Sequence[str], table: str
) -> str:
    """The image or label column: the one asked for, or else the only candidate."""
    if given is not None:
        candidates = [column for column in columns if column == given] or [
            column for column in columns if words(column) == words(given)
        ]
        if not candidates:
            raise UserError(f"{table} has no column {given}: {suggest(given, columns)}")
    if len(candidates) != 1:
        raise UserError(
            f"Cannot tell which column of {table} holds the {role}s: "
            f"{some(candidates or columns)}.\nName it with --{role}-column."
        )
    return candidates[0]


def label_in(cell: object) -> str | None:
    """Null, NaN and -1 mean unlabelled. Pandas writes 3 as 3.0 once a column has a gap."""
    name = class_name(cell)
    if name is None or name in ("-1", "-1.0", "nan", "NaN", "#N/A", "NULL"):
        return None
    # NumPy's savetxt writes it as 3.000000000000000000e+00.
    if re.fullmatch(r"\d+\.0|\d(\.\d+)?[eE]\+\d\d", name) and float(name).is_integer():
        return str(int(float(name)))
    return name


def find_files(table: File, paths: Sequence[str]) -> list[File]:
    """Listing each folder once takes one request where asking for each file takes thousands."""
    home = posixpath.dirname(table.path)

    @cache
    def listing(folder: str) -> tuple[fs.FileSystem, str, dict[str, File]]:
        if folder.startswith(f"{table.filesystem.type_name}://"):
            # The table's own connection carries its endpoint and region.
            filesystem, path = table.filesystem, folder.partition("://")[2]
        elif is_uri(folder) or (folder.startswith(("/", "~")) and not table.is_local):
            filesystem, path = locate(folder)
        else:
            filesystem = table.filesystem
            path = posixpath.normpath(posixpath.join(home, posixpath.expanduser(folder)))
        return filesystem, path, _by_spelling(list_folder(filesystem, path, recursive=False))

    def find(base: str, path: str) -> File:
        folder, name = posixpath.split(path.replace("\\", "/"))
        filesystem, found_in, files = listing(posixpath.join(base, folder) if base else folder)
        return (
            files.get(name) or files.get(_loosely(name)) or File(filesystem, f"{found_in}/{name}")
        )

    stem = posixpath.splitext(table.name)[0]
    bases = ("", "images", stem, f"{stem}_images")
    base = next((base for base in bases if any(find(base, p).exists for p in paths[:100])), "")
    return [find(base, path) for path in paths]


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _by_spelling(entries: dict[str, File]) -> dict[str, File]:
    """Each file by its name and, where no other answers to it, in lower case or without suffix."""
    files = {name: file for name, file in entries.items() if not file.is_folder}
    loose: dict[str, list[File]] = {}
    for name in filter(is_image, files):
        for spelling in map(_loosely, (name, posixpath.splitext(name)[0])):
            loose.setdefault(spelling, []).append(files[name])
    return {spelling: found[0] for spelling, found in loose.items() if len(found) == 1} | files
