import random
import re
from dataclasses import replace

import numpy as np
import pytest

from vireg.errors import InputError
from vireg.inference.table import METHODS
from vireg.study.config import load, parse

BASE = "design: spiked\nprior: uniform\np: 16\nn: p^1.5\n"
SMALL = {"design": "spiked", "prior": "uniform", "p": 8, "n": 30}


@pytest.fixture
def runs(tmp_path):
    def read(text, *overrides, p=None, sweep=True):
        path = tmp_path / "c.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path, overrides, p).runs(sweep)

    return read


def one(**keys):
    (run,) = parse(SMALL | keys).runs(sweep=False)
    return run


def test_defaults_are_filled_in(runs):
    (run,) = runs(BASE)
    assert run.config == {
        **{"design": {"kind": "spiked", "spike": 1}, "prior": {"kind": "uniform", "low": -1, "high": 1}},
        **{"signal": "prior", "p": 16, "n": 64, "sigma2": 1, "true_sigma2": 1, "seed": 0, "replicates": 1},
        **{"methods": ["nmf", "auto"], "nmf": {"checks": True, "oracle": False}, "tap": {"oracle": False}},
        **{"auto": {"route": "any"}, "ais": {"start": "auto"}},
        **{"sis": {}, "statistics": {}, "outside": {}},
    }
    assert [task.method for task in one(prior="sphere").tasks] == ["nmf", "tap", "auto"]


def test_numbers_in_any_notation(runs):
    (plain,) = runs(BASE + "sigma2: 0.001\n")
    assert runs(BASE + "sigma2: 1e-3\n")[0].key == runs(BASE, "sigma2=1e-3")[0].key == plain.key
    swept = runs(BASE + "sweep: {sigma2: [1e-3, 0.001, 1.0e3, 1/4]}\n")
    assert [run.config["sigma2"] for run in swept] == [0.001, 1000, 0.25]
    assert swept[0].swept == {"sigma2": 0.001}
    assert [runs(BASE, f"p={p}")[0].config["p"] for p in ("1.0e3", "010", "10^2")] == [1000, 10, 100]
    assert runs(BASE, f"seed={2**128 - 1}")[0].config["seed"] == 2**128 - 1


@pytest.mark.parametrize(
    "text",
    [
        BASE.encode("utf-8-sig"),
        BASE.encode("utf-16"),
        BASE.replace("\n", "\r\n"),
        BASE.replace("spiked", "{kind: Spiked, spike: [1.0]}").replace("p^1.5", "64"),
        BASE.replace("uniform", "{<<: {kind: uniform, low: 0}, low: -1}"),
        BASE + "signal: uniform\ntrue_sigma2: 1\nais: {start: auto}\nmethods: NMF, auto\nsweep:\nstatistics:\n",
        '{"design": "spiked", "prior": "uniform", "p": 16, "n": 64}',
    ],
)
def test_read_as_meant(runs, text):
    (run,), (plain,) = runs(text), runs(BASE)
    assert (run.key, run.tasks) == (plain.key, plain.tasks)


@pytest.mark.parametrize("name", ["NO", "010", "1.10"])
def test_a_column_name_stays_text(runs, tmp_path, name):
    (tmp_path / "t.csv").write_text(f"a,{name}\n1,2\n2,1\n3,6\n")
    (run,) = runs(
        f"data: {{file: t.csv, response: {name}, intercept: no, header: yes}}\nprior: normal\nsigma2: residual\n"
    )
    assert run.inputs["data"].data.xty == [22]
    assert run.config["sigma2"] == pytest.approx((41 - 22**2 / 14) / 2)
    assert [task.method for task in run.tasks] == ["nmf", "auto"]


def test_n_is_rounded_up_but_not_past_a_whole_number(runs):
    assert [run.config["n"] for run in runs(BASE, p="16, 64,10")] == [64, 512, 32]
    assert one(p=100, n="1.1*p").config["n"] == 110  # 110.00000000000001 in float64
    assert one(n="10^12 + 0.5").config["n"] == 10**12 + 1


