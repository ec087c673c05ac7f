"""Training, ablation and scoring of the paper's network, against plain dense code."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from benchmarks import studies
from benchmarks.harness import Bench
from benchmarks.studies import StoredCohorts
from claims_spark.config.network import NetworkConfig
from claims_spark.config.prediction import PredictionConfig
from claims_spark.config.targets import Target
from claims_spark.pipeline.context import StoredBlocks
from claims_spark.prediction.cohort.splits import SINGLE_FOLD
from claims_spark.prediction.datasets.petastorm_reader import require_petastorm
from claims_spark.prediction.datasets.shard_reader import TargetDataset
from claims_spark.prediction.evaluation.ablation import compute_auc_drops
from claims_spark.prediction.features.extraction import FeatureRows
from claims_spark.prediction.inference.explainer import Explainer
from claims_spark.prediction.inference.member_details import MemberDetails
from claims_spark.prediction.inference.ranking import BandSizesOnly, RankPlan, ScoredPatients
from claims_spark.prediction.inference.scoring import Scorer
from claims_spark.prediction.models.fitted_model import FittedModel, ModelMetadata
from claims_spark.prediction.models.neural.ensemble import build_network
from claims_spark.prediction.models.neural.trainer import Trainer
from claims_spark.prediction.models.neural.training_spec import HeadSpec, TrainingPhase, TrainingSpec
from claims_spark.stages.cohort import FEATURE_ROWS
from claims_spark.storage.arrow_types import REAL, STRING, STRING_LIST
from claims_spark.storage.block_codec import read_blocks
from claims_spark.storage.path import StoragePath
from claims_spark.storage.tensors import merge_components
from claims_spark.terminology.descriptions import Descriptions

DenseBatches = Iterable[tuple[Tensor, Tensor]]

PAPER_NETWORK = NetworkConfig(
    hidden=[256, 64],
    decoder=[64, 256],
    activation="selu",
    class_weights=True,
    shortcut=False,
    ensemble=1,
    l1=0.2,
    batch_size=1024,
)
_TARGET = Target(name="C16", codes=["C16"])
_PATIENTS = 1_000_000
_SCORE_SCHEMA = pa.schema({"patient_id": STRING, "predicted": REAL, "reasons": STRING_LIST, "flags": STRING_LIST})


class DenseAutoencoder(nn.Module):
    """A straightforward dense implementation of the paper's model."""

    def __init__(self, width: int, patient_count: int, case_count: int, device: str = "cpu") -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(width, 256),
            nn.SELU(),
            nn.Dropout(0.5),
            nn.Linear(256, 64),
            nn.SELU(),
            nn.Linear(64, 20),
            nn.SELU(),
        )
        self.decoder = nn.Sequential(nn.Linear(20, 64), nn.SELU(), nn.Linear(64, 256), nn.SELU(), nn.Linear(256, width))
        self.head = nn.Sequential(nn.Linear(20, 16), nn.SELU(), nn.Linear(16, 1))
        self.to(device)
        self.optimizer = torch.optim.Adam(
            self.parameters(), PAPER_NETWORK.learning_rate, fused=True, capturable=device != "cpu"
        )
        self.controls_per_case = torch.tensor(patient_count / case_count - 1, device=device)
        self.l1 = PAPER_NETWORK.l1 / patient_count

    def step(self, inputs: Tensor, labels: Tensor) -> None:
        bottleneck = self.encoder(inputs)
        # Like the product, it reconstructs a quarter of each batch.
        reconstructed_count = len(inputs) // 4 + 1
        reconstruction = cross_entropy(self.decoder(bottleneck[:reconstructed_count]), inputs[:reconstructed_count])
        prediction = cross_entropy(self.head(bottleneck)[:, 0], labels, pos_weight=self.controls_per_case)
        penalty = self.l1 * self.encoder[0].weight.abs().sum()
        self.optimizer.zero_grad()
        (0.8 * reconstruction + 0.2 * prediction + penalty).backward()
        self.optimizer.step()

    def run_epoch(self, loader: Callable[[], DenseBatches]) -> None:
        self.train()
        for inputs, labels in loader():
            self.step(inputs, labels)

    @torch.inference_mode()
    def predict_logits(self, dense: NDArray[np.float32]) -> NDArray[np.float32]:
        self.eval()
        chunks = torch.as_tensor(dense, device=self.controls_per_case.device).split(4096)
        return torch.cat([self.head(self.encoder(chunk))[:, 0] for chunk in chunks]).cpu().numpy()


