"""What results mean together: each cross-check alone, the remedy, and what a verdict needs."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from test_report import flowing, ok, row, rows, run, stored

import vireg
from vireg.inference.table import METHODS
from vireg.methods.method import Method
from vireg.methods.result import Note, Result
from vireg.report.describe import describe
from vireg.report.tables import failures, table

X3, Y3 = np.array([[1, 0.5], [0.5, 1], [1, 1]]), np.array([1.0, 0, 2])
DATA = {"data": {"file": "a.csv"}}


def unreliable(value, se=0.1, code="in_doubt"):
    return Result("unreliable", value, se, [Note(code, "why", "error")])


BOUNDED = ok(5.0, columns={"gap_bound": 0.5})


@pytest.mark.parametrize(
    ("results", "reference", "codes"),
    [
        ({"nmf": ok(5.0), "ais": ok(4.0, 0.1)}, None, {"ais": "under_bound"}),
        ({"nmf": Result("not_converged", 5.0), "exact": ok(4.0)}, None, {"exact": "under_bound"}),
        ({"nmf": BOUNDED, "ais": ok(5.8, 0.1)}, "ais", {}),
        ({"nmf": BOUNDED, "ais": ok(6.0, 0.1)}, None, {"ais": "over_bound"}),
        ({"nmf": BOUNDED, "ais": ok(50.0, 0.1), "sis": ok(5.2, 0.1)}, "sis", {"ais": "over_bound"}),
        ({"exact": ok(5.0), "ais": ok(50.0, 0.1), "sis": ok(5.0, 0.1)}, "exact", {"ais": "differs_from_exact"}),
        ({"exact": ok(5.0), "ais": unreliable(50.0), "sis": ok(5.0, 0.1)}, "exact", {"ais": "in_doubt"}),
        ({"ais": ok(5.0, 0.1), "sis": ok(6.0, 0.1)}, None, {"ais": "disputed", "sis": "disputed"}),
        ({"ais": ok(5.0, 0.1), "sis": ok(13.0, 0.1)}, "sis", {"ais": "outdone"}),
        ({"ais": ok(5.0, 0.01), "sis": unreliable(10.0, 2.0)}, None, {"ais": "outdone", "sis": "in_doubt"}),
        ({"ais": ok(5.0, 0.01), "sis": unreliable(7.0, 0.1)}, "ais", {"sis": "in_doubt"}),
        ({"ais": ok(5.0, 0.01), "sis": unreliable(50.0, 0.1, "rounding")}, "ais", {"sis": "rounding"}),
        ({"ais": ok(5.0, 0.0), "sis": ok(50.0, 0.1)}, "ais", {"sis": "differs_from_exact"}),  # an exact route
        ({"auto": ok(5.0, 0.0), "exact": ok(5.0)}, "exact", {}),
        ({"mine": ok(6.0), "exact": ok(5.0)}, "exact", {"mine": "over_exact"}),
        ({"mine": ok(6.0), "ais": ok(5.0, 0.1)}, None, {"ais": "under_bound"}),
        ({"mine": unreliable(6.0), "ais": ok(5.0, 0.1)}, "ais", {"mine": "in_doubt"}),
    ],
)
def test_each_cross_check_in_any_order_of_the_methods(results, reference, codes, monkeypatch):
    methods = METHODS | {"mine": Method("mine", print, role="bound")}
    for order in itertools.permutations(results):
        for name in order:
            monkeypatch.delitem(METHODS, name, raising=False)
            monkeypatch.setitem(METHODS, name, methods[name])
        got = row(results)
        assert got["reference"] == reference
        assert {name: got[f"{name}_codes"] for name in results if got[f"{name}_codes"]} == codes
        assert all(got[f"{name}_status"] == "unreliable" for name in codes)


@pytest.fixture(autouse=True)
def table_in_its_order():
    before = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(before)


def test_python_and_reports_judge_alike(monkeypatch):
    monkeypatch.setitem(METHODS, "ais", replace(METHODS["ais"], run=lambda problem: ok(30.0, 0.01)))
    config = {"design": "gaussian", "prior": "normal", "p": 4, "n": 9, "methods": ["nmf", "exact", "ais"]}
    problem, (_, frame) = vireg.problem_from_config(config), next(vireg.run(config).iterrows())
    alone, together = vireg.solve(problem, "ais"), vireg.solve(problem, ["nmf", "exact", "ais"])
    assert (alone.status, alone.codes) == ("unreliable", ["over_bound"])
    assert (together["ais"].status, together["ais"].note) == (frame["ais_status"], frame["ais_note"])
    assert together["exact"].value == frame["log_z"]
    with pytest.raises(vireg.InputError, match="se: is not among the methods"):
        vireg.solve(problem, ["ais"], se=0.1)


def advice(results, **keys):
    return flowing(describe(stored(run(results, **keys)))).partition("To settle log Z, ")[2]


def test_the_remedy_is_one_that_has_not_been_tried():
    skipped = Result("skipped")
    assert advice({"nmf": ok(1.0), "ais": unreliable(5.0)}).startswith("run with --set methods=nmf,auto (")
    assert advice({"nmf": ok(1.0), "auto": unreliable(5.0)}) == "try a larger auto.budget."
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(METHODS, "auto")
        assert "sis suits" in advice({"nmf": ok(1.0), "exact": skipped, "ais": unreliable(5.0)})
        assert "sis" not in advice({"nmf": ok(1.0), "ais": unreliable(5.0)}, p=10**5)
        assert advice({"nmf": ok(1.0)}, prior={"kind": "sphere"}).startswith("run with --set methods=nmf,exact (")
        assert "ais" not in advice({"exact": skipped, "sis": unreliable(10.0, code="annealed")})
    assert advice({"nmf": ok(1.0), "ais": unreliable(5.0, code="rounding")}) == ""
    tried = {name: skipped for name, method in METHODS.items() if method.suits}
    assert advice(tried | {"ais": unreliable(5.0), "sis": unreliable(6.0)}) == "try a larger sis.budget."
    assert advice(tried | {"ais": ok(5.0, 0.01), "sis": unreliable(10.0)}) == "try a larger sis.budget."
    assert advice(tried | {"nmf": ok(9.0), "ais": ok(5.0, 0.01)}) == ""


def test_a_summary_quotes_the_gravest_note():
    notes = [Note("a", "harmless", "info")] * 3 + [Note("b", "rare"), Note("c", "grave"), Note("c", "grave")]
    results = stored(*(run({"nmf": ok(1.0, notes=[note])}, r) for r, note in enumerate(notes)))
    assert "nmf: grave" in describe(results)
    assert "in 3 of 6 runs. For example: grave." in flowing(table(results))


def test_mean_field_is_trusted_only_on_evidence_that_could_have_shown_otherwise():
    def verdict(reference, certified=0):
        results = {"nmf": ok(1.0, columns={"certified": certified})} | reference
        return flowing(describe(stored(run(results, **DATA)))).partition("Verdict:")[2]

    searched = [Note("searched", "12 groups of columns were searched for modes", "info")]
    assert "can be trusted" not in verdict({"ais": ok(1.0, 0.01)})
    assert "nothing searched" in verdict({"ais": ok(1.0, 0.01)})
    for text, grounds in [
        (verdict({"ais": ok(1.0, 0.01, notes=searched)}), "12 groups of columns were searched for modes."),
        (verdict({"ais": ok(1.0, 0.01)}, certified=1), "certified unique"),
        (verdict({"exact": ok(1.0)}), "Log Z is exact"),
    ]:
        assert "can be trusted" in text and grounds in text
    assert "borderline" in verdict({"ais": ok(2.0, 0.1, notes=searched)})


@pytest.mark.parametrize(("sigma2", "cause"), [(0.001, "too small"), (1.0, None)])
def test_a_noise_variance_far_too_small_is_pointed_out(sigma2, cause):
    problem = vireg.problem(np.eye(102, 100), [*[1.0] * 100, 1, -1.5], prior="normal", sigma2=sigma2)
    result = vireg.solve(problem, "exact")
    assert (result.status, result.codes) == ("ok", ["misfit"] if cause else [])
    results = {"nmf": vireg.solve(problem, "nmf"), "exact": result}
    text = describe(stored(run(results, p=100, n=102, **DATA)))
    assert flowing(text).count("σ² is too small") == bool(cause)


def test_a_noise_variance_far_too_large_and_a_response_of_two_values_are_pointed_out():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((200, 3)), rng.standard_normal(200)
    assert "σ² is too large" in vireg.solve(vireg.problem(x, y, prior="normal", sigma2=30), "exact").note
    assert not vireg.solve(vireg.problem(x, y, prior="normal", sigma2=1.5), "exact").notes
    account = vireg.problem(x, 1.0 * (y > 0), prior="normal", sigma2=0.25).account
    assert "only two values" in describe(stored(run({"nmf": ok(1.0)}, **DATA)), account)


def test_the_means_of_a_row_rest_on_the_same_runs():
    both = [run({"nmf": ok(4.0 + r), "exact": ok(5.0 + r)}, r) for r in range(2)]
    results = stored(*both, *(run({"nmf": ok(-9.0)}, r) for r in range(2, 6)))
    (got,) = rows(results, "summary")
    assert (got["nmf"], got["log_z"], got["gap"], got["nmf_runs"], got["runs"]) == (4.5, 5.5, 1.0, 2, 6)
    assert "6 1.12 ± 0.12 (2) 1.38 ± 0.12 (2)" in flowing(table(results))
    assert "(NMF) 4.5 ± 0.5 (2 runs)" in flowing(describe(results))
    assert rows(results, "summary", columns=["nmf"])[0]["nmf_runs"] == 6
    assert rows(results, "summary", columns=["nmf", "exact"])[0]["nmf_runs"] == 2


def test_an_approximation_shortens_the_row_if_it_was_not_asked_for_but_not_if_it_failed():
    def counts(second):
        results = {"nmf": ok(1.0), "exact": ok(2.0)}
        (got,) = rows(stored(run(results | {"tap": ok(2.0)}), run(results | second, 1)), "summary")
        return got["gap_runs"], got["tap_error_runs"]

    assert (counts({}), counts({"tap": Result("not_converged", 9.0)})) == ((1, 1), (2, 1))


def test_no_statistic_can_take_the_name_of_a_column():
    prefixes = ("post_", "nmf_", "tap_", "ep_", "limit_")
    names = {key.partition("_")[2] for key in row({"nmf": ok(1.0)}) if key.startswith(prefixes)}
    assert {"log_evidence", "per_p"} <= names
    for name in names:
        with pytest.raises(vireg.InputError, match="own columns use this name"):
            vireg.problem(X3, Y3, prior="normal", sigma2=1, statistics={name: 7})
    got = row({"nmf": ok(1.0, statistics={"log_evidence": 7})})  # as a file of version 1 may hold
    assert got["nmf_log_evidence"] == pytest.approx(1 - 3 - 25 - 20 * math.log(2 * math.pi))
    assert got["nmf_log_evidence_statistic"] == 7


def test_a_new_revision_makes_stale_the_methods_that_use_it(monkeypatch):
    def keys():
        config = {"design": "gaussian", "prior": "normal", "p": 4, "n": 9, "methods": list(METHODS)}
        return {task.method: task.key for task in vireg.api.plan(config)[0].tasks}

    before = keys()
    monkeypatch.setitem(METHODS, "nmf", replace(METHODS["nmf"], revision=99))
    stale = {name for name, key in keys().items() if key != before[name]}
    assert {"nmf", "tap", "ep", "ais", "sis"} <= stale and not {"exact", "limit", "replica"} & stale


def test_a_traceback_is_kept_and_shown_on_request(monkeypatch):
    def broken(problem):
        return 1 / 0

    monkeypatch.setitem(METHODS, "tap", replace(METHODS["tap"], run=broken))
    result = vireg.solve(vireg.problem(X3, Y3, prior="normal", sigma2=1), "tap")
    assert (result.status, result.codes) == ("failed", ["exception"])
    results = stored(run({"tap": result}))
    assert "in broken" in failures(results) and "in broken" not in table(results) + describe(results)
