"""The report's section on one prediction target, whether it was trained or only validated in this run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from functools import cached_property
from typing import Any

from claims_spark.prediction.cohort.attrition import AttritionStep
from claims_spark.prediction.evaluation.importance import group_columns
from claims_spark.prediction.metrics.gains import Gain
from claims_spark.prediction.models.fitted_model import ModelMetadata
from claims_spark.prediction.models.registry import get_estimator
from claims_spark.prediction.training.model_selection import ModelSelection, find_smallest_lead
from claims_spark.privacy.cell_suppression import round_significant
from claims_spark.report.charts import Chart, Lines
from claims_spark.report.redaction import is_shareable
from claims_spark.report.rows import Row, select_longest_horizon, to_dataclasses
from claims_spark.report.sections import curves, definitions
from claims_spark.report.sections.attrition import CohortFlow
from claims_spark.report.sections.calibration import CalibrationBreakdown
from claims_spark.report.sections.horizons import HorizonResult, select_horizon_results
from claims_spark.report.sections.metrics import HEADLINE_PERCENTS, Metric, ShareableMetrics, select_shareable_metrics
from claims_spark.terminology.systems.registry import format_code_label

_MAX_INFLUENTIAL_CODES = 10
_MIN_ROC_AUC_DROP = 0.00005
_MIN_RELIABLE_CASES = 100


class ComparisonResult(StrEnum):
    """The best model's test result against the best baseline. The values are the report's wording."""

    BETTER = "clearly better"
    WORSE = "clearly worse"
    INCONCLUSIVE = "not clearly different"


@dataclass(frozen=True)
class TargetRows:
    """One target's rows of each table. A validation has at most the first four."""

    metrics: Sequence[Row]
    gains: Sequence[Row]
    comparisons: Sequence[Row] = ()
    calibration: Sequence[Row] = ()
    curves: Sequence[Row] = ()
    attrition: Sequence[Row] = ()
    ablation: Sequence[Row] = ()
    proxies: Sequence[Row] = ()
    admission_types: Sequence[Row] = ()
    family_importance: Sequence[Row] = ()

    def select_horizon(self, days: int) -> "TargetRows":
        """Return the `metrics` and the `gains` of the horizon `days`."""
        tables = (self.metrics, self.gains)
        return TargetRows(*([row for row in rows if row.get("horizon_days") == days] for rows in tables))


@dataclass(frozen=True)
class ModelComparison:
    """The best model's `metric` minus that of `baseline`, which may be any other model."""

    baseline: str
    metric: str
    value: float | None
    lower: float | None
    upper: float | None


@dataclass(frozen=True)
class EvaluatedModel:
    """A model or a baseline, with its test metrics."""

    metadata: ModelMetadata
    display_name: str
    is_baseline: bool
    accuracy: ShareableMetrics


@dataclass(frozen=True)
class HeadlineGain:
    """The gain in the top `percent` of patients, as ranked by the best `model` and by the best `baseline`."""

    percent: float
    model: Gain
    baseline: Gain | None


def get_model_metrics(model: str, rows: TargetRows, is_forecast: bool) -> ShareableMetrics:
    """Return the shareable metrics of `model`. A forecast is used as a ranking, so it omits threshold metrics."""
    metrics = to_dataclasses(Metric, [row for row in rows.metrics if row["model"] == model])
    gains = to_dataclasses(Gain, [row for row in rows.gains if row["model"] == model])
    return select_shareable_metrics(metrics, gains, with_thresholds=not is_forecast)


def _add_label(row: Row) -> Row:
    """Return `row` with its code's label. The code of a drug or a group is its description, and is shown once."""
    if row["code"] and row["code"] == row["description"]:
        return {**row, "label": row["code"], "description": None}
    return {**row, "label": format_code_label(row["system"], row["code"]) if row["code"] else ""}


def _select_shareable_codes(rows: Sequence[Row]) -> list[Row]:
    return [_add_label(row) for row in rows if is_shareable(row["patients"])]


