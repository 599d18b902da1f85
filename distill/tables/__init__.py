"""Reads the table files that people have: delimited text, Excel, Parquet and JSON.

`formats` turns a file into a `Table` of raw cells; text and sheets go through `grid`, which finds
the header and the data. `values` gives each column its type. Which columns are inputs, results and
noise is decided in `data/selection.py`, by the rules that data frames follow too.
"""

from distill.tables.files import read_bytes
from distill.tables.from_frames import as_parquet
from distill.tables.json_shapes import spec_in
from distill.tables.to_dataset import parse_table, read_table
from distill.tables.to_points import Points, Trained, parse_points
from distill.tables.to_results import parse_measurements

__all__ = [
    "Points",
    "Trained",
    "as_parquet",
    "parse_measurements",
    "parse_points",
    "parse_table",
    "read_bytes",
    "read_table",
    "spec_in",
]
