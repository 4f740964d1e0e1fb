"""One worker for each device, which all tuning from Python shares: starting one takes a second or more."""

import atexit
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from tuner.devices.local import find_devices
from tuner.devices.remote.board import Board, BoardGone
from tuner.measure.worker import Worker
from tuner.support.errors import TunerError

_ONE_AT_A_TIME = threading.Lock()
"""Two tunings would disturb each other's times."""
_workers: dict[cl.Device | str | None, Worker] = {}
_boards: dict[str, tuple[Board, dict[str | None, Worker]]] = {}


@contextmanager
def shared_worker(device: cl.Device | str | None) -> Iterator[Worker]:
    """The worker of a device of this process, or of the one that `--device` would pick."""
    with _ONE_AT_A_TIME:
        if device not in _workers:
            _workers[device] = _of_handle(device) if isinstance(device, cl.Device) else _picked_by(device)
        try:
            yield _workers[device]
        finally:
            _workers[device].dismiss_builders()


@contextmanager
def remote_worker(wanted: str | None, remote: str) -> Iterator[Worker]:
    """The connection stays, so that a second call copies nothing."""
    with _ONE_AT_A_TIME:
        if remote not in _boards:
            _boards[remote] = Board(remote), {}
            atexit.register(_boards[remote][0].close)
        board, workers = _boards[remote]
        try:
            if wanted not in workers:
                workers[wanted] = _with_clock_warning(Worker(wanted, board=board))
            workers[wanted].cool_down()
            yield workers[wanted]
        except BoardGone as error:
            raise TunerError(str(error)) from error


def _picked_by(wanted: str | None) -> Worker:
    if wanted in _workers:
        return _workers[wanted]
    # It lives as long as the user's program, which needs the device's memory itself.
    worker = Worker(wanted, kept_bytes=0)
    atexit.register(worker.close)
    if (earlier := _workers.setdefault(str(worker.index), worker)) is not worker:
        worker.close()
        return earlier
    return _with_clock_warning(worker)


def _with_clock_warning(worker: Worker) -> Worker:
    if worker.clock_note:
        warnings.warn(f"{worker.device.id}: {worker.clock_note}", stacklevel=1)
    return worker


def _of_handle(handle: cl.Device) -> Worker:
    found = find_devices()
    # A device that is listed twice has a second handle, which only its description matches.
    same = [each for each in found if each.handle == handle] or [
        each for each in found if each.handle.name == handle.name
    ]
    if not same:
        raise TunerError(f"{handle.name} is not among the devices that `lwstune devices` lists")
    worker = _picked_by(str(same[0].index))
    if worker.device != same[0].device:
        raise TunerError(f"a new process does not find {handle.name} where this one did")
    return worker
