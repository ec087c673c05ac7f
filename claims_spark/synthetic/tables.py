"""The synthetic claims and enrollment tables, generated one chunk of patients at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array, to_epoch_day
from claims_spark.errors import ConfigError
from claims_spark.ingest.parsing.codes import ICD10_CUTOVER_DAY
from claims_spark.records.care_settings import CARE_SETTINGS
from claims_spark.records.history import NO_CODE, SEX_NAMES
from claims_spark.synthetic.chunks import (
    SyntheticTable,
    build_claim_ids,
    build_patient_ids,
    count_chunk_patients,
    count_chunks,
)
from claims_spark.synthetic.claims import PatientChunk, SampledClaims, sample_chunk
from claims_spark.synthetic.disease_model import DiseaseModel
from claims_spark.synthetic.enrollment import ENROLLMENT_SCHEMA, build_enrollment_table, sample_members
from claims_spark.synthetic.trajectories import MONTHS
from claims_spark.synthetic.utilization import sample_encounters, sample_prices
from claims_spark.terminology.gem_crosswalk import get_gem_equivalents
from claims_spark.terminology.systems.registry import ICD9, ICD10CM, get_code_system

# Five years from this day have 33 months before the US transition to ICD-10-CM and 27 after it.
_TRANSITION_START_DATE = date(2013, 1, 1)


def _translate_to_icd10cm(code: str) -> str | None:
    """Return the ICD-10-CM code that replaced the ICD-9-CM `code`, or None if it has no successor."""
    fractions = get_gem_equivalents((ICD9, code))
    billable = fractions.keys() & get_code_system(ICD10CM).descriptions.keys()
    # A tie goes to the last code, which is usually the unspecified one.
    return max(billable, key=lambda target: (fractions[target], target), default=None)


@dataclass(frozen=True)
class SyntheticClaims:
    """The parameters of a synthetic data set. Each chunk has its own random stream, so their order does not matter.

    With `health_plan` the patients are a plan's members, and their claims have care settings. With `icd_change` the
    claims run from 2013 to 2017, and switch from ICD-9-CM to ICD-10-CM on 1 October 2015.
    """

    patients: int
    system: str = ICD9
    codes: int = 8500
    claims_per_patient: float = 22
    codes_per_claim: int = 1
    seed: int = 0
    health_plan: bool = False
    icd_change: bool = False

    @cached_property
    def disease_model(self) -> DiseaseModel:
        return DiseaseModel.from_system(self.system, self.codes, self.seed)

    @cached_property
    def _icd10cm_codes(self) -> list[str | None]:
        if self.icd_change and self.system != ICD9:
            raise ConfigError(f"--icd-change: the claims start in {ICD9}, so leave --system out")
        return [_translate_to_icd10cm(code) for code in self.disease_model.codes] if self.icd_change else []

    @property
    def start_date(self) -> date:
        return _TRANSITION_START_DATE if self.icd_change else self.disease_model.planted.start_date

    @property
    def schema(self) -> pa.Schema:
        diagnoses = {f"dx{position}": pa.string() for position in range(1, self.codes_per_claim + 1)}
        claim = {"claim_id": pa.int64(), "patient_id": pa.string(), "date": pa.date32()}
        care_setting = {"setting": pa.string()} if self.health_plan else {}
        attributes = {"paid": pa.float64(), "age": pa.int32(), "sex": pa.string()}
        return pa.schema(claim | diagnoses | attributes | care_setting)

    def _sample_chunk(self, chunk_index: int) -> tuple[np.random.Generator, PatientChunk]:
        rng = np.random.default_rng([self.seed, chunk_index])
        patient_count = count_chunk_patients(self.patients, chunk_index)
        return rng, sample_chunk(self.disease_model, rng, patient_count, self.claims_per_patient, self.codes_per_claim)

    def _build_diagnosis_columns(self, claims: SampledClaims) -> dict[str, pa.Array]:
        """Return the string columns `dx1`, `dx2` and so on, with a null for NO_CODE."""
        codes = pa.array([*self.disease_model.codes, *self._icd10cm_codes], pa.string())
        shift = len(self._icd10cm_codes) * (to_epoch_day(self.start_date) + claims.day >= ICD10_CUTOVER_DAY)
        return {
            f"dx{position}": codes.take(pa.array(indices + shift, mask=indices == NO_CODE))
            for position, indices in enumerate(claims.diagnoses, start=1)
        }

    def _build_table(
        self, chunk_index: int, chunk: PatientChunk, claims: SampledClaims, paid: Array, **extra_columns: Any
    ) -> pa.Table:
        columns = {
            "claim_id": build_claim_ids(chunk_index, len(paid)),
            "patient_id": build_patient_ids(chunk_index, len(chunk.ages)).take(claims.patient),
            "date": np.datetime64(self.start_date) + claims.day,
            **self._build_diagnosis_columns(claims),
            "paid": np.round(paid, 2),
            "sex": pa.array(SEX_NAMES).take(chunk.sexes[claims.patient]),
        }
        return pa.table(columns | extra_columns, schema=self.schema).take(np.lexsort((claims.day, claims.patient)))

    def generate_claims(self, chunk_index: int) -> Iterator[pa.Table]:
        """Yield the claims of one chunk, sorted by patient and date."""
        rng, chunk = self._sample_chunk(chunk_index)
        if not self.health_plan:
            yield self._build_table(chunk_index, chunk, chunk.claims, chunk.paid, age=chunk.ages[chunk.claims.patient])
            return
        members = sample_members(self.disease_model, rng, chunk, self.start_date)
        encounters = sample_encounters(self.disease_model, rng, chunk, members)
        ages = members.compute_ages(encounters.claims.patient, encounters.claims.day)
        care_settings = pa.array(CARE_SETTINGS).take(encounters.care_setting)
        paid = sample_prices(rng, encounters)
        yield self._build_table(chunk_index, chunk, encounters.claims, paid, age=ages, setting=care_settings)

    def generate_enrollment(self, chunk_index: int) -> Iterator[pa.Table]:
        rng, chunk = self._sample_chunk(chunk_index)
        members = sample_members(self.disease_model, rng, chunk, self.start_date)
        yield build_enrollment_table(rng, build_patient_ids(chunk_index, len(chunk.ages)), chunk.sexes, members)

    def get_tables(self) -> dict[str, SyntheticTable]:
        """Return the table `claims` and, with `health_plan`, the table `members`."""
        # The driver builds the disease model, so that tasks receive it and an invalid system fails early.
        _ = self.disease_model, self._icd10cm_codes
        last_date = date(self.start_date.year + MONTHS // 12 - 1, 12, 31)
        chunk_count = count_chunks(self.patients)
        claims = SyntheticTable(self.schema, chunk_count, self.generate_claims, "date", self.start_date, last_date)
        members = replace(
            claims, schema=ENROLLMENT_SCHEMA, generate=self.generate_enrollment, date_column="coverage_start"
        )
        return {"claims": claims, "members": members} if self.health_plan else {"claims": claims}
