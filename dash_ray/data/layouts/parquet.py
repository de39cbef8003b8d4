"""Parquet shards as Hugging Face writes them."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dash_ray.config.data import DataSettings
from dash_ray.data.files import File, reading
from dash_ray.data.images import Picture
from dash_ray.data.layouts.columns import (
    IMAGE_WORDS,
    LABEL_WORDS,
    choose,
    find_files,
    label_in,
    named_like,
)
from dash_ray.data.source import Part, Source, class_name, digest, some, split_named
from dash_ray.errors import UserError

BATCH_ROWS = 64
BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
TEXT = (pa.string(), pa.large_string(), pa.string_view())


@dataclass(frozen=True)
class Shard:
    file: File
    column: str
    names: list[str]
    labels: list[str | None]
    declared: list[str]
    linked: dict[int, File]
    """The files of those rows that hold a path and no bytes."""

    def read(self, rows: np.ndarray) -> Iterator[Picture]:
        wanted = set(rows.tolist())
        with _opened(self.file) as parquet:
            end = 0
            for group in range(parquet.num_row_groups):
                start, end = end, end + parquet.metadata.row_group(group).num_rows
                if not wanted.isdisjoint(range(start, end)):
                    for row, cell in enumerate(_cells(parquet, self.column, [group]), start):
                        if row in wanted:
                            yield self.linked.get(row) or _bytes_and_path(cell)[0] or b""


def holds_images(file: File) -> bool:
    with _opened(file) as parquet:
        return bool(_image_columns(parquet.schema_arrow))


def scan(files: dict[str, File], settings: DataSettings, labelled: bool) -> Source:
    splits = {name: _split_of(name) for name in files}
    any_split = any(splits.values())
    shards: dict[str, list[Shard]] = defaultdict(list)
    notes = []
    if labelled and any_split and (ignored := [name for name in files if not splits[name]]):
        notes.append(f"Ignored Parquet files of no known split: {some(ignored, 3)}.")
        files = {name: file for name, file in files.items() if splits[name]}
    for name, file in files.items():
        split = splits[name] or ("other" if any_split else "train")
        shards[split].append(_shard(name, file, settings, labelled))
    homes = {posixpath.dirname(name) for name in files if splits[name] == "train"}
    if labelled and len(homes) > 1 and not all(map(split_named, homes)):
        raise UserError(
            f"Several folders hold training shards: {some(sorted(h or '.' for h in homes))}.\n"
            "Point --data at one of them."
        )
    every = [shard for group in shards.values() for shard in group]
    declared = list(dict.fromkeys(name for shard in every for name in shard.declared))
    if declared:
        # A shard that was rewritten has lost the names, but its ids still mean the same.
        for shard in (shard for shard in every if not shard.declared):
            shard.labels[:] = _named(shard.labels, declared, shard.file.name)
    return Source({split: _join(group) for split, group in shards.items()}, declared, notes)


@contextmanager
def _opened(file: File) -> Iterator[pq.ParquetFile]:
    with reading(file.path), file.filesystem.open_input_file(file.path) as stream:
        # Unbuffered, a whole row group is read at once, and one group may be the whole file.
        yield pq.ParquetFile(stream, buffer_size=2**22, pre_buffer=False)


def _split_of(name: str) -> str | None:
    return next(filter(None, map(split_named, reversed(name.split("/")))), None)


def _image_columns(schema: pa.Schema) -> list[str]:
    return [
        column.name
        for column in schema
        if column.type in BINARY
        or (pa.types.is_struct(column.type) and {"bytes", "path"} & set(column.type.names))
    ]


def _cells(parquet: pq.ParquetFile, column: str, groups: list[int] | None = None) -> Iterator:
    for batch in parquet.iter_batches(BATCH_ROWS, groups, [column], use_threads=False):
        yield from batch.column(0).to_pylist()


def _bytes_and_path(cell: dict | bytes | str | None) -> tuple[bytes | None, str | None]:
    if isinstance(cell, dict):
        return cell.get("bytes"), cell.get("path")
    return (None, cell) if isinstance(cell, str) else (cell, None)


def _shard(name: str, file: File, settings: DataSettings, labelled: bool) -> Shard:
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        embedded, text = _image_columns(schema), [c.name for c in schema if c.type in TEXT]
        candidates = embedded or named_like(text, IMAGE_WORDS)
        column = choose("image", settings.image_column, candidates, schema.names, name)
        if column not in embedded + text:
            raise UserError(f"Column {column} of {name} holds neither images nor paths.")
        paths, linked = _paths(parquet, column)
        labels: list[str | None] = [None] * len(paths)
        declared: list[str] = []
        if labelled and (label_column := _label_column(schema, column, settings, name)):
            cells = parquet.read([label_column]).column(0).to_pylist()
            spelled = {cell: label_in(cell) for cell in set(cells)}
            declared = _class_names(schema).get(label_column, [])
            labels = _named([spelled[cell] for cell in cells], declared, name)
    files = find_files(file, [paths[row] or "" for row in linked]) if linked else []
    names = [path or f"{name}#{row}" for row, path in enumerate(paths)]
    return Shard(file, column, names, labels, declared, dict(zip(linked, files, strict=True)))


def _paths(parquet: pq.ParquetFile, column: str) -> tuple[list[str | None], list[int]]:
    """Each row's path, and the rows that have nothing else. Skips the bytes where it can."""
    metadata = parquet.metadata
    leaves = [leaf.path for leaf in parquet.schema]
    if parquet.schema_arrow.field(column).type in BINARY:
        return [None] * metadata.num_rows, []
    if f"{column}.bytes" in leaves:
        leaf = leaves.index(f"{column}.bytes")
        counts = [
            metadata.row_group(g).column(leaf).statistics for g in range(parquet.num_row_groups)
        ]
        if all(count and count.has_null_count and count.null_count == 0 for count in counts):
            if f"{column}.path" not in leaves:
                return [None] * metadata.num_rows, []
            return parquet.read([f"{column}.path"]).flatten().column(0).to_pylist(), []
    paths, linked = [], []
    for row, (content, path) in enumerate(map(_bytes_and_path, _cells(parquet, column))):
        paths.append(path)
        if path and content is None:
            linked.append(row)
    return paths, linked


