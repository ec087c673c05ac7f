import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from claims_spark.embedding.cooccurrence.counting import CooccurrenceWindow, Timeline, count_pairs, merge_counts
from claims_spark.embedding.cooccurrence.matrix import WEIGHT_UNIT, BlockLayout, merge_row_totals
from tests.helpers.support import (
    build_input_config,
    count_pairs_naively,
    generate_random_events,
    run_pipeline,
    write_input_file,
)

WINDOWS = st.builds(
    CooccurrenceWindow, st.sampled_from(["closest", "sequence", "days", "patient"]), st.integers(1, 40), st.booleans()
)
CODES = 12
# The two factors of a weight under `closest` are each rounded to a few thousand steps.
TOLERANCES = {"closest": 2e-3}


def count_in_tasks(events, window, blocks, tasks):
    """Count pairs with the patients partitioned over `tasks` tasks, and return the merged blocks."""
    layout, partitions = BlockLayout(CODES, blocks), {}
    for task in range(tasks):
        task_events = sorted(
            (int(key[1:]), day, int(code[1:])) for key, day, code in events if int(key[1:]) % tasks == task
        )
        patient, day, code = zip(*task_events, strict=True)
        days = np.array(day, "datetime64[D]").astype(np.int32)
        timeline = Timeline(np.array(patient, np.int32), days, np.array(code, np.int32))
        for index, partition in count_pairs(timeline, window, layout):
            partitions.setdefault(index, []).append(partition)
    return [block for block_partitions in partitions.values() for block in merge_counts(block_partitions)]


@given(st.integers(0, 10**6), WINDOWS, st.integers(1, 5), st.integers(1, 3))
def test_kernels_match_naive_count_for_any_partitioning(seed, window, blocks, tasks):
    events = generate_random_events(seed, patients=8, codes=CODES)
    counted = count_in_tasks(events, window, blocks, tasks)
    weights, patients = {}, {}
    for block in counted:
        pairs = block.pairs
        for a, b, weight, count in zip(block.entry_rows, pairs.columns, pairs.weights, pairs.patients, strict=True):
            for pair in ((f"c{a}", f"c{b}"), (f"c{b}", f"c{a}")):
                weights[pair] = count if window.window_type == "patient" else weight / WEIGHT_UNIT
                patients[pair] = count
    expected_weights, expected_patients = count_pairs_naively(events, window)
    assert weights == pytest.approx(expected_weights, rel=TOLERANCES.get(window.window_type, 1e-5))
    assert patients == expected_patients
    with_code = [len({patient for patient, _, code in events if code == f"c{index}"}) for index in range(CODES)]
    assert merge_row_totals(counted).patients.tolist() == with_code
    if window.window_type != "patient":
        row_sums = [sum(weight for (a, _), weight in weights.items() if a == f"c{index}") for index in range(CODES)]
        assert merge_row_totals(counted).weights / WEIGHT_UNIT == pytest.approx(row_sums)


@pytest.mark.parametrize(
    ("window", "settings"),
    [
        (CooccurrenceWindow("sequence", 3, True), {"width": 3, "self_pairs": True}),
        (CooccurrenceWindow("closest", 200), {"reach_days": 200}),
        (CooccurrenceWindow("days", 5), {"window_days": 5}),
        (CooccurrenceWindow("patient"), {}),
    ],
)
def test_counts_are_invariant_to_order_partitioning_and_engine(spark, tmp_path, window, settings):
    events = [
        *generate_random_events(1),
        *((patient, day, "rare") for patient, day, _ in generate_random_events(2)[:4]),
    ]
    expected, _ = count_pairs_naively([event for event in events if event[2] != "rare"], window)
    tables = []
    for engine, events_per_task in (("embedded", 50), ("spark", 10**6)):
        random.Random(engine).shuffle(events)
        write_input_file(
            tmp_path / engine, "claims.csv", "id,day,dx\n" + "".join("{},{},{}\n".format(*row) for row in events)
        )
        config = build_input_config(
            tmp_path / engine, {"system": "made_up", "date": "day"}, events_per_task=events_per_task
        )
        config["cooccurrence"] = {"window": window.window_type, **settings}
        rows = run_pipeline(config, "cooccurrence", engine=engine).table("cooccurrences").to_pylist()
        assert len(rows) == len({frozenset(pair) for pair in expected})
        tables.append({(row["code_a"].lower(), row["code_b"].lower()): row["weight"] for row in rows})
    assert tables[0] == tables[1]
    both_ways = tables[0] | {(b, a): weight for (a, b), weight in tables[0].items()}
    assert both_ways == pytest.approx(expected, rel=TOLERANCES.get(window.window_type, 1e-6))
