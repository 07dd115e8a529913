"""Computing runs on this machine: in this process, or in worker processes that share the cores and the memory.

A worker is a fresh interpreter that reads pickled runs on its standard input and answers on its standard output. So it
ends when its parent does, however that dies; its own death costs just the method that it was at; and a script that
calls vireg is not imported again, as `multiprocessing` would do.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import IO, Any, NamedTuple, cast

from vireg import progress
from vireg.methods.result import failed
from vireg.study import cgroups
from vireg.study.compute.run import outcomes
from vireg.study.memory import available_memory
from vireg.study.records import Outcome, Run

WORKER_MEMORY = 250 * 2**20  # an idle worker with its libraries loaded
LITTLE_WORK = 2e9  # about what starting a worker costs, in the units of `Run.work`
PATIENCE = 2.0  # seconds after which little work has proved not to be so
WAKING = 0.1  # seconds: on Windows, Ctrl-C does not end a wait
LIBRARIES = ("vireg", "numpy", "scipy", "numba", "h5py")
# Ctrl-C is the parent's to handle.
SERVE = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import vireg.study.compute.workers as w; w.serve()"
)


class Finished(NamedTuple):
    """Some of a run's tasks."""

    outcome: Outcome
    versions: dict[str, str]  # of the process that computed it


Request = tuple[Run, bool, int]  # a run, whether it has the inputs of the one before, and its threads
Reply = Finished | str  # results, or a report of progress
Stream = Generator[tuple[Run, Finished], None, None]


def usable_cores(jobs: int | None) -> int:
    """At most `jobs` of the cores that this process may use, which on a cluster are fewer than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, jobs or cores, *cgroups.core_limits())


def worker_count(runs: Sequence[Run], cores: int, memory: int) -> int:
    """How many runs can be computed at once."""
    return max(1, min(cores, len(runs), memory // (WORKER_MEMORY + min(run.memory for run in runs))))


def stream(runs: Sequence[Run], jobs: int | None) -> Stream:
    """Start the runs in order, and yield each method's result as it ends. Closing the generator stops all work.

    Unless `jobs` asks for workers, runs that look quick begin in this process, and move to workers if they are not.
    """
    cores, memory, waiting = usable_cores(jobs), available_memory(), deque(runs)
    quick = jobs is None and sum(run.work for run in runs) < LITTLE_WORK
    deadline = time.monotonic() + (PATIENCE if quick else 0)
    alone = worker_count(runs, cores, memory) == 1
    while waiting and (alone or len(waiting) == 1 or time.monotonic() < deadline):
        run = waiting.popleft()
        yield from ((run, finished) for finished in _limited(run, cores))
    if waiting:
        yield from _pooled(waiting, cores, memory)


def perform(run: Run, threads: int) -> Iterator[Finished]:
    return (Finished(outcome, versions()) for outcome in outcomes(run, threads))


def remainder(run: Run, finished: Finished) -> Run:
    return replace(run, tasks=tuple(task for task in run.tasks if task.key not in finished.outcome.results))


def failure(run: Run, note: str) -> Finished:
    return Finished(Outcome({task.key: failed("worker", note) for task in run.tasks}), versions())


@cache
def versions() -> dict[str, str]:
    from importlib.metadata import version

    return {"python": sys.version.split()[0]} | {name: version(name) for name in LIBRARIES}


def share(run: Run, cores: int, room: int, waiting: int) -> int:
    """The threads for `run`: the free cores, divided among as many runs like it as could start now."""
    return cores // max(1, min(cores, waiting, room // max(run.memory, 1)))


def _pooled(waiting: deque[Run], cores: int, memory: int) -> Stream:
    """Start the next run whenever a worker, a core and its memory are free."""
    count, retried = worker_count(waiting, cores, memory), set()
    room = memory - count * WORKER_MEMORY
    running: dict[Worker, tuple[Run, int]] = {}  # what is left of its run, and its threads
    replies: SimpleQueue[tuple[Worker, Reply | None]] = SimpleQueue()
    workers = [Worker() for _ in range(count)]
    idle, whole_room = list(workers), room
    with ThreadPoolExecutor(count) as callers:
        try:
            while waiting or running:
                while waiting and idle and cores and (waiting[0].memory <= room or not running):
                    run, threads = waiting[0], share(waiting[0], cores, room, min(len(waiting), len(idle)))
                    worker = idle.pop()
                    running[worker] = waiting.popleft(), threads
                    callers.submit(_relay, worker, run, threads, replies.put)
                    cores, room = cores - threads, room - run.memory
                try:
                    worker, reply = replies.get(timeout=WAKING)
                except Empty:
                    continue
                run, threads = running[worker]
                if isinstance(reply, str):
                    progress.report(reply)
                elif reply is not None:
                    running[worker] = remainder(run, reply), threads
                    yield run, reply
                else:
                    del running[worker]
                    cores, room = cores + threads, room + run.memory
                    idle.append(worker)
                    if run.tasks:  # the worker died
                        status = worker.restart()
                        if (run.key, run.tasks[-1].key) in retried:
                            cause = f"its worker died twice (exit status {status}), perhaps for lack of memory"
                            yield run, failure(run, f"{cause}. Run the command again to retry")
                        else:  # last, and with all the memory to itself
                            retried.add((run.key, run.tasks[-1].key))
                            waiting.append(replace(run, memory=max(run.memory, whole_room)))
        finally:
            for worker in workers:
                worker.stop()


def _relay(worker: "Worker", run: Run, threads: int, deliver: Callable[[Any], None]) -> None:
    """Pass on a worker's replies, and then None, whether it finished the run or died."""
    try:
        for reply in worker.call(run, threads):
            deliver((worker, reply))
    finally:
        deliver((worker, None))


