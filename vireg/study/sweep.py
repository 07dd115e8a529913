"""Compute what a results file lacks, and add it. `vireg run` is a sweep of one setting."""

import json
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vireg.compiled import cache_folder, can_keep, is_compiled
from vireg.errors import InputError
from vireg.study import store
from vireg.study.compute import bar, cluster, workers
from vireg.study.records import Run
from vireg.study.store import ledger, parts, sharing

Shard = tuple[int, int]  # I of N, counted from 1
QUICK_MERGE = 2000  # a stopped sweep leaves the parts of more runs than this for the next command to merge


class Tally(NamedTuple):
    """Counts of runs."""

    computed: int
    reused: int  # wholly there already
    failed: int  # of those computed, with a method that failed


def execute(
    runs: Sequence[Run],
    path: str | Path,
    jobs: int | None = None,
    shard: Shard | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Tally:
    """Use `jobs` cores, or a Dask scheduler. An interrupt or an OSError comes out saying how to go on."""
    path, own, asked = Path(path), select(runs, shard), time.time()
    say = _tell if progress else _ignore
    _check(path, jobs)
    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(cluster.connect(scheduler))
        if client and not client.nthreads():
            say(f"Waiting for workers to join {scheduler}.")
        try:
            stack.enter_context(sharing.claim(path, asked))
            held = store.merge(path, ledger.requested(own, asked), wanted=runs, say=say)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from error
        todo = missing(own, ledger.settled(held))
        if todo and progress and not client and not is_compiled():
            say(_compiling())
        stream = cluster.stream(todo, client) if client else workers.stream(todo, jobs)
        failed = _collect(stream, todo, path, asked, say, progress and sys.stderr.isatty()) if todo else 0
    return Tally(len(todo), len(own) - len(todo), failed)


def dry_run(runs: Sequence[Run], path: str | Path, jobs: int | None = None, shard: Shard | None = None) -> str:
    """The grid, what is done and the memory needed. Writes nothing."""
    from tabulate import tabulate

    path, runs = Path(path), select(runs, shard)
    _check(path, jobs)
    settled = ledger.settled(store.load([path])) if path.exists() else set()
    swept = [key for key in dict.fromkeys(key for run in runs for key in run.swept) if key not in ("p", "n")]
    rows = [
        [
            *(group[0].config.get(key) for key in ("p", "n")),
            *(json.dumps(group[0].swept.get(key), ensure_ascii=False).strip('"') for key in swept),
            len(group),
            sum(all((run.key, task.key) in settled for task in run.tasks) for run in group),
            _size(group[0].memory),
        ]
        for group in _by_setting(runs)
    ]
    summary = f"{len(runs)} runs, {len(runs) - len(todo := missing(runs, settled))} done in {path}."
    if todo:
        cores, memory = workers.usable_cores(jobs), workers.available_memory()
        summary += (
            f" {len(todo)} to compute, up to {workers.worker_count(todo, cores, memory)} at a time."
            f" The largest needs {_size(max(run.memory for run in todo))}; {_size(memory)} is free."
        )
    table = tabulate(rows, ["p", "n", *swept, "runs", "done", "memory"], stralign="right", disable_numparse=True)
    return f"{table}\n\n{summary}"


def select(runs: Sequence[Run], shard: Shard | None) -> Sequence[Run]:
    """A shard's runs. Each setting deals its replicates round the shards, from a start that its key fixes.

    So the shards get like shares of the work, and a run stays in its shard when the sweep grows.
    """
    if shard is None:
        return runs
    index, count = shard
    if not 1 <= index <= count:
        raise InputError(f"there is no shard {index}/{count}: shards count from 1, as in 1/3, 2/3 and 3/3.", "shard")
    chosen = []
    for group in _by_setting(runs):
        start = zlib.crc32(group[0].key.encode())
        chosen += [run for run in group if (start + run.replicate) % count == index - 1]
    return chosen


def missing(runs: Sequence[Run], settled: set[tuple[str, str]]) -> list[Run]:
    """The runs cut down to the tasks still to do, each task once, the largest first so that the cores end together."""
    todo, claimed = [], set(settled)
    for run in runs:
        if tasks := tuple(task for task in run.tasks if (run.key, task.key) not in claimed):
            claimed.update((run.key, task.key) for task in tasks)
            todo.append(replace(run, tasks=tasks))
    return sorted(todo, key=lambda run: -run.work)


def _collect(
    stream: workers.Stream, todo: list[Run], path: Path, asked: float, say: Callable[[str], None], with_bar: bool
) -> int:
    """Save each result as it comes, then merge. Returns how many runs had a method that failed."""
    awaited = {(run.key, task.key): place for place, run in enumerate(todo) for task in run.tasks}
    folder, saved, failed = parts.folder(path), 0, set()
    try:
        with closing(stream), bar.showing(todo, with_bar) as line:
            for run, (outcome, versions) in stream:
                # A run that moved from a dead worker may answer a task twice.
                if new := {key: result for key, result in outcome.results.items() if (run.key, key) in awaited}:
                    parts.save(path, ledger.answered(run, replace(outcome, results=new), asked, json.dumps(versions)))
                    (index,) = {awaited.pop((run.key, key)) for key in new}
                    if any(result.status == "failed" for result in new.values()):
                        failed.add(index)
                    if not any((run.key, task.key) in awaited for task in run.tasks):
                        saved += 1
                        bar.advance(line, run, saved, len(todo))
        store.merge(path, say=say)
    except (KeyboardInterrupt, OSError) as error:
        if saved <= QUICK_MERGE:
            with suppress(OSError):
                store.merge(path, say=_give_up)
        place = f"{path} and {folder.name}" if folder.exists() else path
        kept = f"{saved} of {len(todo)} runs are finished, and every method that ended is kept in {place}."
        kept += " Run the same command again to go on."
        if isinstance(error, OSError):
            raise OSError(f"Stopped: {error.strerror or error}. {kept}") from error
        raise KeyboardInterrupt(f"Interrupted. {kept}") from None
    return len(failed)


def _tell(text: str) -> None:
    print(text, file=sys.stderr)


def _ignore(text: str) -> None:
    pass


def _give_up(text: str) -> None:
    raise TimeoutError(text)


def _compiling() -> str:
    notice = "Compiling the numerical kernels, which takes 5 to 20 s"
    if can_keep():
        return f"{notice} and happens only once for each kind of problem…"
    folder = cache_folder().parent
    return f"{notice} every time, since {folder} cannot be written. Set NUMBA_CACHE_DIR to a folder that can."


def _check(path: Path, jobs: int | None) -> None:
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}.", "jobs")
    store.check_writable(path)


def _by_setting(runs: Sequence[Run]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[json.dumps(run.config)].append(run)
    return list(groups.values())


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"
