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

    Not in a session of its own: Linux shares the processors between sessions, however nice.
    """
    return subprocess.Popen(
        # -P: a folder named `service` in the working directory must not stand in for ours.
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **_threads(), **(env or {})},
        pass_fds=descriptors,
        process_group=0,
    )


def _threads() -> dict[str, str]:
    """Numeric libraries count the machine's cores, whatever a container's quota is."""
    allowed = machine.threads()
    return {"OMP_NUM_THREADS": str(allowed)} if allowed < (os.cpu_count() or 1) else {}


def let_go(process: subprocess.Popen[bytes]) -> None:
    """Tell a child what its parent's death would."""
    assert process.stdin is not None
    with suppress(OSError):
        process.stdin.close()


def describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed (SIGKILL), as happens when memory runs out"
    if status < 0:
        return f"was ended by a signal ({signal.strsignal(-status)})"
    return f"exited with status {status}"
