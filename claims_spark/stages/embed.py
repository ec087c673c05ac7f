"""The `embed` stage: fitting a vector to each code's counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from typing import Self

import numpy as np
import pyarrow as pa

from claims_spark.common.arrays import Array
from claims_spark.config.analysis import CooccurrenceConfig, EmbeddingConfig
from claims_spark.config.root import Config, ReferenceFile
from claims_spark.embedding import evaluation
from claims_spark.embedding.cooccurrence import equivalent_codes
from claims_spark.embedding.cooccurrence.equivalent_codes import EquivalentCodes
from claims_spark.embedding.cooccurrence.matrix import CountBlock, TotalsOnly, merge_row_totals
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.embedding.drift import compute_drift
from claims_spark.embedding.embeddings import Embeddings, Float32Array, to_vector_column
from claims_spark.embedding.factorization import als, initialization
from claims_spark.embedding.factorization.objectives import Objective, RowProblems
from claims_spark.embedding.factorization.symmetrization import assemble_symmetric_rows, partition_transpose
from claims_spark.embedding.postprocessing import align_vectors, apply_prior
from claims_spark.errors import ConfigError, DataError
from claims_spark.ingest.reconciliation.overlap import estimate_containment
from claims_spark.ingest.reference.groupings import read_reference_table
from claims_spark.outputs.schemas import DRIFT, EMBEDDINGS
from claims_spark.pipeline.context import StageContext, StoredBlocks
from claims_spark.pipeline.stage import Stage, compute_file_fingerprints
from claims_spark.records.history import EventsOnly
from claims_spark.stages import cooccurrence
from claims_spark.stages.cooccurrence import COOCCURRENCE, COUNTS, EQUIVALENT_CODES, CountingSettings, build_window
from claims_spark.stages.ingest import HISTORIES, POPULATION, SAMPLE
from claims_spark.stages.shared.drug_roll_up import (
    INGREDIENTS,
    ROLLED_UP_CODES,
    read_rolled_up_histories,
)
from claims_spark.stages.shared.ingest_outputs import read_descriptions, read_grouping, read_population
from claims_spark.storage.arrow_types import CODE, COUNT
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.registry import ICD_DIAGNOSES, Code, format_code_token

#: Ingest's sample of the events that these vectors were fitted to.
FITTED_SAMPLE = "fitted_sample"

# Up to this many pairs, a sweep on the driver is faster than a distributed one.
_MAX_DRIVER_PAIRS = 30_000_000
_MAX_HELD_OUT_PATIENTS = 50_000
# A run is a refit if it retains this fraction of the previous run's events, and this fraction of its own is not new.
_MIN_RETAINED_FRACTION = 0.5
_MIN_PREEXISTING_FRACTION = 0.1
_MIN_FACTOR_MAGNITUDE = 1e-4


@dataclass(frozen=True)
class EmbedSettings:
    embedding: EmbeddingConfig
    cooccurrence: CooccurrenceConfig
    groupings: list[ReferenceFile]
    titles: list[ReferenceFile]
    seed: int

    @classmethod
    def from_config(cls, config: Config) -> Self:
        embedding = config.embedding.reset_keys("enabled", "patient_vectors")
        counting = CountingSettings.from_config(config).cooccurrence
        return cls(embedding, counting, config.groupings, config.titles, config.seed)


@dataclass(frozen=True)
class KnownPairs:
    """The `auc` on the `pairs` that have vectors, of all those `listed`."""

    auc: float
    pairs: int
    listed: int


@dataclass(frozen=True)
class EmbedSummary:
    """`engine` is where ALS ran. The vectors are `aligned` if they were rotated onto the previous run's.

    `change` is their relative change in the last of the `sweeps`.
    """

    codes: int
    conditions: int
    objective: str
    dimensions: int
    prior: float
    ridge: float
    loss: float
    sweeps: int
    change: float
    engine: str
    aligned: bool
    relatedness: float | None
    relatedness_is_circular: bool
    masked_recall: dict[str, float] | None
    known_pairs: KnownPairs | None


@dataclass(frozen=True)
class _FittedVectors:
    """One vector per condition. The first `len(patients)` are fitted, and the others come from the prior alone."""

    codes: list[Code]
    vectors: Float32Array
    patients: Array
    regularization: float
    factors: als.Factors


def _is_on_driver(context: StageContext[EmbedSettings]) -> bool:
    mode = context.settings.embedding.engine
    return mode == "driver" or (mode == "auto" and context.get_summary(COOCCURRENCE).pairs <= _MAX_DRIVER_PAIRS)


def _build_distributed_solver(
    context: StageContext[EmbedSettings], counts: StoredBlocks, objective: Objective
) -> als.Solver:
    """Checkpoint the symmetrized rows, which every half-sweep reads, so that they survive the loss of an executor."""
    context.set_status("symmetrizing the counts")
    block_count = sum(1 for _ in counts.read_on_driver(TotalsOnly))
    partitioner = partial(partition_transpose, objective, block_count)
    partitions = counts.to_dataset(CountBlock).partition_by(partitioner, block_count)
    rows = context.checkpoint(partitions.map(partial(assemble_symmetric_rows, objective, block_count)), RowProblems)
    return lambda half_sweep: rows.to_dataset(RowProblems).map(half_sweep.solve).collect()


def _validate_factors(factors: als.Factors, objective: Objective) -> None:
    regularization = objective.get_hyperparameter("ridge")
    if not np.isfinite(factors.contexts).all():
        raise ConfigError(f"embedding.ridge: {regularization:g} is too small, and ALS diverged; increase it")
    if np.abs(factors.contexts[:, : objective.config.dimensions]).max() < _MIN_FACTOR_MAGNITUDE:
        raise DataError(
            "there are too few pairs of codes to train on, and every vector shrank to zero: add claims, or "
            f"lower embedding.ridge from {regularization:g}"
        )


def _read_leading_blocks(
    context: StageContext[EmbedSettings], counts: StoredBlocks, code_count: int
) -> Iterator[CountBlock]:
    leading_count = initialization.count_leading_codes(code_count, context.get_summary(COOCCURRENCE).pairs)
    truncate = partial(initialization.select_leading_rows, leading_count)
    if _is_on_driver(context):
        yield from chain.from_iterable(map(truncate, counts.read_on_driver(CountBlock)))
    else:
        yield from counts.to_dataset(CountBlock).map(truncate).collect()


def _fit_vectors(
    context: StageContext[EmbedSettings], counts: StoredBlocks, all_codes: pa.Table, equivalents: EquivalentCodes
) -> _FittedVectors:
    settings, counting = context.settings.embedding, context.settings.cooccurrence
    totals = merge_row_totals(counts.read_on_driver(TotalsOnly))
    conditions = Vocabulary.from_event_counts(all_codes, counting.min_count, equivalents).codes
    era_weights = equivalent_codes.compute_icd_version_fractions(all_codes, conditions, equivalents)
    objective = Objective.from_totals(settings, build_window(counting), totals, era_weights)
    leading_blocks = _read_leading_blocks(context, counts, objective.code_count)
    initial = initialization.initialize_factors(objective, leading_blocks, context.settings.seed)
    objective = initial.objective
    if _is_on_driver(context):
        solver = als.build_threaded_solver(counts.read_on_driver(CountBlock), objective)
    else:
        solver = _build_distributed_solver(context, counts, objective)
    limit = als.get_max_iterations(objective, context.get_summary(COOCCURRENCE).pairs)
    factors = als.fit_factors(
        objective, solver, initial.factors, limit, lambda sweep: context.set_status(f"sweep {sweep} of at most {limit}")
    )
    _validate_factors(factors, objective)

    has_pairs = totals.weights > 0
    codes = list(compress(conditions, has_pairs))
    vectors = objective.combine_factors(factors.words[has_pairs], factors.contexts[has_pairs])
    if settings.prior:
        rare = sorted(set(Vocabulary.from_event_counts(all_codes, 1, equivalents).codes).difference(codes))
        codes, vectors = apply_prior(codes, vectors, totals.patients[has_pairs], settings.prior, rare)
    return _FittedVectors(codes, vectors, totals.patients[has_pairs], objective.get_hyperparameter("ridge"), factors)


def _compute_masked_recall(context: StageContext[EmbedSettings], equivalents: EquivalentCodes) -> dict[str, float]:
    """Refit without a held-out fifth of the patients, and return the recall on those."""
    seed, counting = context.settings.seed, context.settings.cooccurrence
    histories = read_rolled_up_histories(context, EventsOnly)
    training = histories.map(partial(evaluation.exclude_held_out, seed))
    codes = training.map(evaluation.count_code_events).sum_by_key(pa.schema(CODE), pa.schema({"events": COUNT}))
    vocabulary = cooccurrence.build_vocabulary(codes, counting.min_count, equivalents)
    counts = cooccurrence.count_cooccurrences(context.engine, training, vocabulary, build_window(counting))
    fit = _fit_vectors(context, context.checkpoint(counts, CountBlock), codes, equivalents)

    fitted_count = len(fit.patients)
    fraction = _MAX_HELD_OUT_PATIENTS / read_population(context).patient_count
    vocabulary = Vocabulary.from_codes(fit.codes[:fitted_count], equivalents)
    code_sets = partial(evaluation.sample_held_out_code_sets, vocabulary, seed, fraction)
    held_out = evaluation.concatenate_code_sets(histories.map(code_sets).collect())
    return evaluation.compute_vector_recall(held_out, fit.vectors[:fitted_count], seed)


def _evaluate_known_pairs(context: StageContext[EmbedSettings], path: str, embeddings: Embeddings) -> KnownPairs:
    columns = read_reference_table(context.engine.resolve_path(path)).columns
    code_pairs = sorted({pair for pair in zip(*columns[:2], strict=True) if any(pair)})
    pair_rows = [[embeddings.find_row(code) for code in pair] for pair in code_pairs]
    embedded = [rows for rows in pair_rows if None not in rows]
    pairs = [rows for rows in embeddings.condition_indices[np.array(embedded, np.intp)].tolist() if len(set(rows)) == 2]
    if not pairs:
        raise DataError(f"no pair in {path} has vectors for both of its codes")
    counts = np.bincount(embeddings.condition_indices, embeddings.table["patients"].fill_null(0).to_numpy())
    vectors = embeddings.conditions.vectors
    auc = evaluation.compute_known_pair_auc(vectors, counts, np.array(pairs), context.settings.seed)
    return KnownPairs(auc, len(pairs), len(code_pairs))


def _read_previous_embeddings(context: StageContext[EmbedSettings], sample: pa.Table) -> Embeddings | None:
    """Return the previous run's embeddings if this run is a refit of the same study."""
    table = context.read_previous_table(EMBEDDINGS.name)
    previous_sample = context.read_previous_table(FITTED_SAMPLE)
    if not context.settings.embedding.align or table is None or previous_sample is None:
        return None
    previous, current = previous_sample["hash"].to_numpy(), sample["hash"].to_numpy()
    retained, preexisting = estimate_containment(previous, current), estimate_containment(current, previous)
    is_refit = retained >= _MIN_RETAINED_FRACTION and preexisting >= _MIN_PREEXISTING_FRACTION
    return Embeddings(table) if is_refit else None


