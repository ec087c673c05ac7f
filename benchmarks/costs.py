"""Ingest, fixed costs and skew."""

from functools import partial

from pyspark.sql import functions as F

from benchmarks.demo import run_demo_command
from benchmarks.harness import CLI, SYNTHETIC_SOURCE, THIS_CHECKOUT, Bench, run_command
from claims_spark import Study


def run_ingest(bench: Bench, patient_count: int = 90_000) -> None:
    file, spark = str(bench.generate_claims(patient_count, ".csv", codes_per_claim=10)), bench.spark
    study = Study(spark, bench.write_config("wide", SYNTHETIC_SOURCE | {"path": file}), quiet=True)

    def run_bare_ingest() -> None:
        codes = F.explode(F.array(*(f"dx{n}" for n in range(1, 11)))).alias("code")
        events = spark.read.csv(file, header=True).select("patient_id", "date", codes).dropna().distinct()
        events.write.parquet(str(bench.directory / "bare"), "overwrite")

    embedded = bench.write_config("wide-embedded", SYNTHETIC_SOURCE | {"path": file}, engine="embedded")
    ours = {
        "Spark in a warm session": lambda: study.run("ingest", force=True),
        "embedded engine, whole process": partial(run_command, *CLI, "run", "ingest", "--force", "-c", embedded),
    }
    theirs = bench.time_call(run_bare_ingest, warm_up=True)
    for name, function in ours.items():
        label = f"Ingest, 20M codes in wide CSV, {name}"
        bench.print_comparison(
            label, bench.time_call(function, warm_up=True), "bare read, explode, distinct and write", theirs
        )


def run_small(bench: Bench) -> None:
    output = bench.directory / "demo"
    run_demo_command(THIS_CHECKOUT, output)
    commands = {
        "`--help`": ["--help"],
        "An unchanged rerun": ["demo", "--output", output],
        "`neighbors`": ["neighbors", "E11.9", "--output", output],
        "`export comorbidities`": [
            "export",
            "comorbidities",
            "--output",
            output,
            "--to",
            bench.directory / "pairs.csv",
        ],
    }
    for name, command in commands.items():
        bench.print_row(name, f"{bench.time_call(partial(run_command, *CLI, *command)).seconds:.3g} s")


def run_skew(bench: Bench, patient_count: int = 90_000) -> None:
    even = bench.spark.read.parquet(str(bench.generate_claims(patient_count)))
    bucket = F.pmod(F.xxhash64("claim_id"), F.lit(20))
    # With more than half of the codes, the patient would be rejected as a placeholder.
    is_heavy_patient = (bucket < 2) & (F.pmod(F.xxhash64("dx1"), F.lit(2)) == 0)
    cases = {
        "even": even,
        "one patient with about 100,000 claims": even.withColumn(
            "patient_id", F.when(is_heavy_patient, "giant").otherwise(F.col("patient_id"))
        ),
        "one code on half of the claims": even.withColumn("dx1", F.when(bucket < 10, "4019").otherwise(F.col("dx1"))),
    }
    for name, claims in cases.items():
        claims.write.parquet(str(bench.directory / "skewed"), "overwrite")
        source = SYNTHETIC_SOURCE | {"path": str(bench.directory / "skewed"), "claim": "claim_id", "amount": "paid"}
        config = bench.write_config("skew", source, embedding={"align": False}, prediction={"targets": ["151"]})
        stages = ("ingest", "cooccurrence", "embed", "cluster", "comorbidity", "episodes", "cohort")
        timing = bench.time_call(
            partial(Study(bench.spark, config, quiet=True).run, *stages, force=True), name == "even"
        )
        seconds = ", ".join(f"{step.stage} {step.seconds:.1f}" for step in timing.value)
        bench.print_row(f"2M claims: {name}", f"{timing.seconds:.3g} s", f"{timing.peak_gb:.1f} GB", seconds)
