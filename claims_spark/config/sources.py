"""The `source` and `patients` sections."""

import codecs
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import BeforeValidator, Discriminator, Field, Tag, TypeAdapter, field_validator, model_validator

from claims_spark.config.base import ConfigSection, OneOrMany
from claims_spark.errors import format_suggestion
from claims_spark.terminology.systems.registry import AUTO, normalize_system_name


@cache
def load_layouts(record_type: str) -> dict[str, dict[str, Any]]:
    """Load the layout presets for `record_type`, which is `claims` or `patients`, by name."""
    return yaml.safe_load(files(__package__).joinpath("layouts.yaml").read_text("utf-8"))[record_type]


def _to_strings(values: Any) -> Any:
    """Return `values` as a list in which numbers and booleans are strings, and null is the empty string."""
    items = values if isinstance(values, list | tuple) else [values]
    return ["" if item is None else str(item) if isinstance(item, int | float) else item for item in items]


#: Value patterns by column. A row matches if it has one of the patterns in every column.
RowCondition = dict[str, Annotated[list[str], BeforeValidator(_to_strings), Field(min_length=1)]]
#: A row matches if it matches any one of the conditions.
RowConditions = OneOrMany[Annotated[RowCondition, Field(min_length=1)]]


def _merge_layout(preset: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Return `preset` overridden by `values`. A column that `values` names by its alias is not renamed."""
    overrides = [(preset.get(name), value) for name, value in values.items()]
    aliases = {name: alias for name, alias in preset.get("aliases", {}).items() if (name, alias) not in overrides}
    return preset | ({"aliases": aliases} if "aliases" in preset else {}) | values


class Crosswalk(ConfigSection):
    """The columns of the files, among those of `path`, that link each patient's `old` id to the `new` one."""

    #: The column of a patient's earlier id.
    old: str
    #: The column of the id that replaced it.
    new: str


class InputConfig(ConfigSection):
    """An input table in any storage format. `layout` names a preset that supplies the omitted keys."""

    record_type: ClassVar[str]

    #: Files, directories, patterns, a Delta path or a catalog name.
    path: OneOrMany[str] = []
    #: A preset for the other keys. See docs/input.md#layouts.
    layout: str | None = None
    #: What messages call this input. The default is `source1`, `source2` and so on.
    name: str | None = None
    #: The paths of the other `{names}` in `query`.
    tables: dict[str, str] = {}
    #: SQL that gives the rows, in which `{source}` stands for `path`.
    query: str | None = None
    #: New columns, as SQL expressions by name.
    derive: dict[str, str] = {}
    #: An SQL condition for the rows to keep.
    filter: str | None = None
    #: Row conditions, of which a row must match one to be read. See docs/input.md#choosing-rows.
    keep: RowConditions = []
    #: Row conditions. A row that matches one is left out.
    drop: RowConditions = []
    #: The encoding of text files.
    encoding: str = "utf-8"
    #: Other names that a column may have, by its name.
    aliases: dict[str, OneOrMany[str]] = {}
    #: Columns that a file may lack.
    optional: OneOrMany[str] = []
    #: Only the files that have one of these columns are read. `check` lists the others as skipped.
    file_columns: OneOrMany[str] = []
    #: The columns that link a patient's ids. See docs/input.md#several-sources-and-joins.
    crosswalk: Crosswalk | None = None
    #: A format such as `"%d/%m/%Y"` or `dd/MM/yyyy`, or `sas` or `excel` for day numbers.
    date_format: str | None = None
    #: The decimal mark, where the numbers do not show it.
    decimal: Literal[".", ","] | None = None
    #: The column, or the columns together, that identify a patient.
    patient: OneOrMany[str] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _apply_layout(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not values.get("layout"):
            return values
        presets = load_layouts(cls.record_type)
        name = str(values["layout"]).lower()
        if name not in presets:
            advice = format_suggestion(name, presets) or f"; choose from {', '.join(presets)}"
            raise ValueError(f"no layout {name}{advice}")
        return _merge_layout(presets[name], values)

    @property
    def uses_sql(self) -> bool:
        return bool(self.query or self.derive or self.filter)

    @property
    def crosswalk_columns(self) -> list[str]:
        return [self.crosswalk.old, self.crosswalk.new] if self.crosswalk else []

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"no encoding {name}; examples are utf-8, cp1252, cp949 and utf-16") from None


_CONDITION_TYPE = Discriminator(lambda condition: "sql" if isinstance(condition, str) else "values")


class Reversal(ConfigSection):
    """The reversal rule. `when` selects the reversal rows, by an SQL expression or by column values."""

    #: Row conditions, or an SQL condition, that mark a reversal.
    when: Annotated[Annotated[str, Tag("sql")] | Annotated[RowConditions, Tag("values")], _CONDITION_TYPE]
    #: The column that names the reversed claim. The default is the row's own claim.
    reverses: str | None = None


class Adjustments(ConfigSection):
    """The versions of a claim, which share a patient, a date and the columns `key`.

    The column `type` is 0 for an original, 1 for a cancellation and 2 for an adjustment. A cancellation removes one
    version with its amount. With `latest_wins`, a cancellation or an adjustment removes every earlier version.
    """

    #: The column that is 0 for an original, 1 for a cancellation and 2 for an adjustment.
    type: str
    #: The columns that, with the patient and the date, relate the versions of a claim.
    key: OneOrMany[str] = Field(min_length=1)
    #: Whether a cancellation or an adjustment removes every earlier version.
    latest_wins: bool = False


class SettingRule(ConfigSection, coerce_numbers_to_str=True):
    """The care setting of the rows that match `when`, which may be empty.

    `requires` is a column of `when` that must have a value if any row matches the other columns.
    """

    #: The setting that the rule gives.
    name: str = Field(pattern=r"\S")
    #: A row condition. Without it, the rule matches every row.
    when: RowCondition = {}
    #: A column of `when`. The run is refused if rows match the other columns and no such file has a value in this one.
    requires: str | None = None

    @model_validator(mode="after")
    def _validate_requires(self) -> Self:
        if self.requires and (self.requires not in self.when or len(self.when) < 2):
            raise ValueError(f"requires is {self.requires}, so when must name that column and at least one other")
        return self


_STEP_TYPE = Discriminator(lambda step: "rule" if isinstance(step, dict | SettingRule) else "column")
SettingStep = Annotated[Annotated[str, Tag("column")] | Annotated[SettingRule, Tag("rule")], _STEP_TYPE]
_SETTING_ADAPTER: TypeAdapter[list[str | SettingRule]] = TypeAdapter(OneOrMany[SettingStep])


class SourceConfig(InputConfig):
    record_type = "claims"

    #: The day of service, from the first of these columns that is filled. Without it, a patient's codes form one set.
    date: OneOrMany[str] = []
    #: The day on which the claim was paid or became known. Forecasts respect it, and it gives the run-out.
    received: str | None = None
    #: The day on which a claim ended, from the first of these columns that gives one. It joins claims into stays, and a
    #: forecast knows the claim only from then.
    discharge: OneOrMany[str] = []
    #: The columns of diagnoses, the principal one first.
    diagnoses: OneOrMany[str] = []
    #: The columns of procedures.
    procedures: OneOrMany[str] = []
    #: Columns by the name of their system, such as `{ndc: [drug]}`.
    other_codes: dict[str, OneOrMany[str]] = {}
    #: `icd9cm`, `icd10cm`, `icd10` (WHO, KCD), or any other name, whose codes are kept as written.
    system: str = AUTO
    #: `icd9proc`, `icd10pcs`, `hcpcs` or another name. The default follows `system`.
    procedure_system: str | None = None
    #: The column that says ICD-9 or ICD-10, or one for each pattern, as in `{DX*: DX_VERSION*}`.
    version: dict[str, str] = {}
    #: More values that mean no code, amount or setting.
    missing: OneOrMany[str] = []
    #: `intact` skips the test for lost leading zeros.
    leading_zeros: Literal["check", "intact"] = "check"
    #: The column of the claim's id.
    claim: str | None = None
    #: The column that names who numbered the claim, where two payers may use one id.
    claim_source: str | None = None
    #: The columns that distinguish a claim's lines.
    line: OneOrMany[str] = []
    #: Columns that mark a file of claim lines, which has no date or amount. See docs/input.md#line-files.
    line_files: OneOrMany[str] = []
    #: The column that orders a claim's rows, when each row holds one code.
    position: str | None = None
    #: The columns of money, which are added up. Without `claim`, each row is paid once.
    amount: OneOrMany[str] = []
    #: The column of a fill's days' supply. See docs/input.md#fills-and-lab-results.
    days_supply: str | None = None
    #: The column of lab results.
    value: str | None = None
    #: The column of the lab results' units.
    unit: str | None = None
    #: The column that says where care was given, `{name: pharmacy}` for all claims, or a list of columns and rules. See
    #: docs/input.md#settings.
    setting: OneOrMany[SettingStep] = []
    #: The rows that reverse a claim. See docs/input.md#money-and-reversals.
    reversal: Reversal | None = None
    #: The columns of a feed in which each version of a claim has its own id. See docs/input.md#versions-of-a-claim.
    adjustments: Adjustments | None = None
    #: The type of bill, the columns that spell it together, or the frequency code alone. See
    #: docs/input.md#replacements-and-voids.
    bill_type: OneOrMany[str] = []
    #: Who sent the bill, from the first of these columns that is filled. A correction matches only that provider's
    #: bills.
    provider: OneOrMany[str] = []
    #: The fraction of rejected rows, codes or money that stops the run. It also limits the fraction of a lab test's
    #: results that are in another unit.
    max_rejected: float = Field(0.01, ge=0, le=1)

    @property
    def uses_sql(self) -> bool:
        return super().uses_sql or self.reversal_sql is not None

    @property
    def reversal_sql(self) -> str | None:
        return self.reversal.when if self.reversal and isinstance(self.reversal.when, str) else None

    @property
    def reversal_conditions(self) -> list[RowCondition]:
        return self.reversal.when if self.reversal and isinstance(self.reversal.when, list) else []

    @property
    def setting_steps(self) -> list[str | SettingRule]:
        """`setting`, or else the rules that keep fills and lab results from counting as visits."""
        if self.setting:
            return self.setting
        if self.value:
            name = "laboratory" if self.amount else "lab result"
            columns = [column for names in self.other_codes.values() for column in names] or self.procedures
            return [SettingRule(name=name, when={column: ["*"]}) for column in columns]
        has_only_drugs = set(map(normalize_system_name, self.other_codes)) == {"ndc"}
        if not (self.diagnoses or self.procedures) and (has_only_drugs or self.days_supply):
            return [SettingRule(name="pharmacy")]
        return [SettingRule(name="pharmacy", when={self.days_supply: ["*[1-9]*"]})] if self.days_supply else []

    @property
    def setting_rules(self) -> list[SettingRule]:
        return [step for step in self.setting if isinstance(step, SettingRule)]

    @property
    def header_columns(self) -> list[str]:
        """The columns that a line file lacks. A feed of versions repeats the date in its line files."""
        return [*([self.adjustments.type] if self.adjustments else self.date), *self.amount]

    @property
    def has_codes(self) -> bool:
        return bool(self.diagnoses or self.procedures or self.other_codes)

    @property
    def placeholders(self) -> frozenset[str]:
        return frozenset(value.strip().upper() for value in self.missing)

    @property
    def setting_columns(self) -> list[str]:
        """The columns whose values are care settings."""
        return [step for step in self.setting if isinstance(step, str)]

    @property
    def uses_layout_setting(self) -> bool:
        preset = load_layouts(self.record_type)[self.layout.lower()] if self.layout else {}
        return self.setting == _SETTING_ADAPTER.validate_python(preset.get("setting"))

    @field_validator("system", "procedure_system")
    @classmethod
    def _normalize_system(cls, name: str | None) -> str | None:
        return name and normalize_system_name(name)

    @field_validator("version", mode="before")
    @classmethod
    def _expand_version(cls, value: Any) -> Any:
        return {"*": value} if isinstance(value, str) else value or {}

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        if not (self.has_codes or (self.date and (self.amount or self.setting))):
            raise ValueError("name the columns of codes in diagnoses, or give a layout")
        for key in ("claim_source", "line", "line_files", "position", "reversal", "adjustments", "bill_type"):
            if getattr(self, key) and not self.claim:
                raise ValueError(f"{key} needs claim, the column that identifies a claim")
        for key in ("days_supply", "value"):
            if getattr(self, key) and not (self.other_codes or self.procedures):
                raise ValueError(f"{key} needs other_codes, such as {{ndc: COLUMN}} or {{loinc: COLUMN}}")
        if self.unit and not self.value:
            raise ValueError("unit needs value, the column of lab results")
        if self.line_files and not self.date:
            raise ValueError("line_files needs date, since a line file is one that has no date column")
        return self


class PatientsConfig(InputConfig):
    record_type = "patients"

    #: The day on which a row's values were recorded, which is the claim's date if the rows are claims.
    date: OneOrMany[str] = []
    #: The column of birth dates or years.
    birth_date: str | None = None
    #: Whether a birth over 125 years before the claims stands for the oldest patients, as in MIMIC-III.
    masked_births: bool = False
    #: The column of ages in years, where there is no birth date.
    age: str | None = None
    #: The column of M and F, male and female, 1 and 2, or OMOP's concepts.
    sex: str | None = None
    #: The column of death dates. See docs/input.md#deaths.
    death_date: str | None = None
    #: The first day, month or year of a span of enrolment. See docs/input.md#coverage.
    coverage_start: str | None = None
    #: The last day, month or year of a span. For member-months, it is the same column as `coverage_start`.
    coverage_end: str | None = None
    #: Further columns for models to learn from. See docs/input.md#your-own-columns.
    inputs: OneOrMany[str] = []
    #: Columns for populations, subgroups and the list, which no model sees.
    attributes: OneOrMany[str] = []
    #: The fraction that may be rejected. The default is the highest of the sources' limits.
    max_rejected: float | None = Field(None, ge=0, le=1)
    #: The fraction of the claims' patients that the patient tables must hold or, with coverage, the fraction of their
    #: members who must have claims.
    min_matched: float = Field(0.5, ge=0, le=1)

    @property
    def has_demographics(self) -> bool:
        return bool(self.age or self.birth_date or self.sex)

    @model_validator(mode="after")
    def _validate_coverage(self) -> Self:
        if bool(self.coverage_start) != bool(self.coverage_end):
            raise ValueError("give both coverage_start and coverage_end")
        return self
