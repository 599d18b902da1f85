"""The parent's side of a child process that does one task from `service.jobs.tasks`.

Both directions carry frames: a line of JSON whose `size` is the number of bytes that follow.
"""

import queue
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any, Self, TypeAlias

import orjson

from distill import errors
from service import processes
from service.errors import Malformed

Frame: TypeAlias = tuple[dict[str, Any], bytes]

_REFUSALS = {
    kind.__name__: kind
    for kind in (errors.InvalidInput, errors.UnsupportedModel, errors.TooLarge, Malformed)
}


class Crashed(Exception):
    """The child ended without an answer."""


def write_frame(pipe: IO[bytes], header: dict[str, Any], data: bytes = b"") -> None:
    pipe.write(
        orjson.dumps({**header, "size": len(data)}, option=orjson.OPT_SERIALIZE_NUMPY) + b"\n"
    )
    pipe.write(data)
    pipe.flush()


def read_frame(pipe: IO[bytes]) -> Frame | None:
    """The next frame, or None if the writer ended before it was whole."""
    line = pipe.readline()
    if not line.endswith(b"\n"):
        return None
    header = orjson.loads(line)
    size = header.pop("size")
    data = pipe.read(size)
    return (header, data) if len(data) == size else None


class Child:
    """A process that is gone when the `with` block ends.

    Attributes:
        progress: the last that the task reported, if any.
    """

    def __init__(self, *, niceness: int) -> None:
        self._process = processes.spawn("service.jobs.tasks", str(niceness), stdout=subprocess.PIPE)
        self._answers: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
        self.progress: dict[str, Any] | None = None
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._listener.join()
        processes.let_go(self._process)

    def start(self, task: str, request: dict[str, Any], content: Iterable[bytes]) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # `answer` tells how it died.
            for piece in content:
                write_frame(self._process.stdin, {}, piece)
            write_frame(self._process.stdin, {"task": task, "request": request})

    def answer(self, timeout: float) -> bytes | None:
        """The task's result, or None if it is still at work. Raises what the task raised."""
        try:
            frame = self._answers.get(timeout=timeout)
        except queue.Empty:
            return None
        if frame is None:
            raise Crashed(processes.describe_exit(self._process.wait()))
        header, data = frame
        if "code" in header:
            kind = _REFUSALS.get(header["kind"], errors.DistillError)
            raise kind(data.decode(), code=header["code"])
        return data

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            while (frame := read_frame(pipe)) and "stage" in frame[0]:
                self.progress = frame[0]
        self._answers.put(frame)
