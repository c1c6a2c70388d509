"""Terms as vector instructions, with elementary functions to about the precision of their floats.

The C library's functions take one number at a time. These are plain arithmetic on whole vectors.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..tracing.terms import Node, Term
from .assembly import WHOLE, Code, Value, bit_pattern

# ln 2 and π, each as a short head whose multiples are exact, and the rest.
_LN2, _LN2_REST = 0.693359375, math.log(2) - 0.693359375
_PI, _PI_REST = 3.140625, math.pi - 3.140625


def _erfc_series(terms: int) -> list[float]:
    """exp(x²) erfc(x) / s is smooth in s = 2 / (2 + x) out to x = ∞. This interpolates it, in powers of 2s - 1."""

    def smooth(places: Any) -> Any:
        share = (places + 1) / 2
        return torch.special.erfcx(torch.from_numpy(2 / share - 2)).numpy() / share

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(smooth, terms - 1)).tolist()


class _Format(NamedTuple):
    mantissa_bits: int
    exponent_bias: int
    exp_terms: int
    log_terms: int
    sin_terms: int
    erfc_series: list[float]


_FORMATS = {4: _Format(23, 127, 8, 5, 6, _erfc_series(12)), 8: _Format(52, 1023, 13, 10, 11, _erfc_series(26))}


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.code.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def exp(x: Value) -> Value:
    code, form = x.code, _FORMATS[x.code.size]
    reach = round(form.exponent_bias * math.log(2))  # From there on the exponent's bits give 0, or infinity.
    held = (x < -reach).where(-reach, x)
    held = (held > reach + 1).where(reach + 1, held)
    whole = (held * (1 / math.log(2))).intrinsic("rint")
    rest = held - whole * _LN2 - whole * _LN2_REST
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(form.exp_terms)])
    exponent = (whole.convert("fptosi", WHOLE) + form.exponent_bias).convert("zext", code.bits)
    return series * (exponent << form.mantissa_bits).convert("bitcast", code.real)


def log(x: Value) -> Value:
    code, form = x.code, _FORMATS[x.code.size]
    bits = x.convert("bitcast", code.bits)
    whole = (bits - bit_pattern(math.sqrt(0.5), code.size)) >> form.mantissa_bits  # Leaves a mantissa from √½ to √2.
    mantissa = (bits - (whole << form.mantissa_bits)).convert("bitcast", code.real)
    count, ratio = whole.convert("trunc", WHOLE).convert("sitofp", code.real), (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(form.log_terms)])
    value = (x < math.inf).where(count * _LN2 + (count * _LN2_REST + series), x)
    return (x > 0).where(value, x.equals(0).where(-math.inf, math.nan))


def power(base: Value, exponent: Value) -> Value:
    odd = exponent - 2 * (exponent * 0.5).intrinsic("floor")
    sign = (base >= 0).where(1, odd.equals(0).where(1, odd.equals(1).where(-1, math.nan)))
    return exponent.equals(0).where(1, sign * exp(exponent * log(base.intrinsic("fabs"))))


def sin(x: Value) -> Value:
    turns = (x * (1 / math.pi)).intrinsic("rint")
    rest = x - turns * _PI - turns * _PI_REST
    terms = range(_FORMATS[x.code.size].sin_terms)
    series = rest * _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])
    return turns.equals(2 * (turns * 0.5).intrinsic("floor")).where(series, 0 - series)


def erfc(x: Value) -> Value:
    share = 2 / (2 + x.intrinsic("fabs"))
    tail = share * _polynomial(2 * share - 1, _FORMATS[x.code.size].erfc_series) * exp(0 - x * x)
    return (x < 0).where(2 - tail, tail)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "gt": lambda a, b: (a > b).where(1, 0),
    "ge": lambda a, b: (a >= b).where(1, 0),
    "eq": lambda a, b: a.equals(b).where(1, 0),
    "maximum": lambda a, b: (a < b).where(b, a),
    "minimum": lambda a, b: (a > b).where(b, a),
    "where": lambda condition, a, b: condition.equals(0).where(b, a),
    "sqrt": lambda a: a.intrinsic("sqrt"),
    "abs": lambda a: a.intrinsic("fabs"),
    "floor": lambda a: a.intrinsic("floor"),
    "cos": lambda a: sin(a + math.pi / 2),
    **{"exp": exp, "log": log, "pow": power, "sin": sin, "erfc": erfc},
}


class Known(dict[Term, Value]):
    """The terms that have been computed at some place in a function."""

    def __init__(self, code: Code, values: dict[Term, Value] | None = None) -> None:
        super().__init__(values or {})
        self.code = code

    def __missing__(self, term: Term) -> Value:
        if isinstance(term, Node):
            raise KeyError(term.op)
        return self.code.constant(term)

    def given(self, inputs: dict[Node, Value], wanted: Iterable[Node]) -> "Known":
        """Also these inputs, and each wanted node that they make ready, which so stays out of the inner loops."""
        known = Known(self.code, self)
        known.update(inputs.items())
        for node in wanted:
            if node not in known and node.args and all(arg in known or not isinstance(arg, Node) for arg in node.args):
                known.compute(node)
        return known

    def compute(self, node: Node) -> None:
        self[node] = OPERATIONS[node.op](*(self[arg] for arg in node.args))
