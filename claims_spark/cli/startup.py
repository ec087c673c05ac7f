"""The start of a command that runs stages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from claims_spark.config.root import Config
    from claims_spark.pipeline.runner import Pipeline


def create_pipeline(config: "Config", verbose: bool, stage_names: Sequence[str] = ("ingest",)) -> "Pipeline":
    """Start the engine that `config` selects. `stage_names` are validated first, because Spark is slow to start."""
    from claims_spark.engine.error_translation import translate_errors
    from claims_spark.engine.selection import choose_engine, create_engine
    from claims_spark.pipeline.graph import StageGraph
    from claims_spark.pipeline.progress import Progress
    from claims_spark.pipeline.runner import Pipeline
    from claims_spark.stages.registry import STAGES

    graph, progress = StageGraph(STAGES), Progress()
    graph.select_stages(stage_names, config)
    with translate_errors("starting the engine", verbose):
        choice = choose_engine(config)
        progress.log_message(f"Engine: {choice}.")
        return Pipeline(graph, config, create_engine(config, choice, verbose), progress)
