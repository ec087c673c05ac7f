"""The `demo` command."""

from itertools import chain
from typing import TYPE_CHECKING

from claims_spark.cli.options import OutputOption, VerboseFlag
from claims_spark.cli.startup import create_pipeline

if TYPE_CHECKING:
    from claims_spark.config.root import Config
    from claims_spark.config.sources import InputConfig
    from claims_spark.pipeline.runner import Pipeline

_MEMBER_COUNT = 8000


def build_demo_config(output: str) -> "Config":
    """Return the demo's config, with its input files under `output`."""
    from importlib.resources import files

    from claims_spark.config.loader import load_config
    from claims_spark.storage.path import StoragePath

    config = load_config(str(files("claims_spark.config") / "demo.yaml"), output=output)

    def relocate_input(spec: "InputConfig") -> "InputConfig":
        path = StoragePath.parse(output) / StoragePath.parse(spec.path[0]).name
        return spec.model_copy(update={"path": [path.uri]})

    sources = [relocate_input(spec) for spec in config.source]
    return config.model_copy(update={"source": sources, "patients": [relocate_input(config.patients[0])]})


def _write_missing_inputs(pipeline: "Pipeline") -> None:
    """Write each missing table of the demo's plan from the driver, which is faster than a Spark job at this size."""
    from claims_spark.storage.file_writers import write_tables
    from claims_spark.synthetic import ClinicalPlan

    specs = {**pipeline.config.sources, "members": pipeline.config.patients[0]}
    paths = {name: pipeline.engine.resolve_path(spec.path[0]) for name, spec in specs.items()}
    if missing := [name for name, path in paths.items() if not path.exists()]:
        tables = ClinicalPlan(_MEMBER_COUNT).get_tables()
        with pipeline.progress.track_stage("synth"):
            for name in missing:
                table = tables[name]
                chunks = chain.from_iterable(map(table.generate, range(table.chunk_count)))
                write_tables(chunks, table.schema, paths[name])


def run_demo(output: OutputOption = "demo-output", verbose: VerboseFlag = False) -> None:
    """Run everything on synthetic claims."""
    from claims_spark.cli.output.run_summary import print_cluster, print_run
    from claims_spark.cli.output.tables import print_neighbors
    from claims_spark.outputs.results import Results

    config = build_demo_config(output)
    print(config.report.note, flush=True)
    pipeline = create_pipeline(config, verbose)
    _write_missing_inputs(pipeline)
    steps = pipeline.run_stages()
    results = Results(pipeline.store.root)
    code = config.report.highlight[0]
    print_neighbors(code, results.embeddings().find_neighbors(code, 8))
    print_cluster(code, results)
    print_run(steps, results, pipeline.previous_manifest)
