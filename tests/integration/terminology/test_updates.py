"""A code and its successor in ICD-10-CM's yearly updates are one condition."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from claims_spark.embedding.cooccurrence.equivalent_codes import find_equivalent_codes
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.terminology.code_sets.resolution import CodesInUse, find_leaking_categories, find_predecessor_codes
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.successions import get_predecessors, read_successions
from claims_spark.terminology.systems.icd10_tables import read_cm_order
from claims_spark.terminology.systems.registry import get_code_system
from tests.helpers.generated_claims import CODES, build_forecast_config, generate_visits, write_csv
from tests.helpers.support import run_on_rows, run_pipeline

UPDATE_DAY = (date(2021, 10, 1) - date(2014, 1, 1)).days
SUCCESSORS = {"M545": ["M5450", "M5450", "M5459"], "R05": ["R059", "R051", "R053"], "F329": ["F329", "F32A"]}


def make_codes_in_use(codes):
    return CodesInUse([("icd10cm", code) for code in codes.split()], {"icd10cm"}, Grouping())


def test_table_covers_codes_added_since_2024():
    system = get_code_system("icd10cm")
    added = [code for code in read_cm_order() if code not in system.descriptions and not system.has_subdivisions(code)]
    assert np.mean([("icd10cm", code) in read_successions() for code in added]) > 0.95


def test_predecessors_span_several_updates():
    assert get_predecessors(("icd10cm", "E78010")) == {
        ("icd10cm", "E7801"): date(2025, 10, 1),
        ("icd10cm", "E780"): date(2016, 10, 1),
    }


@pytest.mark.parametrize(
    ("selector", "codes", "expected"),
    [
        ("K76.82", "K7682 K7290 K7681", {"K7290": date(2022, 10, 1)}),
        ("N18.31", "N1831 N183 N184", {"N183": date(2020, 10, 1)}),
        ("I16", "I160 I10", {"I10": date(2016, 10, 1)}),
        ("E10", "E109 E10A0 R7303", {}),
        ("M54.5", "M545 M5450", {}),
    ],
)
def test_target_has_predecessors_only_if_it_is_new(selector, codes, expected):
    predecessors = find_predecessor_codes([selector], make_codes_in_use(codes))
    assert {code: day for (_, code), day in predecessors.items()} == expected


def test_identification_hides_predecessor_category():
    assert ("icd10cm", "K72") in find_leaking_categories(["K76.82"], make_codes_in_use("K7682 K7290"))


@pytest.mark.parametrize(
    ("trained", "scored"),
    [("M545", "M5450"), ("R05", "R051"), ("K7290", "K7682"), ("E7801", "E78010"), ("I10", "I109"), ("M5450", "M545")],
)
def test_model_encodes_code_of_another_year_as_trained_code(trained, scored):
    features = FeatureEncoder.from_tokens(f"icd10cm:{code}" for code in (trained, "K760", "M542"))
    feature_rows = pa.record_batch({"codes": [[f"icd10cm:{trained}"], [f"icd10cm:{scored}"]]})
    expected, actual = features.encode(feature_rows).matrix.toarray()
    assert actual.tolist() == expected.tolist()


def test_hidden_successor_sets_no_predecessor_column():
    features = FeatureEncoder.from_tokens(["icd10cm:K7290", "icd10cm:K760"]).hide_tokens(["icd10cm:K76"])
    assert features.is_hidden("icd10cm:K7682")


def test_stray_retired_code_keeps_subdivisions_apart():
    codes = pa.table(
        {"system": ["icd10cm"] * 4, "code": ["N183", "N1830", "N1831", "N1832"], "patients": [3, 90, 50, 40]}
    )
    assert find_equivalent_codes(codes) == {("icd10cm", "N183"): ("icd10cm", "N1830")}


def make_claims_across_update(max_start_offset):
    """Return two years of claims for independent chronic diseases, from within `max_start_offset` of a year before."""
    rng, patient_count = np.random.default_rng(0), 3000
    diseases = np.array([*SUCCESSORS, "I10", "E119", "K219", "J45909", "E785", "G4700", "D649", "H524", "L700"])
    patient, disease = (
        np.repeat(indices, 4) for indices in np.nonzero(rng.random((patient_count, len(diseases))) < 0.25)
    )
    start = UPDATE_DAY - 365 + rng.integers(-max_start_offset, max_start_offset + 1, patient_count)
    rows = pd.DataFrame(
        {"id": patient, "dx": diseases[disease], "day": start[patient] + rng.integers(0, 730, len(patient))}
    )
    for code, successors in SUCCESSORS.items():
        is_replaced = (rows.dx == code) & (rows.day >= UPDATE_DAY)
        rows.loc[is_replaced, "dx"] = rng.choice(successors, is_replaced.sum())
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("max_start_offset", [0, 1000], ids=["same_period", "turnover"])
def test_independent_diseases_make_no_pair_across_update(tmp_path, max_start_offset):
    rows = make_claims_across_update(max_start_offset)
    pairs = run_on_rows(tmp_path, rows, "comorbidity", source={"system": "icd10cm"}).table("comorbidities").to_pandas()
    assert len(pairs) > 50
    assert pairs.loc[pairs.q_value < 0.05, ["code_a", "code_b"]].to_numpy().tolist() == []


@pytest.mark.slow
def test_untied_code_is_not_paired_with_successor(tmp_path):
    sections = {"source": {"system": "icd10cm"}, "cooccurrence": {"tie_revisions": False}}
    pairs = run_on_rows(tmp_path, make_claims_across_update(0), "comorbidity", **sections).table("comorbidities")
    reported_pairs = {frozenset((row["code_a"], row["code_b"])) for row in pairs.to_pylist()}
    assert {"M545", "I10"} in reported_pairs
    assert not reported_pairs & {frozenset(pair) for pair in [("M545", "M5450"), ("R05", "R059"), ("F329", "F32A")]}


@pytest.mark.slow
@pytest.mark.parametrize(("target", "predecessor"), [("F32.A", "F32.9"), ("K76.82", "K72.90"), ("M54.51", "M54.5")])
def test_successor_after_predecessor_is_not_first_onset(tmp_path, target, predecessor):
    # `visits` counts days from the end of 2019, and day 639 is 30 September 2021.
    ids = np.array([f"p{index}" for index in range(1500)])
    prevalent_ids, new = ids[:200], ids[200:400]
    claims = [
        generate_visits(ids, 16, 0, 1300, codes=[code for code in CODES if code != "F32.9"]),
        generate_visits(prevalent_ids, 2, 300, 639, codes=[predecessor]),
        generate_visits([*prevalent_ids, *new], 1, 650, 1000, codes=[target]),
    ]
    write_csv(tmp_path, "claims.csv", pd.concat(claims))
    config = build_forecast_config(tmp_path, index_date="2021-09-30")
    config["prediction"] |= {"targets": [target], "cross_validate": True}

    tested = run_pipeline(config, "evaluate").table("predictions").to_pandas()

    assert not set(tested.patient_id) & set(prevalent_ids)
    assert set(tested.patient_id[tested.label == 1]) <= set(new)
