"""What an analyst gets from a results file, and from `vireg.fit`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
from click.testing import CliRunner
from scipy.stats import norm

import vireg
from vireg.cli import main

SPIKE = {"kind": "spike_slab", "inclusion": 0.1, "slab": "normal"}
ROLES = {"id": "id", "covariates": ["age", "site"], "factors": ["site", "diet"], "standardize": True}
MODEL = {"sigma2": 2.25, "methods": ["nmf", "exact"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def people(n, seed):
    """`a` acts on y and `b` is nearly the same column, in units a thousand times smaller."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": [f"p{i}" for i in range(n)], "age": rng.normal(50, 10, n)})
    table["site"], table["diet"] = rng.choice(["east", "north", "west"], n), rng.choice(["fish", "meat", "veg"], n)
    table["a"] = rng.normal(3, 2, n) + table.age / 10
    table["b"] = 1000 * (table.a + rng.normal(0, 0.02, n))
    table["c"], table["d"] = rng.normal(size=(2, n))
    signal = 100 + 0.3 * table.age + 4 * (table.site == "west") + 0.6 * table.a - 1.5 * table.c
    return table.assign(y=signal + rng.normal(0, 1.5, n))


def run(table, prior, **keys):
    table.to_csv("train.csv", index=False)
    config = {"data": {"file": "train.csv", "response": "y"} | ROLES, "prior": prior} | MODEL | keys
    Path("c.yaml").write_text(json.dumps(config))
    return command("run c.yaml").stdout


def closed_form(train, new):
    """The normal posterior of all coefficients at once, with a flat prior on the covariates'."""

    def coded(table):
        z = np.c_[np.ones(len(table)), table.age, table.site == "north", table.site == "west"]
        return z, np.c_[table.diet == "meat", table.diet == "veg", table[["a", "b", "c", "d"]]].astype(float)

    z, x = coded(train)
    sds = (x - z @ np.linalg.lstsq(z, x)[0]).std(axis=0)
    design, rows = np.c_[z, x], np.hstack(coded(new))
    covariance = np.linalg.inv(design.T @ design / 2.25 + np.diag([0, 0, 0, 0, *sds**2]))
    mean = covariance @ design.T @ train.y / 2.25
    spread = np.sqrt(2.25 + np.vecdot(rows @ covariance, rows))
    return mean[4:], np.sqrt(covariance.diagonal()[4:]), rows @ mean, spread


def test_effects_and_predictions_equal_the_closed_form_under_a_normal_prior():
    train, new = people(40, 0), people(30, 1)
    run(train, "normal")
    Path("train.csv").unlink()
    new[new.columns[::-1]].drop(columns="y").to_csv("new.csv", index=False)
    effect, sd, mean, spread = closed_form(train, new)
    table = vireg.load("c.h5", coefficients=True)
    for ending, side in {"": 0, "_low": -1, "_high": 1}.items():
        np.testing.assert_allclose(table[f"post_effect{ending}"], effect + side * norm.ppf(0.975) * sd, rtol=1e-6)
    stored = pd.read_csv(io.StringIO(command("predict c.h5 new.csv --format csv").stdout))
    for found in (stored, vireg.fit(train, "y", prior="normal", **ROLES, **MODEL).predict(new)):
        assert found["id"].tolist() == new["id"].tolist()
        expected = mean[:, None] + np.outer(spread, norm.ppf([0.5, 0.025, 0.975]))
        np.testing.assert_allclose(found[["mean", "low", "high"]], expected, rtol=1e-9)
    assert f"{mean[0]:.2f}" in command("predict c.h5 new.csv").stdout


def test_a_fitted_noise_variance_predicts_as_its_value_does():
    train, new = people(40, 0), people(5, 1)
    run(train, "normal", sigma2="fit")
    new.to_csv("new.csv", index=False)
    fitted = pd.read_csv(io.StringIO(command("predict c.h5 new.csv --format csv").stdout))
    fixed = vireg.fit(train, "y", prior="normal", sigma2=vireg.load("c.h5")["post_sigma2"][0], **ROLES).predict(new)
    np.testing.assert_allclose(fitted[["mean", "low", "high"]], fixed[["mean", "low", "high"]], rtol=1e-9)


def test_intervals_cover_held_out_rows():
    hits = []
    for seed in range(8):
        new = people(400, 100 + seed)
        found = vireg.fit(people(150, seed), "y", prior=SPIKE, **ROLES, **MODEL).predict(new)
        hits += new.y.between(found.low, found.high).tolist()
    assert 0.93 < np.mean(hits) < 0.97


