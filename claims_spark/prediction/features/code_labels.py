"""Codes in words for clinical staff, and the choice of the code that stands for a patient's category."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from claims_spark.common.arrays import Array, mark_run_starts
from claims_spark.prediction.features.code_index import ResolvedCodes
from claims_spark.terminology.descriptions import Descriptions
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.registry import (
    format_code_label,
    format_dotted_code,
    get_code_category,
    get_code_system,
    parse_code_token,
)

NO_ENTRY = -1


def _has_hierarchy(system: str) -> bool:
    return get_code_system(system).category_length is not None


def describe_code(token: str, descriptions: Descriptions) -> str:
    """Return a code in words, as in `Gout, unspecified (274.9)`. One without a description takes that of its parent."""
    system, code = parse_code_token(token)
    category = get_code_category(system, code)
    description = descriptions.get_description(system, code) or descriptions.get_description(system, category)
    shows_code = _has_hierarchy(system) or not description
    # A group's name can start with its number.
    description = description or re.sub(r"^\d+ ", "", Grouping().get_main_group(system, code) or "")
    if not description:
        return format_code_label(system, code)
    # An exported CSV file separates the items of a list with semicolons.
    description = description.replace(";", ",")
    return f"{description} ({format_dotted_code(system, code)})" if shows_code else description


def describe_codes(tokens: pa.Array, indices: Array, descriptions: Descriptions) -> pa.Array:
    """Return `describe_code` of the `tokens` at `indices`."""
    distinct, inverse = np.unique(indices, return_inverse=True)
    labels = [describe_code(token, descriptions) for token in pc.take(tokens, distinct).to_pylist()]
    return pa.array(labels, pa.string()).take(inverse)


def choose_entries(codes: ResolvedCodes, rows: Array, categories: Array, strength: Array | None = None) -> Array:
    """Return the entry of `codes` that stands for each pair of `rows` and `categories`, or NO_ENTRY for a concept.

    That is the patient's code in the category with the greatest `strength`, which has a value for each entry, and
    then the longest one.
    """
    parsed = [parse_code_token(token) for token in codes.tokens.to_pylist()]
    has_hierarchy = np.array([_has_hierarchy(system) for system, _ in parsed], np.bool_)
    entries = np.flatnonzero(has_hierarchy[codes.token_indices] & (codes.category_columns >= 0))
    keys = (codes.row_indices * codes.category_count + codes.category_columns)[entries]
    tokens = codes.token_indices[entries]
    lengths = np.array([len(code) for _, code in parsed], np.int64)[tokens]
    strengths = np.zeros(len(entries)) if strength is None else strength[entries]
    order = np.lexsort((pc.rank(codes.tokens).to_numpy()[tokens], -lengths, -strengths, keys))
    best = order[mark_run_starts(keys[order])]
    indices = pc.index_in(pa.array(rows * codes.category_count + categories), pa.array(keys[best]))
    return np.asarray(np.append(entries[best], NO_ENTRY)[indices.fill_null(len(best)).to_numpy()])


def describe_categories(
    codes: ResolvedCodes, categories: Array, entries: Array, descriptions: Descriptions
) -> pa.Array:
    """Return the description of each of `entries` or, for NO_ENTRY, of its category. A group precedes its code."""
    tokens = pa.concat_arrays([pa.array(codes.categories, pa.string()), codes.tokens.cast(pa.string())])
    own_indices = codes.category_count + np.append(codes.token_indices, 0)[entries]
    names = describe_codes(tokens, np.where(entries == NO_ENTRY, categories, own_indices), descriptions)
    is_in_group = pa.array(codes.is_group[categories] & (entries != NO_ENTRY))
    return pc.if_else(
        is_in_group, pc.binary_join_element_wise(describe_codes(tokens, categories, descriptions), names, ": "), names
    )
