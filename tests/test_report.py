"""Reports, on made-up results whose right tables can be worked out by hand."""

import csv
import io
import json
import math
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.methods.result import Note, Result
from vireg.model.scales import Scales
from vireg.report.describe import describe
from vireg.report.figures import figure
from vireg.report.numbers import number
from vireg.report.tables import FORMATS, frame, table
from vireg.study.records import Outcome, Run, Task
from vireg.study.store.stored import Stored

VIEWS = ("summary", "runs", "coefficients")

UNIFORM = {"kind": "uniform", "low": -1.0, "high": 1.0}
SIMULATED = {"design": {"kind": "spiked", "spike": "1 + x"}, "signal": "prior"}


def run(results, replicate=0, swept=None, response=None, names=None, baseline=-3.0, yty=50.0, **keys):
    config = {"prior": UNIFORM, "p": 4, "n": 40, "sigma2": 1.0, "seed": 0} | keys
    if "data" not in config:
        config = SIMULATED | {"true_sigma2": config["sigma2"]} | config
    key = json.dumps([config, replicate], sort_keys=True)
    tasks = tuple(Task(method, method, {}) for method in results)
    scales = Scales(baseline, yty, config["n"], config["p"], config["sigma2"])
    return Run(key, config, replicate, tasks, swept or {}, {}, response or key, 0, 0), Outcome(
        results, scales, None, names
    )


def ok(value, se=math.nan, **rest):
    return Result("ok", value, se, **rest)


def stored(*runs):
    return Stored.from_outcomes(runs)


def rows(results, view="runs", **options):
    return json.loads(table(results, view, format="json", **options))


def row(results, **keys):
    return rows(stored(run(results, **keys)))[0]


def flowing(text):
    return " ".join(text.split())


def sweep(gap=lambda p: p**0.5, replicates=3, sizes=(16, 64, 256), **keys):
    """At each p the gaps are gap(p) times 0.9, 1, 1.1 and so on."""
    return [
        run(
            {"nmf": ok(0.2 * p), "ais": ok(0.2 * p + gap(p) * (0.9 + 0.1 * r), 0.001), "limit": ok(0.2)},
            r,
            **{"swept": {"p": p}, "p": p, "n": p * p} | keys,
        )
        for p in sizes
        for r in range(replicates)
    ]


# Columns and the reference


def test_derived_columns():
    got = row({"nmf": ok(10.0), "tap": ok(12.5), "ais": ok(12.0, 0.1)}, sigma2=2.0)
    assert (got["log_z"], got["log_z_se"], got["reference"]) == (12.0, 0.1, "ais")
    assert (got["gap"], got["gap_per_p"], got["tap_error"], got["tap_error_per_p"]) == (2.0, 0.5, -0.5, -0.125)
    assert got["free_energy"] == pytest.approx((12 - 3 - 12.5) / 4)
    assert got["log_evidence"] == pytest.approx(12 - 3 - 12.5 - 20 * math.log(4 * math.pi))


def test_every_public_column_is_there_and_null_when_not_computed():
    methods = ["tap", "ep", "exact", "ais", "sis", "limit", "replica"]
    names = [method + part for method in methods for part in ("", "_status", "_note", "_seconds")]
    names += [
        f"{s}_{name}" for s in ("post", "nmf", "tap", "limit") for name in ("distance", "mse", "zeros", "coverage")
    ]
    names += ["ais_se", "sis_se", "ais_upper", "log_z", "log_z_se", "reference", "log_evidence", "free_energy", "gap"]
    names += ["gap_per_p", "gap_bound", "tap_error", "tap_error_per_p", "conditional_gap_per_p", "tr_a2_per_p"]
    names += ["a_norm", "a_row_sum", "replica_mse", "replica_amp_mse", "post_mse_se"]
    got = row({"nmf": ok(1.0, columns={"certified": 1.0, "nmf_optima": 2.0, "gap_bound": math.inf})}, seed=2**127 + 1)
    assert {name: got[name] for name in names} == dict.fromkeys(names)
    assert got["certified"] is True
    assert repr((got["p"], got["n"], got["nmf_optima"], got["seed"])) == repr((4, 40, 2, 2**127 + 1))


