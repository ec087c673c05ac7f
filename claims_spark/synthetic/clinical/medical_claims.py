"""The clinical plan's medical claims: visits, stays and services, with their diagnoses and procedures."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.records.care_settings import EMERGENCY, INPATIENT, OFFICE, OUTPATIENT
from claims_spark.synthetic.chunks import Columns, concatenate_columns
from claims_spark.synthetic.clinical.care import Care, Encounters, sample_illness_days
from claims_spark.synthetic.clinical.catalog import Cause, load_catalog, sample_codes
from claims_spark.synthetic.clinical.members import DAYS, NEVER, Members, sample_amounts

DIAGNOSIS_COLUMNS = ("dx1", "dx2", "dx3", "dx4")
_MEDIAN_PRICES = {INPATIENT: 11_000, EMERGENCY: 1_100, OFFICE: 110}
_PRICE_SIGMA = 0.45
#: The HCPCS codes of the visits in each setting.
_VISIT_CODES = {OFFICE: ("99213", "99214"), EMERGENCY: ("99283", "99284", "99285")}
# The probability of a related diagnosis, and of each of two comorbidities, on a claim that is not for a stay.
_SECONDARY_PROBABILITY = 0.25
_FOLLOW_UP_PROBABILITY = 0.7
_FOLLOW_UP_DELAYS = (7, 30)


@dataclass(frozen=True)
class ClaimBatch:
    """The claims of `encounters` for one `cause`. The other fields have a value for each claim, or one for all."""

    cause: Cause
    encounters: Encounters
    principal: Array
    hcpcs: str = ""
    procedure: Array | str = ""
    stay_price_ratio: float = 1


def _get_condition_codes(members: Members, name: str, patient: Array) -> Array:
    """Return the diagnosis of the condition `name` that fits the severity of each of `patient`."""
    codes = np.array(load_catalog().conditions[name].diagnoses)
    return np.asarray(codes[(members.severities[name][patient] * len(codes)).astype(np.int64)])


def _sample_condition_claims(rng: np.random.Generator, care: Care, name: str) -> Iterator[ClaimBatch]:
    condition = load_catalog().conditions[name]
    visits = care.visits[name]
    yield ClaimBatch(condition, visits, _get_condition_codes(care.members, name, visits.patient))
    for hcpcs, rate in condition.services.items():
        services = Encounters.from_visits(*sample_illness_days(rng, care.members, name, rate), OUTPATIENT)
        yield ClaimBatch(condition, services, _get_condition_codes(care.members, name, services.patient), hcpcs)


def _sample_episode_claims(rng: np.random.Generator, care: Care, name: str) -> Iterator[ClaimBatch]:
    episode = load_catalog().episodes[name]
    encounters = care.episodes[name]
    principal = sample_codes(rng, episode.diagnoses, len(encounters))
    is_stay = encounters.setting == INPATIENT
    procedure = np.where(is_stay & (rng.random(len(encounters)) < episode.procedure_fraction), episode.procedure, "")
    yield ClaimBatch(episode, encounters, principal, episode.hcpcs, procedure, episode.price)

    for hcpcs, probability in episode.services.items():
        has_service = ~is_stay & (rng.random(len(encounters)) < probability)
        yield ClaimBatch(episode, encounters.select(has_service), principal[has_service], hcpcs)

    # The related diagnoses describe the encounter itself, and not the visits before and after it.
    unrelated = episode.model_copy(update={"related": []})
    stays = encounters.select(is_stay & (rng.random(len(encounters)) < _FOLLOW_UP_PROBABILITY))
    follow_ups = Encounters.from_visits(stays.patient, stays.end + rng.integers(*_FOLLOW_UP_DELAYS, len(stays)))
    yield ClaimBatch(unrelated, follow_ups, sample_codes(rng, episode.follow_up, len(stays)))

    if preparation := episode.preparation:
        lead_days = np.linspace(preparation.days, 0, preparation.visits, endpoint=False).astype(np.int64)
        days = (encounters.day[:, None] - lead_days).ravel()
        visits = Encounters.from_visits(np.repeat(encounters.patient, preparation.visits), days)
        yield ClaimBatch(unrelated, visits, sample_codes(rng, preparation.diagnoses, len(visits)))


def _build_batch_columns(rng: np.random.Generator, batch: ClaimBatch) -> Columns:
    setting = batch.encounters.setting
    claim_count = len(setting)
    hcpcs = np.full(claim_count, batch.hcpcs, "U5")
    price = np.full(claim_count, load_catalog().prices.get(batch.hcpcs, 0), np.float64)
    if not batch.hcpcs:
        for name, median_price in _MEDIAN_PRICES.items():
            rows = np.flatnonzero(setting == name)
            hcpcs[rows] = sample_codes(rng, _VISIT_CODES.get(name, ()), len(rows))
            price[rows] = median_price * (batch.stay_price_ratio if name == INPATIENT else 1)
    has_related = (setting == INPATIENT) | (rng.random(claim_count) < _SECONDARY_PROBABILITY)
    return {
        "principal": batch.principal,
        "related": np.where(has_related, sample_codes(rng, batch.cause.related, claim_count), ""),
        "icd_procedure": np.broadcast_to(batch.procedure, claim_count),
        "hcpcs": hcpcs,
        "price": price,
    }


def _sample_comorbidities(rng: np.random.Generator, members: Members, encounters: Encounters) -> Array:
    """Return the diagnosis of a random condition of each encounter's patient, or "" if it is not active on that day."""
    names = list(load_catalog().conditions)
    starts = np.stack([members.illnesses[name].start for name in names], axis=1)
    ends = np.stack([members.illnesses[name].end for name in names], axis=1)
    codes = np.stack([_get_condition_codes(members, name, members.indices) for name in names], axis=1)

    # Each member's conditions come first in their row of `order`.
    order = np.argsort(starts == NEVER, axis=1, kind="stable")
    condition_counts = np.maximum((starts < NEVER).sum(axis=1), 1)
    cells = encounters.patient, order[encounters.patient, rng.integers(condition_counts[encounters.patient])]
    return np.where((starts[cells] <= encounters.day) & (encounters.day < ends[cells]), codes[cells], "")


