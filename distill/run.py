"""What the stages of a distillation share: the options, the device, the clock and the progress."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Ops
from distill.errors import InvalidInput
from distill.options import Options

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Progress:
    """How far a job is. `fraction` runs from 0 to 1, and `kl` is the student's latest, if any."""

    stage: str
    fraction: float
    kl: float | None = None


@dataclass(frozen=True)
class Run:
    """The context of one stage of a job.

    Attributes:
        span: the stage's part of the progress bar, and so of `max_seconds`.
        deadline: the share of `max_seconds` at which it is out of time, if not the end of `span`.
        cpu_only: whether to ignore `options.device`, as after a failure on the card.
    """

    options: Options
    listener: Callable[[Progress], None] | None = None
    stage: str = "starting"
    span: tuple[float, float] = (0.0, 1.0)
    deadline: float | None = None
    started: float = field(default_factory=time.monotonic)
    cpu_only: bool = False

    @cached_property
    def device(self) -> "torch.device":
        import torch  # Only training needs it.

        option = "cpu" if self.cpu_only else self.options.device
        if option == "cuda" and not torch.cuda.is_available():
            raise InvalidInput(
                "options.device: 'cuda' was asked for, but torch finds no CUDA device where "
                "training runs; install a CUDA build of torch there, or use 'auto'",
                code="no_cuda",
            )
        return torch.device("cuda" if option != "cpu" and torch.cuda.is_available() else "cpu")

    @cached_property
    def xp(self) -> Ops:
        """The array operations for a teacher.

        On a CPU, SciPy's triangular products beat torch's.
        """
        from distill.backends.torch_ops import TorchOps

        return NUMPY if self.device.type == "cpu" else TorchOps(self.device)

    def part(self, start: float, end: float, stage: str | None = None) -> "Run":
        """Return the context for the shares `start` to `end` of this stage.

        A `stage` is announced.
        """
        part = replace(self, stage=stage or self.stage, span=(self.at(start), self.at(end)))
        if stage:
            part.report(0.0)
        return part

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a random stream for this purpose alone, so one stage cannot shift another's.

        The purpose is part of the seed, so changing its text changes the model that a seed gives.
        """
        sequence = np.random.SeedSequence(self.options.seed, spawn_key=tuple(purpose.encode()))
        return np.random.default_rng(sequence)

    def report(self, fraction: float, kl: float | None = None) -> None:
        if self.listener is not None:
            finite = kl if kl is not None and math.isfinite(kl) else None
            self.listener(Progress(self.stage, self.at(min(fraction, 1.0)), finite))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def out_of_time(self) -> bool:
        cap = self.options.max_seconds
        return cap is not None and self.seconds > cap * (self.deadline or self.span[1])

    def at(self, fraction: float) -> float:
        """Return the share of the whole job that is done when this share of the stage is."""
        return self.span[0] + fraction * (self.span[1] - self.span[0])
