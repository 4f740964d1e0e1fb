"""`tuner.tune`: it describes a launch as a launch file would, tunes it, and shows the progress."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from importlib import import_module
from itertools import islice
from math import inf
from pathlib import Path
from typing import Annotated, Any, get_args
from weakref import WeakKeyDictionary

import numpy as np
import pyopencl as cl
from msgspec import Meta, Struct
from rich.console import Console
from rich.text import Text

from tuner.clsource import read_launch, read_source
from tuner.inputs.launchfile.draft import Draft
from tuner.inputs.launchfile.schema import KernelKeys, Keys, read_keys
from tuner.measure.worker import Worker
from tuner.model.choices import MAX_COMBINATIONS, Restriction
from tuner.model.config import Config
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.tolerance import Tolerance, Unstated
from tuner.model.trial import Trial
from tuner.scripting.arguments import Answer, Check, PythonArguments
from tuner.scripting.result import Result
from tuner.search import Effort
from tuner.search.effort import Mode
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, format_duration, printable
from tuner.table import Table, TableLike
from tuner.table.table import table_path
from tuner.table.trials import TrialLog, append_trials, read_trials
from tuner.tuning.pipeline import Job, Tuned, tune_launch
from tuner.tuning.run import Settings, TuningRun
from tuner.tuning.safety import SizeSafety, driver_macros
from tuner.tuning.shared_worker import remote_worker, shared_worker
from tuner.tuning.staleness import needs_tuning, starting_entries

_logs_in_memory: WeakKeyDictionary[Table, dict[tuple[DeviceId, str], TrialLog]] = WeakKeyDictionary()
"""What stands beside a table's file, for a table that has none."""
_PAUSE_S = 0.5
"""Between two drawings, since drawing competes with a CPU device for its cores."""


class _EffortKeys(Struct):
    budget: Annotated[float, Meta(ge=0)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0


def tune(
    source: str | os.PathLike[str],
    kernel: str,
    global_size: Sequence[int | str] | int | str,
    args: Sequence[Any],
    *,
    local: Sequence[int] | int | None = None,
    local_macros: Sequence[str] = (),
    macros: Mapping[str, Iterable[int | float | str]] | None = None,
    restrictions: Sequence[Restriction] | Restriction = (),
    local_sizes: Iterable[Sequence[int] | int] | None = None,
    answer: Answer | None = None,
    scratch: Sequence[int] = (),
    check: Check | None = None,
    options: str | Sequence[str] = "",
    pad: bool = False,
    any_size: bool = False,
    rtol: float = Tolerance.relative,
    atol: float = Tolerance.absolute,
    mode: Mode = "normal",
    budget: float | None = None,
    seed: int = 0,
    device: "cl.Device | str | int | None" = None,
    table: TableLike = None,
    retune: bool = False,
    rewrite: bool = False,
    remote: str | None = None,
) -> Result:
    """Find the fastest local size and macro values that give the right outputs.

    `source` is OpenCL C or its path. `args` are NumPy arrays, which are never changed, numbers, and
    PyOpenCL's images, samplers and local memory.

    `local` is today's size, and each list in `macros` starts with today's value. `local_macros` receive
    the local size. `restrictions`, and elements of `global_size`, may be expressions over the macros and
    `local_x`, `local_y` and `local_z`. A restriction may also be a function, of a dict of those names or
    with parameters named after them. `local_sizes` lists the only sizes allowed.

    Outputs must match today's within `rtol` and `atol`, or else `answer`, a dict of arrays by their place
    in `args`. Beside an answer, `scratch` lists the places of arrays that may end up holding anything.
    Or `check` judges the outputs: it gets such a dict, and returns a bool or raises AssertionError.

    `pad` says that the kernel guards its edges, and `any_size` that its result does not depend on the
    local size. `budget` is in seconds. The entry is put in `table`, or taken from it if it is up to date
    and `retune` is false. With `rewrite`, the kernel itself may be rewritten, and must then give the same
    bytes unless `rtol` or `atol` is given. `remote` names a board, as `--remote` does.
    """
    began_s = time.monotonic()
    texts, functions = _texts_and_functions(restrictions)
    keys = _read(
        KernelKeys,
        kernel=kernel,
        global_size=global_size,
        local=local,
        local_macros=local_macros,
        macros=macros,
        restrictions=texts,
        local_sizes=local_sizes,
        options=" ".join(map(str, options)) if isinstance(options, list | tuple) else options,
        pad=pad,
        any_size=any_size,
        rtol=rtol,
        atol=atol,
    )
    asked = _read(_EffortKeys, budget=budget, seed=seed)
    if mode not in get_args(Mode):
        raise TunerError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r}")
    if not isinstance(table, Table | str | os.PathLike | None):
        raise TunerError(f"table must be a path or a tuner.Table, not {type(table).__name__}")
    draft = Draft(keys, *_read_code(source), Path(), functions)
    with _worker(_wanted(device), remote or os.environ.get("LWSTUNE_REMOTE")) as worker:
        parameters = read_launch(draft.launch, draft.launch.macros, driver_macros(worker)).parameters
        given = PythonArguments(args, parameters)
        right, unread = given.read_answer(answer), given.read_scratch(scratch)
        launch = draft.complete(
            given.inputs, given.described, given.contents, right, unread, check is not None
        )
        launch = replace(launch, rewrite=bool(rewrite))
        settings = Settings(
            Effort(mode, seed=asked.seed),
            deadline=None if asked.budget is None else began_s + asked.budget,
            # Nothing tells whether a function is the one that judged a stored entry.
            retune=retune or check is not None,
            check=given.adapt_check(check),
        )
        if (path := table_path(table)) is not None:
            return _through_file(worker, launch, settings, path)
        return _through_memory(worker, launch, settings, table if isinstance(table, Table) else Table())


