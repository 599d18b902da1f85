"""What a large call asks for, from its two ends and its commas, without parsing its points.

So a call that is past a limit is refused at once, and any other is queued by its cost.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from distill.errors import InvalidInput
from distill.hosting import HostedModel
from service.serving import calls
from service.serving.calls import Call

_END_BYTES = 2**13  # Room at each end of a body for all its fields but the points.
_BATCHES = re.compile(rb"\[\s*\[\s*[\[{]")
_DATA_START = re.compile(rb'"data"\s*:\s*(?=\[)')
_DATA_END = re.compile(rb'\]\s*(?=,\s*"|})')


@dataclass(frozen=True)
class Outline:
    """A `call` without its points, and the `values` that they hold."""

    call: Call
    values: int
    batched: bool = False

    def shape(self, model: HostedModel) -> tuple[int, ...] | None:
        """That of the points, or one of the same cost. None if the outline does not tell."""
        inputs = model.inputs
        d = len(inputs)
        if isinstance(self.call, calls.InferenceCall):
            stated = tuple(self.call.tensor.shape)
            return stated if len(stated) > 1 else (sum(stated) // d, d)
        texts = (str(text) for item in inputs.items for text in (item.name, *(item.levels or ())))
        if any("," in text for text in texts) or (self.batched and self.call.joint):
            return None
        return self.values // d, d


def outline(kind: str, pieces: Sequence[bytes], details: dict[str, Any]) -> Outline | None:
    """None for a body of an unusual or a faulty form, which only parsing all of it explains."""
    head, tail = b"", b""
    for first, last in zip(pieces, reversed(pieces), strict=True):
        head, tail = head + first[:_END_BYTES], last[-_END_BYTES:] + tail
        if min(len(head), len(tail)) >= _END_BYTES:
            break
    try:
        if kind != "infer":
            start, end = head.index(b"["), tail.rindex(b"]") + 1
            call = calls.read(kind, head[:start] + b"[]" + tail[end:], details)
            others = head.count(b",", 0, start) + tail.count(b",", end)
            values = sum(piece.count(b",") for piece in pieces) - others + 1
            return Outline(call, values, bool(_BATCHES.match(head, start)))
        if (before := _DATA_START.search(head)) and (after := _DATA_END.search(tail)):
            head = head[: before.end()] + b"[]" + tail[after.end() :]
            details = {**details, "header_length": None}
        return Outline(calls.read(kind, head, details), 0)
    except (InvalidInput, ValueError):
        return None
