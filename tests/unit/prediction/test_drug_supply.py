"""The supply of a drug on the index date, against a day-by-day count of the pills in hand."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import to_epoch_day
from claims_spark.config.forecast import ForecastConfig
from claims_spark.prediction.features.families.drug_supply import DrugSupplyFamily
from claims_spark.records.history import OPEN_END
from claims_spark.records.measurements import Fills

INDEX_DATE = date(2020, 12, 31)
INDEX_DAY = to_epoch_day(INDEX_DATE)
PATIENT_COUNT = 60


def simulate_days_left(supply_by_day):
    """Return the days from INDEX_DAY to the first day, after the last fill, without a pill."""
    day = min(supply_by_day)
    pills = 0
    while (pills := pills + supply_by_day.get(day, 0)) or day < max(supply_by_day):
        pills = max(pills - 1, 0)
        day += 1
    return day - INDEX_DAY


def test_supply_counts_only_the_fills_known_on_the_index_date():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(PATIENT_COUNT), 5)
    day = INDEX_DAY + np.concatenate([rng.choice(np.arange(-400, 60), 5, replace=False) for _ in range(PATIENT_COUNT)])
    received = day + rng.choice([-70, 0, 45], len(day))
    supply = rng.choice([7, 30, 90], len(day))
    fills = Fills(patient, day, np.zeros_like(day), received, np.full(len(day), OPEN_END), supply)
    events = SimpleNamespace(tokens=pa.array(["ndc:1"]), patient_count=PATIENT_COUNT)
    window = SimpleNamespace(as_of=INDEX_DATE, forecast=ForecastConfig(index_date=INDEX_DATE))
    snapshot = SimpleNamespace(history=SimpleNamespace(events=events, fills=fills), window=window)

    is_known = (received <= INDEX_DAY) & (day <= INDEX_DAY) & (day > INDEX_DAY - 365)
    expected = []
    for index in range(PATIENT_COUNT):
        selected = is_known & (patient == index)
        supply_by_day = dict(zip(day[selected].tolist(), supply[selected].tolist(), strict=True))
        expected.append([simulate_days_left(supply_by_day)] if supply_by_day else [])
    assert DrugSupplyFamily().extract(snapshot)["supply_days_left"].to_pylist() == expected
