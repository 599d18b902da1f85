"""Checks the files that a command will write, before it starts work that may take long."""

import os
from pathlib import Path

from distill.errors import InvalidInput
from distill.hosting import EXPORTERS, is_stream

# Each kind of content has a name for messages, and its endings with the usual one first.
_CONTENTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "model": ("a model file", (".distill",)),
    "report": ("an HTML report", (".html", ".htm")),
    **{key: (exporter.title, exporter.suffixes) for key, exporter in EXPORTERS.items()},
}
# A user who gives one of these endings expects that format. Any other ending, as in "model.v2",
# implies no format.
_FORMAT_ENDINGS = {
    *(ending for _, endings in _CONTENTS.values() for ending in endings),
    *(".csv", ".tsv", ".txt", ".xls", ".xlsx", ".xlsm", ".ods", ".parquet", ".feather"),
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".xml", ".npy", ".npz", ".mat", ".h5", ".hdf5"),
    *(".pkl", ".pickle", ".joblib", ".pt", ".pth", ".safetensors", ".tflite", ".pb", ".pmml"),
    *(".py", ".m", ".js", ".so", ".dll", ".fmu", ".zip", ".gz", ".tar", ".bz2", ".xz"),
    *(".pdf", ".md", ".tex", ".doc", ".docx", ".pptx", ".png", ".jpg", ".jpeg", ".svg"),
}


def require_writable(
    flag: str, output: Path | None, content: str, *others: str | Path | None
) -> None:
    """Raise unless `content` can be written to `output`. `others` are the command's other files."""
    if output is None or is_stream(output):
        return
    target = Path(os.path.realpath(output))
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        message = f"{flag}: {output} is not a file in a folder that can be written to"
        raise InvalidInput(message, code="file_error")
    for other in filter(None, others):
        if target == Path(os.path.realpath(other)):
            raise InvalidInput(f"{flag}: {other} is also given for another use; choose a new name")
    called, endings = _CONTENTS[content]
    if (ending := output.suffix.lower()) in _FORMAT_ENDINGS and ending not in endings:
        advice = ", and make other formats from it with `gp-distill export`"
        raise InvalidInput(
            f"{flag}: this writes {called}, but {output} has another format's ending; "
            f"use {endings[0]}{advice if content == 'model' else ''}"
        )
