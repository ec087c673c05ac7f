"""Statistics of the 2 x 2 tables that count patients by whether they have code a and code b.

A table is defined by four patient counts: those with `both` codes, those `with_a`, those `with_b`, and the `total`.
Arrays have one value for each pair of codes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

Counts = NDArray[Any]
Statistics = NDArray[np.float64]

# The probability in each tail of a 95% interval, and its half-width in standard errors.
_TAIL = 0.025
_Z_95 = stats.norm.ppf(1 - _TAIL)
_SIGN_TEST_LEVEL = 0.01
# A tail is summed until a term is at most this fraction of the sum.
_TAIL_TOLERANCE = 1e-12
# The shrunken risk adds this pseudocount to each observed and each expected count.
_PSEUDOCOUNT = 5
# Stratification leaves residual confounding, which would be significant with enough patients. So an
# adjusted p-value tests against this relative risk, and not against 1.
_NULL_RELATIVE_RISK = 1.1
# The lower bound of an expected count, whose approximation can be negative.
_MIN_EXPECTED = 1e-6


@dataclass(frozen=True)
class Association:
    """The association statistics of each pair of codes.

    Attributes:
        expected: The number of patients with both codes under independence.
        relative_risk: The risk of b among patients with a, over its risk among those without. It is infinite if
            nobody has b without a.
        lower, upper: The bounds of its 95% interval. The lower one is always finite.
        shrunken_risk: The relative risk, shrunk towards 1 where the counts are small. It is always finite.
        phi: The correlation between having a and having b.
        p_value: One-sided, for a positive association.
    """

    expected: Statistics
    relative_risk: Statistics
    lower: Statistics
    upper: Statistics
    shrunken_risk: Statistics
    phi: Statistics
    p_value: Statistics


def _compute_log_choose(n: Counts, k: Counts) -> Statistics:
    """Return the logarithm of the binomial coefficient, which is minus infinity where k is outside 0 to n."""
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)


def _compute_upper_tail(min_overlap: Counts, with_a: Counts, with_b: Counts, total: Counts) -> Statistics:
    """Return the hypergeometric P(X >= min_overlap). The terms decrease only if that is at least the mean."""
    # P(X = k) = C(a, k) C(total - a, b - k) / C(total, b)
    overlap = min_overlap.copy()
    log_combinations = _compute_log_choose(with_a, overlap) + _compute_log_choose(total - with_a, with_b - overlap)
    term = np.exp(log_combinations - _compute_log_choose(total, with_b))
    tail = term.copy()

    # P(X = k + 1) = P(X = k) (a - k) (b - k) / ((k + 1) (total - a - b + k + 1))
    active = np.flatnonzero(term > 0)
    while len(active):
        k, a, b = overlap[active], with_a[active], with_b[active]
        term[active] *= (a - k) * (b - k) / ((k + 1) * (total[active] - a - b + k + 1))
        tail[active] += term[active]
        overlap[active] += 1
        active = active[term[active] > _TAIL_TOLERANCE * tail[active]]
    return tail


def compute_fisher_p_values(both: Counts, with_a: Counts, with_b: Counts, total: Counts) -> Statistics:
    """Return the one-sided p-value of Fisher's exact test: P(at least `both` patients have both codes).

    Each argument has one float for each table. The result is `scipy.stats.hypergeom.sf(both - 1, total, with_a,
    with_b)`, against which the `fisher` benchmark in benchmarks/embedding_kernels.py times it.
    """
    # Terms decrease only away from the mean, so a table below its mean is replaced by its complement:
    # P(at least `both` have a and b) = 1 - P(more than `with_a - both` have a and not b)
    is_above_mean = both * total >= with_a * with_b
    min_overlap = np.where(is_above_mean, both, with_a - both + 1)
    with_second = np.where(is_above_mean, with_b, total - with_b)
    tail = _compute_upper_tail(min_overlap, with_a, with_second, total)
    return np.clip(np.where(is_above_mean, tail, 1 - tail), 0, 1)


def _to_odds(probability: Statistics) -> Statistics:
    return probability / (1 - probability)


def _compute_exact_interval(both: Counts, with_b: Counts, expected: Counts) -> tuple[Statistics, Statistics]:
    """Return the 95% interval of the relative risk, from the Clopper-Pearson interval of P(a | b)."""
    lower = special.betaincinv(both, with_b - both + 1, _TAIL)
    upper = np.where(both < with_b, special.betaincinv(both + 1, with_b - both, 1 - _TAIL), 1)
    expected_odds = _to_odds(expected / with_b)
    return _to_odds(lower) / expected_odds, _to_odds(upper) / expected_odds


def _compute_risks(both: Counts, with_b: Counts, expected: Counts) -> tuple[Statistics, Statistics]:
    """Return the relative risk and the shrunken one: the odds that a patient with b has a, over the expected odds."""

    def compute_odds_ratio(pseudocount: int) -> Statistics:
        observed_odds = (both + pseudocount) / (with_b - both + pseudocount)
        return observed_odds * (with_b - expected + pseudocount) / (expected + pseudocount)

    return compute_odds_ratio(0), compute_odds_ratio(_PSEUDOCOUNT)


# An empty cell makes a statistic infinite or NaN, and it is reported as such.
@np.errstate(divide="ignore", invalid="ignore")
def compute_crude_association(both: Counts, with_a: Counts, with_b: Counts, total: int) -> Association:
    """Return the unstratified statistics, with Katz's interval where the risk is finite, and Fisher's test."""
    both, with_a, with_b = np.array([both, with_a, with_b], np.float64)
    expected = with_a * with_b / total
    risk, shrunken_risk = _compute_risks(both, with_b, expected)
    margin = np.exp(_Z_95 * np.sqrt(1 / both - 1 / with_a + 1 / (with_b - both) - 1 / (total - with_a)))
    lower = risk / margin
    is_infinite = np.isinf(risk)
    lower[is_infinite], _ = _compute_exact_interval(both[is_infinite], with_b[is_infinite], expected[is_infinite])
    phi = (both - expected) / np.sqrt(with_a * (1 - with_a / total) * with_b * (1 - with_b / total))
    p_value = compute_fisher_p_values(both, with_a, with_b, np.full(len(both), float(total)))
    return Association(expected, risk, lower, risk * margin, shrunken_risk, phi, p_value)


@np.errstate(divide="ignore", invalid="ignore")
def compute_adjusted_association(both: Counts, with_b: Counts, expected: Counts, variations: Counts) -> Association:
    """Return the statistics against an `expected` count that is adjusted for strata.

    `variations` is the product of the two codes' sums of squares within strata. The count is modeled as binomial among
    the patients with b. Its true tail is lighter, by Hoeffding's theorem, but only from one above the mean.
    """
    both, with_b = np.array([both, with_b], np.float64)
    expected = np.clip(expected, _MIN_EXPECTED, with_b)
    risk, shrunken_risk = _compute_risks(both, with_b, expected)
    lower, upper = _compute_exact_interval(both, with_b, expected)
    null_expected = _NULL_RELATIVE_RISK * expected
    null_rate = null_expected / (null_expected + with_b - expected)
    p_value = np.where(both > null_rate * with_b + 1, stats.binom.sf(both - 1, with_b, null_rate), 1)
    phi = np.where(variations > 0, (both - expected) / np.sqrt(variations), np.nan)
    return Association(expected, risk, lower, upper, shrunken_risk, np.clip(phi, -1, 1), p_value)


def compute_precedence(a_first: Counts, b_first: Counts) -> tuple[Counts, Counts]:
    """Return, for each pair, the fraction of patients who had a before b, and the code that usually comes first.

    The arguments count each pair's patients by the code that they had first. Patients who first had both on the same
    day are in neither, and the fraction is NaN if there are no others. The code is "a" or "b" where a two-sided sign
    test gives p < 0.01, and None elsewhere.
    """
    patients = a_first + b_first
    with np.errstate(invalid="ignore"):
        a_first_fraction = a_first / patients
    is_significant = 2 * stats.binom.cdf(np.minimum(a_first, b_first), patients, 0.5) < _SIGN_TEST_LEVEL
    first_code = np.full(len(patients), None, dtype=object)
    first_code[is_significant & (a_first > b_first)] = "a"
    first_code[is_significant & (b_first > a_first)] = "b"
    return a_first_fraction, first_code
