"""The library's exceptions and warnings. Each exception has a stable `code` for programs."""

import contextlib
from collections.abc import Iterator


def printable(text: str) -> str:
    """Spell out control characters as `repr` does, so that a user's text cannot steer a terminal.

    Line breaks are spelt out too, since they could forge a line of a report or a log.
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class DistillError(Exception):
    """The base of all errors. The message is for people, and the stable `code` for programs."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(printable(message))
        if code is not None:
            self.code = code


class InvalidInput(DistillError, ValueError):
    """Raised when data, a GP spec, an option or a file is invalid."""

    code = "invalid_input"


class UnsupportedModel(InvalidInput):
    """Raised when another library's GP cannot be expressed exactly as a GP spec."""

    code = "unsupported_model"


class TooLarge(InvalidInput):
    """Raised when an input exceeds a limit, such as those in `distill.limits`."""

    code = "too_large"


class BadFile(InvalidInput):
    """Raised when a file is not a model file, or is a damaged one."""

    code = "bad_model_file"


class TrainingFailed(DistillError):
    """Raised when no teacher could be fitted, or no student is faithful enough to publish."""

    code = "training_failed"


class DistillWarning(UserWarning):
    """Warns that a call succeeded, but with a caveat about its data or its result."""


def missing_extra(call: str, library: str) -> DistillError:
    """Return the error for a `call` that needs an optional `library` which is not installed."""
    extra = library.lower()
    package = "ax-platform" if extra == "ax" else extra
    advice = f"install gp-distill with its `{extra}` extra, or run `pip install {package}`"
    return DistillError(f"{call} needs {library}; {advice}", code="missing_package")


@contextlib.contextmanager
def prefix_errors(source: str) -> Iterator[None]:
    """Start the message of any `InvalidInput` with `source`, such as the name of the file read."""
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{source or 'file'}: {error}", code=error.code) from None
