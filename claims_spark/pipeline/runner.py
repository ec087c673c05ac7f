"""The runner, which executes the stale stages and publishes them as one set."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from pydantic_core import to_jsonable_python

from claims_spark.common.versions import get_versions
from claims_spark.config.root import Config
from claims_spark.engine.base import Engine
from claims_spark.engine.error_translation import translate_errors
from claims_spark.outputs.mlflow import log_run, require_mlflow
from claims_spark.outputs.publisher import publish_stages
from claims_spark.outputs.results import Results
from claims_spark.pipeline.context import StageContext
from claims_spark.pipeline.graph import StageGraph, get_stage_name
from claims_spark.pipeline.invalidation import CacheKey, build_cache_key, explain_cache_miss, is_cacheable
from claims_spark.pipeline.progress import Progress
from claims_spark.pipeline.stage import AnyStage
from claims_spark.storage.filesystems import restrict_tree_permissions
from claims_spark.storage.manifest import Manifest, StageResult
from claims_spark.storage.output_store import OutputStore


@dataclass(frozen=True)
class Step:
    """What a run did with one stage. The field names are `--json` keys.

    `action` is `ran` or `skipped`. In a dry run it is `run`, `skip`, or `maybe` if it depends on the ingested data.
    """

    stage: str
    action: str
    reason: str
    seconds: float = 0.0
    rows: dict[str, int] = field(default_factory=dict)


@dataclass
class Run:
    """The `steps` of one command so far, and their `results` by stage name."""

    steps: list[Step] = field(default_factory=list)
    results: dict[str, StageResult] = field(default_factory=dict)


class Pipeline:
    """The stages of `graph`, bound to one config and one engine."""

    def __init__(self, graph: StageGraph, config: Config, engine: Engine, progress: Progress) -> None:
        self.graph = graph
        self.config = config
        self.engine = engine
        self.engine.events_per_task = config.events_per_task
        self.progress = progress
        self.store = OutputStore(engine.output)
        #: The manifest as it was before the last `run_stages`.
        self.previous_manifest = Manifest()

    def compute_cache_key(self, stage: AnyStage, results: Mapping[str, StageResult]) -> CacheKey:
        dependencies = self.graph.list_dependencies(stage, self.config)
        with self.engine.describe_jobs(f"{stage.name}: looks for changes"):
            return build_cache_key(stage, dependencies, self.config, self.engine, results)

    def _find_cached_result(self, name: str, cache_key: CacheKey, manifest: Manifest) -> StageResult | None:
        if not is_cacheable(cache_key):
            return None
        for results in (self.store.read_pending(), manifest.stages, manifest.outdated):
            if name in results and results[name].inputs == cache_key and self.store.is_complete(results[name]):
                return results[name]
        return None

    def _plan_cache_miss(
        self, name: str, cache_key: CacheKey, previous: StageResult | None, steps: Mapping[str, Step]
    ) -> Step:
        unresolved = {get_stage_name(key) for key, fingerprint in cache_key["needs"].items() if fingerprint is None}
        if not unresolved or previous is None:
            return Step(name, "run", explain_cache_miss(cache_key, previous))
        if any(previous.inputs[key] != cache_key[key] for key in ("revision", "settings")):
            return Step(name, "run", explain_cache_miss(cache_key | {"needs": previous.inputs["needs"]}, previous))
        # The source stage hashes the content of its tables, so its rerun need not invalidate later stages.
        changing = [other for other in sorted(unresolved - {self.graph.source.name}) if steps[other].action == "run"]
        if changing:
            return Step(name, "run", f"it follows {', '.join(changing)}")
        return Step(name, "maybe", "only if the ingested data differs")

    def _validate_settings(self, stages: Sequence[AnyStage]) -> None:
        for stage in stages:
            stage.validate_engine(stage.get_settings(self.config), self.engine)

    def plan_stages(self, names: Sequence[str] = (), force: bool = False) -> list[Step]:
        """Return the steps that `run_stages` would take. Nothing is written."""
        results: dict[str, StageResult] = {}
        steps: dict[str, Step] = {}
        with translate_errors("planning", self.engine.verbose):
            manifest = self.store.read_manifest()
            stages = self.graph.select_stages(names, self.config)
            self._validate_settings(stages)
            for stage in stages:
                name, cache_key = stage.name, self.compute_cache_key(stage, results)
                if force and (not names or name in names):
                    steps[name] = Step(name, "run", "it is forced")
                elif cached := self._find_cached_result(name, cache_key, manifest):
                    results[name] = cached
                    steps[name] = Step(name, "skip", "it is up to date")
                else:
                    steps[name] = self._plan_cache_miss(name, cache_key, manifest.get_last_result(name), steps)
        return list(steps.values())

    def execute_stage(self, stage: AnyStage, result: StageResult, run: Run, is_forced: bool = False) -> None:
        """Run `stage`, filling `result` and its directory. On failure the directory is deleted."""
        start_time = time.perf_counter()
        directory = self.store.root / result.directory
        upstream_names = set(map(get_stage_name, result.inputs["needs"]))
        upstream = {name: other for name, other in run.results.items() if name in upstream_names}
        previous = self.store.read_manifest().get_last_result(stage.name)
        stage_thread = threading.current_thread()
        with self.progress.track_stage(stage.name) as progress:

            def set_status(status: str) -> None:
                progress.set_status(status)
                # Spark's job descriptions and tags are thread-local, and only `stage_thread` starts jobs.
                if threading.current_thread() is stage_thread:
                    self.engine.set_job_description(f"{stage.name}: {status}")

            settings, report_progress = stage.get_settings(self.config), progress.report_progress
            context = StageContext(
                stage, settings, self.engine, result, upstream, previous, set_status, report_progress, is_forced
            )
            try:
                with (
                    translate_errors(f"the {stage.name} stage", self.engine.verbose),
                    self.engine.run_with_scratch(stage.name, directory / "scratch"),
                    self.engine.track_progress(report_progress),
                ):
                    result.summary = to_jsonable_python(stage.run(context))
            except BaseException:
                with contextlib.suppress(OSError):
                    directory.delete()
                raise
        if directory.is_posix:
            restrict_tree_permissions(directory.uri)
        result.seconds = round(time.perf_counter() - start_time, 2)

    def run_stage(self, stage: AnyStage, run: Run, force: bool = False) -> StageResult:
        """Add `stage` to `run` and return its result: the cached one if that is valid, and otherwise a new one."""
        cache_key = self.compute_cache_key(stage, run.results)
        manifest = self.store.read_manifest()
        result = None if force else self._find_cached_result(stage.name, cache_key, manifest)
        if result:
            step = Step(stage.name, "skipped", "it is up to date", rows=result.row_counts)
        else:
            reason = "it is forced" if force else explain_cache_miss(cache_key, manifest.get_last_result(stage.name))
            result = self.store.create_result(stage.name, cache_key)
            self.execute_stage(stage, result, run, force)
            self.store.write_pending(self.store.read_pending() | {stage.name: result})
            step = Step(stage.name, "ran", reason, result.seconds, result.row_counts)
        run.results[stage.name] = result
        run.steps.append(step)
        return result

    def validate_result(self, stage: AnyStage, run: Run) -> None:
        directory = self.store.root / run.results[stage.name].directory
        stage.validate_result(stage.load_summary(run.results), self.config, directory)

    def _write_run_record(self, command: str, run: Run, start_time: datetime, outcome: str) -> None:
        source_result = run.results.get(self.graph.source.name)
        record = {
            "command": command,
            "outcome": outcome,
            "started": start_time,
            "finished": datetime.now(UTC),
            "engine": self.engine.name,
            "versions": get_versions(),
            # Spark's settings and MLflow's URI can hold credentials.
            "config": self.config.model_dump(mode="json", by_alias=True, exclude={"spark", "mlflow"}),
            "steps": [asdict(step) for step in run.steps],
            "reconciliation": source_result.summary if source_result else None,
        }
        # A full disk must not hide the failure that it caused.
        with contextlib.suppress(OSError):
            (self.store.root / f"runs/{start_time:%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:4]}.json").write_json(record)

    @contextlib.contextmanager
    def start_run(self, command: str) -> Iterator[Run]:
        """Lock the output for `command`, and write the run record whether it succeeds or fails."""
        run, start_time, outcome = Run(), datetime.now(UTC), "failed"
        with translate_errors(command, self.engine.verbose), self.store.lock(self.config.output.wait_seconds):
            try:
                self.store.restrict_permissions()
                self.engine.validate_shared_output()
                yield run
                outcome = "succeeded"
            finally:
                self._write_run_record(command, run, start_time, outcome)

    def _build_manifest(self, results: Mapping[str, StageResult]) -> Manifest:
        """Return the manifest to publish. A stored stage outside `results` stays current only if it is up to date."""
        manifest = self.store.read_manifest()
        current = dict(results)
        outdated: dict[str, StageResult] = {}
        for name, stage in self.graph.stages.items():
            previous = manifest.get_last_result(name)
            if previous and name not in results:
                is_match = previous.inputs == self.compute_cache_key(stage, current)
                (current if is_match and self.store.is_complete(previous) else outdated)[name] = previous
        return replace(manifest, stages=current, outdated=outdated)

    def run_stages(
        self, names: Sequence[str] = (), force: bool = False, validate_run: Callable[[Run], None] = lambda run: None
    ) -> list[Step]:
        """Run the stages in `names`, or else all that the config enables, after their stale dependencies.

        `validate_run` is called after each stage. If it raises, nothing is published.
        """
        stages = self.graph.select_stages(names, self.config)
        with self.start_run("run") as run:
            self.previous_manifest = self.store.read_manifest()
            self._validate_settings(stages)
            if self.config.mlflow.experiment:
                require_mlflow()
            for stage in stages:
                stage.validate_output_directory(self.store)
            for stage in stages:
                self.run_stage(stage, run, force and (not names or stage.name in names))
                self.validate_result(stage, run)
                validate_run(run)
            publish_stages(self.store, self._build_manifest(run.results), self.config.output, self.engine)
            if self.config.mlflow.experiment:
                log_run(self.config, Results(self.store.root))
        return run.steps
