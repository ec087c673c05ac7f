"""The pass of `cohort` that fits the vectors of `prediction.code_vectors`."""

from functools import partial
from typing import Any

from claims_spark.embedding.cooccurrence.counting import merge_counts
from claims_spark.embedding.cooccurrence.matrix import BlockLayout
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.prediction.cohort.splits import Splits
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.features.target_features import SelectedFeatures
from claims_spark.prediction.features.vector_fitting import VectorVocabulary, append_family, fit_vector_family


def add_code_vectors(
    context: StageContext[Any], feature_rows: StoredBlocks, splits: Splits, selected: SelectedFeatures, seed: int
) -> SelectedFeatures:
    """Return `selected` with a `CodeVectorFamily` in every encoder, unless no two codes occur in the same patient."""
    vocabulary = VectorVocabulary.from_selected(selected)
    code_count = len(vocabulary.tokens)
    if code_count < 2:
        return selected
    context.set_status("fitting the code vectors")
    layout = BlockLayout(code_count, min(code_count, context.engine.compute_partition_count(code_count**2 // 2)))
    count_pairs = partial(vocabulary.count_block_pairs, splits, layout)
    counts = feature_rows.to_dataset(FeatureRows).partition_by(count_pairs, layout.block_count).map(merge_counts)
    family = fit_vector_family(vocabulary.tokens, counts.collect(), seed)
    return append_family(selected, family) if family else selected
