"""The studies whose reports are tested, and reference metrics computed from their patient-level tables."""

import shutil

import numpy as np
import pandas as pd

from claims_spark.terminology.systems.registry import get_code_system
from tests.helpers.support import build_input_config, write_input_file

TARGETS = [
    {"codes": "428", "recurrent": True},
    {"name": "admission", "setting": "inpatient"},
    {"name": "cost", "cost": "total"},
]
WIDER_TARGETS = [*TARGETS, {"name": "high_cost", "cost_above": 5000}]
MARKER = "MARKER4711"
RARE_CODE = "E9793"
XSS_PAYLOAD = "</script><img src=x onerror=alert(1)>"


def make_plan_config(directory, output):
    """Return a forecast config for the synthetic health plan in `directory`."""
    source = {"path": str(directory / "claims"), "patient": "patient_id", "date": "date", "diagnoses": "dx*"}
    source |= {"system": "icd9cm", "claim": "claim_id", "amount": "paid", "setting": "setting"}
    columns = ("birth_date", "sex", "death_date", "coverage_start", "coverage_end")
    patients = {"path": str(directory / "members"), "patient": "patient_id"} | {name: name for name in columns}
    prediction = {"forecast": {"index_date": "2012-12-31"}, "targets": list(TARGETS), "cross_validate": True}
    prediction |= {"models": ["xgboost", "age_sex", "prior_cost"], "xgboost": {"eta": 0.3}, "bootstrap": 20}
    return {"source": source, "patients": patients, "output": {"path": str(output)}, "prediction": prediction}


def copy_output(results, directory):
    shutil.copytree(str(results.root), directory / "out", symlinks=True)
    return directory / "out"


def make_hospital_config(directory):
    """Write undated records with confusable codes, a marker id and a 10-patient code, and return their config.

    Everyone with 425.7 has 428.0, 434.9 is rarer than its children, and 585.9 and 403.90 always co-occur.
    """
    rng, patient_count = np.random.default_rng(0), 5000
    described_codes = [code for code in get_code_system("icd9cm").descriptions if len(code) > 3]
    prefixes = [
        ("585", "582", "584"),
        ("428",),
        ("434", "438", "V125"),
        ("458", "346"),
        ("410",),
        ("80", "81"),
        ("53",),
    ]
    members = {}
    for topic in prefixes:
        in_topic = rng.random(patient_count) < 0.2
        for code in [code for code in described_codes if code.startswith(topic)][:60]:
            members[code] = in_topic & (rng.random(patient_count) < 0.12)
    members["4257"] = members["4280"] & (rng.random(patient_count) < 0.4)
    members["4349"] = members["43491"] & (rng.random(patient_count) < 0.3)
    members["40390"] = members["5859"]
    members[RARE_CODE] = np.isin(np.arange(patient_count), np.flatnonzero(members["4280"])[:10])
    ids = np.array([MARKER, *map(str, range(1, patient_count))])
    rows = pd.concat(pd.DataFrame({"id": ids[has_code], "dx": code}) for code, has_code in members.items())
    invalid_rows = pd.DataFrame({"id": ["1"] * 40, "dx": MARKER})
    write_input_file(directory, "discharges.csv", pd.concat([rows, invalid_rows]).to_csv(index=False))
    source = {"path": str(directory / "in/discharges.csv"), "system": "icd9cm", "missing": [f"{MARKER}0"]}
    (directory / "titles.csv").write_text(f'code,title\n585.3,"{XSS_PAYLOAD}"\n')
    (directory / "pairs.csv").write_text("a,b\n585.6,585.9\n")
    return build_input_config(
        directory,
        source,
        titles={"path": str(directory / "titles.csv"), "system": "icd9cm"},
        embedding={"known_pairs": str(directory / "pairs.csv")},
        clustering={"k": 14},
        prediction={
            "targets": ["585"],
            "models": ["logistic", "naive_bayes"],
            "min_codes": 2,
            "cross_validate": True,
            "bootstrap": 20,
        },
        report={"title": XSS_PAYLOAD, "highlight": [RARE_CODE, "585.6"]},
    )


def get_test_predictions(results, target, model):
    """Return the test patients' `score` and `outcome`."""
    rows = results.table("predictions").to_pandas().query("target == @target and model == @model")
    is_amount = rows.cost.notna().all()
    return rows.assign(
        score=rows.expected_cost if is_amount else rows.probability,
        outcome=rows.cost / rows.exposure if is_amount else rows.label,
    )


def compute_captured_fraction(predictions, fraction):
    """Return the weighted fraction of outcomes in the top `fraction` of patients, prorating ties at the cutoff."""
    weight = predictions.get("weight", 1.0)
    weighted = predictions.assign(weight=weight, outcome=weight * predictions.outcome)
    by_score = weighted.groupby("score")[["weight", "outcome"]].sum().iloc[::-1]
    weight_above = by_score.weight.cumsum() - by_score.weight
    contacted = ((fraction * by_score.weight.sum() - weight_above) / by_score.weight).clip(0, 1)
    return contacted @ by_score.outcome / by_score.outcome.sum()


def compute_prevalence(predictions):
    return np.average(predictions.outcome, weights=predictions.weight)
