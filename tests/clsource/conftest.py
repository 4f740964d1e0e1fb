import pytest

from tuner.clsource import DriverMacros


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("tuner.support.cache.user_cache_path", lambda name: tmp_path / name)


@pytest.fixture(scope="session")
def driver(worker):
    return DriverMacros(worker.device, worker.query)