ALIASES = "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)
WITH_PRIOR = BASE.replace("prior: uniform\n", "") + "prior:"
ANOVA = "design: anova\nprior: uniform\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "p: 20", "line 5: `p` is given twice, here and on line 3"),
        (BASE + "sigma: 1", "line 5: sigma: unknown key. Did you mean `sigma2`"),
        (BASE.replace("16", "yes"), "line 3: p: must be a number, not `yes`"),
        (BASE.replace("16", "16.5"), "line 3: p: must be a whole number"),
        (BASE.replace("16", "1,000"), "line 3: p: must be one number"),
        (BASE.replace("16", "1:10"), "line 3: p: `1:10` is not a formula"),
        (BASE.replace("16", "[16, 32]"), "line 3: p: .* under `sweep:`"),
        (BASE + "sigma2: .nan", "line 5: sigma2: must be finite"),
        (BASE + "sigma2: 1e999", "line 5: sigma2: .* not finite"),
        (BASE + "sigma2: 0", "line 5: sigma2: must be positive"),
        (BASE + "sigma2:", "line 5: sigma2: has no value"),
        (BASE + "sigma2: residual", "line 5: sigma2: .* observed data"),
        (BASE + "seed: 1e30", "line 5: seed: .* every digit"),
        (BASE + "methods: [nmf, asi]", "line 5: methods: .* Did you mean .*`ais`"),
        (BASE + "ais:\n  se: 1\n  start: mnf", "line 7: ais.start: .* Did you mean `nmf`"),
        (BASE + "data: {file: a.csv}", "line 1: design: is for simulated data"),
        (
            WITH_PRIOR + "\n  kind: discrete\n  values: [0, 1]\n  weights: [0.5, 0.6]",
            "line 7: prior.weights: .*sum to 1",
        ),
        (WITH_PRIOR + " {kind: unifrom}", "line 4: prior.kind: .* Did you mean `uniform`"),
        (WITH_PRIOR + " beta", "line 4: prior.a: is missing"),
        (WITH_PRIOR + " {kind: normal, sd: 0,5}", "line 4: prior.5: unknown key.* comma"),
        (WITH_PRIOR + " {kind: potential, v: log(b)}", "line 4: prior.v: .*not finite"),
        (
            WITH_PRIOR + "\n kind: mixture\n weights: [1]\n components:\n - kind: normal\n   sd: -1",
            "line 9: prior.components.0.sd",
        ),
        (BASE.replace("p^1.5", "9**9**9"), "line 4: n: .* not finite"),
        (BASE.replace("p^1.5", "p - 16"), "line 4: n: must be from 1"),
        (BASE.replace("p^1.5", "2p"), r"line 4: n: .* as in 2\*p"),
        (BASE + "signal: exp(300*x)", "line 5: signal: .* over 1e100"),
        (BASE + "signal: x.real", "line 5: signal: a formula holds only"),
        (BASE + "signal: open(x)", "line 5: signal: `open` is not a function"),
        (BASE + "signal: 1/(x - 0.3)", "line 5: signal: .* not finite at x = 0.3"),
        (BASE.replace("16", "11") + "signal: 1/(x - 1/11)", "line 5: signal: .* not finite at x = 0.0909"),
        (BASE + "signal: unifrom", "line 5: signal: .* Did you mean `uniform`"),
        (BASE + "statistics: {a: 1/b}", "line 5: statistics.a: .* not finite at b = 0"),
        (BASE + "statistics: {mse: b}", "line 5: statistics.mse: .* Choose another"),
        (BASE.replace("spiked", "{kind: spiked, spike: log(x)}"), "line 1: design.spike: .* at x = 0"),
        (BASE.replace("spiked", "{kind: bernoulli, intensity: min(t, x)}"), "line 1: design.x.: .* quote"),
        (BASE.replace("spiked", "{kind: bernoulli, intensity: 20}") + "sweep: {p: [40, 10]}", "intensity: .* p = 10"),
        (ANOVA + "sweep:\n  p: [8, 9, 10]", "line 4: p: .* even .* p = 9"),
        (ANOVA + "p: 8\nn: 20", "line 4: n: .* 16"),
        (ANOVA, "c.yaml: p: "),
        (BASE + "sweep:\n  p: [10, 3000000]", r"line 6: p: p = 3,000,000 needs about [\d,.]+ GB"),
        (BASE + "sweep:\n  prior.sd: [1]", "line 6: prior.sd: unknown key"),
        (BASE + "sweep:\n  sgima.x: [1]", "line 6: sgima: unknown key"),
        (BASE + "sweep:\n  sigma2:\n  - 1\n  - -1", "line 8: sigma2: must be positive"),
        (BASE + "sweep: {p: []}", "line 5: sweep.p: must be a list"),
        (BASE + "sweep: {methods: [nmf]}", "line 5: sweep.methods: cannot be swept"),
        (BASE + "sweep: {prior.low: [0], prior: {low: [0]}}", "swept twice"),
        (BASE + "replicates: 1e9", "line 5: replicates: can be at most"),
        (BASE + "sweep: {seed: &a [" + "1, " * 200 + "], p: *a, n: *a}", "line 5: sweep: has 8,000,000 settings"),
        (ALIASES, "at most 200,000 values"),
        ("a: &a [*a]", "at most 200,000 values"),
        ("a: " + "[" * 5000, "nested at most"),
        (BASE + "seed: !!python/name:os.getcwd", "line 5: .* no YAML tags"),
        (BASE + "ais:\n\tse: 1", "line 6: not valid YAML"),
        (BASE.encode() + b"# caf\xe9\n", "Save it as UTF-8"),
        ("", "a config is lines of"),
    ],
    ids=lambda value: repr(value[-25:]),
)
def test_refused_with_file_line_and_key(runs, text, message):
    with pytest.raises(InputError, match=message) as caught:
        runs(text)
    assert "c.yaml" in str(caught.value)


@pytest.mark.parametrize("override", ["sigma2", "sigma2=", "sigma=1", "p=[", "p.x=1", "prior.sd=1", "sweep.p=3"])
def test_a_bad_override_is_named(runs, override):
    with pytest.raises(InputError, match="^" + re.escape(f"--set {override}")):
        runs(BASE, override)


