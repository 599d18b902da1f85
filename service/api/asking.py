"""Waiting, in a thread, for a helper process to do a task."""

from collections.abc import Iterable

from distill.errors import TooLarge
from service.children import Child, Children, Crashed, Facts, Frame
from service.errors import Unavailable

_HELPER_SECONDS = 600


def ask(helper: Child, task: str, request: Facts, content: Iterable[bytes]) -> Frame:
    helper.start(task, request, content)
    try:
        frame = helper.answer(_HELPER_SECONDS)
    except Crashed as cause:
        raise Unavailable(
            f"the process that worked on this request {cause}; try again, or send less",
            code="helper_died",
        ) from None
    if frame is None:
        raise TooLarge(f"the request was not done in {_HELPER_SECONDS} s; send less")
    return frame


def ask_any(helpers: Children, task: str, request: Facts, content: Iterable[bytes]) -> Frame:
    with helpers.borrow() as helper:
        return ask(helper, task, request, content)
