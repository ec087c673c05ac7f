"""Visits and cost in the look-back, by care setting. Claims without a code count too."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from claims_spark.common.arrays import Array, compute_group_max, find_distinct_pairs, to_epoch_day
from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import ConfigError
from claims_spark.prediction.features.base import FeatureFamily, HistorySnapshot, ReasonSplit, scale_count
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.prediction.features.families.coverage import scale_to_window
from claims_spark.records.care_settings import EMERGENCY, INPATIENT, PHARMACY
from claims_spark.records.encounter_view import EncounterView
from claims_spark.records.encounters import match_care_settings
from claims_spark.records.population import Population

ANY_CARE_SETTING = ""
_ANY_SETTING_LABEL = "anywhere"
# With more care settings than this, the rare ones count only toward the totals.
_MAX_CARE_SETTINGS = 12
_COMMON_CARE_SETTINGS = ("inpatient", "emergency", "outpatient", "office", "pharmacy")
_WINDOW_LABELS = {30: "month", 91: "3 months", 182: "6 months", 365: "12 months"}
_DAYS_PER_MONTH = 30.4375
_COST_SCALE = 100
_ADMITTED_EMERGENCIES = "admitted emergencies"
_VISIT_NOUNS = {
    ANY_CARE_SETTING: ("day of care", "days of care"),
    "inpatient": ("admission", "admissions"),
    "pharmacy": ("day with a prescription", "days with a prescription"),
}


class Quantity(StrEnum):
    VISITS = "visits"
    COST = "cost"
    #: 1 for a visit on the index date, falling toward 0 at the start of the look-back.
    RECENCY = "recency"
    ACTIVE_MONTHS = "active months"


@dataclass(frozen=True)
class UtilizationFeature:
    """A quantity in one care `setting`, over the last `days` up to the index date. The field names are stored."""

    quantity: Quantity
    setting: str
    days: int

    @property
    def name(self) -> str:
        # Care settings are lowercase, so uppercase distinguishes one named `anywhere` from ANY_CARE_SETTING.
        label = self.setting.upper() if self.setting == _ANY_SETTING_LABEL else self.setting or _ANY_SETTING_LABEL
        return f"{self.quantity} {label} {self.days}"

    def compute_values(self, encounters: EncounterView, patient: Array, days_ago: Array, index_day: int) -> Array:
        """Return each patient's value. `patient` and `days_ago` describe the starts of the setting's `encounters`."""
        is_within = days_ago < self.days
        match self.quantity:
            case Quantity.VISITS:
                return np.bincount(patient[is_within], minlength=encounters.patient_count)
            case Quantity.COST:
                return encounters.select_between(index_day + 1 - self.days, index_day).compute_patient_costs()
            case Quantity.RECENCY:
                return compute_group_max(patient, 1 - days_ago / self.days, encounters.patient_count, 0)
            case Quantity.ACTIVE_MONTHS:
                months_ago = (days_ago[is_within] / _DAYS_PER_MONTH).astype(np.int32)
                active_patients, _ = find_distinct_pairs(patient[is_within], months_ago)
                return np.bincount(active_patients, minlength=encounters.patient_count)

    def read_rates(self, rows: pa.RecordBatch) -> Array:
        """Return the values in `rows`, with a new member's totals extrapolated to the whole window."""
        values = np.asarray(rows[self.name].to_numpy())
        return values if self.quantity == Quantity.RECENCY else scale_to_window(values, rows, self.days)

    def scale_values(self, values: Array) -> Array:
        if self.quantity == Quantity.COST:
            return np.asarray(np.log1p(np.maximum(values, 0) / _COST_SCALE) / 4)
        return values if self.quantity == Quantity.RECENCY else scale_count(values)


def multiply_scaled_costs(scaled: Array, factors: Array) -> Array:
    """Return what `scale_values` gives for the costs behind `scaled`, multiplied by `factors`."""
    return np.asarray(np.log1p(np.expm1(4 * scaled) * factors) / 4)


def list_utilization_features(
    lookback_days: int, care_settings: Sequence[str], has_amounts: bool
) -> tuple[UtilizationFeature, ...]:
    """Return every utilization feature that claims with `care_settings` support."""
    windows = [*(days for days in _WINDOW_LABELS if days < lookback_days), lookback_days]
    quantities = [Quantity.VISITS, Quantity.COST] if has_amounts else [Quantity.VISITS]
    features = [UtilizationFeature(Quantity.ACTIVE_MONTHS, ANY_CARE_SETTING, lookback_days)]
    for care_setting in (ANY_CARE_SETTING, *care_settings):
        features += [UtilizationFeature(quantity, care_setting, days) for quantity in quantities for days in windows]
        features.append(UtilizationFeature(Quantity.RECENCY, care_setting, lookback_days))
    return tuple(features)


def _exclude_fills(view: EncounterView) -> EncounterView:
    is_fill = match_care_settings(view.encounters.setting, view.setting_names, [PHARMACY])
    return replace(view, encounters=view.encounters[np.flatnonzero(~is_fill)])


def _format_window(days: int) -> str:
    return f"in the last {_WINDOW_LABELS.get(days, f'{days} days')}"


