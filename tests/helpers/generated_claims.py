"""Synthetic claims whose outcome is pure noise, and a forecast config for them."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from tests.helpers.support import build_input_config, write_input_file

INDEX = date(2019, 12, 31)
TARGET = "N18.6"
PREVALENCE = 0.15
CODES = ["I10", "E11.9", "J45.909", "K21.9", "F32.9", "E78.5", "J06.9", "H52.4", "L70.0", "G47.00", "B34.9", "D64.9"]
SOURCE = {"patient": "id", "date": "date", "diagnoses": "dx", "system": "icd10cm"}


def offset_to_date(offset):
    return None if offset is None else INDEX + timedelta(int(offset))


def generate_visits(ids, claims_per_patient, first_offset, last_offset, seed=0, codes=CODES):
    """Return random claims for each of `ids`, dated `first_offset` to `last_offset` days after the index date."""
    rng = np.random.default_rng([seed, first_offset + 10_000, len(ids)])
    ids = np.repeat(ids, claims_per_patient)
    offsets = rng.integers(first_offset, last_offset + 1, len(ids))
    return pd.DataFrame(
        {"id": ids, "date": [offset_to_date(offset) for offset in offsets], "dx": rng.choice(codes, len(ids))}
    )


def generate_noise_claims(patient_count, prefix="p", seed=0, codes=CODES):
    """Return 2 years of claims on each side of the index date, with TARGET in the next year for random patients."""
    ids = np.array([f"{prefix}{index}" for index in range(patient_count)])
    cases = ids[np.random.default_rng(seed).random(patient_count) < PREVALENCE]
    return pd.concat(
        [generate_visits(ids, 16, -729, 730, seed, codes), generate_visits(cases, 1, 1, 365, seed, [TARGET])]
    )


def write_csv(directory, name, rows):
    return str(write_input_file(directory, name, rows.to_csv(index=False)))


def build_forecast_config(directory, source=SOURCE, index_date=INDEX, **sections):
    prediction = {"targets": ["N18"], "models": ["naive_bayes"], "min_codes": 1, "bootstrap": 20}
    prediction["cross_validate"] = False
    prediction["forecast"] = {"index_date": str(index_date)}
    return build_input_config(directory, source, prediction=prediction, **sections)


def get_model_directory(results, model_name="naive_bayes"):
    (trained,) = results.facts("train")["targets"].values()
    return str(results.root / "models" / trained["models"][model_name])
