"""The differences between two runs, as sentences for the report and for the command's summary."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from claims_spark.privacy.cell_suppression import round_significant
from claims_spark.report import redaction
from claims_spark.report.formatting import format_amount, format_month, format_number
from claims_spark.report.sections.metrics import Metric

_MAX_EXAMPLE_CODES = 5


@dataclass(frozen=True)
class ClaimTotals:
    """The totals of the ingested claims. `digest` identifies the events."""

    digest: str
    patients: int
    events: int
    paid: float | None
    last_date: date | None


@dataclass(frozen=True)
class EmbeddingSnapshot:
    """The ID of an embedding `fit`, and its shareable `codes` in descending order of frequency.

    `moved` lists the codes that drifted, and is None if the fit was not aligned with the previous one.
    """

    fit: str
    codes: list[str]
    moved: list[str] | None


@dataclass(frozen=True)
class StudySnapshot:
    """The values that are compared: `clusters` by shareable code, and `accuracy` by target.

    Its field names, at every depth, are keys of the stored `compared.json`.
    """

    claims: ClaimTotals | None = None
    vectors: EmbeddingSnapshot | None = None
    clusters: dict[str, int] | None = None
    accuracy: dict[str, Metric] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    topic: str
    text: str


def _describe_value(name: str, old: str, new: str) -> str:
    return f"{name} stayed at {new}." if old == new else f"{name} went from {old} to {new}."


def _compare_claims(old: ClaimTotals, new: ClaimTotals, formatter: Callable[[int], str]) -> Iterator[str]:
    if old == new:
        yield f"The recorded codes{'' if new.paid is None else ' and the amount paid'} are the same."
        return
    yield _describe_value("Patients", formatter(old.patients), formatter(new.patients))
    yield _describe_value("Recorded codes", formatter(old.events), formatter(new.events))
    if old.paid is not None and new.paid is not None:
        amounts = (format_amount(round_significant(paid, 3)) for paid in (old.paid, new.paid))
        yield _describe_value("The amount paid", *amounts)
    if old.last_date and new.last_date:
        yield _describe_value("The last month", format_month(old.last_date), format_month(new.last_date))


def _describe_codes(predicate: str, codes: Sequence[str]) -> str:
    if not codes:
        return f"No code {predicate}."
    suffix = f" and {len(codes) - _MAX_EXAMPLE_CODES:,} more" if len(codes) > _MAX_EXAMPLE_CODES else ""
    noun = "codes" if len(codes) > 1 else "code"
    return f"{len(codes):,} {noun} {predicate}: {', '.join(codes[:_MAX_EXAMPLE_CODES])}{suffix}."


def _compare_embeddings(old: EmbeddingSnapshot, new: EmbeddingSnapshot) -> Iterator[str]:
    if old.fit == new.fit:
        yield "They were not fitted again."
        return
    old_codes, new_codes = set(old.codes), set(new.codes)
    yield _describe_codes("joined the map", [code for code in new.codes if code not in old_codes])
    yield _describe_codes("left it", [code for code in old.codes if code not in new_codes])
    if new.moved is None:
        yield "The vectors were fitted afresh, so their positions cannot be compared."
    else:
        yield _describe_codes("moved more than chance explains", new.moved)


def _compare_clusters(old: dict[str, int], new: dict[str, int]) -> Iterator[str]:
    if old == new:
        yield "They are the same."
        return
    yield _describe_value("Their number", *(f"{len(set(clusters.values())):,}" for clusters in (old, new)))
    overlaps = Counter((old[code], new[code]) for code in new.keys() & old.keys())
    if not overlaps:
        return
    # Cluster IDs need not carry over, so the clusters are matched greedily, largest overlap first.
    matches: dict[int, int] = {}
    for old_id, new_id in sorted(overlaps, key=lambda ids: (-overlaps[ids], ids)):
        if new_id not in matches.values():
            matches.setdefault(old_id, new_id)
    changed_count = overlaps.total() - sum(overlaps[ids] for ids in matches.items())
    yield f"Of the {overlaps.total():,} codes in both runs, {changed_count:,} changed cluster."


def _compare_metrics(old: Metric | None, new: Metric | None) -> Iterator[str]:
    if old is None or new is None:
        yield "It has figures now, and had none." if new else "It had figures, and has none now."
        return
    name = "R²" if new.is_regression else "ROC-AUC"
    if old.metric != new.metric:
        yield "It is now another kind of outcome."
        return
    old_value, new_value = format_number(old.value, 3), format_number(new.value, 3)
    yield _describe_value(name, old_value, new_value)
    if old_value != new_value and old.value is not None and new.lower is not None and new.upper is not None:
        position = "within" if new.lower <= old.value <= new.upper else "outside"
        interval = f"{format_number(new.lower, 3)} to {format_number(new.upper, 3)}"
        yield f"The earlier figure is {position} the present 95% interval, {interval}."
    if old.model != new.model:
        yield f"The best model went from “{old.model}” to “{new.model}”."


def describe_changes(
    old: StudySnapshot, new: StudySnapshot, formatter: Callable[[int], str] = redaction.format_count
) -> list[Change]:
    """Return one change for each topic that both snapshots have. The default count `formatter` redacts."""
    sentences: dict[str, Iterator[str]] = {}
    if old.claims and new.claims:
        sentences["Data"] = _compare_claims(old.claims, new.claims, formatter)
    if old.vectors and new.vectors:
        sentences["Code vectors"] = _compare_embeddings(old.vectors, new.vectors)
    if old.clusters and new.clusters:
        sentences["Clusters"] = _compare_clusters(old.clusters, new.clusters)
    for target in {**new.accuracy, **old.accuracy} if old.accuracy and new.accuracy else ():
        sentences[f"Accuracy for {target}"] = _compare_metrics(old.accuracy.get(target), new.accuracy.get(target))
    return [Change(topic, " ".join(topic_sentences)) for topic, topic_sentences in sentences.items()]