@pytest.mark.parametrize(
    ("results", "reference", "refuted"),
    [
        ({"exact": ok(5.0), "ais": ok(5.1, 0.1), "sis": ok(5.0, 1e-12)}, "exact", []),
        ({"ais": ok(5.1, 0.1), "sis": Result("imprecise", 5.0, 0.05)}, "sis", []),
        ({"ais": ok(5.1, 0.1), "sis": Result("unreliable", 5.0, 0.0), "ep": ok(5.0)}, "ais", []),
        ({"ep": ok(5.0), "exact": Result("skipped"), "ais": Result("failed")}, None, []),
        ({"exact": ok(5.0), "ais": ok(4.0, 0.1), "sis": ok(5.5, 0.1)}, "exact", ["ais", "sis"]),
        ({"ais": ok(4.0, 0.1), "sis": ok(5.0, 0.1)}, None, ["ais", "sis"]),
        ({"ais": ok(1e11 + 1e-4, 2e-12), "sis": ok(1e11, 1e-12), "nmf": ok(1e11 + 2e-4)}, "sis", []),  # rounding
        ({"exact": ok(1e11), "ais": ok(1e11 - 1, 0.01)}, "exact", ["ais"]),
        ({"ais": ok(13.0, 0.1), "sis": ok(5.0, 0.1)}, "ais", ["sis"]),
        ({"ais": ok(5.0, 0.1), "sis": ok(50.0, 0.1)}, "sis", ["ais"]),
        ({"ais": ok(12.3, 0.1), "sis": ok(5.0, 0.1)}, None, ["ais", "sis"]),
        ({"ais": ok(5.001, 1e-12), "sis": ok(5.0, 1e-12)}, None, ["ais", "sis"]),
        ({"nmf": ok(5.0), "ais": ok(4.9, 0.05)}, "ais", []),  # under the bound, but not clearly
        ({"nmf": Result("not_converged", 5.0), "ais": ok(4.0, 0.05), "sis": ok(6.0, 0.1)}, "sis", ["ais"]),
        ({"nmf": ok(5.0), "exact": ok(4.0), "ais": ok(6.0, 0.1)}, "ais", ["exact"]),
        ({"sis": ok(5.0, 1e-12), "ais": Result("unreliable", 50.0, 1.0)}, None, ["sis"]),  # Markov's inequality
    ],
)
def test_choice_of_reference(results, reference, refuted):
    got = row(results)
    assert got["reference"] == reference
    assert got["log_z"] == (results[reference].value if reference else None)
    for method, result in results.items():
        assert got[f"{method}_status"] == ("unreliable" if method in refuted else result.status)
        assert ("nats" in (got[f"{method}_note"] or "")) == (method in refuted)
    printed = describe(stored(run(results)))
    assert all(f"{method} unreliable: " in printed for method in refuted)


def test_a_gap_that_is_only_rounding_is_zero_and_a_small_one_is_kept():
    assert row({"nmf": ok(100.0 + 3e-14), "exact": ok(100.0)})["gap"] == 0
    assert row({"nmf": ok(100.0 + 1e-8), "exact": ok(100.0)})["gap"] == pytest.approx(-1e-8, rel=1e-5)


def test_the_naive_value_is_no_bound_on_the_sphere():
    results = stored(run({"nmf": ok(5.0), "exact": ok(4.0)}, prior={"kind": "sphere"}))
    assert rows(results)[0]["gap"] == -1.0
    assert "no proven bound" in flowing(describe(results))
    assert "a lower bound" not in describe(results)


