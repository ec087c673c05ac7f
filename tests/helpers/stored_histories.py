"""Readers that convert the stored output of ingest to DataFrames and dictionaries."""

import pandas as pd

from claims_spark.common.arrays import NO_DAY, from_epoch_day
from claims_spark.records.custom_attributes import select_attributes_as_of
from claims_spark.records.history import ForecastHistory
from claims_spark.storage.block_codec import read_blocks


def read_histories(results):
    return read_blocks(results.get_directories("histories")[0], ForecastHistory)


def read_population(results):
    return results.table("population").to_pylist()[0]


def read_visits(results):
    """Return all visits, with ISO date strings, amounts in currency units, and "" for a missing care setting."""
    frames = []
    for history in read_histories(results):
        visits = history.visits
        names = [*visits.care_settings["setting"].to_pylist(), ""]
        columns = {
            "patient": history.events.patient_ids.take(visits.patient).to_pylist(),
            "setting": [names[index] for index in visits.setting],
            "amount": visits.amount / 10_000,
        }
        days = {
            name: getattr(visits, name).astype("datetime64[D]").astype(str) for name in ("day", "received", "until")
        }
        frames.append(pd.DataFrame(columns | days))
    return pd.concat(frames, ignore_index=True)


def read_custom_attributes(results, day=None):
    """Return `{(patient_id, name): (string, number, available_date)}` as of `day`."""
    attributes = {}
    for history in read_histories(results):
        inputs = select_attributes_as_of(history.people, day)
        ids = history.events.patient_ids.take(inputs.patient).to_pylist()
        for patient_id, value, number, available_day in zip(
            ids, inputs.values.to_pylist(), inputs.numeric_value, inputs.available_day, strict=True
        ):
            assert (patient_id, value["name"]) not in attributes
            available_date = None if available_day == NO_DAY else from_epoch_day(available_day)
            attributes[patient_id, value["name"]] = (value["text"], None if pd.isna(number) else number, available_date)
    return attributes
