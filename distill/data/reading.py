"""How a model's training table was read, so that later tables are read in the same way."""

from distill.records import Record


class TableReading(Record):
    """What reading the training table settled. The empty record remembers nothing."""
