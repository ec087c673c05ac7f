"""The columns that explain a list of scores. Reasons cost several times as much as scores, so only its top has them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array, build_list_column, to_mask
from claims_spark.prediction.features.extraction import combine_to_batch
from claims_spark.prediction.features.sparse_matrices import build_multi_hot
from claims_spark.prediction.inference.contributions import compute_contributions, select_reasons
from claims_spark.prediction.inference.explanations import ReasonFormatter
from claims_spark.prediction.inference.member_details import MemberDetails
from claims_spark.prediction.inference.ranking import RankPlan, ScoredPatients
from claims_spark.prediction.models.fitted_model import FittedModel

_MIN_EXPLAINED_PATIENTS = 20_000


@dataclass(frozen=True)
class Explainer:
    """Adds every patient's `details`, and the reasons of those in the top `fraction` of `ranks` at any horizon."""

    model: FittedModel
    details: MemberDetails
    ranks: RankPlan
    fraction: float

    def _find_explained_rows(self, scored: ScoredPatients) -> Array:
        predicted = scored.rows["predicted"].to_numpy().reshape(len(self.model.horizons), -1)
        limit = max(_MIN_EXPLAINED_PATIENTS, self.fraction * self.ranks.ranked_count)
        is_in_top = (self.ranks.count_patients_above(predicted) <= limit).any(axis=0)
        return np.flatnonzero(is_in_top & to_mask(scored.patients["is_explainable"]))

    def _compute_reasons(self, patients: pa.RecordBatch, indices: Array) -> tuple[sparse.csr_array, pa.Array]:
        """Return the contributions and the reasons of `patients`, which are empty except at `indices`."""
        predict, features = self.model.predict_logits, self.model.metadata.features
        explained = patients.take(indices)
        encoded = features.encode(explained)
        contributions = compute_contributions(predict, features, explained, encoded)
        rows, reasons = select_reasons(contributions, features)
        formatter = ReasonFormatter(predict, features, self.details.descriptions, explained, encoded)
        phrases = build_list_column(indices[rows], formatter.format_reasons(rows, reasons), len(patients))
        return build_multi_hot(indices, np.arange(len(indices)), (len(patients), len(indices))) @ contributions, phrases

    def explain_scores(self, scored: ScoredPatients) -> Iterator[pa.Table]:
        """Yield the rows of `scored` with the details and the `reasons`, which are those of the longest horizon."""
        patients, features = combine_to_batch(scored.patients), self.model.metadata.features
        contributions = sparse.csr_array((len(patients), len(features.reasons)))
        reasons = build_list_column(np.zeros(0, np.int64), pa.array([], pa.string()), len(patients))
        if len(indices := self._find_explained_rows(scored)):
            contributions, reasons = self._compute_reasons(patients, indices)
        columns = self.details.build_columns(patients, features.resolve_codes(patients["codes"]), contributions)
        rows = scored.rows
        for name, column in (columns | {"reasons": reasons}).items():
            rows = rows.append_column(name, pa.chunked_array([column] * len(self.model.horizons)))
        yield rows
