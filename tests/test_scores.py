"""z-scores and an LD matrix give the table's answer, and what no data could give is named."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vireg
from vireg import api
from vireg.errors import InputError
from vireg.report.describe import describe
from vireg.study.compute.run import compute
from vireg.study.data import DataSource, new_rows, prepare, read_data
from vireg.study.data.scores import PANEL_WARNING
from vireg.study.store.stored import Stored

PRIOR = {"kind": "spike_slab", "inclusion": 0.1, "slab": {"kind": "normal", "sd": 0.3}}


def genotypes(n, p, seed):
    """Blocks of ten variants in strong LD."""
    rng = np.random.default_rng(seed)
    latent = np.repeat(rng.standard_normal((2, n, p // 10)), 10, axis=2) + 0.15 * rng.standard_normal((2, n, p))
    return pd.DataFrame((latent > 0.3).sum(0), columns=[f"rs{j}" for j in range(p)], dtype=float)


def study(n=500, p=10, seed=0):
    x = genotypes(n, p, seed)
    y = 0.7 * x.rs3.to_numpy() + np.random.default_rng(seed + 100).standard_normal(n)
    fits = pd.DataFrame([stats.linregress(column, y)._asdict() for column in x.to_numpy().T])
    return (
        x,
        y,
        pd.DataFrame({"SNP": x.columns, "A1": "T", "BETA": fits.slope, "SE": fits.stderr}).eval("Z = BETA / SE"),
    )


@pytest.fixture
def keys(tmp_path):
    def keys(assoc, ld, names=True, **given):
        assoc.to_csv(tmp_path / "assoc.tsv", sep="\t", index=False)
        ld.to_csv(tmp_path / "ld.txt", sep=" ", index=names, header=names, index_label=False, na_rep="nan")
        files = {"file": str(tmp_path / "assoc.tsv"), "ld": str(tmp_path / "ld.txt")}
        given = files | {"z": "Z", "id": "SNP", "n": 500, "ld_n": "same"} | given
        return {key: value for key, value in given.items() if value is not None}

    return keys


@pytest.fixture
def read(keys, tmp_path):
    return lambda *tables, **given: read_data(DataSource(**keys(*tables, **given)), tmp_path)


@pytest.mark.parametrize("columns", [{}, {"z": None, "beta": "BETA", "se": "SE"}])
def test_the_studys_own_ld_gives_the_tables_answer(keys, columns):
    x, y, assoc = study()
    shuffled = x.assign(other=np.arange(500) % 3).sample(frac=1, axis=1, random_state=0).corr()
    model = {"prior": PRIOR, "sigma2": 0.8}
    scores = vireg.problem_from_config({"data": keys(assoc, shuffled, **columns), **model})
    table = vireg.problem(x, y / y.std(ddof=0), standardize=True, **model)
    ours, theirs = (vireg.solve(problem, "exact") for problem in (scores, table))
    assert scores.data.names == table.data.names
    np.testing.assert_allclose(ours.coefficients["inclusion"], theirs.coefficients["inclusion"], atol=1e-5)
    assert scores.scales.log_evidence(ours.value) == pytest.approx(table.scales.log_evidence(theirs.value), abs=1e-4)


def test_standard_errors_give_the_tables_units_but_no_predictions(read):
    x, y, assoc = study()
    training = read(assoc, x.corr(), z=None, beta="beta", se="se").training
    np.testing.assert_allclose(training.scales, x.std() / y.std(ddof=1))
    with pytest.raises(InputError, match="cannot predict"):
        new_rows(training, x)


@pytest.mark.parametrize(("n", "decimals"), [(500, 6), (100, 6), (100, 3)])
def test_rounded_and_singular_ld_is_shrunk_only_as_far_as_it_needs(read, n, decimals):
    x, y, assoc = study(n, 300)
    observed, table = read(assoc.round(4), x.corr().round(decimals), False, n=n), prepare(x, y, standardize=True).data
    gram = observed.data.gram.dense()
    assert np.abs(gram - table.gram.dense()).max() < n * 10.0 ** (2 - decimals) / 2
    assert np.linalg.eigvalsh(gram + n * np.eye(300))[0] > 0
    assert "Warning" not in " ".join(observed.account) and "in the order of assoc.tsv" in observed.account[1]


def test_a_panel_is_shrunk_by_its_size(read):
    _, _, assoc = study(2000, 90)
    panel = genotypes(500, 90, 5).corr()
    observed = read(assoc, panel, n=2000, ld_n=500)
    assert "Shrank the correlations by 0.025, to allow for a panel of 500 other people." in observed.account
    assert observed.data.gram.dense()[0, 1] == pytest.approx(2000 * (1 - 0.025) * panel.iloc[0, 1])
    assert [line for line in observed.account if "Warning" in line] == [PANEL_WARNING]


@pytest.mark.parametrize(("n", "ld_n", "left"), [(500, "same", 99), (500, 500, 100), (10**6, "same", 100)])
def test_a_flipped_allele_is_named(read, n, ld_n, left):
    x, _, assoc = study(500, 100)
    assoc.loc[5, "Z"] *= -1
    observed = read(assoc, (x if ld_n == "same" else genotypes(500, 100, 5)).corr(), n=n, ld_n=ld_n)
    (warning,) = [line for line in observed.account if line.startswith("Warning") and line != PANEL_WARNING]
    assert " rs5: " in warning and "flipped" in warning and "opposite effects" in warning
    assert len(observed.data.names) == left


def test_a_small_panel_still_gives_a_proper_regression_with_the_same_likelihood(read):
    _, _, assoc = study(200, 300)
    data = read(assoc, genotypes(100, 300, 5).corr(), n=200, ld_n=100).data
    np.testing.assert_allclose(data.xty, 200 * assoc.Z / np.sqrt(assoc.Z**2 + 198))
    explained = data.xty @ np.linalg.solve(data.gram.dense() + np.diag(data.diagonal), data.xty)
    assert explained > 200 and explained == pytest.approx(data.yty / 10, abs=1) and data.n == data.yty - 1


def test_an_ld_table_with_a_column_of_names_anywhere_and_its_rows_in_any_order(read, keys, tmp_path):
    x, _, assoc = study()
    x, assoc = x.rename(columns=lambda name: f"1:{name[2:]}"), assoc.assign(SNP="1:" + assoc.SNP.str[2:])
    x.corr().assign(variant=x.columns)[::-1].to_csv(tmp_path / "named.csv", index=False)
    source = DataSource(**keys(assoc, x.corr()) | {"ld": "named.csv"})
    np.testing.assert_allclose(read_data(source, tmp_path).data.gram.dense(), read(assoc, x.corr()).data.gram.dense())


def test_a_missing_n_is_asked_for_under_data(keys):
    x, _, assoc = study()
    with pytest.raises(InputError, match=r"data\.n: z-scores need `n`"):
        vireg.problem_from_config({"data": keys(assoc, x.corr(), n=None), "prior": PRIOR, "sigma2": 1})


def test_a_small_flipped_score_is_not_shrunk_away_in_silence(read):
    x, _, assoc = study(500, 100)
    at = (assoc.Z.abs() - 1.3).abs().idxmin()
    x, assoc = x.assign(twin=x[assoc.SNP[at]]), pd.concat([assoc, assoc.loc[[at]].assign(SNP="twin", Z=-assoc.Z[at])])
    warnings = [line for line in read(assoc, x.corr()).account if line.startswith("Warning") and line != PANEL_WARNING]
    assert "twin" in warnings[0] or assoc.SNP.iloc[at] in warnings[0]


def test_a_panel_that_fits_badly_is_shrunk_further_but_not_for_a_real_pair(read):
    def share(assoc, panel):
        return 1 - read(assoc, panel.corr(), n=2000, ld_n=2000).data.gram.dense()[0, 1] / 2000 / panel.corr().iloc[0, 1]

    x, _, assoc = study(2000, 300)
    pair = assoc.assign(Z=assoc.Z + 40 * (x.corr().rs20 - x.corr().rs21).to_numpy())
    assert share(pair, x) == pytest.approx(0.01)
    assert share(assoc.assign(Z=assoc.Z + 0.5 * np.random.default_rng(0).standard_normal(300)), x) == pytest.approx(
        0.04
    )


def test_variants_without_a_score_or_correlations(read):
    x, _, assoc = study()
    assoc.loc[1, "Z"], ld = np.nan, x.assign(rs2=0).drop(columns="rs7").corr()
    with pytest.raises(InputError, match=r"no z-score: rs1\..*`incomplete: drop`"):
        read(assoc, ld)
    with pytest.raises(InputError, match=r"no correlations in .*: rs2, rs7\."):
        read(assoc, ld, drop="rs1")
    assert read(assoc, ld, incomplete="drop", drop="rs9").data.names == ("rs0", "rs3", "rs4", "rs5", "rs6", "rs8")


def test_what_is_not_a_matching_correlation_matrix_is_refused(read):
    x, _, assoc = study(500, 20)
    ld = x.corr()
    for table, matrix, given, message in [
        (assoc, ld, {"ld_n": None}, "need `ld_n`"),
        (assoc, ld, {"beta": "BETA"}, "or else two columns"),
        (assoc, ld, {"covariates": "age"}, "`covariates` does not apply"),
        (assoc, x.cov(), {}, "not covariances"),
        (assoc, ld * np.tri(20), {}, "the whole matrix"),
        (assoc, ld.iloc[:5], {}, "square matrix"),
        (assoc[:19], ld, {"names": False}, "has 20 rows and assoc.tsv has 19"),
        (assoc.assign(SNP=assoc.SNP + "_T"), ld, {}, "Name their column in `id`"),
        (assoc.assign(SNP="rs1"), ld, {}, "share the id `rs1`"),
        (
            assoc.assign(Z=np.abs(assoc.Z[::-1].to_numpy()) * ([9, 0] * 10)),
            ld,
            {},
            "no data could give both.*same row order",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            read(table, matrix, **given)
    assert "not r²" in " ".join(read(assoc, ld**2, ld_n=500).account)


def test_a_panel_with_fewer_people_than_variants_keeps_a_pair_of_opposite_effects(keys):
    def columns(n, seed):
        x = np.random.default_rng(seed).standard_normal((n, 300))
        x[:, 1] = 0.9 * x[:, 0] + 0.19**0.5 * x[:, 1]
        return pd.DataFrame(x).add_prefix("rs")

    x = columns(2000, 0)
    r = x.corrwith(0.5 * (x.rs0 - x.rs1) + np.random.default_rng(1).standard_normal(2000))
    assoc = pd.DataFrame({"SNP": x.columns, "Z": r * (1998 / (1 - r**2)) ** 0.5})
    config = {"data": keys(assoc, columns(200, 2).corr(), n=2000, ld_n=200), "prior": PRIOR | {"inclusion": 0.003}}
    inclusion = vireg.solve(vireg.problem_from_config(config | {"sigma2": 1}), "auto").coefficients["inclusion"]
    assert inclusion[:2].min() > 0.9 and inclusion[2:].max() < 0.5


@pytest.mark.parametrize(("ld_n", "seed"), [("same", 0), (2000, 0), (2000, 5)])
def test_scores_in_another_order_than_the_matrix_are_refused(read, ld_n, seed):
    _, _, assoc = study(2000, 200)
    with pytest.raises(InputError, match="same row order"):
        read(assoc.sample(frac=1, random_state=0), genotypes(2000, 200, seed).corr(), False, n=2000, ld_n=ld_n)


def test_a_huge_signal_that_strains_a_true_panel_is_doubted_but_not_refused(read):
    x, panel = (genotypes(n, 100, seed) for n, seed in [(20000, 0), (1000, 5)])
    r = x.corrwith(x.iloc[:, ::10].sum(axis=1) + np.random.default_rng(1).standard_normal(20000))
    assoc = pd.DataFrame({"SNP": x.columns, "Z": r * (19998 / (1 - r**2)) ** 0.5})
    account = " ".join(read(assoc, panel.corr(), n=20000, ld_n=1000).account)
    assert "signals may be false" in account and "are not the study's" in account


@pytest.mark.parametrize(("decimals", "warned"), [(6, True), (3, False)])
def test_shrinkage_is_judged_by_the_digits_that_the_matrix_has(read, decimals, warned):
    x, _, assoc = study(500, 100)
    x = x.assign(twin=x.rs50)
    assoc = pd.concat([assoc, assoc.loc[[50]].assign(SNP="twin", Z=assoc.Z[50] + 1.1)])
    account = " ".join(read(assoc, x.corr().round(decimals)).account)
    assert "Shrank the correlations by 0.003" in account and ("more than rounding" in account) == warned


def test_effects_from_scores_alone_are_said_to_be_in_standard_deviations(keys):
    x, _, assoc = study()
    for columns, units in [({}, "sds of y per"), ({"z": None, "beta": "BETA", "se": "SE"}, "the table's own units")]:
        config = {"data": keys(assoc, x.corr(), **columns), "prior": PRIOR, "sigma2": 1, "methods": ["exact"]}
        (run,) = api.plan(config)
        assert f"in {units}" in describe(Stored.from_outcomes([(run, compute(run))]))
