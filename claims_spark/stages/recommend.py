"""The `recommend` stage: the chronic conditions that each patient's record suggests but does not have."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from claims_spark.config.population import PopulationConfig
from claims_spark.config.root import Config
from claims_spark.config.targets import CaseRule
from claims_spark.embedding.evaluation import concatenate_code_sets
from claims_spark.errors import DataError
from claims_spark.outputs.schemas import RECOMMENDATIONS
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage
from claims_spark.prediction.cohort.population import PopulationFilter
from claims_spark.prediction.cohort.splits import TEST, VALIDATION, Splits
from claims_spark.prediction.features.extraction import ExtractionPlan, FeatureRows
from claims_spark.prediction.recommendation import ease, suspects
from claims_spark.stages.shared.feature_rows import (
    FEATURE_READS,
    StudySettings,
    build_windows,
    count_training_codes,
    extract_feature_rows,
)
from claims_spark.stages.shared.ingest_outputs import read_codes_in_use, read_descriptions, read_population

# The size of the patient sample, of which the validation and test sets are each a tenth.
_SAMPLE_PATIENTS = 500_000
_REQUIRED_KEY = "prediction.recommendations, the number of codes per patient"


@dataclass(frozen=True)
class RecommendSettings:
    top: int
    min_patients: int
    population: PopulationConfig
    study: StudySettings

    @classmethod
    def from_config(cls, config: Config) -> Self:
        prediction, study = config.prediction, StudySettings.from_config(config)
        return cls(prediction.recommendations, prediction.min_patients, prediction.population, study)


@dataclass(frozen=True)
class RecommendSummary:
    """The `micro` and `macro` recall of a masked condition, for the recommender and for the most-frequent baseline."""

    top: int
    recommender: dict[str, float]
    most_frequent: dict[str, float]


def run_recommend(context: StageContext[RecommendSettings]) -> RecommendSummary:
    settings, population = context.settings, read_population(context)
    top, study = settings.top, settings.study
    in_use = read_codes_in_use(context, study.groupings)
    plan = ExtractionPlan(
        build_windows(context, study, [None], None, CaseRule()),
        seed=study.seed,
        population=PopulationFilter.from_config(settings.population, population, in_use),
        extractors=[suspects.extract_deaths],
    )
    stored = context.checkpoint(extract_feature_rows(context, plan), FeatureRows)
    counts = count_training_codes(context, stored, in_use, Splits(), target_count=1, concept_sources=["drugs"])
    features = ease.select_features(counts, settings.min_patients)
    columns = suspects.find_condition_columns(features, population.diagnosis_systems)
    if len(features.categories) < 2 or not len(columns):
        raise DataError(
            "too few codes are common enough to recommend: a chronic condition and another code must each have "
            f"{settings.min_patients} training patients. Add patients, or lower prediction.min_patients"
        )
    parents = ease.get_parent_columns(features)
    feature_rows = stored.to_dataset(FeatureRows)

    def collect_records(split: str) -> sparse.csr_array:
        sample = partial(ease.sample_code_sets, features, split, _SAMPLE_PATIENTS / population.patient_count)
        return concatenate_code_sets(feature_rows.map(sample).collect())

    context.set_status("fitting")
    gram_blocks = feature_rows.partition_by(partial(ease.compute_gram_partitions, features), ease.GRAM_PARTITION_COUNT)
    gram = ease.assemble_gram(gram_blocks.map(ease.sum_gram_partitions).collect(), len(features.names))
    fit = ease.fit_regressions(gram, columns, parents, int(counts.patients[-1]), collect_records(VALIDATION))
    model = suspects.SuspectModel.from_regressions(features, columns, fit, gram, counts)
    descriptions = read_descriptions(context, study.titles)
    context.write_table(RECOMMENDATIONS, feature_rows.map(partial(model.list_suspects, top, descriptions)))
    test = ease.MaskedRecords.from_records(collect_records(TEST), columns, parents, study.seed)
    baseline = test.compute_recall(np.zeros_like(fit.weights), np.diag(gram)[columns], top)
    return RecommendSummary(top, test.compute_recall(fit.weights, fit.intercepts, top), baseline)


RECOMMEND = Stage(
    name="recommend",
    version=3,
    get_settings=RecommendSettings.from_config,
    run=run_recommend,
    summary=RecommendSummary,
    tables=(RECOMMENDATIONS,),
    reads=FEATURE_READS,
    get_external_inputs=lambda settings, engine: settings.study.compute_fingerprints(engine),
    is_enabled=lambda config: config.prediction.recommendations > 0,
    get_missing_requirement=lambda config: None if config.prediction.recommendations else _REQUIRED_KEY,
)
