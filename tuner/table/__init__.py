"""The tuning table. Loading one imports neither Optuna nor pandas."""

from tuner.table.entry import Entry
from tuner.table.table import Table, TableSource, open_table

__all__ = ["Entry", "Table", "TableSource", "open_table"]
