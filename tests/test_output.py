"""Tables and figures in the programs and settings that users have."""

import csv
import io
from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import vireg
from vireg import api
from vireg.report.figures import figure
from vireg.report.formats import to_csv

CONFIG = {"design": "gaussian", "prior": "normal", "n": 2000, "methods": ["nmf", "exact"]}


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_is_a_formula_wherever_a_spreadsheet_splits(separator):
    names = ["a\r=1+1", "b;=1+1", "c\t@A1", 'd;"+1', "e\n-1", "f,=1", "=1", " =1", "g-1; h"]
    text = to_csv({"name": np.array(names, object), "x;=2": np.ones(len(names))})
    cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]
    assert [name.replace("'", "") for name, _ in csv.reader(io.StringIO(text, newline=""))] == ["name", *names]


def test_a_figure_needs_no_latex_whatever_the_matplotlibrc(tmp_path, monkeypatch):
    vireg.sweep(CONFIG | {"sweep": {"p": [4, 8]}}, tmp_path / "r.h5")
    monkeypatch.setenv("PATH", "")
    with matplotlib.rc_context({"text.usetex": True}):
        figure(api.read([tmp_path / "r.h5"]), tmp_path / "r.pdf")
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("sizes", [range(20, 29), [20, 21, 60], range(10, 100, 10), [100, 101, 102, 110]])
def test_tick_labels_do_not_overlap_on_a_narrow_log_axis(tmp_path, monkeypatch, sizes):
    pages = []
    monkeypatch.setattr(Figure, "savefig", lambda page, *_, **__: pages.append(page) or page.draw_without_rendering())
    vireg.sweep(CONFIG | {"sweep": {"p": list(sizes)}}, tmp_path / "r.h5")
    figure(api.read([tmp_path / "r.h5"]), tmp_path / "r.pdf")
    (ax,) = pages[0].axes
    for side, axis in enumerate([ax.xaxis, ax.yaxis]):
        low, high = axis.get_view_interval()
        labels = [each for each in axis.get_ticklabels(which="both") if low <= each.get_position()[side] <= high]
        boxes = sorted((each.get_window_extent() for each in labels if each.get_text()), key=lambda box: box.p0[side])
        assert len(boxes) >= 2
        assert not any(first.overlaps(second) for first, second in pairwise(boxes))
