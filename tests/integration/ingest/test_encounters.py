"""The table `encounters` has one row for each stay or visit."""

from decimal import Decimal

import pandas as pd
import pytest

from tests.helpers.bills import SOURCE, build_bill, generate_plan_bills, ingest_bills
from tests.helpers.generated_claims import INDEX, offset_to_date
from tests.helpers.support import read_sorted_frame, run_cli, run_ingest_stage, write_input_file


def list_encounters(results, member="p"):
    """Return `(start, end, setting, cost, claims)` for each encounter of `member`, in days after INDEX."""
    rows = [row for row in results.table("encounters").to_pylist() if row["patient_id"] == member]
    return sorted(
        ((row["start"] - INDEX).days, (row["end"] - INDEX).days, row["setting"] or "", row["cost"], row["claims"])
        for row in rows
    )


def build_lines(*lines, claim="c"):
    """Return the lines of one claim, each given as the arguments of `build_bill`."""
    return [build_bill(*line) | {"claim": claim, "line": index} for index, line in enumerate(lines)]


STAY = build_bill("inpatient", 0, 9, 9000)
#: For each scenario, the claims and the expected encounters.
SCENARIOS = {
    "physician claims": (
        [STAY, *(build_bill("inpatient", offset) for offset in (3, 6, 9))],
        [(0, 9, "inpatient", 9300, 4)],
    ),
    "interim bill": ([STAY, build_bill("inpatient", 10, 20)], [(0, 20, "inpatient", 9100, 2)]),
    "same-day transfer": ([STAY, build_bill("inpatient", 9, 12)], [(0, 12, "inpatient", 9100, 2)]),
    "transfer after a nested claim": (
        [STAY, build_bill("inpatient", 1, 2), build_bill("inpatient", 10, 11)],
        [(0, 11, "inpatient", 9200, 3)],
    ),
    "readmission after two days": (
        [STAY, build_bill("inpatient", 11, 12)],
        [(0, 9, "inpatient", 9000, 1), (11, 12, "inpatient", 100, 1)],
    ),
    "emergency visit on admission": ([STAY, build_bill("emergency", 0)], [(0, 9, "inpatient", 9100, 2)]),
    "test during a stay": ([STAY, build_bill("laboratory", 4)], [(0, 9, "inpatient", 9100, 2)]),
    "care around a stay": (
        [STAY, build_bill("office", 0), build_bill("pharmacy", 4), build_bill("emergency", 9)],
        [
            (0, 0, "office", 100, 1),
            (0, 9, "inpatient", 9000, 1),
            (4, 4, "pharmacy", 100, 1),
            (9, 9, "emergency", 100, 1),
        ],
    ),
    "care that outlasts a stay": (
        [STAY, build_bill("home health", 8, 60)],
        [(0, 9, "inpatient", 9000, 1), (8, 60, "home health", 100, 1)],
    ),
    "emergency visit past midnight": (
        [build_bill("emergency", 0, 1), build_bill("emergency", 1), build_bill("emergency", 2)],
        [(0, 1, "emergency", 200, 2), (2, 2, "emergency", 100, 1)],
    ),
    "office visits within a long claim": (
        [build_bill("office", 0, 30), build_bill("office", 0), build_bill("office", 5)],
        [(0, 30, "office", 200, 2), (5, 5, "office", 100, 1)],
    ),
    "facility claim": (
        build_lines(("emergency", 0, 0, None), ("outpatient", 0, 0, 1200), ("pharmacy", 0, 0, 5), (None, 0, 0, 1)),
        [(0, 0, "emergency", 1206, 1)],
    ),
    "facility claim with dated lines": (
        build_lines(("emergency", 0), ("outpatient", 1)),
        [(0, 1, "emergency", 200, 1)],
    ),
    "professional claim with two places of service": (
        build_lines(("office", 0), ("emergency", 0)),
        [(0, 0, "emergency", 100, 1), (0, 0, "office", 100, 1)],
    ),
    "professional claim for separate days": (
        build_lines(("outpatient", 0), ("emergency", 7)),
        [(0, 0, "outpatient", 100, 1), (7, 7, "emergency", 100, 1)],
    ),
    "rows with no claim id": (
        build_lines(("outpatient", 0), ("emergency", 0), ("emergency", 0), claim=None),
        [(0, 0, "emergency", 200, 2), (0, 0, "outpatient", 100, 1)],
    ),
    "another patient's claim id": (build_lines(("outpatient", 0)), [(0, 0, "outpatient", 100, 1)]),
    "reversed link between stays": (
        [
            STAY,
            build_bill("inpatient", 15, 16),
            *(build_bill("inpatient", 10, 14, paid) | {"claim": "c"} for paid in (70, -70)),
        ],
        [(0, 9, "inpatient", 9000, 1), (15, 16, "inpatient", 100, 1)],
    ),
    **{
        f"end of {end}": (
            [build_bill("inpatient", 0) | {"discharged": end}, build_bill("inpatient", 30, 32)],
            [(0, 0, "inpatient", 100, 1), (30, 32, "inpatient", 100, 1)],
        )
        for end in (None, "9999-12-31", "2099-12-31", "2021-01-03", "2019-12-01")
    },
}


