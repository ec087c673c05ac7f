"""The care that members receive: visits for their conditions, and episodes with their stays and readmissions.

The medical claims, the fills and the lab results all follow from it.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from claims_spark.common.arrays import Array, BoolArray, expand_ranges
from claims_spark.records.care_settings import INPATIENT, OFFICE
from claims_spark.synthetic.clinical.catalog import Episode, load_catalog
from claims_spark.synthetic.clinical.members import DAYS, DAYS_PER_YEAR, NEVER, Members

# Episodes are sampled this many days beyond each end of the plan, so that the first and last months have their share
# of prenatal visits and readmissions.
_MARGIN_DAYS = 240
# The probability of a readmission at a relative risk of 1. It grows with the square root of the risk.
_READMISSION_PROBABILITY = 0.06
_MAX_READMISSION_PROBABILITY = 0.3
_READMISSION_DELAYS = (2, 29)
# Condition.visits applies outside a decline.
_DECLINE_VISIT_RATIO = 2


@dataclass(frozen=True)
class Encounters:
    """Encounters as parallel arrays. `end` is the day of discharge, or `day` for a visit."""

    patient: Array
    day: Array
    end: Array
    setting: Array

    @classmethod
    def from_visits(cls, patient: Array, day: Array, setting: str = OFFICE) -> "Encounters":
        return cls(patient, day, day, np.full(len(day), setting))

    @classmethod
    def concatenate(cls, batches: list["Encounters"]) -> "Encounters":
        return cls(*(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls)))

    def select(self, rows: Array) -> "Encounters":
        return Encounters(self.patient[rows], self.day[rows], self.end[rows], self.setting[rows])

    @property
    def stays(self) -> "Encounters":
        return self.select(self.setting == INPATIENT)

    def __len__(self) -> int:
        return len(self.day)


def _to_keys(patient: Array, day: Array) -> Array:
    """Return integers that sort by patient and then by day."""
    return np.asarray(patient * NEVER + day)


@dataclass(frozen=True)
class Care:
    """The `visits` for each condition and the encounters of each of `episodes`, whether or not they are covered."""

    members: Members
    visits: dict[str, Encounters]
    episodes: dict[str, Encounters]

    @cached_property
    def _stay_bounds(self) -> tuple[Array, Array]:
        stays = Encounters.concatenate([encounters.stays for encounters in self.episodes.values()])
        return np.sort(_to_keys(stays.patient, stays.day)), np.sort(_to_keys(stays.patient, stays.end))

    def can_visit(self, patient: Array, day: Array) -> BoolArray:
        """Return True where `patient` is covered on `day`, and is not in hospital on that night."""
        starts, ends = self._stay_bounds
        keys = _to_keys(patient, day)
        is_at_home = np.searchsorted(starts, keys, "right") == np.searchsorted(ends, keys, "right")
        return np.asarray(is_at_home & self.members.coverage.contains(patient, day))


def sample_days(rng: np.random.Generator, annual_rates: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """Return the index and the day of each event of Poisson processes on `[start, end)`, sorted and distinct."""
    counts = rng.poisson(annual_rates * np.maximum(end - start, 0) / DAYS_PER_YEAR)
    index, _ = expand_ranges(np.zeros_like(counts), counts)
    offsets = rng.integers(start[index], end[index]) + _MARGIN_DAYS
    index, offsets = np.divmod(np.unique(_to_keys(index, offsets)), NEVER)
    return index, offsets - _MARGIN_DAYS


def sample_illness_days(rng: np.random.Generator, members: Members, name: str, rate: float) -> tuple[Array, Array]:
    """Return the patient and the day of events that occur `rate` times a year in members with the condition `name`."""
    illness = members.illnesses[name]
    return sample_days(rng, np.asarray(rate), np.maximum(illness.start, 0), np.minimum(illness.end, DAYS))


def _sample_visits(rng: np.random.Generator, members: Members, name: str) -> Encounters:
    peak_rate = load_catalog().conditions[name].visits * _DECLINE_VISIT_RATIO
    patient, day = sample_illness_days(rng, members, name, peak_rate)
    is_kept = members.decline.contains(patient, day) | (rng.random(len(day)) < 1 / _DECLINE_VISIT_RATIO)
    return Encounters.from_visits(patient[is_kept], day[is_kept])


def _sample_onsets(
    rng: np.random.Generator, members: Members, episode: Episode, max_risk: Array
) -> tuple[Array, Array]:
    """Return the patient and the day of each `episode`, by thinning a Poisson process at each member's peak rate."""
    peak_rate = members.compute_rate(episode, members.indices, NEVER - 1) * (max_risk if episode.acute else 1)
    age_range = members.compute_age_range(episode)
    start = np.maximum(age_range.start, -_MARGIN_DAYS)
    patient, day = sample_days(rng, peak_rate, start, np.minimum(age_range.end, DAYS + _MARGIN_DAYS))

    rate = members.compute_rate(episode, patient, day) * (members.compute_risk(patient, day) if episode.acute else 1)
    if episode.requires:
        rate *= members.illnesses[episode.requires].contains(patient, day)
    is_kept = rng.random(len(day)) * peak_rate[patient] < rate
    keys = _to_keys(patient[is_kept], day[is_kept])
    is_kept[is_kept] = np.diff(keys, prepend=-NEVER) >= episode.min_interval_days
    return patient[is_kept], day[is_kept]


