"""The `synth` command."""

from datetime import datetime
from typing import Annotated

from typer import Context, Option

from claims_spark.cli.options import VerboseFlag
from claims_spark.errors import ConfigError

#: The parameters that the clinical plan's catalog decides.
_VOCABULARY_PARAMETERS = ("codes", "claims_per_patient", "codes_per_claim", "icd_change")
_MESSAGES = {
    "claims": "Wrote {rows:,} synthetic claims of {patients:,} patients to {path}.",
    "members": "Wrote their enrolment to {path}.",
    "pharmacy": "Wrote {rows:,} fills to {path}.",
    "labs": "Wrote {rows:,} lab results to {path}.",
}


def _validate_clinical_options(context: Context, system: str | None) -> None:
    """Reject the options that conflict with --clinical. `system` is normalized, or None if it was not given."""
    conflicts = [f"--system {system}"] if system not in (None, "icd10cm") else []
    for name in _VOCABULARY_PARAMETERS:
        source = context.get_parameter_source(name)
        if source and source.name != "DEFAULT":
            conflicts.append(f"--{name.replace('_', '-')}")
    if conflicts:
        raise ConfigError(
            "--clinical, --pharmacy and --labs make a plan with a fixed catalog of ICD-10-CM codes; "
            f"leave out {' and '.join(conflicts)}"
        )


def generate_claims(
    context: Context,
    patients: Annotated[int, Option(min=1, help="The number of patients.")],
    to: Annotated[str, Option(metavar="PATH", help="A .csv or .csv.gz file; any other name is a folder of Parquet.")],
    system: Annotated[str | None, Option(help="icd9cm, the default, or icd10cm.")] = None,
    codes: Annotated[int, Option(min=20, help="How many different codes.")] = 8500,
    claims_per_patient: Annotated[float, Option(min=1, max=2000, help="The mean number of claims.")] = 22,
    codes_per_claim: Annotated[int, Option(min=1, max=25, help="The number of diagnosis columns.")] = 1,
    seed: Annotated[int, Option(min=0, help="The same seed and options give the same rows.")] = 0,
    members: Annotated[
        str | None,
        Option(metavar="PATH", help="Make a health plan: write its enrolment here, and give the claims settings."),
    ] = None,
    clinical: Annotated[
        bool,
        Option("--clinical", help="Make a plan of common conditions in ICD-10-CM, with procedures, from 2022 to 2025."),
    ] = False,
    pharmacy: Annotated[str | None, Option(metavar="PATH", help="Write fills here. Implies --clinical.")] = None,
    labs: Annotated[str | None, Option(metavar="PATH", help="Write lab results here. Implies --clinical.")] = None,
    first_date: Annotated[
        datetime | None, Option("--from", formats=["%Y-%m-%d"], help="Write only the rows from this day on.")
    ] = None,
    last_date: Annotated[
        datetime | None, Option("--through", formats=["%Y-%m-%d"], help="Write only the rows up to this day.")
    ] = None,
    icd_change: Annotated[
        bool, Option("--icd-change", help="Run from 2013 to 2017, and change to ICD-10-CM on 1 October 2015.")
    ] = False,
    on_spark: Annotated[bool, Option("--spark", help="Use Spark even if no session is running.")] = False,
    verbose: VerboseFlag = False,
) -> None:
    """Generate synthetic claims with real codes and planted structure."""
    from claims_spark.synthetic import ClinicalPlan, SyntheticClaims
    from claims_spark.synthetic.generator import start_synthesis_engine, write_synthetic
    from claims_spark.terminology.systems.registry import ICD9, normalize_system_name

    system = system and normalize_system_name(system)
    if clinical or pharmacy or labs:
        _validate_clinical_options(context, system)
        tables = ClinicalPlan(patients, seed).get_tables()
    else:
        tables = SyntheticClaims(
            patients, system or ICD9, codes, claims_per_patient, codes_per_claim, seed, bool(members), icd_change
        ).get_tables()
    date_range = [bound.date() if bound else None for bound in (first_date, last_date)]
    tables = {name: table.select_dates(*date_range) for name, table in tables.items()}

    requested = {"claims": to, "members": members, "pharmacy": pharmacy, "labs": labs}
    engine = start_synthesis_engine(to, on_spark, verbose)
    paths = {name: engine.resolve_path(path) for name, path in requested.items() if path}
    for name, row_count in write_synthetic(engine, tables, paths).items():
        print(_MESSAGES[name].format(rows=row_count, patients=patients, path=requested[name]))