def test_posterior_summaries_come_from_the_best_sound_method_that_has_them():
    def sampler(value, se, status="ok"):
        statistics = {"mse": value, "mse_se": se, "own": value, "own_se": se, "conditional_gap_per_p": value}
        coefficients = {"mean": np.full(4, value), "mean_se": np.full(4, se)}
        return Result(status, 5.0, 0.01, statistics=statistics, coefficients=coefficients)

    results = {"exact": ok(5.0, statistics={"mse": 0.5}), "ais": sampler(0.6, 0.01), "sis": sampler(0.7, 0.1)}
    got = row(results)
    assert (got["post_mse"], got["post_mse_se"], got["post_own"], got["post_own_se"]) == (0.5, None, 0.6, 0.01)
    assert rows(stored(run(results)), "coefficients")[0]["post_mean"] == 0.6
    results["ais"] = sampler(0.6, 0.01, "unreliable")
    assert (row(results)["post_own"], row(results)["conditional_gap_per_p"]) == (0.7, 0.7)
    assert rows(stored(run(results)), "coefficients")[0]["post_mean"] == 0.7


# Summaries


@pytest.mark.parametrize(
    ("value", "se", "printed"),
    [
        (0.208409, 0.0043, "0.208 ± 0.004"),
        (0.208409, 0.0013, "0.2084 ± 0.0013"),
        (0.000123456, 0.000004, "1.23e-04 ± 0.04e-04"),
        (-0.00097, 0.0006, "-1.0e-03 ± 0.6e-03"),
        (-12345.678, 60, "-12350 ± 60"),
        (114020, 37329, "110000 ± 40000"),
        (-0.0004, 0.05, "0.00 ± 0.05"),
        (0.20840981, 0, "0.20841"),
        (0.05889152, 1e-16, "0.058892"),
        (0.0, math.nan, "0"),
        (math.nan, 1, "–"),
    ],
)
def test_digits_follow_the_error(value, se, printed):
    assert str(number(value, se)) == printed


def test_printed_numbers_are_within_their_errors_at_any_size():
    rng = np.random.default_rng(0)
    for value, share in zip(
        rng.normal(size=2000) * 10 ** rng.uniform(-30, 30, 2000), 10 ** rng.uniform(-8, 2, 2000), strict=True
    ):
        se = abs(value) * share
        mean, error = map(float, str(number(value, se)).split(" ± "))
        assert abs(mean - value) < 0.17 * se
        assert abs(error - se) < 0.17 * se


def test_summary_has_means_and_standard_errors_over_replicates():
    results = stored(*reversed(sweep()))
    got = rows(results, "summary")
    assert [(each["p"], each["runs"]) for each in got] == [(16, 3), (64, 3), (256, 3)]
    assert [each["gap"] for each in got] == pytest.approx([4, 8, 16])
    assert [each["gap_se"] for each in got] == pytest.approx(np.array([0.4, 0.8, 1.6]) / math.sqrt(3))
    title, _, header, first, *_ = table(results).splitlines()
    assert title == "spiked (spike 1 + x) · uniform prior · σ² = 1 · ± is the standard error over replicates"
    assert flowing(header) == "p n runs nmf/p log Z/p gap gap/p limit"
    assert flowing(first) == "16 256 3 0.20000 0.450 ± 0.014 4.00 ± 0.23 0.250 ± 0.014 0.20000"


def test_one_replicate_shows_its_monte_carlo_error_and_says_so():
    text = table(stored(*sweep(replicates=1)))
    assert "± is the Monte Carlo error" in text
    assert "3.6000 ± 0.0010" in text
    mixed = table(stored(*sweep(sizes=[16], replicates=1), *sweep(sizes=[64])))
    assert "3.6000 ± 0.0010†" in mixed
    assert "† from one run" in mixed


@pytest.mark.parametrize("status", ["failed", "unreliable", "not_converged"])
@pytest.mark.parametrize("method", ["nmf", "ais"])
def test_unsound_runs_are_counted_and_never_averaged(method, status):
    results = {"nmf": ok(3.0), "ais": ok(900.0, 0.1)}
    results[method] = replace(results[method], status=status, notes=[Note("made_up", "the cause")])
    both = stored(*sweep(), run(results, 3, {"p": 16}, p=16, n=256))
    first = rows(both, "summary")[0]
    assert (first["runs"], first[status], first["gap_runs"], first["gap"]) == (4, 1, 3, pytest.approx(4))
    text = flowing(table(both))
    assert "4.00 ± 0.23 (3)" in text
    assert f"{method} {status} in 1 of 10 runs (1 at p = 16" in text
    assert "the cause" in text
    assert f"{method} {status}" in table(both, "runs").splitlines()[6]
    assert "(not sound)" in table(both, "runs", [method])


