"""Isolates training from the settings that the calling program has made in torch and NumPy.

The default dtype and the default device are left alone, because all training code names both
whenever it creates a tensor. The default dtype belongs to the whole process, so changing it even
briefly would disturb the program's other threads.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch


@contextmanager
def training_settings() -> Iterator[None]:
    """Run a block with autograd, at full precision, and with NumPy's default error handling.

    An optimizer's loop may well call from inside `no_grad`, `inference_mode` or `autocast`.
    """
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        _full_float32_products(),
        np.errstate(all="warn", under="ignore"),  # Kernels underflow between distant points.
    ):
        yield


@contextmanager
def _full_float32_products() -> Iterator[None]:
    """Keep float32 products from being rounded to TF32 or bfloat16, which hold three digits.

    From version 2.9, torch has a setting for each back end beside the overall one. Nothing is
    written unless the program has lowered one of them.
    """
    stated: list[tuple[Any, str]] = []
    for backend in (torch.backends.cuda, torch.backends.mkldnn):
        with suppress(AttributeError):
            stated.append((backend.matmul, backend.matmul.fp32_precision))
    overall = "highest"
    with suppress(RuntimeError):  # Torch refuses to say once a back end has its own setting.
        overall = torch.get_float32_matmul_precision()
    lowered = any(precision not in ("none", "ieee") for _, precision in stated)
    with ExitStack() as restore:
        if lowered or overall != "highest":
            for matmul, precision in stated:
                restore.callback(setattr, matmul, "fp32_precision", precision)
                matmul.fp32_precision = "ieee"
        if overall != "highest":
            restore.callback(torch.set_float32_matmul_precision, overall)
            torch.set_float32_matmul_precision("highest")
        yield