def _pack_diagnoses(candidates: list[Array]) -> Columns:
    """Return the DIAGNOSIS_COLUMNS, with each claim's distinct `candidates` in order, and then empty strings."""
    matrix = np.stack(candidates, axis=1)
    for column in range(1, matrix.shape[1]):
        matrix[(matrix[:, :column] == matrix[:, [column]]).any(axis=1), column] = ""
    packed = np.take_along_axis(matrix, np.argsort(matrix == "", axis=1, kind="stable"), axis=1)
    return dict(zip(DIAGNOSIS_COLUMNS, packed.T, strict=True))


def sample_medical_claims(rng: np.random.Generator, care: Care) -> Columns:
    """Return the columns of the covered claims. A missing code is an empty string, and a missing day is NEVER."""
    members = care.members
    batches = [batch for name in care.visits for batch in _sample_condition_claims(rng, care, name)]
    batches += [batch for name in care.episodes for batch in _sample_episode_claims(rng, care, name)]
    batch_columns = concatenate_columns([_build_batch_columns(rng, batch) for batch in batches])

    encounters = Encounters.concatenate([batch.encounters for batch in batches])
    # A stay that ends after the plan's last day has not been billed.
    is_covered = members.coverage.contains(encounters.patient, encounters.day) & (encounters.end < DAYS)
    is_claimed = np.where(
        encounters.setting == INPATIENT, is_covered, care.can_visit(encounters.patient, encounters.day)
    )
    encounters = encounters.select(is_claimed)
    columns = {name: values[is_claimed] for name, values in batch_columns.items()}

    is_stay = encounters.setting == INPATIENT
    diagnoses = [columns["principal"], columns["related"]]
    while len(diagnoses) < len(DIAGNOSIS_COLUMNS):
        is_coded = is_stay | (rng.random(len(encounters)) < _SECONDARY_PROBABILITY)
        diagnoses.append(np.where(is_coded, _sample_comorbidities(rng, members, encounters), ""))
    last_day = np.where(members.died, members.coverage.end - 1, NEVER)[encounters.patient]
    return {
        "patient": encounters.patient,
        "date": encounters.day,
        "discharge_date": np.where(is_stay, np.minimum(encounters.end, last_day), NEVER),
        "setting": encounters.setting,
        **_pack_diagnoses(diagnoses),
        "icd_procedure": columns["icd_procedure"],
        "hcpcs": columns["hcpcs"],
        "paid": sample_amounts(rng, columns["price"], encounters.day, _PRICE_SIGMA),
    }
