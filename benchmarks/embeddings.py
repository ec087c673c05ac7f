"""The speed of counting pairs, and of fitting GloVe's objective."""

from functools import partial

from scipy import sparse

from benchmarks.harness import SYNTHETIC_SOURCE, Bench
from benchmarks.stanford import DEFAULT_EPOCHS, Stanford, write_corpus
from claims_spark import Results
from claims_spark.config.analysis import CooccurrenceConfig, EmbeddingConfig
from claims_spark.embedding import evaluation
from claims_spark.embedding.cooccurrence.counting import CooccurrenceWindow
from claims_spark.embedding.cooccurrence.matrix import CountBlock, merge_row_totals
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.embedding.factorization import als
from claims_spark.embedding.factorization.initialization import initialize_randomly
from claims_spark.embedding.factorization.objectives import Objective, RowProblems
from claims_spark.embedding.factorization.symmetrization import assemble_symmetric_rows, partition_transpose
from claims_spark.engine.base import Engine
from claims_spark.engine.embedded import EmbeddedEngine
from claims_spark.engine.spark.engine import SparkEngine
from claims_spark.pipeline.context import StoredBlocks
from claims_spark.records.history import EventsOnly
from claims_spark.stages.cooccurrence import count_cooccurrences
from claims_spark.storage.path import StoragePath
from claims_spark.terminology.groupings import Grouping

_DEFAULTS = CooccurrenceConfig()
_CLOSEST = CooccurrenceWindow("closest", _DEFAULTS.reach_days)
_SEQUENCE = CooccurrenceWindow("sequence", _DEFAULTS.width, self_pairs=True)
_PATIENT = CooccurrenceWindow("patient")
_MAX_ITERATIONS = 40


def _reset_scratch_directory(bench: Bench, name: str) -> StoragePath:
    directory = StoragePath.parse(bench.directory / name)
    directory.delete()
    return directory


def _create_embedded_engine(bench: Bench) -> Engine:
    return EmbeddedEngine(str(bench.directory))


def _create_spark_engine(bench: Bench) -> Engine:
    return SparkEngine(bench.spark, str(bench.directory))


def _build_vocabulary(results: Results) -> Vocabulary:
    return Vocabulary.from_event_counts(results.table("codes"), _DEFAULTS.min_count)


def _count_cooccurrences(bench: Bench, engine: Engine, results: Results, window: CooccurrenceWindow) -> StoredBlocks:
    directory = _reset_scratch_directory(bench, "counts")
    histories = engine.read_blocks(results.get_directories("histories")[0], EventsOnly)
    with engine.run_with_scratch("counting", _reset_scratch_directory(bench, "spill")):
        count_cooccurrences(engine, histories, _build_vocabulary(results), window).write_blocks(directory, CountBlock)
    return StoredBlocks(engine, directory)


def _ingest_synthetic_claims(bench: Bench, name: str, patient_count: int) -> Results:
    return bench.run_stage(
        name, "ingest", SYNTHETIC_SOURCE | {"path": str(bench.generate_claims(patient_count, ".csv"))}
    )


def run_counting(bench: Bench, patient_count: int = 900_000) -> None:
    """Time pair counting alone. Both sides start with a vocabulary and with events grouped by patient."""
    results = _ingest_synthetic_claims(bench, "large", patient_count)
    theirs = None
    if bench.glove:
        stanford = Stanford(bench)
        write_corpus(results.table("events").to_pandas(date_as_object=False), stanford.directory / "corpus.txt")
        stanford.count_codes()
        theirs = bench.time_call(stanford.count_pairs, warm_up=True)
    for create_engine in (_create_embedded_engine, _create_spark_engine):
        engine = create_engine(bench)
        counters = (partial(_count_cooccurrences, bench, engine, results, window) for window in (_CLOSEST, _SEQUENCE))
        closest, sequence = bench.time_interleaved(*counters, warm_up=True)
        label = f"Counting {results.count_rows('events') / 1e6:.0f}M events, {engine.name} engine"
        note = f"`closest` takes {closest.seconds / sequence.seconds:.2f} times as long"
        bench.print_comparison(f"{label}, `closest`", closest, "our `sequence` window", sequence, note)
        if theirs:
            bench.print_comparison(
                f"{label}, `sequence`", sequence, "Stanford's `cooccur`", theirs, "which has one thread"
            )


