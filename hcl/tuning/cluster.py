"""Runs trials on the workers of a Dask cluster."""

from __future__ import annotations

import pickle
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from hcl.support.errors import APIError, HCLError
from hcl.tuning.extras import optional
from hcl.tuning.isolation import Child, Lost
from hcl.tuning.job import Job, Outcome, Task, warm_up
from hcl.tuning.runners import outcome_of

T = TypeVar("T")

_POLL_SECONDS = 0.05
# How long a cluster may have no worker, or take to answer, before the search gives up on it.
_PATIENCE_SECONDS, _CONNECTING_SECONDS = 120, 10
_WARMING = threading.Lock()

# On a worker of a cluster: the last job that it was sent, with the baseline made for it since.
_unpacked: dict[bytes, Job] = {}


def _job_on_worker(packed: bytes) -> Job:
    with _WARMING:
        warm_up()
        if packed not in _unpacked:
            _unpacked.clear()
            _unpacked[packed] = pickle.loads(packed)
        return _unpacked[packed]


def _run_on_worker(packed: bytes, task: Task) -> Outcome:
    job = _job_on_worker(packed)
    child = Child(partial(job.run, task), task.timeout)
    outcome = outcome_of(job, task, child.result(), child.start)
    job.baseline = job.baseline or outcome.baseline
    return replace(outcome, baseline=None)


def _call_on_worker(packed: bytes, work: Callable[[Job], T], timeout: float) -> T | Lost:
    return Child(partial(work, _job_on_worker(packed)), timeout).result()


class Cluster:
    """Dask runs a trial again if its worker is lost, and only the client records it."""

    def __init__(self, job: Job, cluster: object, capacity: int | None) -> None:
        self._dask = optional("distributed", "dask")
        self._job, self._most, self._owned = job, capacity, ExitStack()
        try:
            packed = optional("cloudpickle", "dask").dumps(job)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
            raise APIError(f"this search cannot be sent to a cluster: {error}") from None
        self._client = self._connected(cluster)
        # As a task's result, and not scattered data, it outlives the worker that holds it.
        self._packed = self._client.submit(bytes, packed, key=f"hcl-job-{uuid.uuid4().hex}")
        self._running: dict[Any, tuple[Task, float]] = {}
        self._had_workers = time.monotonic()

    def _connected(self, cluster: object) -> Any:
        if isinstance(cluster, self._dask.Client):
            return cluster
        if not (cluster and isinstance(cluster, str)) and not hasattr(cluster, "scheduler_address"):
            raise APIError(
                f"cluster is a Dask client, a cluster or a scheduler's address, not {cluster!r}"
            )
        try:
            client = self._dask.Client(cluster, timeout=_CONNECTING_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise HCLError(f"cannot reach the cluster {cluster}: {error}") from None
        self._owned.callback(client.close)
        return client

    def _threads(self) -> int:
        if self._client.status != "running":
            raise HCLError("the connection to the cluster was lost")
        try:
            threads = int(sum(self._client.nthreads().values()))
        except OSError as error:
            raise HCLError(f"the connection to the cluster was lost: {error}") from None
        if threads:
            self._had_workers = time.monotonic()
        elif time.monotonic() - self._had_workers > _PATIENCE_SECONDS:
            raise HCLError(f"the cluster has had no worker for {_PATIENCE_SECONDS} s")
        return threads

    @property
    def capacity(self) -> int:
        threads = max(self._threads(), 1)
        return min(threads, self._most or threads)

    def _submit(self, function: object, *arguments: object) -> Any:
        return self._client.submit(function, self._packed, *arguments, pure=False)

    def start(self, task: Task) -> None:
        self._running[self._submit(_run_on_worker, task)] = task, time.monotonic()

    def finished(self) -> list[Outcome]:
        time.sleep(_POLL_SECONDS)
        outcomes = []
        for future in [each for each in self._running if each.done()]:
            if (answer := self._answer(future)) is not None:
                task, start = self._running.pop(future)
                outcomes.append(outcome_of(self._job, task, answer, start))
        return outcomes

    def _answer(self, future: Any) -> Any:
        """None if the result went with its worker, and is being computed again."""
        if future.cancelled():
            raise HCLError("the cluster cancelled a trial, or the connection to it was lost")
        try:
            return future.result(timeout=_CONNECTING_SECONDS)
        except TimeoutError:
            return None
        except self._dask.KilledWorker:
            return Lost("crashed", "every worker that ran it was lost")
        except Exception as error:
            raise HCLError(
                f"a worker cannot run this search ({type(error).__name__}: {error}); it needs hcl "
                "and every module that the program imports"
            ) from None

    def call(self, work: Callable[[Job], T], timeout: float) -> T | Lost:
        future = self._submit(_call_on_worker, work, timeout)
        while not future.done() or (answer := self._answer(future)) is None:
            self._threads()
            time.sleep(_POLL_SECONDS)
        result: T | Lost = answer
        return result

    def abandon(self) -> None:
        if self._running and self._client.status == "running":
            with suppress(OSError):
                self._client.cancel(list(self._running))
        self._running.clear()

    def close(self) -> None:
        self.abandon()
        self._owned.close()
