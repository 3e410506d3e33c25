"""The types of single values in `params.yaml`, with the messages for invalid ones."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PlainValidator, TypeAdapter

from ovd.pipeline.config.proposer_files import IMPORTED, list_proposer_paths
from ovd.pipeline.runtime.errors import suggest_nearest

AUTO = "auto"  # the value of a setting that follows from the data


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _validate_choice(value: Any, choices: Sequence[str]) -> Any:
    if value not in choices:
        raise ValueError(f"should be one of {', '.join(choices)}. {suggest_nearest(str(value), choices)}")
    return value


def require_choice(*choices: str) -> BeforeValidator:
    """Return a validator that accepts only `choices`, and suggests the nearest one."""
    return BeforeValidator(lambda value: _validate_choice(value, choices))


def _validate_proposer(value: Any) -> Any:
    return _validate_choice(value, [*list_proposer_paths(), IMPORTED])


def _accept_auto(number_type: Any, description: str) -> PlainValidator:
    """Return a validator that accepts `AUTO` or a `number_type`, and names `description` in its one error."""

    def validate_value(value: Any) -> Any:
        if isinstance(value, str) and value.strip().lower() == AUTO:
            return AUTO
        try:
            return TypeAdapter(number_type, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
        except ValueError:
            raise ValueError(f"should be {AUTO}, or {description}") from None

    return PlainValidator(validate_value)


def _validate_prompt(text: str) -> str:
    if "{name}" not in text:
        raise ValueError("should contain {name}")
    return text


NumericSetting = BeforeValidator(_reject_boolean)
Count = Annotated[int, Field(gt=0), NumericSetting]
Whole = Annotated[int, Field(ge=0, lt=2**32), NumericSetting]
Weight = Annotated[float, Field(ge=0), NumericSetting]
Positive = Annotated[float, Field(gt=0), NumericSetting]
Score = Annotated[float, Field(ge=0, le=1), NumericSetting]
Side = Annotated[int, Field(ge=32, le=8192), NumericSetting]
Prompt = Annotated[str, AfterValidator(_validate_prompt)]
Name = Annotated[str, Field(pattern=r"\S", coerce_numbers_to_str=True)]


def _validate_steps(value: Any) -> int | str:
    match = re.fullmatch(r"\s*(\d{1,6}(?:\.\d+)?)\s*epochs?\s*", str(value), flags=re.IGNORECASE)
    if match:
        return f"{match[1]} epochs" if float(match[1]) else 0
    try:
        return TypeAdapter(Whole).validate_python(value)
    except ValueError:
        raise ValueError("should be a whole number from 0 on, or passes over the images such as '3 epochs'") from None


def _validate_ascending(sides: tuple[int, int]) -> tuple[int, int]:
    if sides[0] > sides[1]:
        raise ValueError("should be the least and then the greatest shorter side")
    return sides


def _validate_zoom(factors: tuple[float, float]) -> tuple[float, float]:
    if factors[0] > factors[1]:
        raise ValueError("should be the minimum and then the maximum factor")
    return factors


Jitter = Annotated[tuple[Side, Side], AfterValidator(_validate_ascending)]
ZoomFactor = Annotated[float, Field(ge=0.1, le=10), NumericSetting]
Zoom = Annotated[tuple[ZoomFactor, ZoomFactor], AfterValidator(_validate_zoom)]
Steps = Annotated[int | str, PlainValidator(_validate_steps)]
ProposerName = Annotated[str, BeforeValidator(_validate_proposer)]
LearningRate = Annotated[float | Literal["auto"], _accept_auto(Positive, "a number above 0")]
PatchCount = Annotated[
    int | Literal["auto"] | None,
    _accept_auto(Annotated[Count, Field(ge=4, le=576)] | None, "a whole number from 4 to 576, or null"),
]
TileSize = Annotated[
    int | Literal["auto"] | None,
    _accept_auto(Annotated[Count, Field(ge=128, le=65536)] | None, "a side from 128 to 65536 pixels, or null"),
]