def _build_columns(
    context: StageContext[EmbedSettings],
    fit: _FittedVectors,
    vectors: Float32Array,
    equivalents: EquivalentCodes,
    grouping: Grouping,
) -> dict[str, object]:
    """Return the columns of `embeddings`: a row per condition, then a row per code that is equivalent to one."""
    row_by_code = {code: row for row, code in enumerate(fit.codes)}
    codes = [*fit.codes, *(code for code, other in equivalents.items() if other in row_by_code)]
    rows = [row_by_code[equivalents.get(code, code)] for code in codes]
    code_counts, fitted_count = context.read_table(ROLLED_UP_CODES), len(fit.patients)
    counted_codes = equivalent_codes.get_table_codes(code_counts)
    patients = dict(zip(counted_codes, code_counts["patients"].to_pylist(), strict=True))
    descriptions = read_descriptions(context, context.settings.titles)
    return {
        "system": [system for system, _ in codes],
        "code": [code for _, code in codes],
        "description": [descriptions.get_description(*code) for code in codes],
        "group": [grouping.get_main_group(*code) for code in codes],
        "patients": [patients[code] if row < fitted_count else None for code, row in zip(codes, rows, strict=True)],
        "vector": to_vector_column(vectors[rows]),
        "same_as": [format_code_token(equivalents[code]) if code in equivalents else None for code in codes],
    }


