"""A file that the user names: it appears whole or not at all, and replaces none unasked."""

import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from pyarrow import fs

from dash_ray.errors import UserError
from dash_ray.storage import locate


@contextmanager
def new_file(location: str, overwrite: bool) -> Iterator[pa.NativeFile]:
    """Open it before the work, so that a place which cannot be written fails at once."""
    filesystem, path = locate(location)
    folder = posixpath.dirname(path)
    partial = f"{folder}/.{uuid.uuid4().hex}.partial"
    try:
        found = filesystem.get_file_info(path).type
        if found == fs.FileType.Directory:
            raise UserError(f"{location} is a folder. Choose another --out.")
        if found != fs.FileType.NotFound and not overwrite:
            raise UserError(f"{location} exists. Choose another --out, or pass --overwrite.")
        if isinstance(filesystem, fs.LocalFileSystem):
            filesystem.create_dir(folder)
        try:
            with filesystem.open_output_stream(partial, compression=None) as stream:
                yield stream
            filesystem.move(partial, path)
        except BaseException:
            with suppress(OSError):
                filesystem.delete_file(partial)
            raise
    except OSError as error:
        raise UserError(f"Cannot write {location}: {error}") from None