def _build_coo_matrix(blocks: list[CountBlock], objective: Objective) -> sparse.coo_array:
    return als.build_symmetric_matrix(blocks, objective).astype(float).tocoo()


def _build_distributed_solver(bench: Bench, counts: StoredBlocks, block_count: int, objective: Objective) -> als.Solver:
    """Return a solver that runs in Spark tasks on symmetrized rows, as `embedding.engine: cluster` does."""
    engine = _create_spark_engine(bench)
    lower = engine.read_blocks(counts.directory, CountBlock)
    partitions = lower.partition_by(partial(partition_transpose, objective, block_count), block_count)
    directory = _reset_scratch_directory(bench, "rows")
    partitions.map(partial(assemble_symmetric_rows, objective, block_count)).write_blocks(directory, RowProblems)
    return lambda half_step: engine.read_blocks(directory, RowProblems).map(half_step.solve).collect()


def _compare_with_stanford(
    bench: Bench, name: str, results: Results, window: CooccurrenceWindow, dimensions: int, on_executors: bool
) -> None:
    """Time the ALS iterations that reach the loss of Stanford's `glove`, at its defaults, on the same counts."""
    counts = _count_cooccurrences(bench, _create_embedded_engine(bench), results, window)
    blocks = list(counts.read_on_driver(CountBlock))
    objective = Objective.from_totals(
        EmbeddingConfig(objective="glove", dimensions=dimensions), window, merge_row_totals(blocks)
    )
    grouping = Grouping()
    groups = [grouping.get_main_group(*code) for code in _build_vocabulary(results).codes]

    stanford = Stanford(bench)
    stanford.write_counts(_build_coo_matrix(blocks, objective))
    theirs = bench.time_call(partial(stanford.train, dimensions))
    their_loss = stanford.compute_loss(dimensions)
    their_relatedness = evaluation.compute_relatedness(stanford.read_vectors(dimensions).to_numpy(), groups)

    initial_factors = initialize_randomly(objective, seed=0).factors
    history = als.iterate_als(
        objective,
        als.build_threaded_solver(blocks, objective),
        initial_factors,
        _MAX_ITERATIONS,
        always_compute_loss=True,
    )
    iterations = next((factors.iterations for factors in history if factors.loss <= their_loss), None)
    if iterations is None:
        bench.print_row(name, "Stanford GloVe", f"{_MAX_ITERATIONS} sweeps do not reach its loss of {their_loss:.4f}")
        return
    solvers = {"on the driver": partial(als.build_threaded_solver, blocks, objective)}
    if on_executors:
        solvers["on executors"] = partial(_build_distributed_solver, bench, counts, len(blocks), objective)
    for execution_mode, solver in solvers.items():
        ours = bench.time_call(
            lambda solver=solver: als.fit_factors(objective, solver(), initial_factors, iterations), warm_up=True
        )
        relatedness = evaluation.compute_relatedness(
            objective.combine_factors(ours.value.words, ours.value.contexts), groups
        )
        note = (
            f"{iterations} sweeps; loss {ours.value.loss:.4f} / {their_loss:.4f}; "
            f"relatedness {relatedness:.3f} / {their_relatedness:.3f}"
        )
        peer = f"Stanford GloVe, {DEFAULT_EPOCHS} epochs"
        bench.print_comparison(f"{name}, {dimensions} dimensions, {execution_mode}", ours, peer, theirs, note)


def run_glove(bench: Bench, patient_count: int = 90_000) -> None:
    nhds = bench.run_stage("nhds", "ingest", bench.nhds_source)
    for dimensions in (25, 100):
        _compare_with_stanford(bench, "GloVe on NHDS", nhds, _PATIENT, dimensions, on_executors=False)
    synthetic = _ingest_synthetic_claims(bench, "paper", patient_count)
    _compare_with_stanford(
        bench,
        f"GloVe on {synthetic.count_rows('events') / 1e6:.0f}M events",
        synthetic,
        _SEQUENCE,
        25,
        on_executors=True,
    )
