"""Suspected conditions, on claims in which a few codes hint at a few conditions."""

import contextlib
import shlex

import numpy as np
import pandas as pd
import pytest
import yaml

from claims_spark import Results
from tests.helpers.support import run_cli

pytestmark = pytest.mark.slow

PATIENT_COUNT = 4000
INSULIN_USE, RETENTION, EDEMA, CHEST_PAIN, SPRAIN, HYPERTENSIVE_KIDNEY = "V5867 78820 7823 78650 8419 40390".split()
COLCHICINE = "64764011907"


def generate_members():
    """Return a row for each member, with a Boolean column for each code."""
    rng = np.random.default_rng(0)

    def sample(probability):
        return rng.random(PATIENT_COUNT) < probability

    members = pd.DataFrame({"id": [f"p{index}" for index in range(PATIENT_COUNT)], "has_died": sample(0.05)})
    members = members.assign(age=rng.integers(0, 90, PATIENT_COUNT), sex=rng.choice(["F", "M"], PATIENT_COUNT))
    for hint in (INSULIN_USE, RETENTION, EDEMA, HYPERTENSIVE_KIDNEY, COLCHICINE):
        members[hint] = sample(0.2)
    members["25000"] = sample(0.02 + 0.8 * members[INSULIN_USE])
    members["2749"] = sample(0.02 + 0.8 * members[COLCHICINE])
    members["5859"] = sample(0.05 + 0.8 * members[HYPERTENSIVE_KIDNEY])
    for code in ("4280", CHEST_PAIN, SPRAIN):
        members[code] = sample(0.02 + 0.7 * members[EDEMA])
    # A tenth of the women with the hint are miscoded, which is too many for their prevalence to rule it out.
    members["60000"] = sample(members[RETENTION] * np.where(members.sex == "M", 0.8, 0.1))
    # No rule limits glaucoma by age, but no child here has it.
    members["3659"] = sample(0.8 * members[RETENTION] * (members.age >= 40))
    members["V700"] = True
    return members.set_index("id")


MEMBERS = generate_members()


def write_study(directory):
    pairs = MEMBERS.drop(columns=["has_died", "age", "sex"]).melt(var_name="code", ignore_index=False).query("value")
    is_drug = pairs.code == COLCHICINE
    claims = pairs.assign(dx=pairs.code.mask(is_drug), ndc=pairs.code.where(is_drug), date="2014-06-01")
    claims[["date", "dx", "ndc"]].to_csv(directory / "claims.csv")
    deaths = np.where(MEMBERS.has_died, "2014-06-01", "")
    MEMBERS[["age", "sex"]].assign(death=deaths).to_csv(directory / "members.csv")
    source = {"path": "claims.csv", "patient": "id", "date": "date", "diagnoses": "dx", "system": "icd9cm"}
    config = {
        "engine": "embedded",
        "source": source | {"other_codes": {"ndc": ["ndc"]}},
        "patients": {"path": "members.csv", "patient": "id", "age": "age", "sex": "sex", "death_date": "death"},
        "prediction": {"min_codes": 1, "bootstrap": 20, "cross_validate": False},
        "output": {"path": "out"},
    }
    disabled = {name: {"enabled": False} for name in ("embedding", "comorbidity", "episodes", "report")}
    (directory / "study.yaml").write_text(yaml.safe_dump(config | disabled))


def run_command_line(directory, line):
    with contextlib.chdir(directory):
        outcome = run_cli(*shlex.split(line)[1:])
    assert outcome.code == 0, outcome.err


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("suspects")
    write_study(directory)
    run_command_line(directory, "claims-spark run recommend -c study.yaml --set prediction.recommendations=3")
    run_command_line(directory, "claims-spark export recommendations --top 500 --to suspects.csv")
    run_command_line(directory, "claims-spark export recommendations --to all.parquet")
    target = "--set prediction.targets=428 --set prediction.models=logistic"
    run_command_line(directory, f"claims-spark run -c study.yaml {target}")
    run_command_line(directory, "claims-spark score -c study.yaml --model 428")
    run_command_line(directory, "claims-spark export scores --top 200 --to heart-failure.csv")
    return directory


@pytest.fixture(scope="module")
def suspects(directory):
    return pd.read_parquet(directory / "all.parquet")


def select_members(suspects, code):
    return MEMBERS.loc[suspects.patient_id[suspects.code == code]]


def test_export_top_has_highest_scores(directory, suspects):
    assert pd.read_csv(directory / "suspects.csv").score.tolist() == pytest.approx(
        suspects.score.nlargest(500).tolist()
    )


@pytest.mark.parametrize(
    ("category", "code", "hint", "description", "evidence"),
    [
        ("250", "25000", INSULIN_USE, "Diabetes mellitus", "Long-term (current) use of insulin (V58.67)"),
        ("274", "2749", COLCHICINE, "Gout", "colchicine"),
    ],
)
def test_hint_without_condition_is_suspected_with_evidence(suspects, category, code, hint, description, evidence):
    expected = MEMBERS.index[MEMBERS[hint] & ~MEMBERS[code] & ~MEMBERS.has_died]

    rows = suspects[(suspects.code == category) & (suspects.score > 0.5)]

    assert set(rows.patient_id) == set(expected)
    assert set(rows.description) == {description}
    assert set(rows.evidence.str[0]) == {evidence}


def test_code_that_everyone_has_is_not_evidence(suspects):
    assert not suspects.evidence.explode().str.contains("V70").any()


def test_symptoms_and_injuries_are_not_suspected(suspects):
    assert "428" in set(suspects.code)
    assert not suspects.code.str.match("78|8|V").any()


def test_condition_under_equivalent_code_is_not_suspected(suspects):
    assert not select_members(suspects, "585")[HYPERTENSIVE_KIDNEY].any()


def test_prostate_is_suspected_only_in_adult_men(suspects):
    members = select_members(suspects, "600")

    assert set(members.sex) == {"M"}
    assert members.age.min() >= 15


def test_condition_is_not_suspected_in_age_band_without_it(suspects):
    assert select_members(suspects, "365").age.min() >= 40


def test_identification_list_has_undiagnosed_members_with_reasons_in_words(directory):
    rows = pd.read_csv(directory / "heart-failure.csv")

    assert not MEMBERS["4280"][rows.patient_id].any()
    assert rows.reasons[:100].str.startswith("Edema (782.3)").all()


def test_identification_ranks_ruled_out_members_last(directory):
    target = "--set prediction.targets=600 --set prediction.models=logistic"
    run_command_line(directory, f"claims-spark run train -c study.yaml {target}")
    run_command_line(directory, "claims-spark score -c study.yaml --model 600")

    scores = Results(directory / "out").worklist("600").to_pandas().set_index("patient_id")

    is_ruled_out = (MEMBERS.sex == "F") | (MEMBERS.age < 15)
    assert scores["flags"].map(lambda flags: "ruled_out" in flags).to_dict() == is_ruled_out.to_dict()
    assert set(scores["rank"][is_ruled_out]) == {(~is_ruled_out & ~MEMBERS["60000"]).sum() + 1}
