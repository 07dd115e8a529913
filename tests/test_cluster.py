"""Sweeps on a real Dask scheduler with two worker processes, all on 127.0.0.1."""

import os
import signal
import socket
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster
from kill_sweep import assert_equal, numbers
from test_sweep import on_save, plan

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.study import store, sweep
from vireg.study.compute import cluster

LOCAL = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "threads_per_worker": 1}
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


def local_cluster(workers):
    return LocalCluster(n_workers=workers, **LOCAL, scheduler_kwargs=NO_DASHBOARD, worker_dashboard_address=None)


@pytest.fixture(scope="module")
def address():
    with local_cluster(2) as local:
        yield local.scheduler_address


def test_dask_gives_equal_numbers_with_no_shared_file_though_a_worker_is_killed(address, tmp_path, monkeypatch):
    np.save(design := tmp_path / "x.npy", np.random.default_rng(0).normal(size=(40, 5)))
    runs = [*plan(), *plan(design={"kind": "file", "path": str(design)}, sweep={})]
    design.unlink()
    with Client(address, set_as_default=False) as client:
        victim, _ = client.run(os.getpid).values()
    monkeypatch.setattr(cluster, "WINDOW", 5)
    on_save(monkeypatch, 3, lambda: os.kill(victim, signal.SIGKILL))
    assert sweep.execute(runs, tmp_path / "dask.h5", scheduler=address) == (16, 0, 0)
    sweep.execute(runs, tmp_path / "here.h5", jobs=1)
    assert_equal(numbers(tmp_path / "dask.h5"), numbers(tmp_path / "here.h5"))


def test_a_worker_with_another_release_files_no_numbers(address, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "nmf", replace(METHODS["nmf"], revision=0))
    assert sweep.execute(plan(replicates=1), tmp_path / "results.h5", scheduler=address) == (3, 0, 3)
    assert "but the command has" in store.read([tmp_path / "results.h5"]).methods["nmf"].note[0]


@pytest.mark.parametrize("form", ["tcp://127.0.0.1:{}", "tls://127.0.0.1:{}", "tpc://127.0.0.1:{}", "127.0.0.1:x{}"])
def test_an_address_without_a_scheduler_is_refused_before_any_work(tmp_path, monkeypatch, form):
    monkeypatch.setattr(cluster, "TIMEOUT", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler"):
            sweep.execute(plan(), tmp_path / "results.h5", scheduler=form.format(closed.getsockname()[1]))
    assert not os.listdir(tmp_path)
