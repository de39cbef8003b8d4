"""Recognises the layout of a path or URI and lists it, without decoding anything."""

import os

from dash_ray.config.base import suggest
from dash_ray.config.data import BUILT_IN_DATA, DataSettings
from dash_ray.data.files import File, file_at, is_image, list_folder
from dash_ray.data.layouts import built_in, folders, idx, parquet, tables
from dash_ray.data.source import SPLIT_SPELLINGS, Part, Source, some
from dash_ray.errors import UserError
from dash_ray.storage import absolute

LAYOUTS = "Give a folder of images, a CSV or TSV of paths and labels, Parquet, or IDX files."


def scan(settings: DataSettings, labelled: bool = True) -> Source:
    """Without `labelled`, no label is looked for, and no image is left out for lack of one."""
    if is_built_in(settings):
        return built_in.scan(settings.data)
    root = file_at(settings.data)
    if not root.exists:
        bare = settings.data == os.path.basename(settings.data)
        hint = f"\nFor built-in data, {suggest(settings.data, BUILT_IN_DATA)}" if bare else ""
        raise UserError(f"There is no data at {absolute(settings.data)}. {LAYOUTS}{hint}")
    source = (_folder if root.is_folder else _file)(root, settings, labelled)
    parts = {split: part for split, part in source.parts.items() if len(part)}
    if not parts:
        raise UserError("\n".join([f"{settings.data} holds no images. {LAYOUTS}", *source.notes]))
    return Source(parts, source.declared, source.notes)


def is_built_in(settings: DataSettings) -> bool:
    """Someone who types `digits` beside their own folder of that name may mean either."""
    name = settings.data
    if name not in BUILT_IN_DATA:
        return False
    if "data" not in settings.model_fields_set or not os.path.isdir(name):
        return True
    try:
        scan(DataSettings(data=f"./{name}"), labelled=False)
    except UserError:
        return True
    raise UserError(
        f"{name} is both a built-in data set and a folder of images here.\n"
        f"Write ./{name} for the folder; for the built-in data, run from another folder."
    )


def _file(file: File, settings: DataSettings, labelled: bool) -> Source:
    name = file.name.lower()
    if name.endswith(".parquet"):
        source = parquet.scan({file.name: file}, settings, labelled)
        return Source({"train": source.parts.popitem()[1]}, source.declared)
    if name.endswith((*tables.SUFFIXES, ".txt")):
        return tables.scan([file], settings, labelled)
    if is_image(name):
        return Source({"train": Part.of_files([(file.name, file, None)])})
    raise UserError(
        f"Cannot read {file.name} as data. {LAYOUTS}\n"
        "Unpack an archive first; for IDX files, give their folder."
    )


def _folder(root: File, settings: DataSettings, labelled: bool) -> Source:
    tree = list_folder(root.filesystem, root.path, recursive=True)
    files = {name: file for name, file in tree.items() if not file.is_folder}
    shards = {name: file for name, file in files.items() if name.lower().endswith(".parquet")}
    if any(map(is_image, files)):
        # Beside image files, Parquet may be something else, such as earlier predictions.
        shards = {name: file for name, file in shards.items() if parquet.holds_images(file)}
    if shards:
        return parquet.scan(shards, settings, labelled)
    if any(map(idx.IMAGES.search, files)):
        return idx.scan(files, labelled)
    listed = [f for name, f in files.items() if name.lower().endswith(tables.SUFFIXES)]
    on_top = [file for file in listed if file.name in files]
    by_split = [file for file in on_top if file.name[:-4].lower() in SPLIT_SPELLINGS]
    source = folders.scan(tree, labelled)
    classes = {label for part in source.parts.values() for label in part.labels if label}
    # A lone folder, such as images/, is not a class.
    wants_table = len(classes) < 2 or settings.label_column or settings.image_column
    if labelled and wants_table and (by_split or len(on_top) == 1):
        return tables.scan(by_split or on_top, settings, labelled)
    if labelled and listed:
        source.notes.append(f"If a table has the labels, give it: {some(f.name for f in listed)}.")
    return source
