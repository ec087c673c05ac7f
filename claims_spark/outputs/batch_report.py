"""The report's section on the published batches.

It is rendered apart from the page and inserted between the page's slot markers. A new batch therefore reruns no stage,
and the section is updated even if the monthly claims have outdated the study.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter, ValidationError

from claims_spark.common.arrays import to_mask
from claims_spark.errors import DataError
from claims_spark.outputs.batches import PublishedBatch, list_batches
from claims_spark.outputs.reader import TableReader
from claims_spark.outputs.report_files import is_generated_file
from claims_spark.outputs.schemas import MONITORING, SCORES, VALIDATION
from claims_spark.prediction.inference.flags import UNRANKED_FLAGS
from claims_spark.privacy.cell_suppression import round_significant
from claims_spark.report.redaction import is_shareable
from claims_spark.report.rows import select_longest_horizon, to_dataclasses
from claims_spark.report.sections.metrics import Metric, select_shareable_metrics
from claims_spark.report.sections.monitoring import FeedState, ScoreState, TargetHistory, ValidationState
from claims_spark.report.templating import create_environment
from claims_spark.storage.manifest import Manifest
from claims_spark.storage.path import StoragePath

_PAGES = ("report.html", "validation.html")
# A slot is filled by the macro of its name in monitoring.html. Escaped text cannot contain a comment.
_SLOT = re.compile(rb"<!--slot (\w+)-->.*?<!--end slot-->", re.DOTALL)
_MAX_DATES = 24
_MEAN_DIGITS = 3
#: The cache of a batch's `ScoreState`, so that its scores are read only once.
_STATE_FILE = "report_state.json"
_STATE_ADAPTER = TypeAdapter(ScoreState)


def _select_ranked_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
    is_unranked_flag = to_mask(pc.is_in(rows["flags"].flatten(), pa.array(UNRANKED_FLAGS)))
    is_ranked = np.ones(len(rows), np.bool_)
    is_ranked[pc.list_parent_indices(rows["flags"]).to_numpy()[is_unranked_flag]] = False
    return rows.filter(is_ranked)


def _compute_score_state(reader: TableReader, batch: PublishedBatch) -> ScoreState:
    # The count and the sum of the forecasts, by horizon. 0 stands for no horizon.
    sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))
    is_amount = False
    for chunk in reader.batches(SCORES.name, ["flags", "horizon_days", "probability", "expected_cost"]):
        rows = _select_ranked_rows(chunk)
        is_amount |= rows["expected_cost"].null_count < len(rows)
        forecasts = pc.coalesce(rows["expected_cost"], rows["probability"], 0.0).to_numpy()
        horizons = rows["horizon_days"].fill_null(0).to_numpy()
        for days in np.unique(horizons).tolist():
            sums[days] += (horizons == days).sum(), forecasts[horizons == days].sum()
    longest = max(sums, default=0)
    count, total = sums[longest].tolist()
    mean = round_significant(total / count, _MEAN_DIGITS) if is_shareable(count) else None
    feed_rows = reader.table(MONITORING.name).to_pylist() if MONITORING.name in reader else []
    feed = FeedState.from_rows(feed_rows) if feed_rows else None
    return ScoreState(batch.as_of, batch.model_id, longest or None, is_amount, int(count), mean, feed)


def _read_score_state(reader: TableReader, batch: PublishedBatch) -> ScoreState:
    file = reader.root / batch.result.directory / _STATE_FILE
    with contextlib.suppress(ValidationError):
        if file.exists():
            return _STATE_ADAPTER.validate_json(file.read_bytes())
    state = _compute_score_state(reader, batch)
    file.write_bytes(_STATE_ADAPTER.dump_json(state))
    return state


def _read_validation_state(reader: TableReader, batch: PublishedBatch) -> ValidationState:
    rows = select_longest_horizon(reader.table(VALIDATION.name).to_pylist())
    # The validated model's rows precede those of its baselines.
    metrics = to_dataclasses(Metric, [row for row in rows if row["model"] == rows[0]["model"]])
    accuracy = select_shareable_metrics(metrics, [], with_thresholds=False)
    conclusions = map(batch.result.summary.get, ("is_calibrated", "beats_baselines"))
    return ValidationState(batch.as_of, batch.model_id, accuracy, *conclusions)


def _select_latest(batches: Sequence[PublishedBatch], target: str) -> list[PublishedBatch]:
    """Return the last published batch of `target` on each of its latest dates, in ascending order of date."""
    by_date = {batch.as_of: batch for batch in batches if batch.target == target}
    return [by_date[day] for day in sorted(by_date)[-_MAX_DATES:]]


def _read_histories(root: StoragePath, manifest: Manifest) -> list[TargetHistory]:
    """Return the history of each target that has a batch. A batch whose files were deleted is omitted."""
    scored, validated = (list_batches(root, manifest, table.name) for table in (SCORES, VALIDATION))

    def create_reader(batch: PublishedBatch) -> TableReader:
        return TableReader(root, Manifest(batches={batch.name: batch.result}))

    histories = [TargetHistory(name, [], []) for name in sorted({batch.target for batch in (*scored, *validated)})]
    for history in histories:
        for batch in _select_latest(scored, history.name):
            with contextlib.suppress(DataError):
                history.scores.append(_read_score_state(create_reader(batch), batch))
        for batch in _select_latest(validated, history.name):
            with contextlib.suppress(DataError):
                history.validations.append(_read_validation_state(create_reader(batch), batch))
    return [history for history in histories if history.scores or history.validations]


def update_batch_report(root: StoragePath, manifest: Manifest) -> None:
    """Fill the slots of the generated pages at `root` from the batches of `manifest`. A user's file is left alone."""
    pages = [root / name for name in _PAGES if is_generated_file(root / name)]
    if not pages or not (histories := _read_histories(root, manifest)):
        return
    macros = create_environment().get_template("monitoring.html").module

    def render_slot(match: re.Match[bytes]) -> bytes:
        name = match[1].decode()
        return f"<!--slot {name}-->{getattr(macros, name)(histories)}<!--end slot-->".encode()

    for page in pages:
        content = page.read_bytes()
        if (updated := _SLOT.sub(render_slot, content)) != content:
            page.write_bytes(updated)
