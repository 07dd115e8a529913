"""The recipes of docs/development.md, followed in a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from test_api import blocks

import vireg

CONFIG = """
design: {kind: signs, positive: 0.6}
prior: {kind: coin, heads: 0.3}
p: 4
n: 20
methods: [nmf, toy, exact]
sweep: {p: [1, 4]}
"""


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), "utf-8")


def test_a_new_method_prior_and_design_work_in_every_command(tmp_path):
    home = Path(vireg.__file__).parent
    copy = shutil.copytree(home, tmp_path / "vireg", ignore=shutil.ignore_patterns("compiled"))
    # The kernels stay where they are, so that they need not be compiled again.
    edit(copy / "__init__.py", "from vireg.errors", f"__path__.append({str(home)!r})\nfrom vireg.errors")
    method, prior, design = blocks("development.md", "python")
    (copy / "methods/approximate/toy.py").write_text(method)
    (copy / "model/designs/signs.py").write_text(design)
    edit(copy / "model/families.py", "\nPRIORS", f"\n{prior}\nPRIORS")
    for file, line in [
        ("inference/table.py", "from vireg.methods.approximate.toy import TOY; METHODS['toy'] = TOY"),
        ("model/families.py", "PRIORS['coin'] = coin"),
        (
            "study/config/designs.py",
            "from vireg.model.designs.signs import Signs; DESIGN_KINDS['signs'] = section_for(Signs)",
        ),
    ]:
        (copy / file).write_text(f"{(copy / file).read_text('utf-8')}\n{line}\n", "utf-8")
    (tmp_path / "c.yaml").write_text(CONFIG)

    def command(words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, "-m", "vireg", *words.split()], cwd=tmp_path, env=environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    assert "log Z − Toy" in command("run c.yaml")
    command("sweep c.yaml --set replicates=2 --jobs 2")
    assert "Toy error/p" in command("report")
    errors = {row["p"]: row["toy_error"] for row in json.loads(command("report --format json"))}
    assert errors[1] == 0 and abs(errors[4]) > 1e-3  # one column has no correlations to ignore
    command("plot --y toy_error -o toy.svg")
    assert (tmp_path / "toy.svg").stat().st_size
