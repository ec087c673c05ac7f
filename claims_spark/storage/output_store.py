"""An output directory: its manifest, batches, lock and clean-up."""

import contextlib
import re
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from claims_spark.errors import BusyError
from claims_spark.storage import parquet
from claims_spark.storage.filesystems import restrict_permissions
from claims_spark.storage.leases import delete_unleased
from claims_spark.storage.manifest import (
    FORMAT_KEY,
    CopyRecords,
    Manifest,
    StageResult,
    read_manifest_file,
    write_manifest_file,
)
from claims_spark.storage.path import BACKUP_SUFFIX, StoragePath
from claims_spark.version import __version__

MODELS_DIRECTORY = "models"
#: The directories that hold patient data, or models trained on it.
PRIVATE_DIRECTORIES = ("store", "batches", MODELS_DIRECTORY, "learners", "checkpoints", "runs", "delta")
#: Every name that claims-spark uses at the top of an output directory.
RESERVED_NAMES = (*PRIVATE_DIRECTORIES, "tables", "figures", "manifest.json", "report.html", "validation.html", ".lock")
_RESULT_DIRECTORY = re.compile(r"[a-z_]+-(?P<timestamp>\d{10})-[0-9a-f]{8}")
# Without a lock, a directory that no manifest names may belong to a run in progress.
_ABANDONED_SECONDS = 7 * 86_400


def is_output_directory(directory: StoragePath) -> bool:
    """Return True if claims-spark has written to `directory`."""
    if (directory / "store/pending.json").resolve_backup().exists():
        return True
    manifest = (directory / "manifest.json").resolve_backup()
    return manifest.exists() and FORMAT_KEY.encode() in manifest.read_bytes()


@dataclass(frozen=True)
class OutputStore:
    root: StoragePath

    def _list_batch_files(self) -> list[StoragePath]:
        directory = self.root / "batches"
        names = {entry.name.removesuffix(BACKUP_SUFFIX) for entry in directory.list_entries()}
        return [directory / name for name in sorted(names) if name.endswith(".json") and not name.startswith(".")]

    def read_manifest(self) -> Manifest:
        """Return the published set of stages, with every batch."""
        manifest = read_manifest_file(self.root / "manifest.json")
        records = map(read_manifest_file, self._list_batch_files())
        # Several batches can record the same copy, and the last publication describes it.
        for record in sorted(records, key=lambda record: [batch.sequence for batch in record.batches.values()]):
            manifest.batches |= record.batches
            manifest.copies |= record.copies
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        """Publish the stages of `manifest`. A batch that has its own file is omitted."""
        names_with_files = {file.name.removesuffix(".json") for file in self._list_batch_files()}
        batches = {name: batch for name, batch in manifest.batches.items() if name not in names_with_files}
        write_manifest_file(replace(manifest, batches=batches), self.root / "manifest.json")

    def write_batch(self, name: str, batch: StageResult, copies: CopyRecords) -> None:
        write_manifest_file(Manifest(batches={name: batch}, copies=copies), self.root / f"batches/{name}.json")

    def read_pending(self) -> dict[str, StageResult]:
        """Return the finished stages that are not published: those of `check`, or of an interrupted run."""
        return read_manifest_file(self.root / "store/pending.json").stages

    def write_pending(self, results: dict[str, StageResult]) -> None:
        write_manifest_file(Manifest(results), self.root / "store/pending.json")

    def create_result(self, stage: str, inputs: dict[str, Any], parent: str = "store") -> StageResult:
        """Return an empty result with a new directory under `parent`."""
        directory = f"{parent}/{stage}-{int(time.time())}-{uuid.uuid4().hex[:8]}"
        (self.root / directory).mkdir()
        return StageResult(stage, directory, inputs, release=__version__)

    def is_complete(self, result: StageResult) -> bool:
        """Return True if every row and every required file of `result` still exists."""
        directory = self.root / result.directory
        has_all_rows = all(parquet.is_complete(directory / table, count) for table, count in result.row_counts.items())
        return has_all_rows and all((self.root / path).exists() for path in result.required_files)

    def restrict_permissions(self) -> None:
        """Deny other users access to the private directories, whoever created them."""
        for name in PRIVATE_DIRECTORIES:
            if self.root.is_posix and (self.root / name).exists():
                restrict_permissions((self.root / name).uri)

    @contextlib.contextmanager
    def lock(self, wait_seconds: float) -> Iterator[None]:
        """Hold an exclusive lock on the output. The OS releases it when the process dies, so it is never stale."""
        self.root.mkdir()
        if not self.root.is_posix:
            yield
            return
        from filelock import FileLock, Timeout

        lock_file = self.root / ".lock"
        try:
            with FileLock(lock_file.uri, timeout=wait_seconds):
                restrict_permissions(lock_file.uri)
                yield
        except Timeout:
            raise BusyError(f"another run is writing to {self.root}; try later, or set output.wait_seconds") from None

    def delete_unused(self, expired: list[str]) -> None:
        """Delete the `expired` directories that are under `store/`, and any that failed runs left there.

        A leased table is kept until a later call finds that its lease has ended.
        """
        manifest = self.read_manifest()
        in_use = {result.directory for result in [*manifest.records, *self.read_pending().values()]}
        candidates = {directory for directory in expired if directory.startswith("store/")}
        for entry in (self.root / "store").list_entries():
            match = _RESULT_DIRECTORY.fullmatch(entry.name)
            if match and (self.root.is_posix or time.time() - int(match["timestamp"]) > _ABANDONED_SECONDS):
                candidates.add(f"store/{entry.name}")
        for directory in candidates - in_use - set(manifest.superseded):
            delete_unleased(self.root / directory)