def _through_file(worker: Worker, launch: Launch, settings: Settings, path: Path) -> Result:
    device = worker.device
    run = TuningRun(path, device, [launch], settings, driver_macros(worker))
    if (job := run.next_job()) is None:
        return Result(launch, device.id, run.entries[0], read_trials(path).get((device.id, launch.config_id)))
    tuned = _search(worker, job, path)
    run.save(tuned)
    return Result(launch, device.id, tuned.entry, tuned.log, tuned.wall_s)


def _through_memory(worker: Worker, launch: Launch, settings: Settings, table: Table) -> Result:
    device, logs = worker.device, _logs_in_memory.setdefault(table, {})
    entry = table.usable_on(device.id).get(launch.config_id)
    if entry and not settings.retune and not needs_tuning(entry, SizeSafety.on(worker, launch), device):
        return Result(launch, device.id, entry, logs.get((device.id, launch.config_id)))
    left_s = None if settings.deadline is None else max(0.0, settings.deadline - time.monotonic())
    start = starting_entries(table.offers(device.id, device.target), launch)
    job = Job(launch, replace(settings.effort, budget_s=left_s), similar=start, check=settings.check)
    tuned = _search(worker, job, None)
    if not tuned.got_no_time:
        table.put(device.id, tuned.entry)
        logs[device.id, launch.config_id] = tuned.log
    return Result(launch, device.id, tuned.entry, tuned.log, tuned.wall_s)


def _search(worker: Worker, job: Job, path: Path | None) -> Tuned:
    with progress_line(job.launch.kernel) as count:
        return tune_launch(worker, job, lambda log: append_trials(path, [log]) if path else None, count)


def _texts_and_functions(restrictions: object) -> tuple[object, list[Callable[..., Any]]]:
    if callable(restrictions):
        return (), [restrictions]
    given = _plain("restrictions", restrictions)
    if not isinstance(given, list):
        return given, []
    return [each for each in given if not callable(each)], list(filter(callable, given))


def _read(kind: type[Keys], **given: object) -> Keys:
    """None stands for a value's default."""
    stated = {name: value for name, value in given.items() if not isinstance(value, Unstated | None)}
    return read_keys({name: _plain(name, value) for name, value in stated.items()}, kind)


