"""Monthly health trajectories of synthetic members: periods of decline, hospital care, strokes and deaths.

Baseline risk depends on age, conditions, some pairs of conditions and an unobserved frailty. It is raised during a
decline, which first causes many visits, and in the months after a hospital visit. So age, a comorbidity index and last
year's cost each explain part of next year's risk, and none explains all of it.
"""

from dataclasses import dataclass

import numpy as np

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.synthetic.claims import PatientChunk
from claims_spark.synthetic.disease_model import DiseaseModel

MONTHS = 60
# Burn-in months, which are discarded so that the first year is stationary.
_BURN_IN_MONTHS = 24

# Terms of the log of the baseline risk.
_RISK_PER_DECADE = 0.15
_RISK_PER_PAIR = 0.7
_FRAILTY_SIGMA = 0.35
_MAX_RISK = 12
_REFERENCE_AGE = 55

# Monthly probabilities for a member of average risk.
_DECLINE_RATE, _RECOVERY_RATE = 0.005, 0.07
_ADMISSION_RATE, _EMERGENCY_RATE, _STROKE_RATE, _DEATH_RATE = 0.0028, 0.008, 0.00045, 0.0002
_MAX_PROBABILITY = 0.4
_DECLINE_RISK_RATIO = 8
# A hospital visit multiplies the probabilities by 1 + excess, and the excess decays each month.
_ADMISSION_EXCESS, _EMERGENCY_EXCESS, _EXCESS_DECAY = 1.5, 0.5, 0.75
_MAX_EXCESS = 2

_STROKE_RISK_PER_DECADE = 0.4
_HYPERTENSION_STROKE_RISK, _DIABETES_STROKE_RISK = 1.6, 1.1


@dataclass(frozen=True)
class HealthTrajectories:
    """`risk` is each member's baseline risk relative to the mean, and `has_planted` a mask for each planted code.

    The other arrays have a row for each month and a column for each member.
    """

    risk: Array
    has_planted: dict[str, BoolArray]
    in_decline: BoolArray
    admitted: BoolArray
    in_emergency: BoolArray
    has_stroke: BoolArray
    dies: BoolArray


def sample_trajectories(model: DiseaseModel, rng: np.random.Generator, chunk: PatientChunk) -> HealthTrajectories:
    member_count = len(chunk.ages)
    has_condition = np.zeros((member_count, len(model.is_chronic)), np.bool_)
    has_condition[chunk.illnesses.patient, chunk.illnesses.condition] = True
    has_planted = {code: has_condition[:, model.get_condition(code)] for pair in model.planted.pairs for code in pair}
    relative_age = chunk.ages - _REFERENCE_AGE

    log_risk = has_condition @ model.log_relative_risk + _RISK_PER_DECADE * relative_age / 10
    for cause, effect in model.planted.pairs:
        log_risk += _RISK_PER_PAIR * (has_planted[cause] & has_planted[effect])
    risk = np.exp(log_risk + rng.normal(0, _FRAILTY_SIGMA, member_count))
    risk = np.minimum(risk / risk.mean(), _MAX_RISK)

    (diabetes, _), (hypertension, _), _ = model.planted.pairs
    added_risk = _HYPERTENSION_STROKE_RISK * has_planted[hypertension] + _DIABETES_STROKE_RISK * has_planted[diabetes]
    stroke_risk = np.exp(_STROKE_RISK_PER_DECADE * relative_age / 10 + added_risk)
    death_risk = np.exp(relative_age / 25)

    def sample_events(probability: Array | float) -> BoolArray:
        return np.asarray(rng.random(member_count) < np.minimum(probability, _MAX_PROBABILITY))

    months = []
    in_decline = np.zeros(member_count, np.bool_)
    excess = np.zeros(member_count)
    for _ in range(_BURN_IN_MONTHS + MONTHS):
        in_decline = np.where(in_decline, ~sample_events(_RECOVERY_RATE), sample_events(_DECLINE_RATE * np.sqrt(risk)))
        multiplier = risk * np.where(in_decline, _DECLINE_RISK_RATIO, 1) * (1 + np.minimum(excess, _MAX_EXCESS))
        admitted = sample_events(_ADMISSION_RATE * multiplier)
        in_emergency = sample_events(_EMERGENCY_RATE * multiplier)
        has_stroke = sample_events(_STROKE_RATE * stroke_risk)
        dies = sample_events(_DEATH_RATE * death_risk * multiplier)
        months.append((in_decline, admitted, in_emergency, has_stroke, dies))
        excess = _EXCESS_DECAY * excess + _ADMISSION_EXCESS * admitted + _EMERGENCY_EXCESS * in_emergency
    return HealthTrajectories(risk, has_planted, *np.stack(months[_BURN_IN_MONTHS:], axis=1))
