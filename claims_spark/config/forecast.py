"""The `prediction.forecast` section."""

from datetime import date, timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from claims_spark.config.base import ConfigSection, OneOrMany


def _parse_iso_date(value: Any) -> Any:
    # pydantic would parse 20190101 as a Unix timestamp.
    return value if isinstance(value, date) else date.fromisoformat(str(value))


def _reject_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f"write the code as text, as in '{value}': a number loses its zeros")
    return value


IsoDate = Annotated[date, BeforeValidator(_parse_iso_date)]
CodeSelector = Annotated[str, BeforeValidator(_reject_number)]


class IndexEvent(ConfigSection):
    """The end of each encounter in a `setting`, with one of `codes` if any are given; or the first of `codes` alone."""

    #: The end of each encounter in one of these settings is an index date.
    setting: OneOrMany[str] = []
    #: With `setting`, the encounter must have one of these codes. Alone, their first record is the index date.
    codes: OneOrMany[CodeSelector] = []

    @field_validator("setting")
    @classmethod
    def _normalize_setting(cls, names: list[str]) -> list[str]:
        return [name.strip().lower() for name in names]

    @model_validator(mode="after")
    def _validate_not_empty(self) -> Self:
        if not self.setting and not self.codes:
            raise ValueError("give setting, as in {setting: inpatient}, or codes, as in {codes: ['585']}")
        return self

    @property
    def is_discharge(self) -> bool:
        return self.setting == ["inpatient"]

    @property
    def description(self) -> str:
        """A noun phrase without an article, such as `discharge with 428`."""
        codes = " or ".join(self.codes)
        if not self.setting:
            return f"first record of {codes}"
        encounter = "discharge" if self.is_discharge else f"{' or '.join(self.setting)} encounter"
        return f"{encounter} with {codes}" if codes else encounter


class ForecastConfig(ConfigSection):
    #: The last day whose claims are inputs, or up to 120 such days. Give either this or `index_event`.
    index_date: OneOrMany[IsoDate] = Field([], max_length=120)
    #: The event that gives each row its own index date. See docs/prediction.md#index-events.
    index_event: IndexEvent | None = None
    #: The index dates from this day on are the test, and models learn from earlier ones.
    test_from: IsoDate | None = None
    #: The length of the history that ends on the index date.
    lookback_days: int = Field(365, ge=1, le=36_500)
    #: The days between the index date and the horizon.
    gap_days: int = Field(0, ge=0, le=36_500)
    #: One horizon, or up to 12, as in `[30, 90, 365]`. One model serves them all.
    horizon_days: OneOrMany[Annotated[int, Field(ge=1, le=36_500)]] = Field([365], min_length=1, max_length=12)
    #: How many of the claims' last days are incomplete. It is estimated by default. See docs/input.md#completeness.
    run_out_days: int | None = Field(None, ge=0, le=3650)
    #: The longest break in coverage that still counts as enrolled.
    allowed_gap_days: int = Field(45, ge=0)

    @field_validator("index_date", "horizon_days")
    @classmethod
    def _sort_distinct(cls, values: list[Any]) -> list[Any]:
        return sorted(set(values))

    @model_validator(mode="after")
    def _validate_split(self) -> Self:
        if bool(self.index_date) == bool(self.index_event):
            raise ValueError("give either index_date or index_event" + (", not both" if self.index_date else ""))
        if self.index_event:
            return self
        if self.test_from and not self.test_dates:
            raise ValueError(f"no index_date is on or after test_from, {self.test_from}, so nothing could be tested")
        if not self.learning_dates:
            latest = self.test_dates[0] - timedelta(self.follow_up_days)
            raise ValueError(
                f"no horizon ends by {self.test_dates[0]}, the first test date, so there is no training data: "
                f"add an index_date of {latest} or earlier"
            )
        return self

    @property
    def max_horizon_days(self) -> int:
        return self.horizon_days[-1]

    @property
    def follow_up_days(self) -> int:
        """The days from an index date to the end of its longest horizon."""
        return self.gap_days + self.max_horizon_days

    def get_horizon_end(self, index_date: date) -> date:
        return index_date + timedelta(self.follow_up_days)

    @property
    def test_dates(self) -> list[date]:
        return [day for day in self.index_date if self.test_from and day >= self.test_from]

    @property
    def learning_dates(self) -> list[date]:
        """The training index dates: those whose horizon ends by the first test date."""
        test_dates = self.test_dates
        return [day for day in self.index_date if not test_dates or self.get_horizon_end(day) <= test_dates[0]]
