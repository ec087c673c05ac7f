"""Size limits. The per-patient limits far exceed any real record, so only a placeholder patient id reaches them."""

from claims_spark.errors import DataError

MAX_CODES_PER_PATIENT = 2_000_000
#: Co-occurrence counting needs time and memory quadratic in these two per-patient counts.
MAX_DISTINCT_CODES = 5_000
MAX_CODES_PER_DAY = 1_000
#: Distinct codes across all sources.
MAX_VOCABULARY_SIZE = 5_000_000
#: Distinct values in a care setting column. CMS defines about 50 places of service.
MAX_CARE_SETTINGS = 150

PLACEHOLDER_ADVICE = "check source.patient, or drop a placeholder id with source.drop"


def build_code_limit_error() -> DataError:
    return DataError(f"one patient has over {MAX_CODES_PER_PATIENT:,} codes, which is the limit: {PLACEHOLDER_ADVICE}")
