"""The lists of a batch of scores: its top rows, with attributes as columns, compared with the previous batch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, to_mask
from claims_spark.errors import ConfigError, DataError, build_unknown_name_error
from claims_spark.outputs.batches import SCORES_TABLE, PublishedBatch, list_batches
from claims_spark.outputs.reader import TableReader
from claims_spark.outputs.schemas import SCORES
from claims_spark.prediction.inference.flags import UNRANKED_FLAGS
from claims_spark.storage.arrow_types import BOOLEAN, COUNT, DATE, STRING
from claims_spark.storage.external_sort import sort_on_disk

_ATTRIBUTES = "attributes"
_COLUMNS = {name: data_type for name, data_type in SCORES.columns.items() if name != _ATTRIBUTES}
_COLUMNS |= {"is_new": BOOLEAN, "previous_rank": COUNT, "previous_as_of": DATE}
_RANK_ORDER = [("rank", "ascending"), ("patient_id", "ascending")]
_RANK_COLUMNS = ["patient_id", "rank", "flags", "horizon_days"]


@dataclass(frozen=True)
class ListOptions:
    """The `top` rows of one `horizon` or of each, compared with the batch of the date `since` or else the previous one.

    With `dropped`, the rows are those of the patients who were in the previous top and are not in this one.
    """

    top: int | None = None
    horizon: int | None = None
    since: date | None = None
    dropped: bool = False

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise ConfigError(f"--top takes a positive number of rows, but is {self.top}")
        if self.dropped and self.top is None:
            raise ConfigError("--dropped lists the patients who left the top N, and needs --top N")


def _find_ranked(rows: pa.Table) -> BoolArray:
    flags = rows["flags"].combine_chunks()
    is_unranked = to_mask(pc.is_in(flags.flatten(), pa.array(UNRANKED_FLAGS)))
    return np.asarray(np.bincount(pc.list_parent_indices(flags).to_numpy()[is_unranked], minlength=len(rows)) == 0)


@dataclass(frozen=True)
class _RankedList:
    """The rows of one `batch` at one `horizon`, which is None outside a forecast and in a batch of an older release."""

    reader: TableReader
    batch: PublishedBatch
    horizon: int | None

    def read_chunks(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        for chunk in map(pa.table, self.reader.batches(SCORES_TABLE, columns)):
            yield chunk if self.horizon is None else chunk.filter(pc.field("horizon_days") == self.horizon)

    def read_top(self, top: int) -> pa.Table:
        """Return the first `top` ranked rows, holding one chunk at a time."""
        best = SCORES.schema.empty_table()
        # A rank is one more than the number of higher scores, so no row of the top has a greater rank than `top`.
        for chunk in filter(len, (chunk.filter(pc.field("rank") <= top) for chunk in self.read_chunks())):
            candidates = pa.concat_tables([best, chunk.filter(_find_ranked(chunk)).cast(SCORES.schema)])
            best = candidates.sort_by(_RANK_ORDER).slice(0, top)
        return best

    def look_up_ranks(self, patient_ids: pa.ChunkedArray) -> Array:
        """Return the rank of each of `patient_ids`, or 0 for a patient who is absent or unranked."""
        ranks = np.zeros(len(patient_ids), np.int64)
        for chunk in filter(len, self.read_chunks(_RANK_COLUMNS)):
            indices = pc.index_in(chunk["patient_id"], patient_ids.combine_chunks()).fill_null(-1).to_numpy()
            is_match = (indices >= 0) & _find_ranked(chunk)
            ranks[indices[is_match]] = chunk["rank"].to_numpy()[is_match]
        return ranks

    def look_up_rows(self, patient_ids: pa.ChunkedArray) -> pa.Table:
        """Return a row for each of `patient_ids`. That of an absent patient has only the id and the list's keys."""
        is_requested = pc.field("patient_id").isin(patient_ids.combine_chunks())
        matches = [chunk.filter(is_requested).cast(SCORES.schema) for chunk in self.read_chunks()]
        rows = pa.concat_tables([SCORES.schema.empty_table(), *matches])
        rows = rows.take(pc.index_in(patient_ids, rows["patient_id"].combine_chunks()))
        batch = self.batch
        keys = {"target": batch.target, "model_id": batch.model_id, "as_of": batch.as_of, "data": batch.data_digest}
        constants = {
            name: pa.repeat(value, len(rows)) for name, value in (keys | {"horizon_days": self.horizon}).items()
        }
        columns = {name: rows[name] for name in rows.column_names} | constants | {"patient_id": patient_ids}
        return pa.table(columns).cast(SCORES.schema)


def _split_by_horizon(results: TableReader, batch: PublishedBatch) -> list[_RankedList]:
    reader = results.restrict_to(batch.result)
    chunks = reader.batches(SCORES_TABLE, ["horizon_days"])
    horizons = {days for chunk in chunks for days in chunk["horizon_days"].unique().to_pylist()}
    return [_RankedList(reader, batch, days) for days in sorted(horizons)]


