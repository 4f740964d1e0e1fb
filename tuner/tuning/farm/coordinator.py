"""Hands jobs to Dask and saves what comes back. It needs no device of its own."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from distributed import Client, KilledWorker, wait
from distributed.comm import CommClosedError

from tuner.measure.worker import Worker
from tuner.model.device import Device, DeviceId
from tuner.model.launch import Launch
from tuner.support.errors import TunerError
from tuner.table.trials import append_trials, decode_log
from tuner.tuning.farm.station import (
    OpenWorker,
    Station,
    StationGone,
    open_own_device,
    resource_name,
    run_on_station,
    status_of,
    tune_reporting_losses,
)
from tuner.tuning.pipeline import Job, Tuned, total_cost_ns
from tuner.tuning.run import Progress, TuningRun
from tuner.tuning.shape_ranges import sample_of_shapes

CONNECT_TIMEOUT_S = 5
WORKER_WAIT_S = 15
"""How long to wait for a first worker, or for one of a kind whose last worker died."""
_JOBS_PER_WORKER = 2
"""Enough that no worker idles, and few enough that jobs can learn from earlier results."""
_SCHEDULER_LOST = "the connection to the scheduler was lost; finished entries are saved"


@contextmanager
def connect(
    address: str, wanted: str | None, warn: Callable[[str], None], open_worker: OpenWorker = open_own_device
) -> Iterator["Farm"]:
    """`wanted` picks the device on workers that have no `LWSTUNE_DEVICE` of their own."""
    # Dask logs a traceback for what we report in a line.
    for logger in ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise TunerError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    name = f"lwstune-{uuid.uuid4().hex[:8]}"
    with client:
        try:
            try:
                client.register_plugin(Station(name, wanted, open_worker), name=name)
            except ImportError as error:
                raise TunerError(f"every Dask worker needs this release of lws-tuner: {error}") from error
            yield Farm(client, name, warn)
        except (CancelledError, CommClosedError) as error:
            raise TunerError(_SCHEDULER_LOST) from error
        except OSError as error:
            # Dask gives a failed attempt to connect again no class of its own.
            if isinstance(error.__cause__, CommClosedError | ConnectionError | TimeoutError):
                raise TunerError(_SCHEDULER_LOST) from error
            raise
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError, KeyError):
                    client.unregister_worker_plugin(name)


@dataclass(frozen=True)
class _Sent:
    run: TuningRun
    job: Job
    workers: frozenset[str]
    """Those that could take it when it was sent."""


class Farm:
    def __init__(self, client: Client, name: str, warn: Callable[[str], None]) -> None:
        self._client, self._name, self._warn = client, name, warn
        self._statuses: dict[str, Device | str] = {}
        self._first_of_kind: dict[DeviceId, Device] = {}
        self._live: dict[str, Device] = {}

    def kinds(self) -> dict[Device, int]:
        """Each kind of device in the cluster, and its number of workers."""
        gives_up_at = time.monotonic() + WORKER_WAIT_S
        while not (self._look() and self._statuses) and time.monotonic() < gives_up_at:
            time.sleep(0.2)
        if not self._live:
            raise TunerError("the cluster has no worker with an OpenCL device; start one with `dask worker`")
        return Counter(self._live.values())

    def tune(self, runs: Sequence[TuningRun], progress: Progress) -> None:
        self._client.subscribe_topic(self._name, partial(_save_loss, runs))
        for run in runs:
            run.order_by(partial(self._costs, run.device), max(1, len(self._workers_of(run.device))))
        sent: dict[Any, _Sent] = {}
        last_seen = dict.fromkeys(runs, time.monotonic())
        while True:
            self._look()
            self._take_back_stranded(sent)
            awaited = False
            for run in runs:
                if workers := self._workers_of(run.device):
                    last_seen[run] = time.monotonic()
                    self._top_up(run, workers, sent)
                elif time.monotonic() - last_seen[run] < WORKER_WAIT_S:
                    awaited = awaited or bool(run.pending)
                else:
                    while run.pending:
                        progress(run.fail(run.pending.popleft(), f"no worker with {run.device.id} is left"))
            if sent:
                self._collect(sent, progress)
            elif awaited:
                time.sleep(0.5)
            else:
                return

    def _look(self) -> bool:
        """Learn which workers there are now. False while some are still opening their devices."""
        if self._client.status != "running":
            raise TunerError(_SCHEDULER_LOST)
        addresses = set(self._client.nthreads())
        if new := sorted(addresses - self._statuses.keys()):
            answers = self._client.run(status_of, self._name, workers=new, on_error="ignore")
            for address, status in sorted(answers.items()):
                if status is not None:
                    self._admit(address, status)
        self._live = {
            address: self._first_of_kind[status.id]
            for address, status in self._statuses.items()
            if address in addresses and isinstance(status, Device)
        }
        return addresses <= self._statuses.keys()

    def _admit(self, address: str, status: Device | str) -> None:
        if isinstance(status, Device):
            first = self._first_of_kind.setdefault(status.id, status)
            if first.driver_version != status.driver_version:
                self._warn(
                    f"worker {address} has driver {status.driver_version}, and another {status.id} has "
                    f"{first.driver_version}; entries from one are stale on the other"
                )
        else:
            self._warn(f"skipping worker {address}: {status}")
        self._statuses[address] = status

    def _workers_of(self, device: Device) -> frozenset[str]:
        return frozenset(address for address, kind in self._live.items() if kind.id == device.id)

    def _submit(self, device: Device, action: Callable[[Worker, Job], object], job: Job) -> Any:
        others = job.other_shapes and tuple(map(_with_files_read, sample_of_shapes(job.other_shapes)))
        job = replace(job, launch=_with_files_read(job.launch), other_shapes=others)
        # Bound into the function, so that Dask does not search the job's fields for tasks of its own.
        return self._client.submit(
            partial(run_on_station, self._name, action, job),
            key=f"lwstune-{uuid.uuid4().hex}",
            resources={resource_name(self._name, device): 1},
        )

    def _costs(self, device: Device, jobs: list[Job]) -> list[float]:
        """Only the order of tuning depends on these, so one that is late or lost counts as 0."""
        futures = [self._submit(device, total_cost_ns, job) for job in jobs]
        with suppress(TimeoutError):
            wait(futures, timeout=WORKER_WAIT_S)
        return [future.result() if future.status == "finished" else 0.0 for future in futures]

    def _top_up(self, run: TuningRun, workers: frozenset[str], sent: dict[Any, _Sent]) -> None:
        # A job's share of a budget starts to run when the job does, so none may wait in a queue.
        depth = _JOBS_PER_WORKER if run.settings.deadline is None else 1
        for _ in range(depth * len(workers) - sum(each.run is run for each in sent.values())):
            if job := run.next_job(len(workers)):
                sent[self._submit(run.device, partial(tune_reporting_losses, self._name), job)] = _Sent(
                    run, job, workers
                )

    def _take_back_stranded(self, sent: dict[Any, _Sent]) -> None:
        """Dask moves a dead worker's task to a living one, but not to one that gains the resource later."""
        for future, each in list(sent.items()):
            if not future.done() and each.workers.isdisjoint(self._live):
                future.cancel()
                each.run.pending.appendleft(sent.pop(future).job.launch)

    def _collect(self, sent: dict[Any, _Sent], progress: Progress) -> None:
        with suppress(TimeoutError):
            wait(list(sent), timeout=1, return_when="FIRST_COMPLETED")
        finished: dict[TuningRun, list[Tuned]] = {}
        for future in [future for future in sent if future.done()]:
            try:
                tuned = future.result(timeout=1)
            except TimeoutError:
                # Its worker died holding the result, and Dask is running it again.
                continue
            except StationGone as gone:
                if isinstance(self._statuses.get(gone.args[0]), Device):
                    self._admit(*gone.args)
                sent[future].run.pending.appendleft(sent[future].job.launch)
            except (TunerError, KilledWorker) as error:
                progress(sent[future].run.fail(sent[future].job.launch, error))
            else:
                finished.setdefault(sent[future].run, []).append(tuned)
                progress(None)
            del sent[future]
        for run, results in finished.items():
            run.save(*results)


def _with_files_read(launch: Launch) -> Launch:
    more_inputs = tuple(inputs.with_files_read() for inputs in launch.more_inputs)
    return replace(launch, inputs=launch.inputs.with_files_read(), more_inputs=more_inputs)


def _save_loss(runs: Sequence[TuningRun], event: tuple[float, str]) -> None:
    log = decode_log(event[1])
    append_trials(next(run.path for run in runs if run.device.id == log.device), [log])
