"""Users' own methods and designs: the how-to as it is printed, and what happens when they are wrong."""

import json
import re
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from test_api import blocks
from test_cli import vireg as command
from test_cluster import local_cluster

import vireg
from vireg import api
from vireg.inference.table import METHODS
from vireg.study.config import plugins
from vireg.study.config.designs import DESIGN_KINDS

SMALL = {"design": "gaussian", "prior": "normal", "p": 4, "n": 12}
TABLES = METHODS, DESIGN_KINDS, plugins._registered, plugins._installed


@pytest.fixture(autouse=True)
def forget(tmp_path, monkeypatch):
    """Each test starts, and can start again, with no plug-in known."""
    monkeypatch.chdir(tmp_path)
    before = [dict(table) for table in TABLES]

    def restore():
        for table, old in zip(TABLES, before, strict=True):
            table.clear()
            table.update(old)

    yield restore
    restore()


@pytest.fixture
def how_to():
    Path("mine.py").write_text(code := blocks("plugins.md", "python")[0], "utf-8")
    Path("factors.yaml").write_text(blocks("plugins.md", "yaml")[0])
    return code


def test_the_how_to(how_to, forget):
    assert len(how_to.splitlines()) < 40
    sweep, report, plot = (shlex.split(line)[1:] for line in blocks("plugins.md", "sh")[0].splitlines())
    assert "12 computed" in command(sweep).stderr
    forget()
    assert re.search("gap/p.*TAP error/p.*lowrank gap/p", " ".join(command(report).stdout.split()))
    command(plot)
    assert Path("factors.pdf").stat().st_size and "lowrank" not in METHODS
    runs = vireg.load("factors.h5")
    assert set(runs["lowrank_status"]) == {"ok"} and (runs["lowrank_gap"] > 0).all()
    assert (runs["lowrank_gap"] < runs["gap"] / 2)[runs["design.strength"] == 1].all()
    assert runs["lowrank_mse"].to_numpy() == pytest.approx(runs["post_mse"].to_numpy())
    assert "`factors` is not known" in command("report factors.yaml", 2).stderr


def test_at_full_rank_the_example_is_exact(how_to):
    plugins.load_file(Path("mine.py"))
    prior = {"kind": "normal", "mean": 0.3, "sd": 2}
    problem = vireg.problem_from_config(SMALL | {"design": "factors", "prior": prior, "statistics": {"s": "b > b0"}})
    mine, exact = vireg.solve(problem, "lowrank", rank=4), vireg.solve(problem, "exact")
    assert mine.value == pytest.approx(exact.value, abs=1e-9)
    assert mine.statistics == pytest.approx(exact.statistics, abs=1e-6)
    assert vireg.solve(
        problem.varied(vireg.problem_from_config(SMALL | {"prior": "uniform"}).prior), "lowrank"
    ).codes == ["does_not_apply"]


def test_records_are_computed_again_when_the_source_changes(how_to):
    run = "run factors.yaml --plugin mine.py --set replicates=1 --set p=8"
    assert "1 computed" in command(run).stderr
    again = subprocess.run([sys.executable, "-m", "vireg", *run.split()], capture_output=True, text=True)
    assert "0 computed" in again.stderr and "lowrank" in again.stdout
    Path("mine.py").write_text(how_to.replace("log_z(elbo)", "log_z(elbo - 100)"), "utf-8")
    assert "1 computed" in command(run).stderr
    rows = json.loads(command("report factors.h5 --runs --format json").stdout)
    assert [row["lowrank_gap"] > 100 for row in rows] == [True]
    Path("mine.py").write_text(how_to.replace("np.sqrt(n)", "np.sqrt(2 * n)"), "utf-8")
    assert "1 computed" in command(run).stderr and len(vireg.load("factors.h5")) == 2


def test_a_value_bound_at_run_time_or_a_helper_redefined_counts_as_a_change():
    def key():
        return api.plan(SMALL | {"methods": ["mine"]})[0].tasks[0].key

    cell = {"vireg": vireg, "__name__": "notebook", "calls": []}
    exec("shift = 1\ndef helper(): return shift\ndef run(problem): return calls, vireg.Result('ok', helper())", cell)
    vireg.register(vireg.Method("mine", cell["run"]))
    keys = [key()]
    cell["calls"].append(1)
    assert key() == keys[0]
    for change in "shift = 2", "def helper(): return -shift":
        exec(change, cell)
        keys.append(key())
    assert len(set(keys)) == 3


def test_on_dask_with_no_shared_file(how_to):
    plugins.load_file(Path("mine.py"))
    runs = api.plan("factors.yaml", ["p=8", "replicates=2"])
    Path("mine.py").unlink()
    with local_cluster(1) as cluster:
        assert api.execute(runs, Path("dask.h5"), scheduler=cluster.scheduler_address) == (2, 0, 0)
    here = vireg.run("factors.yaml", overrides=["p=8", "replicates=2"])
    assert vireg.load("dask.h5")["lowrank"].to_numpy() == pytest.approx(here["lowrank"].to_numpy(), rel=1e-9)