@dataclass(frozen=True)
class TargetSection:
    """The view model of one target. Models are keyed by their registered names.

    `validation` is the summary of the batch, if the model was validated and not trained.
    """

    heading: str
    metadata_by_model: Mapping[str, ModelMetadata]
    selection: ModelSelection
    all_horizon_rows: TargetRows
    validation: object = None

    @cached_property
    def rows(self) -> TargetRows:
        """The rows of the longest horizon, which all but `horizons` describe."""
        return TargetRows(*map(select_longest_horizon, vars(self.all_horizon_rows).values()))

    @cached_property
    def methods(self) -> dict[str, EvaluatedModel]:
        """The evaluated models, with the best first and the baselines last."""
        methods, best = {}, self.selection.best
        for name in sorted(self.metadata_by_model, key=lambda name: (name != best, get_estimator(name).is_baseline)):
            estimator, metadata = get_estimator(name), self.metadata_by_model[name]
            accuracy = get_model_metrics(name, self.rows, metadata.forecast is not None)
            methods[name] = EvaluatedModel(metadata, estimator.description or name, estimator.is_baseline, accuracy)
        return methods

    @property
    def best(self) -> EvaluatedModel:
        return self.methods[self.selection.best]

    @cached_property
    def _baseline_name(self) -> str | None:
        lead = find_smallest_lead(self.selection.best, self.rows.comparisons)
        return lead["baseline"] if lead else self.selection.baseline

    @property
    def baseline(self) -> EvaluatedModel | None:
        """The best baseline on the test patients, unless only baselines were trained."""
        return self.methods[self._baseline_name] if self._baseline_name and not self.best.is_baseline else None

    @property
    def metadata(self) -> ModelMetadata:
        return self.best.metadata

    @property
    def test_metric(self) -> Metric | None:
        """The best model's overall metric, with the size of the test set, or None if that is too small."""
        return self.best.accuracy.overall

    @property
    def has_few_cases(self) -> bool:
        return self.test_metric is not None and self.test_metric.cases < _MIN_RELIABLE_CASES

    @property
    def definition(self) -> str:
        return definitions.describe_outcome(self.metadata)

    @property
    def population(self) -> str:
        return definitions.describe_population(self.metadata.population)

    @property
    def test_dates(self) -> list[date]:
        forecast = self.metadata.forecast
        return (forecast.test_dates or forecast.index_date) if forecast and not self.validation else []

    @property
    def test_unit(self) -> str:
        """The plural noun for the test rows."""
        return definitions.describe_unit(self.metadata, len(self.test_dates) > 1)

    @property
    def cohort_unit(self) -> str:
        """The plural noun for the rows of the training, validation and test sets together."""
        forecast = self.metadata.forecast
        return definitions.describe_unit(self.metadata, forecast is not None and len(forecast.index_date) > 1)

    @property
    def rejection_reason(self) -> str | None:
        """The reason why no model is recommended, with the baseline's display name."""
        reason = self.selection.rejection_reason
        if reason and (baseline := self.selection.baseline):
            return reason.replace(f"baseline {baseline}", f"baseline “{self.methods[baseline].display_name}”")
        return reason

    @cached_property
    def flow(self) -> CohortFlow | None:
        steps = sorted(self.rows.attrition, key=lambda row: row["step"])
        return CohortFlow.from_steps(to_dataclasses(AttritionStep, steps)) if steps else None

    @cached_property
    def headline(self) -> HeadlineGain | None:
        """The gain at the first shareable percentage, preferring one that is also shareable for the baseline."""
        headlines = [
            HeadlineGain(percent, gain, self.baseline.accuracy.gain_at(percent) if self.baseline else None)
            for percent in HEADLINE_PERCENTS
            if (gain := self.best.accuracy.gain_at(percent))
        ]
        return max(headlines, key=lambda headline: headline.baseline is not None, default=None)

    @cached_property
    def leads(self) -> dict[str, ModelComparison]:
        """The best model's lead over each other model, in the model selection metric."""
        rows = [row for row in self.rows.comparisons if row["model"] == self.selection.best and self.test_metric]
        leads = to_dataclasses(ModelComparison, rows)
        return {lead.baseline: lead for lead in leads if lead.metric in ("average_precision", "r2")}

    @property
    def comparison_result(self) -> ComparisonResult | None:
        lead = self.leads.get(self._baseline_name or "")
        if lead is None or lead.lower is None or lead.upper is None:
            return None
        if lead.lower > 0:
            return ComparisonResult.BETTER
        return ComparisonResult.WORSE if lead.upper < 0 else ComparisonResult.INCONCLUSIVE

    @property
    def has_no_headline_lead(self) -> bool:
        """Whether a model that is significantly better overall has no lead in the rounded headline gain."""
        headline, is_better = self.headline, self.comparison_result == ComparisonResult.BETTER
        if self.rejection_reason or not is_better or headline is None or headline.baseline is None:
            return False
        return round_significant(headline.model.reached) <= round_significant(headline.baseline.reached)

    @cached_property
    def breakdown(self) -> CalibrationBreakdown:
        rows = [row for row in self.rows.calibration if row["model"] == self.selection.best]
        return CalibrationBreakdown.from_rows(rows, self.best.accuracy, self.metadata.target.is_amount)

    @cached_property
    def horizons(self) -> list[HorizonResult]:
        """The result at each horizon, if there are several."""
        forecast = self.metadata.forecast
        if not forecast or len(forecast.horizon_days) < 2 or not self.test_metric:
            return []
        rows = {days: self.all_horizon_rows.select_horizon(days) for days in forecast.horizon_days}
        model, baseline = (
            {days: get_model_metrics(name, rows[days], is_forecast=True) for days in rows if name}
            for name in (self.selection.best, self.baseline and self._baseline_name)
        )
        return select_horizon_results(model, baseline)

    @property
    def input_families(self) -> list[str]:
        return list(group_columns(self.metadata.features))

    @property
    def influential_codes(self) -> list[Row]:
        rows = [row for row in self.rows.ablation if row["model"] == self.selection.best]
        rows = [row for row in rows if row["roc_auc_drop"] > _MIN_ROC_AUC_DROP]
        return _select_shareable_codes(rows)[:_MAX_INFLUENTIAL_CODES]

    @property
    def proxies(self) -> list[Row]:
        return _select_shareable_codes(self.rows.proxies)

    @property
    def has_proxy_warning(self) -> bool:
        """Whether the models see a proxy. An amount has no cases to give away, and high cost rightly persists."""
        return not self.metadata.target.is_amount and any(not row["excluded"] for row in self.proxies)

    @property
    def outreach_methods(self) -> list[EvaluatedModel]:
        """The best model and the baselines, or none if the model's gains cannot be shared."""
        if self.test_metric is None or len(self.best.accuracy.gains) < 2:
            return []
        return [method for method in self.methods.values() if method is self.best or method.is_baseline]

    @property
    def outreach(self) -> dict[str, Any]:
        """The data of outreach.js, with the gain curve of each of `outreach_methods`."""
        rate = None if self.metadata.target.is_amount else round_significant(self.best.accuracy.prevalence, 3)
        methods = [
            {
                "percents": [0, *(gain.percent for gain in method.accuracy.gains)],
                "reached": [0, *(round_significant(gain.reached, 4) for gain in method.accuracy.gains)],
                "title": method.display_name,
            }
            for method in self.outreach_methods
        ]
        return {"rate": rate, "methods": methods}

    @cached_property
    def lines(self) -> dict[str, Lines]:
        """The lines of each type of curve that the best model has."""
        lines = curves.build_lines({name: method.accuracy for name, method in self.methods.items()}, self.rows.curves)
        return {curve_type: by_model for curve_type, by_model in lines.items() if self.selection.best in by_model}

    @property
    def charts(self) -> dict[str, Chart]:
        """The chart of each of `lines`, with only the best model and the best baseline, so that it fits a phone."""
        names = {method.metadata.model: method.display_name for method in (self.best, self.baseline) if method}
        return {name: curves.build_curve_chart(name, lines, names) for name, lines in self.lines.items()}

    def render_plots(self) -> dict[str, bytes]:
        """Return a PNG image of each of `lines`, with every model."""
        # Importing matplotlib is slow, and every command imports this module.
        from claims_spark.report.plots import plot_curve

        names = {model: method.display_name for model, method in self.methods.items()}
        return {curve_type: plot_curve(curve_type, lines, names) for curve_type, lines in self.lines.items()}
