"""The comorbidities that the report may show: all of them, or the strongest of each code if they are too many."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array
from claims_spark.embedding.cooccurrence.vocabulary import build_code_tokens
from claims_spark.privacy.cell_suppression import is_small_count, round_count, round_significant
from claims_spark.privacy.export_rules import ExportContext, drop_small_groups, read_floats
from claims_spark.report.sections.codes import VisibleCodes
from claims_spark.terminology.systems.registry import format_code_token

_FALSE_DISCOVERY_RATE = 0.05
_MAX_PAIRS = 150_000
# At most this many pairs are held in memory while the table is read.
_MAX_CANDIDATE_PAIRS = 3_000_000
_FEATURED_PAIR_COUNT = 50
_MIN_FEATURED_PATIENTS = 50
_STATISTIC_COLUMNS = ["patients", "relative_risk", "lower", "upper", "shrunken_risk", "crosses_groups", "coding_rule"]


@dataclass(frozen=True)
class ComorbidityPairs:
    """A `table` of pairs of visible codes `a` and `b`, in descending order of shrunken risk.

    It has the strongest `max_per_code` pairs of each code, out of that code's entry of `pair_counts`.
    """

    table: pd.DataFrame
    max_per_code: int
    pair_counts: Array

    @classmethod
    def from_batches(
        cls, batches: Iterable[pa.RecordBatch], visible: VisibleCodes, context: ExportContext
    ) -> "ComorbidityPairs":
        """Select the significant pairs in `batches` that reveal no small cell."""
        tokens = pa.array(map(format_code_token, visible.conditions), pa.string())
        kept = pd.DataFrame({name: pd.Series(dtype=float) for name in ["a", "b", "first", *_STATISTIC_COLUMNS]})
        pending: list[pd.DataFrame] = []
        pair_counts = np.zeros(len(visible), np.int64)
        rank_limit = min(len(visible), _MAX_CANDIDATE_PAIRS // len(visible))
        for batch in batches:
            batch_pairs = _select_shareable_pairs(batch, tokens, context)
            pair_counts += np.bincount(batch_pairs[["a", "b"]].to_numpy(np.int64).ravel(), minlength=len(visible))
            pending.append(batch_pairs)
            # Sorting millions of kept pairs again for every batch would take quadratic time.
            if sum(map(len, pending)) >= len(kept):
                kept = _select_strongest_per_code([kept, *pending], rank_limit)
                pending = []
        kept = _select_strongest_per_code([kept, *pending], rank_limit)
        ranks = _compute_min_ranks(kept)
        pairs_up_to_rank = np.bincount(ranks, minlength=rank_limit).cumsum()
        max_per_code = max(1, int((pairs_up_to_rank <= _MAX_PAIRS).sum()))
        table = kept[ranks < max_per_code].astype({"a": int, "b": int}).reset_index(drop=True)
        return cls(table, max_per_code, pair_counts)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_dated(self) -> bool:
        return bool(self.table.coding_rule.notna().any())

    def build_script_data(self, visible: VisibleCodes) -> dict[str, Any]:
        """Return parallel lists with one item for each pair, and lists of pair indices.

        An infinite risk is None. `first` is 1 if `a` usually comes first, 2 if `b` does, and else 0.
        """
        return {
            "a": self.table.a.tolist(),
            "b": self.table.b.tolist(),
            "patients": list(map(round_count, self.table.patients)),
            "risk": list(map(_round_risk, self.table.relative_risk)),
            "lower": list(map(_round_risk, self.table.lower)),
            "upper": list(map(_round_risk, self.table.upper)),
            "first": self.table["first"].astype(int).tolist() if self.is_dated else None,
            "codedTogether": np.flatnonzero(self.table.coding_rule == 1).tolist(),
            "featured": self._select_featured_pairs(visible),
            "perCode": self.max_per_code,
            "totals": self.pair_counts.tolist(),
        }

    def _select_featured_pairs(self, visible: VisibleCodes) -> list[int]:
        """Return the strongest frequent pairs of diagnoses that cross groups and are not coding rules.

        Each code is used once, so that the top of the table is not filled by one cluster.
        """
        table = self.table
        is_candidate = (table.crosses_groups != 0) & (table.coding_rule != 1)
        is_candidate &= table.patients >= _MIN_FEATURED_PATIENTS
        if visible.is_diagnosis.any():
            is_candidate &= visible.is_diagnosis[table.a] & visible.is_diagnosis[table.b]
        featured: list[int] = []
        used_rows: set[int] = set()
        for index, a, b in table.loc[is_candidate, ["a", "b"]].itertuples():
            if used_rows.isdisjoint((a, b)) and len(featured) < _FEATURED_PAIR_COUNT:
                used_rows.update((a, b))
                featured.append(index)
        return featured


def _select_shareable_pairs(batch: pa.RecordBatch, tokens: pa.Array, context: ExportContext) -> pd.DataFrame:
    """Return the significant pairs of `tokens` in `batch` as floats. `a` and `b` are indices into `tokens`."""
    is_significant = pc.less(batch["q_value"], _FALSE_DISCOVERY_RATE)
    rows = _drop_small_cells(pa.table(batch).filter(is_significant), context)
    columns = {side: pc.index_in(build_code_tokens(rows, f"_{side}"), tokens) for side in "ab"}
    columns |= {name: rows[name].cast(pa.float64()) for name in _STATISTIC_COLUMNS}
    columns["first"] = pc.index_in(rows["first"], pa.array([None, "a", "b"]))
    return pa.table(columns).to_pandas().dropna(subset=["a", "b"]).astype(float)


def _drop_small_cells(pairs: pa.Table, context: ExportContext) -> pa.Table:
    """Keep the `pairs` whose two-by-two table has no small cell, which their risk could reveal."""
    pairs = drop_small_groups(pairs, context)
    both, with_a, with_b = (read_floats(pairs, name) for name in ("patients", "patients_a", "patients_b"))
    total = context.patient_count
    cell_counts = np.array([with_a - both, with_b - both, total - with_a - with_b + both, total - both])
    return pairs.filter(~is_small_count(cell_counts).any(axis=0))


def _select_strongest_per_code(frames: list[pd.DataFrame], rank_limit: int) -> pd.DataFrame:
    pairs = pd.concat(frames).sort_values(["shrunken_risk", "a", "b"], ascending=False)
    return pairs[_compute_min_ranks(pairs) < rank_limit]


def _compute_min_ranks(pairs: pd.DataFrame) -> Array:
    """Return the lower of each pair's two ranks: among the pairs of code `a`, and among those of code `b`."""
    codes = pd.Series(pairs[["a", "b"]].to_numpy().ravel())
    return np.asarray(codes.groupby(codes).cumcount().to_numpy(np.int64).reshape(-1, 2).min(axis=1))


def _round_risk(risk: float) -> float | None:
    if not math.isfinite(risk):
        return None
    rounded = round_significant(risk)
    return int(rounded) if rounded.is_integer() else rounded