@dataclass(frozen=True)
class UtilizationFamily(FeatureFamily):
    """A forecast's `measures`. Its reasons are the look-back's visits in each care setting, and its total cost.

    A day with only a pharmacy claim is a day of care only if `counts_fills` is set, as it was in version 1.
    """

    name = "utilization"
    version = 2
    lookback_days: int
    measures: tuple[UtilizationFeature, ...]
    counts_fills: bool = False

    @classmethod
    def from_config(cls, config: PredictionConfig, population: Population) -> Self | None:
        if not config.forecast:
            return None
        keeps_all = len(population.care_settings) <= _MAX_CARE_SETTINGS
        names = [name for name in population.care_settings if keeps_all or name in _COMMON_CARE_SETTINGS]
        days = config.forecast.lookback_days
        return cls(days, list_utilization_features(days, names, population.has_amounts and config.prior_cost))

    @classmethod
    def upgrade_spec(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return fields | {"counts_fills": True}

    def validate_population(self, population: Population) -> None:
        if not population.has_amounts and any(feature.quantity == Quantity.COST for feature in self.measures):
            raise ConfigError("this model uses cost features, and needs source.amount")

    def extract(self, snapshot: HistorySnapshot) -> dict[str, Array]:
        assert snapshot.lookback and snapshot.window.as_of
        index_day = to_epoch_day(snapshot.window.as_of)
        columns: dict[str, Array] = {}
        for care_setting in dict.fromkeys(feature.setting for feature in self.measures):
            encounters = snapshot.lookback.select_care_settings([care_setting])
            is_all_care = care_setting == ANY_CARE_SETTING and not self.counts_fills
            patient, day = (_exclude_fills(encounters) if is_all_care else encounters).find_start_days(care_setting)
            for feature in self.measures:
                if feature.setting == care_setting:
                    values = feature.compute_values(encounters, patient, index_day - day, index_day)
                    columns[feature.name] = values.astype(np.float32)
        stays = snapshot.lookback.select_care_settings([INPATIENT])
        admitted_patients = stays.patient[stays.encounters.has_emergency]
        columns[_ADMITTED_EMERGENCIES] = np.bincount(admitted_patients, minlength=stays.patient_count)
        return columns

    def omit(self, inputs: Collection[str]) -> Self:
        return replace(self, measures=tuple(feature for feature in self.measures if feature.name not in inputs))

    def get_names(self, categories: Sequence[str]) -> Sequence[str]:
        return [feature.name for feature in self.measures]

    def transform(self, rows: pa.RecordBatch, codes: ResolvedCodes) -> Array:
        columns = [feature.scale_values(feature.read_rates(rows)) for feature in self.measures]
        return np.column_stack(columns or [np.zeros((len(rows), 0))])

    def explain(self, categories: Sequence[str]) -> Sequence[UtilizationFeature | None]:
        reasons = []
        for feature in self.measures:
            is_total_cost = feature.quantity == Quantity.COST and feature.setting == ANY_CARE_SETTING
            quantity = Quantity.COST if is_total_cost else Quantity.VISITS
            reasons.append(UtilizationFeature(quantity, feature.setting, self.lookback_days))
        # The proxy audit can omit the feature that a reason quotes.
        return [reason if reason in self.measures else None for reason in reasons]

    def split_reasons(
        self, rows: pa.RecordBatch, codes: ResolvedCodes, categories: Sequence[str]
    ) -> Iterator[ReasonSplit]:
        """Credit the days of care to the care settings, and the emergency visits that began a stay to the admissions.

        The days of care keep their contribution if most of them have no setting.
        """
        total = UtilizationFeature(Quantity.VISITS, ANY_CARE_SETTING, self.lookback_days)
        excluded = {ANY_CARE_SETTING} if self.counts_fills else {ANY_CARE_SETTING, PHARMACY}
        counts = (each for each in self.measures if each == replace(total, setting=each.setting))
        components = [each for each in counts if each.setting not in excluded]
        if components and total in self.measures:
            visits = np.column_stack([rows[feature.name].to_numpy() for feature in components])
            visit_counts = visits.sum(axis=1, keepdims=True)
            has_settings = 2 * visit_counts >= rows[total.name].to_numpy()[:, None]
            yield ReasonSplit(total, components, sparse.csr_array(has_settings * visits / np.maximum(visit_counts, 1)))
        emergencies, admissions = (replace(total, setting=setting) for setting in (EMERGENCY, INPATIENT))
        if emergencies in components and admissions in components:
            fractions = rows[_ADMITTED_EMERGENCIES].to_numpy() / np.maximum(rows[emergencies.name].to_numpy(), 1)
            yield ReasonSplit(emergencies, [admissions], sparse.csr_array(np.minimum(fractions, 1)[:, None]))

    def describe_reason(self, reason: UtilizationFeature, rows: pa.RecordBatch, indices: Array) -> list[str]:
        """Describe the total cost, or the visits over the shortest window that contains them all."""
        totals = rows[reason.name].to_numpy()[indices]
        if reason.quantity == Quantity.COST:
            return [f"{total:,.0f} paid {_format_window(reason.days)}" for total in totals.tolist()]
        windows = np.full(len(indices), reason.days)
        for feature in reversed(self.measures):
            if (feature.quantity, feature.setting) == (reason.quantity, reason.setting):
                windows[rows[feature.name].to_numpy()[indices] == totals] = feature.days
        singular, plural = _VISIT_NOUNS.get(reason.setting, (f"{reason.setting} visit", f"{reason.setting} visits"))
        pairs = zip(totals.astype(np.int64).tolist(), windows.tolist(), strict=True)
        return [f"{count} {singular if count == 1 else plural} {_format_window(days)}" for count, days in pairs]
