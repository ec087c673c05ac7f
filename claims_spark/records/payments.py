"""Payments as columns, from which encounters are grouped."""

from dataclasses import dataclass, fields

import numpy as np

from claims_spark.common.arrays import Array, BoolArray, DayArray


@dataclass(frozen=True)
class Payments:
    """Payments and claim rows with no id, unordered, in the units of `records.history`.

    Attributes:
        source: The source's index in the config.
        claim: An index shared by the lines of one claim, or NO_CLAIM for a row with no id.
        end: The claim's last day, or `day` if the source has no plausible one.
        setting: An index into the names of the care settings, or NO_SETTING.
        amount: Negative for an adjustment. A missing amount is NO_AMOUNT during ingest, and 0 once stored.
        until: The day on which the payment was reversed or replaced, or OPEN_END.
        roles: The `AdmissionRole` flags of the claim's codes, or 0 if no source has care settings.
    """

    patient: Array
    source: Array
    claim: Array
    day: DayArray
    end: DayArray
    setting: Array
    amount: Array
    received: DayArray
    until: DayArray
    roles: Array

    def select(self, mask: BoolArray) -> "Payments":
        """Return the payments under `mask`, without a copy if that is all of them."""
        return self if mask.all() else self[np.flatnonzero(mask)]

    def __getitem__(self, selection: Array | BoolArray) -> "Payments":
        return Payments(*(getattr(self, field.name)[selection] for field in fields(Payments)))

    def __add__(self, other: "Payments") -> "Payments":
        names = (field.name for field in fields(Payments))
        return Payments(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))
