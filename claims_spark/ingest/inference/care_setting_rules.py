"""Planning and parsing of each row's care setting, which comes from the first column or rule that gives one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.config.sources import SettingRule, SourceConfig
from claims_spark.errors import DataError
from claims_spark.ingest.inference.column_statistics import LABEL, ColumnStatistics
from claims_spark.ingest.parsing import care_settings
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn
from claims_spark.ingest.parsing.row_conditions import match_rows, match_value
from claims_spark.records.history import NO_SETTING
from claims_spark.records.limits import MAX_CARE_SETTINGS
from claims_spark.sources.column_matching import match_columns
from claims_spark.sources.raw_batch import RawBatch


@dataclass(frozen=True)
class _ColumnStep:
    """A column of care settings. `mapping` gives the care setting of each of its values."""

    name: str
    mapping: Mapping[str, str]


@dataclass(frozen=True)
class CareSettingPlan:
    """A source's columns and rules in order of precedence, and all the care setting `names` that they produce."""

    steps: Sequence[_ColumnStep | SettingRule]
    names: Sequence[str]


def _plan_column(name: str, statistics: ColumnStatistics, placeholders: frozenset[str]) -> _ColumnStep:
    counts = statistics.count_arguments(LABEL, name)
    is_place_of_service = care_settings.is_place_of_service_column(name, counts)
    parsed = {value: care_settings.parse_care_setting(value, is_place_of_service, placeholders) for value in counts}
    if len(counts) > MAX_CARE_SETTINGS:
        raise DataError(
            f"source.setting: {name} has over {MAX_CARE_SETTINGS} different values, so it cannot be where care "
            "was given; name a column with values such as inpatient, emergency and office"
        )
    return _ColumnStep(name, {value: care_setting for value, care_setting in parsed.items() if care_setting})


def get_evidence_columns(config: SourceConfig, header: Sequence[str]) -> list[str]:
    """Return the columns of `header` whose value counts `validate_required_columns` needs."""
    return match_columns((name for rule in config.setting_rules if rule.requires for name in rule.when), header)


def _get_labels(statistics: ColumnStatistics, file_index: int, pattern: str, header: Sequence[str]) -> list[str]:
    """Return the distinct values of the columns that `pattern` names in one file, or only "" if there is none."""
    return list(statistics.count_arguments(LABEL, *match_columns([pattern], header), file_index=file_index)) or [""]


def validate_required_columns(
    config: SourceConfig, header: Sequence[str], statistics: ColumnStatistics, file_count: int
) -> None:
    """Raise `DataError` if a setting rule applies to some rows, but no file supplies the column that it `requires`."""
    for rule in config.setting_rules:
        if not rule.requires:
            continue
        others = {name: patterns for name, patterns in rule.when.items() if name != rule.requires}
        is_needed = is_supplied = False
        for file_index in range(file_count):
            matches = [
                [value for value in _get_labels(statistics, file_index, name, header) if match_value(value, patterns)]
                for name, patterns in others.items()
            ]
            is_needed |= all(map(any, matches))
            is_supplied |= all(matches) and any(_get_labels(statistics, file_index, rule.requires, header))
        if is_needed and not is_supplied:
            claims = " and ".join(f"{name} {' or '.join(filter(None, values))}" for name, values in others.items())
            raise DataError(
                f"source.setting: the claims with {claims} have no {rule.requires}, so none of them could be read as "
                f"{rule.name}. Add the files that hold their {rule.requires} to source.path, or give your own "
                "source.setting ([] for none)"
            )


def plan_care_settings(config: SourceConfig, columns: Sequence[str], statistics: ColumnStatistics) -> CareSettingPlan:
    steps: list[_ColumnStep | SettingRule] = []
    for step in config.setting_steps:
        if isinstance(step, SettingRule):
            steps.append(step.model_copy(update={"name": care_settings.normalize_care_setting(step.name)}))
        else:
            steps += [_plan_column(name, statistics, config.placeholders) for name in match_columns([step], columns)]
    names = {step.name for step in steps if isinstance(step, SettingRule)}
    names.update(name for step in steps if isinstance(step, _ColumnStep) for name in step.mapping.values())
    return CareSettingPlan(steps, sorted(names))


def _apply_step(step: _ColumnStep | SettingRule, names: Sequence[str], batch: RawBatch) -> Array:
    if isinstance(step, SettingRule):
        return np.where(match_rows(step.when, batch), names.index(step.name), NO_SETTING)
    indices = {value: names.index(name) for value, name in step.mapping.items()}
    column = DictionaryColumn.from_arrow(batch.get_column(step.name))
    return column.map(lambda value: indices.get(value, NO_SETTING), np.int16)


def parse_care_settings(batch: RawBatch, plan: CareSettingPlan) -> pa.DictionaryArray:
    """Return the care setting of each row, or null."""
    indices = np.full(len(batch), NO_SETTING, np.int16)
    for step in plan.steps:
        indices = np.where(indices == NO_SETTING, _apply_step(step, plan.names, batch), indices).astype(np.int16)
    return care_settings.build_care_setting_column(indices, pa.array(plan.names, pa.string()))