def test_a_missing_column_or_an_unseen_level_is_refused_by_name():
    run(people(40, 0), "normal")
    for table, name in [(people(5, 1).drop(columns="age"), "age"), (people(5, 1).assign(diet="nuts"), "`nuts`")]:
        table.to_csv("new.csv", index=False)
        assert name in command("predict c.h5 new.csv", status=2).stderr


def test_the_default_models_summary_of_two_plink_tables_fits_a_screen():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(80, 5)), columns=[f"chr19:812610{j}" for j in range(5)]).rename_axis("IID")
    x.iloc[:, 1] = x.iloc[:, 0] + x.iloc[:, 1] / 10
    pd.DataFrame({"y1": x.iloc[:, 0] + rng.normal(size=80), "y2": 1.5}).to_csv("phenotypes.tsv", sep="\t")
    x.mask(np.eye(80, 5, dtype=bool)).to_csv("genotypes.tsv", sep="\t")
    text = command("run genotypes.tsv --response-file phenotypes.tsv --response y1 --id IID --impute mean").stdout
    places = [text.index(words) for words in ("Model:", "95% interval", "credible set", "Verdict", "log evidence")]
    assert places == sorted(places) and text.count("−9 is missing") == 2
    assert len(text.splitlines()) <= 34 and max(map(len, text.splitlines())) <= 100


def test_the_summary_leads_with_the_answer_and_fits_a_screen():
    text = run(people(200, 0), SPIKE)
    places = [text.index(words) for words in ("95% interval", "2 credible sets", "Verdict", "log evidence")]
    assert places == sorted(places)
    assert len(text.splitlines()) <= 40 and max(map(len, text[places[0] :].splitlines())) <= 100
    fit = vireg.fit(people(200, 0), "y", prior=SPIKE, **ROLES, **MODEL)
    assert fit.verdict in text
    assert repr(fit).endswith(text[text.index("The leading") :].rstrip())
    (row,) = vireg.load("c.h5").itertuples()
    assert (fit.log_evidence, fit.se, fit.gap) == pytest.approx((row.log_evidence, 0, row.gap))
    assert fit.status == "ok"


def test_sets_come_from_the_file_in_every_format():
    run(people(200, 0), SPIKE)
    alone, pair = json.loads(command("report c.h5 --sets --format json").stdout)
    assert alone == {"set": 1, "members": ["c"], "coverage": pytest.approx(1), "purity": 1, "lead": "c"}
    assert (sorted(pair["members"]), pair["lead"]) == (["a", "b"], pair["members"][0])
    assert pair["purity"] > 0.999
    table = pd.read_csv(io.StringIO(command("report c.h5 --sets --format csv").stdout))
    assert table["members"].map(json.loads).tolist() == [["c"], pair["members"]]
    for style in ("text", "markdown", "latex"):
        assert ", ".join(pair["members"]) in command(f"report c.h5 --sets --format {style}").stdout
    assert "post_effect_low" in command("report c.h5 --coefficients").stdout


def test_noise_gives_no_set():
    run(people(200, 0).assign(y=np.random.default_rng(9).normal(0, 1.5, 200)), SPIKE)
    assert json.loads(command("report c.h5 --sets --format json").stdout) == []
    assert "No credible set" in command("report c.h5 --sets").stdout


def test_draws_are_joint_and_in_the_tables_units():
    run(people(200, 0), SPIKE)
    command("draws c.h5 --count 2000 -o draws.csv")
    command("draws c.h5 --count 2000 -o draws.nc")
    draws, table = pd.read_csv("draws.csv"), vireg.load("c.h5", coefficients=True).set_index("name")
    assert list(draws) == list(table.index) and len(draws) == 2000
    assert (abs(draws.mean() - table.post_effect) < 4 * table.post_effect_sd / 2000**0.5).all()
    assert ((draws.a != 0) | (draws.b != 0)).all()
    with xarray.open_dataset("draws.nc", group="posterior") as posterior:
        assert posterior.beta.dims == ("chain", "draw", "coefficient")
        np.testing.assert_allclose(posterior.beta.sel(chain=0, coefficient="b"), draws.b, rtol=1e-11)
    assert "repeats" in command("draws c.h5 --count 5000 -o draws.csv").stderr
    assert ".csv or .nc" in command("draws c.h5 -o c.h5", status=2).stderr


