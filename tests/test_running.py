"""Work is never lost or hidden, whatever stops it and whoever else has the file."""

import io
import os
import subprocess
import sys
import threading
from dataclasses import replace

import made_up
import pytest
from filelock import FileLock
from test_sweep import plan, until

from vireg import progress
from vireg.study import store, sweep
from vireg.study.compute import run as computing
from vireg.study.compute import workers
from vireg.study.store import ledger, parts, sharing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.h5"


def one(*methods):
    return plan(replicates=1, sweep={"p": [4]}, methods=list(methods))


def during_ais(monkeypatch, action):
    def solve(name, *arguments, solve=computing.solve, **options):
        if name == "ais":
            action()
        return solve(name, *arguments, **options)

    monkeypatch.setattr(computing, "solve", solve)


def test_finished_methods_outlast_a_stop_and_the_abandoned_one_is_not_counted(path, monkeypatch):
    def stop():
        assert list(store.read([path]).methods) == ["nmf", "exact"]  # on the disk already, as a kill needs
        raise KeyboardInterrupt

    during_ais(monkeypatch, stop)
    with pytest.raises(KeyboardInterrupt, match="0 of 1 runs"):
        sweep.execute(one("nmf", "exact", "ais"), path)
    stored = store.read([path])
    assert (stored.done, stored.total) == (0, 1)
    assert sweep.execute(one("nmf", "exact"), path) == (0, 1, 0)
    stored = store.read([path])
    assert (stored.done, stored.total) == (1, 1)


def test_runs_are_abandoned_only_once_their_command_has_ended_and_no_shard_wants_them(path):
    others = plan(replicates=2, sweep={"p": [5]}, methods=["nmf"])
    with sharing.claim(path, 1.5):
        store.merge(path, ledger.requested(others, 1.5))
        sweep.execute(one("nmf"), path)
        assert store.read([path]).total == 3
    sweep.execute(others, path, shard=(1, 2))
    assert store.read([path]).total == 3
    sharing.beside(path, "1.5-77.running").touch()  # as a kill leaves it
    sweep.execute(one("nmf"), path)
    assert store.read([path]).total == 2
    assert not list(path.parent.glob(".*.running"))


def test_a_worker_sends_each_result_and_its_progress_at_once():
    (run,) = one("nmf", "ais")
    worker = workers.Worker()
    try:
        replies = list(worker.call(run, 1))
    finally:
        worker.stop()
    told = [reply if isinstance(reply, str) else list(reply.outcome.results) for reply in replies]
    assert told.index("nmf") < told.index([run.tasks[0].key]) < told.index("ais") < told.index([run.tasks[1].key])


def test_a_dead_worker_costs_only_the_method_that_it_was_at(path, monkeypatch):
    class Mortal:
        def call(self, run, threads):
            asked.append([task.method for task in run.tasks])
            if run.tasks[0].method == "nmf":
                yield workers.Finished(made_up.outcome(replace(run, tasks=run.tasks[:1])), {})
            raise EOFError

        stop = restart = staticmethod(lambda: -9)

    asked = []
    monkeypatch.setattr(workers, "Worker", Mortal)
    monkeypatch.setattr(workers, "usable_cores", lambda jobs: 2)
    assert sweep.execute([made_up.run(2), made_up.run(3)], path, jobs=2) == (2, 0, 2)
    assert sorted(asked) == [["ais"], ["ais"], ["nmf", "ais"], ["nmf", "ais"]]
    assert [answers.status.tolist() for answers in store.read([path]).methods.values()] == [["ok"] * 2, ["failed"] * 2]


def test_a_terminal_shows_the_method_and_how_near_its_target_it_is(path, monkeypatch):
    def slow():
        progress.report("standard error 0.02, target 0.01")
        until(lambda: "ais: standard error 0.02, target 0.01" in screen.getvalue())

    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    during_ais(monkeypatch, slow)
    assert sweep.execute(one("nmf", "ais"), path, progress=True) == (1, 0, 0)


def test_a_command_says_which_lock_it_waits_for(path, monkeypatch):
    monkeypatch.setattr(sharing, "PATIENCE", 0.01)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    command = threading.Thread(target=sweep.execute, args=(one("nmf"), path), kwargs={"progress": True})
    with FileLock(lock := path.with_name(".results.h5.lock")):
        command.start()
        until(
            lambda: (
                f"Waiting for another command to finish writing results.h5: it holds the lock {lock}"
                in screen.getvalue()
            )
        )
    command.join()
    assert len(store.read([path])) == 1


def test_a_file_that_cannot_be_replaced_as_on_windows_loses_nothing(path, monkeypatch, capsys):
    def refusing(source, target, replace=os.replace):
        if target == path:
            raise PermissionError
        replace(source, target)

    sweep.execute(one("nmf"), path)
    with monkeypatch.context() as patch:
        patch.setattr(sharing, "PATIENCE", 0.01)
        patch.setattr(os, "replace", refusing)
        assert sweep.execute(one("nmf", "exact"), path, progress=True) == (1, 0, 0)
    assert "held by another program" in capsys.readouterr().err
    assert list(store.read([path]).methods) == ["nmf", "exact"]
    assert sweep.execute(one("nmf", "exact"), path) == (0, 1, 0)
    assert not parts.folder(path).exists()


def test_a_group_keeps_the_file_and_all_that_is_beside_it(path):
    made_up.fill(path, [made_up.run(2)])
    groups = set(os.getgroups() if os.geteuid() else [1234]) - {path.stat().st_gid}
    os.chown(path, -1, group := min(groups, default=path.stat().st_gid))
    path.chmod(0o660)
    made_up.fill(path, [made_up.run(3)])
    made_up.save(path, made_up.run(4), made_up.outcome(made_up.run(4)))
    for each in path.parent.rglob("*"):
        assert (each.stat().st_gid, each.stat().st_mode & 0o777) == (group, 0o770 if each.is_dir() else 0o660), each


def test_a_damaged_kernel_cache_is_rebuilt(tmp_path):
    (script := tmp_path / "double.py").write_text(
        "from vireg.compiled import kernel\n"
        "def double(x): return 2 * x\n"
        "def use(): print((compiled := kernel(double))(21), len(compiled.stats.cache_hits))\n"
        "import pathlib, sys\n"
        "use()\n"
        "for pattern in '*.nbc', '*.nb?':\n"
        "    for file in pathlib.Path(sys.argv[1]).rglob(pattern): file.write_bytes(b'')\n"
        "    use(), use()\n"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, script, tmp_path], env=environment, capture_output=True, text=True)
    assert (done.stderr, done.stdout.splitlines()) == ("", ["42 0", "42 0", "42 1", "42 0", "42 1"])
