"""Patient vectors from a network, and nearest-neighbor search over them."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array
from claims_spark.embedding.embeddings import normalize_rows, to_vector_column
from claims_spark.errors import ConfigError, DataError
from claims_spark.prediction.datasets.training_ids import MarkedFeatureRows
from claims_spark.prediction.models.base import Embedder
from claims_spark.prediction.models.fitted_model import FittedModel
from claims_spark.prediction.models.registry import get_estimator

_PATIENTS_PER_TABLE = 2**13


def load_patient_embedder(model: FittedModel) -> Embedder:
    metadata = model.metadata
    embed = get_estimator(metadata.model).load_embedder(model.fold_arrays[0], metadata.features, metadata.settings)
    if embed is None:
        advice = "choose a model of blend, eesae or ae_mlp"
        raise ConfigError(f"{metadata.model_id} has no network to give vectors: {advice}")
    return embed


def compute_vector_rows(model: FittedModel, feature_rows: MarkedFeatureRows) -> Iterator[pa.Table]:
    """Yield the `vector` of each patient who is not marked as a training patient."""
    embed = load_patient_embedder(model)
    indices = np.flatnonzero(~feature_rows.has_trained)
    for start in range(0, len(indices), _PATIENTS_PER_TABLE):
        patients = feature_rows.rows.take(indices[start : start + _PATIENTS_PER_TABLE])
        vectors = to_vector_column(embed(model.metadata.features.encode(patients).matrix))
        yield pa.table({"patient_id": patients["patient_id"], "vector": vectors})


def _to_matrix(batch: pa.RecordBatch) -> Array:
    return np.asarray(batch["vector"].flatten().to_numpy()).reshape(len(batch), -1)


def find_similar_patients(read_batches: Callable[[], Iterable[pa.RecordBatch]], patient: str, n: int) -> pa.Table:
    """Return the `patient_id` and `cosine` of the `n` nearest neighbors of `patient`, after mean-centering.

    `read_batches` streams the vectors, and is called twice. The lower id wins a tie.
    """
    sums, count, query = [], 0, None
    for batch in filter(len, read_batches()):
        sums.append(_to_matrix(batch).sum(axis=0, dtype=np.float64))
        count += len(batch)
        index = pc.index(batch["patient_id"], patient).as_py()
        query = _to_matrix(batch)[index] if index >= 0 else query
    if query is None:
        raise DataError("that patient has no vector: write the id as `model_vectors` has it")
    mean = np.sum(sums, axis=0) / count

    nearest = pa.schema({"patient_id": pa.string(), "cosine": pa.float32()}).empty_table()
    for batch in filter(len, read_batches()):
        cosines = normalize_rows(_to_matrix(batch) - mean) @ normalize_rows(query - mean)
        scored = pa.table({"patient_id": batch["patient_id"], "cosine": cosines})
        candidates = pa.concat_tables([nearest, scored.filter(pc.field("patient_id") != patient)])
        nearest = candidates.sort_by([("cosine", "descending"), ("patient_id", "ascending")]).slice(0, n)
    return nearest
