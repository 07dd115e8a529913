import pickle

import numpy as np
import pytest

from vireg.errors import InputError
from vireg.study.syntax.formulas import Expression

X = np.linspace(0.05, 0.95, 10)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.3 + 0.5*sin(2*pi*x)", 0.3 + 0.5 * np.sin(2 * np.pi * X)),
        ("1 + x^2", 1 + X * X),  # Python's own ^ would bind more loosely than +
        ("-x^2", -X * X),
        ("2^3^2", np.full(10, 512)),
        ("2^-1", np.full(10, 0.5)),
        ("(x < 0.5) - (x > 0.5)", [1] * 5 + [-1] * 5),
        ("(x < 0.5) + (x < 0.3)", [2] * 3 + [1] * 2 + [0] * 5),
        ("0.2 < x < 0.4", [0, 0, 1, 1] + [0] * 6),
        ("(x > 0.2) & (x < 0.4) | (x > 0.9)", [0, 0, 1, 1] + [0] * 5 + [1]),
        ("x < 0.1 or not x < 0.9", [1] + [0] * 8 + [1]),
        ("1 if x < 0.5 else 3", [1] * 5 + [3] * 5),
        ("where(x > 0.5, log(x - 0.5), 0)", np.append(np.zeros(5), np.log(X[5:] - 0.5))),
        ("max(x, 0.5)", np.append(np.full(5, 0.5), X[5:])),
    ],
)
def test_value_survives_its_own_spelling(text, expected):
    formula = Expression(text, ("x",))
    np.testing.assert_allclose(formula(X), expected)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(formula))(X), expected)


def test_result_is_a_new_array_of_the_broadcast_shape():
    assert Expression("1", ("t", "x"))(X[:3, None], X).shape == (3, 10)
    assert not np.shares_memory(Expression("x", ("x",))(X), X)


def test_one_spelling():
    assert Expression("2.0 *x**(1e-3)+(1)", ("x",)).text == "2*x^0.001 + 1"


@pytest.mark.parametrize(
    "text",
    [
        *("x.real", "x.tofile('a')", "open('a')", "__import__('os')", "np.sin(x)", "x[0]", "[x]", "'a'*9", "lambda: 1"),
        *("(y := 1)", "1j", "True", "sin", "sin(x, x)", "sin(x, out=x)", "sin(*x)", "x > 0 & x < 1", "x @ x", "1 << 9"),
        *("2x", "", "x\0", "x; x", "x is x", "-" * 900 + "x", "(" * 400 + "x" + ")" * 400, "x+" * 600 + "x"),
        *("9**9**9", "9" * 900, "1/x", "log(x)", "sqrt(x - 0.5) > 0"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_refused(text):
    with pytest.raises(InputError):
        Expression(text, ("x",)).check_finite([0.0, 1.0])
