"""Reads the table files that people have: delimited text, Excel, Parquet and JSON.

A file is read in four steps. `files` reads its bytes. `formats` identifies its format and returns a
`Table` of raw cells; for text and sheets, `grid` and `layout` first find the header and the data.
`column_parser` gives each column its type. Last, `to_dataset`, `to_points` or `to_results` takes
the columns that it needs.

Which columns are inputs, outputs and noise is decided in `data/selection.py`, because data frames
follow the same rules.
"""

from distill.tables.files import read_bytes
from distill.tables.from_frames import as_parquet
from distill.tables.json_shapes import spec_in
from distill.tables.to_dataset import parse_table, read_table
from distill.tables.to_points import ModelSchema, Points, parse_points
from distill.tables.to_results import parse_measurements

__all__ = [
    "ModelSchema",
    "Points",
    "as_parquet",
    "parse_measurements",
    "parse_points",
    "parse_table",
    "read_bytes",
    "read_table",
    "spec_in",
]
