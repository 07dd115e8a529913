import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from vireg import examples
from vireg.cli import main
from vireg.study.config import load

CONFIG = "design: anova\nprior: normal\np: 8\nmethods: [nmf, exact]\nsweep: {p: [4, 8]}\n"
EXAMPLES = [name for name, path in examples.files().items() if path.suffix == ".yaml"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text(CONFIG)


def vireg(command, status=0):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows(files=""):
    return json.loads(vireg(f"report {files} --runs --format json").stdout)


def test_run_then_sweep_then_report():
    result = vireg("run c.yaml --set replicates=2")
    assert "0.0588" in result.stdout or "0.0589" in result.stdout
    assert "Ignoring the `sweep:`" in result.stderr
    result = vireg("sweep c.yaml --p 8,12 --jobs 1")
    assert result.stdout == ""
    assert "1 computed, 1 reused" in result.stderr
    assert sorted(row["p"] for row in rows()) == [8, 8, 12]
    assert [row["gap"] for row in rows("c.h5")] == pytest.approx([math.log(9 / 8) / 2] * 3)
    assert [row["p"] for row in rows("c.yaml")] == [8]


def test_several_results_files():
    vireg("sweep c.yaml -o a.h5 --shard 1/2 --set replicates=2")
    vireg("sweep c.yaml -o b.h5 --shard 2/2 --set replicates=2")
    assert {"a.h5", "b.h5"} <= set(vireg("report").stdout.splitlines())
    assert (len(rows("a.h5")), len(rows()), len(rows("c.yaml a.h5 b.h5"))) == (2, 4, 2)
    vireg("plot -o figure.svg --y gap")
    assert "<svg" in Path("figure.svg").read_text()


def test_a_dry_run_writes_nothing():
    assert "2 runs" in vireg("sweep c.yaml --dry-run").stdout
    assert list(Path().iterdir()) == [Path("c.yaml")]


@pytest.mark.parametrize(
    "command",
    [
        *("run absent.yaml", "run .", "run c.h5", "run c.yaml --set sigma=1", "run c.yaml -o c.yaml"),
        *("sweep c.yaml --p 8,9", "sweep c.yaml --p 8,,", "sweep c.yaml --jobs 0", "sweep c.yaml -o absent/c.h5"),
        *("sweep c.yaml --shard 0/2", "sweep c.yaml --shard 2", "report absent.h5", "report --runs --coefficients"),
        *("report --columns gpa", "plot -o figure.docx", "example spikd", "example ../pyproject.toml"),
    ],
)
def test_bad_input_exits_with_2_and_touches_nothing(command):
    vireg("run c.yaml")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    result = vireg(command, status=2)
    assert result.stdout == ""
    assert "Error: " in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_report_with_no_results():
    assert "no results files" in vireg("report", status=2).stderr


def test_a_failed_method_exits_with_1_and_is_tried_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("vireg.methods.exact.routes.exact", lambda *_, **__: 1 / 0)
        assert "division by zero" in vireg("run c.yaml --jobs 1", status=1).stdout
    assert [(row["nmf_status"], row["exact_status"]) for row in rows()] == [("ok", "failed")]
    vireg("run c.yaml")
    assert rows()[0]["exact_status"] == "ok"


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_is_valid_away_from_its_folder(name):
    assert name in vireg("example").stdout
    Path("c.yaml").write_bytes(vireg(f"example {name}").stdout_bytes)
    assert load("c.yaml").runs(sweep=False)
    assert load("c.yaml").runs(sweep=True)


@pytest.mark.parametrize("name", ["spiked", "bernoulli", "anova"])
def test_the_gap_per_coordinate_falls_in_the_main_examples(name):
    Path("c.yaml").write_bytes(vireg(f"example {name}").stdout_bytes)
    vireg("sweep c.yaml --p 16,128 --set replicates=1 --jobs 1")
    small, large = sorted(rows(), key=lambda row: row["p"])
    assert small["ais_status"] == large["ais_status"] == large["limit_status"] == "ok"
    assert large["gap_per_p"] < 0.7 * small["gap_per_p"]


def test_a_run_loads_none_of_the_slow_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "vireg", "run", "c.yaml", "--set", "methods=[nmf, ais]"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert not {"pandas", "matplotlib", "scipy.stats", "scipy.optimize", "distributed"} & loaded


def test_the_same_numbers_in_another_layout_are_the_same_setting():
    Path("x.csv").write_text("a,b\n1,2\n3,1\n0,5\n2,2\n")
    Path("y.csv").write_text("\ny\n1\n4\n2\n7\n")
    Path("d.yaml").write_text("data: {file: x.csv, response_file: y.csv}\nprior: normal\nsigma2: 1\nmethods: nmf")
    vireg("run d.yaml --set replicates=2")
    vireg("run d.yaml --set data.response_skip=1")
    (setting,) = json.loads(vireg("report d.h5 --format json").stdout)
    assert setting["runs"] == 2
    vireg("run d.yaml --set data.response_skip=1 --set sigma2=2")
    assert "response_skip" not in vireg("report d.h5").stdout


def test_a_missing_space_is_pointed_out():
    Path("c.yaml").write_text(CONFIG.replace("normal", "{kind:normal, sd:2}"))
    assert "`kind:normal` needs a space" in vireg("run c.yaml", 2).stderr


def test_run_says_what_it_read_before_computing(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("vireg.api.execute", interrupted)
    Path("c.yaml").write_text(examples.text("longley"), "utf-8")
    assert "16 rows" in vireg("run c.yaml", 130).stdout
