"""The options of one distillation."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias, TypedDict, get_args

import numpy as np
from pydantic import Field, StrictBool, StrictInt, ValidatorFunctionWrapHandler, field_validator

from distill import limits
from distill.gp.kernels import Kernel, require_small
from distill.records import NonNegative, Positive, Record, unknown

Effort: TypeAlias = Literal["balanced", "fast", "thorough"]
Features: TypeAlias = Literal["auto", "neural", "kernel"]
Activation: TypeAlias = Literal["silu", "tanh", "relu", "leaky_relu"]
Noise: TypeAlias = Literal["auto", "constant", "varying"]
Device: TypeAlias = Literal["auto", "cpu", "cuda"]
Method: TypeAlias = Literal[
    "fkl", "paper_fkl", "felbo_gp", "felbo_white", "marginal_likelihood", "last_layer"
]
Family: TypeAlias = Literal[
    "auto",
    "rbf",
    "matern",
    "matern12",
    "matern32",
    "matern52",
    "rational_quadratic",
    "periodic",
    "seasonal",
    "linear",
    "polynomial",
]


class _KernelOption(Record):
    kernel: Kernel


class Options(Record):
    """The options of `train` and `redistill`. docs/options.md explains each."""

    effort: Effort = Field("balanced", description="The budget of training steps.")
    features: Features = Field("auto", description="The kind of feature layer.")
    width: StrictInt | None = Field(
        None, ge=2, le=limits.LAYER_WIDTH, description="Units in a hidden layer."
    )
    depth: StrictInt | None = Field(
        None, ge=1, le=limits.HIDDEN_LAYERS, description="Hidden layers."
    )
    activation: Activation | None = Field(None, description="The hidden layers' activation.")
    target_kl: NonNegative = Field(0.01, description="Stop when both KLs reach this.")
    max_kl: Positive | None = Field(0.5, description="Fail above this; null turns the gate off.")
    kernel: Family | Kernel = Field("auto", description="For a dataset: a family, or a tree.")
    noise: Noise = Field("auto", description="Whether a fitted noise varies with the inputs.")
    robust: Literal["auto"] | StrictBool = Field(
        "auto", description="Allow for heavy tails, and discount and name outlying rows."
    )
    shared_kernel: StrictBool = Field(False, description="One kernel and student for all outputs.")
    auto_refit: StrictBool | None = Field(
        None, description="The service refits as rows come. Default: true for a dataset."
    )
    window: StrictInt | None = Field(
        None,
        ge=2,
        le=limits.PENDING_OBSERVATIONS,
        description="Track a system that drifts, by keeping only this many latest observations.",
    )
    method: Method = Field("fkl", description="How the student learns; the others are to compare.")
    seed: StrictInt = Field(0, ge=0, lt=2**63, description="The same seed gives the same model.")
    max_seconds: Positive | None = Field(
        None, description="Stop after this long, with the best so far."
    )
    device: Device = Field("auto", description="Where the teacher and the student are trained.")

    @field_validator("width", "depth", "window", "seed", mode="before")
    @classmethod
    def _numpy_integer(cls, value: Any) -> Any:
        return int(value) if isinstance(value, np.integer) else value

    @field_validator("robust", mode="before")
    @classmethod
    def _auto_or_boolean(cls, value: Any) -> Any:
        # Left alone, pydantic reports a failure for each member of the union.
        if not isinstance(value, bool) and value != "auto":
            raise ValueError(unknown("value", value, ["auto", True, False]))
        return value

    @field_validator("kernel", mode="wrap")
    @classmethod
    def _one_cause(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        # Left alone, pydantic reports a failure for each member of the union.
        if isinstance(value, str):
            if value not in get_args(Family):
                raise ValueError(unknown("kernel", value, get_args(Family)))
            return handler(value)
        require_small(value)
        return handler(_KernelOption.parse({"kernel": value}, "").kernel)

    def with_auto_refit_default(self, auto_refit: bool) -> Self:
        """Set `auto_refit`, unless the user has stated it."""
        if self.auto_refit is not None:
            return self
        return self.model_copy(update={"auto_refit": auto_refit})

    def updated(self, changes: Mapping[str, Any]) -> Self:
        return self.parse({**dict(self), **changes}, "options")


class OptionArguments(TypedDict, total=False):
    """The fields of `Options`, as the types of keyword arguments."""

    effort: Effort
    features: Features
    width: int | None
    depth: int | None
    activation: Activation | None
    target_kl: float
    max_kl: float | None
    kernel: Family | dict[str, Any]
    noise: Noise
    robust: Literal["auto"] | bool
    shared_kernel: bool
    auto_refit: bool | None
    window: int | None
    method: Method
    seed: int
    max_seconds: float | None
    device: Device
