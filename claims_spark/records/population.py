"""The summary of a study's claims that is stored in the `population` working table."""

from dataclasses import dataclass, field

from claims_spark.errors import ConfigError


def normalize_column_name(name: str) -> str:
    return "".join(name.casefold().split())


@dataclass(frozen=True)
class LabTest:
    """A code with readable results, and their most frequent `unit`, which is empty if none has one."""

    token: str
    unit: str


@dataclass(frozen=True)
class Population:
    """Counts and capabilities of the claims as a whole.

    `max_distinct_codes` and `max_codes_per_day` are maxima over patients. `care_settings` lists those of any claim,
    `custom_columns` the columns of `patients.inputs`, and `attribute_columns` those of `patients.attributes` that are
    not inputs, all sorted. `has_deaths` is True if any patient died. `lab_tests` has the most frequent first.
    """

    patient_count: int
    diagnosis_systems: list[str]
    max_distinct_codes: int
    max_codes_per_day: int
    care_settings: list[str]
    has_amounts: bool
    has_deaths: bool
    custom_columns: list[str]
    attribute_columns: list[str] = field(default_factory=list)
    lab_tests: list[LabTest] = field(default_factory=list)
    has_days_supply: bool = False

    def resolve_column(self, name: str, key: str) -> str:
        """Return the attribute or input that `name`, a value of the config `key`, denotes in any case and spacing."""
        columns = [*self.attribute_columns, *self.custom_columns]
        for column in sorted(columns, key=name.__ne__):
            if normalize_column_name(column) == normalize_column_name(name):
                return column
        raise ConfigError(f"{key} names {name}, so list that column in patients.attributes too")
