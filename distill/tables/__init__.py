"""Read the table files that people have: delimited text, Excel, Parquet and JSON.

`formats` turns a file into a `Table` of raw cells; text and sheets go through `grid`, which finds
the header and the data. `values` gives each column its type, and `roles` its part in a dataset.
"""

from distill.tables.json_shapes import spec_in
from distill.tables.to_dataset import parse_table, read_table
from distill.tables.to_points import Points, parse_points

__all__ = ["Points", "parse_points", "parse_table", "read_table", "spec_in"]
