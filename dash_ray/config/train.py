"""The settings of one training run."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from dash_ray.config.base import CommaList, PathText, Settings, Word
from dash_ray.config.data import DataSettings
from dash_ray.config.methods import DIVERSITY, MethodSettings
from dash_ray.config.models import ModelSettings

Share = Annotated[float, Field(ge=0, lt=1)]

RECIPES: dict[str, dict[str, Any]] = {
    "sgd": {"lr": 0.1, "weight_decay": 5e-4, "schedule": "step"},
    "adamw": {"lr": 1e-3, "weight_decay": 0.05, "schedule": "cosine"},
}


class RecipeSettings(Settings):
    members: int = Field(default=3, ge=1, le=256)
    """Networks in the ensemble. Default: 3, or one for each of several models."""

    epochs: int = Field(default=20, ge=1, le=100_000)
    """Passes over the training set."""

    batch_size: int = Field(default=128, ge=2)
    """Images in a step."""

    seed: NonNegativeInt = 0
    """Decides initial weights, batches, augmentation and a search's samples."""

    optimizer: Word[Literal["sgd", "adamw"]] | None = None
    """sgd or adamw. Default: adamw for pretrained models, else sgd."""

    lr: PositiveFloat | None = None
    """Learning rate. Default: 0.1 for sgd, 0.001 for adamw."""

    schedule: Word[Literal["step", "cosine", "constant"]] | None = None
    """step, cosine or constant. Default: step for sgd, cosine for adamw."""

    milestones: CommaList[Share] = (0.3, 0.6, 0.8)
    """Shares of the run at which the step schedule lowers the rate."""

    lr_decay: PositiveFloat = 0.2
    """What each milestone multiplies the rate by."""

    momentum: Share = 0.9
    """SGD's momentum, or AdamW's first beta."""

    nesterov: bool = False
    """Use Nesterov's momentum in SGD."""

    weight_decay: NonNegativeFloat | None = None
    """Default: 0.0005 for sgd, 0.05 for adamw."""

    label_smoothing: Share = 0.1
    """Share of each label that is spread over all classes."""

    precision: Word[Literal["auto", "bf16", "fp32"]] = "auto"
    """auto uses bf16 where the hardware has it and the network is large enough to gain."""


class RunSettings(Settings):
    """Where and how fast a job runs. These may change when it is resumed."""

    out: PathText | None = None
    """Folder or URI for the results; the same one resumes. Default: a name under runs/ that is
    derived from the settings."""

    workers: int | None = Field(default=None, ge=1)
    """Ray Train workers for each ensemble. Default: one for each learner."""

    device: Word[Literal["auto", "cpu", "cuda"]] = "auto"
    """auto uses GPUs if the cluster has them or can add them."""

    compile: bool | Word[Literal["auto"]] = "auto"
    """Use torch.compile. auto does when the run is long enough to repay it."""

    cuda_graphs: bool = True
    """Replay each step on a GPU as CUDA graphs."""

    max_hours: PositiveFloat | None = None
    """Stop after this long, keeping what is done; the same command carries on."""

    wait_minutes: PositiveFloat = 30
    """How long to wait for workers before giving up."""

    dry_run: bool = False
    """Check everything and estimate time and disk, without training."""


class TrainConfig(RunSettings, RecipeSettings, MethodSettings, ModelSettings, DataSettings):
    @model_validator(mode="after")
    def _check_members(self) -> Self:
        if "members" in self.model_fields_set and self.members < len(self.model):
            raise ValueError(
                f"{len(self.model)} models do not fit into {self.members} members. "
                "Raise members or name fewer models."
            )
        return self

    @property
    def learners(self) -> int:
        return self.info.learners(self)

    def resolved(self) -> Self:
        """A copy with a value for every setting whose default depends on another."""
        chosen = {key: value for key, value in self.given().items() if value is not None}
        optimizer = self.optimizer or ("adamw" if self.pretrained else "sgd")
        defaults = {"optimizer": optimizer, **RECIPES[optimizer], **self._method_defaults()}
        if len(self.model) > 1:
            defaults["members"] = len(self.model)
        return self.parse(defaults | chosen)

    def unused(self, classes: int | None = None) -> set[str]:
        """The settings that have no effect, given the others."""
        config, unused = self.resolved(), self._unread()
        if config.lacks_diversity(classes):
            unused |= set(DIVERSITY)
        if config.schedule != "step":
            unused |= {"milestones", "lr_decay"}
        if config.optimizer != "sgd":
            unused.add("nesterov")
        return unused

    def lacks_diversity(self, classes: int | None) -> bool:
        """Whether DASH has nothing to diversify, and so is SAM."""
        return self.method == "dash" and (self.members == 1 or classes == 2)

    def recipe(self) -> dict[str, Any]:
        """Every setting that decides the result, resolved: what config.yaml holds."""
        left_out = self.unused() | set(RunSettings.model_fields)
        return self.resolved().model_dump(mode="json", exclude=left_out)