def _label_column(schema: pa.Schema, images: str, settings: DataSettings, name: str) -> str | None:
    plain = [
        column.name
        for column in schema
        if not (pa.types.is_nested(column.type) or column.type in BINARY)
        and column.name not in (images, "__index_level_0__")
    ]
    if not plain:
        return None
    with_names = [column for column in _class_names(schema) if column in plain]
    candidates = with_names or named_like(plain, LABEL_WORDS) or plain
    return choose("label", settings.label_column, candidates, plain, name)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: [class_name(name) or str(i) for i, name in enumerate(feature["names"])]
            for column, feature in features.items()
            if "names" in feature
        }
    return {}


def _named(ids: list[str | None], declared: list[str], shard: str) -> list[str | None]:
    numbers = {label for label in set(ids) if label and label.removeprefix("-").isdecimal()}
    if not declared or len(numbers) < len(set(ids) - {None}):
        return ids
    names: dict[str | None, str] = {str(number): name for number, name in enumerate(declared)}
    if unknown := sorted(numbers - names.keys()):
        raise UserError(
            f"{shard} has label {some(unknown)}, but names only {len(declared)} classes.\n"
            "Correct the labels, or use -1 for unlabelled rows."
        )
    return [names.get(label) for label in ids]


def _join(shards: list[Shard]) -> Part:
    starts = np.cumsum([0, *(len(shard.names) for shard in shards)]).tolist()

    def read(rows: np.ndarray) -> Iterator[Picture]:
        for shard, start, end in zip(shards, starts, starts[1:], strict=False):
            yield from shard.read(rows[(start <= rows) & (rows < end)] - start)

    return Part(
        [name for shard in shards for name in shard.names],
        [label for shard in shards for label in shard.labels],
        read,
        digest(file.stamp for shard in shards for file in (shard.file, *shard.linked.values())),
        [
            start + row
            for shard, start in zip(shards, starts, strict=False)
            for row, file in shard.linked.items()
            if not file.exists
        ],
    )