def build_paper_cohort(bench: Bench, patient_count: int = _PATIENTS) -> StoredCohorts:
    """Build a synthetic cohort of the size of the autoencoder paper's."""
    claims = bench.generate_claims(patient_count, system="icd10cm", codes=910, claims_per_patient=35)
    source = {"path": str(claims), "patient": "patient_id", "diagnoses": "dx1"}
    config = bench.write_config(
        f"cohort{patient_count}", source, prediction={"targets": _TARGET.codes, "full_codes": False}
    )
    return StoredCohorts.from_results(studies.run_study(config, "cohort"))


def get_target_shards(cohort: StoredCohorts, buckets: tuple[int, ...]) -> TargetDataset:
    return cohort.get_target_shards(cohort.cohorts.targets[0], buckets)


def build_trainer(
    cohort: StoredCohorts, buckets: tuple[int, ...], settings: NetworkConfig, seed: int = 0, device: str = "cpu"
) -> Trainer:
    width = len(cohort.cohorts.features.names)
    train, validation = cohort.shards.select_buckets(buckets), cohort.shards.select_buckets(SINGLE_FOLD.validation)
    task = TrainingSpec(train, validation, width, width, [HeadSpec(0, np.arange(width))], settings, seed=seed)
    return Trainer(build_network(task, 0, device), task, TrainingPhase(predict=True, reconstruct=True), [seed])


def _to_list_array(dense: NDArray[np.float32]) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(dense.ravel(), dense.shape[1]).cast(pa.list_(pa.float32()))


def iter_memory_batches(inputs: Tensor, labels: Tensor) -> DenseBatches:
    for rows in torch.randperm(len(labels), device=labels.device).split(PAPER_NETWORK.batch_size):
        yield inputs[rows], labels[rows]


def _iter_petastorm_batches(file: Path) -> DenseBatches:
    with require_petastorm()([f"file://{file}"], workers_count=2) as reader:
        for group in reader:
            inputs = torch.tensor(group.inputs).split(PAPER_NETWORK.batch_size)
            labels = torch.tensor(group.labels).split(PAPER_NETWORK.batch_size)
            yield from zip(inputs, labels, strict=True)


def _build_dense_loaders(bench: Bench, train: TargetDataset) -> dict[str, Callable[[], DenseBatches]]:
    matrix, labels, _ = train.sample_rows(train.patient_count)
    dense = matrix.toarray()
    loaders = {
        "dense torch, in memory": partial(iter_memory_batches, torch.from_numpy(dense), torch.from_numpy(labels))
    }
    if find_spec("petastorm"):
        file = bench.directory / "dense.parquet"
        pq.write_table(pa.table({"inputs": _to_list_array(dense), "labels": labels}), file, row_group_size=8192)
        loaders["dense torch, from petastorm"] = partial(_iter_petastorm_batches, file)
    return loaders


def run_training(bench: Bench, patient_count: int = _PATIENTS) -> None:
    """Time an epoch against the dense model, which also reads its rows through petastorm if that is installed."""
    cohort = build_paper_cohort(bench, patient_count)
    train = get_target_shards(cohort, SINGLE_FOLD.train)
    test = get_target_shards(cohort, SINGLE_FOLD.test).sample_rows(patient_count)
    width = test.matrix.shape[1]
    trainer = build_trainer(cohort, SINGLE_FOLD.train, PAPER_NETWORK)
    # Both sides train for one epoch to warm up, and then for the same number.
    single_run = replace(bench, repeats=1)
    ours = single_run.time_call(trainer.run_epoch, warm_up=True)
    our_roc_auc = roc_auc_score(test.labels, trainer.average.predict_logits(test.matrix))
    for name, loader in _build_dense_loaders(bench, train).items():
        dense = DenseAutoencoder(width, train.patient_count, train.case_count)
        theirs = single_run.time_call(partial(dense.run_epoch, loader), warm_up=True)
        their_roc_auc = roc_auc_score(test.labels, dense.predict_logits(test.matrix.toarray()))
        workload = f"EEsAE epoch, {train.patient_count:,} x {width}"
        bench.print_comparison(workload, ours, name, theirs, f"ROC-AUC {our_roc_auc:.3f} against {their_roc_auc:.3f}")


