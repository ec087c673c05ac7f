"""Selecting each target's features from the training patients, without those that leak its label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from claims_spark.config.prediction import PredictionConfig
from claims_spark.errors import ConfigError
from claims_spark.prediction.features.base import TrainingSample
from claims_spark.prediction.features.concept_columns import select_tokens
from claims_spark.prediction.features.encoder import FeatureEncoder
from claims_spark.prediction.features.extraction import combine_to_batch, get_labels
from claims_spark.prediction.features.input_timing import InputTiming
from claims_spark.prediction.features.proxy_audit import InputProxy, ProxyAudit
from claims_spark.prediction.features.selection import CodeProxy, TrainingCounts, find_code_proxies
from claims_spark.terminology.code_sets.resolution import CodesInUse, find_leaking_categories, resolve_target_codes
from claims_spark.terminology.concepts import is_drug
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.systems.registry import format_code_token, parse_code_token

UNAVAILABLE_REASON = (
    "its values were not known on the index dates: a value on a coverage span is known from the span's end, unless "
    "patients.date names a column with the day on which it was recorded"
)
_SNAPSHOT_PROXY_REASON = (
    "it nearly names a target, and nothing shows that it was recorded by the index dates; if it was, name the column "
    "with the day of recording in patients.date"
)


@dataclass(frozen=True)
class SelectedFeatures:
    """The `shared` encoder and, for each target, its own encoder and its proxies among the codes and other inputs.

    `omitted_columns` maps each omitted custom column to the reason.
    """

    shared: FeatureEncoder
    by_target: list[FeatureEncoder]
    code_proxies: list[list[CodeProxy]]
    input_proxies: list[list[InputProxy]]
    known_code_fraction: float
    omitted_columns: dict[str, str]

    def build_proxy_rows(self, index: int, descriptions: Descriptions) -> list[dict[str, Any]]:
        """Return the rows of the `proxies` table, without `target`, for the target at `index`."""

        def build_row(proxy: CodeProxy | InputProxy, **columns: Any) -> dict[str, Any]:
            metrics = {"patients": proxy.patients, "precision": proxy.precision, "recall": proxy.recall}
            return dict.fromkeys(("system", "code", "input")) | metrics | columns

        features, rows = self.by_target[index], []
        for proxy in self.code_proxies[index]:
            system, code = parse_code_token(proxy.token)
            description, is_excluded = descriptions.get_description(system, code), features.is_hidden(proxy.token)
            rows.append(build_row(proxy, system=system, code=code, description=description, excluded=is_excluded))
        for other in self.input_proxies[index]:
            is_excluded = other.column not in features.column_by_name
            rows.append(build_row(other, input=other.input, description=other.condition, excluded=is_excluded))
        return rows


def _audit_inputs(
    config: PredictionConfig, features: FeatureEncoder, sample: pa.Table, code_proxies: Sequence[Sequence[CodeProxy]]
) -> list[list[InputProxy]]:
    """Return each target's proxies among the other inputs, less the details of a category that is one itself."""
    rows = combine_to_batch(sample)
    audit, labels = ProxyAudit(features, rows), get_labels(rows)
    proxies = []
    for index, target in enumerate(config.targets):
        tokens = {proxy.token for proxy in code_proxies[index]}
        candidates = audit.find_proxies(labels[:, index], target.is_amount, config.min_patients)
        proxies.append([proxy for proxy in candidates if proxy.input not in tokens])
    return proxies


def select_features(
    config: PredictionConfig,
    unfitted: FeatureEncoder,
    counts: TrainingCounts,
    sample: pa.Table,
    timing: Mapping[str, InputTiming],
    in_use: CodesInUse,
) -> SelectedFeatures:
    """Fit `unfitted` to the training patients' code `counts` and a `sample` of their rows.

    A forecast's features precede its outcomes, so only identification hides a target's own categories.
    """
    concepts = counts.features.concepts
    redundant_groups = concepts.groups - set(select_tokens(counts.patients_by_token, concepts, config.min_patients)[0])
    hidden, proxies = [], []
    for index, target in enumerate(config.targets):
        leaking_categories = () if config.forecast else find_leaking_categories(target.codes, in_use)
        tokens = set(map(format_code_token, leaking_categories))
        candidates = [] if target.is_amount else find_code_proxies(counts, index, tokens, config.min_patients)
        # The drugs of a disease are legitimate evidence of it, and no synonym of its code.
        allows_drugs = bool(tokens) and not any(map(is_drug, tokens))
        candidates = [proxy for proxy in candidates if not (allows_drugs and is_drug(proxy.token))]
        proxies.append([proxy for proxy in candidates if proxy.token not in redundant_groups])
        hidden.append(tokens | {proxy.token for proxy in proxies[-1] if config.exclude_proxies})

    # A forecast's comorbidity scores sum over many codes, so a code is hidden from all of its targets or from none.
    always_hidden = set.union(*hidden) if config.forecast else set.intersection(*hidden)
    for selector in config.exclude:
        always_hidden |= set(map(format_code_token, resolve_target_codes([selector], in_use)))
    omitted = {name: UNAVAILABLE_REASON for name in sorted(timing) if not timing[name].is_available}
    for name in omitted:
        if name in config.scores:
            raise ConfigError(f"prediction.scores names {name}, but {UNAVAILABLE_REASON}")
    training_sample = TrainingSample(config, sample, counts.patients_by_token)
    shared = unfitted.replace_concepts(concepts).omit(omitted).fit(training_sample).hide_tokens(always_hidden)
    input_proxies = _audit_inputs(config, shared, sample, proxies)
    # A score is a baseline that the user asked for, so it is reported but never omitted.
    flagged = sorted({proxy.input for group in input_proxies for proxy in group} - set(config.scores))
    omitted |= {name: _SNAPSHOT_PROXY_REASON for name in flagged if name in timing and timing[name].may_be_snapshot}
    shared = shared.omit(flagged if config.exclude_proxies else omitted)
    known_fraction = counts.compute_known_fraction(shared)
    by_target = [shared.hide_from_shared_matrix(tokens) for tokens in hidden]
    return SelectedFeatures(shared, by_target, proxies, input_proxies, round(known_fraction, 2), omitted)
