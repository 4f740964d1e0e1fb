"""Looks for reads outside a launch's buffers, which change no output and no guard but may crash a program."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path

from tuner.devices.link import Transport
from tuner.measure.context import DeviceError
from tuner.measure.replay import Fences, NotInPlace, replay
from tuner.measure.supervisor import Supervisor
from tuner.measure.task import MeasureTask
from tuner.model.config import Config
from tuner.model.trial import Failure, Unchecked
from tuner.support.errors import TunerError

ELSEWHERE_SECONDS = 4.0
"""For one replay on another device, with its build and its data. A GPU's work may take a CPU very long."""
_WIDEST_TYPE_BYTES = 128
_OCLGRIND_REPORT = re.compile(rb"Invalid (read|write) of size \d+ at (global|constant) memory")

_Watch = Callable[[Config], bool]
"""Whether a launch strays. Raises `TunerError` if it cannot tell."""


class _OutOfTime(TunerError):
    pass


class _CrashesAnyway(TunerError):
    pass


class StrayReads:
    def __init__(
        self, supervisor: Supervisor, task: MeasureTask, baseline: Config, deadline_s: float
    ) -> None:
        """`deadline_s` is for a launch on the worker's own device."""
        self._supervisor, self._task, self._baseline = supervisor, task, baseline
        self._deadline_s = deadline_s

    def check(self, config: Config) -> Failure | Unchecked | None:
        """The first driver that can tell decides. The worker's runner may not survive."""
        if self._task.launch.is_bundled:
            return Unchecked("the project's own tests check the bundled operators")
        reasons = []
        for name, watches in self._watchers():
            try:
                return self._verdict(config, watches)
            except TunerError as error:
                reasons.append(f"on {name}, {str(error).splitlines()[0]}")
                if isinstance(error, _OutOfTime):
                    break
        return Unchecked("; ".join(reasons) or "it takes a CPU driver or Oclgrind to see them")

    def _watchers(self) -> Iterator[tuple[str, dict[str, _Watch]]]:
        """For each driver, a watch by where it sees a launch stray."""
        is_portable = isinstance(self._task.launch.code, str)
        for listed in self._supervisor.cpus:
            if is_portable or listed == self._supervisor.listed:
                sides = {"past the end of": Fences(at_end=True), "before the start of": Fences(at_end=False)}
                yield (
                    listed.device.platform,
                    {where: partial(self._hits, listed.index, fences) for where, fences in sides.items()},
                )
        if is_portable and (command := shutil.which("oclgrind")):
            yield "Oclgrind", {"outside": partial(self._is_reported, command)}

    def _verdict(self, config: Config, watches: dict[str, _Watch]) -> Failure | Unchecked | None:
        verdict = None
        for where, strays in watches.items():
            if strays(config):
                if not self._baseline_strays(strays):
                    return Failure("wrong", f"it reads or writes {where} a buffer")
                verdict = verdict or Unchecked(f"the baseline itself reads or writes {where} a buffer")
        return verdict

    def _baseline_strays(self, strays: _Watch) -> bool:
        try:
            return strays(self._baseline)
        except TunerError:
            # The config was seen to stray, and nothing excuses it.
            return False

    def _hits(self, index: int, fences: Fences, config: Config) -> bool:
        try:
            return self._hits_as_placed(index, fences, config)
        except (NotInPlace, _CrashesAnyway):
            if not fences.at_end:
                raise
            # A buffer that ends at the fence may begin where a driver, or a kernel's vectors, cannot have it.
            return self._hits_as_placed(index, replace(fences, alignment=_WIDEST_TYPE_BYTES), config)

    def _hits_as_placed(self, index: int, fences: Fences, config: Config) -> bool:
        if not self._crashes(self._supervisor.sibling(index), fences, config):
            return False
        if self._crashes(self._supervisor.sibling(index), replace(fences, is_closed=False), config):
            raise _CrashesAnyway("it crashes even without guard pages")
        return True

    def _is_reported(self, command: str, config: Config) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log")
            doubt: TunerError | None = None
            local = Transport.local()
            transport = Transport([command, "--log", str(log), *local.command], local.environment)
            with closing(Supervisor(transport, "oclgrind")) as simulator:
                try:
                    if self._crashes(simulator, None, config):
                        raise TunerError("it crashes")
                except TunerError as error:
                    doubt = error
            # What it reported before its time ran out counts too.
            is_reported = log.exists() and bool(_OCLGRIND_REPORT.search(log.read_bytes()))
        if doubt and not is_reported:
            raise doubt
        return is_reported

    def _crashes(self, supervisor: Supervisor, fences: Fences | None, config: Config) -> bool:
        context, is_own = supervisor.live_context(), supervisor is self._supervisor
        deadline_s = self._deadline_s if is_own else ELSEWHERE_SECONDS
        with context.link.within(inf if is_own else deadline_s):
            try:
                failure = replay(context, supervisor.uploads, self._task, config, fences, deadline_s)
            except DeviceError as error:
                failure = error.failure
                if failure.kind != "timeout":
                    raise
        if failure and supervisor.connection and (loss := supervisor.connection.loss()):
            raise DeviceError(loss)
        if failure and failure.kind == "timeout":
            raise _OutOfTime(f"it takes more than {deadline_s:.3g} s")
        if failure and failure.kind != "crash":
            raise DeviceError(failure)
        return failure is not None
