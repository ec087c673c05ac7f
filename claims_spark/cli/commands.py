"""The commands. Each imports its dependencies lazily, so that `--help` is fast."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from claims_spark.cli.demo import run_demo
from claims_spark.cli.options import (
    AsOfOption,
    ConfigOption,
    JsonFlag,
    ModelOption,
    OutputOption,
    OutputOverride,
    SetOption,
    VerboseFlag,
)
from claims_spark.cli.startup import create_pipeline
from claims_spark.cli.synth import generate_claims
from claims_spark.errors import ClaimsError, ConfigError
from claims_spark.privacy.cell_suppression import MIN_SHARED_PATIENTS
from claims_spark.version import __version__

if TYPE_CHECKING:
    from claims_spark.config.root import Config
    from claims_spark.pipeline.runner import Pipeline

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Code embeddings, comorbidity clusters and disease predictions from medical claims."""


def _load_config(path: str, output: str | None, overrides: list[str] | None) -> "Config":
    from claims_spark.config.loader import load_config

    return load_config(path, overrides or (), output)


def _print_json(pipeline: "Pipeline", **content: Any) -> None:
    print(json.dumps({"status": "ok", "output": str(pipeline.store.root), **content}, default=str))


app.command("demo")(run_demo)


@app.command("init")
def print_proposed_config(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Files, folders or patterns.")],
    encoding: Annotated[str | None, Option(help="If the files are not UTF-8: cp1252, cp949, utf-16...")] = None,
) -> None:
    """Look at the files and print a config for them."""
    from claims_spark.autoconfig.renderer import propose_config

    print(propose_config(paths, encoding), end="")


