"""The `AdmissionRole` flags of claim rows, by which stays are classified."""

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import NO_DAY, Array, DayArray, mark_run_starts
from claims_spark.records.admission_types import combine_roles, has_role
from claims_spark.terminology.admission_roles import AdmissionRole, get_admission_roles

#: A month, because a birth date is often rounded to the first of its month.
_NEWBORN_DAYS = 31


def compute_row_roles(tokens: pa.Array, code: Array, code_rows: Array, day: DayArray, birth: DayArray) -> Array:
    """Return the roles of the rows with the service date `day`, whose patients were born on `birth` or NO_DAY.

    `code` indexes `tokens`, and `code_rows` has the row of each code, sorted, with a row's first diagnosis first. A
    row on the day of birth is a birth, and a row without a diagnosis in the following month is perinatal.
    """
    code_roles = np.array([get_admission_roles(token) for token in tokens.to_pylist()], np.uint8)[code]
    roles = combine_roles(code_rows, code_roles, mark_run_starts(code_rows), len(day))
    is_neonatal = (birth != NO_DAY) & (day >= birth) & (day < birth + _NEWBORN_DAYS)
    roles[is_neonatal & (day == birth)] |= np.uint8(AdmissionRole.BIRTH)
    roles[is_neonatal & ~has_role(roles, AdmissionRole.DIAGNOSIS)] |= np.uint8(AdmissionRole.PERINATAL)
    return roles