def _select_lists(results: TableReader, batches: Sequence[PublishedBatch], horizon: int | None) -> list[_RankedList]:
    lists = [each for batch in batches for each in _split_by_horizon(results, batch)]
    selected = [each for each in lists if horizon in (None, each.horizon)]
    if horizon is not None and not selected:
        horizons = ", ".join(map(str, sorted({each.horizon for each in lists if each.horizon})))
        advice = f"set it to one of {horizons}" if horizons else "they have no horizon_days, so leave it out"
        raise DataError(f"--horizon is {horizon}, but the scores have no such horizon; {advice}")
    return selected


def _find_previous(results: TableReader, current: _RankedList, since: date | None) -> _RankedList | None:
    """Return the same target's list of the latest earlier date, or of `since`. Its last publication counts.

    A list without a horizon is comparable with any.
    """
    batches = [
        batch
        for batch in list_batches(results.root, results.manifest, SCORES_TABLE)
        if batch.target == current.batch.target and batch.as_of < current.batch.as_of
    ]
    if since and all(batch.as_of != since for batch in batches):
        dates = ", ".join(sorted({str(batch.as_of) for batch in batches})) or "none"
        raise DataError(f"--since is {since}, but the earlier dates of {current.batch} are: {dates}")
    batches = [batch for batch in batches if since in (None, batch.as_of)]
    for batch in sorted(batches, key=lambda batch: (batch.as_of, batch.result.publication_order), reverse=True):
        for candidate in reversed(_split_by_horizon(results, batch)):
            if current.horizon is None or candidate.horizon in (None, current.horizon):
                return candidate
    return None


def _append_comparison(rows: pa.Table, previous: _RankedList | None, top: int | None) -> pa.Table:
    """Append `is_new`, `previous_rank` and `previous_as_of`, which are null if there is no `previous` list."""
    ranks = previous.look_up_ranks(rows["patient_id"]) if previous else np.zeros(len(rows), np.int64)
    if previous is None:
        is_new = pa.nulls(len(rows), BOOLEAN)
    elif top is None:
        is_new = pa.array((ranks == 0) & _find_ranked(rows))
    else:
        is_new = pc.invert(pc.is_in(rows["patient_id"], previous.read_top(top)["patient_id"].combine_chunks()))
    rows = rows.append_column("is_new", is_new).append_column("previous_rank", pa.array(ranks, mask=ranks == 0))
    return rows.append_column(
        "previous_as_of", pa.repeat(pa.scalar(previous and previous.batch.as_of, DATE), len(rows))
    )


def _read_list(current: _RankedList, previous: _RankedList | None, options: ListOptions) -> Iterable[pa.Table]:
    if options.top is None:
        return sort_on_disk(current.read_chunks(), SCORES.schema, _RANK_ORDER)
    rows = current.read_top(options.top)
    if not options.dropped:
        return [rows]
    previous_ids = (previous.read_top(options.top) if previous else rows)["patient_id"]
    return [current.look_up_rows(previous_ids.filter(pc.invert(pc.is_in(previous_ids, rows["patient_id"]))))]


def _name_attribute_columns(lists: Sequence[_RankedList]) -> dict[str, str]:
    """Map each attribute of `lists` to its column: its own name, with a prefix if a column of `scores` has that."""
    chunks = (next(filter(len, each.reader.batches(SCORES_TABLE, [_ATTRIBUTES]))) for each in lists)
    names = (name for chunk in chunks for name, _ in chunk[_ATTRIBUTES][0].as_py() or ())
    return {name: f"attribute_{name}" if name.casefold() in _COLUMNS else name for name in names}


def read_worklists(
    results: TableReader, batches: Sequence[PublishedBatch], options: ListOptions
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the schema and the rows of the lists of `batches`, one after another, each in rank order."""
    lists = _select_lists(results, batches, options.horizon)
    pairs = [(current, _find_previous(results, current, options.since)) for current in lists]
    attributes = _name_attribute_columns(lists)
    schema = pa.schema(_COLUMNS | dict.fromkeys(attributes.values(), STRING))

    def generate_rows() -> Iterator[pa.Table]:
        for current, previous in pairs:
            for chunk in filter(len, _read_list(current, previous, options)):
                rows = _append_comparison(chunk, previous, options.top)
                for name, column in attributes.items():
                    rows = rows.append_column(column, pc.map_lookup(rows[_ATTRIBUTES], name, "first"))
                yield rows.select(schema.names).cast(schema)

    return schema, generate_rows()


def read_worklist(results: TableReader, target: str | None, as_of: date | str | None, options: ListOptions) -> pa.Table:
    """Return the lists of the current batch of `target` or of every target, or of their last batch of `as_of`."""
    batches = {batch.target: batch for batch in results.select_batches(SCORES_TABLE, as_of)}
    if target is not None and target not in batches:
        raise build_unknown_name_error("scored target", target, batches)
    schema, chunks = read_worklists(results, [batches[target]] if target else list(batches.values()), options)
    return pa.concat_tables([schema.empty_table(), *chunks])
