"""A path on a local disk, a Databricks volume, HDFS or an object store, with its file system."""

import contextlib
import json
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from claims_spark.storage.filesystems import FileInfo, FileSystem

# Databricks mounts these on every node, and its Spark takes them without a scheme.
_VOLUMES = "/Volumes/"
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+):/", re.I)
BACKUP_SUFFIX = ".previous"
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True, order=True)
class StoragePath:
    """An absolute local path, or a URI."""

    uri: str
    filesystem: FileSystem = field(default=FileSystem(), compare=False, repr=False)

    @classmethod
    def parse(cls, path: str | os.PathLike[str]) -> "StoragePath":
        path = re.sub(r"^file:(//)?|^dbfs:(?=/Volumes/)", "", os.fspath(path))
        path = re.sub(r"^dbfs:", "/dbfs", path)
        if _SCHEME.match(path):
            return cls(path.rstrip("/"))
        return cls(os.path.abspath(os.path.expanduser(path)))

    def __truediv__(self, name: str) -> "StoragePath":
        return StoragePath(f"{self.uri.rstrip('/')}/{name}", self.filesystem)

    def __str__(self) -> str:
        return self.uri

    __fspath__ = __str__

    def __reduce__(self) -> tuple[Any, ...]:
        # A file system that is bound to the driver's session cannot be pickled.
        return StoragePath, (self.uri,)

    @property
    def name(self) -> str:
        return posixpath.basename(self.uri)

    @property
    def parent(self) -> "StoragePath":
        return StoragePath(posixpath.dirname(self.uri), self.filesystem)

    @property
    def backup(self) -> "StoragePath":
        """The path at which a file system without atomic rename keeps this file while it is replaced."""
        return self.parent / f"{self.name}{BACKUP_SUFFIX}"

    @property
    def ancestors(self) -> Iterator["StoragePath"]:
        """The parent directories, nearest first, below the root of the file system."""
        directory = self.parent
        while directory.name and not re.fullmatch(r"[^/]+:", directory.uri):
            yield directory
            directory = directory.parent

    @property
    def scheme(self) -> str | None:
        """Such as `hdfs` or `s3a`; None for a local path."""
        match = _SCHEME.match(self.uri)
        return match[1].lower() if match else None

    @property
    def is_posix(self) -> bool:
        """Whether locks, permissions and symbolic links work here."""
        on_mount = self.uri.startswith((_VOLUMES, "/dbfs/")) and "DATABRICKS_RUNTIME_VERSION" in os.environ
        return not self.scheme and not on_mount

    @property
    def spark_uri(self) -> str:
        """The URI for Spark, whose default file system may not be the local one."""
        if self.is_posix:
            return f"file:{self.uri}"
        return re.sub(r"^/dbfs/", "dbfs:/", self.uri)

    @property
    def escaped_spark_uri(self) -> str:
        """The URI for Spark's file readers, which treat it as a glob pattern."""
        return re.sub(r"([\[\]{}*?])", r"\\\1", self.spark_uri)

    def get_info(self) -> FileInfo | None:
        return self.filesystem.get_info(self.uri)

    def exists(self) -> bool:
        return self.get_info() is not None

    def resolve_backup(self) -> "StoragePath":
        """Return this file, or its backup if a process was killed while replacing it."""
        return self.backup if not self.exists() and self.backup.exists() else self

    def is_directory(self) -> bool:
        info = self.get_info()
        return info is not None and info.is_directory

    def is_same_file(self, other: "StoragePath") -> bool:
        """Return True if `other` is the same file or directory, after resolving symbolic links."""
        if self.scheme or other.scheme:
            return self == other
        return os.path.realpath(self.uri) == os.path.realpath(other.uri)

    def list_entries(self) -> dict["StoragePath", FileInfo]:
        """Return this directory's entries, sorted by name, or none if it is not a directory."""
        if not self.is_directory():
            return {}
        return {self / name: info for name, info in sorted(self.filesystem.list_entries(self.uri).items())}

    def glob(self) -> list["StoragePath"]:
        """Return the paths that match this pattern. Wildcards ignore case, since extracts mix `.csv` with `.CSV`."""
        if self.exists():
            return [self]
        if not _WILDCARD.search(self.uri):
            return []
        return [
            entry
            for directory in self.parent.glob()
            for entry in directory.list_entries()
            if fnmatchcase(entry.name.casefold(), self.name.casefold())
        ]

    def open(self) -> Any:
        return self.filesystem.open(self.uri)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def mkdir(self) -> None:
        self.filesystem.mkdir(self.uri)

    @contextlib.contextmanager
    def open_atomic(self) -> Iterator[Any]:
        """Yield a binary stream whose content replaces this file only if the block succeeds."""
        self.parent.mkdir()
        temporary = self.parent / f".{uuid.uuid4().hex[:8]}.{self.name}"
        try:
            with self.filesystem.create(temporary.uri) as stream:
                yield stream
            temporary.move_to(self)
        except BaseException:
            temporary.delete()
            raise

    def write_bytes(self, data: bytes) -> None:
        with self.open_atomic() as stream:
            stream.write(data)

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1, default=str).encode())

    def move_to(self, target: "StoragePath") -> None:
        self.filesystem.move(self.uri, target.uri)

    def delete(self) -> None:
        self.filesystem.delete(self.uri)
