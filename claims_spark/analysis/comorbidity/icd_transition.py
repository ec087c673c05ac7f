"""Pairs that the change from ICD-9 to ICD-10, or an update of ICD-10-CM, makes meaningless as comorbidities."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from claims_spark.common.arrays import Array, BoolArray
from claims_spark.embedding.cooccurrence.equivalent_codes import ANY_ICD_VERSION, get_exclusive_icd_versions
from claims_spark.embedding.cooccurrence.vocabulary import Vocabulary
from claims_spark.terminology.gem_crosswalk import GemTranslator, get_icd_version
from claims_spark.terminology.successions import get_predecessors


@dataclass(frozen=True)
class IcdTransitionFilter:
    """Each condition's era, and in `counterparts` the key `a * code_count + b` of each interchangeable pair, a < b.

    A pair is interchangeable if the GEMs map one to the other, or if a code of one succeeded a code of the other.
    """

    eras: Array
    counterparts: Array

    @classmethod
    def from_vocabulary(cls, vocabulary: Vocabulary) -> Self:
        codes = vocabulary.codes
        indices = {code: index for index, code in enumerate(codes)}
        indices |= {code: indices[other] for code, other in vocabulary.equivalent_codes.items() if other in indices}
        pairs = [(code, other) for code in indices for other in get_predecessors(code) if other in indices]
        if {9, 10} <= {get_icd_version(system) for system, _ in codes}:
            translator = GemTranslator(dict.fromkeys(codes, 1))
            pairs += [(code, other) for code in codes for other in translator.find_candidates(code)]
        keys = {a * len(codes) + b for a, b in (sorted((indices[code], indices[other])) for code, other in pairs)}
        return cls(get_exclusive_icd_versions(codes, vocabulary.equivalent_codes), np.array(sorted(keys), np.int64))

    def is_testable(self, a: Array, b: Array) -> BoolArray:
        """Return True for each pair, `a` < `b`, of distinct conditions whose codes were valid at the same time."""
        era_a, era_b = self.eras[a], self.eras[b]
        is_concurrent = (era_a == era_b) | (era_a == ANY_ICD_VERSION) | (era_b == ANY_ICD_VERSION)
        return np.asarray(is_concurrent & ~np.isin(a.astype(np.int64) * len(self.eras) + b, self.counterparts))
