"""Sampling of the claims of one chunk of patients.

Claims per patient are log-normal. Some conditions cause others, and three precursors raise the risk of a later gastric
cancer. A seed's claims depend on the order of the calls to the generator, so do not reorder them.
"""

from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.records.history import NO_CODE
from claims_spark.synthetic.disease_model import DiseaseModel

# Days are counted from the start of five years of claims.
DAYS = 1826
ACUTE_DAYS = 30
_THIRD_YEAR_START = 731
_FOURTH_YEAR_START = 1096

# The probability that the first condition of a planted pair causes the second.
_COMORBIDITY_PROBABILITY = 0.6
# A patient has one condition, and on average this many more for each unit of the square root of their claims.
_CONDITIONS_PER_ROOT_CLAIM = 0.7

_CLAIM_COUNT_SIGMA = 0.8
# A log-normal has the mean exp(mu + sigma^2 / 2), so this is subtracted from mu to get the requested mean.
_CLAIM_COUNT_HALF_VARIANCE = 0.32
_PAID_MU = 4.5
_PAID_SIGMA = 1
_MIN_AGE = 18
_MAX_AGE = 89

_PRECURSOR_PREVALENCE = 0.1
_TARGET_BASE_LOG_ODDS = -4.5
_TARGET_LOG_ODDS_PER_PRECURSOR = 2.5
# The target is claimed on each of these days after its onset, which is early enough for all of them to fit.
_TARGET_CLAIM_DAYS = (0, 20, 50)
_TARGET_ONSET_END = DAYS - 60


@dataclass(frozen=True)
class SampledClaims:
    """Claims as parallel arrays. `patient` is an index within the chunk.

    `diagnoses` has an array for each diagnosis column, of indices into `DiseaseModel.codes` or NO_CODE.
    """

    patient: Array
    day: Array
    diagnoses: list[Array]

    def concatenate(self, other: "SampledClaims") -> "SampledClaims":
        diagnoses = [np.append(left, right) for left, right in zip(self.diagnoses, other.diagnoses, strict=True)]
        return SampledClaims(np.append(self.patient, other.patient), np.append(self.day, other.day), diagnoses)

    def filter(self, mask: BoolArray) -> "SampledClaims":
        return SampledClaims(self.patient[mask], self.day[mask], [column[mask] for column in self.diagnoses])


@dataclass(frozen=True)
class Illnesses:
    """The patient and the condition of each illness, ordered by patient. Every patient has at least one."""

    patient: Array
    condition: Array

    def sample_indices(self, rng: np.random.Generator, patients: Array) -> Array:
        """Sample the index of one illness for each of `patients`."""
        return rng.integers(np.searchsorted(self.patient, patients), np.searchsorted(self.patient, patients + 1))


@dataclass(frozen=True)
class PatientChunk:
    """A chunk of patients, with their `ages`, `sexes` and `illnesses`, and their `claims` with the amounts `paid`."""

    claims: SampledClaims
    paid: Array
    illnesses: Illnesses
    ages: Array
    sexes: Array


def _sample_claim_counts(rng: np.random.Generator, patient_count: int, claims_per_patient: float) -> Array:
    """Return each patient's number of background claims, which is log-normal and at least one."""
    mu = np.log(claims_per_patient) - _CLAIM_COUNT_HALF_VARIANCE
    counts = np.rint(rng.lognormal(mu, _CLAIM_COUNT_SIGMA, patient_count))
    return np.maximum(1, counts).astype(np.int64)


def _sample_illnesses(model: DiseaseModel, rng: np.random.Generator, claim_counts: Array) -> Illnesses:
    illness_counts = 1 + rng.poisson(np.sqrt(claim_counts) * _CONDITIONS_PER_ROOT_CLAIM)
    patient = np.repeat(np.arange(len(claim_counts)), illness_counts)
    condition = model.condition[model.sample_codes(rng, len(patient))]

    for cause_code, effect_code in model.planted.pairs:
        cause, effect = model.get_condition(cause_code), model.get_condition(effect_code)
        is_susceptible = rng.random(len(patient)) < _COMORBIDITY_PROBABILITY
        affected_patients = patient[(condition == cause) & is_susceptible]
        patient = np.append(patient, affected_patients)
        condition = np.append(condition, np.full(len(affected_patients), effect))

    by_patient = np.argsort(patient, kind="stable")
    return Illnesses(patient[by_patient], condition[by_patient])