def test_settings_are_told_apart_even_if_nothing_was_swept():
    results = {"nmf": ok(1.0)}
    got = rows(stored(run(results), run(results, prior=UNIFORM | {"high": 2.0}), run(results, sigma2=3.0)), "summary")
    assert [(each["prior.high"], each["sigma2"]) for each in got] == [(1, 1), (1, 3), (2, 1)]
    got = rows(stored(run(results), run(results, prior={"kind": "laplace", "scale": 2.0})), "summary")
    assert [each["prior"] for each in got] == ["uniform", "laplace (scale 2)"]
    edited = stored(*(run(results, data={"file": "a.csv"}, digest=digest) for digest in ("a" * 16, "b" * 16)))
    assert [each["digest"] for each in rows(edited, "summary")] == ["a" * 8, "b" * 8]


def test_title_names_a_shared_true_noise_variance():
    assert "true σ²" not in table(stored(*(run({"nmf": ok(1.0)}, sigma2=s) for s in (1.0, 2.0))))
    assert "true σ² = 1" in table(stored(*(run({"nmf": ok(1.0)}, sigma2=s, true_sigma2=1.0) for s in (1.0, 2.0))))


def test_long_keys_get_short_names_that_are_explained():
    priors = [{"kind": "discrete", "values": [-1.0, 0.0, top], "weights": [0.25, 0.5, 0.25]} for top in (1.0, 2.0)]
    text = table(stored(*(run({"nmf": ok(1.0)}, prior=prior) for prior in [*priors, UNIFORM])))
    assert "discrete… #2 1 0.25000" in flowing(text)
    assert "discrete… #2 stands for discrete (values [-1, 0, 2], weights [0.25, 0.5, 0.25])." in text


def test_caveats_of_sound_values_are_shown_with_their_columns():
    results = stored(
        run(
            {
                "nmf": ok(1.0),
                "limit": ok(0.2, notes=[Note("made_up", "outside the theorem")]),
                "tap": Result("skipped", notes=[Note("made_up", "why")]),
            }
        )
    )
    assert "limit has a caveat in every run. Its note: outside the theorem." in table(results)
    assert "tap skipped in every run. Its note: why." in table(results)
    assert "outside the theorem" not in table(results, columns=["nmf"])


def test_rate_is_fitted_for_each_formula_of_n():
    runs = [
        each
        for formula, n, power in (("2*p", lambda p: 2 * p, 1), ("p^1.5", lambda p: round(p**1.5), 0.5))
        for p in (16, 64, 256)
        for each in sweep(lambda p, power=power: p**power, sizes=[p], n=n(p), swept={"p": p, "n": formula})
    ]
    got = rows(stored(*runs), "summary", rate="gap_per_p")
    assert [(each["n_formula"], each["rate"]) for each in got] == [
        ("2*p", pytest.approx(0)),
        ("p^1.5", pytest.approx(-0.5)),
    ]
    # Three points a factor of 4 apart, each with a relative error of 0.1/√3.
    assert got[1]["rate_se"] == pytest.approx(0.1 / math.sqrt(3) / (math.sqrt(2) * math.log(4)))
    assert "-0.500 ± 0.029" in table(stored(*runs), rate="gap_per_p")


def test_rate_error_covers_the_true_power():
    rng = np.random.default_rng(1)
    runs = [
        run({"nmf": ok(p**-0.5 * (1 + 0.2 * rng.normal()))}, r, p=p, seed=seed)
        for seed in range(100)
        for p in (10, 20, 40, 80)
        for r in range(10)
    ]
    z = np.array([(each["rate"] + 0.5) / each["rate_se"] for each in rows(stored(*runs), "summary", rate="nmf")])
    assert len(z) == 100
    assert abs(z.mean()) < 0.4
    assert 0.7 < z.std() < 1.3


