"""The peer of a study: DuckDB or pandas for the features, and XGBoost for each target.

Run as `python -m benchmarks.xgboost_scripts JOB.json`. The job gives the files, the targets, the XGBoost settings and
each patient's split bucket, so that the script has the product's test split. It validates nothing, applies no
censoring weights, and stores only each target's ROC-AUC and average precision.
"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score

Job = dict[str, Any]
_MIN_PATIENTS = 50
_MIN_CODES = 6
_TEMPORAL_TEST_BUCKET = 10

_COHORT = """
CREATE TABLE cohort AS
WITH members AS (
    SELECT member, any_value(sex) AS sex, min(birth) AS birth, min(death::DATE) AS death, min(start) AS start,
        max("end") AS last
    FROM read_csv($members) GROUP BY member
)
SELECT member, index_date, slice, sex, index_date - birth AS age_days, row_number() OVER () - 1 AS row
FROM members JOIN read_parquet($slices) USING (member), unnest($dates::DATE[]) AS dates(index_date)
WHERE start <= index_date - 319 AND (last >= index_date + 365 OR death BETWEEN index_date + 1 AND index_date + 365)
"""
_CLAIMS = """
CREATE TABLE visits AS
SELECT row, date - index_date AS day, setting, paid, [dx1, dx2, dx3, dx4] AS codes
FROM read_csv($claims, types = {'dx1': 'TEXT', 'dx2': 'TEXT', 'dx3': 'TEXT', 'dx4': 'TEXT'}) JOIN cohort USING (member)
"""
_CODES = """
CREATE TABLE coded AS
SELECT * FROM (SELECT row, day, setting, unnest(codes) AS code FROM visits) WHERE code IS NOT NULL
"""
_FEATURES = """
WITH by_code AS (
    SELECT row, code, count(DISTINCT day) AS days, 365 + max(day) AS recency,
        max(setting IN ('inpatient', 'emergency'))::INT AS in_hospital
    FROM coded WHERE day BETWEEN -364 AND 0 GROUP BY row, code
    QUALIFY count() OVER (PARTITION BY code) >= 50
), care AS (
    SELECT row, concat(setting, span) AS name, count(DISTINCT day) AS visits, sum(paid) AS cost, 365 + max(day) AS last
    FROM visits, unnest([30, 91, 182, 365]) AS spans(span) WHERE day <= 0 AND day > -span
    GROUP BY GROUPING SETS ((row, span), (row, span, setting))
), entries AS (
    SELECT row, code || unnest(['days', 'recency', 'hospital']) AS name, unnest([days, recency, in_hospital]) AS value
    FROM by_code
    UNION ALL SELECT row, name || unnest(['visits', 'cost', 'last']), unnest([visits, cost, last]) FROM care
    UNION ALL SELECT row, 'categories', count() FROM by_code GROUP BY row
    UNION ALL SELECT row, unnest(['age', 'female']), unnest([age_days, (sex = 'F')::INT]) FROM cohort
)
SELECT row, dense_rank() OVER (ORDER BY name) - 1 AS column_index, value::FLOAT AS value FROM entries WHERE value <> 0
"""
_UTILIZATION_LABELS = {
    "admission": "SELECT row FROM visits WHERE day BETWEEN 1 AND 365 AND setting = 'inpatient'",
    "emergency": "SELECT row FROM visits WHERE day BETWEEN 1 AND 365 AND setting = 'emergency'",
    "high_cost": "SELECT row FROM visits WHERE day BETWEEN 1 AND 365 GROUP BY row HAVING sum(paid) > 15000",
}


def fit_trees(parameters: Job, train: xgboost.DMatrix, validation: xgboost.DMatrix) -> xgboost.Booster:
    stopping = {"evals": [(validation, "validation")], "early_stopping_rounds": 30}
    booster = xgboost.train({"objective": "binary:logistic", **parameters}, train, 2000, verbose_eval=False, **stopping)
    return booster[: booster.best_iteration + 1]


def _evaluate_target(job: Job, matrix: sparse.csr_matrix, labels: np.ndarray, buckets: np.ndarray) -> list[float]:
    """Return the test ROC-AUC and average precision of the mean logit of one single-threaded model per fold."""
    is_tested = buckets == job["test"]
    logits = []
    for held_out in job["folds"]:
        is_held_out = np.isin(buckets, held_out)
        masks = (~is_held_out & ~is_tested, is_held_out)
        train, validation = (xgboost.DMatrix(matrix[rows], labels[rows], nthread=1) for rows in masks)
        booster = fit_trees(job["settings"] | {"nthread": 1}, train, validation)
        logits.append(booster.inplace_predict(matrix[is_tested], predict_type="margin"))
    return [metric(labels[is_tested], np.mean(logits, axis=0)) for metric in (roc_auc_score, average_precision_score)]


def _map_targets(evaluate: Callable[[str], list[float]], targets: Sequence[str]) -> dict[str, list[float]]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(targets, pool.map(evaluate, targets), strict=True))


def run_meps(job: Job) -> dict[str, list[float]]:
    import duckdb

    database = duckdb.connect()
    database.execute(_COHORT, {name: job[name] for name in ("members", "slices", "dates")})
    database.execute(_CLAIMS, {"claims": job["claims"]})
    database.execute(_CODES)
    cohort = database.sql("SELECT * FROM cohort ORDER BY row").df()
    buckets = np.where(cohort.index_date >= job["test_from"], _TEMPORAL_TEST_BUCKET, cohort["slice"])
    entries = database.sql(_FEATURES).fetchnumpy()
    shape = (len(cohort), entries["column_index"].max() + 1)
    matrix = sparse.csr_matrix((entries["value"], (entries["row"], entries["column_index"])), shape)

    def query_mask(query: str) -> np.ndarray:
        return np.isin(cohort.row, database.cursor().sql(query).fetchnumpy()["row"])

    def forecast_target(target: str) -> list[float]:
        if target in _UTILIZATION_LABELS:
            return _evaluate_target(job, matrix, query_mask(_UTILIZATION_LABELS[target]), buckets)
        at_risk = ~query_mask(f"SELECT row FROM coded WHERE code = '{target}' AND day <= 0")
        labels = query_mask(f"SELECT row FROM coded WHERE code = '{target}' AND day BETWEEN 1 AND 365")
        return _evaluate_target(job, matrix[at_risk], labels[at_risk], buckets[at_risk])

    return _map_targets(forecast_target, job["targets"])


def run_nhds(job: Job) -> dict[str, list[float]]:
    records = pd.read_csv(
        job["claims"], dtype=str, usecols=lambda name: name[:3] in ("rec", "dx0", "dx1", "age", "sex")
    )
    buckets = records.record_id.map(pd.read_parquet(job["slices"]).set_index("member")["slice"]).to_numpy()
    codes = records.filter(like="dx").stack().dropna().str.rstrip("-").droplevel(1)
    categories = codes.str[:3].where(codes.str[0] != "E", codes.str[:4])
    years = records.age.astype(int).where(records.age_unit == "1", 0)
    names = pd.concat([categories, codes[codes != categories], "age" + (years // 5).astype(str), "sex" + records.sex])
    entries = names.rename("name").reset_index().drop_duplicates()
    entries = entries[entries.name.map(entries.name[buckets[entries["index"]] < 8].value_counts()) >= _MIN_PATIENTS]
    column_indices, columns = pd.factorize(entries.name)
    matrix = sparse.csr_matrix(
        (np.ones(len(entries), np.float32), (entries["index"], column_indices)), (len(records), len(columns))
    )

    def identify_target(target: str) -> list[float]:
        is_visible = ~columns.str.startswith(target)
        labels = np.isin(records.index, categories.index[categories == target])
        is_eligible = matrix @ (is_visible & columns.isin(categories)) >= _MIN_CODES
        return _evaluate_target(job, matrix[is_eligible][:, is_visible], labels[is_eligible], buckets[is_eligible])

    return _map_targets(identify_target, job["targets"])


if __name__ == "__main__":
    job_spec = json.loads(Path(sys.argv[1]).read_text())
    Path(job_spec["result"]).write_text(json.dumps({"meps": run_meps, "nhds": run_nhds}[job_spec["data"]](job_spec)))
