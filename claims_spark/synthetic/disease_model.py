"""The disease model of synthetic claims. Conditions are chronic or acute CCS groups, with Zipf-distributed codes."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

import numpy as np

from claims_spark.common.arrays import Array
from claims_spark.errors import ConfigError
from claims_spark.terminology.groupings import Grouping
from claims_spark.terminology.systems.registry import ICD9, ICD10CM, get_code_category, get_code_system

# The code of rank r, counted from 0, has a frequency in proportion to 1 / (r + _ZIPF_OFFSET).
_ZIPF_OFFSET = 10
_CHRONIC_FRACTION = 0.4
# The fraction of codes that are sampled independently of the claim's condition.
_NOISE_FRACTION = 0.1
# The fraction of chronic conditions that raise the risk of admission, whether or not a comorbidity index has them.
_HIGH_RISK_FRACTION = 0.2
_LOG_RELATIVE_RISK_RANGE = (0.5, 1.2)
_PLANTED_LOG_RELATIVE_RISK = 0.15


@dataclass(frozen=True)
class PlantedAssociations:
    """The associations planted in the claims of one code system, which begin on `start_date`.

    In each of `pairs`, the first code's condition causes the second's. Each of `precursors` raises the risk of a later
    `target`. Only health plan members get the `stroke` code.
    """

    start_date: date
    pairs: tuple[tuple[str, str], ...]
    precursors: tuple[str, ...]
    target: str
    stroke: str


# The pairs are diabetes and end-stage renal disease, hypertension and heart failure, and COPD and pneumonia.
# The precursors are iron-deficiency anaemia, gastric ulcer and gastritis.
PLANTED_ASSOCIATIONS = {
    ICD9: PlantedAssociations(
        start_date=date(2010, 1, 1),
        pairs=(("25000", "5856"), ("4019", "4280"), ("496", "486")),
        precursors=("2809", "53190", "53550"),
        target="1519",
        stroke="43491",
    ),
    ICD10CM: PlantedAssociations(
        start_date=date(2016, 1, 1),
        pairs=(("E119", "N186"), ("I10", "I509"), ("J449", "J189")),
        precursors=("D509", "K259", "K2970"),
        target="C169",
        stroke="I639",
    ),
}


def _get_anchor_codes(system: str, planted: PlantedAssociations) -> list[str]:
    """Return the codes in every model: those of the planted pairs, then the rest of the renal category."""
    pair_codes = [code for pair in planted.pairs for code in pair]
    _, renal_code = planted.pairs[0]
    renal_codes = get_code_system(system).get_descendants(get_code_category(system, renal_code))
    return list(dict.fromkeys(pair_codes + renal_codes))


def _shuffle_other_codes(
    system: str, planted: PlantedAssociations, anchors: list[str], rng: np.random.Generator
) -> list[str]:
    """Return the other billable codes in a random order that is round-robin over categories.

    The categories of the precursors and the target are excluded, so that their only claims are the planted ones.
    """
    reserved = {get_code_category(system, code) for code in (*planted.precursors, planted.target)}
    billable = get_code_system(system).descriptions
    others = [code for code in billable if code not in anchors and get_code_category(system, code) not in reserved]
    shuffled = rng.permutation(others).tolist()

    category_counts = Counter[str]()
    rank_in_category = {}
    for code in shuffled:
        code_category = get_code_category(system, code)
        category_counts[code_category] += 1
        rank_in_category[code] = category_counts[code_category]
    return sorted(shuffled, key=rank_in_category.__getitem__)


@dataclass(frozen=True)
class DiseaseModel:
    """The codes and conditions from which all patients' claims are sampled.

    `codes` has the background codes, sorted by condition, and then the precursors, the target and the stroke.
    `condition` and `cumulative_frequency` have a value for each background code. `is_chronic` and `log_relative_risk`,
    of admission, have one for each condition.
    """

    planted: PlantedAssociations
    codes: list[str]
    condition: Array
    cumulative_frequency: Array
    is_chronic: Array
    log_relative_risk: Array

    @classmethod
    def from_system(cls, system: str, code_count: int, seed: int) -> "DiseaseModel":
        """Return a model with `code_count` background codes of `system`, or the nearest feasible number."""
        if system not in PLANTED_ASSOCIATIONS:
            raise ConfigError(f"--system: choose {' or '.join(PLANTED_ASSOCIATIONS)}, not {system}")
        planted = PLANTED_ASSOCIATIONS[system]
        rng = np.random.default_rng(seed)

        anchors = _get_anchor_codes(system, planted)
        others = _shuffle_other_codes(system, planted, anchors, rng)
        ranked_codes = anchors + others[: max(0, code_count - len(anchors))]
        frequencies = 1 / (np.arange(len(ranked_codes)) + _ZIPF_OFFSET)

        # A code that has no CCS group is grouped by its first character.
        grouping = Grouping()
        group_names = [grouping.get_main_group(system, code) or code[0] for code in ranked_codes]
        _, condition = np.unique(group_names, return_inverse=True)
        is_chronic = rng.random(condition.max() + 1) < _CHRONIC_FRACTION
        anchor_conditions = condition[: len(anchors)]
        is_chronic[anchor_conditions] = True

        is_high_risk = is_chronic & (rng.random(len(is_chronic)) < _HIGH_RISK_FRACTION)
        log_relative_risk = is_high_risk * rng.uniform(*_LOG_RELATIVE_RISK_RANGE, len(is_chronic))
        log_relative_risk[anchor_conditions] = _PLANTED_LOG_RELATIVE_RISK

        by_condition = np.argsort(condition, kind="stable")
        background_codes = [ranked_codes[rank] for rank in by_condition]
        return cls(
            planted=planted,
            codes=[*background_codes, *planted.precursors, planted.target, planted.stroke],
            condition=condition[by_condition],
            cumulative_frequency=np.cumsum(frequencies[by_condition]) / frequencies.sum(),
            is_chronic=is_chronic,
            log_relative_risk=log_relative_risk,
        )

    def get_condition(self, code: str) -> int:
        return int(self.condition[self.codes.index(code)])

    def _find_codes_at(self, quantiles: Array) -> Array:
        """Return the index of the background code at each of `quantiles` of the code distribution."""
        # Rounding can leave the last total just under 1, so it is not searched.
        return np.searchsorted(self.cumulative_frequency[:-1], quantiles)

    def sample_codes(self, rng: np.random.Generator, size: int) -> Array:
        return self._find_codes_at(rng.random(size))

    def sample_condition_codes(self, rng: np.random.Generator, conditions: Array) -> Array:
        """Sample a code index for each of `conditions`: from that condition or, as noise, from all codes."""
        # A condition's codes are adjacent, so condition c has the quantiles from edges[c] to edges[c + 1].
        first_codes = np.searchsorted(self.condition, np.arange(len(self.is_chronic) + 1))
        edges = np.concatenate([[0], self.cumulative_frequency])[first_codes]
        condition_codes = self._find_codes_at(rng.uniform(edges[conditions], edges[conditions + 1]))

        is_noise = rng.random(len(conditions)) < _NOISE_FRACTION
        noise_codes = self.sample_codes(rng, len(conditions))
        return np.where(is_noise, noise_codes, condition_codes)
