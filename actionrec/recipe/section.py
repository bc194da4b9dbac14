"""The base of every part of a recipe."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from actionrec.errors import unknown_name


class Section(BaseModel):
    """Typed, immutable settings that refuse an unknown field and name the nearest one."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, values: Any) -> Any:
        if isinstance(values, dict) and cls.model_config["extra"] == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for name in values:
                if name not in known:
                    raise ValueError(unknown_name("field", str(name), known))
        return values
