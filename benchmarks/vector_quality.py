"""Embedding quality on real records against other methods, and repeatability across seeds and refits."""

import os
import shutil
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from benchmarks import duckdb_vectors, meps
from benchmarks.harness import CLI, Bench, run_command
from benchmarks.stanford import DEFAULT_EPOCHS, Stanford, write_corpus
from claims_spark import Results
from claims_spark.embedding.evaluation import HELD_OUT_FRACTION, compute_relatedness, compute_vector_recall
from claims_spark.terminology.groupings import Grouping

_DIMENSIONS = 25
_MIN_COUNT = 5
_WINDOW = 15
_MIN_COMMON_CODE_PATIENTS = 50
_EVENT_COLUMNS = {"patient": "patient_id", "diagnoses": "code", "system": "icd9cm"}

#: Fits vectors to a frame of events with `patient_id`, `code` and optionally `date`.
Method = Callable[[pd.DataFrame], meps.Vectors]


def _run_study(
    bench: Bench, rows: pd.DataFrame, columns: dict[str, str], stage: str, refit: bool = False, **sections: object
) -> Results:
    file = bench.directory / "quality.parquet"
    rows.to_parquet(file, index=False)
    config = bench.write_config("quality", columns | {"path": str(file)}, **sections)
    if not refit:
        shutil.rmtree(config.with_suffix(""), ignore_errors=True)
    run_command(*CLI, "run", stage, "-c", config)
    return Results(config.with_suffix(""))


def _read_events(results: Results) -> pd.DataFrame:
    """Return the events, shuffled within each day, since sorted codes would leak the code hierarchy."""
    events = results.table("events", ["patient_id", "date", "code"]).to_pandas(date_as_object=False)
    shuffled = events.sort_values(["patient_id", "date", "code"]).sample(frac=1, random_state=0)
    return shuffled.sort_values(["patient_id", "date"], kind="stable").dropna(axis="columns")


def _run_study_on_events(bench: Bench, events: pd.DataFrame, stage: str, **sections: object) -> Results:
    if "date" not in events:
        return _run_study(bench, events, _EVENT_COLUMNS, stage, **sections)
    return _run_study(
        bench, events.assign(date=events.date.dt.date), _EVENT_COLUMNS | {"date": "date"}, stage, **sections
    )


def _fit_our_vectors(bench: Bench, events: pd.DataFrame, **sections: object) -> meps.Vectors:
    return meps.get_condition_vectors(_run_study_on_events(bench, events, "embed", **sections).embeddings())


def _fit_pmi_svd(bench: Bench, events: pd.DataFrame) -> meps.Vectors:
    """Apply the DuckDB script's factorization to our default counts."""
    pairs = _run_study_on_events(bench, events, "cooccurrence").table("cooccurrences").to_pandas()
    indices, codes = pd.factorize(pd.concat([pairs.code_a, pairs.code_b]), sort=True)
    a, b = indices.reshape(2, -1)
    columns = {"a": a, "b": b, "weight": pairs.weight.to_numpy()}
    return pd.DataFrame(duckdb_vectors.fit_vectors(len(codes), columns, duckdb_vectors.CONVENTIONAL_SETTINGS), codes)


def _fit_stanford_glove(bench: Bench, epochs: int, events: pd.DataFrame) -> meps.Vectors:
    stanford = Stanford(bench)
    if "date" in events:
        write_corpus(events, stanford.directory / "corpus.txt")
        stanford.count_and_shuffle()
        stanford.train(_DIMENSIONS, epochs)
        return stanford.read_vectors(_DIMENSIONS)
    # A stay's codes have no order, so the program gets the number of stays that have each pair.
    counts = events.code.value_counts()
    codes = counts.index[counts >= _MIN_COUNT]
    records = _build_multi_hot(events, codes)
    pairs = records.T @ records
    pairs.setdiag(0)
    pairs.eliminate_zeros()
    stanford.write_counts(pairs.astype(float).tocoo())
    stanford.train(_DIMENSIONS, epochs)
    return stanford.read_vectors(_DIMENSIONS).set_axis(codes)