def run_embed(context: StageContext[EmbedSettings]) -> EmbedSummary:
    settings = context.settings.embedding
    equivalents = equivalent_codes.parse_equivalent_codes(context.read_table(EQUIVALENT_CODES))
    counts = StoredBlocks(context.engine, context.get_table_directory(COUNTS))
    fit = _fit_vectors(context, counts, context.read_table(ROLLED_UP_CODES), equivalents)
    previous = _read_previous_embeddings(context, context.write_small_table(FITTED_SAMPLE, context.read_table(SAMPLE)))
    vectors = fit.vectors
    if previous:
        patient_counts = np.pad(fit.patients, (0, len(fit.codes) - len(fit.patients)))
        vectors = align_vectors(fit.codes, vectors, patient_counts, previous)
    grouping = read_grouping(context, context.settings.groupings)
    columns = _build_columns(context, fit, vectors, equivalents, grouping)
    embeddings = Embeddings(context.write_small_table(EMBEDDINGS, columns))
    context.write_small_table(DRIFT, compute_drift(embeddings, previous) if previous else [])

    context.set_status("measuring quality")
    scored_systems = {system for system, _ in fit.codes if system in ICD_DIAGNOSES or grouping.is_custom(system)}
    grouped = [row for row, (system, _) in enumerate(fit.codes[: len(fit.patients)]) if system in scored_systems]
    return EmbedSummary(
        codes=len(embeddings.codes),
        conditions=len(fit.codes),
        objective=settings.objective,
        dimensions=settings.dimensions,
        prior=settings.prior,
        ridge=fit.regularization,
        loss=fit.factors.loss,
        sweeps=fit.factors.iterations,
        change=fit.factors.relative_change,
        engine="driver" if _is_on_driver(context) else "cluster",
        aligned=previous is not None,
        relatedness=evaluation.compute_relatedness(vectors[grouped], [embeddings.groups[row] for row in grouped]),
        relatedness_is_circular=settings.prior > 0,
        masked_recall=_compute_masked_recall(context, equivalents) if settings.masked_recall else None,
        known_pairs=_evaluate_known_pairs(context, settings.known_pairs, embeddings) if settings.known_pairs else None,
    )


EMBED = Stage(
    name="embed",
    version=5,
    get_settings=EmbedSettings.from_config,
    run=run_embed,
    summary=EmbedSummary,
    tables=(EMBEDDINGS, DRIFT),
    working_tables=(FITTED_SAMPLE,),
    reads=(COUNTS, EQUIVALENT_CODES, f"{HISTORIES}.events", INGREDIENTS, ROLLED_UP_CODES, POPULATION, SAMPLE),
    summaries=(COOCCURRENCE.name,),
    is_enabled=lambda config: config.embedding.enabled,
    get_external_inputs=lambda settings, engine: compute_file_fingerprints(
        [settings.embedding.known_pairs, *settings.groupings, *settings.titles], engine
    ),
)
