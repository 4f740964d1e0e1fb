import pytest

from tuner.clsource import DriverMacros


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    for module in ("predefined", "verdict_cache"):
        monkeypatch.setattr(f"tuner.clsource.{module}.user_cache_path", lambda name: tmp_path / name)


@pytest.fixture(scope="session")
def driver(worker):
    return DriverMacros(worker.device, worker.evaluate)
