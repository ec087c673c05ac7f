"""Validating a target against the ingested claims, and resolving its codes."""

from collections.abc import Sequence

from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.targets import Target
from claims_spark.errors import ConfigError, format_suggestion
from claims_spark.prediction.cohort.labels import Outcome
from claims_spark.records.population import Population
from claims_spark.terminology.code_sets.resolution import CodesInUse, find_predecessor_codes, resolve_target_codes
from claims_spark.terminology.systems.registry import ICD_DIAGNOSES, format_code_token


def validate_care_settings(subject: str, names: Sequence[str], population: Population) -> None:
    """Raise ConfigError, with a message about `subject`, if no claim has one of the care settings `names`."""
    available = population.care_settings
    for name in names:
        if not available:
            raise ConfigError(f"{subject} needs source.setting, the column of care settings")
        if name not in available:
            choices = format_suggestion(name, available) or f"; the claims have {', '.join(available)}"
            raise ConfigError(f"{subject} needs the setting {name}, which no claim has{choices}")


def validate_target(target: Target, population: Population) -> None:
    """Raise ConfigError if `target` cannot be observed in the claims, so that every patient would be a control."""
    subject = f"the target {target.name}"
    validate_care_settings(subject, target.setting, population)
    if target.unplanned and set(ICD_DIAGNOSES).isdisjoint(population.diagnosis_systems):
        raise ConfigError(f"{subject} has unplanned, which needs ICD-9 or ICD-10 codes in source.diagnoses")
    if target.requires_amounts and not population.has_amounts:
        raise ConfigError(f"{subject} needs source.amount, the column of paid amounts")
    if target.death and not population.has_deaths:
        raise ConfigError(f"{subject} needs patients.death_date, with a date for those who died")


def resolve_event_codes(forecast: ForecastConfig | None, population: Population, in_use: CodesInUse) -> Outcome | None:
    """Return the codes of `forecast.index_event`, if it has any. Raise ConfigError if no claim has its setting."""
    if not forecast or not (event := forecast.index_event):
        return None
    validate_care_settings("prediction.forecast.index_event", event.setting, population)
    return resolve_outcome(Target(name=event.description, codes=event.codes), in_use) if event.codes else None


def resolve_outcome(target: Target, in_use: CodesInUse) -> Outcome:
    tokens = sorted(map(format_code_token, resolve_target_codes(target.codes, in_use)))
    predecessors = find_predecessor_codes(target.codes, in_use)
    return Outcome(target, tokens, {format_code_token(code): day for code, day in predecessors.items()})
