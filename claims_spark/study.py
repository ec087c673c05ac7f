"""The notebook interface: each method runs the stale stages and returns the result."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast, overload

import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.config.loader import ConfigLike, load_config
from claims_spark.config.root import Config
from claims_spark.embedding.embeddings import Embeddings
from claims_spark.engine.base import Engine
from claims_spark.engine.embedded import EmbeddedEngine
from claims_spark.engine.selection import find_spark_requirement
from claims_spark.errors import ConfigError, DataError
from claims_spark.outputs.batches import get_stored_name, parse_as_of
from claims_spark.outputs.results import Results, find_similar_patients
from claims_spark.outputs.schemas import BATCH_TABLES, get_writer_name
from claims_spark.pipeline.graph import StageGraph
from claims_spark.pipeline.progress import Progress
from claims_spark.pipeline.runner import Pipeline, Run, Step
from claims_spark.stages import registry
from claims_spark.stages.cohort import COHORT
from claims_spark.stages.inference.runner import apply_model, recalibrate_model
from claims_spark.stages.train import TRAIN
from claims_spark.storage import parquet
from claims_spark.storage.output_store import MODELS_DIRECTORY
from claims_spark.storage.path import StoragePath

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame, SparkSession


class _StudyOptions(TypedDict, total=False):
    output: str | os.PathLike[str] | None
    overrides: Sequence[str]
    quiet: bool


@dataclass(frozen=True)
class PredictionResult[Frame]:
    """One target's rows of each table. `models` maps model names to directories. `recommended` may be None."""

    metrics: Frame
    predictions: Frame
    attrition: Frame
    ablation: Frame
    proxies: Frame
    comparisons: Frame
    recommended: str | None
    models: dict[str, str]


@dataclass(frozen=True)
class HtmlReport:
    """A report that a notebook cell displays in an iframe, which isolates its styles."""

    path: str
    html: str

    def __repr__(self) -> str:
        return f"Report({self.path!r})"

    def _repr_html_(self) -> str:
        return f'<iframe title="Report" style="width:100%;height:900px;border:0" srcdoc="{escape(self.html)}"></iframe>'


def _add_target(config: Config, target: str | Sequence[str] | None) -> tuple[Config, str]:
    """Return `config` with `target` among its targets, and the target's name."""
    target_names = [spec.name for spec in config.prediction.targets]
    if target is None:
        if len(target_names) != 1:
            raise ConfigError('name the target, as in predict("585")')
        return config, target_names[0]
    name = "+".join(target) if isinstance(target, list | tuple) else str(target)
    if name in target_names:
        return config, name
    values = config.model_dump(exclude_unset=True, by_alias=True)
    prediction = values.setdefault("prediction", {})
    prediction["targets"] = [*prediction.get("targets", []), target]
    return load_config(values), name


def _require_target(target: str, run: Run) -> None:
    """Raise `DataError` if the cohort stage skipped `target`, which a run that does not name it would tolerate."""
    if COHORT.name in run.results and (reason := COHORT.load_summary(run.results).skipped.get(target)):
        raise DataError(reason)


def _store_claims(config: Config, claims: "pd.DataFrame | pa.Table", directory: str) -> Config:
    """Write `claims` to a Parquet file in `directory`, and return `config` with that file as its source."""
    import pandas as pd

    if not isinstance(claims, pd.DataFrame | pa.Table):
        raise ConfigError(f"without a Spark session, claims must be a pandas or Arrow table, not {type(claims)}")
    if isinstance(claims, pd.DataFrame):
        # A column of Python objects can mix types, which Arrow would reject with a message that quotes a value.
        strings = {name: "string" for name, dtype in claims.dtypes.items() if dtype == "object"}
        claims = pa.Table.from_pandas(claims.astype(strings), preserve_index=False)
    file = StoragePath.parse(directory) / "claims.parquet"
    parquet.write_file(claims, file)
    return config.model_copy(update={"source": [config.source[0].model_copy(update={"path": [file.uri]})]})


