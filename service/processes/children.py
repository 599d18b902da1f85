"""Child processes that do tasks, so that their memory, crashes and interpreter lock are apart.

Both directions carry frames: a line of JSON whose `size` is the number of bytes that follow.
A child is kept for a while after its task, since starting one can cost more than the task.
"""

import os
import queue
import resource
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn, TypeAlias

import orjson

from distill.errors import (
    DistillError,
    DistillWarning,
    InvalidInput,
    TooLarge,
    TrainingFailed,
    UnsupportedModel,
)
from service import logs
from service.errors import Malformed, as_refusal
from service.processes import spawning
from service.settings import Settings

Facts: TypeAlias = dict[str, Any]
Frame: TypeAlias = tuple[Facts, bytes]
OnProgress: TypeAlias = Callable[[Facts], None]
TaskFunction: TypeAlias = Callable[[Facts, bytes, OnProgress], Frame]

_IDLE_SECONDS = 60  # Starting one takes seconds, and an idle one holds hundreds of megabytes.
# More than its libraries take, so a child above it has had a large task.
_LARGEST_KEPT_BYTES = 2**30
_KILLED_FIRST = "1000"  # The top of the scale of `oom_score_adj`.
_REFUSALS = {
    kind.__name__: kind
    for kind in (InvalidInput, UnsupportedModel, TooLarge, TrainingFailed, Malformed)
}


class Crashed(Exception):
    """The child ended without an answer."""


class Child:
    """The parent's side of one child.

    Attributes:
        progress: the last that its task reported, if any.
        reusable: whether it has answered, and is fit for another task.
    """

    def __init__(self, module: str, settings: Settings) -> None:
        self._process = spawning.spawn(module, str(settings.training_niceness), settings.log_format)
        self._answers: queue.SimpleQueue[Frame | Exception | None] = queue.SimpleQueue()
        self.progress: Facts | None = None
        self.reusable = True
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def start(self, task: str, request: Facts, content: Iterable[bytes], job: str = "") -> None:
        """Send a task, from a thread so that a child that has stopped reading holds up no one."""
        self.progress, self.reusable = None, False
        header = {"task": task, "request": request, "job": job}
        threading.Thread(target=self._feed, args=(header, content), daemon=True).start()

    def answer(self, timeout: float) -> Frame | None:
        """The task's result, or None if it is still at work. Raises what the task raised."""
        try:
            frame = self._answers.get(timeout=timeout)
        except queue.Empty:
            return None
        if frame is None:
            raise Crashed(spawning.describe_exit(self._process.wait()))
        if isinstance(frame, Exception):
            raise frame
        header, data = frame
        self.reusable = header["reusable"]
        if "code" in header:
            kind = _REFUSALS.get(header["kind"], DistillError)
            raise kind(data.decode(), code=header["code"])
        return header["result"], data

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        spawning.let_go(self._process)

    def _feed(self, header: Facts, content: Iterable[bytes]) -> None:
        assert self._process.stdin is not None
        try:
            for piece in content:
                _write_frame(self._process.stdin, {}, piece)
            _write_frame(self._process.stdin, header)
        except BrokenPipeError:
            pass  # The listener tells how it died.
        except Exception as error:
            self._answers.put(error)

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            while frame := _read_frame(pipe):
                if "progress" in frame[0]:
                    self.progress = frame[0]["progress"]
                else:
                    self._answers.put(frame)
                del frame  # Or a large answer would stay in memory until the next.
        self._answers.put(None)


class Children:
    """Children that run `module`, which must call `serve`. They start when they are needed."""

    def __init__(self, module: str, settings: Settings) -> None:
        self._module, self._settings = module, settings
        self._lock = threading.Lock()
        self._idle: dict[Child, threading.Timer] = {}
        self._all: set[Child] = set()

    @contextmanager
    def borrow(self) -> Iterator[Child]:
        """A child for the block alone. If it is still at work when that ends, it is killed."""
        child = self._take()
        try:
            yield child
        finally:
            if child.reusable:
                timer = threading.Timer(_IDLE_SECONDS, self._expire, (child,))
                timer.daemon = True
                with self._lock:
                    self._idle[child] = timer
                timer.start()
            else:
                self._end(child)

    def close(self) -> None:
        for child in self._all.copy():
            self._end(child)

    def _take(self) -> Child:
        with self._lock:
            while self._idle:
                child, timer = self._idle.popitem()
                timer.cancel()
                if child.alive:
                    return child
                self._end(child)
        child = Child(self._module, self._settings)
        self._all.add(child)
        return child

    def _expire(self, child: Child) -> None:
        with self._lock:
            if self._idle.pop(child, None):
                self._end(child)

    def _end(self, child: Child) -> None:
        child.end()
        self._all.discard(child)


def serve(tasks: Mapping[str, TaskFunction]) -> NoReturn:
    """A child's whole life: do what the parent sends, until it lets go or dies."""
    os.nice(int(sys.argv[1]))
    with suppress(OSError):  # When memory runs out, Linux is to kill this and not its parent.
        Path("/proc/self/oom_score_adj").write_text(_KILLED_FIRST)
    logs.configure("warning", sys.argv[2])
    warnings.simplefilter("ignore", DistillWarning)  # They travel inside the results.
    # Whatever a library prints goes to the log, and not between the frames.
    parent = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    orders: queue.SimpleQueue[tuple[Facts, list[bytes]]] = queue.SimpleQueue()
    threading.Thread(target=_take_orders, args=(orders,), daemon=True).start()
    try:
        while True:
            _do(tasks, *orders.get(), parent)
    except BrokenPipeError:
        os._exit(1)


def _take_orders(orders: queue.SimpleQueue[tuple[Facts, list[bytes]]]) -> NoReturn:
    try:
        pieces = []
        while frame := _read_frame(sys.stdin.buffer):
            pieces.append(frame[1])
            if "task" in frame[0]:
                orders.put((frame[0], pieces))
                pieces = []
    finally:
        os._exit(1)


def _do(
    tasks: Mapping[str, TaskFunction], order: Facts, pieces: list[bytes], parent: IO[bytes]
) -> None:
    def report(progress: Facts) -> None:
        _write_frame(parent, {"progress": progress})

    header: Facts
    try:
        content = b"".join(pieces)
        pieces.clear()
        result, data = tasks[order["task"]](order["request"], content, report)
        header, sound = {"result": result}, True
    except BrokenPipeError:
        raise
    except Exception as error:
        refusal = as_refusal(error, order["job"])
        data = str(refusal).encode(errors="replace")
        header = {"kind": type(refusal).__name__, "code": refusal.code}
        sound = refusal is error
    _write_frame(parent, {**header, "reusable": sound and _is_small()}, data)


def _is_small() -> bool:
    """Only ending a process is sure to give its memory back."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) < _LARGEST_KEPT_BYTES


def _write_frame(pipe: IO[bytes], header: Facts, data: bytes = b"") -> None:
    line = orjson.dumps({**header, "size": len(data)}, option=orjson.OPT_SERIALIZE_NUMPY)
    pipe.write(line + b"\n")
    pipe.write(data)
    pipe.flush()


def _read_frame(pipe: IO[bytes]) -> Frame | None:
    """The next frame, or None if the writer ended before it was whole."""
    line = pipe.readline()
    if not line.endswith(b"\n"):
        return None
    header = orjson.loads(line)
    size = header.pop("size")
    data = pipe.read(size)
    return (header, data) if len(data) == size else None
