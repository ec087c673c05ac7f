"""A lookup table keyed by full-length codes, with prefix search for parent codes and codes of later editions."""

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property


class CodeTable[Value]:
    def __init__(self, values: Mapping[str, Value]) -> None:
        self.values = values

    @cached_property
    def _sorted_codes(self) -> list[str]:
        return sorted(self.values)

    def find_by_prefix(self, prefix: str) -> list[str]:
        first = bisect.bisect_left(self._sorted_codes, prefix)
        return self._sorted_codes[first : bisect.bisect_left(self._sorted_codes, prefix + "~")]

    def find_representatives(self, code: str, category: str) -> list[str]:
        """Return `code` if it is a key, else its descendants, else those of its nearest ancestor within `category`."""
        for length in range(len(code), len(category) - 1, -1):
            parent = code[:length]
            if matches := [parent] if parent in self.values else self.find_by_prefix(parent):
                return matches
        return []


def compute_hierarchical_weights(codes: Sequence[str]) -> dict[str, float]:
    """Return weights that sum to 1, split equally at each level so a large branch does not outweigh its siblings."""
    if len(codes) <= 1:
        return dict.fromkeys(codes, 1.0)
    first, last = min(codes), max(codes)
    length = next(length for length in range(1, len(last) + 1) if first[:length] != last[:length])
    branches = defaultdict(list)
    for code in codes:
        branches[code[:length]].append(code)
    return {
        code: weight / len(branches)
        for branch in branches.values()
        for code, weight in compute_hierarchical_weights(branch).items()
    }
