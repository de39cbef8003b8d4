"""A CSV or TSV of paths and labels, as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from itertools import islice

from dash_ray.config.data import DataSettings
from dash_ray.data.files import File, is_image
from dash_ray.data.layouts.columns import (
    IMAGE_WORDS,
    LABEL_WORDS,
    choose,
    find_files,
    label_in,
    named_like,
    words,
)
from dash_ray.data.source import Part, Source, some, split_named
from dash_ray.errors import UserError

SUFFIXES = (".csv", ".tsv")
SEPARATORS = ",\t;|"
SPLIT_HEADINGS = {"split", "set", "subset", "partition"}
HEAD_ROWS = 100

Row = tuple[int, list[str]]
"""A line number and the cells."""
Entry = tuple[str, File, str | None]


def scan(tables: list[File], settings: DataSettings, labelled: bool) -> Source:
    entries: dict[str, list[Entry]] = defaultdict(list)
    for table in tables:
        own_split = split_named(table.name) if len(tables) > 1 else None
        for split, entry in _entries(table, settings, labelled):
            entries[split or own_split or "train"].append(entry)
    _refuse_slips({label for rows in entries.values() for _, _, label in rows if label})
    return Source({split: Part.of_files(rows) for split, rows in entries.items()})


def _entries(table: File, settings: DataSettings, labelled: bool) -> list[tuple[str | None, Entry]]:
    header, rows = _parse(table, settings)
    records = [(line, dict(zip(header, cells, strict=False))) for line, cells in rows]
    columns = [name for name in header if any(record.get(name) for _, record in records)]
    with_paths = [c for c in columns if any(is_image(r.get(c, "")) for _, r in records[:HEAD_ROWS])]
    candidates = with_paths or named_like(columns, IMAGE_WORDS | {"id"})
    path_column = choose("image", settings.image_column, candidates, columns, table.name)
    split_column = next((name for name in columns if name.lower() in SPLIT_HEADINGS), None)
    others = [name for name in header if name not in (path_column, split_column)]
    candidates = named_like(others, LABEL_WORDS) or [name for name in others if name in columns]
    label_column = None
    if labelled and (candidates or settings.label_column):
        label_column = choose("label", settings.label_column, candidates, header, table.name)

    splits = []
    for line, record in records:
        if not record.get(path_column):
            raise UserError(f"Line {line} of {table.name} has no {path_column}. Add or remove it.")
        spelled = record.get(split_column or "", "")
        splits.append(split_named(spelled))
        if labelled and split_column not in (None, label_column) and not splits[-1]:
            raise UserError(
                f"Line {line} of {table.name} has {split_column} {spelled!r}: "
                "write train, val or test."
            )
    paths = [record[path_column] for _, record in records]
    labels = [label_in(record.get(label_column or "")) for _, record in records]
    entries = zip(paths, find_files(table, paths), labels, strict=True)
    return list(zip(splits, entries, strict=True))


def _parse(table: File, settings: DataSettings) -> tuple[list[str], list[Row]]:
    try:
        text = table.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{table.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    separator = max(SEPARATORS, key=lambda separator: _fit(text, separator))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        numbered = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"Cannot read line {reader.line_num} of {table.name}: {error}") from None
    rows = [(line, cells) for line, cells in numbered if any(cells)]
    start = _first_record([cells for _, cells in rows[:HEAD_ROWS]], settings)
    if start >= len(rows):
        raise UserError(f"{table.name} lists no images.")
    titles = rows[start - 1][1] if start else []
    if sum(map(bool, titles)) < min(2, sum(map(bool, rows[start][1]))):
        titles = [""] * len(rows[start][1])  # no header, at most a title
    header = [title or f"column{number}" for number, title in enumerate(titles, 1)]
    if len(set(header)) < len(header):
        raise UserError(f"{table.name} has two columns of one name: {some(header)}. Rename one.")
    # Joining exports repeats the header.
    records = [(line, cells) for line, cells in rows[start:] if cells != titles]
    for line, cells in records:
        if any(cells[len(header) :]) or any(map(_swallows_rows, cells)):
            raise UserError(
                f"Line {line} of {table.name} does not fit its {len(header)} columns. "
                f"Put cells that hold {separator!r} in double quotes, and close each quote."
            )
    return header, records


def _swallows_rows(cell: str) -> bool:
    """A quote left open takes in the lines below it, paths and all."""
    below = cell.partition("\n")[2]
    return bool(below) and any(map(is_image, re.split(f"[{SEPARATORS}\r\n]", below)))


def _fit(text: str, separator: str) -> tuple[int, int]:
    """How well a separator cuts the first rows: into paths and other cells, or at all."""
    rows = [line.split(separator) for line in islice(io.StringIO(text[: 2**16], None), HEAD_ROWS)]
    cut = [row for row in rows if len(row) > 1]
    return sum(any(is_image(cell.strip('" \t\n')) for cell in row) for row in cut), len(cut)


def _first_record(rows: list[list[str]], settings: DataSettings) -> int:
    """Where the data starts, below any title and header."""
    first_path = next((i for i, cells in enumerate(rows) if any(map(is_image, cells))), None)
    headings = IMAGE_WORDS | LABEL_WORDS | {"id", "name", *words(settings.image_column or "")}
    for index, cells in enumerate(rows[:first_path]):
        # Unlike a title such as "Pets, by image", a header has a cell of only such words.
        if sum(map(bool, cells)) > 1 and any(set() < set(words(c)) <= headings for c in cells):
            return index + 1
    return 1 if first_path is None else first_path


def _refuse_slips(labels: set[str]) -> None:
    """`Cat`, `cat` and `cat.` are likelier a slip than three classes. `A` and `a` are not."""
    spellings = defaultdict(list)
    for label in sorted(labels):
        plain = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label)))
        plain = plain.casefold().rstrip(".") if len(plain) > 1 else plain
        spellings[plain.replace(" ", "")].append(repr(label))
    if mixed := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        raise UserError(
            f"These labels differ only in how they are typed: {some(mixed, separator='; ')}.\n"
            "Spell them alike, or give different classes different names."
        )
