"""The `prediction.population` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from claims_spark.config.base import ConfigSection, OneOrMany
from claims_spark.config.forecast import CodeSelector

_SEX_BY_SPELLING = {"f": "F", "female": "F", "m": "M", "male": "M"}


def _normalize_value(value: Any) -> Any:
    # YAML parses an unquoted number or boolean, and a patient table's values are strings.
    return str(value).strip().lower() if isinstance(value, str | int | float) else value


class PopulationConfig(ConfigSection):
    """The criteria that a patient must all meet on an index date. The default has none."""

    #: The lowest age on the index date, in whole years.
    min_age: int | None = Field(None, ge=0)
    #: The highest age on the index date, inclusive.
    max_age: int | None = Field(None, ge=0)
    #: `female` and `male` are accepted too.
    sex: Literal["F", "M"] | None = None
    #: Codes, written as in a target, of which one must be in the look-back.
    codes: OneOrMany[CodeSelector] = []
    #: The allowed values of each column, in any letter case.
    attributes: dict[str, OneOrMany[Annotated[str, BeforeValidator(_normalize_value)]]] = {}

    @field_validator("sex", mode="before")
    @classmethod
    def _normalize_sex(cls, value: Any) -> Any:
        return _SEX_BY_SPELLING.get(str(value).strip().lower(), value)

    @model_validator(mode="after")
    def _validate_criteria(self) -> Self:
        if self.min_age is not None and self.max_age is not None and self.min_age > self.max_age:
            raise ValueError(f"min_age, {self.min_age}, is above max_age, {self.max_age}, so nobody could match")
        for name, values in self.attributes.items():
            if not values:
                raise ValueError(f"attributes.{name} has no value, so nobody could match: list the values to keep")
        return self
