"""Child processes that cannot outlive their parent.

The parent holds the writing end of the child's standard input. However the parent ends, even by
`kill -9`, the operating system closes that end and the child reads the end of the file.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress


def spawn(
    module: str, *arguments: str, stdout: int | None = None, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Run `module` in a session of its own, so that Ctrl-C reaches only the parent."""
    return subprocess.Popen(
        # -P: a folder named `service` in the working directory must not stand in for ours.
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=stdout,
        env={**os.environ, **(env or {})},
        start_new_session=True,
    )


def let_go(process: subprocess.Popen[bytes]) -> None:
    """Tell a child what its parent's death would."""
    assert process.stdin is not None
    with suppress(OSError):
        process.stdin.close()


def when_let_go(action: Callable[[], object]) -> None:
    """In a child: call `action` once the parent has let go or died."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        action()

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed (SIGKILL), as happens when memory runs out"
    if status < 0:
        return f"was ended by a signal ({signal.strsignal(-status)})"
    return f"exited with status {status}"
