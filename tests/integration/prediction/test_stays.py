"""Labels, counts and reasons come from encounters, however the care was billed."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.targets import CaseRule, Target
from claims_spark.prediction.cohort.labels import Outcome
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import ExtractionPlan, build_feature_rows, combine_to_batch
from claims_spark.prediction.features.families.codes import CodeDetailsFamily, CodePresenceFamily
from claims_spark.prediction.features.families.utilization import UtilizationFamily, list_utilization_features
from tests.helpers.bills import build_bill, generate_plan_bills, ingest_bills
from tests.helpers.generated_claims import INDEX, offset_to_date, write_csv
from tests.helpers.stored_cohorts import read_stored_histories
from tests.helpers.support import run_ingest_stage

WINDOW_DAYS = 100
FORECAST = CohortWindow(INDEX, ForecastConfig(index_date=INDEX, lookback_days=WINDOW_DAYS, horizon_days=WINDOW_DAYS))
MEASURES = list_utilization_features(WINDOW_DAYS, ["anywhere", "emergency", "inpatient", "office", "outpatient"], True)
DIABETES = "icd10cm:E119"
TARGETS = {
    "admission": {"setting": ["inpatient"]},
    "emergency": {"setting": ["emergency"]},
    "outpatient": {"setting": ["outpatient"]},
    "cost": {"cost": "total"},
    "emergency_cost": {"cost": "total", "setting": ["emergency"]},
    "inpatient_cost": {"cost": "total", "setting": ["inpatient"]},
    "onset": {"codes": ["E11"]},
    "flare": {"codes": ["E11"], "recurrent": True},
    "inpatient_flare": {"codes": ["E11"], "recurrent": True, "setting": ["inpatient"]},
    "emergency_flare": {"codes": ["E11"], "recurrent": True, "setting": ["emergency"]},
}
CODE_COLUMNS = ["codes", "code_days", "code_days_ago", "code_in_hospital"]
FEATURE_COLUMNS = ["codes", *(measure.name for measure in MEASURES)]
#: Claims that show that a member was observed before and after the horizon.
ROUTINE_VISITS = [build_bill("office", -90, dx="Z00.00"), build_bill("office", 400, dx="Z00.00")]


def build_encoder(measures):
    return FeatureEncoder((CodePresenceFamily(), UtilizationFamily(WINDOW_DAYS, measures)))


def build_profile_rows(results, window=FORECAST, targets=TARGETS):
    outcomes = [Outcome(Target(name=name, **keys), [DIABETES]) for name, keys in targets.items()]
    features = build_encoder(MEASURES) if window.forecast else FeatureEncoder()
    plan = ExtractionPlan([window], outcomes, features=features, keeps_ineligible=True)
    return pa.concat_tables(
        block.rows for history in read_stored_histories(results) for block in build_feature_rows(plan, history)
    )


def read_profiles(results):
    """Return a frame by member, with a column for each target and with `codes` as sorted tuples of CODE_COLUMNS."""
    rows = build_profile_rows(results).to_pandas().set_index("patient_id").sort_index()
    labels = pd.DataFrame(np.stack(rows.labels), rows.index, list(TARGETS))
    codes = [sorted(zip(*lists, strict=True)) for lists in rows[CODE_COLUMNS].itertuples(index=False)]
    return rows.assign(codes=codes)[FEATURE_COLUMNS].join(labels)


def read_profile(directory, bills, **source):
    return read_profiles(ingest_bills(directory, ROUTINE_VISITS + bills, **source)).loc["p"]


def ingest_tuva_lines(directory, lines):
    """Ingest `(claim_id, start, end, bill type, revenue code, place of service, paid)` in Tuva's layout."""
    names = "claim_id claim_start_date claim_end_date bill_type_code revenue_center_code place_of_service_code".split()
    lines = [("first", -95, -95, None, None, "11", 100), ("last", 400, 400, None, None, "11", 100), *lines]
    rows = pd.DataFrame(lines, columns=[*names, "paid_amount"])
    rows = rows.assign(**{name: rows[name].map(offset_to_date) for name in ("claim_start_date", "claim_end_date")})
    rows = rows.assign(person_id="p", claim_line_number=rows.groupby("claim_id").cumcount() + 1)
    write_csv(directory, "claims.csv", rows.assign(diagnosis_code_type="icd-10-cm", diagnosis_code_1="I509"))
    return run_ingest_stage(directory, {"layout": "tuva"})