def _sample_encounters(
    rng: np.random.Generator, episode: Episode, patient: Array, day: Array, setting: Array
) -> Encounters:
    nights = 1 + rng.poisson(episode.nights - 1, len(day))
    return Encounters(patient, day, day + nights * (setting == INPATIENT), setting)


def _sample_episodes(rng: np.random.Generator, members: Members, episode: Episode, max_risk: Array) -> Encounters:
    patient, day = _sample_onsets(rng, members, episode, max_risk)
    setting = rng.choice(list(episode.settings), len(day), p=list(episode.settings.values()))
    encounters = _sample_encounters(rng, episode, patient, day, setting)
    if not episode.acute:
        return encounters

    stays = encounters.stays
    probability = _READMISSION_PROBABILITY * np.sqrt(members.compute_risk(stays.patient, stays.end))
    stays = stays.select(rng.random(len(stays)) < np.minimum(probability, _MAX_READMISSION_PROBABILITY))
    readmission_day = stays.end + rng.integers(*_READMISSION_DELAYS, len(stays))
    readmissions = _sample_encounters(rng, episode, stays.patient, readmission_day, stays.setting)
    return Encounters.concatenate([encounters, readmissions])


def _drop_overlapping_stays(episodes: dict[str, Encounters]) -> dict[str, Encounters]:
    """Return `episodes` without the stays that start before the second day after an earlier stay's discharge."""
    encounters = Encounters.concatenate(list(episodes.values()))
    keys = _to_keys(encounters.patient, encounters.day)
    rows = np.flatnonzero(encounters.setting == INPATIENT)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    latest_end = np.maximum.accumulate(_to_keys(encounters.patient, encounters.end)[rows])
    is_kept = np.ones(len(encounters), np.bool_)
    is_kept[rows[1:]] = keys[rows[1:]] > latest_end[:-1] + 1
    masks = np.split(is_kept, np.cumsum([len(batch) for batch in episodes.values()])[:-1])
    return {name: batch.select(mask) for (name, batch), mask in zip(episodes.items(), masks, strict=True)}


def sample_care(rng: np.random.Generator, members: Members) -> Care:
    catalog = load_catalog()
    max_risk = members.compute_max_risk()
    visits = {name: _sample_visits(rng, members, name) for name in catalog.conditions}
    episodes = {name: _sample_episodes(rng, members, episode, max_risk) for name, episode in catalog.episodes.items()}
    return Care(members, visits, _drop_overlapping_stays(episodes))
