"""The lines of config for the columns that `init` has guessed."""

import json
from collections.abc import Sequence

from claims_spark.autoconfig.column_mapping import BillingGuess, ClaimGuess
from claims_spark.autoconfig.sampling import TableSample
from claims_spark.autoconfig.status_columns import StatusGuess
from claims_spark.config.sources import load_layouts

NO_DATE = "# No date column was found, so a patient's codes form one set."


def to_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def format_status(guess: StatusGuess) -> list[str]:
    conditions = guess.drop[0] if len(guess.drop) == 1 else guess.drop
    lines = format_key("drop", conditions, "rows that were not paid; their codes are dropped too")
    if guess.reversals:
        lines += format_key("reversal", {"when": guess.reversals}, "each cancels the row that it repeats")
    if offsets := guess.offsets:
        lines.append(f"# The negative rows with {to_yaml(offsets)} cancel the rows that they copy, with no rule.")
    return lines


def format_key(name: str, value: object, comment: str = "") -> list[str]:
    """Return the config line that sets `name` to `value`, or no line if `value` is empty."""
    return [f"{name}: {to_yaml(value)}" + (f"  # {comment}" if comment else "")] if value else []


def _format_dates(guess: ClaimGuess, sample: TableSample) -> list[str]:
    if not guess.date:
        return [NO_DATE]
    lines = format_key("date", guess.date) + format_key("discharge", guess.discharge)
    lines += format_key("received", guess.received, "a forecast sees a claim only from this day")
    if month_format := sample.detect_month_format(guess.date):
        lines += format_key("date_format", month_format)
    elif message := sample.get_date_error(list(filter(None, (guess.date, guess.discharge, guess.received)))):
        lines.append(f"# {' '.join(message.split())}")
    return lines


def _format_codes(guess: ClaimGuess) -> list[str]:
    lines = format_key("diagnoses", guess.diagnoses)
    measurements = guess.measurements
    if not (guess.diagnoses or measurements.other_codes or guess.has_clean_procedures):
        lines.append("# No diagnoses were found, so this source adds only visits and cost.")
    elif guess.diagnoses and guess.is_icd:
        lines += ["system: auto  # or declare icd9cm, icd10cm or icd10", *format_key("version", guess.version)]
    elif guess.diagnoses:
        lines.append("system: local  # these are not ICD codes; name their system")
    if guess.has_clean_procedures:
        lines += format_key("procedures", guess.procedures)
    elif guess.procedures:
        lines.append("# To learn from procedures too, list their values that are not codes in `missing`:")
        lines.append(f"# procedures: {to_yaml(guess.procedures)}")
    lines += format_key("other_codes", {system: [name] for system, name in measurements.other_codes.items()})
    lines += format_key("days_supply", measurements.days_supply)
    return lines + format_key("value", measurements.value) + format_key("unit", measurements.unit)


def _format_billing(guess: BillingGuess, date: str | None) -> list[str]:
    lines = format_key("claim", guess.claim)
    if guess.amount and guess.amount.is_claim_total:
        lines += format_key("amount", guess.amount.column, "the claim's total, which each of its lines repeats")
        lines += format_key("position", guess.line or date, "the total is counted once, whatever the lines' dates")
    else:
        unit = "claim and line" if guess.claim else "row"
        lines += format_key("amount", guess.amount and guess.amount.column, f"counted once per {unit}")
        lines += format_key("line", guess.line)
    if guess.claim and guess.bill_type:
        lines += format_key("bill_type", guess.bill_type, "frequency 7 replaces an earlier bill, and 8 voids it")
        lines += format_key("provider", guess.provider)
    return lines + format_status(guess.status)


def _build_bill_rules(guess: ClaimGuess, sample: TableSample) -> list[dict[str, object]]:
    """Return the setting rules of the `tuva` layout, which are those of any UB-04 bill, for the guessed columns."""
    bill_columns = [name for name in guess.billing.bill_type if sample.matches_mostly(name, r"\w{3,4}(\.0)?")]
    if not bill_columns:
        return []
    names = {"bill_type_code": bill_columns[0], "revenue_center_code": guess.revenue_code}
    return [
        {"name": rule["name"], "when": {names[column]: values for column, values in rule["when"].items()}}
        for rule in load_layouts("claims")["tuva"]["setting"]
        if isinstance(rule, dict) and all(map(names.get, rule["when"]))
    ]


def _format_setting(guess: ClaimGuess, rules: Sequence[object]) -> list[str]:
    if rules:
        steps = [*rules, *filter(None, [guess.setting])]
        return ["setting:  # where care was given", *(f"  - {to_yaml(step)}" for step in steps)]
    if guess.measurements.value and not guess.billing.amount:
        return []
    # The place of service of a fill is where the patient lives.
    is_fill = guess.is_pharmacy and guess.measurements.other_codes and not guess.procedures
    setting = {"name": "pharmacy"} if is_fill or (guess.is_pharmacy and not guess.setting) else guess.setting
    return format_key("setting", setting, "where care was given")


def format_claims(guess: ClaimGuess, sample: TableSample) -> list[str]:
    return [
        "# No layout fits, so these columns are proposed from their names and values. Check them.",
        f"patient: {to_yaml(guess.patient)}",
        *_format_dates(guess, sample),
        *_format_codes(guess),
        *_format_billing(guess.billing, guess.date),
        *_format_setting(guess, _build_bill_rules(guess, sample)),
    ]