def test_an_entry_point_needs_no_option(how_to, tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[vireg.plugins]\nmine = mine\nbroken = nowhere\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "load_installed", plugins.load_installed.__wrapped__)
    with pytest.warns(UserWarning, match="broken did not load"):
        assert set(vireg.run("factors.yaml", overrides=["p=8"])["lowrank_status"]) == {"ok"}
    del sys.modules["mine"]


def result(**fields):
    return lambda problem: vireg.Result(**{"status": "ok", "value": 0.0} | fields)


def vandal(problem):
    problem.h[:] = problem.data.xty[:] = problem.truth[:] = 0
    raise ValueError("oops")


@pytest.mark.parametrize(
    ("run", "code", "words"),
    [
        (vandal, "exception", "ValueError: oops"),
        (lambda problem: sys.exit(3), "exception", "called exit"),
        (lambda problem: 1.0, "malformed", "returned a float"),
        (result(status="fine"), "malformed", "status must be"),
        (result(value=np.zeros(2)), "malformed", "`value` has the shape (2,)"),
        (result(value="1"), "malformed", "real numbers"),
        (result(value=np.nan), "malformed", "`value` is nan"),
        (result(notes="text"), "malformed", "list of vireg.Note"),
        (result(coefficients={"mean": np.zeros(5)}), "malformed", "has the shape (5,), and not (4,)"),
        (result(coefficients={"truth": np.zeros(4)}), "malformed", "`truth`"),
        (result(columns={"mine_mse": 1}), "malformed", "must have a new name"),
        (result(columns={"gap": 1}), "malformed", "starts with mine_"),
        (result(draws=vireg.Draws(np.zeros((2, 3)), np.ones(2) / 2, np.arange(2))), "malformed", "4 columns"),
        (result(draws=vireg.Draws(np.zeros((2, 4)), np.ones(2), np.arange(2))), "malformed", "sum to 1"),
    ],
)
def test_a_faulty_method_fails_alone(run, code, words):
    vireg.register(vireg.Method("mine", run))
    got, alone = (vireg.run(SMALL | {"methods": names}).iloc[0] for names in (["mine", "exact"], ["exact"]))
    assert (got["mine_status"], got["mine_codes"]) == ("failed", code) and words in got["mine_note"]
    assert (got["log_z"], got["post_mse"]) == (alone["log_z"], alone["post_mse"])


def test_an_estimate_gets_random_numbers_needs_an_error_and_can_be_the_reference():
    def sampler(problem, rng, se):
        return vireg.Result("ok", 50 + rng.random(), se or np.nan, coefficients={"mean": problem.truth + 2})

    vireg.register(vireg.Method("mine", sampler, "estimate", options={"se": vireg.Option(float, positive=True)}))
    got = vireg.run(SMALL | {"methods": ["mine"], "mine": {"se": 0.1}, "replicates": 2})
    assert set(got["reference"]) == {"mine"} and got["log_z"].nunique() == 2
    assert got["post_mse"].to_numpy() == pytest.approx(4)
    assert "needs a standard error" in vireg.run(SMALL | {"methods": ["mine"]})["mine_note"][0]
    with pytest.raises(vireg.InputError, match=r"mine\.se: must be positive"):
        vireg.run(SMALL | {"methods": ["mine"], "mine": {"se": -1}})


def test_a_faulty_design_fails_its_runs():
    @vireg.register
    class Turned(vireg.Design):
        def draw_matrix(self, n, p, rng):
            return np.ones((p, n))

    got = vireg.run(SMALL | {"design": "turned", "methods": ["nmf"]}).iloc[0]
    assert got["nmf_status"] == "failed" and "shape (4, 12), and not (n, p) = (12, 4)" in got["nmf_note"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "nmf"}, "vireg's own methods"),
        ({"name": "Mine"}, "small letters"),
        *(({"name": name}, "would share") for name in ("prior", "gap", "log_z", "nmf_mse", "post", "sweep")),
        ({"role": "guess"}, "`role` must be"),
        ({"uses": ["unknown"]}, "already known"),
        ({"options": {"rank": 3}}, "must be vireg.Option"),
        ({"options": {"rank": vireg.Option(int)}}, "each option by its name"),
        ({"columns": ["log_z"]}, "starts with mine_"),
    ],
)
def test_a_method_that_cannot_work_is_refused(fields, message):
    with pytest.raises(vireg.InputError, match=message):
        vireg.register(vireg.Method(**{"name": "mine", "run": result()} | fields))


def test_what_cannot_reach_a_worker_is_refused_before_any_work():
    lock = threading.Lock()
    vireg.register(vireg.Method("mine", lambda problem: lock))
    with pytest.raises(vireg.InputError, match="cannot be sent to a worker"):
        api.plan(SMALL | {"methods": ["mine"]})


@pytest.mark.parametrize(
    ("code", "message"),
    [(None, "no such file"), ("x = 1\n1 / 0", "line 2: ZeroDivisionError"), ("", "registers nothing")],
)
def test_a_bad_plugin_file_is_named(code, message):
    if code is not None:
        Path("bad.py").write_text(code)
    assert message in command("run c.yaml --plugin bad.py", 2).stderr