def _build_sentences(events: pd.DataFrame) -> list[list[str]]:
    return events.groupby("patient_id").code.agg(list).tolist()


def _fit_skip_gram(epochs: int, events: pd.DataFrame) -> meps.Vectors:
    from gensim.models import Word2Vec

    # One worker makes the result repeatable.
    options = {"vector_size": _DIMENSIONS, "window": _WINDOW, "min_count": _MIN_COUNT, "workers": 1}
    model = Word2Vec(_build_sentences(events), sg=1, epochs=epochs, **options)
    return pd.DataFrame(model.wv.vectors, model.wv.index_to_key)


def _fit_mllib_word2vec(bench: Bench, events: pd.DataFrame) -> meps.Vectors:
    from pyspark.ml.feature import Word2Vec

    frame = bench.spark.createDataFrame(pa.table({"codes": _build_sentences(events)}))
    word2vec = Word2Vec(vectorSize=_DIMENSIONS, minCount=_MIN_COUNT, windowSize=_WINDOW, inputCol="codes", seed=0)
    word2vec.setParams(maxIter=5, numPartitions=os.cpu_count() or 1)
    rows = word2vec.fit(frame).getVectors().collect()
    return pd.DataFrame([row.vector.toArray() for row in rows], [row.word for row in rows])


def _get_peer_methods(bench: Bench) -> dict[str, Method]:
    return {
        "positive PMI and SVD, on our counts": partial(_fit_pmi_svd, bench),
        **{
            f"Stanford GloVe, {epochs} epochs": partial(_fit_stanford_glove, bench, epochs)
            for epochs in (DEFAULT_EPOCHS, 50)
        },
        "gensim skip-gram, 15 epochs": partial(_fit_skip_gram, 15),
    }


def _read_meps_claims(bench: Bench, panels: tuple[int, ...] | None = None) -> pd.DataFrame:
    if not bench.data:
        raise SystemExit("this benchmark needs --data, the directory that contains meps_plan/")
    return meps.read_claims(bench.data, panels)


def run_meps_quality(bench: Bench) -> None:
    """Fit each method to all patients for relatedness, and to each half of them for the neighbor overlap."""
    methods = {
        "ours, default": partial(_fit_our_vectors, bench),
        "ours, `window: patient`": partial(_fit_our_vectors, bench, cooccurrence={"window": "patient"}),
        "ours, `window: sequence`": partial(_fit_our_vectors, bench, cooccurrence={"window": "sequence"}),
        **_get_peer_methods(bench),
    }
    bench.print_row("Panels", "Method", "Relatedness", "Split-half overlap")
    for panels in (meps.ICD9_PANELS, meps.HELD_OUT_PANELS):
        events = _read_events(_run_study(bench, _read_meps_claims(bench, panels), meps.SOURCE, "ingest"))
        patients = events.groupby("code").patient_id.nunique()
        for name, method in methods.items():
            overlap = meps.compute_split_half_overlap(
                *map(method, meps.split_patients_in_half(events, "patient_id")), patients
            )
            bench.print_row(
                ", ".join(map(str, panels)), name, meps.compute_category_relatedness(method(events), patients), overlap
            )


def _build_multi_hot(events: pd.DataFrame, codes: pd.Index) -> sparse.csr_array:
    """Return a multi-hot row for each patient who has any of `codes`."""
    events = events[events.code.isin(codes)]
    rows, patients = pd.factorize(events.patient_id, sort=True)
    coordinates = (rows, codes.get_indexer(events.code))
    return sparse.csr_array((np.ones(len(events), np.float32), coordinates), (len(patients), len(codes)))


