"""Patient histories: the columnar blocks that ingest writes and every later stage reads.

A block holds all the records of its patients. Each class is a set of parallel arrays. `patient` is a row index into
`Events.ids`, and `code` into `Events.codes`. Days count from 1970-01-01, with NO_DAY for null. Amounts are integer
ten-thousandths of the currency unit. Validity intervals are half-open: `[received, until)`.

The top-level fields of `History` are Parquet column names, by which the stages select what they read.
"""

from dataclasses import dataclass
from datetime import date

import pyarrow as pa

from claims_spark.common.arrays import Array, BoolArray, DayArray, to_epoch_day
from claims_spark.records.measurements import Fills, LabResults
from claims_spark.records.payments import Payments

NO_CODE = -1
NO_CLAIM = -1
NO_AGE = -1
NO_SETTING = -1
NO_SEX, FEMALE, MALE = -1, 0, 1
SEX_NAMES = ("F", "M")
OPEN_END = to_epoch_day(date(2999, 12, 31))


@dataclass(frozen=True)
class WithdrawnEvents:
    """The codes of reversed claims, each valid during `[received, until)`."""

    patient: Array
    day: DayArray
    code: Array
    received: DayArray
    until: DayArray


@dataclass(frozen=True)
class Events:
    """Distinct (patient, day, code) triples, sorted in that order.

    `ids` has the column `patient_id`, and `codes` has `token`, `system` and `code`. `received` is the day on which the
    first claim with the event became available.
    """

    ids: pa.Table
    codes: pa.Table
    patient: Array
    day: DayArray
    code: Array
    received: DayArray
    withdrawn: WithdrawnEvents

    @property
    def patient_count(self) -> int:
        return len(self.ids)

    @property
    def patient_ids(self) -> pa.Array:
        return self.ids["patient_id"].combine_chunks()

    @property
    def tokens(self) -> pa.Array:
        return self.codes["token"].combine_chunks()


@dataclass(frozen=True)
class ClaimLines:
    """Claim lines. `code` is the first diagnosis; `identifiers` has `source`, `claim_id`, `line` and `setting`."""

    identifiers: pa.Table
    patient: Array
    day: DayArray
    code: Array
    amount: Array


@dataclass(frozen=True)
class Visits(Payments):
    """The payments of dated claims, which `group_encounters` merges. `setting` is a row index into `care_settings`."""

    care_settings: pa.Table


@dataclass(frozen=True)
class PatientRecords:
    """Patient table rows. `age` is the age on `day`, and the row is usable from `available_day`."""

    patient: Array
    day: DayArray
    available_day: DayArray
    birth: DayArray
    age: Array
    sex: Array
    death: DayArray


@dataclass(frozen=True)
class Coverage:
    """Distinct enrollment spans, sorted by patient and start."""

    patient: Array
    start: DayArray
    end: DayArray


@dataclass(frozen=True)
class CustomAttributes:
    """Distinct non-blank values of `patients.inputs`, sorted by patient, name, `valid_from`, value, `available_day`.

    `values` has the columns `name` and `text`. A value applies from `valid_from` and was recorded no later than
    `available_day`; both are NO_DAY in an undated table. `numeric_value` is NaN for a non-numeric value.
    """

    values: pa.Table
    patient: Array
    valid_from: DayArray
    available_day: DayArray
    numeric_value: Array


@dataclass(frozen=True)
class PatientAttributes:
    """The contents of the patient tables. `in_patient_table` has one element per patient of the block."""

    in_patient_table: BoolArray
    records: PatientRecords
    coverage: Coverage
    custom_attributes: CustomAttributes


@dataclass(frozen=True)
class PartitionStatistics:
    """A block's contribution to the reconciliation. `codes` counts the `events` and `patients` of each `token`."""

    counters: pa.Table
    codes: pa.Table
    rejection_counts: pa.Table
    sample_hashes: Array
    max_distinct_codes: int
    max_codes_per_day: int


@dataclass(frozen=True)
class History:
    """A complete block. The classes below are projections, with which a reader loads only the columns that it uses."""

    events: Events
    claims: ClaimLines
    visits: Visits
    fills: Fills
    labs: LabResults
    people: PatientAttributes
    rejects: pa.Table
    account: PartitionStatistics


@dataclass(frozen=True)
class EventsOnly:
    events: Events


@dataclass(frozen=True)
class EventsAndClaims(EventsOnly):
    claims: ClaimLines


@dataclass(frozen=True)
class EventsAndVisits(EventsOnly):
    visits: Visits


@dataclass(frozen=True)
class EventsAndAttributes(EventsOnly):
    people: PatientAttributes


@dataclass(frozen=True)
class ForecastHistory(EventsAndVisits):
    people: PatientAttributes
    fills: Fills
    labs: LabResults


@dataclass(frozen=True)
class RejectedValuesOnly:
    rejects: pa.Table


@dataclass(frozen=True)
class StatisticsOnly:
    account: PartitionStatistics
