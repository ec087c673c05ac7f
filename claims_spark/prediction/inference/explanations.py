"""The reasons for a patient's high score, as phrases for clinical staff."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, group_indices_by_key, to_epoch_months
from claims_spark.prediction.features.ablation import FeatureAblations, Predictor
from claims_spark.prediction.features.code_labels import NO_ENTRY, choose_entries, describe_categories, describe_code
from claims_spark.prediction.features.encoder import EncodedBatch, FeatureEncoder
from claims_spark.prediction.features.families.codes import RECENCY
from claims_spark.prediction.features.families.drug_supply import find_lapses
from claims_spark.prediction.features.families.labs import LabReason
from claims_spark.prediction.features.sparse_matrices import build_indicator_matrix
from claims_spark.prediction.inference.contributions import compute_credibility
from claims_spark.terminology.conditions import compute_severity
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.systems.registry import parse_code_token

_MONTHS = "January February March April May June July August September October November December".split()
# In the choice among a category's codes, a point of a comorbidity index counts as this much of the logit.
_LOGIT_PER_SEVERITY_POINT = 0.05


@dataclass(frozen=True)
class ReasonFormatter:
    """Formats the reasons of one batch of `patients`. In a forecast, a code has the month of its last claim."""

    predict: Predictor
    features: FeatureEncoder
    descriptions: Descriptions
    patients: pa.RecordBatch
    encoded: EncodedBatch

    def _measure_entries(self, rows: Array, categories: Array) -> Array:
        """Return what each entry of `encoded.codes` adds to the comorbidity indices and to the logit.

        The logit is measured only if the entry is one of several in a pair of `rows` and `categories`.
        """
        codes = self.encoded.codes
        severity = np.array([compute_severity(parse_code_token(token)) for token in codes.tokens.to_pylist()], float)
        strength = _LOGIT_PER_SEVERITY_POINT * severity[codes.token_indices]
        keys = np.where(
            codes.category_columns >= 0, codes.row_indices * codes.category_count + codes.category_columns, -1
        )
        entries = np.flatnonzero(np.isin(keys, rows * codes.category_count + categories))
        _, inverse, sizes = np.unique(keys[entries], return_inverse=True, return_counts=True)
        entries = entries[(sizes[inverse] > 1) & (codes.columns[entries, 1] >= codes.category_count)]
        if len(entries):
            measured_rows, indices = np.unique(codes.row_indices[entries], return_inverse=True)
            matrix = self.encoded.matrix[measured_rows]
            reasons, columns = codes.columns[entries].T
            removed = build_indicator_matrix(np.arange(len(columns) + 1), columns, matrix.shape[1])
            increases = self.predict(matrix)[indices] - self.predict(
                matrix, FeatureAblations(indices, reasons, self.features.add_code_vectors(removed))
            )
            strength[entries] += increases * compute_credibility(self.features)[columns]
        return strength

    def _format_categories(self, rows: Array, categories: Array) -> pa.Array:
        """Name each row's most telling code in its category, or else the drug or group."""
        codes, features = self.encoded.codes, self.features
        entries = choose_entries(codes, rows, categories, self._measure_entries(rows, categories))
        names = describe_categories(codes, categories, entries, self.descriptions)
        if not features.lookback_days or not len(rows):
            return names
        recency = self.encoded.matrix[rows, features.column_by_name[f"{RECENCY} {features.categories[0]}"] + categories]
        own_days_ago = self.patients["code_days_ago"].flatten().to_numpy()[entries]
        days_ago = np.where(entries == NO_ENTRY, np.rint((1 - recency) * features.lookback_days), own_days_ago)
        days = self.patients["index_date"].cast(pa.int32()).to_numpy()[rows] - days_ago.astype(np.int64)
        years, months = np.divmod(to_epoch_months(days), 12)
        month_and_year = (pa.array(_MONTHS).take(months), pa.array(1970 + years).cast(pa.string()))
        phrases = pc.binary_join_element_wise(
            names, pc.binary_join_element_wise(*month_and_year, " "), ", last seen in "
        )
        is_lapsed = find_lapses(features.column_by_name, codes, self.encoded.matrix, rows, categories)
        return pc.if_else(is_lapsed, pc.binary_join_element_wise(phrases, "supply lapsed", ", "), phrases)

    def _format_family_reason(self, reason_index: int, rows: Array) -> pa.Array:
        """Return the phrases of the reason's family. That of a lab result follows the name of its test."""
        reason = self.features.reasons[reason_index]
        prefix = f"{describe_code(reason.token, self.descriptions)} " if isinstance(reason, LabReason) else ""
        phrases = self.features.describe_reason(reason_index, self.patients, rows)
        return pa.array([prefix + phrase for phrase in phrases], pa.string())

    def format_reasons(self, rows: Array, reasons: Array) -> pa.Array:
        """Return a phrase for each pair of a row in `rows` and an index in `reasons` into `features.reasons`."""
        category_count = len(self.features.categories)
        indices = [np.flatnonzero(reasons < category_count)]
        phrases = [self._format_categories(rows[indices[0]], reasons[indices[0]])]
        for reason_index, reason_rows in group_indices_by_key(reasons):
            if reason_index >= category_count:
                indices.append(reason_rows)
                phrases.append(self._format_family_reason(reason_index, rows[reason_rows]))
        return pa.concat_arrays(phrases).take(np.argsort(np.concatenate(indices)))
