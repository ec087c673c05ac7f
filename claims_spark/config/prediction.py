"""The `prediction` section."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator
from pydantic.functional_validators import ModelWrapValidatorHandler

from claims_spark.config.base import ConfigSection, ExecutionMode, OneOrMany
from claims_spark.config.forecast import ForecastConfig
from claims_spark.config.network import NetworkConfig
from claims_spark.config.population import PopulationConfig
from claims_spark.config.targets import CaseRule, Target
from claims_spark.terminology.concepts import ConceptSource

# The fewest patients whose code a shared model may name.
_MIN_PATIENTS_WITH_VECTORS = 11


class PredictionConfig(ConfigSection):
    #: What to predict. See docs/prediction.md#targets.
    targets: OneOrMany[Target] = []
    #: Who is studied and scored. See docs/prediction.md#populations.
    population: PopulationConfig = PopulationConfig()
    #: The models and baselines to run, in place of the default ones. See docs/models.md#estimators.
    models: OneOrMany[str] = []
    #: Columns of `patients.attributes` or `patients.inputs` that are risk scores, to compare with.
    scores: OneOrMany[str] = []
    #: Columns of `patients.attributes` or `patients.inputs` by which to break down metrics and calibration.
    subgroups: OneOrMany[str] = []
    #: The number of categories, other than the target's, that a patient needs. The default is 0 in a forecast, and
    #: otherwise 6.
    min_codes: int | None = Field(None, ge=0)
    #: The number of training patients that a code needs to be an input. With `code_vectors`, the default is 11.
    min_patients: int = Field(50, ge=1)
    #: Whether full-length codes are inputs, beside their categories.
    full_codes: bool = True
    #: Whether the sum of a patient's code vectors is an input. See docs/models.md#code-vectors.
    code_vectors: bool = False
    #: The sources of the concepts that are inputs. See docs/drugs.md#concepts-as-inputs.
    concepts: OneOrMany[ConceptSource] = ["drugs", "procedures", "groupings"]
    #: Whether the age band and the sex are inputs, where they are known.
    demographics: bool = True
    #: `false` leaves out the look-back's cost as an input, and the `prior_cost` baseline.
    prior_cost: bool = True
    #: Codes that no model may see, written as in a target.
    exclude: OneOrMany[str] = []
    #: Whether to hide what the proxy audit finds. See docs/models.md#proxies.
    exclude_proxies: bool = False
    #: How often a target's codes must be on record.
    case_rule: CaseRule = CaseRule()
    #: The time windows. Without it, models identify a disease that is already on record.
    forecast: ForecastConfig | None = None
    #: Whether to use five folds. By default they are used where cases are few. See
    #: docs/models.md#training-and-test-patients.
    cross_validate: bool | None = None
    network: NetworkConfig = NetworkConfig()
    #: XGBoost's own parameters, which replace the defaults.
    xgboost: dict[str, str | int | float] = {}
    #: The library that reads the training shards.
    reader: Literal["pyarrow", "petastorm"] = "pyarrow"
    #: Where models train. `auto` uses executors above 2 million training patients, if several can train.
    engine: ExecutionMode = "auto"
    #: Where networks train, and where `score` runs them. `cuda` has never been run on a GPU.
    device: Literal["cpu", "cuda"] = "cpu"
    #: The number of ranks on a cluster. The default is one for each executor.
    workers: int | None = Field(None, ge=1)
    #: The number of resamples behind each interval.
    bootstrap: int = Field(200, ge=20, le=10_000)
    #: The most conditions to suggest for each patient. See docs/how-to/suspected-conditions.md.
    recommendations: int = Field(0, ge=0, le=100)
    #: The top fraction of a list for which `score` gives reasons. The first 20,000 patients always have them.
    explained_fraction: float = Field(0.05, ge=0, le=1)

    @model_validator(mode="wrap")
    @classmethod
    def _lower_default_min_patients(cls, values: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """With `code_vectors`, a rare code needs a column, to which its vector belongs."""
        config = validate(values)
        if config.code_vectors and "min_patients" not in config.model_fields_set:
            return validate({**values, "min_patients": _MIN_PATIENTS_WITH_VECTORS})
        return config

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        for key, names in (("targets", [target.name for target in self.targets]), ("models", self.models)):
            if len(set(names)) < len(names):
                raise ValueError(f"{key} has the same name twice: remove or rename one")
        return self

    @model_validator(mode="after")
    def _validate_forecast_targets(self) -> Self:
        for target in self.targets:
            if not self.forecast and (target.setting or not target.is_onset):
                raise ValueError(f"the target {target.name} is a future outcome, and needs prediction.forecast")
        return self

    @property
    def effective_min_codes(self) -> int:
        """`min_codes`, which defaults to 0 for a forecast and to the paper's 6 for identification."""
        if self.min_codes is not None:
            return self.min_codes
        return 0 if self.forecast else 6
