from tests.layer.conftest import cache_home, compiler, driver, own_cache

__all__ = ["cache_home", "compiler", "driver", "own_cache"]