def test_no_rate_for_a_column_that_changes_sign():
    runs = [run({"tap": ok(value)}, p=p) for p, value in ((10, 1.0), (20, -0.5), (40, 0.2))]
    assert rows(stored(*runs), "summary", rate="tap")[0]["rate"] is None


def priors_on_one_y(**keys):
    """The second has the best evidence; the third has the largest log Z, and is mean field's choice."""
    values = [(0.1, 10.0, 5.0, -3.0), (1.0, 14.0, 6.0, -5.0), (10.0, 20.0, 19.0, -12.0)]
    return [
        run(
            {"nmf": ok(nmf), "exact": ok(log_z)},
            response="y",
            baseline=baseline,
            prior={"kind": "normal", "sd": sd},
            **keys,
        )
        for sd, log_z, nmf, baseline in values
    ]


def test_models_of_one_y_are_ranked_by_evidence():
    results = stored(*priors_on_one_y(data={"file": "a.csv"}))
    assert [(each["rank"], each["nmf_rank"]) for each in rows(results, "summary")] == [(3, 2), (1, 3), (2, 1)]
    text = table(results)
    assert "1 1 0 3 6.0000 10 2 1.0000 1 0 0.1 3 2.0000 2 5.0000" in flowing(text)
    assert "Mean field picks another winner" in text
    assert "log Z" not in text
    assert "log Z" not in table(results, "runs")
    assert "only log evidence can rank" in flowing(table(stored(*priors_on_one_y())))


def test_ranks_compare_only_replicates_that_all_rivals_have():
    runs = [
        run({"exact": ok(value)}, r, response=f"y{r}", sigma2=1.0, prior={"kind": "normal", "sd": sd})
        for sd, values in ((1.0, [1.0, 11.0, 1000.0]), (2.0, [2.0, 13.0]))
        for r, value in enumerate(values)
    ]
    assert [each["rank"] for each in rows(stored(*runs), "summary")] == [2, 1]
    assert "1.5 ± 0.5" in table(stored(*runs))


def test_no_ranking_without_a_shared_y_or_without_yty():
    assert "rank" not in table(stored(*sweep()))
    text = table(stored(*priors_on_one_y(data={"file": "a.npz"}, yty=math.nan)))
    assert "rank" not in text
    assert "without yᵀy" in text


def test_wide_reports_fit_the_page_and_show_statistics_side_by_side():
    def results(r):
        return {
            "nmf": ok(1.0 + r, statistics={"coverage": 0.8}, columns=dict.fromkeys(["tr_a2_per_p", "a_norm"], r + 1.0)),
            "tap": ok(2.0 + r * 1.1, statistics={"coverage": 0.94}),
            "ep": ok(2.1 + r),
            "exact": ok(2.2 + r * 1.2, statistics={"coverage": 0.95}),
            "replica": ok(-1.0, columns={"replica_mse": 0.2, "replica_amp_mse": 0.3}),
        }

    text = table(stored(*(run(results(r), r, p=p, n=10**12) for p in (1000, 10**6) for r in range(3))))
    assert max(map(len, text.splitlines())) <= 100
    assert "gap/p TAP error/p" in flowing(text)
    assert "posterior nmf tap coverage 1000 0.95000 0.80000 0.94000" in flowing(text)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("view", VIEWS)
