"""Forecasts from index events: their rows, what those may see, and `score` and `validate` with such a model."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from claims_spark import Results
from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.prediction import PredictionConfig
from claims_spark.config.targets import Target
from claims_spark.prediction.cohort.labels import Outcome
from claims_spark.prediction.cohort.time_windows import CohortWindow
from claims_spark.prediction.features import event_rows, extraction
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import ExtractionPlan
from claims_spark.records.population import Population
from tests.helpers import event_plan
from tests.helpers.event_plan import DAY_COUNT, FIRST_DAY, HEART_FAILURE, generate_claims, to_date, write_plan
from tests.helpers.stored_cohorts import read_stored_feature_rows, read_stored_histories
from tests.helpers.support import get_error_message, run_pipeline, run_with_config

FORECAST = {"index_event": {"setting": "Inpatient"}, "lookback_days": 120, "horizon_days": 30, "run_out_days": 0}
READMISSION = {"name": "readmission", "setting": "inpatient"}
TARGETS = [
    READMISSION,
    {"name": "cost", "cost": "total"},
    {"name": "flare", "codes": ["428"], "recurrent": True},
    {"name": "onset", "codes": ["428"]},
]
FIRST_DIAGNOSIS = {"codes": ["585"]}
SCORING_DAY = 700
#: `(id, day, last day, setting, code, lag)`. The code 799.9 stands for what no row may see.
CASES = [
    ("late_bill", 300, 305, "inpatient", "410.71", 20),
    ("late_bill", 305, 305, "inpatient", "786.50", 2),
    ("late_prior_claim", 290, 290, "office", "799.9", 20),
    ("late_prior_claim", 300, 305, "inpatient", "410.71", 20),
    ("later_stay_claim", 300, 305, "inpatient", "410.71", 5),
    ("later_stay_claim", 302, 302, "inpatient", "799.9", 25),
    ("aftercare", 300, 305, "inpatient", "410.71", 25),
    ("aftercare", 305, 320, "snf", "799.9", 0),
    ("readmitted", 300, 305, "inpatient", "410.71", 25),
    ("readmitted", 310, 312, "inpatient", "799.9", 0),
    ("transfer", 300, 305, "inpatient", "410.71", 0),
    ("transfer", 306, 312, "inpatient", HEART_FAILURE, 0),
    ("last_day", 300, 305, "inpatient", "410.71", 0),
    ("last_day", 335, 337, "inpatient", "410.71", 0),
    ("day_after", 300, 305, "inpatient", "410.71", 0),
    ("day_after", 336, 337, "inpatient", "410.71", 0),
    ("long_stay", 150, 305, "inpatient", "410.71", 3),
    ("died_in_stay", 300, 305, "inpatient", "410.71", 0),
    ("new_case", 300, 300, "office", "585.3", 15),
    ("new_case", 340, 340, "office", "585.3", 0),
    ("case_in_stay", 300, 305, "inpatient", "585.3", 0),
    ("prevalent_case", 60, 60, "office", "585.3", 0),
    ("prevalent_case", 300, 300, "office", "585.3", 0),
]


def build_plan(day, event=None, is_observed=True):
    """Return a plan with every feature family, for index events or, if `event` is None, for the index date `day`."""
    timing = {"index_event": event} if event else {"index_event": None, "index_date": to_date(day)}
    config = PredictionConfig(targets=TARGETS, forecast=FORECAST | timing)
    population = Population(1, ["icd9cm"], 1, 1, ["emergency", "inpatient", "office"], True, True, [])
    first_day = (FIRST_DAY - pd.Timestamp(0)).days
    event_days = tuple(range(first_day, first_day + DAY_COUNT)) if event else ()
    window = CohortWindow(
        to_date(day), config.forecast, has_enrollment=True, is_observed=is_observed, event_days=event_days
    )
    return ExtractionPlan(
        [window],
        [Outcome(target, ["icd9cm:4280"]) for target in config.targets],
        features=FeatureEncoder.from_config(config, population),
        keeps_ineligible=not is_observed,
        attributes=["plan"],
        event_codes=Outcome(Target(name="event", codes=["585"]), ["icd9cm:5853"]) if "codes" in (event or {}) else None,
    )


def extract_rows(histories, plan):
    build_rows = event_rows.build_event_rows if plan.windows[0].event_days else extraction.build_feature_rows
    rows = pa.concat_tables(block.rows for history in histories for block in build_rows(plan, history)).to_pandas()
    rows["day"] = (pd.to_datetime(rows.index_date) - FIRST_DAY).dt.days
    # The order of a row's codes depends on its block.
    details = ["code_days", "code_days_ago", "code_in_hospital"]
    rows["details"] = [sorted(zip(*lists, strict=True)) for lists in rows[["codes", *details]].itertuples(index=False)]
    rows = rows.assign(codes=rows.codes.map(sorted), upcoming=rows.upcoming.map(sorted)).drop(columns=details)
    return rows.set_index(["patient_id", "day"]).sort_index()


def ingest_histories(directory, claims, members=None):
    return read_stored_histories(run_pipeline(write_plan(directory, claims, members), "ingest"))


@pytest.fixture(scope="module")
def prompt_histories(tmp_path_factory):
    """Histories whose claims all arrive on their last day, with some members who join, leave or have a birthday."""
    claims = generate_claims(seed=1, member_count=60)
    members = event_plan.build_members(claims)
    members.loc[::5, "start"] = to_date(250)
    members.loc[::7, "end"] = to_date(600)
    first_discharges = claims.query("setting == 'inpatient'").groupby("id").last_day.min().map(to_date)
    birthdays = pd.to_datetime(members.id.map(first_discharges)) - pd.DateOffset(years=65)
    members["birth"] = (birthdays + pd.to_timedelta(members.index % 2, "D")).dt.date
    return ingest_histories(tmp_path_factory.mktemp("prompt"), claims, members)


@pytest.fixture(scope="module")
def lagged_claims():
    return event_plan.add_claims(generate_claims(seed=2, member_count=150, max_lag=20), CASES)


@pytest.fixture(scope="module")
def lagged_histories(tmp_path_factory, lagged_claims):
    members = event_plan.build_members(lagged_claims)
    members.loc[members.id == "died_in_stay", "died"] = to_date(305)
    return ingest_histories(tmp_path_factory.mktemp("lagged"), lagged_claims, members)


@pytest.fixture(scope="module")
def discharge_rows(lagged_histories):
    return extract_rows(lagged_histories, build_plan(DAY_COUNT, FORECAST["index_event"]))


def test_event_row_equals_row_of_fixed_index_date(prompt_histories):
    actual = extract_rows(prompt_histories, build_plan(DAY_COUNT, FORECAST["index_event"]))
    for day in actual.index.unique("day")[::15]:
        expected = extract_rows(prompt_histories, build_plan(day))
        on_day = actual.xs(day, level="day", drop_level=False)
        pd.testing.assert_frame_equal(on_day[expected.columns], expected.loc[on_day.index])


def test_age_changes_on_real_birthday(prompt_histories):
    rows = extract_rows(prompt_histories, build_plan(DAY_COUNT, FORECAST["index_event"]))
    members = rows.index.get_level_values("patient_id").str[1:].astype(int)
    is_first = ~members.duplicated() & (members % 5 > 0)

    assert is_first.sum() > 20
    assert rows.age[is_first].tolist() == (65 - members[is_first] % 2).tolist()


def test_rows_do_not_depend_on_chunk_sizes(lagged_histories, discharge_rows, monkeypatch):
    monkeypatch.setattr(event_rows, "_RECORDS_PER_CHUNK", 3000)
    monkeypatch.setattr(extraction, "ROWS_PER_BLOCK", 100)

    actual = extract_rows(lagged_histories, build_plan(DAY_COUNT, FORECAST["index_event"]))

    pd.testing.assert_frame_equal(actual, discharge_rows)


def test_discharges_and_labels_match_pandas(lagged_claims, discharge_rows):
    expected = event_plan.list_discharges(lagged_claims.query("setting == 'inpatient'"), 30)
    expected = expected.query("id != 'died_in_stay' and discharged < @DAY_COUNT - 1").sort_values(["id", "discharged"])

    assert discharge_rows.index.tolist() == list(zip(expected.id, expected.discharged, strict=True))
    assert np.stack(discharge_rows.labels)[:, 0].tolist() == expected.readmitted.tolist()
    assert (
        discharge_rows["index stay nights"].tolist()
        == (expected.discharged - expected.admitted).clip(upper=119).tolist()
    )


def test_index_stay_is_input_although_billed_after_discharge(discharge_rows):
    row = discharge_rows.loc["late_bill", 305]

    assert sorted(row.codes) == ["icd9cm:41071", "icd9cm:78650"]
    assert row["cost inpatient 120"] == 200


@pytest.mark.parametrize("member", ["late_prior_claim", "later_stay_claim", "aftercare", "readmitted"])
def test_claim_unknown_at_discharge_is_not_input(discharge_rows, member):
    row = discharge_rows.loc[member, 305]

    assert list(row.codes) == ["icd9cm:41071"]
    assert row["cost anywhere 120"] == 100


def test_index_stay_is_input_although_longer_than_lookback(discharge_rows):
    assert discharge_rows.loc["long_stay", 305].codes == ["icd9cm:41071"]


def test_index_stay_is_not_outcome(discharge_rows):
    np.testing.assert_array_equal(discharge_rows.loc["transfer", 312].labels, [0, 0, 0, np.nan])


def test_first_diagnosis_needs_clean_lookback(lagged_histories):
    rows = extract_rows(lagged_histories, build_plan(DAY_COUNT, FIRST_DIAGNOSIS))

    assert rows.index.tolist() == [("case_in_stay", 305), ("new_case", 300)]
    assert [list(codes) for codes in rows.codes] == [["icd9cm:5853"]] * 2


def test_setting_with_codes_selects_stays_with_them(lagged_histories):
    rows = extract_rows(lagged_histories, build_plan(DAY_COUNT, FIRST_DIAGNOSIS | {"setting": "inpatient"}))

    assert rows.index.tolist() == [("case_in_stay", 305)]


def test_scoring_inputs_equal_training_inputs(lagged_histories, discharge_rows):
    scored = extract_rows(lagged_histories, build_plan(SCORING_DAY, FORECAST["index_event"], is_observed=False))
    columns = ["details", "age", "index stay nights", "cost anywhere 120", "visits inpatient 120"]
    # A stay whose transfer has not been billed yet ends earlier in scoring.
    shared = scored.index.intersection(discharge_rows.index)

    assert len(shared) >= 5
    pd.testing.assert_frame_equal(scored.loc[shared, columns], discharge_rows.loc[shared, columns])


def test_scoring_rows_ignore_claims_received_later(tmp_path, lagged_claims, lagged_histories):
    plan = build_plan(SCORING_DAY, FORECAST["index_event"], is_observed=False)
    known = lagged_claims.query("last_day + lag <= @SCORING_DAY")

    expected = extract_rows(ingest_histories(tmp_path, known, event_plan.build_members(lagged_claims)), plan)

    pd.testing.assert_frame_equal(extract_rows(lagged_histories, plan), expected)


def test_scoring_marks_outcome_already_on_record(lagged_histories):
    rows = extract_rows(lagged_histories, build_plan(331, {"setting": "inpatient"}, is_observed=False))
    first_cases = extract_rows(lagged_histories, build_plan(320, {"setting": "office"}, is_observed=False))

    assert rows.loc["readmitted"].index.tolist() == [312]
    assert rows.loc["late_bill", 305].labels[0] == 0
    assert not rows.loc["died_in_stay", 305].eligible
    assert np.isnan(np.stack(first_cases.labels)[:, 0]).any()


@pytest.mark.parametrize(
    "timing", [{}, {"index_date": "2020-01-01", "index_event": FIRST_DIAGNOSIS}, {"index_event": {}}], ids=str
)
def test_forecast_needs_one_index(timing):
    with pytest.raises(ValueError, match="give "):
        ForecastConfig(**timing)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    claims = generate_claims(seed=3, member_count=1500)
    config = write_plan(tmp_path_factory.mktemp("study"), claims, targets=[READMISSION], forecast=FORECAST)
    config["prediction"]["models"] = ["logistic", "lace"]
    return claims, config, run_pipeline(config, "evaluate")


def replace_forecast(config, directory, **keys):
    prediction = config["prediction"] | {"forecast": FORECAST | keys}
    return config | {"prediction": prediction, "output": {"path": str(directory / "out")}}


@pytest.mark.slow
def test_model_learns_from_index_stay_codes(study):
    _, _, results = study
    roc_auc = results.table("metrics").to_pandas().query("metric == 'roc_auc'").set_index("model").value

    assert roc_auc["logistic"] > 0.7
    assert roc_auc["logistic"] > roc_auc["lace"]


@pytest.mark.slow
def test_events_with_incomplete_horizon_are_dropped(study):
    _, _, results = study
    dates = read_stored_feature_rows(results).index_date

    assert to_date(DAY_COUNT - 35) <= dates.max() <= to_date(DAY_COUNT - 31)


@pytest.mark.slow
def test_events_are_dropped_if_member_was_covered_before_claims_begin(tmp_path):
    claims = generate_claims(seed=9, member_count=600)
    members = event_plan.build_members(claims)
    members.loc[::2, "start"] = to_date(-400)
    config = write_plan(tmp_path, claims, members, targets=[READMISSION], forecast=FORECAST, cross_validate=True)

    rows = read_stored_feature_rows(run_pipeline(config, "cohort"))

    first_dates = rows.groupby(rows.patient_id.isin(members.id[::2])).index_date.min()
    assert first_dates[False] < to_date(20)
    assert to_date(100) < first_dates[True] < to_date(130)


@pytest.mark.slow
def test_test_members_have_all_their_events_in_test_set(study):
    _, _, results = study
    tested = results.table("predictions").to_pandas().query("model == 'logistic'")
    rows = read_stored_feature_rows(results)

    assert tested.patient_id.duplicated().any()
    assert len(tested) == rows.patient_id.isin(tested.patient_id).sum()


@pytest.mark.slow
def test_lace_orders_events_by_its_points(study):
    _, _, results = study
    rows = read_stored_feature_rows(results)
    length_points = pd.cut(rows["index stay nights"], [-1, 0, 1, 2, 3, 6, 13, 999], labels=[0, 1, 2, 3, 4, 5, 7])
    # Of the plan's codes, Charlson's index counts heart failure and diabetes.
    charlson = rows.codes.map(lambda codes: len({"icd9cm:4280", "icd9cm:25000"} & set(codes)))
    emergency_visits = rows["emergency visits before index stay"].clip(upper=4)
    rows["points"] = length_points.astype(int) + 3 * rows["index stay unplanned"] + charlson + emergency_visits
    tested = (
        results.table("predictions").to_pandas().query("model == 'lace'").merge(rows, on=["patient_id", "index_date"])
    )

    assert tested.probability.corr(tested.points, method="spearman") == pytest.approx(1)


@pytest.mark.slow
def test_score_lists_latest_open_discharge_of_each_member(study):
    claims, config, _ = study
    known = claims.query("setting == 'inpatient' and last_day <= @SCORING_DAY")
    expected = (
        event_plan.list_discharges(known, 30).query("discharged > @SCORING_DAY - 30").groupby("id").discharged.max()
    )

    result = run_with_config("score", config, "--model", "readmission", "--as-of", to_date(SCORING_DAY))

    assert result.code == 0, result.err
    scores = Results(config["output"]["path"]).table("scores").to_pandas()
    assert scores.set_index("patient_id").index_date.to_dict() == expected.map(to_date).to_dict()
    assert len(scores) == len(expected)


@pytest.mark.slow
def test_validate_measures_events_of_unseen_members(study):
    _, config, _ = study

    result = run_with_config("validate", config | {"report": {"enabled": False}}, "--model", "readmission")

    assert result.code == 0, result.err
    tables = (Results(config["output"]["path"]).table(name).to_pandas() for name in ("validation", "metrics"))
    validated, tested = (table.query("metric == 'roc_auc' and model == 'logistic'").value.item() for table in tables)
    assert validated == pytest.approx(tested)


@pytest.mark.slow
def test_temporal_split_does_not_select_on_later_events(study, tmp_path):
    config = replace_forecast(study[1], tmp_path, test_from=to_date(600))
    results = run_pipeline(config, "cohort")
    rows = read_stored_feature_rows(results)
    earlier = rows[rows.index_date < to_date(600)]

    assert earlier.index_date.max() <= to_date(570)
    assert earlier.in_both_periods.all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"index_event": FIRST_DIAGNOSIS}, "no first record of 585 (forecast.index_event)"),
        ({"index_event": {"setting": "hospice"}}, "index_event needs the setting hospice"),
        ({"test_from": "2030-01-01"}, "leaves no index event to test on"),
    ],
)
def test_event_without_match_is_reported_before_training(tmp_path, keys, expected):
    config = write_plan(tmp_path, generate_claims(4, 100), targets=[READMISSION], forecast=FORECAST | keys)

    assert expected in get_error_message(config, "cohort")


def test_engines_agree_on_event_rows(spark, tmp_path):
    claims = generate_claims(seed=5, member_count=600, max_lag=5)
    config = write_plan(tmp_path, claims, targets=[READMISSION], forecast=FORECAST, population={"min_age": 45})
    frames = []
    for engine in ("embedded", "spark"):
        results = run_pipeline(config | {"output": {"path": str(tmp_path / engine)}}, "cohort", engine=engine)
        rows = read_stored_feature_rows(results).sort_values(["patient_id", "index_date"], ignore_index=True)
        frames.append(rows.assign(codes=rows.codes.map(sorted)).select_dtypes("number").join(rows.codes.map(sorted)))

    pd.testing.assert_frame_equal(*frames)


@pytest.mark.slow
def test_several_horizons_share_labels_with_single_horizon(study, tmp_path):
    _, config, single_horizon = study
    results = run_pipeline(replace_forecast(config, tmp_path, horizon_days=[10, 30]), "evaluate")
    actual, expected = (
        item.table("predictions").to_pandas().query("model == 'logistic'").set_index(["patient_id", "index_date"])
        for item in (results, single_horizon)
    )
    short, long = (actual[actual.horizon_days == days].sort_index() for days in (10, 30))

    pd.testing.assert_series_equal(long.label, expected.label.sort_index())
    short = short.loc[long.index]
    assert 0 < short.label.sum() < long.label.sum()
    assert (short.label <= long.label).all()
    assert (short.probability < long.probability).all()
