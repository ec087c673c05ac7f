"""A synthetic health plan with three sources, a model trained on its 2021, and helpers to score its 2022."""

from datetime import date

import numpy as np
import pandas as pd

from claims_spark import Results
from tests.helpers.support import run_pipeline, run_with_config

TRAINING_DATE, SCORING_DATE = date(2021, 12, 31), date(2022, 12, 31)
DIAGNOSES = ["I10", "E11.9", "J45.909", "K21.9", "F32.9", "E78.5", "J06.9", "I50.9"]
DRUGS = ["00093104801", "00378180101", "68180051301"]
#: The source, the visits per member and year, and the median amount of each setting.
SETTINGS = {
    "office": ("professional", 5, 110),
    "emergency": ("hospital", 0.5, 900),
    "inpatient": ("hospital", 0.3, 9000),
    "pharmacy": ("drugs", 4, 25),
}


def make_plan(member_count, seed=0, prefix="M", min_age=0, max_age=90):
    """Return the claims and the members of 2021 and 2022. Utilization rises with age, and varies between members."""
    rng = np.random.default_rng(seed)
    ages = rng.integers(min_age, max_age, member_count)
    risk = rng.gamma(2, 0.5, member_count) * (0.25 + ages / 60)
    members = pd.DataFrame(
        {
            "id": [f"{prefix}{index}" for index in range(member_count)],
            "birth": pd.to_datetime([f"{2020 - age}-06-15" for age in ages]),
            "sex": rng.choice(["F", "M"], member_count),
            "start": pd.Timestamp("2021-01-01"),
            "end": pd.Timestamp(SCORING_DATE),
            "died": pd.NaT,
            "recorded": pd.Timestamp("2021-01-01"),
            "vendor_score": (risk * rng.lognormal(0, 0.3, member_count)).round(3),
        }
    )
    frames = []
    for setting, (source, rate, amount) in SETTINGS.items():
        ids = np.repeat(members.id.to_numpy(), rng.poisson(2 * rate * risk))
        columns = {"id": ids, "source": source, "setting": setting}
        columns["date"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 730, len(ids)), "D")
        columns["code"] = rng.choice(DRUGS if source == "drugs" else DIAGNOSES, len(ids))
        frames.append(pd.DataFrame(columns | {"paid": (amount * rng.lognormal(0, 0.7, len(ids))).round(2)}))
    claims = pd.concat(frames, ignore_index=True)
    return claims.assign(claim=claims.index.astype(str)), members


def write_plan(directory, claims, members):
    """Write the plan's files, one for each source, and return a config that reads them."""
    directory.mkdir(parents=True, exist_ok=True)
    sources = []
    for name, rows in claims.groupby("source"):
        rows.assign(date=rows.date.dt.date).to_parquet(directory / f"{name}.parquet", index=False)
        is_drugs = rows.code.str.len().max() == len(DRUGS[0])
        codes = {"other_codes": {"ndc": ["code"]}} if is_drugs else {"diagnoses": "code", "system": "icd10cm"}
        columns = {"patient": "id", "date": "date", "amount": "paid", "setting": "setting", "claim": "claim"}
        sources.append({"name": name, "path": str(directory / f"{name}.parquet"), **columns, **codes})
    members.to_csv(directory / "members.csv", index=False)
    patients = {"path": str(directory / "members.csv"), "patient": "id", "birth_date": "birth", "sex": "sex"}
    patients |= {"coverage_start": "start", "coverage_end": "end", "death_date": "died", "inputs": ["vendor_score"]}
    patients["date"] = "recorded"
    targets = [{"name": "admission", "setting": "inpatient"}, {"name": "cost", "cost": "total"}]
    prediction = {"forecast": {"index_date": str(TRAINING_DATE)}, "targets": targets, "models": ["prior_cost"]}
    return {
        "source": sources,
        "shared_patient_ids": True,
        "patients": patients,
        "prediction": prediction | {"cross_validate": False, "bootstrap": 20},
        "report": {"enabled": False},
        "output": {"path": str(directory / "out")},
    }


def train_models(config):
    """Return the directory of each target's model."""
    results = run_pipeline(config, "train")
    targets = results.facts("train")["targets"]
    return {name: str(results.root / "models" / target["models"]["prior_cost"]) for name, target in targets.items()}


def score_plan(config, model, *arguments, engine="embedded"):
    outcome = run_with_config("score", config, "--model", model, *arguments, engine=engine)
    assert outcome.code == 0, outcome.err
    return Results(config["output"]["path"])
