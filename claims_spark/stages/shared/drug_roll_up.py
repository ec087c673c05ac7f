"""The histories and code counts with ingredients in place of NDCs, which the vectors and their analyses read."""

from functools import partial
from typing import Any

import pyarrow as pa

from claims_spark.embedding.cooccurrence import drug_roll_up
from claims_spark.embedding.cooccurrence.equivalent_codes import get_table_codes
from claims_spark.engine.base import Dataset
from claims_spark.pipeline.context import StageContext
from claims_spark.records.history import EventsOnly
from claims_spark.stages.ingest import CODES, HISTORIES
from claims_spark.storage.arrow_types import CODE, COUNT
from claims_spark.terminology.groupings import Grouping

#: The `ingredients` of each listed NDC's `token`.
INGREDIENTS = "ingredients"
#: Ingest's `codes`, after the roll-up.
ROLLED_UP_CODES = "rolled_up_codes"


def _roll_up_histories[Block: EventsOnly](
    context: StageContext[Any], ingredients: pa.Table, block_type: type[Block]
) -> Dataset[Block]:
    histories = context.read_blocks(HISTORIES, block_type)
    return histories.map(partial(drug_roll_up.roll_up_block, ingredients)) if len(ingredients) else histories


def write_roll_up(context: StageContext[Any], grouping: Grouping) -> tuple[pa.Table, Dataset[EventsOnly]]:
    """Write INGREDIENTS and ROLLED_UP_CODES, and return the latter with the rolled-up histories."""
    codes = context.read_table(CODES)
    ingredients = drug_roll_up.build_ingredient_table(get_table_codes(codes), grouping)
    histories = _roll_up_histories(context, context.write_small_table(INGREDIENTS, ingredients), EventsOnly)
    if len(ingredients):
        counts = histories.map(drug_roll_up.count_codes)
        sums = counts.sum_by_key(pa.schema(CODE), pa.schema({"events": COUNT, "patients": COUNT}))
        codes = sums.sort_by([("system", "ascending"), ("code", "ascending")]).combine_chunks()
    return context.write_small_table(ROLLED_UP_CODES, codes), histories


def read_rolled_up_histories[Block: EventsOnly](context: StageContext[Any], block_type: type[Block]) -> Dataset[Block]:
    return _roll_up_histories(context, context.read_table(INGREDIENTS), block_type)