def _plain(name: str, value: Any) -> Any:
    """As TOML would give it: ranges, generators and NumPy's values are spelt out."""
    if isinstance(value, np.floating):
        # By way of text, since a float32's 0.1 is 0.10000000149011612 as a float.
        return float(str(value))
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        return value.item()
    if isinstance(value, Mapping):
        return {key: _plain(name, each) for key, each in value.items()}
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return value
    items = value if isinstance(value, Sized) else list(islice(value, MAX_COMBINATIONS + 1))
    if len(items) > MAX_COMBINATIONS:
        raise TunerError(f"{name} has more values than the limit of {MAX_COMBINATIONS:,}")
    return [_plain(name, each) for each in items]


def _read_code(source: object) -> tuple[str, Path | None]:
    """The text, and its file if it has one."""
    if not isinstance(source, str | os.PathLike) or not source:
        raise TunerError(f"source must be OpenCL C as text, or its file's path, not {source!r:.60}")
    # A kernel has a body, or includes one. `Path.is_file` would raise for a long text.
    if isinstance(source, str) and set("{#\n") & set(source) and not os.path.isfile(source):  # noqa: PTH113
        return source.removeprefix("\ufeff"), None
    try:
        return read_source(Path(source)), Path(source)
    except TunerError as error:
        raise TunerError(f"source: {error}") from error


def _worker(device: "cl.Device | str | None", remote: object) -> AbstractContextManager[Worker]:
    if not remote:
        return shared_worker(device)
    if not isinstance(remote, str):
        raise TunerError(f"remote must be text such as 'ssh://board', not {type(remote).__name__}")
    if isinstance(device, cl.Device):
        raise TunerError("a pyopencl.Device is on this machine; name a board's device by index or by name")
    return remote_worker(device, remote)


def _wanted(device: object) -> "cl.Device | str | None":
    if device is None:
        return os.environ.get("LWSTUNE_DEVICE") or None
    if isinstance(device, int | np.integer):
        return str(device)
    if not isinstance(device, cl.Device | str):
        raise TunerError(
            f"device must be an index, part of a name or a pyopencl.Device, not {type(device).__name__}"
        )
    return device


@contextmanager
def progress_line(kernel: str, pause_s: float = _PAUSE_S) -> Iterator[Callable[[Trial], None]]:
    """Yields the call that counts a trial. The line goes when the block ends."""
    title, began_s = f"Tuning {printable(kernel)}", time.monotonic()
    trials: dict[Config, Trial] = {}
    drawn_s = -inf
    with _line(title) as draw:

        def count(trial: Trial) -> None:
            nonlocal drawn_s
            trials[trial.config] = trial
            if (now_s := time.monotonic()) - drawn_s >= pause_s:
                drawn_s = now_s
                failed = sum(each.failure is not None for each in trials.values())
                times_ns = [each.time_ns for each in trials.values() if each.time_ns and not each.failure]
                fastest = format_duration(min(times_ns, default=None))
                tried = f"{counted(len(trials), 'candidate')} in {now_s - began_s:.0f} s"
                draw(f"{title}: {tried}, {failed} failed, fastest {fastest}")

        yield count


@contextmanager
def _line(text: str) -> Iterator[Callable[[str], None]]:
    console = Console(stderr=True)
    if console.is_jupyter:
        # Optuna imports tqdm, which would complain here of widgets that we do not use.
        warnings.filterwarnings("ignore", "IProgress not found")
        # Rich's own display there would need ipywidgets.
        shown = import_module("IPython.display").display({"text/plain": text}, raw=True, display_id=True)
        try:
            yield lambda news: shown.update({"text/plain": news}, raw=True)
        finally:
            shown.update({"text/plain": ""}, raw=True)
    elif sys.stderr is not None and sys.stderr.isatty():
        with console.status(Text(text), refresh_per_second=2) as status:
            yield lambda news: status.update(Text(news))
    else:
        yield lambda _: None
