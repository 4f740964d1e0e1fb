"""The tuning table. Loading one imports neither Optuna nor pandas."""

from tuner.table.entry import Entry
from tuner.table.table import Table, TableLike, open_table

__all__ = ["Entry", "Table", "TableLike", "open_table"]
