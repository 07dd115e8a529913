"""The limits on memory and cores, read from made-up control groups."""

import errno

import numpy as np
import pytest
from click.testing import CliRunner

from vireg import cli
from vireg.errors import InputError
from vireg.study import cgroups, memory
from vireg.study.compute.run import compute
from vireg.study.compute.workers import usable_cores
from vireg.study.config import parse


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "4000", "other/memory.max": "1"}, [4000]),
        ("0::/", {"memory.max": "2000"}, [2000]),
        ("5:cpu:/a\n4:memory:/docker/1f\n0::/", {"memory/memory.limit_in_bytes": "3000"}, [3000]),
        (None, {}, []),
    ],
)
def test_limits_are_found_on_the_group_and_above_it(tmp_path, monkeypatch, groups, files, limits):
    lay_out(tmp_path, monkeypatch, groups, files)
    assert cgroups.memory_limits() == limits


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/job/step", {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("5:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("5:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, cores):
    lay_out(tmp_path, monkeypatch, groups, files)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    assert (usable_cores(None), usable_cores(1)) == (cores, 1)


def lay_out(tmp_path, monkeypatch, groups, files):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")


def test_the_refusal_and_the_scheduler_honour_a_limit(monkeypatch):
    monkeypatch.setattr(cgroups, "memory_limits", lambda: [10**9])
    monkeypatch.setattr(memory, "total_memory", memory.total_memory.__wrapped__)
    study = parse({"design": "gaussian", "prior": "uniform", "p": 20_000, "n": 40_000})
    with pytest.raises(InputError, match=r"p: p = 20,000 needs .* this job or container may use 1\.0 GB\. Lower p"):
        study.runs(sweep=False)
    assert memory.available_memory() < 10**9


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        ValueError("Error tokenizing data. C error: out of memory"),
        ImportError("libopenblas.so: failed to map segment from shared object"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
    ],
)
def test_running_out_of_memory_gives_one_line(monkeypatch, error):
    def starved(*_, **__):
        try:
            raise error
        except ValueError:
            raise InputError("the file is malformed") from None

    monkeypatch.setattr("vireg.api.study", starved)
    result = CliRunner().invoke(cli.main, "run c.yaml", catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (1, cli.NO_MEMORY + "\n")


def test_wide_data_are_charged_for_what_their_route_takes(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((40, 60_000)), rng.standard_normal(40)
    np.savez(tmp_path / "wide.npz", x=x, y=y)
    config = {"data": {"file": str(tmp_path / "wide.npz")}, "prior": "normal", "sigma2": 1, "methods": ["exact"]}
    (run,) = parse(config).runs(sweep=False)
    assert x.nbytes < run.memory < 5e8
    (result,) = (outcome := compute(run)).results.values()
    covariance = x @ x.T + np.eye(40)
    evidence = -(np.linalg.slogdet(2 * np.pi * covariance)[1] + y @ np.linalg.solve(covariance, y)) / 2
    assert outcome.scales.log_evidence(result.value) == pytest.approx(evidence)
