"""A peer: from a CSV file of claims to vectors with DuckDB, positive PMI and a randomised SVD.

It runs as a script, `python duckdb_vectors.py claims.csv vectors.npz`, and imports nothing of claims-spark.
"""

import sys
import tempfile
from dataclasses import dataclass

import duckdb
import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

_DIMENSIONS = 25
# The join runs on one range of patient hashes at a time, so that its groups fit in memory.
_EVENTS_PER_JOIN = 5_000_000

# Sorting by patient makes the join faster. A join of lists of days, or a short cut for codes seen once, does not.
_READ = """
CREATE TABLE raw AS
SELECT DISTINCT hash(patient_id) AS patient, (date - DATE '1970-01-01')::INT AS day, dx1 AS code
FROM read_csv($file, types = {'patient_id': 'VARCHAR', 'date': 'DATE', 'dx1': 'VARCHAR'})
"""
_PREPARE = """
CREATE TABLE codes AS
SELECT code, (row_number() OVER (ORDER BY code) - 1)::INT AS n FROM raw GROUP BY code HAVING count(*) >= 5;
CREATE TABLE events AS SELECT patient, day, n FROM raw JOIN codes USING (code) ORDER BY patient;
CREATE TABLE factors AS SELECT patient, greatest(count(DISTINCT n) - 1, 1) ** -0.5 AS factor FROM events GROUP BY ALL;
CREATE TABLE parts (a INT, b INT, weight DOUBLE, patients BIGINT);
DROP TABLE raw;
"""
_COUNT_PARTITION = """
INSERT INTO parts
WITH part AS (FROM events WHERE patient BETWEEN $lowest AND $highest),
closest AS (
    SELECT x.patient, x.n AS a, y.n AS b, min(abs(x.day - y.day)) AS days
    FROM part x JOIN part y ON x.patient = y.patient AND x.n < y.n AND abs(x.day - y.day) <= 365
    GROUP BY ALL
)
SELECT a, b, sum((0.2 + 0.8 / (1 + days)) * factor), count(*) FROM closest JOIN factors USING (patient) GROUP BY ALL
"""
_SUM_PARTITIONS = "SELECT a, b, sum(weight) AS weight, sum(patients)::BIGINT AS patients FROM parts GROUP BY ALL"


def count_closest_pairs(file: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the codes, and the columns `a`, `b`, `weight` and `patients`, where `a` and `b` index the codes."""
    with (
        tempfile.TemporaryDirectory() as spill_directory,
        duckdb.connect(config={"temp_directory": spill_directory}) as database,
    ):
        database.execute(_READ, {"file": file})
        database.execute(_PREPARE)
        partition_count = 1 + len(database.table("events")) // _EVENTS_PER_JOIN
        for partition_index in range(partition_count):
            database.execute(
                _COUNT_PARTITION,
                {
                    "lowest": 2**64 * partition_index // partition_count,
                    "highest": 2**64 * (partition_index + 1) // partition_count - 1,
                },
            )
        codes = database.sql("SELECT code FROM codes ORDER BY n").fetchnumpy()["code"]
        return codes.astype(str), database.sql(_SUM_PARTITIONS if partition_count > 1 else "FROM parts").fetchnumpy()


@dataclass(frozen=True)
class SvdSettings:
    """The power of the marginals, the shift of the PMI, the power of the singular values, and the SVD's iterations."""

    smoothing: float
    shift: float
    power: float
    iterations: int


#: The best relatedness on the synthetic claims, and among the fastest, of 13 settings that were tried.
TUNED_SETTINGS = SvdSettings(smoothing=1, shift=1.6, power=0, iterations=1)
CONVENTIONAL_SETTINGS = SvdSettings(smoothing=0.75, shift=0, power=0.5, iterations=7)


def fit_vectors(code_count: int, pairs: dict[str, np.ndarray], settings: SvdSettings) -> np.ndarray:
    a, b, weight = pairs["a"], pairs["b"], pairs["weight"]
    totals = np.bincount(a, weight, code_count) + np.bincount(b, weight, code_count)
    marginals = totals**settings.smoothing / (totals**settings.smoothing).sum()
    pmi = (np.log(weight / totals.sum() / (marginals[a] * marginals[b])) - settings.shift).astype(np.float32)
    is_positive = pmi > 0
    upper_triangle = sparse.csr_array((pmi[is_positive], (a[is_positive], b[is_positive])), (code_count, code_count))
    left, singular_values, _ = randomized_svd(
        upper_triangle + upper_triangle.T, _DIMENSIONS, n_iter=settings.iterations, random_state=0
    )
    return left * singular_values**settings.power


if __name__ == "__main__":
    names, counts = count_closest_pairs(sys.argv[1])
    np.savez(sys.argv[2], codes=names, vectors=fit_vectors(len(names), counts, TUNED_SETTINGS))
