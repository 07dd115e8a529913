"""Compute what a results file lacks, and add it. `vireg run` is a sweep of one setting."""

import json
import os
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from vireg.compiled import cache_folder
from vireg.errors import InputError
from vireg.methods import solve
from vireg.study import store
from vireg.study.compute import cluster, workers
from vireg.study.records import Run
from vireg.study.store import ledger, parts

Shard = tuple[int, int]  # I of N, counted from 1
QUICK_MERGE = 2000  # a stopped sweep leaves more parts than this for the next command to merge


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
    path, runs, asked = Path(path), select(runs, shard), time.time()
    _check(path, jobs)
    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(cluster.connect(scheduler))
        if client and progress and not client.nthreads():
            print(f"Waiting for workers to join {scheduler}.", file=sys.stderr)
        try:
            held = store.merge(path, ledger.requested(runs, asked))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from error
        todo = missing(runs, ledger.settled(held))
        if todo and progress and not client and not solve.is_compiled():
            print(_compiling(), file=sys.stderr)
        stream = cluster.stream(todo, client) if client else workers.stream(todo, jobs)
        failed = _collect(stream, todo, path, asked, progress) if todo else 0
    return Tally(len(todo), len(runs) - len(todo), failed)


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


def _collect(stream: workers.Stream, todo: list[Run], path: Path, asked: float, progress: bool) -> int:
    """Save each run as it ends, then merge. Returns how many failed."""
    folder, saved, failed = parts.folder(path), 0, 0
    try:
        with closing(stream), _bar(todo, shown=progress and sys.stderr.isatty()) as bar:
            for run, (outcome, versions) in stream:
                parts.save(folder, ledger.answered(run, outcome, asked, json.dumps(versions)))
                saved += 1
                failed += any(result.status == "failed" for result in outcome.results.values())
                bar.set_description_str(f"{saved}/{len(todo)} runs", refresh=False)
                bar.update(run.work)
        store.merge(path)
    except (KeyboardInterrupt, OSError) as error:
        if saved <= QUICK_MERGE:
            with suppress(OSError):
                store.merge(path)
        place = f"{path} and {folder.name}" if folder.exists() else path
        kept = f"{saved} of {len(todo)} runs are finished and kept in {place}. Run the same command again to go on."
        if isinstance(error, OSError):
            raise OSError(f"Stopped: {error.strerror or error}. {kept}") from error
        raise KeyboardInterrupt(f"Interrupted. {kept}") from None
    return failed


def _compiling() -> str:
    folder, notice = cache_folder(), "Compiling the numerical kernels, which takes about 15 s"
    nearest = next(filter(os.path.exists, (folder, *folder.parents)))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return f"{notice} and happens only once…"
    return f"{notice} every time, since {folder.parent} cannot be written. Set NUMBA_CACHE_DIR to a folder that can."


def _bar(todo: list[Run], shown: bool) -> tqdm:
    return tqdm(
        desc=f"0/{len(todo)} runs",
        total=sum(run.work for run in todo) * (1 + 1e-9),  # tqdm warns if rounding takes it past the total
        bar_format="{percentage:3.0f}% of the work |{bar}| {desc} [{elapsed}<{remaining}]",
        smoothing=0,
        miniters=0,  # or the large first runs would set a step that the small ones take long to reach
        leave=False,
        disable=not shown,
    )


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
