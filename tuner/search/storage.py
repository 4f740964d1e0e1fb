"""Where studies are kept."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count

import optuna
from optuna.exceptions import DuplicatedStudyError, StorageInternalError
from optuna.samplers import BaseSampler

from tuner.support.errors import TunerError


def create_study(name: str, url: str | None = None, sampler: BaseSampler | None = None) -> optuna.Study:
    """A new study. Old samples belong to another clock and driver, so a used name gets a number."""
    storage = None if url is None else open_storage(url)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        for attempt in count(1):
            with storage_errors(), suppress(DuplicatedStudyError):
                unique = name if attempt == 1 else f"{name} #{attempt}"
                study = optuna.create_study(storage=storage, sampler=sampler, study_name=unique)
                break
        return study
    finally:
        optuna.logging.set_verbosity(verbosity)


@cache
def open_storage(url: str) -> optuna.storages.BaseStorage:
    try:
        return optuna.storages.get_storage(url)
    except Exception as error:
        # Each database driver raises its own kinds. The URL may hold a password, so it is not repeated.
        raise TunerError(
            f"cannot open the Optuna storage: {_first_line(error)}. Give a URL such as sqlite:///studies.db"
        ) from error


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except StorageInternalError as error:
        raise TunerError(f"cannot write to the Optuna storage: {_first_line(error)}") from error


def _first_line(error: BaseException) -> str:
    return str(error.__cause__ or error).partition("\n")[0].rstrip(".")
