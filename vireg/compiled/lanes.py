"""A numba type that holds 32 numbers in vector registers, so that one formula runs across 32 chains at once.

Lanes take + − × /, comparisons, `&`, `abs`, `min` and `max` as floats do, with each other or with plain numbers, which
are rounded to the lanes' precision. A formula is thus written once for single and double precision, and is certain to
be vectorised. A comparison gives a mask, for `where` and `some`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 32
Values = Any  # lanes, as annotations name them


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


SINGLE, DOUBLE, MASK = Lanes(types.float32), Lanes(types.float64), Lanes(types.boolean)
_VECTORS = {
    SINGLE: ir.VectorType(ir.FloatType(), WIDTH),
    DOUBLE: ir.VectorType(ir.DoubleType(), WIDTH),
    MASK: ir.VectorType(ir.IntType(1), WIDTH),
}
_FUSE = ("contract", "nsz")
_REDUCTIONS = {"vector.reduce.fadd": ("reassoc",), "vector.reduce.fmax": ("nnan",)}  # so that they go pairwise
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTORS[kind]))


def _floats(*kinds: Any) -> Lanes | None:
    """The one precision among the arguments."""
    found = {kind for kind in kinds if kind in (SINGLE, DOUBLE)}
    return found.pop() if len(found) == 1 else None


def _splat(builder: Any, value: Any) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    first = builder.insert_element(vector, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, vector, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _define(function: Any, count: int, result: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Teach numba `function`: `result` maps argument types to its type, and `emit` builds it from whole vectors."""
    typers: dict[int, Any] = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 3: lambda a, b, c: result(a, b, c)}
    type_callable(function)(lambda context: typers[count])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common: Any = _floats(*signature.args)
        vectors = [
            _splat(builder, context.cast(builder, value, kind, common.dtype)) if kind in types.number_domain else value
            for value, kind in zip(values, map(types.unliteral, signature.args), strict=True)
        ]
        return emit(builder, *vectors)

    pairs = [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]
    patterns: dict[int, Any] = {1: [(Lanes,)], 2: pairs, 3: [(Lanes, *pair) for pair in pairs]}
    for pattern in patterns[count]:
        lower_builtin(function, *pattern)(lower)


