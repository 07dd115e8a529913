"""From the user's columns or arrays to the regression: roles, joins, projection, and summary statistics."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import vireg
from vireg.errors import InputError
from vireg.study.data import DataSource, prepare, read_data, residual_variance
from vireg.study.syntax.fields import validate

CONFIGS = Path(__file__).parents[1] / "configs"
NORMAL = {"kind": "normal", "sd": 2}


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.standard_normal((30, 4)) * [1, 2, 3, 4] + 5, columns=["a", "b", "c", "y"])
    return frame.assign(age=rng.integers(20, 70, 30), id=[f"{i:03}" for i in range(30)])


@pytest.fixture
def read(tmp_path):
    def read(table, responses=None, **keys):
        table.to_csv(tmp_path / "x.csv", index=False)
        if responses is not None:
            responses.to_csv(tmp_path / "y.tsv", index=False, sep="\t")
            keys["response_file"] = "y.tsv"
        keys = {"file": "x.csv", "response": "y", "id": "id"} | keys
        return read_data(DataSource(**{key: value for key, value in keys.items() if value is not None}), tmp_path)

    return read


@pytest.fixture
def read_arrays(tmp_path):
    def read_arrays(arrays, **keys):
        np.savez(tmp_path / "a.npz", **arrays)
        return read_data(DataSource(file="a.npz", **keys), tmp_path)

    return read_arrays


def numbers(data):
    return np.concatenate([(data.gram.dense() + np.diag(data.diagonal)).ravel(), data.xty, [data.yty, data.n]])


def assert_regression(data, x, y):
    x, y = np.asarray(x, float), np.asarray(y, float)
    np.testing.assert_allclose(numbers(data), [*(x.T @ x).ravel(), *(y @ x), y @ y, len(y)], rtol=1e-10, atol=1e-10)


def test_nuisance_terms_leave_the_regression_on_their_orthogonal_complement(read, frame):
    frame["months"] = 12 * frame.age + 6  # adds nothing to the rank
    q = linalg.null_space(np.array([np.ones(30), frame.age]))
    x, y = q.T @ frame[["a", "b", "c"]].to_numpy(), q.T @ frame.y.to_numpy()
    assert_regression(read(frame, covariates=["age", "months"]).data, x, y)
    scaled = read(frame, covariates=["age", "months"], standardize=True).data
    assert_regression(scaled, x / np.sqrt((x**2).sum(0) / 30), y)

    problem = vireg.problem(frame, "y", id="id", covariates=["age", "months"], prior=NORMAL, sigma2=3)
    evidence = stats.multivariate_normal.logpdf(y, cov=4 * x @ x.T + 3 * np.eye(28))
    assert problem.scales.log_evidence(vireg.solve(problem, "exact").value) == pytest.approx(evidence, abs=1e-9)


def test_adding_nuisance_terms_to_y_changes_nothing(read, frame):
    shifted = read(frame.assign(y=frame.y + 100 + 3 * frame.age), covariates="age").data
    np.testing.assert_allclose(numbers(shifted), numbers(read(frame, covariates="age").data), rtol=1e-10)


def test_standardizing_without_an_intercept_does_not_centre(read, frame):
    data = read(frame.assign(age=1), intercept=False, standardize=True).data
    x = frame[["a", "b", "c"]]
    assert_regression(data, (x / x.std(ddof=0)).assign(age=1), frame.y)


def test_a_constant_column_keeps_its_prior(frame):
    keys = {"id": "id", "standardize": True, "prior": NORMAL, "sigma2": 1}
    with_it = vireg.solve(vireg.problem(frame.assign(age=0.1), "y", **keys), "exact")
    without = vireg.solve(vireg.problem(frame, "y", drop="age", **keys), "exact")
    assert with_it.value == pytest.approx(without.value, abs=1e-10)
    assert [with_it.coefficients[name][-1] for name in ("mean", "sd")] == pytest.approx([0, 2], abs=1e-12)
    assert prepare(frame.assign(age=0.1), "y", id="id").account[-1].endswith("stays as it is: age.")


def test_a_large_offset_does_not_hide_a_column(frame):
    plain, offset = (prepare(table, "y", id="id").data for table in (frame, frame.assign(age=frame.age + 10**11)))
    np.testing.assert_allclose(numbers(offset), numbers(plain), rtol=1e-9)


def test_a_shuffled_response_file_is_joined_by_id(read, frame):
    joined = read(
        frame.drop(columns=["y", "age"]), frame[["age", "y", "id"]].sample(30, random_state=0), covariates="age"
    )
    assert joined.digest == read(frame, covariates="age").digest


def test_unmatched_ids_are_named(read, frame):
    table, responses = frame.drop(columns="y"), frame[["id", "y"]].replace({"id": {"007": "7"}})
    with pytest.raises(InputError, match=r"only in x.csv \(007\).*only in y.tsv \(7\).*incomplete: drop"):
        read(table, responses)
    observed = read(table, responses, incomplete="drop")
    assert observed.digest == read(frame.drop(index=7)).digest
    assert "left out 1 id only in x.csv (007)" in " ".join(observed.account)


def test_the_response_file_has_its_own_rows_to_skip(read, frame):
    responses = pd.concat([frame[["id", "y"]], pd.DataFrame({"id": ["unit"], "y": ["kg"]})])
    with pytest.raises(InputError, match=r"y.tsv, row 32.*`response_skip: \[32\]`"):
        read(frame.drop(columns="y"), responses, incomplete="drop")
    assert read(frame.drop(columns="y"), responses, response_skip=[32]).data.n == 29


def test_files_that_cannot_be_paired_are_refused(read, frame):
    table, responses = frame.drop(columns="y"), frame[["id", "y"]]
    with pytest.raises(InputError, match="rows 3 and 9 share the id `001`"):
        read(table, responses.replace({"id": {"007": "001"}}))
    with pytest.raises(InputError, match="`id` is in both"):
        read(table, responses, id=None)
    with pytest.raises(InputError, match=r"has 30 rows and y\.tsv has 29"):
        read(table.drop(columns="id"), responses[["y"]][1:], id=None)


def test_row_names_and_indexes_join_by_themselves(read, frame):
    frame["id"] = "s" + frame.id
    table, responses, digest = frame[["id", "a", "b", "c", "age"]], frame[["id", "y"]][::-1], read(frame).digest
    assert read(table, responses, id=None, response=None).digest == digest
    assert prepare(table.drop(columns="id"), responses.y).digest == digest
    assert prepare(table.drop(columns="id"), frame.y.to_numpy()).digest == digest


def test_missing_cells_are_refused_imputed_or_left_out(read, frame):
    frame.loc[[3, 8], "b"] = np.nan
    with pytest.raises(InputError, match=r"row 5, column `b` is missing.*impute: mean"):
        read(frame)
    imputed, dropped = read(frame, impute="mean", intercept=False), read(frame, incomplete="drop")
    assert_regression(imputed.data, frame[["a", "b", "c", "age"]].fillna(frame.b.mean()), frame.y)
    assert "Imputed 2 missing cells by the mean, in 1 column (b)." in imputed.account
    assert dropped.digest == read(frame.dropna()).digest
    assert "Left out 2 rows of x.csv with missing cells: 5, 10." in dropped.account


def test_a_response_is_never_imputed(read, frame):
    frame.loc[0, "y"] = np.nan
    with pytest.raises(InputError, match="row 2, column `y` is missing"):
        read(frame, impute="mean")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, r"row 2, column `site`: `north`.*Add site to `factors`.*or else to `drop`"),
        ({"covariates": "site"}, "Add site to `factors`"),
        ({"drop": ["site", "y"]}, "`y` is under both"),
        ({"drop": ["site", "a", "b", "c", "age"]}, "no column left"),
        ({"drop": "site", "response": None}, "which column is y"),
        ({"drop": "sight"}, "no column `sight`"),
        ({"file": "absent.csv"}, "cannot read .*absent.csv"),
    ],
)
def test_roles_that_do_not_fit_are_refused(read, frame, keys, message):
    with pytest.raises(InputError, match=message):
        read(frame.assign(site="north"), **keys)


def test_the_digests_follow_what_matters(read, frame):
    plain = read(frame)
    same_y = [read(frame, standardize=True), read(frame, drop="a"), read(frame.assign(a=frame.a + 1e-9))]
    other_y = [read(frame, covariates="age"), read(frame, intercept=False), read(frame.assign(y=-frame.y))]
    assert len({observed.digest for observed in [plain, *same_y, *other_y]}) == 7
    assert {observed.response_digest for observed in same_y} == {plain.response_digest}
    assert plain.response_digest not in {observed.response_digest for observed in other_y}


def test_the_section_survives_being_stored():
    keys = {"file": "a", "separator": "Tab", "decimal": "comma", "skip": ["2", "9"], "header": "no", "drop": "NO"}
    source = validate(DataSource, keys)
    assert (source.separator, source.decimal, source.skip, source.header) == ("\t", ",", (2, 9), False)
    assert validate(DataSource, source.model_dump(mode="json", exclude_none=True)) == source
    for key, value in {"separator": "ab", "encoding": "hex", "skip": "-1", "impute": "median"}.items():
        with pytest.raises(InputError) as refusal:
            validate(DataSource, keys | {key: value})
        assert refusal.value.key == key


def test_the_callers_data_are_left_alone(frame):
    table = frame.drop(columns="id").astype(float)
    x = np.asfortranarray(table.to_numpy()[:, :3])
    copies = table.copy(), x.copy()
    prepare(table, "y", standardize=True)
    prepare(x, table.y, standardize=True, intercept=True)
    assert table.equals(copies[0]) and np.array_equal(x, copies[1])


def test_arrays_are_used_as_they_stand_unless_asked(read_arrays, frame):
    x, y = frame[["a", "b", "c"]].to_numpy(), frame.y.to_numpy()
    observed = read_arrays({"X": x, "y": y[:, None], "names": ["a", "b", "c"], "beta": [1]})
    assert_regression(observed.data, x, y)
    assert observed.data.names == ("a", "b", "c") and "not used: beta" in observed.account[0]
    centred = read_arrays({"x": x, "y": y}, intercept=True).data
    np.testing.assert_allclose(numbers(centred), numbers(prepare(frame[["a", "b", "c"]], y).data))


def test_arrays_are_read_without_pandas(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.eye(2), y=np.ones(2))
    code = "import sys, pathlib, vireg.study.data as d; d.read_data(d.DataSource(file='a.npz'), pathlib.Path())"
    assert not subprocess.run(
        [sys.executable, "-c", code + "; sys.exit('pandas' in sys.modules)"], cwd=tmp_path
    ).returncode


@pytest.mark.parametrize(("n", "p", "scale"), [(50, 8, 1), (20, 200, 1), (20, 60, 0.01), (20, 60, 1e4)])
def test_rounded_statistics_are_accepted_unchanged(read_arrays, n, p, scale):
    rng = np.random.default_rng(p)
    x, y = scale * rng.standard_normal((n, p)) / np.sqrt(n), rng.standard_normal(n)
    for rounded in (lambda a: np.round(a, 6), np.float32):
        xtx, xty, yty = rounded(x.T @ x), rounded(y @ x), rounded(y @ y)
        data = read_arrays({"xtx": xtx, "xty": xty, "yty": yty, "n": n}).data
        np.testing.assert_array_equal(numbers(data), [*xtx.ravel(), *xty, yty, n])


GOOD = {"xtx": np.eye(2), "xty": [1, 2], "n": 9, "yty": 7}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (GOOD | {"xtx": [[1, 1.2], [1.2, 1]]}, r"eigenvalue -0\.2"),
        (GOOD | {"xtx": 1e-9 * np.array([[1, 1.2], [1.2, 1]])}, "eigenvalue -2e-10"),
        (GOOD | {"xtx": [[1, 0.5], [0, 1]]}, "not symmetric"),
        (GOOD | {"xtx": np.eye(3)}, "must be 2 by 2"),
        (GOOD | {"xtx": np.diag([1, 0])}, "column 1 is zero"),
        (GOOD | {"xty": [1, np.nan]}, r"xty\[1\] is nan"),
        (GOOD | {"yty": 4}, "at least 4.9"),
        (GOOD | {"names": np.array(["a", "b"], object)}, r"names.astype\(str\)"),
        (GOOD | {"n": 2.5}, "n is 2.5"),
        (GOOD | {"names": ["a", "a"]}, "2 distinct names"),
        ({"xtx": np.eye(2), "xty": [1, 2]}, "It needs"),
        ({"x": np.ones((2, 3)), "y": np.ones(3)}, "transposed"),
        ({"x": np.eye(2), "y": np.eye(2)}, "must be a vector"),
        ({"x": 1j * np.eye(2), "y": np.ones(2)}, "real numbers"),
        ({"x": np.array([[None]]), "y": [1]}, "cannot be loaded"),
    ],
)
def test_impossible_arrays_are_refused(read_arrays, arrays, message):
    with pytest.raises(InputError, match=message):
        read_arrays(arrays)


def test_keys_that_statistics_cannot_obey_are_refused(read_arrays):
    with pytest.raises(InputError, match="`intercept` does not apply"):
        read_arrays(GOOD, intercept=True)


def test_statistics_without_yty_give_gaps_but_no_evidence(tmp_path, read_arrays):
    observed = read_arrays({"xtx": [[1, 0.5], [0.5, 1]], "xty": [1, 2], "n": 9})
    assert "no yty" in observed.account[-1]
    with pytest.raises(InputError, match="needs yty"):
        residual_variance(observed)
    config = {"data": {"file": str(tmp_path / "a.npz")}, "prior": "normal", "sigma2": 1, "methods": ["nmf", "exact"]}
    row = vireg.run(config).iloc[0]
    assert row.gap == pytest.approx(np.log(4 / 3.75) / 2) and pd.isna(row.get("log_evidence"))


def test_the_residual_variance_is_nists_for_longley():
    data = read_data(DataSource(file="longley.csv", response="TOTEMP", drop="Obs"), CONFIGS)
    assert residual_variance(data) == pytest.approx(92936.0061673238, rel=1e-9)


def test_the_residual_variance_counts_the_rank(frame):
    x = frame[["a", "b", "c"]]
    expected = np.linalg.lstsq(x.assign(one=1), frame.y)[1][0] / 26
    data = prepare(x.assign(sum=x.a + x.b, flat=2, c=1e-9 * x.c), frame.y)
    assert residual_variance(data) == pytest.approx(expected, rel=1e-10)
    with pytest.raises(InputError, match="needs n > p"):
        residual_variance(prepare(x[:4], frame.y[:4]))
    with pytest.raises(InputError, match="fits y exactly"):
        residual_variance(prepare(x, x.a - x.b))


@pytest.mark.parametrize(
    ("prior", "evidence"),
    [
        ({"kind": "normal"}, 2.5200),
        ({"kind": "normal", "sd": 0.1**0.5}, 1.9887),
        ({"kind": "spike_slab", "inclusion": 0.5, "slab": {"kind": "normal", "sd": 0.1**0.5}}, -0.2084),
    ],
)
def test_longleys_known_evidence(prior, evidence):
    table = pd.read_csv(CONFIGS / "longley.csv")
    scaled = (table - table.mean()) / table.std(ddof=0)
    problem = vireg.problem(scaled, "TOTEMP", drop="Obs", intercept=False, prior=prior, sigma2=0.01)
    assert problem.scales.log_evidence(vireg.solve(problem, "exact").value) == pytest.approx(evidence, abs=5e-5)


def test_the_tutorials_evidence_is_the_sum_over_all_models():
    table = pd.read_csv(CONFIGS / "longley.csv").drop(columns="Obs")
    y, q = table.pop("TOTEMP").to_numpy(), linalg.null_space(np.ones((1, 16)))
    x = q.T @ (table / table.std(ddof=0)).to_numpy()
    models = np.array(list(itertools.product([0, 1], repeat=6)))
    covariances = [3000**2 * (x * model) @ x.T + 92936.0061673238 * np.eye(15) for model in models]
    terms = np.array([stats.multivariate_normal.logpdf(q.T @ y, cov=covariance) for covariance in covariances])
    runs, tutorial = vireg.sweep(CONFIGS / "longley.yaml"), (CONFIGS.parent / "docs/tutorial.md").read_text("utf-8")
    assert len(runs) == 3
    for inclusion, evidence, gap in runs[["prior.inclusion", "log_evidence", "gap"]].to_numpy(float):
        weights = np.where(models, inclusion, 1 - inclusion).prod(axis=1)
        assert evidence == pytest.approx(special.logsumexp(terms, b=weights), abs=1e-6)
        assert f"| {inclusion} | −{-evidence:.2f} |" in tutorial and f"| −{gap - evidence:.2f} |" in tutorial


def test_the_residual_variance_of_a_raw_polynomial(read_arrays):
    years = np.arange(1961.0, 2021)
    z = (years - 1990) / 30
    x, y = np.vander(years, 5)[:, :4], 5 * z**3 + 8 * z**4 + 0.1 * np.random.default_rng(0).normal(size=60)
    expected = np.linalg.lstsq(np.vander(z, 5), y)[1][0] / 55
    assert residual_variance(prepare(x, y, intercept=True, standardize=True)) == pytest.approx(expected, rel=1e-6)
    x, y = x - x.mean(0), y - y.mean()
    with pytest.raises(InputError, match="too few digits"):
        residual_variance(read_arrays({"xtx": x.T @ x, "xty": y @ x, "yty": y @ y, "n": 59}))


def test_single_precision_statistics_are_refused_only_where_their_rounding_matters(tmp_path):
    def problem(offset):
        x = (np.random.default_rng(0).normal(size=(40, 4)) + offset).astype(np.float32)
        np.savez(tmp_path / "a.npz", xtx=x.T @ x, xty=x.T @ x[:, 0], n=40)
        return vireg.problem_from_config({"data": {"file": str(tmp_path / "a.npz")}, "prior": "normal", "sigma2": 1})

    assert "n = 40" in problem(3).account[0]
    with pytest.raises(InputError, match="too few digits"):
        problem(3000)


def test_labels_that_speak_against_pairing_in_order(read, frame):
    frame["id"] = "s" + frame.id
    x, y = frame[["a", "b", "id"]], frame[["id", "y"]].sort_values("y")
    for table, responses, keys in [
        (x[["id", "a"]], y.assign(id=y.id.str.upper()), {}),
        (x, y, {"drop": "id"}),
        (x, y[["y", "id"]], {"drop": "id"}),
        (x[["a", "b"]], y[["y"]].reset_index(names=""), {}),
    ]:
        with pytest.raises(InputError, match="if the order is right"):
            read(table, responses, id=None, **keys)
    assert "Rows are paired in order." in read(x, frame[["y", "id"]], id=None, drop="id").account
    assert "Rows are paired in order." in prepare(x.loc[y.index, ["a", "b"]], y.y.to_numpy()).account


def test_slips_in_python(frame):
    table, y = frame[["a", "b", "y"]], frame.y.to_numpy()
    for x, keys, message in [
        (table, {}, "`y` is the response itself"),
        (table.to_numpy(), {}, "`x3` is the response itself"),
        (table.to_numpy(), {"covariates": [0]}, "counted from 1, and called x1"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(x, y, **keys)
