"""The criteria of `prediction.population`, evaluated on what was known on an index date."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, BoolArray, to_mask
from claims_spark.config.population import PopulationConfig
from claims_spark.config.targets import Target
from claims_spark.errors import ConfigError
from claims_spark.prediction.cohort.eligibility import ELIGIBLE
from claims_spark.records.custom_attributes import AttributeValues, get_attribute_values
from claims_spark.records.history import PatientAttributes
from claims_spark.records.population import Population
from claims_spark.terminology.code_sets.resolution import CodesInUse, find_leaking_categories, resolve_target_codes
from claims_spark.terminology.systems.registry import format_code_token, get_code_category


def _parse_number(string: str) -> float:
    try:
        return float(string)
    except ValueError:
        return np.nan


def _match_attribute(values: AttributeValues, expected: Sequence[str]) -> BoolArray:
    """Return a mask of the `values` that are in `expected`, as lower-case strings or as numbers."""
    strings = pc.utf8_lower(pc.utf8_trim_whitespace(values.strings))
    is_equal_number = np.isin(values.numbers, [_parse_number(string) for string in expected])
    return to_mask(pc.is_in(strings, pa.array(expected, pa.string()))) | is_equal_number


def _match_codes(token_lists: pa.Array, tokens: Sequence[str]) -> BoolArray:
    is_listed = to_mask(pc.is_in(token_lists.flatten(), pa.array(tokens, pa.string())))
    rows = pc.list_parent_indices(token_lists).to_numpy()[is_listed]
    return np.bincount(rows, minlength=len(token_lists)) > 0


@dataclass(frozen=True)
class PopulationFilter:
    """A population's `config`, with the `tokens` of its codes and the stored names of its attribute `columns`."""

    config: PopulationConfig = field(default_factory=PopulationConfig)
    tokens: Sequence[str] = ()
    columns: Sequence[str] = ()

    @classmethod
    def from_config(cls, config: PopulationConfig, population: Population, in_use: CodesInUse) -> Self:
        """Resolve `config` against the claims. Raise ConfigError if one of its attributes is not loaded."""
        tokens = sorted(map(format_code_token, resolve_target_codes(config.codes, in_use)))
        columns = [population.resolve_column(name, "prediction.population.attributes") for name in config.attributes]
        return cls(config, tokens, columns)

    @property
    def exclusion_rules(self) -> list[str]:
        """A description of the patients who fail each criterion, in the order of `_match_criteria`."""
        config = self.config
        groups = {
            "min_age": config.min_age is not None and f"age under {config.min_age} or unknown",
            "max_age": config.max_age is not None and f"age over {config.max_age} or unknown",
            "sex": config.sex and f"sex not recorded as {config.sex}",
            "codes": config.codes and f"no earlier record of {' or '.join(config.codes)}",
        }
        for name, values in config.attributes.items():
            groups[f"attributes.{name}"] = f"{name} not {' or '.join(values)}"
        return [f"{group} (population.{key})" for key, group in groups.items() if group]

    def _match_criteria(
        self, inputs: Mapping[str, Any], people: PatientAttributes, day: date | None
    ) -> Iterator[BoolArray]:
        config = self.config
        if config.min_age is not None:
            yield to_mask(pc.greater_equal(inputs["age"], config.min_age))
        if config.max_age is not None:
            yield to_mask(pc.less_equal(inputs["age"], config.max_age))
        if config.sex:
            yield to_mask(pc.equal(inputs["sex"], config.sex))
        if config.codes:
            yield _match_codes(inputs["codes"], self.tokens)
        values = get_attribute_values(people, self.columns, day)
        for column, expected in zip(self.columns, config.attributes.values(), strict=True):
            yield _match_attribute(values[column], expected)

    def find_failed_rules(self, inputs: Mapping[str, Any], people: PatientAttributes, day: date | None) -> Array:
        """Return each patient's first failed criterion on `day`, as an index in `exclusion_rules`, or ELIGIBLE.

        `inputs` has the feature rows' `age`, `sex` and `codes`, so a criterion sees no more than a model does.
        """
        failed_rules = np.full(len(people.in_patient_table), ELIGIBLE)
        for index, is_met in enumerate(self._match_criteria(inputs, people, day)):
            failed_rules[~is_met & (failed_rules == ELIGIBLE)] = index
        return failed_rules


def validate_identification_population(config: PopulationConfig, target: Target, in_use: CodesInUse) -> None:
    """Raise ConfigError if `config.codes` has both a code of `target` and one that its model can see.

    A patient without the visible code would then be in the population only by being a case.
    """
    codes = resolve_target_codes(config.codes, in_use)
    if codes.isdisjoint(resolve_target_codes(target.codes, in_use)):
        return
    categories = {(system, get_code_category(system, code)) for system, code in codes}
    if categories - find_leaking_categories(target.codes, in_use):
        raise ConfigError(
            f"prediction.population.codes includes the target {target.name}, so a patient with none of its other codes "
            "is always a case, which reveals the label: remove the target's codes from prediction.population.codes"
        )
