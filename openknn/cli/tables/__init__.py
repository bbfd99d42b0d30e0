"""The one reader and the one writer of tables, which all commands share."""

from openknn.cli.tables.reading import read_table
from openknn.cli.tables.table import Block, Table
from openknn.cli.tables.writing import Writer, write_table

__all__ = ["Block", "Table", "Writer", "read_table", "write_table"]
