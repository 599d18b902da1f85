"""Read the table files that people have: delimited text, Excel, Parquet and JSON.

`formats` turns a file into a `Table` of raw cells, `values` gives each column its type, and
`training` or `points` gives the columns their roles.
"""

from distill.tables.documents import spec_in
from distill.tables.points import Points, read_points
from distill.tables.training import parse_table, read_table

__all__ = ["Points", "parse_table", "read_points", "read_table", "spec_in"]
