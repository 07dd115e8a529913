"""Formulas that users type, such as `0.3 + 0.5*sin(2*pi*x)`.

Python's parser reads the text, but Python never runs it. Each node of the tree becomes a NumPy call from the tables
below, and any other node is refused. All values are float64, with 1 and 0 for true and false, so a formula can neither
reach the machine nor hang: `9^9^9` overflows at once.
"""

import ast
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.study.phrases import plural, suggest

MAX_LENGTH = 1000
MAX_DEPTH = 100
LARGEST = 1e100  # of any value, so that its square is finite too

CONSTANTS = {"pi": np.pi, "π": np.pi, "e": np.e}
FUNCTIONS: dict[str, Any] = {
    name: getattr(np, name)
    for name in (
        *("abs", "sign", "sqrt", "cbrt", "square", "power", "exp", "expm1", "log", "log1p", "log2", "log10"),
        *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
        *("floor", "ceil", "mod", "minimum", "maximum", "heaviside", "where", "clip"),
    )
} | {"min": np.minimum, "max": np.maximum, "round": np.rint}
OPERATORS: dict[type, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power},
    **{ast.Mod: np.mod, ast.FloorDiv: np.floor_divide, ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.And: np.logical_and, ast.Or: np.logical_or},
    ast.Not: np.logical_not,
}
BETWEEN_CONDITIONS = {ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or}

Term = Callable[[Mapping[str, Array]], Array]


class Expression:
    """A formula in the given variables. Call it with an array for each; the result has their broadcast shape."""

    def __init__(self, text: str, variables: tuple[str, ...] = ()) -> None:
        self.variables = variables
        self.used: set[str] = set()
        tree = _parse(text)
        self._term = self._translate(tree, depth=0)
        self.text = ast.unparse(tree).replace(" ** ", "^").replace(" * ", "*").replace(" / ", "/")  # one spelling

    def __call__(self, *arguments: Any) -> Array:
        arrays = [np.asarray(argument, dtype=float) for argument in arguments]
        with np.errstate(all="ignore"):
            value = self._term(dict(zip(self.variables, arrays, strict=True)))
        return value + np.zeros(np.broadcast_shapes(*(array.shape for array in arrays)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.text, self.variables)

    def __repr__(self) -> str:
        return self.text

    def check_finite(self, *axes: Any) -> None:
        """Refuse a formula that is undefined or huge anywhere on the grid with these axes."""
        bad = np.argwhere(~(np.abs(self(*np.meshgrid(*axes, indexing="ij", sparse=True))) <= LARGEST))
        if len(bad):
            point = zip(self.variables, axes, bad[0], strict=True)
            at = ", ".join(f"{name} = {axis[i]:g}" for name, axis, i in point if name in self.used)
            remedy = f" at {at}. Change it, or treat that point apart with where(condition, a, b)" if at else ""
            raise InputError(f"`{self.text}` is over 1e100 or not finite{remedy}.")

    def _translate(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise InputError(f"a formula can be at most {MAX_DEPTH} operations deep.")

        def apply(function: Any, *operands: ast.expr) -> Term:
            return _compose(function, *(self._translate(operand, depth + 1) for operand in operands))

        match node:
            case ast.Constant(int() | float() as literal) if not isinstance(literal, bool):
                number = float(str(literal))  # by way of text, a huge integer becomes inf
                node.value = int(number) if number.is_integer() and number < 1e15 else number
                return lambda _: np.asarray(number)
            case ast.Name(name) if name in self.variables:
                self.used.add(name)
                return lambda values: values[name]
            case ast.Name(name) if name in CONSTANTS:
                return lambda _: np.asarray(CONSTANTS[name])
            case ast.Name("p" | "n" as name) if not self.variables:
                raise InputError(f"this number cannot depend on `{name}`. Put the value of {name} in its place.")
            case ast.Name(name):
                raise InputError(f"a formula cannot use `{name}` here. {suggest(name, [*self.variables, 'pi', 'e'])}")
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return apply(OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return apply(OPERATORS[type(op)], left, right)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                if not (_is_condition(left) and _is_condition(right)):
                    raise InputError("& and | bind tighter than comparisons. Write `and` and `or`, or add brackets.")
                return apply(BETWEEN_CONDITIONS[type(op)], left, right)
            case ast.BoolOp(op, operands):
                return apply(lambda *values: reduce(OPERATORS[type(op)], values), *operands)
            case ast.Compare(left, ops, rest) if all(type(op) in OPERATORS for op in ops):
                return apply(lambda *values: _chain(ops, values), left, *rest)
            case ast.IfExp(condition, then, otherwise):
                return apply(np.where, condition, then, otherwise)
            case ast.Call(ast.Name(name), arguments, []):
                return apply(_function(name, len(arguments)), *arguments)
        raise InputError(
            "a formula holds only numbers, arithmetic, comparisons and functions such as sin(x), "
            "with no module name, attribute, text or comma outside a call."
        )


expression = lru_cache(maxsize=1024)(Expression)


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"a formula can be at most {MAX_LENGTH} characters long.")
    try:
        return ast.parse(" ".join(text.replace("^", "**").split()), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        cut = text.count("(") > text.count(")")
        remedy = "Inside {…} or […], quote a formula that has a comma" if cut else "Write products out, as in 2*p"
        raise InputError(f"`{text}` is not a formula. {remedy}.") from None


def _function(name: str, count: int) -> Any:
    if name not in FUNCTIONS:
        raise InputError(f"`{name}` is not a function that formulas know. {suggest(name, FUNCTIONS)}")
    wanted = 3 if name in ("where", "clip") else FUNCTIONS[name].nin
    if count != wanted:
        raise InputError(f"{name}() takes {plural(wanted, 'argument')}, not {count}.")
    return FUNCTIONS[name]


def _compose(function: Any, *terms: Term) -> Term:
    return lambda values: np.asarray(function(*[term(values) for term in terms]), dtype=float)


def _chain(ops: list[ast.cmpop], values: tuple[Array, ...]) -> Array:
    """a < b < c, which is undefined where any of them is."""
    holds = reduce(np.logical_and, (OPERATORS[type(op)](*values[i : i + 2]) for i, op in enumerate(ops)))
    return np.where(reduce(np.logical_or, map(np.isnan, values)), np.nan, holds)


def _is_condition(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare | ast.BoolOp) or type(getattr(node, "op", None)) in BETWEEN_CONDITIONS
