"""The driver's file access. `engine.spark.filesystem` overrides it for storage that only Spark can reach."""

import contextlib
import os
import re
import stat
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from pyarrow import fs

from claims_spark.errors import ConfigError


@dataclass(frozen=True)
class FileInfo:
    is_directory: bool
    size: int = 0
    modified_ns: int = 0


@cache
def _open_object_store(root: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(re.sub(r"^s3a:", "s3:", root))
    except (ValueError, OSError) as error:
        raise ConfigError(f"cannot open {root} without Spark ({error}); set engine: spark") from None


def _to_file_info(info: fs.FileInfo) -> FileInfo:
    return FileInfo(info.type == fs.FileType.Directory, info.size or 0, info.mtime_ns or 0)


class FileSystem:
    """The local disk and pyarrow's object stores, with this process's credentials.

    Every `uri` is an absolute local path or a full URI. Failures raise `OSError`.
    """

    def _resolve(self, uri: str) -> tuple[fs.FileSystem, str]:
        if os.path.isabs(uri):
            return fs.LocalFileSystem(), uri
        uri_components = urlsplit(uri)
        filesystem, prefix = _open_object_store(f"{uri_components.scheme}://{uri_components.netloc}")
        path = re.sub(r"^[^:]+:(//[^/]*)?", "", uri)
        return filesystem, prefix.rstrip("/") + path

    def get_info(self, uri: str) -> FileInfo | None:
        filesystem, path = self._resolve(uri)
        entry = filesystem.get_file_info(path)
        return None if entry.type == fs.FileType.NotFound else _to_file_info(entry)

    def list_entries(self, uri: str) -> dict[str, FileInfo]:
        filesystem, path = self._resolve(uri)
        entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return {entry.base_name: _to_file_info(entry) for entry in entries}

    def open(self, uri: str) -> Any:
        filesystem, path = self._resolve(uri)
        return filesystem.open_input_file(path)

    def create(self, uri: str) -> Any:
        filesystem, path = self._resolve(uri)
        stream = filesystem.open_output_stream(path, compression=None)
        if os.path.isabs(uri):
            restrict_permissions(uri)
        return stream

    def mkdir(self, uri: str) -> None:
        """Create a directory and its missing parents, with owner-only permissions where the storage has them."""
        if not os.path.isabs(uri) or os.path.isdir(uri):
            return
        self.mkdir(os.path.dirname(uri))
        with contextlib.suppress(FileExistsError):
            os.mkdir(uri, 0o700)
            restrict_permissions(uri)

    def move(self, source: str, target: str) -> None:
        """Rename the file `source`, replacing any file at `target`."""
        filesystem, path = self._resolve(source)
        filesystem.move(path, self._resolve(target)[1])

    def delete(self, uri: str) -> None:
        filesystem, path = self._resolve(uri)
        file_info = self.get_info(uri)
        if file_info and file_info.is_directory:
            filesystem.delete_dir(path)
        elif file_info:
            filesystem.delete_file(path)


def restrict_permissions(path: str) -> None:
    """Restrict a local file or directory to its owner.

    A group-writable or set-group-id parent is shared on purpose, so its entries keep the group's permissions.
    """
    parent = os.stat(os.path.dirname(path)).st_mode
    is_shared = parent & (stat.S_IWGRP | stat.S_ISGID) and not parent & stat.S_ISVTX
    mode = stat.S_IRWXU | (parent & (stat.S_IRWXG | stat.S_ISGID) if is_shared else 0)
    # Some mounts have no permissions, and executors that run as another user own the files that they wrote.
    with contextlib.suppress(OSError):
        os.chmod(path, mode if os.path.isdir(path) else mode & 0o660)


def restrict_tree_permissions(directory: str) -> None:
    """Apply `restrict_permissions` recursively, since Spark writes world-readable files."""
    restrict_permissions(directory)
    for parent, directories, files in os.walk(directory):
        for name in [*directories, *files]:
            restrict_permissions(os.path.join(parent, name))
