"""Child processes that cannot outlive their parent.

The parent holds the writing end of the child's standard input. However the parent ends, even by
`kill -9`, the operating system closes that end and the child reads the end of the file.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from distill.hosting import machine


def spawn(
    module: str,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    descriptors: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Run `module` in a process group of its own, so that Ctrl-C reaches only the parent.

    The child stays in the parent's session. Linux shares the processors equally between sessions,
    so in a new one its niceness would have no effect.
    """
    return subprocess.Popen(
        # -P keeps a folder named `service` in the working directory from being imported.
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **_thread_limit(), **(env or {})},
        pass_fds=descriptors,
        process_group=0,
    )


def _thread_limit() -> dict[str, str]:
    """Return the variables that hold numeric libraries to a container's CPU quota.

    Left alone, they start a thread for each of the machine's cores.
    """
    allowed = machine.threads()
    return {"OMP_NUM_THREADS": str(allowed)} if allowed < (os.cpu_count() or 1) else {}


def close_stdin(process: subprocess.Popen[bytes]) -> None:
    """Close a child's standard input, which tells it to stop as its parent's death would."""
    assert process.stdin is not None
    with suppress(OSError):
        process.stdin.close()


def describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed (SIGKILL), as happens when memory runs out"
    if status < 0:
        return f"was ended by a signal ({signal.strsignal(-status)})"
    return f"exited with status {status}"
