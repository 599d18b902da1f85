"""Child processes that run tasks, apart from the parent's memory and interpreter lock.

Parent and child exchange frames over pipes. A frame is a line of JSON, whose `size` is the number
of bytes that follow it. A child is kept for a while after its task, since starting one can cost
more than the task.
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

from pydantic_core import from_json, to_json

from distill.errors import (
    DistillError,
    DistillWarning,
    InvalidInput,
    TooLarge,
    TrainingFailed,
    UnsupportedModel,
)
from service import logs
from service.errors import Conflict, Malformed, as_refusal
from service.processes import spawning
from service.settings import Settings

Facts: TypeAlias = dict[str, Any]  # This is the JSON part of a request, a result or progress.
Frame: TypeAlias = tuple[Facts, bytes]
OnProgress: TypeAlias = Callable[[Facts], None]
TaskFunction: TypeAlias = Callable[[Facts, bytes, OnProgress], Frame]

_IDLE_SECONDS = 60  # Starting a child takes seconds, and an idle one holds hundreds of megabytes.
# A child's libraries take less than this, so one whose peak memory is higher has had a large task.
_MAX_REUSED_BYTES = 2**30
_OOM_SCORE_ADJ = "1000"  # This is the top of Linux's scale: such a process is killed first.
_ERROR_TYPES = {
    kind.__name__: kind
    for kind in (InvalidInput, UnsupportedModel, TooLarge, TrainingFailed, Malformed, Conflict)
}


class Crashed(Exception):
    """The child ended without sending a result."""


class Child:
    """The parent's handle on one child process.

    Attributes:
        progress: the latest progress that its task has reported, if any.
        reusable: whether it has finished its task, and is fit for another.
    """

    def __init__(self, module: str, settings: Settings) -> None:
        self._process = spawning.spawn(module, str(settings.training_niceness), settings.log_format)
        self._results: queue.SimpleQueue[Frame | Exception | None] = queue.SimpleQueue()
        self.progress: Facts | None = None
        self.reusable = True
        threading.Thread(target=self._receive, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def start(self, task: str, request: Facts, content: Iterable[bytes], job: str = "") -> None:
        """Send a task. A thread does the writing, so a child that does not read blocks no one."""
        self.progress = None
        self.reusable = False
        header = {"task": task, "request": request, "job": job}
        threading.Thread(target=self._send, args=(header, content), daemon=True).start()

    def wait_for_result(self, timeout: float) -> Frame | None:
        """Return the task's result, or None after `timeout` seconds. Raise what the task raised."""
        try:
            frame = self._results.get(timeout=timeout)
        except queue.Empty:
            return None
        if frame is None:
            raise Crashed(spawning.describe_exit(self._process.wait()))
        if isinstance(frame, Exception):
            raise frame
        header, data = frame
        self.reusable = header["reusable"]
        if "code" in header:
            kind = _ERROR_TYPES.get(header["kind"], DistillError)
            raise kind(data.decode(), code=header["code"])
        return header["result"], data

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        spawning.close_stdin(self._process)

    def _send(self, header: Facts, content: Iterable[bytes]) -> None:
        assert self._process.stdin is not None
        try:
            for piece in content:
                _write_frame(self._process.stdin, {}, piece)
            _write_frame(self._process.stdin, header)
        except BrokenPipeError:
            pass  # The child has died, and `_receive` reports that.
        except Exception as error:
            self._results.put(error)

    def _receive(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            while frame := _read_frame(pipe):
                if "progress" in frame[0]:
                    self.progress = frame[0]["progress"]
                else:
                    self._results.put(frame)
                del frame  # Otherwise a large result would stay in memory until the next.
        self._results.put(None)


class ChildPool:
    """A pool of children that run `module`, which must call `serve`. They start on demand."""

    def __init__(self, module: str, settings: Settings) -> None:
        self._module = module
        self._settings = settings
        self._lock = threading.Lock()
        self._idle: dict[Child, threading.Timer] = {}
        self._all: set[Child] = set()

    @contextmanager
    def borrow(self) -> Iterator[Child]:
        """Lend a child for the block. If it is still running a task at the end, it is killed."""
        child = self._acquire()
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
                self._kill(child)

    def close(self) -> None:
        for child in self._all.copy():
            self._kill(child)

    def _acquire(self) -> Child:
        with self._lock:
            while self._idle:
                child, timer = self._idle.popitem()
                timer.cancel()
                if child.alive:
                    return child
                self._kill(child)
        child = Child(self._module, self._settings)
        self._all.add(child)
        return child

    def _expire(self, child: Child) -> None:
        with self._lock:
            if self._idle.pop(child, None):
                self._kill(child)

    def _kill(self, child: Child) -> None:
        child.kill()
        self._all.discard(child)


def serve(tasks: Mapping[str, TaskFunction]) -> NoReturn:
    """Run a child's main loop: do the tasks that the parent sends, until its pipe closes."""
    os.nice(int(sys.argv[1]))
    with suppress(OSError):  # When memory runs out, Linux must kill the child, not the parent.
        Path("/proc/self/oom_score_adj").write_text(_OOM_SCORE_ADJ)
    logs.configure("warning", sys.argv[2])
    warnings.simplefilter("ignore", DistillWarning)  # The results carry these warnings.
    # Whatever a library prints goes to the log, and not between the frames.
    parent = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    inbox: queue.SimpleQueue[tuple[Facts, list[bytes]]] = queue.SimpleQueue()
    threading.Thread(target=_read_tasks, args=(inbox,), daemon=True).start()
    try:
        while True:
            task, pieces = inbox.get()
            _run_task(tasks, task, pieces, parent)
    except BrokenPipeError:
        os._exit(1)


def _read_tasks(inbox: queue.SimpleQueue[tuple[Facts, list[bytes]]]) -> NoReturn:
    """Put each task and its content in `inbox`, and end the process when the pipe closes.

    This runs in a thread, so that the parent's death is noticed in the middle of a task too.
    """
    try:
        pieces = []
        while frame := _read_frame(sys.stdin.buffer):
            pieces.append(frame[1])
            if "task" in frame[0]:
                inbox.put((frame[0], pieces))
                pieces = []
    finally:
        os._exit(1)


def _run_task(
    tasks: Mapping[str, TaskFunction], task: Facts, pieces: list[bytes], parent: IO[bytes]
) -> None:
    def report(progress: Facts) -> None:
        _write_frame(parent, {"progress": progress})

    header: Facts
    try:
        content = b"".join(pieces)
        pieces.clear()
        result, data = tasks[task["task"]](task["request"], content, report)
        header = {"result": result}
        expected = True
    except BrokenPipeError:
        raise
    except Exception as error:
        refusal = as_refusal(error, task["job"])
        data = str(refusal).encode(errors="replace")
        header = {"kind": type(refusal).__name__, "code": refusal.code}
        expected = refusal is error  # After any other exception, the process is not trusted.
    _write_frame(parent, {**header, "reusable": expected and _has_stayed_small()}, data)


def _has_stayed_small() -> bool:
    """Return whether this process's peak memory is low enough to keep it.

    Only ending a process is sure to give its memory back.
    """
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) < _MAX_REUSED_BYTES


def _write_frame(pipe: IO[bytes], header: Facts, data: bytes = b"") -> None:
    # A header can hold a caller's integer of more than 64 bits, which orjson would refuse.
    line = to_json(
        {**header, "size": len(data)}, inf_nan_mode="null", fallback=lambda array: array.tolist()
    )
    pipe.write(line + b"\n")
    pipe.write(data)
    pipe.flush()


def _read_frame(pipe: IO[bytes]) -> Frame | None:
    """Return the next frame, or None if the writer ended before it was complete."""
    line = pipe.readline()
    if not line.endswith(b"\n"):
        return None
    header = from_json(line)
    size = header.pop("size")
    data = pipe.read(size)
    return (header, data) if len(data) == size else None
