"""CMS-HCC and HHS-HCC risk scores, computed by the `risk-adjustment-model` package, which is imported on first use."""

import copy
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from claims_spark.common.hashing import compute_digest
from claims_spark.common.locked_cache import LockedCache
from claims_spark.terminology.gem_crosswalk import get_gem_equivalents
from claims_spark.terminology.successions import get_subdivisions
from claims_spark.terminology.systems.registry import HCPCS, ICD9, ICD10CM, NDC, Code, get_code_system

PACKAGE_NAME = "risk-adjustment-model"
_DIAGNOSIS = "diag"
#: The package's name for the codes of each system.
_CODE_TYPES = {ICD10CM: _DIAGNOSIS, NDC: "ndc", HCPCS: "proc"}
_MAX_CACHED_PROFILES = 2**18
#: Each age or sex edit of a diagnosis applies to at least one of these.
_PROBE_DEMOGRAPHICS = ((0, "M"), (1, "F"), (10, "M"), (19, "F"), (30, "M"), (70, "F"))
_PROBE_MEMBER_COUNT = 499


class MappedCode(NamedTuple):
    """A code of the package's tables, its `categories`, and whether an age or sex edit can change them."""

    code_type: str
    code: str
    categories: tuple[str, ...] = ()
    has_edits: bool = False


class HccModel(ABC):
    """One year's edition of a model. Scores are raw: before normalization and any payment adjustment."""

    name: ClassVar[str]
    description: ClassVar[str]
    #: The year of the tables that a newly trained model uses.
    default_year: ClassVar[int]
    _package_class: ClassVar[str]
    #: The ages from which the model scores conditions differently.
    segment_ages: ClassVar[tuple[int, ...]]

    def __init__(self, year: int) -> None:
        import risk_adjustment_model

        self._model = getattr(risk_adjustment_model, self._package_class)(year)
        self._files = self._model.reference_files
        self._condition_scores: dict[Hashable, float] = {}
        self.map_code = cache(self._map_code)
        self.get_demographic_score = cache(lambda age, sex: self._compute_package_score(age, sex, ()))

    @abstractmethod
    def _call_package(self, age: int, sex: str, codes_by_type: dict[str, list[str]]) -> Any:
        """Return the package's result for one member."""

    def _compute_package_score(self, age: int, sex: str, codes: Sequence[MappedCode]) -> float:
        codes_by_type = defaultdict(list)
        for code in codes:
            codes_by_type[code.code_type].append(code.code)
        return float(self._call_package(age, sex, codes_by_type).score_raw)

    def _find_equivalent(self, weights: dict[str, float]) -> MappedCode | None:
        """Return one of the ICD-10-CM codes whose categories have over half of the `weights`, if any have."""
        totals: dict[tuple[str, ...], float] = defaultdict(float)
        matches = {}
        for code in sorted(weights, key=lambda code: (weights[code], code)):
            if match := self.map_code((ICD10CM, code)):
                totals[match.categories] += weights[code]
                matches[match.categories] = match
        half = sum(weights.values()) / 2
        return next((matches[key] for key, total in totals.items() if round(total - half, 6) > 0), None)

    def _probe_edits(self, diagnosis: str) -> list[list[str] | None]:
        return [self._model._age_sex_edits(sex, age, diagnosis) for age, sex in _PROBE_DEMOGRAPHICS]

    def _map_code(self, code: Code) -> MappedCode | None:
        """Return `code` as the package has it, or None if it has no category.

        A full-length ICD-9-CM code is represented by its equivalents, and a retired code by its subdivisions.
        """
        system, value = code
        if system == ICD9:
            is_truncated = get_code_system(ICD9).has_subdivisions(value)
            return None if is_truncated else self._find_equivalent(get_gem_equivalents(code))
        code_type = _CODE_TYPES.get(system, "")
        if categories := self._files.category_map.get(code_type, {}).get(value):
            return MappedCode(code_type, value, tuple(categories), system == ICD10CM and any(self._probe_edits(value)))
        return self._find_equivalent({subdivision: 1.0 for _, subdivision in get_subdivisions(code)})

    def compute_condition_score(self, age: int, sex: str, codes: Sequence[MappedCode]) -> float:
        """Return what `codes` add to `get_demographic_score(age, sex)`. `sex` is F or M.

        It depends only on the categories, the sex and the age segment, so the package scores one member of each such
        profile.
        """
        categories: set[str] = set()
        for code in codes:
            categories.update((code.has_edits and self._model._age_sex_edits(sex, age, code.code)) or code.categories)
        profile = (bisect_right(self.segment_ages, age), sex, *sorted(categories))
        condition_score = self._condition_scores.get(profile)
        if condition_score is None:
            if len(self._condition_scores) >= _MAX_CACHED_PROFILES:
                self._condition_scores.clear()
            difference = self._compute_package_score(age, sex, codes) - self.get_demographic_score(age, sex)
            # Rounding removes the floating-point error, which depends on the member who represents the profile.
            condition_score = round(difference, 6)
            self._condition_scores[profile] = condition_score
        return condition_score

    def get_category_names(self, code: Code) -> list[str]:
        """Return the categories of a diagnosis before hierarchies and edits, as in `HHS_HCC130 Heart Failure`."""
        match, definitions = self.map_code(code), self._files.category_definitions
        categories = match.categories if match else ()
        return [f"{key} {definitions[key]['descr']}" for key in categories if key in definitions]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the package's tables, and of its edits and scores for probe members who cover every diagnosis."""
        files = self._files
        codes = [MappedCode(_DIAGNOSIS, code) for code in sorted(files.category_map[_DIAGNOSIS])]
        edits = [self._probe_edits(code.code) for code in codes]
        scores = [
            round(self._compute_package_score(index % 100, "FM"[index % 2], codes[index::_PROBE_MEMBER_COUNT]), 6)
            for index in range(_PROBE_MEMBER_COUNT)
        ]
        return compute_digest([files.category_map, files.category_weights, files.hierarchy_definitions, edits, scores])


