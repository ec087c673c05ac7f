"""The clinical plan's pharmacy claims: refills for chronic conditions, and single courses for episodes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array, expand_ranges
from claims_spark.synthetic.chunks import Columns, concatenate_columns
from claims_spark.synthetic.clinical.care import Care
from claims_spark.synthetic.clinical.catalog import Drug, load_catalog
from claims_spark.synthetic.clinical.members import DAYS, NEVER, Members, sample_amounts

_SUPPLY_DAYS = (30, 90)
_SUPPLY_PROBABILITIES = (0.25, 0.75)
_PRICED_SUPPLY_DAYS = 30
_PRICE_SIGMA = 0.2
# The mean delay of a refill, as a fraction of the supply.
_MEAN_REFILL_DELAY = 0.12
_MAX_JITTER_DAYS = 5
# A member's NDC of an ingredient changes after this many days.
_PACKAGE_DAYS = 500


@dataclass(frozen=True)
class SampledFills:
    """Fills of one drug, as parallel arrays."""

    patient: Array
    day: Array
    days_supply: Array


def _sample_first_days(rng: np.random.Generator, members: Members, name: str) -> Array:
    """Return the earliest onset of a condition for which each member is prescribed the drug `name`, or NEVER."""
    first_day = np.full(len(members.sex), NEVER)
    for condition_name, condition in load_catalog().conditions.items():
        if name in condition.drugs:
            illness = members.illnesses[condition_name]
            is_prescribed = (rng.random(len(first_day)) < condition.drugs[name]) & (illness.end > 0)
            first_day = np.minimum(first_day, np.where(is_prescribed, illness.start, NEVER))
    return first_day


def _sample_refills(rng: np.random.Generator, members: Members, name: str, drug: Drug) -> SampledFills:
    first_day = _sample_first_days(rng, members, name)
    patient = np.flatnonzero(first_day < DAYS)
    supply = rng.choice(_SUPPLY_DAYS, len(patient), p=_SUPPLY_PROBABILITIES)
    if drug.days_supply:
        supply[:] = drug.days_supply
    interval = (supply * (1 + rng.exponential(_MEAN_REFILL_DELAY, len(patient)))).astype(np.int64)
    # A prescription from before the plan's start is at a random point of its refill cycle.
    start = np.where(first_day[patient] < 0, -rng.integers(interval), first_day[patient])
    row, refill = expand_ranges(np.zeros_like(start), (DAYS - start) // interval + 1)
    day = start[row] + refill * interval[row] + rng.integers(0, _MAX_JITTER_DAYS, len(row))

    is_filled = ~members.lapse.contains(patient[row], day)
    for condition_name in drug.contraindications:
        is_filled &= day < members.illnesses[condition_name].start[patient[row]]
    return SampledFills(patient[row][is_filled], day[is_filled], supply[row][is_filled])


def _sample_courses(rng: np.random.Generator, care: Care, name: str, drug: Drug) -> Iterator[SampledFills]:
    for episode_name, episode in load_catalog().episodes.items():
        if name in episode.drugs:
            encounters = care.episodes[episode_name]
            treated = encounters.select(rng.random(len(encounters)) < episode.drugs[name])
            yield SampledFills(treated.patient, treated.end, np.full(len(treated), drug.days_supply))


def _sample_ndcs(rng: np.random.Generator, drug: Drug, fills: SampledFills, member_count: int) -> Array:
    """Return each fill's NDC. A member keeps one of `drug.ingredients`, and changes between its packages."""
    packages = [load_catalog().ndcs[ingredient] for ingredient in drug.ingredients]
    package_counts = np.array([len(ndcs) for ndcs in packages])
    ingredient = rng.integers(0, len(packages), member_count)[fills.patient]
    package = (rng.integers(0, DAYS, member_count)[fills.patient] + fills.day) // _PACKAGE_DAYS
    first_indices = np.cumsum(package_counts) - package_counts
    return np.asarray(np.concatenate(packages)[first_indices[ingredient] + package % package_counts[ingredient]])


def sample_fills(rng: np.random.Generator, care: Care) -> Columns:
    """Return the columns of the covered fills."""
    batches = []
    for name, drug in load_catalog().drugs.items():
        for fills in (_sample_refills(rng, care.members, name, drug), *_sample_courses(rng, care, name, drug)):
            price = drug.price * fills.days_supply / _PRICED_SUPPLY_DAYS
            columns = {
                "patient": fills.patient,
                "fill_date": fills.day,
                "ndc": _sample_ndcs(rng, drug, fills, len(care.members.sex)),
                "days_supply": fills.days_supply,
                "paid": sample_amounts(rng, price, fills.day, _PRICE_SIGMA),
            }
            batches.append(columns)
    columns = concatenate_columns(batches)
    is_claimed = care.members.coverage.contains(columns["patient"], columns["fill_date"])
    return {name: values[is_claimed] for name, values in columns.items()}
