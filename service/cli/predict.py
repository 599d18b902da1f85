"""`gp-distill predict`, which reads a table of points and writes predictions as CSV."""

from typing import Any

import numpy as np

from distill.hosting import OutOfDomain, Precision
from service.cli import terminal
from service.cli.arguments import Commands, add_precision, add_reading, command, parse_json_flag
from service.cli.model_argument import ModelArgument, add_model

_COLUMNS = ("mean", "variance", "noise_variance")
# Rows are converted in blocks, since all at once as Python floats could take gigabytes.
_ROWS_AT_A_TIME = 65_536


def predict(
    file: str,
    decimal: str | None,
    sheet: str | None,
    encoding: str | None,
    skip_rows: int | None,
    missing: list[str] | None,
    keep: list[str] | None,
    variance: bool,
    precision: Precision,
    out_of_domain: OutOfDomain,
    input_covariance: str | None,
    **flags: Any,
) -> None:
    """Predict at the rows of a table, and write CSV to standard output."""
    loaded = ModelArgument(**flags).load()
    points = loaded.read_points(
        file,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
        skip_rows=skip_rows,
        missing=missing,
        keep=keep,
    )
    prediction = loaded.predict_at(
        points.x,
        parse_json_flag(input_covariance, "--input-covariance"),
        variance=variance,
        precision=precision,
        out_of_domain=out_of_domain,
    )
    notes = list(points.warnings)
    if outside := np.count_nonzero(~prediction.in_domain):
        domain = "the bounds or the input constraints" if loaded.input_constraints else "the bounds"
        notes.append(f"rows outside {domain}, where fidelity was not measured: {outside:,}")
    for note in notes:
        terminal.warn(note)

    outputs = loaded.output_names
    columns = _COLUMNS if variance else _COLUMNS[:1]
    header = [f"{output}_{column}" for output in outputs for column in columns]
    values = np.stack([getattr(prediction, column) for column in columns], axis=-1)
    values = values.reshape(len(points.x), -1)
    answers = (
        [*row, "true" if inside else "false"]
        for start in range(0, len(values), _ROWS_AT_A_TIME)
        for row, inside in zip(
            values[start : start + _ROWS_AT_A_TIME].tolist(),
            prediction.in_domain[start:],
            strict=False,
        )
    )
    # A row with a missing input gets an empty line, so that answers stay aligned with the table.
    empty = [""] * (len(header) + 1)
    rows = (next(answers) if complete else empty for complete in points.complete)
    terminal.show_csv([*(header if len(outputs) > 1 else columns), "in_domain"], rows)


def add_commands(commands: Commands) -> None:
    parser = command(commands, predict)
    add_model(parser)
    parser.add_argument("file", metavar="FILE", help="a table whose columns are matched by name")
    parser.add_argument(
        "--no-variance",
        dest="variance",
        action="store_false",
        help="predict only the mean, which is quicker",
    )
    parser.add_argument(
        "--input-covariance",
        metavar="JSON",
        help="a d x d matrix: each row is then the mean of a Gaussian input",
    )
    add_precision(parser)
    parser.add_argument(
        "--out-of-domain",
        choices=("flag", "error"),
        default="flag",
        help="whether to flag or refuse rows outside the bounds (default: flag)",
    )
    add_reading(parser)
