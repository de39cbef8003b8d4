"""The methods that can be named, and the settings that each one reads."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from dash_ray.config.base import CommaList, Settings, Word, lower_case, suggest

ADAPTIVE_RADIUS = 2.0
STANDARD_RADIUS = 0.05

Share = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class MethodInfo:
    implementation: str
    """`module:Class`, imported only by the workers."""
    settings: tuple[str, ...] = ()
    """The fields of MethodSettings that it reads."""
    defaults: Callable[[int], Mapping[str, Any]] = lambda members: {}
    """Its own values for settings that the user leaves open."""
    lr_scale: float = 1
    """Its default rate, as a multiple of the optimiser's."""
    trajectory: bool = False
    """Whether the members are states of one network, on a schedule of the method's own."""
    one_model: bool = False
    """Whether all members must have the same architecture."""


def _delta(members: int) -> float:
    return (0.1, 0.1, 0.15, 0.2, 0.22, 0.25)[min(members, 6) - 1]


SHARPNESS = ("adaptive", "rho1", "scale_by_fit", "sharp_from")
DIVERSITY = ("form", "rho2", "tau", "gamma_c")
SPARSITY = ("sparsity", "prune_share", "prune_every")
BOTTLENECK = ("branched", "log_beta", "log_beta_at")
DISCRIMINATOR = ("discriminator_lr", "negatives")

METHODS = {
    "sgd": MethodInfo("dash_ray.methods.base:Method", ("branched",)),
    "sam": MethodInfo("dash_ray.methods.sam:Sam", SHARPNESS),
    "dash": MethodInfo("dash_ray.methods.dash:Dash", (*SHARPNESS, *DIVERSITY, "gamma")),
    "deep_ensemble": MethodInfo("dash_ray.methods.deep_ensemble:DeepEnsemble", ("branched",)),
    "snapshot": MethodInfo(
        "dash_ray.methods.snapshot:Snapshot", lr_scale=2, trajectory=True, one_model=True
    ),
    "fge": MethodInfo("dash_ray.methods.fge:Fge", ("lead_in",), trajectory=True, one_model=True),
    "dst": MethodInfo(
        "dash_ray.methods.dst:Dst",
        SPARSITY,
        lambda members: {"schedule": "step", "milestones": (0.5, 0.75), "lr_decay": 0.1},
    ),
    "edst": MethodInfo(
        "dash_ray.methods.edst:Edst",
        (*SPARSITY, "lead_in", "escape_share", "keep_best"),
        lambda members: {"lead_in": round(1.5 / (1.5 + members), 4)},
        trajectory=True,
        one_model=True,
    ),
    "adp": MethodInfo("dash_ray.methods.adp:Adp", ("branched", "entropy_weight", "log_det_weight")),
    "ceb": MethodInfo("dash_ray.methods.ceb:Ceb", BOTTLENECK),
    "cebr": MethodInfo(
        "dash_ray.methods.dice:Cebr",
        (*BOTTLENECK, *DISCRIMINATOR, "delta"),
        lambda members: {"delta": _delta(members) / 2},
        one_model=True,
    ),
    "dice": MethodInfo(
        "dash_ray.methods.dice:Dice", (*BOTTLENECK, *DISCRIMINATOR, "delta"), one_model=True
    ),
}


def _known_method(name: str) -> str:
    if ":" in name:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", name := name.strip()) or ".py:" in name:
            raise ValueError("for the class Mine in methods/mine.py, write methods.mine:Mine")
    elif (name := lower_case(name)) not in METHODS:
        raise ValueError(f"unknown method; {suggest(name, METHODS)}")
    return name


def _as_assignments(options: Any) -> Any:
    if not isinstance(options, Mapping):
        return options
    if not all(isinstance(value, str | int | float) for value in options.values()):
        raise ValueError("each value must be a number, a word, true or false")
    return [f"{name}={value}" for name, value in options.items()]


def _checked_assignments(options: tuple[str, ...]) -> tuple[str, ...]:
    parts = [option.partition("=") for option in options]
    values = {lower_case(name): value.strip() for name, equals, value in parts if equals}
    if len(values) < len(options):
        raise ValueError("write name=value,other=value, with each name once")
    return tuple(f"{name}={values[name]}" for name in sorted(values))


MethodName = Annotated[str, AfterValidator(_known_method)]
Assignments = Annotated[
    CommaList[str], BeforeValidator(_as_assignments), AfterValidator(_checked_assignments)
]


