"""Computing runs on a Dask cluster.

Runs carry what their files held, and results come back to the command, which alone writes them. So the workers need
the same vireg, but no shared file system. Dask itself moves the runs of a worker that dies to another.
"""

import asyncio
import logging
import pickle
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

from vireg import progress
from vireg.errors import InputError
from vireg.study.compute import workers
from vireg.study.compute.workers import Finished, Reply, Stream
from vireg.study.config.plugins import built_in_methods
from vireg.study.records import Run

WINDOW = 2000  # runs on the scheduler at once: enough to fill a large cluster, few enough to keep it quick
POLL = 0.02  # seconds between looks for results
TIMEOUT = 10  # seconds to wait for the scheduler's answer
LOST = "the Dask scheduler was lost"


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
    """Submit the runs in order, and yield each method's result as it ends."""
    from distributed import Queue, as_completed

    # Files' contents are sent once. As tasks rather than scattered data, they survive the worker that holds them.
    contents = {id(run.inputs): run.inputs for run in runs if run.inputs}
    sent = {key: client.submit(pickle.loads, pickle.dumps(value), pure=False) for key, value in contents.items()}
    waiting, running, ended, release = enumerate(runs), {}, as_completed(loop=client.loop), _release()

    replies = Queue(client=client)

    def submit(count: int) -> None:
        for place, run in islice(waiting, count):
            bare = pickle.dumps(replace(run, inputs={}))  # as bytes, since Dask looks for tasks inside containers
            arguments = place, bare, sent.get(id(run.inputs), {}), release, replies.name
            future = client.submit(_perform, *arguments, pure=False, priority=-place)
            running[future] = run
            ended.add(future)

    submit(WINDOW)
    while running:
        done = ended.next_batch(block=False)  # first, so that all which these sent is among the replies
        for place, reply in _received(replies):
            if isinstance(reply, str):
                progress.report(reply)
            else:
                yield runs[place], reply
        for future in done:
            run = running.pop(future)
            yield run, _gather(run, future)
        submit(len(done))
        time.sleep(0 if done else POLL)


def _received(replies: Any) -> list[tuple[int, Reply]]:
    try:
        return [pickle.loads(message) for message in replies.get(batch=True)]
    except OSError as error:
        raise ConnectionError(LOST) from error


def _gather(run: Run, future: Any) -> Finished:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        return workers.failure(run, "each Dask worker that took it died, perhaps for lack of memory")
    except Exception as error:
        if future.status == "error":
            return workers.failure(run, f"on a Dask worker: {error!r}")
        raise ConnectionError(LOST) from error


def _perform(place: int, bare: bytes, inputs: dict[str, Any], release: str, queue: str) -> Finished:
    """Send results and progress through the queue, and return the last result."""
    from distributed import Queue, get_client

    if release != _release():  # its numbers would be filed under revisions that did not make them
        raise RuntimeError(f"the worker has {_release()}, but the command has {release}")
    run, replies = replace(pickle.loads(bare), inputs=inputs), Queue(queue, client=get_client())
    with progress.listening(lambda text: replies.put(pickle.dumps((place, text)))):
        for finished in workers.perform(run, threads=1):
            if (run := workers.remainder(run, finished)).tasks:
                replies.put(pickle.dumps((place, finished)))
    return finished


def _release() -> str:
    revisions = ".".join(str(method.revision) for method in built_in_methods())
    return f"vireg {workers.versions()['vireg']} (method revisions {revisions})"
