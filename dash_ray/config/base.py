"""What all groups of settings share: strictness, and errors that name the remedy."""

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dash_ray.errors import UserError

Item = TypeVar("Item")


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


def lower_case(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


PathText = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
CommaList = Annotated[tuple[Item, ...], BeforeValidator(_split_commas)]
Word = Annotated[Item, BeforeValidator(lower_case)]


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"


class Settings(BaseModel):
    """Each field is a YAML key, a flag and a keyword of the API; its docstring is its help."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError("\n".join(cls._explain(error))) from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy that still knows which settings were given."""
        return self.parse(self.given() | changes)

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    @classmethod
    def _explain(cls, error: ValidationError) -> Iterable[str]:
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            key = str(problem["loc"][0]) if problem["loc"] else ""
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                yield f"Unknown setting {key}: {suggest(key, cls.model_fields)}"
            elif problem["type"] == "missing":
                yield f"{key} is required."
            elif key:
                problems.setdefault(f"{key} is {problem['input']!r:.80}", []).append(reason)
            else:
                yield reason
        yield from (f"{fact}: {'; or '.join(reasons)}" for fact, reasons in problems.items())