def test_bad_matrices_are_refused_by_name(runs, tmp_path):
    text = "design: {kind: gaussian, covariance: m.npy}\nprior: uniform\nn: 5*p\n"
    for matrix, fault in [([[1, 0.5], [0, 1]], "symmetric"), ([[1, 1.2], [1.2, 1]], "semidefinite")]:
        np.save(tmp_path / "m.npy", matrix)
        with pytest.raises(InputError, match=f"line 1: design.covariance: .*{fault}"):
            runs(text)
    np.save(tmp_path / "m.npy", np.eye(2))
    assert runs(text)[0].config["n"] == 10
    with pytest.raises(InputError, match=r"line 3: p: .* 2 columns"):
        runs("design: {kind: file, path: m.npy}\nprior: uniform\np: 3\n")
    with pytest.raises(InputError, match=r"line 1: design.path: .*absent"):
        runs("design: {kind: file, path: absent.npy}\nprior: uniform\n")


def test_grid_and_overrides(runs):
    text = "design: anova\nreplicates: 2\nsweep:\n  prior.low: [-2, 0]\n  prior: [uniform, normal]\n  p: [4, 6]\n"
    grid = runs(text)
    assert len({run.key for run in grid}) == 16
    assert grid[-1].swept == {"prior.low": 0, "prior": "normal", "p": 6}
    assert grid[-1].config["prior"] == {"kind": "normal", "mean": 0, "sd": 1, "low": 0}
    assert {run.config["p"] for run in runs(text, "p=8")} == {8}
    assert {run.config["p"] for run in runs(text, p="10,12")} == {10, 12}
    assert {run.config["prior"]["high"] for run in runs(text, "sweep.prior.high=[3, 4]")} == {3, 4}
    assert len(runs(text, "sweep.prior.low=null", "replicates=null")) == 4
    with pytest.raises(InputError, match="only under `sweep:`"):
        runs(text, "prior=uniform", sweep=False)
    mixture = {"kind": "mixture", "weights": ["1/3", "2/3"], "components": ["uniform", "normal"]}
    (run,) = parse(SMALL | {"prior": mixture}, ["prior.components.1.sd=2"]).runs(sweep=False)
    assert run.config["prior"]["components"][1]["sd"] == 2


def test_a_run_key_follows_the_problem_and_a_task_key_the_method(monkeypatch):
    plain = one()
    changes = [{"seed": 1}, {"p": 9}, {"n": 31}, {"sigma2": 2}, {"true_sigma2": 2}, {"signal": 1}, {"prior": "normal"}]
    changes += [{"design": {"kind": "spiked", "spike": 2}}, {"sigma2": 2, "true_sigma2": 1}]
    assert len({plain.key, *(one(**change).key for change in changes)}) == len(changes) + 1
    for change, same in [({"auto": {"se": 0.1}}, [True, False]), ({"statistics": {"a": "b"}}, [False, False])]:
        assert one(**change).key == plain.key
        assert [a.key == b.key for a, b in zip(one(**change).tasks, plain.tasks, strict=True)] == same
    monkeypatch.setitem(METHODS, "nmf", replace(METHODS["nmf"], revision=99))
    assert one().tasks[0].key != plain.tasks[0].key


def test_files_count_by_their_contents(tmp_path):
    keys = []
    for name, scale in [("a", 1), ("b", 1), ("a", 2)]:
        np.savez(path := tmp_path / f"{name}.npz", x=scale * np.eye(3), y=np.ones(3))
        for source in [{"design": {"kind": "file", "path": path}}, {"data": {"file": path}}]:
            keys.append(parse(source | {"prior": "uniform", "sigma2": 1}).runs(sweep=False)[0].key)
    assert keys[:2] == keys[2:4]
    assert len(set(keys)) == 4


def test_runs_share_a_response_only_if_they_share_y():
    assert one(signal="x").response == one(signal="x", prior="normal", sigma2=3, true_sigma2=1).response
    assert len({one().response, one(prior="normal").response, one(sigma2=3).response, one(seed=1).response}) == 4


def test_a_damaged_config_is_read_or_refused(runs):
    text = (
        "design: {kind: spiked, spike: [1 + x, 2]}\nprior: {kind: spike_slab, inclusion: 0.3, slab: normal}\n"
        "signal: sin(x)\nn: 2*p\nais: {se: 0.1}\nstatistics: {a: b*b0}\nsweep:\n  p: [4, 6]\n  prior.slab.sd: [1]\n"
    )
    words = re.findall(r"\w+|\W", text)
    junk = [*words, "", "null", "[]", "{}", "-1", "0", "1e400", "&a ", "*a", "<<", "? ", "'", "é", "sphere", "data"]
    rng, refused = random.Random(0), 0
    for _ in range(400):
        damaged = list(words)
        damaged[rng.randrange(len(words))] = rng.choice(junk)
        try:
            assert runs("".join(damaged))
        except InputError as error:
            assert "c.yaml" in str(error)
            refused += 1
    assert 200 < refused < 400