def run_nhds_quality(bench: Bench) -> None:
    """Fit each method to 80% of the stays, and test recall on the rest."""
    methods = {
        "ours, default": partial(_fit_our_vectors, bench),
        "ours, `prior: 0.6`": partial(_fit_our_vectors, bench, embedding={"prior": 0.6}),
        "ours, `objective: glove`": partial(_fit_our_vectors, bench, embedding={"objective": "glove"}),
        **_get_peer_methods(bench),
        "MLlib Word2Vec, 5 epochs": partial(_fit_mllib_word2vec, bench),
    }
    config = bench.write_config("nhds", bench.nhds_source)
    run_command(*CLI, "run", "ingest", "-c", config)
    events = _read_events(Results(config.with_suffix("")))
    stays = events.patient_id.drop_duplicates()
    is_held_out = events.patient_id.isin(stays.sample(frac=HELD_OUT_FRACTION, random_state=bench.seed))
    training = events[~is_held_out]
    counts = training.code.value_counts()
    codes = counts.index[counts >= _MIN_COUNT].sort_values()

    grouping = Grouping()
    groups = [grouping.get_main_group("icd9cm", code) for code in codes]
    is_even = np.array([int((group or "1").split()[0]) % 2 == 0 for group in groups])
    bench.print_row("Method", "CCS relatedness", "Even groups", "Odd groups", "Recall, micro", "Recall, macro")
    for name, method in methods.items():
        vectors = method(training).reindex(codes, fill_value=0).to_numpy(np.float32)
        related = [compute_relatedness(vectors, groups, only) for only in (None, is_even, ~is_even)]
        bench.print_row(
            name, *related, *compute_vector_recall(_build_multi_hot(events[is_held_out], codes), vectors, 0).values()
        )


def _compare_seeds(bench: Bench, name: str, rows: pd.DataFrame, columns: dict[str, str]) -> None:
    vectors, clusters = [], []
    for seed in (0, 1):
        results = _run_study(bench, rows, columns, "cluster", seed=seed)
        vectors.append(pd.DataFrame(results.embeddings().vectors))
        clusters.append(results.table("clusters")["cluster"].to_numpy())
    is_common = results.table("embeddings")["patients"].to_numpy() >= _MIN_COMMON_CODE_PATIENTS
    stable_fraction = np.mean(meps.compute_aligned_cosines(*vectors)[is_common] > 0.98)
    sizes = results.table("cluster_summaries")["size"].to_numpy()
    bench.print_row(
        name, f"{stable_fraction:.1%}", adjusted_rand_score(*clusters), len(sizes), f"{np.mean(sizes == 1):.1%}"
    )


def run_repeatability(bench: Bench) -> None:
    """Compare two seeds in separate outputs, then add one month to two years of MEPS in the same output."""
    bench.print_row("Data", "Common codes with a cosine over 0.98", "Adjusted Rand index", "Clusters", "With one code")
    _compare_seeds(bench, "MEPS", _read_meps_claims(bench), meps.SOURCE)
    config = bench.write_config("nhds", bench.nhds_source)
    run_command(*CLI, "run", "ingest", "-c", config)
    _compare_seeds(bench, "NHDS", _read_events(Results(config.with_suffix(""))), _EVENT_COLUMNS)

    claims = _read_meps_claims(bench, meps.HELD_OUT_PANELS)
    before = _run_study(bench, claims[claims.date < "2013-01"], meps.SOURCE, "cluster").table("clusters").to_pandas()
    later = _run_study(bench, claims[claims.date < "2013-02"], meps.SOURCE, "cluster", refit=True)
    joined = before.merge(later.table("clusters").to_pandas(), on="code")
    common = joined[joined.patients_y >= _MIN_COMMON_CODE_PATIENTS]
    moved_count = later.table("drift")["status"].to_pylist().count("moved")
    retained_fraction = np.mean(common.cluster_x == common.cluster_y)
    bench.print_row(
        "MEPS, one more month",
        f"{moved_count} of {len(joined)} codes moved",
        f"{retained_fraction:.1%} of common codes keep their cluster",
    )
