"""Find the columns that make a table one of fills or of lab results."""

import math
import re
from dataclasses import dataclass, field

from claims_spark.autoconfig.sampling import TableSample
from claims_spark.ingest.parsing.dictionary_column import DictionaryColumn, is_missing
from claims_spark.ingest.parsing.lab_values import parse_lab_value
from claims_spark.terminology.systems.loinc import Loinc
from claims_spark.terminology.systems.ndc import Ndc

_NDC_NAME = (r"\bndc|ndc\b|national drug", r"prod(uct)? ?(se?r?vi?ce? )?(id|code|cd)|drug ?(id|code|cd)|^code$")
_NDC_VALUE = r"\d{7,11}(\.0)?|\d{4,5}[- ]\d{3,4}[- ]\d{1,2}"
_DRUG_NAME = (
    r"ingredient|generic (name|nm)",
    r"^(drug|medication|med)( name| nm)?$",
    r"(label|brand|product) (name|nm)",
)
_DAYS_SUPPLY = (r"days? ?(of )?su?p(p?ly|p|pl|plied)?\b|supply ?days", r"^(days|ds|supply)$")
_RESULT = r"result|rslt|\bvalue|\bval\b"
_NOT_A_RESULT = r"date|\bdt\b|time|status|unit|uom|flag|\bid\b|range|\bref|type|name|code|\bcd\b|comment|low|high|abn"
_LOCAL_TEST = (
    r"(test|lab|analyte|component|result|observation) ?(code|cd)$",
    r"^(lab )?(test|analyte|component)( name| id)?$|^lab name",
)
_MIN_FILLED_FRACTION = 0.5


@dataclass(frozen=True)
class MeasurementGuess:
    """The column of each system of `other_codes`, and the columns of the numbers that belong to those codes."""

    other_codes: dict[str, str] = field(default_factory=dict)
    days_supply: str | None = None
    value: str | None = None
    unit: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.other_codes.values(), *filter(None, (self.days_supply, self.value, self.unit))]


def _compute_filled_fraction(sample: TableSample, name: str) -> float:
    return float(1 - DictionaryColumn.from_arrow(sample.rows.get_column(name)).map(is_missing, bool).mean())


def _count_readable_results(sample: TableSample, name: str) -> int:
    column = DictionaryColumn.from_arrow(sample.rows.get_column(name))
    return int(column.map(lambda string: not math.isnan(parse_lab_value(string).value), bool).sum())


def _has_loinc_codes(sample: TableSample, name: str) -> bool:
    values = sample.get_values(name)
    if "loinc" in sample.words[name]:
        return any(re.fullmatch(r"\d{1,7}-?\d(\.0)?", value) for value in values)
    system = Loinc()
    return 2 * sum(map(system.has_code, values)) > len(values)


def _guess_fills(sample: TableSample) -> MeasurementGuess | None:
    def is_dense_ndc(name: str) -> bool:
        # A medical claim has an NDC only on its few lines for drugs.
        is_dense = _compute_filled_fraction(sample, name) >= _MIN_FILLED_FRACTION
        return sample.matches_mostly(name, _NDC_VALUE) and (is_dense or days_supply is not None)

    days_supply = sample.find_first_column(_DAYS_SUPPLY, sample.has_amounts)
    if ndc := sample.find_first_column(_NDC_NAME if days_supply else _NDC_NAME[:1], is_dense_ndc):
        return MeasurementGuess({Ndc.name: ndc}, days_supply)
    drug = sample.find_first_column(_DRUG_NAME, sample.get_values)
    return MeasurementGuess({"drug": drug}, days_supply) if drug and days_supply else None


def _guess_lab_results(sample: TableSample, patient: str) -> MeasurementGuess | None:
    loinc = sample.find_first_column(
        ["loinc", "test|lab|code|cd"], lambda name: name != patient and _has_loinc_codes(sample, name)
    )
    test = loinc or sample.find_first_column(_LOCAL_TEST, sample.get_values)
    if not test:
        return None
    candidates = [name for name in sample.find_columns(_RESULT, _NOT_A_RESULT) if name != test]
    # Of a numeric and a text column of the same results, the latter also has values such as `<5`.
    value = max(candidates, key=lambda name: _count_readable_results(sample, name), default=None)
    if not value or not _count_readable_results(sample, value):
        return MeasurementGuess({Loinc.name: loinc}) if loinc else None
    unit = sample.find_first_column([r"unit|uom"], lambda name: not sample.has_amounts(name), r"care|nursing")
    return MeasurementGuess({Loinc.name if loinc else "lab": test}, value=value, unit=unit)


def guess_measurements(sample: TableSample, patient: str) -> MeasurementGuess:
    """Return the columns of fills or of lab results, or an empty guess if `sample` has neither."""
    return _guess_fills(sample) or _guess_lab_results(sample, patient) or MeasurementGuess()