def test_unfinished_sweeps(view, format):
    for results, done in ((stored(*sweep()), 9), (stored(), 0)):
        text = table(replace(results, total=20), view, format=format)
        if format == "json":
            assert bool(json.loads(text)) == bool(done)
        elif format == "csv":
            assert bool(list(csv.DictReader(io.StringIO(text)))) == bool(done)
        else:
            assert f"{done} of 20 runs are done" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["gap_per"]}, "Did you mean `gap_per_p`"),
        ({"columns": ["ais_status"]}, "holds text"),
        ({"view": "coefficients", "columns": ["post_men"]}, "Did you mean `post_mean`"),
        ({"view": "runs", "rate": "gap"}, "cannot go with --runs"),
        ({"rate": "gap"}, "two or more values of p"),
        ({"format": "tex"}, "no format"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(InputError, match=message):
        table(stored(*sweep(sizes=[16])), **options)


def random_results(seed):
    """Any mixture of methods, statuses and settings, as a file that grew over several commands may hold."""
    rng = np.random.default_rng(seed)

    def one(choices):
        return choices[rng.integers(len(choices))]

    def result(p):
        status = one(["ok", "ok", "ok", "imprecise", "unreliable", "not_converged", "skipped", "failed"])
        if status in ("skipped", "failed"):
            return Result(status, notes=[Note("made_up", "{why} & 100%")])
        arrays = one([{}, {"mean": rng.normal(size=p), "sd": rng.random(p) * one([0, 1]), "inclusion": rng.random(p)}])
        return Result(status, rng.normal(), one([0.0, 1.0]), (), {}, one([{}, {"mse": rng.random()}]), arrays)

    methods = rng.permutation(list(METHODS))[: rng.integers(1, 7)].tolist()
    shared = one([{}, {"data": {"file": "a.csv"}, "yty": one([1.0, math.nan])}])
    shared |= {"outside": {"file": "fit.csv"}} if "outside" in methods else {}
    settings = {(one([2, 3]), one([1.0, 2.0]), one(["uniform", "sphere"])) for _ in range(one([1, 4]))}
    return stored(
        *(
            run({m: result(p) for m in methods[: one([1, 9, 9])]}, r, response=f"{p} {r}", **keys)
            for p, sigma2, kind in sorted(settings)
            for keys in [shared | {"p": p, "sigma2": sigma2, "prior": {"kind": kind}}]
            for r in range(one([1, 3]))
        )
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(60))
def test_any_results_make_a_report_whose_means_hold_only_sound_runs(seed):
    results = random_results(seed)
    for text in (describe(results), *(table(results, view) for view in VIEWS)):
        assert max(map(len, text.splitlines())) <= 100
        assert not re.search(r"\b(nan|inf|None)\b", text)
    runs = rows(results)
    for group in rows(results, "summary", columns=["gap"]):
        members = [each for each in runs if all(each.get(key) == group.get(key) for key in ("p", "sigma2", "prior"))]
        gaps = [
            each["gap"]
            for each in members
            if each["reference"] and {each["nmf_status"], each[f"{each['reference']}_status"]} <= {"ok", "imprecise"}
        ]
        assert (group["runs"], group["gap_runs"]) == (len(members), len(gaps))
        assert group["gap"] == (pytest.approx(np.mean(gaps)) if gaps else None)


# Users' text

NAMES = ("=A1", "a|b", "x_1%", "-2+3", "[b]\\$ü^β中", "two\nlines\x1b[0m")


def named():
    coefficients = {"mean": -np.ones(6), "sd": np.ones(6)}
    return stored(run({"nmf": ok(1.0, coefficients=coefficients)}, names=NAMES, p=6))


def test_text_stays_text():
    assert tuple(each["name"] for each in rows(named(), "coefficients")) == NAMES
    assert tuple(frame(named(), coefficients=True)["name"]) == NAMES
    cells = list(csv.DictReader(io.StringIO(table(named(), "coefficients", format="csv"))))
    assert [each["name"] for each in cells] == ["'=A1", "a|b", "x_1%", "'-2+3", *NAMES[4:]]
    assert cells[0]["nmf_mean"] == "-1.0"
    grid = [line for line in table(named(), "coefficients", format="markdown").splitlines() if line.startswith("|")]
    assert [len(re.split(r"(?<!\\)\|", line)) for line in grid] == [5] * 8
    assert grid[4].startswith(r"| x\_1% |")
    latex = table(named(), "coefficients", format="latex")
    assert r"x\_1\% & $-1$ & $.0000$" in latex
    assert r"a$|$b" in latex
    assert r"{[}b{]}\textbackslash{}\$ü\textasciicircum{}$\beta$" in latex
    assert r"two\nlines\x1b[0m" in table(named(), "coefficients")


# What `run` prints


def observed(gap, **changes):
    post = {"mean": np.array([1.0, 0.5, 0.0, 2.0]), "sd": np.full(4, 0.2), "inclusion": np.array([1, 0.6, 0.01, 1])}
    results = {"nmf": ok(10.0, coefficients=post | changes), "exact": ok(10.0 + gap, coefficients=post)}
    return flowing(describe(stored(run(results, data={"file": "a.csv"}, names=("age", "dose", "site", "mass")))))


def test_verdict():
    assert "mean field can be trusted" in observed(0.05)
    assert "mean field can be trusted" in observed(0.05, sd=np.array([0.2, 0.2, 0.01, 0.2]))  # both leave `site` out
    narrow = observed(0.5, sd=np.array([0.2, 0.2, 0.2, 0.1]))
    assert "not to be trusted for every coefficient" in narrow
    assert "gets wrong the spread of 1." in narrow
    assert "The worst: mass." in narrow
    bad = observed(3.0, mean=np.array([1.1, 0.0, 0.0, 2.0]), inclusion=np.array([1, 0.05, 0.01, 1]))
    assert "cannot be trusted on these data. Its evidence is 3.0 nats too low, a factor of 20.1" in bad
    assert "The worst: dose, age." in bad


def test_run_says_what_would_settle_a_hard_problem():
    text = flowing(
        describe(
            stored(run({"nmf": ok(1.0), "ais": Result("unreliable", 7.5, 0.0, [Note("made_up", "few chains count")])}))
        )
    )
    assert "ais unreliable: few chains count" in text
    assert "methods=nmf,auto" in text
    assert "budget" not in text
    assert "7.5" not in text


def test_rounding_never_passes_for_a_small_gap():
    def described(size, gap):
        results = {"nmf": ok(size), "ais": ok(size + gap, 0.02)}
        return flowing(describe(stored(run(results, data={"file": "a.csv"}, yty=2 * size + 40))))

    assert "log Z 1000000000000.050 ± 0.020" in described(1e12, 0.05)
    assert "gap 0.050 ± 0.020" in described(1e12, 0.05)
    assert "gap 2.0 ± 1.0" in described(1e15, 2.0)
    assert "Verdict: none" in described(1e15, 0.0)


def test_a_prior_that_the_data_contradict_is_flagged():
    results = {"nmf": ok(1.0), "exact": ok(1.0)}
    plausible, absurd = (describe(stored(run(results, data={"file": "a.csv"}, yty=yty))) for yty in (80.0, 2000.0))
    assert "under this prior" in plausible
    assert ("contradict" in plausible, "contradict" in absurd) == (False, True)


def test_statistics_with_different_formulas_are_not_pooled():
    runs = [
        run({"exact": ok(1.0, statistics={"s": value})}, r, statistics={"s": f"{value:g} + 0*b"})
        for r, value in enumerate([1.0, 1.0, 100.0, 100.0])
    ]
    (got,) = rows(stored(*runs), "summary")
    assert (got["post_s"], got["post_s_runs"], got["post_s[100 + 0*b]"]) == (1, 2, 100)
    assert "several formulas" in table(stored(*runs), columns=["post_s"])


def test_small_print():
    assert "±" not in table(stored(run({"nmf": ok(1.0)}))) + table(stored(run({"nmf": ok(1.0)})), "runs")
    assert "0.00031" in observed(0.5, sd=np.array([0.2, 0.2, 0.2, 0.00031]))
    arrays = {"mean": np.ones(4), "inclusion": np.full(4, 0.5), "inclusion_se": np.full(4, 0.04)}
    results = {
        "nmf": ok(1.0, statistics={"mse": 0.9952411}),
        "ais": ok(1.0, 0.1, statistics={"mse": 0.99523, "mse_se": 7e-6}, coefficients=arrays),
    }
    sampled = stored(run(results, data={"file": "a.npz"}))
    assert "0.995230 ± 0.000007 nmf 0.995241" in flowing(describe(sampled))
    assert "x1 1.0000 0.50 ± 0.04" in flowing(table(sampled, "coefficients"))


def test_run_needs_no_heavy_library():
    heavy = "{'pandas', 'matplotlib', 'scipy', 'numba'}"
    code = f"import sys, vireg.report.describe; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


# Figures


@pytest.fixture
def drawn(monkeypatch):
    """The figures that were saved."""
    pages, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda page, *a, **k: (pages.append(page), save(page, *a, **k)))
    return pages