class MethodSettings(Settings):
    method: MethodName = "dash"
    """sgd, sam, dash, deep_ensemble, snapshot, fge, dst, edst, adp, ceb, cebr, dice, or your own
    as module:Class."""

    options: Assignments = ()
    """Settings of your own method, as name=value,other=value."""

    branched: bool = False
    """Members are branches of one network, which share all but its last stage. For sgd,
    deep_ensemble, adp, ceb, cebr and dice."""

    adaptive: bool = True
    """Scale each weight's perturbation by its size (adaptive SAM)."""

    rho1: NonNegativeFloat | None = None
    """Radius of the step towards higher loss. Default: 2 if adaptive, else 0.05."""

    scale_by_fit: bool | None = None
    """Multiply the radii by the batch's accuracy to the fourth power, so that a network that
    underfits is hardly perturbed. Default: on, unless rho1 is given."""

    sharp_from: Share = 0.7
    """Share of the epochs that sam and dash first train as a plain deep ensemble, at half the
    cost of the others."""

    form: Word[Literal["combined", "two_radius"]] = "combined"
    """How DASH adds diversity: combined (2 backward passes) or two_radius (3)."""

    rho2: float | None = None
    """Radius of the diversity step; negative reverses it. Default: rho1."""

    tau: PositiveFloat = 0.5
    """Temperature of the non-target logits."""

    gamma_c: float | Word[Literal["adaptive"]] = "adaptive"
    """Weight of the divergence in the combined form: a number, or adaptive to set it each epoch
    from rho2 / rho1."""

    gamma: Fraction = 0.0
    """DASH's weight on the sharpness of the whole ensemble, against that of each member."""

    lead_in: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Share of the run before fge's cycles or edst's phases. Default: 0.8 for fge,
    1.5 / (1.5 + members) for edst."""

    sparsity: Share = 0.8
    """Share of the weights that dst and edst hold at zero."""

    prune_share: Fraction = 0.5
    """Share of each layer's active weights that an update of the mask replaces."""

    prune_every: PositiveInt | None = None
    """Steps between updates of the mask. Default: 1000, or a sixteenth of a shorter run."""

    escape_share: Fraction = 0.8
    """Share of the active weights that edst replaces between two members."""

    keep_best: bool = True
    """Take each of edst's members at its best validation accuracy, rather than last."""

    entropy_weight: NonNegativeFloat = 2.0
    """ADP's α, the weight of the ensemble's entropy."""

    log_det_weight: NonNegativeFloat = 0.5
    """ADP's β, the weight of the log-determinant."""

    log_beta: CommaList[Annotated[float, Field(ge=-20)]] = (100.0, 10.0, 2.0, 1.5, 1.0)
    """ln β at each point of log_beta_at. The bottleneck's KL term is divided by β."""

    log_beta_at: CommaList[Fraction] = (0.0, 0.0267, 0.5833, 0.8333, 1.0)
    """Shares of the run, between which ln β moves linearly."""

    delta: NonNegativeFloat | None = None
    """Weight of the redundancy between members. Default: for dice, 0.1 with 2 members, rising to
    0.25 with 6; for cebr, half of that."""

    discriminator_lr: PositiveFloat = 0.001
    """Learning rate of the discriminator that estimates redundancy."""

    negatives: int = Field(default=2, ge=1, le=64)
    """Pairs of different images that the discriminator sees for each true pair."""

    @property
    def info(self) -> MethodInfo:
        # A user's class may build on any of ours, and so read any setting.
        return METHODS.get(self.method) or MethodInfo(self.method, (*MethodSettings.model_fields,))

    def _method_defaults(self, members: int) -> dict[str, Any]:
        radius = ADAPTIVE_RADIUS if self.adaptive else STANDARD_RADIUS
        rho2 = radius if self.rho1 is None else self.rho1
        usual = {"rho1": radius, "rho2": rho2, "lead_in": 0.8, "delta": _delta(members)}
        return {**usual, "scale_by_fit": self.rho1 is None, **self.info.defaults(members)}

    def _unread(self, members: int) -> set[str]:
        unread = set(MethodSettings.model_fields) - {"method", *self.info.settings}
        if self.method not in METHODS:
            return unread
        if self.form == "two_radius":
            unread.add("gamma_c")
        elif self.gamma_c != "adaptive":
            unread.add("rho2")
        if (self.gamma_c if "rho2" in unread else self.rho2) == 0:
            unread.add("tau")
        if self.gamma == 1:
            unread |= set(DIVERSITY)
        if self.prune_share == 0:
            unread.add("prune_every")
        if self.delta == 0:
            unread |= set(DISCRIMINATOR)
        if members == 1:
            unread |= {"branched", "gamma", "escape_share", "log_det_weight", "delta"}
            unread |= set(DISCRIMINATOR)
        return unread
