import pytest

from tuner import Table
from tuner.table.formats.importing import import_file


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def bring(tmp_path, warnings):
    """Imports text or bytes into t.json, and returns that table."""

    def run(contents, **options):
        source = tmp_path / "in.csv"
        source.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        import_file(source, tmp_path / "t.json", warnings.append, **options)
        return Table.load(tmp_path / "t.json")

    return run
