"""Estimation of the overlap of two runs' events from bottom-k MinHash sketches.

A sketch is the SAMPLE_SIZE smallest event hashes. A common event has the same hash in both runs, so the containment of
one sketch in the other estimates that of the event sets.
"""

import numpy as np

from claims_spark.common.hashing import Hashes

SAMPLE_SIZE = 1024


def select_smallest_hashes(hashes: Hashes) -> Hashes:
    if len(hashes) > SAMPLE_SIZE:
        hashes = np.partition(hashes, SAMPLE_SIZE)[:SAMPLE_SIZE]
    return np.unique(hashes)


def estimate_containment(previous: Hashes, current: Hashes) -> float:
    """Estimate the fraction of the events of the sketch `previous` that are also among those of `current`."""
    comparable = previous[previous <= current.max()] if len(current) >= SAMPLE_SIZE else previous
    return float(np.isin(comparable, current).mean()) if len(comparable) else 0.0
