"""Checking that a saved model can be applied to new claims, and adapting it to their ICD version."""

from collections.abc import Mapping
from dataclasses import replace

from claims_spark.errors import ConfigError, DataError
from claims_spark.prediction.cohort.targets import validate_care_settings
from claims_spark.prediction.features.families.utilization import ANY_CARE_SETTING
from claims_spark.prediction.features.input_timing import InputTiming
from claims_spark.prediction.features.target_features import UNAVAILABLE_REASON
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.records.population import Population
from claims_spark.terminology.code_sets.resolution import CodesInUse, find_leaking_categories
from claims_spark.terminology.systems.registry import format_code_token


def validate_model_inputs(metadata: ModelMetadata, population: Population, has_dates: bool) -> None:
    """Raise ConfigError if the claims lack an input, which the model would mistake for a value of zero."""
    if not has_dates and (metadata.forecast or metadata.case_rule.min_days > 1):
        raise ConfigError("this model was trained on dated claims, and needs source.date")
    metadata.features.validate_population(population)
    care_settings = sorted({feature.setting for feature in metadata.features.measures} - {ANY_CARE_SETTING})
    if set(care_settings).isdisjoint(population.care_settings):
        validate_care_settings("this model", care_settings, population)


def validate_input_timing(metadata: ModelMetadata, timing: Mapping[str, InputTiming]) -> None:
    """Raise DataError if most values of one of the model's custom columns were unavailable on the day scored."""
    for name, counts in sorted(timing.items()):
        if name in metadata.features.custom_columns and not counts.is_available:
            raise DataError(f"this model uses the column {name} of patients.inputs, but {UNAVAILABLE_REASON}")


def mask_target_codes(model: FittedModel, in_use: CodesInUse) -> FittedModel:
    """Hide the target's categories in the other ICD version from an identification model that translates codes."""
    metadata = model.metadata
    if metadata.forecast or not metadata.features.icd_version:
        return model
    tokens = set(map(format_code_token, find_leaking_categories(metadata.target.codes, in_use)))
    leaking = tokens - set(metadata.features.categories)
    return FittedModel(replace(metadata, features=metadata.features.mask_tokens(leaking)), model.arrays)
