"""The commit protocol for files that Python tasks write themselves.

Each task attempt writes to a directory of its own under `_temporary`, which readers skip, and returns that directory's
name. Spark accepts the result of exactly one attempt for each partition, and the driver renames only the files of those
attempts. A failed, speculative or lost attempt therefore never changes the table.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from claims_spark.engine.base import Dataset
from claims_spark.errors import SetupError
from claims_spark.storage import parquet
from claims_spark.storage.path import StoragePath

#: Writes the items of one task, given `(directory, task_index, items)`.
type PartWriter = Callable[[StoragePath, int, Iterable[Any]], None]
ATTEMPT_SCHEMA = pa.schema({"attempt": pa.string(), "row_count": pa.int64()})
_STAGING_NAME = "_temporary"


def build_unshared_output_error(directory: StoragePath) -> SetupError:
    return SetupError(
        f"Spark's executors and this process do not share {directory}: set output.path to a mount, a volume or a "
        "bucket that every node reaches. If the executors run as another user, make the folder writable by their group"
    )


def prepare_directory(directory: StoragePath) -> None:
    (directory / _STAGING_NAME).mkdir()


def write_attempt(write_part: PartWriter, directory: StoragePath, items: Iterable[Any]) -> Iterator[pa.Table]:
    """Write the running task's `items`, and yield a row of `ATTEMPT_SCHEMA` unless they have no rows."""
    context = TaskContext.get()
    assert context is not None
    attempt = directory / _STAGING_NAME / uuid.uuid4().hex
    if not attempt.parent.exists():
        raise build_unshared_output_error(directory)
    write_part(attempt, context.partitionId(), items)
    if row_count := parquet.count_rows(attempt):
        yield pa.table([[attempt.name], [row_count]], schema=ATTEMPT_SCHEMA)


def commit_attempts(directory: StoragePath, attempts: pa.Table) -> int:
    """Move the files of the accepted `attempts` into `directory`, and return their row count."""
    staging = directory / _STAGING_NAME
    for name in attempts["attempt"].to_pylist():
        attempt = staging / name
        if not (files := parquet.list_data_files(attempt)):
            raise build_unshared_output_error(directory)
        for file in files:
            target = directory / file.uri.removeprefix(f"{attempt.uri}/")
            target.parent.mkdir()
            file.move_to(target)
    # A speculative attempt may still be writing.
    with contextlib.suppress(OSError):
        staging.delete()
    (directory / "_SUCCESS").write_bytes(b"")
    return sum(attempts["row_count"].to_pylist())


def _write_probe(directory: StoragePath, index: int) -> Iterator[StoragePath]:
    """Yield a new file in a new subdirectory of `directory`, or nothing if this task cannot write one."""
    file = directory / uuid.uuid4().hex / str(index)
    with contextlib.suppress(OSError):
        if directory.exists():
            file.write_bytes(b"")
            yield file


def probe_commit(indices: Dataset[int], index_count: int, directory: StoragePath) -> bool:
    """Return True if this process can read and rename a file that a task writes for each of `indices`."""
    directory.mkdir()
    try:
        files = indices.map(partial(_write_probe, directory)).collect()
        for file in files:
            file.read_bytes()
            file.move_to(directory / file.name)
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            directory.delete()
    return len(files) == index_count