class Worker:
    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self.inputs: dict[str, Any] | None = None
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([sys.executable, "-P", "-c", SERVE], stdin=pipe, stdout=pipe, env=environment)
        self.requests, self.replies = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)

    def call(self, run: Run, threads: int) -> Iterator[Reply]:
        same, self.inputs = run.inputs is self.inputs, run.inputs  # a file's contents are sent, and factored, once
        _send((replace(run, inputs={}) if same else run, same, threads), self.requests)
        while run.tasks:
            yield (reply := pickle.load(self.replies))
            if isinstance(reply, Finished):
                run = remainder(run, reply)

    def stop(self) -> int:
        self.process.kill()
        with suppress(OSError), self.replies, self.requests:  # closing a broken pipe raises
            self.process.wait()
        return self.process.returncode

    def restart(self) -> int:
        status = self.stop()
        self.start()
        return status


def serve() -> None:
    """A worker's life."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library's printing cannot garble a reply
    # On Windows, loading SciPy's libraries hangs while a thread waits on the standard input (NumPy's issue 24290).
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: SimpleQueue[Request] = SimpleQueue()
    threading.Thread(target=_listen, args=[pipe, requests.put], daemon=True).start()
    inputs: dict[str, Any] = {}
    with suppress(OSError, MemoryError), progress.listening(partial(_send, pipe=replies)):  # the parent sees the end
        while True:
            run, same_inputs, threads = requests.get()
            inputs = inputs if same_inputs else run.inputs
            for finished in _limited(replace(run, inputs=inputs), threads):
                _send(finished, replies)
    os._exit(1)


def _listen(requests: IO[bytes], deliver: Callable[[Request], None]) -> None:
    """Pass on requests; end the process, even in mid-run, when the parent is gone."""
    try:
        while True:
            deliver(pickle.load(requests))
    finally:
        os._exit(0)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _limited(run: Run, threads: int) -> Iterator[Finished]:
    """`perform` with as many BLAS threads, or the fewer that the user's environment set."""
    blas = _blas()
    with blas.limit(limits=min([threads, *(library.num_threads for library in blas.lib_controllers)])):
        yield from perform(run, threads)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, and only a loaded one can be limited)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
