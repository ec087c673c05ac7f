"""The `patient_vectors` stage: each patient as the mean of their codes' vectors."""

from dataclasses import dataclass
from functools import partial

from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.embedding.embeddings import Embeddings, normalize_rows
from claims_spark.embedding.patient_vectors import compute_patient_vectors
from claims_spark.outputs.schemas import EMBEDDINGS, PATIENT_VECTOR_ROWS
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage
from claims_spark.records.history import EventsOnly
from claims_spark.stages.ingest import HISTORIES
from claims_spark.stages.shared.drug_roll_up import (
    INGREDIENTS,
    read_rolled_up_histories,
)


@dataclass(frozen=True)
class PatientVectorSummary:
    patients: int


def run_patient_vectors(context: StageContext[None]) -> PatientVectorSummary:
    embeddings = Embeddings(context.read_table(EMBEDDINGS.name))
    conditions = embeddings.conditions
    vocabulary = Vocabulary.from_codes(conditions.codes, embeddings.equivalent_codes)
    average = partial(compute_patient_vectors, vocabulary, normalize_rows(conditions.vectors))
    rows = read_rolled_up_histories(context, EventsOnly).map(average)
    return PatientVectorSummary(context.write_table(PATIENT_VECTOR_ROWS, rows))


PATIENT_VECTORS = Stage(
    name="patient_vectors",
    version=4,
    get_settings=lambda config: None,
    run=run_patient_vectors,
    summary=PatientVectorSummary,
    tables=(PATIENT_VECTOR_ROWS,),
    reads=(f"{HISTORIES}.events", INGREDIENTS, EMBEDDINGS.name),
    is_enabled=lambda config: config.embedding.patient_vectors,
)