class CmsHccModel(HccModel):
    """V28, for a member in the community without Medicaid: aged from 65, and disabled before."""

    name = "cms_hcc"
    description = "CMS-HCC"
    default_year = 2026
    _package_class = "MedicareModelV28"
    segment_ages = (65,)

    def _call_package(self, age: int, sex: str, codes_by_type: dict[str, list[str]]) -> Any:
        entitlement, population = ("0", "CNA") if age >= self.segment_ages[0] else ("1", "CND")
        return self._model.score(sex, entitlement, False, codes_by_type[_DIAGNOSIS], age=age, population=population)


class _ConstantNamespace(SimpleNamespace):
    """A namespace on which an assignment has no effect."""

    def __setattr__(self, name: str, value: Any) -> None:
        pass


class HhsHccModel(HccModel):
    """V08, for a whole year in a silver plan without cost-sharing reductions. Drugs count for adults."""

    name = "hhs_hcc"
    description = "HHS-HCC"
    # The tables of 2026 lack the codes that were valid until October 2025, such as G35.
    default_year = 2025
    _package_class = "CommercialModelV08"
    segment_ages = (1, 2, 21)

    def __init__(self, year: int) -> None:
        super().__init__(year)
        self._segment_models = [self._build_segment_model(age) for age in (0, *self.segment_ages)]

    def _build_segment_model(self, age: int) -> Any:
        """Return a copy of the package's model that keeps the coefficients of `age`.

        The original selects them again in every call, which takes most of its time and is not thread-safe.
        """
        self._model.score("F", "Silver", 1, 365, age=age)
        model = copy.copy(self._model)
        model.model_group_reference_files = _ConstantNamespace(**vars(self._model.model_group_reference_files))
        model.reference_files = SimpleNamespace(**vars(self._files) | {"category_weights": {}})
        return model

    def _call_package(self, age: int, sex: str, codes_by_type: dict[str, list[str]]) -> Any:
        model = self._segment_models[bisect_right(self.segment_ages, age)]
        diagnoses, drugs, procedures = (codes_by_type[code_type] for code_type in _CODE_TYPES.values())
        return model.score(sex, "Silver", 1, 365, diagnoses, drugs, procedures, age=age)


HCC_MODELS: dict[str, type[HccModel]] = {model.name: model for model in (CmsHccModel, HhsHccModel)}


@LockedCache
def load_hcc_model(name: str, year: int) -> HccModel:
    """Return the model `name`. The package raises ValueError if it has no tables for `year`."""
    return HCC_MODELS[name](year)


def find_hcc_names(diagnosis: Code) -> list[str]:
    """Return the categories of `diagnosis` in both models."""
    models = (load_hcc_model(name, model.default_year) for name, model in HCC_MODELS.items())
    return [name for model in models for name in model.get_category_names(diagnosis)]
