"""Sweeps give the numbers of an unbroken one on one core, however they are run, stopped and resumed."""

import errno
import io
import json
import os
import re
import shutil
import signal
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import made_up
import numpy as np
import psutil
import pytest
from kill_sweep import assert_equal, finished, kill, numbers, start, survivors
from threadpoolctl import threadpool_info, threadpool_limits

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.methods.result import Result
from vireg.study import config, store, sweep
from vireg.study.compute import workers
from vireg.study.store import parts

CONFIG = {
    "design": "spiked",
    "prior": "rademacher",
    "n": 40,
    "replicates": 4,
    "methods": ["nmf", "ais"],
    "ais": {"se": 0.05},
    "sweep": {"p": [4, 8, 6]},
}


def plan(**changes):
    return config.parse(CONFIG | changes).runs(sweep=True)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken") / "results.h5"
    assert sweep.execute(plan(), path, jobs=1) == (12, 0, 0)
    return numbers(path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.h5"


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda jobs: jobs or 2)


@pytest.fixture
def computed(monkeypatch):
    """The p, replicate and method of what this process computes."""
    seen, compute = [], workers.outcomes

    def watched(run, threads):
        seen.extend((run.config["p"], run.replicate, task.method) for task in run.tasks)
        return compute(run, threads)

    monkeypatch.setattr(workers, "outcomes", watched)
    return seen


def on_save(monkeypatch, count, action):
    """Do something just before the given result is saved."""
    calls, save = iter(range(1, 10**6)), parts.save

    def hooked(*arguments):
        if next(calls) == count:
            action()
        save(*arguments)

    monkeypatch.setattr(parts, "save", hooked)


def test_growth_computes_only_what_is_new_and_equals_a_fresh_sweep(path, computed):
    grown = {"replicates": 8, "sweep": {"p": [4, 5, 6]}}
    sweep.execute(plan(replicates=5, methods=["nmf"], sweep={"p": [4, 6]}), path, jobs=1)
    assert [p for p, _, _ in computed] == [6] * 5 + [4] * 5  # the largest first
    assert sweep.execute(plan(**grown, methods=["nmf"]), path, jobs=1) == (14, 10, 0)
    assert sweep.execute(plan(**grown), path, jobs=1) == (24, 0, 0)
    assert sweep.execute(plan(**grown), path, jobs=1) == (0, 24, 0)
    assert sorted(computed) == [(p, i, method) for p in (4, 5, 6) for i in range(8) for method in ("ais", "nmf")]
    sweep.execute(plan(**grown), fresh := path.with_name("fresh.h5"), jobs=1)
    assert_equal(numbers(path), numbers(fresh))


def test_a_changed_data_file_or_revision_is_never_a_stale_hit(path, monkeypatch):
    keys = {"data": {"file": str(path.with_name("data.npz"))}, "prior": "normal", "sigma2": 1, "methods": ["nmf"]}
    for y, tally in [(1.0, (1, 0, 0)), (1.0, (0, 1, 0)), (2.0, (1, 0, 0))]:
        np.savez(keys["data"]["file"], x=[[1.0]], y=[y])
        assert sweep.execute(config.parse(keys).runs(sweep=False), path) == tally
    monkeypatch.setitem(METHODS, "nmf", replace(METHODS["nmf"], revision=0))
    assert sweep.execute(config.parse(keys).runs(sweep=False), path) == (1, 0, 0)
    np.testing.assert_allclose(store.read([path]).methods["nmf"].value, [1 / 4, 4 / 4])  # y²/4


def test_a_swept_option_shares_the_other_methods(path, computed):
    sweep.execute(plan(p=4, replicates=1, ais={}, sweep={"ais.se": [0.1, 0.05]}), path, jobs=1)
    assert sorted(method for _, _, method in computed) == ["ais", "ais", "nmf"]
    stored = store.read([path])
    assert [stored.settings[i].swept for i in stored.setting] == [{"ais.se": 0.1}, {"ais.se": 0.05}]
    assert stored.methods["nmf"].status.tolist() == ["ok", "ok"]


def test_only_the_method_that_failed_is_retried(path, unbroken, computed, monkeypatch):
    def failing(run, threads, outcomes=workers.outcomes):
        nmf, ais = outcomes(run, threads)
        return nmf, replace(ais, results={run.tasks[1].key: Result("failed")})

    with monkeypatch.context() as patch:
        patch.setattr(workers, "outcomes", failing)
        assert sweep.execute(plan(), path, jobs=1) == (12, 0, 12)
    computed.clear()
    assert sweep.execute(plan(), path, jobs=1) == (12, 0, 0)
    assert {method for _, _, method in computed} == {"ais"}
    assert_equal(numbers(path), unbroken)


