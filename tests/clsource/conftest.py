import pytest

from tuner.clsource import DriverMacros


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture(scope="session")
def driver(worker):
    return DriverMacros(worker.device, worker.query)