def _sample_background_claims(
    model: DiseaseModel, rng: np.random.Generator, claim_counts: Array, illnesses: Illnesses, codes_per_claim: int
) -> SampledClaims:
    """Return `claim_counts` claims for each patient, each of them for one of the patient's illnesses.

    A chronic illness is claimed on any day, and an acute one within ACUTE_DAYS of its onset.
    """
    illness_onset = rng.integers(0, DAYS - ACUTE_DAYS, len(illnesses.patient))

    patient = np.repeat(np.arange(len(claim_counts)), claim_counts)
    illness = illnesses.sample_indices(rng, patient)
    condition = illnesses.condition[illness]

    acute_day = illness_onset[illness] + rng.integers(0, ACUTE_DAYS, len(patient))
    chronic_day = rng.integers(0, DAYS, len(patient))
    day = np.where(model.is_chronic[condition], chronic_day, acute_day)
    diagnoses = [model.sample_condition_codes(rng, condition) for _ in range(codes_per_claim)]
    return SampledClaims(patient, day, diagnoses)


def _sample_planted_claims(
    model: DiseaseModel, rng: np.random.Generator, patient_count: int, codes_per_claim: int
) -> SampledClaims:
    """Return single-code claims for precursors, in year 3, and for the target, three times in year 4 or 5."""
    precursor_count = len(model.planted.precursors)
    has_precursor = rng.random((patient_count, precursor_count)) < _PRECURSOR_PREVALENCE
    log_odds = _TARGET_BASE_LOG_ODDS + _TARGET_LOG_ODDS_PER_PRECURSOR * has_precursor.sum(axis=1)
    target_risk = 1 / (1 + np.exp(-log_odds))
    cases = np.flatnonzero(rng.random(patient_count) < target_risk)

    first_precursor_code = len(model.condition)
    target_code = first_precursor_code + precursor_count

    onsets = rng.integers(_FOURTH_YEAR_START, _TARGET_ONSET_END, len(cases))
    target_patients = np.repeat(cases, len(_TARGET_CLAIM_DAYS))
    target_days = (onsets[:, None] + _TARGET_CLAIM_DAYS).ravel()
    target_codes = np.full(len(target_patients), target_code)

    precursor_patients, precursors = np.nonzero(has_precursor)
    precursor_days = rng.integers(_THIRD_YEAR_START, _FOURTH_YEAR_START, len(precursor_patients))
    precursor_codes = first_precursor_code + precursors

    first_column = np.concatenate([precursor_codes, target_codes])
    empty_column = np.full(len(first_column), NO_CODE)
    diagnoses = [first_column if column == 0 else empty_column for column in range(codes_per_claim)]
    patient = np.concatenate([precursor_patients, target_patients])
    return SampledClaims(patient, np.concatenate([precursor_days, target_days]), diagnoses)


def sample_chunk(
    model: DiseaseModel, rng: np.random.Generator, patient_count: int, claims_per_patient: float, codes_per_claim: int
) -> PatientChunk:
    claim_counts = _sample_claim_counts(rng, patient_count, claims_per_patient)
    illnesses = _sample_illnesses(model, rng, claim_counts)
    background_claims = _sample_background_claims(model, rng, claim_counts, illnesses, codes_per_claim)
    claims = background_claims.concatenate(_sample_planted_claims(model, rng, patient_count, codes_per_claim))
    paid = rng.lognormal(_PAID_MU, _PAID_SIGMA, len(claims.patient))
    ages = rng.integers(_MIN_AGE, _MAX_AGE + 1, patient_count).astype(np.int32)
    sexes = rng.integers(0, 2, patient_count)
    return PatientChunk(claims, paid, illnesses, ages, sexes)
