"""What makes a folder a run or a search, and who may carry on in it."""

from collections.abc import Collection, Mapping
from typing import Any

from dash_ray.config.files import parse_yaml, to_yaml
from dash_ray.config.train import TrainConfig
from dash_ray.errors import UserError
from dash_ray.storage import Folder

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
CONFIG = "config.yaml"
RESULT = "result.json"
HISTORY = "history.json"
LOGITS = "logits.safetensors"
SHARED = "shared-epochs"
_OUR_FILES = {MANIFEST, CONFIG, RESULT, HISTORY, SHARED}
_OUR_FILES |= {"best.yaml", "trials.parquet", "checkpoints"}


def read_manifest(folder: Folder) -> dict[str, Any]:
    """`format_version`, `kind` (the command that made it), `classes` and `fingerprint`."""
    manifest = folder.read_json(MANIFEST)
    if manifest is None:
        raise UserError(f"{folder} holds no results of dash_ray. Name a folder given as --out.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a newer dash_ray. Upgrade to open it.")
    return manifest


def read_settings(folder: Folder) -> dict[str, Any]:
    return parse_yaml(folder.read(CONFIG) or b"", str(folder / CONFIG))


def check_claim(
    folder: Folder,
    manifest: Mapping[str, Any],
    settings: Mapping[str, Any],
    may_differ: Collection[str] = (),
) -> None:
    """Raise unless the folder is free, or holds this very job."""
    names = set(folder.names())
    if MANIFEST not in names:
        if taken := sorted(names & _OUR_FILES):
            raise UserError(f"{folder} holds a {taken[0]} that we would overwrite. Change --out.")
        return
    stored = read_manifest(folder)
    if stored["kind"] != manifest["kind"]:
        raise UserError(f"{folder} holds the results of `{stored['kind']}`. Choose another --out.")
    # The data may move: its content is compared instead of its path.
    before = read_settings(folder)
    if stored["kind"] == "tune" and before:
        # A search leaves out a default that varies with its space, so giving one is a change too.
        unset = TrainConfig().model_dump(mode="json")
        before, settings = unset | before, unset | dict(settings)
    differences = [
        f"  {key} was {before[key]}, and is now {settings[key]}"
        for key in settings
        if key in before and before[key] != settings[key] and key not in {"data", *may_differ}
    ]
    if not differences and stored["fingerprint"] != manifest["fingerprint"]:
        differences = [f"  data: the images or labels differ from those of {before.get('data')}"]
    if differences:
        raise UserError(
            "\n".join([f"{folder} was started with other settings:", *differences])
            + "\nRepeat them to resume it, or choose another --out."
        )


def claim(
    folder: Folder,
    manifest: Mapping[str, Any],
    settings: Mapping[str, Any],
    may_differ: Collection[str] = (),
) -> None:
    check_claim(folder, manifest, settings, may_differ)
    folder.write_json(MANIFEST, {"format_version": FORMAT_VERSION, **manifest})
    folder.write(CONFIG, to_yaml(settings))
