"""The farm's part on each Dask worker: it opens the device, and tells Dask which kind it is."""

import asyncio
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from distributed import WorkerPlugin, get_worker
from filelock import FileLock

from tuner.clsource.reader_process import stop_reader
from tuner.devices.remote.board import Board, BoardGone
from tuner.measure.worker import Worker
from tuner.model.device import Device
from tuner.support.errors import TunerError
from tuner.table.trials import encode_log
from tuner.tuning.pipeline import Job, Tuned, tune_launch

IDLE_S = 60
"""Then the device is let go, since a coordinator that was killed never removes its stations."""

Result = TypeVar("Result")
OpenWorker = Callable[[str | None], Worker]


class StationGone(Exception):
    """Its arguments are the Dask worker's address and the reason. The job can go to another."""


def open_own_device(wanted: str | None) -> Worker:
    remote = os.environ.get("LWSTUNE_REMOTE")
    board = Board(remote) if remote else None
    with ExitStack() as unless_opened:
        if board:
            unless_opened.push(board)
        worker = Worker(wanted, board=board)
        unless_opened.pop_all()
    return worker


def resource_name(plugin: str, device: Device) -> str:
    """The Dask resource of which each worker with this kind of device has exactly one."""
    return f"{plugin}-{hashlib.sha256(repr(device.id).encode()).hexdigest()[:8]}"


class Station(WorkerPlugin):  # type: ignore[misc]
    """Dask sets it up on every worker, those that join or restart later included."""

    def __init__(self, name: str, wanted: str | None, open_worker: OpenWorker) -> None:
        self.name, self._wanted, self._open_worker = name, wanted, open_worker
        self.status: Device | str | None = None
        """The device, or why there is none; None while it is being opened."""
        self._worker: Worker | None = None

    async def setup(self, worker: Any) -> None:
        wanted = os.environ.get("LWSTUNE_DEVICE") or self._wanted
        try:
            self._worker = await asyncio.to_thread(self._open_worker, wanted)
        except TunerError as error:
            self.status = str(error)
            return
        self._start_idling(self._worker)
        await worker.set_resources(**{resource_name(self.name, self._worker.device): 1})
        self.status = self._worker.device

    async def teardown(self, worker: Any) -> None:
        if self._worker is not None:
            self._idle.cancel()
            await asyncio.to_thread(_let_go, self._worker)
            stop_reader()

    def run(self, action: Callable[[Worker, Job], Result], job: Job) -> Result:
        assert self._worker is not None
        # Dask's resource keeps this run's tasks apart; the file keeps out other runs and other workers.
        board = self._worker.board
        owner = hashlib.sha256(board.address.name.encode()).hexdigest()[:8] if board else "device"
        lock = Path(tempfile.gettempdir(), f"lwstune-{os.getuid()}-{owner}-{self._worker.index}.lock")
        with FileLock(lock):
            self._idle.cancel()
            self._idle.join()
            try:
                self._worker.cool_down()
                return action(self._worker, job)
            finally:
                self._start_idling(self._worker)

    def _start_idling(self, worker: Worker) -> None:
        # A closed worker starts again at its next job.
        self._idle = threading.Timer(IDLE_S, _let_go, [worker])
        self._idle.daemon = True
        self._idle.start()


def _let_go(worker: Worker) -> None:
    worker.close()
    if worker.board:
        worker.board.close()


def status_of(name: str, dask_worker: Any) -> Device | str | None:
    station: Station | None = dask_worker.plugins.get(name)
    return station.status if station else None


def run_on_station(name: str, action: Callable[[Worker, Job], Result], job: Job) -> Result:
    dask_worker = get_worker()
    station: Station = dask_worker.plugins[name]
    if isinstance(station.status, Device):
        try:
            return station.run(action, job)
        except BoardGone as error:
            resources = {resource_name(name, station.status): 0}
            dask_worker.loop.add_callback(dask_worker.set_resources, **resources)
            station.status = str(error)
    raise StationGone(dask_worker.address, station.status)


def tune_reporting_losses(name: str, worker: Worker, job: Job) -> Tuned:
    """The coordinator hears of each hang or crash at once, on the topic `name`."""
    return tune_launch(worker, job, lambda log: get_worker().log_event(name, encode_log(log).decode()))
