"""Factors and responses of two words, and new rows put into the columns of a model."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from vireg.errors import InputError
from vireg.study.data import DataSource, Training, new_rows, prepare, read_data

KEYS = {"id": "who", "covariates": ["age", "site", "months"], "factors": ["site", "diet"]}


def people(count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((count, 3)) * [1, 5, 1] + [0, 40, 7], columns=["a", "b", "y"])
    age, site = rng.integers(20, 70, count), rng.choice([10, 9, 2], count)
    diet = rng.choice(["None", "meat", "Fish"], count)
    return frame.assign(age=age, months=12 * age + 6, site=site, diet=diet, who=[f"{i:03}" for i in range(count)])


def by_hand(frame):
    x = np.column_stack([frame.a, frame.b, frame.diet == "meat", frame.diet == "None"])
    return x, np.column_stack([np.ones(len(frame)), frame.age, frame.site == 9, frame.site == 10])


def predictive(observed, rows, sd, sigma2):
    """Means and variances under β ~ N(0, sd²)."""
    data = observed.data
    covariance = np.linalg.inv((data.gram.dense() + np.diag(data.diagonal)) / sigma2 + np.eye(len(data.xty)) / sd**2)
    mean = rows.offset + rows.x @ covariance @ data.xty / sigma2
    return mean, sigma2 * (1 + rows.leverage) + np.sum(rows.x @ covariance * rows.x, axis=1)


@pytest.mark.parametrize("standardize", [False, True])
def test_predictions_are_those_of_the_whole_regression(tmp_path, standardize):
    old, new = people(40, 0), people(7, 1)
    old.to_csv(tmp_path / "old.csv", index=False)
    new[new.columns[::-1]].drop(columns="y").rename(columns=str.upper).to_csv(tmp_path / "new.txt", sep="\t")
    observed = read_data(DataSource(file="old.csv", response="y", standardize=standardize, **KEYS), tmp_path)
    assert observed.data.names == ("a", "b", "diet=meat", "diet=None") and observed.data.n == 36

    (x, z), (new_x, new_z) = by_hand(old), by_hand(new)
    scales = (x - z @ np.linalg.lstsq(z, x)[0]).std(0) if standardize else np.ones(4)
    whole, new_whole = np.hstack([x, z]), np.hstack([new_x, new_z])
    covariance = np.linalg.inv(whole.T @ whole / 2 + np.diag([*(scales / 0.3) ** 2, 0, 0, 0, 0]))
    expected = new_whole @ covariance @ whole.T @ old.y / 2, 2 + np.sum(new_whole @ covariance * new_whole, axis=1)
    np.testing.assert_allclose(observed.training.scales, scales)
    for source in (tmp_path / "new.txt", new, new[["a", "b", "age", "months", "site", "diet", "who"]]):
        rows = new_rows(observed.training, source)
        np.testing.assert_allclose(predictive(observed, rows, 0.3, 2), expected, rtol=1e-9)
        np.testing.assert_allclose(rows.z, new_z)
        assert rows.ids == list(new.who)


@pytest.mark.parametrize("intercept", [False, True])
def test_the_training_rows_come_back_as_the_models_own(intercept):
    frame = people(30, 2).assign(flat=3.0)
    frame.loc[[2, 5], "b"], frame.loc[4, "diet"] = np.nan, None
    observed = prepare(frame, "y", impute="mean", standardize=True, intercept=intercept, **KEYS)
    fields = dataclasses.asdict(observed.training)
    plain = json.loads(json.dumps({key: value for key, value in fields.items() if not isinstance(value, np.ndarray)}))
    rows = new_rows(Training(**fields | plain), frame)
    np.testing.assert_allclose(rows.x, observed.arrays[0], atol=1e-10)
    np.testing.assert_allclose(frame.y - rows.offset, observed.arrays[1], atol=1e-10)
    assert rows.leverage.sum() == pytest.approx(30 - observed.data.n)


def test_new_rows_that_do_not_fit_are_refused_by_name():
    training, new = prepare(people(30, 0), "y", **KEYS).training, people(5, 1)
    for frame, message in [
        (new.drop(columns=["b", "age"]), "lacks 2 columns that the model uses: age, b"),
        (new.assign(diet=["meat", "meat", "grain", "meat", "meat"]), "row 2, column `diet`.*no level `grain`"),
        (new.assign(a=[1, np.nan, 1, 1, 1]), "row 1, column `a` is missing"),
        (np.ones((2, 3)), "3 columns and no names. The model uses 6, in this order: a, b, age"),
    ]:
        with pytest.raises(InputError, match=message):
            new_rows(training, frame)


def test_columns_without_names_are_never_shifted(tmp_path):
    values = np.random.default_rng(0).normal(size=(9, 4))
    np.savetxt(tmp_path / "old.txt", values)
    np.savetxt(tmp_path / "new.txt", values[:, 1:])
    observed = read_data(DataSource(file="old.txt", response="x1", covariates="x4"), tmp_path)
    for source in (tmp_path / "old.txt", tmp_path / "new.txt", values[:, 1:]):
        np.testing.assert_allclose(new_rows(observed.training, source).x, observed.arrays[0])
    np.testing.assert_array_equal(new_rows(prepare(values, np.arange(9)).training, values[0]).x, values[:1])


def test_a_categorical_is_a_factor_with_its_own_order_and_only_the_levels_in_use():
    frame = people(30, 0)[["y", "diet"]]
    frame = frame.assign(diet=pd.Categorical(frame.diet, ["unseen", "meat", "None", "Fish"]))
    assert prepare(frame, "y").data.names == ("diet=None", "diet=Fish")
    assert prepare(frame, "y", intercept=False).data.names == ("diet=meat", "diet=None", "diet=Fish")
    frame.loc[frame.diet == "meat", "y"] = np.nan
    assert prepare(frame, "y", incomplete="drop").data.names == ("diet=Fish",)
    with pytest.raises(InputError, match="`who` has another level in every row"):
        prepare(people(30, 0), "y", factors=["who", "diet"])


def test_levels_that_differ_by_a_slip_are_refused():
    def names(*levels):
        return prepare(pd.DataFrame({"f": levels * 2, "y": range(2 * len(levels))}), "y", factors="f").data.names

    for slip in ("CLAY", "clay.", "ｃｌａｙ"):
        with pytest.raises(InputError, match=f"`f` has both .*`{slip}`"):
            names("clay", "sand", slip)
    assert names("AA", "Aa", "aa") == ("f=Aa", "f=aa")
    assert names("a", "ros\u00e9", "rose\u0301") == ("f=rosé",)


@pytest.mark.parametrize(
    ("no", "yes", "keys"),
    [(0, 1, {}), (1, 2, {}), (False, True, {}), ("control", "Case", {}), ("no", "yes", {}), ("b", "a", {"event": "A"})],
)
def test_a_response_with_two_values_names_its_event(tmp_path, no, yes, keys):
    frame = people(20, 0)
    events = (frame.y > 7).to_numpy()
    frame[["a", "age", "months"]].assign(y=np.where(events, yes, no)).to_csv(tmp_path / "t.csv", index=False)
    binary = read_data(DataSource(file="t.csv", response="y", covariates=["age", "months"], **keys), tmp_path).binary
    assert binary.event == str(yes) and np.array_equal(binary.y, events)
    np.testing.assert_array_equal(binary.z, np.column_stack([np.ones(20), frame.age]))
    assert np.array_equal(prepare(frame[["a"]].to_numpy(), np.where(events, yes, no), **keys).binary.y, events)


def test_responses_that_are_not_binary():
    frame = people(20, 0)
    assert prepare(frame[["a", "y"]], "y").binary is None
    with pytest.raises(InputError, match="`diet` has the values Fish, meat, None"):
        prepare(frame[["a", "diet"]], "diet")
    plink = pd.DataFrame({"FID": range(6), "IID": 1, "status": [1, 2, 0, 2, 1, -9], "snp": [0, 1, 2, 1, 1, 0]})
    assert prepare(plink, "status").binary.y.tolist() == [0, 1, 1, 0]