def test_the_setting_last_asked_for_answers_and_of_a_sweep_the_likeliest():
    run(people(200, 0), SPIKE, sweep={"prior.inclusion": [1e-6, 0.3, 0.999]})
    command("sweep c.yaml")
    assert "highest evidence: prior.inclusion = 0.3" in command("draws c.h5 -o draws.csv").stderr
    command("run c.yaml --set prior.inclusion=0.999")
    assert "last asked for: prior.inclusion = 0.999" in command("draws c.h5 -o draws.csv").stderr


def test_runs_without_draws_say_so():
    run(people(40, 0), SPIKE, methods=["nmf"])
    old = Path(__file__).parent / "version1" / "released.h5"
    for file in ("c.h5", old.as_posix()):
        for line in (f"draws {file} -o draws.csv", f"predict {file} train.csv", f"report {file} --sets"):
            assert "posterior draws" in command(line, status=2).stderr


def test_fit_takes_arrays_and_names_the_key_at_fault():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 4))
    y = x @ [2, 0, 0, 0] + rng.normal(size=50)
    fit = vireg.fit(x, y, prior=SPIKE, **MODEL)
    assert fit.sets["members"].tolist() == [["x1"]]
    assert fit.draws(7).shape == (7, 4)
    np.testing.assert_allclose(fit.predict(x[:3])["mean"], x[:3] @ fit.coefficients["post_effect"])
    for keys, message in [
        ({"prio": 1}, "^prio: .*`prior`"),
        ({"impute": "zero"}, "^impute: "),
        ({"sweep": {}}, "^sweep: "),
    ]:
        with pytest.raises(vireg.InputError, match=message):
            vireg.fit(x, y, prior=SPIKE, **MODEL, **keys)


def test_the_figure_colours_the_sets_and_overlays_mean_field():
    import matplotlib.pyplot as plt

    fit = vireg.fit(people(200, 0), "y", prior=SPIKE, **ROLES, **MODEL)
    plt.close(page := fit.plot())
    lines, table = {line.get_label(): line for line in page.axes[0].lines}, fit.coefficients
    assert table["name"][lines["set 2"].get_xdata() - 1].tolist() == ["a", "b"]
    assert len({lines[name].get_color() for name in ("posterior", "set 1", "set 2", "mean field")}) == 4
    np.testing.assert_equal(lines["mean field"].get_ydata(), table["nmf_inclusion"].to_numpy())
    run(people(200, 0), SPIKE)
    command("plot c.h5 -o figure.svg")
    assert "set 2" in Path("figure.svg").read_text(encoding="utf-8")


def test_a_summary_of_noise_says_so_first_and_explains_its_numbers():
    rng = np.random.default_rng(0)
    text = repr(fit := vireg.fit(rng.normal(size=(200, 50)), rng.normal(size=200)))
    assert text.count("no signal") == 1 and text.index("no signal") < text.index("The leading")
    assert f"The median inclusion is {fit.coefficients.post_inclusion.median():.2f}." in text and "\n\n\n" not in text
    assert text.count("± is Monte Carlo error") == 1
    assert max(map(len, text.splitlines())) <= 100


def test_a_column_that_neither_table_has_is_sought_in_both():
    table = people(20, 0)
    table[["id", "a", "c"]].to_csv("x.csv", index=False)
    table[["id", "y", "age"]].to_csv("y.csv", index=False)
    line = "run x.csv --response-file y.csv --id id --response y --covariates"
    assert "Nor has y.csv. It has id, y, age." in command(f"{line} age,sex", status=2).stderr
    assert "Did you mean `age`?" in command(f"{line} ages", status=2).stderr


def test_logistic_answers_are_labelled_as_probabilities_and_log_odds():
    table = people(40, 0).eval("y = y > y.median()")[["c", "y"]]
    table.to_csv("t.csv", index=False)
    command("run t.csv --response y --set family=binomial --set prior=normal --set methods=[exact] -j 1")
    output = command("predict t.h5 t.csv").output
    assert output.count("95% interval") == 1 and "probability of the event" in output
    figure = vireg.fit(table, "y", family="binomial", prior="normal", methods=["exact"]).plot()
    assert figure.axes[-1].get_xlabel().startswith("log odds")


def test_the_help_shows_the_config_that_z_scores_need():
    assert "ld_n: same" in command("run --help").stdout
