from collections import defaultdict

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.prediction.datasets.training_ids import TrainingIdJoin, hash_patients
from claims_spark.prediction.features.extraction import FeatureRows, combine_to_batch

ID_BLOCKS = st.lists(st.lists(st.integers(0, 30).map(str), max_size=20), max_size=4)


def build_rows(ids):
    types = {"age": pa.int32(), "sex": pa.string(), "index_date": pa.date32()}
    null_columns = {name: pa.nulls(len(ids), dtype) for name, dtype in types.items()}
    return pa.table(
        {"patient_id": pa.array(ids, pa.string()), "slice": pa.array([0] * len(ids), pa.int8()), **null_columns}
    )


@given(ID_BLOCKS, ID_BLOCKS, st.integers(1, 7))
def test_join_marks_exactly_training_patients_and_keeps_all_rows(patient_id_blocks, training_id_blocks, task_count):
    join, chunks_by_task = TrainingIdJoin(task_count), defaultdict(list)
    for ids in patient_id_blocks:
        for task, chunk in join.partition_rows(FeatureRows(build_rows(ids), counts=None)):
            chunks_by_task[task].append(chunk)
    for ids in training_id_blocks:
        for task, chunk in join.partition_ids(hash_patients(combine_to_batch(build_rows(ids)))):
            chunks_by_task[task].append(chunk)

    marks = [
        mark
        for chunks in chunks_by_task.values()
        for block in join.mark_rows(chunks)
        for mark in zip(block.rows["patient_id"].to_pylist(), block.has_trained.tolist(), strict=True)
    ]

    training_ids = {patient for ids in training_id_blocks for patient in ids}
    assert sorted(marks) == sorted((patient, patient in training_ids) for ids in patient_id_blocks for patient in ids)
