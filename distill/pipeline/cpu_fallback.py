"""Moves training to the CPU when a CUDA device fails."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import torch

from distill.errors import DistillError, TooLarge, TrainingFailed
from distill.run import Progress, Run

log = logging.getLogger("distill")

T = TypeVar("T")


class CpuFallback:
    """Runs the parts of one job. After a failure on the card, all the rest run on the CPU.

    An error can leave a CUDA context unusable, so a card that has failed is not tried again.
    """

    def __init__(self, run: Run) -> None:
        self._listener = run.listener
        self._on_cpu = run.device.type == "cpu"
        self._fraction = 0.0
        self._listener_failed = False

    def call(self, work: Callable[[Run], T], run: Run) -> T:
        """Return `work(run)`. If that fails on the card, start it again on the CPU.

        Torch reports a card's faults under many types of exception, so any counts as one, except
        the library's own refusals, a lack of the host's memory, and the progress callback's.
        """
        run = replace(run, listener=self._report)
        if not self._on_cpu:
            try:
                torch.ones(1, device=run.device).item()  # A card that cannot start fails early.
                return work(run)
            except (DistillError, MemoryError):
                raise
            except Exception as error:
                if self._listener_failed:
                    raise
                if run.options.device == "cuda":
                    raise _refusal(error) from error
                log.warning("training failed on CUDA (%s); continuing on the CPU", _cause(error))
            # Only here has the traceback, which holds the card's tensors, been dropped.
            self._on_cpu = True
            with suppress(RuntimeError):
                torch.cuda.empty_cache()
        return work(replace(run, cpu_only=True))

    def _report(self, progress: Progress) -> None:
        """Pass progress on. Its fraction does not fall when work starts again."""
        if self._listener is not None:
            self._fraction = max(self._fraction, progress.fraction)
            self._listener_failed = True  # It stays so only if the call raises.
            self._listener(replace(progress, fraction=self._fraction))
            self._listener_failed = False


def _refusal(error: Exception) -> DistillError:
    advice = "Use 'cpu', or 'auto', which falls back to the CPU"
    if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):
        message = f"options.device: the CUDA device ran out of memory. {advice}"
        return TooLarge(message, code="out_of_memory")
    return TrainingFailed(f"options.device: training failed on CUDA ({_cause(error)}). {advice}")


def _cause(error: Exception) -> str:
    """Give the error's type and first line. CUDA's further lines are advice on debugging."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
