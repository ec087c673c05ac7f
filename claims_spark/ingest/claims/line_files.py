"""Join of line-file rows, which have no date or amount, to claim headers. It runs per partition, with no shuffle."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, build_list_column, compute_group_max, to_mask
from claims_spark.ingest.claims.payment_versions import encode_care_settings, get_most_acute
from claims_spark.ingest.counters import CounterName, Counters
from claims_spark.ingest.inference.parse_plan import SourcePlan
from claims_spark.ingest.parsing.care_settings import build_care_setting_column
from claims_spark.ingest.parsing.dictionary_column import find_missing
from claims_spark.ingest.partitioning import compact_dictionaries
from claims_spark.sources.raw_batch import RawBatch

IS_LINE_ROW = "is_line_row"


def find_line_rows(batch: RawBatch, plan: SourcePlan, claim_ids: pa.Array) -> BoolArray:
    """Return a mask of the rows of `batch` that have a claim id but empty header columns, if `line_files` is set."""
    if not plan.has_line_files:
        return np.zeros(len(batch), np.bool_)
    mask = to_mask(claim_ids.is_valid())
    for name in plan.columns.header:
        column = batch.get_column(name)
        mask = mask & find_missing(column.dictionary)[column.indices.to_numpy()]
    return mask


def _index_claims(rows: pa.Table) -> Array:
    """Return an index for each distinct patient, source and claim id."""
    keys = [rows[name].cast(pa.string()).fill_null("") for name in ("patient_id", "source", "claim_source", "claim_id")]
    return np.asarray(pc.binary_join_element_wise(*keys, "\0").combine_chunks().dictionary_encode().indices)


def _replace_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, values)


def _move_codes(rows: pa.Table, destination: Array, is_line: BoolArray) -> pa.Table:
    """Append each row's codes to those of the row `destination`, or drop them where that is -1."""
    # The header's codes come first, so that its principal diagnosis stays the claim's.
    order = np.lexsort((rows["file_position"].to_numpy(), is_line))
    order = order[destination[order] >= 0]
    lists = rows["codes"].combine_chunks().take(order)
    code_rows = destination[order][pc.list_parent_indices(lists).to_numpy()]
    has_diagnosis = to_mask(rows["has_diagnosis"]).copy()
    had_no_code = pc.list_value_length(rows["codes"]).to_numpy() == 0
    diagnosed = destination[order[has_diagnosis[order]]]
    has_diagnosis[diagnosed[had_no_code[diagnosed]]] = True
    rows = _replace_column(rows, "codes", build_list_column(code_rows, lists.flatten(), len(rows)))
    return _replace_column(rows, "has_diagnosis", pa.array(has_diagnosis))


def _count_orphans(orphans: pa.Table, sources: Sequence[str], counters: Counters) -> None:
    source = orphans["source"].to_numpy()
    code_counts = pc.list_value_length(orphans["codes"]).to_numpy()
    for index, name in enumerate(sources):
        code_count = code_counts[source == index].sum()
        counters.add(CounterName.FILTERED_ROWS, (source == index).sum(), name)
        counters.add(CounterName.FILTERED_VALUES, code_count, name)
        counters.add(CounterName.KEPT_VALUES, -code_count, name)


def join_line_rows(rows: pa.Table, sources: Sequence[str], counters: Counters) -> pa.Table:
    """Return the header rows of `rows`, each with its lines' codes and the most acute of their care settings.

    A line whose claim has no header row, as when the claim was denied, is added to `counters` as filtered.
    """
    if IS_LINE_ROW not in rows.column_names or not (is_line := to_mask(rows[IS_LINE_ROW])).any():
        return rows
    claim = _index_claims(rows)
    claim_count = int(claim.max()) + 1
    headers = np.flatnonzero(~is_line & ~to_mask(rows["is_reversal"]))
    headers = headers[np.argsort(rows["file_position"].to_numpy()[headers], kind="stable")]
    last_header = np.append(headers, -1)[compute_group_max(claim[headers], np.arange(len(headers)), claim_count, -1)]
    destination = np.where(is_line, last_header[claim], np.arange(len(rows)))
    _count_orphans(rows.filter(destination < 0), sources, counters)
    if "setting" in rows.column_names:
        names, care_setting = encode_care_settings(rows)
        line_care_setting = get_most_acute(claim[is_line], care_setting[is_line], claim_count)[claim]
        row_indices = np.tile(np.arange(len(rows)), 2)
        merged = get_most_acute(row_indices, np.concatenate([care_setting, line_care_setting]), len(rows))
        rows = _replace_column(rows, "setting", build_care_setting_column(merged, names))
    return compact_dictionaries(_move_codes(rows, destination, is_line).filter(~is_line).combine_chunks())
