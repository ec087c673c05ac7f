"""The public tables: their columns, export rules and writers. The manual quotes each table's `#:` comment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from claims_spark.analysis.comorbidity.export_rule import redact_comorbidities
from claims_spark.errors import build_unknown_name_error
from claims_spark.privacy import evaluation_rules, export_rules
from claims_spark.privacy.admission_types import redact_admission_types
from claims_spark.privacy.export_rules import ExportRule, redact_codes
from claims_spark.storage.arrow_types import (
    AMOUNT,
    AMOUNT_TOTAL,
    BOOLEAN,
    CODE,
    COUNT,
    DATE,
    INT,
    INTERVAL,
    METRIC,
    MODEL,
    PAIR,
    REAL,
    STRING,
    STRING_LIST,
    STRING_MAP,
    VECTOR,
)


@dataclass(frozen=True)
class Table:
    """The declaration of a table. A public table is linked, exported and copied to Delta.

    Attributes:
        export_rule: The rule that makes the rows shareable, or None if they are exported unchanged.
        order: The sort keys of an export. Stored rows have no order.
    """

    name: str
    columns: Mapping[str, pa.DataType]
    export_rule: ExportRule | None = None
    order: Sequence[tuple[str, Literal["ascending", "descending"]]] = ()

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self.columns)

    @property
    def is_patient_level(self) -> bool:
        return "patient_id" in self.columns or self.name == "rejected"


#: A distinct patient, day and code. `received` is the first day on which it was known, and is null unless a source
#: names `received` or `discharge`.
EVENTS = Table("events", {"patient_id": STRING, "date": DATE, **CODE, "received": DATE})
#: A value that could not be used. `row` is null for a table, a query or a DataFrame, whose rows have no order.
REJECTED = Table(
    "rejected",
    {"source": STRING, "file": STRING, "row": COUNT, "column": STRING}
    | {"value": STRING, "reason": STRING, "codes_lost": INT},
)
#: A claim, line and day that was kept, with its first diagnosis. It needs `source.claim` or `source.amount`. The
#: amounts add up to the money that `check` shows as kept.
CLAIMS = Table(
    "claims",
    {"source": STRING, "patient_id": STRING, "claim_id": STRING, "line": STRING, "date": DATE, **CODE, "amount": AMOUNT}
    | {"setting": STRING},
)
#: A stay or a visit, with its number of `claims`. It needs `source.date`. `emergency` marks an emergency visit or a
#: stay that includes one, and `admission_type` is null for a visit. The costs add up to those of the dated claims. See
#: docs/input.md#encounters.
ENCOUNTERS = Table(
    "encounters",
    {"patient_id": STRING, "start": DATE, "end": DATE, "setting": STRING}
    | {"cost": AMOUNT, "claims": INT, "emergency": BOOLEAN, "admission_type": STRING},
)
#: A patient of the patient tables.
PATIENTS = Table(
    "patients",
    {"patient_id": STRING, "birth_date": DATE, "age": INT, "sex": STRING, "death_date": DATE}
    | {"coverage": pa.list_(pa.struct({"start": DATE, "end": DATE}))},
)
#: An eligibility rule, and the patients who remain after it.
ATTRITION = Table("attrition", {"target": STRING, "step": INT, "rule": STRING, "patients": COUNT})
#: A type of stay under an admission target, at the longest horizon. `patients` are counted at each index date, and
#: `share` is their fraction of the admitted. A patient with several stays has the first of unplanned, planned,
#: maternity and newborn.
ADMISSION_TYPES = Table(
    "admission_types",
    {"target": STRING, "horizon_days": INT, "admission_type": STRING}
    | {"patients": COUNT, "share": REAL, "is_case": BOOLEAN},
    redact_admission_types,
)
#: An input that nearly names the target: a `system` and `code`, or else an `input`. See docs/models.md#proxies.
PROXIES = Table(
    "proxies",
    {"target": STRING, **CODE, "description": STRING, "patients": COUNT}
    | {"precision": REAL, "recall": REAL, "excluded": BOOLEAN, "input": STRING},
    export_rules.redact_proxies,
)
#: An unordered pair of conditions. Under the `patient` window, `weight` is its number of patients.
COOCCURRENCES = Table("cooccurrences", {**PAIR, "weight": REAL, "patients": COUNT}, export_rules.redact_cooccurrences)
#: A code. `same_as` names the code as which it is counted, such as `icd9cm:25000`, and `patients` is still its own.
EMBEDDINGS = Table(
    "embeddings",
    {**CODE, "description": STRING, "group": STRING, "patients": COUNT, "vector": VECTOR, "same_as": STRING},
    redact_codes,
)
#: A code that is new, gone or moved since the last run. See docs/embeddings.md#refits.
DRIFT = Table(
    "drift", {**CODE, "description": STRING, "patients": COUNT, "status": STRING, "cosine": REAL}, redact_codes
)
#: A code, and its cosine with its cluster's centroid.
CLUSTERS = Table(
    "clusters",
    {**CODE, "cluster": INT, "description": STRING, "patients": COUNT, "cosine": REAL, "same_as": STRING},
    redact_codes,
)
#: A cluster, with the `patients` of its commonest code.
CLUSTER_SUMMARIES = Table(
    "cluster_summaries",
    {"cluster": INT, "name": STRING, "size": INT, "cohesion": REAL, "stability": REAL}
    | {"groups": STRING_LIST, "patients": COUNT},
    redact_codes,
)
#: A value of `clustering.compare_k`.
CLUSTER_CHOICES = Table("cluster_choices", {"k": INT, "inertia": REAL, "silhouette": REAL, "stability": REAL})
#: A pair of conditions, of which a is the commoner. See docs/embeddings.md#comorbidities.
COMORBIDITIES = Table(
    "comorbidities",
    {
        **PAIR,
        **dict.fromkeys(("patients", "patients_a", "patients_b"), COUNT),
        **dict.fromkeys(("relative_risk", "lower", "upper", "phi", "p_value", "q_value", "cosine"), REAL),
        "crosses_groups": BOOLEAN,
        "share_a_first": REAL,
        "first": STRING,
        **dict.fromkeys(("expected", "shrunken_risk", "share_inseparable"), REAL),
        "coding_rule": BOOLEAN,
    },
    redact_comorbidities,
    order=(("shrunken_risk", "descending"), *((name, "ascending") for name in PAIR)),
)
#: An episode of care. See docs/embeddings.md#episodes.
EPISODE_ROWS = Table(
    "episodes",
    {"patient_id": STRING, "cluster": INT, "start": DATE, "end": DATE, "codes": STRING_LIST, "cost": AMOUNT}
    | {**CODE, "chronic": BOOLEAN},
)
#: An ICD category, or a cluster if `code` is null. The row with no cluster holds the unassigned cost.
EPISODE_COSTS = Table(
    "episode_costs",
    {"cluster": INT, "episodes": COUNT, "patients": COUNT, "mean_days": REAL, "cost": AMOUNT_TOTAL}
    | {**CODE, "description": STRING, "chronic": BOOLEAN}
    | dict.fromkeys(("cost_per_episode", "cost_per_patient", "cost_per_member_month"), REAL),
    export_rules.redact_episode_costs,
    order=(("cost", "descending"), ("episodes", "descending")),
)
#: A patient, with the mean of their codes' unit vectors.
PATIENT_VECTOR_ROWS = Table("patient_vectors", {"patient_id": STRING, "codes": INT, "vector": VECTOR})
#: The horizon of a forecast's row, and null for any other.
_HORIZON = {"horizon_days": INT}
#: A test patient, index date, target, model and horizon. Every metric uses the censoring `weight`, and the censored
#: have no row. A cost target fills `cost` and `expected_cost` in place of `label` and `probability`. `exposure` is the
#: observed fraction of the horizon, so the metrics compare `cost / exposure` with `expected_cost`.
PREDICTIONS = Table(
    "predictions",
    {"patient_id": STRING, **MODEL, "label": INT, "probability": REAL}
    | {"index_date": DATE, "cost": REAL, "expected_cost": REAL, "weight": REAL, "exposure": REAL}
    | {**_HORIZON, "cost_per_member_month": REAL, "risk_score": REAL},
)
#: A metric with its 95% interval. See docs/models.md#metrics.
METRICS = Table("metrics", {**MODEL, **METRIC, **_HORIZON}, evaluation_rules.redact_subgroup_metrics)
#: A model's metric less that of `baseline`, with a paired interval.
COMPARISONS = Table("comparisons", {**MODEL, "baseline": STRING, "metric": STRING, **INTERVAL, **_HORIZON})
#: A point of a `roc`, `precision_recall`, `calibration` or `cost_by_decile` curve.
CURVES = Table("curves", {**MODEL, "curve": STRING, "x": REAL, "y": REAL, **_HORIZON})
#: The top `percent` of a model's ranking, and the fraction of all cases or cost that it holds. The censoring weights
#: are scaled to a mean of 1.
GAINS = Table("gains", {**MODEL, "percent": REAL, "contacted": REAL, "cases": REAL, "reached": REAL, **_HORIZON})
#: A group's predicted and observed totals. See docs/models.md#subgroups-and-calibration.
CALIBRATION = Table(
    "calibration",
    {**MODEL, **_HORIZON, "dimension": STRING, "group": STRING, "patients": COUNT, "cases": COUNT}
    | dict.fromkeys(("expected", "observed", "ratio", "lower", "upper", "member_months"), REAL),
    evaluation_rules.redact_calibration,
)
#: A category, and the ROC-AUC that is lost without it.
ABLATION = Table(
    "ablation",
    {**MODEL, **CODE, "description": STRING, "patients": COUNT, "roc_auc_drop": REAL, "rank": INT},
    redact_codes,
)
#: A family of inputs, such as drugs or cost, with its columns permuted. `drop` is the fall in `metric`, and `share` is
#: its fraction of the change that all the families make to the logits.
FAMILY_IMPORTANCE = Table(
    "family_importance", {**MODEL, **_HORIZON, "family": STRING, "share": REAL, "metric": STRING, "drop": REAL}
)
#: A suspected condition of a patient. See docs/how-to/suspected-conditions.md.
RECOMMENDATIONS = Table(
    "recommendations",
    {"patient_id": STRING, "rank": INT, **CODE, "score": REAL}
    | {"description": STRING, "evidence": STRING_LIST, "age": INT, "sex": STRING},
    order=(("score", "descending"), ("patient_id", "ascending"), ("rank", "ascending")),
)
#: A patient and horizon of the claims whose digest is `data`, under a saved model. See docs/scoring.md#the-list.
SCORES = Table(
    "scores",
    {"patient_id": STRING, "target": STRING, "model_id": STRING, "as_of": DATE, "probability": REAL, "rank": COUNT}
    | {"reasons": STRING_LIST, "flags": STRING_LIST, "data": STRING, "expected_cost": REAL}
    | {"horizon_days": INT, "index_date": DATE, "age": INT, "sex": STRING, "conditions": STRING_LIST}
    | {"last_admission": DATE, "attributes": STRING_MAP, "cost_per_member_month": REAL, "risk_score": REAL},
)
#: A statistic of the scored claims, beside its value in training. See docs/scoring.md#monitoring.
MONITORING = Table(
    "monitoring",
    {"target": STRING, "model_id": STRING, "as_of": DATE, "data": STRING, "subject": STRING, "statistic": STRING}
    | {"first_date": DATE, "last_date": DATE}
    | dict.fromkeys(("observed", "expected", "ratio", "lower", "upper"), REAL)
    | {"status": STRING},
)
#: A metric of a saved model, or of one of its baselines, on other claims. See docs/scoring.md#validating.
VALIDATION = Table(
    "validation",
    {**MODEL, "model_id": STRING, "as_of": DATE, "data": STRING, **METRIC, **_HORIZON},
    evaluation_rules.redact_subgroup_metrics,
)
#: A row of `calibration`, for a saved model on other claims.
VALIDATION_CALIBRATION = Table(
    "validation_calibration",
    {"model_id": STRING, "as_of": DATE, "data": STRING, **CALIBRATION.columns},
    CALIBRATION.export_rule,
)
#: A group's forecast cost, with a 95% prediction interval. See docs/how-to/cost-budget.md.
COST_TOTALS = Table(
    "cost_totals",
    {"target": STRING, "model_id": STRING, "as_of": DATE, "data": STRING, **_HORIZON}
    | {"dimension": STRING, "group": STRING, "patients": COUNT}
    | dict.fromkeys(("member_months", "expected_cost", "lower", "upper", "cost_per_member_month", "risk_score"), REAL),
    evaluation_rules.redact_cost_totals,
)
#: A patient as a saved network encodes them on a date. See docs/scoring.md#patient-vectors.
MODEL_VECTORS = Table(
    "model_vectors", {"patient_id": STRING, "model_id": STRING, "as_of": DATE, "data": STRING, "vector": VECTOR}
)

#: The working tables of `cohort` that `Results.features` reads: blocks of `FeatureRows`, and one row of `Cohorts`.
FEATURE_ROWS, COHORTS = "profiles", "cohorts"

#: The public tables, by the name of the stage or command that writes them.
TABLES_BY_WRITER: dict[str, Sequence[Table]] = {
    "ingest": (EVENTS, REJECTED, CLAIMS, ENCOUNTERS, PATIENTS),
    "cohort": (ATTRITION, PROXIES, ADMISSION_TYPES),
    "cooccurrence": (COOCCURRENCES,),
    "embed": (EMBEDDINGS, DRIFT),
    "cluster": (CLUSTERS, CLUSTER_SUMMARIES, CLUSTER_CHOICES),
    "comorbidity": (COMORBIDITIES,),
    "episodes": (EPISODE_ROWS, EPISODE_COSTS),
    "patient_vectors": (PATIENT_VECTOR_ROWS,),
    "evaluate": (PREDICTIONS, METRICS, COMPARISONS, CURVES, GAINS, CALIBRATION, ABLATION, FAMILY_IMPORTANCE),
    "recommend": (RECOMMENDATIONS,),
    "score": (SCORES, MONITORING, COST_TOTALS),
    "validate": (VALIDATION, VALIDATION_CALIBRATION),
    "vectors": (MODEL_VECTORS,),
}
#: The commands that append a batch on each run, with the main table of each.
BATCH_TABLES = {"score": SCORES, "validate": VALIDATION, "vectors": MODEL_VECTORS}


def get_public_tables() -> dict[str, Table]:
    return {table.name: table for tables in TABLES_BY_WRITER.values() for table in tables}


def get_public_table(name: str) -> Table:
    """Return the public table `name`. Raise `ConfigError` if there is none."""
    tables = get_public_tables()
    if name not in tables:
        raise build_unknown_name_error("table", name, tables)
    return tables[name]


def get_writer_name(table_name: str) -> str:
    """Return the name of the stage or command that writes the public table `table_name`."""
    table = get_public_table(table_name)
    return next(writer for writer, tables in TABLES_BY_WRITER.items() if table in tables)
