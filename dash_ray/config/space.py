"""A search space: the options of each setting that is searched."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Protocol, Self

from pydantic import create_model, model_validator

from dash_ray.config.base import Settings, suggest
from dash_ray.config.data import DataSettings
from dash_ray.config.methods import METHODS
from dash_ray.config.train import RunSettings, TrainConfig
from dash_ray.errors import UserError

GATES = (
    *("method", "model", "pretrained", "members", "optimizer", "schedule"),
    *("branched", "adaptive", "form", "gamma_c"),
)
"""These decide whether later settings have any effect, so they are sampled first."""
FIXED = {*RunSettings.model_fields, *DataSettings.model_fields} - {"augment", "image_size"}
"""These do not change the ensemble, or would change the images that it is scored on."""


class Range(Settings):
    low: float
    high: float
    log: bool = False
    when: dict[str, Any] = {}  # noqa: RUF012
    """Values that other settings must have for this option to be offered."""
    times: str | None = None
    """Another setting, of which this one is a multiple."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"the range is empty, as low ({self.low:g}) is not below high.")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0.")
        return self


class Chooser(Protocol):
    """The part of Optuna's trial that a space needs."""

    def suggest_categorical(self, name: str, choices: Sequence[str]) -> Any: ...

    def suggest_float(self, name: str, low: float, high: float, *, log: bool) -> float: ...

    def suggest_int(self, name: str, low: int, high: int, *, log: bool) -> int: ...


@dataclass(frozen=True)
class Space:
    base: TrainConfig
    options: dict[str, list[Any]]
    """Constants and ranges by setting, in the order of sampling."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], base: TrainConfig) -> "Space":
        options = {key: _options(key, value) for key, value in values.items()}
        ordered = {key: options[key] for key in _sampling_order(options)}
        try:
            for key, its_options in ordered.items():
                _check_values(key, its_options, base)
        except UserError as error:
            raise UserError(f"In the search space, {error}") from None
        return cls(base, ordered)

    def dump(self) -> dict[str, Any]:
        return {
            key: [x.given() if isinstance(x, Range) else x for x in options]
            for key, options in self.options.items()
        }

    def most_trials(self, wanted: int) -> int:
        """A grid ends once it is used up."""
        if any(isinstance(x, Range) for options in self.options.values() for x in options):
            return wanted
        return min(wanted, math.prod(map(len, self.options.values())))

    @property
    def shared_epochs(self) -> int:
        """How many epochs, from the first, are the same in all trials of one size."""
        if self.base.method not in METHODS:  # whose class may read any setting at any time
            return 0
        late = {"members", *self.base.info.settings} - {"sharp_from"}
        return self.base.plain_epochs if late.issuperset(self.options) else 0

    def probes(self) -> list[TrainConfig]:
        """A config for each constant and each end of a range, as far as it suits the base."""
        configs: list[TrainConfig] = []
        for key, options in self.options.items():
            configs += filter(None, (self._with({key: value}) for value in _extremes(options)))
        return configs

    def sample(self, chooser: Chooser, classes: int) -> dict[str, Any] | None:
        """Values for the settings that have an effect; None if they cannot be combined."""
        values: dict[str, Any] = {}
        for key in self.options:
            if (config := self._with(values)) is None:
                return None
            if key not in config.unused(classes):
                values |= self._choose(key, config.resolved(), chooser)
        if (config := self._with(values)) is None:
            return None
        unused = config.unused(classes)
        return {key: value for key, value in values.items() if key not in unused}

    def _choose(self, key: str, config: TrainConfig, chooser: Chooser) -> dict[str, Any]:
        offered = {
            f"range {i}" if isinstance(x, Range) else repr(x): x
            for i, x in enumerate(self.options[key])
            if not isinstance(x, Range)
            or all(_checked(k, getattr(config, k)) == _checked(k, v) for k, v in x.when.items())
        }
        if not offered:
            return {}
        label = next(iter(offered))
        if len(offered) > 1:
            # Optuna needs a parameter's choices to be the same in every trial.
            whole = len(offered) == len(self.options[key])
            name = key if whole else f"{key}: {', '.join(offered)}"
            label = chooser.suggest_categorical(name, list(offered))
        if not isinstance(option := offered[label], Range):
            return {key: _checked(key, option)}
        name = key if len(self.options[key]) == 1 else f"{key}: {label}"
        if type(_checked(key, option.high)) is int:
            value: float = chooser.suggest_int(
                name, int(option.low), int(option.high), log=option.log
            )
        else:
            value = chooser.suggest_float(name, option.low, option.high, log=option.log)
        return {key: value * getattr(config, option.times) if option.times else value}

    def _with(self, values: Mapping[str, Any]) -> TrainConfig | None:
        try:
            return self.base.replace(**values)
        except UserError:
            return None


@cache
def _alone(key: str) -> type[Settings]:
    field = TrainConfig.model_fields[key]
    return create_model(key, __base__=Settings, **{key: (field.annotation, field)})  # type: ignore[call-overload]


def _checked(key: str, value: Any) -> Any:
    """As the setting's own type, such as 0.001 for the text 1e-3, whatever the others are."""
    return _alone(key).parse({key: value}).given()[key]


def _options(key: str, value: Any) -> list[Any]:
    if key not in TrainConfig.model_fields:
        known = set(TrainConfig.model_fields) - FIXED
        raise UserError(f"Unknown setting {key} in the search space: {suggest(key, known)}")
    if key in FIXED:
        raise UserError(
            f"{key} cannot be searched: it is the same for all trials. Give it as a flag."
        )
    if value == []:
        raise UserError(f"In the search space, {key} has no options.")
    try:
        listed = value if isinstance(value, list) else [value]
        return [Range.parse(x) if isinstance(x, dict) else x for x in listed]
    except UserError as error:
        raise UserError(f"In the search space, {key}: {error}") from None


def _check_values(key: str, options: Sequence[Any], base: TrainConfig) -> None:
    for value in _extremes(options):
        _checked(key, value)
    for option in (x for x in options if isinstance(x, Range)):
        for other, value in option.when.items():
            _checked(other, value)
        if option.times and type(getattr(base.resolved(), option.times)) not in (int, float):
            raise UserError(f"{option.times} is not a number, so {key} cannot be a multiple of it.")


def _extremes(options: Sequence[Any]) -> Iterator[Any]:
    for option in options:
        yield from (option.low, option.high) if isinstance(option, Range) else (option,)


def _sampling_order(options: Mapping[str, list[Any]]) -> list[str]:
    gates = [key for key in GATES if key in options]
    needs = {key: gates[: gates.index(key)] if key in gates else gates[:] for key in options}
    for key, its_options in options.items():
        for option in (x for x in its_options if isinstance(x, Range)):
            for other in (*option.when, *filter(None, [option.times])):
                if other not in TrainConfig.model_fields:
                    hint = suggest(other, TrainConfig.model_fields)
                    raise UserError(f"In the search space, {key} depends on {other}: {hint}")
                needs[key] += [other] * (other in options)
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = " and ".join(sorted(set(error.args[1])))
        raise UserError(f"In the search space, {circle} depend on each other.") from None
