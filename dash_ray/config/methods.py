"""The methods that can be named, and the settings that each one reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeFloat, PositiveFloat

from dash_ray.config.base import Settings, Word, lower_case, suggest

ADAPTIVE_RADIUS = 0.3
STANDARD_RADIUS = 0.05


@dataclass(frozen=True)
class MethodInfo:
    implementation: str
    """`module:Class`, imported only by the workers."""
    settings: tuple[str, ...] = ()
    """The fields of MethodSettings that it reads."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its own values for settings that the user leaves open."""
    learners: Callable[[Any], int] = lambda config: config.members
    """How many networks train at once."""


SHARPNESS = ("adaptive", "rho1")
DIVERSITY = ("form", "rho2", "tau", "gamma_c")

METHODS = {
    "sgd": MethodInfo("dash_ray.methods.base:Method"),
    "sam": MethodInfo("dash_ray.methods.sam:Sam", SHARPNESS),
    "dash": MethodInfo("dash_ray.methods.dash:Dash", SHARPNESS + DIVERSITY),
}


def _known_method(name: str) -> str:
    if (name := lower_case(name)) not in METHODS:
        raise ValueError(f"unknown method; {suggest(name, METHODS)}")
    return name


MethodName = Annotated[str, AfterValidator(_known_method)]


class MethodSettings(Settings):
    method: MethodName = "dash"
    """sgd, sam or dash."""

    adaptive: bool = True
    """Scale each weight's perturbation by its size (adaptive SAM)."""

    rho1: NonNegativeFloat | None = None
    """Radius of the step towards higher loss. Default: 0.3 if adaptive, else 0.05."""

    form: Word[Literal["combined", "two_radius"]] = "combined"
    """How DASH adds diversity: combined (2 backward passes) or two_radius (3)."""

    rho2: float | None = None
    """Radius of the diversity step; negative reverses it. Default: rho1."""

    tau: PositiveFloat = 0.5
    """Temperature of the non-target logits."""

    gamma_c: float | Word[Literal["adaptive"]] = "adaptive"
    """Weight of the divergence in the combined form: a number, or adaptive to set it each epoch
    from rho2 / rho1."""

    @property
    def info(self) -> MethodInfo:
        return METHODS[self.method]

    def _method_defaults(self) -> dict[str, Any]:
        radius = ADAPTIVE_RADIUS if self.adaptive else STANDARD_RADIUS
        rho2 = radius if self.rho1 is None else self.rho1
        return {"rho1": radius, "rho2": rho2, **self.info.defaults}

    def _unread(self) -> set[str]:
        unread = set(MethodSettings.model_fields) - {"method", *self.info.settings}
        if self.form == "two_radius":
            unread.add("gamma_c")
        elif self.gamma_c != "adaptive":
            unread.add("rho2")
        return unread