@app.command("check")
def check_input(
    config: ConfigOption,
    output: OutputOverride = None,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Reconcile the input: its files, rows, months, money, codes and patients."""
    from claims_spark.cli.output.drugs import count_drugs, print_drug_counts
    from claims_spark.cli.output.reconciliation import print_reconciliation
    from claims_spark.outputs.schemas import REJECTED
    from claims_spark.stages.ingest import INGEST

    pipeline = create_pipeline(_load_config(config, output, overrides), verbose)
    details: dict[str, Any] = {}
    try:
        # Nothing is published, and a later `run` reuses the result.
        with pipeline.start_run("check") as run:
            ingested = pipeline.run_stage(INGEST, run)
            pipeline.store.delete_unused([])
            rejected_table = pipeline.store.root / ingested.directory / REJECTED.name
            details = ingested.summary | {"rejected_table": str(rejected_table)}
            reconciliation = INGEST.load_summary(run.results)
            if not as_json:
                print_reconciliation(reconciliation, rejected_table)
            if drugs := count_drugs(pipeline, reconciliation, rejected_table.parent):
                details["drugs"] = vars(drugs)
                if not as_json:
                    print_drug_counts(drugs)
            pipeline.validate_result(INGEST, run)
    except ClaimsError as error:
        error.details = details
        raise
    if as_json:
        _print_json(pipeline, **details)


@app.command("run")
def run_stages(
    config: ConfigOption,
    stages: Annotated[
        list[str] | None,
        Argument(
            metavar="[STAGE]...",
            # The registry is slow to import, so a test compares this list with it.
            help="ingest, cooccurrence, embed, cluster, comorbidity, episodes, patient_vectors, cohort, train, "
            "evaluate, recommend or report.",
        ),
    ] = None,
    output: OutputOverride = None,
    overrides: SetOption = None,
    force: Annotated[
        bool, Option("--force", help="Run the named stages, or all, even if they are up to date.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would run and why.")] = False,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Run the stale stages: those named, or all that the config calls for."""
    from claims_spark.cli.output.run_summary import print_plan, print_run
    from claims_spark.outputs.results import Results

    pipeline = create_pipeline(_load_config(config, output, overrides), verbose, stages or ())
    steps = (pipeline.plan_stages if dry_run else pipeline.run_stages)(stages or (), force)
    results = Results(pipeline.store.root)
    if as_json:
        summaries = {step.stage: results.facts(step.stage) for step in steps}
        _print_json(pipeline, steps=[asdict(step) for step in steps], facts=summaries)
    elif dry_run:
        print_plan(steps)
    else:
        print_run(steps, results, pipeline.previous_manifest)


def apply_saved_model(
    context: typer.Context,
    config: ConfigOption,
    model: ModelOption,
    output: OutputOverride = None,
    as_of: AsOfOption = None,
    overrides: SetOption = None,
    as_json: JsonFlag = False,
    verbose: VerboseFlag = False,
) -> None:
    """Run `score`, `validate`, `recalibrate` or `vectors`, whichever `context` names."""
    from claims_spark.cli.output.run_summary import print_batch, print_recalibration
    from claims_spark.stages.inference.runner import apply_model, recalibrate_model

    if context.args:
        raise ConfigError(
            f"--model takes one value, but {model} is followed by {', '.join(context.args)}, as when a shell pattern "
            "matches several directories. Pass one directory, or a target's name to use its recommended model"
        )
    pipeline = create_pipeline(_load_config(config, output, overrides), verbose)
    day = as_of.date() if as_of else None
    if context.info_name == "recalibrate":
        recalibration = recalibrate_model(pipeline, model, day)
        if as_json:
            _print_json(pipeline, **asdict(recalibration))
        else:
            print_recalibration(recalibration)
        return
    steps, batch = apply_model(pipeline, str(context.info_name), model, day)
    if as_json:
        summary = {key: value for key, value in batch.summary.items() if key != "replaces"}
        _print_json(pipeline, steps=[asdict(step) for step in steps], **summary)
    else:
        print_batch(pipeline.store.root, batch)


for _name, _help in {
    "score": "Score the config's patients with a saved model.",
    "validate": "Measure a saved model on another period or another source.",
    "recalibrate": "Save a copy of a model that is calibrated on a later period or another plan.",
    "vectors": "Give each patient a vector from a saved network, as of a day.",
}.items():
    # A shell expands a pattern in --model into extra arguments, which the command explains.
    app.command(_name, help=_help, context_settings={"allow_extra_args": True})(apply_saved_model)


@app.command("similar")
def show_similar_patients(
    patient: Annotated[str, Argument(help="A patient's id.")],
    output: OutputOption = "out",
    top: Annotated[int, Option("--top", "-n", min=1, help="How many to show.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Show the patients most like one, by the newest batch of `vectors`."""
    from claims_spark.cli.output.tables import print_table
    from claims_spark.outputs.results import Results, find_similar_patients

    rows = find_similar_patients(Results(output), patient, top).to_pylist()
    if as_json:
        print(json.dumps({"status": "ok", "similar": rows}))
    else:
        table_rows = ([row["patient_id"], f"{row['cosine']:.3f}"] for row in rows)
        print_table("The most similar", ["Patient", "Cosine"], table_rows)


@app.command("neighbors")
def show_neighbors(
    code: Annotated[str, Argument(help="A diagnosis, a drug or its class, or a code such as icd9proc:39.95.")],
    output: OutputOption = "out",
    top: Annotated[int, Option("--top", "-n", min=1, help="How many to show.")] = 10,
    other_groups: Annotated[bool, Option("--other-groups", help="Leave out the code's own CCS group.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the codes nearest to a code."""
    from claims_spark.cli.output.tables import print_neighbors
    from claims_spark.outputs.results import Results

    rows = Results(output).embeddings().find_neighbors(code, top, other_groups)
    if as_json:
        print(json.dumps({"status": "ok", "neighbors": rows}))
    else:
        print_neighbors(code, rows)


@app.command("export")
def export_table(
    table: Annotated[str, Argument(help="A table of docs/reference/tables.md, such as comorbidities or scores.")],
    to: Annotated[
        str, Option(metavar="FILE", help="Ends in .csv, .csv.gz or .parquet; for embeddings also .txt, word2vec text.")
    ],
    output: OutputOption = "out",
    min_patients: Annotated[
        int, Option(min=0, help="The smallest count of patients that a shareable table shows; 0 gives exact figures.")
    ] = MIN_SHARED_PATIENTS,
    as_of: Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="Choose among this date's batches.")] = None,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="Write the first N rows of each list of scores or recommendations.")
    ] = None,
    all_batches: Annotated[
        bool, Option("--all-batches", help="Write every batch of scores, and not only the current one of each target.")
    ] = False,
    horizon: Annotated[int | None, Option(metavar="DAYS", help="Write only the scores of this horizon.")] = None,
    since: Annotated[
        datetime | None,
        Option(formats=["%Y-%m-%d"], help="Compare with the scores of this date."),
    ] = None,
    dropped: Annotated[bool, Option("--dropped", help="Write the patients who have left the top N.")] = False,
) -> None:
    """Write a table as one file."""
    from claims_spark.cli.output.run_summary import print_exported_batches
    from claims_spark.engine.error_translation import translate_errors
    from claims_spark.outputs.batches import get_stored_name
    from claims_spark.outputs.results import Results
    from claims_spark.outputs.schemas import get_public_table

    declaration = get_public_table(get_stored_name(table))
    with translate_errors("export"):
        results = Results(output)
        row_count, suppressed = results.export(
            table,
            to,
            min_patients,
            as_of=as_of,
            top=top,
            all_batches=all_batches,
            horizon=horizon,
            since=since,
            dropped=dropped,
        )
    print(f"Wrote {row_count:,} rows to {to}.")
    print_exported_batches(results, table, results.select_batches(table, as_of, all_batches), all_batches)
    if declaration.export_rule and min_patients:
        print(f"Left out {suppressed:,} rows that would show fewer than {min_patients} patients (--min-patients).")
        print("Counts and money are rounded, and the other figures follow from the rounded ones.")
    elif declaration.is_patient_level:
        print("The file holds patient-level data.")
    else:
        print("The file holds exact figures, from which small counts of patients may follow.")


app.command("synth")(generate_claims)