class Study[Frame]:
    """A study on an existing Spark session, which is never stopped or reconfigured, or on the embedded engine.

    If `spark` is None, no JVM is started, and `claims` and the returned tables are pandas frames. `config` is a YAML
    file or a mapping. `claims` replaces the source's `path`. Progress is logged to the `claims_spark` logger, and shown
    on standard error unless `quiet` is set.

    >>> study = Study(spark, "conf/study.yaml", claims=spark.table("main.raw.claims"))
    >>> study.embeddings().neighbors("585.6")
    >>> study.predict("585").metrics
    """

    @overload
    def __init__(
        self: "Study[pd.DataFrame]",
        spark: None,
        config: ConfigLike,
        claims: "pd.DataFrame | pa.Table | None" = None,
        **options: Unpack[_StudyOptions],
    ) -> None: ...

    @overload
    def __init__(
        self: "Study[DataFrame]",
        spark: "SparkSession",
        config: ConfigLike,
        claims: "DataFrame | None" = None,
        **options: Unpack[_StudyOptions],
    ) -> None: ...

    def __init__(
        self,
        spark: "SparkSession | None",
        config: ConfigLike,
        claims: Any = None,
        *,
        output: str | os.PathLike[str] | None = None,
        overrides: Sequence[str] = (),
        quiet: bool = False,
    ) -> None:
        self.spark = spark
        loaded = load_config(config, overrides, None if output is None else os.fspath(output))
        if claims is not None and len(loaded.source) > 1:
            raise ConfigError("a claims DataFrame stands in for one source, but the config has several")
        engine: Engine
        if spark is not None:
            from claims_spark.engine.spark.engine import SparkEngine

            engine = SparkEngine(spark, loaded.output.path, claims=claims)
        else:
            if claims is not None:
                # The directory is private to the user, and is deleted with the study.
                self._claims_directory = tempfile.TemporaryDirectory(prefix="claims-spark-")
                loaded = _store_claims(loaded, claims, self._claims_directory.name)
            if reason := find_spark_requirement(loaded):
                raise ConfigError(f"this study needs Spark, because {reason}; pass a session, as in Study(spark, ...)")
            engine = EmbeddedEngine(loaded.output.path)
        self._pipeline = Pipeline(StageGraph(registry.STAGES), loaded, engine, Progress(quiet))

    def _read_frame(self, results: Results, table: str, target: str | None = None) -> Frame:
        """Return `table`, or its rows of `target`, as a Spark DataFrame or else as a pandas frame."""
        if self.spark is None:
            rows = results.table(table)
            return cast(Frame, (rows if target is None else rows.filter(pc.field("target") == target)).to_pandas())
        frame = results.frame(self.spark, table)
        return cast(Frame, frame if target is None else frame.where(frame["target"] == target))

    @property
    def results(self) -> Results:
        """The current contents of the output. No stage is run."""
        return Results(self._pipeline.store.root)

    def run(self, *stages: str, force: bool = False) -> list[Step]:
        """Run `stages`, or else all that the config enables, and return a `Step` for each."""
        return self._pipeline.run_stages(stages, force)

    def table(self, name: str) -> Frame:
        """Bring the public table `name` (docs/reference/tables.md) up to date, and return it."""
        writer = get_writer_name(get_stored_name(name))
        if writer not in BATCH_TABLES:
            self.run(writer)
        return self._read_frame(self.results, name)

    def embeddings(self) -> Embeddings:
        """Bring the code vectors up to date, and return them."""
        self.run("embed")
        return self.results.embeddings()

    def clusters(self) -> Frame:
        """Bring the table `clusters` up to date, and return it."""
        return self.table("clusters")

    def comorbidities(self) -> Frame:
        """Bring the table `comorbidities` up to date, and return it."""
        return self.table("comorbidities")

    def episodes(self) -> Frame:
        """Bring the table `episodes` up to date, and return it."""
        return self.table("episodes")

    def predict(self, target: str | Sequence[str] | None = None) -> PredictionResult[Frame]:
        """Train and evaluate. `target` is a name from the config, or codes, which are added to the study's targets.

        Raise `DataError` if the target has too few cases, whereas `run` skips such a target.
        """
        previous_config = self._pipeline.config
        self._pipeline.config, name = _add_target(previous_config, target)
        try:
            self._pipeline.run_stages(["evaluate"], validate_run=partial(_require_target, name))
        except Exception:
            self._pipeline.config = previous_config
            raise
        results = self.results
        trained = TRAIN.load_summary(results.manifest.stages).targets[name]
        tables = ("metrics", "predictions", "attrition", "ablation", "proxies", "comparisons")
        directory = results.root / MODELS_DIRECTORY
        return PredictionResult(
            **{table: self._read_frame(results, table, name) for table in tables},
            recommended=trained.recommended,
            models={model: str(directory / model_id) for model, model_id in trained.models.items()},
        )

    def _apply_model(self, command: str, model: str | os.PathLike[str], as_of: date | str | None) -> Frame:
        _, batch = apply_model(self._pipeline, command, os.fspath(model), parse_as_of(as_of))
        return self._read_frame(self.results.restrict_to(batch), BATCH_TABLES[command].name)

    def score(self, model: str | os.PathLike[str], as_of: date | str | None = None) -> Frame:
        """Score this study's patients, and return the batch of `scores`, which becomes the current one.

        `model` is a model directory, or the name of a target, which selects its recommended model.
        """
        return self._apply_model("score", model, as_of)

    def worklist(self, target: str | None = None, top: int | None = None, **options: Any) -> "pd.DataFrame":
        """Return `Results.worklist` as a pandas frame: the `top` of the current scores, beside the previous ones."""
        return self.results.worklist(target, top, **options).to_pandas()

    def validate(self, model: str | os.PathLike[str], as_of: date | str | None = None) -> Frame:
        """Evaluate a saved model on this study's claims, and return this batch of `validation`."""
        return self._apply_model("validate", model, as_of)

    def recalibrate(self, model: str | os.PathLike[str], as_of: date | str | None = None) -> str:
        """Save a copy of `model` that is calibrated on this study's claims, and return its directory."""
        return recalibrate_model(self._pipeline, os.fspath(model), parse_as_of(as_of)).directory

    def vectors(self, model: str | os.PathLike[str], as_of: date | str | None = None) -> Frame:
        """Embed each patient with a saved network, and return this batch of `model_vectors`."""
        return self._apply_model("vectors", model, as_of)

    def similar(self, patient_id: str, n: int = 10) -> "pd.DataFrame":
        """Return the `n` patients most similar to `patient_id`, by the newest batch of `vectors`."""
        return find_similar_patients(self.results, patient_id, n).to_pandas()

    def report(self) -> HtmlReport:
        """Bring the report up to date, and return it."""
        self.run("report")
        file = self._pipeline.store.root / "report.html"
        return HtmlReport(str(file), file.read_bytes().decode())
