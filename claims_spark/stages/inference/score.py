"""The `score` command's stage: a saved model's probability, rank and flags for every patient, and the top's reasons."""

from dataclasses import replace
from functools import partial

from claims_spark.common.arrays import append_constants
from claims_spark.config.targets import Target
from claims_spark.outputs.schemas import COST_TOTALS, MONITORING, SCORES
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.stage import Stage
from claims_spark.prediction.inference.cost_totals import append_cost_columns
from claims_spark.prediction.inference.explainer import Explainer
from claims_spark.prediction.inference.member_details import MemberDetails, extract_last_admission
from claims_spark.prediction.inference.ranking import BandSizesOnly, RankPlan, ScoredPatients
from claims_spark.prediction.inference.scoring import Scorer
from claims_spark.prediction.models.devices import move_model
from claims_spark.prediction.monitoring.differences import describe_drift
from claims_spark.stages.inference.base import BatchKey, BatchSettings, BatchSummary, SavedModel, prepare_batch
from claims_spark.stages.inference.cost_totals import write_cost_totals
from claims_spark.stages.shared.feature_rows import FEATURE_READS
from claims_spark.stages.shared.ingest_outputs import read_codes_in_use, read_descriptions, read_population
from claims_spark.stages.shared.monitoring import write_monitoring
from claims_spark.terminology.code_sets.resolution import CodesInUse, resolve_target_codes, select_matching_codes
from claims_spark.terminology.demographic_limits import DemographicLimits, merge_demographic_limits
from claims_spark.terminology.systems.registry import ICD_DIAGNOSES, get_code_system

_ROWS_RANKED_PER_TASK = 500_000


def _find_target_limits(target: Target, in_use: CodesInUse) -> DemographicLimits:
    """Return the limits of the target's codes in the claims or, if nobody has the target yet, of its official codes."""
    if not target.codes:
        return DemographicLimits()
    if codes := resolve_target_codes(target.codes, in_use):
        return merge_demographic_limits(codes)
    systems = set(ICD_DIAGNOSES).intersection(in_use.diagnosis_systems)
    official = [(system, code) for system in systems for code in get_code_system(system).descriptions]
    return merge_demographic_limits(select_matching_codes(target.codes, replace(in_use, codes=official)))


def run_score(saved: SavedModel, context: StageContext[BatchSettings]) -> BatchSummary:
    key, study, population = context.settings.key, context.settings.study, read_population(context)
    attributes = sorted({*population.attribute_columns, *population.custom_columns})
    batch = prepare_batch(context, saved.model, False, attributes, extractors=[extract_last_admission])
    target = batch.model.metadata.target
    model = move_model(batch.model, context.settings.device)
    scorer = Scorer(model, _find_target_limits(target, read_codes_in_use(context, study.groupings)))
    context.set_status("scoring")
    scored = context.checkpoint(batch.rows.map(scorer.score_patients), ScoredPatients)
    partition_size = min(_ROWS_RANKED_PER_TASK, context.engine.events_per_task)
    ranks = RankPlan.from_band_sizes(scored.read_on_driver(BandSizesOnly), len(batch.model.horizons), partition_size)
    context.set_status("finding the reasons")
    details = MemberDetails(read_descriptions(context, study.titles), attributes, population.diagnosis_systems)
    explainer = Explainer(model, details, ranks, context.settings.explained_fraction)
    explained = scored.to_dataset(ScoredPatients).map(explainer.explain_scores)
    by_band = explained.partition_by(ranks.partition_rows, ranks.partition_count)
    constants = {"target": target.name, **key.columns}
    mean_costs = write_cost_totals(context, batch.model, scored, constants)
    ranked = by_band.map(ranks.assign_ranks).map(partial(append_cost_columns, mean_costs))
    context.write_table(SCORES, ranked.map(partial(append_constants, constants)))
    write_monitoring(context, batch.differences, constants)
    return BatchSummary.from_key(SCORES.name, key, describe_drift(batch.differences))


def build_score_stage(saved: SavedModel, key: BatchKey) -> Stage[BatchSettings, BatchSummary]:
    return Stage(
        name="score",
        version=6,
        get_settings=partial(BatchSettings.from_config, key),
        run=partial(run_score, saved),
        summary=BatchSummary,
        tables=(SCORES, MONITORING, COST_TOTALS),
        reads=FEATURE_READS,
        get_external_inputs=lambda settings, engine: settings.study.compute_fingerprints(engine),
    )
