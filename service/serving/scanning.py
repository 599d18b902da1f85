"""Estimates the size of a large call without parsing its points.

The fields other than the points are parsed from the two ends of the body, and the values are
counted by their commas. So a call that exceeds a limit is refused at once, and any other is queued
by its cost.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from distill.errors import InvalidInput
from distill.hosting import HostedModel
from service.serving import kinds
from service.serving.calls import Call
from service.serving.predictions import InferenceCall

_END_BYTES = 2**13  # This much of each end of a body is enough for all fields but the points.
_HAS_POINTS = ("json", "sample", "infer")
_BATCHES = re.compile(rb"\[\s*\[\s*[\[{]")
_DATA_START = re.compile(rb'"data"\s*:\s*(?=\[)')
_DATA_END = re.compile(rb'\]\s*(?=,\s*"|})')


@dataclass(frozen=True)
class ScannedCall:
    """What a scan of a body found.

    Attributes:
        call: the call, parsed with an empty list of points.
        values: how many values its points hold.
        batched: whether its points have batch dimensions.
    """

    call: Call
    values: int
    batched: bool = False

    def shape(self, model: HostedModel) -> tuple[int, ...] | None:
        """Return the shape of the points, or another shape of the same cost, or None if unknown.

        Counting commas fails if a name or a level contains one, and it does not give the size of a
        batch, on which the cost of a joint covariance depends.
        """
        inputs = model.inputs
        d = len(inputs)
        if isinstance(self.call, InferenceCall):
            stated = tuple(self.call.tensor.shape)
            return stated if len(stated) > 1 else (sum(stated) // d, d)
        texts = (str(text) for item in inputs.items for text in (item.name, *(item.levels or ())))
        if any("," in text for text in texts) or (self.batched and self.call.joint):
            return None
        return self.values // d, d


def scan_body(kind: str, chunks: Sequence[bytes], details: dict[str, Any]) -> ScannedCall | None:
    """Scan the body in `chunks`. Return None if its form is unusual or faulty."""
    if kind not in _HAS_POINTS or _mentions(chunks, b'"input_covariance"'):
        return None  # The commas of a second array would be counted as points.
    head, tail = b"", b""
    for first, last in zip(chunks, reversed(chunks), strict=True):
        head, tail = head + first[:_END_BYTES], last[-_END_BYTES:] + tail
        if min(len(head), len(tail)) >= _END_BYTES:
            break
    try:
        if kind != "infer":
            start, end = head.index(b"["), tail.rindex(b"]") + 1
            call = kinds.read(kind, head[:start] + b"[]" + tail[end:], details)
            other_commas = head.count(b",", 0, start) + tail.count(b",", end)
            values = sum(chunk.count(b",") for chunk in chunks) - other_commas + 1
            return ScannedCall(call=call, values=values, batched=bool(_BATCHES.match(head, start)))
        if (before := _DATA_START.search(head)) and (after := _DATA_END.search(tail)):
            head = head[: before.end()] + b"[]" + tail[after.end() :]
            details = {**details, "header_length": None}
        # A tensor states its own shape, so its values need not be counted.
        return ScannedCall(call=kinds.read(kind, head, details), values=0)
    except (InvalidInput, ValueError):
        return None


def _mentions(chunks: Sequence[bytes], word: bytes) -> bool:
    borders = (before[-len(word) :] + after[: len(word)] for before, after in pairwise(chunks))
    return any(word in chunk for chunk in chunks) or any(word in border for border in borders)
