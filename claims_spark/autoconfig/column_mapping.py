"""Mapping of columns to config keys. A column's name makes it a candidate, and its values must confirm that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from claims_spark.autoconfig.amount_columns import AmountGuess, guess_amount, has_conflicting_amounts
from claims_spark.autoconfig.measurement_columns import MeasurementGuess, guess_measurements
from claims_spark.autoconfig.sampling import TableSample
from claims_spark.autoconfig.status_columns import StatusGuess, find_status_columns, guess_status
from claims_spark.ingest.inference.code_columns import DIAGNOSES, PROCEDURES
from claims_spark.ingest.inference.code_formats import is_metadata_name

# Each tuple of name patterns is in order of decreasing specificity.
_PATIENT = (
    r"^(patient|pat|pt|member|mem|mbr|person|subject|bene|beneficiary) ?(id|key|no|num|number|nbr)?$",
    r"patient|member|person|subject|bene|enrol|mbr|^pat\b|^pt|^pid$|mrn|individ|visit ?link|dupersid|subscriber",
    r"record|^id$|^key\b",
    r"id$",
)
_NOT_AN_ID = (
    r"\bage|sex|gender|birth|dob|name|zip|state|status|type|race|paid|amt|pay|date|months?\b|start|end\b|relation"
    r"|prov|prvdr|npi|physician|facility|hosp|plan\b|product"
)
_SERVICE_DATE = (r"service|sr?vc|dos|from|start|visit|encounter|claim|\bfill|dispens", r"adm", r"")
_COLLECTION_DATE = r"collect|draw|specimen|sampl|observ"
_RESULT_DATE = r"result|report|verif|releas|issue"
#: The dates of a prescription or an order, which precede the fill or the test.
_ORDER_DATE = r"writ|prescri|order"
_COVERAGE = r"\bcov(er|start|\b)|cvrg|enrol|elig|membership"
# A claim's amount becomes available when it is paid, which is the latest of these dates.
_RECEIVED = (
    r"paid|\bpay|pmt|\bpd\b|remit|check (date|dt)",
    r"adjud|process|finaliz",
    r"receiv|receipt|\brcvd?\b|\brecv?d\b",
)
_NOT_A_SERVICE_DATE = "|".join((r"birth|dob|death|dod|load", _COVERAGE, *_RECEIVED))
_SERVICE_END = (r"disch|dschrg|thru|through", r"\bend\b|\bto\b")
_SERVICE_WORDS = r"claim|clm|service|sr?vc|\bdos\b|\badm|disch|\bauth|\bfill|dispens"
_SERVICE_CODE = r"hcpcs|\bcpt|\bndc|\bdrg|loinc|\bproc(edure)?\b|\brev(enue)? (code|cd|cen|cntr)"
_DEMOGRAPHIC = r"birth|\bdob\b|born|\bsex\b|gender|^age$"
_ENROLLMENT = rf"{_DEMOGRAPHIC}|{_COVERAGE}|\beff|member month|\bplan\b|product|premium"
# The values of these columns often have the form of ICD codes.
_NOT_A_DIAGNOSIS = (
    r"zip|postal|county|cnty|fips|phone|\bssn\b|\bnpi\b|\btin\b|plan\b|contract|cntrct|product|bill|\btob\b|\brev"
    r"|\bndc|charge|allow|premium|copay"
)
_DIAGNOSIS = r"dx|diag|dgns|icd|sick|cond|^code|\be ?code"
_ID = r"id$|\bkey\b|^(encounter|claim|visit|provider)$"
_PROCEDURE = r"pro?c|prcdr|^p[cxr] \d|\bpr \d|cpt|hcpcs"
# The admitting diagnosis is provisional: the stay's final diagnoses confirm or exclude it.
_PROVISIONAL = r"adm"
# The ids of these diagnosis groups resemble ICD-9 categories.
_GROUP = r"ccs|hcc|drg"
_VERSION = (r"vers|vrsn|\bver\b|ver$", _DIAGNOSIS)
_VERSION_VALUE = re.compile(r"(icd)?[-_ ]?(0?9|10|0)([-_ ]?cm|\.0)?", re.I)
_ICD_CODE = re.compile(r"[A-Z\d]\d\d\.?[A-Z\d]{0,4}", re.I)
# Small integers and years. Most are valid ICD-9 codes, so they need a matching column name.
_PLAIN_NUMBER = re.compile(r"\d{1,3}(\.0+)?|(19|20)\d\d")
_CLAIM = (
    r"^(claim|clm) ?(id|no|num|number|nbr|key)?$",
    r"^(encounter|visit|event|fill) ?(id|no|num|number|key)$",
    r"^(rx|pharmacy|medical|dme) (claim|clm) ?(id|no|num|number|nbr)$",
)
_LINE = (r"line ?(id|no|num|number|nbr|seq|sequence)?$",)
_BILL_TYPE = (r"bill ?type|type ?of ?bill|\btob\b",)
_FREQUENCY_CODE = (r"(claim|clm|bill) freq|freq(uency)? (code|cd)",)
_PROVIDER = (r"(facility|billing|bill) (npi|prov)", r"^(provider|prov|prvdr|facility) ?(id|npi|no|num|number)?$")
_SETTING = (r"setting", r"place|\bpos\b", r"type|class|categ|service|care|locat")
# Columns for a patient's origin or destination, or for the urgency of an admission.
_NOT_THE_SETTING = r"adm|disch|source|\bsrc\b|refer"
_MIN_VALID_FRACTION = 0.6
_STRICT_VALID_FRACTION = 0.9
_CLEAN_VALID_FRACTION = 0.99


@dataclass(frozen=True)
class BillingGuess:
    """The columns that identify a claim and give its amount and status."""

    claim: str | None
    line: str | None
    amount: AmountGuess | None
    bill_type: list[str]
    provider: str | None
    status: StatusGuess


@dataclass(frozen=True)
class ClaimGuess:
    """The columns of a claims table. `is_icd` is False for another code system. A cost source has no `diagnoses`.

    `has_clean_procedures` is False if so many values of `procedures` are invalid that ingest would stop.
    """

    patient: str
    date: str | None
    discharge: str | None
    received: str | None
    diagnoses: list[str]
    is_icd: bool
    version: str | None
    procedures: list[str]
    has_clean_procedures: bool
    measurements: MeasurementGuess
    billing: BillingGuess
    setting: str | None
    revenue_code: str | None
    is_pharmacy: bool

    @property
    def is_headerless(self) -> bool:
        """True if the column names are themselves a patient id and a code."""
        return bool(re.search(r"\d", self.patient)) and any(map(_ICD_CODE.fullmatch, self.diagnoses))


def guess_patient(sample: TableSample) -> str | None:
    return sample.find_first_column(_PATIENT, sample.get_values, _NOT_AN_ID)


def _find_code_columns(sample: TableSample, candidates: Sequence[str], role: str, min_fraction: float) -> list[str]:
    """Return the `candidates` that have valid codes, with their numbered siblings, which may be empty in `sample`."""
    stems = {name: re.sub(r"\d+", "#", sample.words[name]) for name in candidates}
    valid_stems = set()
    for name in candidates:
        has_other_name = is_metadata_name(sample.words[name])
        if has_other_name and all(value.isdecimal() for value in sample.get_values(name)):
            continue
        if sample.compute_valid_fraction(name, role) >= (_STRICT_VALID_FRACTION if has_other_name else min_fraction):
            valid_stems.add(stems[name])
    return [name for name in candidates if stems[name] in valid_stems]


def _is_version(sample: TableSample, name: str) -> bool:
    values = sample.get_values(name)
    return any(not value.startswith("0") for value in values) and all(map(_VERSION_VALUE.fullmatch, values))


def _find_local_code_columns(sample: TableSample, candidates: Sequence[str]) -> list[str]:
    """Return the `candidates` that may have codes of an unknown system: short strings, not ids, prose or numbers."""

    def is_code(value: str) -> bool:
        return 2 < len(value) <= 20 and " " not in value

    names = [name for name in candidates if not is_metadata_name(sample.words[name].replace("concept id", ""))]
    return [name for name in names if sample.get_values(name) and all(map(is_code, sample.get_values(name)))]


def _guess_claim_id(sample: TableSample, patient: str | None) -> str | None:
    return sample.find_first_column(_CLAIM, lambda name: name != patient)


def _has_coverage_dates(sample: TableSample) -> bool:
    return any(map(sample.has_periods, sample.find_columns(_COVERAGE)))


def is_service_table(sample: TableSample) -> bool:
    """Return True if the rows of `sample` are services, whose first and last days are no span of coverage."""
    if _guess_claim_id(sample, None) or sample.find_columns(_SERVICE_CODE, r"date|\bdt\b|count|flag"):
        return True
    has_service_dates = any(map(sample.has_dates, sample.find_columns(_SERVICE_WORDS, f"{_COVERAGE}|first|last")))
    has_amount = guess_amount(sample, [], None, None) is not None
    if sample.find_columns(_DEMOGRAPHIC) or _has_coverage_dates(sample):
        return has_service_dates and has_amount
    return has_service_dates or has_amount or bool(sample.find_columns(r"^auth"))


def _guess_billing(sample: TableSample, patient: str, date: str | None) -> BillingGuess:
    claim = _guess_claim_id(sample, patient)
    line = sample.find_first_column(_LINE) if claim else None
    type_of_bill = sample.find_first_column(_BILL_TYPE, lambda name: sample.matches_mostly(name, r"0?\d\d\w?(\.0)?"))
    frequency = sample.find_first_column(_FREQUENCY_CODE, lambda name: sample.matches_mostly(name, r"\w(\.0)?"))
    has_frequency = type_of_bill and sample.matches_mostly(type_of_bill, r"0?[1-9]\d\w(\.0)?")
    bill_type = list(filter(None, [type_of_bill, None if has_frequency else frequency]))
    status_columns = find_status_columns(sample)

    # Two versions of one claim may differ in their amounts, so the columns that tell versions apart are in the key.
    claim_key = [patient, claim, *bill_type, *status_columns] if claim else []
    amount = guess_amount(sample, claim_key, line, date)
    if claim and not line and has_conflicting_amounts(sample, [*claim_key, *filter(None, [date])], amount):
        claim = None
    line_key = [patient, claim, *filter(None, [line])] if claim else []
    status = guess_status(sample, status_columns, line_key, amount.column if amount else None)
    provider = sample.find_first_column(_PROVIDER) if claim and bill_type else None
    return BillingGuess(claim, line, amount, bill_type, provider, status)


def _guess_diagnoses(sample: TableSample, candidates: Sequence[str], has_other_codes: bool) -> tuple[list[str], bool]:
    """Return the columns of diagnoses among `candidates`, and whether they hold ICD codes."""
    hinted = [name for name in candidates if re.search(_DIAGNOSIS, sample.words[name])]
    if icd := _find_code_columns(sample, hinted, DIAGNOSES, _MIN_VALID_FRACTION):
        return icd, True
    if has_other_codes:
        return [], False
    # A patient table has many numbers and program names, so its columns need stronger evidence.
    is_patient_table = bool(sample.find_columns(_DEMOGRAPHIC)) and not is_service_table(sample)
    unhinted = [
        name
        for name in sample.find_columns("", f"{_ID}|{_NOT_A_DIAGNOSIS}")
        if name in candidates
        and not is_metadata_name(sample.words[name])
        and not all(map(_PLAIN_NUMBER.fullmatch, sample.get_values(name)))
        and not (is_patient_table and sample.matches_mostly(name, r"[\d.]+"))
    ]
    if icd := _find_code_columns(sample, unhinted, DIAGNOSES, _STRICT_VALID_FRACTION):
        return icd, True
    if is_patient_table:
        hinted = [name for name in hinted if re.search(r"dx|diag|dgns|^code", sample.words[name])]
    return _find_local_code_columns(sample, hinted), False


def _guess_date(sample: TableSample, measurements: MeasurementGuess) -> str | None:
    patterns = (_COLLECTION_DATE, *_SERVICE_DATE) if measurements.value else _SERVICE_DATE
    exclusions = [f"{_NOT_A_SERVICE_DATE}|{_ORDER_DATE}"] if measurements.other_codes else []
    dates = (sample.find_first_column(patterns, sample.has_dates, each) for each in [*exclusions, _NOT_A_SERVICE_DATE])
    return next(filter(None, dates), None)


def _are_clean_procedures(sample: TableSample, names: Sequence[str]) -> bool:
    filled = filter(sample.get_values, names)
    return all(sample.compute_valid_fraction(name, PROCEDURES) >= _CLEAN_VALID_FRACTION for name in filled)


def guess_claims(sample: TableSample) -> ClaimGuess | None:
    """Return the columns of a table of claims, or None unless it has a patient, and codes or dated amounts."""
    patient = guess_patient(sample)
    measurements = guess_measurements(sample, patient or "")
    date = _guess_date(sample, measurements)
    if not patient or (not date and _has_coverage_dates(sample) and not is_service_table(sample)):
        return None
    version = sample.find_first_column(_VERSION, partial(_is_version, sample), _PROCEDURE)
    assigned = (patient, date, version, _guess_claim_id(sample, patient), *measurements.columns)
    hinted_procedures = [name for name in sample.find_columns(_PROCEDURE, _GROUP) if name not in assigned]
    candidates = sample.find_columns("", f"{_PROVISIONAL}|{_GROUP}")
    others = [name for name in candidates if name not in (*assigned, *hinted_procedures)]
    diagnoses, is_icd = _guess_diagnoses(sample, others, bool(measurements.other_codes))
    procedures = _find_code_columns(sample, hinted_procedures, PROCEDURES, _MIN_VALID_FRACTION)
    has_clean_procedures = bool(procedures) and _are_clean_procedures(sample, procedures)
    billing = _guess_billing(sample, patient, date)
    if measurements.value and not billing.amount:
        # The diagnosis on a lab order is often one to rule out, and its procedure is on the lab's claim.
        diagnoses, procedures = [], []
    has_services = date and (billing.amount or has_clean_procedures) and is_service_table(sample)
    if not (diagnoses or measurements.other_codes or has_services):
        return None
    received_patterns = (_RESULT_DATE, *_RECEIVED) if measurements.value else _RECEIVED

    def is_secondary_date(name: str) -> bool:
        # One `date_format` serves all the dates of a source, so months and full dates cannot be mixed.
        if not date or name == date or not sample.has_dates(name):
            return False
        return sample.detect_month_format(name) == sample.detect_month_format(date)

    end = sample.find_first_column(_SERVICE_END, is_secondary_date, _NOT_A_SERVICE_DATE)
    return ClaimGuess(
        patient=patient,
        date=date,
        # A fill's end date is the end of its supply, which must not delay it.
        discharge=None if measurements.other_codes and not diagnoses else end,
        received=sample.find_first_column(received_patterns, is_secondary_date, "|".join(_SERVICE_END)),
        diagnoses=diagnoses,
        is_icd=is_icd,
        version=version if is_icd else None,
        procedures=procedures,
        has_clean_procedures=has_clean_procedures,
        measurements=measurements,
        billing=billing,
        setting=sample.find_first_column(_SETTING, sample.has_care_settings, _NOT_THE_SETTING),
        revenue_code=sample.find_first_column([r"\brev"], lambda name: sample.matches_mostly(name, r"\d{3,4}(\.0)?")),
        is_pharmacy=not diagnoses and bool(sample.find_columns(r"\bndc|\bfill|dispens|supply")),
    )


def _guess_coverage(sample: TableSample) -> tuple[str | None, str | None]:
    """Return the columns of a span's start and end. A table with a row for each member-month has one for both."""
    # Spans and months may equally be those of a care program or a risk score, so a name must point to enrollment.
    has_enrollment_column = sample.find_columns(_ENROLLMENT)
    has_enrollment_name = re.search(r"member|mbr|patient|people|bene|elig|enrol|cover|roster", sample.table_name, re.I)
    if is_service_table(sample) or not (has_enrollment_column or has_enrollment_name):
        return None, None
    start_hint, end_hint = r"start|begin|\bbeg\b|\beff|from", r"\bend|stop|term|thru|\bto\b|\bexp"
    # A member may have other spans too, such as those of a doctor or an address.
    other_spans = rf"birth|death|\bpcp\b|prov|address|hospice|program|{_SERVICE_WORDS}"
    start_hints, end_hints = ([f"(?=.*({_COVERAGE})).*({hint})", hint] for hint in (start_hint, end_hint))
    start = sample.find_first_column(start_hints, sample.has_periods, f"{other_spans}|{end_hint}")
    end = sample.find_first_column(end_hints, partial(sample.has_periods, allow_empty=True), other_spans)
    if start and end:
        return start, end

    def has_months(name: str) -> bool:
        return sample.has_periods(name) and not sample.matches_mostly(name, r"\d{1,5}(\.0)?")

    month_hint = r"month|mnth|mth|\bmo\b|yyyy ?mm|\bym\b|yrmo|period"
    month = sample.find_first_column(
        [month_hint], has_months, f"{other_spans}|{start_hint}|{end_hint}|load|extract|file"
    )
    return month, month


def guess_patients(sample: TableSample) -> dict[str, str]:
    """Return the columns by `patients` key; empty if the table has no patient id or no patient attributes."""
    patient = guess_patient(sample)
    start, end = _guess_coverage(sample)
    is_date = partial(sample.has_periods, allow_empty=True)
    birth = sample.find_first_column([r"birth|\bdob\b|born"], sample.get_values, r"place|weight|country")
    keys = {
        "birth_date": birth,
        "age": None if birth else sample.find_first_column([r"^age$"], sample.has_amounts),
        "sex": sample.find_first_column([r"\bsex\b|gender"], lambda name: len(sample.get_values(name)) < 8),
        "death_date": sample.find_first_column([r"death|\bdod\b|died"], is_date, r"flag|\bind\b|\bsw\b|cause|place"),
        "coverage_start": start,
        "coverage_end": end,
    }
    columns = {key: name for key, name in keys.items() if name}
    return {"patient": patient, **columns} if patient and columns else {}