def test_default_figure_has_the_gap_on_log_axes_and_the_limit(tmp_path, drawn):
    unsound = run({"nmf": ok(3.0), "ais": Result("unreliable", 900.0, 0.1)}, 3, p=16, n=256)
    remarks = figure(stored(*sweep(), unsound), tmp_path / "a.pdf")
    gap, limit = drawn[0].axes
    assert (gap.get_xscale(), gap.get_yscale()) == ("log", "log")
    line, _, (bars,) = gap.containers[0]
    np.testing.assert_allclose(line.get_xydata(), [[16, 1 / 4], [64, 1 / 8], [256, 1 / 16]])
    np.testing.assert_allclose(bars.get_segments()[0][:, 1], 0.25 + np.array([-0.025, 0.025]) / math.sqrt(3))
    np.testing.assert_allclose(limit.containers[1][0].get_xydata()[:, 1], 0.2)
    assert "ais unreliable in 1 of 10" in remarks[0]
    assert "1 of 10 runs not sound" in drawn[0].get_suptitle()
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_curves_differ_in_more_than_colour(tmp_path, drawn):
    runs = [each for signal in ("$a", "b$ or $\\c$") for each in sweep(signal=signal)]
    figure(stored(*runs), tmp_path / "a.svg", y=["nmf", "log_z"])
    lines = [container[0] for container in drawn[0].axes[0].containers]
    assert len({(line.get_marker(), line.get_linestyle()) for line in lines}) == 4
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")