def test_reason_counts_stay_with_professional_claims_once(tmp_path):
    professional_lines = [(f"doctor{offset}", offset, offset, None, None, "21", 100) for offset in (-57, -53, -49, -45)]
    results = ingest_tuva_lines(tmp_path, [("stay", -60, -41, "111", "0120", None, 9000), *professional_lines])
    profiles = combine_to_batch(build_profile_rows(results))
    features = FeatureEncoder(
        (CodePresenceFamily(("icd10cm:I50",)), CodeDetailsFamily(WINDOW_DAYS), UtilizationFamily(WINDOW_DAYS, MEASURES))
    )
    reason = next(index for index, item in enumerate(features.reasons[1:], 1) if item.setting == "inpatient")

    assert features.describe_reason(reason, profiles, np.array([0])) == ["1 admission in the last 3 months"]


@pytest.mark.parametrize(
    ("first_end", "later_claim"),
    [(0, (1, 19, "114", "0120", None)), (3, (3, 9, "111", "0120", None)), (6, (4, 4, None, None, "21"))],
    ids=["interim bill", "same-day transfer", "doctor's claim"],
)
def test_stay_started_before_index_date_is_not_an_admission(tmp_path, first_end, later_claim):
    lines = [("stay", -5, first_end, "112", "0120", None, 9000), ("later", *later_claim, 500)]
    assert read_profiles(ingest_tuva_lines(tmp_path, lines)).loc["p", "admission"] == 0


@pytest.mark.parametrize("paid_revenue_code", ["0001", "0300"])
def test_emergency_bill_paid_on_another_line_is_emergency_cost(tmp_path, paid_revenue_code):
    lines = [("bill", 60, 60, "131", "0450", None, None), ("bill", 60, 60, "131", paid_revenue_code, None, 1200)]
    profile = read_profiles(ingest_tuva_lines(tmp_path, lines)).loc["p"]
    assert profile[["emergency_cost", "outpatient"]].to_dict() == {"emergency_cost": 1200, "outpatient": 0}


def test_emergency_before_admission_counts_with_cost_in_stay(tmp_path):
    profile = read_profile(tmp_path, [build_bill("emergency", 5, paid=300), build_bill("inpatient", 5, 9, 9000)])
    expected = {"emergency": 1, "admission": 1, "emergency_cost": 0, "inpatient_cost": 9300, "cost": 9300}
    assert profile[list(expected)].to_dict() == expected


@pytest.mark.parametrize(("start", "expected"), [(-5, 0), (1, 1), (WINDOW_DAYS, 1), (WINDOW_DAYS + 1, 0)])
def test_stay_codes_and_cost_are_dated_at_admission(tmp_path, start, expected):
    bills = [
        build_bill("inpatient", start, start + 9, 400),
        build_bill("inpatient", start + 10, start + 20, 600, "E11.9"),
    ]
    profile = read_profile(tmp_path, bills)
    assert profile[["inpatient_flare", "cost"]].to_dict() == {"inpatient_flare": expected, "cost": 1000 * expected}


def test_target_in_emergency_covers_each_day_of_visit(tmp_path):
    bills = [build_bill("emergency", 5, 6), build_bill("emergency", 6, dx="E11.9")]
    assert read_profile(tmp_path, bills)["emergency_flare"] == 1


def test_code_from_test_during_stay_is_in_hospital(tmp_path):
    profile = read_profile(tmp_path, [build_bill("inpatient", -20, -10), build_bill("laboratory", -15, dx="E11.9")])
    assert (DIABETES, 1, 20, True) in profile["codes"]


