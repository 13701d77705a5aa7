"""Base class for settings that users type: strict about keys, with errors that name them."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from torchreid_occ.errors import UserError, unknown

Share = Annotated[float, Field(ge=0, le=1)]
# A single value stands for a list of one.
type Several[T] = Annotated[
    list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def dotted_keys(cls) -> list[str]:
        """Every dotted key below this class."""
        keys = []
        for name, field in cls.model_fields.items():
            if isinstance(field.default, Settings):
                keys += [f"{name}.{key}" for key in field.default.dotted_keys()]
            else:
                keys.append(name)
        return keys

    @classmethod
    def parse(cls, values: Mapping[str, Any], kind: str) -> Self:
        """`values` converted to the declared types. `kind` says what a key is called in errors."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(part for part in fault["loc"] if isinstance(part, str))
            if fault["type"] == "extra_forbidden":
                siblings = [name for name in cls.dotted_keys() if name.startswith(key.partition(".")[0] + ".")]
                raise unknown(kind, key, siblings or cls.model_fields) from None
            reason = fault["msg"].removeprefix("Value error, ")
            raise UserError(f"Bad value {fault['input']!r} for {kind} '{key}': {reason}.") from None
