"""File -> frame -> design matrix, and tables back to files. Nothing here needs JAX."""

from gdlab.tables.columns import read_column
from gdlab.tables.encoding import Encoded, Encoding
from gdlab.tables.matrix import Design, Dropped, design
from gdlab.tables.output import TABLE_SUFFIXES, check_output, whole_file, write_table
from gdlab.tables.reading import read_table
from gdlab.tables.table import Table

__all__ = [
    "TABLE_SUFFIXES",
    "Design",
    "Dropped",
    "Encoded",
    "Encoding",
    "Table",
    "check_output",
    "design",
    "read_column",
    "read_table",
    "whole_file",
    "write_table",
]
