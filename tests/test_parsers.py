"""Whatever is typed or saved, a parser of ours gives a result or a one-line InputError."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from vireg.errors import InputError
from vireg.study import config
from vireg.study.config.schema import Config
from vireg.study.data import DataSource, read_data
from vireg.study.syntax.formulas import Expression

CONFIGS = Path(__file__).parents[1] / "configs"
TOKENS = re.split(
    " ",
    "x t p 0 1 2.5 1e308 1e-400 9**9 10^400 0x1f 1j pi e True None inf nan 'a' b'a' f'{x}' ... _ é ∞ ² \\ \0 "
    "+ - * / // % ^ ** @ ~ < == != = := and or not in is if else lambda for ( ) ( ) [ ] { } , : . ; # \n "
    "sin( sqrt( log( min( where( clip( round( heaviside( __import__( x.T x[0] *x",
)
VALUES = yaml.safe_load(
    r"""[0, -1, 1, 2, 0.5, 1.0e+300, 1.0e-300, .inf, .nan, 10^400, true, null, "", " ", fit, unknown, sparse, residual,
    prior, sphere, uniform, anova, binomial, p, 1/0, x, "a\nb", "\0", ., 2020-01-01, [], [[]], [1, 2], [a], [null],
    [{}], {}, {kind: 3}, {kind: [normal]}, {kind: normal, sd: fit}, {1: 2}, {uniform: [1, 0]}, {beta: []},
    {log_uniform: [0.1, 1]}]"""
)
KEYS = [*Config.model_fields, "sweep", "kind", "sd", "slab"]
MARKS = [
    *",;\t| \n\r\"'.-+e#:[]{}&*!%\0\ufeff\u2028é",
    "NA",
    "TRUE",
    "1,000",
    "1e999",
    "\n\n",
    '""',
    "y",
    "- ",
    "? ",
    "!!",
]


def outcome(read):
    """The result, or None after a proper refusal."""
    try:
        return read()
    except InputError as error:
        assert len(str(error).splitlines()) == 1 and len(str(error)) < 1000, repr(str(error))
        return None


def slipped(text, rng):
    """With a few characters or stretches put in, left out or repeated."""
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, length = rng.randrange(len(text) + 1), rng.choice([1, 1, 3, 30])
        put, cut = rng.choice(
            [(rng.choice(MARKS), 0), (rng.choice(MARKS), 1), ("", length), (text[at : at + length], 0)]
        )
        text = text[:at] + put + text[at + cut :]
    return text


def changed(value, rng):
    """With one part replaced, or one key added."""
    if isinstance(value, dict) and value and rng.random() < 0.9:
        key = rng.choice([*value, *value, rng.choice(KEYS)])
        return value | {key: changed(value.get(key), rng)}
    if isinstance(value, list) and value and rng.random() < 0.7:
        return [*value[:-1], changed(value[-1], rng)]
    return rng.choice(VALUES)


def some_of_each(results):
    return 0.02 < np.mean([result is None for result in results]) < 0.99


@pytest.mark.parametrize("seed", range(2))
def test_formulas(seed):
    rng, x = random.Random(seed), np.linspace(0, 1, 5)
    texts = [" ".join(rng.choices(TOKENS, k=rng.randint(0, 3))) for _ in range(3000)]
    texts += [slipped("where(0.2 < x < 0.5, -x^2, sqrt(x)) / (1 + 3e-1*t)", rng) for _ in range(3000)]
    formulas = [outcome(lambda text=text: Expression(text, ("x", "t"))) for text in texts]
    assert some_of_each(formulas)
    for formula in filter(None, formulas):  # its one spelling means the same
        np.testing.assert_array_equal(Expression(formula.text, ("x", "t"))(x, 1 - x), formula(x, 1 - x))


@pytest.mark.parametrize("seed", range(2))
def test_configs(seed, tmp_path):
    rng, results, path = random.Random(seed), [], tmp_path / "c.yaml"
    texts = [each.read_text(encoding="utf-8") for each in sorted(CONFIGS.glob("*.yaml"))]
    for table in CONFIGS.glob("*.csv"):
        (tmp_path / table.name).write_bytes(table.read_bytes())
    for _ in range(400):
        given = yaml.safe_load(rng.choice(texts)) | {"replicates": 1}
        given["sweep"] = {key: values[:1] for key, values in given.get("sweep", {}).items()}
        text = slipped(yaml.dump(given), rng) if rng.random() < 0.4 else yaml.dump(changed(given, rng))
        path.write_text(text, encoding="utf-8")
        results.append(outcome(lambda: config.load(path).runs(sweep=True)))
    assert some_of_each(results)


@pytest.mark.parametrize("seed", range(2))
def test_tables(seed, tmp_path):
    rng, results = random.Random(seed), []
    rows = [
        ["id", "y", "dose", "age"],
        *([f"r{i}", f"{i % 3}.5", f"-{i * i}.25", str(30 + 7 * i % 5)] for i in range(6)),
    ]
    for _ in range(400):
        text = "".join(rng.choice(",;\t| ").join(["{}"] * 4) + rng.choice(["\n", "\r\n"])) * len(rows)
        text = slipped(text.format(*(cell for row in rows for cell in row)), rng)
        (tmp_path / "t.csv").write_bytes(text.encode(rng.choice(["utf-8"] * 9 + ["utf-16"])))
        keys = rng.choice([{}] * 6 + [{"skip": 1}, {"header": False}, {"decimal": "comma"}, {"incomplete": "drop"}])
        results.append(outcome(lambda keys=keys: read_data(DataSource(file="t.csv", response="y", **keys), tmp_path)))
    assert some_of_each(results)
    assert all(np.isfinite(result.data.xty).all() for result in results if result is not None)
