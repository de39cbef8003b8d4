"""A folder for each class, with or without split folders above; and Tiny-ImageNet's variant."""

from collections import defaultdict

from dash_ray.data.files import File, is_image, reading
from dash_ray.data.source import (
    SPLIT_SPELLINGS,
    Part,
    Source,
    class_name,
    in_order,
    some,
    split_named,
)
from dash_ray.errors import UserError

TINY_IMAGENET_LABELS = "val/val_annotations.txt"

Tree = dict[str, File]


def scan(tree: Tree, labelled: bool) -> Source:
    images = {name: file for name, file in tree.items() if is_image(name) and not file.is_folder}
    root = _wrapper(images)
    if root + TINY_IMAGENET_LABELS in tree:
        return _tiny_imagenet(images, root, tree[root + TINY_IMAGENET_LABELS], labelled)
    notes = []
    if others := [name for name, file in tree.items() if not (file.is_folder or name in images)]:
        notes.append(f"Ignored {len(others):,} files of other formats: {some(others, 3)}.")
    folders = _split_folders(images, root, labelled) or {"train": root}
    rows = {split: _by_class_folder(images, folder) for split, folder in folders.items()}
    if outside := [name for name in images if not name.startswith(tuple(folders.values()))]:
        if labelled:
            notes.append(f"Ignored {len(outside):,} images in no split folder: {some(outside, 3)}.")
        else:
            rows["other"] = [(name, images[name], None) for name in outside]
    declared = {
        class_name(file.name)
        for name, file in tree.items()
        if file.is_folder and name.removesuffix(file.name) == folders.get("train")
    }
    parts = {split: Part.of_files(listed) for split, listed in rows.items() if listed}
    return Source(parts, in_order(filter(None, declared)), notes)


def _wrapper(images: Tree) -> str:
    """The lone folders, if any, into which unzipping has put everything."""
    root = ""
    while images:
        paths = [name.removeprefix(root).split("/") for name in images]
        top = paths[0][0]
        if top.lower() in SPLIT_SPELLINGS or any(len(p) < 3 or p[0] != top for p in paths):
            break
        root += top + "/"
    return root


def _split_folders(images: Tree, root: str, labelled: bool) -> dict[str, str]:
    """Nothing if the top folders are classes: CIFAR-100, for one, has a class called train."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for name in images:
        top, *rest = name.removeprefix(root).split("/")
        if rest:
            subfolders[top].update(rest[:-1][:1])
    named = {top: split for top in subfolders if (split := split_named(top))}
    # train_images/ and test_images/ are splits; test_positive/ and test_negative/ are classes.
    one_each = len(set(named.values())) == len(subfolders) > 1
    all_splits = one_each or all(top.lower() in SPLIT_SPELLINGS for top in subfolders)
    if not all_splits and not any(len(subfolders[top]) > 1 for top in named):
        return {}
    nested_others = [top for top in subfolders if top not in named and subfolders[top]]
    if len(set(named.values())) < len(named) or (len(named) == 1 and nested_others):
        if not labelled:
            return {}
        raise UserError(
            f"Cannot tell which of these folders are splits: {some(subfolders)}.\n"
            "Name split folders train, val and test, one of each; if they are classes, "
            f"rename {some(named)}."
        )
    return {split: f"{root}{top}/" for top, split in named.items()}


def _by_class_folder(images: Tree, folder: str) -> list[tuple[str, File, str | None]]:
    rows = []
    for name, file in images.items():
        if name.startswith(folder):
            label, below, _ = name.removeprefix(folder).partition("/")
            rows.append((name, file, label if below else None))
    return rows


def _tiny_imagenet(images: Tree, root: str, annotations: File, labelled: bool) -> Source:
    """Its val/ is the test set of the literature, since its test/ has no labels."""
    with reading(annotations.path):
        lines = [line.split() for line in annotations.read().decode("utf-8-sig").splitlines()]
    labels = {fields[0]: fields[1] for fields in lines if len(fields) > 1}
    val = _by_class_folder(images, f"{root}val/")
    rows = {
        "train": _by_class_folder(images, f"{root}train/"),
        "test": [(name, file, labels.get(file.name)) for name, file, _ in val],
    }
    if not labelled:
        test = _by_class_folder(images, f"{root}test/")
        rows["other"] = [(name, file, None) for name, file, _ in test]
    return Source(
        {split: Part.of_files(listed) for split, listed in rows.items() if listed},
        notes=["Tiny-ImageNet: val/ is the test set, and the unlabelled test/ is not used."],
    )
