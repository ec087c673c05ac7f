"""Which patients a saved model can be measured on, and the counts of those who were evaluated and excluded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, to_mask
from claims_spark.prediction.cohort.splits import Splits
from claims_spark.prediction.datasets.training_ids import MarkedFeatureRows
from claims_spark.prediction.models.fitted_model import ModelMetadata

_NO_TRAINING_IDS = "The list of the patients who trained this model is not beside it, so none could be left out."


def find_later_rows(metadata: ModelMetadata, rows: pa.RecordBatch) -> BoolArray:
    """Return a mask of the `rows` whose horizon begins after the last day that the model was trained on."""
    if not (metadata.forecast and metadata.trained_until):
        return np.zeros(len(rows), np.bool_)
    return to_mask(pc.greater_equal(rows["index_date"], metadata.trained_until))


def unmark_later_rows(metadata: ModelMetadata, block: MarkedFeatureRows) -> Iterator[MarkedFeatureRows]:
    """Yield `block` with `has_trained` cleared in the later rows, because no outcome of theirs was trained on."""
    yield replace(block, has_trained=block.has_trained & ~find_later_rows(metadata, block.rows))


def select_unseen_rows(splits: Splits, block: MarkedFeatureRows) -> tuple[pa.RecordBatch, Array]:
    """Return the rows that a model or one of its folds did not train on, and that fold, or -1 for the whole model."""
    folds = np.where(block.has_trained, splits.find_holdout_folds(block.rows["slice"].to_numpy()), -1)
    indices = np.flatnonzero(~block.has_trained | splits.is_cross_validated)
    return block.rows.take(indices), folds[indices]


@dataclass(frozen=True)
class PatientCounts:
    """The first four counts add up to the patients of the claims.

    Attributes:
        evaluated: Patients whose outcome was compared with a prediction.
        not_eligible: Patients who fail a rule on enrollment, history or death.
        trained_model: Patients who were left out because they trained the model.
        no_outcome: Patients who already had the target, were lost to follow-up, or had too few codes.
        held_out_by_fold: Eligible patients who trained a cross-validated model, and whom one fold held out.
        id_collisions: Eligible patients who have a training patient's id but another sex or age, and were kept.
    """

    evaluated: int
    not_eligible: int
    trained_model: int
    no_outcome: int
    held_out_by_fold: int
    id_collisions: int

    def describe(self, has_list: bool, is_later: bool, format_count: Callable[[int], str] = "{:,}".format) -> str:
        """Return the counts as sentences.

        `has_list` says whether the list of training patients was found, and `is_later` whether it was not needed.
        """
        reasons = {
            "who trained this model": self.trained_model,
            "who were not eligible on that day": self.not_eligible,
            "who already had the target, were lost to follow-up or had too few codes": self.no_outcome,
        }
        exclusions = "; ".join(f"{format_count(count)} {reason}" for reason, count in reasons.items() if count)
        sentences = [f"Patients measured: {format_count(self.evaluated)}. Left out: {exclusions or 'none'}."]
        if is_later:
            sentences.append("The horizon begins after the training period, so the training patients count too.")
        elif not has_list:
            sentences.append(_NO_TRAINING_IDS)
        elif self.held_out_by_fold:
            sentences.append(
                f"Of the eligible, {format_count(self.held_out_by_fold)} trained this model, and each was predicted by "
                "the one fold that held them out."
            )
        elif not self.trained_model:
            sentences.append("No eligible patient was found in the list of those who trained this model.")
        if self.id_collisions:
            collisions = format_count(self.id_collisions)
            sentences.append(f"Kept as other people: {collisions} with a training patient's id but another sex or age.")
        return " ".join(sentences)
