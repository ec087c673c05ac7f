"""The clinical plan's conditions, episodes, drugs and lab tests, which the YAML files of this package list."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Annotated, Any

import numpy as np
import yaml
from pydantic import BeforeValidator

from claims_spark.common.arrays import Array
from claims_spark.config.base import ConfigSection
from claims_spark.records.care_settings import OFFICE
from claims_spark.terminology.systems.registry import remove_dots


def _expand_codes(weighted_codes: str) -> list[str]:
    """Return the codes of a string such as `E11.9*2 E11.65` without dots, each repeated as often as its weight."""
    entries = (entry.partition("*") for entry in remove_dots(weighted_codes).split())
    return [code for code, _, weight in entries for _ in range(int(weight or 1))]


WeightedCodes = Annotated[list[str], BeforeValidator(_expand_codes)]


def sample_codes(rng: np.random.Generator, codes: Sequence[str], size: int) -> Array:
    """Sample `size` of `codes`, or return empty strings if there are none."""
    return rng.choice(np.array(codes or [""]), size)


class Cause(ConfigSection):
    """A reason for care, with its principal `diagnoses`, its secondary `related` ones and its `drugs` by probability.

    `rate` is that of a 50-year-old with no risk factor. It is multiplied by `per_decade` for each ten years of age, by
    the ratio of each of the member's `risk_factors`, and for a woman by `female_ratio` relative to a man. It is zero
    for another `sex`, outside the inclusive range `ages`, or without the condition that the cause `requires`.
    """

    rate: float
    per_decade: float = 1
    female_ratio: float = 1
    risk_factors: dict[str, float] = {}
    sex: str | None = None
    ages: tuple[int, int] = (0, 120)
    requires: str | None = None
    diagnoses: WeightedCodes
    related: WeightedCodes = []
    drugs: dict[str, float] = {}


class Condition(Cause):
    """A chronic condition, whose `rate` is its cumulative hazard. Its onset ends the condition that it `replaces`.

    `visits` and the HCPCS codes in `services` are annual counts. A member's severity, from 0 to 1, selects one of
    `diagnoses`, which run from mild to severe, and a value in each range of `labs`. It also scales `risk`, the mean
    log relative risk of acute illness.
    """

    visits: float
    risk: float = 0
    replaces: str | None = None
    services: dict[str, float] = {}
    labs: dict[str, tuple[float, float]] = {}


class Preparation(ConfigSection):
    """The office `visits` in the `days` before an operation or a birth."""

    days: int
    visits: int
    diagnoses: WeightedCodes


class Episode(Cause):
    """One encounter, whose `rate` is annual and, if it is `acute`, proportional to the member's risk.

    `settings`, `services` and `tests` have probabilities. An outpatient encounter bills `hcpcs`. A stay has a mean of
    `nights`, costs `price` times the median, and has the ICD-10-PCS `procedure` with probability `procedure_fraction`.
    `follow_up` has the diagnoses of the visit after the discharge.
    """

    acute: bool = False
    min_interval_days: int = 14
    settings: dict[str, float] = {OFFICE: 1}
    hcpcs: str = ""
    nights: float = 3
    price: float = 1
    procedure: str = ""
    procedure_fraction: float = 1
    services: dict[str, float] = {}
    tests: dict[str, float] = {}
    preparation: Preparation | None = None
    follow_up: WeightedCodes = ["Z09"]


class LabTest(ConfigSection):
    """A test whose healthy members' levels span `normal`. `noise` is the standard deviation of a result's log."""

    loinc: str
    unit: str
    normal: tuple[float, float]
    decimals: int = 0
    noise: float = 0.06


class Drug(ConfigSection):
    """A group of `ingredients`, of which a member takes one. `price` is for 30 days.

    Without `days_supply`, a member's fills are for 30 or 90 days. The onset of any of `contraindications` ends them.
    """

    price: float
    ingredients: list[str]
    days_supply: int | None = None
    contraindications: list[str] = []


class Catalog(ConfigSection):
    """The whole catalog. `prices` is by HCPCS code, and `ndcs` by ingredient."""

    conditions: dict[str, Condition]
    episodes: dict[str, Episode]
    tests: dict[str, LabTest]
    drugs: dict[str, Drug]
    prices: dict[str, float]
    ndcs: dict[str, list[str]]


def _read_yaml(name: str) -> Any:
    return yaml.safe_load(files(__package__).joinpath(f"{name}.yaml").read_text("utf-8"))


@cache
def load_catalog() -> Catalog:
    sections = {name: _read_yaml(name) for name in ("conditions", "episodes", "ndcs")}
    return Catalog.model_validate(sections | _read_yaml("services"))
