"""The base class of typed settings, which rejects unknown names."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pixpoint.errors import InputError, make_unknown_name_error


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    # For each setting added since format 1, the value that reproduces the earlier behaviour.
    # Each class lists only its own settings.
    before_added: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def complete_stored_values(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `stored` settings of a model or run, with `before_added` values for those added since."""
        values: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            values.update(vars(base).get("before_added", {}))
        return values | dict(stored)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        if not isinstance(values, Mapping):
            raise InputError(f"{source}: expected 'key: value' entries, found {values!r}.")
        for key in values:
            if key not in cls.model_fields:
                raise InputError(f"{source}: {make_unknown_name_error('setting', str(key), cls.model_fields)}")
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            first = error.errors()[0]
            name = f"{first['loc'][0]}: " if first["loc"] else ""
            given = "" if first["type"] == "missing" or not name else f" (given: {first['input']!r})"
            raise InputError(f"{source}: {name}{first['msg']}{given}.") from error
