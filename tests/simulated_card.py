"""A CUDA device for machines that have none. It computes on the CPU, under a real card's rules."""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

CARD = torch.device("cuda")
_INDEXING = ("__getitem__", "__setitem__")
_TAKING_ARRAYS = ("tensor", "as_tensor", "new_tensor", *_INDEXING)


def flattened(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flattened(item)]
    return [value]


def on_card(value):
    return isinstance(value, torch.Tensor) and vars(value).get("on_card", False)


class SimulatedCard(TorchFunctionMode):
    """Marks the tensors that would be on the card, and refuses what torch refuses of those.

    From operation number `fails_at` on, each operation on the card raises `error`.
    """

    def __init__(self, error=None, fails_at=0):
        super().__init__()
        self.operations, self._error, self._fails_at = 0, error, fails_at

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), function.__name__
        if name == "__get__":
            name = function.__self__.__name__
        given = flattened([*arguments, *keywords.values()])
        if name in ("device", "is_cuda") and on_card(arguments[0]):
            return CARD if name == "device" else True
        target = next((item for item in given if isinstance(item, torch.device)), None)
        target = torch.device("cpu") if name == "cpu" else target
        reads_card = any(map(on_card, given))
        if not reads_card and target != CARD:
            return function(*arguments, **keywords)

        self.operations += 1
        if self._error and self.operations > self._fails_at:
            raise self._error
        if reads_card and target is None:
            _require_one_device(name, given)
        arguments = ["cpu" if item is target is not None else item for item in arguments]
        if "device" in keywords:
            keywords["device"] = "cpu"
        result = function(*arguments, **keywords)
        to_card = target == CARD if target else reads_card
        if target and any(result is item and on_card(item) != to_card for item in given):
            result = result.clone()
        for item in flattened(result):
            if isinstance(item, torch.Tensor):
                item.on_card = to_card
        return result


def _require_one_device(name, given):
    """As on a real card, a CPU scalar may take part, and CPU indices may index the card."""
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    for item in given[:1] if name == "__getitem__" else given:
        if isinstance(item, np.ndarray) and name not in _TAKING_ARRAYS:
            raise TypeError(f"{name}: a NumPy array meets a tensor on the card")
        if isinstance(item, torch.Tensor) and item.ndim and not on_card(item):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
