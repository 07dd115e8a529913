"""Computing runs on this machine: in this process, or in worker processes that share the cores and the memory.

A worker is a fresh interpreter that reads pickled runs on its standard input and answers on its standard output. So it
ends when its parent does, however that dies; its own death costs just the run that it held; and a script that calls
vireg is not imported again, as `multiprocessing` would do.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import cache
from queue import SimpleQueue
from typing import IO, Any, NamedTuple, cast

from vireg.methods import solve
from vireg.methods.result import Result
from vireg.study.compute.run import compute
from vireg.study.memory import available_memory
from vireg.study.records import Outcome, Run

WORKER_MEMORY = 250 * 2**20  # an idle worker with its libraries loaded
LITTLE_WORK = 2e9  # about what starting a worker costs, in the units of `Run.work`
PATIENCE = 2.0  # seconds after which little work has proved not to be so
LIBRARIES = ("vireg", "numpy", "scipy", "numba", "h5py")
# Ctrl-C is the parent's to handle.
SERVE = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import vireg.study.compute.workers as w; w.serve()"
)


class Finished(NamedTuple):
    outcome: Outcome
    versions: dict[str, str]  # of the process that computed it


Request = tuple[Run, bool, int]  # a run, whether it has the inputs of the one before, and its threads
Stream = Generator[tuple[Run, Finished], None, None]


def usable_cores(jobs: int | None) -> int:
    """At most `jobs` of the cores that this process may use, which on a cluster are fewer than the machine has."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, jobs or cores)


def worker_count(runs: Sequence[Run], cores: int, memory: int) -> int:
    """How many runs can be computed at once."""
    return max(1, min(cores, len(runs), memory // (WORKER_MEMORY + min(run.memory for run in runs))))


def stream(runs: Sequence[Run], jobs: int | None) -> Stream:
    """Start the runs in order, and yield each as it ends. Closing the generator stops all work.

    Unless `jobs` asks for workers, runs that look quick begin in this process, and move to workers if they are not.
    """
    if not solve.is_compiled():
        solve.warm_up()  # once here, rather than in every worker
    cores, memory, waiting = usable_cores(jobs), available_memory(), deque(runs)
    quick = jobs is None and sum(run.work for run in runs) < LITTLE_WORK
    deadline = time.monotonic() + (PATIENCE if quick else 0)
    alone = worker_count(runs, cores, memory) == 1
    while waiting and (alone or len(waiting) == 1 or time.monotonic() < deadline):
        run = waiting.popleft()
        yield run, _limited(run, cores)
    if waiting:
        yield from _pooled(waiting, cores, memory)


def perform(run: Run, threads: int) -> Finished:
    return Finished(compute(run, threads), versions())


def failure(run: Run, note: str) -> Finished:
    return Finished(Outcome({task.key: Result("failed", note=note) for task in run.tasks}), versions())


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
    running: dict[Future[Finished], tuple[Worker, Run, int]] = {}
    workers = [Worker() for _ in range(count)]
    idle, whole_room = list(workers), room
    with ThreadPoolExecutor(count) as callers:
        try:
            while waiting or running:
                while waiting and idle and cores and (waiting[0].memory <= room or not running):
                    run, threads = waiting[0], share(waiting[0], cores, room, min(len(waiting), len(idle)))
                    worker = idle.pop()
                    running[callers.submit(worker.call, waiting.popleft(), threads)] = worker, run, threads
                    cores, room = cores - threads, room - run.memory
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    worker, run, threads = running.pop(future)
                    cores, room = cores + threads, room + run.memory
                    idle.append(worker)
                    if future.exception() is None:
                        yield run, future.result()
                        continue
                    status = worker.restart()
                    if (run.key, run.tasks[0].key) in retried:
                        cause = f"its worker died twice (exit status {status}), perhaps for lack of memory"
                        yield run, failure(run, f"{cause}. Run the command again to retry")
                    else:  # last, and with all the memory to itself
                        retried.add((run.key, run.tasks[0].key))
                        waiting.append(replace(run, memory=max(run.memory, whole_room)))
        finally:
            for worker in workers:
                worker.stop()


class Worker:
    def __init__(self) -> None:
        self.start()

    def start(self) -> None:
        self.inputs: dict[str, Any] | None = None
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([sys.executable, "-P", "-c", SERVE], stdin=pipe, stdout=pipe, env=environment)
        self.requests, self.replies = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)

    def call(self, run: Run, threads: int) -> Finished:
        same, self.inputs = run.inputs is self.inputs, run.inputs  # a file's contents are sent, and factored, once
        _send((replace(run, inputs={}) if same else run, same, threads), self.requests)
        return pickle.load(self.replies)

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
    requests: SimpleQueue[Request] = SimpleQueue()
    threading.Thread(target=_listen, args=[requests.put], daemon=True).start()
    inputs: dict[str, Any] = {}
    with suppress(BrokenPipeError):
        while True:
            run, same_inputs, threads = requests.get()
            inputs = inputs if same_inputs else run.inputs
            _send(_limited(replace(run, inputs=inputs), threads), replies)
    os._exit(0)


def _listen(deliver: Callable[[Request], None]) -> None:
    """Pass on requests; end the process, even in mid-run, when the parent is gone."""
    requests = os.fdopen(os.dup(0), "rb")
    try:
        while True:
            deliver(pickle.load(requests))
    finally:
        os._exit(0)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _limited(run: Run, threads: int) -> Finished:
    """`perform` with as many BLAS threads, or the fewer that the user's environment set."""
    blas = _blas()
    with blas.limit(limits=min([threads, *(library.num_threads for library in blas.lib_controllers)])):
        return perform(run, threads)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, and only a loaded one can be limited)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