def test_a_full_disk_stops_the_sweep_and_a_rerun_completes_it(path, unbroken, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    on_save(monkeypatch, 11, full)
    with pytest.raises(OSError, match=r"No space left.* 5 of 12 runs are finished.*again"):
        sweep.execute(plan(), path, jobs=1)
    assert sweep.execute(plan(), path, jobs=1) == (7, 5, 0)
    assert_equal(numbers(path), unbroken)


def test_a_part_cut_short_is_computed_again(path, unbroken, monkeypatch):
    on_save(monkeypatch, 6, lambda: os.truncate(next(parts.folder(path).iterdir()), 100))
    sweep.execute(plan(), path, jobs=1)
    assert sweep.execute(plan(), path, jobs=1) == (1, 11, 0)
    assert_equal(numbers(path), unbroken)


def test_bad_input_is_refused_before_any_work(path, computed):
    path.write_text("my thesis")
    for arguments, message in [({}, "not a vireg"), ({"jobs": 0}, "at least 1"), ({"shard": (0, 3)}, "count from 1")]:
        for action in (sweep.execute, sweep.dry_run):
            with pytest.raises(InputError, match=message):
                action(plan(), path, **arguments)
    with pytest.raises(InputError, match="no folder"):
        sweep.execute(plan(), path / "results.h5")
    assert (computed, path.read_text(), os.listdir(path.parent)) == ([], "my thesis", [path.name])


def test_shards_are_even_stable_and_together_the_whole(tmp_path, unbroken):
    paths = [tmp_path / f"{index}.h5" for index in (1, 2, 3)]
    tallies = [sweep.execute(plan(), path, jobs=1, shard=(i + 1, 3)) for i, path in enumerate(paths)]
    assert sum(tally.computed for tally in tallies) == 12
    assert_equal(numbers(*paths), unbroken)
    for index, path in enumerate(paths):
        grown = sweep.select(plan(replicates=6, sweep={"p": [4, 5, 6, 8]}), (index + 1, 3))
        assert sorted(run.config["p"] for run in grown) == [4, 4, 5, 5, 6, 6, 8, 8]
        assert finished(path) <= {run.key for run in grown}


def test_a_dry_run_lists_the_grid_and_writes_nothing(path):
    assert "12 runs, 0 done" in sweep.dry_run(plan(), path)
    assert not os.listdir(path.parent)
    sweep.execute(plan(replicates=1, sweep={"p": [8]}), path)
    text = sweep.dry_run(plan(sweep={"p": [4, 8], "prior.kind": ["rademacher"]}), path)
    assert [line.split()[:5] for line in text.splitlines()[2:4]] == [
        ["4", "40", "rademacher", "4", "0"],
        ["8", "40", "rademacher", "4", "1"],
    ]
    assert re.search(r"8 runs, 1 done.* 7 to compute.* needs \d+ MB", text)


@pytest.mark.parametrize("terminal", [False, True])
def test_the_bar_is_drawn_only_on_a_terminal(path, unbroken, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    sweep.execute(plan(replicates=1), path, jobs=1, progress=True)
    assert ("0/3 runs" in screen.getvalue()) if terminal else not screen.getvalue()


@pytest.fixture
def pretend(monkeypatch, two_cores):
    """Workers that compute nothing, note what runs beside what, and die of a run with p = 13."""
    log, running, lock = [], {}, threading.Lock()

    class Pretender:
        def call(self, run, threads):
            with lock:
                running[run.key] = run.memory, threads
                log.append((run.config["p"], list(running.values())))
            time.sleep(0.005)
            with lock:
                del running[run.key]
            if run.config["p"] == 13:
                raise EOFError
            yield workers.Finished(made_up.outcome(run), {})

        stop = restart = staticmethod(lambda: -9)

    monkeypatch.setattr(workers, "Worker", Pretender)
    monkeypatch.setattr(workers, "available_memory", lambda: 20 * 10**9)
    return log


def test_runs_share_the_cores_and_the_memory(path, pretend):
    runs = [made_up.run(p, i, work=p, memory=p * 10**9) for p in (1, 8, 15, 30) for i in range(8)]
    assert sweep.execute(runs, path, jobs=4) == (32, 0, 0)
    for p, beside in pretend:
        assert sum(threads for _, threads in beside) <= 4
        assert sum(memory for memory, _ in beside) <= 19 * 10**9 or (p, len(beside)) == (30, 1)
    assert pretend[0] == (30, [(30 * 10**9, 4)])
    assert (8 * 10**9, 2) in [share for _, beside in pretend for share in beside]
    assert max(len(beside) for _, beside in pretend) > 1


def test_a_run_that_kills_its_worker_twice_is_named_as_failed(path, pretend):
    assert sweep.execute([made_up.run(p, work=p, memory=1) for p in range(10, 15)], path, jobs=2) == (5, 0, 1)
    assert (pretend[-1][0], len(pretend[-1][1])) == (13, 1)
    nmf = store.read([path]).methods["nmf"]
    assert nmf.status.tolist() == ["ok", "ok", "ok", "failed", "ok"]
    assert "died twice (exit status -9)" in nmf.note[3]


def test_little_work_starts_no_worker_until_it_proves_slow(path, pretend, computed, monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE", 1e9)
    sweep.execute(plan(replicates=1), path)
    assert (len(computed), len(pretend)) == (6, 0)
    monkeypatch.setattr(workers, "PATIENCE", 0)
    sweep.execute(plan(replicates=2), path)
    assert (len(computed), len(pretend)) == (6, 3)


def test_two_workers_give_equal_numbers_though_one_is_killed(path, two_cores, monkeypatch):
    designs = [{"kind": "file", "path": str(path.with_name(f"{seed}.npy"))} for seed in range(2)]
    for seed, design in enumerate(designs):
        np.save(design["path"], np.random.default_rng(seed).normal(size=(40, 5)))
    runs = [*(run for design in designs for run in plan(design=design, sweep={})), *plan(sweep={"p": [4]})]
    sweep.execute(runs, alone := path.with_name("alone.h5"), jobs=1)
    before = set(psutil.Process().children())
    on_save(monkeypatch, 2, lambda: (set(psutil.Process().children()) - before).pop().kill())
    assert sweep.execute(runs, path, jobs=2) == (12, 0, 0)
    assert set(psutil.Process().children()) <= before
    assert_equal(numbers(path), numbers(alone))
    assert len(set(store.read([path]).methods["nmf"].value)) == 12  # distinct replicates


def test_two_workers_give_equal_numbers_from_a_read_only_install_with_an_empty_cache(path, unbroken, tmp_path):
    install = shutil.copytree(Path(sweep.__file__).parents[1], tmp_path / "site" / "vireg")
    for folder in list(install.rglob("__pycache__")):
        shutil.rmtree(folder)
    for package in list(install.rglob("__init__.py")):
        package.with_name("__pycache__").touch()  # a file in the folder's place stops even root
    before = sorted(install.rglob("*"))
    (file := tmp_path / "config.yaml").write_text(json.dumps(CONFIG))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = start(file, path, "--jobs", "2", cwd=install.parent, env=environment)
    assert (command.communicate()[1].count("Compiling"), command.returncode) == (1, 0)
    assert sorted(install.rglob("*")) == before
    assert_equal(numbers(path), unbroken)


def test_blas_gets_no_more_threads_than_the_run(path, monkeypatch):
    def watched(run, threads):
        counts.update(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")
        yield made_up.outcome(run)

    counts = set()
    monkeypatch.setattr(workers, "outcomes", watched)
    with threadpool_limits(2):
        sweep.execute([made_up.run()], path, jobs=1)
    assert counts <= {1}


def test_kills_and_ctrl_c_keep_finished_runs_and_leave_no_worker(path, unbroken):
    """The sweeps ask for far more than they get to, with the runs to compare first in line."""
    (file := path.with_name("config.yaml")).write_text(json.dumps(CONFIG | {"replicates": 3000, "sweep": {"p": [8]}}))
    for stop in (signal.SIGKILL, signal.SIGKILL, signal.SIGINT):
        with ExitStack() as stack:
            command = start(file, path, "--jobs", "2")
            stack.callback(command.kill)
            before = set(parts.listed(parts.folder(path)))
            until(lambda before=before: len(set(parts.listed(parts.folder(path))) - before) > 5)
            if stop == signal.SIGKILL:
                kill(command, path)
                continue
            stored = store.read([path])  # while the sweep writes
            assert 0 < stored.done < stored.total == 3000
            os.killpg(command.pid, stop)
            message = command.communicate()[1]
            assert (command.returncode, survivors(command)) == (130, [])
            assert re.fullmatch(r"Interrupted\. \d+ of \d+ runs .* again to go on\.\n", message)
            assert set(stored.key) <= finished(path)
    assert sweep.execute(plan(), path, jobs=1).reused >= 2
    assert_equal({key: value for key, value in numbers(path).items() if key in unbroken}, unbroken)


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "results-file.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    sweep.execute(plan(replicates=1), "spiked.h5", jobs=1)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert (names["config"]["p"], len(names["table"]), len(names["certified"])) == (4, 6, 6)
    np.testing.assert_equal(names["mean"], store.read(["spiked.h5"]).details[0].coefficients["nmf"]["mean"])


def test_the_compiling_line_says_if_the_kernels_cannot_be_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("vireg.compiled.cache_folder", lambda: tmp_path / "cache" / "vireg" / "0")
    assert "only once" in sweep._compiling()
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert "every time" in sweep._compiling()
