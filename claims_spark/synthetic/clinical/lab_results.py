"""The clinical plan's lab results, which are drawn at visits and follow the severity of the member's conditions."""

import numpy as np

from claims_spark.common.arrays import Array, find_distinct_pairs
from claims_spark.synthetic.chunks import Columns, concatenate_columns
from claims_spark.synthetic.clinical.care import Care, Encounters
from claims_spark.synthetic.clinical.catalog import load_catalog
from claims_spark.synthetic.clinical.members import Members

# The probability that a visit for a condition includes one of its tests.
_MONITORING_PROBABILITY = 0.55
# A level is the mild end of its condition's range, times the ratio of the two ends to the power severity ** this.
_SEVERITY_EXPONENT = 1.6


def _sample_draws(rng: np.random.Generator, care: Care, name: str) -> tuple[Array, Array]:
    """Return the patient and the day of each covered result of the test `name`."""
    catalog = load_catalog()
    orders = [
        (care.visits[key], _MONITORING_PROBABILITY) for key, each in catalog.conditions.items() if name in each.labs
    ]
    orders += [(care.episodes[key], each.tests[name]) for key, each in catalog.episodes.items() if name in each.tests]
    draws = Encounters.concatenate([visits.select(rng.random(len(visits)) < chance) for visits, chance in orders])
    draws = draws.select(care.can_visit(draws.patient, draws.day))
    return find_distinct_pairs(draws.patient, draws.day)


def _sample_values(rng: np.random.Generator, members: Members, name: str, patient: Array, day: Array) -> Array:
    """Return results of the test `name`. Of a member's conditions, the one that is furthest from normal sets it."""
    test = load_catalog().tests[name]
    normal_range = np.log(test.normal)
    log_level = np.interp(rng.random(len(members.sex)), (0, 1), normal_range)[patient]
    deviation = np.zeros(len(patient))
    for condition_name, condition in load_catalog().conditions.items():
        if name in condition.labs:
            severity = members.severities[condition_name][patient] ** _SEVERITY_EXPONENT
            condition_level = np.interp(severity, (0, 1), np.log(condition.labs[name]))
            condition_deviation = np.abs(condition_level - normal_range.mean())
            applies = members.illnesses[condition_name].contains(patient, day) & (condition_deviation > deviation)
            log_level = np.where(applies, condition_level, log_level)
            deviation = np.where(applies, condition_deviation, deviation)
    return np.asarray(np.round(rng.lognormal(log_level, test.noise), test.decimals))


def sample_lab_results(rng: np.random.Generator, care: Care) -> Columns:
    """Return the columns of the covered results."""
    batches = []
    for name, test in load_catalog().tests.items():
        patient, day = _sample_draws(rng, care, name)
        columns = {
            "patient": patient,
            "collection_date": day,
            "loinc": np.full(len(day), test.loinc),
            "result": _sample_values(rng, care.members, name, patient, day),
            "unit": np.full(len(day), test.unit),
        }
        batches.append(columns)
    return concatenate_columns(batches)
