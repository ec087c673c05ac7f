"""The base class and shared types of the config sections."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from claims_spark.errors import format_suggestion


def _to_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


Item = TypeVar("Item")
OneOrMany = Annotated[list[Item], BeforeValidator(_to_list)]
ExecutionMode = Literal["auto", "driver", "cluster"]


class ConfigSection(BaseModel):
    """An immutable config section that rejects unknown keys. Each field's `#:` comment is its entry in the manual."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values if isinstance(values, dict) else ():
            if key not in valid_keys:
                raise ValueError(f"unknown key {key}{format_suggestion(str(key), valid_keys)}")
        return {} if values is None else values

    def reset_keys(self, *keys: str) -> Self:
        """Return a copy with `keys` reset to their defaults, for the cache key of a stage that does not use them."""
        return self.model_copy(update={key: type(self).model_fields[key].default for key in keys})
