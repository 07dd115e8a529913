"""A config's formulas, such as `2*sqrt(p)`, as mathematics."""

import ast
import re
from collections.abc import Callable

from vireg.study.syntax.formulas import FUNCTIONS

_NAME = rf"(?:{'|'.join(FUNCTIONS)})(?=\()|pi\b|b0\b|[pnxtbe]\b"
_TOKEN = rf"{_NAME}|\d+(?:\.\d+)?(?:e[-+]?\d+)?\b"
_CANDIDATE = re.compile(rf"(?<![^\s(\[])(?=\(*-?(?:{_TOKEN}))(?:{_TOKEN}|[<>]=|[-+*/^(),<> ])+")
_ENDS = re.compile(r"(?=[\s),;:\]]|\.?$|\.\s)")
_SIGNS: dict[type, str] = {
    **{ast.Add: " + ", ast.Sub: " - "},
    **{ast.Lt: " < ", ast.LtE: r" \leq ", ast.Gt: " > ", ast.GtE: r" \geq "},
}
_SUM, _PRODUCT, _POWER, _ATOM = range(1, 5)  # how tightly each binds


def with_formulas(text: str, escape: Callable[[str], str]) -> str:
    """The text with its formulas and variables between dollar signs, and the rest escaped."""
    pieces, done, start = [], 0, 0
    while found := _CANDIDATE.search(text, start):
        start = found.start() + 1
        for end in (end for end in range(found.end(), found.start(), -1) if _ENDS.match(text, end)):
            if formula := _formula(text[found.start() : end]):
                pieces += [escape(text[done : found.start()]), f"${formula}$"]
                done = start = end
                break
    return "".join([*pieces, escape(text[done:])])


def _formula(text: str) -> str:
    """Nothing, unless it is one formula and no plain whole number or decimal."""
    if text != text.strip() or re.fullmatch(r"\(?[\d.,]+\)?|\(\w\)", text):
        return ""
    try:
        return _typeset(ast.parse(text.replace("^", "**"), mode="eval").body)
    except SyntaxError:
        return ""


def _typeset(node: ast.expr, needs: int = 0) -> str:
    text, binds = _with_binding(node)
    return text if binds >= needs else f"({text})"


def _with_binding(node: ast.expr) -> tuple[str, int]:
    match node:
        case ast.Constant(value):
            text = re.sub(r"e\+?(-?)0*(\d+)$", r" \\times 10^{\1\2}", repr(value)).removeprefix(r"1 \times ")
            return text, _PRODUCT if "^" in text else _ATOM
        case ast.Name(name):
            return {"pi": r"\pi ", "b0": "b_0"}.get(name, name), _ATOM
        case ast.UnaryOp(ast.USub(), operand):
            return "-" + _typeset(operand, _PRODUCT), _SUM
        case ast.BinOp(left, ast.Pow(), right):
            return f"{_typeset(left, _ATOM)}^{{{_typeset(right)}}}", _POWER
        case ast.BinOp(left, ast.Mult(), right):
            first, second = _typeset(left, _PRODUCT), _typeset(right, _PRODUCT)
            return first + (r" \cdot " if second[0].isdigit() or "/" in first else "") + second, _PRODUCT
        case ast.BinOp(left, ast.Div(), right):
            return f"{_typeset(left, _PRODUCT)}/{_typeset(right, _POWER)}", _PRODUCT
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            return _typeset(left, _SUM) + _SIGNS[type(sign)] + _typeset(right, _PRODUCT), _SUM
        case ast.Compare(left, signs, rest):
            after = (_SIGNS[type(sign)] + _typeset(term, _SUM) for sign, term in zip(signs, rest, strict=True))
            return _typeset(left, _SUM) + "".join(after), 0
        case ast.Call(ast.Name("sqrt"), [argument]):
            return rf"\sqrt{{{_typeset(argument)}}}", _POWER
        case ast.Call(ast.Name(name), arguments) if name in FUNCTIONS:
            return rf"\,\mathrm{{{name}}}({', '.join(map(_typeset, arguments))})", _ATOM
    raise SyntaxError
