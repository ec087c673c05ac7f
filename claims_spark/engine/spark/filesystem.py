"""The driver's access to storage whose credentials belong to Spark, through the session."""

import contextlib
import io
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from urllib.parse import urlsplit

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.errors.exceptions.captured import CapturedException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from claims_spark.engine.spark.errors import is_not_found
from claims_spark.storage.filesystems import FileInfo, FileSystem
from claims_spark.storage.path import StoragePath

_BYTES_PER_CALL = 2**22
_NS_PER_MS = 10**6


@contextlib.contextmanager
def _translate_to_os_error() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        raise OSError(error.java_exception.toString()) from None
    except CapturedException as error:
        raise OSError(str(error).splitlines()[0]) from None


class _RangeReader(io.RawIOBase):
    """A seekable file over `read_range(start, length)`. Closing it closes `stream`."""

    def __init__(self, size: int, read_range: Callable[[int, int], bytes], stream: Any = None) -> None:
        self._size = size
        self._read_range = read_range
        self._stream = stream
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position, _BYTES_PER_CALL)
        data = self._read_range(self._position, length) if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        if self._stream is not None and not self.closed:
            self._stream.close()
        super().close()


class _HadoopWriter(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._written = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        chunk = bytearray(memoryview(data)[:_BYTES_PER_CALL])
        with _translate_to_os_error():
            self._stream.write(chunk, 0, len(chunk))
        self._written += len(chunk)
        return len(chunk)

    def close(self) -> None:
        if not self.closed:
            with _translate_to_os_error():
                self._stream.close()
        super().close()


class HadoopFileSystem(FileSystem):
    """Any file system that the session's Hadoop settings reach: HDFS, a viewfs mount, or an object store."""

    def __init__(self, spark: SparkSession) -> None:
        session: Any = spark
        self._gateway = session.sparkContext._gateway
        self._hadoop = session._jvm.org.apache.hadoop.fs
        self._path_class = self._hadoop.Path
        self._configuration = session._jsparkSession.sessionState().newHadoopConf()

    @contextlib.contextmanager
    def _connect(self, uri: str) -> Iterator[tuple[Any, Any]]:
        """Yield Hadoop's `FileSystem` and `Path` for `uri`, and translate Java exceptions in the context."""
        with _translate_to_os_error():
            path = self._path_class(uri)
            yield path.getFileSystem(self._configuration), path

    def _to_file_info(self, status: Any) -> FileInfo:
        # A mount point of viewfs is listed as a link, and always leads to a directory.
        return FileInfo(not status.isFile(), status.getLen(), status.getModificationTime() * _NS_PER_MS)

    def get_info(self, uri: str) -> FileInfo | None:
        with self._connect(uri) as (filesystem, path):
            return self._to_file_info(filesystem.getFileStatus(path)) if filesystem.exists(path) else None

    def list_entries(self, uri: str) -> dict[str, FileInfo]:
        with self._connect(uri) as (filesystem, path):
            return {status.getPath().getName(): self._to_file_info(status) for status in filesystem.listStatus(path)}

    def open(self, uri: str) -> Any:
        with self._connect(uri) as (filesystem, path):
            stream, size = filesystem.open(path), filesystem.getFileStatus(path).getLen()

        def read_range(start: int, length: int) -> bytes:
            with _translate_to_os_error():
                stream.seek(start)
                return bytes(stream.readNBytes(length))

        return io.BufferedReader(_RangeReader(size, read_range, stream), 2**16)

    def create(self, uri: str) -> Any:
        with self._connect(uri) as (filesystem, path):
            return io.BufferedWriter(_HadoopWriter(filesystem.create(path, True)), _BYTES_PER_CALL)

    def mkdir(self, uri: str) -> None:
        with self._connect(uri) as (filesystem, path):
            if not filesystem.exists(path):
                filesystem.mkdirs(path, self._hadoop.permission.FsPermission("750"))

    def move(self, source: str, target: str) -> None:
        """Rename a file. Except on HDFS, Hadoop deletes the target first, so a backup of it is kept meanwhile."""
        backup = StoragePath(target).backup.uri
        if self.get_info(target):
            self._rename(target, backup)
        self._rename(source, target)
        self.delete(backup)

    def _rename(self, source: str, target: str) -> None:
        rename = getattr(self._hadoop, "Options$Rename")
        options = self._gateway.new_array(rename, 1)
        options[0] = rename.OVERWRITE
        with self._connect(source) as (filesystem, path):
            self._hadoop.FileUtil.rename(filesystem, path, self._path_class(target), options)

    def delete(self, uri: str) -> None:
        with self._connect(uri) as (filesystem, path):
            filesystem.delete(path, True)


class ConnectFileSystem(FileSystem):
    """Files that only a Spark Connect server can reach, read-only, through its `binaryFile` source.

    That source reads files of up to 2 GB, and skips any name that starts with an underscore or a dot.
    """

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._listings: dict[str, dict[str, FileInfo]] = {}

    def _load(self, uri: str) -> DataFrame:
        reader = self._spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        return reader.load(StoragePath(uri).escaped_spark_uri)

    def _list_files(self, uri: str) -> dict[str, FileInfo] | None:
        """Return the files at or under `uri` by relative path, or None if `uri` does not exist."""
        for cached_uri, files in self._listings.items():
            if (uri + "/").startswith(cached_uri + "/") and not posixpath.basename(uri).startswith(("_", ".")):
                prefix = uri.removeprefix(cached_uri)
                paths = [path for path in files if (path + "/").startswith(prefix + "/")]
                return {path.removeprefix(prefix): files[path] for path in paths} or None
        try:
            rows = self._load(uri).select("path", "length", F.unix_millis("modificationTime")).collect()
        except AnalysisException as error:
            if is_not_found(error):
                return None
            raise OSError(str(error).splitlines()[0]) from None
        start = urlsplit(uri).path
        files = {path.partition(start)[2]: FileInfo(False, size, millis * _NS_PER_MS) for path, size, millis in rows}
        self._listings[uri] = files
        return files

    def get_info(self, uri: str) -> FileInfo | None:
        files = self._list_files(uri)
        return None if files is None else files.get("", FileInfo(is_directory=True))

    def list_entries(self, uri: str) -> dict[str, FileInfo]:
        children = {}
        for path, info in (self._list_files(uri) or {}).items():
            name, separator, _ = path.removeprefix("/").partition("/")
            children[name] = FileInfo(is_directory=True) if separator else info
        return children

    def open(self, uri: str) -> Any:
        if (info := self.get_info(uri)) is None:
            raise FileNotFoundError(uri)
        file = self._load(uri)

        def read_range(start: int, length: int) -> bytes:
            return bytes(file.select(F.substring("content", start + 1, length)).collect()[0][0])

        return io.BufferedReader(_RangeReader(info.size, read_range), 2**20)

    def _resolve(self, uri: str) -> NoReturn:
        """Reject the inherited methods that write."""
        raise OSError(f"this process cannot write to {uri}, which only the Spark Connect server reaches")

    def mkdir(self, uri: str) -> None:
        self._resolve(uri)
