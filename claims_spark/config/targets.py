"""The outcomes in `prediction.targets`."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from claims_spark.config.base import ConfigSection, OneOrMany


class Target(ConfigSection):
    """An outcome: `codes`, care in a `setting`, a cost, or `death`. `setting` also restricts codes or a cost."""

    #: The target's name. For a target with codes, the default is the codes joined by `+`.
    name: str = Field(min_length=1)
    #: Prefixes, ranges, groups or drugs.
    codes: OneOrMany[str] = []
    #: Whether patients who had the codes before stay in a forecast.
    recurrent: bool = False
    #: Care in any of these settings. Beside codes or a cost, it restricts them.
    setting: OneOrMany[str] = []
    #: The outcome is a cost in the horizon above this amount.
    cost_above: float | None = Field(None, ge=0)
    #: `total` forecasts the horizon's cost as a number.
    cost: Literal["total"] | None = None
    #: The outcome is death in the horizon.
    death: bool = False
    #: With `setting: inpatient`, only unplanned stays count. It needs ICD diagnoses. See
    #: docs/prediction.md#unplanned-admissions.
    unplanned: bool = False
    #: With `cost: total`, the most that one member's cost counts for in a horizon.
    cap: float | None = Field(None, gt=0)
    #: With `cost: total`, the annual rise in prices, such as 0.08. It is estimated by default, and 0 turns it off.
    trend: float | None = Field(None, gt=-1, le=1)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, int | float):
            raise ValueError(f"write the code as text, as in '{value}': a number loses its zeros")
        values = value if isinstance(value, dict) else {"codes": value}
        codes = values.get("codes")
        if not codes:
            return values
        return {"name": "+".join(map(str, codes if isinstance(codes, list | tuple) else [codes]))} | values

    @field_validator("setting")
    @classmethod
    def _normalize_setting(cls, names: list[str]) -> list[str]:
        return [name.strip().lower() for name in names]

    @model_validator(mode="after")
    def _validate_outcome(self) -> Self:
        outcomes = [bool(self.codes), self.cost_above is not None, self.is_amount, self.death]
        if sum(outcomes) > 1:
            raise ValueError(f"the target {self.name} may have only one of codes, cost_above, cost and death")
        if not any(outcomes) and not self.setting:
            raise ValueError(f"the target {self.name} needs codes, setting, cost_above, cost or death")
        if self.death and self.setting:
            raise ValueError(f"the target {self.name} is death, which has no setting")
        if self.recurrent and not self.codes:
            raise ValueError(f"the target {self.name} has no codes, so leave out recurrent, which has no effect")
        for key in ("cap", "trend"):
            if getattr(self, key) is not None and not self.is_amount:
                raise ValueError(f"the target {self.name} has {key}, which needs cost: total")
        if self.unplanned and self.setting != ["inpatient"]:
            raise ValueError(f"the target {self.name} has unplanned, which needs setting: inpatient")
        return self

    @property
    def is_amount(self) -> bool:
        """True for a regression target, and False for a classification target."""
        return self.cost is not None

    @property
    def requires_amounts(self) -> bool:
        return self.is_amount or self.cost_above is not None

    @property
    def is_onset(self) -> bool:
        """True if a patient with a prior occurrence of the target is not at risk."""
        return bool(self.codes) and not self.recurrent


class CaseRule(ConfigSection):
    #: The number of days with the target that make a case.
    min_days: int = Field(1, ge=1)
    #: The least gap between those days.
    days_apart: int = Field(1, ge=1)
