"""Publication of finished results at their documented paths: symlinks, Delta tables, catalog names and the report."""

import os
from dataclasses import replace
from urllib.parse import quote

from claims_spark.config.root import OutputConfig
from claims_spark.engine.base import Engine
from claims_spark.errors import DataError
from claims_spark.outputs.batches import CURRENT_SCORES, SCORES_TABLE, list_batches, select_current
from claims_spark.outputs.report_files import copy_report
from claims_spark.outputs.schemas import get_public_tables
from claims_spark.storage.manifest import CopyRecords, Manifest, StageResult
from claims_spark.storage.output_store import OutputStore
from claims_spark.storage.path import StoragePath


def _update_copies(engine: Engine, output: OutputConfig, manifest: Manifest, changed: Manifest) -> CopyRecords:
    """Update the Delta and catalog copies of `changed`, which is a subset of `manifest`, and return their records."""
    if output.format != "delta" and not output.catalog_schema:
        return {}
    from claims_spark.engine.spark.engine import SparkEngine
    from claims_spark.outputs.catalog import TableCopier

    assert isinstance(engine, SparkEngine), "a config with Delta or a catalog always runs on Spark"
    return TableCopier(engine, output, manifest).copy_tables(changed)


def _build_links(root: StoragePath, manifest: Manifest) -> dict[str, str]:
    """Return the target of each symlink under `tables/`."""
    public = get_public_tables()
    links: dict[str, str] = {}
    for result in manifest.stages.values():
        links |= {table: f"../{result.directory}/{table}" for table in result.row_counts if table in public}
    for batch, result in manifest.batches.items():
        tables = [table for table in result.row_counts if table in public]
        links |= {f"{table}/batch={batch}": f"../../{result.directory}/{table}" for table in tables}
    # One link for each target, so that a new batch replaces the previous one atomically.
    for current in select_current(list_batches(root, manifest, SCORES_TABLE)):
        name = f"{CURRENT_SCORES}/list={quote(current.target, safe='')}"
        links[name] = f"../../{current.result.directory}/{SCORES_TABLE}"
    return links


def _validate_link_paths(root: StoragePath, manifest: Manifest) -> None:
    for name in _build_links(root, manifest) if root.is_posix else ():
        path = root / "tables" / name
        # Copying an output directory can turn its symlinks into directories.
        if path.exists() and not os.path.islink(path):
            raise DataError(
                f"{path} is in the way of a link that claims-spark keeps there; move it, or choose another output"
            )


def _replace_symlink(link: StoragePath, target: str, temporary_path: StoragePath) -> None:
    """Point `link` at `target` atomically, by renaming a new link at `temporary_path`."""
    if os.path.islink(link) and os.readlink(link) == target:
        return
    link.parent.mkdir()
    if os.path.islink(temporary_path):
        os.unlink(temporary_path)
    os.symlink(target, temporary_path)
    os.replace(temporary_path, link)


def _link_tables(root: StoragePath, manifest: Manifest) -> None:
    if not root.is_posix:
        return
    links = _build_links(root, manifest)
    for name in get_public_tables().keys() - links.keys():
        link = root / "tables" / name
        if os.path.islink(link) and os.readlink(link).startswith("../store/"):
            os.unlink(link)
    for name, target in links.items():
        _replace_symlink(root / "tables" / name, target, root / "tables/.link")


def _update_batch_report(store: OutputStore, manifest: Manifest) -> None:
    if manifest.batches:
        # An output without batches does not pay for importing Jinja and the report's modules.
        from claims_spark.outputs.batch_report import update_batch_report

        update_batch_report(store.root, manifest)


def publish_stages(store: OutputStore, manifest: Manifest, output: OutputConfig, engine: Engine) -> None:
    """Make `manifest` the output's current set. The previous set stays readable until the next change."""
    previous = store.read_manifest()
    _validate_link_paths(store.root, manifest)
    copies = manifest.copies | _update_copies(engine, output, manifest, manifest)
    dropped = {result.directory for result in previous.records} - {result.directory for result in manifest.records}
    manifest = replace(manifest, copies=copies, superseded=sorted(dropped) or manifest.superseded)
    if manifest != previous:
        store.write_manifest(manifest)

    _link_tables(store.root, manifest)
    if "report" in manifest.stages:
        copy_report(store.root, manifest.stages["report"], previous.get_last_result("report"))
        _update_batch_report(store, manifest)
    pending = store.read_pending()
    unpublished = {name: result for name, result in pending.items() if result not in manifest.records}
    if unpublished != pending:
        store.write_pending(unpublished)
    store.delete_unused(previous.superseded)


def publish_batch(store: OutputStore, name: str, batch: StageResult, output: OutputConfig, engine: Engine) -> None:
    """Publish `batch` as the newest, replacing the record of any batch with this `name`. No stage is touched."""
    manifest = store.read_manifest()
    other_sequences = [other.sequence for other_name, other in manifest.batches.items() if other_name != name]
    batch = manifest.batches[name] = replace(batch, sequence=max(other_sequences, default=0) + 1)
    _validate_link_paths(store.root, manifest)
    store.write_batch(name, batch, _update_copies(engine, output, manifest, Manifest(batches={name: batch})))
    _link_tables(store.root, manifest)
    _update_batch_report(store, manifest)
    store.delete_unused([])
