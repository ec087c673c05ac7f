"""The root of the config."""

from typing import Literal, Self

from pydantic import Field, model_validator

from claims_spark.config import analysis
from claims_spark.config.base import ConfigSection, OneOrMany
from claims_spark.config.prediction import PredictionConfig
from claims_spark.config.sources import PatientsConfig, SourceConfig


class OutputConfig(ConfigSection):
    #: A directory, a volume path, or a URI on HDFS or an object store. It always holds the models and the report.
    path: str = Field("out", min_length=1)
    #: `delta` also writes Delta tables. See docs/delta.md.
    format: Literal["parquet", "delta"] = "parquet"
    # `schema` is taken by pydantic.
    #: A catalog schema in which the tables are also published.
    catalog_schema: str | None = Field(None, alias="schema", pattern=r"^(\w+|`[^`]+`)(\.(\w+|`[^`]+`))?$")
    #: How long to wait for another run on the same output.
    wait_seconds: float = Field(0, ge=0)


class ReferenceFile(ConfigSection):
    """A user-supplied table that maps each code to a group or a description."""

    #: A table of a code and its group or title, or a reference file as its publisher gives it.
    path: str
    #: The code system, which is inferred from the codes by default.
    system: str | None = None
    #: The file's encoding.
    encoding: str = "utf-8"


class MonitoringConfig(ConfigSection):
    #: The subjects of the `monitoring` table, such as `setting snf`, whose differences from training are intended.
    accept: OneOrMany[str] = []


class ReportConfig(ConfigSection):
    #: Whether to write `report.html`.
    enabled: bool = True
    #: The report's title.
    title: str = "Claims study"
    #: A line under the title.
    note: str = ""
    #: What the report calls the claims. The default is each source's `name`, or the last part of its path.
    source: str = ""
    #: Codes whose clusters the projections show. The map opens on the first.
    highlight: OneOrMany[str] = []


class MlflowConfig(ConfigSection):
    #: The experiment to which each run is logged. Without one, nothing is logged. See docs/databricks.md#mlflow.
    experiment: str | None = Field(None, min_length=1)
    #: The MLflow server or store. The default is the one that MLflow itself would use.
    tracking_uri: str | None = None


class Config(ConfigSection):
    #: One source of claims, or a list.
    source: OneOrMany[SourceConfig] = Field(min_length=1)
    #: Whether an id means the same person in each source. It is required with several sources.
    shared_patient_ids: bool | None = None
    #: One table of patients, or a list.
    patients: OneOrMany[PatientsConfig] = []
    #: Files that replace the built-in groups and become inputs, or a newer NDC directory. See
    #: docs/terminology.md#groups.
    groupings: OneOrMany[ReferenceFile] = []
    #: Files of your own titles for codes. See docs/terminology.md#titles.
    titles: OneOrMany[ReferenceFile] = []
    output: OutputConfig = OutputConfig()
    #: The seed of splits, starting values and resamples.
    seed: int = Field(0, ge=0, lt=2**31)
    #: What runs the stages. See docs/config.md#choosing-the-engine.
    engine: Literal["auto", "embedded", "spark"] = "auto"
    #: About the most events that a task holds in memory. Lower it if tasks run out of memory.
    events_per_task: int = Field(5_000_000, ge=1, le=20_000_000)
    #: Spark settings, which are used only when claims-spark starts the session.
    spark: dict[str, str] = {}
    cooccurrence: analysis.CooccurrenceConfig = analysis.CooccurrenceConfig()
    embedding: analysis.EmbeddingConfig = analysis.EmbeddingConfig()
    clustering: analysis.ClusteringConfig = analysis.ClusteringConfig()
    comorbidity: analysis.ComorbidityConfig = analysis.ComorbidityConfig()
    episodes: analysis.EpisodesConfig = analysis.EpisodesConfig()
    prediction: PredictionConfig = PredictionConfig()
    monitoring: MonitoringConfig = MonitoringConfig()
    report: ReportConfig = ReportConfig()
    mlflow: MlflowConfig = MlflowConfig()

    @property
    def has_dates(self) -> bool:
        return bool(self.source[0].date)

    @property
    def window(self) -> Literal["closest", "sequence", "days", "patient"]:
        if self.cooccurrence.window != "auto":
            return self.cooccurrence.window
        return "closest" if self.has_dates else "patient"

    @property
    def sources(self) -> dict[str, SourceConfig]:
        """The sources by name. An unnamed source is named after its one-based index."""
        return {spec.name or f"source{index}": spec for index, spec in enumerate(self.source, 1)}

    @property
    def patient_tables(self) -> dict[str, PatientsConfig]:
        """The patient tables by name. An unnamed table is named after the source with the same index."""
        names = [*self.sources, *(f"source{index + 1}" for index in range(len(self.source), len(self.patients)))]
        return {spec.name or name: spec for spec, name in zip(self.patients, names, strict=False)}

    @property
    def has_demographics(self) -> bool:
        return any(spec.has_demographics for spec in self.patients)

    @property
    def has_enrollment(self) -> bool:
        return any(spec.coverage_start for spec in self.patients)

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        if len(self.source) > 1 and self.shared_patient_ids is None:
            raise ValueError("with several sources, set shared_patient_ids: true if an id is the same person in each")
        if len(self.sources) < len(self.source) or len(self.patient_tables) < len(self.patients):
            raise ValueError("two sources, or two patient tables, have the same name")
        if self.shared_patient_ids is False and not set(self.patient_tables) <= set(self.sources):
            raise ValueError("with shared_patient_ids: false, each patient table needs the name of its source")
        if any(bool(source.date) != self.has_dates for source in self.source):
            raise ValueError("give every source a date, or none")
        date_dependent_keys = {
            f"cooccurrence.window: {self.window}": self.window != "patient",
            "prediction.forecast": self.prediction.forecast,
            "prediction.case_rule": self.prediction.case_rule.min_days > 1,
        }
        for key, is_used in date_dependent_keys.items():
            if is_used and not self.has_dates:
                raise ValueError(f"{key} needs source.date")
        return self
