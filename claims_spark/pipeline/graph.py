"""The dependencies between stages."""

from collections.abc import Collection, Sequence

from claims_spark.config.root import Config
from claims_spark.errors import ConfigError, build_unknown_name_error
from claims_spark.pipeline.stage import AnyStage

#: The pseudo-table that stands for a stage's summary in dependencies and digests.
SUMMARY = "summary"


def get_stage_name(dependency: str) -> str:
    return dependency.partition(".")[0]


class StageGraph:
    """Stages in topological order. The first is the `source` stage, which reads the study's input."""

    def __init__(self, stages: Sequence[AnyStage]) -> None:
        self.source = stages[0]
        self.stages = {stage.name: stage for stage in stages}
        self._writer_names = {table: stage.name for stage in stages for table in stage.writes}

    def list_dependencies(self, stage: AnyStage, config: Config) -> list[str]:
        """Return what `stage` reads from other stages, as `stage.table`, `stage.table.field` or `stage.summary`."""
        dependencies = [f"{self._writer_names[name.partition('.')[0]]}.{name}" for name in stage.reads]
        dependencies += [f"{name}.{SUMMARY}" for name in stage.summaries]
        if stage.has_optional_dependencies:
            return [name for name in dependencies if self.stages[get_stage_name(name)].is_enabled(config)]
        return dependencies

    def select_stages(self, names: Collection[str], config: Config) -> list[AnyStage]:
        """Return the stages in `names`, or else all that `config` enables, with their dependencies and in order."""
        for name in names:
            if name not in self.stages:
                raise build_unknown_name_error("stage", name, self.stages)
        selected = set(names) or {name for name, stage in self.stages.items() if stage.is_enabled(config)}
        for stage in reversed(self.stages.values()):
            if stage.name in selected:
                selected.update(map(get_stage_name, self.list_dependencies(stage, config)))
                if requirement := stage.get_missing_requirement(config):
                    raise ConfigError(f"the {stage.name} stage needs {requirement}")
        return [stage for name, stage in self.stages.items() if name in selected]
