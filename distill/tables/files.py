"""Read a table file as a dataset."""

import os
from collections.abc import Iterable

from distill.data.dataset import Dataset
from distill.errors import InvalidInput
from distill.tables.formats import content_of, read_content
from distill.tables.roles import Columns, assign, listed
from distill.tables.table import refusals_of
from distill.tables.to_dataset import build_dataset
from distill.tables.values import Values


def read_table(
    path: str | os.PathLike[str],
    *,
    target: Columns = None,
    ignore: Columns = (),
    categorical: Columns = (),
    keep: Columns = (),
    noise_variance: Columns = None,
    missing: Iterable[str | float] | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Read delimited text, Excel, Parquet or JSON. The dataset's `warnings` say what was assumed.

    A column is given by its name, whatever the letter case and spacing, or by its position from 0.
    Without a header, the names are `x0`, `x1`, ...

    Args:
        target: the outputs; by default the last column.
        ignore: columns to leave out. All others are inputs.
        categorical: inputs whose values are levels, though they are numbers or all different.
        keep: columns to take as they are, though they look like an identifier or hold a code
            such as -999.
        noise_variance: the column of each row's noise variance, or one column for each target.
        missing: further values that mean "missing".
        decimal: "." or ",", for cells such as 1,234 that could be read either way.
        sheet: of a workbook; by default the first that holds a table.
        encoding: of a text file, such as "cp1251"; by default Unicode or else Windows-1252.
    """
    return parse_table(
        content_of(path),
        filename=os.fspath(path),
        target=target,
        ignore=ignore,
        categorical=categorical,
        keep=keep,
        noise_variance=noise_variance,
        missing=missing,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
    )


def parse_table(
    content: bytes,
    *,
    filename: str,
    target: Columns = None,
    ignore: Columns = (),
    categorical: Columns = (),
    keep: Columns = (),
    noise_variance: Columns = None,
    missing: Iterable[str | float] | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """`read_table` for a file's `content`. `filename` only names it in messages."""
    asked = {
        "target": listed(target),
        "ignore": listed(ignore),
        "categorical": listed(categorical),
        "keep": listed(keep),
        "noise_variance": listed(noise_variance),
    }
    with refusals_of(filename):
        read = read_content(content, sheet, encoding=encoding)
        if not isinstance(read, Dataset):
            values = Values(read, decimal=decimal, missing=map(str, listed(missing)))
            return build_dataset(read, assign(read, asked), values)
        for field, given in (asked | {"missing": listed(missing)}).items():
            if given and not (field == "target" and tuple(given) == read.output_names):
                raise InvalidInput(
                    f"{field}: the file is a dataset with its own `x` and `y`; leave `{field}` out"
                )
        return read