def _train_model(cohort: StoredCohorts) -> FittedModel:
    """Return the paper's network after one short epoch."""
    trainer = build_trainer(cohort, SINGLE_FOLD.validation, PAPER_NETWORK)
    trainer.run_epoch()
    features = cohort.cohorts.features
    metadata = ModelMetadata("benchmark", "eesae", _TARGET, features, PAPER_NETWORK.model_dump(), min_codes=6)
    return FittedModel(metadata, merge_components([trainer.average.export_weights(0, np.arange(len(features.names)))]))


def run_ablation(bench: Bench, patient_count: int = _PATIENTS) -> None:
    cohort = build_paper_cohort(bench, patient_count)
    model = _train_model(cohort)
    matrix, labels, _ = get_target_shards(cohort, SINGLE_FOLD.test).sample_rows(patient_count)
    codes = range(len(cohort.cohorts.features.categories))

    def compute_roc_auc_without(code: int) -> float:
        ablated = matrix.copy()
        ablated.data[ablated.indices == code] = 0
        ablated.eliminate_zeros()
        return roc_auc_score(labels, model.predict_logits(ablated))

    def rescore_all_patients() -> NDArray[np.float64]:
        without = [compute_roc_auc_without(code) for code in codes]
        return roc_auc_score(labels, model.predict_logits(matrix)) - np.array(without)

    ours = bench.time_call(partial(compute_auc_drops, model.predict_logits, matrix, labels, cohort.cohorts.features))
    theirs = bench.time_call(rescore_all_patients)
    np.testing.assert_allclose(ours.value, theirs.value, atol=1e-3)
    bench.print_comparison(f"Ablation of {len(codes)} codes", ours, "scoring every patient again", theirs)


def _write_dense_vectors(cohort: StoredCohorts, directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for index, block in enumerate(read_blocks(cohort.directory / FEATURE_ROWS, FeatureRows)):
        patients = block.to_record_batch()
        vectors = _to_list_array(cohort.cohorts.features.encode(patients).matrix.toarray())
        rows = pa.table({"patient_id": patients["patient_id"], "inputs": vectors})
        pq.write_table(rows, directory / f"{index}.parquet", row_group_size=10_000)


def run_scoring(bench: Bench, patient_count: int = _PATIENTS) -> None:
    """Time scoring from Parquet to Parquet on Spark. The peer reads precomputed dense vectors."""
    from pyspark.sql import functions as F

    from claims_spark.engine.spark.engine import SparkEngine

    cohort = build_paper_cohort(bench, patient_count)
    model = _train_model(cohort)
    scores = StoragePath.parse(bench.directory / "scores")
    feature_rows = SparkEngine(bench.spark, str(bench.directory)).read_blocks(
        cohort.directory / FEATURE_ROWS, FeatureRows
    )
    scored = StoredBlocks(feature_rows.engine, StoragePath.parse(bench.directory / "scored"))

    def write_scores() -> None:
        scores.delete()
        scored.directory.delete()
        feature_rows.map(Scorer(model).score_patients).write_blocks(scored.directory, ScoredPatients)
        ranks = RankPlan.from_band_sizes(scored.read_on_driver(BandSizesOnly), 1, patient_count)
        explainer = Explainer(model, MemberDetails(Descriptions()), ranks, PredictionConfig().explained_fraction)
        scored.to_dataset(ScoredPatients).map(explainer.explain_scores).write_table(scores, _SCORE_SCHEMA)

    ours = bench.time_call(write_scores, warm_up=True)

    vectors = bench.directory / "vectors"
    _write_dense_vectors(cohort, vectors)
    train = get_target_shards(cohort, SINGLE_FOLD.train)
    dense = DenseAutoencoder(len(cohort.cohorts.features.names), train.patient_count, train.case_count)
    layers = nn.Sequential(dense.encoder, dense.head, nn.Sigmoid()).eval().requires_grad_(False)
    predict = F.pandas_udf(lambda column: pd.Series(layers(torch.tensor(np.stack(column)))[:, 0].numpy()), "float")
    bench.spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 5000)
    plain = bench.spark.read.parquet(str(vectors)).select("patient_id", predict("inputs").alias("probability"))
    theirs = bench.time_call(partial(plain.write.parquet, scores.spark_uri, "overwrite"), warm_up=True)
    peer = "a pandas UDF on ready dense vectors, with no reasons"
    bench.print_comparison(f"Scoring {patient_count:,} patients, with reasons and flags", ours, peer, theirs)
