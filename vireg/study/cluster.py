"""Computing runs on a Dask cluster.

Runs carry what their files held, and results come back to the command, which alone writes them. So the workers need
the same vireg, but no shared file system. Dask itself moves the runs of a worker that dies to another.
"""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from vireg.errors import InputError
from vireg.methods import METHODS
from vireg.study import workers
from vireg.study.records import Run
from vireg.study.workers import Finished, Stream

WINDOW = 2000  # runs on the scheduler at once: enough to fill a large cluster, few enough to keep it quick
TIMEOUT = 10  # seconds to wait for the scheduler's answer


def connect(address: str) -> Any:
    """A Dask client, to be used as a context manager."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install vireg with its `cluster` extra.") from None
    try:
        return Client(address, timeout=TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler at {address!r} ({error}). Give the address that `dask scheduler` printed."
        ) from None


def stream(runs: Sequence[Run], client: Any) -> Stream:
    """Submit the runs in order, and yield each as it ends."""
    from distributed import KilledWorker, as_completed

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
        if future.cancelled():
            raise ConnectionError("the Dask scheduler was lost")
        if (error := future.exception()) is None:
            yield run, future.result()
        elif isinstance(error, KilledWorker):
            yield run, workers.failure(run, "each Dask worker that took it died, perhaps for lack of memory")
        else:
            yield run, workers.failure(run, f"on a Dask worker: {error!r}")
        submit(1)


def _perform(bare: bytes, inputs: dict[str, Any], release: str) -> Finished:
    if release != _release():  # its numbers would be filed under revisions that did not make them
        raise RuntimeError(f"the worker has {_release()}, but the command has {release}")
    return workers.perform(replace(pickle.loads(bare), inputs=inputs), threads=1)


def _release() -> str:
    revisions = ".".join(str(method.revision) for method in METHODS.values())
    return f"vireg {workers.versions()['vireg']} (method revisions {revisions})"