def test_case_rule_counts_bills_of_one_stay_as_one_day(tmp_path):
    stay = [build_bill("inpatient", -80, -41, dx="E11.9"), build_bill("inpatient", -40, -30, dx="E11.9")]
    visits = [build_bill("office", offset, dx="E11.9") | {"id": "q"} for offset in (-80, -40)]
    window = CohortWindow(None, case_rule=CaseRule(min_days=2, days_apart=30))

    rows = build_profile_rows(ingest_bills(tmp_path, stay + visits), window, {"onset": TARGETS["onset"]})

    assert {row["patient_id"]: row["labels"] for row in rows.to_pylist()} == {"p": [0], "q": [1]}


@pytest.mark.parametrize("end", ["9999-12-31", "2099-12-31"])
def test_stay_with_placeholder_end_is_included_in_features(tmp_path, end):
    profile = read_profile(tmp_path, [build_bill("inpatient", -20) | {"discharged": end}])
    assert profile["visits inpatient 30"] == 1


def test_setting_named_anywhere_has_separate_features(tmp_path):
    profiles = combine_to_batch(
        build_profile_rows(ingest_bills(tmp_path, [*ROUTINE_VISITS, build_bill("anywhere", -5)]))
    )
    features = build_encoder(tuple(item for item in MEASURES if item.days == WINDOW_DAYS))

    values = dict(zip(features.measures, features.encode(profiles).matrix.toarray()[0], strict=True))

    counts = {item.setting: np.expm1(2 * value) for item, value in values.items() if item.quantity == "visits"}
    assert [counts[""], counts["anywhere"]] == pytest.approx([2, 1])


@pytest.mark.parametrize("seed", range(2))
def test_splitting_stays_changes_no_label_count_or_cost(tmp_path, seed):
    unsplit, split = (
        ingest_bills(tmp_path / str(limit), generate_plan_bills(seed, member_count=300, max_bills_per_stay=limit))
        for limit in (1, 12)
    )
    expected_table, table = (
        results.table("encounters").to_pandas().sort_values(["patient_id", "start", "setting"], ignore_index=True)
        for results in (unsplit, split)
    )
    assert table.pop("claims").sum() > expected_table.pop("claims").sum() + 1000
    pd.testing.assert_frame_equal(table, expected_table)

    expected, profiles = read_profiles(unsplit), read_profiles(split)
    pd.testing.assert_frame_equal(profiles[list(TARGETS)], expected[list(TARGETS)])
    # The inputs of a member who is in hospital on the index date depend on which bills had ended by then.
    in_hospital = table.query("setting == 'inpatient' and start <= @INDEX < end").patient_id
    assert len(in_hospital) > 10
    pd.testing.assert_frame_equal(profiles.drop(in_hospital), expected.drop(in_hospital))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_future_bills_and_discharges_do_not_change_features(tmp_path, seed):
    """Bills arrive late, share claim ids as lines do, and are reversed, on both sides of the index date."""
    rng = np.random.default_rng(seed)
    bills = pd.DataFrame(generate_plan_bills(seed, member_count=300, max_bills_per_stay=6))
    bills = bills.assign(claim=rng.integers(0, 4, len(bills)), line=bills.index)
    rows = pd.concat([bills, bills.sample(frac=0.15, random_state=seed).eval("paid = -paid")], ignore_index=True)
    rows["received"] = (pd.to_datetime(rows.date) + pd.to_timedelta(rng.integers(0, 45, len(rows)), "D")).dt.date
    available_rows = rows.query("received <= @INDEX and discharged <= @INDEX")

    actual, expected = (
        read_profiles(ingest_bills(tmp_path / name, frame.to_dict("records"), received="received"))[FEATURE_COLUMNS]
        for name, frame in {"all": rows, "known": available_rows}.items()
    )

    assert (expected[f"visits inpatient {WINDOW_DAYS}"] > 0).sum() > 100
    pd.testing.assert_frame_equal(actual.loc[expected.index], expected)
