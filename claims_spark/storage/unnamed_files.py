"""Writing a file so that a killed process, even under SIGKILL, leaves no hidden copy of it."""

import contextlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import IO

from claims_spark.storage.filesystems import restrict_permissions
from claims_spark.storage.path import StoragePath

_PARTIAL_SUFFIX = re.compile(r"\.[0-9a-f]{8}\.partial")


def _open_unnamed(directory: StoragePath) -> IO[bytes]:
    """Open a file with no name, which the system frees when the process ends. Use `directory`'s disk if possible."""
    if not directory.is_posix:
        return tempfile.TemporaryFile()
    # Only Linux has O_TMPFILE, and not on every file system.
    with contextlib.suppress(AttributeError, OSError):
        return open(os.open(directory, os.O_TMPFILE | os.O_RDWR, 0o600), "w+b")
    return tempfile.TemporaryFile(dir=directory)


def _link_or_copy(unnamed: IO[bytes], target: StoragePath) -> None:
    """Give `unnamed` the name `target`: by a hard link if it was opened with O_TMPFILE, and otherwise by a copy."""
    if target.is_posix:
        with contextlib.suppress(OSError):
            # Passing a dir_fd, which an absolute path ignores, selects linkat(), which can follow the /proc link.
            os.link(f"/proc/self/fd/{unnamed.fileno()}", target, src_dir_fd=unnamed.fileno(), follow_symlinks=True)
            restrict_permissions(target.uri)
            return
    unnamed.seek(0)
    with target.filesystem.create(target.uri) as stream:
        shutil.copyfileobj(unnamed, stream)


def _delete_partial_files(file: StoragePath) -> None:
    # A bucket may allow writing but not listing.
    with contextlib.suppress(OSError):
        for entry in file.parent.list_entries():
            if entry.name.startswith(file.name) and _PARTIAL_SUFFIX.fullmatch(entry.name, len(file.name)):
                entry.delete()


@contextlib.contextmanager
def write_unnamed(file: StoragePath) -> Iterator[IO[bytes]]:
    """Yield a binary stream whose content replaces `file` once the block finishes, and has no name until then.

    Between that moment and the final rename, the content has the visible name `FILE.ID.partial`. If a kill leaves such
    a file, the next write to `file` deletes it.
    """
    file.parent.mkdir()
    _delete_partial_files(file)
    partial = file.parent / f"{file.name}.{uuid.uuid4().hex[:8]}.partial"
    with _open_unnamed(file.parent) as unnamed:
        # Arrow's writers close the stream that they are given.
        with open(unnamed.fileno(), "wb", closefd=False) as stream:
            yield stream
        try:
            _link_or_copy(unnamed, partial)
            partial.move_to(file)
        except BaseException:
            partial.delete()
            raise
