"""LaTeX tables, labels and heat maps."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import vireg
from vireg import api
from vireg.cli import main
from vireg.report.figures import figure
from vireg.report.formats import Column, Table
from vireg.report.headings import heading, prose
from vireg.report.latex import escaped, latex
from vireg.report.numbers import MISSING, Number
from vireg.report.tables import table

SPARSE = {"kind": "spike_slab", "inclusion": 0.4, "slab": "normal"}
BASE = {"design": "gaussian", "prior": "normal", "p": 6, "n": 12, "methods": ["nmf", "tap", "exact"], "replicates": 2}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    path = tmp_path_factory.mktemp("grid") / "grid.h5"
    sweep = {"prior.inclusion": [0.4, 0.6], "sigma2": [0.1, 1, 10], "n": ["p/2", "2*p", "p^2"]}
    vireg.sweep(BASE | {"prior": SPARSE, "sweep": sweep}, path)
    return path


@pytest.fixture
def drawn(monkeypatch):
    pages = []
    monkeypatch.setattr(Figure, "savefig", lambda page, *_, **__: pages.append(page) or page.draw_without_rendering())
    return pages


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("signal 0.3 + 0.5*sin(2*pi*x)", r"signal $0.3 + 0.5\,\mathrm{sin}(2\pi x)$"),
        ("gaussian (correlation 2/sqrt(p))", r"Gaussian (correlation $2/\sqrt{p}$)"),
        ("spectrum (1 + x)^2/(n - p), at p = 16.", "spectrum $(1 + x)^{2}/(n - p)$, at $p$ = 16."),
        ("1/p*x and 1/(p*x)", r"$1/p \cdot x$ and $1/(px)$"),
        ("nmf failed at prior.slab.sd = 1e-05", "mean field failed at slab SD = $10^{-5}$"),
        ("student_t 2.5 entries", "Student $t_{2.5}$ entries"),
        ("tap.csv has 1,200 rows (3 bad), e.g. x_1", r"tap.csv has 1,200 rows (3 bad), e.g. x\_1"),
    ],
)
def test_settings_are_set_as_mathematics(text, expected):
    assert prose(text, escaped) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tap_coverage_nonzero", "coverage of non-zeros, TAP"),
        ("post_sign_errors", "sign errors, posterior"),
        ("ep_abs_error_per_p", r"$|\log Z - \log Z_{\mathrm{EP}}|/p$"),
        ("low_rank_gap", r"$\log Z - \log Z_{\mathrm{low\,rank}}$"),
        ("low_rank_mse", "MSE, low rank"),
        ("design.correlation", "correlation"),
    ],
)
def test_headings(name, expected):
    assert str(heading(name, {})) == expected


def test_numbers_line_up_at_the_point_and_the_error():
    cells = [Number("-12.5", "0.3"), Number("2.74", "0.05", -2), Number("7", mark=" (3)"), Number("1e-05"), MISSING]
    (lines,) = (block.splitlines() for block in latex(Table("", [], [Column("gap", cells)])))
    assert lines[0].endswith("{r@{}l@{}l}")
    assert lines[4:9] == [
        r"$-12$ & $.5$ & ${} \pm 0.3$ \\",
        r"$(2$ & $.74$ & ${} \pm 0.05) \times 10^{-2}$ \\",
        r"$7$ &  &  (3) \\",
        r"$1$ &  & ${} \times 10^{-5}$ \\",
        r"-- &  &  \\",
    ]


def test_latex_has_none_of_the_tools_names(grid):
    stored = api.read([grid])
    for view in "summary", "runs", "coefficients":
        assert not re.findall(r"\\_|\bnmf\b|\btap\b|sigma2|prior\.|\*", table(stored, view, format="latex"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_within_the_page(grid, tmp_path):
    stored, labels = api.read([grid]), {"gap_per_p": r"$\Delta_p$ & 5% #1"}
    body = "".join(table(stored, view, format="latex", labels=labels) for view in ("summary", "runs", "coefficients"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{6.5in}\begin{document}"
    (tmp_path / "t.tex").write_text(preamble + body + r"\end{document}", encoding="utf-8")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Overfull \\hbox" not in done.stdout


@pytest.mark.parametrize(
    ("style", "expected"),
    [("text", "$K$ & co"), ("markdown", r"\$K\$ \& co"), ("latex", r"{$K$ \& co}"), ("csv", ",$K$ & co,")],
)
def test_labels_reach_every_format(grid, style, expected):
    done = CliRunner().invoke(main, ["report", str(grid), "--format", style, "--label", "gap_per_p=$K$ & co"])
    assert expected in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report --label gap_perp=K", "Did you mean `gap_per_p`"),
        ("report --label gap", "COLUMN=TEXT"),
        ("report --format csv --label gap=p", "two columns one name"),
        (r"plot --label gap=$\nonsense$", "not mathematics"),
        ("plot --x n --color gap", "one key for --x and another for --y"),
        ("plot --x n --y sigma2 --color gap,nmf,tap", "6 heat maps"),
    ],
)
def test_bad_labels_and_heat_maps_are_refused(grid, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, [*arguments.split(), str(grid)])
    assert done.exit_code == 2 and message in done.stderr


def test_a_heat_map_holds_each_settings_mean(grid, tmp_path, drawn):
    figure(api.read([grid]), tmp_path / "a.png", "n_per_p", ["sigma2"], color=["gap"], labels={"sigma2": "noise"})
    means = vireg.load(grid).groupby(["prior.inclusion", "sigma2", "n"]).gap.mean().to_numpy().reshape(2, 3, 3)
    maps = drawn[0].axes[:2]
    np.testing.assert_allclose([ax.collections[0].get_array() for ax in maps], means)
    assert [ax.get_title() for ax in maps] == ["inclusion = 0.4", "inclusion = 0.6"]
    assert [tick.get_text() for tick in maps[1].get_xticklabels()] == ["0.5", "2", "6"]
    assert maps[0].get_ylabel() == "noise"


def test_many_columns_get_a_panel_for_each_quantity(grid, tmp_path, drawn):
    names = [f"{law}_{name}" for name in ("coverage", "fdr") for law in ("nmf", "tap", "post")]
    figure(api.read([grid]), tmp_path / "a.png", "n", names, labels={"nmf": "CAVI"})
    assert [ax.get_ylabel() for ax in drawn[0].axes] == ["coverage", "FDR"]
    assert [text.get_text() for text in drawn[0].axes[0].get_legend().get_texts()] == ["CAVI", "TAP", "posterior"]


@pytest.mark.parametrize(
    ("prior", "signal", "shown"),
    [
        (SPARSE, "prior", ["coverage", "coverage_nonzero", "fdr", "power"]),
        ("normal", "where(x < 0.5, 0, 1)", ["coverage", "coverage_nonzero"]),
        ("normal", "1 + x", ["coverage"]),
    ],
)
def test_coverage_of_the_non_zeros_follows_coverage_where_the_truth_is_sparse(tmp_path, prior, signal, shown):
    vireg.run(BASE | {"prior": prior, "signal": signal}, tmp_path / "r.h5")
    assert re.findall(r"^(coverage\w*|fdr|power)  ", table(api.read([tmp_path / "r.h5"])), re.MULTILINE) == shown
