"""Health care utilization of synthetic members: claims with care settings and prices."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.records.care_settings import CARE_SETTINGS, EMERGENCY, INPATIENT, OFFICE, OUTPATIENT, PHARMACY
from claims_spark.records.history import NO_CODE
from claims_spark.synthetic.claims import PatientChunk, SampledClaims
from claims_spark.synthetic.disease_model import DiseaseModel
from claims_spark.synthetic.enrollment import PlanMembers
from claims_spark.synthetic.trajectories import MONTHS

_MEDIAN_PRICES = {INPATIENT: 11_000, EMERGENCY: 1_100, OUTPATIENT: 450, OFFICE: 110, PHARMACY: 60}
_PRICE_SIGMA = 0.7
_OUTPATIENT_FRACTION = 0.12
# Visits per month.
_CHECKUP_RATE = 0.03
_DECLINE_VISIT_RATE = 1.2
_FILL_RATE = 0.08
_DIALYSIS_RATE = 8
# Among the members with both diabetes and renal disease.
_DIALYSIS_FRACTION = 0.02
# The care setting of each visit for a stroke, and its delay in days.
_STROKE_VISITS = ((INPATIENT, 0), (OFFICE, 14), (OFFICE, 60))


@dataclass(frozen=True)
class SampledEncounters:
    """Claims with their care settings, which are indices into CARE_SETTINGS."""

    claims: SampledClaims
    care_setting: Array


def sample_encounters(
    model: DiseaseModel, rng: np.random.Generator, chunk: PatientChunk, members: PlanMembers
) -> SampledEncounters:
    """Return the claims of `chunk` and those that the members' health causes, on the days when they are covered."""
    health = members.health

    def sample_visit_days(monthly_counts: Array) -> tuple[Array, Array]:
        month, patient = np.nonzero(monthly_counts)
        repeats = monthly_counts[month, patient].astype(np.int64)
        return np.repeat(patient, repeats), members.sample_days(rng, np.repeat(month, repeats))

    def build_claims(patient: Array, day: Array, code: int = NO_CODE) -> SampledClaims:
        columns = range(len(chunk.claims.diagnoses))
        return SampledClaims(patient, day, [np.full(len(patient), NO_CODE if column else code) for column in columns])

    def sample_illness_claims(monthly_counts: Array) -> SampledClaims:
        patient, day = sample_visit_days(monthly_counts)
        condition = chunk.illnesses.condition[chunk.illnesses.sample_indices(rng, patient)]
        diagnoses = [model.sample_condition_codes(rng, condition) for _ in chunk.claims.diagnoses]
        return SampledClaims(patient, day, diagnoses)

    def sample_routine_claims(monthly_rate: Array | float, code: int = NO_CODE) -> SampledClaims:
        return build_claims(*sample_visit_days(rng.poisson(monthly_rate, (MONTHS, len(chunk.ages)))), code)

    diabetes, renal_disease = model.planted.pairs[0]
    on_dialysis = health.has_planted[diabetes] & health.has_planted[renal_disease]
    on_dialysis &= rng.random(len(on_dialysis)) < _DIALYSIS_FRACTION
    is_outpatient = rng.random(len(chunk.claims.patient)) < _OUTPATIENT_FRACTION
    added = [
        (INPATIENT, sample_illness_claims(health.admitted)),
        (EMERGENCY, sample_illness_claims(health.in_emergency)),
        (OFFICE, sample_illness_claims(rng.poisson(_DECLINE_VISIT_RATE * health.in_decline))),
        (OFFICE, sample_routine_claims(_CHECKUP_RATE)),
        (PHARMACY, sample_routine_claims(_FILL_RATE * np.sqrt(health.risk))),
        (OUTPATIENT, sample_routine_claims(_DIALYSIS_RATE * on_dialysis, model.codes.index(renal_disease))),
    ]
    stroke_patient, stroke_day = sample_visit_days(health.has_stroke)
    for care_setting, delay in _STROKE_VISITS:
        added.append((care_setting, build_claims(stroke_patient, stroke_day + delay, len(model.codes) - 1)))

    claims = reduce(SampledClaims.concatenate, (batch for _, batch in added), chunk.claims)
    care_settings = [np.where(is_outpatient, CARE_SETTINGS.index(OUTPATIENT), CARE_SETTINGS.index(OFFICE))]
    care_settings += [np.full(len(batch.patient), CARE_SETTINGS.index(care_setting)) for care_setting, batch in added]
    is_claimed = members.can_claim(claims.patient, claims.day)
    return SampledEncounters(claims.filter(is_claimed), np.concatenate(care_settings)[is_claimed])


def sample_prices(rng: np.random.Generator, encounters: SampledEncounters) -> Array:
    medians = np.array([_MEDIAN_PRICES[care_setting] for care_setting in CARE_SETTINGS])
    return np.asarray(medians[encounters.care_setting] * rng.lognormal(0, _PRICE_SIGMA, len(encounters.care_setting)))
