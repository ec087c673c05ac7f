"""Readers of the `ingest` stage's working tables, and of the reference files that depend on them."""

from collections.abc import Sequence
from typing import Any

from claims_spark.config.root import ReferenceFile
from claims_spark.ingest.reference.descriptions import read_description_files
from claims_spark.ingest.reference.groupings import read_groupings
from claims_spark.pipeline.context import StageContext
from claims_spark.records.population import Population
from claims_spark.stages.ingest import CODES, POPULATION
from claims_spark.terminology.code_sets.resolution import CodesInUse
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.groupings import Grouping


def read_population(context: StageContext[Any]) -> Population:
    return context.read_rows(POPULATION, Population)[0]


def read_grouping(context: StageContext[Any], files: Sequence[ReferenceFile]) -> Grouping:
    return read_groupings(files, read_population(context).diagnosis_systems, context.engine.resolve_path)


def read_descriptions(context: StageContext[Any], files: Sequence[ReferenceFile]) -> Descriptions:
    return read_description_files(files, read_population(context).diagnosis_systems, context.engine.resolve_path)


def read_codes_in_use(context: StageContext[Any], groupings: Sequence[ReferenceFile]) -> CodesInUse:
    codes = context.read_table(CODES, ["system", "code"]).to_pydict()
    pairs = list(zip(codes["system"], codes["code"], strict=True))
    return CodesInUse(pairs, read_population(context).diagnosis_systems, read_grouping(context, groupings))
