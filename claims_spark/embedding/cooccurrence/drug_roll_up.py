"""Replacement of each listed NDC by its ingredients, so that the packages of a drug are counted as one condition."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import mark_run_starts
from claims_spark.records.history import Events, EventsOnly
from claims_spark.terminology.concepts import ConceptMatrix
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.registry import Code, parse_code_token

_SCHEMA = pa.schema({"token": pa.string(), "ingredients": pa.list_(pa.string())})


def build_ingredient_table(codes: Iterable[Code], grouping: Grouping) -> pa.Table:
    """Return the `token` and the tokens of the `ingredients` of each listed NDC among `codes`."""
    concepts = ConceptMatrix.from_codes(codes, grouping, ["drugs"])
    rows = [{"token": token, "ingredients": concepts.get_ingredients(token)} for token in concepts.concepts_by_code]
    return pa.Table.from_pylist([row for row in rows if row["ingredients"]], _SCHEMA)


def _append_codes(codes: pa.Table, tokens: pa.Array) -> pa.Table:
    """Return `codes` with a row for each of `tokens` that it lacks. The existing indices stay valid."""
    added = pc.unique(tokens.filter(pc.invert(pc.is_in(tokens, codes["token"])))).to_pylist()
    rows = [dict(zip(("token", "system", "code"), (token, *parse_code_token(token)), strict=True)) for token in added]
    return pa.concat_tables([codes, pa.Table.from_pylist(rows, codes.schema)]).combine_chunks()


def roll_up_events(ingredients: pa.Table, events: Events) -> Events:
    """Return `events` with the NDCs in `ingredients` replaced. They remain distinct and sorted."""
    from claims_spark.embedding.cooccurrence.code_replacement import replace_codes

    tokens = events.tokens.cast(pa.string())
    singletons = pa.ListArray.from_arrays(np.arange(len(tokens) + 1, dtype=np.int32), tokens)
    replacements = ingredients["ingredients"].combine_chunks().take(pc.index_in(tokens, ingredients["token"]))
    replacements = pc.coalesce(replacements, singletons)
    codes = _append_codes(events.codes, replacements.flatten())
    new_codes = pc.index_in(replacements.flatten(), codes["token"]).to_numpy()

    is_day_start = mark_run_starts(events.patient) | mark_run_starts(events.day)
    sources, code = replace_codes(events.code, is_day_start, replacements.offsets.to_numpy(), new_codes)
    columns = {name: getattr(events, name)[sources] for name in ("patient", "day", "received")}
    return replace(events, codes=codes, code=code, **columns)


def roll_up_block[Block: EventsOnly](ingredients: pa.Table, block: Block) -> Iterator[Block]:
    yield replace(block, events=roll_up_events(ingredients, block.events))


def count_codes(history: EventsOnly) -> Iterator[pa.Table]:
    """Yield the `events` and `patients` of each `system` and `code` that has an event."""
    from claims_spark.common.kernels import count_distinct_pairs

    events = history.events
    event_counts = np.bincount(events.code, minlength=len(events.codes))
    _, patient_counts = count_distinct_pairs(events.patient, events.code, len(events.codes))
    counts = {"system": events.codes["system"], "code": events.codes["code"]}
    yield pa.table(counts | {"events": event_counts, "patients": patient_counts}).filter(pa.array(event_counts > 0))
