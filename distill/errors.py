"""Every refusal, each with a stable code."""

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
    """A refusal. The message names the cause and `code` is a stable word for programs."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(printable(message))
        if code is not None:
            self.code = code


class InvalidInput(DistillError, ValueError):
    """Data, a spec, an option or a file that cannot be right."""

    code = "invalid_input"


class UnsupportedModel(InvalidInput):
    """A GP that the spec cannot express exactly."""

    code = "unsupported_model"


class TooLarge(InvalidInput):
    """Input beyond a limit in `distill.limits`."""

    code = "too_large"


class BadFile(InvalidInput):
    """A stored model that is damaged, or is none."""

    code = "bad_model_file"


class TrainingFailed(DistillError):
    """No teacher, or no student faithful enough to publish."""

    code = "training_failed"


class DistillWarning(UserWarning):
    """A model was made, but with something that its user should know."""


def missing_extra(call: str, library: str) -> DistillError:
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