def test_coefficients_against_the_posterior_and_the_limit(tmp_path, drawn):
    x, z, mean = np.linspace(0, 1, 5), np.arange(-3, 3.5, 0.5), np.arange(4.0)
    results = {
        "nmf": ok(1.0, coefficients={"mean": 2 * mean}),
        "exact": ok(2.0, coefficients={"mean": mean}),
        "limit": ok(0.2, coefficients={"mean": mean}, arrays={"x": x, "z": z, "optimiser": x[:, None] + z}),
    }
    figure(stored(run(results)), tmp_path / "a.png")
    means, limit = drawn[0].axes
    np.testing.assert_array_equal(means.lines[0].get_xydata(), np.c_[mean, 2 * mean])
    assert [line.get_ydata()[0] for line in limit.lines[1:]] == [0, -1, 1, -2, 2]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.h5", {}, "must end in"),
        ("missing/a.png", {}, "cannot be written"),
        ("a.png", {"x": "sigma"}, "Did you mean `sigma2`"),
        ("a.png", {"y": ["tap"]}, "no run has a sound value"),
        ("a.png", {"coefficients": True}, "needs `nmf`, and beside it"),
    ],
)
def test_bad_figures_write_nothing(tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        figure(stored(*sweep()), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_counts_of_optima_print_as_whole_numbers():
    results = stored(run({"tap": ok(1.0, columns={"tap_optima": 2.0})}))
    for view in ("summary", "runs"):
        assert table(results, view, ["tap_optima"]).split()[-1] == "2"
    assert repr(rows(results)[0]["tap_optima"]) == "2"


def test_a_title_that_wraps_leaves_no_dot_behind():
    assert table(stored(*sweep(signal="0.3 + 0.5*sin(2*pi*x)"))).splitlines()[:2] == [
        "spiked (spike 1 + x) · uniform prior · signal 0.3 + 0.5*sin(2*pi*x) · σ² = 1",
        "± is the standard error over replicates",
    ]


def test_replicates_are_described_with_their_median_monte_carlo_error():
    runs = [run({"ais": ok(5.0 + r, se)}, r) for r, se in enumerate([0.01, 0.02, 0.09])]
    assert "Monte Carlo error about 0.02 a run" in flowing(describe(stored(*runs)))
    assert "Monte Carlo" not in describe(stored(*(run({"exact": ok(5.0 + r)}, r) for r in range(3))))