@pytest.fixture(scope="module")
def scenario_results(tmp_path_factory):
    bills = [bill | {"id": name} for name, (scenario_bills, _) in SCENARIOS.items() for bill in scenario_bills]
    return ingest_bills(tmp_path_factory.mktemp("scenarios"), bills)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_ingest_groups_claims_into_encounters(scenario_results, scenario):
    assert list_encounters(scenario_results, scenario) == SCENARIOS[scenario][1]


def test_stay_is_flagged_only_if_it_includes_emergency_visit(scenario_results):
    stays = scenario_results.table("encounters").to_pandas().query("setting == 'inpatient' and emergency")
    assert stays.patient_id.tolist() == ["emergency visit on admission"]


def test_encounter_costs_sum_to_kept_amount(scenario_results):
    total = sum(scenario_results.table("encounters")["cost"].to_pylist())
    assert total == Decimal(str(scenario_results.facts("ingest")["money"]["kept"]))


def test_facility_claim_has_one_setting_in_all_outputs(tmp_path):
    results = ingest_bills(tmp_path, build_lines(("emergency", 0, 0, None), ("outpatient", 0, 0, 1200)))

    assert results.table("claims")["setting"].to_pylist() == ["emergency", "emergency"]
    paid = {row["name"]: float(row["paid"]) for row in results.facts("ingest")["settings"]}
    assert paid == {"emergency": 1200, "outpatient": 0}


def test_end_falls_back_to_next_discharge_column(tmp_path):
    bill = STAY | {"discharged": "9999-12-31", "through": offset_to_date(9)}
    results = ingest_bills(tmp_path, [bill], discharge=["discharged", "through"])
    assert list_encounters(results) == [(0, 9, "inpatient", 9000, 1)]


def test_claims_of_different_sources_share_stay_but_not_setting(tmp_path):
    files = {
        "facility": build_lines(("inpatient", 0, 9), ("emergency", 20)),
        "professional": build_lines(("inpatient", 4), ("outpatient", 20)),
    }
    sources = [
        SOURCE
        | {
            "name": name,
            "path": str(write_input_file(tmp_path, f"{name}.csv", pd.DataFrame(bills).to_csv(index=False))),
        }
        for name, bills in files.items()
    ]
    assert list_encounters(run_ingest_stage(tmp_path, sources, shared_patient_ids=True)) == [
        (0, 9, "inpatient", 200, 2),
        (20, 20, "emergency", 100, 1),
        (20, 20, "outpatient", 100, 1),
    ]


def test_cost_is_null_without_amounts(tmp_path):
    results = ingest_bills(tmp_path, [STAY], claim=None, line=[], amount=[], setting=[])
    assert list_encounters(results) == [(0, 9, "", None, 1)]


def test_undated_claims_have_no_encounters_table(tmp_path):
    assert "encounters" not in ingest_bills(tmp_path, [STAY], date=[], discharge=[])


def test_export_writes_encounters(scenario_results, tmp_path):
    outcome = run_cli("export", "encounters", "--output", scenario_results.root, "--to", tmp_path / "encounters.csv")
    assert outcome.code == 0, outcome.err
    assert len(pd.read_csv(tmp_path / "encounters.csv")) == sum(len(expected) for _, expected in SCENARIOS.values())


def test_visits_digest_changes_when_lines_become_one_claim(tmp_path):
    def get_digest(name, claim_ids):
        bills = build_lines(("emergency", 0), ("outpatient", 0))
        bills = [bill | {"claim": claim} for bill, claim in zip(bills, claim_ids, strict=True)]
        return ingest_bills(tmp_path / name, bills).manifest.stages["ingest"].digests["histories.visits"]

    assert get_digest("one", ["a", "a"]) != get_digest("two", ["a", "b"])


def test_engines_agree_on_encounters(spark, tmp_path):
    bills = generate_plan_bills(seed=0, member_count=200, max_bills_per_stay=5)
    bills += [bill | {"id": name} for name, (scenario_bills, _) in SCENARIOS.items() for bill in scenario_bills]
    embedded, on_spark = (
        read_sorted_frame(ingest_bills(tmp_path / engine, bills, engine=engine), "encounters")
        for engine in ("embedded", "spark")
    )
    assert len(embedded) > 1000
    pd.testing.assert_frame_equal(embedded, on_spark)