def _primitive(count: int, result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM code into one that compiled code can call, without its `builder`."""

    def register(emit: Callable[..., Any]) -> Any:
        _define(emit, count, result, emit)
        return emit

    return register


def _llvm(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    element = {"float": "f32", "double": "f64", "i1": "i1"}[str(values[-1].type.element)]
    signature = ir.FunctionType(returns, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}{element}")
    return builder.call(function, values, fastmath=_REDUCTIONS.get(name, ()))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in getattr(operator, _name), getattr(operator, "i" + _name):
        _define(_function, 2, _floats, lambda b, x, y, name=_instruction: getattr(b, name)(x, y, flags=_FUSE))
for _function, _sign in {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}.items():
    _define(_function, 2, lambda *kinds: _floats(*kinds) and MASK, lambda b, x, y, s=_sign: b.fcmp_ordered(s, x, y))
for _function, _sign in {min: "<", max: ">"}.items():
    _define(_function, 2, _floats, lambda b, x, y, s=_sign: b.select(b.fcmp_ordered(s, x, y), x, y))
_define(operator.and_, 2, lambda x, y: MASK if x == y == MASK else None, lambda b, x, y: b.and_(x, y))
_define(operator.neg, 1, _floats, lambda b, x: b.fneg(x))
_define(abs, 1, _floats, lambda b, x: _llvm(b, "fabs", x.type, x))


@_primitive(3, _floats)
def where(builder: Any, mask: Any, yes: Any, no: Any) -> Any:
    return builder.select(mask, yes, no)


@_primitive(1, lambda mask: types.boolean)
def some(builder: Any, mask: Any) -> Any:
    return _llvm(builder, "vector.reduce.or", ir.IntType(1), mask)


@_primitive(1, lambda x: x.dtype)
def total(builder: Any, x: Any) -> Any:
    return _llvm(builder, "vector.reduce.fadd", x.type.element, x.type.element(0), x)


@_primitive(1, lambda x: x.dtype)
def largest(builder: Any, x: Any) -> Any:
    return _llvm(builder, "vector.reduce.fmax", x.type.element, x)


@_primitive(1, _floats)
def sqrt(builder: Any, x: Any) -> Any:
    return _llvm(builder, "sqrt", x.type, x)


@_primitive(1, _floats)
def floor(builder: Any, x: Any) -> Any:
    return _llvm(builder, "floor", x.type, x)


@_primitive(2, _floats)
def like(builder: Any, template: Any, number: Any) -> Any:
    """`number` in every lane, at the precision of `template`."""
    return number


@_primitive(1, lambda x: SINGLE)
def single(builder: Any, x: Any) -> Any:
    return builder.fptrunc(x, _VECTORS[SINGLE])


@_primitive(1, lambda x: DOUBLE)
def double(builder: Any, x: Any) -> Any:
    return builder.fpext(x, _VECTORS[DOUBLE])


def _layout(x: Any) -> tuple[Any, int, int]:
    """The integer vector of the same size, the bits of the mantissa, and the bias of the exponent."""
    bits, mantissa, bias = (32, 23, 127) if x.type == _VECTORS[SINGLE] else (64, 52, 1023)
    return ir.VectorType(ir.IntType(bits), WIDTH), mantissa, bias


@_primitive(1, _floats)
def power_of_two(builder: Any, k: Any) -> Any:
    """2^k for whole k, and 0 where that is not a normal number."""
    integers, mantissa, bias = _layout(k)
    k = builder.select(builder.fcmp_ordered(">", k, k.type(-bias)), k, k.type(-bias))
    in_low_bits = builder.bitcast(builder.fadd(k, k.type(2.0**mantissa + bias)), integers)
    return builder.bitcast(builder.shl(in_low_bits, integers(mantissa)), k.type)


@_primitive(1, _floats)
def exponent(builder: Any, x: Any) -> Any:
    """floor(log2 x), for x ≥ 0."""
    integers, mantissa, bias = _layout(x)
    offset = builder.bitcast(x.type(2.0**mantissa), integers)
    in_low_bits = builder.or_(builder.lshr(builder.bitcast(x, integers), integers(mantissa)), offset)
    return builder.fsub(builder.bitcast(in_low_bits, x.type), x.type(2.0**mantissa + bias))


def polynomial(coefficients: Callable[[bool], Any]) -> Any:
    """A function of lanes. `coefficients` gives them highest first, and is told whether the precision is single."""

    def horner(builder: Any, x: Any) -> Any:
        first, *rest = (x.type(float(c)) for c in coefficients(x.type == _VECTORS[SINGLE]))
        for coefficient in rest:
            first = builder.fadd(builder.fmul(first, x, flags=_FUSE), coefficient, flags=_FUSE)
        return first

    return _primitive(1, _floats)(horner)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTORS[Lanes(kind.dtype)].as_pointer())


def load(array: Any, index: int) -> Values:
    """The 32 numbers of a C-ordered array that start at the flat `index`. Bounds are not checked."""


def store(array: Any, index: int, values: Values) -> None:
    """The reverse of `load`, rounding to the array's precision."""


type_callable(load)(lambda context: lambda array, index: Lanes(array.dtype))
type_callable(store)(lambda context: lambda array, index, values: types.none)


@lower_builtin(load, types.Array, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature.args[0], *values), align=4)


@lower_builtin(store, types.Array, types.Integer, Lanes)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _address(context, builder, signature.args[0], *values[:2])
    builder.store(builder.fptrunc(values[2], _VECTORS[Lanes(signature.args[0].dtype)]), address, align=4)
    return context.get_dummy_value()
