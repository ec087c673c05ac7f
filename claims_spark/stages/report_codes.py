"""The inputs of the report's sections on codes and costs, read from the tables of earlier stages."""

from typing import TYPE_CHECKING

from claims_spark.config.root import Config
from claims_spark.embedding.embeddings import Embeddings
from claims_spark.outputs.schemas import CLUSTER_SUMMARIES, CLUSTERS, COMORBIDITIES, DRIFT, EMBEDDINGS, EPISODE_COSTS
from claims_spark.pipeline.context import StageContext
from claims_spark.privacy.export_rules import ExportContext
from claims_spark.stages.cooccurrence import CONDITIONS
from claims_spark.stages.episodes import EPISODES
from claims_spark.stages.ingest import CODES, INGEST

if TYPE_CHECKING:
    from claims_spark.report.sections.costs import CostSection
    from claims_spark.report.sections.explorer import CodeSection

CODE_TABLES = (
    CONDITIONS,
    *(table.name for table in (EMBEDDINGS, DRIFT, CLUSTERS, CLUSTER_SUMMARIES, COMORBIDITIES, EPISODE_COSTS)),
)


def read_code_section(context: StageContext[Config]) -> "CodeSection | None":
    from claims_spark.report.sections.codes import VisibleCodes, plot_projections
    from claims_spark.report.sections.comorbidities import ComorbidityPairs
    from claims_spark.report.sections.explorer import CodeSection, build_script_data

    if not context.has_table(CLUSTERS.name):
        return None
    embeddings = Embeddings(context.read_table(EMBEDDINGS.name))
    tables = map(context.read_table, (CLUSTERS.name, CLUSTER_SUMMARIES.name, CONDITIONS))
    visible = VisibleCodes.from_tables(embeddings, *tables)
    if len(visible) < 2:
        return None
    pairs = None
    if context.has_table(COMORBIDITIES.name):
        export_context = ExportContext(context.get_summary(INGEST).patients, context.read_table(CODES))
        pairs = ComorbidityPairs.from_batches(context.read_batches(COMORBIDITIES.name), visible, export_context)
    context.set_status("projecting the embeddings")
    seed = context.settings.seed
    highlighted = visible.find_rows(context.settings.report.highlight, embeddings)
    projections = plot_projections(visible, highlighted, seed)
    return CodeSection(visible, build_script_data(visible, seed), highlighted, projections, pairs)


def read_cost_section(context: StageContext[Config], codes: "CodeSection | None") -> "CostSection | None":
    from claims_spark.report.sections.costs import build_cost_section

    if not context.has_table(EPISODE_COSTS.name):
        return None
    member_months = context.get_summary(EPISODES).member_months
    return build_cost_section(context.read_table(EPISODE_COSTS.name), codes.visible if codes else None, member_months)
