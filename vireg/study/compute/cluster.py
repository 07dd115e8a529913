"""Computing runs on a Dask cluster.

Runs carry what their files held, and results come back to the command, which alone writes them. So the workers need
the same vireg, but no shared file system. Dask itself moves the runs of a worker that dies to another.
"""

import asyncio
import logging
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

from vireg.errors import InputError
from vireg.methods import METHODS
from vireg.study.compute import workers
from vireg.study.compute.workers import Finished, Stream
from vireg.study.records import Run

WINDOW = 2000  # runs on the scheduler at once: enough to fill a large cluster, few enough to keep it quick
TIMEOUT = 10  # seconds to wait for the scheduler's answer


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A Dask client. Dask's log is silenced, since whatever goes wrong is raised or stored."""
    try:
        from distributed import Client
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise InputError("--scheduler needs Dask: install vireg with its `cluster` extra.") from None
    with silence_logging_cmgr(logging.CRITICAL):
        try:
            with ThreadPoolExecutor(1) as aside:  # a notebook's own thread has an event loop already
                aside.submit(asyncio.run, _knock(address)).result()
        except Exception as error:
            advice = "Give the address that `dask scheduler` printed."
            raise InputError(f"no Dask scheduler at {address!r} ({error}). {advice}") from None
        with Client(address, timeout=TIMEOUT, set_as_default=False) as client:
            yield client


async def _knock(address: str) -> None:
    """Try the address first: a Client that is given a malformed one stalls, and then hides the cause."""
    from distributed import Security, comm

    link = await comm.connect(address, timeout=TIMEOUT, **Security().get_connection_args("client"))
    await link.close()


def stream(runs: Sequence[Run], client: Any) -> Stream:
    """Submit the runs in order, and yield each as it ends."""
    from distributed import as_completed

    # Files' contents are sent once. As tasks rather than scattered data, they survive the worker that holds them.
    contents = {id(run.inputs): run.inputs for run in runs if run.inputs}
    sent = {key: client.submit(pickle.loads, pickle.dumps(value), pure=False) for key, value in contents.items()}
    waiting, running, ended, release = enumerate(runs), {}, as_completed(loop=client.loop), _release()

    def submit(count: int) -> None:
        for place, run in islice(waiting, count):
            bare = pickle.dumps(replace(run, inputs={}))  # as bytes, since Dask looks for tasks inside containers
            future = client.submit(_perform, bare, sent.get(id(run.inputs), {}), release, pure=False, priority=-place)
            running[future] = run
            ended.add(future)

    submit(WINDOW)
    for future in ended:
        run = running.pop(future)
        yield run, _gather(run, future)
        submit(1)


def _gather(run: Run, future: Any) -> Finished:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        return workers.failure(run, "each Dask worker that took it died, perhaps for lack of memory")
    except Exception as error:
        if future.status == "error":
            return workers.failure(run, f"on a Dask worker: {error!r}")
        raise ConnectionError("the Dask scheduler was lost") from error


def _perform(bare: bytes, inputs: dict[str, Any], release: str) -> Finished:
    if release != _release():  # its numbers would be filed under revisions that did not make them
        raise RuntimeError(f"the worker has {_release()}, but the command has {release}")
    return workers.perform(replace(pickle.loads(bare), inputs=inputs), threads=1)


def _release() -> str:
    revisions = ".".join(str(method.revision) for method in METHODS.values())
    return f"vireg {workers.versions()['vireg']} (method revisions {revisions})"
